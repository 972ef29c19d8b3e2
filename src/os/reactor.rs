//! The one thread per process that watches sockets. No message passes through it.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{Resource, getrlimit};

use super::bell::{Bell, new_epoll};
use super::fork::{PerProcess, PrivateFd};
use super::{lock, worker};
use crate::error::{OsContext, Result};

/// What to do when a descriptor has news. It must not block, and may be called when there is none.
type Handler = Arc<dyn Fn() + Send + Sync>;

const RETRY_TOKEN: u64 = 0;
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// The descriptors that the kernel's table gets room for at the start.
const ROOM: u64 = 8192;

struct Reactor {
    epoll: PrivateFd,
    retry_timer: Bell,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    handlers: HashMap<u64, Handler>,
    retries: Vec<u64>,
    last_token: u64,
}

static REACTOR: PerProcess<Arc<Reactor>> = PerProcess::new();

impl Reactor {
    fn start() -> Result<Arc<Self>> {
        let reactor =
            Arc::new(Self { epoll: new_epoll()?, retry_timer: Bell::new()?, table: Mutex::default() });
        // Opens the timer now, since retries are for when descriptors have run out.
        reactor.retry_timer.ring_after(Duration::ZERO)?;
        epoll::add(&reactor.epoll, &reactor.retry_timer, EventData::new_u64(RETRY_TOKEN), EventFlags::IN)
            .or_cannot("watch a timer")?;
        // Once there is a second thread, each doubling of that table stalls its caller for milliseconds.
        let highest = getrlimit(Resource::Nofile).current.map_or(ROOM, |limit| limit.min(ROOM)) as i32 - 1;
        drop(PrivateFd::open(|| rustix::io::fcntl_dupfd_cloexec(&reactor.epoll, highest)));
        let running = reactor.clone();
        worker::spawn("zerolane-io", move || running.run())?;
        Ok(reactor)
    }

    fn run(&self) {
        let mut events = [MaybeUninit::uninit(); 64];
        loop {
            // With a valid instance and buffer, the only error is an interruption.
            let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, None) else { continue };
            for token in events.iter().map(|event| event.data.u64()) {
                if token == RETRY_TOKEN {
                    let _ = self.retry_timer.wait(Some(Duration::ZERO));
                    let retries = std::mem::take(&mut lock(&self.table).retries);
                    retries.into_iter().for_each(|token| self.dispatch(token));
                } else {
                    self.dispatch(token);
                }
            }
        }
    }

    fn dispatch(&self, token: u64) {
        let handler = lock(&self.table).handlers.get(&token).cloned();
        if let Some(handler) = handler {
            worker::survive(&*handler);
        }
    }
}

/// A descriptor whose changes call a handler, from [`start`](Self::start) until [`stop`](Self::stop) or drop.
///
/// It is edge-triggered: the handler has to read until nothing is left.
pub(crate) struct Watched<F: AsFd> {
    source: F,
    registration: OnceLock<(&'static Reactor, u64)>,
}

impl<F: AsFd> Watched<F> {
    pub fn new(source: F) -> Self {
        Self { source, registration: OnceLock::new() }
    }

    pub fn start(&self, handler: impl Fn() + Send + Sync + 'static) -> Result<()> {
        let reactor: &Reactor = REACTOR.get_or_try(Reactor::start)?;
        let token = {
            let mut table = lock(&reactor.table);
            table.last_token += 1;
            let token = table.last_token;
            table.handlers.insert(token, Arc::new(handler));
            token
        };
        self.registration.get_or_init(|| (reactor, token));
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&reactor.epoll, &self.source, EventData::new_u64(token), changes)
            .inspect_err(|_| self.stop())
            .or_cannot("watch a socket")
    }

    /// Calls the handler again soon, for work that failed for want of a resource.
    pub fn retry_later(&self) {
        let Some(&(reactor, token)) = self.registration.get() else { return };
        let mut table = lock(&reactor.table);
        if table.retries.is_empty() {
            // Setting a timer that is already open does not fail.
            let _ = reactor.retry_timer.ring_after(RETRY_AFTER);
        }
        if !table.retries.contains(&token) {
            table.retries.push(token);
        }
    }

    /// Drops the handler. A call that has begun still ends.
    pub fn stop(&self) {
        let Some(&(reactor, token)) = self.registration.get() else { return };
        let handler = lock(&reactor.table).handlers.remove(&token);
        if handler.is_some() {
            let _ = epoll::delete(&reactor.epoll, &self.source);
        }
    }
}

impl<F: AsFd> std::ops::Deref for Watched<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.source
    }
}

impl<F: AsFd> Drop for Watched<F> {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_of_descriptors_is_grown_ahead() {
        REACTOR.get_or_try(Reactor::start).unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size: u64 =
            status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap().trim().parse().unwrap();
        assert!(size >= getrlimit(Resource::Nofile).current.unwrap().min(ROOM), "{size}");
    }
}
