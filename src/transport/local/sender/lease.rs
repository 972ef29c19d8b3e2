//! A slot that is being written.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Core, Locked, unlock};
use crate::cuda::{DeviceView, DeviceViewMut, Location, Share, Stream, Streams, fence};
use crate::error::{Error, Result, invalid};
use crate::os::cache::prefetch_for_write;
use crate::os::memory::Detour;
use crate::pool::{Address, Memory, SlotId};
use crate::transport::local::Borrowed;
use crate::transport::local::handoff::Parcel;

/// Sole access to one slot, until it is published or dropped.
pub(crate) struct Lease {
    pub(super) core: Arc<Core>,
    /// `None` once it is published. Until then the pool keeps the slot's slab, even if the publisher closes.
    pub(super) slot: Option<SlotId>,
    address: Address,
    capacity: usize,
    share: Option<Share>,
    /// Where the first subscriber's next entry lay when the lease was made, for prefetching.
    pub(super) entry: Option<usize>,
    /// Set once it may no longer be written.
    sealed: bool,
    /// Whether the address is in the parcel, and not in the slot.
    pub(super) borrowed: bool,
    /// A device lease has at least one.
    pub(super) streams: Streams,
    /// The slot for the host copy, once a subscriber has needed one.
    pub(super) staging: Option<SlotId>,
    pub parcel: Option<Parcel>,
}

/// Keeps a slot out of reuse. The fields are dropped in this order.
pub(crate) struct Keeper {
    _detour: Option<Detour>,
    _lease: Lease,
}

// SAFETY: the only pointer is to a slot that is this lease's alone, and is written only through `&mut self`.
unsafe impl Send for Lease {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lease {}

impl Lease {
    /// Takes over one holder of `slot`.
    #[inline(always)]
    pub(super) fn new(
        core: &Arc<Core>,
        mut state: Locked<'_>,
        slot: SlotId,
        stream: Option<&Stream>,
    ) -> Self {
        state.loans += 1;
        let slab = state.pool.slab(slot);
        let (address, capacity, share) = (slab.address(slot.slot), slab.slot_size, slab.share());
        if let Address::Host(start) = address {
            prefetch_for_write(start.addr().get());
        }
        let entry = state.outlets.first().map(|outlet| outlet.entry_address(0));
        unlock(state);
        let (core, streams) = (core.clone(), stream.map(Streams::of).unwrap_or_default());
        Self {
            core,
            slot: Some(slot),
            address,
            capacity,
            share,
            entry,
            sealed: false,
            borrowed: false,
            streams,
            staging: None,
            parcel: None,
        }
    }

    /// Has other memory stand in for the slot. The publisher has to carry parcels, and have only private subscribers.
    pub fn borrow(&mut self, borrowed: Borrowed) {
        ((self.address, self.capacity), self.sealed, self.borrowed) =
            (borrowed.place(), !borrowed.writable, true);
        self.parcel = Some(Arc::new(borrowed));
    }

