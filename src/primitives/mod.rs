//! Services, values and actions. They are built on publishing and subscribing alone.
//!
//! A service or an action on the topic `T` uses topics below `T/_`, which tools leave out.

mod action;
mod client;
mod server;
mod state;

pub use action::{ActionClient, ActionServer, Finished, Goal, GoalHandle, GoalStatus, Progress};
pub use client::{Client, Ticket};
pub use server::{Request, Responder, Server};
pub use state::{Getter, Setter};

use crate::endpoint::Url;
use crate::error::{Error, Result};
use crate::transport::{Qos, Scheme};

/// How many requests of one client may await their replies.
const MAX_PENDING: u32 = 64;

crate::messages! {
    "zerolane_msgs/msg";

    /// Why a request gets no reply.
    struct Failure { client: u64, seq: u64, reason: String }
}

/// The topics of one service.
#[derive(Clone)]
struct Topics(Url);

impl Topics {
    fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        let url = url.try_into().map_err(Into::into)?;
        let reason = match url.scheme() {
            Scheme::Dds | Scheme::Shm2 => "services and actions run on shm://, intra:// and zenoh://",
            _ if url.is_list() => "a service has one URL",
            _ if url.qos() != Qos::Reliable || url.options().period.is_some() => {
                "a request is never dropped, so it takes no qos and no rate"
            }
            _ => return Ok(Self(url)),
        };
        Err(Error::Url { url: url.to_string(), reason: reason.into() })
    }

    fn requests(&self) -> Url {
        self.0.below("_/requests")
    }

    /// A queue that a server never waits for, and that has room for all that a client still wants. A cap on the pool would evict those.
    fn lossless(&self, name: &str) -> Url {
        self.0.below(name).without_pool().with_queue(Qos::Sensor, 4 * MAX_PENDING)
    }

    /// Replies that overtake the one that is waited for are kept on top of the user's.
    fn replies(&self, client: u64) -> Url {
        self.lossless(&format!("_/replies/{client:016x}")).holding_more(MAX_PENDING)
    }

    fn failures(&self) -> Url {
        self.0.below("_/failures").on_host().with_queue(Qos::Sensor, 1024)
    }

    fn failed(&self, reason: impl Into<String>) -> Error {
        Error::Service { topic: self.0.topic().into(), reason: reason.into() }
    }
}
