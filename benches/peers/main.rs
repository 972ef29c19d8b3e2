//! zerolane beside iceoryx2, zenoh and a bare floor, between two processes on two cores.
//!
//! `cargo bench --bench peers --features full -- [--quick] [--json]`. docs/performance.md has the method.
//! With `--network`, under scripts/isolated.sh, it times `zenoh://` and `dds://` beside the bare libraries.

mod cases;
#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "dds")]
mod cyclone;
mod floor;
#[cfg(feature = "iceoryx2")]
mod iceoryx;
mod lane;
#[cfg(feature = "zenoh")]
mod zenoh;

use anyhow::Result;
use clap::Parser;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::cases::{Case, Side, System, Timings};
use self::common::peer::{self, Peer};
use self::common::{pin, times::percentile_us};
use zerolane::pipeline::Console;

const SIZES: [usize; 4] = [64, 4096, 6_220_800, 100_000_000];

#[derive(Parser)]
struct Arguments {
    /// Time fewer rounds.
    #[arg(long)]
    quick: bool,
    /// Print one JSON object a line.
    #[arg(long)]
    json: bool,
    /// Time the network back ends instead.
    #[arg(long)]
    network: bool,
    /// Time only the cases whose name contains this.
    #[arg(default_value = "")]
    filter: String,
    #[arg(long, hide = true)]
    follow: Option<String>,
    #[arg(long, hide = true)]
    bench: bool,
}

/// One case at one size.
#[derive(Serialize, Deserialize)]
struct Run {
    case: Case,
    bytes: usize,
    rounds: usize,
    name: String,
    follower_cpu: usize,
}

impl Run {
    fn systems(&self, side: Side) -> Result<Vec<(&'static str, Box<dyn System>)>> {
        if self.case == Case::Network {
            return Ok(vec![
                #[cfg(feature = "zenoh")]
                (
                    "zenoh://",
                    lane::open(self, side, "zenoh", &format!("{}=tcp/127.0.0.1:7447", side.role()))?,
                ),
                #[cfg(feature = "zenoh")]
                ("zenoh", zenoh::open(self, side)?),
                #[cfg(feature = "dds")]
                ("dds://", lane::open(self, side, "dds", "")?),
                #[cfg(feature = "dds")]
                ("cyclone", cyclone::open(self, side)?),
            ]);
        }
        let mut systems = vec![("zerolane", lane::open(self, side, "shm", "")?)];
        #[cfg(feature = "iceoryx2")]
        systems.push(("iceoryx2", iceoryx::open(self, side)?));
        if self.case != Case::FanOut {
            #[cfg(feature = "zenoh")]
            systems.push(("zenoh", zenoh::open(self, side)?));
            systems.push(("floor", floor::open::<false>(self, side)?));
        }
        if self.case == Case::Poll {
            systems.push(("stamped", floor::open::<true>(self, side)?));
        }
        Ok(systems)
    }

    /// For a system that copies, or has threads in between.
    fn thinning(&self) -> u64 {
        if self.bytes > 1 << 20 { 1000 } else { 25 }
    }

    /// The systems take turns, so that a change in the machine's state hits them all.
    fn play(&self, systems: &mut [(&str, Box<dyn System>)], side: Side) -> Result<Vec<Timings>> {
        let mut timings = vec![Timings::default(); systems.len()];
        for round in 0..=self.rounds {
            for ((_, system), timings) in systems.iter_mut().zip(&mut timings) {
                system.round(self.case, side, timings)?;
                if round == 0 {
                    *timings = Timings::default();
                }
            }
        }
        Ok(timings)
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(run) = &arguments.follow {
        let run: Run = serde_json::from_str(run)?;
        peer::end_with_parent();
        pin(run.follower_cpu)?;
        let mut systems = run.systems(Side::Follower)?;
        peer::tell(&())?;
        run.play(&mut systems, Side::Follower)?;
        // What was sent last stays readable until the leader is done.
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
        return Ok(());
    }

    if !common::is_asked_for() {
        return Ok(());
    }
    let [leader_cpu, follower_cpu] = common::two_cores()?;
    pin(leader_cpu)?;
    if !cfg!(feature = "iceoryx2") {
        eprintln!("add --features full to time iceoryx2 too");
    }
    let console = Console { json: arguments.json };
    anyhow::ensure!(
        !arguments.network || std::env::var_os("ZEROLANE_ISOLATED").is_some(),
        "run --network under scripts/isolated.sh"
    );
    let cases = if arguments.network { &[Case::Network][..] } else { &Case::ALL };
    for &case in cases.iter().filter(|case| case.name().contains(&arguments.filter)) {
        let suits = |bytes: &usize| match case {
            Case::Throughput => *bytes <= 4096,
            Case::Network => *bytes < SIZES[3],
            _ => true,
        };
        for bytes in SIZES.into_iter().filter(suits) {
            let rounds = if arguments.quick { 20 } else { 100 };
            let run = Run {
                case,
                bytes,
                rounds,
                name: format!("peers_{}_{bytes}_{}", case as u8, std::process::id()),
                follower_cpu,
            };
            let mut systems = run.systems(Side::Leader)?;
            let mut follower = Peer::start(["--follow", &serde_json::to_string(&run)?])?;
            follower.answer::<()>()?;
            if cfg!(any(feature = "dds", feature = "zenoh")) {
                // They find their peers in the background.
                std::thread::sleep(std::time::Duration::from_millis(if case == Case::Network {
                    1500
                } else {
                    200
                }));
            }
            for (mut timings, (system, _)) in run.play(&mut systems, Side::Leader)?.into_iter().zip(&systems)
            {
                let [p50, p99] =
                    [50, 99].map(|percent| percentile_us(&mut timings.picoseconds, percent) / 1e3);
                let (name, per_second) = (case.name(), timings.per_second().round());
                let row = json!({
                    "case": name, "system": system, "bytes": bytes, "p50_us": p50, "p99_us": p99, "per_second": per_second,
                });
                console.print(&row, || {
                    format!("{name:<14} {system:<9} {bytes:>9} B   p50 {p50:>7.3} µs   p99 {p99:>7.3} µs   {per_second:>10} /s")
                })?;
            }
        }
    }
    Ok(())
}
