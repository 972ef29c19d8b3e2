//! Frames that can be checked, in the back end's memory, and gauges of what a process uses.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use zerolane::cudarc::driver::{CudaStream, sys};
use zerolane::{Loan, Message, Publisher, RawData, Sample, Subscriber};

use crate::harness::{LONG, backend, eventually};
use crate::pattern::{Pattern, gpu_stream};

/// One slot of exactly this size fills a slab, on the host and on a device.
pub const FRAME: usize = 2 << 20;

pub fn publisher(options: &str) -> Publisher<RawData> {
    Publisher::new(format!("test?{options}")).unwrap()
}

/// A publisher whose subscribers have arrived.
pub fn publisher_for(subscribers: usize, options: &str) -> Publisher<RawData> {
    let publisher = publisher(options);
    publisher.wait_for_subscribers(subscribers, LONG).unwrap();
    publisher
}

pub fn subscriber(options: &str) -> Subscriber<RawData> {
    Subscriber::new(format!("test?{options}")).unwrap()
}

pub fn next<T: Message>(subscriber: &mut Subscriber<T>) -> Sample<T> {
    subscriber.recv_timeout(LONG).unwrap()
}

#[track_caller]
pub fn all_slots_come_back<T: Message>(publisher: &Publisher<T>) {
    eventually(|| publisher.stats().is_ok_and(|stats| stats.free_slots == stats.slots));
}

pub struct Rig {
    pub pattern: Pattern,
    pub stream: Option<Arc<CudaStream>>,
    len: usize,
}

impl Rig {
    pub fn new() -> Self {
        Self::sized(FRAME)
    }

    pub fn sized(len: usize) -> Self {
        Self::on((backend() != "host").then_some(0), len)
    }

    pub fn host() -> Self {
        Self::on(None, FRAME)
    }

    pub fn on(gpu: Option<usize>, len: usize) -> Self {
        let stream = gpu.map(|ordinal| gpu_stream(ordinal).unwrap());
        Self { pattern: Pattern::new(Pattern::noise(len), stream.clone()).unwrap(), stream, len }
    }

    pub fn gpu(&self) -> &Arc<CudaStream> {
        self.stream.as_ref().unwrap()
    }

    /// Queues a kernel that takes this long. On the host it does nothing.
    pub fn delay(&self, milliseconds: u64) {
        self.pattern.delay(std::time::Duration::from_millis(milliseconds)).unwrap();
    }

    pub fn is_busy(&self) -> bool {
        self.gpu().context().bind_to_thread().unwrap();
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamQuery(self.gpu().cu_stream()) == sys::CUresult::CUDA_ERROR_NOT_READY }
    }

    /// Queues a kernel that faults.
    pub fn fault(&self) {
        // SAFETY: the address is not mapped, so the kernel ends the context before it writes anything.
        unsafe { self.pattern.draw_at(256, 0) }.unwrap();
    }

    pub fn message(&self) -> RawData {
        RawData::new(self.len)
    }

    pub fn loan(&self, publisher: &Publisher<RawData>, number: u64) -> Loan<RawData> {
        let mut loan = publisher.loan_on(&self.stream, self.message()).unwrap();
        self.pattern.draw(&mut loan, number).unwrap();
        loan
    }

    pub fn send(&self, publisher: &Publisher<RawData>, number: u64) {
        self.loan(publisher, number).publish().unwrap();
    }

    /// Queues a check that `sample` is frame `number`. Dropping the rig asserts that all checks passed.
    pub fn check(&mut self, sample: &Sample<RawData>, number: u64) {
        self.pattern.check(sample, number).unwrap();
    }

    /// Receives the frames with these numbers, and waits for their checks.
    #[track_caller]
    pub fn expect(&mut self, subscriber: &mut Subscriber<RawData>, numbers: impl IntoIterator<Item = u64>) {
        numbers.into_iter().for_each(|number| self.check(&next(subscriber), number));
        self.assert_right();
    }

    #[track_caller]
    pub fn assert_right(&self) {
        assert_eq!(self.pattern.wrong().unwrap(), 0, "frames had wrong bytes");
    }
}

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub fn allocations() -> u64 {
    ALLOCATIONS.load(Ordering::Relaxed)
}

pub fn open_fds() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// The address ranges and permissions of this process's mappings whose name has `name` in it.
pub fn mappings(name: &str) -> Vec<(std::ops::Range<usize>, String)> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let parse = |line: &str| {
        let fields: Vec<_> =
            line.split([' ', '-']).take(2).map(|hex| usize::from_str_radix(hex, 16).unwrap()).collect();
        (fields[0]..fields[1], line.split(' ').nth(1).unwrap().into())
    };
    maps.lines().filter(|line| line.contains(name)).map(parse).collect()
}

/// A counter of the fake driver, such as `fake_cuda_setup_calls`; `None` on other back ends.
pub fn fake_counter(name: &str) -> Option<u64> {
    // SAFETY: the fake's counters have this signature.
    crate::harness::FAKE
        .contains(&backend().as_str())
        .then(|| unsafe { sys::culib().get::<extern "C" fn() -> u64>(name.as_bytes()) }.unwrap()())
}
