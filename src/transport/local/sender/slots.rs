//! Finding a free slot: collecting, growing the pool, making room under its cap, and waiting.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

use super::lease::Lease;
use super::outlet::Outlet;
use super::{Core, Locked, Sender, State};
use crate::cuda::{Stream, fence};
use crate::error::{Error, Result, invalid};
use crate::os::cache::prefetch_for_write;
use crate::os::clock::{Patience, unix_ns};
use crate::os::worker::JANITOR;
use crate::pool::{Address, Kind, Plan, Pool, Slab, SlotId};
use crate::transport::local::channel::MAX_IN_FLIGHT;

/// How long a `sensor` reader has for its only ready frame, when the pool's cap leaves no other slot.
const GRACE: Duration = Duration::from_millis(1);
const NUDGE_EVERY: Duration = Duration::from_millis(20);

impl Sender {
    /// Lends `len` bytes on the GPU of `stream`, or on the host. `wrap` lets the result be built in place.
    #[inline(always)]
    pub fn lease<T>(
        &self,
        stream: Option<&Stream>,
        len: usize,
        timeout: Duration,
        wrap: impl FnOnce(Lease) -> T,
    ) -> Result<T> {
        Lease::take(&self.core, stream, len, timeout, wrap)
    }

    /// Makes `count` slots that stay where they are. Returns their addresses and their size.
    pub fn reserve(&self, stream: Option<&Stream>, len: usize, count: u32) -> Result<(Vec<Address>, usize)> {
        let core = &self.core;
        let (mut state, kind) = core.kind_for(core.lock(), stream)?;
        state.ensure_open()?;
        let plan =
            state.pool.plan_reserved(kind, len, count).ok_or_else(|| core.past_cap(kind, len, count))?;
        let slab = core.grow(state, plan).1?;
        Ok(((0..count).map(|slot| slab.address(slot)).collect(), slab.slot_size))
    }
}

impl Lease {
    #[inline(always)]
    pub(super) fn take<T>(
        core: &Arc<Core>,
        stream: Option<&Stream>,
        len: usize,
        timeout: Duration,
        wrap: impl FnOnce(Lease) -> T,
    ) -> Result<T> {
        let (mut state, kind) = core.kind_for(core.lock(), stream)?;
        if state.hurried && kind == Kind::Host && state.pool.wants_second_slot(kind, len) {
            state = core.add_second_slot(state, len);
        }
        let slot = match state.quick_slot(kind, len) {
            Some(slot) => slot,
            None => {
                // Abandoned loans may only be marked.
                drop(state);
                fence::flush();
                let slot;
                (state, slot) =
                    core.find_slot(core.lock(), kind, len, MAX_IN_FLIGHT, &mut Patience::new(timeout))?;
                slot
            }
        };
        Ok(wrap(Lease::new(core, state, slot, stream)))
    }
}

