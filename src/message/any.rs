//! Messages whose type is only known at run time.

use super::message_type::is_ros_name;
use super::{
    AudioFrame, CameraFrame, Container, Encoded, MAX_METADATA, MAX_PAYLOAD, Message, MessageType, NO_BYTES,
    ObjectArray, OccupancyGrid, PointCloud, RawData, Records, Tensor,
};
use crate::error::{Result, invalid};

/// A container of a user's own, whose fields are kept as bytes so that it can be sent on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opaque {
    len: usize,
    used: usize,
    fields: [u8; MAX_METADATA],
}

impl Opaque {
    fn new(bytes: &[u8], len: usize) -> Result<Self> {
        let mut fields = [0; MAX_METADATA];
        let place = fields.get_mut(..bytes.len()).filter(|_| len <= MAX_PAYLOAD);
        place
            .ok_or_else(|| invalid!("a container of {} bytes, for {len} more", bytes.len()))?
            .copy_from_slice(bytes);
        Ok(Self { len, used: bytes.len(), fields })
    }
}

macro_rules! any_message {
    ($($container:ident if $named:expr,)*) => {
        /// A message of any type, for tools and language bindings.
        ///
        /// A `Subscriber<AnyMessage>` takes whatever a topic carries, and [`Sample::message_type`](crate::Sample::message_type)
        /// says what that is. A `Publisher<AnyMessage>` is made by [`Publisher::with_type`](crate::Publisher::with_type).
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum AnyMessage {
            $(#[doc = concat!("See [`", stringify!($container), "`].")] $container($container),)*
            /// A container that this crate does not know.
            Other(Opaque),
        }

        impl AnyMessage {
            /// The name of the variant, which for the built-in containers is also that of the type.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$container(_) => stringify!($container),)*
                    Self::Other(_) => "Other",
                }
            }
        }

        $(impl From<$container> for AnyMessage {
            fn from(container: $container) -> Self {
                Self::$container(container)
            }
        })*

        impl Message for AnyMessage {
            fn declared_type() -> Option<MessageType> {
                None
            }

            #[inline]
            fn is_of_type(&self, name: &str) -> bool {
                match self {
                    $(Self::$container(container) => $named(name) && container.is_of_type(name),)*
                    Self::Other(_) => $(!$named(name))&&*,
                }
            }

            #[inline]
            fn encode(&self) -> [&[u8]; 2] {
                match self {
                    $(Self::$container(container) => container.encode(),)*
                    Self::Other(other) => [&other.fields[..other.used], NO_BYTES],
                }
            }

            fn decode(type_name: &str, bytes: &[u8], len: usize) -> Result<Self> {
                $(if $named(type_name) {
                    return $container::decode(type_name, bytes, len).map(Self::$container);
                })*
                Opaque::new(bytes, len).map(Self::Other)
            }

            #[inline]
            fn extent(&self) -> Result<usize> {
                match self {
                    $(Self::$container(container) => container.extent(),)*
                    Self::Other(other) => Ok(other.len),
                }
            }

            #[inline]
            fn room(&self, len: usize) -> usize {
                match self {
                    $(Self::$container(container) => container.room(len),)*
                    Self::Other(_) => len,
                }
            }
        }
    };
}

fn is(ours: &'static str) -> impl Fn(&str) -> bool {
    move |name| name == ours
}

any_message! {
    RawData if is(RawData::NAME),
    Tensor if is(Tensor::NAME),
    CameraFrame if is(CameraFrame::NAME),
    PointCloud if is(PointCloud::NAME),
    OccupancyGrid if is(OccupancyGrid::NAME),
    ObjectArray if is(ObjectArray::NAME),
    AudioFrame if is(AudioFrame::NAME),
    Records if Records::is_name,
    Encoded if is_ros_name,
}
