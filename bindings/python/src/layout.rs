//! A message together with the array that it stands for. A steady topic's messages all share one.

use std::mem::discriminant;
use std::sync::OnceLock;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use zerolane::{AnyMessage, DType, Message, MessageType, Object, Sample, Tensor};

use crate::cell::GilCell;
use crate::codec::Codec;
use crate::errors::{OrRaise, usage};
use crate::records;

/// A Python object only for its reference count, which unlike an `Arc`'s is not atomic.
#[pyclass(frozen, module = "zerolane", name = "_Layout")]
pub struct Layout {
    pub message: AnyMessage,
    /// `None` for a frame that no single array describes.
    whole: Option<Tensor>,
    /// `None` where the message says it all.
    pub message_type: Option<MessageType>,
    record: PyOnceLock<Option<Py<PyArrayDescr>>>,
    codec: OnceLock<&'static Codec>,
}

/// The payload, or one plane of it, as a single array.
pub fn tensor_of(message: &AnyMessage, plane: Option<usize>) -> PyResult<Tensor> {
    match (message, plane) {
        (AnyMessage::Tensor(tensor), None | Some(0)) => Ok(*tensor),
        (AnyMessage::CameraFrame(frame), None) => frame.tensor(),
        (AnyMessage::CameraFrame(frame), Some(index)) => frame.plane_tensor(index),
        (AnyMessage::PointCloud(cloud), None) => cloud.tensor(),
        (AnyMessage::PointCloud(cloud), Some(index)) => cloud.field_tensor(
            cloud.schema().fields().get(index).ok_or_else(|| usage!("a point has no field {index}"))?,
        ),
        (AnyMessage::OccupancyGrid(grid), None | Some(0)) => grid.tensor(),
        (AnyMessage::AudioFrame(sound), None | Some(0)) => sound.tensor(),
        (AnyMessage::ObjectArray(list), None | Some(0)) => {
            Tensor::new(&[list.count(), size_of::<Object>()], DType::U8)
        }
        (AnyMessage::Records(records), None | Some(0)) => {
            Tensor::new(&[records.count, records.size], DType::U8)
        }
        (_, None | Some(0)) => message.extent().and_then(|len| Tensor::new(&[len], DType::U8)),
        (_, Some(_)) => {
            return Err(usage!("a {} has only the plane 0", message.kind()));
        }
    }
    .or_raise()
}

fn needs_name(message: &AnyMessage) -> bool {
    matches!(message, AnyMessage::Records(_) | AnyMessage::Encoded(_) | AnyMessage::Other(_))
}

impl Layout {
    pub fn new(py: Python<'_>, message: AnyMessage) -> PyResult<Py<Self>> {
        Self::typed(py, message, None)
    }

    pub fn typed(
        py: Python<'_>,
        message: AnyMessage,
        message_type: Option<&MessageType>,
    ) -> PyResult<Py<Self>> {
        let message_type = message_type.filter(|_| needs_name(&message)).cloned();
        Py::new(
            py,
            Self {
                whole: tensor_of(&message, None).ok(),
                message,
                message_type,
                record: PyOnceLock::new(),
                codec: OnceLock::new(),
            },
        )
    }

    pub fn type_name(&self) -> &str {
        self.message_type.as_ref().map_or(self.message.kind(), MessageType::name)
    }

    /// The dtype of its records, if it is made of those.
    #[inline]
    pub fn record<'a, 'py>(&'a self, py: Python<'py>) -> PyResult<Option<&'a Bound<'py, PyArrayDescr>>> {
        if !matches!(
            self.message,
            AnyMessage::PointCloud(_) | AnyMessage::ObjectArray(_) | AnyMessage::Records(_)
        ) {
            return Ok(None);
        }
        let find = || {
            Ok::<_, PyErr>(
                records::dtype_of(py, &self.message, self.message_type.as_ref())?.map(Bound::unbind),
            )
        };
        Ok(self.record.get_or_try_init(py, find)?.as_ref().map(|record| record.bind(py)))
    }

    pub fn codec(&self, py: Python<'_>) -> PyResult<&'static Codec> {
        if let Some(codec) = self.codec.get() {
            return Ok(codec);
        }
        let known = self.message_type.as_ref().filter(|known| known.definition().is_some());
        let codec =
            Codec::named(py, known.ok_or_else(|| usage!("{} is no struct; use numpy()", self.type_name()))?)?;
        Ok(self.codec.get_or_init(|| codec))
    }

    #[inline]
    pub fn tensor(&self) -> PyResult<&Tensor> {
        self.whole.as_ref().ok_or_else(|| tensor_of(&self.message, None).expect_err("it failed before"))
    }
}

/// The layout of an endpoint's last message.
pub struct LastLayout(GilCell<Option<Py<Layout>>>);

impl LastLayout {
    pub fn new() -> Self {
        Self(GilCell::new(None))
    }

    #[inline]
    pub fn of(&self, py: Python<'_>, sample: &Sample<AnyMessage>) -> PyResult<Py<Layout>> {
        let message = &**sample;
        let same_type = |last: &&Py<Layout>| {
            discriminant(&last.get().message) == discriminant(message)
                && last.get().message_type.as_ref().is_none_or(|known| known == sample.message_type())
        };
        let codec = match self.0.borrow(py).as_ref().filter(same_type) {
            // Records of a type that had no dtype may have got one since.
            Some(last)
                if last.get().message.encode() == message.encode()
                    && !matches!(last.get().record.get(py), Some(None)) =>
            {
                return Ok(last.clone_ref(py));
            }
            last => last.and_then(|last| last.get().codec.get().copied()),
        };
        let new = Layout::typed(py, *message, Some(sample.message_type()))?;
        codec.map(|codec| new.get().codec.set(codec));
        *self.0.borrow(py) = Some(new.clone_ref(py));
        Ok(new)
    }
}
