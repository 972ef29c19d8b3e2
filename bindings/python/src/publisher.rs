//! `Publisher`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString, PyTuple};
use zerolane::{
    AnyMessage, DeviceView, Encoded, Location, PointCloud, PublisherStats, Records, Setter, Stream, View,
};

use crate::array::Array;
use crate::blocking::{copying, limit, patiently};
use crate::cell::GilCell;
use crate::codec::Codec;
use crate::errors::{OrRaise, exception, usage};
use crate::fields::{Common, Fields, field};
use crate::layout::Layout;
use crate::loan::{Loan, edit_cloud, send};
use crate::memory::{Memory, Unsent};
use crate::records;
use crate::sample::Sample;
use crate::service::{Call, Route};
use crate::source::Source;
use crate::stream::fenced;
use crate::types::{Kind, Type};

/// Sends messages of one type to all subscribers of a topic, out of a pool that it owns.
#[pyclass(frozen, subclass, module = "zerolane._native")]
pub struct Publisher {
    pub inner: Arc<zerolane::Publisher<AnyMessage>>,
    pub route: Route,
    kind: Type,
    last_call: GilCell<Option<Py<Parsed>>>,
    has_used_gpu: AtomicBool,
}

/// A call of `loan`. Most repeat the one before, and then need no parsing.
#[pyclass(frozen, module = "zerolane", name = "_Parsed")]
struct Parsed {
    args: Py<PyTuple>,
    kwargs: Option<Py<PyDict>>,
    layout: Py<Layout>,
    common: Common,
}

impl Parsed {
    #[inline]
    fn is_repeated(&self, args: &Bound<'_, PyTuple>, kwargs: Option<&Bound<'_, PyDict>>) -> bool {
        let equal = |ours: &Bound<'_, PyAny>, theirs: &Bound<'_, PyAny>| {
            ours.is(theirs) || ours.eq(theirs).unwrap_or(false)
        };
        equal(self.args.bind(args.py()), args)
            && match (&self.kwargs, kwargs) {
                (Some(ours), Some(theirs)) => equal(ours.bind(args.py()), theirs),
                (ours, theirs) => ours.is_none() && theirs.is_none(),
            }
    }
}

fn open(unsent: &mut Unsent) -> &mut zerolane::Loan<AnyMessage> {
    (**unsent).as_mut().expect("it has just been lent")
}

/// Whether it will mean the same at the next call.
fn is_constant(value: &Bound<'_, PyAny>) -> bool {
    value.is_exact_instance_of::<PyString>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<pyo3::types::PyFloat>()
        || value
            .cast::<PyTuple>()
            .is_ok_and(|tuple| tuple.iter().all(|item| item.is_exact_instance_of::<PyInt>()))
}

impl Publisher {
    pub fn over(inner: Arc<zerolane::Publisher<AnyMessage>>, kind: Type, route: Route) -> Self {
        Self { inner, route, kind, last_call: GilCell::new(None), has_used_gpu: AtomicBool::new(false) }
    }

    /// A struct, or its CDR, in a loan.
    fn encoded(&self, codec: &Codec, value: &Bound<'_, PyAny>, common: &Common) -> PyResult<Unsent> {
        if common.device.is_some_and(|device| device != Location::Host) {
            return Err(usage!("a struct travels on the host"));
        }
        let cdr = match value.cast::<pyo3::types::PyBytes>() {
            Ok(cdr) => codec.schema.decode(cdr.as_bytes()).map(|_| cdr.as_bytes().to_vec()).or_raise()?,
            Err(_) => codec.encode(value)?,
        };
        let mut unsent = self.lend(value.py(), &Encoded { len: cdr.len() }.into(), common, Location::Host)?;
        open(&mut unsent)
            .write(&cdr)
            .and_then(|()| open(&mut unsent).adopt_ros_header())
            .or_raise()
            .map(|()| unsent)
    }

