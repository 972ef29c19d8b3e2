//! Finding a file's channels and the stretches that hold its messages: by its index, or without one by reading it through.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use mcap::read::{ChannelAccumulator, ChunkReader};
use mcap::records::{Record, op};
use mcap::sans_io::{SummaryReadEvent, SummaryReader, SummaryReaderOptions};
use mcap::{Channel, McapError, McapResult};

/// Records outside chunks are taken about this much at a time.
const RUN: u64 = 1 << 20;
const MAX_CHUNK: u64 = 8 << 30;
/// An opcode and a length.
const PREFIX: usize = 9;

/// Whole records.
pub(super) struct Span {
    pub bytes: Range<u64>,
    /// Of its earliest message.
    pub time: u64,
}

#[derive(Default)]
pub(super) struct Contents {
    pub channels: HashMap<u16, Arc<Channel<'static>>>,
    pub spans: Vec<Span>,
    pub messages: u64,
    pub cut_off: bool,
}

/// The records in those bytes, with each chunk's in its place.
pub(super) fn records(
    file: &File,
    span: &Range<u64>,
    mut each: impl FnMut(Record<'_>) -> McapResult<()>,
) -> McapResult<()> {
    let mut bytes = vec![0; (span.end - span.start) as usize];
    file.read_exact_at(&mut bytes, span.start)?;
    let mut rest = &bytes[..];
    while let Some(([opcode, len @ ..], after)) = rest.split_first_chunk::<PREFIX>() {
        let body;
        (body, rest) = after.split_at_checked(usize::from_le_bytes(*len)).ok_or(McapError::UnexpectedEof)?;
        match mcap::parse_record(*opcode, body)? {
            Record::Chunk { header, .. } if header.uncompressed_size > MAX_CHUNK => {
                return Err(McapError::ChunkTooLarge(header.uncompressed_size));
            }
            Record::Chunk { header, data } => {
                ChunkReader::new(header, &data)?.try_for_each(|record| each(record?))?
            }
            record => each(record)?,
        }
    }
    Ok(())
}

impl Contents {
    /// `progress` hears how much of a file without an index has been read, and may end that.
    pub fn of(file: &File, progress: &mut dyn FnMut(f64) -> bool) -> McapResult<Self> {
        let (size, mut magic) = (file.metadata()?.len(), [0; 8]);
        if file.read_exact_at(&mut magic, 0).is_err() || magic != mcap::MAGIC {
            return Err(McapError::BadMagic);
        }
        Self::from_index(file, size).ok().flatten().map_or_else(|| Self::scan(file, size, progress), Ok)
    }

    fn from_index(mut file: &File, size: u64) -> McapResult<Option<Self>> {
        let options =
            SummaryReaderOptions::default().with_file_size(size).with_record_length_limit(size as usize);
        let mut reader = SummaryReader::new_with_options(options);
        while let Some(event) = reader.next_event() {
            match event? {
                SummaryReadEvent::ReadRequest(len) => {
                    let read = file.read(reader.insert(len))?;
                    reader.notify_read(read);
                }
                SummaryReadEvent::SeekRequest(to) => reader.notify_seeked(file.seek(to)?),
            }
        }
        let Some(summary) = reader.finish() else { return Ok(None) };
        let span = |chunk: &mcap::records::ChunkIndex| {
            let end = chunk.chunk_start_offset.checked_add(chunk.chunk_length).filter(|&end| end <= size)?;
            Some(Span { bytes: chunk.chunk_start_offset..end, time: chunk.message_start_time })
        };
        let spans = summary.chunk_indexes.iter().map(span).collect::<Option<Vec<_>>>();
        let spans = spans.filter(|spans| !spans.is_empty() && !summary.channels.is_empty());
        Ok(spans.zip(summary.stats).map(|(spans, stats)| Self {
            channels: summary.channels,
            spans,
            messages: stats.message_count,
            cut_off: false,
        }))
    }

    fn scan(file: &File, size: u64, progress: &mut dyn FnMut(f64) -> bool) -> McapResult<Self> {
        let (mut contents, mut known, mut at) =
            (Self { cut_off: true, ..Self::default() }, ChannelAccumulator::default(), 8);
        let (mut prefix, mut run_start) = ([0; PREFIX], at);
        while file.read_exact_at(&mut prefix, at).is_ok() && progress(at as f64 / size as f64) {
            let [opcode, len @ ..] = prefix;
            let Some(end) = u64::from_le_bytes(len)
                .checked_add(at + PREFIX as u64)
                .filter(|&end| end <= size && opcode != 0)
            else {
                break;
            };
            if matches!(opcode, op::DATA_END | op::FOOTER) {
                contents.cut_off = false;
                break;
            }
            let (mut time, mut count) = (u64::MAX, 0);
            let note = |record: Record<'_>| match record {
                Record::Schema { header, data } => known.add_schema(header, data.into_owned().into()),
                Record::Channel(channel) => {
                    let id = channel.id;
                    known
                        .add_channel(channel)
                        .map(|()| contents.channels.extend(known.get(id).map(|channel| (id, channel))))
                }
                Record::Message { header, .. } => {
                    (time, count) = (time.min(header.log_time), count + 1);
                    Ok(())
                }
                _ => Ok(()),
            };
            let has_content = matches!(opcode, op::SCHEMA | op::CHANNEL | op::MESSAGE | op::CHUNK);
            if has_content && records(file, &(at..end), note).is_err() {
                break;
            }
            contents.messages += count;
            match contents.spans.last_mut() {
                _ if count == 0 => {}
                Some(run)
                    if opcode == op::MESSAGE && end - run_start <= RUN && run.bytes.start == run_start =>
                {
                    (run.bytes.end, run.time) = (end, run.time.min(time));
                }
                _ => {
                    run_start = at;
                    contents.spans.push(Span { bytes: at..end, time });
                }
            }
            at = end;
        }
        Ok(contents)
    }
}
