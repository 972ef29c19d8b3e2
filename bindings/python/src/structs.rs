//! `Schema`: what `zerolane/msg.py` makes its dataclasses of.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyString};
use zerolane::{Count, DType, Field, Kind};

use crate::codec::Codec;
use crate::errors::OrRaise;

/// The fields of a ROS 2 type, and all that follows from them.
#[pyclass(frozen, module = "zerolane.msg")]
pub struct Schema(pub Arc<zerolane::Schema>, pub PyOnceLock<&'static Codec>);

impl From<Arc<zerolane::Schema>> for Schema {
    fn from(schema: Arc<zerolane::Schema>) -> Self {
        Self(schema, PyOnceLock::new())
    }
}

/// A field's name, its dtype's name or "string" or its schema, its length if that is fixed, whether it has several
/// items, and its default.
type FieldRow<'py> = (String, Bound<'py, PyAny>, Option<usize>, bool, String);

fn kind_of<'py>(py: Python<'py>, kind: &Kind) -> PyResult<Bound<'py, PyAny>> {
    Ok(match kind {
        Kind::Struct(schema) => Bound::new(py, Schema::from(schema.clone()))?.into_any(),
        other => PyString::new(py, other.dtype().map_or("string", DType::name)).into_any(),
    })
}

#[pymethods]
impl Schema {
    #[new]
    fn new(name: String, definition: String) -> PyResult<Self> {
        zerolane::Schema::parse(&name, &definition).map(Self::from).or_raise()
    }

    /// Such as "sensor_msgs/msg/Imu".
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The text of its .msg file, followed by those of the types within it.
    #[getter]
    fn definition(&self) -> String {
        self.0.definition()
    }

    /// ROS 2's type hash, "RIHS01_...".
    #[getter]
    fn hash(&self) -> String {
        self.0.hash().to_string()
    }

    /// The text of a .proto file that needs no other.
    #[getter]
    fn proto(&self) -> String {
        self.0.proto()
    }

    #[staticmethod]
    fn _standard() -> Vec<Self> {
        zerolane::msgs::all().map(Self::from).collect()
    }

    fn _fields<'py>(&self, py: Python<'py>) -> PyResult<Vec<FieldRow<'py>>> {
        let row = |Field { name, kind, count, default, .. }: &Field| {
            let fixed = if let Count::Fixed(count) = count { Some(*count) } else { None };
            Ok((name.clone(), kind_of(py, kind)?, fixed, *count != Count::One, default.clone()))
        };
        self.0.fields().iter().map(row).collect()
    }

    fn _constants<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Bound<'py, PyAny>, &str)>> {
        self.0
            .constants()
            .iter()
            .map(|constant| Ok((&*constant.name, kind_of(py, &constant.kind)?, &*constant.value)))
            .collect()
    }

    fn _encode<'py>(
        this: &Bound<'py, Self>,
        value: &Bound<'py, PyAny>,
        protobuf: bool,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let cdr = Codec::of(this)?.encode(value)?;
        Ok(PyBytes::new(
            value.py(),
            &if protobuf { this.get().0.cdr_to_protobuf(&cdr).or_raise()? } else { cdr },
        ))
    }

    fn _decode<'py>(
        this: &Bound<'py, Self>,
        data: &Bound<'py, PyAny>,
        protobuf: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        // Making the objects can run other threads, which could change a buffer under us.
        let data = this.py().get_type::<PyBytes>().call1((pyo3::types::PyMemoryView::from(data)?,))?;
        let data = data.cast::<PyBytes>()?.as_bytes();
        let converted = protobuf.then(|| this.get().0.protobuf_to_cdr(data)).transpose().or_raise()?;
        Codec::of(this)?.decode(this.py(), converted.as_deref().unwrap_or(data))
    }
}
