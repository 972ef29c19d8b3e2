//! Reading: the messages of one or more files in the order of their times, with only the chunks in memory that overlap.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use mcap::records::{MessageHeader, Record};

use super::spans::{Block, Contents, Span, records};
use super::{NOTE, QOS_KEY, TYPE_KEY, failure};
use crate::error::{Result, invalid};
use crate::message::message_type::is_ros_name;
use crate::message::ros::{Form, read_note};
use crate::message::{AnyMessage, Container, MessageType, RawData, View};

/// A recorded topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Topic {
    /// As the file has it, most often with a leading slash.
    pub name: String,
    /// What its messages are read as.
    pub message_type: MessageType,
    /// Whether its publisher was latched.
    pub latched: bool,
}

/// One message, not yet checked. [`Playback::read`] does that.
pub struct Recorded {
    /// Its place in [`Playback::topics`].
    pub topic: usize,
    /// When it was recorded, in Unix nanoseconds.
    pub time: u64,
    channel: (usize, u16),
    header: MessageHeader,
    /// Its chunk, and where in that its note and its data lie.
    block: Block,
    note: Option<Range<usize>>,
    data: Range<usize>,
}

impl std::fmt::Debug for Recorded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Recorded(topic {}, at {}, {} bytes)", self.topic, self.time, self.data.len())
    }
}

struct Channel {
    topic: usize,
    /// `None` if it is not CDR.
    encoding: Option<(Form, MessageType)>,
}

/// An iterator over recorded messages.
pub struct Playback {
    paths: Vec<PathBuf>,
    topics: Vec<Topic>,
    /// By file and id.
    channels: HashMap<(usize, u16), Channel>,
    /// Those that have not been read, with their files; the earliest last.
    spans: Vec<(usize, Span)>,
    /// By time and by the order of reading.
    loaded: BTreeMap<(u64, u64), Recorded>,
    read: u64,
    messages: u64,
    cut_off: Vec<PathBuf>,
}

/// The file, or a bag's files.
fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = std::fs::read_dir(path)
        .map_err(|cause| failure("read", path, cause))?
        .flatten()
        .map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.filter(|file| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("mcap"))).collect();
    files.sort();
    if files.is_empty() { Err(not_mcap(path)) } else { Ok(files) }
}

fn not_mcap(path: &Path) -> crate::Error {
    invalid!(
        "there is no MCAP recording in {path:?}; `rosbags-convert` or `ros2 bag convert` makes one of a .db3, .bag or .zstd file"
    )
}

impl Playback {
    /// Opens files, or the folders of bags. With `convert`, ROS 2's images, clouds and maps become containers.
    ///
    /// A file without an index is read through first. `progress` then hears how far that is, and ends it by returning false.
    pub fn open(
        paths: &[impl AsRef<Path>],
        convert: bool,
        mut progress: impl FnMut(&Path, f64) -> bool,
    ) -> Result<Self> {
        let paths = paths.iter().map(|path| files_of(path.as_ref())).collect::<Result<Vec<_>>>()?.concat();
        let mut playback = Self {
            paths: paths.clone(),
            topics: Vec::new(),
            channels: HashMap::new(),
            spans: Vec::new(),
            loaded: BTreeMap::new(),
            read: 0,
            messages: 0,
            cut_off: Vec::new(),
        };
        for (number, path) in paths.into_iter().enumerate() {
            let file = File::open(&path).map_err(|cause| failure("read", &path, cause))?;
            let contents =
                Contents::of(&file, &mut |part| progress(&path, part)).map_err(|cause| match cause {
                    mcap::McapError::BadMagic => not_mcap(&path),
                    cause => failure("read", &path, cause),
                })?;
            for (id, channel) in BTreeMap::from_iter(contents.channels) {
                let channel = playback.add(&channel, convert);
                playback.channels.insert((number, id), channel);
            }
            playback.spans.extend(contents.spans.into_iter().map(|span| (number, span)));
            playback.messages = playback.messages.saturating_add(contents.messages);
            playback.cut_off.extend(contents.cut_off.then_some(path));
        }
        playback.spans.sort_by_key(|(file, span)| std::cmp::Reverse((span.time, *file, span.bytes.start)));
        Ok(playback)
    }

