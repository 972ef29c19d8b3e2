//! The thread that writes a recording's files.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mcap::records::MessageHeader;
use mcap::write::PrivateRecordOptions;

use super::buffer::{Batch, Buffer, Entry};
use super::pieces::Pieces;
use super::{Compression, NOTE, QOS_KEY, RecorderOptions, TYPE_KEY, failure};
use crate::error::{Error, Result, invalid};
use crate::message::MessageType;
use crate::message::ros::Form;

/// A chunk ends at either. A kill loses the chunk that is open.
const CHUNK: usize = 4 << 20;
const CHUNK_TIME: Duration = Duration::from_millis(500);

/// Reliable and transient-local, as Humble's rosbag2 writes it and later ones read it.
const LATCHED: &str = "- history: 1\n  depth: 1\n  reliability: 1\n  durability: 1\n  deadline: {sec: 0, nsec: 0}\n  \
    lifespan: {sec: 0, nsec: 0}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 0, nsec: 0}\n  \
    avoid_ros_namespace_conventions: false";

pub(super) struct Channel {
    pub number: usize,
    pub topic: String,
    pub ours: MessageType,
    pub form: Form,
    pub latched: bool,
    /// A reader of `dds://` has it as ROS 2 sent it, so it is played as such a message is.
    pub foreign: bool,
}

fn exists(path: &Path) -> Error {
    invalid!("{path:?} exists; choose another name, or overwrite it (--overwrite)")
}

pub(super) struct Files {
    first: PathBuf,
    options: RecorderOptions,
    /// Those that are finished.
    paths: Vec<PathBuf>,
}

/// One open file.
pub(super) struct Part {
    writer: mcap::Writer<Pieces>,
    file: File,
    ids: HashMap<usize, u16>,
    /// The bytes of the open chunk, and when it is to end.
    chunk: Option<(usize, Instant)>,
    /// Whether the next message belongs in another file.
    is_full: bool,
}

impl Files {
    /// Makes the first.
    pub fn create(first: &Path, options: RecorderOptions) -> Result<(Self, Part)> {
        let files = Self { first: first.into(), options, paths: Vec::new() };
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
        files.start().map(|part| (files, part))
    }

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
            let mut writer = options.create(Pieces::new(file.try_clone()?))?;
            writer.flush().map(|()| Part { writer, file, ids: HashMap::new(), chunk: None, is_full: false })
        };
        start().map_err(|cause| failure("write", &path, cause))
    }

    /// Writes until the buffer is closed. Returns the files.
    pub fn write_all(mut self, mut part: Part, buffer: &Buffer) -> Result<Vec<PathBuf>> {
        let (mut batch, split) = (Batch::default(), self.options.split);
        while let Some(next) = buffer.exchange(batch, part.chunk.map(|(_, due)| due)) {
            batch = next;
            for (entry, note, cdr) in batch.iter() {
                if part.is_full {
                    self.finish(part)?;
                    part = self.start()?;
                }
                part.write(entry, note, cdr, split).map_err(|cause| self.failure(cause))?;
            }
            if part.chunk.is_some_and(|(_, due)| due <= Instant::now()) {
                part.end_chunk(split).map_err(|cause| self.failure(cause))?;
            }
        }
        self.finish(part).map(|()| self.paths)
    }

    fn finish(&mut self, mut part: Part) -> Result<()> {
        part.writer.finish().map_err(|cause| self.failure(cause))?;
        part.writer.into_inner().flush().map_err(|cause| self.failure(cause.into()))?;
        self.paths.push(self.path(self.paths.len()));
        Ok(())
    }

    fn failure(&self, cause: mcap::McapError) -> Error {
        failure("write", &self.path(self.paths.len()), cause)
    }
}

impl Part {
    fn write(&mut self, entry: &Entry, note: &[u8], cdr: &[u8], split: Option<u64>) -> mcap::McapResult<()> {
        let channel_id =
            self.ids.get(&entry.channel.number).copied().map_or_else(|| self.add(&entry.channel), Ok)?;
        if !note.is_empty() {
            self.writer.write_private_record(NOTE, note, PrivateRecordOptions::IncludeInChunks.into())?;
        }
        self.writer.write_to_known_channel(&MessageHeader { channel_id, ..entry.header }, cdr)?;
        let (bytes, _) = self.chunk.get_or_insert_with(|| (0, Instant::now() + CHUNK_TIME));
        *bytes += note.len() + cdr.len() + 32;
        if *bytes >= split.map_or(CHUNK, |split| CHUNK.min(split as usize / 4)) {
            self.end_chunk(split)
        } else {
            Ok(())
        }
    }

    fn end_chunk(&mut self, split: Option<u64>) -> mcap::McapResult<()> {
        self.chunk = None;
        self.writer.flush()?;
        self.is_full = split.map(|split| self.file.metadata().map(|file| file.len() >= split)).transpose()?
            == Some(true);
        Ok(())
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
