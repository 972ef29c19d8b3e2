//! Cyclone DDS's C interface, made safe.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::hash::BuildHasher;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::time::Duration;

use cyclors::qos::Qos;
use cyclors::*;
use smallvec::{SmallVec, smallvec};

use super::{ANY, Class, OTHERS, OWNER};
use crate::error::{Error, Result};
use crate::os::lock;
use crate::transport::wire::{Body, ENDPOINT_BITS, Pieces};

const TIMEOUT: i32 = -10;
const PRECONDITION_NOT_MET: i32 = -4;
const ANY_STATE: u32 = 127;

fn check(code: i32, action: &str) -> Result<i32> {
    if code >= 0 {
        return Ok(code);
    }
    // SAFETY: it returns a static string for any code.
    let reason = unsafe { CStr::from_ptr(dds_strretcode(code)) }.to_string_lossy();
    Err(Error::Backend(format!("Cyclone DDS cannot {action}: {reason}")))
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| crate::error::invalid!("DDS takes no NUL in {text:?}"))
}

/// Starts a domain unless it runs. It stays for as long as the process does.
pub(super) fn start_domain(domain: u32, config: &str) -> Result<()> {
    unsafe extern "C" fn log(_: *mut c_void, entry: *const dds_log_data_t) {
        // SAFETY: Cyclone passes an entry with a NUL-terminated message.
        let message = unsafe { CStr::from_ptr((*entry).message) }.to_string_lossy();
        tracing::warn!("Cyclone DDS: {}", message.trim_end());
    }
    let config = c_text(config)?;
    // SAFETY: the sink is a plain function, and the text is read during the call.
    match unsafe { (dds_set_log_sink(Some(log), null_mut()), dds_create_domain(domain, config.as_ptr())).1 } {
        PRECONDITION_NOT_MET => Ok(()),
        code => {
            check(code, "start; look at CYCLONEDDS_URI and the network interfaces, and at its log").map(drop)
        }
    }
}

/// Any entity. Cyclone checks each handle and its kind, and locks by itself.
pub(super) struct Entity(dds_entity_t);

impl Drop for Entity {
    fn drop(&mut self) {
        // SAFETY: see the type. It returns when the entity's callbacks have.
        unsafe { dds_delete(self.0) };
    }
}

/// A reader or a writer, in this process or another.
#[derive(Clone)]
pub(super) struct Remote {
    pub topic: String,
    pub type_name: String,
    pub class: Class,
    /// Its process in the upper 40 bits.
    pub id: u64,
    /// The same for the readers of one of our subscribers.
    pub owner: u64,
    /// ROS 2 names, with commas between.
    others: String,
}

/// The class and the user data. cyclors' own conversion would free Cyclone's memory with Rust's allocator.
///
/// # Safety
///
/// `qos` has to be one that Cyclone has filled in.
unsafe fn read_qos(qos: *const dds_qos_t) -> (Class, String) {
    let (mut reliability, mut durability) =
        (dds_reliability_kind_DDS_RELIABILITY_BEST_EFFORT, dds_durability_kind_DDS_DURABILITY_VOLATILE);
    let (mut data, mut len, mut said) = (null_mut(), 0, String::new());
    // SAFETY: each call leaves what the QoS lacks as it is. The user data is a copy of that length, which is ours to free.
    unsafe {
        dds_qget_reliability(qos, &mut reliability, null_mut());
        dds_qget_durability(qos, &mut durability);
        if dds_qget_userdata(qos, &mut data, &mut len) && !data.is_null() {
            said = String::from_utf8_lossy(std::slice::from_raw_parts(data.cast(), len)).into_owned();
            dds_free(data);
        }
    }
    let reliable = reliability == dds_reliability_kind_DDS_RELIABILITY_RELIABLE;
    (Class { reliable, durable: durability != dds_durability_kind_DDS_DURABILITY_VOLATILE }, said)
}

