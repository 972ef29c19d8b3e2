//! Fences: a word of shared memory that is stored once some GPU work has ended.
//!
//! Queueing one never waits for the GPU. Until its word is stored, a fence keeps alive the memory that
//! the work uses. A watcher thread lets go of finished fences, and ends all of them after a GPU fault.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::driver::{Failure, Handle};
use super::gpu::{Current, Gpu};
use super::host_memory::HostMemory;
use super::lanes::{self, Behind, Lanes, Queued};
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::os::clock::poll_interval;
use crate::os::lock;
use crate::os::worker::{self, Worker};

/// How often the watcher looks at fences that the GPU stores itself.
const TICK: Duration = Duration::from_millis(20);
/// How long the watcher goes on ticking without fences, so that a steady topic never has to wake it.
const LINGER: Duration = Duration::from_secs(1);

/// Waits for whole contexts, where the driver has no `cuCtxRecordEvent`.
static CONTEXT_WAITER: Worker = Worker::new("zerolane-sync");
/// Whether any GPU may have marked fences.
static ANY_MARKED: AtomicBool = AtomicBool::new(false);

/// Something that GPU work uses.
pub(crate) trait Guarded: Send + Sync {
    /// The work has ended. `tag` is the signal's.
    fn fence_ended(&self, _tag: u64) {}
}

/// A copy to the host that is made behind the work, ahead of the word.
pub(crate) struct Download {
    pub from: u64,
    pub to: usize,
    pub len: usize,
    pub _target: Arc<dyn Guarded>,
}

/// What to store where, and what to keep alive until then.
pub(crate) struct Signal {
    pub words: Arc<HostMemory>,
    pub index: usize,
    /// Later than any value that the word has had, in the sense of [`reached`].
    pub value: u32,
    /// Stored instead after a GPU fault.
    pub on_fault: u32,
    pub guarded: Arc<dyn Guarded>,
    pub tag: u64,
    pub download: Option<Download>,
}

/// Whether a word that counts upwards, and wraps, has got to `value`.
#[inline]
pub(crate) fn reached(word: u32, value: u32) -> bool {
    word.wrapping_sub(value) as i32 >= 0
}

impl Signal {
    fn is_stored(&self) -> bool {
        self.words.word(self.index).is_none_or(|word| reached(word.load(Ordering::Relaxed), self.value))
    }

    fn store(&self, value: u32) {
        if let Some(word) = self.words.word(self.index) {
            // Pairs with the Acquire of whoever watches the word.
            word.store(value, Ordering::Release);
        }
    }

    fn end(self) {
        fence(Ordering::Acquire);
        self.guarded.fence_ended(self.tag);
    }
}

struct Marked {
    signal: Signal,
    /// Empty if one of them may be gone by now. The whole context covers their work then.
    streams: Vec<Stream>,
}

struct Pending {
    signal: Signal,
    event: Option<Handle>,
}

/// One GPU's fences.
#[derive(Default)]
pub(super) struct Fences {
    state: Mutex<State>,
    wake: Condvar,
    /// Empty lists, in which finished fences leave the lock to be ended. Threads that reap at once take one each.
    spare_lists: Mutex<Vec<Vec<Pending>>>,
}

#[derive(Default)]
struct State {
    lanes: Lanes,
    pending: Vec<Pending>,
    /// Fences that a destructor could not queue.
    marked: VecDeque<Marked>,
    /// Fences for the next wait for the whole context.
    unsynchronized: Vec<Signal>,
    watcher: Watcher,
}

#[derive(Default, PartialEq)]
enum Watcher {
    #[default]
    NotStarted,
    Parked,
    Ticking,
    PollingEvents,
}

/// Queues `signal` behind the work on `streams`, of which there is at least one. On failure it is dropped.
pub(crate) fn signal(streams: &[Stream], signal: Signal) -> Result<()> {
    streams[0].gpu().queue(streams, &mut Some(signal))
}

/// Like [`signal`], for destructors. What cannot be queued safely now is left to [`flush`].
pub(crate) fn signal_or_mark(streams: &[Stream], signal: Signal) {
    let (gpu, mut signal) = (streams[0].gpu(), Some(signal));
    let failed =
        streams.iter().all(|stream| stream.named().is_some()) && gpu.queue(streams, &mut signal).is_err();
    if let Some(signal) = signal {
        let streams = if streams.iter().all(Stream::is_owned) { streams.to_vec() } else { Vec::new() };
        gpu.mark(Marked { signal, streams }, failed);
    }
}

/// Queues the marked fences. Only explicit calls do that, since it would break a graph capture.
#[inline]
pub(crate) fn flush() {
    #[cold]
    fn flush_marked() {
        // Pairs with the Release in `mark`.
        ANY_MARKED.swap(false, Ordering::Acquire);
        for gpu in Gpu::loaded() {
            // Those that fail again go to the back.
            let count = lock(&gpu.fences.state).marked.len();
            for _ in 0..count {
                let Some(Marked { signal, streams }) = lock(&gpu.fences.state).marked.pop_front() else {
                    break;
                };
                let mut signal = Some(signal);
                if let Err(error) = gpu.queue(&streams, &mut signal) {
                    tracing::debug!("a fence failed and will be tried again: {error}");
                }
                signal
                    .into_iter()
                    .for_each(|signal| gpu.mark(Marked { signal, streams: streams.clone() }, true));
            }
        }
    }
    if ANY_MARKED.load(Ordering::Relaxed) {
        flush_marked();
    }
}

