//! Waiting without the GIL, in slices between which Ctrl-C is answered.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::{exception, usage};

pub const SLICE: Duration = Duration::from_millis(100);

/// `None` means no limit.
pub fn limit(timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Duration> {
    let number = |timeout: &Bound<'_, PyAny>| {
        timeout.extract::<f64>().map_err(|_| usage!("a time is a number of seconds, not {timeout:?}"))
    };
    let seconds = timeout.map(number).transpose()?;
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => Err(usage!("a time cannot be {seconds}")),
        _ => {
            Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::MAX))
        }
    }
}

/// Repeats `attempt`, which waits for the time that it is given, until it stops timing out or `limit` has passed.
///
/// The first attempt does not wait, and keeps the GIL: getting it back can take a whole switch interval.
#[inline]
pub fn patiently<T: Send>(
    py: Python<'_>,
    limit: Duration,
    mut attempt: impl FnMut(Duration) -> zerolane::Result<T> + Send,
) -> PyResult<T> {
    let (mut outcome, mut start) = (attempt(Duration::ZERO), None);
    loop {
        let error = match outcome {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let left = limit.saturating_sub(start.get_or_insert_with(Instant::now).elapsed());
        if !error.is_timeout() || left.is_zero() {
            return Err(exception(error.after(limit)));
        }
        py.check_signals()?;
        outcome = py.detach(|| attempt(left.min(SLICE)));
    }
}

/// Runs a copy of `len` bytes, without the GIL if it is long.
pub fn copying<T: Send>(py: Python<'_>, len: usize, copy: impl FnOnce() -> T + Send) -> T {
    if len < 256 << 10 { copy() } else { py.detach(copy) }
}
