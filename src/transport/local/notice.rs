//! What two peers say over their socket.
//!
//! A packet is `ZL`, the protocol version as two little-endian bytes, and a [`Notice`] in postcard's format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::report::{Activity, EndpointReport, SubscriberReport};
use crate::cuda::{DeviceMemory, Method, Share, Uuid};
use crate::error::{Error, Result};
use crate::message::TypeHash;
use crate::transport::Qos;

/// Covers the notices, the channel's layout and the containers' fields.
const VERSION: u16 = 1;
pub(super) const MAX_PACKET: usize = 8192;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    /// From either side: why there will be no more messages.
    Refuse(String),

    // From the subscriber.
    /// With the bell's rope.
    Hello(Hello),
    /// An offer has arrived, and the answer may take seconds.
    Probing,
    Answer(Answer),
    Connected,
    /// The device slab with this serial is open.
    Mapped(u32),
    Unmapped(u32),
    /// Confirms a `Retire`.
    Retired,
    Leave,

    // From the publisher.
    /// A piece of a ROS 2 type's definition, for a subscriber that has none.
    Definition(String),
    /// With the channel and the board.
    Welcome(Welcome),
    /// With the descriptors of those probes that have one.
    Offer(Offer),
    Active,
    /// With the slab's descriptor, if it has one.
    Slab(SlabNotice),
    Retire(u32),
    Bye,

    /// From a watcher, instead of any handshake.
    Inquire,
    /// The answer, and a publisher's card.
    Report(Box<EndpointReport>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    pub id: u64,
    pub process: u64,
    pub label: String,
    pub domain: u32,
    pub topic: String,
    /// `None` takes any type.
    pub type_name: Option<String>,
    pub type_hash: Option<TypeHash>,
    pub qos: Qos,
    pub depth: u32,
    pub hold: u32,
    pub period: Option<Duration>,
    pub host_only: bool,
    pub may_copy: bool,
    pub share: Option<Share>,
}

impl Hello {
    pub fn report(&self, report: Option<SubscriberReport>) -> EndpointReport {
        let Self { id, domain, topic, type_name, label: process, qos, .. } = self.clone();
        EndpointReport { id, domain, topic, type_name, process, qos, activity: Activity::Subscriber(report) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Welcome {
    pub id: u64,
    pub same_process: bool,
    pub type_name: String,
    pub lossy: bool,
    pub qos: Qos,
    /// The hand-off key of the channel's parcels.
    pub parcels: Option<u64>,
}

/// One small allocation per method, for the subscriber to try.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    pub gpu: Uuid,
    pub probes: Vec<Export>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Answer {
    pub gpu: Uuid,
    /// False if the subscriber does not see that GPU, or wants another.
    pub reachable: bool,
    pub accepted: Vec<Method>,
    /// Why the other methods were not accepted.
    pub objections: Vec<String>,
}

/// How to open device memory.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Export {
    pub method: Method,
    pub len: usize,
    /// In halves, since serde's arrays end at 32.
    ipc_handle: Option<[[u8; 32]; 2]>,
}

impl Export {
    pub fn of(memory: &DeviceMemory) -> Option<Self> {
        Some(Self {
            method: memory.method?,
            len: memory.len,
            ipc_handle: memory.ipc_handle.map(bytemuck::cast),
        })
    }

    pub fn ipc_handle(&self) -> Option<[u8; 64]> {
        self.ipc_handle.map(bytemuck::cast)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SlabNotice {
    pub serial: u32,
    pub slot_size: usize,
    pub slots: u32,
    pub origin: Origin,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Origin {
    Host,
    Device(Uuid, Export),
    /// Device memory of this very process, by its hand-off key.
    Local(u64),
}

impl Notice {
    pub fn encode(&self) -> Vec<u8> {
        let prefix = [*b"ZL", VERSION.to_le_bytes()].concat();
        postcard::to_extend(self, prefix).expect("a notice has no map or sequence of unknown length")
    }

    /// A packet of another version reads as a refusal, which is then also sent back.
    pub fn decode(packet: &[u8]) -> Result<Self> {
        let [b'Z', b'L', low, high, body @ ..] = packet else {
            return Err(Error::Corrupt("its packet is not zerolane's".into()));
        };
        match u16::from_le_bytes([*low, *high]) {
            VERSION => {
                postcard::from_bytes(body).map_err(|cause| Error::Corrupt(format!("bad notice: {cause}")))
            }
            theirs => Ok(Self::Refuse(format!(
                "one side speaks protocol version {theirs} and the other {VERSION}; install one zerolane release for both"
            ))),
        }
    }
}
