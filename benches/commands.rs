//! How fast the commands move frames, with 1 and with 8 subscribers, beside the one copy or read that each has to make.

mod common;

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zerolane::{CameraFrame, Message, PixelFormat, Publisher, Subscriber};

use self::common::{median, peer};

const SIZES: [(u32, u32, usize); 2] = [(10, 10, 200_000), (1600, 1200, 300)];
const PATIENCE: Duration = Duration::from_secs(20);

struct Job<'a> {
    frame: CameraFrame,
    count: usize,
    readers: usize,
    topic: String,
    recording: &'a Path,
}

/// The recording is its last argument, where it takes one.
fn start(line: &str, recording: Option<&Path>) -> Result<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zerolane"));
    Ok(command.args(line.split(' ')).args(recording).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}

fn end(mut child: Child) -> Result<()> {
    ensure!(child.wait()?.success(), "a command has failed");
    Ok(())
}

impl Job<'_> {
    /// Sends all frames to `child`, which subscribes to `topic`. Returns the time up to its end.
    fn feed(&self, topic: &str, child: Child) -> Result<Duration> {
        let publisher = Publisher::new(topic)?;
        publisher.wait_for_subscribers(1, PATIENCE)?;
        let start = Instant::now();
        (0..self.count).try_for_each(|_| Ok::<_, zerolane::Error>(publisher.loan(self.frame)?.publish()?))?;
        end(child).map(|()| start.elapsed())
    }

    /// The time from the first frame to the last. `send` runs on a thread, once there are subscribers.
    fn drain(&self, send: impl FnOnce() -> Result<()> + Send) -> Result<Duration> {
        let subscribe = |_| Subscriber::<CameraFrame>::new(format!("{}?depth={}", self.topic, self.depth()));
        let (mut subscribers, mut first) =
            ((0..self.readers).map(subscribe).collect::<Result<Vec<_>, _>>()?, None);
        std::thread::scope(|scope| {
            let sender = scope.spawn(send);
            for _ in 0..self.count {
                subscribers
                    .iter_mut()
                    .try_for_each(|subscriber| subscriber.recv_timeout(PATIENCE).map(drop))?;
                first.get_or_insert_with(Instant::now);
            }
            let time = first.map_or(Duration::ZERO, |first| first.elapsed());
            sender.join().expect("it does not panic").map(|()| time)
        })
    }

    fn depth(&self) -> usize {
        if self.count > 1000 { 256 } else { 8 }
    }

    fn time(&self, command: &str) -> Result<Duration> {
        let Self { frame, count, topic, recording, .. } = self;
        let (len, from) = (frame.extent()?, format!("{topic}/from?qos=reliable&depth={}", self.depth()));
        match command {
            "pub" => {
                let line = format!(
                    "pub {topic} --device cpu --rate 0 --count {count} --pattern {}x{}",
                    frame.width(),
                    frame.height()
                );
                self.drain(|| end(start(&line, None)?))
            }
            "play" => self.drain(|| end(start("play --speed 0", Some(recording))?)),
            "bridge" => self.drain(|| {
                self.feed(&from, start(&format!("bridge {from} {topic} --count {count}"), None)?).map(drop)
            }),
            "echo" => self.feed(&from, start(&format!("echo {from} --count {count}"), None)?),
            "memcpy" => {
                let (source, mut target, start) = (vec![1_u8; len], vec![1; len], Instant::now());
                (0..*count).for_each(|_| std::hint::black_box(&mut target).copy_from_slice(&source));
                Ok(start.elapsed())
            }
            _ => {
                let (mut file, mut target, start) =
                    (std::fs::File::open(recording)?, vec![1; len], Instant::now());
                (0..*count).try_for_each(|_| file.read_exact(&mut target))?;
                Ok(start.elapsed())
            }
        }
    }
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let recording = &folder.path().join("commands.mcap");
    for (width, height, count) in SIZES.into_iter().filter(|_| common::is_asked_for()) {
        let (frame, topic) =
            (CameraFrame::new(width, height, PixelFormat::Rgb8), peer::private_topic("commands"));
        let mut job = Job { frame, count, readers: 1, topic: topic.clone(), recording };
        job.feed(&topic, start(&format!("record {topic} --count {count} --overwrite -o"), Some(recording))?)?;
        std::fs::File::open(recording)?.sync_all()?;
        let (fanned, single) = (["pub", "bridge", "play"], ["echo", "memcpy", "read"]);
        for (command, readers) in fanned
            .into_iter()
            .flat_map(|command| [(command, 1), (command, 8)])
            .chain(single.map(|command| (command, 1)))
        {
            job.readers = readers;
            let times = (0..3).map(|_| Ok(job.time(command)?.as_secs_f64() * 1e6 / count as f64));
            let time = median(times.collect::<Result<_>>()?);
            println!("{command:<7} {:>8} B  {readers} subscribers  {time:>9.2} µs a frame", frame.extent()?);
        }
    }
    Ok(())
}
