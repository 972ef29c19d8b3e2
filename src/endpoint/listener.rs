//! Callbacks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use super::subscriber::Inner;
use super::{Sample, Subscriber};
use crate::error::{Error, OsContext, Result};
use crate::message::Message;
use crate::os::bell::{self, Bell};
use crate::os::fork::ProcessBound;

/// A thread that calls back for each message. Dropping it waits for a running callback, and unsubscribes.
#[must_use = "dropping a listener stops it"]
pub struct Listener {
    _running: ProcessBound<Running>,
}

struct Running {
    stop: Arc<AtomicBool>,
    bell: Arc<Bell>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Message> Subscriber<T> {
    /// Calls `callback` on a thread of its own, with what [`recv`](Self::recv) would return.
    pub fn listen(
        mut self,
        mut callback: impl FnMut(Result<Sample<T>>) + Send + 'static,
    ) -> Result<Listener> {
        let (stop, bell) = (Arc::new(AtomicBool::new(false)), self.inner.get()?.receiver.bell().clone());
        let stopping = stop.clone();
        let run = move || {
            let stopped = || stopping.load(Ordering::SeqCst);
            while let (false, Ok(Inner { receiver, waiting, .. })) = (stopped(), self.inner.get_mut()) {
                let Some(received) = waiting
                    .until(
                        receiver.bell(),
                        Duration::MAX,
                        |_| stopped(),
                        |arm, unfinished| receiver.take(arm, unfinished),
                    )
                    .transpose()
                else {
                    continue;
                };
                let stuck = matches!(received, Err(Error::HoldExceeded { .. }));
                callback(received.map(Sample::new));
                if stuck {
                    // It comes again until another thread drops a sample.
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
        };
        // Not one of our signal-blocking threads: the callback's child processes would inherit the mask.
        let thread = std::thread::Builder::new()
            .name("zerolane-listen".into())
            .spawn(run)
            .or_cannot("start a thread")?;
        Ok(Listener { _running: ProcessBound::new(Running { stop, bell, thread: Some(thread) }) })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        bell::ring(self.bell.rope());
        let Some(thread) =
            self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id())
        else {
            return;
        };
        if thread.join().is_err() {
            tracing::error!("a listener's callback panicked");
        }
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Listener")
    }
}
