//! Writing: the caller's thread encodes, and another writes, with a bounded buffer between them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, channel};

use mcap::records::MessageHeader;

use super::buffer::{Buffer, Entry};
use super::files::{Channel, Files};
use crate::endpoint::{Sample, Url};
use crate::error::{Result, invalid};
use crate::message::ros::Form;
use crate::message::{AnyMessage, Header, named_enum};
use crate::os::clock::unix_ns;
use crate::os::fork::ProcessBound;
use crate::os::worker;
use crate::transport::{Qos, Scheme};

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
    last_time: i64,
    writing: ProcessBound<Writing>,
}

/// The other thread. Dropping this waits for it.
struct Writing {
    buffer: Arc<Buffer>,
    outcome: Receiver<Result<Vec<PathBuf>>>,
}

impl Writing {
    fn end(&self) -> Result<Vec<PathBuf>> {
        self.buffer.close();
        self.outcome.recv().map_err(|_| invalid!("the recording has ended"))?
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl Recorder {
    /// Makes the file.
    pub fn create(path: impl AsRef<Path>, options: RecorderOptions) -> Result<Self> {
        let ((files, part), (done, outcome)) = (Files::create(path.as_ref(), options)?, channel());
        let shared = Arc::<Buffer>::default();
        let buffer = shared.clone();
        worker::spawn("zerolane-record", move || {
            worker::survive(|| _ = done.send(files.write_all(part, &buffer)));
            buffer.close();
        })?;
        Ok(Self {
            channels: Vec::new(),
            last_time: 0,
            writing: ProcessBound::new(Writing { buffer: shared, outcome }),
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
        let (note, [before, payload, after]) = (note.unwrap_or_default(), parts.in_a_row());

        self.last_time = self.last_time.max(unix_ns());
        let (log_time, publish_time) = (self.last_time as u64, header.time_pub.max(0) as u64);
        let header = MessageHeader { channel_id: 0, sequence: header.seq as u32, log_time, publish_time };
        let entry = Entry {
            channel,
            header,
            note_len: note.len(),
            cdr_len: before.len() + payload.len() + after.len(),
        };
        let writing = self.writing.get()?;
        if writing.buffer.push(entry, [&note, before, payload, after]) {
            Ok(())
        } else {
            writing.end().map(drop)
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

    /// Fails if writing has, as on a full disk.
    pub fn check(&mut self) -> Result<()> {
        let writing = self.writing.get()?;
        match writing.outcome.try_recv() {
            Err(TryRecvError::Empty) => Ok(()),
            ended => ended.unwrap_or_else(|_| writing.end()).map(drop),
        }
    }

    /// Writes what is left and the index. Returns the files.
    pub fn finish(self) -> Result<Vec<PathBuf>> {
        self.writing.get()?.end()
    }
}
