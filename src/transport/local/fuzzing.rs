//! The private parsers, for the targets in `fuzz/`. It is here because most of them are private to `local`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytemuck::Zeroable;

use super::descriptor::{Decoded, Descriptor, NOTE_WORDS, Notes};
use super::notice::{self, Hello, Notice};
use crate::message::ros::{self, Form};
use crate::transport::wire::Letter;
use crate::{AnyMessage, FrameId, Header, MessageType, Qos, Result, View};

/// The longest notice that a peer reads.
pub const MAX_PACKET: usize = notice::MAX_PACKET;

/// A message's type, header, container and payload.
pub type Found = (MessageType, Header, AnyMessage, Vec<u8>);

/// Reads a notice. Returns its `Debug` text and its own encoding.
pub fn notice(packet: &[u8]) -> Result<(String, Vec<u8>)> {
    Notice::decode(packet).map(|notice| (format!("{notice:?}"), notice.encode()))
}

/// What a subscriber of `topic` says when it comes and goes, and last what a watcher says.
pub fn conversation(topic: &str) -> [Vec<u8>; 4] {
    let hello = Hello {
        id: 1,
        process: 2,
        label: "fuzzer".into(),
        domain: 0,
        topic: topic.into(),
        type_name: None,
        type_hash: None,
        qos: Qos::Reliable,
        depth: 1,
        hold: 1,
        period: Some(std::time::Duration::from_millis(1)),
        host_only: false,
        may_copy: true,
        share: None,
    };
    [Notice::Hello(hello), Notice::Connected, Notice::Leave, Notice::Inquire].map(|notice| notice.encode())
}

/// Unpacks a descriptor, and packs it again.
pub fn descriptor(words: [u64; 5]) -> [u64; 5] {
    Descriptor::from_words(words).to_words()
}

/// The notes of a ring entry. `fields` have to fit.
pub fn write_notes(frame_id: &FrameId, fields: &[u8], payload_len: usize) -> Vec<u8> {
    let mut notes = Notes::zeroed();
    notes.update(frame_id, [fields, &[]], payload_len);
    bytemuck::cast_slice(notes.words()).into()
}

/// Reads notes that start with `bytes`. Returns the frame id, the container and the payload's length.
pub fn read_notes(type_name: &str, bytes: &[u8]) -> Result<(FrameId, AnyMessage, usize)> {
    let (mut words, mut notes) = ([0_u64; NOTE_WORDS], Notes::zeroed());
    let len = bytes.len().min(size_of::<Notes>());
    bytemuck::bytes_of_mut(&mut words)[..len].copy_from_slice(&bytes[..len]);
    notes.read(&words.map(AtomicU64::new));
    notes.decode(type_name).map(|Decoded { frame_id, message, len }| (frame_id, message, len))
}

/// Reads the letter that follows `skip` bytes of `body`. Also returns the head and the definition that it goes on with.
pub fn letter(body: &[u8], skip: usize) -> Result<(Found, Result<Vec<u8>>, Vec<u8>)> {
    let letter = Letter::from_byte_form(Arc::new(body.to_vec()), skip..body.len())?;
    let found = (letter.message_type.clone(), letter.header, letter.message, letter.payload().into_owned());
    Ok((found, letter.head(), letter.definition().into()))
}

/// Reads ROS 2's CDR as a subscriber of any type does.
pub fn from_ros(ros_type: &MessageType, cdr: &[u8]) -> Result<Found> {
    let read = Form::reading(ros_type, None).unwrap_or(Form::Itself).read(ros_type, cdr)?;
    Ok((read.message_type, read.header, read.message, read.payload.into_owned()))
}

/// Writes a message in each ROS 2 type that can hold it.
pub fn to_each_ros(ours: &MessageType, view: &View<'_, AnyMessage>) -> Vec<(MessageType, Result<Vec<u8>>)> {
    let write = |form: &Form| form.write(ours.name(), view).map(|parts| parts.in_a_row().concat());
    let forms = Form::all_for(ours.name()).iter().filter(|form| form.fits(view));
    forms.map(|form| (form.ros_type(ours).clone(), write(form))).collect()
}

/// Writes a message as a recording has it: its ROS 2 type, its CDR and its note.
pub fn to_noted(ours: &MessageType, view: &View<'_, AnyMessage>) -> Result<(MessageType, Vec<u8>, Vec<u8>)> {
    let form = Form::exact(ours.name(), view);
    let parts = form.write(ours.name(), view)?;
    Ok((form.ros_type(ours).clone(), parts.in_a_row().concat(), parts.note(ours.name(), &view.header)?))
}

/// Reads CDR by its note.
pub fn from_noted(cdr: &[u8], note: &[u8]) -> Result<Found> {
    let (head, range, _) = ros::read_note(note, cdr.len())?;
    Ok((head.type_name.into(), head.header, head.message, cdr[range].into()))
}
