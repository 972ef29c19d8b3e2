//! The `stream=` argument.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use zerolane::Stream;

use crate::errors::{OrRaise, usage};

const LEGACY: usize = 1;

/// Whether a number can be a `CUstream`. The driver would follow one that is no pointer, and crash.
pub fn is_handle(raw: usize) -> bool {
    raw <= 2 || (raw >= 4096 && raw.is_multiple_of(8))
}

/// A stream that the user has named, and the object that keeps it alive.
#[derive(Clone)]
pub struct UserStream {
    pub raw: usize,
    owner: Arc<Owner>,
}

/// A DLPack deleter may drop it without the GIL, so the reference waits in `DISOWNED` for the next call that has it.
pub struct Owner(Option<Py<PyAny>>);

static DISOWNED: Mutex<Vec<Py<PyAny>>> = Mutex::new(Vec::new());

impl Owner {
    pub fn of(object: &Bound<'_, PyAny>) -> Self {
        Self::let_go(object.py());
        Self(Some(object.clone().unbind()))
    }

    /// Drops the references that wait.
    pub fn let_go(py: Python<'_>) {
        while let Some(disowned) = { DISOWNED.lock().unwrap_or_else(PoisonError::into_inner).pop() } {
            disowned.drop_ref(py);
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        DISOWNED.lock().unwrap_or_else(PoisonError::into_inner).extend(self.0.take());
    }
}

impl UserStream {
    /// Has PyTorch keep a tensor's memory out of reuse until this stream has read it.
    pub fn record(&self, array: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, stream) = (array.py(), self.owner.0.as_ref().map(|stream| stream.bind(array.py())));
        if let Some(stream) = stream
            && array.hasattr(pyo3::intern!(py, "record_stream"))?
            && stream.hasattr(pyo3::intern!(py, "cuda_stream"))?
        {
            array.call_method1(pyo3::intern!(py, "record_stream"), (stream,))?;
        }
        Ok(())
    }

    /// Takes a PyTorch, CuPy or cuda.core stream, or a `CUstream` as a number.
    pub fn new(stream: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = stream.py();
        let handle = if let Some(handle) = stream.getattr_opt(intern!(py, "cuda_stream"))? {
            handle
        } else if let Some(protocol) = stream.getattr_opt(intern!(py, "__cuda_stream__"))? {
            protocol.call0()?.get_item(1)?
        } else {
            stream.getattr_opt(intern!(py, "ptr"))?.unwrap_or_else(|| stream.clone())
        };
        let raw = handle.extract::<usize>().ok().filter(|&raw| is_handle(raw));
        let raw =
            raw.ok_or_else(|| usage!("stream={stream:?} is neither a CUDA stream nor the handle of one"))?;
        Ok(Self { raw: raw.max(LEGACY), owner: Arc::new(Owner::of(stream)) })
    }
}

/// The stream to fence on that GPU: the user's, or else all of them.
///
/// Whatever it is used on must also keep a clone of `named`.
pub fn fenced(named: Option<&UserStream>, ordinal: usize) -> PyResult<Stream> {
    match named {
        // SAFETY: the caller keeps the stream's Python object alive. For a bare number, the user vouches.
        Some(named) => unsafe { Stream::from_raw(ordinal, named.raw as _) }.or_raise(),
        None => Stream::whole_context(ordinal).or_raise(),
    }
}

/// Like [`fenced`], for a DLPack consumer that has said which stream it will use.
pub fn fenced_for(named: Option<&UserStream>, consumer: Option<usize>, ordinal: usize) -> PyResult<Stream> {
    match named.zip(consumer) {
        // SAFETY: the legacy stream always exists.
        Some((_, LEGACY)) => unsafe { Stream::from_raw(ordinal, LEGACY as _) }.or_raise(),
        // Nothing keeps another stream alive for us.
        Some((named, consumer)) if consumer != named.raw => fenced(None, ordinal),
        _ => fenced(named, ordinal),
    }
}
