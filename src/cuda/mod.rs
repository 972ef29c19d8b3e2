//! The CUDA driver: devices, streams, ways of sharing memory, and fences.
//!
//! The driver is loaded when device memory is first needed. Only primary contexts are used, and a
//! thread's current context is put back after each call.

#![allow(unsafe_code)]

mod device_memory;
mod driver;
pub(crate) mod fence;
mod gpu;
mod host_memory;
mod info;
mod kernel;
mod lanes;
mod stream;
mod streams;
mod view;

pub(crate) use device_memory::{DeviceMemory, Method};
pub use device_memory::{IpcHandle, Share};
pub use gpu::Location;
pub(crate) use gpu::{Gpu, Uuid};
pub(crate) use host_memory::HostMemory;
pub use info::GpuInfo;
pub(crate) use kernel::Kernel;
pub use stream::{AsStream, Placement, Stream};
pub(crate) use streams::Streams;
pub use view::{DeviceView, DeviceViewMut};
