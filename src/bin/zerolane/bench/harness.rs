//! Timing frames from a producer to a consumer in another process.
//!
//! Latency is taken one frame at a time, from the start of drawing to the end of checking. Throughput is
//! taken with the producer running flat out, and CPU use on paced frames with a reader that sleeps. Every byte of every frame is checked.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::pattern::Pattern;
use crate::peer::{self, Peer};
use crate::times::{cpu_time, percentile_us, unix_ns};
use zerolane::pipeline::Console;

pub const SIZES: [(&str, u32, u32); 4] =
    [("vga", 640, 480), ("720p", 1280, 720), ("1080p", 1920, 1080), ("4k", 3840, 2160)];
const WARM_UP: u64 = 20;
/// The gap between the frames that CPU use is taken on.
const PACE: Duration = Duration::from_millis(5);

/// One run, of RGB frames.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub case: String,
    pub width: u32,
    pub height: u32,
    pub topic: String,
    /// For latency, and again for throughput.
    frames: u64,
}

impl Plan {
    pub fn new((case, width, height): (&str, u32, u32), topic: String, quick: bool) -> Self {
        Self { case: case.into(), width, height, topic, frames: if quick { 100 } else { 1000 } }
    }

    pub fn bytes(&self) -> usize {
        self.width as usize * self.height as usize * 3
    }

    /// The first frame that is timed for latency, the first for throughput, the first for CPU use, and the end.
    ///
    /// A burst goes ahead of them all, so that the pool has grown to what throughput needs.
    fn phases(&self) -> [u64; 4] {
        [0, 5, 10, 11].map(|fifths| 2 * WARM_UP + fifths * self.frames / 5)
    }
}

pub trait Producer {
    /// Draws and sends frame `number`. Returns how long the sending alone took.
    fn send(&mut self, number: u64) -> Result<Duration>;
}

pub trait Consumer {
    /// Receives frame `number`, starts its check, and gives it back.
    fn receive(&mut self, number: u64, may_sleep: bool) -> Result<()>;

    fn pattern(&self) -> &Pattern;

    /// How many payloads have crossed between host and device.
    fn copies(&self) -> Result<u64>;
}

#[derive(Serialize)]
pub struct Row {
    pub case: String,
    pub bytes: usize,
    pub p50_us: f64,
    pub p99_us: f64,
    pub per_second: f64,
    pub publish_us: f64,
    pub cpu_us_per_frame: f64,
    pub copies_per_frame: f64,
}

pub fn produce(plan: &Plan, producer: &mut impl Producer, mut consumer: Peer) -> Result<Row> {
    let [timed, burst, paced, end] = plan.phases();
    consumer.answer::<()>()?;
    (0..timed).try_for_each(|number| producer.send(number).map(drop))?;
    consumer.answer::<i64>()?;
    let (mut latencies, mut sending) = (Vec::new(), Vec::new());
    for number in timed..burst {
        let start = unix_ns();
        sending.push(producer.send(number)?.as_nanos() as i64);
        latencies.push(consumer.answer::<i64>()? - start);
    }
    let start = Instant::now();
    (burst..paced).try_for_each(|number| producer.send(number).map(drop))?;
    consumer.answer::<i64>()?;
    let per_second = (plan.frames as f64 / start.elapsed().as_secs_f64()).round();
    let start = cpu_time();
    for number in paced..end {
        producer.send(number)?;
        std::thread::sleep(PACE);
    }
    let (wrong, copies, theirs): (u64, u64, Duration) = consumer.answer()?;
    let cpu_us_per_frame = (cpu_time() - start + theirs).as_secs_f64() * 1e6 / (end - paced) as f64;
    ensure!(wrong == 0, "frames arrived with wrong bytes");
    Ok(Row {
        case: plan.case.clone(),
        bytes: plan.bytes(),
        cpu_us_per_frame,
        p50_us: percentile_us(&mut latencies, 50),
        p99_us: percentile_us(&mut latencies, 99),
        per_second,
        publish_us: percentile_us(&mut sending, 50),
        copies_per_frame: copies as f64 / end as f64,
    })
}

pub fn consume<C: Consumer>(plan: &Plan, connect: impl FnOnce() -> Result<C>) -> Result<()> {
    peer::end_with_parent();
    let [timed, burst, paced, end] = plan.phases();
    let mut consumer = connect()?;
    let stream = consumer.pattern().stream();
    peer::tell(&())?;
    for number in 0..paced {
        consumer.receive(number, false)?;
        if (timed - 1..burst).contains(&number) || number == paced - 1 {
            stream.as_ref().map(|stream| stream.synchronize()).transpose()?;
            peer::tell(&unix_ns())?;
        }
    }
    let start = cpu_time();
    (paced..end).try_for_each(|number| consumer.receive(number, true))?;
    let used = cpu_time() - start;
    peer::tell(&(consumer.pattern().wrong()?, consumer.copies()?, used))
}

pub fn print_heading(console: Console) -> Result<()> {
    if console.json {
        return Ok(());
    }
    console.print(&json!({}), || {
        "case   system                   bytes     p50 µs     p99 µs   frames/s  publish µs   CPU %  copies".into()
    })
}

impl Row {
    /// Of one core, at 30 frames a second.
    pub fn cpu_percent(&self) -> f64 {
        self.cpu_us_per_frame * 30.0 / 1e4
    }

    pub fn print(&self, system: &str, console: Console) -> Result<()> {
        let Self { case, bytes, p50_us, p99_us, per_second, publish_us, copies_per_frame, .. } = self;
        let (mut row, cpu) = (serde_json::to_value(self)?, self.cpu_percent());
        row["system"] = system.into();
        console.print(&row, || {
            format!(
                "{case:<6} {system:<20} {bytes:>9} {p50_us:>10.1} {p99_us:>10.1} {per_second:>10} {publish_us:>11.2} {cpu:>7.2} {copies_per_frame:>7}"
            )
        })
    }
}
