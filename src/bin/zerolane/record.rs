//! `zerolane record`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::json;
use zerolane::bag::{Compression, Recorder, RecorderOptions};
use zerolane::pipeline::{Console, interrupt};
use zerolane::{Activity, AnyMessage, Error, Sample, Subscriber, Url, WaitSet, Watcher, printable};

use crate::progress::Progress;

const SURVEY_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("topics").required(true).multiple(true))]
pub struct Arguments {
    /// What to record, such as camera/front or dds://scan.
    #[arg(value_name = "URL", group = "topics")]
    urls: Vec<String>,
    /// Record every topic of shm:// in domain 0, also those that appear later.
    #[arg(long, group = "topics")]
    all: bool,
    /// The file to write.
    #[arg(short, long, value_name = "FILE.mcap")]
    output: PathBuf,
    /// Stop after this many messages in all, instead of at Ctrl-C.
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Go on in FILE_1.mcap and so on after about this much, such as 2GiB.
    #[arg(long, value_name = "SIZE")]
    split: Option<ByteSize>,
    /// none, lz4 or zstd.
    #[arg(long, default_value_t)]
    compression: Compression,
    /// Replace files that exist.
    #[arg(long)]
    overwrite: bool,
}

struct Topic {
    subscriber: Subscriber<AnyMessage>,
    recorded: u64,
    /// The losses that have been told of.
    lost: u64,
}

struct Session {
    topics: Vec<Topic>,
    set: WaitSet,
    recorder: Recorder,
    left: u64,
    bytes: u64,
}

fn url_of(text: &str) -> Result<Url> {
    // What ROS 2 sends is stored as it is.
    let url =
        Url::with_defaults(text, if text.starts_with("dds://") { "depth=64&as=cdr" } else { "depth=64" })?;
    crate::refuse_intra(url.scheme())?;
    Ok(url)
}

pub fn run(arguments: &Arguments, console: Console) -> Result<()> {
    let Arguments { urls, all, output, count, split, compression, overwrite } = arguments;
    let urls = urls.iter().map(|url| url_of(url)).collect::<Result<Vec<_>>>()?;
    ensure!(!output.is_dir(), "{output:?} is a folder; name a file in it");
    ensure!(*overwrite || !output.exists(), "{output:?} exists; choose another name, or add --overwrite");
    let (mut topics, mut set) = (Vec::new(), WaitSet::new()?);
    urls.iter().try_for_each(|url| subscribe(&mut topics, &mut set, url))?;
    let options =
        RecorderOptions { compression: *compression, split: split.map(|size| size.0), overwrite: *overwrite };
    let mut session = Session {
        topics,
        set,
        recorder: Recorder::create(output, options)?,
        left: count.unwrap_or(u64::MAX),
        bytes: 0,
    };
    eprintln!("recording to {output:?}");
    let outcome = session.record(all.then(Watcher::new).transpose()?);
    // From here on, a failure is not Ctrl-C's doing.
    interrupt::reset();
    outcome?;
    let files = session.recorder.finish()?;
    for Topic { subscriber, recorded, lost } in &session.topics {
        let topic = subscriber.url().topic();
        let row = json!({"topic": topic, "messages": recorded, "lost": lost, "files": files.len()});
        console.print(&row, || format!("{topic}: {recorded} messages, {lost} lost"))?;
    }
    Ok(())
}

fn subscribe(topics: &mut Vec<Topic>, set: &mut WaitSet, url: &Url) -> Result<()> {
    if !topics.iter().any(|topic| topic.subscriber.url().same_topic(url)) {
        let subscriber = Subscriber::new(url)?;
        set.add(&subscriber)?;
        topics.push(Topic { subscriber, recorded: 0, lost: 0 });
    }
    Ok(())
}

fn tell_of_first(topic: &str, sample: &Sample<AnyMessage>) {
    let (message_type, earlier) = (sample.message_type(), sample.header().seq);
    if earlier > 0 {
        eprintln!("{topic} is recorded from its message #{earlier} on");
    }
    if message_type.is_encrypted() {
        eprintln!(
            "{topic} is recorded encrypted, and readers will refuse that as a replay; record '{topic}?key=FILE'"
        );
    } else if matches!(**sample, AnyMessage::Encoded(_)) && message_type.definition().is_none() {
        eprintln!(
            "{topic} is recorded without the definition of {}, which is not known",
            printable(message_type.name())
        );
    }
}

impl Session {
    fn record(&mut self, mut watcher: Option<Watcher>) -> Result<()> {
        let (mut progress, mut survey_due) = (Progress::default(), Instant::now());
        while self.left > 0 && !interrupt::requested() {
            if Instant::now() >= survey_due {
                watcher.iter_mut().try_for_each(|watcher| self.survey(watcher))?;
                self.recorder.check()?;
                self.tell_gaps()?;
                survey_due = Instant::now() + SURVEY_EVERY;
            }
            if !(0..self.topics.len())
                .try_fold(false, |any, index| self.take(index).map(|took| any | took))?
            {
                self.set.wait(interrupt::SLICE)?;
            }
            progress.show(|| {
                format!(
                    "{} messages, {}",
                    self.topics.iter().map(|topic| topic.recorded).sum::<u64>(),
                    ByteSize(self.bytes)
                )
            });
        }
        // What was published before Ctrl-C belongs in the file.
        for index in 0..self.topics.len() {
            (0..self.topics[index].subscriber.stats()?.queued)
                .try_for_each(|_| self.take(index).map(drop))?;
        }
        self.tell_gaps()
    }

    fn survey(&mut self, watcher: &mut Watcher) -> Result<()> {
        for endpoint in watcher.survey()?.endpoints {
            if matches!(endpoint.activity, Activity::Publisher(_)) && endpoint.domain == 0 {
                let added = url_of(&format!("shm://{}", endpoint.topic)).and_then(|url| {
                    if url.is_internal() { Ok(()) } else { subscribe(&mut self.topics, &mut self.set, &url) }
                });
                added.unwrap_or_else(|error| eprintln!("{}", printable(&error.to_string())));
            }
        }
        Ok(())
    }

    fn take(&mut self, index: usize) -> Result<bool> {
        let Topic { subscriber, recorded, .. } = &mut self.topics[index];
        let sample = match if self.left > 0 { subscriber.try_recv() } else { Ok(None) } {
            Ok(Some(sample)) => sample,
            Ok(None) => return Ok(false),
            Err(error @ (Error::Corrupt(_) | Error::Incompatible { .. })) => {
                eprintln!("{error}");
                return Ok(true);
            }
            Err(error) => return Err(error.into()),
        };
        let url = subscriber.url();
        if *recorded == 0 {
            tell_of_first(url.topic(), &sample);
        }
        self.recorder
            .write(url, &sample)
            .with_context(|| format!("the recording ends at a message of {}", url.topic()))?;
        (*recorded, self.left, self.bytes) = (*recorded + 1, self.left - 1, self.bytes + sample.len() as u64);
        Ok(true)
    }

    fn tell_gaps(&mut self) -> Result<()> {
        for Topic { subscriber, lost, .. } in &mut self.topics {
            let now = subscriber.stats()?.lost;
            if now > *lost {
                eprintln!("a gap on {}: {} messages are lost", subscriber.url().topic(), now - *lost);
                *lost = now;
            }
        }
        Ok(())
    }
}
