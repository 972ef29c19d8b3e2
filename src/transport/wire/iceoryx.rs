//! `shm2://`: an iceoryx2 service of byte slices, each a byte form, and an event service of the same name that wakes readers.

#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::hash::BuildHasher;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use iceoryx2::identifiers::UniqueNotifierId;
use iceoryx2::port::notifier::Notifier;
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::{BackpressureAction, BackpressureInfo};
use iceoryx2::prelude::{
    AllocationStrategy, BackpressureStrategy, CallbackProgression, Config, EventId, LogLevel, Node,
    NodeBuilder, PortFactory, ServiceName, SignalHandlingMode, set_log_level_from_env_or,
};
use iceoryx2::sample::Sample;
use iceoryx2::sample_mut_uninit::SampleMutUninit;
use iceoryx2::service::ipc_threadsafe::Service;
use iceoryx2::service::port_factory::{event, publish_subscribe};
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use smallvec::smallvec;

use super::{Body, Letter, Pieces, Reader, Sink, TURN, Writer};
use crate::error::{Error, Result};
use crate::message::byte_form;
use crate::os::clock::Patience;
use crate::os::lock;
use crate::os::worker::Looping;
use crate::transport::local::Borrowed;
use crate::transport::{Address, Options, Qos};

/// In a service that we create: the ports on each side, a reader's queue and samples, and a writer's loans.
const LIMIT: usize = 16;
/// How often a reader looks for the messages of programs that send no event.
const POLL: Duration = Duration::from_millis(2);
/// A reader's receipt is one of this many events.
const RECEIPTS: usize = 4096;
/// What payloads leave free in `/dev/shm`, for the records that iceoryx2 writes there unchecked.
const HEADROOM: usize = 2 << 20;
const BURY_EVERY: Duration = Duration::from_millis(100);

type Unsent = SampleMutUninit<Service, [MaybeUninit<u8>], ()>;

fn failure<E: Debug>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Backend(format!("iceoryx2 cannot {action}: {cause:?}"))
}

struct Services {
    data: publish_subscribe::PortFactory<Service, [u8], ()>,
    events: event::PortFactory<Service>,
    /// A publisher that has to know how far our readers are listens here, and meanwhile they send an event for each look.
    receipts: event::PortFactory<Service>,
    buried: Mutex<Instant>,
    node: Node<Service>,
}

impl Services {
    fn open(address: &Address) -> Result<Arc<Self>> {
        set_log_level_from_env_or(LogLevel::Error);
        let node =
            NodeBuilder::new().config(&Config::default()).signal_handling_mode(SignalHandlingMode::Disabled);
        let node = node.create().map_err(failure("start"))?;
        let name = ServiceName::new(&address.with_domain())
            .map_err(failure("take the topic as a service's name"))?;
        let builder = || node.service_builder(&name).publish_subscribe::<[u8]>();
        // A service that another program has made keeps its own limits.
        let data = builder().open().or_else(|_| {
            let ours =
                builder().max_publishers(LIMIT).max_subscribers(LIMIT).max_nodes(2 * LIMIT).history_size(0);
            let ours = ours.subscriber_max_buffer_size(LIMIT / 2).subscriber_max_borrowed_samples(LIMIT);
            ours.enable_safe_overflow(false).open_or_create()
        });
        let data = data.map_err(failure("open the topic as a service of byte slices"))?;
        let events = node
            .service_builder(&name)
            .event()
            .open_or_create()
            .map_err(failure("open the topic's events"))?;
        let name =
            ServiceName::new(&format!("{name}/_/receipts")).map_err(failure("take so long a topic"))?;
        let receipts = node.service_builder(&name).event().event_id_max_value(RECEIPTS).open_or_create();
        let receipts = receipts.map_err(failure("open the topic's receipts"))?;
        Ok(Arc::new(Self { data, events, receipts, buried: Mutex::new(Instant::now()), node }))
    }

