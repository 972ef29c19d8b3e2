//! zerolane's C interface, over the library's public one. `include/zerolane.h` is made from it by cbindgen.

#![allow(non_camel_case_types, reason = "the names are C's")]
#![allow(
    clippy::missing_safety_doc,
    reason = "it is the same for all: each pointer is NULL or what its type says"
)]

mod containers;
mod message;
mod payloads;
mod publisher;
mod status;
mod subscriber;
mod values;
