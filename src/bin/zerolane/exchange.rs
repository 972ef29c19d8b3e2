//! Frames from this process to a second one, which checks every byte. `demo` and `doctor` both rest on it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use zerolane::pipeline::{Picture, Size, interrupt};
use zerolane::{CameraFrame, Location, Publisher, Subscriber};

use crate::pattern::{Pattern, gpu_stream};
use crate::peer::{self, Peer};
use crate::times::{percentile_us, unix_ns};

/// Slow enough that latency is not time spent in a queue.
const PERIOD: Duration = Duration::from_millis(5);

/// What both processes have to know.
#[derive(clap::Args)]
pub struct Exchange {
    url: String,
    /// Otherwise a 1080p pattern.
    #[arg(long)]
    image: Option<PathBuf>,
    #[arg(long)]
    on_gpu: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Verdict {
    pub device: String,
    pub share: Option<String>,
    pub frames: u64,
    pub picture: String,
    pub bytes: usize,
    pub wrong: u64,
    pub lost: u64,
    pub copies: u64,
    pub p50_us: f64,
    pub p99_us: f64,
}

impl Verdict {
    pub fn summary(&self) -> String {
        format!("{} frames of {} reached another process intact, with no copy", self.frames, self.picture)
    }
}

impl Exchange {
    pub fn new(image: Option<PathBuf>, on_gpu: bool, options: &str) -> Self {
        Self { url: format!("shm://{}?{options}", peer::private_topic("demo")), image, on_gpu }
    }

    /// A short run, which fails unless it is flawless.
    pub fn trial(on_gpu: bool, options: &str) -> Result<Verdict> {
        let verdict @ Verdict { wrong, lost, copies, .. } = Self::new(None, on_gpu, options).send(10)?;
        ensure!(
            (wrong, lost, copies) == (0, 0, 0),
            "{wrong} frames were wrong, {lost} lost and {copies} copied"
        );
        Ok(verdict)
    }

    fn pattern(&self) -> Result<(CameraFrame, Pattern)> {
        let picture =
            self.image.as_deref().map_or_else(|| Ok(Picture::pattern(Size(1920, 1080))), Picture::load)?;
        Ok((picture.frame, Pattern::new(picture.bytes, self.on_gpu.then(|| gpu_stream(0)).transpose()?)?))
    }

    pub fn send(&self, frames: u64) -> Result<Verdict> {
        let ((frame, pattern), camera) = (self.pattern()?, Publisher::new(&self.url)?);
        camera.set_frame_id("camera_color_optical_frame")?;
        let mut command: Vec<OsString> = ["consume", &self.url].map(Into::into).into();
        command.extend(self.on_gpu.then(|| "--on-gpu".into()));
        command.extend(
            self.image.iter().map(|path| [OsString::from("--image="), path.into()].into_iter().collect()),
        );
        let mut consumer = Peer::start(command)?;
        let mut answer = || {
            consumer.answer::<Result<Verdict, String>>()?.map_err(|text| anyhow!("the consumer says: {text}"))
        };
        answer()?;
        camera.wait_for_subscribers(1, Duration::from_secs(10))?;

        let (start, mut sent) = (Instant::now(), 0);
        while sent < frames && interrupt::sleep_until(start + PERIOD.mul_f64(sent as f64)).is_ok() {
            let mut loan = camera.loan_on(&pattern.stream(), frame)?;
            pattern.draw(&mut loan, sent)?;
            loan.publish()?;
            sent += 1;
            if camera.stats()?.subscribers == 0 {
                break;
            }
        }
        let copies = camera.stats()?.copies;
        camera.close();
        let verdict = answer()?;
        Ok(Verdict {
            lost: sent - verdict.frames,
            copies: copies.max(verdict.copies),
            picture: frame.to_string(),
            ..verdict
        })
    }

    /// The second process. It answers once when it is connected, and once at the end.
    pub fn consume(&self) -> Result<()> {
        peer::end_with_parent();
        peer::tell(&self.check().map_err(|error| format!("{error:#}")))
    }

    fn check(&self) -> Result<Verdict> {
        let ((expected, mut pattern), mut frames) =
            (self.pattern()?, Subscriber::<CameraFrame>::new(&self.url)?);
        frames.wait_for_publishers(1, Duration::from_secs(10))?;
        let mut verdict = Verdict { device: Location::Host.to_string(), ..Verdict::default() };
        peer::tell(&Ok::<_, String>(&verdict))?;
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
            (verdict.device, verdict.bytes) = (frame.location().to_string(), frame.len());
            verdict.share = frame.share().map(|share| share.to_string());
        }
        verdict.copies = frames.stats()?.copies;
        (verdict.p50_us, verdict.p99_us) =
            (percentile_us(&mut latencies, 50), percentile_us(&mut latencies, 99));
        Ok(verdict)
    }
}
