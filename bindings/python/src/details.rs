//! The attributes that only some types of message have.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use zerolane::AnyMessage;

macro_rules! details {
    ($($variant:ident($it:ident) { $($name:ident: $value:expr,)* })*) => {
        pub fn detail<'py>(py: Python<'py>, message: &AnyMessage, name: &str) -> PyResult<Bound<'py, PyAny>> {
            match (message, name) {
                $($((AnyMessage::$variant($it), stringify!($name)) => $value.into_bound_py_any(py),)*)*
                _ => Err(PyAttributeError::new_err(format!("a {} has no {name}", message.kind()))),
            }
        }

        /// Makes each a property. A `__getattr__` would slow every call of a method.
        pub fn add_properties(class: &Bound<'_, PyType>) -> PyResult<()> {
            let py = class.py();
            let (property, caller) = (py.import("builtins")?.getattr("property")?, py.import("operator")?.getattr("methodcaller")?);
            for name in [$($(stringify!($name),)*)*] {
                class.setattr(name, property.call1((caller.call1(("_detail", name))?, py.None(), py.None(), "See docs/messages.md."))?)?;
            }
            Ok(())
        }
    };
}

details! {
    Tensor(tensor) {
        name: tensor.name(),
        model_id: tensor.model_id(),
        layout: tensor.layout(),
        scale: tensor.quantization().map(|steps| steps.scale),
        zero_point: tensor.quantization().map(|steps| steps.zero_point),
    }
    CameraFrame(frame) {
        width: frame.width(),
        height: frame.height(),
        format: frame.format().name(),
        planes: frame.planes().iter().map(|plane| (plane.offset, plane.pitch)).collect::<Vec<_>>(),
        channel: frame.channel(),
        frequency: frame.frequency(),
        color: frame.color().name(),
        picture_type: frame.picture_type().name(),
    }
    PointCloud(cloud) {
        width: cloud.width(),
        height: cloud.height(),
        count: cloud.count(),
        columns: cloud.is_in_columns(),
        dense: cloud.is_dense(),
        extent: cloud.bounds().map(|extent| (extent.min, extent.max)),
        dropped: cloud.dropped(),
    }
    OccupancyGrid(grid) {
        width: grid.width,
        height: grid.height,
        resolution: grid.resolution,
        origin: (grid.origin[0], grid.origin[1], grid.yaw()),
        default_value: grid.default_value,
        free_threshold: grid.free_threshold,
        occupied_threshold: grid.occupied_threshold,
        map_id: grid.map_id.as_str(),
    }
    ObjectArray(list) {
        count: list.count(),
        source_id: list.source_id(),
        channel: list.channel(),
    }
    AudioFrame(sound) {
        format: sound.format.name(),
        rate: sound.rate,
        channels: sound.channels,
        samples: sound.samples,
        planar: sound.planar,
        codec: sound.codec.as_str(),
        language: sound.language.as_str(),
    }
    Records(records) {
        count: records.count,
    }
}
