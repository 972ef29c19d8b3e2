//! The publishing side: the pool, and one outlet for each subscriber.
//!
//! All state is behind one lock of this process, which is never held while memory is made or while waiting.

mod flight;
mod latch;
mod lease;
mod outlet;
mod peers;
mod publish;
mod relay;
mod slots;
mod status;

pub(crate) use lease::{Keeper, Lease};
pub(crate) use publish::Stamp;
pub(crate) use relay::Relay;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;

use self::flight::Flight;
use self::latch::Latch;
use self::outlet::{Outlet, Phase};
use self::peers::Greeting;
use super::descriptor::Notes;
use super::discovery::{Presence, Role};
use super::handoff::Parcel;
use super::notice::Notice;
use super::probe::Probes;
use super::{deadline_after, wait_until};
use crate::cuda::{Method, Share};
use crate::error::{Error, Result};
use crate::message::{FrameId, MessageType};
use crate::os::clock::Patience;
use crate::os::lock;
use crate::pool::Pool;
use crate::transport::{Address, Options};

/// How long closing waits for unfinished frames.
const CLOSE_FENCES: Duration = Duration::from_secs(5);
/// How long closing waits for readers to open `ipc` memory, which they cannot once we have exited.
const CLOSE_MAPPING: Duration = Duration::from_secs(2);

/// A publisher's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct PublisherStats {
    /// Messages published.
    pub published: u64,
    /// The bytes of their payloads.
    pub bytes: u64,
    /// Subscribers connected now.
    pub subscribers: usize,
    /// Messages evicted from `sensor` queues, summed over subscribers.
    pub dropped: u64,
    /// Payloads copied: into a loan by zerolane, or to the host for subscribers that cannot reach the GPU.
    pub copies: u64,
    /// Bytes that the pool has committed, on the host and on devices.
    pub pool_bytes: usize,
    /// Slots in the pool.
    pub slots: usize,
    /// Slots that nothing holds.
    pub free_slots: usize,
    /// How new device memory is shared; `None` before the first device loan.
    pub share: Option<Share>,
}

/// Who would get the next message.
#[derive(Clone, Copy)]
pub(crate) struct Audience {
    pub subscribers: usize,
    /// How many there have ever been.
    pub joined: u64,
    /// Stands for the one that has been there longest.
    pub first: Option<u64>,
    pub next_seq: u64,
}

pub(crate) struct Sender {
    core: Arc<Core>,
    presence: Mutex<Option<Presence>>,
}

struct Core {
    address: Address,
    options: Options,
    message_type: MessageType,
    carries_values: bool,
    id: u64,
    /// Payloads copied into loans.
    copies: AtomicU64,
    relay: OnceLock<Weak<dyn Relay>>,
    state: Mutex<State>,
    /// Signalled when a peer has come, gone or answered.
    changed: Condvar,
}

struct State {
    closed: bool,
    pool: Pool,
    outlets: Vec<Outlet>,
    flight: Flight,
    next_seq: u64,
    bytes: u64,
    /// How many subscribers there have ever been.
    joined: u64,
    frame_id: FrameId,
    /// The last message's, and how often they have changed.
    notes: Notes,
    version: u64,
    latch: Option<Latch>,
    last_sweep: i64,
    last_publish: i64,
    /// Whether the last two messages came in quick succession.
    hurried: bool,
    loans: usize,
    dropped: u64,
    host_copies: u64,
    /// Evicted values. Their destructors are the user's, so they run after the lock is released.
    litter: Vec<Parcel>,

    greeting: Vec<Greeting>,
    /// For each GPU that has had a loan: what it can export, and what new slabs use.
    sharing: Vec<(Probes, Option<Method>)>,
    /// Why a peer could not be connected, until that has been reported.
    peer_error: Option<Error>,
    /// Why an explicit `share=` could not be met, until a device loan has reported it.
    share_error: Option<Error>,
}

type Locked<'a> = MutexGuard<'a, State>;

