//! Plain values across the boundary: pointers, text, time limits and streams.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use zerolane::{Error, Location, Result, Stream};

use crate::status::guard;

/// A stream in a GPU's primary context. It must outlive the loans and samples that it is used on.
#[repr(C)]
pub struct zl_stream {
    /// A CUstream or cudaStream_t.
    pub handle: *mut c_void,
    /// The GPU's number.
    pub device: c_int,
    /// Ignore the handle, and fence every stream of that GPU.
    pub whole_context: bool,
}

impl zl_stream {
    /// # Safety
    ///
    /// The handle must be as the type's documentation says.
    pub(crate) unsafe fn open(&self) -> Result<Stream> {
        let ordinal = usize::try_from(self.device)
            .map_err(|_| Error::Invalid(format!("there is no GPU {}", self.device)))?;
        if self.whole_context {
            Stream::whole_context(ordinal)
        } else {
            // SAFETY: the caller vouches for it.
            unsafe { Stream::from_raw(ordinal, self.handle) }
        }
    }
}

#[inline]
pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::Invalid(format!("{name} is NULL")))
}

/// # Safety
///
/// `place` must be NULL or writable.
#[inline]
pub unsafe fn output<'a, T>(place: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller vouches for it, and it need not be initialised.
    given(unsafe { place.cast::<MaybeUninit<T>>().as_mut() }, name)
}

/// # Safety
///
/// Unless it is NULL or `count` is 0, `first` must point to that many.
pub unsafe fn items<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        // SAFETY: the caller vouches for it.
        _ => given((!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) }), name),
    }
}

/// Like [`output`], for a handle, which is NULL unless the call succeeds.
///
/// # Safety
///
/// As for `output`.
#[inline]
pub unsafe fn new_handle<'a, T>(place: *mut *mut T, name: &str) -> Result<&'a mut *mut T> {
    // SAFETY: the caller vouches for it.
    Ok(unsafe { output(place, name) }?.write(std::ptr::null_mut()))
}

/// # Safety
///
/// `handle` must be NULL, or from `Box::into_raw` and not used again.
#[inline]
pub unsafe fn take<T>(handle: *mut T) -> Option<Box<T>> {
    // SAFETY: the caller vouches for it.
    (!handle.is_null()).then(|| unsafe { Box::from_raw(handle) })
}

/// The body of every `_free`: hands the object, if there is one, to `end`, and lets no panic out.
///
/// # Safety
///
/// As for [`take`].
#[inline]
pub unsafe fn free<T>(handle: *mut T, end: impl FnOnce(Box<T>)) {
    // SAFETY: the caller vouches for it.
    if let Some(object) = unsafe { take(handle) } {
        guard(|| {
            end(object);
            Ok(())
        });
    }
}

/// # Safety
///
/// `text` must be NULL or a C string.
pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller vouches for it.
    utf8(given((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), name)?, name)
}

fn utf8<'a>(text: &'a CStr, name: &str) -> Result<&'a str> {
    text.to_str().map_err(|_| Error::Invalid(format!("{name} is not UTF-8")))
}

/// The text in a struct's field.
pub fn read_field<'a>(field: &'a [c_char], name: &str) -> Result<&'a str> {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(field));
    utf8(text.map_err(|_| Error::Invalid(format!("{name} has no terminating NUL")))?, name)
}

/// Only the names of users' own types can be too long for their field, and are cut.
pub fn field<const N: usize>(text: &str) -> [c_char; N] {
    let (mut field, text) = ([0; N], &text[..text.floor_char_boundary(N - 1)]);
    field[..text.len()].copy_from_slice(bytemuck::cast_slice(text.as_bytes()));
    field
}

pub fn limit(seconds: f64) -> Result<Duration> {
    if seconds.is_nan() {
        return Err(Error::Invalid("a time limit cannot be NaN".into()));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub fn device_number(location: Location) -> c_int {
    match location {
        Location::Host => -1,
        Location::Cuda(ordinal) => ordinal as c_int,
    }
}
