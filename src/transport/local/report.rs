//! What an endpoint says of itself to a [`Watcher`](super::watcher::Watcher).

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::receiver::SubscriberStats;
use super::sender::PublisherStats;
use crate::transport::Qos;

/// How many holders fit into one packet.
pub(super) const MAX_HOLDERS: usize = 80;

/// A publisher or a subscriber of `shm://`. Its texts are the peer's own: pass them through
/// [`printable`](crate::printable) for a terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EndpointReport {
    /// Random, and for a publisher the [`publisher_id`](crate::Header::publisher_id) of its messages.
    pub id: u64,
    /// Its `domain=`.
    pub domain: u32,
    /// Its topic.
    pub topic: String,
    /// `None` for a subscriber that takes any type.
    pub type_name: Option<String>,
    /// Such as `detector (pid 4121)`, with the PID that the process has in its own container.
    pub process: String,
    /// Its `qos=`.
    pub qos: Qos,
    /// What it is, and has done.
    pub activity: Activity,
}

/// `None` inside means that the endpoint has not answered, most likely because its process is stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Activity {
    Publisher(Option<PublisherReport>),
    Subscriber(Option<SubscriberReport>),
}

/// A publisher's counters and slots.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PublisherReport {
    /// As from [`Publisher::stats`](crate::Publisher::stats).
    pub stats: PublisherStats,
    /// When it last published, in Unix nanoseconds.
    pub last_publish: i64,
    /// Loans that are being written.
    pub loans: usize,
    /// The subscribers that hold slots, the longest first, and at most 80.
    pub holders: Vec<Holder>,
}

/// A subscriber, as its publisher sees it. One that is closed stays here while it keeps samples.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// The subscriber's [`EndpointReport::id`].
    pub id: u64,
    /// Its process.
    pub process: String,
    /// Samples that it has received and not released.
    pub kept: usize,
    /// Messages that it has not received.
    pub queued: usize,
    /// Since the oldest of them all was published.
    pub oldest: Duration,
}

/// A subscriber's counters and latency.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SubscriberReport {
    /// As from [`Subscriber::stats`](crate::Subscriber::stats).
    pub stats: SubscriberStats,
    /// Nanoseconds from publish to receive, for the last 512 messages that were timed. That starts with
    /// a survey, takes about 500 a second at most, and ends a minute after the last survey.
    pub latencies: Vec<i64>,
}
