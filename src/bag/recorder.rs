//! Writing: the caller's thread encodes, and another writes, with a bounded buffer between them.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mcap::records::MessageHeader;
use mcap::write::PrivateRecordOptions;

use super::{NOTE, QOS_KEY, TYPE_KEY, failure};
use crate::endpoint::{Sample, Url};
use crate::error::{Error, Result, invalid};
use crate::message::ros::Form;
use crate::message::{AnyMessage, Header, MessageType, named_enum};
use crate::os::clock::unix_ns;
use crate::transport::{Qos, Scheme};

/// The bytes that may wait for the disk, and what a message counts as beside its own.
const BUFFER: usize = 64 << 20;
const OVERHEAD: usize = 512;
/// A chunk ends at either. A kill loses the chunk that is open.
const CHUNK: usize = 4 << 20;
const CHUNK_TIME: Duration = Duration::from_millis(500);

/// Reliable and transient-local, as Humble's rosbag2 writes it and later ones read it.
const LATCHED: &str = "- history: 1\n  depth: 1\n  reliability: 1\n  durability: 1\n  deadline: {sec: 0, nsec: 0}\n  \
    lifespan: {sec: 0, nsec: 0}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 0, nsec: 0}\n  \
    avoid_ros_namespace_conventions: false";

named_enum! {
    /// Of a recording's chunks.
    #[derive(Default)]
    pub enum Compression: "compression" {
        #[default]
        None = "none",
        Lz4 = "lz4",
        Zstd = "zstd",
    }
}

/// How to record.
#[derive(Clone, Debug, Default)]
pub struct RecorderOptions {
    /// Of the chunks.
    pub compression: Compression,
    /// After about that many bytes, `NAME.mcap` is followed by `NAME_1.mcap`, and so on.
    pub split: Option<u64>,
    /// Whether files that exist are replaced. Otherwise they are an error.
    pub overwrite: bool,
}

/// Writes samples to a file. Call [`finish`](Self::finish) to learn whether that has worked.
pub struct Recorder {
    channels: Vec<Arc<Channel>>,
    entries: Option<Sender<Entry>>,
    written: Receiver<Vec<u8>>,
    buffered: usize,
    last_time: i64,
    thread: Option<JoinHandle<Result<Vec<PathBuf>>>>,
}

struct Channel {
    number: usize,
    topic: String,
    ours: MessageType,
    form: Form,
    latched: bool,
    /// A reader of `dds://` has it as ROS 2 sent it, so it is played as such a message is.
    foreign: bool,
}

struct Entry {
    channel: Arc<Channel>,
    header: MessageHeader,
    note: Option<Vec<u8>>,
    cdr: Vec<u8>,
}

impl Recorder {
    /// Makes the file.
    pub fn create(path: impl AsRef<Path>, options: RecorderOptions) -> Result<Self> {
        let files = Files { first: path.as_ref().into(), options, paths: Vec::new() };
        // The parts of an earlier recording would be played with ours.
        for part in (1..)
            .map(|number| files.path(number))
            .take_while(|part| files.options.split.is_some() && part.exists())
        {
            if !files.options.overwrite {
                return Err(exists(&part));
            }
            std::fs::remove_file(&part).map_err(|cause| failure("replace", &part, cause))?;
        }
        let ((entries, to_write), (done, written), part) = (channel(), channel(), files.start()?);
        let thread = std::thread::spawn(move || files.write_all(part, &to_write, &done));
        Ok(Self {
            channels: Vec::new(),
            entries: Some(entries),
            written,
            buffered: 0,
            last_time: 0,
            thread: Some(thread),
        })
    }

