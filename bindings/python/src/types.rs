//! The type that an endpoint is given.

use pyo3::prelude::*;
use zerolane::MessageType;

use crate::codec::Codec;
use crate::errors::usage;
use crate::structs::Schema;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    RawData,
    Tensor,
    CameraFrame,
    PointCloud,
    OccupancyGrid,
    ObjectArray,
    AudioFrame,
    /// A `zl.Plain` of that size.
    Plain(usize),
    Struct,
}

#[derive(Clone)]
pub struct Type {
    pub kind: Kind,
    pub message_type: MessageType,
    /// For a struct.
    pub codec: Option<&'static Codec>,
}

impl Type {
    /// Takes one of `zerolane/_types.py`'s classes, a `Plain`, or a class of `zerolane.msg`.
    pub fn of(class: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Some(schema) = class.getattr_opt("SCHEMA")? {
            return Ok(Self {
                kind: Kind::Struct,
                message_type: schema.cast::<Schema>()?.get().0.clone().into(),
                codec: Some(Codec::of(schema.cast()?)?),
            });
        }
        let name = class.getattr_opt("TYPE_NAME")?.map(|name| name.to_string()).unwrap_or_default();
        let kind = match name.as_str() {
            "RawData" => Kind::RawData,
            "Tensor" => Kind::Tensor,
            "CameraFrame" => Kind::CameraFrame,
            "PointCloud" => Kind::PointCloud,
            "OccupancyGrid" => Kind::OccupancyGrid,
            "ObjectArray" => Kind::ObjectArray,
            "AudioFrame" => Kind::AudioFrame,
            _ if name.starts_with("Plain<") => {
                Kind::Plain(class.getattr("dtype")?.getattr("itemsize")?.extract()?)
            }
            _ => {
                return Err(usage!(
                    "{class:?} is not a type such as zerolane.Tensor, zerolane.CameraFrame or zerolane.RawData"
                ));
            }
        };
        Ok(Self { kind, message_type: name.as_str().into(), codec: None })
    }

    #[inline]
    pub fn name(&self) -> &str {
        self.message_type.name()
    }

    /// The arguments of `loan` and `publish`, beside those that every type has.
    pub fn arguments(&self) -> &'static str {
        match self.kind {
            Kind::RawData | Kind::Struct => "size (only loan)",
            Kind::Tensor => "shape, dtype, strides (only loan), name, model_id, layout, scale, zero_point",
            Kind::CameraFrame => {
                "width, height, format, size, planes, row_alignment (the last three only loan), channel, frequency, color, picture_type"
            }
            Kind::PointCloud => {
                "shape or capacity, and dtype (only loan), voxel (only publish), extent, columns, dense"
            }
            Kind::OccupancyGrid => {
                "width, height, dtype (only loan), resolution, origin, default_value, free_threshold, occupied_threshold, map_id"
            }
            Kind::ObjectArray => "count (only loan), source_id, channel",
            Kind::AudioFrame => "samples, channels, size (only loan), rate, format, planar, codec, language",
            Kind::Plain(_) => "count (only loan)",
        }
    }
}
