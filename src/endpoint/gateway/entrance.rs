//! The way in: what a wire brings is checked, and published to one subscriber by a private stand-in for its publisher.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::endpoint::Url;
use crate::error::{Error, Result};
use crate::message::{Message, MessageType, printable};
use crate::os::{lock, worker};
use crate::transport::local::Borrowed;
use crate::transport::local::receiver::{Inlet, SubscriberStats};
use crate::transport::local::sender::{Sender, Stamp};
use crate::transport::wire::{Letter, Reader, TURN, cipher::Cipher};
use crate::transport::{Options, Qos, Scheme};

/// DDS and zenoh deliver all topics on one thread, so a full queue holds that up only once this much more has come.
const BACKLOG: usize = 64 << 20;
/// What a letter counts as beside its payload.
const OVERHEAD: usize = 4096;
/// Past these numbers of publishers, the one that has been silent longest loses its stand-in, and then its place.
const MAX_STAND_INS: usize = 32;
const MAX_SOURCES: usize = 4096;

/// The reader is dropped after the door has been closed.
pub(crate) struct Entrance {
    door: Arc<Door>,
    pub reader: Box<dyn Reader>,
}

struct Door {
    url: Url,
    wanted: Option<MessageType>,
    inlet: Inlet,
    cipher: Option<Mutex<Cipher>>,
    state: Mutex<State>,
    drained: Condvar,
    closed: AtomicBool,
    lost: AtomicU64,
    refused: AtomicU64,
}

#[derive(Default)]
struct State {
    sources: HashMap<u64, Source>,
    arrivals: u64,
    backlog: VecDeque<(Arc<Sender>, Letter)>,
    /// Including the letter that is being delivered.
    backlog_bytes: usize,
}

#[derive(Default)]
struct Source {
    stand_in: Option<Arc<Sender>>,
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
        Ok(Self { door, reader })
    }

    pub fn complete(&self, stats: SubscriberStats) -> SubscriberStats {
        let refused = self.door.refused.load(Relaxed);
        SubscriberStats {
            lost: [self.door.lost.load(Relaxed), refused, self.reader.lost()]
                .into_iter()
                .fold(stats.lost, u64::saturating_add),
            refused,
            publishers: self.reader.writers(),
            queued: stats.queued + lock(&self.door.state).backlog.len(),
            ..stats
        }
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        self.door.closed.store(true, Relaxed);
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
                printable(letter.message_type.name()),
                wanted.name()
            );
            return Err(Error::Incompatible { topic: self.url.topic().into(), reason });
        }
        let mut state = lock(&self.state);
        let Some(stand_in) = self.place(&mut state, &mut letter)? else { return Ok(()) };
        if !matches!(self.url.scheme(), Scheme::Dds | Scheme::Zenoh) {
            drop(state);
            return self.deliver(&stand_in, &letter, true);
        }
        if state.backlog_bytes == 0 {
            match self.deliver(&stand_in, &letter, false) {
                Err(error) if error.is_timeout() => {}
                outcome => return outcome,
            }
        }
        while state.backlog_bytes >= BACKLOG {
            state = self.drained.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        if state.backlog_bytes == 0 {
            let door = self.clone();
            worker::spawn("zerolane-backlog", move || door.drain())?;
        }
        state.backlog_bytes += letter.range.len() + OVERHEAD;
        state.backlog.push_back((stand_in, letter));
        Ok(())
    }

    /// Numbers the letter or checks its number, and returns what is to publish it, unless it has come before.
    fn place(&self, state: &mut State, letter: &mut Letter) -> Result<Option<Arc<Sender>>> {
        let (State { sources, arrivals, .. }, header) = (state, &mut letter.header);
        let source = sources.entry(header.publisher_id).or_default();
        *arrivals += 1;
        source.last_arrival = *arrivals;
        match source.next_seq {
            next if !letter.numbered => header.seq = next.unwrap_or(0),
            Some(next) if !self.url.address.is_internal() => match header.seq.checked_sub(next) {
                Some(gap) => _ = self.lost.fetch_add(gap, Relaxed),
                None => return Ok(None),
            },
            _ => {}
        }
        source.next_seq = Some(header.seq.saturating_add(1));
        if let Some(known) =
            source.stand_in.as_ref().filter(|known| known.message_type().name() == letter.message_type.name())
        {
            return Ok(Some(known.clone()));
        }
        letter.message_type.check()?;
        let qos = if letter.latched { Qos::Latched } else { Qos::Reliable };
        let options = Options { qos, private: Some(String::new()), ..Options::default() };
        let stand_in = Arc::new(Sender::new(
            &self.url.address,
            &options,
            letter.message_type.clone(),
            true,
            header.publisher_id,
        )?);
        stand_in.connect(&self.inlet)?;
        source.stand_in = Some(stand_in.clone());

        let mut served: Vec<_> = sources.values_mut().filter(|source| source.stand_in.is_some()).collect();
        served.sort_by_key(|source| std::cmp::Reverse(source.last_arrival));
        served.into_iter().skip(MAX_STAND_INS).for_each(|source| source.stand_in = None);
        if sources.len() > MAX_SOURCES {
            sources.retain(|_, source| source.stand_in.is_some());
        }
        Ok(Some(stand_in))
    }

    fn drain(&self) {
        let mut state = lock(&self.state);
        while let Some((stand_in, letter)) = state.backlog.pop_front() {
            drop(state);
            self.deliver(&stand_in, &letter, true).unwrap_or_else(|error| self.refuse(error));
            state = lock(&self.state);
            state.backlog_bytes -= letter.range.len() + OVERHEAD;
            self.drained.notify_all();
        }
    }

    fn deliver(&self, stand_in: &Sender, letter: &Letter, wait: bool) -> Result<()> {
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
                Err(error) if wait && error.is_timeout() => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }
}
