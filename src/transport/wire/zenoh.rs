//! `zenoh://`: the topic is the key and CDR the payload. An attachment has what the CDR lacks, and liveliness tokens count the peers.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use zenoh::bytes::{Encoding, ZBytes};
use zenoh::liveliness::LivelinessToken;
use zenoh::pubsub::{Publisher, Subscriber};
use zenoh::qos::CongestionControl;
use zenoh::query::{QueryTarget, Queryable};
use zenoh::sample::{Sample, SampleKind};
use zenoh::shm::{
    AllocAlignment, Defragment, GarbageCollect, OwnedShmBuf, PosixShmProviderBackend, ShmProvider,
    ShmProviderBuilder, ZShm, ZShmMut,
};
use zenoh::{Session, Wait};

use super::{Body, Letter, Pieces, Reader, Sink, TURN, Writer};
use crate::error::{Error, Result, invalid};
use crate::message::message_type::is_ros_name;
use crate::message::ros::{Form, read_note};
use crate::message::{Container, MessageType, RawData, View};
use crate::os::{lock, random_id};
use crate::transport::local::Borrowed;
use crate::transport::{Address, Options, Qos, ZenohOptions};

const CDR: &str = "application/cdr;";
const LOCK: &str = "lock its shared memory (raise `ulimit -l`, or lower pool=)";
const SHM_POOL: usize = 64 << 20;
const SHM_ALIGNMENT: usize = 256;
/// A smaller payload is quicker to copy than to keep.
const SMALL: usize = 4096;

fn failure(action: &str) -> impl FnOnce(zenoh::Error) -> Error {
    move |cause| {
        // Each of zenoh's errors ends in the place of its source code.
        let text = cause.to_string();
        Error::Backend(format!("zenoh cannot {action}: {}", text.split(" at /").next().unwrap_or_default()))
    }
}

/// Endpoints with the same settings share a session, as they have to for `listen=`.
fn session(wanted: &ZenohOptions) -> Result<Arc<Session>> {
    static FIRST_USER: OnceLock<u32> = OnceLock::new();
    static OPEN: Mutex<Vec<(ZenohOptions, Weak<Session>)>> = Mutex::new(Vec::new());
    super::refuse_after_fork(&FIRST_USER, "zenoh")?;
    let mut open = lock(&OPEN);
    open.retain(|(_, session)| session.strong_count() > 0);
    if let Some(session) =
        open.iter().find(|(settings, _)| settings == wanted).and_then(|found| found.1.upgrade())
    {
        return Ok(session);
    }
    if wanted.shm {
        // The first loan locks zenoh's own tables, and panics if it cannot. So they come ahead of any pool.
        let small = provider(4096)?;
        let first_loan =
            std::panic::AssertUnwindSafe(|| drop(small.alloc((SHM_ALIGNMENT, alignment())).wait()));
        std::panic::catch_unwind(first_loan).map_err(|_| Error::Backend(format!("zenoh cannot {LOCK}")))?;
    }
    let start = || {
        let given = std::env::var_os(zenoh::Config::DEFAULT_CONFIG_PATH_ENV).is_some();
        let mut config = if given { zenoh::Config::from_env()? } else { zenoh::Config::default() };
        config.insert_json5("transport/shared_memory/enabled", &wanted.shm.to_string())?;
        if !(wanted.listen.is_empty() && wanted.connect.is_empty()) {
            config.insert_json5("scouting/multicast/enabled", "false")?;
            config.insert_json5("listen/endpoints", &format!("{:?}", wanted.listen))?;
            config.insert_json5("connect/endpoints", &format!("{:?}", wanted.connect))?;
            config.insert_json5(
                "connect/retry",
                "{period_init_ms: 100, period_max_ms: 500, period_increase_factor: 2}",
            )?;
        }
        zenoh::open(config).wait()
    };
    let session = Arc::new(start().map_err(failure("open a session"))?);
    open.push((wanted.clone(), Arc::downgrade(&session)));
    Ok(session)
}

/// Our token, and those of the other side. The fields are dropped in this order.
struct Roll {
    _token: LivelinessToken,
    _watch: Subscriber<()>,
    present: Arc<Mutex<(HashSet<String>, u64)>>,
    session: Arc<Session>,
}

impl Roll {
    fn new(session: Arc<Session>, key: &str, [ours, theirs]: [&str; 2]) -> Result<Self> {
        let present = Arc::<Mutex<(HashSet<String>, u64)>>::default();
        let shared = present.clone();
        let note = move |token: Sample| {
            let (present, joined) = &mut *lock(&shared);
            match token.kind() {
                SampleKind::Put => *joined += u64::from(present.insert(token.key_expr().to_string())),
                SampleKind::Delete => _ = present.remove(token.key_expr().as_str()),
            }
        };
        let liveliness = session.liveliness();
        let watch = liveliness
            .declare_subscriber(format!("@zerolane/{key}/{theirs}/*"))
            .history(true)
            .callback(note)
            .wait();
        let token = liveliness.declare_token(format!("@zerolane/{key}/{ours}/{:016x}", random_id()?)).wait();
        let (_watch, _token) =
            watch.and_then(|watch| Ok((watch, token?))).map_err(failure("announce an endpoint"))?;
        Ok(Self { _token, _watch, present, session })
    }
}

