//! Subscribers.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::gateway::Entrance;
use super::{Sample, Url};
use crate::cuda::fence;
use crate::error::{Error, Result, invalid};
use crate::message::{AnyMessage, Message, MessageType};
use crate::os::bell::Bell;
use crate::os::fork::ProcessBound;
use crate::os::lock;
use crate::os::reactor::Watched;
use crate::transport::local::receiver::{Look, Received, Receiver, Source, SubscriberStats, Waiting};

/// Receives messages of type `T` from all publishers of a topic, the oldest first.
///
/// An error from a receive concerns one message or one peer. The subscriber keeps working.
pub struct Subscriber<T: Message> {
    pub(super) inner: ProcessBound<Inner<T>>,
    url: Url,
}

pub(super) struct Inner<T: Message> {
    entrance: Option<Entrance>,
    pub receiver: Receiver<T>,
    pub waiting: Waiting,
    task: Option<Task>,
}

/// Waits for a subscriber that other threads may use or drop meanwhile, as in a language binding.
#[doc(hidden)]
pub struct Waiter(ProcessBound<(Arc<dyn Source>, Waiting)>);

impl Waiter {
    /// Sleeps until [`Subscriber::try_recv`] has a message or an error, the subscriber is dropped, a signal
    /// arrives or `timeout` passes. Only one waiter of a subscriber should sleep at a time.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        let (source, waiting) = self.0.get_mut()?;
        let look = |arm, unfinished: &mut bool| {
            let look = source.peek(arm);
            *unfinished = matches!(look, Look::Unfinished);
            Ok(matches!(look, Look::Found(()) | Look::Closed).then_some(()))
        };
        waiting.until(source.bell(), timeout, |signalled| signalled, look).map(drop)
    }
}

/// Has the socket thread wake an async task when the bell rings.
struct Task {
    waker: Arc<Mutex<Option<Waker>>>,
    _watch: Watched<Arc<Bell>>,
}

