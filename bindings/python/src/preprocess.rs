//! `Preprocess`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use zerolane::{AnyMessage, CameraFrame, DeviceView, DeviceViewMut, Location, Message, Rect, Tensor};

use crate::array::Array;
use crate::errors::{OrRaise, usage};
use crate::fields::{Fields, dtype, field, named, number};
use crate::layout::Layout;
use crate::memory::{Kind, Memory};
use crate::ndarrays::{self, Form};
use crate::source::Source;
use crate::stream::{UserStream, fenced, fenced_for};

/// Turns frames into a model's input in one pass: colour conversion, cropping, bilinear resizing and normalisation.
///
/// fit is "stretch", "letterbox" (with bars of the grey pad) or "cover". crop is (x, y, width, height). channels
/// is "rgb", "bgr" or "mono", layout "NCHW" or "NHWC", and dtype "float32", "float16" or "uint8". A float is
/// (pixel / 255 - mean) / std. color overrides a YUV frame's colour space.
#[pyclass(frozen, module = "zerolane")]
pub struct Preprocess(zerolane::Preprocess);

/// Where pixels are read or written.
#[allow(clippy::large_enum_variant, reason = "it lives on the stack, for one call")]
enum Buffer<'py> {
    Ours(Arc<Memory>),
    Theirs(Source<'py>),
}

impl Buffer<'_> {
    fn location(&self) -> Location {
        match self {
            Self::Ours(memory) => memory.location,
            Self::Theirs(source) => source.location,
        }
    }

    fn stream(&self) -> Option<&UserStream> {
        if let Self::Ours(memory) = self { memory.stream.as_ref() } else { None }
    }

    /// Its address for work on `place`. On a GPU, that is ordered with the stream `user`, and fenced behind it.
    fn address(&self, py: Python<'_>, place: Location, user: Option<&UserStream>) -> PyResult<u64> {
        let user = user.map(|stream| stream.raw);
        match (self, place) {
            (Self::Ours(memory), Location::Cuda(ordinal)) if matches!(memory.kind, Kind::Received(_)) => {
                memory.address_on(py, Some(&fenced_for(memory.stream.as_ref(), user, ordinal)?))
            }
            _ if self.location() != place => Err(usage!(
                "the frame is on {} and the target on {place}; lend the target with device=frame.device",
                self.location()
            )),
            (Self::Ours(memory), _) => memory.order_before(py, user).and_then(|()| memory.address(py, user)),
            (Self::Theirs(source), _) => Ok(source.start),
        }
    }
}

/// One number, or one for each channel.
fn three(value: &Bound<'_, PyAny>) -> PyResult<[f32; 3]> {
    value.extract().or_else(|_: PyErr| value.extract().map(|all| [all; 3]))
}

fn frame_of<'py>(
    frame: &Bound<'py, PyAny>,
    fields: &Fields<'_, 'py>,
    stream: Option<&UserStream>,
) -> PyResult<(Buffer<'py>, CameraFrame)> {
    if let Ok(array) = frame.cast::<Array>()
        && let (memory, AnyMessage::CameraFrame(frame)) = array.get().contents(frame.py())?
    {
        return Ok((Buffer::Ours(memory), fields.label_frame(frame)?));
    }
    let source = Source::of(frame, stream.map(|stream| stream.raw))?;
    source.keep_for(frame, stream)?;
    let (layout, host) = (source.layout, source.bytes()?);
    let dense = if host.is_some() { layout.dense().or_raise()? } else { layout };
    if !dense.is_dense() {
        return Err(usage!(
            "a frame on a GPU has to be contiguous, and strides {:?} are not",
            layout.strides()
        ));
    }
    let AnyMessage::CameraFrame(described) = fields.frame(dense)? else { unreachable!() };
    let packed = host.filter(|_| !layout.is_dense()).map(|bytes| {
        Memory::owned(dense.extent().or_raise()?, |target| layout.pack(bytes, target).or_raise())
    });
    Ok((packed.transpose()?.map_or(Buffer::Theirs(source), Buffer::Ours), described))
}

fn target_of<'py>(out: &Bound<'py, PyAny>) -> PyResult<(Buffer<'py>, Tensor)> {
    if let Ok(array) = out.cast::<Array>()
        && let (memory, AnyMessage::Tensor(tensor)) = array.get().contents(out.py())?
        && memory.is_writable()
    {
        return Ok((Buffer::Ours(memory), tensor));
    }
    if let Some(source) = Source::in_place(out)? {
        let tensor = source.layout;
        return Ok((Buffer::Theirs(source), tensor));
    }
    Err(usage!("out has to be a Tensor loan, or a writable, contiguous NumPy array"))
}

