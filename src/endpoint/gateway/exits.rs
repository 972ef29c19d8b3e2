//! The way out: for each URL, a private subscriber whose messages go to a wire.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use smallvec::SmallVec;

use super::{RELEASE, entrance::without_waiting};
use crate::endpoint::{Subscriber, Url};
use crate::error::{Error, Result};
use crate::message::{AnyMessage, Header, Message, byte_form};
use crate::os::clock::Patience;
use crate::os::{lock, worker};
use crate::transport::local::Borrowed;
use crate::transport::local::sender::{Relay, Sender};
use crate::transport::wire::{Letter, TURN, Writer, cipher::Cipher};
use crate::transport::{Options, Qos, Scheme, Wanted};

/// Up to this size, waking a thread would take longer than sending.
const SMALL: usize = 64 << 10;
/// How long closing waits for readers that are behind.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) struct Exits {
    exits: Vec<Arc<Exit>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Whether loans can be of the wire's own memory.
    pub lends: bool,
}

struct Exit {
    url: Url,
    /// Its subscriber's.
    id: u64,
    queue: Mutex<Queue>,
    /// `None` once it is closed.
    writer: Mutex<Option<Arc<dyn Writer>>>,
    bell: SyncSender<()>,
    /// Whether the publishing thread may send small messages itself.
    direct: bool,
    /// Set once such a send has overfilled a subscriber in this process. Then it is the thread that waits for that.
    congested: AtomicBool,
    /// Whether a late reader gets the last message from us, and not from the back end.
    resends: bool,
    closed: AtomicBool,
    failure: Mutex<Option<Error>>,
}

struct Queue {
    subscriber: Subscriber<AnyMessage>,
    cipher: Option<Cipher>,
    unsent: Option<Letter>,
    last: Option<Letter>,
    joined: u64,
}

impl Exits {
    /// `own` is the URL that `sender` was made with.
    pub fn open(sender: &Sender, own: &Url, urls: &[Url]) -> Result<Arc<Self>> {
        let lends = matches!(urls, [only] if own.options.private.is_some() && only.lends());
        let mut all = Self { exits: Vec::new(), threads: Mutex::default(), lends };
        for url in urls {
            let mut inner = own.clone();
            inner.options = Options {
                qos: if url.qos() == Qos::Sensor { Qos::Sensor } else { Qos::Reliable },
                depth: url.gateway_depth(),
                // A wire may keep payloads for a while.
                hold: 256,
                device: Wanted::Host,
                may_copy: url.options.may_copy,
                private: Some(format!("a reader by {}://", url.scheme())),
                ..Options::default()
            };
            let (cipher, subscriber) =
                (url.cipher()?, Subscriber::open(inner, Some(sender.message_type().clone()))?);
            let (inlet, (bell, rung)) = (subscriber.inner.get()?.receiver.inlet(), sync_channel(1));
            sender.connect(&inlet)?;
            let exit = Arc::new(Exit {
                id: inlet.id,
                writer: Mutex::new(Some(
                    super::writer(url, sender.message_type(), Arc::new(sender.reporter()))?.into(),
                )),
                bell,
                // zenoh's send has a limit of its own, which is our default, and iceoryx2's has none.
                direct: url.qos() != Qos::Sensor
                    && url.scheme() != Scheme::Shm2
                    && own.timeout() >= Options::default().timeout,
                resends: url.qos() == Qos::Latched && (url.scheme() != Scheme::Dds || cipher.is_some()),
                queue: Mutex::new(Queue { subscriber, cipher, unsent: None, last: None, joined: 0 }),
                closed: AtomicBool::new(false),
                congested: AtomicBool::new(false),
                failure: Mutex::default(),
                url: url.clone(),
            });
            all.exits.push(exit.clone());
            let run = move || {
                let pause = if exit.resends { 2 * TURN } else { Duration::MAX };
                while !(rung.recv_timeout(pause), exit.closed.load(SeqCst)).1 {
                    exit.work();
                }
            };
            lock(&all.threads).push(worker::spawn("zerolane-send", run)?);
        }
        let all = Arc::new(all);
        sender.relay_to(Arc::downgrade(&all) as Weak<Self>);
        Ok(all)
    }

    /// How many private subscribers there are.
    pub fn len(&self) -> usize {
        if self.exits[0].closed.load(SeqCst) { 0 } else { self.exits.len() }
    }

    fn writers(&self) -> impl Iterator<Item = Arc<dyn Writer>> {
        self.exits.iter().filter_map(|exit| exit.writer())
    }

    /// How many readers there are, and how many there have ever been.
    pub fn readers(&self) -> (usize, u64) {
        self.writers()
            .map(|writer| writer.readers())
            .fold((0, 0), |sum, more| (sum.0 + more.0, sum.1 + more.1))
    }

    pub fn reader_processes(&self) -> Vec<u64> {
        self.writers().flat_map(|writer| writer.reader_processes()).collect()
    }

    /// Fails, once, if a message could not be sent.
    pub fn check(&self) -> Result<()> {
        self.exits.iter().find_map(|exit| lock(&exit.failure).take()).map_or(Ok(()), Err)
    }

