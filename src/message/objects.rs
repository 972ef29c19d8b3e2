//! Lists of detected or tracked objects.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::{DType, Editor, Message, MessageType, NO_BYTES, Text, View, named_enum, read_fields};
use crate::error::{Result, invalid};

named_enum! {
    /// How an object moves.
    pub enum Motion: "motion state" {
        Unknown = "unknown",
        /// It has never been seen to move.
        Stationary = "stationary",
        Moving = "moving",
        /// It has moved, and may again soon.
        Stopped = "stopped",
        Parked = "parked",
    }
}

named_enum! {
    /// What has seen an object.
    pub enum Sensor: "source" {
        Unknown = "unknown",
        Lidar = "lidar",
        Camera = "camera",
        Radar = "radar",
        Fusion = "fusion",
        Ultrasonic = "ultrasonic",
    }
}

/// One object, in metres, seconds and radians. Start from `Object::default()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Object {
    /// The centre of its box.
    pub position: [f64; 3],
    /// The same for as long as it is tracked.
    pub track_id: u64,
    /// Length, width and height.
    pub size: [f32; 3],
    /// Its turn about z.
    pub yaw: f32,
    /// In the message's frame, as is the next.
    pub velocity: [f32; 3],
    /// See `velocity`.
    pub acceleration: [f32; 3],
    /// Of its position, row by row.
    pub covariance: [f32; 9],
    /// The detector's confidence.
    pub score: f32,
    /// The detector's number for its class.
    pub class_id: u32,
    /// A [`Motion`] as a number, since a peer can write any. [`motion`](Self::motion()) reads it.
    pub motion: u16,
    /// A [`Sensor`], likewise.
    pub source: u16,
    /// The name of its class.
    pub label: Text<40>,
}

impl Object {
    /// Each field's name, type, offset and count, for array libraries. The label is bytes.
    pub const FIELDS: [(&str, DType, usize, usize); 12] = [
        ("position", DType::F64, offset_of!(Self, position), 3),
        ("track_id", DType::U64, offset_of!(Self, track_id), 1),
        ("size", DType::F32, offset_of!(Self, size), 3),
        ("yaw", DType::F32, offset_of!(Self, yaw), 1),
        ("velocity", DType::F32, offset_of!(Self, velocity), 3),
        ("acceleration", DType::F32, offset_of!(Self, acceleration), 3),
        ("covariance", DType::F32, offset_of!(Self, covariance), 9),
        ("score", DType::F32, offset_of!(Self, score), 1),
        ("class_id", DType::U32, offset_of!(Self, class_id), 1),
        ("motion", DType::U16, offset_of!(Self, motion), 1),
        ("source", DType::U16, offset_of!(Self, source), 1),
        ("label", DType::U8, offset_of!(Self, label), 40),
    ];

    /// How it moves. A number that this release does not know is [`Motion::Unknown`].
    pub fn motion(&self) -> Motion {
        Motion::ALL.get(usize::from(self.motion)).copied().unwrap_or(Motion::Unknown)
    }

    /// What has seen it, likewise.
    pub fn source(&self) -> Sensor {
        Sensor::ALL.get(usize::from(self.source)).copied().unwrap_or(Sensor::Unknown)
    }

    /// Sets both.
    pub fn with_state(self, motion: Motion, source: Sensor) -> Self {
        Self { motion: motion as u16, source: source as u16, ..self }
    }
}

/// A list of [`Object`]s, which grows to its capacity. Only those that it has are sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObjectArray {
    shared: Shared,
    capacity: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Shared {
    len: u32,
    channel: u32,
    source_id: Text<32>,
}

impl ObjectArray {
    /// The name of the type.
    pub const NAME: &str = "ObjectArray";

    /// An empty list, to push to.
    pub fn with_capacity(capacity: u32) -> Self {
        Self { shared: Shared::zeroed(), capacity }
    }

    /// A full list, for a buffer that you already have or will write as a whole.
    pub fn new(len: u32) -> Self {
        Self { shared: Shared { len, ..Shared::zeroed() }, capacity: len }
    }

    /// Names the sensor or the tracker, in up to 32 bytes.
    pub fn with_source_id(mut self, source_id: &str) -> Result<Self> {
        self.shared.source_id = Text::new(source_id)?;
        Ok(self)
    }

    /// Numbers it among its kind.
    pub fn with_channel(mut self, channel: u32) -> Self {
        self.shared.channel = channel;
        self
    }

    /// The first `len` objects, or all if there are fewer.
    pub fn truncated(mut self, len: u32) -> Self {
        self.shared.len = self.shared.len.min(len);
        self
    }

    /// How many objects it has.
    pub fn count(&self) -> usize {
        self.shared.len as usize
    }

    /// How many it can have.
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// The sensor or the tracker; empty unless set.
    pub fn source_id(&self) -> &str {
        self.shared.source_id.as_str()
    }

    /// Its number; 0 unless set.
    pub fn channel(&self) -> u32 {
        self.shared.channel
    }
}

impl Message for ObjectArray {
    fn declared_type() -> Option<MessageType> {
        Some(Self::NAME.into())
    }

    fn encode(&self) -> [&[u8]; 2] {
        [bytemuck::bytes_of(&self.shared), NO_BYTES]
    }

    fn decode(type_name: &str, bytes: &[u8], _: usize) -> Result<Self> {
        read_fields(type_name, bytes).map(|shared: Shared| Self { shared, capacity: shared.len })
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        Ok(self.count() * size_of::<Object>())
    }

    #[inline]
    fn room(&self, _: usize) -> usize {
        self.capacity() * size_of::<Object>()
    }
}

impl<'a> View<'a, ObjectArray> {
    /// The objects, in place.
    pub fn objects(&self) -> Result<&'a [Object]> {
        self.cast(0..self.bytes().len())
    }

    /// Copies of the objects, for a buffer that may not be aligned.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Object> + use<'a> {
        self.bytes().chunks_exact(size_of::<Object>()).map(bytemuck::pod_read_unaligned)
    }
}

impl Editor<'_, ObjectArray> {
    /// Adds an object. At the capacity that is an error, and the list stays as it was.
    pub fn push(&mut self, object: Object) -> Result<()> {
        let mut list = **self;
        if list.count() == list.capacity() {
            return Err(invalid!("the list is at its capacity of {} objects", list.capacity));
        }
        self.room[list.count() * size_of::<Object>()..][..size_of::<Object>()]
            .copy_from_slice(bytemuck::bytes_of(&object));
        list.shared.len += 1;
        self.set_message(list)
    }

    /// The objects so far.
    pub fn objects_mut(&mut self) -> Result<&mut [Object]> {
        self.cast_mut(0..self.count() * size_of::<Object>())
    }

    /// Keeps the first `len` objects.
    pub fn truncate(&mut self, len: u32) -> Result<()> {
        self.set_message(self.truncated(len))
    }
}
