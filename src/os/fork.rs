//! What `fork` does to us: the child gets none of our descriptors, and leaves our objects alone.
//!
//! A child has no copy of our threads, and may have inherited a held lock. So it starts a new epoch,
//! in which objects of earlier epochs refuse to work and are leaked instead of dropped.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, OnceLock};

use super::lock;
use crate::error::{Error, Result};

static EPOCH: AtomicU32 = AtomicU32::new(0);
static FDS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
static INHERITED: Mutex<()> = Mutex::new(());

type Held<T> = MutexGuard<'static, T>;

thread_local! {
    static FORKING: Cell<Option<(Held<()>, NoFork)>> = const { Cell::new(None) };
}

#[inline]
fn epoch() -> u32 {
    // Only a child changes it, while it has one thread.
    EPOCH.load(Ordering::Relaxed)
}

fn watch_forks() {
    extern "C" fn before() {
        FORKING.set(Some((lock(&INHERITED), NoFork(lock(&FDS)))));
    }
    extern "C" fn in_parent() {
        FORKING.take();
    }
    extern "C" fn in_child() {
        EPOCH.fetch_add(1, Ordering::Relaxed);
        let Some((_inherited, NoFork(mut fds))) = FORKING.take() else { return };
        for &fd in fds.iter() {
            // SAFETY: a `PrivateFd` owns it, and neither uses nor closes it in the new epoch.
            unsafe { rustix::io::close(fd) };
        }
        std::mem::forget(std::mem::take(&mut *fds));
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers do not unwind, and the child's only closes descriptors and unlocks.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

/// Uses a global that a forked child keeps. `fork` waits meanwhile, so the child finds it whole and unlocked.
pub(crate) fn with_inherited<T, R>(global: &LazyLock<Mutex<T>>, work: impl FnOnce(&mut T) -> R) -> R {
    watch_forks();
    let _no_fork = lock(&INHERITED);
    work(&mut lock(global))
}

/// A descriptor that is closed in a forked child, so that a child keeps no connection alive.
#[derive(Debug)]
pub(crate) struct PrivateFd {
    fd: RawFd,
    epoch: u32,
}

/// Holds `fork` off while descriptors are made. Do not drop a [`PrivateFd`] meanwhile.
pub(crate) struct NoFork(Held<BTreeSet<RawFd>>);

impl NoFork {
    pub fn begin() -> Self {
        watch_forks();
        Self(lock(&FDS))
    }

    pub fn adopt(&mut self, fd: OwnedFd) -> PrivateFd {
        let fd = fd.into_raw_fd();
        self.0.insert(fd);
        PrivateFd { fd, epoch: epoch() }
    }
}

impl PrivateFd {
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        let mut no_fork = NoFork::begin();
        Ok(no_fork.adopt(open()?))
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until `drop`. In a forked child, `ProcessBound` keeps callers from here.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if self.epoch == epoch() {
            let mut fds = lock(&FDS);
            fds.remove(&self.fd);
            // SAFETY: we own it, and no fork has closed it.
            unsafe { rustix::io::close(self.fd) };
        }
    }
}

/// A value that only the process that made it may use or drop.
pub(crate) struct ProcessBound<T> {
    value: std::mem::ManuallyDrop<T>,
    epoch: u32,
}

impl<T> ProcessBound<T> {
    #[inline]
    pub fn new(value: T) -> Self {
        Self { value: std::mem::ManuallyDrop::new(value), epoch: epoch() }
    }

    #[inline]
    pub fn get(&self) -> Result<&T> {
        if self.epoch == epoch() { Ok(&self.value) } else { Err(Error::Forked) }
    }

    #[inline]
    pub fn get_mut(&mut self) -> Result<&mut T> {
        if self.epoch == epoch() { Ok(&mut self.value) } else { Err(Error::Forked) }
    }

    /// For reading plain fields, which is harmless in a child too.
    #[inline]
    pub fn fields(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for ProcessBound<T> {
    #[inline]
    fn drop(&mut self) {
        if self.epoch == epoch() {
            // SAFETY: this is the only place that drops it, and nothing uses it afterwards.
            unsafe { std::mem::ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// A global that a forked child makes anew.
pub(crate) struct PerProcess<T>(AtomicPtr<(u32, Lazy<T>)>);

struct Lazy<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T: Send + Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// The value, if this process has made it.
    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        Self::current(self.0.load(Ordering::Acquire))?.value.get()
    }

    /// The value. If `make` fails, the next call tries again.
    pub fn get_or_try(&self, make: impl FnOnce() -> Result<T>) -> Result<&'static T> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let lazy = self.lazy();
        let _making = lock(&lazy.making);
        if let Some(value) = lazy.value.get() {
            return Ok(value);
        }
        let value = make()?;
        Ok(lazy.value.get_or_init(|| value))
    }

    pub fn get_or_default(&self) -> &'static T
    where
        T: Default,
    {
        self.lazy().value.get_or_init(T::default)
    }

    fn lazy(&self) -> &'static Lazy<T> {
        watch_forks();
        loop {
            let seen = self.0.load(Ordering::Acquire);
            if let Some(lazy) = Self::current(seen) {
                return lazy;
            }
            // The loser of a race leaks one empty cell.
            let fresh =
                Box::leak(Box::new((epoch(), Lazy { value: OnceLock::new(), making: Mutex::new(()) })));
            let _ = self.0.compare_exchange(seen, fresh, Ordering::Release, Ordering::Relaxed);
        }
    }

    #[inline]
    fn current(cell: *mut (u32, Lazy<T>)) -> Option<&'static Lazy<T>> {
        // SAFETY: it is null or a leaked box, whose content the Release in `lazy` made visible.
        let (made_in, lazy) = unsafe { cell.as_ref() }?;
        (*made_in == epoch()).then_some(lazy)
    }
}
