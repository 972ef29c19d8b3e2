//! Shared memory: sealed memfds and their mappings.
//!
//! Memory is committed when it is made and sealed against shrinking, so touching it cannot raise SIGBUS.

use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

use super::budget;
use super::fork::PrivateFd;
use crate::error::{Error, OsContext, Result};

/// What a mapping allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// A page-aligned mapping of a whole memfd.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
    access: Access,
}

// SAFETY: a mapping belongs to the process, not to a thread, and only hands out pointers and atomics.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Makes zeroed memory that we can write, and the descriptor that gives peers `peers` access.
    pub fn create(name: &str, len: usize, peers: Access) -> Result<(Self, PrivateFd)> {
        let len = len.next_multiple_of(rustix::param::page_size());
        // Reading the limits costs more than a small allocation, which the headroom covers.
        if len > 256 << 10 {
            budget::check(len as u64)?;
        }
        let fd = PrivateFd::open(|| fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING))
            .or_cannot("create shared memory")?;
        // A signal undoes the call that it interrupts, so each call is kept short.
        const STEP: usize = 4 << 20;
        for offset in (0..len).step_by(STEP) {
            let step = STEP.min(len - offset) as u64;
            rustix::io::retry_on_intr(|| fs::fallocate(&fd, FallocateFlags::empty(), offset as u64, step))
                .map_err(|cause| Error::os(format!("commit {len} bytes of shared memory"), cause))?;
        }
        let mapping = Self::map(&fd, len, Access::Write, MapFlags::POPULATE)?;
        let mut seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        seals.set(SealFlags::FUTURE_WRITE, peers == Access::Read);
        fs::fcntl_add_seals(&fd, seals).or_cannot("seal shared memory")?;
        Ok((mapping, fd))
    }

    /// Maps a peer's memory, after checking that it has `len` bytes and always will.
    pub fn open(fd: impl AsFd, len: usize, access: Access) -> Result<Self> {
        let sealed = fs::fcntl_get_seals(&fd).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        let size = fs::fstat(&fd).or_cannot("inspect shared memory")?.st_size as usize;
        // A prefetch does not fault a page in. Large slabs are left to their first read, as this has to be quick.
        let flags = if len <= 1 << 20 { MapFlags::POPULATE } else { MapFlags::empty() };
        match len.checked_next_multiple_of(rustix::param::page_size()) {
            Some(len) if sealed && (1..=size).contains(&len) => Self::map(fd, len, access, flags),
            _ => Err(Error::Corrupt(format!("shared memory is not a sealed memfd of {len} bytes"))),
        }
    }

    fn map(fd: impl AsFd, len: usize, access: Access, flags: MapFlags) -> Result<Self> {
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, access == Access::Write);
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED | flags, fd, 0) }
            .map_err(|cause| Error::os(format!("map {len} bytes of shared memory"), cause))?;
        let start = NonNull::new(start.cast()).expect("mmap without MAP_FIXED never returns null");
        Ok(Self { start, len, access })
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// The 32-bit word with this index. Of a read-only mapping, only use `Relaxed` loads.
    #[inline]
    pub fn word(&self, index: usize) -> Option<&AtomicU32> {
        // SAFETY: it is aligned, inside the mapping, and valid whatever other processes store there.
        (index < self.len / 4).then(|| unsafe { self.start.cast::<AtomicU32>().add(index).as_ref() })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever points into it keeps this mapping alive.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// While it exists, writes to a range of our own shared mapping go to private copies of its pages.
pub(crate) struct Detour {
    start: usize,
    len: usize,
    /// Where the shared mapping waits meanwhile. The seal would refuse a new writable one.
    aside: usize,
}

impl Detour {
    /// `offset` and `len` are multiples of the page size, and `fd` is the mapping's.
    ///
    /// # Safety
    ///
    /// The mapping must outlive the detour, and the range must have no other.
    pub unsafe fn new(mapping: &Mapping, fd: impl AsFd, offset: usize, len: usize) -> Result<Self> {
        assert!(offset + len <= mapping.len);
        let start = mapping.start.as_ptr().wrapping_add(offset).cast();
        // SAFETY: the range is ours, and stays mapped throughout. Both calls map its pages a second time.
        // The first also moves the page tables, which spares faulting them in again; it needs Linux 5.13.
        let aside = unsafe {
            mm::mremap(start, len, len, MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP)
                .or_else(|_| mm::mremap(start, 0, len, MremapFlags::MAYMOVE))
        };
        let detour = Self { start: start as usize, len, aside: aside.or_cannot("move a mapping")? as usize };
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
        // SAFETY: this replaces the range, in one step, by a mapping with the same content.
        unsafe { mm::mmap(start, len, protection, flags, fd, offset as u64) }
            .or_cannot("map a slot privately")?;
        Ok(detour)
    }
}

impl Drop for Detour {
    fn drop(&mut self) {
        // SAFETY: both ranges are ours, and this puts the original back in one step.
        let moved = unsafe {
            mm::mremap_fixed(self.aside as _, self.len, self.len, MremapFlags::MAYMOVE, self.start as _)
        };
        // Carrying on would publish messages that no reader can see.
        moved.expect("moving a mapping onto one of the same size takes no further resources");
    }
}
