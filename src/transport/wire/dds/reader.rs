//! Subscribing. No one DDS reader gets the most out of every writer, so there is one for each type and class of writer that is seen.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::cyclone::{Entity, RawReader, Remote, Taken};
use super::participant::{Participant, Watcher};
use super::{ANY, Class, ros_name, topic_name, type_name};
use crate::error::{Error, Result, invalid};
use crate::message::MessageType;
use crate::message::message_type::{is_ros_name, shown};
use crate::message::ros::Form;
use crate::os::{lock, random_id};
use crate::transport::wire::{Body, Letter, Reader, Report, Sink, type_named};
use crate::transport::{Address, Options, Qos};

/// Past that many writers, those that have been heard are looked up anew.
const MAX_HEARD: usize = 4096;

/// Of a writer: the class of the reader that takes its messages, its id, and whether it is latched.
type Heard = (Class, u64, bool);

/// The fields are dropped in this order.
struct Readers {
    made: Mutex<Made>,
    /// By the writers' handles.
    heard: Arc<Mutex<HashMap<u64, Heard>>>,
    address: Address,
    wanted: Option<MessageType>,
    only: Option<Form>,
    owner: u64,
    sink: Sink,
    report: Report,
    participant: Arc<Entity>,
}

#[derive(Default)]
struct Made {
    readers: Vec<(String, Class, RawReader)>,
    writers: usize,
    offer: Option<(MessageType, Qos)>,
}

struct DdsReader(Arc<Readers>, #[expect(dead_code, reason = "it is only kept")] Arc<Participant>);

pub(crate) fn reader(
    address: &Address,
    options: &Options,
    wanted: Option<MessageType>,
    sink: Sink,
    report: Report,
) -> Result<Box<dyn Reader>> {
    let (topic, participant) = (topic_name(address)?, Participant::join(address.domain)?);
    let readers = Arc::new(Readers {
        made: Mutex::default(),
        heard: Arc::default(),
        address: address.clone(),
        wanted,
        only: options.form,
        owner: random_id()?,
        sink,
        report,
        participant: participant.entity.clone(),
    });
    participant.watch((topic.clone(), true), readers.clone());
    let mut made = lock(&readers.made);
    // So that ROS 2 shows the subscription, and a node that waits for one starts.
    if let (Some(wanted), []) = (&readers.wanted, &made.readers[..]) {
        let form = options.form.unwrap_or(Form::usual(wanted.name(), &topic));
        let found = form.ros_type(wanted);
        let form = readers
            .form_for(found)
            .ok_or_else(|| invalid!("{} cannot be received as {form}", wanted.name()))?;
        readers.make(
            &mut made,
            found,
            form,
            Class { reliable: true, durable: options.qos == Qos::Latched },
        )?;
    }
    drop(made);
    Ok(Box::new(DdsReader(readers, participant)))
}

impl Readers {
    fn form_for(&self, found: &MessageType) -> Option<Form> {
        let form = Form::reading(found, self.wanted.as_ref()).filter(|_| is_ros_name(found.name()))?;
        match self.only {
            Some(Form::Itself) if self.wanted.is_none() => {
                Some(if form == Form::Container { form } else { Form::Itself })
            }
            only => Some(form).filter(|&form| only.is_none_or(|only| only == form)),
        }
    }

    fn types(&self) -> Vec<&str> {
        let Some(wanted) = &self.wanted else { return vec![ANY] };
        let types = Form::all_for(wanted.name()).iter().map(|form| form.ros_type(wanted));
        types.filter(|found| self.form_for(found).is_some()).map(MessageType::name).collect()
    }

    fn make(&self, made: &mut Made, found: &MessageType, form: Form, class: Class) -> Result<()> {
        if made.readers.iter().any(|(name, theirs, _)| name == found.name() && *theirs == class) {
            return Ok(());
        }
        let (heard, sink, ros_type) = (self.heard.clone(), self.sink.clone(), found.clone());
        let arrive = move |taken: Taken| {
            let mut heard = lock(&heard);
            // A writer matches several of our readers. The first that is as reliable as it is takes its messages.
            let (taker, id, latched) = match (heard.get(&taken.handle), heard.len()) {
                (Some(known), _) => *known,
                (None, count) => {
                    let writer =
                        taken.writer().map_or((class, taken.handle), |writer| (writer.class, writer.id));
                    if writer.0.reliable != class.reliable {
                        return;
                    }
                    heard.retain(|_, _| count < MAX_HEARD);
                    *heard.entry(taken.handle).or_insert((class, writer.1, writer.0.durable))
                }
            };
            drop(heard);
            if taker == class {
                sink(read(form, &ros_type, taken).map(|mut letter| {
                    (letter.header.publisher_id, letter.latched) = (id, latched);
                    letter
                }));
            }
        };
        let (topic, qos) = (topic_name(&self.address)?, class.qos(None, found, self.owner, &self.types()));
        let reader =
            RawReader::new(&self.participant, &topic, &type_name(found.name()), &qos, Box::new(arrive))?;
        made.readers.push((found.name().into(), class, reader));
        Ok(())
    }
}

fn read(form: Form, found: &MessageType, Taken { data, time, .. }: Taken) -> Result<Letter> {
    let cdr = data.pieces()[0];
    let (padding, len) = (usize::from(cdr[3] % 4), cdr.len());
    let len = len.saturating_sub(padding).max(4);
    // A struct is handed on as it is, so its header must not speak of padding that it no longer has.
    let body: Arc<dyn Body> = match form {
        Form::Itself if padding > 0 => Arc::new([&cdr[..3], &[0], &cdr[4..len]].concat()),
        _ => Arc::new(data),
    };
    let mut letter = Letter::from_cdr(form, found, body, len)?;
    letter.header.time_pub = time.max(0);
    Ok(letter)
}

impl Watcher for Readers {
    fn see(&self, writers: &[&Remote]) {
        let mut made = lock(&self.made);
        (made.writers, made.offer) = (0, None);
        for writer in writers {
            let name = ros_name(&writer.type_name);
            let found = type_named(&name, self.wanted.as_ref());
            let Some(form) = self.form_for(&found) else {
                let wanted = self.wanted.as_ref().map_or("ROS 2's types", MessageType::name);
                let reason =
                    format!("a writer publishes {}, but this subscribes to {}", shown(&name), shown(wanted));
                if !writer.adapts_to(&self.types()) {
                    (self.report)(Error::Incompatible { topic: self.address.topic.clone(), reason });
                }
                continue;
            };
            self.make(&mut made, &found, form, writer.class).unwrap_or_else(&*self.report);
            let offered =
                if form == Form::Itself { Some(found) } else { form.container().map(MessageType::from) };
            made.offer = offered
                .map(|offered| (offered, if writer.class.durable { Qos::Latched } else { Qos::Reliable }));
            made.writers += 1;
        }
    }
}

impl Reader for DdsReader {
    fn writers(&self) -> usize {
        lock(&self.0.made).writers
    }

    fn lost(&self) -> u64 {
        // Each of the readers that a writer matches counts its losses.
        lock(&self.0.made).readers.iter().map(|(.., reader)| reader.lost()).max().unwrap_or(0)
    }

    fn offer(&self) -> Option<(MessageType, Qos)> {
        lock(&self.0.made).offer.clone()
    }
}
