//! Short text of fixed size.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::error::{Result, invalid};

/// Up to `N` bytes of UTF-8, stored in place and padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    /// Stores `text`. Text that does not fit is an error; it is never cut.
    pub fn new(text: &str) -> Result<Self> {
        if text.contains('\0') {
            return Err(invalid!("{text:?} contains a NUL character"));
        }
        let mut bytes = [0; N];
        bytes
            .get_mut(..text.len())
            .ok_or_else(|| invalid!("{text:?} is too long: it has {} bytes, and {N} fit", text.len()))?
            .copy_from_slice(text.as_bytes());
        Ok(Self(bytes))
    }

    /// As much of `text` as fits, for a label that only informs.
    #[cfg(feature = "onnx")]
    pub(crate) fn start_of(text: &str) -> Self {
        let text = text.split('\0').next().unwrap_or_default();
        Self::new(&text[..text.floor_char_boundary(N)]).unwrap_or_default()
    }

    /// The text. Of a peer's bytes, only the valid start is shown.
    pub fn as_str(&self) -> &str {
        let len = self.0.iter().position(|&byte| byte == 0).unwrap_or(N);
        self.0[..len].utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> PartialEq<&str> for Text<N> {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Text from a peer or a file, made safe for a terminal: control characters are escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}
