//! NumPy's structured arrays, which are how points, objects and plain structs look.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use zerolane::{AnyMessage, DType, MessageType, Object, PointCloud, PointField, PointSchema, Tensor};

use crate::cell::GilCell;
use crate::containers::cloud_of;
use crate::errors::{OrRaise, usage};
use crate::fields::dtype;
use crate::source::Source;
use crate::types::{Kind, Type};

fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || py.import("zerolane._records").map(Bound::unbind))?.bind(py).getattr(name)
}

type Names = Vec<&'static str>;
type ObjectField = (&'static str, &'static str, usize, usize);

/// An object's fields and size, and the names of its motion states and sources.
#[pyfunction]
pub fn _object_fields() -> (Vec<ObjectField>, usize, Names, Names) {
    (
        Object::FIELDS.map(|(name, dtype, offset, count)| (name, dtype.name(), offset, count)).into(),
        size_of::<Object>(),
        zerolane::Motion::ALL.iter().map(|motion| motion.name()).collect(),
        zerolane::Sensor::ALL.iter().map(|source| source.name()).collect(),
    )
}

/// The dtype of a message's records, if it has any.
pub fn dtype_of<'py>(
    py: Python<'py>,
    message: &AnyMessage,
    named: Option<&MessageType>,
) -> PyResult<Option<Bound<'py, PyArrayDescr>>> {
    let found = match message {
        AnyMessage::PointCloud(cloud) => {
            let fields = cloud
                .schema()
                .fields()
                .iter()
                .map(|field| (&field.name, field.dtype.name(), field.offset, field.count));
            helper(py, "structured")?
                .call1((pyo3::types::PyTuple::new(py, fields)?, cloud.schema().step()))?
        }
        AnyMessage::ObjectArray(_) => helper(py, "OBJECT")?,
        AnyMessage::Records(_) => {
            helper(py, "plain_dtypes")?.call_method1("get", (named.map(MessageType::name),))?
        }
        _ => return Ok(None),
    };
    Ok(found.cast_into().ok())
}

/// The schema of a structured dtype, or of anything that NumPy makes one of.
pub fn schema_of(given: &Bound<'_, PyAny>) -> PyResult<PointSchema> {
    /// A dtype comes with its names, since those can be assigned to.
    type Known = (Py<PyArrayDescr>, Py<PyAny>, PointSchema);
    static LAST: GilCell<Option<Known>> = GilCell::new(None);
    let (py, described) = (given.py(), PyArrayDescr::new(given.py(), given)?);
    let names = described.getattr(intern!(py, "names"))?;
    if let Some((dtype, its_names, schema)) = &*LAST.borrow(py)
        && dtype.is(&described)
        && its_names.is(&names)
    {
        return Ok(*schema);
    }
    let schema = read_schema(&described)?;
    let _dropped_after_the_borrow = LAST.borrow(py).replace((described.unbind(), names.unbind(), schema));
    Ok(schema)
}

fn read_schema(described: &Bound<'_, PyArrayDescr>) -> PyResult<PointSchema> {
    let Some(names) = described.names() else {
        return PointSchema::xyz(dtype(described.as_any())?, &[]).or_raise();
    };
    let field = |name: String| {
        let (member, offset) = described.get_field(&name)?;
        let count = member.shape().iter().product::<usize>().try_into()?;
        Ok(PointField { dtype: dtype(member.base().as_any())?, name, offset: offset.try_into()?, count })
    };
    PointSchema::with_offsets(
        &names.into_iter().map(field).collect::<PyResult<Vec<_>>>()?,
        described.itemsize().try_into()?,
    )
    .or_raise()
}

fn as_bytes<'py>(records: &Bound<'py, PyAny>, dtype: &Bound<'py, PyAny>) -> PyResult<Source<'py>> {
    match records.cast_exact::<PyUntypedArray>() {
        Ok(array) if array.is_c_contiguous() && array.dtype().is(dtype) => Source::of_records(array),
        _ => Source::of_records(helper(records.py(), "as_records")?.call1((records, dtype))?.cast()?),
    }
}

/// An array of records of that type, as their bytes, and how many there are.
pub fn source<'py>(array: &Bound<'py, PyAny>, kind: &Type) -> PyResult<(Source<'py>, usize)> {
    let (py, name) = (array.py(), kind.name());
    let dtype = if kind.kind == Kind::ObjectArray {
        helper(py, "OBJECT")?
    } else {
        helper(py, "plain_dtypes")?.get_item(name)?
    };
    let source = as_bytes(array, &dtype)?;
    let count = source.layout.shape()[0];
    Ok((source, count))
}

/// A structured array, or floats whose last dimension is x, y, z and perhaps intensity, as a cloud.
pub fn points<'py>(array: &Bound<'py, PyAny>, stream: Option<usize>) -> PyResult<(Source<'py>, PointCloud)> {
    let described = array
        .getattr_opt(intern!(array.py(), "dtype"))?
        .filter(|given| given.cast::<PyArrayDescr>().is_ok_and(PyArrayDescrMethods::has_fields));
    if let Some(described) = described {
        let source = as_bytes(array, &described)?;
        return Ok((
            source,
            cloud_of(
                schema_of(&described)?,
                &array.getattr(intern!(array.py(), "shape"))?.extract::<Vec<_>>()?,
            )?,
        ));
    }
    let source = Source::of(array, stream)?;
    let layout: Tensor = source.layout;
    let schema = match (layout.dtype(), layout.shape().last()) {
        (dtype @ (DType::F32 | DType::F64), Some(3)) => PointSchema::xyz(dtype, &[]),
        (dtype @ (DType::F32 | DType::F64), Some(4)) => PointSchema::xyz(dtype, &[("intensity", dtype)]),
        _ => {
            return Err(usage!(
                "points are a structured array, or floats of shape (n, 3) or (n, 4), not {} {:?}",
                layout.dtype(),
                layout.shape()
            ));
        }
    };
    Ok((source, cloud_of(schema.or_raise()?, &layout.shape()[..layout.shape().len() - 1])?))
}