impl Remote {
    /// # Safety
    ///
    /// `endpoint` has to be one that Cyclone has filled in.
    unsafe fn read(endpoint: &dds_builtintopic_endpoint_t) -> Self {
        // SAFETY: so its pointers are valid.
        let (topic, type_name, (class, said)) = unsafe {
            (CStr::from_ptr(endpoint.topic_name), CStr::from_ptr(endpoint.type_name), read_qos(endpoint.qos))
        };
        let [process @ .., a, b, c, _] = endpoint.key.v;
        let id = foldhash::quality::FixedState::default().hash_one(process) << ENDPOINT_BITS
            | u64::from(u32::from_be_bytes([0, a, b, c]));
        let owner = said.split(';').find_map(|pair| u64::from_str_radix(pair.strip_prefix(OWNER)?, 16).ok());
        let [topic, type_name] = [topic, type_name].map(|text| text.to_string_lossy().into_owned());
        let others = said.split(';').find_map(|pair| pair.strip_prefix(OTHERS)).unwrap_or_default().into();
        Self { topic, type_name, class, id, owner: owner.unwrap_or(id), others }
    }

    /// Whether its owner adapts to a peer that has one of these types, so that this endpoint's own type is no mismatch.
    pub fn adapts_to(&self, types: &[&str]) -> bool {
        self.others.split(',').any(|other| other == ANY || types.contains(&other))
    }

    /// # Safety
    ///
    /// `found` has to be what a `dds_get_matched_*_data` has returned.
    unsafe fn take(found: *mut dds_builtintopic_endpoint_t) -> Option<Self> {
        // SAFETY: so it is null, or valid and ours to free.
        unsafe {
            let remote = Self::read(found.as_ref()?);
            dds_builtintopic_free_endpoint(found);
            Some(remote)
        }
    }
}

impl Entity {
    pub fn participant(domain: u32) -> Result<Self> {
        // SAFETY: null asks for the defaults.
        check(unsafe { dds_create_participant(domain, null(), null()) }, "join the domain").map(Self)
    }

    /// A topic of serialised messages.
    fn topic(&self, name: &str, type_name: &str) -> Result<Self> {
        let (name, type_name) = (c_text(name)?, c_text(type_name)?);
        // SAFETY: it only reads the names.
        let topic = unsafe {
            cdds_create_blob_topic(self.0, name.as_ptr().cast_mut(), type_name.as_ptr().cast_mut(), true)
        };
        check(topic, "make a topic").map(Self)
    }
}

fn with_qos(qos: &Qos, create: impl FnOnce(*const dds_qos_t) -> dds_entity_t) -> dds_entity_t {
    // SAFETY: it is made and freed here, and entities copy it.
    unsafe {
        let native = qos.to_qos_native();
        let entity = create(native);
        Qos::delete_qos_native(native);
        entity
    }
}

/// Tells of the readers and the writers in a domain. The fields are dropped in this order.
pub(super) struct Discovery {
    wait_set: Entity,
    /// Of the readers, and of the writers.
    lists: [Entity; 2],
}

impl Discovery {
    pub fn new(participant: &Entity) -> Result<Self> {
        const ACTION: &str = "watch the domain";
        // SAFETY: see `Entity`. Null asks for the defaults, and a condition goes with its reader.
        unsafe {
            let wait_set = Entity(check(dds_create_waitset(participant.0), ACTION)?);
            let list = |topic| {
                let reader = Entity(check(dds_create_reader(participant.0, topic, null(), null()), ACTION)?);
                check(
                    dds_waitset_attach(wait_set.0, dds_create_readcondition(reader.0, ANY_STATE), 0),
                    ACTION,
                )
                .map(|_| reader)
            };
            let lists = [list(DDS_BUILTIN_TOPIC_DCPSSUBSCRIPTION)?, list(DDS_BUILTIN_TOPIC_DCPSPUBLICATION)?];
            Ok(Self { wait_set, lists })
        }
    }

    /// Waits for changes. Each has whether it is a writer's, a handle, and the endpoint unless that has left.
    pub fn changes(&self, timeout: Duration) -> Vec<(bool, u64, Option<Remote>)> {
        let mut changes = Vec::new();
        // SAFETY: see `Entity`. A take with a null buffer lends a sample, which is read only if it is valid, and returned.
        unsafe {
            dds_waitset_wait(self.wait_set.0, null_mut(), 0, timeout.as_nanos() as i64);
            for (list, is_writer) in self.lists.iter().zip([false, true]) {
                let (mut sample, mut info) = (null_mut::<c_void>(), std::mem::zeroed::<dds_sample_info_t>());
                while dds_take(list.0, &mut sample, &mut info, 1, 1) == 1 {
                    let alive = info.valid_data && info.instance_state == dds_instance_state_DDS_IST_ALIVE;
                    changes.push((
                        is_writer,
                        info.instance_handle,
                        alive.then(|| Remote::read(&*sample.cast())),
                    ));
                    dds_return_loan(list.0, &mut sample, 1);
                    sample = null_mut();
                }
            }
        }
        changes
    }
}

