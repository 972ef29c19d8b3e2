//! Publishing: to all reliable subscribers, or to nobody.

use std::sync::Arc;
use std::time::Duration;

use super::latch::Latch;
use super::lease::Lease;
use super::outlet::{Outlet, Route};
use super::{Core, Locked, State, unlock};
use crate::cuda::Stream;
use crate::cuda::fence::{self, Download};
use crate::error::{Error, Result};
use crate::message::FrameId;
use crate::os::bell::futex_wait;
use crate::os::cache::prefetch_for_write;
use crate::os::clock::{Patience, unix_ns};
use crate::pool::{Kind, Pool, SlotId};
use crate::transport::Qos;
use crate::transport::local::descriptor::{Descriptor, Ready};
use crate::transport::local::handoff::Parcel;
use crate::transport::local::ring::wake_fence;

/// How long a publisher spins on a full queue before it sleeps.
const SPIN: Duration = Duration::from_micros(20);
/// The longest sleep on a full queue. The wake flag is the subscriber's to corrupt, so no sleep is endless.
const MAX_SLEEP: Duration = Duration::from_millis(100);
/// How many messages ahead the cache lines are fetched, which a burst then finds ready.
const LOOK_AHEAD: usize = 4;
/// With messages this close, waiting for one more cache line is a noticeable part of each.
const HURRIED_NS: u64 = 10_000;
const SWEEP_EVERY_NS: u64 = 1_000_000_000;

/// What the user says about a message.
pub(crate) struct Stamp<'a> {
    pub frame_id: Option<&'a FrameId>,
    pub time_meas: Option<i64>,
    /// In place of the clock, for a message from another back end.
    pub time_pub: Option<i64>,
    /// In place of the publisher's own count, for that or for a reply.
    pub seq: Option<u64>,
    pub metadata: [&'a [u8]; 2],
    pub len: usize,
}

/// A published message, in each form that a subscriber may need.
#[derive(Clone, Copy)]
pub(super) struct Outgoing {
    pub descriptor: Descriptor,
    /// Its place among the publisher's messages.
    pub order: u64,
    pub slot: SlotId,
    pub host_copy: Option<(SlotId, Ready)>,
}

/// Why a message cannot go out yet.
enum Obstacle {
    /// The outlet with this index has `depth` messages ready.
    Behind(usize),
    /// A ring is full of unfinished messages.
    Gpu,
    NoStaging,
}

impl Lease {
    /// On failure nobody has got the message, and the lease is as it was.
    #[inline]
    pub fn publish(&mut self, stamp: &Stamp<'_>, timeout: Duration) -> Result<()> {
        match self.core.relay.get() {
            None => self.publish_to(stamp, timeout, None),
            Some(_) => self.publish_relayed(stamp, timeout),
        }
    }

    #[inline(always)]
    pub(super) fn publish_to(
        &mut self,
        stamp: &Stamp<'_>,
        timeout: Duration,
        muted: Option<&[u64]>,
    ) -> Result<()> {
        // A polling reader has the entry's cache line. It travels beside the payload's, while the clock is read.
        if let Some(entry) = self.entry {
            prefetch_for_write(entry);
        }
        fence::flush();
        let capacity = self.capacity();
        let Self { core, streams, staging, parcel, .. } = self;
        let Some(slot) = self.slot else { return Err(Error::Closed) };
        let mut patience = Patience::new(timeout);
        let clock = || stamp.time_pub.unwrap_or_else(unix_ns);
        let mut now = clock();
        let mut state = core.lock();
        loop {
            state.ensure_open()?;
            if let Some(muted) = muted {
                state.outlets.iter_mut().for_each(|outlet| outlet.muted = muted.contains(&outlet.id));
            }
            state = match state.obstacle(slot, now, staging.is_some()) {
                None => break,
                Some(Obstacle::Behind(index)) => core.wait_for_reader(state, index, &mut patience)?,
                Some(Obstacle::Gpu) => match core.pause(state, &mut patience) {
                    (state, true) => state,
                    (state, false) => {
                        return Err(core.gpu_behind(state.flight.backlog(state.next_seq), &mut patience));
                    }
                },
                Some(Obstacle::NoStaging) => {
                    let kind = Kind::Staging(streams[0].gpu());
                    let (state, found) = core.find_slot(state, kind, capacity, usize::MAX, &mut patience)?;
                    *staging = Some(found);
                    state
                }
            };
            now = clock();
        }

        let (seq, time_meas) = (state.next_seq, stamp.time_meas.unwrap_or(now));
        let flags = if self.borrowed { Descriptor::BORROWED } else { 0 };
        let descriptor = Descriptor {
            seq: stamp.seq.unwrap_or(seq),
            time_meas,
            time_pub: now,
            flags,
            ..Descriptor::default()
        };
        let mut message = Outgoing { descriptor, order: seq, slot, host_copy: None };
        if !streams.is_empty() {
            state.fence(&mut message, streams, staging, stamp.len)?;
        }
        state.deliver(&mut message, stamp, parcel.take(), core.options.qos == Qos::Latched);
        self.slot = None;
        unlock(state);
        Ok(())
    }
}

