//! Loans: messages that are being written.

use std::fmt;
use std::time::Duration;

use super::Payload;
use crate::cuda::{AsStream, DeviceViewMut, Location, Share};
use crate::error::{Error, Result, invalid};
use crate::message::{Editor, FrameId, Header, Message, MessageType, Resizable, Tensor, check_len};
use crate::os::fork::ProcessBound;
use crate::transport::local::sender::{Keeper, Lease, Stamp};

/// A slot of the publisher's pool, to be written in place. It dereferences to its message.
///
/// Publishing consumes it, and dropping it gives it back. Neither waits for the GPU.
///
/// ```compile_fail,E0505
/// # fn main() -> zerolane::Result<()> {
/// # let publisher = zerolane::Publisher::new("intra://doc")?;
/// let mut loan = publisher.loan(zerolane::RawData::new(1))?;
/// let bytes = loan.bytes_mut()?;
/// loan.publish()?;
/// bytes[0] = 1; // What has been published cannot be written.
/// # Ok(()) }
/// ```
#[must_use = "a loan that is not published is given back"]
pub struct Loan<T: Message> {
    pub(super) lease: ProcessBound<Lease>,
    pub(super) message: T,
    len: usize,
    pub(super) frame_id: Option<FrameId>,
    pub(super) time_meas: Option<i64>,
    seq: Option<u64>,
}

/// Keeps the memory of a [sealed](Loan::seal) loan in place and out of reuse.
#[doc(hidden)]
pub struct SlotGuard {
    _keeper: ProcessBound<Keeper>,
}

/// A publish that reached nobody, and what it was to send, for another try.
pub struct PublishError<U> {
    /// Why it failed.
    pub error: Error,
    /// The loan or the value.
    pub unsent: U,
}

impl<T: Message> Loan<T> {
    #[inline(always)]
    pub(super) fn new(lease: Lease, message: T, len: usize) -> Self {
        Self { lease: ProcessBound::new(lease), message, len, frame_id: None, time_meas: None, seq: None }
    }

    /// Sends the message. It returns at once, and subscribers get it when the work on its streams has ended.
    ///
    /// Only a reliable subscriber's full queue makes it wait, up to the URL's `timeout`.
    #[inline(always)]
    pub fn publish(mut self) -> Result<(), Box<PublishError<Self>>> {
        match self.send(self.lease.fields().timeout()) {
            Ok(()) => Ok(()),
            Err(error) => Err(Box::new(PublishError { error, unsent: self })),
        }
    }

    /// Like [`publish`](Self::publish), with a time limit of its own, for a loop of tries: success leaves
    /// `None` behind, and failure the loan.
    #[inline]
    pub fn publish_within(loan: &mut Option<Self>, timeout: Duration) -> Result<()> {
        loan.as_mut().ok_or_else(|| invalid!("the loan has been published"))?.send(timeout)?;
        *loan = None;
        Ok(())
    }

    #[inline]
    fn send(&mut self, timeout: Duration) -> Result<()> {
        let (frame_id, metadata) = (self.frame_id.as_ref(), self.message.encode());
        self.lease.get_mut()?.publish(
            &Stamp {
                frame_id,
                time_meas: self.time_meas,
                time_pub: None,
                seq: self.seq,
                metadata,
                len: self.len,
            },
            timeout,
        )
    }