/// How many readers a writer has, and has ever had.
type Matched = (usize, u64);

/// The fields are dropped in this order. What it knows of its readers is kept here, since asking Cyclone waits for a send.
pub(super) struct RawWriter {
    writer: Entity,
    _topic: Entity,
    matched: Box<Mutex<Matched>>,
    /// As of those counts.
    readers: Mutex<(Matched, Vec<Remote>)>,
}

impl RawWriter {
    pub fn new(participant: &Entity, name: &str, type_name: &str, qos: &Qos) -> Result<Self> {
        unsafe extern "C" fn changed(
            _: dds_entity_t,
            status: dds_publication_matched_status_t,
            matched: *mut c_void,
        ) {
            // SAFETY: the argument is the boxed counts, which outlive the writer.
            *lock(unsafe { &*matched.cast::<Mutex<Matched>>() }) =
                (status.current_count as usize, status.total_count.into());
        }
        let (topic, matched) = (participant.topic(name, type_name)?, Box::<Mutex<Matched>>::default());
        // SAFETY: the writer copies the listener, which is made and freed here.
        let writer = with_qos(qos, |qos| unsafe {
            let listener = dds_create_listener((&raw const *matched).cast_mut().cast());
            dds_lset_publication_matched(listener, Some(changed));
            let writer = dds_create_writer(participant.0, topic.0, qos, listener);
            dds_delete_listener(listener);
            writer
        });
        Ok(Self {
            writer: Entity(check(writer, "publish")?),
            _topic: topic,
            matched,
            readers: Mutex::default(),
        })
    }

    /// Sends the parts as one message. False means that a reader is behind.
    pub fn write(&self, parts: [&[u8]; 3]) -> Result<bool> {
        let mut parts: SmallVec<[&[u8]; 5]> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let split = parts
            .first()
            .and_then(|first| first.split_first_chunk::<4>())
            .filter(|_| len < i32::MAX as usize - 4);
        let (&[a, b, c, _], rest) =
            split.ok_or_else(|| crate::error::invalid!("DDS takes CDR of 4 bytes to 2 GiB, not {len}"))?;
        // Cyclone reads whole words, and the header's last bits say how many bytes of the last are padding.
        let padding = len.wrapping_neg() % 4;
        let header = [a, b, c, padding as u8];
        parts[0] = rest;
        let parts = [&header[..]].into_iter().chain(parts).chain([&[0; 4][..padding]]);
        let parts: SmallVec<[_; 5]> = parts
            .map(|part| ddsrt_iovec_t { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() })
            .collect();
        let mut sertype = null();
        // SAFETY: the type lives as long as its writer. The parts add up to the length, and are copied. A write takes the copy over.
        let code = unsafe {
            check(dds_get_entity_sertype(self.writer.0, &mut sertype), "send")?;
            let kind = ddsi_serdata_kind_SDK_DATA;
            dds_writecdr(
                self.writer.0,
                ddsi_serdata_from_ser_iov(sertype, kind, parts.len(), parts.as_ptr(), len + padding),
            )
        };
        if code == TIMEOUT { Ok(false) } else { check(code, "send").map(|_| true) }
    }

    pub fn matched(&self) -> Matched {
        *lock(&self.matched)
    }

    pub fn readers(&self) -> Vec<Remote> {
        let (mut known, matched) = (lock(&self.readers), self.matched());
        if known.0 != matched || known.1.len() != matched.0 {
            let mut handles = vec![0; matched.0 + 16];
            // SAFETY: it writes no more handles than it is told, and each look-up is passed on as it is returned.
            unsafe {
                let count = dds_get_matched_subscriptions(self.writer.0, handles.as_mut_ptr(), handles.len());
                handles.truncate(count.max(0) as usize);
                let look_up =
                    |&handle| Remote::take(dds_get_matched_subscription_data(self.writer.0, handle));
                *known = (matched, handles.iter().filter_map(look_up).collect());
            }
        }
        known.1.clone()
    }

