//! What a subscriber shares with its samples, which may outlive it: counters, and memory for uploads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use crate::cuda::Gpu;
use crate::error::{Error, Result};
use crate::message::MessageType;
use crate::os::lock;
use crate::pool::{Kind, Pool, Slab, SlotId};
use crate::transport::{Address, Options};

/// The tag of a release that has no upload to free.
pub(super) const NO_UPLOAD: u64 = u64::MAX;

pub(super) struct Ledger {
    pub address: Address,
    pub options: Options,
    /// `None` takes any type.
    pub message_type: Option<MessageType>,
    /// Samples that are kept, but whose seats the subscriber has let go of.
    orphans: AtomicU64,
    /// Samples that are dropped, but whose GPU work has not ended.
    draining: AtomicU64,
    copies: AtomicU64,
    uploads: Mutex<Pool>,
}

impl Ledger {
    pub fn new(address: &Address, options: &Options, message_type: Option<MessageType>) -> Self {
        Self {
            address: address.clone(),
            options: options.clone(),
            message_type,
            orphans: AtomicU64::new(0),
            draining: AtomicU64::new(0),
            copies: AtomicU64::new(0),
            uploads: Mutex::default(),
        }
    }

    #[inline]
    pub fn orphans(&self) -> usize {
        // Pairs with the decrement, so that the publisher sees a release before the claim that it made room for.
        self.orphans.load(Acquire) as usize
    }

    /// A sample is counted here before it leaves its seat or the orphans, so reading this last misses none.
    #[inline]
    pub fn draining(&self) -> usize {
        // As in `orphans`.
        self.draining.load(Acquire) as usize
    }

    pub fn orphan_begins(&self) {
        self.orphans.fetch_add(1, Relaxed);
    }

    pub fn orphan_ended(&self) {
        self.orphans.fetch_sub(1, Release);
    }

    pub fn free_upload(&self, tag: u64) {
        if tag != NO_UPLOAD {
            lock(&self.uploads).release(SlotId { slab: (tag >> 32) as u32, slot: tag as u32 });
        }
    }

    pub fn start_draining(&self) {
        self.draining.fetch_add(1, Relaxed);
    }

    pub fn drained(&self, tag: u64) {
        self.free_upload(tag);
        self.draining.fetch_sub(1, Release);
    }

    pub fn copies(&self) -> u64 {
        self.copies.load(Relaxed)
    }

    pub fn count_copy(&self) {
        self.copies.fetch_add(1, Relaxed);
    }

    pub fn copy_refused(&self, what: &'static str) -> Error {
        Error::CopyRefused { topic: self.address.topic.clone(), what }
    }

    /// Returns device memory for `len` bytes, and the tag that frees it.
    pub fn upload_slot(&self, gpu: &'static Gpu, len: usize) -> Result<(u64, u64)> {
        let kind = Kind::Device(gpu, None);
        let mut reaped = false;
        let mut uploads = lock(&self.uploads);
        loop {
            if let Some(id) = uploads.take(kind, len) {
                let slab: &Arc<Slab> = uploads.slab(id);
                return Ok((slab.address(id.slot).number(), u64::from(id.slab) << 32 | u64::from(id.slot)));
            }
            if !std::mem::replace(&mut reaped, true) {
                drop(uploads);
                crate::cuda::fence::reap();
                uploads = lock(&self.uploads);
                continue;
            }
            uploads.sweep();
            let plan = uploads.plan(kind, len).expect("this pool has no cap");
            let made = plan.create();
            uploads.stock(plan, made)?;
        }
    }
}
