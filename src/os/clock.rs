//! Time stamps, deadlines, and waiting for something that cannot wake us.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Now, in Unix nanoseconds.
#[inline]
pub(crate) fn unix_ns() -> i64 {
    let now = clock_gettime(ClockId::Realtime);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// A time limit that starts when it is first looked at, so that a call that never waits reads no clock.
pub(crate) struct Patience {
    pub limit: Duration,
    since: Option<Instant>,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, since: None }
    }

    pub fn waited(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }

    /// The time that is left, or `None` once it is over.
    pub fn left(&mut self) -> Option<Duration> {
        self.limit.checked_sub(self.waited()).filter(|left| !left.is_zero())
    }

    /// Lets one polling interval pass. Returns false once the time is over.
    pub fn pause(&mut self) -> bool {
        let Some(left) = self.left() else { return false };
        match poll_interval(self.waited()) {
            Some(interval) => std::thread::sleep(interval.min(left)),
            None => std::hint::spin_loop(),
        }
        true
    }
}

/// How long to sleep before looking again at a word that a GPU has owed for `waited`; `None` to spin.
pub(crate) fn poll_interval(waited: Duration) -> Option<Duration> {
    match waited.as_micros() {
        ..20 => None,
        20..100_000 => Some(Duration::from_micros(50)),
        _ => Some(Duration::from_millis(1)),
    }
}

/// Reads a time such as `200ms` or `1h 30m`. The terms are added here, since humantime panics on a sum of 2^64 s.
pub fn parse_duration(mut text: &str) -> Option<std::time::Duration> {
    let mut sum = std::time::Duration::ZERO;
    loop {
        let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
        let next = text[unit..].find(|character: char| character.is_ascii_digit());
        let (term, rest) = text.split_at(next.map_or(text.len(), |next| unit + next));
        (sum, text) = (sum.checked_add(humantime::parse_duration(term).ok()?)?, rest);
        if text.is_empty() {
            return Some(sum);
        }
    }
}