    /// Points in a loan of another layout, or downsampled.
    fn converted(
        &self,
        py: Python<'_>,
        points: View<'_, PointCloud>,
        target: PointCloud,
        voxel: Option<f64>,
        common: &Common,
    ) -> PyResult<Unsent> {
        let convert = |cloud: &mut zerolane::Editor<'_, PointCloud>| {
            cloud.truncate(0).and_then(|()| cloud.extend(&points))?;
            voxel.map_or(Ok(()), |voxel| cloud.downsample(voxel))
        };
        let Some(gpu @ Location::Cuda(_)) = common.device else {
            let mut unsent = self.lend(py, &target.into(), common, Location::Host)?;
            return copying(py, points.bytes().len(), || edit_cloud(open(&mut unsent), convert))
                .or_raise()
                .map(|()| unsent);
        };
        let mut staged = zerolane::Owned::new(target).or_raise()?;
        py.detach(|| convert(&mut staged.edit())).or_raise()?;
        let mut unsent = self.lend(py, &(*staged).into(), common, gpu)?;
        py.detach(|| open(&mut unsent).write(staged.read().bytes())).or_raise().map(|()| unsent)
    }

    fn parse(&self, args: &Bound<'_, PyTuple>, kwargs: Option<&Bound<'_, PyDict>>) -> PyResult<Py<Parsed>> {
        let fields = Fields::new(args.py(), Some(args), kwargs);
        let (layout, common) = (
            Layout::typed(args.py(), fields.for_loan(&self.kind)?, Some(&self.kind.message_type))?,
            fields.common()?,
        );
        fields.finish(&self.kind)?;
        if common.device.unwrap_or(Location::Host) == Location::Host && common.stream.is_some() {
            return Err(usage!("stream= is for GPU memory; add device=\"cuda\""));
        }
        let constant = common.time_meas.is_none()
            && args.iter().all(|value| is_constant(&value))
            && kwargs.is_none_or(|all| all.iter().all(|(_, value)| is_constant(&value)));
        // The dictionary can be the caller's own, which may change.
        let kwargs = kwargs.filter(|_| constant).map(|all| all.copy().map(Bound::unbind)).transpose()?;
        let call = Py::new(args.py(), Parsed { args: args.clone().unbind(), kwargs, layout, common })?;
        if constant {
            let earlier = self.last_call.borrow(args.py()).replace(call.clone_ref(args.py()));
            drop(earlier);
        }
        Ok(call)
    }

    fn stream(py: Python<'_>, common: &Common, location: Location, first: bool) -> PyResult<Option<Stream>> {
        let Location::Cuda(ordinal) = location else { return Ok(None) };
        let stream = || fenced(common.stream.as_ref(), ordinal);
        if first { py.detach(stream) } else { stream() }.map(Some)
    }

    #[inline(always)]
    fn lend(
        &self,
        py: Python<'_>,
        message: &AnyMessage,
        common: &Common,
        location: Location,
    ) -> PyResult<Unsent> {
        // The first loan on a GPU makes the context and waits for the subscribers' answers.
        let first = location != Location::Host && !self.has_used_gpu.load(Ordering::Relaxed);
        let stream = Self::stream(py, common, location, first)?;
        let attempt =
            |slice| self.inner.loan_within(stream.as_ref(), *message, slice).map(|loan| Box::new(Some(loan)));
        let timeout = self.inner.url().timeout();
        let mut unsent =
            if first { py.detach(|| attempt(timeout)).or_raise()? } else { patiently(py, timeout, attempt)? };
        if first {
            self.has_used_gpu.store(true, Ordering::Relaxed);
        }
        let loan = open(&mut unsent);
        common.frame_id.as_deref().map(|frame_id| loan.set_frame_id(frame_id)).transpose().or_raise()?;
        common.time_meas.into_iter().for_each(|time| loan.set_time_meas(time));
        Ok(unsent)
    }

    /// Copies `len` bytes of device memory at `address` into `loan`.
    ///
    /// # Safety
    ///
    /// They must be readable on `stream`.
    unsafe fn fill_from_device(
        py: Python<'_>,
        loan: &mut zerolane::Loan<AnyMessage>,
        address: u64,
        stream: &Stream,
    ) -> PyResult<()> {
        // SAFETY: the caller vouches for it.
        let view = unsafe { DeviceView::from_raw(address, loan.len(), stream) }.or_raise()?;
        let queued = loan.location() != Location::Host && !stream.is_whole_context();
        if queued { loan.write(view) } else { py.detach(|| loan.write(view)) }.or_raise()
    }

    /// One of our own arrays of the publisher's type goes out as it is, with its labels, planes and header.
    fn copy_of(
        &self,
        array: &Bound<'_, Array>,
        fields: &Fields<'_, '_>,
        mut common: Common,
    ) -> PyResult<Unsent> {
        let (py, (memory, message)) = (array.py(), array.get().contents(array.py())?);
        let message = match message {
            AnyMessage::Tensor(tensor) => fields.label_tensor(tensor)?.into(),
            AnyMessage::CameraFrame(frame) => fields.label_frame(frame)?.into(),
            other => other,
        };
        fields.finish(&self.kind)?;
        if let Ok(sample) = array.cast::<Sample>() {
            common.frame_id.get_or_insert_with(|| sample.get().header.frame_id.to_string());
            common.time_meas.get_or_insert(sample.get().header.time_meas);
        }
        let mut unsent = self.lend(py, &message, &common, common.device.unwrap_or(memory.location))?;
        let loan = open(&mut unsent);
        match Self::stream(py, &common, memory.location, false)? {
            None => memory.read(py, loan.len(), |bytes| loan.write(bytes))?.or_raise()?,
            Some(stream) => {
                memory.order_before(py, common.stream.as_ref().map(|named| named.raw))?;
                // The array may outlive this call's stream, so only its own is noted with it.
                let address = memory.address(py, common.stream.as_ref().map(|named| named.raw))?;
                // SAFETY: the loan is as long as the payload, whose slot is now fenced behind that stream.
                unsafe { Self::fill_from_device(py, loan, address, &stream) }?;
            }
        }
        Ok(unsent)
    }

    fn stats(&self) -> PyResult<PublisherStats> {
        self.inner.stats().or_raise()
    }
}

