//! Streams: ours, cudarc's and raw ones, and the copies that we queue on them.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::driver::{Failure, Handle, NOT_READY, cu};
use super::gpu::{Current, Gpu, Location};
use crate::error::{Result, invalid};

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;

/// A CUDA stream in a GPU's primary context. Clones are the same stream.
///
/// A loan or a sample remembers each stream that it is used on, and its slot is not handed on until the
/// work that was queued there has ended.
#[derive(Clone)]
pub struct Stream {
    gpu: &'static Gpu,
    raw: Handle,
    whole_context: bool,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

struct Owned(&'static Gpu, Handle);

impl Drop for Owned {
    fn drop(&mut self) {
        // A forked child has GPUs of its own, and leaves the parent's alone.
        if Gpu::loaded().iter().any(|gpu| std::ptr::eq(gpu, self.0)) {
            // SAFETY: we made the stream, and its last user is gone. Queued work still runs to its end.
            let _ =
                self.0.enter().and_then(|current| unsafe { cu!(current.driver, cuStreamDestroy_v2(self.1)) });
        }
    }
}

impl Stream {
    /// Makes a non-blocking stream on the GPU with this number.
    pub fn new(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        let raw = gpu.enter()?.new_stream()?;
        Ok(Self { gpu, raw, whole_context: false, owner: Some(Arc::new(Owned(gpu, raw))) })
    }

    /// Stands for every stream of that GPU's context, for when the ones in use are not known.
    ///
    /// Such a fence also waits for unrelated work, and would break a graph capture in progress. So
    /// dropping a sample only marks it, and the fence is queued by the next publish, receive, release or close.
    /// A copy on it waits for the context before and after, since nothing else orders it against unknown streams.
    pub fn whole_context(ordinal: usize) -> Result<Self> {
        Ok(Self { gpu: Gpu::get(ordinal)?, raw: LEGACY, whole_context: true, owner: None })
    }

    /// Wraps a `CUstream` or `cudaStream_t` of that GPU's primary context, from cust, TensorRT or C++.
    ///
    /// The per-thread stream is fenced like [`whole_context`](Self::whole_context), since a sample can be
    /// dropped on another thread.
    ///
    /// # Safety
    ///
    /// `raw` must be a valid stream for as long as this value, a clone of it, or a loan or sample that
    /// it was used on exists.
    pub unsafe fn from_raw(ordinal: usize, raw: *mut c_void) -> Result<Self> {
        let (gpu, raw) = (Gpu::get(ordinal)?, (raw as Handle).max(LEGACY));
        let mut context = gpu.context()?;
        if raw > PER_THREAD {
            // SAFETY: the caller vouches for the stream, and the pointer is to a local.
            unsafe { cu!(gpu.enter()?.driver, cuStreamGetCtx(raw, &mut context)) }?;
        }
        Self::foreign(gpu, context, raw, None)
    }

    fn foreign(
        gpu: &'static Gpu,
        context: Handle,
        raw: Handle,
        owner: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Result<Self> {
        if context != gpu.context()? {
            return Err(invalid!("the stream does not belong to the primary context of {gpu:?}"));
        }
        Ok(Self { gpu, raw, whole_context: false, owner })
    }

    /// The `CUstream`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw as *mut c_void
    }

    /// The stream's GPU.
    pub fn location(&self) -> Location {
        self.gpu.location()
    }

    /// Waits until the work that was queued so far has ended.
    pub fn synchronize(&self) -> Result<()> {
        let current = self.gpu.enter()?;
        // SAFETY: the stream is valid while `self` exists.
        unsafe {
            match self.whole_context {
                true => Ok(cu!(current.driver, cuCtxSynchronize())?),
                false => Ok(cu!(current.driver, cuStreamSynchronize(self.raw))?),
            }
        }
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// The handle to put a fence on, or `None` if only a fence on the whole context will do.
    pub(super) fn named(&self) -> Option<Handle> {
        (!self.whole_context && self.raw != PER_THREAD).then_some(self.raw)
    }

    /// Whether it is one stream that any thread can use.
    #[cfg(feature = "onnx")]
    pub(crate) fn is_named(&self) -> bool {
        self.named().is_some()
    }

    /// Whether it stands for [all streams](Self::whole_context), so that a copy on it is waited for.
    pub fn is_whole_context(&self) -> bool {
        self.whole_context
    }

    /// Whether it is named, and stays valid for as long as this value does.
    pub(super) fn is_owned(&self) -> bool {
        self.named().is_some() && self.owner.is_some()
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        Ok(self.gpu.enter()?.is_idle(self.raw)?)
    }

    /// Makes later work on this stream wait for what was queued on `other` so far, which is on the same GPU.
    ///
    /// Only if one of them is the whole context or the per-thread stream, the calling thread waits instead.
    pub fn follow(&self, other: &Self) -> Result<()> {
        if self.gpu != other.gpu {
            return Err(invalid!("one stream is on {:?}, and the other on {:?}", self.gpu, other.gpu));
        }
        match (self.named(), other.named()) {
            (Some(ours), Some(theirs)) if ours == theirs => Ok(()),
            (Some(ours), Some(theirs)) => Ok(self.gpu.fences.order(&self.gpu.enter()?, theirs, ours)?),
            (_, Some(_)) => other.synchronize(),
            (_, None) => Self::whole_context(self.gpu.ordinal)?.synchronize(),
        }
    }

    /// # Safety
    ///
    /// Both ranges must stay valid, and `from` unchanged, until the stream has done the copy.
    pub(crate) unsafe fn upload(&self, to: u64, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges, and the stream is valid while `self` exists.
        self.copy(len, |current| unsafe {
            cu!(current.driver, cuMemcpyHtoDAsync_v2(to, from, len, self.raw))
        })
    }

    /// # Safety
    ///
    /// As for [`upload`](Self::upload).
    pub(crate) unsafe fn copy_on_device(&self, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: as in `upload`.
        self.copy(len, |current| unsafe {
            cu!(current.driver, cuMemcpyDtoDAsync_v2(to, from, len, self.raw))
        })
    }

    /// Copies device memory into `to`, and waits for that.
    ///
    /// # Safety
    ///
    /// `from` must have as many bytes as `to`.
    pub(crate) unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        let (len, to) = (to.len(), to.as_mut_ptr());
        // SAFETY: the caller vouches for `from`, and `to` is borrowed until the copy has ended.
        self.copy(len, |current| unsafe {
            cu!(current.driver, cuMemcpyDtoHAsync_v2(to, from, len, self.raw))
        })?;
        self.synchronize()
    }

    fn copy(&self, len: usize, work: impl FnOnce(&Current<'_>) -> Result<(), Failure>) -> Result<()> {
        if len > 0 { self.queue(work) } else { Ok(()) }
    }

    pub(super) fn queue(&self, work: impl FnOnce(&Current<'_>) -> Result<(), Failure>) -> Result<()> {
        // Nothing but waiting orders our work against streams that we do not know.
        let settle = || if self.whole_context { self.synchronize() } else { Ok(()) };
        settle()?;
        work(&self.gpu.enter()?)?;
        settle()
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        (self.gpu, self.raw, self.whole_context) == (other.gpu, other.raw, other.whole_context)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x} on {:?})", self.raw, self.gpu)
    }
}

impl Current<'_> {
    pub fn new_stream(&self) -> Result<Handle, Failure> {
        const NON_BLOCKING: u32 = 1;
        let mut stream = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(self.driver, cuStreamCreate(&mut stream, NON_BLOCKING)) }.map(|()| stream)
    }

