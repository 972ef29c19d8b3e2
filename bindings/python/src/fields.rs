//! The arguments of `loan` and `publish`, which depend on the publisher's type, and the message that they describe.

use std::cell::Cell;
use std::str::FromStr;

use numpy::PyArrayDescrMethods;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use smallvec::SmallVec;
use zerolane::{
    AnyMessage, CameraFrame, Container, DType, Encoded, Location, PixelFormat, Plane, Quantization, RawData,
    Records, Tensor,
};

use crate::errors::{OrRaise, usage};
use crate::stream::UserStream;
use crate::types::{Kind, Type};

pub fn url(url: &Bound<'_, PyAny>) -> PyResult<zerolane::Url> {
    let list = url.extract::<String>().map(|one| vec![one]).or_else(|_| url.extract());
    list.map_err(|_| usage!("a URL is a string, and {url:?} is not"))?.as_slice().try_into().or_raise()
}

/// Arguments that are looked up by interned name, and no longer once all have been found. With a parameter
/// for each, the stable ABI would have PyO3 copy and compare every keyword on every call.
pub struct Fields<'a, 'py> {
    pub py: Python<'py>,
    positional: Option<&'a Bound<'py, PyTuple>>,
    next: Cell<usize>,
    keywords: Option<&'a Bound<'py, PyDict>>,
    unread: Cell<usize>,
}

/// The argument of that name, converted, if it is given and is not `None`.
macro_rules! field {
    ($fields:expr, $name:literal) => {
        field!($fields, $name, |value| value.extract().map_err(PyErr::from))
    };
    ($fields:expr, $name:literal, $convert:expr) => {
        if $fields.is_read() { None } else { $fields.keyword(pyo3::intern!($fields.py, $name), $convert)? }
    };
}
pub(crate) use field;

/// Like `field!`, for one that can also be the next positional argument.
macro_rules! leading {
    ($fields:expr, $name:literal, $convert:expr) => {
        match $fields.next_positional() {
            Some(value) => $crate::fields::convert($name, &value, $convert)?,
            None => field!($fields, $name, $convert),
        }
    };
}
pub(crate) use leading;

type Convert<'py, T> = fn(&Bound<'py, PyAny>) -> PyResult<T>;

pub fn convert<'py, T>(
    name: impl std::fmt::Display,
    value: &Bound<'py, PyAny>,
    convert: Convert<'py, T>,
) -> PyResult<Option<T>> {
    let converted = (!value.is_none()).then(|| convert(value)).transpose();
    converted.map_err(|cause| usage!("{name}={value:?} cannot be used: {}", cause.value(value.py())))
}

pub fn named<T: FromStr<Err = zerolane::Error>>(value: &Bound<'_, PyAny>) -> PyResult<T> {
    value.str()?.to_cow()?.parse().or_raise()
}

pub fn number<'py, T: FromPyObjectOwned<'py>>(value: &Bound<'py, PyAny>) -> PyResult<T> {
    value.extract().map_err(Into::into)
}

pub fn text(value: &Bound<'_, PyAny>) -> PyResult<String> {
    value.extract()
}

/// Takes a name, or a dtype of NumPy, CuPy or PyTorch.
pub fn dtype(value: &Bound<'_, PyAny>) -> PyResult<DType> {
    static NAMES: pyo3::sync::PyOnceLock<Vec<Py<PyString>>> = pyo3::sync::PyOnceLock::new();
    let py = value.py();
    let names = NAMES.get_or_init(py, || {
        DType::ALL.iter().map(|dtype| PyString::intern(py, dtype.name()).unbind()).collect()
    });
    if let Some(index) = names.iter().position(|name| name.is(value)) {
        return Ok(DType::ALL[index]);
    }
    let described =
        value.cast::<numpy::PyArrayDescr>().ok().filter(|given| given.is_native_byteorder() != Some(false));
    if let Some(dtype) = described.and_then(crate::ndarrays::element) {
        return Ok(dtype);
    }
    let written = value.str()?.to_string();
    let parsed = written.trim_start_matches("torch.").parse();
    parsed
        .or_else(|error| {
            numpy::PyArrayDescr::new(py, value)
                .ok()
                .and_then(|known| known.to_string().parse().ok())
                .ok_or(error)
        })
        .or_raise()
}

/// Takes a sequence of sizes, or one size.
pub fn shape(value: &Bound<'_, PyAny>) -> PyResult<SmallVec<[usize; Tensor::MAX_RANK]>> {
    match value.cast::<PyTuple>() {
        Ok(sizes) => sizes.iter_borrowed().map(|size| size.extract()).collect(),
        Err(_) => {
            value.extract().map(|size| vec![size]).or_else(|_: PyErr| value.extract()).map(SmallVec::from_vec)
        }
    }
}

