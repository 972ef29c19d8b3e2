//! Publishers.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::gateway::Exits;
use super::{Loan, Sample, Url};
use crate::cuda::{DeviceView, Placement, Stream, fence};
use crate::error::{Error, Result, invalid};
use crate::message::{AnyMessage, FrameId, Message, MessageType, View, check_len};
use crate::os::fork::ProcessBound;
use crate::transport::Options;
use crate::transport::local::sender::{Audience, Lease, PublisherStats, Sender};

/// Sends messages of type `T` to all subscribers of a topic, out of a pool that it owns.
///
/// Dropping it closes it: that waits up to 5 s for the GPU to finish what was published, and up to 2 s for
/// readers to open `ipc` memory; on another back end, up to 5 s for what is queued to be sent. Samples that readers hold stay valid.
pub struct Publisher<T: Message> {
    /// Dropped first, to send what is queued.
    exits: Option<ProcessBound<Arc<Exits>>>,
    sender: ProcessBound<Sender>,
    url: Url,
    message: PhantomData<fn(T)>,
}

/// Bytes that the caller already has, for [`Publisher::publish_from`].
#[derive(Debug)]
pub enum Payload<'a> {
    /// In host memory. Made from any slice of plain numbers.
    Host(&'a [u8]),
    /// In device memory.
    Device(DeviceView<'a>),
}

impl<'a, E: bytemuck::NoUninit> From<&'a [E]> for Payload<'a> {
    fn from(elements: &'a [E]) -> Self {
        Self::Host(bytemuck::cast_slice(elements))
    }
}

impl<'a, E: bytemuck::NoUninit, const N: usize> From<&'a [E; N]> for Payload<'a> {
    fn from(elements: &'a [E; N]) -> Self {
        elements.as_slice().into()
    }
}

impl<'a, E: bytemuck::NoUninit> From<&'a Vec<E>> for Payload<'a> {
    fn from(elements: &'a Vec<E>) -> Self {
        elements.as_slice().into()
    }
}

impl<'a> From<DeviceView<'a>> for Payload<'a> {
    fn from(view: DeviceView<'a>) -> Self {
        Self::Device(view)
    }
}

impl Payload<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Device(view) => view.len(),
        }
    }
}

/// Slots that keep their addresses until the publisher is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reservation {
    /// Host pointers or `CUdeviceptr`s. [`Loan::address`] tells which of them a loan has got.
    pub addresses: Vec<u64>,
    /// The bytes of each slot.
    pub slot_size: usize,
}

