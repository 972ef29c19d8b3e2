//! What is timed. The same code drives every system.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// What the sender writes at the start of a payload of any size, and the receiver reads.
pub type Content = [u64; 8];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Case {
    /// Half a round trip, with both sides polling.
    Poll,
    /// The same, until each of 8 subscribers on one thread has read it.
    FanOut,
    /// One way, to a reader that sleeps, at 1 kHz.
    Sleep,
    /// One way, flat out and without loss.
    Throughput,
    /// Half a round trip over loopback, with both sides asleep.
    Network,
}

impl Case {
    pub const ALL: [Self; 4] = [Self::Poll, Self::FanOut, Self::Sleep, Self::Throughput];

    pub fn name(self) -> &'static str {
        match self {
            Self::Poll => "latency-poll",
            Self::FanOut => "fan-out",
            Self::Sleep => "latency-sleep",
            Self::Throughput => "throughput",
            Self::Network => "network",
        }
    }

    pub fn readers(self) -> usize {
        if self == Self::FanOut { 8 } else { 1 }
    }

    /// The length of every system's queue.
    pub fn depth(self) -> usize {
        if self == Self::Throughput { 1024 } else { 8 }
    }
}

/// The leader takes the timings.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Leader,
    Follower,
}

impl Side {
    #[cfg(feature = "zenoh")]
    pub fn role(self) -> &'static str {
        if self == Self::Leader { "listen" } else { "connect" }
    }

    /// The numbers of the channel that it sends on, and of the one that it receives on.
    pub fn channels(self) -> [usize; 2] {
        if self == Self::Leader { [0, 1] } else { [1, 0] }
    }
}

#[derive(Clone, Default)]
pub struct Timings {
    pub picoseconds: Vec<i64>,
    messages: u64,
    elapsed: Duration,
}

impl Timings {
    pub fn per_second(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }
}

/// One side of a two-way connection.
pub trait Port {
    /// A slow system gets that many times fewer messages.
    fn thinning(&self) -> u64 {
        1
    }

    /// With `wake`, the reader may be asleep.
    fn send(&mut self, content: Content, wake: bool) -> Result<()>;
    /// Asks the subscriber with that number.
    fn poll(&mut self, reader: usize) -> Result<Option<Content>>;
    fn sleep(&mut self) -> Result<Content>;

    /// Waits for the message at each of `readers` subscribers.
    #[inline]
    fn spin(&mut self, readers: usize) -> Result<Content> {
        let mut reader = 0;
        loop {
            match self.poll(reader)? {
                Some(content) if reader + 1 == readers => return Ok(content),
                found => reader += usize::from(found.is_some()),
            }
        }
    }
}

pub trait System {
    fn round(&mut self, case: Case, side: Side, timings: &mut Timings) -> Result<()>;
}

fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

impl<P: Port> System for P {
    fn round(&mut self, case: Case, side: Side, timings: &mut Timings) -> Result<()> {
        const BATCH: u64 = 1000;
        let count = match case {
            Case::Poll | Case::FanOut | Case::Network => 5000 / self.thinning(),
            Case::Sleep => 50,
            Case::Throughput => (100 / self.thinning()).max(2) * BATCH,
        };
        let readers = case.readers();
        if side == Side::Follower {
            self.spin(readers)?;
            for number in 0..count {
                let content = match case {
                    Case::Poll | Case::FanOut | Case::Network => self.spin(readers)?,
                    Case::Throughput => [number; 8],
                    Case::Sleep => {
                        std::thread::sleep(Duration::from_millis(1));
                        [now_ns(); 8]
                    }
                };
                self.send(content, case == Case::Sleep)?;
            }
            return Ok(());
        }

        self.send([0; 8], false)?;
        let (start, mut last) = (Instant::now(), now_ns());
        for number in 0..count {
            match case {
                Case::Poll | Case::FanOut | Case::Network => {
                    self.send([number; 8], false)?;
                    ensure!(self.spin(readers)? == [number; 8], "a wrong reply");
                    let before = std::mem::replace(&mut last, now_ns());
                    timings.picoseconds.push((last - before) as i64 * 1000 / 2);
                }
                Case::Sleep => {
                    let sent = self.sleep()?[7];
                    timings.picoseconds.push((now_ns() - sent) as i64 * 1000);
                }
                Case::Throughput => {
                    ensure!(self.spin(readers)? == [number; 8], "a message is missing");
                    if number % BATCH == BATCH - 1 {
                        let before = std::mem::replace(&mut last, now_ns());
                        timings.picoseconds.push(((last - before) * 1000 / BATCH) as i64);
                    }
                }
            }
        }
        timings.elapsed += start.elapsed();
        timings.messages +=
            if matches!(case, Case::Poll | Case::FanOut | Case::Network) { 2 * count } else { count };
        Ok(())
    }
}
