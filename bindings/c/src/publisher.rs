//! Publishers and loans.

use std::ffi::{c_char, c_void};

use zerolane::{AnyMessage, DeviceView, Error, Loan, Message, Payload, Publisher};

use crate::message::zl_message;
use crate::status::{guard, zl_status};
use crate::values::{free, given, limit, new_handle, output, take, text, zl_stream};

/// Sends messages of one type. Several threads may use it at once.
pub struct zl_publisher(Publisher<AnyMessage>);

/// A slot that is being written. It is for one thread at a time.
pub struct zl_loan(pub(crate) Loan<AnyMessage>);

/// A publisher's counters.
#[repr(C)]
pub struct zl_publisher_stats {
    pub published: u64,
    /// Evicted from qos=sensor queues.
    pub dropped: u64,
    pub copies: u64,
    pub subscribers: usize,
    pub pool_bytes: usize,
    pub slots: usize,
    pub free_slots: usize,
}

/// Starts publishing a container, such as "RawData", "Tensor" or "CameraFrame", on a URL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_publisher_new(
    url: *const c_char,
    type_name: *const c_char,
    publisher: *mut *mut zl_publisher,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        let handle = new_handle(publisher, "publisher")?;
        let type_name = crate::message::sendable(text(type_name, "type_name")?)?;
        *handle = Box::into_raw(Box::new(zl_publisher(Publisher::with_type(text(url, "url")?, type_name)?)));
        Ok(())
    })
}

/// Closes it, after waiting a few seconds at most until what was published can be read without it.
/// Its open loans can then only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_publisher_free(publisher: *mut zl_publisher) {
    // SAFETY: it is NULL or ours, and C does not use it again.
    unsafe { free(publisher, |publisher| publisher.0.close()) }
}

/// Waits until `count` subscribers are connected.
#[unsafe(no_mangle)]
pub extern "C" fn zl_publisher_wait_for_subscribers(
    publisher: Option<&zl_publisher>,
    count: usize,
    seconds: f64,
) -> zl_status {
    guard(|| given(publisher, "publisher")?.0.wait_for_subscribers(count, limit(seconds)?))
}

/// Waits until what has been published has left for the other back ends.
#[unsafe(no_mangle)]
pub extern "C" fn zl_publisher_flush(publisher: Option<&zl_publisher>, seconds: f64) -> zl_status {
    guard(|| given(publisher, "publisher")?.0.flush(limit(seconds)?))
}

/// Sets the frame id, of up to 64 bytes, of all messages whose loans set none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_publisher_set_frame_id(
    publisher: Option<&zl_publisher>,
    frame_id: *const c_char,
) -> zl_status {
    // SAFETY: it is NULL or a C string.
    guard(|| given(publisher, "publisher")?.0.set_frame_id(unsafe { text(frame_id, "frame_id") }?))
}

/// Fails with the reason, if a subscriber has been turned away or cut off since the last call.
#[unsafe(no_mangle)]
pub extern "C" fn zl_publisher_check_peers(publisher: Option<&zl_publisher>) -> zl_status {
    guard(|| given(publisher, "publisher")?.0.take_peer_error().map_or(Ok(()), Err))
}

/// Reads the counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_publisher_get_stats(
    publisher: Option<&zl_publisher>,
    stats: *mut zl_publisher_stats,
) -> zl_status {
    guard(|| {
        let zerolane::PublisherStats {
            published,
            dropped,
            copies,
            subscribers,
            pool_bytes,
            slots,
            free_slots,
            ..
        } = given(publisher, "publisher")?.0.stats()?;
        // SAFETY: it is NULL or writable.
        let stats = unsafe { output(stats, "stats") }?;
        stats.write(zl_publisher_stats {
            published,
            dropped,
            copies,
            subscribers,
            pool_bytes,
            slots,
            free_slots,
        });
        Ok(())
    })
}

/// Lends a slot on the stream's GPU, or on the host if `stream` is NULL. It is not cleared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_publisher_loan(
    publisher: Option<&zl_publisher>,
    message: Option<&zl_message>,
    stream: Option<&zl_stream>,
    loan: *mut *mut zl_loan,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        let (handle, stream) = (new_handle(loan, "loan")?, stream.map(|stream| stream.open()).transpose()?);
        let loan = given(publisher, "publisher")?.0.loan_on(&stream, given(message, "message")?.parse()?)?;
        *handle = Box::into_raw(Box::new(zl_loan(loan)));
        Ok(())
    })
}

