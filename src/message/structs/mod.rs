//! Structs in ROS 2's type system. One definition gives the codecs, the `.msg` text, the type hash and the `.proto`.
//!
//! A Rust struct knows only its [`Schema`], and how to read and write CDR. Everything else works from the schema, by way of
//! [`Datum`], and so also serves types that are known only at run time.

mod cdr;
mod datum;
mod definition;
mod encoded;
mod members;
mod protobuf;
mod schema;

use std::sync::Arc;

pub use self::cdr::{CdrReader, CdrWriter};
pub use self::datum::Datum;
pub(crate) use self::encoded::stamp_of;
pub use self::encoded::{Cdr, Encoded};
pub use self::members::{Bounded, Item, Member};
pub use self::schema::{Constant, Count, Field, Kind, Schema, TypeHash};
use crate::error::Result;

/// A struct that [`messages!`](crate::messages) has defined.
pub trait Struct: Item + Default + 'static {
    /// Its name and fields, with [`definition`](Schema::definition), [`hash`](Schema::hash) and [`proto`](Schema::proto).
    fn schema() -> Arc<Schema>;

    /// As ROS 2 sends and records it: little-endian CDR, behind its four-byte header.
    fn to_cdr(&self) -> Result<Vec<u8>> {
        cdr::to_vec(|writer| self.write(writer))
    }

    /// Reads CDR of either byte order.
    fn from_cdr(bytes: &[u8]) -> Result<Self> {
        CdrReader::new(bytes)?.whole(Self::read)
    }

    /// As its [`.proto`](Schema::proto) describes it.
    fn to_protobuf(&self) -> Result<Vec<u8>> {
        Self::schema().cdr_to_protobuf(&self.to_cdr()?)
    }

    /// Reads Protobuf. As always there, a field that is missing is 0 or empty, and one that is unknown is skipped.
    fn from_protobuf(bytes: &[u8]) -> Result<Self> {
        Self::from_cdr(&Self::schema().protobuf_to_cdr(bytes)?)
    }
}

/// The three structs of an action.
pub trait Action: 'static {
    /// What a client asks for.
    type Goal: Struct;
    /// What the server says on the way.
    type Feedback: Struct;
    /// What it says at the end.
    type Result: Struct;
}

/// Defines structs of one ROS 2 package, and implements [`Struct`] for them. The [standard messages](crate::msgs) are
/// defined this way too.
///
/// A field is a number, `bool`, `String` or such a struct, or an array, `Vec` or [`Bounded`] of one. A number or a `bool` can have a default.
/// Protobuf numbers the fields in their order, so add new ones at the end.
///
/// ```
/// use zerolane::Struct;
/// use zerolane::msgs::std_msgs::Header;
///
/// zerolane::messages! {
///     "my_robot/msg";
///
///     pub struct Battery {
///         pub header: Header,
///         pub cells: Vec<f32>,
///         pub state: u8 = 1,
///     } + const { EMPTY: u8 = 0, CHARGED: u8 = 1 }
/// }
///
/// let battery = Battery { cells: vec![3.7; 4], ..Default::default() };
/// assert_eq!(Battery::from_cdr(&battery.to_cdr()?)?.state, Battery::CHARGED);
/// assert!(Battery::schema().definition().contains("float32[] cells"));
/// # Ok::<_, zerolane::Error>(())
/// ```
#[macro_export]
macro_rules! messages {
    (
        $package:literal;
        $(
            $(#[$meta:meta])*
            $vis:vis struct $name:ident {
                $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty $(= $default:literal)?),* $(,)?
            }
            $(+ const { $($constant:ident: $constant_type:ty = $value:literal),* $(,)? })?
        )*
    ) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, non_camel_case_types)]
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type,)*
        }

        $(#[allow(missing_docs)]
        impl $name {
            $(pub const $constant: $constant_type = $value;)*
        })?

        impl ::std::default::Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::messages!(@default $type $(, $default)?),)* }
            }
        }

        impl $crate::Item for $name {
            const LEAST: usize = {
                let sum = 0 $(+ <$type as $crate::Member>::LEAST)*;
                if sum == 0 { 1 } else { sum }
            };

            fn kind() -> $crate::Kind {
                $crate::Kind::Struct(<Self as $crate::Struct>::schema())
            }

            fn write(&self, writer: &mut $crate::CdrWriter<'_>) {
                $($crate::Member::write_member(&self.$field, writer);)*
                writer.end_struct(<[&str]>::len(&[$(stringify!($field)),*]));
            }

            fn read(reader: &mut $crate::CdrReader<'_>) -> $crate::Result<Self> {
                let value = Self { $($field: $crate::Member::read_member(reader)?,)* };
                reader.end_struct(<[&str]>::len(&[$(stringify!($field)),*])).map(|()| value)
            }
        }

        impl $crate::Struct for $name {
            fn schema() -> ::std::sync::Arc<$crate::Schema> {
                static SCHEMA: ::std::sync::LazyLock<::std::sync::Arc<$crate::Schema>> = ::std::sync::LazyLock::new(|| {
                    let fields = vec![$($crate::Field::of::<$type>(stringify!($field), concat!($(stringify!($default))?))),*];
                    let constants = vec![$($($crate::Constant::of::<$constant_type>(stringify!($constant), stringify!($value))),*)?];
                    $crate::Schema::new(concat!($package, "/", stringify!($name)), fields, constants)
                });
                SCHEMA.clone()
            }
        }
    )*};
    (@default $type:ty) => { <$type as $crate::Member>::blank() };
    (@default $type:ty, $default:literal) => { $default };
}
