//! `zerolane bench`: the GPU path, the round trip through the host and the CPU path, at three frame sizes.

mod harness;
mod paths;

use anyhow::Result;
use zerolane::pipeline::interrupt;

use self::harness::{Plan, SIZES};
use self::paths::Path;
use crate::pattern::gpu_stream;
use crate::peer::{self, Peer};
use zerolane::pipeline::Console;

#[derive(clap::Args)]
pub struct Arguments {
    /// Time fewer frames.
    #[arg(long)]
    quick: bool,
    /// Be the consumer of this run.
    #[arg(long, hide = true)]
    consume: Option<String>,
}

pub fn run(arguments: &Arguments, console: Console) -> Result<()> {
    if let Some(run) = &arguments.consume {
        let (path, plan): (Path, Plan) = serde_json::from_str(run)?;
        return harness::consume(&plan, || path.consumer(&plan));
    }
    let paths: &[_] = match gpu_stream(0) {
        Ok(_) => &[Path::Gpu, Path::GpuSleeping, Path::HostRoundTrip, Path::Cpu],
        Err(error) => {
            eprintln!("only the CPU path can be timed ({error})");
            &[Path::Cpu]
        }
    };
    harness::print_heading(console)?;
    for size in SIZES {
        for path in paths.iter().take_while(|_| !interrupt::requested()) {
            let plan = Plan::new(size, peer::private_topic("bench"), arguments.quick);
            let mut producer = path.producer(&plan)?;
            let consumer = Peer::start(["bench", "--consume", &serde_json::to_string(&(path, &plan))?])?;
            harness::produce(&plan, &mut producer, consumer)?.print(path.name(), console)?;
        }
    }
    Ok(())
}
