//! A message as bytes, for files and networks. docs/formats.md has the layout, which every later release has to read.

use bytemuck::{Pod, Zeroable};

use super::{FrameId, Header, Message, View};
use crate::error::{Result, invalid};

pub(crate) const MAGIC: [u8; 4] = *b"ZLMS";
const VERSION: u16 = 1;
/// The payload starts at a multiple of this.
const ALIGNMENT: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Start {
    magic: [u8; 4],
    version: u16,
    name_len: u16,
    fields_len: u64,
    payload_len: u64,
    seq: u64,
    publisher_id: u64,
    time_meas: i64,
    time_pub: i64,
    frame_id: FrameId,
}

/// All of a byte form that comes before the payload.
pub(crate) fn head<T: Message>(
    type_name: &str,
    header: &Header,
    message: &T,
    payload_len: usize,
) -> Result<Vec<u8>> {
    let (&Header { frame_id, seq, publisher_id, time_meas, time_pub }, [fixed, rest]) =
        (header, message.encode());
    let name_len =
        u16::try_from(type_name.len()).ok().filter(|_| message.is_of_type(type_name) && !T::CARRIES_VALUE);
    let start = Start {
        magic: MAGIC,
        version: VERSION,
        name_len: name_len.ok_or_else(|| invalid!("this message has no byte form as {type_name}"))?,
        fields_len: (fixed.len() + rest.len()) as u64,
        payload_len: payload_len as u64,
        seq,
        publisher_id,
        time_meas,
        time_pub,
        frame_id,
    };
    let mut head = [bytemuck::bytes_of(&start), type_name.as_bytes(), fixed, rest].concat();
    head.resize(head.len().next_multiple_of(ALIGNMENT), 0);
    Ok(head)
}

/// What comes before the payload, as it was read.
pub(crate) struct Head<'a, T> {
    pub type_name: &'a str,
    pub header: Header,
    pub message: T,
    pub payload_len: usize,
}

/// Checks a head, and returns it with the bytes that follow it.
pub(crate) fn read_head<T: Message>(bytes: &[u8]) -> Result<(Head<'_, T>, &[u8])> {
    let cut_off = || invalid!("the byte form is cut off after {} bytes", bytes.len());
    if !bytes.starts_with(&MAGIC[..MAGIC.len().min(bytes.len())]) {
        return Err(invalid!("these bytes are no zerolane message"));
    }
    let (start, rest) = bytes.split_at_checked(size_of::<Start>()).ok_or_else(cut_off)?;
    let start @ Start { frame_id, seq, publisher_id, time_meas, time_pub, .. } =
        bytemuck::pod_read_unaligned(start);
    if start.version != VERSION {
        return Err(invalid!(
            "the byte form has version {}, and this release reads {VERSION}; install a later one",
            start.version
        ));
    }
    let (name, rest) = rest.split_at_checked(start.name_len.into()).ok_or_else(cut_off)?;
    let (fields, rest) = rest.split_at_checked(start.fields_len as usize).ok_or_else(cut_off)?;
    let rest = bytes.get((bytes.len() - rest.len()).next_multiple_of(ALIGNMENT)..).ok_or_else(cut_off)?;
    let type_name = str::from_utf8(name).map_err(|_| invalid!("the byte form's type name is not UTF-8"))?;
    let payload_len = start.payload_len as usize;
    let message = T::decode(type_name, fields, payload_len)?;
    super::check_len(message.extent()?, payload_len)?;
    let header = Header { frame_id, seq, publisher_id, time_meas, time_pub };
    Ok((Head { type_name, header, message, payload_len }, rest))
}

impl<'a, T: Message> View<'a, T> {
    /// The byte form: the header, the type's name, the container and the payload.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let declared = T::declared_type().ok_or_else(|| invalid!("name the type with to_bytes_as"))?;
        self.to_bytes_as(declared.name())
    }

    /// Like [`to_bytes`](Self::to_bytes), for an [`AnyMessage`](crate::AnyMessage) of that type.
    pub fn to_bytes_as(&self, type_name: &str) -> Result<Vec<u8>> {
        Ok([&head(type_name, &self.header, &**self, self.bytes().len())?, self.bytes()].concat())
    }

    /// Checks a byte form, and views its payload in place. Typed slices need `bytes` to be aligned, as a `Vec`'s are.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        Self::from_bytes_named(bytes).map(|(view, _)| view)
    }

    /// Like [`from_bytes`](Self::from_bytes), and also gives the type's name.
    pub fn from_bytes_named(bytes: &'a [u8]) -> Result<(Self, &'a str)> {
        if let Some(wanted) = T::declared_type() {
            let found = read_head::<super::AnyMessage>(bytes)?.0.type_name;
            if found != wanted.name() {
                return Err(invalid!(
                    "these bytes are a {}, not a {}",
                    super::printable(found),
                    wanted.name()
                ));
            }
        }
        let (Head { type_name, header, message, payload_len }, payload) = read_head(bytes)?;
        if payload.len() != payload_len {
            return Err(invalid!(
                "the byte form's payload has {} bytes instead of {payload_len}",
                payload.len()
            ));
        }
        Ok((Self::checked(header, message, payload), type_name))
    }
}
