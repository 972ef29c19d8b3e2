//! Choosing the next message among all publishers, within `hold`, `rate` and `device`.

use std::sync::Arc;

use super::feed::{Feed, Phase};
use super::gauge::Gauge;
use super::ledger::Ledger;
use super::queue::{Front, Queue};
use super::seats::{Received, Seats};
use crate::cuda::{Location, Stream, fence};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::transport::local::descriptor::Descriptor;
use crate::transport::local::ring::wake_fence;
use crate::transport::{Pace, Wanted};

/// A subscriber's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct SubscriberStats {
    /// Messages received.
    pub received: u64,
    /// Messages that were sent but will never be received: evicted under `qos=sensor`, left unfinished
    /// by a publisher that died, or refused with an error.
    pub lost: u64,
    /// Those of the lost that came from another back end, and were malformed, of another type, or not encrypted with the key.
    pub refused: u64,
    /// Messages left out to keep to `rate`.
    pub skipped: u64,
    /// Payloads copied between host and device for this subscriber.
    pub copies: u64,
    /// Publishers connected now.
    pub publishers: usize,
    /// Messages that wait to be received, including those whose GPU work has not ended.
    pub queued: usize,
    /// Samples that are kept, or whose GPU work has not ended.
    pub held: usize,
}

/// The outcome of one look.
pub(crate) enum Look<T> {
    Found(T),
    /// A publisher will ring.
    Empty,
    /// A GPU owes a word, and will not ring.
    Unfinished,
    /// The subscriber is gone.
    Closed,
}

pub(super) struct Inbox<T> {
    pub ledger: Arc<Ledger>,
    pub feeds: Vec<Feed<T>>,
    pub closed: bool,
    /// Why a peer could not be connected, until that has been reported.
    pub peer_error: Option<Error>,
    /// Claims that were made, whether or not they have been returned.
    taken: u64,
    seats: Seats<T>,
    pub gauge: Gauge,
    pace: Option<Pace>,
    /// The stream for `device=cuda`.
    upload_stream: Option<Stream>,
    /// The next message, while it is uploaded.
    uploading: Option<Received<T>>,
    /// An error that was met by a look that takes nothing.
    deferred: Option<Error>,
    /// What feeds that are gone have counted.
    lost: u64,
    skipped: u64,
    failed_uploads: u64,
}

impl<T: Message> Inbox<T> {
    pub fn new(ledger: Ledger) -> Result<Self> {
        let upload_stream = match ledger.options.device {
            Wanted::Cuda(ordinal) => Some(Stream::new(ordinal.unwrap_or(0))?),
            Wanted::Any | Wanted::Host => None,
        };
        Ok(Self {
            pace: ledger.options.period.map(Pace::new),
            seats: Seats::new(ledger.options.hold),
            ledger: Arc::new(ledger),
            feeds: Vec::new(),
            closed: false,
            peer_error: None,
            taken: 0,
            gauge: Gauge::new(),
            upload_stream,
            uploading: None,
            deferred: None,
            lost: 0,
            skipped: 0,
            failed_uploads: 0,
        })
    }

    pub fn report(&mut self, error: Error) {
        tracing::warn!("{error}");
        self.peer_error = Some(error);
    }

    pub fn publishers(&self) -> usize {
        self.feeds.iter().filter(|feed| feed.phase == Phase::Active).count()
    }

    pub fn stats(&self) -> SubscriberStats {
        let queues = || self.feeds.iter().filter_map(|feed| feed.queue.as_ref());
        SubscriberStats {
            received: self.taken - self.failed_uploads - u64::from(self.uploading.is_some()),
            lost: queues()
                .map(|queue| queue.lost())
                .fold(self.lost.saturating_add(self.failed_uploads), u64::saturating_add),
            refused: 0,
            skipped: queues().map(|queue| queue.ring().skipped()).fold(self.skipped, u64::saturating_add),
            copies: self.ledger.copies(),
            publishers: self.publishers(),
            queued: queues().map(|queue| queue.queued().count()).sum::<usize>()
                + usize::from(self.uploading.is_some()),
            held: self.seats.held(&self.ledger),
        }
    }

