//! Queueing a fence: the driver calls, and the private streams and events that they need.
//!
//! A fence behind one named stream is a single stream write. Anything else is joined on a private stream,
//! a lane, so that the user's streams never wait for each other or for a copy of ours.

use smallvec::SmallVec;

use super::driver::{Failure, Handle, NOT_SUPPORTED, cu};
use super::fence::Signal;
use super::gpu::{Current, Gpu};
use super::stream::is_done;

/// Past this many busy lanes, fences share one and may wait for each other.
const MAX_LANES: usize = 32;

/// What a fence waits for.
#[derive(Clone, Copy)]
pub(super) enum Behind<'a> {
    Streams(&'a [Handle]),
    WholeContext,
}

/// Who stores the word.
pub(super) enum Queued {
    /// The GPU does.
    Write,
    /// The watcher does, once this event has happened. For drivers without stream writes, and words that they
    /// cannot register.
    Event(Handle),
    /// Nobody yet: this driver cannot fence a context without waiting for it.
    NeedsThread,
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: SmallVec<[Handle; 4]>,
    turn: usize,
    /// Context-wide fences end in order, so they share one lane.
    context_lane: Option<Handle>,
    spare_events: Vec<Handle>,
    no_stream_writes: bool,
}

impl Lanes {
    pub fn queue(
        &mut self,
        gpu: &'static Gpu,
        behind: Behind<'_>,
        signal: &Signal,
    ) -> Result<Queued, Failure> {
        let current = gpu.enter()?;
        let stream = match behind {
            Behind::Streams(streams) => {
                streams.iter().try_for_each(|&stream| refuse_capture(&current, stream))?;
                if let (&[only], None) = (streams, &signal.download) {
                    only
                } else {
                    let lane = self.idle_lane(&current)?;
                    streams.iter().try_for_each(|&stream| self.order(&current, stream, lane))?;
                    lane
                }
            }
            Behind::WholeContext if current.driver.cuCtxRecordEvent.is_none() => {
                return Ok(Queued::NeedsThread);
            }
            Behind::WholeContext => {
                let (lane, context) = (self.context_lane(&current)?, gpu.context()?);
                // SAFETY: the context is retained, and the event is ours.
                let record = |event| unsafe { cu!(current.driver, cuCtxRecordEvent(context, event)) };
                match self.wait_for(&current, lane, record) {
                    Err(Failure { code: NOT_SUPPORTED, .. }) => return Ok(Queued::NeedsThread),
                    joined => joined.map(|()| lane)?,
                }
            }
        };
        download(&current, signal, stream)?;
        if !self.no_stream_writes
            && let Ok(words) = signal.words.device_address(gpu)
        {
            let word = words + 4 * signal.index as u64;
            // SAFETY: the word is registered, and the signal keeps it so until it has been written.
            match unsafe { cu!(current.driver, cuStreamWriteValue32_v2(stream, word, signal.value, 0)) } {
                Err(Failure { code: NOT_SUPPORTED, .. }) => self.no_stream_writes = true,
                written => return written.map(|()| Queued::Write),
            }
        }
        let event = self.take_event(&current)?;
        // SAFETY: the event is ours, and the caller keeps the stream alive.
        let recorded = unsafe { cu!(current.driver, cuEventRecord(event, stream)) };
        recorded.map(|()| Queued::Event(event)).inspect_err(|_| self.spare_events.push(event))
    }

    /// Makes later work on `then` wait for what was queued on `first` so far.
    pub fn order(&mut self, current: &Current<'_>, first: Handle, then: Handle) -> Result<(), Failure> {
        // SAFETY: the event is ours, and the caller keeps the stream alive.
        self.wait_for(current, then, |event| unsafe { cu!(current.driver, cuEventRecord(event, first)) })
    }

    /// Whether the event of a [`Queued::Event`] has happened. If so, it is taken back.
    pub fn has_happened(&mut self, current: &Current<'_>, event: Handle) -> bool {
        // SAFETY: the event is ours.
        let happened = matches!(is_done(unsafe { cu!(current.driver, cuEventQuery(event)) }), Ok(true));
        if happened {
            self.spare_events.push(event);
        }
        happened
    }

