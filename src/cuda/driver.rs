//! The driver's entry points, found through cudarc's loader.
//!
//! cudarc's own wrappers panic on a symbol that an older driver lacks, return a closed enum that a newer
//! driver can overflow, and change shape with the application's `cuda-*` feature. These do none of that.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys;

use crate::error::{Error, Result};
use crate::os::fork::PerProcess;

/// A context, stream or event. The driver's handles may be used from any thread.
pub(super) type Handle = usize;

pub(super) const NOT_READY: u32 = 600;
pub(super) const NOT_SUPPORTED: u32 = 801;

/// `CUipcMemHandle`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RawIpcHandle(pub [u8; 64]);

/// `CUmemAllocationProp`.
#[derive(Default)]
#[repr(C)]
pub(super) struct AllocationProp {
    pub kind: c_uint,
    pub handle_types: c_uint,
    pub location: [c_int; 2],
    pub unused: [u64; 2],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(super) struct AccessDesc {
    pub location: [c_int; 2],
    pub flags: c_uint,
}

const _: () = {
    assert!(size_of::<AllocationProp>() == size_of::<sys::CUmemAllocationProp>());
    assert!(size_of::<AccessDesc>() == size_of::<sys::CUmemAccessDesc>());
    assert!(size_of::<RawIpcHandle>() == size_of::<sys::CUipcMemHandle>());
};

macro_rules! entry_points {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) -> u32>,)*
        }

        impl Driver {
            fn bind() -> Result<Self> {
                // SAFETY: loading the driver runs only NVIDIA's initialisers, and each signature below
                // is the one that cuda.h gives its symbol. cudarc never unloads the library.
                unsafe {
                    if !sys::is_culib_present() {
                        return Err(Error::NoGpu("libcuda.so.1 was not found; install the NVIDIA driver".into()));
                    }
                    let library = sys::culib();
                    Ok(Self { $($name: library.get(stringify!($name).as_bytes()).ok().map(|found| *found),)* })
                }
            }
        }
    };
}

entry_points! {
    cuInit(c_uint);
    cuGetErrorName(u32, *mut *const c_char);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetName(*mut u8, c_int, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxSynchronize();
    cuCtxRecordEvent(Handle, Handle);
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamGetCtx(Handle, *mut Handle);
    cuStreamIsCapturing(Handle, *mut c_uint);
    cuStreamQuery(Handle);
    cuStreamSynchronize(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuStreamWriteValue32_v2(Handle, u64, u32, c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventQuery(Handle);
    cuEventRecord(Handle, Handle);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuIpcGetMemHandle(*mut RawIpcHandle, u64);
    cuIpcOpenMemHandle_v2(*mut u64, RawIpcHandle, c_uint);
    cuIpcCloseMemHandle(u64);
    cuMemGetAddressRange_v2(*mut u64, *mut usize, u64);
    cuMemGetAllocationGranularity(*mut usize, *const AllocationProp, c_uint);
    cuMemCreate(*mut u64, usize, *const AllocationProp, u64);
    cuMemRelease(u64);
    cuMemExportToShareableHandle(*mut c_int, u64, c_uint, u64);
    cuMemImportFromShareableHandle(*mut u64, usize, c_uint);
    cuMemAddressReserve(*mut u64, usize, usize, u64, u64);
    cuMemAddressFree(u64, usize);
    cuMemMap(u64, usize, usize, u64, u64);
    cuMemUnmap(u64, usize);
    cuMemSetAccess(u64, usize, *const AccessDesc, usize);
    cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    cuMemHostUnregister(*mut c_void);
    cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
    cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Handle);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuModuleLoadData(*mut Handle, *const u8);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *const c_void, usize);
}

/// Calls an entry point. One that this driver lacks fails with `NOT_SUPPORTED`.
macro_rules! cu {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        match $driver.$name.map_or($crate::cuda::driver::NOT_SUPPORTED, |call| call($($argument),*)) {
            0 => Ok(()),
            code => Err($crate::cuda::driver::Failure { call: stringify!($name), code }),
        }
    };
}
pub(super) use cu;

/// A driver error. It is cheap to make, since polling gets one for each "not ready".
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub call: &'static str,
    pub code: u32,
}

impl Failure {
    /// Whether the context is beyond repair, so that none of its queued work will ever run.
    pub fn is_fatal(self) -> bool {
        // Deinitialised, ECC and NVLink errors, kernel faults, a destroyed context, and MPS's client errors.
        matches!(
            self.code,
            4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 806 | 810 | 911 | 999
        )
    }
}

impl From<Failure> for Error {
    #[cold]
    fn from(Failure { call, code }: Failure) -> Self {
        let name = DRIVER.get().and_then(|driver| driver.error_name(code));
        Self::Cuda { call, code, name: name.unwrap_or_else(|| "an unknown error".into()) }
    }
}

static DRIVER: PerProcess<Driver> = PerProcess::new();

impl Driver {
    pub fn get() -> Result<&'static Self> {
        DRIVER.get_or_try(|| {
            let driver = Self::bind()?;
            // SAFETY: it takes no pointers.
            let Err(Failure { code, .. }) = (unsafe { cu!(driver, cuInit(0)) }) else { return Ok(driver) };
            let hint = if code == 3 { "; CUDA does not survive fork, so spawn this process" } else { "" };
            let name = driver.error_name(code).unwrap_or_default();
            Err(Error::NoGpu(format!("cuInit failed with {name} ({code}){hint}")))
        })
    }

    fn error_name(&self, code: u32) -> Option<String> {
        let mut name = std::ptr::null();
        // SAFETY: on success the driver points `name` at a static C string.
        unsafe {
            cu!(self, cuGetErrorName(code, &mut name)).ok()?;
            Some(CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}