impl Sender {
    pub fn new(
        address: &Address,
        options: &Options,
        message_type: MessageType,
        carries_values: bool,
        id: u64,
    ) -> Result<Self> {
        let state = State {
            closed: false,
            pool: Pool::new(options.pool),
            outlets: Vec::new(),
            flight: Flight::new()?,
            next_seq: 0,
            bytes: 0,
            joined: 0,
            frame_id: FrameId::default(),
            notes: Notes::zeroed(),
            version: 1,
            latch: None,
            last_sweep: 0,
            last_publish: 0,
            hurried: false,
            loans: 0,
            dropped: 0,
            host_copies: 0,
            litter: Vec::new(),
            greeting: Vec::new(),
            sharing: Vec::new(),
            peer_error: None,
            share_error: None,
        };
        let core = Arc::new(Core {
            address: address.clone(),
            options: options.clone(),
            message_type,
            carries_values,
            id,
            relay: OnceLock::new(),
            copies: AtomicU64::new(0),
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let sender = Self { core: core.clone(), presence: Mutex::new(None) };
        let announce = || Presence::announce(address, Role::Publisher, id, core.clone());
        *lock(&sender.presence) = options.private.is_none().then(announce).transpose()?;
        let mut state = wait_until(&core.changed, core.lock(), State::handshake_deadline);
        core.welcome_silent(&mut state);
        let failure = state.peer_error.take();
        drop(state);
        failure.map_or(Ok(sender), Err)
    }

    pub fn id(&self) -> u64 {
        self.core.id
    }

    #[inline]
    pub fn message_type(&self) -> &MessageType {
        &self.core.message_type
    }

    #[inline]
    pub fn audience(&self) -> Audience {
        let state = self.core.lock();
        let subscribers = state.subscribers();
        let first = state.outlets.iter().find(|outlet| outlet.is_active()).map(|outlet| outlet.id);
        Audience { subscribers, joined: state.joined, first, next_seq: state.next_seq }
    }

    #[inline]
    pub fn has_lent(&self, lease: &Lease) -> bool {
        Arc::ptr_eq(&self.core, &lease.core)
    }

    pub fn set_frame_id(&self, frame_id: FrameId) {
        self.core.lock().frame_id = frame_id;
    }

    pub fn take_peer_error(&self) -> Option<Error> {
        self.core.lock().peer_error.take()
    }

    pub fn wait_for_subscribers(&self, count: usize, timeout: Duration) -> Result<()> {
        let end = deadline_after(timeout);
        let waiting =
            |state: &State| state.subscribers() < count && state.peer_error.is_none() && !state.closed;
        let mut state =
            wait_until(&self.core.changed, self.core.lock(), |state| waiting(state).then_some(end));
        state.ensure_open()?;
        match state.subscribers() {
            enough if enough >= count => Ok(()),
            found => Err(state.peer_error.take().unwrap_or_else(|| Error::Timeout {
                what: format!("{count} subscribers of {}; there are {found}", self.core.address),
                waited: timeout,
            })),
        }
    }

    pub fn stats(&self) -> PublisherStats {
        self.core.stats(&mut self.core.lock())
    }

    /// Waits, for a bounded time, until what was published can be read without us.
    pub fn close(&self) {
        drop(lock(&self.presence).take());
        let mut state = self.core.lock();
        if std::mem::replace(&mut state.closed, true) {
            return;
        }
        state.greeting.clear();
        state.outlets.iter().for_each(Outlet::unblock);
        self.core.changed.notify_all();

        let mut patience = Patience::new(CLOSE_FENCES);
        let mut waiting = true;
        while waiting && state.awaits_gpu() && state.subscribers() > 0 {
            drop(state);
            waiting = patience.pause();
            state = self.core.lock();
        }
        let end = deadline_after(CLOSE_MAPPING);
        let unmapped =
            |outlet: &Outlet| outlet.link.has_unsent() || outlet.lent.iter().any(|lent| !lent.mapped);
        let mapping =
            |state: &State| state.outlets.iter().any(|outlet| outlet.is_active() && unmapped(outlet));
        let mut state = wait_until(&self.core.changed, state, |state| mapping(state).then_some(end));

        let unfinished = state.awaits_gpu();
        let State { pool, outlets, .. } = &mut *state;
        outlets.retain_mut(|outlet| {
            outlet.forget(pool);
            outlet.link.send(Notice::Bye);
            // These stay with the socket thread until the reader has closed.
            unfinished || !outlet.lent.is_empty() || outlet.link.has_unsent() || outlet.parcels.is_some()
        });
        state.replace_latch(None);
        state.empty_pool();
        unlock(state);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.close();
    }
}

impl Core {
    #[inline]
    fn lock(&self) -> Locked<'_> {
        lock(&self.state)
    }

    /// Lets one polling interval pass without the lock. Also returns false once the time is over.
    fn pause<'a>(&'a self, state: Locked<'a>, patience: &mut Patience) -> (Locked<'a>, bool) {
        drop(state);
        let in_time = patience.pause();
        (self.lock(), in_time)
    }
}

/// Releases the lock, and then drops the values that were evicted under it.
#[inline(always)]
fn unlock(mut state: Locked<'_>) {
    if !state.litter.is_empty() {
        let litter = std::mem::take(&mut state.litter);
        drop(state);
        drop(litter);
    }
}

impl State {
    #[inline]
    fn ensure_open(&self) -> Result<()> {
        if self.closed { Err(Error::Closed) } else { Ok(()) }
    }

    /// Frees all of a closed pool but the slabs of open loans.
    fn empty_pool(&mut self) {
        self.flight.clear(&mut self.pool);
        self.pool.clear();
    }

    fn subscribers(&self) -> usize {
        self.outlets.iter().filter(|outlet| outlet.is_active()).count()
    }

    fn awaits_gpu(&mut self) -> bool {
        self.flight.collect(&mut self.pool);
        self.flight.first_unfinished().is_some()
    }

    fn handshake_deadline(&self) -> Option<Instant> {
        let connecting =
            self.outlets.iter().filter(|outlet| outlet.phase != Phase::Left && !outlet.connected);
        connecting
            .map(|outlet| outlet.deadline)
            .chain(self.greeting.iter().map(|greeting| greeting.deadline))
            .max()
    }

    /// Frees all that readers and the GPU are done with.
    fn collect(&mut self) {
        self.flight.collect(&mut self.pool);
        for outlet in &mut self.outlets {
            outlet.collect(&mut self.pool);
        }
    }
}
