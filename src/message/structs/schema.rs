//! A struct's fields, and its type hash.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Item, Member};
use crate::message::DType;

/// The type of a field's items.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Also `bool`, and ROS's `char`, which is `uint8`.
    Number(DType),
    /// ROS's `byte`, which is `uint8` under another name.
    Byte,
    /// With the most bytes that it may have.
    Text(Option<usize>),
    /// Another struct.
    Struct(Arc<Schema>),
}

/// How many items a field has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Count {
    One,
    Fixed(usize),
    AtMost(usize),
    Any,
}

/// One field of a struct.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Field {
    /// Its name.
    pub name: String,
    /// The type of its items.
    pub kind: Kind,
    /// How many there are.
    pub count: Count,
    /// Its default value as a `.msg` file has it, or nothing.
    pub default: String,
}

/// A named value that belongs to a struct.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Constant {
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: Kind,
    /// Its value as a `.msg` file has it.
    pub value: String,
}

/// A ROS 2 message type.
#[derive(Debug)]
pub struct Schema {
    name: String,
    fields: Vec<Field>,
    constants: Vec<Constant>,
    /// The fewest bytes that its CDR has.
    least: usize,
    hash: OnceLock<TypeHash>,
}

/// ROS 2's hash of a type's name and fields. It is shown as `RIHS01_` and 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeHash(pub [u8; 32]);

impl fmt::Display for TypeHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RIHS01_")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Kind {
    /// The type of a number or a byte.
    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Number(dtype) => Some(*dtype),
            Self::Byte => Some(DType::U8),
            Self::Text(_) | Self::Struct(_) => None,
        }
    }

    pub(super) fn least(&self) -> usize {
        match self {
            Self::Struct(schema) => schema.least,
            other => other.dtype().map_or(4, DType::size),
        }
    }

    /// Its number in `type_description_interfaces/msg/FieldType`.
    fn id(&self) -> usize {
        use DType::*;
        match self {
            Self::Struct(_) => 1,
            Self::Number(Bool) => 15,
            Self::Number(dtype) => {
                [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64]
                    .iter()
                    .take_while(|known| *known != dtype)
                    .count()
                    + 2
            }
            Self::Byte => 16,
            Self::Text(None) => 17,
            Self::Text(Some(_)) => 21,
        }
    }
}

impl Field {
    #[doc(hidden)]
    pub fn of<T: Member>(name: &str, default: &str) -> Self {
        let (kind, count) = T::describe();
        Self {
            name: name.trim_start_matches("r#").into(),
            kind,
            count,
            default: default.replace([' ', '_'], ""),
        }
    }
}

impl Constant {
    #[doc(hidden)]
    pub fn of<T: Item>(name: &str, value: &str) -> Self {
        Self { name: name.into(), kind: T::kind(), value: value.replace([' ', '_'], "") }
    }
}

impl Schema {
    #[doc(hidden)]
    pub fn new(name: &str, fields: Vec<Field>, constants: Vec<Constant>) -> Arc<Self> {
        let least = |field: &Field| match field.count {
            Count::One => field.kind.least(),
            Count::Fixed(count) => field.kind.least().saturating_mul(count),
            Count::AtMost(_) | Count::Any => 4,
        };
        let least = fields.iter().map(least).fold(0, usize::saturating_add).max(1);
        Arc::new(Self { name: name.into(), fields, constants, least, hash: OnceLock::new() })
    }

    /// Such as `sensor_msgs/msg/Imu`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The fields, in their order.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The constants.
    pub fn constants(&self) -> &[Constant] {
        &self.constants
    }

    /// Whether it starts with a `std_msgs/Header`.
    pub(crate) fn is_stamped(&self) -> bool {
        let is_header = |schema: &Self| schema.name == "std_msgs/msg/Header";
        self.fields.first().is_some_and(|first| {
            matches!(&first.kind, Kind::Struct(schema) if is_header(schema)) && first.count == Count::One
        })
    }

    /// The types within it, at any depth, by name.
    pub(super) fn nested(&self) -> BTreeMap<&str, &Self> {
        let (mut found, mut unvisited) = (BTreeMap::new(), vec![self]);
        while let Some(schema) = unvisited.pop() {
            for field in &schema.fields {
                if let Kind::Struct(inner) = &field.kind
                    && found.insert(inner.name(), &**inner).is_none()
                {
                    unvisited.push(inner);
                }
            }
        }
        found
    }

    /// The hash of REP-2016, which is that of a JSON text with exactly this spacing.
    pub fn hash(&self) -> TypeHash {
        *self.hash.get_or_init(|| {
            let nested: Vec<_> = self.nested().into_values().map(Self::description).collect();
            let (own, nested) = (self.description(), nested.join(", "));
            TypeHash(
                Sha256::digest(format!(
                    r#"{{"type_description": {own}, "referenced_type_descriptions": [{nested}]}}"#
                ))
                .into(),
            )
        })
    }

    fn description(&self) -> String {
        let filler =
            self.fields.is_empty().then(|| Field::of::<u8>("structure_needs_at_least_one_member", ""));
        let fields = self.fields.iter().chain(&filler).map(|Field { name, kind, count, .. }| {
            let (offset, capacity) = match *count {
                Count::One => (0, 0),
                Count::Fixed(count) => (48, count),
                Count::AtMost(count) => (96, count),
                Count::Any => (144, 0),
            };
            let (id, letters) = (kind.id() + offset, if let Kind::Text(Some(bound)) = kind { *bound } else { 0 });
            let nested = if let Kind::Struct(schema) = kind { schema.name() } else { "" };
            format!(
                r#"{{"name": "{name}", "type": {{"type_id": {id}, "capacity": {capacity}, "string_capacity": {letters}, "nested_type_name": "{nested}"}}}}"#
            )
        });
        format!(r#"{{"type_name": "{}", "fields": [{}]}}"#, self.name, fields.collect::<Vec<_>>().join(", "))
    }
}
