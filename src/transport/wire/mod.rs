//! Other libraries' transports. Each turns [`Letter`]s into its own messages and back; `endpoint::gateway` does the rest.

pub(crate) mod cipher;
#[cfg(feature = "dds")]
pub(crate) mod dds;
#[cfg(feature = "iceoryx2")]
pub(crate) mod iceoryx;
mod letter;
#[cfg(feature = "zenoh")]
pub(crate) mod zenoh;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::letter::{Body, Letter, Pieces};
use super::Qos;
use super::local::Borrowed;
use crate::error::{Error, Result};
use crate::message::MessageType;

/// The longest that a send should wait for a reader before it says that it is behind.
pub(crate) const TURN: Duration = Duration::from_millis(10);

/// In the id of a DDS endpoint, the bits below those that stand for its process.
pub(crate) const ENDPOINT_BITS: u32 = 24;

/// Where a reader puts what arrives, and what it has had to refuse.
pub(crate) type Sink = Arc<dyn Fn(Result<Letter>) + Send + Sync>;

/// Where a back end says that a peer cannot be connected.
pub(crate) type Report = Arc<dyn Fn(Error) + Send + Sync>;

/// The sending end of one topic.
pub(crate) trait Writer: Send + Sync {
    /// How many readers there are, and how many there have ever been.
    fn readers(&self) -> (usize, u64);

    /// This is asked for every message.
    fn is_heard(&self) -> bool {
        self.readers().0 > 0
    }

    /// Numbers for the readers' processes, where the back end tells those apart.
    fn reader_processes(&self) -> Vec<u64> {
        Vec::new()
    }

    /// False means that a reader is behind, and that the same letter has to be sent again.
    fn send(&self, letter: &Letter) -> Result<bool>;

    /// The library's own memory for a payload, if it has some at hand. `head` is the length of its byte form's head.
    fn lend(&self, _head: usize, _len: usize) -> Option<Borrowed> {
        None
    }

    /// Whether all that was sent has arrived within that time, as far as the back end knows.
    fn flush(&self, _timeout: Duration) -> bool {
        true
    }

    /// Ends a send that waits.
    fn abandon(&self) {}
}

/// The receiving end of one topic. It feeds its [`Sink`] until it is dropped.
pub(crate) trait Reader: Send + Sync {
    fn writers(&self) -> usize;

    /// Losses that leave no gap in the letters' numbers.
    fn lost(&self) -> u64 {
        0
    }

    /// What a writer publishes, where that is known ahead of its first message.
    fn offer(&self) -> Option<(MessageType, Qos)> {
        None
    }
}

/// The type with that name: the one that is wanted, if that is it.
#[cfg(any(feature = "dds", feature = "zenoh"))]
fn type_named(name: &str, wanted: Option<&MessageType>) -> MessageType {
    wanted.filter(|wanted| wanted.name() == name).cloned().unwrap_or_else(|| name.into())
}

/// These libraries keep threads for the whole process, which a forked child lacks.
#[cfg(any(feature = "dds", feature = "zenoh"))]
fn refuse_after_fork(first_user: &std::sync::OnceLock<u32>, library: &str) -> Result<()> {
    match *first_user.get_or_init(std::process::id) == std::process::id() {
        true => Ok(()),
        false => Err(crate::error::invalid!(
            "{library} was started before this process was forked; use spawn instead"
        )),
    }
}