    /// Takes out the feeds that `unwanted` picks, and keeps their counts.
    pub fn remove_feeds(&mut self, mut unwanted: impl FnMut(&Feed<T>) -> bool) -> Vec<Feed<T>> {
        let removed: Vec<_> = self.feeds.extract_if(.., |feed| unwanted(feed)).collect();
        for queue in removed.iter().filter_map(|feed| feed.queue.as_ref()) {
            self.lost = self.lost.saturating_add(queue.lost_with_queued());
            self.skipped = self.skipped.saturating_add(queue.ring().skipped());
        }
        self.vacate_seats();
        removed
    }

    #[cold]
    fn vacate_seats(&mut self) {
        let queues = || self.feeds.iter().filter_map(|feed| feed.queue.as_ref());
        self.seats.retain(|import| queues().any(|queue| queue.has_import(import)));
    }

    /// Removes the feeds that have ended and are empty. Of ended `sensor` feeds only the latest few stay,
    /// or a subscriber that does not receive would keep the memory of every publisher that there ever was.
    pub fn prune(&mut self) {
        const MAX_ENDED: usize = 4;
        let ended = |feed: &Feed<T>| {
            feed.phase >= Phase::Ending && feed.queue.as_ref().is_some_and(|queue| queue.lossy)
        };
        self.remove_feeds(Feed::is_spent);
        let mut excess = self.feeds.iter().filter(|feed| ended(feed)).count().saturating_sub(MAX_ENDED);
        self.remove_feeds(|feed| ended(feed) && excess.checked_sub(1).map(|fewer| excess = fewer).is_some());
    }

    pub fn abandon_upload(&mut self) {
        self.uploading = None;
    }

    /// Asks every publisher to ring for its next message. Look once more before sleeping.
    pub fn arm(&self) {
        self.feeds.iter().filter_map(|feed| feed.queue.as_ref()).for_each(|queue| queue.ring().arm());
        wake_fence();
    }

    /// Takes the next message. If there is none, `unfinished` says whether a GPU is to be waited for.
    #[inline(always)]
    pub fn take(&mut self, unfinished: &mut bool) -> Result<Option<Received<T>>> {
        if self.deferred.is_none() && self.upload_stream.is_none() {
            return self.claim(unfinished);
        }
        self.take_staged(unfinished)
    }

    #[inline(never)]
    fn take_staged(&mut self, unfinished: &mut bool) -> Result<Option<Received<T>>> {
        if let Some(error) = self.deferred.take() {
            return Err(error);
        }
        *unfinished = matches!(self.stage()?, Look::Unfinished);
        Ok(self.uploading.take_if(|_| !*unfinished))
    }

    /// Whether [`take`](Self::take) would give a message or an error.
    pub fn peek(&mut self) -> Look<()> {
        if self.closed {
            return Look::Closed;
        }
        if self.deferred.is_some() {
            return Look::Found(());
        }
        let look = match self.upload_stream {
            Some(_) => self.stage(),
            None => self.select().map(|look| match look {
                Look::Found(_) => Look::Found(()),
                Look::Empty => Look::Empty,
                Look::Unfinished => Look::Unfinished,
                Look::Closed => Look::Closed,
            }),
        };
        look.unwrap_or_else(|error| {
            // That one is found again for as long as it is true.
            self.deferred = Some(error).filter(|error| !matches!(error, Error::HoldExceeded { .. }));
            Look::Found(())
        })
    }

    /// Gets the next message onto the GPU.
    fn stage(&mut self) -> Result<Look<()>> {
        if self.uploading.is_none() {
            let mut unfinished = false;
            self.uploading = self.claim(&mut unfinished)?;
            if unfinished {
                return Ok(Look::Unfinished);
            }
        }
        let (Some(received), Some(stream)) = (&mut self.uploading, &self.upload_stream) else {
            return Ok(Look::Empty);
        };
        if received.claim.location() == Location::Host {
            match received.claim.device(stream).and_then(|_| stream.is_idle()) {
                Ok(true) => received.claim.settle_upload(),
                Ok(false) => return Ok(Look::Unfinished),
                // Memory may come free, so the message is kept for the next call.
                Err(error) if error.is_shortage() => return Err(error),
                Err(error) => {
                    self.uploading = None;
                    self.failed_uploads += 1;
                    return Err(error);
                }
            }
        }
        Ok(Look::Found(()))
    }

