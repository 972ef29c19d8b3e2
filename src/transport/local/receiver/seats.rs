//! Where received messages lie while the user has them.
//!
//! A seat is used again for the next message of its slab, and still has all that is the same in both. So a steady topic
//! copies no description and counts no references, and a sample is one pointer.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::claim::Claim;
use super::import::Import;
use super::ledger::Ledger;
use crate::message::Header;
use crate::transport::local::handoff::Parcel;

/// Up to this many slabs keep a seat of their own.
const AFFINITY: usize = 16;

/// The subscriber owns the seat and its contents.
const FREE: u8 = 0;
/// The subscriber owns the seat, and a [`Received`] its contents.
const TAKEN: u8 = 1;
/// A [`Received`] owns both.
const ORPHANED: u8 = 2;

/// A checked message and its claim.
pub(crate) struct Contents<T> {
    pub claim: Claim,
    pub header: Header,
    pub message: T,
    pub parcel: Option<Parcel>,
    /// How often its queue's notes had changed when the message and the frame id were taken from them.
    pub(super) changes: u64,
}

struct Seat<T> {
    state: AtomicU8,
    contents: UnsafeCell<Contents<T>>,
}

/// A message. Dropping it releases its claim.
pub(crate) struct Received<T>(NonNull<Seat<T>>);

// SAFETY: it has sole access to its contents, as a box would.
unsafe impl<T: Send> Send for Received<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Received<T> {}

impl<T> Deref for Received<T> {
    type Target = Contents<T>;

    #[inline]
    fn deref(&self) -> &Contents<T> {
        // SAFETY: the seat is not free, so it lives, and its contents are ours.
        unsafe { &*self.0.as_ref().contents.get() }
    }
}

impl<T> DerefMut for Received<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Contents<T> {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.as_ref().contents.get() }
    }
}

impl<T> Drop for Received<T> {
    #[inline]
    fn drop(&mut self) {
        // Its destructor is the user's, so it runs last.
        let _parcel = self.parcel.take();
        self.claim.release();
        // SAFETY: the seat lives up to the swap. If that finds it orphaned, it is ours alone.
        unsafe {
            // Release keeps our use, and the release word, ahead of the seat's next message. Acquire pairs with `Place::drop`.
            if (*self.0.as_ptr()).state.swap(FREE, AcqRel) == ORPHANED {
                bury(self.0);
            }
        }
    }
}

/// # Safety
///
/// The seat must be the caller's alone.
#[cold]
unsafe fn bury<T>(seat: NonNull<Seat<T>>) {
    // SAFETY: it was made as a box.
    let mut seat = unsafe { Box::from_raw(seat.as_ptr()) };
    seat.contents.get_mut().claim.ledger().orphan_ended();
}

/// The subscriber's hold on a seat.
struct Place<T> {
    seat: NonNull<Seat<T>>,
    /// The same as its claim's, which cannot be looked at while it is taken.
    import: Arc<Import>,
}

// SAFETY: it touches only the state, and contents that nobody else has.
unsafe impl<T: Send> Send for Place<T> {}

impl<T> Place<T> {
    #[inline]
    fn state(&self) -> &AtomicU8 {
        // SAFETY: the seat lives until this is dropped.
        unsafe { &self.seat.as_ref().state }
    }

    #[inline]
    fn is_free(&self) -> bool {
        self.state().load(Acquire) == FREE
    }

    /// It has to be free.
    #[inline]
    fn take(&mut self) -> Received<T> {
        self.state().store(TAKEN, Relaxed);
        Received(self.seat)
    }
}

impl<T> Drop for Place<T> {
    fn drop(&mut self) {
        // Counted first, since the sample may end at any time after the swap.
        self.import.connection.ledger.orphan_begins();
        if self.state().swap(ORPHANED, AcqRel) == FREE {
            // SAFETY: no sample has it.
            unsafe { bury(self.seat) }
        }
    }
}

/// A subscriber's seats, which are never more than its `hold`.
pub(super) struct Seats<T> {
    places: Vec<Place<T>>,
    /// The one that was taken last.
    last: usize,
    hold: usize,
}

impl<T> Seats<T> {
    pub fn new(hold: u32) -> Self {
        Self { places: Vec::new(), last: 0, hold: hold as usize }
    }

    /// How many samples the user has.
    pub fn kept(&self, ledger: &Ledger) -> usize {
        self.places.iter().filter(|place| !place.is_free()).count() + ledger.orphans()
    }

    /// How many samples are kept, or wait for their GPU work. One that is just being dropped may count as both.
    pub fn held(&self, ledger: &Ledger) -> usize {
        (self.kept(ledger) + ledger.draining()).min(self.hold)
    }

    /// Whether one more may be taken.
    #[inline]
    pub fn has_room(&self, ledger: &Ledger) -> bool {
        let taken = if self.places.len() < self.hold {
            self.places.len()
        } else {
            self.hold - self.free(self.hold).take(1).count()
        };
        taken + ledger.orphans() + ledger.draining() < self.hold || self.held(ledger) < self.hold
    }

    /// The free ones of `count` seats. Samples are mostly dropped at once or in order, so the search starts at the last.
    #[inline]
    fn free(&self, count: usize) -> impl Iterator<Item = usize> {
        let indices = (self.last..self.places.len()).chain(0..self.last);
        indices.take(count).filter(|&index| self.places[index].is_free())
    }

    /// A seat for a message in that slab, for which there has to be [room](Self::has_room). It has what `first` makes, or
    /// an earlier message of the slab, and the caller has to renew its claim.
    #[inline]
    pub fn take(&mut self, import: &Arc<Import>, first: impl FnOnce() -> Contents<T>) -> Received<T> {
        match self.places.get_mut(self.last) {
            Some(place) if Arc::ptr_eq(&place.import, import) && place.is_free() => place.take(),
            _ => self.take_another(import, first),
        }
    }

    #[inline(never)]
    fn take_another(&mut self, import: &Arc<Import>, first: impl FnOnce() -> Contents<T>) -> Received<T> {
        let own = self.free(AFFINITY).find(|&index| Arc::ptr_eq(&self.places[index].import, import));
        let spare = || match self.places.len() {
            all if all == self.hold => self.free(all).next(),
            AFFINITY.. => self.free(AFFINITY).next(),
            _ => None,
        };
        self.last = own.or_else(spare).unwrap_or(self.places.len());
        let Some(place) = self.places.get_mut(self.last) else {
            let seat = Seat { state: AtomicU8::new(FREE), contents: UnsafeCell::new(first()) };
            self.places.push(Place { seat: Box::leak(Box::new(seat)).into(), import: import.clone() });
            return self.places[self.last].take();
        };
        let mut received = place.take();
        if own.is_none() {
            (*received, place.import) = (first(), import.clone());
        }
        received
    }

    /// Lets go of the seats whose slabs are no longer `in_use`, since each keeps its slab and its connection open.
    pub fn retain(&mut self, in_use: impl Fn(&Arc<Import>) -> bool) {
        self.places.retain(|place| in_use(&place.import));
        self.last = 0;
    }
}