    /// Adds a sample that has come by `url`, and downloads it if it is on a GPU. It waits while the buffer is full.
    pub fn write(&mut self, url: &Url, sample: &Sample<AnyMessage>) -> Result<()> {
        let downloaded = sample.bytes().is_err().then(|| sample.copy()).transpose()?;
        let view = downloaded.as_ref().map_or_else(|| sample.read(), |owned| Ok(owned.read()))?;
        let (header, name) = (sample.header(), sample.message_type().name());
        let channel = self.channel(url, sample, Form::exact(name, sample));
        let parts = channel.form.write(name, &view)?;
        // A struct seldom has a header that playing would not find in its CDR.
        let is_plain = channel.form == Form::Itself
            && Form::Itself.read(&channel.ours, view.bytes()).is_ok_and(|read| {
                let Header { frame_id, time_meas, .. } = read.header;
                frame_id == header.frame_id
                    && header.time_meas == if time_meas == 0 { header.time_pub } else { time_meas }
            });
        let note = (!is_plain && !channel.foreign).then(|| parts.note(name, header)).transpose()?;

        let mut cdr = self.spare_buffer()?;
        parts.in_a_row().into_iter().for_each(|part| cdr.extend_from_slice(part));
        self.buffered += cdr.capacity() + OVERHEAD;
        self.last_time = self.last_time.max(unix_ns());
        let (log_time, publish_time) = (self.last_time as u64, header.time_pub.max(0) as u64);
        let header = MessageHeader { channel_id: 0, sequence: header.seq as u32, log_time, publish_time };
        match self.entries.as_ref().map(|entries| entries.send(Entry { channel, header, note, cdr })) {
            Some(Ok(())) => Ok(()),
            _ => self.end().map(drop),
        }
    }

    fn channel(&mut self, url: &Url, sample: &Sample<AnyMessage>, form: Form) -> Arc<Channel> {
        let (topic, ours) = (url.topic(), sample.message_type());
        let same = |known: &&Arc<Channel>| {
            known.form == form && known.topic == topic && known.ours.name() == ours.name()
        };
        self.channels.iter().find(same).cloned().unwrap_or_else(|| {
            let latched = [url.qos(), sample.qos()].contains(&Qos::Latched);
            let foreign = url.scheme() == Scheme::Dds && form == Form::Itself;
            let channel = Arc::new(Channel {
                number: self.channels.len(),
                topic: topic.into(),
                ours: ours.clone(),
                form,
                latched,
                foreign,
            });
            self.channels.push(channel.clone());
            channel
        })
    }

    /// One that has been written, since its pages are there already.
    fn spare_buffer(&mut self) -> Result<Vec<u8>> {
        loop {
            let mut buffer = match self.buffered < BUFFER {
                true => self.written.try_recv().ok(),
                false => Some(self.written.recv().or_else(|_| self.end().and(Err(Error::Closed)))?),
            };
            self.buffered -= buffer.as_ref().map_or(0, |buffer| buffer.capacity() + OVERHEAD);
            if self.buffered < BUFFER {
                buffer.iter_mut().for_each(Vec::clear);
                return Ok(buffer.unwrap_or_default());
            }
        }
    }

