//! Containers as ROS 2 messages, for DDS, zenoh and recordings. docs/ros2.md has the table.
//!
//! A payload stays where it is: the CDR is made, and read, around it.

mod cloud;
mod frame;
mod grid;
mod own;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::LazyLock;

use super::byte_form::{self, Head};
use super::msgs::builtin_interfaces::Time;
use super::msgs::std_msgs::Header as Stamp;
use super::{
    AnyMessage, CdrWriter, DType, Encoded, FrameId, Header, Item, Message, MessageType, View, named_enum,
};
use crate::error::{Result, invalid};

named_enum! {
    /// The ROS 2 type that a message goes as.
    pub(crate) enum Form: "as" {
        Image = "Image",
        CompressedImage = "CompressedImage",
        PointCloud2 = "PointCloud2",
        OccupancyGrid = "OccupancyGrid",
        Detection3DArray = "Detection3DArray",
        RawData = "RawData",
        Tensor = "Tensor",
        AudioFrame = "AudioFrame",
        Container = "Container",
        /// A struct, which is CDR already.
        Itself = "cdr",
    }
}

impl Form {
    /// Those that a container with this name can go as, the usual one first.
    pub fn all_for(type_name: &str) -> &'static [Self] {
        match type_name {
            "CameraFrame" => &[Self::Image, Self::CompressedImage],
            "PointCloud" => &[Self::PointCloud2],
            "OccupancyGrid" => &[Self::OccupancyGrid],
            "ObjectArray" => &[Self::Container, Self::Detection3DArray],
            "RawData" => &[Self::RawData],
            "Tensor" => &[Self::Tensor],
            "AudioFrame" => &[Self::AudioFrame],
            name if super::message_type::is_ros_name(name) => &[Self::Itself],
            _ => &[Self::Container],
        }
    }

    /// The one to start with. image_transport ends the names of compressed topics that way.
    pub fn usual(type_name: &str, topic: &str) -> Self {
        match Self::all_for(type_name)[0] {
            Self::Image if topic.ends_with("/compressed") => Self::CompressedImage,
            first => first,
        }
    }

    /// Whether it can hold this message of its container.
    pub fn fits(self, message: &AnyMessage) -> bool {
        match message {
            AnyMessage::CameraFrame(frame) => {
                frame.format().is_compressed() == (self == Self::CompressedImage)
            }
            _ => true,
        }
    }

    /// The usual one, unless that would change the payload.
    pub fn exact(type_name: &str, message: &AnyMessage) -> Self {
        match message {
            AnyMessage::PointCloud(cloud) if !cloud::fits_as_it_lies(cloud) => Self::Container,
            AnyMessage::OccupancyGrid(grid) if grid.dtype != DType::I8 || !grid::resolution_fits(grid) => {
                Self::Container
            }
            _ => Self::all_for(type_name)[usize::from(!Self::Image.fits(message))],
        }
    }

    /// The ROS 2 type of messages that have the type `ours`.
    pub fn ros_type(self, ours: &MessageType) -> &MessageType {
        static TYPES: LazyLock<Vec<MessageType>> = LazyLock::new(|| {
            Form::ALL.iter().map(|form| format!("{}/msg/{form}", form.package()).as_str().into()).collect()
        });
        if self == Self::Itself { ours } else { &TYPES[self as usize] }
    }

    fn package(self) -> &'static str {
        match self {
            Self::Image | Self::CompressedImage | Self::PointCloud2 => "sensor_msgs",
            Self::OccupancyGrid => "nav_msgs",
            Self::Detection3DArray => "vision_msgs",
            _ => "zerolane_msgs",
        }
    }

    /// How a reader of `wanted`, or of anything, takes messages of that ROS 2 type, if it can.
    pub fn reading(found: &MessageType, wanted: Option<&MessageType>) -> Option<Self> {
        let named =
            |form: &Self| *form != Self::Detection3DArray && form.ros_type(found).name() == found.name();
        match wanted {
            None => Self::ALL.iter().copied().find(named),
            Some(wanted) if wanted.name() == found.name() => Some(Self::Itself),
            Some(wanted) => {
                Self::all_for(wanted.name()).iter().copied().filter(|form| *form != Self::Itself).find(named)
            }
        }
    }

    /// The container that it is read as, where the ROS 2 type alone says that.
    pub fn container(self) -> Option<&'static str> {
        match self {
            Self::Image | Self::CompressedImage => Some("CameraFrame"),
            Self::PointCloud2 => Some("PointCloud"),
            Self::Detection3DArray | Self::Container | Self::Itself => None,
            same => Some(same.name()),
        }
    }

    /// `view` has to [fit](Self::fits).
    pub fn write<'a>(self, type_name: &str, view: &View<'a, AnyMessage>) -> Result<Parts<'a>> {
        // ROS 2's times end in 2038. A note has the later ones, and `dds://` refuses them.
        let stamp = || Stamp {
            stamp: Time::from_nanos(view.header.time_meas).unwrap_or_default(),
            frame_id: view.header.frame_id.as_str().into(),
        };
        match (self, **view) {
            (Self::Itself, message) => {
                Ok(Parts { before: Vec::new(), message, payload: view.bytes().into(), after: Vec::new() })
            }
            (Self::Container, _) => own::write_container(stamp(), type_name, view),
            (_, AnyMessage::CameraFrame(frame)) => frame::write(stamp(), frame, view.bytes()),
            (_, AnyMessage::PointCloud(cloud)) => cloud::write(stamp(), &view.with(cloud)?),
            (_, AnyMessage::OccupancyGrid(grid)) => grid::write(stamp(), &view.with(grid)?),
            _ => own::write(stamp(), view),
        }
    }

    /// Checks `cdr`, which has the type `found`.
    pub fn read<'a>(self, found: &MessageType, cdr: &'a [u8]) -> Result<Read<'a>> {
        let (stamp, message, payload) = match self {
            Self::Image => frame::read_raw(cdr)?,
            Self::CompressedImage => frame::read_compressed(cdr)?,
            Self::PointCloud2 => cloud::read(cdr)?,
            Self::OccupancyGrid => grid::read(cdr)?,
            Self::RawData | Self::Tensor | Self::AudioFrame => own::read(self, cdr)?,
            Self::Container => return own::read_container(cdr),
            Self::Itself | Self::Detection3DArray => {
                let stamped = found.schema().is_ok_and(|schema| schema.is_stamped());
                let (frame_id, time) = stamped.then(|| super::stamp_of(cdr)).transpose()?.unwrap_or_default();
                let header = Header {
                    frame_id: frame_id.unwrap_or_default(),
                    time_meas: time.unwrap_or(0),
                    ..Header::default()
                };
                let message = Encoded { len: cdr.len() }.into();
                return Ok(Read { message_type: found.clone(), header, message, payload: cdr.into() });
            }
        };
        super::check_len(message.extent()?, payload.len())?;
        let header = Header {
            frame_id: FrameId::new(&stamp.frame_id)?,
            time_meas: stamp.stamp.as_nanos(),
            ..Header::default()
        };
        Ok(Read { message_type: message.kind().into(), header, message, payload })
    }
}

