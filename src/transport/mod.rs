//! Moving messages between endpoints.

pub(crate) mod local;
mod options;
pub(crate) mod wire;

#[cfg(feature = "zenoh")]
pub(crate) use options::ZenohOptions;
pub(crate) use options::{Address, Options, Pace, Wanted};
pub use options::{Qos, Scheme};
