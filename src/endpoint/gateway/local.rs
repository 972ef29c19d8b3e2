//! `shm://` and `intra://` as a wire, which they are for encrypted messages.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use smallvec::smallvec;

use crate::endpoint::{Loan, Publisher, Sample, Subscriber, Url};
use crate::error::Result;
use crate::message::{AnyMessage, MessageType};
use crate::os::lock;
use crate::os::worker::Looping;
use crate::transport::Wanted;
use crate::transport::local::Borrowed;
use crate::transport::wire::{Body, Letter, Pieces, Reader, Sink, TURN, Writer};

impl Body for Sample<AnyMessage> {
    fn pieces(&self) -> Pieces<'_> {
        smallvec![self.bytes().unwrap_or_default()]
    }

    fn borrowed(&self) -> Option<&Borrowed> {
        self.0.fields().parcel.as_ref()?.downcast_ref()
    }
}

impl From<Sample<AnyMessage>> for Letter {
    /// The sample has to lie on the host.
    fn from(sample: Sample<AnyMessage>) -> Self {
        let (message_type, header, message, len) =
            (sample.message_type().clone(), *sample.header(), *sample, sample.len());
        Self { header, ..Self::new(message_type, message, Arc::new(sample), 0..len) }
    }
}

pub(super) fn writer(url: &Url, message_type: &MessageType) -> Result<Box<dyn Writer>> {
    Ok(Box::new(Publisher::with_type(url, message_type)?))
}

impl Writer for Publisher<AnyMessage> {
    fn readers(&self) -> (usize, u64) {
        self.audience().map_or((0, 0), |audience| (audience.subscribers, audience.joined))
    }

    fn send(&self, letter: &Letter) -> Result<bool> {
        let sent = self.loan_within(None, letter.message, TURN).and_then(|mut loan| {
            loan.write(&*letter.payload())?;
            Loan::publish_within(&mut Some(loan), TURN)
        });
        sent.map(|()| true).or_else(|error| if error.is_timeout() { Ok(false) } else { Err(error) })
    }
}

struct LocalReader {
    _thread: Looping,
    subscriber: Arc<Mutex<Subscriber<AnyMessage>>>,
}

pub(super) fn reader(url: &Url, message_type: Option<MessageType>, sink: Sink) -> Result<Box<dyn Reader>> {
    let mut url = url.clone();
    // What the user has asked for is done after decrypting.
    (url.options.device, url.options.period) = (Wanted::Host, None);
    url.options.depth = url.gateway_depth();
    let subscriber = Subscriber::<AnyMessage>::open(url, message_type)?;
    let (mut waiter, subscriber) = (subscriber.waiter()?, Arc::new(Mutex::new(subscriber)));
    let shared = subscriber.clone();
    let turn = move || {
        let received = waiter.wait(Duration::from_millis(100)).and_then(|()| lock(&shared).try_recv());
        received.transpose().into_iter().for_each(|received| sink(received.map(Letter::from)));
    };
    Ok(Box::new(LocalReader { _thread: Looping::start("zerolane-key", turn)?, subscriber }))
}

impl Reader for LocalReader {
    fn writers(&self) -> usize {
        lock(&self.subscriber).stats().map_or(0, |stats| stats.publishers)
    }
}
