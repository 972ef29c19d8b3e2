//! `Sample` and `Header`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use zerolane::AnyMessage;

use crate::array::Array;
use crate::errors::{OrRaise, usage};
use crate::layout::{LastLayout, Layout};
use crate::memory::{Kind, Memory};
use crate::stream::{Owner, UserStream};

/// A received message, read in place.
///
/// Its slot goes back when it and every array made from it are gone, and the GPU work on them has ended.
#[pyclass(frozen, extends = Array, module = "zerolane")]
pub struct Sample {
    pub header: zerolane::Header,
}

impl Sample {
    #[inline(always)]
    pub fn wrap<'py>(
        py: Python<'py>,
        last: &LastLayout,
        sample: zerolane::Sample<AnyMessage>,
        stream: Option<UserStream>,
    ) -> PyResult<Bound<'py, Self>> {
        let (header, layout, location) = (*sample.header(), last.of(py, &sample)?, sample.location());
        let memory = Arc::new(Memory { kind: Kind::Received(sample), location, stream });
        Bound::new(
            py,
            PyClassInitializer::from(Array::new(memory, layout, false)).add_subclass(Self { header }),
        )
    }

    fn inspect<T>(
        this: &Bound<'_, Self>,
        read: impl FnOnce(&zerolane::Sample<AnyMessage>) -> Option<T>,
    ) -> PyResult<Option<T>> {
        let state = this.as_super().get().state.borrow(this.py());
        Ok(if let Kind::Received(sample) = &state.memory()?.kind { read(sample) } else { None })
    }
}

#[pymethods]
impl Sample {
    /// Where and when the message was made.
    #[getter]
    fn header(&self) -> Header {
        Header(self.header)
    }

    /// How the publisher's device memory is shared: "ipc", "vmm", "pinned", or None.
    #[getter]
    fn share(this: &Bound<'_, Self>) -> PyResult<Option<&'static str>> {
        Self::inspect(this, |sample| sample.share().map(|share| share.name()))
    }

    /// The 64-byte cudaIpcMemHandle and the offset of an "ipc" payload, or None.
    #[getter]
    fn ipc_handle<'py>(this: &Bound<'py, Self>) -> PyResult<Option<(Bound<'py, PyBytes>, usize)>> {
        Ok(Self::inspect(this, zerolane::Sample::ipc_handle)?
            .map(|ipc| (PyBytes::new(this.py(), &ipc.handle), ipc.offset)))
    }

    /// The byte form, for files and networks, which from_bytes() reads. From a GPU, that is a counted download.
    fn to_bytes<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyBytes>> {
        let (array, header) = (this.as_super().get(), this.get().header);
        let name = array.description(this.py()).get().type_name().to_owned();
        let bytes = array.read(this.py(), |mut view| {
            view.header = header;
            view.to_bytes_as(&name)
        })?;
        Ok(PyBytes::new(this.py(), &bytes))
    }

    /// Gives the slot back now, or as soon as the arrays that were made from this sample are gone.
    fn release(this: &Bound<'_, Self>) {
        let memory = this.as_super().get().state.borrow(this.py()).memory.take();
        // The stream is bound too, so that it outlives the fence.
        if let Some(Memory { kind: Kind::Received(sample), stream: _stream, .. }) =
            memory.and_then(Arc::into_inner)
        {
            sample.release();
        } else {
            crate::stream::Owner::let_go(this.py());
        }
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) {
        Self::release(this);
    }
}

/// Checks a byte form, and returns a sample that reads its payload in place.
#[pyfunction]
pub fn from_bytes<'py>(data: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Sample>> {
    // Only bytes cannot change afterwards. For those, this makes no copy.
    let (py, buffer) =
        (data.py(), pyo3::types::PyMemoryView::from(data).map_err(|_| usage!("a byte form is bytes"))?);
    let bytes =
        if data.is_exact_instance_of::<PyBytes>() { data.clone() } else { buffer.call_method0("tobytes")? };
    let (view, name) =
        zerolane::View::<AnyMessage>::from_bytes_named(bytes.cast::<PyBytes>()?.as_bytes()).or_raise()?;
    let kind = Kind::Viewed { address: view.bytes().as_ptr() as usize, _bytes: Owner::of(&bytes) };
    let (memory, layout) = (
        Arc::new(Memory { kind, location: zerolane::Location::Host, stream: None }),
        Layout::typed(py, *view, Some(&name.into()))?,
    );
    Bound::new(
        py,
        PyClassInitializer::from(Array::new(memory, layout, false))
            .add_subclass(Sample { header: view.header }),
    )
}

/// Where and when a message was made.
#[pyclass(frozen, eq, module = "zerolane")]
#[derive(PartialEq)]
pub struct Header(zerolane::Header);

#[pymethods]
impl Header {
    #[new]
    fn new(frame_id: String, seq: u64, publisher_id: u64, time_meas: i64, time_pub: i64) -> PyResult<Self> {
        let frame_id = zerolane::FrameId::new(&frame_id).or_raise()?;
        Ok(Self(zerolane::Header { frame_id, seq, publisher_id, time_meas, time_pub }))
    }

    fn __getnewargs__(&self) -> (&str, u64, u64, i64, i64) {
        (self.0.frame_id.as_str(), self.0.seq, self.0.publisher_id, self.0.time_meas, self.0.time_pub)
    }

    /// The coordinate frame of the data.
    #[getter]
    fn frame_id(&self) -> &str {
        self.0.frame_id.as_str()
    }

    /// Counts the publisher's messages from 0.
    #[getter]
    fn seq(&self) -> u64 {
        self.0.seq
    }

    /// Tells publishers apart.
    #[getter]
    fn publisher_id(&self) -> u64 {
        self.0.publisher_id
    }

    /// The capture time in Unix nanoseconds; the publish time unless the publisher set it.
    #[getter]
    fn time_meas(&self) -> i64 {
        self.0.time_meas
    }

    /// The publish time in Unix nanoseconds.
    #[getter]
    fn time_pub(&self) -> i64 {
        self.0.time_pub
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