    #[inline(always)]
    fn claim(&mut self, unfinished: &mut bool) -> Result<Option<Received<T>>> {
        loop {
            let look = self.select()?;
            let Look::Found((index, position)) = look else {
                *unfinished = matches!(look, Look::Unfinished);
                return Ok(None);
            };
            let Some(queue) = &mut self.feeds[index].queue else { continue };
            if let Some(taken) = queue.take(position)? {
                self.taken += 1;
                if self.taken >= self.gauge.due {
                    self.gauge.time(self.taken, taken.descriptor.time_pub);
                }
                if let Some(pace) = &mut self.pace {
                    pace.take(taken.descriptor.time_pub);
                }
                return Ok(Some(queue.receive(taken, &mut self.seats)));
            }
        }
    }

    /// Finds the ready entry that was published first, as the index of its feed and its position.
    #[inline(always)]
    fn select(&mut self) -> Result<Look<(usize, u64)>> {
        loop {
            let (mut first, mut unfinished, mut ending) = (None::<(usize, u64, i64)>, false, false);
            for (index, feed) in self.feeds.iter_mut().enumerate() {
                ending |= feed.phase >= Phase::Ending;
                match feed.front(&self.ledger, &mut self.seats)? {
                    Front::Empty => {}
                    Front::Unfinished => unfinished = true,
                    Front::Ready(position, time) if first.is_none_or(|(.., first)| time < first) => {
                        first = Some((index, position, time));
                    }
                    Front::Ready(..) => {}
                }
            }
            let Some((index, position, time)) = first else {
                return if unfinished { Ok(Look::Unfinished) } else { self.nothing(ending) };
            };
            if self.pace.is_some() && self.thin_out(index, position, time) {
                continue;
            }
            if !self.seats.has_room(&self.ledger) && !self.make_room()? {
                return Ok(Look::Unfinished);
            }
            return Ok(Look::Found((index, position)));
        }
    }

    #[inline]
    fn nothing(&mut self, ending: bool) -> Result<Look<(usize, u64)>> {
        if ending {
            self.prune();
        }
        // A stray peer does not disturb a subscriber that has a publisher.
        match self.peer_error.is_some() && self.publishers() == 0 {
            true => self.peer_error.take().map_or(Ok(Look::Empty), Err),
            false => Ok(Look::Empty),
        }
    }

    /// Each publisher keeps to the rate for itself, so only their sum has to be thinned here.
    fn thin_out(&mut self, index: usize, position: u64, time: i64) -> bool {
        let early = self.feeds.len() > 1 && self.pace.as_ref().is_some_and(|pace| !pace.admits(time));
        if let Some(queue) = self.feeds[index].queue.as_mut().filter(|_| early) {
            self.skipped += u64::from(queue.skip(position));
        }
        early
    }

    /// At `hold`: returns whether a release has come through, or fails if none is under way.
    #[cold]
    fn make_room(&self) -> Result<bool> {
        fence::reap();
        let hold = self.ledger.options.hold;
        if self.seats.kept(&self.ledger) >= hold as usize {
            return Err(Error::HoldExceeded { topic: self.ledger.address.topic.clone(), hold });
        }
        Ok(self.seats.has_room(&self.ledger))
    }
}

impl<T: Message> Feed<T> {
    #[inline(always)]
    fn front(&mut self, ledger: &Arc<Ledger>, seats: &mut Seats<T>) -> Result<Front> {
        match self.queue.as_ref().map_or(Some(Front::Empty), Queue::plain_front) {
            Some(front) => Ok(front),
            None => self.examine_front(ledger, seats),
        }
    }

    #[inline(never)]
    fn examine_front(&mut self, ledger: &Arc<Ledger>, seats: &mut Seats<T>) -> Result<Front> {
        let front = self.queue.as_mut().map_or(Front::Empty, |queue| queue.front(self.phase == Phase::Gone));
        let Front::Ready(position, _) = front else { return Ok(front) };
        let lacking = |feed: &Self| feed.queue.as_ref()?.lacks_slab(position);
        // A slab's notice is sent before its first entry, so it is in the socket unless the entry says otherwise.
        if lacking(self).is_some() {
            // It may hear that a slab is retired.
            seats.retain(|_| false);
            self.hear(ledger)?;
        }
        let coming = lacking(self).is_some_and(|entry| self.stalled || entry.has(Descriptor::NOTICE_DELAYED));
        Ok(if coming && self.phase != Phase::Gone { Front::Unfinished } else { front })
    }
}