    fn add(&mut self, channel: &mcap::Channel<'_>, convert: bool) -> Channel {
        let found =
            channel.schema.as_ref().filter(|_| channel.message_encoding == "cdr").and_then(|schema| {
                // Some converters leave out the `msg`.
                let name = if is_ros_name(&schema.name) {
                    schema.name.clone()
                } else {
                    schema.name.replacen('/', "/msg/", 1)
                };
                let text = str::from_utf8(&schema.data)
                    .ok()
                    .filter(|text| schema.encoding == "ros2msg" && !text.is_empty());
                is_ros_name(&name).then(|| {
                    text.map_or_else(|| name.as_str().into(), |text| MessageType::defined(&name, text))
                })
            });
        let ours = channel.metadata.get(TYPE_KEY).map(|name| MessageType::from(name.as_str()));
        let (message_type, encoding) = match found {
            None => (RawData::NAME.into(), None),
            Some(found) => {
                match (ours.filter(|ours| ours.name() != found.name()), Form::reading(&found, None)) {
                    (Some(ours), Some(form)) => (ours, Some((form, found))),
                    (None, Some(form))
                        if convert
                            && !channel.metadata.contains_key(TYPE_KEY)
                            && form.container().is_some() =>
                    {
                        (form.container().unwrap_or_default().into(), Some((form, found)))
                    }
                    _ => (found.clone(), Some((Form::Itself, found))),
                }
            }
        };
        let profiles = channel.metadata.get(QOS_KEY).map_or("", String::as_str);
        let latched = profiles
            .lines()
            .any(|line| matches!(line.trim(), "durability: 1" | "durability: transient_local"));
        let known = self.topics.iter().position(|known| {
            known.name == channel.topic && known.message_type.name() == message_type.name()
        });
        let topic = known.unwrap_or_else(|| {
            self.topics.push(Topic { name: channel.topic.clone(), message_type, latched });
            self.topics.len() - 1
        });
        Channel { topic, encoding }
    }

    /// All topics.
    pub fn topics(&self) -> &[Topic] {
        &self.topics
    }

    /// How many messages there are in all.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// The files that end early, as after a kill. They are read up to their last whole chunk.
    pub fn cut_off(&self) -> &[PathBuf] {
        &self.cut_off
    }

    /// Checks a message, and passes it to `then` as its topic's type, with the frame id and the capture time that it had.
    pub fn read<R>(&self, recorded: &Recorded, then: impl FnOnce(View<'_, AnyMessage>) -> R) -> Result<R> {
        let Recorded { header, block, note, data, .. } = recorded;
        let data = &block[data.clone()];
        if let Some(note) = note.clone().map(|note| &block[note]) {
            let (head, range, _) = read_note(note, data.len())?;
            return Ok(then(View::checked(head.header, head.message, &data[range])));
        }
        let channel = self
            .channels
            .get(&recorded.channel)
            .ok_or_else(|| invalid!("the message is of another playback"))?;
        let read = channel.encoding.as_ref().map(|(form, found)| form.read(found, data)).transpose()?;
        let mut view = match &read {
            Some(read) => View::checked(read.header, read.message, &read.payload),
            None => View::new(RawData::new(data.len()).into(), data)?,
        };
        (view.header.seq, view.header.time_pub) = (header.sequence.into(), header.publish_time as i64);
        if view.header.time_meas == 0 {
            view.header.time_meas = view.header.time_pub;
        }
        Ok(then(view))
    }

    fn load(&mut self, number: usize, span: &Span) -> mcap::McapResult<()> {
        let (mut found, mut note) = (Vec::new(), None);
        records(&File::open(&self.paths[number])?, &span.bytes, |record, block| {
            let place = |part: &[u8]| {
                let start = part.as_ptr().addr() - block.as_ptr().addr();
                start..start + part.len()
            };
            match record {
                Record::Unknown { opcode: NOTE, data }
                    if data.starts_with(&crate::message::byte_form::MAGIC) =>
                {
                    note = Some(place(&data))
                }
                Record::Message { header, data } => {
                    let channel = (number, header.channel_id);
                    let topic = self
                        .channels
                        .get(&channel)
                        .ok_or(mcap::McapError::UnknownChannel(header.sequence, header.channel_id))?
                        .topic;
                    found.push(Recorded {
                        topic,
                        time: header.log_time,
                        channel,
                        header,
                        note: note.take(),
                        data: place(&data),
                        block: block.clone(),
                    });
                }
                _ => {}
            }
            Ok(())
        })?;
        for recorded in found {
            self.read += 1;
            self.loaded.insert((recorded.time, self.read), recorded);
        }
        Ok(())
    }
}

impl Iterator for Playback {
    /// An error stands for one damaged chunk. The others still follow.
    type Item = Result<Recorded>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let earliest = self.loaded.keys().next().map(|&(time, _)| time);
            let Some((number, span)) =
                self.spans.pop_if(|(_, span)| earliest.is_none_or(|time| span.time < time))
            else {
                return self.loaded.pop_first().map(|(_, recorded)| Ok(recorded));
            };
            if let Err(cause) = self.load(number, &span) {
                return Some(Err(failure(
                    &format!("read the chunk at byte {} of", span.bytes.start),
                    &self.paths[number],
                    cause,
                )));
            }
        }
    }
}