#[pymethods]
impl Publisher {
    #[new]
    #[classmethod]
    fn new(
        class: &Bound<'_, pyo3::types::PyType>,
        url: &Bound<'_, PyAny>,
        r#type: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (url, kind, is_value) =
            (crate::fields::url(url)?, Type::of(r#type)?, class.hasattr("_IS_VALUE")?);
        let open = || match is_value {
            true => Setter::with_type(url, &kind.message_type).map(Setter::into_publisher),
            false => zerolane::Publisher::with_type(url, &kind.message_type),
        };
        Ok(Self::over(Arc::new(class.py().detach(open).or_raise()?), kind, Route::Topic))
    }

    /// Lends a slot to write in place.
    ///
    /// A Tensor takes shape and dtype, a CameraFrame width, height and format, and so on (docs/messages.md). All take
    /// device ("cpu", "cuda" or "cuda:N"), frame_id, time_meas and stream. Without a stream, a device loan
    /// is published behind the work of every stream of the process.
    #[pyo3(signature = (*args, **kwargs))]
    fn loan<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, Loan>> {
        let (py, own) = (this.py(), this.get());
        let last = own.last_call.borrow(py).as_ref().map(|last| last.clone_ref(py));
        let call = last
            .filter(|last| last.get().is_repeated(args, kwargs))
            .map_or_else(|| own.parse(args, kwargs), Ok)?;
        let Parsed { layout, common, .. } = call.get();
        let location = common.device.unwrap_or(Location::Host);
        let mut loan = own.lend(py, &layout.get().message, common, location)?;
        if own.kind.kind == Kind::ObjectArray && location == Location::Host {
            // Few programs write every field.
            open(&mut loan).bytes_mut().or_raise()?.fill(0);
        }
        Loan::wrap(this, Memory::lent(loan, location, common.stream.clone()), layout.clone_ref(py))
    }

    /// Sends any array, DLPack object or bytes, for the price of one copy. A frame needs format.
    ///
    /// The message lies where the array does, unless device says otherwise. With stream, a copy on the GPU is
    /// only queued there; without, it is waited for, so that the array can be changed right afterwards.
    #[pyo3(signature = (array, **kwargs))]
    fn publish(
        &self,
        array: &Bound<'_, PyAny>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Option<Call>> {
        let py = array.py();
        let fields = Fields::new(py, None, kwargs);
        let common = fields.common()?;
        // It keeps the stream alive until the loan is gone.
        let named = common.stream.clone();
        let ours = |array: &&Bound<'_, Array>| {
            array.get().state.borrow(py).layout.get().type_name() == self.kind.name()
        };
        if let Some(array) = array.cast::<Array>().ok().filter(ours) {
            return send(py, self, &mut *self.copy_of(array, &fields, common)?);
        }
        if let Some(codec) = self.kind.codec {
            fields.finish(&self.kind)?;
            return send(py, self, &mut *self.encoded(codec, array, &common)?);
        }
        let stream = named.as_ref().map(|named| named.raw);
        let (source, message) = match self.kind.kind {
            Kind::Plain(size) => records::source(array, &self.kind)
                .map(|(source, count)| (source, Records { size, count }.into()))?,
            Kind::ObjectArray => {
                let (source, count) = records::source(array, &self.kind)?;
                (source, fields.objects(count)?.into())
            }
            Kind::PointCloud => {
                let (source, given) = records::points(array, stream)?;
                let (target, voxel) = (fields.label_cloud(given)?, field!(fields, "voxel"));
                let given = given.with_dense(target.is_dense());
                if target != given || voxel.is_some() || !source.layout.is_dense() {
                    let bytes = fields.finish(&self.kind).and_then(|()| source.packed())?;
                    return send(
                        py,
                        self,
                        &mut *self.converted(
                            py,
                            View::new(given, &bytes).or_raise()?,
                            target,
                            voxel,
                            &common,
                        )?,
                    );
                }
                (source, target.into())
            }
            _ => {
                let source = Source::of(array, stream)?;
                source.keep_for(array, common.stream.as_ref())?;
                // On a GPU, one copy of the whole span is all that the driver offers, so the strides stay.
                let sent = if source.location == Location::Host {
                    source.layout.dense().or_raise()?
                } else {
                    source.layout
                };
                (source, fields.for_array(&self.kind, sent)?)
            }
        };
        fields.finish(&self.kind)?;
        let mut unsent = self.lend(py, &message, &common, common.device.unwrap_or(source.location))?;
        let loan = open(&mut unsent);
        let layout = &source.layout;
        match (source.bytes()?, loan.location()) {
            (Some(bytes), Location::Host) => {
                copying(py, loan.len(), || loan.write_strided(layout, bytes)).or_raise()?
            }
            (Some(bytes), _) if layout.is_dense() => py.detach(|| loan.write(bytes)).or_raise()?,
            (Some(bytes), _) => py.detach(|| loan.write_strided(layout, bytes)).or_raise()?,
            (None, _) => Self::stream(py, &common, source.location, false)?.map_or(Ok(()), |stream| {
                // SAFETY: the loan is as long as the source, whose producer has ordered it ahead of that stream.
                unsafe { Self::fill_from_device(py, loan, source.start, &stream) }
            })?,
        }
        send(py, self, &mut unsent)
    }

    /// Waits until that many subscribers are connected. Raises TimeoutError.
    #[pyo3(signature = (count=1, timeout=None))]
    fn wait_for_subscribers(
        &self,
        py: Python<'_>,
        count: isize,
        timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let count = usize::try_from(count).map_err(|_| usage!("a count cannot be {count}"))?;
        patiently(py, limit(timeout)?, |slice| self.inner.wait_for_subscribers(count, slice))
    }

    /// Waits until what has been published has left for the other back ends. Raises TimeoutError.
    #[pyo3(signature = (timeout=None))]
    fn flush(&self, py: Python<'_>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        patiently(py, limit(timeout)?, |slice| self.inner.flush(slice))
    }

    /// Why a subscriber was last turned away or cut off, if that has not been reported yet.
    fn take_peer_error(&self) -> Option<PyErr> {
        self.inner.take_peer_error().map(exception)
    }

    /// Waits, for a few seconds at most, until what was published can be read without us, and disconnects.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.inner.close());
    }

