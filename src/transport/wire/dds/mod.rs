//! `dds://`: ROS 2's topics, on Cyclone DDS.

mod cyclone;
mod participant;
mod reader;
mod writer;

pub(crate) use reader::reader;
pub(crate) use writer::writer;

use cyclors::qos::{self, DurabilityKind, HistoryKind, ReliabilityKind};

use super::TURN;
use crate::error::{Result, invalid};
use crate::message::MessageType;
use crate::transport::Address;

/// `/image` is `rt/image`.
fn topic_name(address: &Address) -> Result<String> {
    let is_name = |part: &str| {
        !part.starts_with(|first: char| first.is_ascii_digit())
            && part.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    };
    match address.topic.split('/').all(is_name) {
        true => Ok(format!("rt/{address}")),
        false => Err(invalid!(
            "ROS 2 cannot name {address}: each part has ASCII letters, digits and _, and starts with no digit"
        )),
    }
}

/// `sensor_msgs/msg/Image` is `sensor_msgs::msg::dds_::Image_`.
fn type_name(ros_name: &str) -> String {
    let (package, name) = ros_name.rsplit_once('/').unwrap_or_default();
    format!("{}::dds_::{name}_", package.replace('/', "::"))
}

fn ros_name(type_name: &str) -> String {
    type_name.strip_suffix('_').unwrap_or(type_name).replace("::dds_::", "::").replace("::", "/")
}

/// What a reader and a writer have to agree on.
#[derive(Clone, Copy, PartialEq)]
struct Class {
    reliable: bool,
    durable: bool,
}

impl Class {
    /// `keep` is how many messages, or all. `owner` is the same for the readers of one subscriber, and `others` are
    /// the types for which that or the publisher makes a further endpoint when it sees a need.
    fn qos(self, keep: Option<u32>, ros_type: &MessageType, owner: u64, others: &[&str]) -> qos::Qos {
        let reliability =
            if self.reliable { ReliabilityKind::RELIABLE } else { ReliabilityKind::BEST_EFFORT };
        let history = if keep.is_some() { HistoryKind::KEEP_LAST } else { HistoryKind::KEEP_ALL };
        // Jazzy looks for the hash, and Humble skips it.
        let hash = ros_type.hash().map(|hash| format!("typehash={hash};")).unwrap_or_default();
        qos::Qos {
            reliability: Some(qos::Reliability {
                kind: reliability,
                max_blocking_time: TURN.as_nanos() as i64,
            }),
            durability: self.durable.then_some(qos::Durability { kind: DurabilityKind::TRANSIENT_LOCAL }),
            history: Some(qos::History { kind: history, depth: keep.unwrap_or(1) as i32 }),
            writer_data_lifecycle: Some(qos::WriterDataLifecycle {
                autodispose_unregistered_instances: false,
            }),
            user_data: Some(format!("{hash}{OWNER}{owner:x};{OTHERS}{};", others.join(",")).into_bytes()),
            data_representation: Some(vec![cyclors::DDS_DATA_REPRESENTATION_XCDR1 as i16]),
            ..qos::Qos::default()
        }
    }
}

const OWNER: &str = "zerolane=";
const OTHERS: &str = "zerolane_types=";
/// Among the others, it stands for every type.
const ANY: &str = "*";