    pub fn is_idle(&self, stream: Handle) -> Result<bool, Failure> {
        // SAFETY: this module's callers pass only streams that they keep alive.
        is_done(unsafe { cu!(self.driver, cuStreamQuery(stream)) })
    }
}

/// Reads the answer to a query.
pub(super) fn is_done(answer: Result<(), Failure>) -> Result<bool, Failure> {
    match answer {
        Err(Failure { code: NOT_READY, .. }) => Ok(false),
        answer => answer.map(|()| true),
    }
}

/// A [`Stream`], or cudarc's `Arc<CudaStream>`.
pub trait AsStream {
    /// The stream as zerolane sees it.
    fn as_stream(&self) -> Result<Stream>;
}

impl AsStream for Stream {
    fn as_stream(&self) -> Result<Stream> {
        Ok(self.clone())
    }
}

impl AsStream for Arc<CudaStream> {
    fn as_stream(&self) -> Result<Stream> {
        let (context, raw) = (self.context(), (self.cu_stream() as Handle).max(LEGACY));
        Stream::foreign(Gpu::get(context.ordinal())?, context.cu_ctx() as Handle, raw, Some(self.clone()))
    }
}

/// Where a loan goes: a stream means its GPU, and `None` means the host.
///
/// With `Stream::new(0).ok()`, one program serves machines with and without a GPU.
pub trait Placement {
    /// The stream, if there is one.
    fn stream(&self) -> Result<Option<Stream>>;
}

impl<S: AsStream> Placement for S {
    fn stream(&self) -> Result<Option<Stream>> {
        self.as_stream().map(Some)
    }
}

impl<S: AsStream> Placement for Option<S> {
    #[inline]
    fn stream(&self) -> Result<Option<Stream>> {
        self.as_ref().map(S::as_stream).transpose()
    }
}
