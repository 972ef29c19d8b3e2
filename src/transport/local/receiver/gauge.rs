//! Timing some of a subscriber's messages, only while a watcher asks.

use crate::os::clock::unix_ns;

/// How many messages are timed for one inquiry, at most.
const CAPACITY: usize = 512;
/// A watcher that has not asked for this long has left.
const WATCH_NS: i64 = 60_000_000_000;

pub(super) struct Gauge {
    /// The count of messages at which the next one is timed.
    pub due: u64,
    stride: u64,
    asked: i64,
    latencies: Vec<i64>,
}

impl Gauge {
    pub fn new() -> Self {
        Self { due: u64::MAX, stride: 1, asked: 0, latencies: Vec::new() }
    }

    #[cold]
    pub fn time(&mut self, count: u64, time_pub: i64) {
        let now = unix_ns();
        if self.latencies.len() == CAPACITY {
            // Half as many from now on, and from the past too, so that they stay evenly spread.
            let mut keeps = [true, false].into_iter().cycle();
            self.latencies.retain(|_| keeps.next() == Some(true));
            self.stride *= 2;
        }
        self.latencies.push(now.saturating_sub(time_pub));
        self.due = if now - self.asked < WATCH_NS { count + self.stride } else { u64::MAX };
    }

    /// Returns the latencies since the last call, and starts afresh.
    pub fn read(&mut self) -> Vec<i64> {
        let (now, latencies) =
            (unix_ns(), std::mem::replace(&mut self.latencies, Vec::with_capacity(CAPACITY)));
        let recent = now - std::mem::replace(&mut self.asked, now) < WATCH_NS;
        (self.due, self.stride) = (0, 1);
        if recent { latencies } else { Vec::new() }
    }
}
