//! The pool: slabs, their slots, and how many holders each slot has. It serves host and device alike.
//!
//! This is bookkeeping in its owner's private memory. It makes no memory itself, so that its owner can do
//! that without holding a lock: see [`Pool::plan`].

mod slab;

pub(crate) use slab::{ALIGNMENT, Address, Kind, Memory, Slab};

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::Result;

/// How many sweeps a size goes unused before its slabs are given back.
const STALE_SWEEPS: u8 = 3;
/// Slots up to this size go out in turn. Of larger ones, as few as possible are kept in use, and in the cache.
const SMALL_SLOT: usize = 16 << 10;
/// The most slots that a slab has.
pub(crate) const MAX_SLOTS: usize = 1 << 16;

/// A slot of this pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SlotId {
    /// An index that later slabs reuse.
    pub slab: u32,
    pub slot: u32,
}

/// All slabs of one kind and slot size.
struct Shelf {
    kind: Kind,
    slot_size: usize,
    /// Reserved slabs are used first, and never given back.
    reserved: bool,
    /// In the order in which they go out. A release never changes which one is next.
    free: VecDeque<SlotId>,
    slots: usize,
    idle_sweeps: u8,
    /// Whether `wants_second_slot` has said yes.
    asked_for_second: bool,
}

struct Stocked {
    slab: Arc<Slab>,
    /// Names the slab to peers. It is never reused.
    serial: u32,
    shelf: usize,
    holders: Vec<u32>,
}

/// A slab that is accounted for, but not made yet. Hand the outcome to [`Pool::stock`].
pub(crate) struct Plan {
    shelf: usize,
    kind: Kind,
    slot_size: usize,
    slots: u32,
}

impl Plan {
    pub fn create(&self) -> Result<Arc<Slab>> {
        Slab::create(self.kind, self.slot_size, self.slots)
    }

    fn len(&self) -> usize {
        self.kind.committed(self.slot_size * self.slots as usize)
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    shelves: Vec<Shelf>,
    slabs: Vec<Option<Stocked>>,
    last_serial: u32,
    committed: usize,
    cap: Option<usize>,
}

/// The slot size that serves `len`: one of four sizes per doubling, so at most a fifth is unused.
#[inline]
fn slot_size(len: usize) -> usize {
    let step = (len.next_power_of_two() / 8).max(ALIGNMENT);
    (len.max(1) + step - 1) & !(step - 1)
}

impl Pool {
    pub fn new(cap: Option<usize>) -> Self {
        Self { cap, ..Self::default() }
    }

    pub fn committed(&self) -> usize {
        self.committed
    }

    pub fn slots(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.slots).sum()
    }

