//! `zerolane record` beside plain writes of as many bytes to the same folder, in turns.

mod common;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::fs::{FallocateFlags, fallocate};
use zerolane::{Publisher, RawData};

/// Writes `count` messages of `len` bytes, and returns when it has begun.
type System = fn(path: &Path, len: usize, count: usize) -> Result<Instant>;

const SYSTEMS: [(&str, System); 4] = [
    ("record", record),
    ("one buffer", |path, len, count| write(path, len, count, 1, false)),
    ("256 MiB of buffers", |path, len, count| write(path, len, count, (256 << 20) / len, false)),
    ("the same, reserved", |path, len, count| write(path, len, count, (256 << 20) / len, true)),
];

/// A virtual machine's host takes back pages that have been free for a while, and giving them out again is slow.
fn start_with_fresh_pages(beside: &Path, bytes: usize) -> Result<Instant> {
    let (mut file, piece) = (tempfile::tempfile_in(beside.with_file_name(""))?, vec![1; 1 << 20]);
    (0..(3 * bytes) >> 21).try_for_each(|_| file.write_all(&piece))?;
    drop(file);
    Ok(Instant::now())
}

/// From the first publish to the command's end.
fn record(path: &Path, len: usize, count: usize) -> Result<Instant> {
    let topic = format!("recording_{}", std::process::id());
    let mut command = Command::new(env!("CARGO_BIN_EXE_zerolane"));
    command.args(["record", &topic, "--count", &count.to_string(), "-o"]).arg(path);
    let (mut recorder, publisher) =
        (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, Publisher::new(topic)?);
    publisher.wait_for_subscribers(1, Duration::from_secs(10))?;
    let message = RawData::new(len);
    publisher.reserve(&None::<zerolane::Stream>, message, 68)?;
    let start = start_with_fresh_pages(path, len * count)?;
    (0..count).try_for_each(|_| Ok::<_, zerolane::Error>(publisher.loan(message)?.publish()?))?;
    ensure!(recorder.wait()?.success(), "the recorder has failed");
    Ok(start)
}

/// One buffer stays in the processor's cache, as a stream of different messages does not.
fn write(path: &Path, len: usize, count: usize, buffers: usize, reserves: bool) -> Result<Instant> {
    let source = vec![1; len * buffers];
    let (start, mut file) = (start_with_fresh_pages(path, len * count)?, File::create(path)?);
    if reserves {
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, (len * count) as u64)?;
    }
    source.chunks(len).cycle().take(count).try_for_each(|message| file.write_all(message))?;
    Ok(start)
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sizes = [(6_220_800, 300), (921_600, 2000), (65_536, 28_000), (300, 500_000)];
    for (len, count) in sizes.into_iter().filter(|_| common::is_asked_for()) {
        let (path, mut rates) = (folder.path().join("bench.mcap"), SYSTEMS.map(|_| [Vec::new(), Vec::new()]));
        for _ in 0..5 {
            for ((_, system), [cached, synced]) in SYSTEMS.iter().zip(&mut rates) {
                let start = system(&path, len, count)?;
                let rate = || (len * count) as f64 / 1e6 / start.elapsed().as_secs_f64();
                cached.push(rate());
                File::open(&path)?.sync_all()?;
                synced.push(rate());
                std::fs::remove_file(&path)?;
            }
        }
        for ((name, _), rates) in SYSTEMS.iter().zip(rates) {
            let [cached, synced] = rates.map(common::median);
            println!("{len:>8} B  {name:<19} {cached:>5.0} MB/s to the page cache, {synced:>5.0} with fsync");
        }
    }
    Ok(())
}
