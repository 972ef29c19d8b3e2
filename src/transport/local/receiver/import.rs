//! A publisher's slabs, as a subscriber has them open.

use std::sync::{Arc, Mutex, OnceLock};

use super::ledger::Ledger;
use crate::cuda::fence::Guarded;
use crate::cuda::{DeviceMemory, HostMemory};
use crate::error::{Error, Result};
use crate::message::MAX_PAYLOAD;
use crate::os::cache::prefetch;
use crate::os::fork::PrivateFd;
use crate::os::lock;
use crate::os::memory::Access;
use crate::os::worker::{JANITOR, SETUP};
use crate::pool::{ALIGNMENT, MAX_SLOTS, Memory, Slab};
use crate::transport::local::channel::Channel;
use crate::transport::local::link::Link;
use crate::transport::local::notice::{Notice, Origin, SlabNotice};
use crate::transport::local::{handoff, probe};

/// What the samples of one connection share. While it lives, the socket is open and their slots are held.
pub(super) struct Connection {
    pub channel: Channel,
    pub message_type: crate::MessageType,
    /// The publisher's.
    pub qos: crate::Qos,
    pub ledger: Arc<Ledger>,
    pub link: Arc<Link>,
}

pub(super) struct Import {
    pub serial: u32,
    slab: OnceLock<Arc<Slab>>,
    /// Kept until the slab is open, so that a failure can be tried again.
    unopened: Mutex<Option<(SlabNotice, Option<PrivateFd>)>>,
    on_device: bool,
    pub connection: Arc<Connection>,
}

impl Import {
    /// Starts to open the slab at once: `ipc` memory cannot be opened after its owner has exited.
    pub fn new(notice: SlabNotice, fd: Option<PrivateFd>, connection: &Arc<Connection>) -> Arc<Self> {
        let needs_driver = matches!(notice.origin, Origin::Device(..));
        let import = Arc::new(Self {
            serial: notice.serial,
            slab: OnceLock::new(),
            on_device: !matches!(notice.origin, Origin::Host),
            unopened: Mutex::new(Some((notice, fd))),
            connection: connection.clone(),
        });
        // A failure is met again, and reported, by the first message.
        if needs_driver {
            let import = import.clone();
            SETUP.run(move || _ = import.open());
        } else {
            let _ = import.open();
        }
        import
    }

    /// The slab, if it is open.
    #[inline]
    pub fn slab(&self) -> Option<&Slab> {
        self.slab.get().map(|slab| &**slab)
    }

    /// Tries to open the slab if it is not. Only a failure that may pass is reported.
    #[inline]
    pub fn ensure_open(&self) -> Result<()> {
        match self.slab() {
            Some(_) => Ok(()),
            None => self.open().or_else(|error| if error.is_shortage() { Err(error) } else { Ok(()) }),
        }
    }

    /// Asks for the first cache line of a host slot.
    #[inline]
    pub fn prefetch(&self, slot: u16) {
        if let Some(address) = self.host_address(slot) {
            prefetch(address);
        }
    }

    /// Where a slot starts, if it is on the host. It does not have to exist, since this is only for prefetching.
    #[inline]
    pub fn host_address(&self, slot: u16) -> Option<usize> {
        let slab = self.slab()?;
        let Memory::Host(host) = &slab.memory else { return None };
        Some(host.start().addr().get().wrapping_add(usize::from(slot).wrapping_mul(slab.slot_size)))
    }

    /// Opens the slab, unless another thread has.
    #[cold]
    pub fn open(&self) -> Result<()> {
        let mut unopened = lock(&self.unopened);
        let Some((notice, fd)) = &*unopened else { return Ok(()) };
        let slab = open(notice, fd.as_ref())?;
        self.slab.get_or_init(|| slab);
        *unopened = None;
        if self.on_device {
            self.connection.link.send(Notice::Mapped(self.serial));
        }
        Ok(())
    }
}

fn open(notice: &SlabNotice, fd: Option<&PrivateFd>) -> Result<Arc<Slab>> {
    let &SlabNotice { slot_size, slots, ref origin, .. } = notice;
    let corrupt =
        || Error::Corrupt(format!("a slab of {slots} slots of {slot_size} bytes does not match its memory"));
    let len = slot_size.checked_mul(slots as usize).filter(|len| (1..=MAX_PAYLOAD).contains(len));
    let len = len
        .filter(|_| slot_size.is_multiple_of(ALIGNMENT) && slots as usize <= MAX_SLOTS)
        .ok_or_else(corrupt)?;
    let memory = match origin {
        Origin::Local(key) => return handoff::take(*key),
        Origin::Host => Memory::Host(HostMemory::open(fd.ok_or_else(corrupt)?, len, Access::Read)?),
        Origin::Device(_, export) if export.len < len => return Err(corrupt()),
        Origin::Device(gpu, export) => {
            let gpu = probe::find_gpu(*gpu)?;
            Memory::Device(DeviceMemory::open(gpu, export.method, export.len, export.ipc_handle(), fd)?)
        }
    };
    Ok(Arc::new(Slab { memory, slot_size, slots }))
}

impl Guarded for Import {
    fn fence_ended(&self, tag: u64) {
        self.connection.ledger.drained(tag);
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if self.on_device {
            // The janitor works in order, so the publisher hears of it after the memory is closed.
            drop(self.slab.take());
            let (link, serial) = (self.connection.link.clone(), self.serial);
            JANITOR.run(move || link.send(Notice::Unmapped(serial)));
        }
    }
}
