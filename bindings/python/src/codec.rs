//! Between a ROS 2 type's CDR and the instances of its dataclass.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString};
use pyo3::{IntoPyObjectExt, ffi, intern};
use zerolane::{Count, DType, Datum, Field, Kind, MessageType, Number};

use crate::errors::{OrRaise, usage};
use crate::ndarrays;
use crate::source::Source;
use crate::structs::Schema;

/// There is one for each class of `zerolane.msg`, and like those it is never freed.
pub struct Codec {
    pub schema: Arc<zerolane::Schema>,
    class: Py<PyAny>,
    /// Each field's interned name, and the codec of its struct.
    fields: Vec<(Py<PyString>, Option<&'static Codec>)>,
}

impl Codec {
    pub fn of(schema: &Bound<'_, Schema>) -> PyResult<&'static Self> {
        static CLASS_OF: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, Schema(fields, known)) = (schema.py(), schema.get());
        let make = || {
            let class = CLASS_OF.import(py, "zerolane.msg", "_class_of")?.call1((schema,))?;
            let own = class.getattr(intern!(py, "SCHEMA"))?;
            if !own.is(schema) {
                return Self::of(own.cast()?);
            }
            let field = |field: &Field| {
                let nested = match &field.kind {
                    Kind::Struct(nested) => Some(Self::of(&Bound::new(py, Schema::from(nested.clone()))?)?),
                    _ => None,
                };
                Ok((PyString::intern(py, &field.name).unbind(), nested))
            };
            let (schema, fields) =
                (fields.clone(), fields.fields().iter().map(field).collect::<PyResult<_>>()?);
            Ok(&*Box::leak(Box::new(Self { schema, class: class.unbind(), fields })))
        };
        known.get_or_try_init(py, make).copied()
    }

    pub fn named(py: Python<'_>, message_type: &MessageType) -> PyResult<&'static Self> {
        Self::of(&Bound::new(py, Schema::from(message_type.schema().or_raise()?.clone()))?)
    }

    /// The CDR of any object that has the fields as attributes.
    pub fn encode(&self, value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
        self.schema.encode(&self.datum(value)?).or_raise()
    }

    pub fn decode<'py>(&self, py: Python<'py>, cdr: &[u8]) -> PyResult<Bound<'py, PyAny>> {
        self.instance(py, &self.schema.decode(cdr).or_raise()?)
    }

    fn datum(&self, value: &Bound<'_, PyAny>) -> PyResult<Datum<'static>> {
        let mut members = Vec::with_capacity(self.fields.len());
        for (field, (name, nested)) in self.schema.fields().iter().zip(&self.fields) {
            let converted = value.getattr(name).and_then(|value| member(field, *nested, &value));
            let blame =
                |cause: PyErr| usage!("{}.{}: {}", self.schema.name(), field.name, cause.value(value.py()));
            members.push(converted.map_err(blame)?);
        }
        Ok(Datum::List(members))
    }

    /// It goes around the class's `__init__` and `__setattr__`, which would take most of the time.
    fn instance<'py>(&self, py: Python<'py>, datum: &Datum<'_>) -> PyResult<Bound<'py, PyAny>> {
        let class = self.class.bind(py);
        let instance = class.call_method1(intern!(py, "__new__"), (class,))?;
        for ((field, (name, nested)), value) in
            self.schema.fields().iter().zip(&self.fields).zip(datum.items())
        {
            let value = attribute(py, field, *nested, value)?;
            // SAFETY: all three are live objects, and we hold the GIL.
            if unsafe { ffi::PyObject_GenericSetAttr(instance.as_ptr(), name.as_ptr(), value.as_ptr()) } != 0
            {
                return Err(PyErr::fetch(py));
            }
        }
        Ok(instance)
    }
}

fn member(field: &Field, nested: Option<&Codec>, value: &Bound<'_, PyAny>) -> PyResult<Datum<'static>> {
    let item = |item: &Bound<'_, PyAny>| match nested {
        Some(codec) => codec.datum(item),
        None => Ok(Datum::Text(item.extract::<String>()?.into())),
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

fn attribute<'py>(
    py: Python<'py>,
    field: &Field,
    nested: Option<&Codec>,
    value: &Datum<'_>,
) -> PyResult<Bound<'py, PyAny>> {
    let item = |item: &Datum<'_>| match (nested, item) {
        (Some(codec), _) => codec.instance(py, item),
        (_, Datum::Text(text)) => Ok(PyString::new(py, text).into_any()),
        _ => Ok(py.None().into_bound(py)),
    };
    match (field.kind.dtype(), value, field.count) {
        (Some(dtype), Datum::Numbers(bytes), Count::One) => match dtype.read(bytes) {
            Number::Integer(bit) if dtype == DType::Bool => (bit == 1).into_bound_py_any(py),
            Number::Integer(value) => value.into_bound_py_any(py),
            Number::Float(value) => value.into_bound_py_any(py),
        },
        (Some(dtype), Datum::Numbers(bytes), _) => ndarrays::copied(py, dtype, bytes),
        (.., Count::One) => item(value),
        _ => value.items().iter().map(item).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py),
    }
}
