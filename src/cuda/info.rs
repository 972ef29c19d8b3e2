//! What the driver says of a GPU.

use std::ffi::CStr;

use super::driver::cu;
use super::gpu::Gpu;
use crate::error::Result;

/// One GPU and its driver.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Such as `Orin`.
    pub name: String,
    /// Major and minor.
    pub compute_capability: (i32, i32),
    /// Its memory in bytes.
    pub memory: usize,
    /// Whether that is the host's memory, as on a Jetson.
    pub integrated: bool,
    /// The newest CUDA version that the driver serves, major and minor.
    pub cuda: (i32, i32),
    /// Whether the driver has the call by which streams store fence words. Without it, a thread polls events.
    pub stream_writes: bool,
    /// Whether it has the call that fences a whole context. Without it, a thread waits for the context.
    pub context_events: bool,
}

impl GpuInfo {
    /// The GPUs that this process sees, by their numbers. It makes no context.
    pub fn all() -> Result<Vec<Self>> {
        Gpu::all()?.iter().map(Self::of).collect()
    }

    fn of(gpu: &Gpu) -> Result<Self> {
        const COMPUTE_CAPABILITY: (u32, u32) = (75, 76);
        let (driver, mut name) = (gpu.driver, [0_u8; 256]);
        let (mut major, mut minor, mut memory, mut version) = (0, 0, 0, 0);
        // SAFETY: the pointers are to locals, and the name's last byte is left alone.
        unsafe {
            cu!(driver, cuDeviceGetName(name.as_mut_ptr(), 255, gpu.device))?;
            cu!(driver, cuDeviceGetAttribute(&mut major, COMPUTE_CAPABILITY.0, gpu.device))?;
            cu!(driver, cuDeviceGetAttribute(&mut minor, COMPUTE_CAPABILITY.1, gpu.device))?;
            cu!(driver, cuDeviceTotalMem_v2(&mut memory, gpu.device))?;
            cu!(driver, cuDriverGetVersion(&mut version))?;
        }
        Ok(Self {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            compute_capability: (major, minor),
            memory,
            integrated: gpu.integrated,
            cuda: (version / 1000, version % 1000 / 10),
            stream_writes: driver.cuStreamWriteValue32_v2.is_some(),
            context_events: driver.cuCtxRecordEvent.is_some(),
        })
    }
}
