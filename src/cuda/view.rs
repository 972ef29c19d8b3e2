//! Device memory as a kernel sees it.

use std::marker::PhantomData;

use cudarc::driver::{LaunchArgs, PushKernelArg};

use super::{AsStream, Stream};
use crate::error::{Result, invalid};

/// Device memory to read on one stream. `&view` is a pointer argument to a cudarc kernel.
#[derive(Clone, Debug)]
pub struct DeviceView<'a> {
    address: u64,
    len: usize,
    stream: Stream,
    owner: PhantomData<&'a [u8]>,
}

/// Device memory to write on one stream. `&view` is a pointer argument to a cudarc kernel.
#[derive(Debug)]
pub struct DeviceViewMut<'a>(pub(crate) DeviceView<'a>);

// SAFETY: it pushes a device pointer, which outlives the launch, as cudarc does for its own buffers.
unsafe impl<'a, 'b: 'a> PushKernelArg<&'b DeviceView<'_>> for LaunchArgs<'a> {
    fn arg(&mut self, view: &'b DeviceView<'_>) -> &mut Self {
        self.arg(&view.address)
    }
}

// SAFETY: as for `DeviceView`.
unsafe impl<'a, 'b: 'a> PushKernelArg<&'b DeviceViewMut<'_>> for LaunchArgs<'a> {
    fn arg(&mut self, view: &'b DeviceViewMut<'_>) -> &mut Self {
        self.arg(&view.0)
    }
}

impl DeviceView<'_> {
    /// Wraps device memory from any allocator, for [`Publisher::publish_from`](crate::Publisher::publish_from).
    ///
    /// # Safety
    ///
    /// `len` bytes at `address` must be readable by work that is queued on `stream` while the view exists.
    pub unsafe fn from_raw(address: u64, len: usize, stream: &impl AsStream) -> Result<Self> {
        Ok(Self::new(address, len, stream.as_stream()?))
    }

    pub(crate) fn new(address: u64, len: usize, stream: Stream) -> Self {
        Self { address, len, stream, owner: PhantomData }
    }

    /// The `CUdeviceptr`.
    pub fn ptr(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies the memory into `target`, which has the same length, behind the stream's work. It waits for that.
    pub fn read_into(&self, target: &mut [u8]) -> Result<()> {
        if target.len() != self.len {
            return Err(invalid!("the view has {} bytes, but the buffer {}", self.len, target.len()));
        }
        // SAFETY: a view is readable on its stream.
        unsafe { self.stream.download(target, self.address) }
    }

    /// The stream that work on this memory belongs on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

impl DeviceViewMut<'_> {
    /// Wraps device memory from any allocator, as a target of [`Preprocess::on_device`](crate::Preprocess::on_device).
    ///
    /// # Safety
    ///
    /// `len` bytes at `address` must be writable by work that is queued on `stream` while the view exists.
    pub unsafe fn from_raw(address: u64, len: usize, stream: &impl AsStream) -> Result<Self> {
        Ok(Self(DeviceView::new(address, len, stream.as_stream()?)))
    }
}

impl<'a> std::ops::Deref for DeviceViewMut<'a> {
    type Target = DeviceView<'a>;

    fn deref(&self) -> &DeviceView<'a> {
        &self.0
    }
}
