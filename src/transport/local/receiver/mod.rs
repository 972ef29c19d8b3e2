//! The subscribing side: one feed for each publisher, and waiting for any of them.
//!
//! All state is behind one lock of this process, which the socket thread takes only when a peer has news.

mod claim;
mod feed;
mod gauge;
mod import;
mod inbox;
mod ledger;
mod queue;
mod seats;
mod waiting;

pub(crate) use inbox::Look;
pub use inbox::SubscriberStats;
pub(crate) use seats::Received;
pub(crate) use waiting::{Source, Waiting};

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use self::feed::{Feed, Phase};
use self::inbox::Inbox;
use self::ledger::Ledger;
use super::discovery::{Endpoint, Presence, Role};
use super::link::Link;
use super::notice::{Hello, Notice};
use super::report::SubscriberReport;
use super::{deadline_after, handoff, wait_until};
use crate::cuda::fence;
use crate::error::{Error, Result};
use crate::message::{Message, MessageType};
use crate::os::bell::{self, Bell};
use crate::os::socket::Socket;
use crate::os::{lock, process_label, random_id};
use crate::transport::{Address, Options, Wanted};

pub(crate) struct Receiver<T: Message> {
    core: Arc<Core<T>>,
    presence: Option<Presence>,
}

/// A subscriber, for a publisher to [connect](super::sender::Sender::connect) to.
pub(crate) struct Inlet {
    pub id: u64,
    pub(super) endpoint: Arc<dyn Endpoint>,
    /// Counts its connections, with those of publishers that have ended and left messages.
    pub connections: Box<dyn Fn() -> usize + Send + Sync>,
}

impl Inlet {
    pub fn report(&self, error: Error) {
        self.endpoint.report(error);
    }
}

struct Core<T> {
    hello: Hello,
    inbox: Mutex<Inbox<T>>,
    bell: Arc<Bell>,
    /// Signalled when a peer has come or gone.
    changed: Condvar,
}

impl<T: Message> Receiver<T> {
    pub fn new(address: &Address, options: &Options, message_type: Option<MessageType>) -> Result<Self> {
        let hello = Hello {
            id: random_id()?,
            process: handoff::process_id()?,
            label: options.private.clone().unwrap_or_else(process_label),
            domain: address.domain,
            topic: address.topic.clone(),
            type_name: message_type.as_ref().map(|known| known.name().into()),
            type_hash: message_type.as_ref().and_then(MessageType::hash),
            qos: options.qos,
            depth: options.depth(),
            hold: options.hold,
            period: options.period,
            host_only: options.device == Wanted::Host,
            may_copy: options.may_copy,
            share: options.share,
        };
        let core = Arc::new(Core {
            hello,
            inbox: Mutex::new(Inbox::new(Ledger::new(address, options, message_type))?),
            bell: Arc::new(Bell::new()?),
            changed: Condvar::new(),
        });
        let mut receiver = Self { core: core.clone(), presence: None };
        let announce = || Presence::announce(address, Role::Subscriber, core.hello.id, core.clone());
        receiver.presence = options.private.is_none().then(announce).transpose()?;
        let connecting = |inbox: &Inbox<T>| {
            inbox.feeds.iter().filter(|feed| feed.phase == Phase::Connecting).map(|feed| feed.deadline).max()
        };
        let failure = wait_until(&core.changed, core.lock(), connecting).peer_error.take();
        failure.map_or(Ok(receiver), Err)
    }

    /// Takes the next message. With `arm`, the bell rings for the one after, or for the first if there is none.
    #[inline(always)]
    pub fn take(&self, arm: bool, unfinished: &mut bool) -> Result<Option<Received<T>>> {
        self.core.look(arm).take(unfinished)
    }

    pub fn bell(&self) -> &Arc<Bell> {
        &self.core.bell
    }

    pub fn inlet(&self) -> Inlet {
        let core = self.core.clone();
        let connections = move || {
            let mut inbox = core.lock();
            inbox.prune();
            inbox.feeds.len()
        };
        Inlet { id: self.core.hello.id, endpoint: self.core.clone(), connections: Box::new(connections) }
    }

