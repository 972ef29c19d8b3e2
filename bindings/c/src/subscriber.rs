//! Subscribers and samples.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;

use zerolane::{AnyMessage, Error, Sample, Subscriber};

use crate::message::{zl_header, zl_message};
use crate::status::{guard, nothing_yet, zl_status};
use crate::values::{device_number, free, given, limit, new_handle, output, text, zl_stream};

/// Receives from all publishers of a topic. It is for one thread at a time.
pub struct zl_subscriber(Subscriber<AnyMessage>);

/// A received message. It outlives its subscriber and its publisher, and any thread may read or free it.
pub struct zl_sample(pub(crate) Sample<AnyMessage>);

/// A subscriber's counters.
#[repr(C)]
pub struct zl_subscriber_stats {
    pub received: u64,
    pub lost: u64,
    /// Left out to keep to rate=.
    pub skipped: u64,
    pub copies: u64,
    pub publishers: usize,
    pub held: usize,
}

/// What cudaIpcOpenMemHandle needs, and where the payload starts in what it opens.
#[repr(C)]
pub struct zl_ipc_handle {
    pub handle: [u8; 64],
    pub offset: usize,
}

/// Subscribes to a URL. With NULL for `type_name`, it takes any type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_subscriber_new(
    url: *const c_char,
    type_name: *const c_char,
    subscriber: *mut *mut zl_subscriber,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        let (handle, url) = (new_handle(subscriber, "subscriber")?, text(url, "url")?);
        let opened = if type_name.is_null() {
            Subscriber::new(url)
        } else {
            Subscriber::with_type(url, text(type_name, "type_name")?)
        };
        *handle = Box::into_raw(Box::new(zl_subscriber(opened?)));
        Ok(())
    })
}

/// Unsubscribes. Its samples stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_subscriber_free(subscriber: *mut zl_subscriber) {
    // SAFETY: it is NULL or ours, and C does not use it again.
    unsafe { free(subscriber, |subscriber| subscriber.0.close()) }
}

/// Takes the next message, or returns ZL_TIMEOUT. With 0 seconds it only looks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_subscriber_recv(
    subscriber: Option<&mut zl_subscriber>,
    seconds: f64,
    sample: *mut *mut zl_sample,
) -> zl_status {
    let mut empty = false;
    let status = guard(|| {
        // SAFETY: it is NULL or writable.
        let (handle, subscriber) =
            (unsafe { new_handle(sample, "sample") }?, &mut given(subscriber, "subscriber")?.0);
        match if seconds == 0.0 {
            subscriber.try_recv()?
        } else {
            Some(subscriber.recv_timeout(limit(seconds)?)?)
        } {
            Some(sample) => *handle = Box::into_raw(Box::new(zl_sample(sample))),
            None => empty = true,
        }
        Ok(())
    });
    if empty { nothing_yet() } else { status }
}

/// A descriptor for your own event loop. It is readable until a receive with 0 seconds has returned
/// ZL_TIMEOUT. Neither read from it nor close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_subscriber_fd(
    subscriber: Option<&mut zl_subscriber>,
    fd: *mut c_int,
) -> zl_status {
    guard(|| {
        // SAFETY: it is NULL or writable.
        unsafe { output(fd, "fd") }?.write(given(subscriber, "subscriber")?.0.poll_fd()?.as_raw_fd());
        Ok(())
    })
}

/// Waits until `count` publishers are connected.
#[unsafe(no_mangle)]
pub extern "C" fn zl_subscriber_wait_for_publishers(
    subscriber: Option<&zl_subscriber>,
    count: usize,
    seconds: f64,
) -> zl_status {
    guard(|| given(subscriber, "subscriber")?.0.wait_for_publishers(count, limit(seconds)?))
}

/// Fails with the reason, if a publisher could not be connected since the last call.
#[unsafe(no_mangle)]
pub extern "C" fn zl_subscriber_check_peers(subscriber: Option<&zl_subscriber>) -> zl_status {
    guard(|| given(subscriber, "subscriber")?.0.take_peer_error().map_or(Ok(()), Err))
}

