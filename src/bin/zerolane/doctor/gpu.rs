//! The checks of the driver, and of the first GPU.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use zerolane::{AsStream, GpuInfo, Publisher, RawData, Share, Stream, Subscriber};

use super::{Checklist, Finding, absent, broken, works};
use crate::exchange::Exchange;
use crate::pattern::{Pattern, gpu_stream};

const MPS_CONTROL: &str = "nvidia-cuda-mps-control";

/// Returns whether there is a GPU. Sharing is tried only if the directory is `reachable`.
pub fn check(list: &mut Checklist, reachable: bool) -> Result<bool> {
    let gpus = GpuInfo::all();
    let Some(first) = gpus.as_ref().ok().and_then(|gpus| gpus.first()) else {
        let is_broken = matches!(gpus, Err(zerolane::Error::Cuda { .. }));
        let cause = gpus.map_or_else(|error| error.to_string(), |_| "no GPU: the driver shows none".into());
        let fix = "if there is one: check nvidia-smi and CUDA_VISIBLE_DEVICES; give a container `--runtime nvidia`; \
                   on a Jetson, join the groups video and render";
        list.note(
            "driver",
            if is_broken { broken(cause, "reinstall the driver") } else { absent(cause, fix) },
        )?;
        list.note(
            "gpu",
            Finding { fix: None, ..absent("none, so payloads travel in host shared memory", "") },
        )?;
        return Ok(false);
    };
    let driver = format!("CUDA {}.{}", first.cuda.0, first.cuda.1);
    list.note(
        "driver",
        if first.cuda < (11, 4) {
            broken(driver, "install a driver for CUDA 11.4 or later")
        } else {
            works(driver)
        },
    )?;
    let names = gpus.iter().flatten().enumerate().map(|(ordinal, gpu)| {
        let (kind, (major, minor)) =
            (if gpu.integrated { "integrated" } else { "discrete" }, gpu.compute_capability);
        format!("cuda:{ordinal} is {} ({kind}, sm_{major}{minor}, {})", gpu.name, ByteSize(gpu.memory as u64))
    });
    let names = names.collect::<Vec<_>>().join("; ");
    if let Err(error) = Stream::new(0) {
        let fix = "see in nvidia-smi whether its memory is full, or another process has it exclusively";
        return list.note("gpu", broken(format!("{names}; {error}"), fix)).map(|()| false);
    }
    list.note("gpu", works(names))?;
    list.note("fences", fences(first))?;
    if reachable {
        let trials: Vec<_> =
            Share::ALL.iter().map(|share| Exchange::trial(true, &format!("share={share}"))).collect();
        let usable = trials.iter().any(Result::is_ok);
        for (&share, trial) in Share::ALL.iter().zip(trials) {
            let finding = match trial {
                Ok(verdict) => works(verdict.summary()),
                Err(error) if usable => absent(format!("{error:#}"), way_around(share, first)),
                Err(error) => {
                    broken(format!("{error:#}"), "no method works; update the driver, or use device=cpu")
                }
            };
            list.note(&format!("share-{share}"), finding)?;
        }
    }
    list.note("mps", mps()).map(|()| true)
}

fn way_around(share: Share, gpu: &GpuInfo) -> String {
    let reason = match share {
        Share::Ipc if gpu.integrated => "Jetsons before Thor have no cudaIpcMemHandle",
        Share::Ipc => "it needs the two processes to have different PIDs, and a driver that allows it",
        Share::Vmm => "it needs a newer driver, or JetPack 6",
        Share::Pinned => "it needs a driver that can register host memory",
    };
    format!("leave share= out of URLs, and a method that works is chosen; {reason}")
}

/// Publishes ahead of a slow kernel, behind a stream and behind the whole context.
fn fences(gpu: &GpuInfo) -> Finding {
    const LEN: usize = 1 << 20;
    const DELAY: Duration = Duration::from_millis(100);
    let trial = || -> Result<()> {
        let (writer, url) = (gpu_stream(0)?, "intra://doctor/fences");
        let (drawing, mut checking) = (
            Pattern::new(Pattern::noise(LEN), Some(writer.clone()))?,
            Pattern::new(Pattern::noise(LEN), Some(gpu_stream(0)?))?,
        );
        let (publisher, mut subscriber) = (Publisher::new(url)?, Subscriber::<RawData>::new(url)?);
        for (number, stream) in [(1, writer.as_stream()?), (2, Stream::whole_context(0)?)] {
            let mut loan = publisher.loan_on(&stream, RawData::new(LEN))?;
            drawing.delay(DELAY)?;
            drawing.draw(&mut loan, number)?;
            loan.publish()?;
            checking.check(&subscriber.recv_timeout(100 * DELAY)?, number)?;
            ensure!(checking.wrong()? == 0, "a frame arrived before its kernel had ended");
        }
        Ok(())
    };
    let stream =
        if gpu.stream_writes { "by its own write" } else { "by a thread that polls (CUDA 11.7 needs none)" };
    let context =
        if gpu.context_events { "by an event" } else { "by a thread that waits (CUDA 12.5 needs none)" };
    match trial() {
        Ok(()) => {
            works(format!("frames wait for their kernels: a stream's {stream}, and a context's {context}"))
        }
        Err(error) => broken(format!("{error:#}"), "update the driver; until then use device=cpu"),
    }
}

fn mps() -> Finding {
    let pipes = std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or_else(|| "/tmp/nvidia-mps".into());
    let path = std::env::var_os("PATH").unwrap_or_default();
    if std::path::Path::new(&pipes).join("control").exists() {
        works(format!(
            "a daemon's socket is in {}, so processes here do not take turns on the GPU",
            pipes.display()
        ))
    } else if std::env::split_paths(&path).any(|folder| folder.join(MPS_CONTROL).exists()) {
        absent(
            "it is installed, and not running, so processes take turns on the GPU",
            "`zerolane launch --mps`, or put stages into one process",
        )
    } else {
        absent(
            format!("{MPS_CONTROL} is not installed, so processes take turns on the GPU"),
            "install the driver's compute utilities, or put stages into one process",
        )
    }
}
