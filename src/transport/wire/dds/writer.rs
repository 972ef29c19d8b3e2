//! Publishing. A container that has several ROS 2 types gets a DDS writer for each that is sent or asked for.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::cyclone::{Entity, RawWriter, Remote};
use super::participant::{Participant, Watcher};
use super::{Class, ros_name, topic_name, type_name};
use crate::error::{Error, Result, invalid};
use crate::message::msgs::builtin_interfaces::Time;
use crate::message::ros::Form;
use crate::message::{MessageType, View, message_type::shown};
use crate::os::lock;
use crate::transport::wire::{ENDPOINT_BITS, Letter, Report, Writer};
use crate::transport::{Address, Options, Qos};

/// What a `sensor` writer keeps for resending, as ROS 2's own sensor profile does.
const SENSOR_DEPTH: u32 = 5;

/// The fields are dropped in this order.
struct Writers {
    forms: Vec<(Form, OnceLock<RawWriter>)>,
    /// Held while one is made.
    making: Mutex<()>,
    /// How many of the forms the letter that is being sent has gone out as.
    progress: AtomicUsize,
    has_told: AtomicBool,
    /// If it is latched: for the writers that are made later. It is held while a letter is sent.
    last: Mutex<Option<Letter>>,
    address: Address,
    options: Options,
    message_type: MessageType,
    report: Report,
    participant: Arc<Entity>,
}

struct DdsWriter(Arc<Writers>, #[expect(dead_code, reason = "it is only kept")] Arc<Participant>);

pub(crate) fn writer(
    address: &Address,
    options: &Options,
    message_type: &MessageType,
    report: Report,
) -> Result<Box<dyn Writer>> {
    let (topic, possible) = (topic_name(address)?, Form::all_for(message_type.name()));
    let forms: Vec<_> =
        possible.iter().filter(|&&form| options.form.is_none_or(|only| only == form)).collect();
    let first = forms.iter().position(|&&form| form == Form::usual(message_type.name(), &topic));
    if let (Some(form), []) = (options.form, &forms[..]) {
        return Err(invalid!("{} cannot go as {form}", message_type.name()));
    }
    let participant = Participant::join(address.domain)?;
    let writers = Arc::new(Writers {
        forms: forms.into_iter().map(|&form| (form, OnceLock::new())).collect(),
        making: Mutex::new(()),
        progress: AtomicUsize::new(0),
        has_told: AtomicBool::new(false),
        last: Mutex::default(),
        address: address.clone(),
        options: options.clone(),
        message_type: message_type.clone(),
        report,
        participant: participant.entity.clone(),
    });
    writers.make(first.unwrap_or(0))?;
    participant.watch((topic, false), writers.clone());
    Ok(Box::new(DdsWriter(writers, participant)))
}

impl Writers {
    fn make(&self, index: usize) -> Result<()> {
        let (_making, (form, place)) = (lock(&self.making), &self.forms[index]);
        if place.get().is_none() {
            let (ros_type, qos) = (form.ros_type(&self.message_type), self.options.qos);
            let keep = (qos == Qos::Sensor).then(|| self.options.depth.unwrap_or(SENSOR_DEPTH));
            let qos =
                Class { reliable: true, durable: qos == Qos::Latched }.qos(keep, ros_type, 0, &self.types());
            let writer = RawWriter::new(
                &self.participant,
                &topic_name(&self.address)?,
                &type_name(ros_type.name()),
                &qos,
            )?;
            place.get_or_init(|| writer);
        }
        Ok(())
    }

    fn make_late(&self, index: usize) -> Result<()> {
        let (last, (form, place)) = (lock(&self.last), &self.forms[index]);
        let owed = last.as_ref().filter(|last| place.get().is_none() && form.fits(&last.message));
        self.make(index)?;
        owed.zip(place.get()).map_or(Ok(()), |(last, writer)| write(writer, *form, last).map(drop))
    }

    fn types(&self) -> Vec<&str> {
        self.forms.iter().map(|(form, _)| form.ros_type(&self.message_type).name()).collect()
    }

    fn made(&self) -> impl Iterator<Item = &RawWriter> {
        self.forms.iter().filter_map(|(_, writer)| writer.get())
    }

    fn refuse(&self, reason: String) {
        (self.report)(Error::Incompatible { topic: self.address.topic.clone(), reason });
    }
}

fn write(writer: &RawWriter, form: Form, letter: &Letter) -> Result<bool> {
    let payload = letter.payload();
    let view = View::checked(letter.header, letter.message, &payload);
    writer.write(form.write(letter.message_type.name(), &view)?.in_a_row())
}

impl Watcher for Writers {
    fn see(&self, readers: &[&Remote]) {
        let types = self.types();
        for reader in readers {
            let (wanted, ours) = (ros_name(&reader.type_name), &self.message_type);
            match types.iter().position(|&name| name == wanted) {
                Some(index) => self.make_late(index).unwrap_or_else(&*self.report),
                None if reader.adapts_to(&types) => {}
                None => self.refuse(format!(
                    "this publishes {}, but a reader subscribes to {}",
                    shown(ours.name()),
                    shown(&wanted)
                )),
            }
        }
    }
}

impl Writer for DdsWriter {
    fn readers(&self) -> (usize, u64) {
        let owners: HashSet<_> =
            self.0.made().flat_map(RawWriter::readers).map(|reader| reader.owner).collect();
        (owners.len(), self.0.made().map(|writer| writer.matched().1).sum())
    }

    fn is_heard(&self) -> bool {
        self.0.made().any(|writer| writer.matched().0 > 0)
    }

    fn reader_processes(&self) -> Vec<u64> {
        self.0.made().flat_map(RawWriter::readers).map(|reader| reader.id >> ENDPOINT_BITS).collect()
    }

    fn send(&self, letter: &Letter) -> Result<bool> {
        let writers = &self.0;
        let last = (writers.options.qos == Qos::Latched).then(|| lock(&writers.last));
        if writers.forms[0].0 != Form::Itself && Time::from_nanos(letter.header.time_meas).is_none() {
            return Err(invalid!("ROS 2 has no time {} ns, which is past 2038", letter.header.time_meas));
        }
        let fits = |form: Form| form.fits(&letter.message);
        if !writers.forms.iter().any(|(form, writer)| fits(*form) && writer.get().is_some()) {
            let index = writers.forms.iter().position(|(form, _)| fits(*form));
            writers.make(index.ok_or_else(|| invalid!("this frame cannot go as {}", writers.forms[0].0))?)?;
        }
        for (index, (form, writer)) in
            writers.forms.iter().enumerate().skip(writers.progress.swap(0, Relaxed))
        {
            let Some(writer) = writer.get() else { continue };
            if !fits(*form) {
                if writer.readers().iter().any(|reader| reader.owner == reader.id)
                    && !writers.has_told.swap(true, Relaxed)
                {
                    writers.refuse(format!("a reader subscribes to {form}, which these frames are not"));
                }
            } else if !write(writer, *form, letter)? {
                writers.progress.store(index, Relaxed);
                return Ok(false);
            }
        }
        if let Some(mut last) = last {
            *last = Some(letter.clone());
        }
        Ok(true)
    }

    fn flush(&self, timeout: Duration) -> bool {
        self.0.made().all(|writer| writer.wait_for_acks(timeout))
    }
}