    /// The URL that it was made with.
    #[getter]
    fn url(&self) -> String {
        self.inner.url().to_string()
    }

    /// How many subscribers are connected.
    #[getter]
    fn subscribers(&self) -> PyResult<usize> {
        Ok(self.stats()?.subscribers)
    }

    /// How many messages have been published.
    #[getter]
    fn published(&self) -> PyResult<u64> {
        Ok(self.stats()?.published)
    }

    /// How many messages have been evicted from qos=sensor queues, summed over subscribers.
    #[getter]
    fn dropped(&self) -> PyResult<u64> {
        Ok(self.stats()?.dropped)
    }

    /// How many payloads have been copied: by publish(), or to the host for subscribers that need that.
    #[getter]
    fn copies(&self) -> PyResult<u64> {
        Ok(self.stats()?.copies)
    }

    /// The bytes that the pool has committed.
    #[getter]
    fn pool_bytes(&self) -> PyResult<usize> {
        Ok(self.stats()?.pool_bytes)
    }

    /// How many slots are held by loans, arrays, queues, samples or GPU work.
    #[getter]
    fn held(&self) -> PyResult<usize> {
        self.stats().map(|stats| stats.slots - stats.free_slots)
    }

    /// How new device memory is shared: "ipc", "vmm", "pinned", or None before the first device loan.
    #[getter]
    fn share(&self) -> PyResult<Option<&'static str>> {
        Ok(self.stats()?.share.map(|share| share.name()))
    }
}
