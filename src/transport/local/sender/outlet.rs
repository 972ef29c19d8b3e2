//! The publisher's side of one connection.

use std::sync::Arc;
use std::time::Instant;

use rustix::fs::{FileType, OFlags, fcntl_setfl, fstat};

use crate::cuda::{Gpu, Method, Share};
use crate::error::{Error, OsContext, Result};
use crate::message::printable;
use crate::os::bell;
use crate::os::cache::prefetch_for_write;
use crate::os::fork::PrivateFd;
use crate::pool::{Memory, Pool, Slab, SlotId};
use crate::transport::local::channel::{Channel, max_claimed};
use crate::transport::local::descriptor::Descriptor;
use crate::transport::local::handoff::{self, Parcel, Parcels};
use crate::transport::local::link::Link;
use crate::transport::local::notice::{Export, Hello, Notice, Origin, SlabNotice};
use crate::transport::local::ring::{Producer, Violation};
use crate::transport::local::{SILENT_PEER, deadline_after};
use crate::transport::{Options, Pace, Qos};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Not sent messages until it has answered the offers.
    Negotiating,
    Active,
    /// Not sent messages any more, but it may still hold some.
    Left,
}

/// What an entry holds.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub slot: SlotId,
    pub seq: u64,
    pub since: i64,
}

/// How a payload gets to the subscriber.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Direct,
    HostCopy,
    Refused,
}

/// A device slab that the subscriber may have open, and that therefore must not be freed.
pub(super) struct Lent {
    pub serial: u32,
    pub mapped: bool,
    _slab: Arc<Slab>,
}

pub(super) struct Outlet {
    pub link: Arc<Link>,
    pub channel: Arc<Channel>,
    pub producer: Producer<Held>,
    pub phase: Phase,
    pub depth: usize,
    /// Whether a full queue evicts instead of blocking.
    pub lossy: bool,
    pub pace: Option<Pace>,
    /// Set for a gateway's subscriber while nobody listens there.
    pub muted: bool,
    /// `None` until a subscriber that was stopped has said hello.
    rope: Option<PrivateFd>,
    /// The serial that was announced for each slab index.
    announced: Vec<u32>,
    pub notice_delayed: bool,
    pub parcels: Option<Arc<Parcels>>,
    /// Set once the subscriber has broken the protocol. The outlet is then to be removed.
    pub violation: Option<Violation>,

    pub id: u64,
    pub label: String,
    pub same_process: bool,
    pub host_only: bool,
    pub share: Option<Share>,
    may_copy: bool,
    /// The methods that it accepts, for each GPU that it has answered for.
    pub accepted: Vec<(&'static Gpu, Vec<Method>)>,
    pub lent: Vec<Lent>,
    /// Whether it has said `Connected`.
    pub connected: bool,
    /// Until when an answer or `Connected` is waited for.
    pub deadline: Instant,
}

/// The eventfd that came with a hello.
pub(super) fn check_rope(fds: Vec<PrivateFd>) -> Result<PrivateFd> {
    let rope = fds.into_iter().next().ok_or_else(|| Error::Corrupt("a hello without an eventfd".into()))?;
    // A write to a pipe or a socket could raise SIGPIPE.
    let kind = FileType::from_raw_mode(fstat(&rope).or_cannot("take a subscriber's eventfd")?.st_mode);
    if matches!(kind, FileType::Fifo | FileType::Socket | FileType::CharacterDevice) {
        return Err(Error::Corrupt("a hello whose bell is no eventfd".into()));
    }
    fcntl_setfl(&rope, OFlags::NONBLOCK).or_cannot("take a subscriber's eventfd")?;
    Ok(rope)
}

impl Outlet {
    /// Also returns the channel's descriptor.
    pub fn new(
        link: Arc<Link>,
        hello: Hello,
        rope: Option<PrivateFd>,
        options: &Options,
    ) -> Result<(Self, Option<Arc<PrivateFd>>)> {
        let counts = 1..=Options::MAX_COUNT;
        if !counts.contains(&hello.depth) || !counts.contains(&hello.hold) {
            return Err(Error::Corrupt(format!(
                "a hello with depth {} and hold {}",
                hello.depth, hello.hold
            )));
        }
        let (channel, fd) = Channel::create(hello.depth, hello.hold)?;
        let outlet = Self {
            link,
            producer: Producer::new(channel.ring(), max_claimed(hello.hold)),
            channel: Arc::new(channel),
            phase: Phase::Negotiating,
            depth: hello.depth as usize,
            lossy: hello.qos == Qos::Sensor || options.qos == Qos::Sensor,
            pace: hello.period.map(Pace::new),
            muted: false,
            rope,
            announced: Vec::new(),
            notice_delayed: false,
            parcels: None,
            violation: None,
            id: hello.id,
            label: printable(&hello.label),
            same_process: hello.process == handoff::process_id()?,
            host_only: hello.host_only,
            share: hello.share,
            may_copy: hello.may_copy && options.may_copy,
            accepted: Vec::new(),
            lent: Vec::new(),
            connected: false,
            deadline: deadline_after(SILENT_PEER),
        };
        Ok((outlet, fd))
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.phase == Phase::Active
    }

