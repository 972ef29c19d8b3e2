//! CDR as ROS 2 uses it: XCDR1, with each number aligned to its size, counted from the end of a four-byte header.

use std::borrow::Cow;

use crate::error::{Error, Result, invalid};
use crate::message::DType;

const HEADER: [u8; 4] = [0, 1, 0, 0];

/// Writes CDR into a buffer that is large enough, or with no buffer only counts.
#[doc(hidden)]
pub struct CdrWriter<'a> {
    buffer: Option<&'a mut [u8]>,
    len: usize,
    /// The length of a payload that goes in place of the next byte sequence, and then where that is.
    gap: Option<usize>,
    gap_at: usize,
}

pub(super) fn size_of_cdr(write: impl Fn(&mut CdrWriter<'_>)) -> Result<usize> {
    let mut counter = CdrWriter::new(None, None);
    write(&mut counter);
    check_size(counter.len)
}

fn check_size(len: usize) -> Result<usize> {
    if len <= u32::MAX as usize { Ok(len) } else { Err(invalid!("CDR holds 4 GiB, not {len} bytes")) }
}

pub(super) fn to_vec(write: impl Fn(&mut CdrWriter<'_>)) -> Result<Vec<u8>> {
    let mut bytes = vec![0; size_of_cdr(&write)?];
    write(&mut CdrWriter::new(Some(&mut bytes), None));
    Ok(bytes)
}

impl<'a> CdrWriter<'a> {
    pub(super) fn new(buffer: Option<&'a mut [u8]>, gap: Option<usize>) -> Self {
        let mut writer = Self { buffer, len: 0, gap, gap_at: 0 };
        writer.put(&HEADER);
        writer
    }

    /// The CDR before and after a payload of `len` bytes, which takes the place of the value's first byte sequence.
    /// Only single bytes may follow that. So a frame is not copied to be encoded.
    pub(crate) fn around(value: &impl super::Item, len: usize) -> Result<(Vec<u8>, Vec<u8>)> {
        let mut bytes = vec![0; size_of_cdr(|writer| value.write(writer))?];
        check_size(bytes.len().saturating_add(len))?;
        let mut writer = CdrWriter::new(Some(&mut bytes), Some(len));
        value.write(&mut writer);
        let at = writer.gap_at;
        let after = bytes.split_off(at);
        Ok((bytes, after))
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        if let Some(buffer) = &mut self.buffer {
            buffer[self.len..][..bytes.len()].copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }

    /// Little-endian numbers of `size` bytes each.
    #[inline]
    pub(super) fn numbers(&mut self, size: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.put(&[0; 8][..HEADER.len().wrapping_sub(self.len) & (size - 1)]);
            self.put(bytes);
        }
    }

    /// A sequence's length.
    #[inline]
    pub(super) fn count(&mut self, count: usize, of_bytes: bool) {
        let gap = self.gap.take_if(|_| of_bytes);
        self.numbers(4, &(gap.unwrap_or(count) as u32).to_le_bytes());
        if gap.is_some() {
            self.gap_at = self.len;
        }
    }

    #[inline]
    pub(super) fn text(&mut self, text: &str) {
        self.count(text.len() + 1, false);
        self.put(text.as_bytes());
        self.put(&[0]);
    }

    /// A struct with no fields has one byte.
    #[inline]
    pub fn end_struct(&mut self, fields: usize) {
        if fields == 0 {
            self.put(&[0]);
        }
    }
}

/// Reads CDR. It allocates no more than the input can fill.
#[doc(hidden)]
pub struct CdrReader<'a> {
    body: &'a [u8],
    at: usize,
    big_endian: bool,
    /// If set, the next byte sequence is put here, and reads as empty.
    gap: Option<Option<&'a [u8]>>,
}

impl<'a> CdrReader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Result<Self> {
        match bytes {
            [0, order @ (0 | 1), _, _, body @ ..] => {
                Ok(Self { body, at: 0, big_endian: *order == 0, gap: None })
            }
            _ => Err(invalid!("these bytes do not start as plain CDR does, with 00 01 or 00 00")),
        }
    }

    /// A value without its first byte sequence, and that sequence in place. So a frame is not copied to be decoded.
    pub(crate) fn around<T: super::Item>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
        let mut reader = Self { gap: Some(None), ..Self::new(bytes)? };
        Ok((reader.whole(T::read)?, reader.gap.flatten().unwrap_or_default()))
    }

    /// Reads a value, after which only padding may be left.
    pub(super) fn whole<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = read(self)?;
        match self.body.len() - self.at {
            ..4 => Ok(value),
            left => Err(invalid!("{left} bytes of CDR are left over, so they are of another type")),
        }
    }

    #[cold]
    fn cut_off(&self) -> Error {
        invalid!("the CDR ends after {} bytes, within a field", self.body.len() + HEADER.len())
    }

    #[inline]
    fn take(&mut self, alignment: usize, len: usize) -> Result<&'a [u8]> {
        let start = if len == 0 { self.at } else { self.at.next_multiple_of(alignment) };
        let bytes = self.body.get(start..).and_then(|rest| rest.get(..len)).ok_or_else(|| self.cut_off())?;
        self.at = start + len;
        Ok(bytes)
    }

    /// `count` numbers, as little-endian bytes.
    #[inline]
    pub(super) fn numbers(&mut self, dtype: DType, count: usize) -> Result<Cow<'a, [u8]>> {
        let mut bytes = Cow::Borrowed(self.take(dtype.size(), count.saturating_mul(dtype.size()))?);
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(invalid!("a bool in the CDR is neither 0 nor 1"));
        }
        if self.big_endian && dtype.size() > 1 {
            bytes.to_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }

    /// The length of a sequence of at most `bound` items, each of at least `least` bytes.
    #[inline]
    pub(super) fn count(&mut self, least: usize, bound: usize, of_bytes: bool) -> Result<usize> {
        let count = bytemuck::pod_read_unaligned::<u32>(&self.numbers(DType::U32, 1)?) as usize;
        if count > bound {
            return Err(invalid!("a sequence in the CDR has {count} items, and its type allows {bound}"));
        }
        self.has(count, least)?;
        if of_bytes && self.gap == Some(None) {
            self.gap = Some(Some(self.take(1, count)?));
            return Ok(0);
        }
        Ok(count)
    }

    #[inline]
    pub(super) fn has(&self, count: usize, least: usize) -> Result<()> {
        if count.saturating_mul(least) <= self.body.len() - self.at { Ok(()) } else { Err(self.cut_off()) }
    }

    #[inline]
    pub(super) fn text(&mut self, bound: usize) -> Result<&'a str> {
        let len = self.count(1, bound.saturating_add(1), false)?;
        match self.take(1, len)? {
            [] => Ok(""),
            [text @ .., 0] => str::from_utf8(text).map_err(|_| invalid!("a string in the CDR is not UTF-8")),
            _ => Err(invalid!("a string in the CDR does not end in a NUL")),
        }
    }

    /// A struct with no fields has one byte.
    #[inline]
    pub fn end_struct(&mut self, fields: usize) -> Result<()> {
        self.take(1, usize::from(fields == 0)).map(drop)
    }
}