    /// Whether a kernel fault has ended all work in the context.
    pub fn has_faulted(&mut self, gpu: &Gpu) -> bool {
        let asked = gpu.enter().and_then(|current| current.is_idle(self.context_lane(&current)?));
        asked.is_err_and(Failure::is_fatal)
    }

    fn wait_for(
        &mut self,
        current: &Current<'_>,
        stream: Handle,
        record: impl FnOnce(Handle) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let event = self.take_event(current)?;
        // SAFETY: the event is ours, and the caller keeps the stream alive.
        let waited =
            record(event).and_then(|()| unsafe { cu!(current.driver, cuStreamWaitEvent(stream, event, 0)) });
        match waited {
            // A wait refers to the recording at the time of the call, so the event is free again.
            Ok(()) => self.spare_events.push(event),
            // SAFETY: the event is ours. It may have become part of a graph capture, so it is not reused.
            Err(_) => drop(unsafe { cu!(current.driver, cuEventDestroy_v2(event)) }),
        }
        waited
    }

    fn take_event(&mut self, current: &Current<'_>) -> Result<Handle, Failure> {
        const DISABLE_TIMING: u32 = 2;
        let mut event = 0;
        match self.spare_events.pop() {
            Some(spare) => Ok(spare),
            // SAFETY: the pointer is to a local.
            None => unsafe { cu!(current.driver, cuEventCreate(&mut event, DISABLE_TIMING)) }.map(|()| event),
        }
    }

    fn context_lane(&mut self, current: &Current<'_>) -> Result<Handle, Failure> {
        match self.context_lane {
            Some(lane) => Ok(lane),
            None => Ok(*self.context_lane.insert(current.new_stream()?)),
        }
    }

    fn idle_lane(&mut self, current: &Current<'_>) -> Result<Handle, Failure> {
        // The lane after the last one used is the likeliest to be idle.
        for _ in 0..self.lanes.len() {
            self.turn = (self.turn + 1) % self.lanes.len();
            if current.is_idle(self.lanes[self.turn])? {
                return Ok(self.lanes[self.turn]);
            }
        }
        if self.lanes.len() < MAX_LANES {
            self.lanes.push(current.new_stream()?);
            self.turn = self.lanes.len() - 1;
        } else {
            self.turn = (self.turn + 1) % MAX_LANES;
        }
        Ok(self.lanes[self.turn])
    }
}

/// Does on the calling thread what [`Lanes::queue`] leaves to the GPU, but for storing the word.
pub(super) fn wait_for_context(gpu: &Gpu, signals: &[Signal]) -> Result<(), Failure> {
    let current = gpu.enter()?;
    // SAFETY: it takes no arguments.
    let settle = || unsafe { cu!(current.driver, cuCtxSynchronize()) };
    settle()?;
    signals.iter().try_for_each(|signal| download(&current, signal, 0))?;
    if signals.iter().any(|signal| signal.download.is_some()) { settle() } else { Ok(()) }
}

fn download(current: &Current<'_>, signal: &Signal, stream: Handle) -> Result<(), Failure> {
    let Some(copy) = signal.download.as_ref().filter(|copy| copy.len > 0) else { return Ok(()) };
    // SAFETY: both ranges are slots that stay held and mapped until the signal's word is written.
    unsafe { cu!(current.driver, cuMemcpyDtoHAsync_v2(copy.to as *mut u8, copy.from, copy.len, stream)) }
}

/// A fence on a stream that is being captured would go into the graph instead of running.
fn refuse_capture(current: &Current<'_>, stream: Handle) -> Result<(), Failure> {
    const CAPTURE_UNSUPPORTED: u32 = 900;
    let mut status = 0;
    // SAFETY: the pointer is to a local, and the caller keeps the stream alive.
    unsafe { cu!(current.driver, cuStreamIsCapturing(stream, &mut status)) }?;
    match status {
        0 => Ok(()),
        _ => Err(Failure { call: "a fence during graph capture", code: CAPTURE_UNSUPPORTED }),
    }
}