/// Reads the counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_subscriber_get_stats(
    subscriber: Option<&zl_subscriber>,
    stats: *mut zl_subscriber_stats,
) -> zl_status {
    guard(|| {
        let zerolane::SubscriberStats { received, lost, skipped, copies, publishers, held, .. } =
            given(subscriber, "subscriber")?.0.stats()?;
        // SAFETY: it is NULL or writable.
        unsafe { output(stats, "stats") }?.write(zl_subscriber_stats {
            received,
            lost,
            skipped,
            copies,
            publishers,
            held,
        });
        Ok(())
    })
}

/// Where and when the message was made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_header(sample: Option<&zl_sample>, header: *mut zl_header) -> zl_status {
    guard(|| {
        // SAFETY: it is NULL or writable.
        unsafe { output(header, "header") }?.write(given(sample, "sample")?.0.header().into());
        Ok(())
    })
}

/// What the payload is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_message(
    sample: Option<&zl_sample>,
    message: *mut zl_message,
) -> zl_status {
    // SAFETY: it is NULL or writable.
    guard(|| unsafe {
        let sample = &given(sample, "sample")?.0;
        output(message, "message")?.write(zl_message::of(sample, sample.message_type().name())?);
        Ok(())
    })
}

/// The payload's length in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn zl_sample_size(sample: Option<&zl_sample>) -> usize {
    sample.map_or(0, |sample| sample.0.len())
}

/// The number of the GPU that the payload is on, or -1 for the host.
#[unsafe(no_mangle)]
pub extern "C" fn zl_sample_device(sample: Option<&zl_sample>) -> c_int {
    sample.map_or(-1, |sample| device_number(sample.0.location()))
}

/// Where to read. With NULL for `stream`, that is a host pointer, and the payload has to be on the host.
///
/// Otherwise it is a device pointer for work on that stream, and the slot is held until that work has ended.
/// A host payload is then uploaded, which counts as a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_data(
    sample: Option<&zl_sample>,
    stream: Option<&zl_stream>,
    data: *mut *const c_void,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        let (data, sample) = (output(data, "data")?, &given(sample, "sample")?.0);
        data.write(match stream {
            Some(stream) => sample.device(&stream.open()?)?.ptr() as *const c_void,
            None => sample.bytes()?.as_ptr().cast(),
        });
        Ok(())
    })
}

/// Copies the payload into host memory of exactly its `size`. From a GPU, that waits and counts as a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_read(
    sample: Option<&zl_sample>,
    target: *mut c_void,
    size: usize,
) -> zl_status {
    guard(|| {
        let sample = &given(sample, "sample")?.0;
        if size != sample.len() {
            return Err(Error::Invalid(format!("the payload has {} bytes, not {size}", sample.len())));
        }
        let target = if size == 0 {
            std::ptr::dangling_mut()
        } else {
            given((!target.is_null()).then_some(target), "target")?
        };
        // SAFETY: the caller vouches for `size` bytes, which are only written.
        sample.read_into(unsafe { std::slice::from_raw_parts_mut(target.cast(), size) })
    })
}

/// The cudaIpcMemHandle of a payload that is shared by ipc.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_ipc_handle(
    sample: Option<&zl_sample>,
    ipc: *mut zl_ipc_handle,
) -> zl_status {
    guard(|| {
        let found = given(sample, "sample")?.0.ipc_handle();
        let found = found.ok_or_else(|| {
            Error::WrongLocation("the payload is not shared by ipc; ask for that with share=ipc".into())
        })?;
        // SAFETY: it is NULL or writable.
        unsafe { output(ipc, "ipc") }?.write(zl_ipc_handle { handle: found.handle, offset: found.offset });
        Ok(())
    })
}

/// Gives the slot back, behind the work on the streams that it was used on. It never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_free(sample: *mut zl_sample) {
    // SAFETY: it is NULL or ours, and C does not use it again.
    unsafe { free(sample, drop) }
}