    /// The payload of a host loan.
    #[inline]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        Ok(&mut self.lease.get_mut()?.bytes_mut()?[..self.len])
    }

    /// A host loan's message and payload, with its container's ways of writing.
    #[inline]
    pub fn edit(&mut self) -> Result<Editor<'_, T>> {
        Ok(Editor::new(&mut self.message, &mut self.len, self.lease.get_mut()?.bytes_mut()?))
    }

    /// The payload of a device loan, for work on the stream that it was lent on.
    pub fn device_mut(&mut self) -> Result<DeviceViewMut<'_>> {
        self.lease.get_mut()?.device_mut(None, self.len)
    }

    /// The payload of a device loan, for work on a further stream. Ordering the streams is up to the caller.
    pub fn device_mut_on(&mut self, stream: &impl AsStream) -> Result<DeviceViewMut<'_>> {
        self.lease.get_mut()?.device_mut(Some(&stream.as_stream()?), self.len)
    }

    /// Copies in the whole payload, wherever it and the loan lie. Between host and device, that is waited for.
    pub fn write<'a>(&mut self, payload: impl Into<Payload<'a>>) -> Result<()> {
        let (payload, lease) = (payload.into(), self.lease.get_mut()?);
        check_len(self.len, payload.len())?;
        match payload {
            Payload::Host(bytes) => lease.write(bytes),
            Payload::Device(view) => lease.write_device(&view),
        }
    }

    /// Copies in the elements of a host array of any strides, in row-major order.
    pub fn write_strided(&mut self, layout: &Tensor, payload: &[u8]) -> Result<()> {
        if self.location() == Location::Host {
            self.lease.get()?.count_copy()?;
            return layout.pack(payload, self.bytes_mut()?);
        }
        let mut dense = vec![0; layout.dense()?.extent()?.min(self.len)];
        layout.pack(payload, &mut dense)?;
        self.write(&dense)
    }

    /// Ends writing, for a binding whose language still has arrays that point into the loan.
    ///
    /// Until the guard is dropped, [`address`](Self::address) as it was before this call stays valid and
    /// is lent to no other message. With `isolate`, later writes through it do not reach subscribers: on the
    /// host, that takes two system calls, or for a small slot a copy. Device memory cannot be isolated.
    #[doc(hidden)]
    pub fn seal(&mut self, isolate: bool) -> Result<SlotGuard> {
        Ok(SlotGuard { _keeper: ProcessBound::new(self.lease.get_mut()?.seal(isolate)?) })
    }

    /// Describes the payload anew, within the slot: for example to give a video frame its picture type.
    pub fn set_message(&mut self, message: T) -> Result<()> {
        let (len, lease) = (message.extent()?, self.lease.get()?);
        if message.room(len) > lease.capacity() {
            return Err(invalid!(
                "the message has {} bytes, but the loan's slot only {}",
                message.room(len),
                lease.capacity()
            ));
        }
        if !message.is_of_type(lease.message_type().name()) {
            return Err(invalid!(
                "the topic carries {}, and this message is not one",
                lease.message_type().name()
            ));
        }
        (self.message, self.len) = (message, len);
        Ok(())
    }

    /// Sets the coordinate frame, in up to 64 bytes.
    pub fn set_frame_id(&mut self, frame_id: &str) -> Result<()> {
        self.frame_id = Some(FrameId::new(frame_id)?);
        Ok(())
    }

    /// Sets the capture time, in Unix nanoseconds.
    pub fn set_time_meas(&mut self, unix_ns: i64) {
        self.time_meas = Some(unix_ns);
    }

    /// Takes the frame id and the capture time from the message that this one was computed from.
    pub fn inherit(&mut self, header: &Header) {
        (self.frame_id, self.time_meas) = (Some(header.frame_id), Some(header.time_meas));
    }

    /// Makes it the reply to a request.
    #[inline]
    pub(crate) fn answer_to(&mut self, seq: u64, frame_id: &FrameId, time_meas: i64) {
        self.seq = Some(seq);
        self.frame_id.get_or_insert(*frame_id);
        self.time_meas.get_or_insert(time_meas);
    }

    /// What its topic carries.
    pub fn message_type(&self) -> &MessageType {
        self.lease.fields().message_type()
    }

    /// The length of the payload in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the payload has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the payload lies.
    pub fn location(&self) -> Location {
        self.lease.fields().address().location()
    }

    /// The payload's host pointer or `CUdeviceptr`, a multiple of 256.
    pub fn address(&self) -> u64 {
        self.lease.fields().address().number()
    }

    /// How the memory of a device loan is shared.
    pub fn share(&self) -> Option<Share> {
        self.lease.fields().share()
    }
}

impl<T: Resizable> Loan<T> {
    /// Cuts the payload to the length that was written.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.len {
            return Err(invalid!("a loan of {} bytes cannot grow to {len}", self.len));
        }
        self.set_message(self.message.resized(len)?)
    }
}

impl<T: Message> std::ops::Deref for Loan<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.message
    }
}

impl<T: Message + fmt::Debug> fmt::Debug for Loan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("message", &self.message).field("location", &self.location()).finish()
    }
}

impl<U> fmt::Debug for PublishError<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<U> fmt::Display for PublishError<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<U> std::error::Error for PublishError<U> {}

impl<U> From<Box<PublishError<U>>> for Error {
    fn from(failure: Box<PublishError<U>>) -> Self {
        failure.error
    }
}