    /// Removes the ports of killed processes, now and then.
    fn bury(&self) {
        let mut buried = lock(&self.buried);
        if buried.elapsed() >= BURY_EVERY {
            self.node.try_cleanup_dead_nodes();
            *buried = Instant::now();
        }
    }
}

/// What a reader's look has found.
#[derive(Clone, Copy)]
enum Found {
    Something,
    Nothing,
}

fn receipt(notifier: UniqueNotifierId, found: Found) -> EventId {
    let reader = foldhash::quality::FixedState::default().hash_one(notifier.value()) as usize;
    EventId::new(reader % (RECEIPTS / 2) * 2 + found as usize)
}

struct IceoryxWriter {
    /// A send that waits for a reader holds iceoryx2's own lock, which cannot be tried.
    publisher: Mutex<Publisher<Service, [u8], ()>>,
    notifier: Notifier<Service>,
    lends: bool,
    abandoned: Arc<AtomicBool>,
    present: Mutex<(HashSet<u128>, u64)>,
    /// Whether anything has been sent since the last flush.
    unconfirmed: AtomicBool,
    /// How many more messages fit into a reader's queue before it has to have connected.
    credit: AtomicUsize,
    /// The length of the longest loan, and since that, of the longest at each address.
    committed: Mutex<(usize, HashMap<usize, usize>)>,
    services: Arc<Services>,
}

pub(crate) fn writer(address: &Address, options: &Options) -> Result<Box<dyn Writer>> {
    let (services, abandoned) = (Services::open(address)?, Arc::new(AtomicBool::new(false)));
    let (shared, given_up, lossy) =
        (Arc::downgrade(&services), abandoned.clone(), options.qos == Qos::Sensor);
    let when_full = move |full: &BackpressureInfo| {
        shared.upgrade().inspect(|services| services.bury());
        let give_up = given_up.load(Ordering::Relaxed) || (lossy && full.elapsed_time >= TURN);
        if give_up { BackpressureAction::DiscardData } else { BackpressureAction::Retry }
    };
    let publisher =
        services.data.publisher_builder().max_loaned_samples(2 * LIMIT).initial_max_slice_len(4096);
    let publisher =
        publisher.allocation_strategy(AllocationStrategy::PowerOfTwo).set_backpressure_handler(when_full);
    let publisher = publisher.backpressure_strategy(BackpressureStrategy::RetryUntilDelivered).create();
    Ok(Box::new(IceoryxWriter {
        publisher: Mutex::new(publisher.map_err(failure("publish"))?),
        notifier: services.events.notifier_builder().create().map_err(failure("send events"))?,
        // A loan that has been sent cannot be sent again to a late reader.
        lends: options.qos != Qos::Latched,
        abandoned,
        present: Mutex::default(),
        unconfirmed: AtomicBool::new(false),
        credit: AtomicUsize::new(if lossy {
            usize::MAX
        } else {
            services.data.static_config().subscriber_max_buffer_size()
        }),
        committed: Mutex::default(),
        services,
    }))
}

/// A loan of iceoryx2's, and where its payload starts.
struct Lent(Mutex<Option<Unsent>>, usize);