impl Preprocess {
    fn run(
        &self,
        py: Python<'_>,
        from: &(Buffer<'_>, CameraFrame),
        to: &(Buffer<'_>, Tensor),
        index: usize,
    ) -> PyResult<()> {
        let ((pixels, frame), (target, tensor)) = (from, to);
        let (place, named) = (target.location(), target.stream());
        let (from, to) = (pixels.address(py, place, named)?, target.address(py, place, named)?);
        let (from_len, to_len) = (frame.extent().or_raise()?, tensor.extent().or_raise()?);
        if from < to + to_len as u64 && to < from + from_len as u64 {
            return Err(usage!("the frame and the target overlap"));
        }
        let done = match place {
            Location::Host => {
                // SAFETY: each buffer keeps its message's bytes alive, the target's are writable, and they are apart.
                let (pixels, target) = unsafe {
                    (
                        std::slice::from_raw_parts(from as _, from_len),
                        std::slice::from_raw_parts_mut(to as _, to_len),
                    )
                };
                py.detach(|| self.0.on_host(frame, pixels, tensor, target, index))
            }
            Location::Cuda(ordinal) => {
                let stream = fenced(named, ordinal)?;
                py.detach(|| {
                    // SAFETY: as above. Ours are fenced behind this stream, and another's producer has been told of it.
                    let (pixels, mut target) = unsafe {
                        (
                            DeviceView::from_raw(from, from_len, &stream)?,
                            DeviceViewMut::from_raw(to, to_len, &stream)?,
                        )
                    };
                    self.0.on_device(frame, &pixels, tensor, &mut target, index)
                })
            }
        };
        done.map(drop).or_raise()
    }
}

#[pymethods]
impl Preprocess {
    #[new]
    #[pyo3(signature = (width, height, **kwargs))]
    fn new(
        width: &Bound<'_, PyAny>,
        height: &Bound<'_, PyAny>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let side = |side: &Bound<'_, PyAny>| {
            side.extract().map_err(|_| usage!("{side:?} is not a number of pixels"))
        };
        let (usual, fields) =
            (zerolane::Preprocess::new(side(width)?, side(height)?), Fields::new(width.py(), None, kwargs));
        let settings = zerolane::Preprocess {
            crop: field!(fields, "crop", number::<[u32; 4]>).map(|[x, y, width, height]| Rect {
                x,
                y,
                width,
                height,
            }),
            fit: field!(fields, "fit", named).unwrap_or(usual.fit),
            pad: field!(fields, "pad").unwrap_or(usual.pad),
            channels: field!(fields, "channels", named).unwrap_or(usual.channels),
            layout: field!(fields, "layout", named).unwrap_or(usual.layout),
            dtype: field!(fields, "dtype", dtype).unwrap_or(usual.dtype),
            mean: field!(fields, "mean", three).unwrap_or(usual.mean),
            std: field!(fields, "std", three).unwrap_or(usual.std),
            color: field!(fields, "color", named),
            ..usual
        };
        fields
            .finish_with("Preprocess takes crop, fit, pad, channels, layout, dtype, mean, std and color")?;
        settings.tensor(1).or_raise().map(|_| Self(settings))
    }

    /// Writes frame as picture number index of out, and returns out. With no out, it returns a new batch of one,
    /// where the frame is: a NumPy array on the host, and an Array on a GPU.
    ///
    /// The frame is a CameraFrame, or any array with format. On a GPU the kernel is only queued if there is a
    /// stream: that of out, or for a new batch the one that is named here or was named for the frame.
    #[pyo3(signature = (frame, out=None, index=0, **kwargs))]
    fn __call__<'py>(
        &self,
        frame: &Bound<'py, PyAny>,
        out: Option<Bound<'py, PyAny>>,
        index: isize,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, index) =
            (frame.py(), usize::try_from(index).map_err(|_| usage!("there is no picture {index}"))?);
        let (fields, target) = (Fields::new(py, None, kwargs), out.as_ref().map(target_of).transpose()?);
        let stream = match &target {
            Some((target, _)) => target.stream().cloned(),
            None => field!(fields, "stream", UserStream::new),
        };
        let frame = frame_of(frame, &fields, stream.as_ref())?;
        fields.finish_with(
            "this takes format, width, height and color for an array, and stream if there is no out",
        )?;
        if let Some((out, target)) = out.zip(target) {
            return self.run(py, &frame, &target, index).map(|()| out);
        }
        let (tensor, place) = (self.0.tensor(1).or_raise()?, frame.0.location());
        let memory = match place {
            Location::Host => Memory::owned(tensor.extent().or_raise()?, |_| Ok(()))?,
            Location::Cuda(ordinal) => Memory::on_device(
                py,
                ordinal,
                stream.or_else(|| frame.0.stream().cloned()),
                tensor.extent().or_raise()?,
            )?,
        };
        self.run(py, &frame, &(Buffer::Ours(memory.clone()), tensor), index)?;
        match place {
            Location::Host => ndarrays::over(py, memory, &tensor, Form::HOST_ARRAY),
            Location::Cuda(_) => {
                Ok(Bound::new(py, Array::new(memory, Layout::new(py, tensor.into())?, false))?.into_any())
            }
        }
    }

    /// The shape of a target with that many pictures.
    #[pyo3(signature = (batch=1))]
    fn shape<'py>(&self, py: Python<'py>, batch: usize) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.tensor(batch).or_raise()?.shape())
    }

    /// The name of the target's element type.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype.name()
    }

    /// Takes the target's point (x, y), such as a detected box's corner, back to a frame of that size.
    fn to_frame(&self, x: f32, y: f32, width: u32, height: u32) -> PyResult<(f32, f32)> {
        Ok(self.0.mapping(width, height).or_raise()?.to_frame(x, y))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
