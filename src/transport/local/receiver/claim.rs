//! A slot that is being read.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use super::import::Import;
use super::ledger::{Ledger, NO_UPLOAD};
use crate::cuda::fence::{self, Signal};
use crate::cuda::{DeviceView, Gpu, IpcHandle, Location, Share, Stream, Streams};
use crate::error::{Error, Result};
use crate::os::lock;
use crate::pool::{Address, Memory};
use crate::transport::local::ring::Receipt;

/// Read access to one payload after another of a slab, each from its renewal to its release.
pub(crate) struct Claim {
    import: Arc<Import>,
    receipt: Receipt,
    slot: u32,
    address: Address,
    len: usize,
    /// Where the subscriber's `device=` has put a copy.
    moved_to: Option<&'static Gpu>,
    on_gpu: Mutex<Option<GpuUse>>,
}

// SAFETY: the only pointer is to a payload that nobody writes while it is claimed, and `import` keeps it mapped.
unsafe impl Send for Claim {}
// SAFETY: as for `Send`.
unsafe impl Sync for Claim {}

#[derive(Default)]
struct GpuUse {
    streams: Streams,
    upload: Option<Upload>,
}

struct Upload {
    gpu: &'static Gpu,
    address: u64,
    tag: u64,
    state: UploadState,
}

enum UploadState {
    Failed,
    /// On the stream with this index, which the others have to wait for.
    QueuedOn(u32),
    Done,
}

impl Claim {
    /// Of nothing, until it is renewed.
    pub(super) fn new(import: Arc<Import>) -> Self {
        let (receipt, address) =
            (Receipt { ticket: u32::MAX, generation: 0 }, Address::Host(NonNull::dangling()));
        Self { import, receipt, slot: 0, address, len: 0, moved_to: None, on_gpu: Mutex::new(None) }
    }

    /// `len` bytes at `address` have to lie in the slot or in the message's parcel, and the receipt's ticket in the channel.
    #[inline]
    pub(super) fn renew(&mut self, receipt: Receipt, slot: u32, address: Address, len: usize) {
        (self.receipt, self.slot, self.address, self.len, self.moved_to) =
            (receipt, slot, address, len, None);
    }

    #[inline]
    pub(super) fn ledger(&self) -> &Ledger {
        &self.import.connection.ledger
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn location(&self) -> Location {
        self.moved_to.map_or(self.address.location(), Gpu::location)
    }

    pub fn message_type(&self) -> &crate::MessageType {
        &self.import.connection.message_type
    }

    pub fn qos(&self) -> crate::Qos {
        self.import.connection.qos
    }

    pub fn share(&self) -> Option<Share> {
        self.import.slab()?.share()
    }

    pub fn ipc_handle(&self) -> Option<IpcHandle> {
        self.import.slab()?.ipc_handle(self.slot)
    }

    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        match (self.address, self.moved_to) {
            (Address::Host(start), None) => {
                // SAFETY: the range was checked against the mapping, which `import` keeps alive. The publisher
                // leaves a claimed slot alone, and the seal keeps other readers from writing it.
                Ok(unsafe { std::slice::from_raw_parts(start.as_ptr(), self.len) })
            }
            _ => Err(Error::WrongLocation(format!(
                "the payload is on {}; use device() or to_vec(), or subscribe with device=cpu",
                self.location()
            ))),
        }
    }

    /// Fills `target`, which is as long as the payload. From a device, it is counted and waited for.
    pub fn read_into(&self, target: &mut [u8]) -> Result<()> {
        assert_eq!(target.len(), self.len);
        match self.address {
            Address::Host(start) => {
                // SAFETY: as in `bytes`.
                target.copy_from_slice(unsafe { std::slice::from_raw_parts(start.as_ptr(), self.len) })
            }
            Address::Device(gpu, address) => {
                self.permit_copy("reading a device payload on the host")?;
                // SAFETY: the payload has that many bytes, and is finished.
                unsafe { gpu.copy_stream()?.download(target, address) }?;
                self.ledger().count_copy();
            }
        }
        Ok(())
    }

