//! `Array`: what loans, samples and copies have in common, which is a payload that can be exported.

use std::sync::Arc;

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;
use zerolane::{AnyMessage, DType, Location, Message, OccupancyGrid, Owned, PointCloud, Tensor, View};

use crate::cell::GilCell;
use crate::dlpack::{self, Request};
use crate::errors::{ClosedError, ExportError, OrRaise, usage};
use crate::layout::{Layout, tensor_of};
use crate::memory::{Kind, Memory};
use crate::ndarrays::{self, Form, Tracked};

/// A payload and its description. Frameworks take it through DLPack, without a copy.
#[pyclass(frozen, subclass, module = "zerolane")]
pub struct Array {
    pub state: GilCell<State>,
    location: Location,
}

/// A loan's NumPy arrays, each with the plane that it shows.
type ByPlane = SmallVec<[(Option<usize>, Tracked); 1]>;

pub struct State {
    /// `None` once a sample is released or a loan has ended.
    pub memory: Option<Arc<Memory>>,
    pub layout: Py<Layout>,
    /// `None` for anything but a loan.
    pub tracked: Option<ByPlane>,
    /// `__cuda_array_interface__` has no way to say when a consumer is done, so then the memory lives as we do.
    kept: Option<Arc<Memory>>,
}

impl State {
    #[inline]
    pub fn memory(&self) -> PyResult<&Arc<Memory>> {
        self.memory.as_ref().ok_or_else(|| {
            ClosedError::new_err(if self.tracked.is_some() {
                "the loan has ended"
            } else {
                "the sample has been released"
            })
        })
    }
}

impl Array {
    #[inline]
    pub fn new(memory: Arc<Memory>, layout: Py<Layout>, is_loan: bool) -> Self {
        let (location, tracked) = (memory.location, is_loan.then(SmallVec::new));
        Self { state: GilCell::new(State { memory: Some(memory), layout, tracked, kept: None }), location }
    }

    pub fn contents(&self, py: Python<'_>) -> PyResult<(Arc<Memory>, AnyMessage)> {
        let state = self.state.borrow(py);
        Ok((state.memory()?.clone(), state.layout.get().message))
    }

    fn exportable(&self, py: Python<'_>) -> PyResult<(Arc<Memory>, Tensor)> {
        let state = self.state.borrow(py);
        Ok((state.memory()?.clone(), *state.layout.get().tensor()?))
    }

