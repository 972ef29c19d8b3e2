//! The arguments that describe clouds, grids, object lists and sound.

use pyo3::prelude::*;
use zerolane::{
    AnyMessage, AudioFormat, AudioFrame, DType, Extent, ObjectArray, OccupancyGrid, PointCloud, PointSchema,
    Tensor, Text,
};

use crate::errors::{OrRaise, usage};
use crate::fields::{Fields, dtype, field, leading, named, number, shape, text};
use crate::records;

fn side(size: usize) -> PyResult<u32> {
    size.try_into().map_err(|_| usage!("{size} is more than 32 bits count"))
}

/// A reach around the origin, or the least and the greatest x, y and z.
fn extent(value: &Bound<'_, PyAny>) -> PyResult<Extent> {
    value
        .extract()
        .map(Extent::around_origin)
        .or_else(|_: PyErr| value.extract().map(|[min, max]: [[f64; 3]; 2]| Extent { min, max }))
}

fn short<const N: usize>(value: &Bound<'_, PyAny>) -> PyResult<Text<N>> {
    Text::new(&text(value)?).or_raise()
}

pub fn cloud_of(schema: PointSchema, shape: &[usize]) -> PyResult<PointCloud> {
    match *shape {
        [count] => Ok(PointCloud::new(schema, side(count)?)),
        [height, width] => Ok(PointCloud::organized(schema, side(width)?, side(height)?)),
        _ => Err(usage!("a cloud has the shape (points,) or (height, width), not {shape:?}")),
    }
}

impl Fields<'_, '_> {
    pub fn cloud_loan(&self) -> PyResult<PointCloud> {
        let shape = leading!(self, "shape", shape);
        let schema = leading!(self, "dtype", records::schema_of)
            .map_or_else(|| PointSchema::xyz(DType::F32, &[]).or_raise(), Ok)?;
        self.label_cloud(match (shape, field!(self, "capacity")) {
            (Some(shape), None) => cloud_of(schema, &shape)?,
            (None, Some(capacity)) => PointCloud::with_capacity(schema, capacity),
            _ => return Err(self.missing("PointCloud", "either shape or capacity")),
        })
    }

    pub fn label_cloud(&self, mut cloud: PointCloud) -> PyResult<PointCloud> {
        if let Some(extent) = field!(self, "extent", extent) {
            cloud = cloud.quantized(extent).or_raise()?;
        }
        if field!(self, "columns").unwrap_or(false) {
            cloud = cloud.in_columns();
        }
        Ok(cloud.with_dense(field!(self, "dense").unwrap_or(false)))
    }

    /// Of `cells`, or else of the size that the arguments give.
    pub fn grid(&self, cells: Option<&Tensor>) -> PyResult<OccupancyGrid> {
        let missing = |name| self.missing("OccupancyGrid", name);
        let (width, height) = match cells.map(Tensor::shape) {
            Some(&[height, width]) => (side(width)?, side(height)?),
            Some(other) => return Err(usage!("a grid has the shape (height, width), not {other:?}")),
            None => (
                leading!(self, "width", number).ok_or_else(|| missing("width"))?,
                leading!(self, "height", number).ok_or_else(|| missing("height"))?,
            ),
        };
        let resolution = leading!(self, "resolution", number).ok_or_else(|| missing("resolution"))?;
        let dtype = match cells {
            Some(cells) => cells.dtype(),
            None => leading!(self, "dtype", dtype).unwrap_or(DType::I8),
        };
        let [x, y, yaw] = field!(self, "origin").unwrap_or([0.0; 3]);
        let usual = OccupancyGrid::new(width, height, dtype, resolution).with_origin(x, y, yaw);
        Ok(OccupancyGrid {
            default_value: field!(self, "default_value").unwrap_or(usual.default_value),
            free_threshold: field!(self, "free_threshold").unwrap_or(usual.free_threshold),
            occupied_threshold: field!(self, "occupied_threshold").unwrap_or(usual.occupied_threshold),
            map_id: field!(self, "map_id", short).unwrap_or_default(),
            ..usual
        })
    }

    pub fn objects(&self, count: usize) -> PyResult<ObjectArray> {
        let list = ObjectArray::new(side(count)?).with_channel(field!(self, "channel").unwrap_or(0));
        list.with_source_id(&field!(self, "source_id", text).unwrap_or_default()).or_raise()
    }

    /// Of `pcm`, or else of the size that the arguments give.
    pub fn sound(&self, pcm: Option<&Tensor>) -> PyResult<AnyMessage> {
        let (missing, planar) =
            (|name| self.missing("AudioFrame", name), field!(self, "planar").unwrap_or(false));
        let plain = |dtype| AudioFormat::ALL.iter().copied().find(|format| format.dtype() == dtype);
        let (samples, channels) = (leading!(self, "samples", number), leading!(self, "channels", number));
        let rate = leading!(self, "rate", number).ok_or_else(|| missing("rate"))?;
        let format = leading!(self, "format", named).or(plain(pcm.map_or(DType::I16, Tensor::dtype)));
        let format: AudioFormat = format.ok_or_else(|| usage!("sound is uint8, int16, int32 or float32"))?;
        let compressed = format.sample_size().is_none();
        let (samples, channels) = match pcm.filter(|_| !compressed).map(Tensor::shape) {
            Some(&[samples]) => (side(samples)?, 1),
            Some(&[channels, samples, ..]) if planar => (side(samples)?, side(channels)?),
            Some(&[samples, channels, ..]) => (side(samples)?, side(channels)?),
            _ => (
                samples.or(compressed.then_some(0)).ok_or_else(|| missing("samples"))?,
                channels.unwrap_or(1),
            ),
        };
        let mut sound = AudioFrame::new(format, rate, channels, samples);
        (sound.planar, sound.codec) = (planar, field!(self, "codec", short).unwrap_or_default());
        sound.language = field!(self, "language", short).unwrap_or_default();
        if compressed {
            sound.compressed_len =
                pcm.map(Tensor::element_count).or(field!(self, "size")).ok_or_else(|| missing("size"))?;
        }
        let described = sound.tensor().or_raise()?;
        match pcm.filter(|pcm| {
            (pcm.dtype(), pcm.element_count()) != (described.dtype(), described.element_count())
        }) {
            Some(pcm) => Err(usage!(
                "{format} takes {} {:?}, and not {} {:?}",
                described.dtype(),
                described.shape(),
                pcm.dtype(),
                pcm.shape()
            )),
            None => Ok(sound.into()),
        }
    }
}
