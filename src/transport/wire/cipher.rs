//! `key=`: XChaCha20-Poly1305 over a message's byte form. docs/networks.md says what that protects.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305, XNonce};

use super::Letter;
use crate::error::{Error, Result, invalid};
use crate::message::msgs::containers::Sealed;
use crate::message::{CdrReader, CdrWriter, Encoded, MessageType, Struct};
use crate::os::clock::unix_ns;
use crate::os::random_bytes;
use crate::transport::Address;

const TAG: usize = 16;
/// How far a publisher's clock may be behind a subscriber's.
const SKEW_NS: i64 = 30_000_000_000;

/// A new random key, as the text of a file for `key=`.
pub fn generate_key() -> Result<String> {
    Ok(hex::encode(random_bytes::<32>()?) + "\n")
}

pub(crate) fn sealed_type() -> MessageType {
    Sealed::schema().into()
}

/// One endpoint's use of a key.
pub(crate) struct Cipher {
    aead: XChaCha20Poly1305,
    /// The domain and the topic.
    place: Vec<u8>,
    sealed_type: MessageType,
    /// With the counter, it makes a nonce that no other message has.
    stream: [u8; 16],
    counter: u64,
    started: i64,
    /// The last counter of each stream that has been opened.
    seen: HashMap<[u8; 16], u64>,
}

impl Cipher {
    pub fn new(file: &Path, address: &Address) -> Result<Self> {
        let (mut text, mut key) = (Vec::new(), [0; 32]);
        let read = std::fs::File::open(file).and_then(|file| file.take(1024).read_to_end(&mut text));
        read.map_err(|cause| Error::os(format!("read the key {file:?}"), cause))?;
        hex::decode_to_slice(
            text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii(),
            &mut key,
        )
        .map_err(|_| {
            invalid!("{file:?} is no key, which is 64 hex digits in UTF-8; make one with `zerolane keygen`")
        })?;
        Ok(Self {
            aead: XChaCha20Poly1305::new(&key.into()),
            place: [&address.domain.to_le_bytes(), address.topic.as_bytes()].concat(),
            sealed_type: sealed_type(),
            stream: random_bytes()?,
            counter: 0,
            started: unix_ns(),
            seen: HashMap::new(),
        })
    }

    /// The nonce, and what is authenticated beside the text.
    fn context(&self, &Sealed { stream, counter, time, .. }: &Sealed) -> (XNonce, Vec<u8>) {
        let mut nonce = [0; 24];
        nonce.copy_from_slice(&[&stream[..], &counter.to_le_bytes()].concat());
        (nonce.into(), [&time.to_le_bytes(), &self.place[..]].concat())
    }

    pub fn seal(&mut self, letter: &Letter) -> Result<Letter> {
        self.counter += 1;
        let sealed = Sealed { stream: self.stream, counter: self.counter, time: unix_ns(), data: Vec::new() };
        let (head, payload, definition) = (letter.head()?, letter.payload(), letter.definition());
        let (before, _) = CdrWriter::around(&sealed, head.len() + payload.len() + definition.len() + TAG)?;
        let mut cdr = [&before, &head, &*payload, definition, &[0; TAG]].concat();
        let ((nonce, bound), len) = (self.context(&sealed), cdr.len());
        let (text, tag) = cdr[before.len()..].split_at_mut(len - before.len() - TAG);
        let made = self.aead.encrypt_inout_detached(&nonce, &bound, text.into());
        tag.copy_from_slice(&made.map_err(|_| invalid!("the message is too long to encrypt"))?);
        Ok(Letter::new(self.sealed_type.clone(), Encoded { len }.into(), Arc::new(cdr), 0..len))
    }

    pub fn open(&mut self, letter: &Letter) -> Result<Letter> {
        let forged = || {
            invalid!(
                "a message was not encrypted with this key for this topic and domain, or has been changed"
            )
        };
        let cdr = letter.payload();
        let (sealed, data) = CdrReader::around::<Sealed>(&cdr).map_err(|_| forged())?;
        let (text, tag) = data.split_last_chunk::<TAG>().ok_or_else(forged)?;
        let ((nonce, bound), mut text) = (self.context(&sealed), text.to_vec());
        self.aead
            .decrypt_inout_detached(&nonce, &bound, text.as_mut_slice().into(), tag.into())
            .map_err(|_| forged())?;
        match self.seen.get(&sealed.stream) {
            Some(&last) if sealed.counter <= last => {
                return Err(invalid!("an encrypted message has been replayed"));
            }
            None if sealed.time < self.started - SKEW_NS => {
                let seconds = self.started.abs_diff(sealed.time) / 1_000_000_000;
                return Err(invalid!(
                    "an encrypted message is {seconds} s older than this subscriber: it is a replay, or the clocks differ"
                ));
            }
            _ => self.seen.insert(sealed.stream, sealed.counter),
        };
        let len = text.len();
        Letter::from_byte_form(Arc::new(text), 0..len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_another_domain_or_from_before_the_subscriber_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, generate_key().unwrap()).unwrap();
        let address = |domain| Address { scheme: crate::Scheme::Shm, domain, topic: "topic".into() };
        let cipher = || Cipher::new(file.path(), &address(0)).unwrap();
        let letter = Letter::new("RawData".into(), crate::RawData::new(1).into(), Arc::new(vec![7]), 0..1);
        let sealed = cipher().seal(&letter).unwrap();
        assert_eq!(*cipher().open(&sealed).unwrap().payload(), [7]);
        assert!(Cipher::new(file.path(), &address(1)).unwrap().open(&sealed).is_err());
        let mut later = Cipher { started: unix_ns() + 2 * SKEW_NS, ..cipher() };
        assert!(later.open(&sealed).is_err_and(|error| error.to_string().contains("60 s older")));
    }
}