impl IceoryxWriter {
    /// iceoryx2 does not commit its memory, so writing it would raise SIGBUS once `/dev/shm` is full.
    fn loan(&self, publisher: &Publisher<Service, [u8], ()>, len: usize) -> Result<Unsent> {
        let mut sample = publisher.loan_slice_uninit(len).map_err(failure("lend memory"))?;
        let (start, (longest, known)) = (sample.payload_mut().as_mut_ptr(), &mut *lock(&self.committed));
        if len > *longest {
            // New memory may lie where old memory did.
            (*longest, *known) = (len, HashMap::new());
        }
        if known.get(&start.addr()).is_none_or(|&committed| committed < len) {
            let before = start.addr() % rustix::param::page_size();
            // SAFETY: these are the pages of our loan, and their content does not change.
            let commit = || unsafe {
                madvise(start.wrapping_sub(before).cast(), before + len, Advice::LinuxPopulateWrite)
            };
            let room = rustix::fs::statvfs("/dev/shm").ok().filter(|room| room.f_blocks > 0);
            let fits = room.is_none_or(|room| room.f_bavail * room.f_frsize >= (len + HEADROOM) as u64);
            match if fits { commit() } else { Err(Errno::NOSPC) } {
                // Linux has the call from 5.14 on.
                Ok(()) | Err(Errno::INVAL) => _ = known.insert(start.addr(), len),
                Err(_) => {
                    return Err(Error::Backend(format!(
                        "/dev/shm has no room for {len} more bytes of iceoryx2's"
                    )));
                }
            }
        }
        Ok(sample)
    }

    /// Whether each of our readers takes a look from now on, and finds one of those, within that time.
    fn await_looks(&self, wanted: &[Found], timeout: Duration) -> bool {
        let (receipts, mut patience, mut heard) =
            (&self.services.receipts, Patience::new(timeout), HashMap::new());
        let listener = receipts.listener_builder().create();
        loop {
            self.services.bury();
            let mut owed = false;
            // A reader's first receipt may be for an earlier look.
            receipts.dynamic_config().list_notifiers(|reader| {
                let counts =
                    wanted.iter().filter_map(|&found| heard.get(&receipt(reader.notifier_id, found)));
                owed |= counts.sum::<u32>() < 2;
                CallbackProgression::Continue
            });
            let (true, Ok(listener), Some(left)) = (owed, &listener, patience.left()) else { return !owed };
            let _ = self.notifier.notify();
            let _ = listener.timed_wait(|event| *heard.entry(event.id).or_insert(0) += 1, left.min(TURN));
        }
    }

    fn publisher_unless_waiting(&self) -> Option<MutexGuard<'_, Publisher<Service, [u8], ()>>> {
        let mut patience = Patience::new(TURN);
        loop {
            match self.publisher.try_lock() {
                Err(_) if patience.pause() => {}
                found => return found.ok(),
            }
        }
    }
}

fn fill(sample: &mut Unsent, parts: &[&[u8]]) {
    let mut rest = sample.payload_mut();
    for part in parts {
        let place;
        (place, rest) = rest.split_at_mut(part.len());
        place.write_copy_of_slice(part);
    }
}

impl Writer for IceoryxWriter {
    fn readers(&self) -> (usize, u64) {
        self.services.bury();
        let mut now = HashSet::new();
        self.services.data.dynamic_config().list_subscribers(|subscriber| {
            now.insert(subscriber.subscriber_id.value());
            CallbackProgression::Continue
        });
        let (present, joined) = &mut *lock(&self.present);
        *joined += now.difference(present).count() as u64;
        *present = now;
        (present.len(), *joined)
    }

    fn is_heard(&self) -> bool {
        self.services.data.dynamic_config().number_of_subscribers() > 0
    }

    fn send(&self, letter: &Letter) -> Result<bool> {
        // A reader that is older than we are connects with its next look. Until then, iceoryx2 drops what does not fit.
        if self.credit.load(Ordering::Relaxed) == 0 {
            if !self.await_looks(&[Found::Something, Found::Nothing], 10 * TURN) {
                return Ok(false);
            }
            self.credit.store(usize::MAX, Ordering::Relaxed);
        }
        self.credit.fetch_sub(1, Ordering::Relaxed);
        let (head, publisher) = (letter.head()?, lock(&self.publisher));
        let lent =
            letter.body.borrowed().and_then(Borrowed::owner::<Lent>).filter(|lent| lent.1 == head.len());
        let sample = match lent.and_then(|lent| lock(&lent.0).take()) {
            Some(mut sample) => {
                fill(&mut sample, &[&head]);
                sample
            }
            None => {
                let payload = letter.payload();
                let parts = [&head, &*payload, letter.definition()];
                let mut sample = self.loan(&publisher, parts.iter().map(|part| part.len()).sum())?;
                fill(&mut sample, &parts);
                sample
            }
        };
        // SAFETY: it is shared memory, whose bytes always have some value.
        unsafe { sample.assume_init() }.send().map_err(failure("send"))?;
        self.unconfirmed.store(true, Ordering::SeqCst);
        // A reader that this misses looks by itself.
        let _ = self.notifier.notify();
        Ok(true)
    }

