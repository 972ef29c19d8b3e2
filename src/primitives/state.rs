//! A topic's latest value: a latched publisher, and subscribers that keep one sample.

use std::time::Duration;

use crate::endpoint::{Listener, Publisher, Sample, Subscriber, Url};
use crate::error::{Error, Result};
use crate::message::{AnyMessage, Cdr, Message, MessageType, Struct};
use crate::transport::Qos;

fn with_qos(url: impl TryInto<Url, Error: Into<Error>>, qos: Qos) -> Result<Url> {
    let url = url.try_into().map_err(Into::into)?;
    // With a rate, the last change could be the one that is left out.
    match url.qos() != Qos::Sensor && url.options().period.is_none() {
        true => Ok(url.with_queue(qos, 1).holding_more(1)),
        false => Err(Error::Url {
            url: url.to_string(),
            reason: "a value is always latched, and takes no rate".into(),
        }),
    }
}

/// Holds a value for [`Getter`]s, including those that come later. None of them can hold it up.
///
/// It dereferences to its publisher: what that publishes is the new value.
#[derive(Debug)]
pub struct Setter<T: Message>(Publisher<T>);

impl<T: Message> Setter<T> {
    /// It has no value yet.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        Publisher::new(with_qos(url, Qos::Latched)?).map(Self)
    }

    /// The publisher.
    #[doc(hidden)]
    pub fn into_publisher(self) -> Publisher<T> {
        self.0
    }
}

impl Setter<AnyMessage> {
    /// Like [`new`](Self::new), for a type that is only known at run time.
    pub fn with_type(
        url: impl TryInto<Url, Error: Into<Error>>,
        message_type: impl Into<MessageType>,
    ) -> Result<Self> {
        Publisher::with_type(with_qos(url, Qos::Latched)?, message_type).map(Self)
    }
}

impl<S: Struct> Setter<Cdr<S>> {
    /// Sets a struct.
    pub fn set(&self, value: &S) -> Result<()> {
        self.0.send(value)
    }
}

impl<T: Message> std::ops::Deref for Setter<T> {
    type Target = Publisher<T>;

    fn deref(&self) -> &Publisher<T> {
        &self.0
    }
}

/// Has the latest value of a [`Setter`], and keeps it when that has ended. Values in between may be skipped.
pub struct Getter<T: Message> {
    changes: Subscriber<T>,
    latest: Option<Sample<T>>,
}

impl<T: Message> Getter<T> {
    /// On `shm://` and `intra://`, it has the value of a setter that already runs on return.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        Ok(Self { changes: Subscriber::new(with_qos(url, Qos::Sensor)?)?, latest: None })
    }

    /// The latest value, if there has been one.
    pub fn get(&mut self) -> Result<Option<&Sample<T>>> {
        // Each setter has at most one waiting. A limit keeps a fast one from holding us here.
        for _ in 0..64 {
            let Some(newer) = self.changes.try_recv()? else { break };
            self.latest = Some(newer);
        }
        Ok(self.latest.as_ref())
    }

    /// Waits for a value that this getter has not returned yet.
    pub fn changed(&mut self, timeout: Duration) -> Result<&Sample<T>> {
        let newer = self.changes.recv_timeout(timeout)?;
        self.settle(newer)
    }

    /// Like [`changed`](Self::changed), on any executor.
    pub async fn changed_async(&mut self) -> Result<&Sample<T>> {
        let newer = self.changes.recv_async().await?;
        self.settle(newer)
    }

    /// Calls `callback` on a thread of its own, with each value that this getter has not returned yet.
    pub fn on_change(self, callback: impl FnMut(Result<Sample<T>>) + Send + 'static) -> Result<Listener> {
        self.changes.listen(callback)
    }

    /// The subscriber of the changes, for a [`WaitSet`](crate::WaitSet).
    pub fn changes(&self) -> &Subscriber<T> {
        &self.changes
    }

    /// That subscriber, for a binding that keeps the value itself.
    #[doc(hidden)]
    pub fn into_subscriber(self) -> Subscriber<T> {
        self.changes
    }

    fn settle(&mut self, newer: Sample<T>) -> Result<&Sample<T>> {
        self.latest = Some(newer);
        Ok(self.get()?.expect("it has just been set"))
    }
}

impl Getter<AnyMessage> {
    /// Like [`new`](Self::new), for one type that is only known at run time.
    pub fn with_type(
        url: impl TryInto<Url, Error: Into<Error>>,
        message_type: impl Into<MessageType>,
    ) -> Result<Self> {
        Ok(Self { changes: Subscriber::with_type(with_qos(url, Qos::Sensor)?, message_type)?, latest: None })
    }
}

impl<T: Message> std::fmt::Debug for Getter<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Getter({})", self.changes.url())
    }
}
