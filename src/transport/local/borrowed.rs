//! Another library's memory, which stands in for a slot within one process.

#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::pool::Address;
use crate::transport::wire::Letter;

/// It travels as its message's parcel.
pub(crate) struct Borrowed {
    bytes: NonNull<[u8]>,
    pub(super) writable: bool,
    owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the pointer is used as a slot's is: written by one lease, and only read after that.
unsafe impl Send for Borrowed {}
// SAFETY: as for `Send`.
unsafe impl Sync for Borrowed {}

#[cfg_attr(not(any(feature = "iceoryx2", feature = "zenoh")), expect(dead_code, reason = "only those lend"))]
impl Borrowed {
    /// # Safety
    ///
    /// `bytes` have to be initialised and ours alone, until the message has been read for the last time or `owner` is dropped.
    pub unsafe fn new(bytes: NonNull<[u8]>, owner: impl Any + Send + Sync) -> Self {
        Self { bytes, writable: true, owner: Box::new(owner) }
    }

    pub fn owner<O: Any>(&self) -> Option<&O> {
        self.owner.downcast_ref()
    }
}

impl Borrowed {
    /// A letter's payload, if it may be kept, and lies in one piece that is aligned for any number.
    pub fn of(letter: &Letter) -> Option<Self> {
        match *letter.pieces() {
            [whole] if letter.lent && whole.as_ptr().addr().is_multiple_of(8) => {
                Some(Self { bytes: whole.into(), writable: false, owner: Box::new(Arc::clone(&letter.body)) })
            }
            _ => None,
        }
    }

    pub(super) fn place(&self) -> (Address, usize) {
        (Address::Host(self.bytes.cast()), self.bytes.len())
    }
}
