//! The library's own kernels.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use super::driver::{Handle, cu};
use super::stream::Stream;
use crate::error::Result;
use crate::os::fork::PerProcess;
use crate::os::lock;

/// A kernel that strides over its work, so that any grid will do. It is loaded on first use on each GPU.
pub(crate) struct Kernel {
    ptx: &'static str,
    name: &'static CStr,
    loaded: PerProcess<Mutex<Vec<(usize, Handle)>>>,
}

impl Kernel {
    /// `ptx` ends in a NUL.
    pub const fn new(ptx: &'static str, name: &'static CStr) -> Self {
        assert!(ptx.as_bytes()[ptx.len() - 1] == 0);
        Self { ptx, name, loaded: PerProcess::new() }
    }

    /// Queues it with a thread for each of `count` items, which is above 0.
    ///
    /// # Safety
    ///
    /// `arguments` must be the bytes of the kernel's parameters, and the memory that it touches must stay
    /// valid until the stream has run it.
    pub unsafe fn launch<const N: usize>(
        &'static self,
        stream: &Stream,
        count: u32,
        arguments: [&[u8]; N],
    ) -> Result<()> {
        const BLOCK: u32 = 256;
        let mut arguments = arguments.map(|bytes| bytes.as_ptr().cast::<c_void>());
        let (function, grid, raw) =
            (self.function(stream)?, count.div_ceil(BLOCK), stream.as_raw() as Handle);
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        stream.queue(|current| unsafe {
            cu!(
                current.driver,
                cuLaunchKernel(function, grid, 1, 1, BLOCK, 1, 1, 0, raw, arguments.as_mut_ptr(), 0)
            )
        })
    }

    fn function(&'static self, stream: &Stream) -> Result<Handle> {
        let (gpu, mut loaded) = (stream.gpu(), lock(self.loaded.get_or_default()));
        if let Some(&(_, function)) = loaded.iter().find(|(ordinal, _)| *ordinal == gpu.ordinal) {
            return Ok(function);
        }
        let (current, mut module, mut function) = (gpu.enter()?, 0, 0);
        // SAFETY: the pointers are to locals and to C strings. The module is never unloaded.
        unsafe {
            cu!(current.driver, cuModuleLoadData(&mut module, self.ptx.as_ptr()))?;
            cu!(current.driver, cuModuleGetFunction(&mut function, module, self.name.as_ptr()))?;
        }
        loaded.push((gpu.ordinal, function));
        Ok(function)
    }
}