impl<T: Message> Publisher<T> {
    /// Starts publishing on `url`. On return, it is connected to the subscribers that already run.
    ///
    /// It fails if one of them cannot be connected, for example because it expects another type.
    /// An array of URLs serves them all: `["shm://image", "dds://image"]`.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        Self::open(url, None)
    }

    /// `message_type` is needed only where `T` has none.
    pub(crate) fn open(
        url: impl TryInto<Url, Error: Into<Error>>,
        message_type: Option<MessageType>,
    ) -> Result<Self> {
        let message_type =
            message_type.or_else(T::declared_type).ok_or_else(|| invalid!("name the type with with_type"))?;
        let url = Url::carrying::<T>(url)?;
        message_type.check()?;
        let (own, others) = url.split()?;
        let has_parcels = T::CARRIES_VALUE || own.options.private.is_some();
        let sender =
            Sender::new(&own.address, &own.options, message_type, has_parcels, crate::os::random_id()?)?;
        let exits = (!others.is_empty()).then(|| Exits::open(&sender, &own, &others)).transpose()?;
        Ok(Self {
            exits: exits.map(ProcessBound::new),
            sender: ProcessBound::new(sender),
            url,
            message: PhantomData,
        })
    }

    fn exits(&self) -> Option<&Exits> {
        self.exits.as_ref()?.get().ok().map(Arc::as_ref)
    }

    /// Lends host memory for `message`, to be written in place. It has the bytes of an earlier message.
    ///
    /// It waits, up to the URL's `timeout`, only if the pool is at its cap or 16 messages await the GPU.
    #[inline(always)]
    pub fn loan(&self, message: T) -> Result<Loan<T>> {
        self.loan_within(None, message, self.url.timeout())
    }

    /// Like [`loan`](Self::loan), in the memory of the stream's GPU.
    ///
    /// The first loan on a GPU also waits until the subscribers have tried the ways of sharing its memory.
    pub fn loan_on(&self, stream: &impl Placement, message: T) -> Result<Loan<T>> {
        self.loan_within(stream.stream()?.as_ref(), message, self.url.timeout())
    }

    /// Like [`loan_on`](Self::loan_on), with a time limit of its own.
    #[inline(always)]
    pub fn loan_within(&self, stream: Option<&Stream>, message: T, timeout: Duration) -> Result<Loan<T>> {
        let (sender, len) = (self.sender.get()?, message.extent()?);
        if !message.is_of_type(sender.message_type().name()) {
            return Err(invalid!(
                "{} carries {}, and this message is not one",
                self.url.topic(),
                sender.message_type().name()
            ));
        }
        if self.exits.is_some()
            && let Some(lease) = self.lease_of_wire(stream.is_none(), &message, message.room(len), timeout)?
        {
            return Ok(Loan::new(lease, message, len));
        }
        sender.lease(stream, message.room(len), timeout, |lease| Loan::new(lease, message, len))
    }

    #[inline(never)]
    fn lease_of_wire(
        &self,
        on_host: bool,
        message: &T,
        room: usize,
        timeout: Duration,
    ) -> Result<Option<Lease>> {
        self.exits().map(Exits::check).transpose()?;
        let borrowed = self
            .exits()
            .filter(|_| on_host)
            .and_then(|exits| exits.lend(self.message_type().name(), message, room));
        let Some(borrowed) = borrowed else { return Ok(None) };
        let mut lease = self.sender.get()?.lease(None, 0, timeout, |lease| lease)?;
        lease.borrow(borrowed);
        Ok(Some(lease))
    }

    /// Copies `payload` into a loan in the same kind of memory. A device copy is only queued.
    pub fn loan_from<'a>(&self, message: T, payload: impl Into<Payload<'a>>) -> Result<Loan<T>> {
        let payload = payload.into();
        let stream = match &payload {
            Payload::Host(_) => None,
            Payload::Device(view) => Some(view.stream()),
        };
        check_len(message.extent()?, payload.len())?;
        let mut loan = self.loan_within(stream, message, self.url.timeout())?;
        loan.write(payload)?;
        Ok(loan)
    }

    /// Publishes a buffer that the caller already has, for the price of one copy.
    pub fn publish_from<'a>(&self, message: T, payload: impl Into<Payload<'a>>) -> Result<()> {
        Ok(self.loan_from(message, payload)?.publish()?)
    }

    /// Publishes an owned or a borrowed message, for the price of one copy: `publisher.publish(owned.read())`.
    pub fn publish(&self, message: View<'_, T>) -> Result<()> {
        let mut loan = self.loan_from(*message, message.bytes())?;
        if message.header.frame_id != FrameId::default() {
            loan.set_frame_id(message.header.frame_id.as_str())?;
        }
        if message.header.time_meas != 0 {
            loan.set_time_meas(message.header.time_meas);
        }
        Ok(loan.publish()?)
    }

    /// Publishes a copy of `sample`, where it lies, with its frame id and capture time.
    pub fn forward(&self, sample: &Sample<T>) -> Result<()> {
        let mut loan = self.loan_from(**sample, sample.payload()?)?;
        loan.inherit(sample.header());
        Ok(loan.publish()?)
    }

    /// Makes `count` slots for messages the size of `message`, which loans of that size then get first.
    ///
    /// That takes the set-up out of the first loans, and gives addresses to register with a camera's SDK.
    pub fn reserve(&self, stream: &impl Placement, message: T, count: u32) -> Result<Reservation> {
        if !(1..=Options::MAX_COUNT).contains(&count) {
            return Err(invalid!("from 1 to {} slots can be reserved, not {count}", Options::MAX_COUNT));
        }
        let (addresses, slot_size) =
            self.sender.get()?.reserve(stream.stream()?.as_ref(), message.room(message.extent()?), count)?;
        Ok(Reservation {
            addresses: addresses.into_iter().map(|address| address.number()).collect(),
            slot_size,
        })
    }

    /// Sets the frame id of all messages whose loans set none. It has up to 64 bytes.
    pub fn set_frame_id(&self, frame_id: &str) -> Result<()> {
        self.sender.get()?.set_frame_id(FrameId::new(frame_id)?);
        Ok(())
    }

    /// Waits until `count` subscribers are connected. It fails early if one is turned away meanwhile.
    pub fn wait_for_subscribers(&self, count: usize, timeout: Duration) -> Result<()> {
        let sender = self.sender.get()?;
        if self.exits.is_none() {
            return sender.wait_for_subscribers(count, timeout);
        }
        let look = || {
            self.stats()
                .map_or_else(|error| (0, Some(error)), |stats| (stats.subscribers, sender.take_peer_error()))
        };
        super::gateway::wait_for(count, "subscribers", &self.url, timeout, look)
    }

    /// Waits until what has been published has been handed to the other back ends, and on `dds://` acknowledged.
    pub fn flush(&self, timeout: Duration) -> Result<()> {
        self.exits().map_or(Ok(()), |exits| exits.flush(timeout))
    }

    /// On `dds://`, a number for each reader's process, as [`Sample::sender_process`] gives it.
    #[doc(hidden)]
    pub fn reader_processes(&self) -> Vec<u64> {
        self.exits().map(Exits::reader_processes).unwrap_or_default()
    }

    /// Why a subscriber was last turned away or cut off, if that has not been reported yet.
    ///
    /// Publishing never fails for it, so a stray subscriber cannot stop a camera.
    pub fn take_peer_error(&self) -> Option<Error> {
        self.sender.get().map_or_else(Some, Sender::take_peer_error)
    }

    /// The counters, and the state of the pool.
    pub fn stats(&self) -> Result<PublisherStats> {
        let mut stats = self.sender.get()?.stats();
        if let Some(exits) = self.exits() {
            stats.subscribers = stats.subscribers.saturating_sub(exits.len()) + exits.readers().0;
        }
        Ok(stats)
    }

    /// Whether loans reach subscribers without a copy, as they do on `shm://` and `intra://`; and host loans on `shm2://`, and on
    /// `zenoh://` with `shm=1`.
    pub fn supports_loan(&self) -> bool {
        self.exits().is_none_or(|exits| exits.lends)
            || self.url.split().is_ok_and(|(own, _)| own.options.private.is_none())
    }

    /// What its messages have as [`Header::publisher_id`](crate::Header::publisher_id).
    pub fn id(&self) -> u64 {
        self.sender.fields().id()
    }

    /// What it publishes.
    pub fn message_type(&self) -> &MessageType {
        self.sender.fields().message_type()
    }

    #[inline]
    pub(crate) fn audience(&self) -> Result<Audience> {
        let audience = self.sender.get()?.audience();
        Ok(self.exits().map(Exits::readers).map_or(audience, |(subscribers, joined)| Audience {
            subscribers,
            joined,
            // Its readers are only counted, so any that leaves may have been the first.
            first: (subscribers > 0).then(|| joined.wrapping_sub(subscribers as u64)),
            ..audience
        }))
    }

    #[inline]
    pub(crate) fn has_lent(&self, loan: &Option<Loan<T>>) -> bool {
        loan.as_ref().is_some_and(|loan| self.sender.fields().has_lent(loan.lease.fields()))
    }

    /// The URL that it was made with.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Closes it as dropping does, and ends the waits of other threads. Open loans can then only be dropped.
    ///
    /// It also queues the fences that destructors have [put off](Stream::whole_context).
    pub fn close(&self) {
        if let Ok(sender) = self.sender.get() {
            fence::flush();
            self.exits().into_iter().for_each(Exits::close);
            sender.close();
        }
    }
}

impl Publisher<AnyMessage> {
    /// Like [`new`](Self::new), for a type that is only known at run time, such as `"Tensor"`.
    pub fn with_type(
        url: impl TryInto<Url, Error: Into<Error>>,
        message_type: impl Into<MessageType>,
    ) -> Result<Self> {
        Self::open(url, Some(message_type.into()))
    }
}

impl<T: Message> std::fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Publisher({})", self.url)
    }
}
