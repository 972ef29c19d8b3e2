//! The least that the hardware and the kernel allow: a ring of cache lines that carry the content
//! themselves, and a futex. It has no pool, no header and no checks.
//!
//! With `STAMPED`, it also does the three things that no implementation of zerolane's interface could leave out: the
//! payload lies apart from the ring, the sender reads the clock, and the receiver claims the entry against an eviction.

use std::fs::OpenOptions;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::Result;
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

use crate::Run;
use crate::cases::{Content, Port, Side, System};

const LINES: u32 = 1024;

/// Every word of a `Content` is the same here, so seven of them and a stamp fill the line.
#[repr(C, align(64))]
struct Line {
    stamp: AtomicU32,
    words: [AtomicU64; 7],
}

#[repr(C, align(128))]
struct Ring {
    lines: [Line; LINES as usize],
    payloads: [[AtomicU64; 8]; LINES as usize],
    read: AtomicU32,
    _apart: [AtomicU32; 31],
    claimed: AtomicU32,
}

struct Floor<const STAMPED: bool> {
    outgoing: &'static Ring,
    incoming: &'static Ring,
    sent: u32,
    seen_read: u32,
    received: u32,
}

pub fn open<const STAMPED: bool>(run: &Run, side: Side) -> Result<Box<dyn System>> {
    let path = format!("/dev/shm/{}-{STAMPED}", run.name.replace('/', "-"));
    let file = OpenOptions::new().read(true).write(true).create_new(side == Side::Leader).open(&path)?;
    match side {
        Side::Leader => file.set_len(size_of::<[Ring; 2]>() as u64)?,
        Side::Follower => std::fs::remove_file(&path)?,
    }
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the file has the size of the rings, which are all atomics, and the mapping is never removed.
    let rings: &[Ring; 2] = unsafe {
        &*mmap(std::ptr::null_mut(), size_of::<[Ring; 2]>(), access, MapFlags::SHARED, &file, 0)?.cast()
    };
    let [outgoing, incoming] = side.channels().map(|channel| &rings[channel]);
    Ok(Box::new(Floor::<STAMPED> { outgoing, incoming, sent: 0, seen_read: 0, received: 0 }))
}

impl<const STAMPED: bool> Port for Floor<STAMPED> {
    #[inline]
    fn send(&mut self, content: Content, wake: bool) -> Result<()> {
        while self.sent - self.seen_read == LINES {
            self.seen_read = self.outgoing.read.load(Acquire);
        }
        let line = &self.outgoing.lines[(self.sent % LINES) as usize];
        let payload = &self.outgoing.payloads[(self.sent % LINES) as usize];
        let words = if STAMPED { &payload[..] } else { &line.words };
        words.iter().zip(content).for_each(|(shared, word)| shared.store(word, Relaxed));
        if STAMPED {
            line.words[0].store(clock_gettime(ClockId::Realtime).tv_nsec as u64, Relaxed);
        }
        self.sent += 1;
        line.stamp.store(self.sent, Release);
        if wake {
            futex::wake(&line.stamp, futex::Flags::empty(), 1)?;
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, _: usize) -> Result<Option<Content>> {
        let line = &self.incoming.lines[(self.received % LINES) as usize];
        let payload = &self.incoming.payloads[(self.received % LINES) as usize];
        if STAMPED {
            // So that its cache line travels beside the entry's.
            payload[0].load(Relaxed);
        }
        let claim =
            || self.incoming.claimed.compare_exchange(self.received, self.received + 1, AcqRel, Relaxed);
        if line.stamp.load(Acquire) != self.received + 1 || STAMPED && claim().is_err() {
            return Ok(None);
        }
        let words = if STAMPED { &payload[..] } else { &line.words };
        let content = std::array::from_fn(|index| words[index.min(6)].load(Relaxed));
        self.received += 1;
        if self.received.is_multiple_of(64) {
            self.incoming.read.store(self.received, Release);
        }
        Ok(Some(content))
    }

    fn sleep(&mut self) -> Result<Content> {
        let stamp = &self.incoming.lines[(self.received % LINES) as usize].stamp;
        loop {
            let before = stamp.load(Relaxed);
            if let Some(content) = self.poll(0)? {
                return Ok(content);
            }
            // It fails if the stamp has changed, which is what is waited for.
            let _ = futex::wait(stamp, futex::Flags::empty(), before, None);
        }
    }
}
