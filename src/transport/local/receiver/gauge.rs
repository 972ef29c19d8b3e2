//! Timing some of a subscriber's messages, only while a watcher asks.

use std::collections::VecDeque;

use crate::os::clock::unix_ns;

/// How many latencies are kept, and about how many are taken a second at most.
const CAPACITY: usize = 512;
/// Enough for the fastest topic. A watcher that asks very often makes every gap look short.
const MAX_STRIDE: u64 = 1 << 16;
const SECOND: i64 = 1_000_000_000;
/// A watcher that has not asked for this long has left.
const WATCH: i64 = 60 * SECOND;

pub(super) struct Gauge {
    /// The count of messages at which the next one is timed.
    pub due: u64,
    stride: u64,
    asked: i64,
    timed: i64,
    latencies: VecDeque<i64>,
}

impl Gauge {
    pub fn new() -> Self {
        Self { due: u64::MAX, stride: 1, asked: 0, timed: 0, latencies: VecDeque::new() }
    }

    #[cold]
    pub fn time(&mut self, count: u64, time_pub: i64) {
        let now = unix_ns();
        let hurried = now - std::mem::replace(&mut self.timed, now) < SECOND / CAPACITY as i64;
        self.stride = if hurried { MAX_STRIDE.min(self.stride * 2) } else { self.stride.div_ceil(2) };
        if self.latencies.len() == CAPACITY {
            self.latencies.pop_front();
        }
        self.latencies.push_back(now.saturating_sub(time_pub));
        self.due = if now - self.asked < WATCH { count + self.stride } else { u64::MAX };
    }

    /// The latest latencies. Reading does not take them, so that several watchers can.
    pub fn read(&mut self) -> Vec<i64> {
        let now = unix_ns();
        if now - std::mem::replace(&mut self.asked, now) >= WATCH {
            (self.latencies, self.stride) = (VecDeque::with_capacity(CAPACITY), 1);
        }
        self.due = 0;
        self.latencies.iter().copied().collect()
    }
}
