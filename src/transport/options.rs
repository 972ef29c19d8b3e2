//! What a URL asks of a transport.

use std::fmt;
use std::time::Duration;

use crate::cuda::Share;
use crate::error::{Result, invalid};
use crate::message::named_enum;
use crate::message::ros::Form;

named_enum! {
    /// How far a topic reaches.
    #[non_exhaustive]
    pub enum Scheme: "scheme" {
        /// Processes and containers on this machine.
        Shm = "shm",
        /// This process.
        Intra = "intra",
        /// iceoryx2's programs on this machine. It takes the feature `iceoryx2`.
        Shm2 = "shm2",
        /// Other machines. It takes the feature `zenoh`.
        Zenoh = "zenoh",
        /// ROS 2. It takes the feature `dds`.
        Dds = "dds",
    }
}

impl Scheme {
    pub(crate) fn ensure_built(self) -> Result<()> {
        let (feature, built) = match self {
            Self::Shm | Self::Intra => return Ok(()),
            Self::Shm2 => ("iceoryx2", cfg!(feature = "iceoryx2")),
            Self::Zenoh => ("zenoh", cfg!(feature = "zenoh")),
            Self::Dds => ("dds", cfg!(feature = "dds")),
        };
        if built {
            Ok(())
        } else {
            Err(invalid!(
                "this build has no {self}://; build it with --features {feature}, which pip takes in MATURIN_PEP517_ARGS"
            ))
        }
    }
}

named_enum! {
    /// What happens when a subscriber's queue is full.
    pub enum Qos: "qos" {
        /// The publisher waits.
        Reliable = "reliable",
        /// The oldest message goes. It is enough for one side to ask for this.
        Sensor = "sensor",
        /// Like `reliable`, and a late subscriber gets the publisher's last message.
        Latched = "latched",
    }
}

/// Endpoints with the same address find each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub scheme: Scheme,
    pub domain: u32,
    pub topic: String,
}

impl Address {
    /// Whether it belongs to a service. A reply has its request's number, so those can come in any order.
    pub fn is_internal(&self) -> bool {
        self.topic.contains("/_/")
    }

    /// The topic, for a back end that has no domains.
    #[cfg(any(feature = "iceoryx2", feature = "zenoh"))]
    pub fn with_domain(&self) -> String {
        if self.domain == 0 { self.topic.clone() } else { format!("{}/{self}", self.domain) }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.topic)
    }
}

/// Where a subscriber wants payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    Any,
    Host,
    /// On this GPU, or on any.
    Cuda(Option<usize>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Options {
    pub qos: Qos,
    pub depth: Option<u32>,
    pub hold: u32,
    /// The least time between two messages, from `rate`.
    pub period: Option<Duration>,
    pub pool: Option<usize>,
    pub timeout: Duration,
    pub device: Wanted,
    pub may_copy: bool,
    pub share: Option<Share>,
    /// Accept only device memory that we cannot write, unless `share` says otherwise.
    pub write_protected: bool,
    pub key: Option<std::path::PathBuf>,
    /// From `as`.
    pub form: Option<Form>,
    pub zenoh: ZenohOptions,
    /// If set, discovery does not know of the endpoint, and errors call a subscriber this.
    pub private: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ZenohOptions {
    pub listen: Vec<String>,
    pub connect: Vec<String>,
    pub shm: bool,
}

impl Options {
    /// The limit of `depth` and of `hold`.
    pub const MAX_COUNT: u32 = 16_384;

    pub fn depth(&self) -> u32 {
        self.depth.unwrap_or(if self.qos == Qos::Sensor { 1 } else { 8 })
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            qos: Qos::Reliable,
            depth: None,
            hold: 16,
            period: None,
            pool: None,
            timeout: Duration::from_secs(5),
            device: Wanted::Any,
            may_copy: true,
            share: None,
            write_protected: false,
            key: None,
            form: None,
            zenoh: ZenohOptions::default(),
            private: None,
        }
    }
}

/// Thins messages out to one per period, by their publish times.
pub(crate) struct Pace {
    period: i64,
    due: i64,
}

impl Pace {
    pub fn new(period: Duration) -> Self {
        Self { period: period.as_nanos().try_into().unwrap_or(i64::MAX), due: i64::MIN }
    }

    pub fn admits(&self, now: i64) -> bool {
        // Further than a period ahead means that the clock was set back.
        !(1..=self.period).contains(&self.due.saturating_sub(now))
    }

    /// Keeps to a fixed grid while messages keep coming, so that jitter does not lower the rate.
    pub fn take(&mut self, now: i64) {
        let on_grid = (0..self.period).contains(&now.saturating_sub(self.due));
        self.due = if on_grid { self.due } else { now }.saturating_add(self.period);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(times: impl Iterator<Item = i64>) -> usize {
        let mut pace = Pace::new(Duration::from_nanos(100));
        times.filter(|&now| pace.admits(now).then(|| pace.take(now)).is_some()).count()
    }

    #[test]
    fn jitter_does_not_lower_the_rate() {
        assert_eq!(admitted((0..300).map(|frame| frame * 100 / 3 + frame % 2)), 100);
    }

    #[test]
    fn a_clock_that_is_set_back_does_not_silence_the_topic() {
        assert_eq!(admitted([9000, 9050, 10, 20, 110].into_iter()), 3);
    }
}