    /// A NumPy array over host memory. A loan's is made once, and turns read-only when the loan ends.
    #[inline]
    fn ndarray<'py>(
        &self,
        py: Python<'py>,
        plane: Option<usize>,
        form: Form<'_, 'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let state = self.state.borrow(py);
        let (memory, layout) = (state.memory()?.clone(), state.layout.clone_ref(py));
        let layout = layout.get();
        if let Some((_, known)) = state.tracked.iter().flatten().find(|(known, _)| *known == plane) {
            return Ok(known.array.bind(py).clone());
        }
        let is_loan = state.tracked.is_some();
        drop(state);
        let tensor = if plane.is_some() { &tensor_of(&layout.message, plane)? } else { layout.tensor()? };
        let form = Form { record: layout.record(py)?.filter(|_| plane.is_none()), ..form };
        if !is_loan {
            return ndarrays::over(py, memory, tensor, form);
        }
        let new = Tracked::new(py, memory, tensor, form)?;
        let array = new.array.bind(py).clone();
        let mut state = self.state.borrow(py);
        // Making it can run other threads, and one of them may have ended the loan.
        state.memory()?;
        state.tracked.get_or_insert_default().push((plane, new));
        Ok(array)
    }

    /// The array behind the buffer protocol.
    pub fn host_buffer<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (memory, tensor) = self.exportable(py)?;
        if self.location != Location::Host {
            return Err(ExportError::new_err(format!(
                "the payload is on {}; use DLPack, or numpy() to download it",
                self.location
            )));
        }
        ndarrays::over(py, memory, &tensor, Form::PLAIN)
    }

    /// A private copy where the payload is: dense on the host, and laid out as it was on a GPU.
    fn duplicate(&self, py: Python<'_>) -> PyResult<(Arc<Memory>, AnyMessage)> {
        let (memory, message) = self.contents(py)?;
        let len = message.extent().or_raise()?;
        if self.location != Location::Host {
            return Ok((memory.duplicate(py, len)?, message));
        }
        let (dense, planes) = match message {
            AnyMessage::CameraFrame(frame) if frame.planes().len() > 1 => {
                (frame.with_row_alignment(1).into(), (0..frame.planes().len()).map(Some).collect())
            }
            AnyMessage::CameraFrame(frame) => (frame.with_row_alignment(1).into(), vec![None]),
            AnyMessage::PointCloud(cloud) => return Self::in_rows(py, &memory, cloud),
            AnyMessage::Tensor(tensor) => (tensor.dense().or_raise()?.into(), vec![None]),
            other => (other, vec![None]),
        };
        let copy = Memory::owned(dense.extent().or_raise()?, |target| {
            planes.into_iter().try_for_each(|plane| {
                let (from, to) = (tensor_of(&message, plane)?, tensor_of(&dense, plane)?);
                let target = &mut target[to.offset() * to.dtype().size()..to.extent().or_raise()?];
                memory.read(py, len, |source| from.pack(source, target))?.or_raise()
            })
        })?;
        Ok((copy, dense))
    }

    /// A private copy of a cloud as plain records, whose coordinates are floats.
    fn in_rows(py: Python<'_>, memory: &Memory, cloud: PointCloud) -> PyResult<(Arc<Memory>, AnyMessage)> {
        let schema = if cloud.bounds().is_some() {
            cloud.schema().with_coordinates(DType::F32).or_raise()?
        } else {
            cloud.schema()
        };
        let mut rows = Owned::new(PointCloud::with_capacity(schema, cloud.count() as u32)).or_raise()?;
        memory
            .read(py, cloud.extent().or_raise()?, |bytes| rows.edit().extend(&View::new(cloud, bytes)?))?
            .or_raise()?;
        let bytes = rows.read().bytes();
        let fill = |target: &mut [u8]| {
            target.copy_from_slice(bytes);
            Ok(())
        };
        Ok((Memory::owned(bytes.len(), fill)?, (*rows).into()))
    }

    /// Calls `read` with the message and its payload, which from a GPU is a counted download.
    pub fn read<T: Send>(
        &self,
        py: Python<'_>,
        read: impl FnOnce(View<'_, AnyMessage>) -> zerolane::Result<T> + Send,
    ) -> PyResult<T> {
        let (memory, message) = self.contents(py)?;
        let len = message.extent().or_raise()?;
        let memory = if self.location == Location::Host { memory } else { memory.download(py, len)? };
        memory.read(py, len, |bytes| read(View::new(message, bytes)?))?.or_raise()
    }

    pub fn description(&self, py: Python<'_>) -> Py<Layout> {
        self.state.borrow(py).layout.clone_ref(py)
    }

    fn grid(&self, py: Python<'_>) -> PyResult<OccupancyGrid> {
        let AnyMessage::OccupancyGrid(grid) = self.description(py).get().message else {
            return Err(usage!("only an OccupancyGrid has cells"));
        };
        Ok(grid)
    }

    fn cloud(&self, py: Python<'_>) -> PyResult<PointCloud> {
        let AnyMessage::PointCloud(cloud) = self.description(py).get().message else {
            return Err(usage!("only a PointCloud has points"));
        };
        Ok(cloud)
    }

    /// The dimensions of numpy(), in which a record is one element.
    fn rank(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.layout(py)?.shape().len() - usize::from(self.description(py).get().record(py)?.is_some()))
    }

    fn layout(&self, py: Python<'_>) -> PyResult<Tensor> {
        self.state.borrow(py).layout.get().tensor().copied()
    }
}