    #[inline]
    pub fn address(&self) -> Address {
        self.address
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn share(&self) -> Option<Share> {
        self.share
    }

    #[inline]
    pub fn timeout(&self) -> Duration {
        self.core.options.timeout
    }

    pub fn message_type(&self) -> &crate::MessageType {
        &self.core.message_type
    }

    #[inline]
    fn ensure_writable(&self) -> Result<()> {
        if self.sealed || self.slot.is_none() {
            Err(invalid!("the loan is sealed, and can only be published or dropped"))
        } else {
            Ok(())
        }
    }

    /// Counts a copy into the slot that is about to be made.
    pub fn count_copy(&self) -> Result<()> {
        self.ensure_writable()?;
        self.core.copies.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// The whole slot.
    #[inline]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.ensure_writable()?;
        match self.address() {
            Address::Host(start) => {
                // SAFETY: the slot is initialised, mapped while it is held, and has no holder but
                // this lease, which is borrowed mutably. Peers can only read, and not before it is published.
                Ok(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), self.capacity()) })
            }
            address => Err(wrong_location(address.location(), "use device_mut or write")),
        }
    }

    /// The first `len` bytes, for work on `stream` or else on the stream that the lease was made on.
    pub fn device_mut(&mut self, stream: Option<&Stream>, len: usize) -> Result<DeviceViewMut<'_>> {
        self.ensure_writable()?;
        let Address::Device(_, address) = self.address() else {
            return Err(wrong_location(Location::Host, "use loan_on with a stream for device memory"));
        };
        stream.map(|stream| self.streams.add(stream)).transpose()?;
        let stream = stream.unwrap_or(&self.streams[0]).clone();
        Ok(DeviceViewMut(DeviceView::new(address, len.min(self.capacity()), stream)))
    }

    /// Copies `bytes`, which fit, to the start of the slot. On a device, it waits for the copy.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.capacity());
        self.count_copy()?;
        match self.address() {
            Address::Host(_) => self.bytes_mut().map(|slot| slot[..bytes.len()].copy_from_slice(bytes)),
            Address::Device(_, address) => {
                // SAFETY: the slot has room, and `bytes` stays borrowed until the stream is done.
                unsafe { self.streams[0].upload(address, bytes.as_ptr(), bytes.len()) }?;
                self.streams[0].synchronize()
            }
        }
    }

    /// Copies `source`, which fits, to the start of the slot, on its stream. To the host, it waits for the copy.
    pub fn write_device(&mut self, source: &DeviceView<'_>) -> Result<()> {
        assert!(source.len() <= self.capacity());
        self.count_copy()?;
        let stream = source.stream();
        match self.address() {
            Address::Host(_) => source.read_into(&mut self.bytes_mut()?[..source.len()]),
            Address::Device(_, address) => {
                self.streams.add(stream)?;
                // SAFETY: a view is readable on its stream, and the slot, which has room, is fenced behind it.
                unsafe { stream.copy_on_device(address, source.ptr(), source.len()) }
            }
        }
    }

    /// Ends writing, and returns a further holder of the memory. See `Loan::seal`.
    pub fn seal(&mut self, isolate: bool) -> Result<Keeper> {
        self.ensure_writable()?;
        let (Some(slot), core) = (self.slot, self.core.clone()) else { return Err(Error::Closed) };
        let isolate = isolate && matches!(self.address, Address::Host(_));
        if self.borrowed || (isolate && !self.capacity.is_multiple_of(rustix::param::page_size())) {
            // Its pages are shared with other slots or not ours, so it is the message that moves.
            let mut moved = Self::take(&core, None, self.capacity, Duration::ZERO, |lease| lease)?;
            moved.write(self.bytes_mut()?)?;
            (moved.sealed, moved.parcel) = (true, self.parcel.take_if(|_| !self.borrowed));
            return Ok(Keeper { _detour: None, _lease: std::mem::replace(self, moved) });
        }
        let mut state = core.lock();
        state.pool.hold(slot);
        let slab = state.pool.slab(slot).clone();
        let mut twin = Self::new(&core, state, slot, None);
        self.streams.iter().try_for_each(|stream| twin.streams.add(stream).map(drop))?;
        let detour = match &slab.memory {
            Memory::Host(host) if isolate => host.fd().map(|fd| {
                // SAFETY: the keeper holds the slot, and so its slab, until after the detour has ended.
                // A lease is sealed only once.
                unsafe { Detour::new(host, fd, slot.slot as usize * self.capacity, self.capacity) }
            }),
            _ => None,
        };
        let keeper = Keeper { _detour: detour.transpose()?, _lease: twin };
        self.sealed = true;
        Ok(keeper)
    }

    #[cold]
    fn abandon(&mut self, slot: SlotId) {
        let state = &mut *self.core.lock();
        if !self.streams.is_empty() {
            let fenced = state.flight.fence(state.pool.slab(slot), None, |signal| {
                fence::signal_or_mark(&self.streams, signal);
                Ok(())
            });
            match fenced {
                Ok(ready) => state.flight.track(&mut state.pool, ready, [Some(slot), None], None),
                Err(error) => {
                    tracing::warn!("a slot is lost, since a kernel may still write it: {error}");
                    return std::mem::forget(state.pool.slab(slot).clone());
                }
            }
        }
        state.loans -= 1;
        [Some(slot), self.staging].into_iter().flatten().for_each(|slot| state.pool.release(slot));
        if state.closed && state.outlets.iter().all(|outlet| !outlet.is_active()) {
            state.empty_pool();
        }
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.abandon(slot);
        }
    }
}

#[cold]
fn wrong_location(location: Location, fix: &str) -> Error {
    Error::WrongLocation(format!("the loan is on {location}; {fix}"))
}