/// Publishes a copy of the `size` bytes at `data`: host memory, or with a stream, device memory.
/// A copy on the GPU is only queued on that stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_publisher_publish_from(
    publisher: Option<&zl_publisher>,
    message: Option<&zl_message>,
    data: *const c_void,
    size: usize,
    stream: Option<&zl_stream>,
) -> zl_status {
    guard(|| {
        let (publisher, message) = (given(publisher, "publisher")?, given(message, "message")?.parse()?);
        if size != message.extent()? {
            return Err(Error::Invalid(format!(
                "the message describes {} bytes, not {size}",
                message.extent()?
            )));
        }
        let data =
            if size == 0 { std::ptr::dangling() } else { given((!data.is_null()).then_some(data), "data")? };
        // SAFETY: the caller vouches for the bytes and the stream.
        let payload = unsafe {
            match stream {
                Some(stream) => DeviceView::from_raw(data as u64, size, &stream.open()?)?.into(),
                None => Payload::Host(std::slice::from_raw_parts(data.cast(), size)),
            }
        };
        publisher.0.publish_from(message, payload)
    })
}

/// Makes `count` slots that loans of this size get first, and stores their `addresses`, which stay the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_publisher_reserve(
    publisher: Option<&zl_publisher>,
    message: Option<&zl_message>,
    stream: Option<&zl_stream>,
    count: u32,
    addresses: *mut *mut c_void,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says, and `addresses` has room for `count`.
    guard(|| unsafe {
        output(addresses, "addresses")?;
        let stream = stream.map(|stream| stream.open()).transpose()?;
        let reserved =
            given(publisher, "publisher")?.0.reserve(&stream, given(message, "message")?.parse()?, count)?;
        reserved
            .addresses
            .iter()
            .enumerate()
            .for_each(|(index, &address)| addresses.add(index).write(address as _));
        Ok(())
    })
}

/// Where to write: a host pointer or a device pointer, aligned to 256 bytes. NULL for no loan.
#[unsafe(no_mangle)]
pub extern "C" fn zl_loan_data(loan: Option<&zl_loan>) -> *mut c_void {
    loan.map_or(0, |loan| loan.0.address()) as *mut c_void
}

/// The payload's length in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn zl_loan_size(loan: Option<&zl_loan>) -> usize {
    loan.map_or(0, |loan| loan.0.len())
}

/// Says that a device loan is also written on this stream, whose work then has to end too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_loan_add_stream(
    loan: Option<&mut zl_loan>,
    stream: Option<&zl_stream>,
) -> zl_status {
    // SAFETY: the caller vouches for the stream.
    guard(|| given(loan, "loan")?.0.device_mut_on(&unsafe { given(stream, "stream")?.open() }?).map(drop))
}

/// Sets the coordinate frame, of up to 64 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_loan_set_frame_id(
    loan: Option<&mut zl_loan>,
    frame_id: *const c_char,
) -> zl_status {
    // SAFETY: it is NULL or a C string.
    guard(|| given(loan, "loan")?.0.set_frame_id(unsafe { text(frame_id, "frame_id") }?))
}

/// Sets the capture time, in Unix nanoseconds.
#[unsafe(no_mangle)]
pub extern "C" fn zl_loan_set_time_meas(loan: Option<&mut zl_loan>, unix_ns: i64) -> zl_status {
    guard(|| given(loan, "loan").map(|loan| loan.0.set_time_meas(unix_ns)))
}

/// Describes the payload anew, within its slot: for example with the size that an encoder has used.
#[unsafe(no_mangle)]
pub extern "C" fn zl_loan_set_message(loan: Option<&mut zl_loan>, message: Option<&zl_message>) -> zl_status {
    guard(|| given(loan, "loan")?.0.set_message(given(message, "message")?.parse()?))
}

/// Sends the message behind its streams' work, without waiting for that, and sets `*loan` to NULL.
/// On failure nobody has got it, and `*loan` can be published again or freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_loan_publish(loan: *mut *mut zl_loan) -> zl_status {
    // SAFETY: it is NULL, or points to a handle that is NULL or ours.
    guard(|| unsafe {
        let handle = given(loan.as_mut(), "loan")?;
        given(take(std::mem::take(handle)), "*loan")?.0.publish().map_err(|failure| {
            *handle = Box::into_raw(Box::new(zl_loan(failure.unsent)));
            failure.error
        })
    })
}

/// Gives a loan back unpublished, behind its streams' work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_loan_free(loan: *mut zl_loan) {
    // SAFETY: it is NULL or ours, and C does not use it again.
    unsafe { free(loan, drop) }
}
