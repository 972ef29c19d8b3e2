//! The subscriber's side of one connection: taking entries out of the ring, and checking them.

use std::collections::HashSet;
use std::sync::Arc;

use super::claim::Claim;
use super::import::{Connection, Import};
use super::seats::{Contents, Received, Seats};
use crate::cuda::HostMemory;
use crate::error::{Error, Result};
use crate::message::printable;
use crate::message::{Header, Message};
use crate::os::bell::futex_wake;
use crate::os::cache::{prefetch, prefetch_for_write};
use crate::pool::Address;
use crate::transport::local::Borrowed;
use crate::transport::local::descriptor::{Decoded, Descriptor, Notes, Readiness};
use crate::transport::local::handoff::{self, Parcel, Parcels};
use crate::transport::local::notice::Welcome;
use crate::transport::local::ring::{Peeked, Receipt, Ring};

/// A claimed entry that has passed the checks.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub descriptor: Descriptor,
    receipt: Receipt,
    import: usize,
    address: Address,
}

/// The state of a queue's oldest entry.
pub(super) enum Front {
    Empty,
    Unfinished,
    /// The entry at this position, with its publish time.
    Ready(u64, i64),
}

impl Front {
    #[inline]
    fn of(entry: &Peeked) -> Self {
        Self::Ready(entry.position, descriptor(entry).time_pub)
    }
}

pub(super) struct Queue<T> {
    pub connection: Arc<Connection>,
    imports: Vec<Arc<Import>>,
    /// Those of `imports`, side by side for searching.
    serials: Vec<u32>,
    board: HostMemory,
    pub parcels: Option<Arc<Parcels>>,
    publisher_id: u64,
    /// Our copy of the last that were read.
    notes: Box<Notes>,
    pub lossy: bool,
    /// The last notes that passed the checks, and their version.
    decoded: Option<(u64, Decoded<T>)>,
    /// How often they have changed. Unlike a version, this cannot be made to repeat.
    changes: u64,
    /// Entries that were delivered, or skipped on purpose. All others before the head are lost.
    accounted: u64,
    /// Where the next payload is expected to start.
    expected: Option<usize>,
    /// The next release word lies beside the one before the last.
    last_tickets: [u32; 2],
}

#[inline]
pub(super) fn descriptor(entry: &Peeked) -> Descriptor {
    Descriptor::from_words(entry.words)
}

impl<T> Queue<T> {
    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        self.connection.channel.ring()
    }
}

impl<T: Message> Queue<T> {
    pub fn new(
        connection: Arc<Connection>,
        board: HostMemory,
        parcels: Option<Arc<Parcels>>,
        welcome: Welcome,
    ) -> Self {
        Self {
            connection,
            imports: Vec::new(),
            serials: Vec::new(),
            board,
            parcels,
            publisher_id: welcome.id,
            notes: bytemuck::zeroed_box(),
            lossy: welcome.lossy,
            decoded: None,
            changes: 0,
            accounted: 0,
            expected: None,
            last_tickets: [0; 2],
        }
    }

    pub fn lost(&self) -> u64 {
        self.ring().head().saturating_sub(self.accounted)
    }

    /// What is lost if the queue is given up now.
    pub fn lost_with_queued(&self) -> u64 {
        self.lost().saturating_add(self.queued().count() as u64)
    }

    /// The oldest entry, if it is ready and its slab is known. Anything else takes [`front`](Self::front).
    #[inline(always)]
    pub fn plain_front(&self) -> Option<Front> {
        let Some(entry) = self.ring().peek() else {
            // While we keep the payload's line fresh, it arrives together with the entry's and not after it.
            if let Some(address) = self.expected {
                prefetch(address);
            }
            prefetch_for_write(self.ring().address_of_release(self.last_tickets[0]));
            return Some(Front::Empty);
        };
        (!descriptor(&entry).has(Descriptor::IN_FLIGHT)
            && self.find_import(descriptor(&entry).slab).is_some())
        .then(|| Front::of(&entry))
    }

    /// Whether the entry at `position` refers to a slab that is not known, and if so, its descriptor.
    pub fn lacks_slab(&self, position: u64) -> Option<Descriptor> {
        let descriptor = descriptor(&self.ring().peek_at(position)?);
        (!descriptor.has(Descriptor::COPY_REFUSED) && self.import(descriptor.slab).is_none())
            .then_some(descriptor)
    }

