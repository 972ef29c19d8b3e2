//! Recordings, in MCAP with ROS 2's profile. docs/formats.md says what they hold.

mod buffer;
mod files;
mod pieces;
mod playback;
mod recorder;
mod spans;

pub use playback::{Playback, Recorded, Topic};
pub use recorder::{Compression, Recorder, RecorderOptions};

use std::path::Path;

use crate::error::Error;

/// The opcode of our private record, which has the [note](crate::message::ros::Parts::note) of the message that follows it.
const NOTE: u8 = 0xDA;
/// In a channel's metadata: what its messages were published as.
const TYPE_KEY: &str = "zerolane.type";
const QOS_KEY: &str = "offered_qos_profiles";

fn failure(action: &str, path: &Path, cause: impl Into<mcap::McapError>) -> Error {
    match cause.into() {
        mcap::McapError::Io(cause) => Error::os(format!("{action} {path:?}"), cause),
        mcap::McapError::Parse(cause) => {
            Error::Invalid(format!("cannot {action} {path:?}: {}", cause.root_cause()))
        }
        cause => Error::Invalid(format!("cannot {action} {path:?}: {cause}")),
    }
}
