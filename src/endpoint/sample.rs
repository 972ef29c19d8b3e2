//! Samples: messages that have been received.

use std::fmt;

use crate::cuda::{AsStream, DeviceView, IpcHandle, Location, Share, fence};
use crate::error::{Result, invalid};
use crate::message::{Header, Message, MessageType, Owned, View};
use crate::os::fork::ProcessBound;
use crate::transport::local::receiver::Received;

/// A received message, read in place. It dereferences to its message.
///
/// It stays readable after its subscriber and its publisher are gone, and can be dropped on any thread.
/// Dropping it frees the slot once the work on the streams that it was used on has ended, and never waits.
///
/// ```compile_fail,E0505
/// # fn main() -> zerolane::Result<()> {
/// # let mut subscriber = zerolane::Subscriber::<zerolane::RawData>::new("intra://doc")?;
/// let sample = subscriber.recv()?;
/// let bytes = sample.bytes()?;
/// drop(sample);
/// println!("{bytes:?}"); // A view cannot outlive its sample.
/// # Ok(()) }
/// ```
pub struct Sample<T: Message>(pub(super) ProcessBound<Received<T>>);

impl<T: Message> Sample<T> {
    #[inline(always)]
    pub(super) fn new(received: Received<T>) -> Self {
        Self(ProcessBound::new(received))
    }

    /// Where and when the message was made.
    #[inline]
    pub fn header(&self) -> &Header {
        &self.0.fields().header
    }

    /// The payload, if it lies on the host.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        self.0.get()?.claim.bytes()
    }

    /// The message and its host payload, with its container's ways of reading.
    #[inline]
    pub fn read(&self) -> Result<View<'_, T>> {
        Ok(View::checked(*self.header(), **self, self.bytes()?))
    }

    /// A deep copy on the host, which holds no slot. From a device, that is a download, which is waited for and counted.
    pub fn copy(&self) -> Result<Owned<T>> {
        let mut owned = Owned::new(**self)?;
        owned.header = *self.header();
        self.read_into(owned.edit().bytes_mut()).map(|()| owned)
    }

    /// Its [byte form](View::to_bytes) up to the payload, for writing that without first copying the payload.
    #[doc(hidden)]
    pub fn byte_form_head(&self) -> Result<Vec<u8>> {
        crate::message::byte_form::head(self.message_type().name(), self.header(), &**self, self.len())
    }

    /// What its publisher publishes.
    pub fn message_type(&self) -> &MessageType {
        self.0.fields().claim.message_type()
    }

    /// Its publisher's `qos=`. Of one on another back end, only `latched` is known.
    pub fn qos(&self) -> crate::Qos {
        self.0.fields().claim.qos()
    }

    /// On `dds://`, a number for the process that has sent it.
    #[doc(hidden)]
    pub fn sender_process(&self) -> u64 {
        self.header().publisher_id >> crate::transport::wire::ENDPOINT_BITS
    }

    /// The payload where it lies, for a copy. On a GPU, that is made on a stream of the library's own.
    pub fn payload(&self) -> Result<super::Payload<'_>> {
        Ok(match self.location() {
            Location::Host => self.bytes()?.into(),
            Location::Cuda(ordinal) => self.device(crate::cuda::Gpu::get(ordinal)?.copy_stream()?)?.into(),
        })
    }

    /// The payload, for work on `stream`. The slot is held until that work has ended.
    ///
    /// A host payload is uploaded on the first call, which counts as a copy.
    pub fn device(&self, stream: &impl AsStream) -> Result<DeviceView<'_>> {
        self.0.get()?.claim.device(&stream.as_stream()?)
    }

    /// A copy of the payload. From a device, that is a download, which is waited for and counted.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        if let Ok(bytes) = self.bytes() {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; self.len()];
        self.read_into(&mut bytes).map(|()| bytes)
    }

    /// Like [`to_vec`](Self::to_vec), into a buffer of the payload's length.
    pub fn read_into(&self, target: &mut [u8]) -> Result<()> {
        if target.len() != self.len() {
            return Err(invalid!("the payload has {} bytes, but the buffer {}", self.len(), target.len()));
        }
        self.0.get()?.claim.read_into(target)
    }

    /// The length of the payload in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.fields().claim.len()
    }

    /// Whether the payload has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the payload lies.
    #[inline]
    pub fn location(&self) -> Location {
        self.0.fields().claim.location()
    }

    /// How the payload is shared, if it is the publisher's device memory.
    pub fn share(&self) -> Option<Share> {
        self.0.fields().claim.share()
    }

    /// The `cudaIpcMemHandle` and offset of an `ipc` payload. Keep the sample while another program uses them.
    pub fn ipc_handle(&self) -> Option<IpcHandle> {
        self.0.fields().claim.ipc_handle()
    }

    /// Drops the sample, and also queues the fences that destructors have [put off](crate::Stream::whole_context).
    pub fn release(self) {
        drop(self);
        fence::flush();
    }
}

impl<T: Message> std::ops::Deref for Sample<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.fields().message
    }
}

impl<T: Message + fmt::Debug> fmt::Debug for Sample<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Sample");
        fields
            .field("header", self.header())
            .field("message", &**self)
            .field("location", &self.location())
            .finish()
    }
}
