//! What applications hold: publishers and their loans, subscribers and their samples.

mod gateway;
mod listener;
mod loan;
mod publisher;
mod sample;
mod subscriber;
mod typed;
mod url;
mod value;
mod wait_set;

pub use listener::Listener;
pub use loan::{Loan, PublishError, SlotGuard};
pub use publisher::{Payload, Publisher, Reservation};
pub use sample::Sample;
pub use subscriber::{Subscriber, Waiter};
pub use url::Url;
pub use value::Value;
pub use wait_set::{WaitKey, WaitSet};
