//! Ending a program cleanly on Ctrl-C, SIGTERM or SIGHUP.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// The longest that a wait lasts before it looks for an interrupt.
pub const SLICE: Duration = Duration::from_millis(100);

static REQUESTED: AtomicBool = AtomicBool::new(false);
static SIGNALS: AtomicU32 = AtomicU32::new(0);

/// Makes those signals [`request`] a stop. Further calls do nothing.
pub fn install() -> anyhow::Result<()> {
    let handler = || {
        SIGNALS.fetch_add(1, Ordering::SeqCst);
        request();
    };
    match ctrlc::set_handler(handler) {
        Err(ctrlc::Error::MultipleHandlers) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Asks everything in this process that waits through this module to stop.
pub fn request() {
    REQUESTED.store(true, Ordering::SeqCst);
}

/// Forgets a request, for a program that has stopped its work and has yet to say how that went.
#[doc(hidden)]
pub fn reset() {
    REQUESTED.store(false, Ordering::SeqCst);
}

/// Whether a stop has been asked for.
pub fn requested() -> bool {
    REQUESTED.load(Ordering::SeqCst)
}

/// Whether the user has run out of patience, and pressed Ctrl-C again.
pub(super) fn repeated() -> bool {
    SIGNALS.load(Ordering::SeqCst) > 1
}

/// Repeats `attempt`, which waits for the time that it is given, until it stops timing out or `limit` has
/// passed. An interrupt gives [`Error::Stopped`].
pub fn retry<T>(limit: Duration, mut attempt: impl FnMut(Duration) -> Result<T>) -> Result<T> {
    let start = Instant::now();
    while !requested() {
        match attempt(limit.saturating_sub(start.elapsed()).min(SLICE)) {
            Err(error) if error.is_timeout() && start.elapsed() < limit => {}
            outcome => return outcome.map_err(|error| error.after(limit)),
        }
    }
    Err(Error::Stopped)
}

/// Sleeps. An interrupt gives [`Error::Stopped`].
pub fn sleep_until(end: Instant) -> Result<()> {
    while let (false, Some(left)) = (requested(), end.checked_duration_since(Instant::now())) {
        std::thread::sleep(left.min(SLICE));
    }
    if requested() { Err(Error::Stopped) } else { Ok(()) }
}
