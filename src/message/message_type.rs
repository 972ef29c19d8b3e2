//! What a topic carries.

use std::sync::{Arc, OnceLock};

use super::{Schema, TypeHash, msgs};
use crate::error::{Result, invalid};

/// The longest definition, in bytes.
pub(crate) const MAX_DEFINITION: usize = 1 << 20;
const SEALED: &str = "zerolane_msgs/msg/Sealed";
/// A name has to fit into a hello.
const MAX_NAME: usize = 1000;

/// A type's name, and for a ROS 2 message its definition. It is made from a name, or from a [`Schema`].
///
/// Endpoints connect if the names are the same, and so are the type hashes where both sides have one.
#[derive(Clone, Debug)]
pub struct MessageType(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name: String,
    definition: Option<String>,
    schema: OnceLock<Result<Arc<Schema>, String>>,
}

impl MessageType {
    /// A ROS 2 type with the text of its `.msg` file, followed by those of the types within it, as recordings have it.
    /// The text is passed on even if it cannot be understood.
    pub fn defined(name: &str, definition: &str) -> Self {
        Self(Arc::new(Inner {
            name: name.into(),
            definition: Some(definition.into()),
            schema: OnceLock::new(),
        }))
    }

    /// Such as `CameraFrame` or `sensor_msgs/msg/Imu`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether it is what a publisher with `key=` sends, as a subscriber without one sees it.
    pub fn is_encrypted(&self) -> bool {
        self.name() == SEALED
    }

    /// The text of a ROS 2 type, if it is known.
    pub fn definition(&self) -> Option<&str> {
        self.0.definition.as_deref()
    }

    /// The fields of a ROS 2 type.
    pub fn schema(&self) -> Result<&Arc<Schema>> {
        let parse = || match self.definition() {
            Some(definition) => Schema::parse(self.name(), definition).map_err(|error| error.to_string()),
            None => Err(format!("the definition of {} is not known", self.name())),
        };
        self.0.schema.get_or_init(parse).as_ref().map_err(|reason| invalid!("{reason}"))
    }

    pub(crate) fn hash(&self) -> Option<TypeHash> {
        self.0.definition.as_ref().and_then(|_| Some(self.schema().ok()?.hash()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match (self.name().len(), self.definition().map_or(0, str::len)) {
            (..=MAX_NAME, ..=MAX_DEFINITION) => Ok(()),
            (..=MAX_NAME, len) => Err(invalid!("a type's definition has at most 1 MiB, not {len} bytes")),
            (len, _) => Err(invalid!("a type's name has at most {MAX_NAME} bytes, not {len}")),
        }
    }
}

/// A type's name, which may be a peer's, for an error that says that it is not the one wanted.
pub(crate) fn shown(name: &str) -> String {
    match name == SEALED {
        true => format!("{name} (only one side has key=)"),
        false => super::printable(name),
    }
}

/// Whether messages of that name are ROS 2's, and so travel as CDR.
pub(crate) fn is_ros_name(name: &str) -> bool {
    let mut parts = name.split('/');
    matches!((parts.nth(1), parts.next(), parts.next()), (Some("msg" | "srv" | "action"), Some(_), None))
}

impl PartialEq for MessageType {
    /// Whether the names are the same, and the texts of the definitions.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.name(), self.definition()) == (other.name(), other.definition())
    }
}

impl From<&str> for MessageType {
    /// The [standard messages](msgs) get their definitions.
    fn from(name: &str) -> Self {
        match is_ros_name(name).then(|| msgs::find(name)).flatten() {
            Some(schema) => schema.into(),
            None => Self(Arc::new(Inner { name: name.into(), definition: None, schema: OnceLock::new() })),
        }
    }
}

impl From<Arc<Schema>> for MessageType {
    fn from(schema: Arc<Schema>) -> Self {
        let (name, definition) = (schema.name().into(), Some(schema.definition()));
        Self(Arc::new(Inner { name, definition, schema: Ok(schema).into() }))
    }
}

impl From<&Self> for MessageType {
    fn from(known: &Self) -> Self {
        known.clone()
    }
}
