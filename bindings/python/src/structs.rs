//! `Schema`: between a ROS 2 type's CDR and the dataclasses of `zerolane/msg.py`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyString, PyTuple};
use zerolane::{Count, DType, Datum, Field, Kind, Number};

use crate::errors::{OrRaise, usage};
use crate::source::Source;

/// The fields of a ROS 2 type, and all that follows from them.
#[pyclass(frozen, module = "zerolane.msg")]
pub struct Schema(pub Arc<zerolane::Schema>);

/// A field's name, its dtype's name or "string" or its schema, its length if that is fixed, whether it has several
/// items, and its default.
type FieldRow<'py> = (String, Bound<'py, PyAny>, Option<usize>, bool, String);

fn kind_of<'py>(py: Python<'py>, kind: &Kind) -> PyResult<Bound<'py, PyAny>> {
    Ok(match kind {
        Kind::Struct(schema) => Bound::new(py, Schema(schema.clone()))?.into_any(),
        other => PyString::new(py, other.dtype().map_or("string", DType::name)).into_any(),
    })
}

#[pymethods]
impl Schema {
    #[new]
    fn new(name: String, definition: String) -> PyResult<Self> {
        zerolane::Schema::parse(&name, &definition).map(Self).or_raise()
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
        zerolane::msgs::all().map(Self).collect()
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

    fn _encode<'py>(&self, value: &Bound<'py, PyAny>, protobuf: bool) -> PyResult<Bound<'py, PyBytes>> {
        let cdr = encode(&self.0, value)?;
        Ok(PyBytes::new(value.py(), &if protobuf { self.0.cdr_to_protobuf(&cdr).or_raise()? } else { cdr }))
    }

    fn _decode<'py>(
        &self,
        target: &Bound<'py, PyAny>,
        data: &Bound<'py, PyAny>,
        protobuf: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        // Making the objects runs Python code, which could change a buffer under us.
        let data = target.py().get_type::<PyBytes>().call1((pyo3::types::PyMemoryView::from(data)?,))?;
        let data = data.cast::<PyBytes>()?.as_bytes();
        let converted = protobuf.then(|| self.0.protobuf_to_cdr(data)).transpose().or_raise()?;
        instance(&self.0, target, &self.0.decode(converted.as_deref().unwrap_or(data)).or_raise()?)
    }
}

/// The CDR of any object that has the fields as attributes.
pub fn encode(schema: &zerolane::Schema, value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    schema.encode(&datum(schema, value)?).or_raise()
}

fn datum(schema: &zerolane::Schema, value: &Bound<'_, PyAny>) -> PyResult<Datum<'static>> {
    let field = |field: &Field| {
        let converted = value.getattr(&*field.name).and_then(|value| member(field, &value));
        converted.map_err(|cause| usage!("{}.{}: {}", schema.name(), field.name, cause.value(value.py())))
    };
    schema.fields().iter().map(field).collect::<PyResult<_>>().map(Datum::List)
}

fn member(field: &Field, value: &Bound<'_, PyAny>) -> PyResult<Datum<'static>> {
    let item = |item: &Bound<'_, PyAny>| match &field.kind {
        Kind::Struct(schema) => datum(schema, item),
        _ => Ok(Datum::Text(item.extract::<String>()?.into())),
    };
    let put = |dtype: DType, value: &Bound<'_, PyAny>, bytes: &mut Vec<u8>| {
        let whole = (!dtype.is_float()).then(|| value.extract().map(Number::Integer).ok()).flatten();
        let mut element = [0; 8];
        dtype
            .write(whole.map_or_else(|| value.extract().map(Number::Float), Ok)?, &mut element)
            .or_raise()?;
        bytes.extend_from_slice(&element[..dtype.size()]);
        Ok::<_, PyErr>(())
    };
    let mut bytes = Vec::new();
    match (field.kind.dtype(), field.count) {
        (None, Count::One) => return item(value),
        (None, _) if value.is_instance_of::<PyString>() => {
            return Err(usage!("it takes a list, not one string"));
        }
        (None, _) => {
            return value.try_iter()?.map(|each| item(&each?)).collect::<PyResult<_>>().map(Datum::List);
        }
        (Some(dtype), Count::One) => put(dtype, value, &mut bytes)?,
        (Some(dtype), _) if value.is_instance_of::<PyList>() => {
            value.try_iter()?.try_for_each(|each| put(dtype, &each?, &mut bytes))?
        }
        (Some(dtype), _) => {
            let source = Source::of(value, None)?;
            let given = source.layout.dtype();
            bytes = source.packed()?.into_owned();
            if given != dtype {
                let elements =
                    std::mem::replace(&mut bytes, vec![0; source.layout.element_count() * dtype.size()]);
                let mut pairs = elements.chunks(given.size()).zip(bytes.chunks_mut(dtype.size()));
                pairs.try_for_each(|(from, to)| dtype.write(given.read(from), to)).or_raise()?;
            }
        }
    }
    Ok(Datum::Numbers(bytes.into()))
}

fn instance<'py>(
    schema: &zerolane::Schema,
    class: &Bound<'py, PyAny>,
    datum: &Datum<'_>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = class.py();
    let member = |(index, (field, value)): (usize, (&Field, &Datum<'_>))| {
        let item = |item: &Datum<'_>| match (&field.kind, item) {
            (Kind::Struct(nested), _) => {
                instance(nested, &class.getattr(pyo3::intern!(py, "_NESTED"))?.get_item(index)?, item)
            }
            (_, Datum::Text(text)) => Ok(PyString::new(py, text).into_any()),
            _ => Ok(py.None().into_bound(py)),
        };
        use pyo3::IntoPyObjectExt;
        match (field.kind.dtype(), value, field.count) {
            (Some(dtype), Datum::Numbers(bytes), Count::One) => match dtype.read(bytes) {
                Number::Integer(bit) if dtype == DType::Bool => (bit == 1).into_bound_py_any(py),
                Number::Integer(value) => value.into_bound_py_any(py),
                Number::Float(value) => value.into_bound_py_any(py),
            },
            (Some(dtype), Datum::Numbers(bytes), _) => {
                static FROM_BUFFER: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
                FROM_BUFFER
                    .import(py, "numpy", "frombuffer")?
                    .call1((PyByteArray::new(py, bytes), crate::ndarrays::descriptor(py, dtype)?))
            }
            (.., Count::One) => item(value),
            _ => value.items().iter().map(item).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py),
        }
    };
    let members =
        schema.fields().iter().zip(datum.items()).enumerate().map(member).collect::<PyResult<Vec<_>>>()?;
    class.call1(PyTuple::new(py, members)?)
}
