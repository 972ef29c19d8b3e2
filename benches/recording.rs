//! `zerolane record` beside plain writes of the same bytes to the same folder, in turns.

mod common;

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zerolane::{Publisher, RawData};

/// From the first publish to the command's end.
fn record(path: &std::path::Path, payload: &[u8], count: usize) -> Result<Duration> {
    let topic = format!("recording_{}", std::process::id());
    let mut command = Command::new(env!("CARGO_BIN_EXE_zerolane"));
    command.args(["record", &topic, "--count", &count.to_string(), "-o"]).arg(path);
    let (mut recorder, publisher) =
        (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, Publisher::new(topic)?);
    publisher.wait_for_subscribers(1, Duration::from_secs(10))?;
    let message = RawData::new(payload.len());
    publisher.reserve(&None::<zerolane::Stream>, message, 68)?;
    let start = Instant::now();
    (0..count).try_for_each(|_| Ok::<_, zerolane::Error>(publisher.loan(message)?.publish()?))?;
    ensure!(recorder.wait()?.success(), "the recorder has failed");
    Ok(start.elapsed())
}

fn write(path: &std::path::Path, payload: &[u8], count: usize) -> Result<Duration> {
    let (start, mut file) = (Instant::now(), std::fs::File::create(path)?);
    (0..count).try_for_each(|_| file.write_all(payload))?;
    Ok(start.elapsed())
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sizes = [(6_220_800, 300), (921_600, 2000), (65_536, 28_000), (300, 500_000)];
    for (bytes, count) in sizes.into_iter().filter(|_| common::is_asked_for()) {
        let (payload, path, mut times) =
            (vec![1; bytes], folder.path().join("bench.mcap"), [const { Vec::new() }; 4]);
        for system in [0, 1].repeat(5) {
            // A virtual machine's host takes back pages that have been free for a while, and giving them out again is slow.
            write(&path, &vec![1; 1 << 20], (3 * bytes * count) >> 21)
                .and_then(|_| Ok(std::fs::remove_file(&path)?))?;
            let (cached, start) = ([record, write][system](&path, &payload, count)?, Instant::now());
            std::fs::File::open(&path)?.sync_all()?;
            times[system].push(cached);
            times[2 + system].push(cached + start.elapsed());
            std::fs::remove_file(&path)?;
        }
        let rates = times
            .map(|mut times| (bytes * count) as f64 / 1e6 / times.select_nth_unstable(2).1.as_secs_f64());
        for (&[ours, plain], place) in rates.as_chunks().0.iter().zip(["page cache", "disk"]) {
            println!(
                "{bytes:>8} B to the {place:<10}  record {ours:>5.0} MB/s  write {plain:>5.0} MB/s  {:.0}%",
                100.0 * ours / plain
            );
        }
    }
    Ok(())
}
