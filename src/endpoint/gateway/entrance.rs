//! The way in: what a wire brings is checked, and published to one subscriber by a private stand-in for its publisher.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{RELEASE, stand_ins::StandIns};
use crate::endpoint::Url;
use crate::error::{Error, Result, invalid};
use crate::message::{Message, MessageType, message_type::shown, printable};
use crate::os::{lock, worker};
use crate::transport::Scheme;
use crate::transport::local::Borrowed;
use crate::transport::local::receiver::{Inlet, SubscriberStats};
use crate::transport::local::sender::{Sender, Stamp};
use crate::transport::wire::{Letter, Reader, TURN, cipher::Cipher};

/// DDS and zenoh deliver all topics on one thread, so a full queue holds that up only once this much more has come.
const BACKLOG: usize = 64 << 20;
/// What a letter counts as beside its payload.
const OVERHEAD: usize = 4096;
/// Past this number of publishers, those that have been silent longest are forgotten.
const MAX_SOURCES: usize = 4096;

thread_local! {
    /// Set while a user's thread sends, which for a subscriber in its own process also delivers. It says whether that
    /// has gone over a backlog's limit.
    static OVERFILLED: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Runs `send` so that no backlog makes it wait. Also returns whether one is now over its limit.
pub(super) fn without_waiting<T>(send: impl FnOnce() -> T) -> (T, bool) {
    OVERFILLED.set(Some(false));
    (send(), OVERFILLED.take() == Some(true))
}

pub(crate) struct Entrance {
    door: Arc<Door>,
    /// `None` only while it is dropped.
    reader: Option<Box<dyn Reader>>,
}

struct Door {
    url: Url,
    wanted: Option<MessageType>,
    inlet: Inlet,
    cipher: Option<Mutex<Cipher>>,
    state: Mutex<State>,
    stand_ins: Mutex<StandIns>,
    drained: Condvar,
    closed: AtomicBool,
    lost: AtomicU64,
    refused: AtomicU64,
}

#[derive(Default)]
struct State {
    sources: HashMap<u64, Source>,
    arrivals: u64,
    backlog: VecDeque<Letter>,
    /// Including the letter that is being delivered.
    backlog_bytes: usize,
}

#[derive(Default)]
struct Source {
    next_seq: Option<u64>,
    last_arrival: u64,
}

impl Entrance {
    pub fn open(url: &Url, wanted: Option<MessageType>, inlet: Inlet) -> Result<Self> {
        let door = Arc::new(Door {
            url: url.clone(),
            wanted,
            inlet,
            cipher: url.cipher()?.map(Mutex::new),
            state: Mutex::default(),
            stand_ins: Mutex::default(),
            drained: Condvar::new(),
            closed: AtomicBool::new(false),
            lost: AtomicU64::new(0),
            refused: AtomicU64::new(0),
        });
        let (first, second) = (door.clone(), door.clone());
        let sink = move |letter: Result<Letter>| {
            letter.and_then(|letter| first.admit(letter)).unwrap_or_else(|error| first.refuse(error))
        };
        let reader = super::reader(
            url,
            door.wanted.as_ref(),
            Arc::new(sink),
            Arc::new(move |error| second.inlet.report(error)),
        )?;
        Ok(Self { door, reader: Some(reader) })
    }

    pub fn reader(&self) -> &dyn Reader {
        self.reader.as_deref().expect("it is not being dropped")
    }

    pub fn complete(&self, stats: SubscriberStats) -> SubscriberStats {
        let refused = self.door.refused.load(Relaxed);
        SubscriberStats {
            lost: [self.door.lost.load(Relaxed), refused, self.reader().lost()]
                .into_iter()
                .fold(stats.lost, u64::saturating_add),
            refused,
            publishers: self.reader().writers(),
            queued: stats.queued + lock(&self.door.state).backlog.len(),
            ..stats
        }
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        self.door.closed.store(true, Relaxed);
        let reader = self.reader.take();
        worker::within(RELEASE, move || drop(reader));
    }
}

impl Door {
    fn refuse(&self, error: Error) {
        self.refused.fetch_add(1, Relaxed);
        self.inlet.report(match error {
            Error::Invalid(reason) => Error::Corrupt(printable(&reason)),
            other => other,
        });
    }

    fn admit(self: &Arc<Self>, letter: Letter) -> Result<()> {
        let mut letter =
            self.cipher.as_ref().map(|cipher| lock(cipher).open(&letter)).unwrap_or(Ok(letter))?;
        if let Some(wanted) =
            self.wanted.as_ref().filter(|wanted| wanted.name() != letter.message_type.name())
        {
            let reason = format!(
                "a {} has come, but this subscribes to {}",
                shown(letter.message_type.name()),
                wanted.name()
            );
            return Err(Error::Incompatible { topic: self.url.topic().into(), reason });
        }
        let mut state = lock(&self.state);
        if !self.number(&mut state, &mut letter)? {
            return Ok(());
        }
        if !matches!(self.url.scheme(), Scheme::Dds | Scheme::Zenoh) {
            drop(state);
            return self.deliver(&letter, true).map(drop);
        }
        if state.backlog_bytes == 0 && self.deliver(&letter, false)? {
            return Ok(());
        }
        while state.backlog_bytes >= BACKLOG {
            if OVERFILLED.get().is_some() {
                OVERFILLED.set(Some(true));
                break;
            }
            state = self.drained.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        if state.backlog_bytes == 0 {
            let door = self.clone();
            worker::spawn("zerolane-backlog", move || door.drain())?;
        }
        state.backlog_bytes += weight(&letter);
        state.backlog.push_back(letter);
        Ok(())
    }

    /// Numbers the letter, or checks its number. Returns false for the last one again, which a latched publisher resends.
    fn number(&self, State { sources, arrivals, .. }: &mut State, letter: &mut Letter) -> Result<bool> {
        *arrivals += 1;
        if sources.len() >= MAX_SOURCES {
            sources.retain(|_, source| *arrivals - source.last_arrival <= MAX_SOURCES as u64 / 2);
        }
        let header = &mut letter.header;
        let source = sources.entry(header.publisher_id).or_default();
        source.last_arrival = *arrivals;
        match source.next_seq {
            next if !letter.numbered => header.seq = next.unwrap_or(0),
            Some(next) if !self.url.address.is_internal() => match header.seq.checked_sub(next) {
                Some(gap) => _ = self.lost.fetch_add(gap, Relaxed),
                None if header.seq + 1 == next => return Ok(false),
                None => {
                    return Err(invalid!(
                        "message #{} has come after #{} of its publisher",
                        header.seq,
                        next - 1
                    ));
                }
            },
            _ => {}
        }
        source.next_seq = Some(header.seq.saturating_add(1));
        Ok(true)
    }

    fn drain(&self) {
        let mut state = lock(&self.state);
        while let Some(letter) = state.backlog.pop_front() {
            drop(state);
            self.deliver(&letter, true).map(drop).unwrap_or_else(|error| self.refuse(error));
            state = lock(&self.state);
            state.backlog_bytes -= weight(&letter);
            self.drained.notify_all();
        }
    }

    /// Returns false if the subscriber is behind, unless that is waited for.
    fn deliver(&self, letter: &Letter, wait: bool) -> Result<bool> {
        while !self.closed.load(Relaxed) {
            let stand_in = lock(&self.stand_ins).find(letter, &self.url.address, &self.inlet)?;
            match stand_in {
                Some(stand_in) => return self.publish(&stand_in, letter, wait),
                None if wait => std::thread::sleep(Duration::from_millis(1)),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    fn publish(&self, stand_in: &Sender, letter: &Letter, wait: bool) -> Result<bool> {
        let (header, len, borrowed) = (&letter.header, letter.range.len(), Borrowed::of(letter));
        let mut lease =
            stand_in.lease(None, if borrowed.is_some() { 0 } else { len }, Duration::ZERO, |lease| lease)?;
        match borrowed {
            Some(borrowed) => lease.borrow(borrowed),
            None => {
                let mut rest = lease.bytes_mut()?;
                for piece in letter.pieces() {
                    rest.split_off_mut(..piece.len()).expect("the slot has room").copy_from_slice(piece);
                }
            }
        }
        let time_pub = Some(header.time_pub).filter(|&time| time != 0);
        let time_meas = Some(header.time_meas).filter(|&time| time != 0 || letter.numbered).or(time_pub);
        let stamp = Stamp {
            frame_id: Some(&header.frame_id),
            time_meas,
            time_pub,
            seq: Some(header.seq),
            metadata: letter.message.encode(),
            len,
        };
        while !self.closed.load(Relaxed) {
            match lease.publish(&stamp, if wait { TURN } else { Duration::ZERO }) {
                Err(error) if error.is_timeout() && wait => {}
                Err(error) if error.is_timeout() => return Ok(false),
                outcome => return outcome.map(|()| true),
            }
        }
        Ok(true)
    }
}

/// What a letter in a backlog keeps in memory.
fn weight(letter: &Letter) -> usize {
    letter.body.pieces().iter().map(|piece| piece.len()).sum::<usize>() + OVERHEAD
}