impl Core {
    #[inline]
    fn kind_for<'a>(&'a self, mut state: Locked<'a>, stream: Option<&Stream>) -> Result<(Locked<'a>, Kind)> {
        let Some(gpu) = stream.map(Stream::gpu) else { return Ok((state, Kind::Host)) };
        if state.method(gpu).flatten().is_none() {
            state = self.negotiate(state, gpu)?;
        }
        let method = state.method(gpu).flatten();
        Ok((state, Kind::Device(gpu, method)))
    }

    /// Makes a planned slab, without the lock.
    fn grow<'a>(&'a self, state: Locked<'a>, plan: Plan) -> (Locked<'a>, Result<Arc<Slab>>) {
        drop(state);
        let made = plan.create();
        let mut state = self.lock();
        let made = state.ensure_open().and(made);
        let stocked = state.pool.stock(plan, made);
        (state, stocked)
    }

    /// With a lone slot, each loan has to fetch the last release first. With two, that is done ahead.
    #[cold]
    fn add_second_slot<'a>(&'a self, mut state: Locked<'a>, len: usize) -> Locked<'a> {
        match state.pool.plan(Kind::Host, len) {
            // If there is no memory for it, one slot will do.
            Some(plan) => self.grow(state, plan).0,
            None => state,
        }
    }

    /// Returns a slot with one holder. While `max_backlog` messages await the GPU, it waits instead.
    pub(super) fn find_slot<'a>(
        &'a self,
        mut state: Locked<'a>,
        kind: Kind,
        len: usize,
        max_backlog: usize,
        patience: &mut Patience,
    ) -> Result<(Locked<'a>, SlotId)> {
        if self.options.pool.is_some_and(|cap| Pool::least_for(kind, len) > cap) {
            return Err(self.past_cap(kind, len, 1));
        }
        let (mut in_time, mut grace, mut nudge) = (true, Patience::new(GRACE), Patience::new(Duration::ZERO));
        loop {
            state.ensure_open()?;
            state.collect();
            state.evict_over_depth();
            let backlog = state.flight.backlog(state.next_seq);
            if backlog < max_backlog {
                if let Some(slot) = state.pool.take(kind, len) {
                    return Ok((state, slot));
                }
                state.sweep_if_due(unix_ns());
                if let Some(plan) = state.pool.plan(kind, len) {
                    let grown;
                    (state, grown) = self.grow(state, plan);
                    state.ensure_open()?;
                    let Err(error) = grown else { continue };
                    // Memory that other sizes have left idle may be enough.
                    if !state.retire(Pool::shrink) {
                        return Err(error);
                    }
                    drop(state);
                    JANITOR.catch_up(Duration::from_secs(1));
                    state = self.lock();
                    continue;
                }
                // A reader keeps its last ready frame while the GPU works on a newer one, and a moment longer.
                let unfinished = state.flight.first_unfinished().is_some();
                if unfinished {
                    grace = Patience::new(GRACE);
                }
                let keep = usize::from(unfinished || in_time && grace.left().is_some());
                if state.retire(Pool::shrink) || state.evict_for_room(keep) {
                    continue;
                }
                // A reader that sleeps may have releases that are only marked, and are queued when it wakes.
                if nudge.left().is_none() {
                    state
                        .outlets
                        .iter()
                        .filter(|outlet| !outlet.producer.claimed().is_empty())
                        .for_each(Outlet::wake);
                    nudge = Patience::new(NUDGE_EVERY);
                }
            }
            if !in_time {
                return Err(match backlog < max_backlog {
                    true => Error::PoolFull { topic: self.address.topic.clone(), holders: state.occupancy() },
                    false => self.gpu_behind(backlog, patience),
                });
            }
            (state, in_time) = self.pause(state, patience);
        }
    }

    pub(super) fn gpu_behind(&self, backlog: usize, patience: &mut Patience) -> Error {
        let what = format!("the GPU, which has not finished the last {backlog} loans of {}", self.address);
        Error::Timeout { what, waited: patience.limit }
    }

    fn past_cap(&self, kind: Kind, len: usize, count: u32) -> Error {
        invalid!(
            "{count} slots for {len} bytes take {} each, which pool={} of {} has no room for; raise pool=",
            ByteSize(Pool::least_for(kind, len) as u64),
            ByteSize(self.options.pool.unwrap_or_default() as u64),
            self.address
        )
    }
}

impl State {
    #[inline(always)]
    fn quick_slot(&mut self, kind: Kind, len: usize) -> Option<SlotId> {
        if self.closed {
            return None;
        }
        self.flight.collect(&mut self.pool);
        let shelf =
            self.pool.preferred(kind, len).filter(|_| self.flight.backlog(self.next_seq) < MAX_IN_FLIGHT)?;
        self.pool.take_from(shelf).or_else(|| {
            self.outlets.iter_mut().for_each(|outlet| outlet.collect_in_order(&mut self.pool, 0));
            self.pool.take_from(shelf)
        })
    }

    #[inline]
    pub(super) fn prefetch_slot(&self, slot: SlotId) {
        if let Address::Host(start) = self.pool.slab(slot).address(slot.slot) {
            prefetch_for_write(start.addr().get());
        }
    }

    /// Gives back the slabs that `choose` picks, and returns whether there were any.
    pub(super) fn retire(&mut self, choose: fn(&mut Pool) -> Vec<u32>) -> bool {
        let serials = choose(&mut self.pool);
        for outlet in &mut self.outlets {
            serials.iter().for_each(|&serial| outlet.retire(serial));
        }
        !serials.is_empty()
    }

    /// Cuts `sensor` queues down to their depth.
    #[inline]
    pub(super) fn evict_over_depth(&mut self) {
        let unfinished = self.flight.first_unfinished();
        for outlet in self.outlets.iter_mut().filter(|outlet| outlet.lossy) {
            if outlet.ready_len(unfinished) > outlet.depth {
                outlet.collect_in_order(&mut self.pool, 0);
            }
            while outlet.ready_len(unfinished) > outlet.depth {
                self.dropped += u64::from(outlet.evict(&mut self.pool, &mut self.litter));
            }
        }
    }

    /// At the cap, evicts towards a slot that only `sensor` queues hold, and that is not among the newest
    /// `keep` ready messages of any. Returns whether there is such a slot.
    fn evict_for_room(&mut self, keep: usize) -> bool {
        let unfinished = self.flight.first_unfinished();
        let evictable = || {
            let lossy = self.outlets.iter().enumerate().filter(|(_, outlet)| outlet.lossy);
            lossy.flat_map(move |(index, outlet)| {
                let count = outlet.ready_len(unfinished).saturating_sub(keep);
                outlet.producer.queued().iter().take(count).map(move |sent| (index, sent.token.slot))
            })
        };
        let frees = |slot| evictable().filter(|&(_, held)| held == slot).count() == self.pool.holders(slot);
        let Some((index, _)) = evictable().find(|&(_, slot)| frees(slot)) else { return false };
        self.dropped += u64::from(self.outlets[index].evict(&mut self.pool, &mut self.litter));
        true
    }
}