    /// The payload for work on `stream`. A host payload is uploaded, once.
    pub fn device(&self, stream: &Stream) -> Result<DeviceView<'_>> {
        let mut on_gpu = lock(&self.on_gpu);
        let GpuUse { streams, upload } = on_gpu.get_or_insert_default();
        let (gpu, address) = match (self.address, &upload) {
            (Address::Device(gpu, address), _) => (gpu, address),
            (_, Some(upload)) => (upload.gpu, upload.address),
            (Address::Host(_), None) => {
                self.permit_copy("reading a host payload on the GPU")?;
                let (address, tag) = self.ledger().upload_slot(stream.gpu(), self.len)?;
                *upload = Some(Upload { gpu: stream.gpu(), address, tag, state: UploadState::Failed });
                (stream.gpu(), address)
            }
        };
        if gpu != stream.gpu() {
            return Err(Error::WrongLocation(format!(
                "the payload is on {gpu:?}, but the stream on {0}; subscribe with device={0}",
                stream.location()
            )));
        }
        // Here, so that dropping the sample pins no memory. Without it, the fence is an event.
        let _ = self.import.connection.channel.register(gpu);
        let index = streams.add(stream)?;
        if let Some(upload) = upload {
            match &upload.state {
                UploadState::Failed => {
                    self.upload(stream, address)?;
                    upload.state = if stream.is_whole_context() {
                        UploadState::Done
                    } else {
                        UploadState::QueuedOn(index as u32)
                    };
                }
                UploadState::QueuedOn(first) => stream.follow(&streams[*first as usize])?,
                UploadState::Done => {}
            }
        }
        Ok(DeviceView::new(address, self.len, stream.clone()))
    }

    fn upload(&self, stream: &Stream, to: u64) -> Result<()> {
        if let Some(Memory::Host(host)) = self.import.slab().map(|slab| &slab.memory) {
            // A GPU that cannot register read-only memory still copies from it, through the driver's buffer.
            if let Err(error) = host.register(stream.gpu()) {
                tracing::debug!("uploading from pageable memory: {error}");
            }
        }
        // SAFETY: both ranges have `len` bytes, and are released only behind the work on `stream`.
        unsafe { stream.upload(to, self.address.number() as *const u8, self.len) }?;
        self.ledger().count_copy();
        // A fence keeps the slot, but not another library's memory that stands in for it.
        let in_slot =
            self.import.slab().is_some_and(|slab| slab.address(self.slot).number() == self.address.number());
        if in_slot { Ok(()) } else { stream.synchronize() }
    }

    /// Makes the upload the payload, once the stream that it was queued on is idle.
    pub(super) fn settle_upload(&mut self) {
        let on_gpu = self.on_gpu.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(GpuUse { streams, upload: Some(upload) }) = on_gpu {
            streams.clear();
            upload.state = UploadState::Done;
            self.moved_to = Some(upload.gpu);
        }
    }

    /// Gives the slot back, behind the GPU work that was queued on it. The payload must not be used after that.
    #[inline]
    pub(super) fn release(&mut self) {
        match self.on_gpu.get_mut().unwrap_or_else(PoisonError::into_inner) {
            None => self.import.connection.channel.ring().release(self.receipt),
            Some(_) => self.release_behind(),
        }
    }

    #[inline(never)]
    fn release_behind(&self) {
        let GpuUse { streams, upload } = lock(&self.on_gpu).take().unwrap_or_default();
        let tag = upload.map_or(NO_UPLOAD, |upload| upload.tag);
        if streams.is_empty() {
            self.import.connection.channel.ring().release(self.receipt);
            return self.ledger().free_upload(tag);
        }
        let (words, index) = self.import.connection.channel.release_word(self.receipt);
        let (value, guarded) = (self.receipt.generation, self.import.clone());
        self.ledger().start_draining();
        fence::signal_or_mark(
            &streams,
            Signal { words, index, value, on_fault: value, guarded, tag, download: None },
        );
    }

    fn permit_copy(&self, what: &'static str) -> Result<()> {
        if self.ledger().options.may_copy { Ok(()) } else { Err(self.ledger().copy_refused(what)) }
    }
}