impl Core {
    #[cold]
    fn wait_for_reader<'a>(
        &'a self,
        state: Locked<'a>,
        index: usize,
        patience: &mut Patience,
    ) -> Result<Locked<'a>> {
        let outlet = &state.outlets[index];
        let Some(left) = patience.left() else {
            return Err(Error::Behind {
                topic: self.address.topic.clone(),
                subscriber: outlet.label.clone(),
                depth: outlet.depth as u32,
                waited: patience.limit,
            });
        };
        let (channel, head) = (Arc::clone(&outlet.channel), outlet.producer.head());
        // The flag is set under the lock, so a subscriber's end that comes later finds it.
        let flag = (patience.waited() >= SPIN).then(|| channel.ring().block(head));
        let pauses = outlet.depth.clamp(8, 256) / 4;
        drop(state);
        match flag {
            Some(Some(flag)) => futex_wait(flag, 1, left.min(MAX_SLEEP)),
            Some(None) => {}
            // Each look at the head takes its cache line from the reader, so a deep queue gets time to drain.
            None => (0..pauses).for_each(|_| std::hint::spin_loop()),
        }
        Ok(self.lock())
    }
}

impl State {
    #[inline]
    fn obstacle(&mut self, slot: SlotId, now: i64, has_staging: bool) -> Option<Obstacle> {
        self.flight.collect(&mut self.pool);
        let unfinished = self.flight.first_unfinished();
        if unfinished.is_some() || self.outlets.iter().any(|outlet| outlet.producer.next_receipt().is_none())
        {
            self.evict_over_depth();
        }
        let behind = |outlet: &Outlet| !outlet.lossy && outlet.ready_len(unfinished) >= outlet.depth;
        let blocked = |outlet: &Outlet| behind(outlet) || outlet.producer.next_receipt().is_none();
        let mut needs_copy = false;
        for (index, outlet) in self.outlets.iter_mut().enumerate().filter(|(_, outlet)| outlet.wants(now)) {
            if blocked(outlet) {
                outlet.collect_in_order(&mut self.pool, 0);
                if blocked(outlet) {
                    outlet.collect(&mut self.pool);
                }
                if outlet.is_active() && blocked(outlet) {
                    return Some(if behind(outlet) { Obstacle::Behind(index) } else { Obstacle::Gpu });
                }
            }
            needs_copy |= outlet.route(self.pool.slab(slot)) == Route::HostCopy;
        }
        (needs_copy && !has_staging).then_some(Obstacle::NoStaging)
    }

    /// Queues the fence of a device message, and its host copy if it has a slot for one.
    fn fence(
        &mut self,
        message: &mut Outgoing,
        streams: &[Stream],
        staging: &mut Option<SlotId>,
        len: usize,
    ) -> Result<()> {
        let slot = message.slot;
        let copied = staging.map(|target| self.copy_to_host(slot, target, len, streams)).transpose()?;
        let fenced = self.flight.fence(self.pool.slab(slot), None, |signal| fence::signal(streams, signal));
        // If only the copy was queued, it holds its slots like an abandoned loan.
        let seq = fenced.is_ok().then_some(message.order);
        message.host_copy = staging.take().zip(copied);
        if let Some((target, ready)) = message.host_copy {
            self.flight.track(&mut self.pool, ready, [Some(slot), Some(target)], seq);
            self.pool.release(target);
        }
        let ready = fenced?;
        self.flight.track(&mut self.pool, ready, [Some(slot), None], seq);
        message.descriptor = message.descriptor.fenced_by(ready);
        Ok(())
    }