    /// Discards what is cancelled or superseded. If the publisher is `gone`, that includes what is unfinished.
    pub fn front(&mut self, gone: bool) -> Front {
        // Bounded, since a broken publisher could supply entries forever.
        for _ in 0..self.ring().entries.len() {
            let Some(entry) = self.ring().peek() else { return Front::Empty };
            match descriptor(&entry).readiness(&self.board) {
                Readiness::Unfinished if !gone => return Front::Unfinished,
                Readiness::Ready if !self.is_superseded(entry.position) => return Front::of(&entry),
                _ => _ = self.discard(&entry),
            }
        }
        Front::Unfinished
    }

    /// Whether `depth` newer messages are ready. The publisher evicts for them only when it next looks.
    fn is_superseded(&self, position: u64) -> bool {
        let depth = u64::from(self.connection.ledger.options.depth());
        self.lossy
            && (1..=depth).rev().all(|ahead| {
                let newer = self.ring().peek_at(position.wrapping_add(ahead));
                newer.is_some_and(|newer| descriptor(&newer).readiness(&self.board) == Readiness::Ready)
            })
    }

    #[inline]
    fn claim(&self, position: u64) -> bool {
        let ring = self.ring();
        ring.claim(position) && {
            ring.unblock().map(futex_wake);
            true
        }
    }

    #[inline]
    fn take_parcel(&self, receipt: Receipt) -> Option<Parcel> {
        self.parcels.as_ref()?.replace(receipt.ticket, None)
    }

    /// Releases a claimed entry that the user will not see.
    fn give_back(&self, receipt: Receipt) {
        handoff::discard(self.take_parcel(receipt));
        self.ring().release(receipt);
    }

    /// Returns false if the publisher has evicted it first.
    fn discard(&self, entry: &Peeked) -> bool {
        self.claim(entry.position) && {
            self.give_back(entry.receipt);
            true
        }
    }

    /// Like a discard, but it does not count as a loss.
    pub fn skip(&mut self, position: u64) -> bool {
        let skipped = self.ring().peek_at(position).is_some_and(|entry| self.discard(&entry));
        self.accounted += u64::from(skipped);
        skipped
    }

    #[inline]
    fn find_import(&self, serial: u32) -> Option<usize> {
        self.serials.iter().position(|&known| known == serial)
    }

    fn import(&self, serial: u32) -> Option<&Arc<Import>> {
        self.find_import(serial).map(|index| &self.imports[index])
    }

    pub fn has_import(&self, import: &Arc<Import>) -> bool {
        self.imports.iter().any(|known| Arc::ptr_eq(known, import))
    }

    pub fn add_import(&mut self, import: Arc<Import>) {
        self.serials.push(import.serial);
        self.imports.push(import);
    }

    pub fn retain_imports(&mut self, wanted: impl Fn(u32) -> bool) {
        self.imports.retain(|import| wanted(import.serial));
        self.serials.retain(|&serial| wanted(serial));
    }

    pub fn queued(&self) -> impl Iterator<Item = Peeked> {
        let (ring, head) = (self.ring(), self.ring().head());
        (0..ring.entries.len() as u64).map_while(move |ahead| ring.peek_at(head.wrapping_add(ahead)))
    }

    /// Lets go of the slabs that no queued entry needs, once no more entries will come.
    pub fn drop_unused_imports(&mut self) {
        let needed: HashSet<_> = self.queued().map(|entry| descriptor(&entry).slab).collect();
        self.retain_imports(|serial| needed.contains(&serial));
    }

    /// Claims and checks a ready entry. `None` means that it was evicted first. After an error it counts as lost.
    #[inline(always)]
    pub fn take(&mut self, position: u64) -> Result<Option<Taken>> {
        let Some(entry) = self.ring().peek_at(position) else { return Ok(None) };
        let found = descriptor(&entry);
        let index = self.find_import(found.slab);
        if let Some(import) = index.map(|index| &self.imports[index]) {
            // After a passing shortage, the message is still there for the next try.
            import.ensure_open()?;
            import.prefetch(found.slot);
        }
        let claimed = match self.decoded {
            Some((version, _)) if version == entry.version => self.claim(position),
            _ => self.claim_and_decode(position, entry.version, entry.receipt)?,
        };
        if !claimed {
            return Ok(None);
        }

        // From here on the copy is not torn, but it is still only the publisher's word.
        let receipt = entry.receipt;
        if let (Some(import), Some((_, decoded))) = (index, &self.decoded)
            && let Some(slab) = self.imports[import].slab()
            && u32::from(found.slot) < slab.slots
            && let Some(address) = match found.has(Descriptor::BORROWED) {
                false => (decoded.len <= slab.slot_size).then(|| slab.address(found.slot.into())),
                true => self.borrowed(receipt, decoded.len),
            }
            && (receipt.ticket as usize) < self.ring().released.len()
            && !found.has(Descriptor::COPY_REFUSED)
            && (!T::CARRIES_VALUE
                || self.parcels.as_ref().is_some_and(|all| all.check(receipt.ticket, T::accepts)))
        {
            let next = match found.next_slab {
                0 => Some(import),
                ahead => self.find_import(found.slab.wrapping_add_signed(ahead.into())),
            };
            self.expected = next.and_then(|next| self.imports[next].host_address(found.next_slot));
            self.last_tickets = [self.last_tickets[1], receipt.ticket];
            self.accounted += 1;
            if found.has(Descriptor::COPIED) {
                self.connection.ledger.count_copy();
            }
            return Ok(Some(Taken { descriptor: found, receipt, import, address }));
        }
        self.explain(found.slab, found.slot, found.has(Descriptor::COPY_REFUSED), receipt)
            .map_or(Ok(None), Err)
    }

