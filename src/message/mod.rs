//! What a message says about its payload: plain data, no I/O.
//!
//! A container is a small `Copy` struct that describes a payload and knows how many bytes that
//! takes. To add one, implement [`Container`] and list it in `any.rs`.

mod any;
mod camera;
mod color;
mod dtype;
mod header;
mod named;
mod pixel;
mod raw;
mod tensor;
mod text;
mod view;

pub use any::AnyMessage;
pub use camera::{CameraFrame, PictureType, Plane};
pub use color::ColorSpace;
pub(crate) use color::{Affine, Channel};
pub use dtype::{DType, Element};
pub use header::{FrameId, Header};
pub(crate) use named::named_enum;
pub use pixel::PixelFormat;
pub use raw::RawData;
pub use tensor::{Quantization, Tensor};
pub use text::{Text, printable};

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::error::{Error, Result, invalid};

/// The most bytes that a container's own fields may take.
pub const MAX_METADATA: usize = 368;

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

/// What publishers and subscribers carry: any [`Container`], [`AnyMessage`], or a
/// [`Value`](crate::Value). Implement [`Container`] instead of this.
pub trait Message: Copy + Send + Sync + 'static {
    /// Whether a Rust value travels with the message, which then cannot leave the process.
    #[doc(hidden)]
    const CARRIES_VALUE: bool = false;

    /// The name that peers must share, or `None` where that is only known at run time.
    #[doc(hidden)]
    fn declared_type() -> Option<String>;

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

    #[doc(hidden)]
    fn encode(&self) -> &[u8];

    /// Reads a copy of a peer's bytes. The caller still has to check [`Self::extent`].
    #[doc(hidden)]
    fn decode(type_name: &str, bytes: &[u8], payload_len: usize) -> Result<Self>;

    /// Checks the message, and returns how many payload bytes it describes.
    fn extent(&self) -> Result<usize>;
}

impl<C: Container> Message for C {
    fn declared_type() -> Option<String> {
        Some(C::NAME.into())
    }

    fn encode(&self) -> &[u8] {
        const { assert!(size_of::<C>() <= MAX_METADATA, "a container's fields must fit MAX_METADATA") };
        bytemuck::bytes_of(self)
    }

    fn decode(_: &str, bytes: &[u8], _: usize) -> Result<Self> {
        bytemuck::checked::try_pod_read_unaligned(bytes)
            .map_err(|cause| invalid!("{} bytes are no {}: {cause}", bytes.len(), C::NAME))
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        match self.payload_len()? {
            len @ ..=MAX_PAYLOAD => Ok(len),
            _ => Err(too_large(C::NAME)),
        }
    }
}

/// A container whose payload length is known only after writing, such as a JPEG frame.
pub trait Resizable: Container {
    /// The same message with `len` payload bytes.
    fn resized(self, len: usize) -> Result<Self>;
}

/// A name has to fit into a hello.
pub(crate) fn check_type_name(name: &str) -> Result<()> {
    match name.len() {
        ..=1000 => Ok(()),
        len => Err(invalid!("a type's name has at most 1000 bytes, not {len}")),
    }
}

#[cold]
fn too_large(what: impl std::fmt::Display) -> Error {
    invalid!("{what} is too large: a payload is limited to 1 TiB")
}
