//! A stand-in for `libcuda.so`, for tests. It is never shipped, and says nothing about speed.
//!
//! Device memory is memfd-backed and faults when the CPU touches it. Streams are threads, so work is
//! asynchronous. Calls fail, and wait, as the real driver's were seen or are documented to.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FAKE_CUDA_PROFILE` | `discrete` (default; two GPUs), `orin` or `jetpack5` |
//! | `FAKE_CUDA_DELAY_US` | Added to every kernel and copy |
//! | `CUDA_VISIBLE_DEVICES` | As with the real driver, by index |

#![allow(non_snake_case, clippy::missing_safety_doc, missing_docs)]

/// Defines entry points whose bodies return a `Result`. As in cuda.h, callers pass valid pointers.
macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            // SAFETY: the bodies dereference only what the caller has promised to be valid, and
            // addresses that a live `Region` covers.
            let run = || -> $crate::Status { unsafe { $body; } Ok(()) };
            run().err().unwrap_or(0)
        }
    )*};
}

mod context;
mod kernels;
mod memory;
mod onnx;
mod stream;

use std::sync::atomic::{AtomicU64, Ordering};

type Status<T = ()> = Result<T, u32>;

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const INVALID_CONTEXT: u32 = 201;
const INVALID_HANDLE: u32 = 400;
const NOT_FOUND: u32 = 500;
const NOT_READY: u32 = 600;
const ILLEGAL_ADDRESS: u32 = 700;
const ALREADY_REGISTERED: u32 = 712;
const NOT_REGISTERED: u32 = 713;
const NOT_SUPPORTED: u32 = 801;
const CAPTURE_UNSUPPORTED: u32 = 900;
const CAPTURE_INVALIDATED: u32 = 901;

fn require(condition: bool, otherwise: u32) -> Status {
    if condition { Ok(()) } else { Err(otherwise) }
}

static SETUP_CALLS: AtomicU64 = AtomicU64::new(0);
static HOST_BYTES: AtomicU64 = AtomicU64::new(0);

fn count_setup() {
    SETUP_CALLS.fetch_add(1, Ordering::Relaxed);
}

/// How many calls have made, opened or registered something.
#[unsafe(no_mangle)]
pub extern "C" fn fake_cuda_setup_calls() -> u64 {
    SETUP_CALLS.load(Ordering::Relaxed)
}

/// How many bytes have been copied between host and device.
#[unsafe(no_mangle)]
pub extern "C" fn fake_cuda_host_bytes() -> u64 {
    HOST_BYTES.load(Ordering::Relaxed)
}