    pub fn offer(&self) -> Option<(MessageType, crate::Qos)> {
        let inbox = self.core.lock();
        let connection = &inbox.feeds.iter().find_map(|feed| feed.queue.as_ref())?.connection;
        Some((connection.message_type.clone(), connection.qos))
    }

    pub fn source(&self) -> Arc<dyn Source> {
        self.core.clone()
    }

    pub fn stats(&self) -> SubscriberStats {
        fence::reap();
        self.core.lock().stats()
    }

    pub fn take_peer_error(&self) -> Option<Error> {
        self.core.lock().peer_error.take()
    }

    pub fn wait_for_publishers(&self, count: usize, timeout: Duration) -> Result<()> {
        let end = deadline_after(timeout);
        let waiting =
            |inbox: &Inbox<T>| (inbox.publishers() < count && inbox.peer_error.is_none()).then_some(end);
        let mut inbox = wait_until(&self.core.changed, self.core.lock(), waiting);
        match inbox.publishers() {
            enough if enough >= count => Ok(()),
            found => Err(inbox.peer_error.take().unwrap_or_else(|| Error::Timeout {
                what: format!("{count} publishers of {}; there are {found}", inbox.ledger.address),
                waited: timeout,
            })),
        }
    }
}

impl<T: Message> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.presence = None;
        let mut inbox = self.core.lock();
        inbox.closed = true;
        inbox.abandon_upload();
        let feeds = inbox.remove_feeds(|_| true);
        drop(inbox);
        bell::ring(self.core.bell.rope());
        // Values that were never received are dropped here, and not on the socket thread.
        feeds
            .iter()
            .filter_map(|feed| feed.queue.as_ref()?.parcels.as_ref())
            .for_each(|parcels| drop(parcels.take_all()));
    }
}

impl<T: Message> Core<T> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Inbox<T>> {
        lock(&self.inbox)
    }

    #[inline]
    fn look(&self, arm: bool) -> MutexGuard<'_, Inbox<T>> {
        fence::flush();
        let inbox = self.lock();
        if arm {
            inbox.arm();
        }
        inbox
    }

    fn hear(&self, link: &Arc<Link>) {
        let mut guard = self.lock();
        let inbox = &mut *guard;
        let Some(feed) = inbox.feeds.iter_mut().find(|feed| Arc::ptr_eq(&feed.link, link)) else { return };
        let before = (feed.phase, feed.queue.is_some());
        let heard = feed.hear(&inbox.ledger);
        if feed.is_watcher {
            inbox.remove_feeds(|feed| Arc::ptr_eq(&feed.link, link));
            let report = SubscriberReport { stats: inbox.stats(), latencies: inbox.gauge.read() };
            drop(guard);
            self.changed.notify_all();
            return link.send(Notice::Report(Box::new(self.hello.report(Some(report)))));
        }
        // A new ring is not armed yet, and an ended one may have entries that can now be discarded.
        let news = before != (feed.phase, feed.queue.is_some()) || heard.is_err();
        heard.unwrap_or_else(|error| inbox.report(error));
        inbox.prune();
        drop(guard);
        if news {
            bell::ring(self.bell.rope());
        }
        self.changed.notify_all();
    }
}

impl<T: Message> Endpoint for Core<T> {
    fn attach(self: Arc<Self>, socket: Socket, _: Option<PathBuf>) -> Result<()> {
        let mut inbox = self.lock();
        if inbox.closed {
            return Ok(());
        }
        let (link, core) = (Link::new(socket), Arc::downgrade(&self));
        link.watch(move |link| core.upgrade().iter().for_each(|core| core.hear(link)))?;
        link.send_with(Notice::Hello(self.hello.clone()), [self.bell.rope().clone()]);
        inbox.feeds.push(Feed::new(link));
        Ok(())
    }

    fn card(&self) -> Notice {
        Notice::Hello(self.hello.clone())
    }

    fn report(&self, error: Error) {
        self.lock().report(error);
        bell::ring(self.bell.rope());
        self.changed.notify_all();
    }
}

impl<T: Message> Source for Core<T> {
    fn peek(&self, arm: bool) -> Look<()> {
        self.look(arm).peek()
    }

    fn bell(&self) -> &Bell {
        &self.bell
    }
}