/// Ends the fences that have finished, without waiting for the watcher.
pub(crate) fn reap() {
    for gpu in Gpu::loaded() {
        gpu.reap(false);
    }
}

impl Fences {
    /// Makes later work on `then` wait for what was queued on `first` so far.
    pub fn order(&self, current: &Current<'_>, first: Handle, then: Handle) -> Result<(), Failure> {
        lock(&self.state).lanes.order(current, first, then)
    }
}

impl Gpu {
    /// Takes the signal only on success. No streams mean the whole context.
    fn queue(&'static self, streams: &[Stream], slot: &mut Option<Signal>) -> Result<()> {
        let named: Option<SmallVec<[Handle; 4]>> = streams.iter().map(Stream::named).collect();
        let behind =
            named.as_deref().filter(|named| !named.is_empty()).map_or(Behind::WholeContext, Behind::Streams);
        let Some(signal) = slot.as_ref() else { return Ok(()) };
        let mut state = lock(&self.fences.state);
        if state.watcher == Watcher::NotStarted {
            worker::spawn("zerolane-fence", move || self.watch())?;
            state.watcher = Watcher::Ticking;
        }
        let event = match state.lanes.queue(self, behind, signal)? {
            Queued::Write => None,
            Queued::Event(event) => Some(event),
            Queued::NeedsThread => {
                CONTEXT_WAITER.start()?;
                state.unsynchronized.extend(slot.take());
                if state.unsynchronized.len() == 1 {
                    CONTEXT_WAITER.run(move || self.wait_and_store());
                }
                return Ok(());
            }
        };
        state.pending.extend(slot.take().map(|signal| Pending { signal, event }));
        let needed = if event.is_some() { Watcher::PollingEvents } else { Watcher::Ticking };
        if state.watcher != needed && state.watcher != Watcher::PollingEvents {
            state.watcher = needed;
            self.fences.wake.notify_one();
        }
        Ok(())
    }

    /// Keeps a fence for later, unless its having `failed` turns out to be a GPU fault.
    fn mark(&self, marked: Marked, failed: bool) {
        let mut state = lock(&self.fences.state);
        if failed && state.lanes.has_faulted(self) {
            drop(state);
            marked.signal.store(marked.signal.on_fault);
            return marked.signal.end();
        }
        state.marked.push_back(marked);
        ANY_MARKED.store(true, Ordering::Release);
    }

    /// One wait serves all the fences that have come up to now.
    fn wait_and_store(&self) {
        let signals = std::mem::take(&mut lock(&self.fences.state).unsynchronized);
        let faulted = loop {
            match lanes::wait_for_context(self, &signals) {
                Ok(()) => break false,
                Err(failure) if failure.is_fatal() => break true,
                Err(failure) => {
                    tracing::debug!("a fence failed and will be tried again: {}", Error::from(failure))
                }
            }
            std::thread::sleep(TICK);
        };
        for signal in signals {
            signal.store(if faulted { signal.on_fault } else { signal.value });
            signal.end();
        }
    }

    /// Returns how many fences have ended.
    fn reap(&self, check_for_fault: bool) -> usize {
        // Taken out, since ending a fence can run destructors that come back here.
        let mut finished = lock(&self.fences.spare_lists).pop().unwrap_or_default();
        {
            let State { lanes, pending, .. } = &mut *lock(&self.fences.state);
            let faulted = check_for_fault && !pending.is_empty() && lanes.has_faulted(self);
            let current =
                pending.iter().any(|fence| fence.event.is_some()).then(|| self.enter().ok()).flatten();
            finished.extend(pending.extract_if(.., |Pending { signal, event }| {
                match event.zip(current.as_ref()) {
                    Some((event, current)) if lanes.has_happened(current, event) => {
                        signal.store(signal.value)
                    }
                    None if event.is_none() && signal.is_stored() => {}
                    _ if faulted => signal.store(signal.on_fault),
                    _ => return false,
                }
                true
            }));
            if faulted {
                tracing::error!("{self:?} has faulted; its unfinished frames are cancelled");
            }
        }
        let count = finished.len();
        finished.drain(..).for_each(|fence| fence.signal.end());
        lock(&self.fences.spare_lists).push(finished);
        count
    }

    fn watch(&self) {
        let (mut progress, mut checked) = (Instant::now(), Instant::now());
        loop {
            let overdue = checked.elapsed() >= TICK;
            if overdue {
                checked = Instant::now();
            }
            if self.reap(overdue) > 0 {
                progress = Instant::now();
            }
            let mut state = lock(&self.fences.state);
            let (watcher, nap) = if state.pending.iter().any(|fence| fence.event.is_some()) {
                (Watcher::PollingEvents, poll_interval(progress.elapsed()).unwrap_or_default())
            } else if state.pending.is_empty() && progress.elapsed() > LINGER {
                (Watcher::Parked, Duration::MAX)
            } else {
                (Watcher::Ticking, TICK)
            };
            state.watcher = watcher;
            if self.nap(state, nap) {
                progress = Instant::now();
            }
        }
    }

    /// Returns whether a new fence cut the nap short.
    fn nap(&self, state: MutexGuard<'_, State>, duration: Duration) -> bool {
        !self.fences.wake.wait_timeout(state, duration).unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}
