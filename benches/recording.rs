//! `zerolane record` beside plain writes of the same bytes to the same folder, in turns.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zerolane::{Publisher, RawData};

/// Bytes a second, from the first publish to the command's end.
fn record(path: &std::path::Path, payload: &[u8], count: usize) -> Result<f64> {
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
    Ok((payload.len() * count) as f64 / start.elapsed().as_secs_f64())
}

fn write(path: &std::path::Path, payload: &[u8], count: usize) -> Result<f64> {
    let (start, mut file) = (Instant::now(), std::fs::File::create(path)?);
    (0..count).try_for_each(|_| file.write_all(payload))?;
    Ok((payload.len() * count) as f64 / start.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sizes = [(6_220_800, 200), (921_600, 1300), (65_536, 18_000), (300, 500_000)];
    // `cargo test --all-targets` runs benchmarks too, with no flag.
    for (bytes, count) in sizes.into_iter().filter(|_| std::env::args().any(|argument| argument == "--bench"))
    {
        let (payload, path, mut rates) =
            (vec![1; bytes], folder.path().join("bench.mcap"), [Vec::new(), Vec::new()]);
        for turn in 0..6 {
            rates[turn % 2].push([record, write][turn % 2](&path, &payload, count)? / 1e6);
            std::fs::remove_file(&path)?;
        }
        let [ours, plain] = rates.map(|mut rates| *rates.select_nth_unstable_by(1, f64::total_cmp).1);
        println!(
            "{bytes:>8} B   record {ours:>6.0} MB/s   write {plain:>6.0} MB/s   {:.0}%",
            100.0 * ours / plain
        );
    }
    Ok(())
}