    /// Whether a message published at `now` is for this subscriber.
    #[inline]
    pub fn wants(&self, now: i64) -> bool {
        self.is_active() && !self.muted && self.pace.as_ref().is_none_or(|pace| pace.admits(now))
    }

    /// `None` until it has answered for this GPU.
    pub fn methods(&self, gpu: &Gpu) -> Option<&[Method]> {
        self.accepted.iter().find(|(known, _)| *known == gpu).map(|(_, methods)| methods.as_slice())
    }

    fn can_open(&self, gpu: &Gpu, method: Option<Method>) -> bool {
        self.methods(gpu).zip(method).is_some_and(|(methods, method)| methods.contains(&method))
    }

    #[inline]
    pub fn route(&self, slab: &Slab) -> Route {
        match slab.device() {
            None => Route::Direct,
            Some(device) if self.can_open(device.gpu, device.method) => Route::Direct,
            // It is host memory all along.
            Some(_) if slab.share() == Some(Share::Pinned) => Route::Direct,
            Some(_) if self.may_copy => Route::HostCopy,
            Some(_) => Route::Refused,
        }
    }

    /// How many queued messages come before the first unfinished one. Only those count against `depth`.
    #[inline]
    pub fn ready_len(&self, first_unfinished: Option<u64>) -> usize {
        let queued = self.producer.queued();
        first_unfinished.map_or(queued.len(), |first| queued.partition_point(|sent| sent.token.seq < first))
    }

    #[inline]
    pub fn collect_in_order(&mut self, pool: &mut Pool, spare: usize) {
        self.producer.collect_in_order(self.channel.ring(), spare, |held| pool.release(held.slot));
    }

    pub fn collect(&mut self, pool: &mut Pool) {
        if self.producer.queued().is_empty() && self.producer.claimed().is_empty() {
            return;
        }
        if let Err(violation) = self.producer.collect(self.channel.ring(), |held| pool.release(held.slot)) {
            self.condemn(violation, pool);
        }
    }

    /// Tries to take back the oldest queued message, and returns whether it did. Either way, the queue shrinks.
    pub fn evict(&mut self, pool: &mut Pool, litter: &mut Vec<Parcel>) -> bool {
        match self.producer.evict(self.channel.ring()) {
            Ok(Some(sent)) => {
                pool.release(sent.token.slot);
                litter.extend(
                    self.parcels.as_ref().and_then(|parcels| parcels.replace(sent.receipt.ticket, None)),
                );
                return true;
            }
            Ok(None) => {}
            Err(violation) => self.condemn(violation, pool),
        }
        false
    }

    #[cold]
    fn condemn(&mut self, violation: Violation, pool: &mut Pool) {
        if self.violation.replace(violation).is_none() {
            self.forget(pool);
            // The socket thread removes it.
            self.link.retry_later();
        }
    }

    /// Frees all that the subscriber held, and stops a publisher from waiting for it.
    pub fn forget(&mut self, pool: &mut Pool) {
        self.phase = Phase::Left;
        self.producer.drain().for_each(|held| pool.release(held.slot));
        self.unblock();
    }