fn receipt_key(key: &str) -> String {
    format!("@zerolane/{key}/@receipt")
}

struct ZenohWriter {
    publisher: Publisher<'static>,
    /// Whether anything subscribes, and how often that has become so. Other programs have no tokens.
    matched: Arc<(AtomicBool, AtomicU64)>,
    latched: bool,
    provider: Option<ShmProvider<PosixShmProviderBackend>>,
    /// Whether a loan has been sent since the last flush.
    unconfirmed: AtomicBool,
    roll: Roll,
}

pub(crate) fn writer(address: &Address, options: &Options) -> Result<Box<dyn Writer>> {
    let (session, key) = (session(&options.zenoh)?, address.with_domain());
    // With `sensor`, it is the gateway's thread that waits, and its queue that drops.
    let publisher =
        session.declare_publisher(key.clone()).congestion_control(CongestionControl::Block).wait();
    let (publisher, matched) =
        (publisher.map_err(failure("publish"))?, Arc::<(AtomicBool, AtomicU64)>::default());
    let shared = matched.clone();
    let note = move |status: zenoh::matching::MatchingStatus| {
        shared.0.store(status.matching(), Ordering::Relaxed);
        shared.1.fetch_add(status.matching().into(), Ordering::Relaxed);
    };
    // A service's peers all have tokens, and each has to count once.
    if !address.is_internal() {
        publisher
            .matching_listener()
            .callback(note)
            .background()
            .wait()
            .map_err(failure("watch for subscribers"))?;
    }
    // A service has several publishers for each client.
    let lends = options.zenoh.shm && !address.is_internal();
    Ok(Box::new(ZenohWriter {
        publisher,
        matched,
        latched: options.qos == Qos::Latched,
        provider: lends.then(|| provider(options.pool.unwrap_or(SHM_POOL))).transpose()?,
        unconfirmed: AtomicBool::new(false),
        roll: Roll::new(session, &key, ["@pub", "@sub"])?,
    }))
}

fn provider(size: usize) -> Result<ShmProvider<PosixShmProviderBackend>> {
    let provider =
        ShmProviderBuilder::default_backend((size.next_multiple_of(SHM_ALIGNMENT), alignment())).wait();
    provider.map_err(failure(LOCK))
}

fn alignment() -> AllocAlignment {
    AllocAlignment::new(SHM_ALIGNMENT.ilog2() as u8).expect("it is small")
}

/// A loan of zenoh's, before and after it has first been sent.
struct Lent(Mutex<Option<ZShmMut>>, OnceLock<ZShm>);

impl Lent {
    fn finish(&self, len: usize) -> Option<ZBytes> {
        let len = len.try_into().ok()?;
        if let Some(mut buffer) = lock(&self.0).take() {
            buffer.try_resize(len).expect("a loan does not grow");
            self.1.get_or_init(|| buffer.into());
        }
        self.1.get().map(|buffer| buffer.clone().into())
    }
}

/// Keeps a payload until zenoh has written it.
struct Kept(Letter);

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        self.0.pieces()[0]
    }
}

impl Writer for ZenohWriter {
    fn readers(&self) -> (usize, u64) {
        let (present, joined) = &*lock(&self.roll.present);
        let matched = self.matched.0.load(Ordering::Relaxed);
        (present.len().max(matched.into()), joined + self.matched.1.load(Ordering::Relaxed))
    }

    fn send(&self, letter: &Letter) -> Result<bool> {
        let (name, payload) = (letter.message_type.name(), letter.payload());
        let form = Form::exact(name, &letter.message);
        let parts = form.write(name, &View::checked(letter.header, letter.message, &payload))?;
        let mut note = parts.note(name, &letter.header)?;
        note.push(self.latched.into());
        note.extend(letter.definition());
        let in_place = matches!((&payload, &parts.payload), (Cow::Borrowed(_), Cow::Borrowed(_)));
        let lent = letter.body.borrowed().and_then(Borrowed::owner::<Lent>).filter(|_| in_place);
        let kept = || {
            (in_place && payload.len() >= SMALL)
                .then(|| bytes::Bytes::from_owner(Kept(letter.clone())).into())
        };
        let cdr = match lent.and_then(|lent| lent.finish(payload.len())).or_else(kept) {
            None => parts.in_a_row().concat().into(),
            Some(payload) => {
                let mut cdr = ZBytes::writer();
                [parts.before.into(), payload, parts.after.into()]
                    .into_iter()
                    .for_each(|piece| cdr.append(piece));
                cdr.finish()
            }
        };
        let encoding = Encoding::APPLICATION_CDR.with_schema(form.ros_type(&letter.message_type).name());
        self.publisher.put(cdr).encoding(encoding).attachment(note).wait().map_err(failure("send"))?;
        self.unconfirmed.fetch_or(self.provider.is_some(), Ordering::SeqCst);
        Ok(true)
    }