    pub fn lend<T: Message>(&self, type_name: &str, message: &T, room: usize) -> Option<Borrowed> {
        // A struct's definition goes behind its payload.
        let lends = self.lends && room > 0 && !crate::message::message_type::is_ros_name(type_name);
        let writer = lends.then(|| self.exits[0].writer())??;
        writer.lend(byte_form::head(type_name, &Header::default(), message, room).ok()?.len(), room)
    }

    pub fn flush(&self, timeout: Duration) -> Result<()> {
        let mut patience = Patience::new(timeout);
        for exit in &self.exits {
            let is_empty = || exit.queue.try_lock().is_ok_and(|queue| queue.is_empty());
            while !exit
                .writer()
                .is_none_or(|writer| is_empty() && writer.flush(patience.left().unwrap_or_default()))
            {
                if !patience.pause() {
                    return Err(Error::Timeout {
                        what: format!("the readers of {}", exit.url),
                        waited: timeout,
                    });
                }
            }
        }
        self.check()
    }

    pub fn close(&self) {
        if let Err(error) = self.flush(LINGER) {
            tracing::warn!("a publisher closes with messages unsent: {error}");
        }
        let mut writers = Vec::new();
        for exit in &self.exits {
            exit.closed.store(true, SeqCst);
            writers.extend(lock(&exit.writer).take().inspect(|writer| writer.abandon()));
            exit.ring();
        }
        let threads = std::mem::take(&mut *lock(&self.threads));
        if !threads.is_empty() {
            worker::within(RELEASE, move || {
                drop(writers);
                threads.into_iter().for_each(|thread| _ = thread.join());
            });
        }
    }
}

impl Drop for Exits {
    fn drop(&mut self) {
        self.close();
    }
}

impl Relay for Exits {
    fn muted(&self) -> SmallVec<[u64; 4]> {
        // A reply's reader may not have been heard of yet.
        let keeps = |exit: &Exit| exit.url.qos() == Qos::Latched || exit.url.address.is_internal();
        let is_heard = |exit: &Exit| exit.writer().is_some_and(|writer| keeps(exit) || writer.is_heard());
        self.exits.iter().filter(|exit| !is_heard(exit)).map(|exit| exit.id).collect()
    }

    fn published(&self, len: Option<usize>, muted: &[u64]) {
        for exit in self.exits.iter().filter(|exit| !muted.contains(&exit.id)) {
            if !(len.is_some_and(|len| len <= SMALL) && exit.send_here()) {
                exit.ring();
            }
        }
    }
}

impl Queue {
    fn len(&self) -> Option<usize> {
        self.subscriber.stats().ok().map(|stats| stats.queued)
    }

    fn is_empty(&self) -> bool {
        self.unsent.is_none() && self.len() == Some(0)
    }

    fn prepare(&mut self, letter: Letter) -> Result<Letter> {
        self.cipher.as_mut().map(|cipher| cipher.seal(&letter)).unwrap_or(Ok(letter))
    }
}

impl Exit {
    fn writer(&self) -> Option<Arc<dyn Writer>> {
        lock(&self.writer).clone()
    }

    fn ring(&self) {
        // If it is full, it has been rung.
        let _ = self.bell.try_send(());
    }

    /// Sends the one queued message on the publishing thread, if nothing stands in the way.
    fn send_here(&self) -> bool {
        let queue = (self.direct && !self.congested.load(SeqCst)).then(|| self.queue.try_lock().ok());
        // Otherwise the thread has yet to send an earlier one.
        let Some(mut queue) =
            queue.flatten().filter(|queue| queue.unsent.is_none() && queue.len() == Some(1))
        else {
            return false;
        };
        let (sent, overfilled) = without_waiting(|| self.send_next(&mut queue, Duration::ZERO));
        self.congested.store(overfilled, SeqCst);
        sent
    }

    fn work(&self) {
        let mut queue = lock(&self.queue);
        if let Some((_, joined)) =
            self.resends.then(|| self.writer()).flatten().map(|writer| writer.readers())
            && queue.unsent.is_none()
            && std::mem::replace(&mut queue.joined, joined) != joined
        {
            // Readers that have it already know it by its number.
            queue.unsent = queue
                .last
                .clone()
                .and_then(|last| queue.prepare(last).map_err(|error| self.fail(&error)).ok());
        }
        while !queue.is_empty() && !self.closed.load(SeqCst) {
            self.send_next(&mut queue, TURN);
            self.congested.store(false, SeqCst);
        }
    }

    /// Returns whether a message has been dealt with.
    fn send_next(&self, queue: &mut Queue, timeout: Duration) -> bool {
        let next = queue.unsent.take().map(Ok).unwrap_or_else(|| {
            let letter = Letter::from(queue.subscriber.recv_timeout(timeout)?);
            queue.last = self.resends.then(|| letter.clone());
            queue.prepare(letter)
        });
        match next.and_then(|letter| Ok((self.writer().ok_or(Error::Closed)?.send(&letter)?, letter))) {
            Ok((true, _)) => return true,
            Ok((false, letter)) => queue.unsent = Some(letter),
            Err(Error::HoldExceeded { .. }) => std::thread::sleep(timeout),
            Err(Error::Timeout { .. } | Error::Closed) => {}
            Err(error) => self.fail(&error),
        }
        false
    }

    fn fail(&self, error: &Error) {
        tracing::warn!("a message to {} is lost: {error}", self.url);
        *lock(&self.failure) =
            Some(Error::Backend(format!("an earlier message did not go to {}: {error}", self.url)));
    }
}