    pub fn unblock(&self) {
        self.channel.ring().unblock().map(bell::futex_wake);
    }

    /// Queues a message, for which there has to be room. Follow it with `wake_fence` and [`wake`](Self::wake).
    #[inline(always)]
    pub fn push(
        &mut self,
        pool: &mut Pool,
        (slot, seq): (SlotId, u64),
        mut descriptor: Descriptor,
        (version, notes): (u64, &[u64]),
        parcel: Option<Parcel>,
    ) {
        (descriptor.slab, descriptor.slot) = (pool.serial(slot), slot.slot as u16);
        // With no slot free, the next is the one that comes back first.
        let oldest = || self.producer.queued().front().map_or(slot, |sent| sent.token.slot);
        let next = pool.upcoming(slot, 0).unwrap_or_else(oldest);
        descriptor.next_slot = next.slot as u16;
        descriptor.next_slab = pool.serial(next).wrapping_sub(descriptor.slab) as i8;
        if self.announced.get(slot.slab as usize) != Some(&descriptor.slab)
            && !descriptor.has(Descriptor::COPY_REFUSED)
        {
            self.announce(slot.slab as usize, descriptor.slab, pool.slab(slot));
        }
        if self.notice_delayed {
            descriptor.flags |= Descriptor::NOTICE_DELAYED;
        }
        if let Some((parcels, receipt)) = self.parcels.as_ref().zip(self.producer.next_receipt()) {
            parcels.replace(receipt.ticket, parcel);
        }
        if let Some(pace) = &mut self.pace {
            pace.take(descriptor.time_pub);
        }
        let held = Held { slot, seq, since: descriptor.time_pub };
        self.producer.push(self.channel.ring(), descriptor.to_words(), version, notes, held);
        pool.hold(slot);
    }

    /// Starts to fetch the cache line of an entry that is `ahead` of the next one.
    #[inline]
    pub fn prefetch_entry(&self, ahead: u64) {
        prefetch_for_write(self.entry_address(ahead));
    }

    #[inline]
    pub fn entry_address(&self, ahead: u64) -> usize {
        self.channel.ring().address_of(self.producer.tail() + ahead)
    }

    #[inline]
    pub fn wake(&self) {
        if let Some(rope) = self.rope.as_ref().filter(|_| self.channel.ring().disarm()) {
            bell::ring(rope);
        }
    }

    /// Takes the rope of a subscriber that was connected without it, and may have fallen asleep since.
    pub fn tie(&mut self, rope: PrivateFd) {
        bell::ring(self.rope.insert(rope));
    }

    #[cold]
    fn announce(&mut self, index: usize, serial: u32, slab: &Arc<Slab>) {
        let (origin, fd) = match &slab.memory {
            Memory::Host(host) => (Origin::Host, host.fd()),
            Memory::Device(device) => {
                match Export::of(device).filter(|_| self.can_open(device.gpu, device.method)) {
                    None => (Origin::Host, device.fd()),
                    Some(_) if self.same_process => (Origin::Local(handoff::offer(slab)), None),
                    Some(export) => (Origin::Device(device.gpu.uuid, export), device.fd()),
                }
            }
        };
        if !matches!(origin, Origin::Host) {
            // A descriptor in the socket keeps its memory alive, so it is as good as mapped.
            self.lent.push(Lent { serial, mapped: fd.is_some(), _slab: slab.clone() });
        }
        let notice = SlabNotice { serial, slot_size: slab.slot_size, slots: slab.slots, origin };
        self.link.send_with(Notice::Slab(notice), fd.cloned());
        self.notice_delayed = self.link.has_unsent();
        self.announced.resize(self.announced.len().max(index + 1), 0);
        self.announced[index] = serial;
    }

    /// Says that the slab with this serial will not be used again.
    pub fn retire(&mut self, serial: u32) {
        if !self.announced.contains(&serial) {
            return;
        }
        if self.link.recall_slab(serial) {
            self.lent.retain(|lent| lent.serial != serial);
        } else if self.phase != Phase::Left {
            self.link.send(Notice::Retire(serial));
        }
    }
}
