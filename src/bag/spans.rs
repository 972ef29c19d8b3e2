//! Finding a file's channels and the stretches that hold its messages: by its index, or without one by reading it through.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use mcap::read::ChannelAccumulator;
use mcap::records::{Record, op};
use mcap::sans_io::{
    LinearReadEvent, LinearReader, LinearReaderOptions, SummaryReadEvent, SummaryReader, SummaryReaderOptions,
};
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

/// Whole records in a row.
pub(super) type Block = Arc<Vec<u8>>;

/// The records in those bytes, with each chunk's in its place. Each comes with the block that it borrows from.
pub(super) fn records(
    mut file: &File,
    span: &Range<u64>,
    mut each: impl FnMut(Record<'_>, &Block) -> McapResult<()>,
) -> McapResult<()> {
    let (len, mut bytes) = (span.end - span.start, Vec::new());
    bytes.try_reserve_exact(len as usize).map_err(|_| McapError::ChunkTooLarge(len))?;
    file.seek(SeekFrom::Start(span.start))?;
    if (file.take(len).read_to_end(&mut bytes)? as u64) < len {
        return Err(McapError::UnexpectedEof);
    }
    let block = Arc::new(bytes);
    split(&block, |record, whole| match record {
        Record::Chunk { header, .. } if header.uncompressed_size > MAX_CHUNK => {
            Err(McapError::ChunkTooLarge(header.uncompressed_size))
        }
        Record::Chunk { header, data } if header.compression.is_empty() => {
            match (header.uncompressed_crc, crc32fast::hash(&data)) {
                (saved @ 1.., calculated) if saved != calculated => {
                    Err(McapError::BadChunkCrc { saved, calculated })
                }
                _ => split(&data, |record, _| each(record, &block)),
            }
        }
        Record::Chunk { header, .. } => {
            let unpacked = Arc::new(decompress(whole, header.uncompressed_size as usize)?);
            split(&unpacked, |record, _| each(record, &unpacked))
        }
        record => each(record, &block),
    })
}

/// Each record also comes as its bytes.
fn split(mut rest: &[u8], mut each: impl FnMut(Record<'_>, &[u8]) -> McapResult<()>) -> McapResult<()> {
    while let Some(([opcode, len @ ..], after)) = rest.split_first_chunk::<PREFIX>() {
        let (body, after) =
            after.split_at_checked(usize::from_le_bytes(*len)).ok_or(McapError::UnexpectedEof)?;
        each(mcap::parse_record(*opcode, body)?, &rest[..PREFIX + body.len()])?;
        rest = after;
    }
    Ok(())
}

/// The records within a chunk record. The limit keeps a damaged length from being allocated.
fn decompress(mut chunk: &[u8], len: usize) -> McapResult<Vec<u8>> {
    let options = LinearReaderOptions::default().with_skip_start_magic(true).with_skip_end_magic(true);
    let options = options.with_validate_chunk_crcs(true).with_record_length_limit(len.max(chunk.len()));
    let (mut reader, mut records) = (LinearReader::new_with_options(options), Vec::new());
    while let Some(event) = reader.next_event() {
        match event? {
            LinearReadEvent::ReadRequest(wanted) => {
                let read = chunk.read(reader.insert(wanted.min(chunk.len())))?;
                reader.notify_read(read);
            }
            LinearReadEvent::Record { opcode, data } => {
                [&[opcode], &data.len().to_le_bytes()[..], data]
                    .into_iter()
                    .for_each(|part| records.extend(part));
            }
        }
    }
    Ok(records)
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
            let note = |record: Record<'_>, _: &Block| match record {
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
