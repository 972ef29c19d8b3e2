//! `zerolane demo`: a camera process and a consumer process that checks every byte.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use zerolane::pipeline::{Device, Picture, Size, interrupt};
use zerolane::{CameraFrame, Location, Publisher, Subscriber};

use crate::pattern::{Pattern, gpu_stream};
use crate::peer::{self, Peer};
use crate::times::{percentile_us, unix_ns};
use zerolane::pipeline::Console;

/// Slow enough that latency is not time spent in a queue.
const PERIOD: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// A photo to send, instead of a 1080p pattern.
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// How many frames to send.
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..))]
    frames: u64,
    /// Where the frames lie: auto, cpu or cuda.
    #[arg(long, default_value_t)]
    device: Device,
    /// Be the consumer of this URL.
    #[arg(long, hide = true)]
    consume: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Verdict {
    device: String,
    share: Option<String>,
    frames: u64,
    wrong: u64,
    copies: u64,
    p50_us: f64,
    p99_us: f64,
}

pub fn run(arguments: &Arguments, console: Console) -> Result<()> {
    let picture =
        arguments.image.as_deref().map_or_else(|| Ok(Picture::pattern(Size(1920, 1080))), Picture::load)?;
    let stream = match arguments.device {
        Device::Cpu => None,
        Device::Cuda => Some(gpu_stream(0).context("--device cuda cannot be used; try --device cpu")?),
        Device::Auto => gpu_stream(0).inspect_err(|error| eprintln!("using the CPU ({error})")).ok(),
    };
    let (frame, len) = (picture.frame, picture.bytes.len());
    let pattern = Pattern::new(picture.bytes, stream.clone())?;
    if let Some(url) = &arguments.consume {
        return consume(url, frame, pattern);
    }

    let url = format!("shm://{}", peer::private_topic("demo"));
    let camera = Publisher::new(&url)?;
    camera.set_frame_id("camera_color_optical_frame")?;
    let device = if stream.is_some() { "cuda" } else { "cpu" };
    let mut command: Vec<OsString> = ["demo", "--consume", &url, "--device", device].map(Into::into).into();
    command.extend(
        arguments.image.iter().map(|path| [OsString::from("--image="), path.into()].into_iter().collect()),
    );
    let mut consumer = Peer::start(command)?;
    consumer.answer::<()>()?;
    camera.wait_for_subscribers(1, Duration::from_secs(10))?;

    let (start, mut sent) = (Instant::now(), 0);
    while sent < arguments.frames && interrupt::sleep_until(start + PERIOD.mul_f64(sent as f64)).is_ok() {
        let mut loan = camera.loan_on(&stream, frame)?;
        pattern.draw(&mut loan, sent)?;
        loan.publish()?;
        sent += 1;
        if camera.stats()?.subscribers == 0 {
            break;
        }
    }
    let sender_copies = camera.stats()?.copies;
    camera.close();

    let Verdict { device, share, frames, wrong, copies, p50_us, p99_us } = consumer.answer()?;
    let (lost, copies) = (sent - frames, copies.max(sender_copies));
    let row = json!({
        "device": device, "share": share, "frames": frames, "bytes": len, "wrong": wrong, "lost": lost,
        "copies": copies, "p50_us": p50_us, "p99_us": p99_us,
    });
    console.print(&row, || {
        let path = share.map_or("shared memory".into(), |share| format!("device memory, shared by {share}"));
        format!(
            "path     {device}: {path}\n\
             frames   {frames} of {frame}, {len} bytes each, from one process to another\n\
             checked  {wrong} wrong, {lost} lost, {copies} copies\n\
             latency  {p50_us:.1} µs median, {p99_us:.1} µs at the 99th percentile, from publish to a sleeping reader"
        )
    })?;
    ensure!(
        wrong == 0 && lost == 0,
        "{wrong} frames were wrong and {lost} lost; run with --verbose to see why"
    );
    Ok(())
}

fn consume(url: &str, expected: CameraFrame, mut pattern: Pattern) -> Result<()> {
    peer::end_with_parent();
    let mut frames = Subscriber::<CameraFrame>::new(url)?;
    frames.wait_for_publishers(1, Duration::from_secs(10))?;
    peer::tell(&())?;
    let mut verdict = Verdict { device: Location::Host.to_string(), ..Verdict::default() };
    let (mut latencies, mut differences, mut ended) = (Vec::new(), 0, false);
    loop {
        let frame = match frames.recv_timeout(Duration::from_millis(20)) {
            Err(error) if error.is_timeout() && ended => break,
            Err(error) if error.is_timeout() => {
                ended = frames.stats()?.publishers == 0;
                continue;
            }
            received => received?,
        };
        latencies.push(unix_ns() - frame.header().time_pub);
        pattern.check(&frame, verdict.frames)?;
        let before = std::mem::replace(&mut differences, pattern.wrong()?);
        verdict.wrong += u64::from(differences != before || *frame != expected);
        verdict.frames += 1;
        verdict.device = frame.location().to_string();
        verdict.share = frame.share().map(|share| share.to_string());
    }
    verdict.copies = frames.stats()?.copies;
    (verdict.p50_us, verdict.p99_us) = (percentile_us(&mut latencies, 50), percentile_us(&mut latencies, 99));
    peer::tell(&verdict)
}
