//! Messages whose type is only known at run time.

use super::{CameraFrame, Container, Message, RawData, Tensor, Text};
use crate::error::Result;

macro_rules! any_message {
    ($($container:ident),*) => {
        /// A message of any type, for tools and language bindings.
        ///
        /// A `Subscriber<AnyMessage>` takes whatever a topic carries. A `Publisher<AnyMessage>` is made
        /// by [`Publisher::with_type`](crate::Publisher::with_type).
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum AnyMessage {
            $(#[doc = concat!("A [`", stringify!($container), "`].")] $container($container),)*
            /// A container that this crate does not know. It can be received, but not sent on.
            Other {
                /// The start of its type's name.
                type_name: Text<128>,
                /// The length of its payload.
                len: usize,
            },
        }

        impl AnyMessage {
            /// The name of the message's type.
            pub fn type_name(&self) -> &str {
                match self {
                    $(Self::$container(_) => $container::NAME,)*
                    Self::Other { type_name, .. } => type_name.as_str(),
                }
            }
        }

        $(impl From<$container> for AnyMessage {
            fn from(container: $container) -> Self {
                Self::$container(container)
            }
        })*

        impl Message for AnyMessage {
            fn declared_type() -> Option<String> {
                None
            }

            fn is_of_type(&self, name: &str) -> bool {
                !matches!(self, Self::Other { .. }) && self.type_name() == name
            }

            fn encode(&self) -> &[u8] {
                match self {
                    $(Self::$container(container) => container.encode(),)*
                    Self::Other { .. } => &[],
                }
            }

            fn decode(type_name: &str, bytes: &[u8], len: usize) -> Result<Self> {
                match type_name {
                    $($container::NAME => $container::decode(type_name, bytes, len).map(Self::$container),)*
                    _ => Ok(Self::Other { type_name: Text::start_of(type_name), len }),
                }
            }

            fn extent(&self) -> Result<usize> {
                match self {
                    $(Self::$container(container) => container.extent(),)*
                    Self::Other { len, .. } => Ok(*len),
                }
            }
        }
    };
}

any_message!(RawData, Tensor, CameraFrame);