/// The CDR of a message: `before`, `payload` and `after` in a row.
pub(crate) struct Parts<'a> {
    pub before: Vec<u8>,
    /// Describes `payload`.
    message: AnyMessage,
    pub payload: Cow<'a, [u8]>,
    pub after: Vec<u8>,
}

impl<'a> Parts<'a> {
    fn around(value: &impl Item, message: impl Into<AnyMessage>, payload: Cow<'a, [u8]>) -> Result<Self> {
        let (before, after) = CdrWriter::around(value, payload.len())?;
        Ok(Self { before, message: message.into(), payload, after })
    }

    pub fn in_a_row(&self) -> [&[u8]; 3] {
        [&self.before, &self.payload, &self.after]
    }

    /// What the ROS 2 type of an [exact](Form::exact) form has no field for: where the payload starts, and the head of a byte form.
    pub fn note(&self, type_name: &str, header: &Header) -> Result<Vec<u8>> {
        let mut note = byte_form::head(type_name, header, &self.message, self.payload.len())?;
        note.extend((self.before.len() as u64).to_le_bytes());
        Ok(note)
    }
}

/// Checks a [note](Parts::note) on `len` bytes of CDR. Returns where the payload lies in those, and what follows the note.
pub(crate) fn read_note(
    note: &[u8],
    len: usize,
) -> Result<(Head<'_, AnyMessage>, std::ops::Range<usize>, &[u8])> {
    let (head, rest) = byte_form::read_head::<AnyMessage>(note)?;
    let (start, rest) = rest.split_first_chunk().ok_or_else(|| invalid!("a message's note is cut off"))?;
    let start = usize::from_le_bytes(*start);
    match start.checked_add(head.payload_len).filter(|&end| end <= len) {
        Some(end) => Ok((head, start..end, rest)),
        None => Err(invalid!("a message's note points past its {len} bytes")),
    }
}

/// A message that has been read from CDR. Its header has only the frame id and the capture time, which may be 0.
pub(crate) struct Read<'a> {
    pub message_type: MessageType,
    pub header: Header,
    pub message: AnyMessage,
    pub payload: Cow<'a, [u8]>,
}

type Found<'a> = Result<(Stamp, AnyMessage, Cow<'a, [u8]>)>;

/// The first `len` bytes of a ROS message's data.
fn leading(data: &[u8], len: usize, what: impl std::fmt::Display) -> Result<Cow<'_, [u8]>> {
    let part =
        data.get(..len).ok_or_else(|| invalid!("{what} takes {len} bytes, but its data has {}", data.len()));
    part.map(Cow::Borrowed)
}
