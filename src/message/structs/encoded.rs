//! Structs as messages, whose payload is their CDR.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::cdr::size_of_cdr;
use super::{CdrReader, CdrWriter, Item, Struct};
use crate::error::Result;
use crate::message::msgs::builtin_interfaces::Time;
use crate::message::{
    Editor, FrameId, Message, MessageType, NO_BYTES, View, check_len, limited, read_fields,
};

/// The message type for a [`Struct`], which travels as ROS 2's CDR. Its publisher has `send`, and its samples `decode`.
pub struct Cdr<S>(Encoded, PhantomData<fn() -> S>);

/// A [`Cdr`] of any struct. [`MessageType::schema`] says how to read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Encoded {
    /// The bytes of its CDR.
    pub len: usize,
}

impl Message for Encoded {
    fn declared_type() -> Option<MessageType> {
        None
    }

    fn encode(&self) -> [&[u8]; 2] {
        [bytemuck::bytes_of(self), NO_BYTES]
    }

    fn decode(type_name: &str, bytes: &[u8], _: usize) -> Result<Self> {
        read_fields(type_name, bytes)
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        limited(self.len, "CDR")
    }
}

impl<S: Struct> Cdr<S> {
    /// Describes the CDR of `value`.
    pub fn of(value: &S) -> Result<Self> {
        Ok(Self(Encoded { len: size_of_cdr(|writer| value.write(writer))? }, PhantomData))
    }
}

impl<S: Struct> Message for Cdr<S> {
    fn declared_type() -> Option<MessageType> {
        Some(S::schema().into())
    }

    fn encode(&self) -> [&[u8]; 2] {
        self.0.encode()
    }

    fn decode(type_name: &str, bytes: &[u8], len: usize) -> Result<Self> {
        Encoded::decode(type_name, bytes, len).map(|encoded| Self(encoded, PhantomData))
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        self.0.extent()
    }
}

impl<S: Struct> View<'_, Cdr<S>> {
    /// The struct.
    pub fn decode(&self) -> Result<S> {
        S::from_cdr(self.bytes())
    }
}

impl<S: Struct> Editor<'_, Cdr<S>> {
    /// Writes the value that the message was made [of](Cdr::of).
    pub fn encode(&mut self, value: &S) -> Result<()> {
        check_len(self.0.len, Cdr::of(value)?.0.len)?;
        value.write(&mut CdrWriter::new(Some(self.bytes_mut()), None));
        Ok(())
    }
}

/// The frame id and the time of CDR that starts with a ROS header. One that is too long, or 0, is `None`.
pub(crate) fn stamp_of(cdr: &[u8]) -> Result<(Option<FrameId>, Option<i64>)> {
    let mut reader = CdrReader::new(cdr)?;
    let time = Some(Time::read(&mut reader)?.as_nanos()).filter(|&time| time != 0);
    Ok((FrameId::new(reader.text(usize::MAX)?).ok(), time))
}

impl<S> Clone for Cdr<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Cdr<S> {}

impl<S> std::fmt::Debug for Cdr<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cdr<{}>({} bytes)", std::any::type_name::<S>(), self.0.len)
    }
}
