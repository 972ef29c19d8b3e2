//! Clocks and percentiles.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

/// The clock of message headers.
pub fn unix_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO).as_nanos() as i64
}

/// The value that `percent` of the times are at or below, in microseconds; 0 if there are none.
pub fn percentile_us(nanoseconds: &mut [i64], percent: usize) -> f64 {
    nanoseconds.sort_unstable();
    let rank = (nanoseconds.len() * percent).div_ceil(100).saturating_sub(1);
    nanoseconds.get(rank).map_or(0.0, |&time| time as f64 / 1e3)
}

/// The time that all threads of this process have run.
pub fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Reads a time from the command line.
pub fn seconds(text: &str) -> Result<Duration> {
    let plain = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    plain.or_else(|| zerolane::parse_duration(text)).context("expected a time such as 1.5 or 200ms")
}
