//! Device memory, and the three ways of sharing it between processes.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use super::driver::{AccessDesc, AllocationProp, Failure, RawIpcHandle, cu};
use super::gpu::{Current, Gpu};
use super::host_memory::HostMemory;
use crate::error::{Error, OsContext, Result};
use crate::message::named_enum;
use crate::os::fork::PrivateFd;
use crate::os::memory::Access;
use crate::os::worker::JANITOR;

const POSIX_FD: u32 = 1;
const ON_DEVICE: i32 = 1;

named_enum! {
    /// A way of sharing device memory between processes.
    pub enum Share: "share" {
        /// A `cudaIpcMemHandle`, which any CUDA program can open. Readers could write.
        Ipc = "ipc",
        /// A `cuMemCreate` allocation, passed as a descriptor and mapped read-only.
        Vmm = "vmm",
        /// Shared host memory that is registered with CUDA.
        Pinned = "pinned",
    }
}

/// A [`Share`], with `pinned` split by whether it is sealed against readers' writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Method {
    Ipc,
    Vmm,
    Pinned,
    /// For GPUs that cannot register read-only memory.
    PinnedWritable,
}

impl Method {
    pub const COUNT: usize = 4;

    /// In order of preference. On Orin `ipc` memory can be made but not opened, so there slabs that are
    /// made before any reader has answered must not be of that kind.
    pub fn all_for(gpu: &Gpu) -> impl Iterator<Item = Self> {
        let all = match gpu.integrated {
            false => [Self::Ipc, Self::Vmm, Self::Pinned, Self::PinnedWritable],
            true => [Self::Vmm, Self::Pinned, Self::PinnedWritable, Self::Ipc],
        };
        all.into_iter().filter(|&method| method != Self::Pinned || gpu.registers_read_only)
    }

    pub fn share(self) -> Share {
        match self {
            Self::Ipc => Share::Ipc,
            Self::Vmm => Share::Vmm,
            Self::Pinned | Self::PinnedWritable => Share::Pinned,
        }
    }

    /// What a reader in another process can do to the memory.
    pub fn access(self) -> Access {
        match self {
            Self::Ipc | Self::PinnedWritable => Access::Write,
            Self::Vmm | Self::Pinned => Access::Read,
        }
    }
}

/// What a plain CUDA program needs to reach an `ipc` payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpcHandle {
    /// The `cudaIpcMemHandle_t`, for `cudaIpcOpenMemHandle`.
    pub handle: [u8; 64],
    /// Where the payload starts in the opened memory.
    pub offset: usize,
}

/// One allocation, ours or a peer's. Dropping it never waits: the janitor frees it.
pub(crate) struct DeviceMemory {
    pub gpu: &'static Gpu,
    pub address: u64,
    pub len: usize,
    /// `None` for memory that is not shared.
    pub method: Option<Method>,
    pub ipc_handle: Option<[u8; 64]>,
    backing: Backing,
}

enum Backing {
    Allocated,
    Opened,
    Mapped(Option<Arc<PrivateFd>>),
    Pinned(HostMemory),
}

impl DeviceMemory {
    /// Sizes are multiples of this. The driver packs smaller allocations together, and an `ipc`
    /// handle would share their neighbours too.
    pub const GRANULE: usize = 2 << 20;

    fn new(gpu: &'static Gpu, address: u64, len: usize, method: Option<Method>, backing: Backing) -> Self {
        Self { gpu, address, len, method, ipc_handle: None, backing }
    }

    pub fn create(gpu: &'static Gpu, method: Option<Method>, len: usize) -> Result<Self> {
        match method {
            None | Some(Method::Ipc) => {
                let len = len.next_multiple_of(Self::GRANULE);
                let (current, mut address, mut handle) = (gpu.enter()?, 0, RawIpcHandle([0; 64]));
                // SAFETY: the pointer is to a local.
                unsafe { cu!(current.driver, cuMemAlloc_v2(&mut address, len)) }?;
                let mut memory = Self::new(gpu, address, len, method, Backing::Allocated);
                if method.is_some() {
                    // SAFETY: the pointer is to a local, and the address is a whole allocation.
                    unsafe { cu!(current.driver, cuIpcGetMemHandle(&mut handle, address)) }?;
                    memory.ipc_handle = Some(handle.0);
                }
                Ok(memory)
            }
            Some(Method::Vmm) => Self::create_vmm(gpu, len),
            Some(method) => {
                Self::pin(gpu, method, HostMemory::create("zerolane-pinned", len, method.access())?)
            }
        }
    }

    fn create_vmm(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let current = gpu.enter()?;
        let location = [ON_DEVICE, gpu.device];
        let properties = AllocationProp { kind: 1, handle_types: POSIX_FD, location, ..Default::default() };
        let (mut granule, mut handle) = (0, 0);
        // SAFETY: the pointers are to locals.
        let len = unsafe {
            cu!(current.driver, cuMemGetAllocationGranularity(&mut granule, &properties, 0))?;
            let len = len.next_multiple_of(granule.max(1));
            cu!(current.driver, cuMemCreate(&mut handle, len, &properties, 0))?;
            len
        };
        let physical = Physical { current: &current, handle };
        let fd = PrivateFd::open(|| {
            let mut fd = -1;
            // SAFETY: on success the driver stores a new descriptor, which is ours to close.
            unsafe {
                cu!(current.driver, cuMemExportToShareableHandle(&mut fd, handle, POSIX_FD, 0))
                    .map(|()| OwnedFd::from_raw_fd(fd))
            }
        })?;
        fcntl_setfd(&fd, FdFlags::CLOEXEC).or_cannot("mark a descriptor close-on-exec")?;
        let address = physical.map(gpu, len, Access::Write)?;
        Ok(Self::new(gpu, address, len, Some(Method::Vmm), Backing::Mapped(Some(Arc::new(fd)))))
    }

