//! `zerolane pub`: the source stage by itself.

use std::path::PathBuf;

use anyhow::Result;
use zerolane::pipeline::{Console, Device, Size, SourceSettings, SourceStage, Wiring, run_alone};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Arguments {
    /// Where to publish, such as shm://camera/front?qos=sensor.
    url: String,
    /// Pictures to publish in turn.
    #[arg(long, value_name = "FILE", num_args = 1.., group = "source")]
    image: Vec<PathBuf>,
    /// Publish an RGB pattern of this size.
    #[arg(long, value_name = "WxH", group = "source")]
    pattern: Option<Size>,
    /// Frames a second; 0 is as fast as possible.
    #[arg(long, value_name = "HZ", default_value_t = SourceSettings::default().rate)]
    rate: f64,
    /// Stop after this many frames, instead of at Ctrl-C.
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Where the frames lie: auto, cpu or cuda.
    #[arg(long, default_value_t)]
    device: Device,
    /// Start when this many subscribers have joined.
    #[arg(long, value_name = "N", default_value_t = 0)]
    wait_for: usize,
    /// The coordinate frame in each header.
    #[arg(long, value_name = "ID", default_value_t = SourceSettings::default().frame_id)]
    frame_id: String,
}

pub fn run(arguments: Arguments, console: Console) -> Result<()> {
    let Arguments { url, image: images, pattern, rate, count, device, wait_for, frame_id } = arguments;
    let wiring = Wiring { outputs: vec![url.parse()?], device, ..Wiring::default() };
    run_alone::<SourceStage>(
        SourceSettings { images, pattern, rate, count, wait_for, frame_id },
        wiring,
        console,
    )
}
