//! zerolane's GPU path beside a hand-written driver loop, in one run. It needs a discrete GPU.
//!
//! `cargo bench --bench gpu -- [--quick] [--json]`. In the loop, the writer's stream stores a shared word,
//! the reader's CPU watches it, and the same goes for the way back. Both use the same kernels.

#![allow(dead_code, reason = "it borrows modules of the command, and needs only parts of them")]

#[path = "../src/bin/zerolane/bench/harness.rs"]
mod harness;
#[path = "../src/bin/zerolane/bench/paths.rs"]
mod paths;
#[path = "../src/bin/zerolane/pattern.rs"]
mod pattern;
#[path = "../src/bin/zerolane/peer.rs"]
mod peer;
#[path = "../src/bin/zerolane/times.rs"]
mod times;

use std::ffi::c_void;
use std::fs::OpenOptions;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use rustix::mm::{MapFlags, ProtFlags, mmap};
use zerolane::cudarc::driver::{result, sys};

use self::harness::{Consumer, Plan, Producer, SIZES};
use self::paths::Path;
use self::pattern::{Pattern, gpu_stream};
use self::peer::Peer;
use zerolane::pipeline::Console;

/// Frames in flight, which is also a subscriber's default depth.
const SLOTS: u64 = 8;

#[derive(Parser)]
struct Arguments {
    /// Time fewer frames.
    #[arg(long)]
    quick: bool,
    /// Print one JSON object a line.
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    consume: Option<String>,
    #[arg(long, hide = true)]
    bench: bool,
}

#[repr(C)]
struct Page {
    /// How many frames are ready, and how many released, on cache lines of their own.
    counts: [[AtomicU32; 32]; 2],
    handle: sys::CUipcMemHandle,
}

type StreamWrite = unsafe extern "C" fn(sys::CUstream, u64, u32, u32) -> sys::CUresult;

/// Either end of the hand-written loop. What it opens stays open until the process ends.
struct DriverLoop {
    pattern: Pattern,
    stream: sys::CUstream,
    stream_write: StreamWrite,
    page: *const Page,
    page_on_device: u64,
    frames: u64,
    slot_size: u64,
}

impl DriverLoop {
    fn open(plan: &Plan, producing: bool) -> Result<Self> {
        let stream = gpu_stream(0)?;
        let pattern = Pattern::new(Pattern::noise(plan.bytes()), Some(stream.clone()))?;
        let path = format!("/dev/shm/{}", plan.topic.replace('/', "-"));
        let file = OpenOptions::new().read(true).write(true).create_new(producing).open(&path)?;
        let (len, slot_size) = (rustix::param::page_size(), plan.bytes().next_multiple_of(2 << 20));
        if producing {
            file.set_len(len as u64)?
        } else {
            std::fs::remove_file(&path)?
        }
        let (mut page_on_device, mut frames) = (0, 0);
        // SAFETY: the file has room for a `Page`, whose handle is written before the consumer starts.
        // The other pointers are to locals, and the symbol has that signature.
        unsafe {
            let start = mmap(
                std::ptr::null_mut(),
                len,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                &file,
                0,
            )?;
            let page = start.cast::<Page>();
            sys::cuMemHostRegister_v2(start.cast::<c_void>(), len, sys::CU_MEMHOSTREGISTER_DEVICEMAP)
                .result()?;
            sys::cuMemHostGetDevicePointer_v2(&mut page_on_device, start, 0).result()?;
            if producing {
                frames = result::malloc_sync(slot_size * SLOTS as usize)?;
                sys::cuIpcGetMemHandle(&raw mut (*page).handle, frames).result()?;
            } else {
                sys::cuIpcOpenMemHandle_v2(&mut frames, (*page).handle, 1).result()?;
            }
            let stream_write =
                *sys::culib().get(b"cuStreamWriteValue32_v2").context("this driver has no stream writes")?;
            Ok(Self {
                pattern,
                stream: stream.cu_stream(),
                stream_write,
                page,
                page_on_device,
                frames,
                slot_size: slot_size as u64,
            })
        }
    }

    /// Spins until count `which` has passed `number`.
    fn await_count(&self, which: usize, number: i64) {
        // SAFETY: the page stays mapped.
        let count = unsafe { &(*self.page).counts[which][0] };
        while i64::from(count.load(Ordering::Acquire)) <= number {}
    }

    fn queue_count(&self, which: u64, number: u64) -> Result<()> {
        // SAFETY: the stream lives in `pattern`, and the word is registered.
        Ok(unsafe {
            (self.stream_write)(self.stream, self.page_on_device + 128 * which, number as u32 + 1, 0)
        }
        .result()?)
    }

    fn slot(&self, number: u64) -> u64 {
        self.frames + number % SLOTS * self.slot_size
    }
}

impl Producer for DriverLoop {
    fn send(&mut self, number: u64) -> Result<Duration> {
        self.await_count(1, number as i64 - SLOTS as i64);
        // SAFETY: a slot has room for a frame.
        unsafe { self.pattern.draw_at(self.slot(number), number) }?;
        let start = Instant::now();
        self.queue_count(0, number).map(|()| start.elapsed())
    }
}

impl Consumer for DriverLoop {
    fn receive(&mut self, number: u64, _may_sleep: bool) -> Result<()> {
        self.await_count(0, number as i64);
        // SAFETY: as in `send`.
        unsafe { self.pattern.check_at(self.slot(number), number) }?;
        self.queue_count(1, number)
    }

    fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    fn copies(&self) -> Result<u64> {
        Ok(0)
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(run) = &arguments.consume {
        return match serde_json::from_str::<(Option<Path>, Plan)>(run)? {
            (Some(path), plan) => harness::consume(&plan, || path.consumer(&plan)),
            (None, plan) => harness::consume(&plan, || DriverLoop::open(&plan, false)),
        };
    }
    if let Err(error) = gpu_stream(0) {
        eprintln!("nothing is timed ({error})");
        return Ok(());
    }
    let console = Console { json: arguments.json };
    harness::print_heading(console)?;
    for size in SIZES {
        for path in [None, Some(Path::Gpu), Some(Path::GpuSleeping)] {
            let plan = Plan::new(size, peer::private_topic("gpu"), arguments.quick);
            let consumer = || Peer::start(["--consume", &serde_json::to_string(&(path, &plan))?]);
            let row = match path {
                Some(path) => harness::produce(&plan, &mut path.producer(&plan)?, consumer()?)?,
                None => harness::produce(&plan, &mut DriverLoop::open(&plan, true)?, consumer()?)?,
            };
            row.print(path.map_or("driver-loop", Path::name), console)?;
        }
    }
    Ok(())
}