fn nanoseconds(value: &Bound<'_, PyAny>) -> PyResult<i64> {
    value.extract().map_err(|_| usage!("it counts whole nanoseconds, as time.time_ns() does"))
}

fn usual_shape(format: PixelFormat) -> String {
    match CameraFrame::new(6, 4, format).tensor().as_ref().map(Tensor::shape) {
        Ok([4, 6]) => "(height, width)".into(),
        Ok([4, 6, channels]) => format!("(height, width, {channels})"),
        Ok([3, 4, 6]) => "(3, height, width)".into(),
        Ok([6, 6]) => "(height * 3 / 2, width)".into(),
        _ => "(length,), with width= and height=".into(),
    }
}

/// What every type takes.
pub struct Common {
    pub device: Option<Location>,
    pub stream: Option<UserStream>,
    pub frame_id: Option<String>,
    pub time_meas: Option<i64>,
}

impl<'a, 'py> Fields<'a, 'py> {
    pub fn new(
        py: Python<'py>,
        positional: Option<&'a Bound<'py, PyTuple>>,
        keywords: Option<&'a Bound<'py, PyDict>>,
    ) -> Self {
        Self {
            py,
            positional,
            next: Cell::new(0),
            keywords,
            unread: Cell::new(keywords.map_or(0, |all| all.len())),
        }
    }

