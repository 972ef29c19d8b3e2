//! Whether time and memory grow faster than the job: each at two sizes, in a process of its own.

mod common;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use zerolane::bag::{Playback, Recorder, RecorderOptions};
use zerolane::*;

use self::common::peer::{self, Peer};

/// It returns the time that counts.
type Job = fn(usize) -> Result<Duration>;

const JOBS: [(&str, Job, [usize; 2]); 7] = [
    ("topics", |count| connect(count, 1), [50, 500]),
    ("subscribers", |count| connect(1, count), [8, 64]),
    ("bytes in a message", message, [1 << 27, 1 << 30]),
    ("points, quantised", |count| cloud(count, None), [1_000_000, 10_000_000]),
    ("points, downsampled", |count| cloud(count, Some(0.5)), [1_000_000, 10_000_000]),
    ("frames in a bag", |count| bag(count, 921_600), [1000, 10_000]),
    ("small messages in a bag", |count| bag(count, 300), [500_000, 5_000_000]),
];

/// Makes the endpoints, and sends 1,000 messages on each topic.
fn connect(topics: usize, readers: usize) -> Result<Duration> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let (start, mut all) = (Instant::now(), Vec::new());
    for topic in (0..topics).map(|_| peer::private_topic("scale")) {
        let subscribers =
            (0..readers).map(|_| Subscriber::new(&topic)).collect::<Result<Vec<Subscriber<RawData>>, _>>()?;
        all.push((Publisher::new(&topic)?, subscribers));
    }
    for _ in 0..1000 {
        for (publisher, subscribers) in &mut all {
            publisher.publish_from(RawData::new(64), &[1_u8; 64])?;
            subscribers.iter_mut().try_for_each(|subscriber| subscriber.recv().map(drop))?;
        }
    }
    Ok(start.elapsed())
}

fn pair<T: Message>() -> Result<(Publisher<T>, Subscriber<AnyMessage>)> {
    let topic = peer::private_topic("scale");
    Ok((Publisher::new(&topic)?, Subscriber::new(&topic)?))
}

/// Makes the slot, and writes and reads all of it.
fn message(len: usize) -> Result<Duration> {
    let ((publisher, mut subscriber), start) = (pair()?, Instant::now());
    let mut loan = publisher.loan(RawData::new(len))?;
    loan.bytes_mut()?.fill(1);
    loan.publish()?;
    ensure!(!subscriber.recv()?.bytes()?.contains(&0), "a byte is wrong");
    Ok(start.elapsed())
}

/// Points at random, with the same density at any count.
fn cloud(count: usize, voxel: Option<f64>) -> Result<Duration> {
    let (reach, mut random) = ((count as f32).cbrt() / 4.0, fastrand::Rng::with_seed(1));
    let points: Vec<_> = (0..4 * count).map(|_| reach * (2.0 * random.f32() - 1.0)).collect();
    let schema = PointSchema::xyz(DType::F32, &[("intensity", DType::F32)])?;
    let source = View::new(PointCloud::new(schema, count as u32), &points)?;
    let (empty, start) = (PointCloud::with_capacity(schema, count as u32), Instant::now());
    let mut cloud = Owned::new(if voxel.is_some() {
        empty
    } else {
        empty.quantized(Extent::around_origin(reach.into()))?
    })?;
    cloud.edit().extend(&source)?;
    voxel.map(|voxel| cloud.edit().downsample(voxel)).transpose()?;
    Ok(start.elapsed())
}

/// Records, and reads back.
fn bag(count: usize, len: usize) -> Result<Duration> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let ((publisher, mut subscriber), path) = (pair()?, folder.path().join("scale.mcap"));
    let (start, mut recorder) = (Instant::now(), Recorder::create(&path, RecorderOptions::default())?);
    for _ in 0..count {
        publisher.loan(RawData::new(len))?.publish()?;
        recorder.write(publisher.url(), &subscriber.recv()?)?;
    }
    let (mut playback, mut bytes) = (Playback::open(&recorder.finish()?, true, |_, _| true)?, 0);
    while let Some(recorded) = playback.next() {
        bytes += playback.read(&recorded?, |view| view.bytes().len())?;
    }
    ensure!(bytes == count * len, "messages are missing");
    Ok(start.elapsed())
}

/// The most that has been resident, in MB. Memory that is mapped twice counts twice.
fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("the kernel gives no VmHWM")?.trim().parse::<f64>()? * 1.024e-3)
}

fn main() -> Result<()> {
    match std::env::args().collect::<Vec<_>>().as_slice() {
        [_, role, job, size] if role == "work" => {
            let time = JOBS[job.parse::<usize>()?].1(size.parse()?)?;
            return peer::tell(&[time.as_secs_f64() * 1e3, peak_memory()?]);
        }
        _ if !common::is_asked_for() => return Ok(()),
        _ => {}
    }
    for (job, (name, _, sizes)) in JOBS.into_iter().enumerate() {
        for size in sizes {
            let run = |_| Peer::start(["work", &job.to_string(), &size.to_string()])?.answer();
            // The best counts, since a virtual machine's host can be slow to give out pages that it has taken back.
            let runs = (0..5).map(run).collect::<Result<Vec<[f64; 2]>>>()?;
            let [time, memory] = runs.into_iter().min_by(|a, b| a[0].total_cmp(&b[0])).expect("it has run");
            println!("{size:>10} {name:<24} {time:>8.1} ms {memory:>8.1} MB");
        }
    }
    Ok(())
}
