//! The library's background threads. Each starts when it is first needed, and takes no signals.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::{Builder, JoinHandle};

use super::fork::PerProcess;
use crate::error::{OsContext, Result};

/// Starts a thread with all signals blocked, so that they reach the application's threads.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all` before it is read, and the call initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = Builder::new().name(name.into()).spawn(run);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    thread.or_cannot("start a thread")
}

/// Runs `job`, which may reach a user's waker or destructor. A panic there must not end a thread that
/// the whole process depends on.
pub(crate) fn survive(job: impl FnOnce()) {
    if std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)).is_err() {
        tracing::error!("a background job panicked");
    }
}

/// Waits up to `timeout` for `job`, which then goes on by itself.
pub(crate) fn within(timeout: std::time::Duration, job: impl FnOnce() + Send + 'static) {
    let (done, wait) = channel::<()>();
    if spawn("zerolane-close", move || (job(), drop(done)).0).is_ok() {
        let _ = wait.recv_timeout(timeout);
    }
}

/// A thread that repeats one step. Dropping it waits for the step that runs.
pub(crate) struct Looping(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Looping {
    pub fn start(name: &str, mut step: impl FnMut() + Send + 'static) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let run = move || {
            while !stopped.load(Ordering::Relaxed) {
                survive(&mut step);
            }
        };
        Ok(Self(stop, Some(spawn(name, run)?)))
    }
}

impl Drop for Looping {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        self.1.take().into_iter().for_each(|thread| _ = thread.join());
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// A thread that runs jobs in the order in which they were given.
pub(crate) struct Worker {
    name: &'static str,
    jobs: PerProcess<Sender<Job>>,
}

/// Gives memory back. Its jobs may wait for the GPU.
pub(crate) static JANITOR: Worker = Worker::new("zerolane-free");

/// Makes driver calls that are slow but do not wait for the GPU, such as opening a peer's memory.
pub(crate) static SETUP: Worker = Worker::new("zerolane-setup");

impl Worker {
    pub const fn new(name: &'static str) -> Self {
        Self { name, jobs: PerProcess::new() }
    }

    /// Makes sure that [`run`](Self::run) will not block its caller.
    pub fn start(&self) -> Result<()> {
        self.jobs().map(drop)
    }

    /// Queues `job`. If no thread can be had, it runs here instead of being lost.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        match self.jobs() {
            Ok(jobs) => drop(jobs.send(Box::new(job))),
            Err(_) => job(),
        }
    }

    /// Waits until the jobs that were given so far are done, for `timeout` at most.
    pub fn catch_up(&self, timeout: std::time::Duration) {
        let (done, wait) = channel::<()>();
        self.run(move || drop(done));
        let _ = wait.recv_timeout(timeout);
    }

    fn jobs(&self) -> Result<&'static Sender<Job>> {
        self.jobs.get_or_try(|| {
            let (sender, jobs) = channel::<Job>();
            spawn(self.name, move || jobs.into_iter().for_each(survive))?;
            Ok(sender)
        })
    }
}
