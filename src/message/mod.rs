//! What a message says about its payload: plain data, no I/O.
//!
//! A container is a small `Copy` struct that describes a payload and knows how many bytes that
//! takes. To add one, implement [`Container`] and list it in `any.rs`.

mod any;
mod audio;
pub(crate) mod byte_form;
mod camera;
mod cloud;
mod color;
mod dtype;
mod grid;
mod header;
pub(crate) mod message_type;
pub mod msgs;
mod named;
mod number;
mod objects;
mod pixel;
mod plain;
mod raw;
#[cfg_attr(
    not(all(feature = "bag", feature = "dds")),
    allow(dead_code, reason = "each feature uses a part of it")
)]
pub(crate) mod ros;
mod stored;
mod structs;
mod tensor;
mod tensor_pack;
mod tensor_view;
mod text;

pub use any::{AnyMessage, Opaque};
pub use audio::{AudioFormat, AudioFrame};
pub use camera::{CameraFrame, PictureType, Plane};
pub use cloud::{Extent, PointCloud, PointField, PointSchema};
pub use color::ColorSpace;
pub(crate) use color::{Affine, Channel};
pub use dtype::{DType, Element};
pub use grid::{Occupancy, OccupancyGrid};
pub use header::{FrameId, Header};
pub use message_type::MessageType;
pub(crate) use named::named_enum;
pub use number::Number;
pub use objects::{Motion, Object, ObjectArray, Sensor};
pub use pixel::PixelFormat;
pub use plain::{Plain, Records};
pub use raw::RawData;
pub(crate) use stored::check_len;
pub use stored::{Editor, Owned, View};
pub use structs::*;
pub use tensor::{Quantization, Tensor};
pub use text::{Text, printable};

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::error::{Error, Result, invalid};

/// The most bytes that a container's own fields may take.
pub const MAX_METADATA: usize = 368;

/// Unlike `&[]`, it points at mapped memory. glibc's `memcmp` takes 0.1 µs over an empty slice that does not.
pub(crate) const NO_BYTES: &[u8] = [0].split_at(0).0;

/// The most bytes that describe a message, which only a cloud's schema goes near.
pub(crate) const MAX_DESCRIPTION: usize = 1968;

/// The largest payload of one message, 1 TiB. Memory is the limit long before that.
pub const MAX_PAYLOAD: usize = 1 << 40;

/// The description of a payload. Implement it to send a type of your own.
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Scan { beams: u32 }
///
/// impl zerolane::Container for Scan {
///     const NAME: &str = "my_robot/Scan";
///     fn payload_len(&self) -> zerolane::Result<usize> { Ok(self.beams as usize * 4) }
/// }
/// ```
pub trait Container: NoUninit + CheckedBitPattern + Send + Sync {
    /// Endpoints connect only if this is the same on both.
    const NAME: &'static str;

    /// Checks the fields against each other, and returns how many payload bytes they describe.
    /// It runs on what peers send too, so it must not panic on any field values.
    fn payload_len(&self) -> Result<usize>;
}

/// What publishers and subscribers carry: a container, a [`Plain`] struct, a [`Cdr`] struct,
/// [`AnyMessage`], or a [`Value`](crate::Value). Implement [`Container`] instead of this.
pub trait Message: Copy + Send + Sync + 'static {
    /// Whether a Rust value travels with the message, which then cannot leave the process.
    #[doc(hidden)]
    const CARRIES_VALUE: bool = false;

    /// The type that peers must share, or `None` where that is only known at run time.
    fn declared_type() -> Option<MessageType>;

    /// Whether this message may go out on a topic of that type.
    #[doc(hidden)]
    fn is_of_type(&self, _name: &str) -> bool {
        true
    }

    /// Whether this is the Rust value that has to come with the message.
    #[doc(hidden)]
    fn accepts(_value: &(dyn std::any::Any + Send + Sync)) -> bool {
        true
    }

    /// Its description, in two parts that [`Self::decode`] gets in a row.
    #[doc(hidden)]
    fn encode(&self) -> [&[u8]; 2];

    /// Reads a copy of a peer's bytes. The caller still has to check [`Self::extent`].
    #[doc(hidden)]
    fn decode(type_name: &str, bytes: &[u8], payload_len: usize) -> Result<Self>;

    /// Checks the message, and returns how many payload bytes it describes.
    fn extent(&self) -> Result<usize>;

    /// The bytes that a message of that extent can grow to.
    #[doc(hidden)]
    #[inline]
    fn room(&self, len: usize) -> usize {
        len
    }
}

impl<C: Container> Message for C {
    fn declared_type() -> Option<MessageType> {
        Some(C::NAME.into())
    }

    #[inline]
    fn encode(&self) -> [&[u8]; 2] {
        const { assert!(size_of::<C>() <= MAX_METADATA, "a container's fields must fit MAX_METADATA") };
        [bytemuck::bytes_of(self), NO_BYTES]
    }

    fn decode(_: &str, bytes: &[u8], _: usize) -> Result<Self> {
        read_fields(C::NAME, bytes)
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        limited(self.payload_len()?, C::NAME)
    }
}

/// A container whose payload length is known only after writing, such as a JPEG frame.
pub trait Resizable: Container {
    /// The same message with `len` payload bytes.
    fn resized(self, len: usize) -> Result<Self>;
}

fn read_fields<T: CheckedBitPattern>(type_name: &str, bytes: &[u8]) -> Result<T> {
    bytemuck::checked::try_pod_read_unaligned(bytes)
        .map_err(|cause| invalid!("{} bytes are no {type_name}: {cause}", bytes.len()))
}

#[inline]
fn limited(len: usize, what: &str) -> Result<usize> {
    if len <= MAX_PAYLOAD { Ok(len) } else { Err(too_large(what)) }
}

#[cold]
fn too_large(what: impl std::fmt::Display) -> Error {
    invalid!("{what} is too large: a payload is limited to 1 TiB")
}
