#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("zerolane runs on 64-bit, little-endian Linux only");

// Each module uses only those above it.
mod error;

mod message;

mod os;

mod cuda;

mod pool;

mod transport;

mod endpoint;

mod primitives;

mod perception;

#[cfg(feature = "bag")]
pub mod bag;

#[cfg(feature = "pipeline")]
pub mod pipeline;

pub use cuda::{AsStream, DeviceView, DeviceViewMut, GpuInfo, IpcHandle, Location, Placement, Share, Stream};
pub use endpoint::{
    Listener, Loan, Payload, PublishError, Publisher, Reservation, Sample, SlotGuard, Subscriber, Url, Value,
    WaitKey, WaitSet, Waiter,
};
pub use error::{Error, Result};
pub use message::*;
#[doc(hidden)]
pub use os::clock::parse_duration;
pub use perception::*;
pub use primitives::*;
#[cfg(fuzzing)]
pub use transport::local::fuzzing;
pub use transport::local::receiver::SubscriberStats;
pub use transport::local::report::{Activity, EndpointReport, Holder, PublisherReport, SubscriberReport};
pub use transport::local::sender::PublisherStats;
pub use transport::local::watcher::{Survey, Watcher};
pub use transport::wire::cipher::generate_key;
pub use transport::{Qos, Scheme};
pub use {cudarc, half, ndarray};

/// Has `cargo test` run the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/messages.md")]
#[doc = include_str!("../docs/services.md")]
#[doc = include_str!("../docs/gpu.md")]
#[cfg_attr(feature = "onnx", doc = include_str!("../docs/inference.md"))]
struct Manual;
