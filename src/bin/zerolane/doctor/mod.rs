//! `zerolane doctor`: tries what this machine can do, and says how to fix what it cannot.

mod gpu;
mod system;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use zerolane::pipeline::Console;
use zerolane::printable;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Works,
    /// Not there, and zerolane works without it.
    Absent,
    Broken,
}

struct Finding {
    status: Status,
    detail: String,
    fix: Option<String>,
}

fn works(detail: impl Into<String>) -> Finding {
    Finding { status: Status::Works, detail: detail.into(), fix: None }
}

fn absent(detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { status: Status::Absent, detail: detail.into(), fix: Some(fix.into()) }
}

fn broken(detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { status: Status::Broken, ..absent(detail, fix) }
}

/// Prints each finding as it is made.
struct Checklist {
    console: Console,
    broken: Vec<String>,
}

impl Checklist {
    fn note(&mut self, check: &str, Finding { status, detail, fix }: Finding) -> Result<()> {
        zerolane::pipeline::interrupt::sleep_until(std::time::Instant::now())?;
        self.broken.extend((status == Status::Broken).then(|| check.into()));
        let row = json!({"check": check, "ok": status != Status::Broken, "status": status, "detail": detail, "fix": fix});
        self.console.print(&row, || {
            let mark = match status {
                Status::Works => "ok",
                Status::Absent => "--",
                Status::Broken => "FAIL",
            };
            let fix = fix.iter().map(|fix| format!("\n{:20}fix: {}", "", printable(fix)));
            format!("{mark:<4}  {check:<13} {}{}", printable(&detail), fix.collect::<String>())
        })
    }
}

pub fn run(console: Console) -> Result<()> {
    let mut list = Checklist { console, broken: Vec::new() };
    list.note("directory", system::directory())?;
    let reachable = list.broken.is_empty();
    list.note("open-files", system::open_files())?;
    list.note("inotify", system::inotify())?;
    if reachable {
        list.note("share-host", system::host_memory())?;
    }
    let has_gpu = gpu::check(&mut list, reachable)?;
    list.note("onnxruntime", system::onnx_runtime(has_gpu))?;
    ensure!(list.broken.is_empty(), "these checks failed, each with its fix: {}", list.broken.join(", "));
    Ok(())
}