    pub fn free_slots(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.free.len()).sum()
    }

    /// The least memory that serves one message of `len` bytes.
    pub fn least_for(kind: Kind, len: usize) -> usize {
        kind.committed(slot_size(len))
    }

    /// The shelf to try first: a reserved one, whatever its sharing method, or else the one of this kind.
    #[inline(always)]
    pub fn preferred(&self, kind: Kind, len: usize) -> Option<usize> {
        let size = slot_size(len);
        let mut plain = None;
        for (index, shelf) in self.shelves.iter().enumerate().filter(|(_, shelf)| shelf.slot_size == size) {
            match shelf.reserved {
                true if shelf.kind.location() == kind.location() && !matches!(kind, Kind::Staging(_)) => {
                    return Some(index);
                }
                false if shelf.kind == kind => plain = Some(index),
                _ => {}
            }
        }
        plain
    }

    /// Whether this size has exactly one slot, which is not reserved. It says so only once.
    #[inline]
    pub fn wants_second_slot(&mut self, kind: Kind, len: usize) -> bool {
        len > SMALL_SLOT
            && self.preferred(kind, len).map(|shelf| &mut self.shelves[shelf]).is_some_and(|shelf| {
                shelf.slots == 1 && !shelf.reserved && !std::mem::replace(&mut shelf.asked_for_second, true)
            })
    }

    /// Takes a free slot of this shelf, with one holder.
    #[inline]
    pub fn take_from(&mut self, shelf: usize) -> Option<SlotId> {
        let shelf = &mut self.shelves[shelf];
        shelf.idle_sweeps = 0;
        let id = shelf.free.pop_front()?;
        self.hold(id);
        Some(id)
    }

    /// Takes any free slot that fits, with one holder.
    pub fn take(&mut self, kind: Kind, len: usize) -> Option<SlotId> {
        let preferred = self.preferred(kind, len)?;
        self.take_from(preferred).or_else(|| self.take_from(self.find(kind, slot_size(len), false)?))
    }

    /// The free slot that the shelf of `beside` hands out after `skip` others.
    #[inline]
    pub fn upcoming(&self, beside: SlotId, skip: usize) -> Option<SlotId> {
        self.shelves[self.stocked(beside).shelf].free.get(skip).copied()
    }

    #[inline]
    pub fn hold(&mut self, id: SlotId) {
        self.stocked_mut(id).holders[id.slot as usize] += 1;
    }

    #[inline(always)]
    pub fn release(&mut self, id: SlotId) {
        let stocked = self.stocked_mut(id);
        let (holders, shelf) = (&mut stocked.holders[id.slot as usize], stocked.shelf);
        *holders -= 1;
        if *holders == 0 {
            let Shelf { free, slot_size, .. } = &mut self.shelves[shelf];
            if *slot_size <= SMALL_SLOT || free.is_empty() { free.push_back(id) } else { free.insert(1, id) }
        }
    }

    pub fn holders(&self, id: SlotId) -> usize {
        self.stocked(id).holders[id.slot as usize] as usize
    }

    #[inline]
    pub fn slab(&self, id: SlotId) -> &Arc<Slab> {
        &self.stocked(id).slab
    }

    #[inline]
    pub fn serial(&self, id: SlotId) -> u32 {
        self.stocked(id).serial
    }

    /// Accounts for one more slab that serves `len`, or returns `None` if the cap leaves no room.
    ///
    /// A shelf grows by a quarter, so large frames come one at a time and deep queues in few slabs.
    pub fn plan(&mut self, kind: Kind, len: usize) -> Option<Plan> {
        let size = slot_size(len);
        let shelf = self.shelf(kind, size, false);
        let wanted = (self.shelves[shelf].slots / 4).min(MAX_SLOTS / 2).max(kind.min_len() / size).max(1);
        let room = self.cap.map_or(usize::MAX, |cap| cap.saturating_sub(self.committed));
        let len = std::iter::successors(Some(wanted), |&slots| (slots > 1).then_some(slots / 2))
            .map(|slots| kind.committed(slots * size))
            .find(|&len| len <= room)?;
        Some(self.account(shelf, len / size))
    }

    /// Like [`plan`](Self::plan), for exactly `slots` reserved slots.
    pub fn plan_reserved(&mut self, kind: Kind, len: usize, slots: u32) -> Option<Plan> {
        let size = slot_size(len);
        let needed = kind.committed(size * slots as usize);
        if self.cap.is_some_and(|cap| needed > cap.saturating_sub(self.committed)) {
            return None;
        }
        let earlier = self.preferred(kind, len).filter(|&shelf| self.shelves[shelf].reserved);
        let shelf = earlier.unwrap_or_else(|| self.shelf(kind, size, true));
        Some(self.account(shelf, slots as usize))
    }

    fn account(&mut self, shelf: usize, slots: usize) -> Plan {
        let Shelf { kind, slot_size, .. } = self.shelves[shelf];
        let plan = Plan { shelf, kind, slot_size, slots: slots as u32 };
        self.committed += plan.len();
        plan
    }

    /// Adds the slab that `plan` made, or takes the plan back if that failed.
    pub fn stock(&mut self, plan: Plan, made: Result<Arc<Slab>>) -> Result<Arc<Slab>> {
        let slab = made.inspect_err(|_| self.committed -= plan.len())?;
        let index = self.slabs.iter().position(Option::is_none).unwrap_or(self.slabs.len());
        self.slabs.resize_with(self.slabs.len().max(index + 1), || None);
        self.last_serial += 1;
        let holders = vec![0; plan.slots as usize];
        self.slabs[index] =
            Some(Stocked { slab: slab.clone(), serial: self.last_serial, shelf: plan.shelf, holders });
        let shelf = &mut self.shelves[plan.shelf];
        shelf.slots += plan.slots as usize;
        shelf.free.reserve(shelf.slots - shelf.free.len());
        shelf.free.extend((0..plan.slots).map(|slot| SlotId { slab: index as u32, slot }));
        Ok(slab)
    }

    /// Whether the next sweep could give something back, once readers' releases are collected.
    pub fn has_stale(&self) -> bool {
        self.shelves
            .iter()
            .any(|shelf| !shelf.reserved && shelf.slots > 0 && shelf.idle_sweeps >= STALE_SWEEPS)
    }

    /// Gives back the unheld slabs of sizes that recent sweeps found unused. Returns their serials.
    pub fn sweep(&mut self) -> Vec<u32> {
        let retired = self.retire(|shelf| !shelf.reserved && shelf.idle_sweeps >= STALE_SWEEPS);
        for shelf in &mut self.shelves {
            shelf.idle_sweeps = shelf.idle_sweeps.saturating_add(1);
        }
        retired
    }

    /// Gives back every unheld slab that is not reserved, to make room for another size. Returns their serials.
    pub fn shrink(&mut self) -> Vec<u32> {
        self.retire(|shelf| !shelf.reserved)
    }

    /// Gives back every unheld slab, reserved ones too.
    pub fn clear(&mut self) {
        self.retire(|_| true);
    }

    fn retire(&mut self, unwanted: impl Fn(&Shelf) -> bool) -> Vec<u32> {
        let mut serials = Vec::new();
        for (index, entry) in self.slabs.iter_mut().enumerate() {
            let Some(stocked) = entry.take_if(|stocked| {
                let shelf = &self.shelves[stocked.shelf];
                unwanted(shelf) && stocked.holders.iter().all(|&holders| holders == 0)
            }) else {
                continue;
            };
            let shelf = &mut self.shelves[stocked.shelf];
            shelf.free.retain(|id| id.slab != index as u32);
            shelf.slots -= stocked.holders.len();
            self.committed -= shelf.kind.committed(shelf.slot_size * stocked.holders.len());
            serials.push(stocked.serial);
        }
        serials
    }

    fn find(&self, kind: Kind, slot_size: usize, reserved: bool) -> Option<usize> {
        self.shelves
            .iter()
            .position(|shelf| (shelf.kind, shelf.slot_size, shelf.reserved) == (kind, slot_size, reserved))
    }

    fn shelf(&mut self, kind: Kind, slot_size: usize, reserved: bool) -> usize {
        self.find(kind, slot_size, reserved).unwrap_or_else(|| {
            self.shelves.push(Shelf {
                kind,
                slot_size,
                reserved,
                free: VecDeque::new(),
                slots: 0,
                idle_sweeps: 0,
                asked_for_second: false,
            });
            self.shelves.len() - 1
        })
    }

    #[inline]
    fn stocked(&self, id: SlotId) -> &Stocked {
        self.slabs[id.slab as usize].as_ref().expect("a slab with a held slot is never retired")
    }

    #[inline]
    fn stocked_mut(&mut self, id: SlotId) -> &mut Stocked {
        self.slabs[id.slab as usize].as_mut().expect("a slab with a held slot is never retired")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grow_and_take(pool: &mut Pool, len: usize) -> Option<SlotId> {
        let plan = pool.plan(Kind::Host, len)?;
        let made = plan.create();
        pool.stock(plan, made).unwrap();
        pool.take(Kind::Host, len)
    }

    #[test]
    fn slots_are_aligned_and_waste_at_most_a_fifth() {
        for len in (0..5000).chain([6_220_800, (1 << 20) + 1, 1 << 30]) {
            let size = slot_size(len);
            assert!(size >= len.max(1) && size.is_multiple_of(ALIGNMENT), "{len} gave {size}");
            assert!(size - len <= ALIGNMENT.max(size / 5), "{len} gave {size}");
        }
    }

    #[test]
    fn a_slot_is_free_only_after_its_last_holder() {
        let mut pool = Pool::new(Some(1 << 20));
        let id = grow_and_take(&mut pool, 1 << 20).unwrap();
        assert!(pool.plan(Kind::Host, 1).is_none());
        pool.hold(id);
        pool.release(id);
        assert_eq!(pool.take(Kind::Host, 1 << 20), None);
        assert!(pool.shrink().is_empty());
        pool.release(id);
        assert_eq!(pool.take(Kind::Host, 1 << 20), Some(id));
    }

    #[test]
    fn only_sizes_out_of_use_are_swept() {
        let mut pool = Pool::new(None);
        for len in [100, 1 << 20] {
            let id = grow_and_take(&mut pool, len).unwrap();
            pool.release(id);
        }
        let mut retired = Vec::new();
        for _ in 0..=STALE_SWEEPS {
            let id = pool.take(Kind::Host, 100).unwrap();
            pool.release(id);
            retired.extend(pool.sweep());
        }
        assert_eq!((retired, pool.committed()), (vec![2], 64 << 10));
    }
}