    fn lend(&self, head: usize, len: usize) -> Option<Borrowed> {
        let publisher = self.lends.then(|| self.publisher_unless_waiting())??;
        let mut sample = self.loan(&publisher, head + len).ok()?;
        let start = NonNull::from(&mut sample.payload_mut()[head..]).cast::<u8>();
        // SAFETY: the bytes have values as above, and are ours alone until `send` takes the sample, after which the
        // gateway drops the letter unread.
        Some(unsafe {
            Borrowed::new(NonNull::slice_from_raw_parts(start, len), Lent(Mutex::new(Some(sample)), head))
        })
    }

    /// A reader maps our memory with the first message that it takes from there, and cannot once we have closed.
    fn flush(&self, timeout: Duration) -> bool {
        let done =
            !self.unconfirmed.swap(false, Ordering::SeqCst) || self.await_looks(&[Found::Nothing], timeout);
        self.unconfirmed.fetch_or(!done, Ordering::SeqCst);
        done
    }

    fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

/// A sample, and a count of those that exist.
struct Received(Sample<Service, [u8], ()>, #[expect(dead_code, reason = "it is only counted")] Arc<()>);

// SAFETY: shared use only reads the payload, which nobody writes while the sample lives.
unsafe impl Sync for Received {}

impl Body for Received {
    fn pieces(&self) -> Pieces<'_> {
        smallvec![self.0.payload()]
    }
}

struct IceoryxReader {
    _thread: Looping,
    services: Arc<Services>,
}

pub(crate) fn reader(address: &Address, sink: Sink) -> Result<Box<dyn Reader>> {
    let services = Services::open(address)?;
    let listener = services.events.listener_builder().create().map_err(failure("wait for events"))?;
    let (shared, receipts) =
        (services.clone(), services.receipts.notifier_builder().create().map_err(failure("send receipts"))?);
    let subscriber = services.data.subscriber_builder().create().map_err(failure("subscribe"))?;
    let (limit, count) = (services.data.static_config().subscriber_max_borrowed_samples(), Arc::new(()));
    let confirm = move |found| {
        if shared.receipts.dynamic_config().number_of_listeners() > 0 {
            let _ = receipts.notify_with_custom_event_id(receipt(receipts.id(), found));
        }
    };
    let turn = move || match subscriber.receive() {
        Ok(Some(sample)) => {
            confirm(Found::Something);
            let (len, is_ours) = (sample.len(), sample.starts_with(&byte_form::MAGIC));
            // At the limit, the next receive would fail, so from there on payloads are copied.
            let (lent, body) = (Arc::strong_count(&count) < limit, Arc::new(Received(sample, count.clone())));
            let letter = match is_ours {
                true => Letter::from_byte_form(body, 0..len),
                false => Ok(Letter::raw(body, len)),
            };
            sink(letter.map(|letter| Letter { lent, ..letter }));
        }
        Ok(None) => {
            confirm(Found::Nothing);
            let _ = listener.timed_wait(drop, POLL);
        }
        Err(cause) => {
            sink(Err(failure("receive")(cause)));
            std::thread::sleep(TURN);
        }
    };
    Ok(Box::new(IceoryxReader { _thread: Looping::start("zerolane-shm2", turn)?, services }))
}

impl Reader for IceoryxReader {
    fn writers(&self) -> usize {
        self.services.bury();
        self.services.data.dynamic_config().number_of_publishers()
    }
}