    pub fn next_positional(&self) -> Option<Bound<'py, PyAny>> {
        let all = self.positional.filter(|all| self.next.get() < all.len())?;
        all.get_item(self.next.replace(self.next.get() + 1)).ok()
    }

    pub fn is_read(&self) -> bool {
        self.unread.get() == 0
    }

    pub fn keyword<T>(
        &self,
        name: &Bound<'py, PyString>,
        conversion: Convert<'py, T>,
    ) -> PyResult<Option<T>> {
        let Some(value) = self.keywords.map(|all| all.get_item(name)).transpose()?.flatten() else {
            return Ok(None);
        };
        self.unread.set(self.unread.get() - 1);
        convert(name, &value, conversion)
    }

    pub fn common(&self) -> PyResult<Common> {
        Ok(Common {
            device: field!(self, "device", named),
            stream: field!(self, "stream", UserStream::new),
            frame_id: field!(self, "frame_id", text),
            time_meas: field!(self, "time_meas", nanoseconds),
        })
    }

    fn given(&self) -> String {
        self.keywords.map_or("[]".into(), |all| all.keys().to_string())
    }

    pub fn missing(&self, kind: &str, name: &str) -> PyErr {
        usage!("a {kind} needs {name}, and was given {}", self.given())
    }

    fn is_spent(&self) -> bool {
        self.is_read() && self.positional.is_none_or(|all| self.next.get() >= all.len())
    }

    /// Fails if an argument has not been asked for.
    pub fn finish(&self, kind: &Type) -> PyResult<()> {
        if self.is_spent() {
            return Ok(());
        }
        self.finish_with(&format!(
            "a {} takes {}, device, stream, frame_id and time_meas",
            kind.name(),
            kind.arguments()
        ))
    }

    /// The same, with a sentence that says what is taken.
    pub fn finish_with(&self, valid: &str) -> PyResult<()> {
        if self.is_spent() {
            return Ok(());
        }
        Err(usage!("unexpected or repeated arguments {}; {valid}", self.given()))
    }

    /// The message that `loan` is asked for.
    pub fn for_loan(&self, kind: &Type) -> PyResult<AnyMessage> {
        let missing = |name| self.missing(&format!("{} loan", kind.name()), name);
        Ok(match kind.kind {
            Kind::PointCloud => self.cloud_loan()?.into(),
            Kind::OccupancyGrid => self.grid(None)?.into(),
            Kind::ObjectArray => {
                self.objects(leading!(self, "count", number).ok_or_else(|| missing("count"))?)?.into()
            }
            Kind::AudioFrame => self.sound(None)?,
            Kind::Plain(size) => Records { size, count: leading!(self, "count", number).unwrap_or(1) }.into(),
            Kind::Struct => {
                Encoded { len: leading!(self, "size", number).ok_or_else(|| missing("size"))? }.into()
            }
            Kind::RawData => {
                RawData::new(leading!(self, "size", number).ok_or_else(|| missing("size"))?).into()
            }
            Kind::Tensor => {
                let shape = leading!(self, "shape", shape).ok_or_else(|| missing("shape"))?;
                let dtype = leading!(self, "dtype", dtype).unwrap_or(DType::F32);
                let tensor = match field!(self, "strides", number::<Vec<isize>>) {
                    Some(strides) => Tensor::strided(&shape, &strides, 0, dtype),
                    None => Tensor::new(&shape, dtype),
                };
                self.label_tensor(tensor.or_raise()?)?.into()
            }
            Kind::CameraFrame => {
                let width = leading!(self, "width", number).ok_or_else(|| missing("width"))?;
                let height = leading!(self, "height", number).ok_or_else(|| missing("height"))?;
                let format: PixelFormat = leading!(self, "format", named).ok_or_else(|| missing("format"))?;
                let size = field!(self, "size").or((!format.is_compressed()).then_some(0));
                let frame = CameraFrame::compressed(
                    width,
                    height,
                    format,
                    size.ok_or_else(|| missing("size for a compressed format"))?,
                );
                let mut frame = frame.with_row_alignment(field!(self, "row_alignment").unwrap_or(1));
                if let Some(planes) = field!(self, "planes", number::<Vec<(usize, usize)>>) {
                    let planes: Vec<_> =
                        planes.into_iter().map(|(offset, pitch)| Plane { offset, pitch }).collect();
                    frame = frame.with_planes(&planes).or_raise()?;
                }
                self.label_frame(frame)?.into()
            }
        })
    }

    /// The message that `publish` makes of an array that is laid out as `layout`.
    pub fn for_array(&self, kind: &Type, layout: Tensor) -> PyResult<AnyMessage> {
        let len = layout.element_count() * layout.dtype().size();
        match kind.kind {
            Kind::Tensor => self.label_tensor(layout).map(Into::into),
            _ if !layout.is_dense() => Err(usage!(
                "a {} on a GPU has to be contiguous, and strides {:?} are not",
                kind.name(),
                layout.strides()
            )),
            Kind::OccupancyGrid => self.grid(Some(&layout)).map(Into::into),
            Kind::AudioFrame => self.sound(Some(&layout)),
            Kind::CameraFrame => self.frame(layout),
            _ => Ok(RawData::new(len).into()),
        }
    }

    pub fn frame(&self, layout: Tensor) -> PyResult<AnyMessage> {
        let len = layout.element_count() * layout.dtype().size();
        let format: PixelFormat =
            field!(self, "format", named).ok_or_else(|| usage!("a frame needs format=, such as \"bgr8\""))?;
        let side = |size: usize| u32::try_from(size).unwrap_or(0);
        let (width, height) = match (format.plane_count(), layout.shape()) {
            (1, &[height, width, ..]) | (3, &[_, height, width]) => (side(width), side(height)),
            (2 | 3, &[rows, width]) => (side(width), side(rows * 2 / 3)),
            _ => (0, 0),
        };
        let (width, height) =
            (field!(self, "width").unwrap_or(width), field!(self, "height").unwrap_or(height));
        let frame = match format.is_compressed() {
            true => CameraFrame::compressed(width, height, format, len),
            false => CameraFrame::new(width, height, format),
        };
        let sizes =
            |tensor: &Tensor| tensor.shape().iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        // A flat array stands for any frame of its length.
        let fits = frame.payload_len().is_ok_and(|needed| needed == len)
            && (layout.shape().len() == 1
                || frame.tensor().is_ok_and(|tensor| sizes(&tensor) == sizes(&layout)));
        if !fits || layout.dtype() != format.dtype() {
            return Err(usage!(
                "{format} takes {} in the shape {}, and not {} in the shape {:?}",
                format.dtype(),
                usual_shape(format),
                layout.dtype(),
                layout.shape()
            ));
        }
        self.label_frame(frame).map(Into::into)
    }

    pub fn label_tensor(&self, mut tensor: Tensor) -> PyResult<Tensor> {
        if self.is_read() {
            return Ok(tensor);
        }
        for (label, with) in [
            (field!(self, "name", text), Tensor::with_name as fn(_, &str) -> _),
            (field!(self, "model_id", text), Tensor::with_model_id),
            (field!(self, "layout", text), Tensor::with_layout),
        ] {
            tensor = label.map_or(Ok(tensor), |label| with(tensor, &label)).or_raise()?;
        }
        match (field!(self, "scale"), field!(self, "zero_point")) {
            (None, None) => Ok(tensor),
            (scale, zero) => tensor
                .with_quantization(Quantization {
                    scale: scale.unwrap_or(1.0),
                    zero_point: zero.unwrap_or(0),
                })
                .or_raise(),
        }
    }

    pub fn label_frame(&self, frame: CameraFrame) -> PyResult<CameraFrame> {
        Ok((frame.with_channel(field!(self, "channel").unwrap_or(frame.channel())))
            .with_frequency(field!(self, "frequency").unwrap_or(frame.frequency()))
            .with_color(field!(self, "color", named).unwrap_or(frame.color()))
            .with_picture_type(field!(self, "picture_type", named).unwrap_or(frame.picture_type())))
    }
}
