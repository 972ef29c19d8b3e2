//! What a ring entry says about its message.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use bytemuck::{Pod, Zeroable};

use super::ring::Words;
use crate::cuda::fence::reached;
use crate::error::{Result, invalid};
use crate::message::{FrameId, MAX_DESCRIPTION, Message};
use crate::os::memory::Mapping;

/// How many ready words a publisher has.
pub(super) const BOARD_WORDS: usize = 4096;

/// The part that changes with every message.
#[derive(Clone, Copy, Default)]
pub(super) struct Descriptor {
    pub seq: u64,
    pub time_meas: i64,
    pub time_pub: i64,
    /// The slab's serial.
    pub slab: u32,
    pub slot: u16,
    /// A guess at where the next message will lie, for prefetching: its slot, and its slab's serial less `slab`.
    pub next_slot: u16,
    pub next_slab: i8,
    pub flags: u8,
    pub ready_word: u16,
    pub ready_value: u32,
}

/// How far a message's payload is.
#[derive(PartialEq)]
pub(super) enum Readiness {
    Unfinished,
    Ready,
    Cancelled,
}

impl Descriptor {
    /// The payload is ready once the ready word has reached the ready value.
    pub const FENCED: u8 = 1;
    /// This message or an earlier one was unfinished when it was queued, so the queue can be over `depth`.
    pub const IN_FLIGHT: u8 = 2;
    /// The payload is a host copy of device memory.
    pub const COPIED: u8 = 4;
    /// There is no payload, since it would have had to be copied.
    pub const COPY_REFUSED: u8 = 8;
    /// The slab's notice may still wait for room in the socket.
    pub const NOTICE_DELAYED: u8 = 16;
    /// The payload is not in the slot, but in the parcel.
    pub const BORROWED: u8 = 32;

    /// Packs the fields in their order, from the low bits up. A cast would go through memory, and stall there.
    #[inline(always)]
    pub fn to_words(self) -> Words {
        let place = u64::from(self.slab) | u64::from(self.slot) << 32 | u64::from(self.next_slot) << 48;
        let state =
            u64::from(self.next_slab as u8) | u64::from(self.flags) << 8 | u64::from(self.ready_word) << 16;
        [
            self.seq,
            self.time_meas as u64,
            self.time_pub as u64,
            place,
            state | u64::from(self.ready_value) << 32,
        ]
    }

    #[inline(always)]
    pub fn from_words([seq, time_meas, time_pub, place, state]: Words) -> Self {
        Self {
            seq,
            time_meas: time_meas as i64,
            time_pub: time_pub as i64,
            slab: place as u32,
            slot: (place >> 32) as u16,
            next_slot: (place >> 48) as u16,
            next_slab: state as i8,
            flags: (state >> 8) as u8,
            ready_word: (state >> 16) as u16,
            ready_value: (state >> 32) as u32,
        }
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn readiness(&self, board: &Mapping) -> Readiness {
        match self.has(Self::FENCED) {
            true => Ready { word: self.ready_word, value: self.ready_value }.readiness(board),
            false => Readiness::Ready,
        }
    }

    pub fn fenced_by(self, ready: Ready) -> Self {
        Self { ready_word: ready.word, ready_value: ready.value, flags: self.flags | Self::FENCED, ..self }
    }
}

/// A word of the board, and the value that says that one piece of work has ended.
///
/// A word's values go up in twos, so a late reader still finds its own reached. The odd value that follows
/// means cancelled, and such a word is not used again.
#[derive(Clone, Copy)]
pub(super) struct Ready {
    pub word: u16,
    pub value: u32,
}

impl Ready {
    pub fn cancelled(self) -> u32 {
        self.value.wrapping_add(1)
    }

    pub fn next(self) -> Self {
        Self { value: self.value.wrapping_add(2), ..self }
    }

    pub fn readiness(self, board: &Mapping) -> Readiness {
        match board.word(self.word.into()).map(|word| word.load(Ordering::Relaxed)) {
            Some(word) if !reached(word, self.value) => Readiness::Unfinished,
            Some(word) if word != self.cancelled() => {
                // Pairs with the barrier ahead of a stream write, or with the Release of a helper thread.
                fence(Ordering::Acquire);
                Readiness::Ready
            }
            _ => Readiness::Cancelled,
        }
    }
}

pub(super) const NOTE_WORDS: usize = size_of::<Notes>() / 8;

/// The part that rarely changes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Notes {
    payload_len: u64,
    metadata_len: u64,
    frame_id: FrameId,
    metadata: [[u8; 16]; MAX_DESCRIPTION / 16],
}

/// [`Notes`] that have been checked.
pub(super) struct Decoded<T> {
    pub frame_id: FrameId,
    pub message: T,
    pub len: usize,
}

impl Notes {
    const FIXED_WORDS: usize = std::mem::offset_of!(Self, metadata) / 8;

    /// Returns whether anything changed.
    #[inline]
    pub fn update(&mut self, frame_id: &FrameId, [fixed, rest]: [&[u8]; 2], payload_len: usize) -> bool {
        let lens = (payload_len as u64, (fixed.len() + rest.len()) as u64);
        let ours = self.metadata.as_flattened_mut()[..lens.1 as usize].split_at_mut(fixed.len());
        if (self.payload_len, self.metadata_len) == lens
            && self.frame_id == *frame_id
            && ours.0 == fixed
            && (rest.is_empty() || ours.1 == rest)
        {
            return false;
        }
        ours.0.copy_from_slice(fixed);
        ours.1.copy_from_slice(rest);
        ((self.payload_len, self.metadata_len), self.frame_id) = (lens, *frame_id);
        true
    }

    pub fn payload_len(&self) -> usize {
        self.payload_len as usize
    }

    #[inline]
    fn used_words(&self) -> usize {
        Self::FIXED_WORDS + (self.metadata_len as usize).min(MAX_DESCRIPTION).div_ceil(8)
    }

    #[inline]
    pub fn words(&self) -> &[u64] {
        &bytemuck::cast_ref::<_, [u64; NOTE_WORDS]>(self)[..self.used_words()]
    }

    /// Copies notes out of shared memory, so that they cannot change between check and use.
    pub fn read(&mut self, shared: &[AtomicU64]) {
        let copy = |notes: &mut Self, words: std::ops::Range<usize>| {
            let ours = &mut bytemuck::cast_mut::<_, [u64; NOTE_WORDS]>(notes)[words.clone()];
            ours.iter_mut()
                .zip(&shared[words])
                .for_each(|(word, shared)| *word = shared.load(Ordering::Relaxed));
        };
        copy(self, 0..Self::FIXED_WORDS);
        copy(self, Self::FIXED_WORDS..self.used_words());
    }

    pub fn decode<T: Message>(&self, type_name: &str) -> Result<Decoded<T>> {
        let metadata = self.metadata.as_flattened().get(..self.metadata_len as usize);
        let metadata = metadata.ok_or_else(|| invalid!("metadata of {} bytes", self.metadata_len))?;
        let message = T::decode(type_name, metadata, self.payload_len())?;
        match message.extent()? {
            len if len == self.payload_len() => Ok(Decoded { frame_id: self.frame_id, message, len }),
            len => {
                Err(invalid!("a {type_name} that reaches {len} bytes in a payload of {}", self.payload_len))
            }
        }
    }
}
