//! The standard robot messages: plain structs with the names and fields that ROS 2 Humble and Jazzy give them.
//!
//! Units and axes are those of REP-103, and covariances are row-major.

use std::sync::Arc;

use super::Schema;

/// Defines a package's structs, and lists them.
macro_rules! package {
    ($package:literal; $($(#[$meta:meta])* pub struct $name:ident $fields:tt $(+ const $constants:tt)?)*) => {
        $crate::messages! { $package; $($(#[$meta])* pub struct $name $fields $(+ const $constants)?)* }

        pub(super) const TYPES: &[super::Known] = &[$(super::Known {
            name: concat!($package, "/", stringify!($name)),
            schema: <$name as $crate::Struct>::schema,
            #[cfg(test)]
            recode: super::tests::recode::<$name>,
        }),*];
    };
}

pub mod builtin_interfaces;
pub mod containers;
pub mod geometry_msgs;
pub mod nav_msgs;
pub mod navigation;
pub mod sensor_msgs;
pub mod shape_msgs;
pub mod std_msgs;
#[cfg(test)]
mod tests;
pub mod tf2_msgs;
pub mod vision_msgs;

struct Known {
    name: &'static str,
    schema: fn() -> Arc<Schema>,
    #[cfg(test)]
    recode: fn(&[u8]) -> crate::Result<Vec<u8>>,
}

fn known() -> impl Iterator<Item = &'static Known> {
    [
        builtin_interfaces::TYPES,
        std_msgs::TYPES,
        geometry_msgs::TYPES,
        sensor_msgs::TYPES,
        nav_msgs::TYPES,
        shape_msgs::TYPES,
        tf2_msgs::TYPES,
        vision_msgs::TYPES,
        navigation::TYPES,
        containers::TYPES,
    ]
    .into_iter()
    .flatten()
}

/// The schemas of all of them.
pub fn all() -> impl Iterator<Item = Arc<Schema>> {
    known().map(|known| (known.schema)())
}

/// The schema of the one with that name, such as `sensor_msgs/msg/Imu`.
pub fn find(name: &str) -> Option<Arc<Schema>> {
    known().find(|known| known.name == name).map(|known| (known.schema)())
}
