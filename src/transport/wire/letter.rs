//! A message on its way to or from another library, with a payload that stays where that has it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, invalid};
use crate::message::byte_form::{self, Head};
use crate::message::{AnyMessage, Header, MessageType, msgs};
use crate::transport::local::Borrowed;

pub(crate) type Pieces<'a> = SmallVec<[&'a [u8]; 4]>;

/// Bytes that neither move nor change while this lives.
pub(crate) trait Body: Send + Sync {
    fn pieces(&self) -> Pieces<'_>;

    /// What a [`Writer`](super::Writer) has lent, if these bytes lie there.
    #[cfg_attr(
        not(any(feature = "iceoryx2", feature = "zenoh")),
        expect(dead_code, reason = "only those lend")
    )]
    fn borrowed(&self) -> Option<&Borrowed> {
        None
    }
}

impl Body for Vec<u8> {
    fn pieces(&self) -> Pieces<'_> {
        smallvec![&self[..]]
    }
}

#[derive(Clone)]
pub(crate) struct Letter {
    pub message_type: MessageType,
    pub header: Header,
    pub message: AnyMessage,
    pub body: Arc<dyn Body>,
    /// Where in the body the payload lies.
    pub range: Range<usize>,
    /// Whether the header's `seq` is its publisher's. That of a byte form that was never published is not.
    pub numbered: bool,
    pub latched: bool,
    /// Whether a sample may keep the body, instead of a copy.
    pub lent: bool,
}

impl Letter {
    pub fn new(
        message_type: MessageType,
        message: AnyMessage,
        body: Arc<dyn Body>,
        range: Range<usize>,
    ) -> Self {
        let header = Header::default();
        Self { message_type, header, message, body, range, numbered: false, latched: false, lent: false }
    }

    /// Another program's bytes.
    #[cfg(any(feature = "iceoryx2", feature = "zenoh"))]
    pub fn raw(body: Arc<dyn Body>, len: usize) -> Self {
        use crate::message::{Container, RawData};
        Self::new(RawData::NAME.into(), RawData::new(len).into(), body, 0..len)
    }

    /// `definition` is that of a struct, or empty.
    pub fn with_head(
        head: &Head<'_, AnyMessage>,
        definition: &[u8],
        body: Arc<dyn Body>,
        range: Range<usize>,
    ) -> Self {
        let message_type = match (head.message, str::from_utf8(definition)) {
            (AnyMessage::Encoded(_), Ok(text)) if !text.is_empty() => {
                MessageType::defined(head.type_name, text)
            }
            _ => head.type_name.into(),
        };
        Self {
            header: head.header,
            numbered: head.header.publisher_id != 0,
            ..Self::new(message_type, head.message, body, range)
        }
    }

    /// Reads that part of a body in one piece: a byte form, followed by its [`definition`](Self::definition) or by unused room.
    pub fn from_byte_form(body: Arc<dyn Body>, part: Range<usize>) -> Result<Self> {
        let (head, rest) = byte_form::read_head::<AnyMessage>(&body.pieces()[0][part.clone()])?;
        let after =
            rest.get(head.payload_len..).ok_or_else(|| invalid!("a byte form's payload is cut off"))?;
        let start = part.end - rest.len();
        Ok(Self::with_head(&head, after, body.clone(), start..start + head.payload_len))
    }

    /// Reads that part of a body in one piece: CDR of the type `found`.
    #[cfg(any(feature = "dds", feature = "zenoh"))]
    pub fn from_cdr(
        form: crate::message::ros::Form,
        found: &MessageType,
        body: Arc<dyn Body>,
        len: usize,
    ) -> Result<Self> {
        let cdr = &body.pieces()[0][..len];
        let read = form.read(found, cdr)?;
        let (len, start) =
            (read.payload.len(), read.payload.as_ptr().addr().wrapping_sub(cdr.as_ptr().addr()));
        let (body, start): (Arc<dyn Body>, _) = match read.payload {
            Cow::Borrowed(_) if len > 0 => (body.clone(), start),
            payload => (Arc::new(payload.into_owned()), 0),
        };
        Ok(Self {
            header: read.header,
            ..Self::new(read.message_type, read.message, body, start..start + len)
        })
    }

    /// What a reader cannot know by the type's name.
    pub fn definition(&self) -> &[u8] {
        let definition =
            self.message_type.definition().filter(|_| msgs::find(self.message_type.name()).is_none());
        definition.unwrap_or_default().as_bytes()
    }

    pub fn head(&self) -> Result<Vec<u8>> {
        byte_form::head(self.message_type.name(), &self.header, &self.message, self.range.len())
    }

    /// The payload, as it lies.
    pub fn pieces(&self) -> Pieces<'_> {
        let (mut skip, mut left) = (self.range.start, self.range.len());
        let within = self.body.pieces().into_iter().map(|piece| {
            let rest = piece.get(skip..).unwrap_or_default();
            let part = &rest[..left.min(rest.len())];
            (skip, left) = (skip.saturating_sub(piece.len()), left - part.len());
            part
        });
        within.filter(|part| !part.is_empty()).collect()
    }

    pub fn payload(&self) -> Cow<'_, [u8]> {
        match *self.pieces() {
            [whole] => whole.into(),
            ref several => several.concat().into(),
        }
    }
}