#[pymethods]
impl Array {
    /// The payload as a NumPy array, without a copy: writable for a loan, read-only for a sample.
    ///
    /// A device payload is downloaded, which waits and counts as a copy. That array is read-only too.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if self.location == Location::Host {
            return self.ndarray(py, None, Form::PLAIN);
        }
        let (memory, tensor) = self.exportable(py)?;
        if self.state.borrow(py).tracked.is_some() {
            return Err(usage!(
                "the loan is on {}, where NumPy cannot write; use from_dlpack of PyTorch or CuPy",
                self.location
            ));
        }
        let layout = self.description(py);
        let form = Form { record: layout.get().record(py)?, ..Form::PLAIN };
        let array = ndarrays::over(py, memory.download(py, tensor.extent().or_raise()?)?, &tensor, form)?;
        array.call_method1("setflags", (false,))?;
        Ok(array)
    }

    /// One plane of a frame, without a copy: a NumPy array on the host, and an Array on a GPU.
    fn plane<'py>(&self, py: Python<'py>, index: isize) -> PyResult<Bound<'py, PyAny>> {
        let index = usize::try_from(index).map_err(|_| usage!("there is no plane {index}"))?;
        if self.location == Location::Host {
            return self.ndarray(py, Some(index), Form::HOST_ARRAY);
        }
        let (memory, message) = self.contents(py)?;
        let is_loan = self.state.borrow(py).tracked.is_some();
        Ok(Bound::new(
            py,
            Self::new(memory, Layout::new(py, tensor_of(&message, Some(index))?.into())?, is_loan),
        )?
        .into_any())
    }

    /// One field of a cloud's points, as it is stored and without a copy, in the way of plane().
    fn field<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyAny>> {
        let schema = self.cloud(py)?.schema();
        let wanted = schema.field(&name).or_raise()?;
        self.plane(py, schema.fields().iter().take_while(|field| *field != wanted).count() as isize)
    }

    /// A cloud's coordinates as a new float64 array of shape (points, 3), however they are stored.
    fn xyz<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let cloud = self.cloud(py)?;
        let flat = self.read(py, |view| view.with(cloud)?.to_xyz())?.into_flattened();
        numpy::PyArray1::from_vec(py, flat).call_method1("reshape", (cloud.count(), 3))
    }

    /// The column and row of a grid that a point of the world lies in, or None.
    fn world_to_cell(&self, py: Python<'_>, x: f64, y: f64) -> PyResult<Option<(u32, u32)>> {
        Ok(self.grid(py)?.world_to_cell(x, y))
    }

    /// The centre of a grid's cell in the world.
    fn cell_to_world(&self, py: Python<'_>, column: u32, row: u32) -> PyResult<(f64, f64)> {
        Ok(self.grid(py)?.cell_to_world(column, row))
    }

    /// A standard message, or one of a type that its publisher has defined, as a dataclass.
    fn decode<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let codec = self.description(py).get().codec(py)?;
        codec.decode(py, &self.read(py, |view| Ok(view.bytes().to_vec()))?)
    }

    fn _detail<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyAny>> {
        crate::details::detail(py, &self.description(py).get().message, &name)
    }

    /// A private, writable copy that holds no slot: a NumPy array on the host, and an Array on a GPU.
    fn copy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (memory, message) = self.duplicate(py)?;
        let layout = Layout::typed(py, message, self.description(py).get().message_type.as_ref())?;
        match tensor_of(&message, None) {
            Ok(tensor)
                if self.location == Location::Host && ndarrays::descriptor(py, tensor.dtype()).is_ok() =>
            {
                ndarrays::over(
                    py,
                    memory,
                    &tensor,
                    Form { record: layout.get().record(py)?, host_array: true },
                )
            }
            _ => Ok(Bound::new(py, Self::new(memory, layout, false))?.into_any()),
        }
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) && self.location != Location::Host {
            return Err(usage!("the payload is on {}, so NumPy needs a copy of it", self.location));
        }
        let convert = py.import("numpy")?.getattr(if copy == Some(true) { "array" } else { "asarray" })?;
        convert.call1((self.numpy(py)?, dtype))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (mut memory, mut tensor) = self.exportable(py)?;
        let moved = dl_device.filter(|wanted| *wanted != dlpack::device(self.location));
        match moved {
            Some(wanted) if wanted != dlpack::device(Location::Host) || copy == Some(false) => {
                return Err(ExportError::new_err(format!(
                    "the payload is on {}, not on DLPack device {wanted:?}; choose its place with device= in the URL",
                    self.location
                )));
            }
            Some(_) => memory = memory.download(py, tensor.extent().or_raise()?)?,
            None if copy == Some(true) => {
                let message;
                (memory, message) = self.duplicate(py)?;
                tensor = tensor_of(&message, None)?;
            }
            None => {}
        }
        if tensor.shape().iter().zip(tensor.strides()).any(|(&len, &stride)| len > 1 && stride < 0) {
            // PyTorch ends the process when it meets one.
            return Err(ExportError::new_err(
                "DLPack consumers cannot take negative strides; use numpy() or copy()",
            ));
        }
        let consumer = dlpack::consumer_stream(stream, memory.location)?;
        if matches!(memory.kind, Kind::Lent(_)) {
            memory.order_before(py, consumer)?;
        }
        let versioned = max_version.is_some_and(|(major, _)| major >= 1);
        dlpack::export(
            py,
            memory,
            &tensor,
            &Request { consumer, versioned, copied: moved.is_some() || copy == Some(true) },
        )
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::device(self.location)
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        if self.location == Location::Host {
            return Err(PyAttributeError::new_err("a host payload has no __cuda_array_interface__"));
        }
        let (memory, tensor) = self.exportable(py)?;
        let (size, interface) = (tensor.dtype().size(), PyDict::new(py));
        let first = if tensor.element_count() == 0 {
            0
        } else {
            memory.address(py, None)? + (tensor.offset() * size) as u64
        };
        let strides = PyTuple::new(py, tensor.strides().iter().map(|stride| stride * size as isize))?;
        interface.set_item("version", 3)?;
        interface.set_item("shape", PyTuple::new(py, tensor.shape())?)?;
        interface.set_item("typestr", ndarrays::descriptor(py, tensor.dtype())?.getattr("str")?)?;
        interface.set_item("strides", (!tensor.is_dense()).then_some(strides))?;
        interface.set_item("data", (first, !memory.is_writable()))?;
        interface.set_item(
            "stream",
            memory.stream.as_ref().filter(|_| memory.is_writable()).map(|stream| stream.raw),
        )?;
        self.state.borrow(py).kept.get_or_insert(memory);
        Ok(interface)
    }

    /// The name of its type, such as "Tensor" or "sensor_msgs/msg/Imu".
    #[getter]
    fn r#type(&self, py: Python<'_>) -> String {
        self.state.borrow(py).layout.get().type_name().into()
    }

    /// "cpu" or "cuda:N".
    #[getter]
    fn device(&self) -> String {
        self.location.to_string()
    }

    /// The payload's host pointer or CUdeviceptr. It is valid until a loan ends or a sample is released.
    #[getter]
    fn address(&self, py: Python<'_>) -> PyResult<u64> {
        self.contents(py)?.0.address(py, None)
    }

    /// The length of the payload in bytes, with any padding.
    #[getter]
    fn nbytes(&self, py: Python<'_>) -> PyResult<usize> {
        self.state.borrow(py).layout.get().message.extent().or_raise()
    }

    /// The shape of numpy().
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.layout(py)?.shape()[..self.rank(py)?])
    }

    /// The strides of numpy(), counted in elements, or for records in bytes.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.layout(py)?.strides()[..self.rank(py)?])
    }

    /// The name of the element type, such as "float32", or the structured dtype of records.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let layout = self.description(py);
        let dtype = match (layout.get().record(py)?, &layout.get().message) {
            (Some(record), _) => return Ok(record.clone().into_any()),
            (_, AnyMessage::CameraFrame(frame)) => frame.format().dtype(),
            _ => layout.get().tensor()?.dtype(),
        };
        Ok(pyo3::types::PyString::new(py, dtype.name()).into_any())
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let message = this.get().state.borrow(this.py()).layout.get().message;
        let what = match message {
            AnyMessage::Tensor(tensor) => format!("{} {:?}", tensor.dtype(), tensor.shape()),
            AnyMessage::CameraFrame(frame) => frame.to_string(),
            _ => format!("{} bytes", this.get().nbytes(this.py())?),
        };
        Ok(format!(
            "<{} of {}, {what}, on {}>",
            this.get_type().name()?,
            zerolane::printable(&this.get().r#type(this.py())),
            this.get().location
        ))
    }
}
