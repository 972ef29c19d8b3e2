//! Linux: shared memory, sockets, sleeping and waking, threads and `fork`.

#![allow(unsafe_code)]

pub(crate) mod bell;
mod budget;
pub(crate) mod cache;
pub(crate) mod clock;
pub(crate) mod fork;
pub(crate) mod memory;
pub(crate) mod reactor;
pub(crate) mod socket;
pub(crate) mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::{OsContext, Result};

/// Locks `mutex` even after a panic, so that destructors can still give slots back.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that no other process or container picks.
pub(crate) fn random_id() -> Result<u64> {
    random_bytes().map(u64::from_ne_bytes)
}

/// Fit for keys.
pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    const { assert!(N <= 256, "the kernel may give a larger request in parts") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes[..], GetRandomFlags::empty()))
        .or_cannot("get random bytes")?;
    Ok(bytes)
}

/// Has the kernel kill the command when the thread that spawns it ends, however that happens.
#[cfg(feature = "pipeline")]
pub(crate) fn end_with_this_thread(command: &mut std::process::Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    let ask = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: between fork and exec, it makes one system call and does not allocate.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, ask) };
}

/// How error messages name this process, such as `detector (pid 4121)`.
pub(crate) fn process_label() -> String {
    let name = std::fs::read_to_string("/proc/self/comm").unwrap_or_default();
    format!("{} (pid {})", name.trim_end(), std::process::id())
}
