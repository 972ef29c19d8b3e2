//! `zerolane bench`: the GPU path, the round trip through the host and the CPU path, at four frame sizes.

mod harness;
mod paths;
mod report;

use std::path::PathBuf;

use anyhow::{Context, Result};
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
    /// Also write a page with plots.
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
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
        Ok(_) => &Path::ALL,
        Err(error) => {
            eprintln!("only the CPU path can be timed ({error})");
            &[Path::Cpu]
        }
    };
    // Made now, so that a bad path costs no run. It replaces an earlier page only when it is whole.
    let draft = arguments.report.as_ref().map(|path| {
        let folder = std::path::absolute(path)?.with_file_name("");
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        tempfile::Builder::new()
            .permissions(readable)
            .tempfile_in(folder)
            .with_context(|| format!("cannot write {path:?}"))
    });
    let (draft, mut results) = (draft.transpose()?, Vec::new());
    harness::print_heading(console)?;
    for size in SIZES {
        for path in paths.iter().take_while(|_| !interrupt::requested()) {
            let plan = Plan::new(size, peer::private_topic("bench"), arguments.quick);
            let mut producer = path.producer(&plan)?;
            let consumer = Peer::start(["bench", "--consume", &serde_json::to_string(&(path, &plan))?])?;
            let row = harness::produce(&plan, &mut producer, consumer)?;
            row.print(path.name(), console)?;
            results.push((*path, row));
        }
    }
    if let Some((draft, path)) = draft.zip(arguments.report.as_ref()).filter(|_| !interrupt::requested()) {
        std::fs::write(&draft, report::page(&results)?)?;
        draft.persist(path).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}
