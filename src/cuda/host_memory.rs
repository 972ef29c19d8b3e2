//! Shared host memory that a GPU may also reach.

use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};

use super::driver::{Failure, NOT_SUPPORTED, cu};
use super::gpu::Gpu;
use crate::error::Result;
use crate::os::fork::PrivateFd;
use crate::os::lock;
use crate::os::memory::{Access, Mapping};
use crate::os::worker::JANITOR;

/// A mapping that is registered with CUDA when a GPU first needs it.
pub(crate) struct HostMemory {
    /// Kept by the maker, to pass to peers.
    fd: Option<Arc<PrivateFd>>,
    mapping: ManuallyDrop<Mapping>,
    registration: OnceLock<Registration>,
    /// Held while registering. It keeps a refusal, since each try goes through all pages.
    refusal: Mutex<Option<Failure>>,
}

struct Registration {
    gpu: &'static Gpu,
    address: u64,
}

impl HostMemory {
    pub fn create(name: &str, len: usize, peers: Access) -> Result<Self> {
        let (mapping, fd) = Mapping::create(name, len, peers)?;
        Ok(Self::new(mapping, Some(Arc::new(fd))))
    }

    pub fn open(fd: impl AsFd, len: usize, access: Access) -> Result<Self> {
        Ok(Self::new(Mapping::open(fd, len, access)?, None))
    }

    fn new(mapping: Mapping, fd: Option<Arc<PrivateFd>>) -> Self {
        Self {
            fd,
            mapping: ManuallyDrop::new(mapping),
            registration: OnceLock::new(),
            refusal: Mutex::new(None),
        }
    }

    pub fn fd(&self) -> Option<&Arc<PrivateFd>> {
        self.fd.as_ref()
    }

    /// Gives up the descriptor, once no further peer needs it.
    pub fn take_fd(&mut self) -> Option<Arc<PrivateFd>> {
        self.fd.take()
    }

    /// Registers the memory, if that has not been done, so that `gpu` reaches it by DMA.
    pub fn register(&self, gpu: &'static Gpu) -> Result<()> {
        Ok(self.device_address(gpu).map(drop)?)
    }

    /// Where `gpu` sees the memory. On Jetson that is not the host's address.
    pub(super) fn device_address(&self, gpu: &'static Gpu) -> Result<u64, Failure> {
        const PORTABLE_AND_MAPPED: u32 = 1 | 2;
        const READ_ONLY: u32 = 8;
        /// These last only as long as a graph capture does.
        const CAPTURE_ERRORS: std::ops::RangeInclusive<u32> = 900..=908;
        if let Some(known) = self.registration.get().filter(|known| known.gpu == gpu) {
            return Ok(known.address);
        }
        let flags = match self.mapping.access() {
            Access::Write => PORTABLE_AND_MAPPED,
            Access::Read if gpu.registers_read_only => PORTABLE_AND_MAPPED | READ_ONLY,
            Access::Read => return Err(Failure { call: "read-only cuMemHostRegister", code: NOT_SUPPORTED }),
        };
        let (start, mut address) = (self.mapping.start().as_ptr().cast(), 0);
        let (mut refusal, current) = (lock(&self.refusal), gpu.enter()?);
        refusal.map_or(Ok(()), Err)?;
        let first = self.registration.get().is_none();
        // SAFETY: the range is our mapping, which `drop` unregisters before it unmaps.
        unsafe {
            if first {
                cu!(current.driver, cuMemHostRegister_v2(start, self.mapping.len(), flags)).inspect_err(
                    |&failure| *refusal = (!CAPTURE_ERRORS.contains(&failure.code)).then_some(failure),
                )?;
            }
            let found = cu!(current.driver, cuMemHostGetDevicePointer_v2(&mut address, start, 0));
            if first && found.is_err() {
                let _ = cu!(current.driver, cuMemHostUnregister(start));
            }
            found?;
        }
        self.registration.get_or_init(|| Registration { gpu, address });
        Ok(address)
    }
}

impl std::ops::Deref for HostMemory {
    type Target = Mapping;

    #[inline]
    fn deref(&self) -> &Mapping {
        &self.mapping
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // The descriptor goes first, so that it is the unmapping that frees the pages.
        self.fd = None;
        // SAFETY: nothing uses the field after this.
        let mapping = unsafe { ManuallyDrop::take(&mut self.mapping) };
        match self.registration.take() {
            // Unregistering waits for all running kernels.
            Some(Registration { gpu, .. }) => JANITOR.run(move || {
                let start = mapping.start().as_ptr().cast();
                // SAFETY: we registered this range, and it is still mapped.
                let _ = gpu
                    .enter()
                    .and_then(|current| unsafe { cu!(current.driver, cuMemHostUnregister(start)) });
                drop(mapping);
            }),
            // Freeing many pages takes milliseconds.
            None if mapping.len() > 1 << 20 => JANITOR.run(move || drop(mapping)),
            None => {}
        }
    }
}
