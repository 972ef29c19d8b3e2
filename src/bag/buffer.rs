//! The bounded buffer between the thread that encodes and the one that writes. Messages cross it in batches, so that
//! small ones cost neither an allocation nor a wake-up.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mcap::records::MessageHeader;

use super::files::Channel;
use crate::os::lock;

/// The bytes that may wait for the disk.
const LIMIT: usize = 64 << 20;
/// A batch is handed over at either.
const BATCH: usize = 256 << 10;
const BATCH_TIME: Duration = Duration::from_millis(20);

pub(super) struct Entry {
    pub channel: Arc<Channel>,
    pub header: MessageHeader,
    /// 0 if it has none.
    pub note_len: usize,
    pub cdr_len: usize,
}

#[derive(Default)]
pub(super) struct Batch {
    entries: Vec<Entry>,
    /// The note and the CDR of each.
    bytes: Vec<u8>,
}

impl Batch {
    /// Each entry, with its note and its CDR.
    pub fn iter(&self) -> impl Iterator<Item = (&Entry, &[u8], &[u8])> {
        let mut rest = &self.bytes[..];
        self.entries.iter().map(move |entry| {
            let (note, cdr);
            (note, rest) = rest.split_at(entry.note_len);
            (cdr, rest) = rest.split_at(entry.cdr_len);
            (entry, note, cdr)
        })
    }

    fn len(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    fn capacity(&self) -> usize {
        self.bytes.capacity() + self.entries.capacity() * size_of::<Entry>()
    }
}

#[derive(Default)]
pub(super) struct Buffer {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The one that is being filled, and when it is due.
    open: Option<(Batch, Instant)>,
    full: VecDeque<Batch>,
    /// Those that have been written, since their pages are there already.
    spare: Vec<Batch>,
    /// The capacity of all batches.
    memory: usize,
    closed: bool,
}

impl Buffer {
    /// Adds an entry, whose bytes are `parts` in a row. It waits while the buffer is full, and returns false if it is closed.
    pub fn push(&self, entry: Entry, parts: [&[u8]; 4]) -> bool {
        let is_full = |state: &mut State| {
            !state.closed && state.open.is_none() && state.spare.is_empty() && state.memory >= LIMIT
        };
        let mut state =
            self.changed.wait_while(lock(&self.state), is_full).unwrap_or_else(PoisonError::into_inner);
        if state.closed {
            return false;
        }
        let (mut batch, due) = state
            .open
            .take()
            .unwrap_or_else(|| (state.spare.pop().unwrap_or_default(), Instant::now() + BATCH_TIME));
        drop(state);

        let before = batch.capacity();
        if batch.bytes.capacity() - batch.bytes.len() < entry.note_len + entry.cdr_len {
            batch
                .bytes
                .reserve_exact(entry.note_len + entry.cdr_len + BATCH.saturating_sub(batch.bytes.len()));
        }
        parts.into_iter().for_each(|part| batch.bytes.extend_from_slice(part));
        batch.entries.push(entry);

        let mut state = lock(&self.state);
        state.memory += batch.capacity() - before;
        let is_news = batch.entries.len() == 1 || batch.len() >= BATCH;
        match batch.len() >= BATCH {
            true => state.full.push_back(batch),
            false => state.open = Some((batch, due)),
        }
        drop(state);
        if is_news {
            self.changed.notify_all();
        }
        true
    }

    /// Takes back the last batch, and waits for the next. That is empty at `deadline`, and `None` once all is taken and the buffer closed.
    pub fn exchange(&self, mut written: Batch, deadline: Option<Instant>) -> Option<Batch> {
        written.entries.clear();
        written.bytes.clear();
        let mut state = lock(&self.state);
        match written.capacity() {
            0 => {}
            capacity if state.memory > LIMIT + capacity => state.memory -= capacity,
            _ => state.spare.push(written),
        }
        self.changed.notify_all();
        loop {
            let (now, closed) = (Instant::now(), state.closed);
            let next = state
                .full
                .pop_front()
                .or_else(|| Some(state.open.take_if(|(_, due)| closed || *due <= now)?.0));
            if next.is_some() || closed {
                return next;
            }
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Some(Batch::default());
            }
            // The open batch is out of sight while an entry is added, so even without one this looks again.
            let due = state.open.as_ref().map_or(now + 5 * BATCH_TIME, |(_, due)| *due);
            state = self.sleep(state, deadline.map_or(due, |deadline| deadline.min(due)) - now);
        }
    }

    fn sleep<'a>(&self, state: MutexGuard<'a, State>, time: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
    }

    /// No more entries are taken.
    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_all();
    }
}
