//! The crate's one error type.

use std::io;
use std::time::Duration;

use bytesize::ByteSize;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// The result of a zerolane call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the numbers and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is explained by the message that it appears in")]
pub enum Error {
    /// A URL could not be understood.
    #[error("bad URL {url:?}: {reason}")]
    Url { url: String, reason: String },
    /// A message or an argument makes no sense, such as a shape that overflows.
    #[error("{0}")]
    Invalid(String),
    /// Two endpoints differ in message type, protocol version or `share=`.
    #[error("cannot connect on {topic}: {reason}")]
    Incompatible { topic: String, reason: String },
    /// Nothing arrived in time.
    #[error("timed out after {waited:?} waiting for {what}")]
    Timeout { what: String, waited: Duration },
    /// A reliable subscriber's queue stayed full. The publish reached nobody and can be tried again.
    #[error(
        "{subscriber} is behind on {topic}: its queue of {depth} stayed full for {waited:?}; \
         try again, raise depth= or timeout=, or use qos=sensor"
    )]
    Behind { topic: String, subscriber: String, depth: u32, waited: Duration },
    /// No slot came free in time.
    #[error("pool of {topic} is full: {holders}; drop samples sooner or raise pool=")]
    PoolFull { topic: String, holders: String },
    /// The machine or the cgroup cannot back another slab.
    #[error(
        "out of memory: {} are needed, but {limit} has {} left; send smaller messages or lower depth= and hold=",
        ByteSize(*needed), ByteSize(*available)
    )]
    OutOfMemory { needed: u64, available: u64, limit: &'static str },
    /// The subscriber already keeps as many samples as it may. The next message stays queued.
    #[error("subscriber of {topic} already holds {hold} samples; drop one or raise hold=")]
    HoldExceeded { topic: String, hold: u32 },
    /// Delivering the payload where it is wanted takes a copy, and one side says `copy=never`.
    #[error("{what} on {topic} takes a copy, and copy=never forbids it; change device= or allow copies")]
    CopyRefused { topic: String, what: &'static str },
    /// The payload is not where this call needs it.
    #[error("{0}")]
    WrongLocation(String),
    /// There is no usable CUDA driver, or no such GPU.
    #[error("no GPU: {0}")]
    NoGpu(String),
    /// The CUDA driver refused a call.
    #[error("{call} failed with {name} ({code})")]
    Cuda { call: &'static str, code: u32, name: String },
    /// A service has no server, or that has ended, or has refused the request.
    #[error("the call to {topic} failed: {reason}")]
    Service { topic: String, reason: String },
    /// ONNX Runtime is missing, or could not load or run a model.
    #[error("{0}")]
    Model(String),
    /// DDS, zenoh or iceoryx2 has refused a call, or a message could not be sent by them.
    #[error("{0}")]
    Backend(String),
    /// A stage or a command has been asked to stop.
    #[error("stopped")]
    Stopped,
    /// A peer sent something that the protocol does not allow. It was skipped.
    #[error("corrupt message from a peer: {0}")]
    Corrupt(String),
    /// The publisher of this loan was closed.
    #[error("the publisher is closed")]
    Closed,
    /// The object was inherited through `fork`.
    #[error("this belongs to the parent process; create endpoints after fork")]
    Forked,
    /// The process has no file descriptors left.
    #[error("cannot {action}: the limit of {limit} open files is reached; raise it with `ulimit -n`")]
    FdLimit { action: String, limit: u64 },
    /// The operating system refused a call.
    #[error("cannot {action}: {cause}")]
    Os { action: String, cause: io::Error },
}

impl Error {
    /// Whether the call only ran out of time, so that trying again can succeed.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout { .. } | Self::Behind { .. } | Self::PoolFull { .. })
    }

    /// The same error, saying that `total` was waited. It is for callers that wait in several slices.
    pub fn after(mut self, total: Duration) -> Self {
        if let Self::Timeout { waited, .. } | Self::Behind { waited, .. } = &mut self {
            *waited = total;
        }
        self
    }

    /// Whether memory or descriptors ran out, which may pass.
    pub(crate) fn is_shortage(&self) -> bool {
        const CUDA_OUT_OF_MEMORY: u32 = 2;
        match self {
            Self::Os { cause, .. } => cause.kind() == io::ErrorKind::OutOfMemory,
            _ => matches!(
                self,
                Self::OutOfMemory { .. } | Self::FdLimit { .. } | Self::Cuda { code: CUDA_OUT_OF_MEMORY, .. }
            ),
        }
    }

    pub(crate) fn os(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        let (action, cause) = (action.into(), cause.into());
        if Errno::from_io_error(&cause) == Some(Errno::MFILE) {
            return Self::FdLimit { action, limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) };
        }
        Self::Os { action, cause }
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

/// Names the action that an operating system error interrupted.
pub(crate) trait OsContext<T> {
    fn or_cannot(self, action: &str) -> Result<T>;
}

impl<T, E: Into<io::Error>> OsContext<T> for Result<T, E> {
    fn or_cannot(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::os(action, cause))
    }
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($format:tt)*) => { $crate::Error::Invalid(format!($($format)*)) };
}
pub(crate) use invalid;