    /// Queues a copy of `len` bytes behind the work on `streams`. The caller has to track it.
    pub(super) fn copy_to_host(
        &mut self,
        from: SlotId,
        to: SlotId,
        len: usize,
        streams: &[Stream],
    ) -> Result<Ready> {
        let (source, target) = (self.pool.slab(from), self.pool.slab(to));
        assert!(len <= source.slot_size.min(target.slot_size));
        let (from, to) = (source.address(from.slot).number(), target.address(to.slot).number() as usize);
        let download = Download { from, to, len, _target: target.clone() };
        let ready = self.flight.fence(source, Some(download), |signal| fence::signal(streams, signal))?;
        self.host_copies += 1;
        Ok(ready)
    }

    /// Queues the message for every subscriber, all of which have room, and ends its loan.
    #[inline]
    fn deliver(
        &mut self,
        message: &mut Outgoing,
        stamp: &Stamp<'_>,
        mut parcel: Option<Parcel>,
        latched: bool,
    ) {
        let now = message.descriptor.time_pub;
        if self.notes.update(stamp.frame_id.unwrap_or(&self.frame_id), stamp.metadata, stamp.len) {
            self.version += 1;
        }
        if self.flight.first_unfinished().is_some() {
            message.descriptor.flags |= Descriptor::IN_FLIGHT;
        }
        if latched {
            self.replace_latch(Some(Latch { message: *message, parcel: parcel.clone() }));
        }
        // The last subscriber gets our own reference to a value, so a sole one can take the value over.
        let last = parcel.as_ref().and_then(|_| self.outlets.iter().rposition(|outlet| outlet.wants(now)));
        for (index, outlet) in self.outlets.iter_mut().enumerate() {
            if outlet.wants(now) {
                let parcel = if last == Some(index) { parcel.take() } else { parcel.clone() };
                message.push_to(outlet, &mut self.pool, (self.version, self.notes.words()), parcel);
            } else if outlet.is_active() {
                outlet.channel.ring().skip();
            }
        }
        wake_fence();
        self.outlets.iter().filter(|outlet| outlet.is_active()).for_each(Outlet::wake);

        // The message is on its way. What follows prepares for the next one, while the reader works.
        self.next_seq += 1;
        self.bytes = self.bytes.wrapping_add(stamp.len as u64);
        self.loans -= 1;
        self.pool.release(message.slot);
        self.litter.extend(parcel);
        self.evict_over_depth();
        let none_free = self.pool.upcoming(message.slot, 0).is_none();
        for outlet in &mut self.outlets {
            if none_free || outlet.producer.queued().len() >= outlet.depth {
                outlet.collect_in_order(&mut self.pool, 1);
            }
        }
        self.hurried = now.abs_diff(std::mem::replace(&mut self.last_publish, now)) < HURRIED_NS;
        if let Some(slot) = self.pool.upcoming(message.slot, LOOK_AHEAD) {
            self.prefetch_slot(slot);
            self.outlets.iter().for_each(|outlet| outlet.prefetch_entry(LOOK_AHEAD as u64));
        }
        self.sweep_if_due(now);
    }

    #[inline]
    pub(super) fn sweep_if_due(&mut self, now: i64) {
        if now.abs_diff(self.last_sweep) >= SWEEP_EVERY_NS {
            self.last_sweep = now;
            if self.pool.has_stale() {
                self.collect();
            }
            self.retire(Pool::sweep);
        }
    }
}

impl Outgoing {
    /// Queues the form that `outlet` can use.
    #[inline(always)]
    pub fn push_to(
        &self,
        outlet: &mut Outlet,
        pool: &mut Pool,
        notes: (u64, &[u64]),
        parcel: Option<Parcel>,
    ) {
        let (mut slot, mut descriptor) = (self.slot, self.descriptor);
        match (outlet.route(pool.slab(slot)), self.host_copy) {
            (Route::Direct, _) => {}
            (Route::HostCopy, Some((copy, ready))) => {
                (slot, descriptor) = (copy, descriptor.fenced_by(ready));
                descriptor.flags |= Descriptor::COPIED;
            }
            _ => descriptor.flags |= Descriptor::COPY_REFUSED,
        }
        outlet.push(pool, (slot, self.order), descriptor, notes, parcel);
    }
}
