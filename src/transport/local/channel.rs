//! The shared memory of one publisher-subscriber pair.
//!
//! ```text
//! | Control: 384 B | entries: 64 B each | notes: 2 KiB for each entry | release words: 4 B each |
//! ```

#![allow(unsafe_code)]

use std::slice::from_raw_parts;
use std::sync::Arc;

use super::descriptor::NOTE_WORDS;
use super::ring::{Control, Entry, Receipt, Ring};
use crate::cuda::{Gpu, HostMemory};
use crate::error::Result;
use crate::os::fork::PrivateFd;
use crate::os::memory::Access;

/// How many messages a publisher may have whose GPU work has not ended, before a loan waits.
pub(super) const MAX_IN_FLIGHT: usize = 16;

/// A reader at its `hold` can still claim one entry, to discard it.
pub(super) fn max_claimed(hold: u32) -> usize {
    hold as usize + 1
}

pub(super) struct Channel {
    memory: Arc<HostMemory>,
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Shape {
    entries: usize,
    tickets: usize,
}

impl Shape {
    fn new(depth: u32, hold: u32) -> Self {
        // Unfinished messages come on top of `depth`, and a new one is pushed before an old one is evicted.
        let entries = (depth as usize + MAX_IN_FLIGHT + 1).next_power_of_two();
        // Each half of the release words fills whole pairs of cache lines.
        Self { entries, tickets: (entries + max_claimed(hold)).next_multiple_of(64) }
    }

    #[inline]
    fn notes_at(self) -> usize {
        size_of::<Control>() + self.entries * size_of::<Entry>()
    }

    #[inline]
    fn released_at(self) -> usize {
        self.notes_at() + self.entries * NOTE_WORDS * 8
    }

    fn len(self) -> usize {
        self.released_at() + self.tickets * 4
    }
}

impl Channel {
    pub fn create(depth: u32, hold: u32) -> Result<(Self, Option<Arc<PrivateFd>>)> {
        let shape = Shape::new(depth, hold);
        let mut memory = HostMemory::create("zerolane-channel", shape.len(), Access::Write)?;
        let fd = memory.take_fd();
        Ok((Self { memory: Arc::new(memory), shape }, fd))
    }

    pub fn open(fd: PrivateFd, depth: u32, hold: u32) -> Result<Self> {
        let shape = Shape::new(depth, hold);
        Ok(Self { memory: Arc::new(HostMemory::open(fd, shape.len(), Access::Write)?), shape })
    }

    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        let (start, shape) = (self.memory.start().as_ptr(), self.shape);
        // SAFETY: the mapping is writable, page-aligned and `shape.len()` bytes long, and each part's
        // size keeps the next one aligned. They are all atomics, so any content is valid, and the peer
        // may change it at any time.
        unsafe {
            Ring {
                control: &*start.cast(),
                entries: from_raw_parts(start.add(size_of::<Control>()).cast(), shape.entries),
                notes: from_raw_parts(start.add(shape.notes_at()).cast(), shape.entries * NOTE_WORDS),
                released: from_raw_parts(start.add(shape.released_at()).cast(), shape.tickets),
            }
        }
    }

    /// The memory and the index of a receipt's release word, for a stream to store.
    pub fn release_word(&self, receipt: Receipt) -> (Arc<HostMemory>, usize) {
        assert!((receipt.ticket as usize) < self.shape.tickets);
        (self.memory.clone(), self.shape.released_at() / 4 + receipt.ticket as usize)
    }

    /// Lets `gpu` store the release words.
    pub fn register(&self, gpu: &'static Gpu) -> Result<()> {
        self.memory.register(gpu)
    }
}
