//! `zerolane demo`: a camera process and a consumer process that checks every byte.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use zerolane::pipeline::{Console, Device};

use crate::exchange::{Exchange, Verdict};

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
}

pub fn run(arguments: Arguments, console: Console) -> Result<()> {
    let on_gpu = arguments.device.stream(|why| eprintln!("{why}"))?.is_some();
    let verdict = Exchange::new(arguments.image, on_gpu, "").send(arguments.frames)?;
    let Verdict { device, share, frames, picture, bytes, wrong, lost, copies, p50_us, p99_us } = &verdict;
    console.print(&serde_json::to_value(&verdict)?, || {
        let path = share.as_ref().map_or("shared memory".into(), |share| format!("device memory, shared by {share}"));
        format!(
            "path     {device}: {path}\n\
             frames   {frames} of {picture}, {bytes} bytes each, from one process to another\n\
             checked  {wrong} wrong, {lost} lost, {copies} copies\n\
             latency  {p50_us:.1} µs median, {p99_us:.1} µs at the 99th percentile, from publish to a sleeping reader"
        )
    })?;
    ensure!(wrong + lost == 0, "{wrong} frames were wrong and {lost} lost; run `zerolane doctor`");
    Ok(())
}
