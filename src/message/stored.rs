//! Messages with their payloads on the host, wherever those lie: borrowed, being edited, or owned.

use std::ops::Deref;

use super::{Header, Message};
use crate::error::{Error, Result, invalid};

/// A checked message and its borrowed payload. It dereferences to the message, and has each container's ways of reading.
///
/// It comes from [`Sample::read`](crate::Sample::read), [`Owned::read`], a buffer of yours, or a byte form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View<'a, T> {
    /// Publishing keeps its frame id and capture time, unless those are empty and 0.
    pub header: Header,
    message: T,
    bytes: &'a [u8],
}

impl<'a, T: Message> View<'a, T> {
    /// Views a buffer that you already have.
    pub fn new<E: bytemuck::NoUninit>(message: T, payload: &'a [E]) -> Result<Self> {
        let bytes: &[u8] = bytemuck::cast_slice(payload);
        check_len(message.extent()?, bytes.len()).map(|()| Self::checked(Header::default(), message, bytes))
    }

    pub(crate) fn checked(header: Header, message: T, bytes: &'a [u8]) -> Self {
        Self { header, message, bytes }
    }

    /// The payload.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The same payload and header under another description, such as the container within an `AnyMessage`.
    pub fn with<U: Message>(&self, message: U) -> Result<View<'a, U>> {
        Ok(View { header: self.header, ..View::new(message, self.bytes)? })
    }

    /// A deep copy.
    pub fn copy(&self) -> Result<Owned<T>> {
        let mut owned = Owned { header: self.header, ..Owned::new(self.message)? };
        owned.edit().bytes_mut().copy_from_slice(self.bytes);
        Ok(owned)
    }

    /// The payload as elements. It has to be aligned for them, as loans, samples and owned messages are.
    pub(super) fn cast<E: bytemuck::Pod>(&self, range: std::ops::Range<usize>) -> Result<&'a [E]> {
        if range.is_empty() {
            Ok(&[])
        } else {
            bytemuck::try_cast_slice(&self.bytes[range]).map_err(miscast::<E>)
        }
    }
}

pub(crate) fn check_len(described: usize, given: usize) -> Result<()> {
    if described == given {
        Ok(())
    } else {
        Err(invalid!("the message describes {described} bytes, but the buffer has {given}"))
    }
}

fn miscast<E>(cause: bytemuck::PodCastError) -> Error {
    invalid!("the payload cannot be viewed as {}: {cause}", std::any::type_name::<E>())
}

/// Write access to a message and its payload, with each container's ways of writing. It dereferences to the message.
///
/// It comes from [`Loan::edit`](crate::Loan::edit) or [`Owned::edit`].
#[derive(Debug)]
pub struct Editor<'a, T> {
    message: &'a mut T,
    len: &'a mut usize,
    /// As long as the message can grow.
    pub(super) room: &'a mut [u8],
}

impl<'a, T: Message> Editor<'a, T> {
    /// `len` is the message's extent, and `room` at least its room.
    pub(crate) fn new(message: &'a mut T, len: &'a mut usize, room: &'a mut [u8]) -> Self {
        Self { message, len, room }
    }

    /// The payload.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.room[..*self.len]
    }

    /// What has been written so far.
    pub fn read(&self) -> View<'_, T> {
        View::checked(Header::default(), *self.message, &self.room[..*self.len])
    }

    /// Edits the payload under another description, such as the container within an `AnyMessage`.
    pub fn edit_as<U: Message + Into<T>, R>(
        &mut self,
        mut message: U,
        edit: impl FnOnce(&mut Editor<'_, U>) -> R,
    ) -> Result<R> {
        self.set_message(message.into())?;
        let (outcome, edited) = {
            let mut len = *self.len;
            (edit(&mut Editor::new(&mut message, &mut len, self.room)), message)
        };
        self.set_message(edited.into()).map(|()| outcome)
    }

    #[inline]
    pub(super) fn set_message(&mut self, message: T) -> Result<()> {
        let len = message.extent()?;
        if message.room(len) > self.room.len() {
            return Err(invalid!(
                "the message takes {} bytes, but there are only {}",
                message.room(len),
                self.room.len()
            ));
        }
        (*self.message, *self.len) = (message, len);
        Ok(())
    }

    pub(super) fn cast_mut<E: bytemuck::Pod>(&mut self, range: std::ops::Range<usize>) -> Result<&mut [E]> {
        bytemuck::try_cast_slice_mut(&mut self.room[range]).map_err(miscast::<E>)
    }
}

/// A message with a payload of its own, which holds no slot. It dereferences to the message.
#[derive(Clone, Debug)]
pub struct Owned<T> {
    /// Publishing keeps its frame id and capture time, unless those are empty and 0.
    pub header: Header,
    message: T,
    len: usize,
    words: Vec<u128>,
}

impl<T: Message> Owned<T> {
    /// With a payload of zeros.
    pub fn new(message: T) -> Result<Self> {
        let len = message.extent()?;
        let words = bytemuck::allocation::try_zeroed_vec(message.room(len).div_ceil(size_of::<u128>()))
            .map_err(|()| {
                Error::os(format!("allocate {} bytes", message.room(len)), std::io::ErrorKind::OutOfMemory)
            })?;
        Ok(Self { header: Header::default(), message, len, words })
    }

    /// For reading, and for [`Publisher::publish`](crate::Publisher::publish).
    pub fn read(&self) -> View<'_, T> {
        View::checked(self.header, self.message, &bytemuck::cast_slice(&self.words)[..self.len])
    }

    /// For writing.
    pub fn edit(&mut self) -> Editor<'_, T> {
        Editor::new(&mut self.message, &mut self.len, bytemuck::cast_slice_mut(&mut self.words))
    }
}

impl<T> Deref for View<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.message
    }
}

impl<T> Deref for Editor<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.message
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.message
    }
}
