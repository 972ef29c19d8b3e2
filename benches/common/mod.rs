//! What the benchmarks share, much of it with the command.

#![allow(dead_code, reason = "each benchmark needs only a part")]

#[path = "../../src/bin/zerolane/peer.rs"]
pub mod peer;
#[path = "../../src/bin/zerolane/times.rs"]
pub mod times;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// `cargo test --all-targets` runs benchmarks too, unoptimised and without this flag.
pub fn is_asked_for() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}

/// The first two cores that this thread may use.
pub fn two_cores() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    cores.first_chunk().copied().context("this needs two cores")
}

pub fn pin(core: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(core);
    Ok(sched_setaffinity(None, &only)?)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