    fn pin(gpu: &'static Gpu, method: Method, host: HostMemory) -> Result<Self> {
        Ok(Self::new(gpu, host.device_address(gpu)?, host.len(), Some(method), Backing::Pinned(host)))
    }

    /// Opens a peer's memory from what its `ipc_handle` and [`fd`](Self::fd) gave.
    pub fn open(
        gpu: &'static Gpu,
        method: Method,
        len: usize,
        ipc_handle: Option<[u8; 64]>,
        fd: Option<&PrivateFd>,
    ) -> Result<Self> {
        let current = gpu.enter()?;
        match (method, ipc_handle, fd) {
            (Method::Ipc, Some(handle), _) => {
                const LAZY_ENABLE_PEER_ACCESS: u32 = 1;
                let (raw, mut address, mut size) = (RawIpcHandle(handle), 0, 0);
                // SAFETY: the pointer is to a local, and the driver checks the handle.
                unsafe {
                    cu!(current.driver, cuIpcOpenMemHandle_v2(&mut address, raw, LAZY_ENABLE_PEER_ACCESS))
                }?;
                let mut memory = Self::new(gpu, address, len, Some(method), Backing::Opened);
                memory.ipc_handle = ipc_handle;
                // SAFETY: the pointers are to locals.
                unsafe { cu!(current.driver, cuMemGetAddressRange_v2(&mut 0, &mut size, address)) }?;
                if size < len {
                    return Err(Error::Corrupt(format!("device memory has {size} bytes, not {len}")));
                }
                Ok(memory)
            }
            (Method::Vmm, _, Some(fd)) => {
                let (raw, mut handle) = (fd.as_fd().as_raw_fd() as usize, 0);
                // SAFETY: the pointer is to a local, and the driver checks the descriptor.
                unsafe { cu!(current.driver, cuMemImportFromShareableHandle(&mut handle, raw, POSIX_FD)) }?;
                let address = Physical { current: &current, handle }.map(gpu, len, Access::Read)?;
                Ok(Self::new(gpu, address, len, Some(method), Backing::Mapped(None)))
            }
            (Method::Pinned | Method::PinnedWritable, _, Some(fd)) => {
                Self::pin(gpu, method, HostMemory::open(fd, len, method.access())?)
            }
            _ => Err(Error::Corrupt(format!("{} memory came without its handle", method.share()))),
        }
    }

    /// The descriptor that a peer opens `vmm` or `pinned` memory by.
    pub fn fd(&self) -> Option<&Arc<PrivateFd>> {
        match &self.backing {
            Backing::Mapped(fd) => fd.as_ref(),
            Backing::Pinned(host) => host.fd(),
            Backing::Allocated | Backing::Opened => None,
        }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let (gpu, address, len) = (self.gpu, self.address, self.len);
        let backing = std::mem::replace(&mut self.backing, Backing::Opened);
        if matches!(backing, Backing::Pinned(_)) {
            return;
        }
        JANITOR.run(move || {
            let Ok(current) = gpu.enter() else { return };
            // SAFETY: each arm undoes what made the address. Every fence keeps the memory that it
            // guards alive, so no work is left that uses it.
            let freed = unsafe {
                match backing {
                    Backing::Allocated => cu!(current.driver, cuMemFree_v2(address)),
                    Backing::Opened => cu!(current.driver, cuIpcCloseMemHandle(address)),
                    Backing::Mapped(_) => cu!(current.driver, cuMemUnmap(address, len))
                        .and_then(|()| cu!(current.driver, cuMemAddressFree(address, len))),
                    Backing::Pinned(_) => Ok(()),
                }
            };
            if let Err(failure) = freed {
                tracing::debug!("device memory was not freed: {}", Error::from(failure));
            }
        });
    }
}

/// A `cuMemCreate` handle. A mapping keeps the memory alive without it.
struct Physical<'a> {
    current: &'a Current<'a>,
    handle: u64,
}

impl Physical<'_> {
    fn map(&self, gpu: &Gpu, len: usize, access: Access) -> Result<u64, Failure> {
        let (driver, mut address) = (self.current.driver, 0);
        let access = AccessDesc {
            location: [ON_DEVICE, gpu.device],
            flags: if access == Access::Read { 1 } else { 3 },
        };
        // SAFETY: the pointers are to locals, and each failure undoes only the steps before it.
        unsafe {
            cu!(driver, cuMemAddressReserve(&mut address, len, 0, 0, 0))?;
            let mapped = cu!(driver, cuMemMap(address, len, 0, self.handle, 0)).and_then(|()| {
                cu!(driver, cuMemSetAccess(address, len, &access, 1)).inspect_err(|_| {
                    let _ = cu!(driver, cuMemUnmap(address, len));
                })
            });
            if mapped.is_err() {
                let _ = cu!(driver, cuMemAddressFree(address, len));
            }
            mapped.map(|()| address)
        }
    }
}

impl Drop for Physical<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the handle.
        let _ = unsafe { cu!(self.current.driver, cuMemRelease(self.handle)) };
    }
}