    /// zenoh's shared memory cannot be received once its sender has closed. A query follows the samples on each link, so
    /// when it has ended, they have been received.
    fn flush(&self, timeout: Duration) -> bool {
        if !self.unconfirmed.swap(false, Ordering::SeqCst) {
            return true;
        }
        let query = self.roll.session.get(receipt_key(self.publisher.key_expr())).target(QueryTarget::All);
        let replies = query.timeout(timeout.clamp(TURN, Duration::from_secs(1))).wait();
        // The only reply is the one that says that the time is over.
        let ended = replies.is_ok_and(|replies| replies.recv().is_err());
        self.unconfirmed.fetch_or(!ended, Ordering::SeqCst);
        ended
    }

    fn lend(&self, _: usize, len: usize) -> Option<Borrowed> {
        let request =
            self.provider.as_ref()?.alloc((len.checked_next_multiple_of(SHM_ALIGNMENT)?, alignment()));
        let mut buffer =
            request.with_policy::<GarbageCollect<zenoh::shm::JustAlloc, Defragment>>().wait().ok()?;
        let bytes = std::ptr::NonNull::from(&mut buffer[..len]);
        // SAFETY: the memory is mapped for as long as the buffer or its successor lives, and is ours alone until it is sent.
        Some(unsafe { Borrowed::new(bytes, Lent(Mutex::new(Some(buffer)), OnceLock::new())) })
    }
}

impl Body for ZBytes {
    fn pieces(&self) -> Pieces<'_> {
        self.slices().collect()
    }
}

struct ZenohReader {
    _subscriber: Subscriber<()>,
    _receipts: Queryable<()>,
    roll: Roll,
}

pub(crate) fn reader(
    address: &Address,
    options: &Options,
    wanted: Option<MessageType>,
    sink: Sink,
) -> Result<Box<dyn Reader>> {
    let (session, key, shm) = (session(&options.zenoh)?, address.with_domain(), options.zenoh.shm);
    let arrive = move |sample: Sample| {
        if sample.kind() == SampleKind::Put {
            sink(read(&sample, wanted.as_ref()).map(|letter| Letter { lent: shm, ..letter }));
        }
    };
    let _subscriber =
        session.declare_subscriber(key.clone()).callback(arrive).wait().map_err(failure("subscribe"))?;
    let _receipts =
        session.declare_queryable(receipt_key(&key)).callback(drop).wait().map_err(failure("subscribe"))?;
    Ok(Box::new(ZenohReader { _subscriber, _receipts, roll: Roll::new(session, &key, ["@sub", "@pub"])? }))
}

fn read(sample: &Sample, wanted: Option<&MessageType>) -> Result<Letter> {
    let (payload, len) = (sample.payload(), sample.payload().len());
    let note = sample
        .attachment()
        .map(ZBytes::to_bytes)
        .filter(|note| note.starts_with(&crate::message::byte_form::MAGIC));
    let mut noted = None;
    if let Some(note) = note {
        let (head, range, rest) = read_note(&note, len)?;
        let (&latched, definition) =
            rest.split_first().ok_or_else(|| invalid!("an attachment is cut off"))?;
        // A subscriber of the ROS 2 type takes a container's CDR as it is.
        if wanted.is_none_or(|wanted| wanted.name() == head.type_name || !is_ros_name(wanted.name())) {
            let letter = Letter::with_head(&head, definition, Arc::new(payload.clone()), range);
            return Ok(Letter { latched: latched == 1, ..letter });
        }
        noted = Some((head.header, latched == 1));
    }
    let (encoding, body) = (sample.encoding().to_string(), Arc::new(payload.to_bytes().into_owned()));
    let found = match (encoding.strip_prefix(CDR).filter(|name| is_ros_name(name)), wanted) {
        (Some(name), _) => super::type_named(name, wanted),
        (None, Some(wanted)) if wanted.name() != RawData::NAME => {
            Form::all_for(wanted.name())[0].ros_type(wanted).clone()
        }
        (None, _) => return Ok(Letter::raw(body, len)),
    };
    let letter = Letter::from_cdr(Form::reading(&found, wanted).unwrap_or(Form::Itself), &found, body, len)?;
    Ok(match noted {
        Some((header, latched)) => Letter { header, latched, numbered: true, ..letter },
        None => letter,
    })
}

impl Reader for ZenohReader {
    fn writers(&self) -> usize {
        lock(&self.roll.present).0.len()
    }
}