    /// Where the parcel has a payload of that length. Only a publisher in this process has parcels.
    #[cold]
    fn borrowed(&self, receipt: Receipt, len: usize) -> Option<Address> {
        let (address, room) = self.parcels.as_ref()?.get(receipt.ticket)?.downcast_ref::<Borrowed>()?.place();
        (len <= room).then_some(address)
    }

    /// Makes the message that [`take`](Self::take) has just returned.
    #[inline(always)]
    pub fn receive(
        &self,
        Taken { descriptor, receipt, import, address }: Taken,
        seats: &mut Seats<T>,
    ) -> Received<T> {
        let ((_, decoded), import) =
            (self.decoded.as_ref().expect("`take` has decoded it"), &self.imports[import]);
        let mut received = seats.take(import, || Contents {
            claim: Claim::new(import.clone()),
            header: Header {
                frame_id: decoded.frame_id,
                publisher_id: self.publisher_id,
                ..Header::default()
            },
            message: decoded.message,
            parcel: None,
            changes: self.changes,
        });
        let seat = &mut *received;
        seat.claim.renew(receipt, descriptor.slot.into(), address, decoded.len);
        (seat.header.seq, seat.header.time_meas, seat.header.time_pub) =
            (descriptor.seq, descriptor.time_meas, descriptor.time_pub);
        if seat.changes != self.changes {
            (seat.changes, seat.header.frame_id, seat.message) =
                (self.changes, decoded.frame_id, decoded.message);
        }
        if self.parcels.is_some() {
            seat.parcel = self.take_parcel(receipt);
        }
        received
    }

    /// Claims an entry whose notes have changed.
    #[inline(never)]
    fn claim_and_decode(&mut self, position: u64, version: u64, receipt: Receipt) -> Result<bool> {
        self.notes.read(self.connection.channel.ring().notes(position));
        if !self.claim(position) {
            return Ok(false);
        }
        let decoded = self.notes.decode(self.connection.message_type.name());
        let decoded =
            decoded.map_err(|error| self.reject(receipt, Error::Corrupt(printable(&error.to_string()))))?;
        (self.decoded, self.changes) = (Some((version, decoded)), self.changes + 1);
        Ok(true)
    }

    /// Rejects a claimed entry that has no usable payload. `None` is for a loss that is nobody's fault.
    #[cold]
    fn explain(&self, slab: u32, slot: u16, copy_refused: bool, receipt: Receipt) -> Option<Error> {
        const INVALID_HANDLE: u32 = 400;
        let error = match self.import(slab).and_then(|import| import.open().err()) {
            _ if copy_refused => self
                .connection
                .ledger
                .copy_refused("reading a device payload that this subscriber cannot open"),
            Some(error) => error,
            None => {
                let len = self.decoded.as_ref().map_or(0, |(_, decoded)| decoded.len);
                Error::Corrupt(format!(
                    "a descriptor for {len} bytes in slot {slot} of slab {slab} points outside it"
                ))
            }
        };
        // That is how `ipc` memory fails whose owner was killed before it could be opened.
        Some(self.reject(receipt, error))
            .filter(|error| !matches!(error, Error::Cuda { code: INVALID_HANDLE, .. }))
    }

    #[cold]
    fn reject(&self, receipt: Receipt, error: Error) -> Error {
        tracing::warn!("a message on {} is lost: {error}", self.connection.ledger.address);
        self.give_back(receipt);
        error
    }
}