    /// Fails if writing has, as on a full disk.
    pub fn check(&mut self) -> Result<()> {
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) { self.end().map(drop) } else { Ok(()) }
    }

    /// Writes what is left and the index. Returns the files.
    pub fn finish(mut self) -> Result<Vec<PathBuf>> {
        self.end()
    }

    fn end(&mut self) -> Result<Vec<PathBuf>> {
        self.entries = None;
        let thread = self.thread.take().ok_or_else(|| invalid!("the recording has ended"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

fn exists(path: &Path) -> Error {
    invalid!("{path:?} exists; choose another name, or overwrite it (--overwrite)")
}

struct Files {
    first: PathBuf,
    options: RecorderOptions,
    /// Those that are finished.
    paths: Vec<PathBuf>,
}

/// One open file.
struct Part {
    writer: mcap::Writer<BufWriter<File>>,
    file: File,
    ids: HashMap<usize, u16>,
    /// The bytes of the open chunk, and when it is to end.
    chunk: Option<(usize, Instant)>,
}

impl Files {
    fn path(&self, number: usize) -> PathBuf {
        let mut name = self.first.file_stem().unwrap_or_default().to_owned();
        name.push(format!("_{number}.mcap"));
        if number == 0 { self.first.clone() } else { self.first.with_file_name(name) }
    }

    fn start(&self) -> Result<Part> {
        let path = self.path(self.paths.len());
        let compression = match self.options.compression {
            Compression::None => None,
            Compression::Lz4 => Some(mcap::Compression::Lz4),
            Compression::Zstd => Some(mcap::Compression::Zstd),
        };
        // We end the chunks ourselves, so that a note is in the same one as its message.
        let options = mcap::WriteOptions::new().profile("ros2").compression(compression).chunk_size(None);
        let options = options
            .calculate_data_section_crc(false)
            .library(concat!("zerolane ", env!("CARGO_PKG_VERSION")));
        let file = match if self.options.overwrite { File::create(&path) } else { File::create_new(&path) } {
            Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => return Err(exists(&path)),
            file => file,
        };
        let start = || -> mcap::McapResult<Part> {
            let file = file?;
            let mut writer = options.create(BufWriter::with_capacity(256 << 10, file.try_clone()?))?;
            writer.flush().map(|()| Part { writer, file, ids: HashMap::new(), chunk: None })
        };
        start().map_err(|cause| failure("write", &path, cause))
    }

    fn write_all(
        mut self,
        mut part: Part,
        entries: &Receiver<Entry>,
        done: &Sender<Vec<u8>>,
    ) -> Result<Vec<PathBuf>> {
        let mut next = None;
        loop {
            let path = self.path(self.paths.len());
            next = part
                .fill(next, entries, done, self.options.split)
                .map_err(|cause| failure("write", &path, cause))?;
            self.paths.push(path);
            if next.is_none() {
                return Ok(self.paths);
            }
            part = self.start()?;
        }
    }
}

impl Part {
    /// Writes and finishes the file. Returns the first entry of the next.
    fn fill(
        mut self,
        mut first: Option<Entry>,
        entries: &Receiver<Entry>,
        done: &Sender<Vec<u8>>,
        split: Option<u64>,
    ) -> mcap::McapResult<Option<Entry>> {
        let (chunk_size, mut is_full) = (split.map_or(CHUNK, |split| CHUNK.min(split as usize / 4)), false);
        let next = loop {
            let left =
                self.chunk.map_or(Duration::MAX, |(_, end)| end.saturating_duration_since(Instant::now()));
            match first.take().map_or_else(|| entries.recv_timeout(left), Ok) {
                Ok(entry) if is_full => break Some(entry),
                Ok(entry) => _ = done.send(self.write(entry)?),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break None,
            }
            if self.chunk.take_if(|(bytes, _)| *bytes >= chunk_size || left.is_zero()).is_some() {
                self.writer.flush()?;
                is_full =
                    split.map(|split| self.file.metadata().map(|file| file.len() >= split)).transpose()?
                        == Some(true);
            }
        };
        self.writer.finish()?;
        self.writer.into_inner().into_inner().map_err(std::io::IntoInnerError::into_error)?;
        Ok(next)
    }

    fn write(&mut self, Entry { channel, mut header, note, cdr }: Entry) -> mcap::McapResult<Vec<u8>> {
        header.channel_id = self.ids.get(&channel.number).copied().map_or_else(|| self.add(&channel), Ok)?;
        if let Some(note) = note {
            self.writer.write_private_record(NOTE, &note, PrivateRecordOptions::IncludeInChunks.into())?;
        }
        self.writer.write_to_known_channel(&header, &cdr)?;
        self.chunk.get_or_insert_with(|| (0, Instant::now() + CHUNK_TIME)).0 += cdr.len() + 32;
        Ok(cdr)
    }

    fn add(&mut self, channel: &Channel) -> mcap::McapResult<u16> {
        let ros_type = channel.form.ros_type(&channel.ours);
        let schema = self.writer.add_schema(
            ros_type.name(),
            "ros2msg",
            ros_type.definition().unwrap_or_default().as_bytes(),
        )?;
        let mut metadata =
            BTreeMap::from([(QOS_KEY.into(), if channel.latched { LATCHED } else { "" }.into())]);
        metadata.extend(ros_type.hash().map(|hash| ("topic_type_hash".into(), hash.to_string())));
        metadata.extend((!channel.foreign).then(|| (TYPE_KEY.into(), channel.ours.name().into())));
        let id = self.writer.add_channel(schema, &format!("/{}", channel.topic), "cdr", &metadata)?;
        self.ids.insert(channel.number, id);
        Ok(id)
    }
}
