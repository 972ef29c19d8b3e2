//! `kind = "source"` and `zerolane pub`: a camera that shows pictures or a pattern.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::json;

use super::scratch;
use crate::pipeline::{Context, Picture, Size, Stage, interrupt};
use crate::{CameraFrame, Loan, Location, Payload, Publisher};

/// The keys of a [`SourceStage`].
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSettings {
    /// Pictures to publish in turn.
    pub images: Vec<PathBuf>,
    /// The size of an RGB pattern to publish instead.
    pub pattern: Option<Size>,
    /// Frames a second; 0 is as fast as possible.
    pub rate: f64,
    /// It ends after this many frames.
    pub count: Option<u64>,
    /// It starts when this many subscribers have joined.
    pub wait_for: usize,
    /// The coordinate frame in each header.
    pub frame_id: String,
}

impl Default for SourceSettings {
    fn default() -> Self {
        Self {
            images: Vec::new(),
            pattern: None,
            rate: 30.0,
            count: None,
            wait_for: 0,
            frame_id: "camera".into(),
        }
    }
}

/// Publishes pictures as camera frames.
pub struct SourceStage {
    settings: SourceSettings,
    pictures: Vec<Stored>,
    camera: Publisher<CameraFrame>,
}

enum Stored {
    Host(Picture),
    /// Uploaded once, so that no frame passes through the host.
    Device(Box<(Publisher<CameraFrame>, Loan<CameraFrame>)>),
}

impl Stage for SourceStage {
    type Settings = SourceSettings;

    fn new(settings: SourceSettings, context: &Context) -> Result<Self> {
        ensure!(
            settings.images.is_empty() == settings.pattern.is_some(),
            "it needs either images or a pattern"
        );
        if settings.rate != 0.0 && !(1e-6..=1e9).contains(&settings.rate) {
            let wrong = anyhow!("a rate is 0, or a number of Hz from 0.000001 on, not {}", settings.rate);
            return Err(Context::blame("rate", wrong));
        }
        let mut pictures: Vec<_> = settings.pattern.map(Picture::pattern).into_iter().collect();
        for path in &settings.images {
            pictures
                .push(Picture::load(&context.path(path)).map_err(|error| Context::blame("images", error))?);
        }
        let stream = context.stream()?;
        let store = |picture: Picture| {
            if stream.is_none() {
                return Ok(Stored::Host(picture));
            }
            let mut upload = scratch(stream, picture.frame)?;
            upload.1.write(&picture.bytes).map(|()| Stored::Device(Box::new(upload)))
        };
        let (pictures, camera) =
            (pictures.into_iter().map(store).collect::<crate::Result<_>>()?, context.output()?);
        camera.set_frame_id(&settings.frame_id).map_err(|error| Context::blame("frame_id", error))?;
        Ok(Self { settings, pictures, camera })
    }

    fn run(mut self, context: &Context) -> Result<()> {
        match self.send(context) {
            Ok(()) | Err(crate::Error::Stopped) => {}
            Err(error) => return Err(error.into()),
        }
        let (stats, topic) = (self.camera.stats()?, self.camera.url().topic());
        let device = context.stream()?.map_or(Location::Host, crate::Stream::location).to_string();
        context.report(
            json!({"topic": topic, "device": device, "frames": stats.published, "dropped": stats.dropped}),
            format!("published {} frames on {topic}, in {device} memory", stats.published),
        )
    }
}

impl SourceStage {
    fn send(&mut self, context: &Context) -> crate::Result<()> {
        let SourceSettings { rate, count, wait_for, .. } = self.settings;
        let period = if rate == 0.0 { Duration::ZERO } else { Duration::from_secs_f64(rate.recip()) };
        context.wait_for_subscribers(&self.camera, wait_for)?;
        let mut due = Instant::now();
        for index in (0..self.pictures.len()).cycle().take(count.map_or(usize::MAX, |count| count as usize)) {
            interrupt::sleep_until(due)?;
            let (frame, payload) = match &mut self.pictures[index] {
                Stored::Host(picture) => (picture.frame, Payload::Host(&picture.bytes)),
                Stored::Device(upload) => (*upload.1, Payload::Device(upload.1.device_mut()?.0)),
            };
            let mut loan = context.loan(&self.camera, frame.with_frequency(rate as f32))?;
            loan.write(payload)?;
            context.publish(&self.camera, loan)?;
            // After a stall, the rate is kept rather than caught up on.
            let (next, now) = (due + period, Instant::now());
            due = if next < now { now + period / 2 } else { next };
        }
        Ok(())
    }
}