    pub fn wait_for_acks(&self, timeout: Duration) -> bool {
        // SAFETY: see `Entity`.
        unsafe {
            dds_wait_for_acks(self.writer.0, timeout.as_nanos().try_into().unwrap_or(i64::MAX)) != TIMEOUT
        }
    }
}

/// One reference to a received message.
pub(super) struct Serialized(*mut ddsi_serdata, ddsrt_iovec_t);

// SAFETY: the bytes do not change, and the reference count is atomic.
unsafe impl Send for Serialized {}
// SAFETY: as for `Send`.
unsafe impl Sync for Serialized {}

impl Body for Serialized {
    fn pieces(&self) -> Pieces<'_> {
        // SAFETY: the range is what `ddsi_serdata_to_ser_ref` has given, and stays until it is given back.
        smallvec![unsafe { std::slice::from_raw_parts(self.1.iov_base.cast(), self.1.iov_len) }]
    }
}

impl Drop for Serialized {
    fn drop(&mut self) {
        // SAFETY: this gives it back.
        unsafe { ddsi_serdata_to_ser_unref(self.0, &self.1) };
    }
}

/// A message as a reader's callback gets it.
pub(super) struct Taken {
    pub data: Serialized,
    pub time: i64,
    /// Stands for its writer.
    pub handle: u64,
    reader: dds_entity_t,
}

impl Taken {
    /// `None` if it has left.
    pub fn writer(&self) -> Option<Remote> {
        // SAFETY: the look-up is passed on as it is returned.
        unsafe { Remote::take(dds_get_matched_publication_data(self.reader, self.handle)) }
    }
}

type Callback = Box<dyn Fn(Taken) + Send + Sync>;

/// The fields are dropped in this order, so the callback outlives its last call.
pub(super) struct RawReader {
    reader: Entity,
    _topic: Entity,
    _callback: Box<Callback>,
}

impl RawReader {
    /// `callback` runs on Cyclone's threads, one call at a time.
    pub fn new(
        participant: &Entity,
        name: &str,
        type_name: &str,
        qos: &Qos,
        callback: Callback,
    ) -> Result<Self> {
        unsafe extern "C" fn available(reader: dds_entity_t, callback: *mut c_void) {
            // SAFETY: the argument is the boxed callback, which outlives the reader. A take gives one reference to each
            // message, and only a valid one has bytes.
            unsafe {
                let (mut data, mut info) = (null_mut(), std::mem::zeroed::<dds_sample_info_t>());
                while dds_takecdr(reader, &mut data, 1, &mut info, ANY_STATE) == 1 {
                    if info.valid_data && ddsi_serdata_size(data) >= 4 {
                        let mut bytes = ddsrt_iovec_t { iov_base: null_mut(), iov_len: 0 };
                        let kept =
                            ddsi_serdata_to_ser_ref(data, 0, ddsi_serdata_size(data) as usize, &mut bytes);
                        let (time, handle) = (info.source_timestamp, info.publication_handle);
                        let taken = Taken { data: Serialized(kept, bytes), time, handle, reader };
                        crate::os::worker::survive(|| (*callback.cast::<Callback>())(taken));
                    }
                    ddsi_serdata_unref(data);
                }
            }
        }
        let (topic, callback) = (participant.topic(name, type_name)?, Box::new(callback));
        // SAFETY: the reader copies the listener, which is made and freed here.
        let reader = with_qos(qos, |qos| unsafe {
            let listener = dds_create_listener((&raw const *callback).cast_mut().cast());
            dds_lset_data_available(listener, Some(available));
            let reader = dds_create_reader(participant.0, topic.0, qos, listener);
            dds_delete_listener(listener);
            reader
        });
        Ok(Self { reader: Entity(check(reader, "subscribe")?), _topic: topic, _callback: callback })
    }

    pub fn lost(&self) -> u64 {
        // SAFETY: the status is plain numbers.
        unsafe {
            let mut status = std::mem::zeroed::<dds_sample_lost_status_t>();
            dds_get_sample_lost_status(self.reader.0, &mut status);
            status.total_count.into()
        }
    }
}