impl<T: Message> Subscriber<T> {
    /// Subscribes to `url`. On return, it is connected to the publishers that already run.
    ///
    /// It fails if one of them cannot be connected, for example because it publishes another type.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        Self::open(url, None)
    }

    /// `message_type` narrows a `T` that has none.
    pub(crate) fn open(
        url: impl TryInto<Url, Error: Into<Error>>,
        message_type: Option<MessageType>,
    ) -> Result<Self> {
        let (url, message_type) = (Url::carrying::<T>(url)?, message_type.or_else(T::declared_type));
        message_type.as_ref().map(MessageType::check).transpose()?;
        if !url.more.is_empty() {
            return Err(invalid!("a subscriber takes one URL, and {url} is a list"));
        }
        let (by_gateway, mut options) = (url.needs_gateway(), url.options.clone());
        options.private = options.private.or_else(|| by_gateway.then(|| "this subscriber".into()));
        let receiver = Receiver::new(&url.address, &options, message_type.clone())?;
        let entrance =
            by_gateway.then(|| Entrance::open(&url, message_type, receiver.inlet())).transpose()?;
        let inner = Inner { entrance, receiver, waiting: Waiting::default(), task: None };
        Ok(Self { inner: ProcessBound::new(inner), url })
    }

    /// Takes the next message, if one is ready.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Sample<T>>> {
        let inner = self.inner.get_mut()?;
        let received = if inner.receiver.bell().is_polled() {
            inner.take_or_arm()
        } else {
            inner.receiver.take(false, &mut false)
        };
        Ok(received?.map(Sample::new))
    }

    /// Sleeps until a message comes.
    #[inline]
    pub fn recv(&mut self) -> Result<Sample<T>> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`] after `timeout`.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Sample<T>> {
        let Inner { receiver, waiting, .. } = self.inner.get_mut()?;
        let found = waiting.until(
            receiver.bell(),
            timeout,
            |_| false,
            |arm, unfinished| receiver.take(arm, unfinished),
        );
        let timed_out =
            || Error::Timeout { what: format!("a message on {}", self.url.topic()), waited: timeout };
        found?.map(Sample::new).ok_or_else(timed_out)
    }

    /// Like [`recv`](Self::recv), on any executor. Dropping the future loses no message.
    pub async fn recv_async(&mut self) -> Result<Sample<T>> {
        std::future::poll_fn(|context| self.poll_recv(context)).await
    }

    /// The step of [`recv_async`](Self::recv_async), for building a stream.
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Sample<T>>> {
        let inner = self.inner.get_mut()?;
        if let Some(sample) = inner.receiver.take(false, &mut false)? {
            inner.waiting.reset();
            return Poll::Ready(Ok(Sample::new(sample)));
        }
        inner.wake_later(context.waker())?;
        inner.take_or_arm()?.map_or(Poll::Pending, |sample| Poll::Ready(Ok(Sample::new(sample))))
    }

    /// Wakes the task of the last [`poll_recv`](Self::poll_recv) within that time.
    pub(crate) fn ring_after(&self, time: Duration) -> Result<()> {
        // A queued message has rung already, or has set the timer for a look at the GPU.
        match self.stats()?.queued {
            0 => self.inner.get()?.receiver.bell().ring_after(time.max(Duration::from_micros(100))),
            _ => Ok(()),
        }
    }

    /// A descriptor for the caller's own event loop. When it is readable, call
    /// [`try_recv`](Self::try_recv); it stays readable until that has returned `None`. Do not read from it.
    pub fn poll_fd(&mut self) -> Result<BorrowedFd<'_>> {
        let inner = self.inner.get_mut()?;
        inner.receiver.bell().start_polling();
        Ok(inner.receiver.bell().as_fd())
    }

    /// A handle that waits for this subscriber without borrowing it.
    #[doc(hidden)]
    pub fn waiter(&self) -> Result<Waiter> {
        Ok(Waiter(ProcessBound::new((self.inner.get()?.receiver.source(), Waiting::default()))))
    }

    /// Waits until `count` publishers are connected. It fails early if one is turned away meanwhile.
    pub fn wait_for_publishers(&self, count: usize, timeout: Duration) -> Result<()> {
        let Inner { entrance, receiver, .. } = self.inner.get()?;
        let Some(entrance) = entrance else { return receiver.wait_for_publishers(count, timeout) };
        super::gateway::wait_for(count, "publishers", &self.url, timeout, || {
            (entrance.reader().writers(), receiver.take_peer_error())
        })
    }

    /// The type and the `qos=` of a publisher that is connected. On `zenoh://` and `shm2://`, that takes its first message.
    pub fn offer(&self) -> Option<(MessageType, crate::Qos)> {
        let Inner { entrance, receiver, .. } = self.inner.get().ok()?;
        let unencrypted = entrance.as_ref().filter(|_| self.url.options.key.is_none());
        receiver.offer().or_else(|| unencrypted?.reader().offer())
    }

    /// Why a publisher last could not be connected, if that has not been reported yet.
    ///
    /// A receive reports it only while there is no other publisher, so a stray one cannot stop a reader.
    pub fn take_peer_error(&self) -> Option<Error> {
        self.inner.get().map_or_else(Some, |inner| inner.receiver.take_peer_error())
    }

    /// The counters of losses and copies, among others.
    pub fn stats(&self) -> Result<SubscriberStats> {
        let Inner { entrance, receiver, .. } = self.inner.get()?;
        let stats = receiver.stats();
        Ok(entrance.as_ref().map_or(stats, |entrance| entrance.complete(stats)))
    }

    /// The URL that it was made with.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Drops the subscriber, and also queues the fences that destructors have [put off](crate::Stream::whole_context).
    pub fn close(self) {
        drop(self);
        fence::flush();
    }
}

impl Subscriber<AnyMessage> {
    /// Like [`new`](Self::new), for one type that is only known at run time, such as `"Tensor"`.
    pub fn with_type(
        url: impl TryInto<Url, Error: Into<Error>>,
        message_type: impl Into<MessageType>,
    ) -> Result<Self> {
        Self::open(url, Some(message_type.into()))
    }
}

impl<T: Message> Inner<T> {
    /// Takes a message. If there is none, the bell is silent, and rings when there may be one.
    fn take_or_arm(&mut self) -> Result<Option<Received<T>>> {
        let (bell, mut unfinished) = (self.receiver.bell(), false);
        let mut found = self.receiver.take(false, &mut unfinished);
        if matches!(found, Ok(None)) {
            bell.wait(Some(Duration::ZERO))?;
            found = self.receiver.take(true, &mut unfinished);
            if matches!(found, Ok(None)) {
                return self.waiting.set_alarm(bell, unfinished).map(|()| None);
            }
            // More may be queued, for which no publisher will ring.
            bell.remind_poller();
        }
        self.waiting.reset();
        found
    }

    fn wake_later(&mut self, waker: &Waker) -> Result<()> {
        let task = match &self.task {
            Some(task) => task,
            None => {
                let (watch, waker) =
                    (Watched::new(self.receiver.bell().clone()), Arc::new(Mutex::new(None::<Waker>)));
                let shared = waker.clone();
                watch.start(move || {
                    let waker = lock(&shared).take();
                    waker.into_iter().for_each(Waker::wake);
                })?;
                self.task.insert(Task { waker, _watch: watch })
            }
        };
        *lock(&task.waker) = Some(waker.clone());
        Ok(())
    }
}

impl<T: Message> std::fmt::Debug for Subscriber<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Subscriber({})", self.url)
    }
}
