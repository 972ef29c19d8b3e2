//! How soon a publisher has a killed reader's slots back. The reader holds the whole pool, so the next loan waits for them.
//!
//! The clock starts ahead of the signal, and so includes the kernel's tearing down of the process up to its socket.

mod common;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zerolane::{Publisher, RawData, Subscriber};

use self::common::peer::{self, Peer};
use self::common::times::percentile_us;

const SLOTS: usize = 8;
const KILLS: usize = 500;

fn hold(topic: &str) -> Result<()> {
    peer::end_with_parent();
    let mut subscriber = Subscriber::<RawData>::new(topic)?;
    let mut held = Vec::new();
    peer::tell(&())?;
    loop {
        held.push(subscriber.recv()?);
        // The pages that it has read are the kernel's to unmap.
        std::hint::black_box(held[held.len() - 1].bytes()?.iter().step_by(4096).max());
        if held.len() == SLOTS {
            peer::tell(&())?;
        }
    }
}

fn main() -> Result<()> {
    match std::env::args().collect::<Vec<_>>().as_slice() {
        [_, role, topic] if role == "hold" => return hold(topic),
        _ if !common::is_asked_for() => return Ok(()),
        _ => {}
    }
    for len in [64 << 10, 6 << 20] {
        let (topic, message) = (peer::private_topic("recovery"), RawData::new(len));
        let publisher = Publisher::new(format!("{topic}?pool={}", SLOTS * len))?;
        let mut times = Vec::new();
        for _ in 0..KILLS {
            let mut reader = Peer::start(["hold", &topic])?;
            reader.answer::<()>()?;
            (0..SLOTS).try_for_each(|_| Ok::<_, zerolane::Error>(publisher.loan(message)?.publish()?))?;
            reader.answer::<()>()?;
            ensure!(publisher.loan_within(None, message, Duration::ZERO).is_err(), "a slot is free");
            let start = Instant::now();
            reader.child.kill()?;
            let loans = (0..SLOTS).map(|_| publisher.loan(message)).collect::<Result<Vec<_>, _>>()?;
            times.push(start.elapsed().as_nanos() as i64);
            drop(loans);
        }
        let [p50, p99, most] = [50, 99, 100].map(|percent| percentile_us(&mut times, percent));
        println!(
            "{SLOTS} slots of {len:>7} B, {KILLS} kills: p50 {p50:.0} µs   p99 {p99:.0} µs   longest {most:.0} µs"
        );
    }
    Ok(())
}
