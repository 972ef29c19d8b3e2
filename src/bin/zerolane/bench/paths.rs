//! The ways in which a frame can travel through zerolane.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use zerolane::{CameraFrame, PixelFormat, Placement, Publisher, Stream, Subscriber};

use super::harness::{Consumer, Plan, Producer};
use crate::pattern::{Pattern, gpu_stream};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Path {
    Gpu,
    GpuSleeping,
    HostRoundTrip,
    Cpu,
}

impl Path {
    pub const ALL: [Self; 4] = [Self::Gpu, Self::GpuSleeping, Self::HostRoundTrip, Self::Cpu];

    pub fn description(self) -> &'static str {
        match self {
            Self::Gpu => "kernels draw and check, and the frame stays in device memory.",
            Self::GpuSleeping => "the same, with a reader that sleeps instead of polling.",
            Self::HostRoundTrip => "the frame is downloaded to pinned shared memory, and uploaded again.",
            Self::Cpu => "the CPU draws and checks, in shared memory.",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu-zero-copy",
            Self::GpuSleeping => "gpu-zero-copy-sleep",
            Self::HostRoundTrip => "gpu-host-round-trip",
            Self::Cpu => "cpu-shared-memory",
        }
    }

    fn pattern(self, plan: &Plan) -> Result<Pattern> {
        Pattern::new(Pattern::noise(plan.bytes()), (self != Self::Cpu).then(|| gpu_stream(0)).transpose()?)
    }

    pub fn producer(self, plan: &Plan) -> Result<impl Producer + use<>> {
        let pattern = self.pattern(plan)?;
        let frame = CameraFrame::new(plan.width, plan.height, PixelFormat::Rgb8);
        Ok(Camera {
            stream: pattern.stream().stream()?,
            publisher: Publisher::new(&plan.topic)?,
            pattern,
            frame,
        })
    }

    pub fn consumer(self, plan: &Plan) -> Result<impl Consumer + use<>> {
        let (pattern, device) =
            (self.pattern(plan)?, if self == Self::HostRoundTrip { "cpu" } else { "any" });
        let subscriber = Subscriber::new(format!("{}?device={device}", plan.topic))?;
        subscriber.wait_for_publishers(1, Duration::from_secs(10))?;
        Ok(Checker { subscriber, pattern, sleeps: self == Self::GpuSleeping })
    }
}

struct Camera {
    publisher: Publisher<CameraFrame>,
    pattern: Pattern,
    stream: Option<Stream>,
    frame: CameraFrame,
}

impl Producer for Camera {
    fn send(&mut self, number: u64) -> Result<Duration> {
        let mut loan = self.publisher.loan_on(&self.stream, self.frame)?;
        self.pattern.draw(&mut loan, number)?;
        let start = Instant::now();
        loan.publish()?;
        Ok(start.elapsed())
    }
}

struct Checker {
    subscriber: Subscriber<CameraFrame>,
    pattern: Pattern,
    sleeps: bool,
}

impl Consumer for Checker {
    fn receive(&mut self, number: u64, may_sleep: bool) -> Result<()> {
        loop {
            let frame = if self.sleeps || may_sleep {
                Some(self.subscriber.recv()?)
            } else {
                self.subscriber.try_recv()?
            };
            if let Some(frame) = frame {
                return self.pattern.check(&frame, number);
            }
        }
    }

    fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    fn copies(&self) -> Result<u64> {
        Ok(self.subscriber.stats()?.copies)
    }
}
