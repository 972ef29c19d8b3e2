//! The transport within one machine: `shm://` and `intra://`. docs/protocol.md describes it.

mod borrowed;
mod channel;
mod descriptor;
mod directory;
mod discovery;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handoff;
mod link;
mod notice;
mod probe;
pub(crate) mod receiver;
pub(crate) mod report;
mod ring;
pub(crate) mod sender;
pub(crate) mod watcher;

pub(crate) use borrowed::Borrowed;

// The ring takes its atomics from here, so that the loom test can give it others.
use std::sync::atomic;
use std::sync::{Condvar, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a peer that says nothing, perhaps because it is stopped, may delay a call.
const SILENT_PEER: Duration = Duration::from_millis(500);
/// How long a peer may take that has said that it is loading CUDA.
const PROBING_PEER: Duration = Duration::from_secs(15);

/// Waits for changes of `state` until `deadline`, which is asked again after each, is `None` or has passed.
fn wait_until<'a, S>(
    changed: &Condvar,
    mut state: MutexGuard<'a, S>,
    deadline: impl Fn(&S) -> Option<Instant>,
) -> MutexGuard<'a, S> {
    while let Some(left) = deadline(&state).and_then(|end| end.checked_duration_since(Instant::now())) {
        state = changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
    }
    state
}

/// Now plus `timeout`, where a huge one means never.
fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_secs(1 << 32))
}
