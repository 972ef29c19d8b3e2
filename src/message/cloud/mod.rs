//! Point clouds: their description here, single points in `points`, and whole clouds in `bulk`.

mod bulk;
mod points;
mod schema;
mod voxels;

use bytemuck::{Pod, Zeroable};

pub use self::schema::{PointField, PointSchema};
use super::{DType, Message, MessageType, Tensor, limited, read_fields};
use crate::error::{Result, invalid};

const _: () = assert!(size_of::<Shape>() + schema::MAX_ENCODED <= super::MAX_DESCRIPTION);

/// A box in metres, within which coordinates are quantised.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    /// The least x, y and z.
    pub min: [f64; 3],
    /// The greatest.
    pub max: [f64; 3],
}

impl Extent {
    /// The cube from `-reach` to `reach`.
    pub fn around_origin(reach: f64) -> Self {
        Self { min: [-reach; 3], max: [reach; 3] }
    }

    /// Along that axis, a stored `int16` means `centre + stored * step`. This returns the centre and the step.
    pub fn grid(&self, axis: usize) -> (f64, f64) {
        ((self.min[axis] + self.max[axis]) / 2.0, (self.max[axis] - self.min[axis]) / 65_534.0)
    }

    fn contains(&self, xyz: [f64; 3]) -> bool {
        (0..3)
            .fold(true, |inside, axis| inside & (self.min[axis] <= xyz[axis]) & (xyz[axis] <= self.max[axis]))
    }
}

/// Points with named, typed fields. Any ROS `PointCloud2` can be described as it lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PointCloud {
    shape: Shape,
    schema: PointSchema,
    capacity: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Shape {
    width: u32,
    height: u32,
    /// Bytes after each row.
    row_padding: u32,
    /// With `COLUMNS`, the points that each column has room for. A field's column starts at that times its offset.
    column_len: u32,
    flags: u32,
    dropped: u32,
    extent: Extent,
}

const COLUMNS: u32 = 1;
const DENSE: u32 = 2;
const QUANTIZED: u32 = 4;

impl PointCloud {
    /// The name of the type.
    pub const NAME: &str = "PointCloud";

    /// `count` points in no order, to be written by index or as a whole.
    pub fn new(schema: PointSchema, count: u32) -> Self {
        Self::organized(schema, count, 1)
    }

    /// `height` rows of `width` points, as a depth camera or a spinning lidar gives them.
    pub fn organized(schema: PointSchema, width: u32, height: u32) -> Self {
        Self {
            shape: Shape { width, height, ..Shape::zeroed() },
            schema,
            capacity: width.saturating_mul(height),
        }
    }

    /// No points yet, and room to push `capacity`.
    pub fn with_capacity(schema: PointSchema, capacity: u32) -> Self {
        Self { capacity, ..Self::new(schema, 0) }
    }

    /// Raises the capacity. Call it ahead of [`in_columns`](Self::in_columns).
    pub fn with_room_for(self, capacity: u32) -> Self {
        Self { capacity: capacity.max(self.capacity), ..self }
    }

    /// Stores each field as one array, aligned to 16 bytes, instead of each point as one record.
    pub fn in_columns(mut self) -> Self {
        self.shape.column_len = self.capacity.checked_next_multiple_of(16).unwrap_or(u32::MAX);
        self.shape.flags |= COLUMNS;
        self
    }

    /// Stores x, y and z as `int16` within `extent`, and closes the gaps between fields. Writing a point outside it
    /// drops the point and counts it, and reading gives floats.
    pub fn quantized(self, extent: Extent) -> Result<Self> {
        Self { schema: self.schema.with_coordinates(DType::I16)?, ..self }.with_extent(extent)
    }

    /// Says that the schema's `int16` coordinates are quantised within `extent`.
    pub fn with_extent(mut self, extent: Extent) -> Result<Self> {
        (self.shape.extent, self.shape.flags) = (extent, self.shape.flags | QUANTIZED);
        self.check_quantization().map(|()| self)
    }

    /// Leaves that many bytes after each row.
    pub fn with_row_padding(mut self, bytes: u32) -> Self {
        self.shape.row_padding = bytes;
        self
    }

    /// States whether all coordinates are finite, as ROS's `is_dense` does.
    pub fn with_dense(mut self, dense: bool) -> Self {
        self.shape.flags = self.shape.flags & !DENSE | if dense { DENSE } else { 0 };
        self
    }

    /// States how many points were left out.
    pub fn with_dropped(mut self, dropped: u32) -> Self {
        self.shape.dropped = dropped;
        self
    }

    /// The first `count` points, in no order: for when a kernel has written fewer than were lent.
    pub fn truncated(self, count: u32) -> Result<Self> {
        if count as usize > self.count() || (self.shape.row_padding > 0 && self.shape.height > 1) {
            return Err(invalid!("{self} cannot be cut to {count}: it has fewer, or padded rows"));
        }
        Ok(self.unorganized(count))
    }

    fn unorganized(self, width: u32) -> Self {
        Self { shape: Shape { width, height: 1, row_padding: 0, ..self.shape }, ..self }
    }

    /// The fields of a point, as they are stored.
    pub fn schema(&self) -> PointSchema {
        self.schema
    }

    /// Points in a row.
    pub fn width(&self) -> u32 {
        self.shape.width
    }

    /// Rows; 1 unless it is organised.
    pub fn height(&self) -> u32 {
        self.shape.height
    }

    /// How many points it has.
    #[inline]
    pub fn count(&self) -> usize {
        self.shape.width as usize * self.shape.height as usize
    }

    /// How many it can have.
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// The bytes after each row.
    pub fn row_padding(&self) -> u32 {
        self.shape.row_padding
    }

    /// Whether each field is one array.
    #[inline]
    pub fn is_in_columns(&self) -> bool {
        self.shape.flags & COLUMNS != 0
    }

    /// How many points each column has room for, if it is in columns.
    pub fn column_len(&self) -> Option<u32> {
        self.is_in_columns().then_some(self.shape.column_len)
    }

    /// Whether its publisher has stated that all coordinates are finite.
    pub fn is_dense(&self) -> bool {
        self.shape.flags & DENSE != 0
    }

    /// The box that it is quantised within, if it is.
    #[inline]
    pub fn bounds(&self) -> Option<Extent> {
        (self.shape.flags & QUANTIZED != 0).then_some(self.shape.extent)
    }

    /// How many points were dropped for lying outside that box.
    pub fn dropped(&self) -> u32 {
        self.shape.dropped
    }

    /// Where a field of point `index` lies in the payload, and the bytes to the same field of the row's next point.
    #[inline]
    pub fn locate(&self, field: &PointField, index: usize) -> (usize, usize) {
        if self.is_in_columns() {
            return (
                field.offset as usize * self.shape.column_len as usize + index * field.size(),
                field.size(),
            );
        }
        (self.record(index) + field.offset as usize, self.schema.step())
    }

    #[inline]
    fn record(&self, index: usize) -> usize {
        let padding = match self.shape.row_padding {
            0 => 0,
            padding => index / self.shape.width.max(1) as usize * padding as usize,
        };
        index * self.schema.step() + padding
    }

    /// One field as a tensor over the same payload: (points) or (rows, points), and then its count unless that is 1.
    /// A field that is not aligned is refused.
    pub fn field_tensor(&self, field: &PointField) -> Result<Tensor> {
        let (size, (start, stride)) = (field.dtype.size(), self.locate(field, 0));
        let row = self.locate(field, self.shape.width as usize).0 - start;
        if !(start | stride | row).is_multiple_of(size) {
            return Err(invalid!(
                "the field {:?} is not aligned to its type; take the points as a whole",
                field.name
            ));
        }
        let shape = [self.shape.height as usize, self.shape.width as usize, field.count as usize];
        let (strides, axes) =
            ([row / size, stride / size, 1].map(|step| step as isize), self.axes(field.count > 1));
        Tensor::strided(
            &shape[axes.clone()],
            &strides[axes],
            if self.count() == 0 { 0 } else { start / size },
            field.dtype,
        )
    }

    /// The points' bytes as a tensor over the same payload: (points, step) or (rows, points, step).
    pub fn tensor(&self) -> Result<Tensor> {
        if self.is_in_columns() {
            return Err(invalid!(
                "a cloud in columns is not one array; take its fields one by one, or a copy"
            ));
        }
        let (width, step, axes) = (self.shape.width as usize, self.schema.step(), self.axes(true));
        let strides = [self.record(width) as isize, step as isize, 1];
        Tensor::strided(
            &[self.shape.height as usize, width, step][axes.clone()],
            &strides[axes],
            0,
            DType::U8,
        )
    }

    fn axes(&self, with_last: bool) -> std::ops::Range<usize> {
        usize::from(self.shape.height == 1)..2 + usize::from(with_last)
    }

    fn check_quantization(&self) -> Result<()> {
        let Some(extent) = self.bounds() else { return Ok(()) };
        if !(0..3)
            .map(|axis| extent.grid(axis))
            .all(|(centre, step)| centre.is_finite() && step.is_normal() && step > 0.0)
        {
            return Err(invalid!(
                "an extent has to be finite, with its minimum below its maximum, not {extent:?}"
            ));
        }
        match self.schema.coordinates()?.iter().all(|field| field.dtype == DType::I16) {
            true => Ok(()),
            false => Err(invalid!("quantised coordinates have to be int16")),
        }
    }
}

impl Message for PointCloud {
    fn declared_type() -> Option<MessageType> {
        Some(Self::NAME.into())
    }

    #[inline]
    fn encode(&self) -> [&[u8]; 2] {
        [bytemuck::bytes_of(&self.shape), self.schema.encoded()]
    }

    fn decode(type_name: &str, bytes: &[u8], _: usize) -> Result<Self> {
        let (shape, schema) = bytes.split_at(size_of::<Shape>().min(bytes.len()));
        let shape: Shape = read_fields(type_name, shape)?;
        let cloud =
            Self { shape, ..Self::organized(PointSchema::decode(schema)?, shape.width, shape.height) };
        if shape.flags > COLUMNS | DENSE | QUANTIZED {
            return Err(invalid!("a cloud with the unknown flags {:#x}", shape.flags));
        }
        cloud.check_quantization().map(|()| cloud)
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        let (Shape { height, row_padding, column_len, .. }, step) = (self.shape, self.schema.step());
        if self.count() > self.capacity() || (step == 0 && self.count() > 0) {
            return Err(invalid!("{self} is more than 4,294,967,295 points, or its points have no bytes"));
        }
        if !self.is_in_columns() {
            let padding = height as usize * row_padding as usize;
            limited((self.capacity() * step).saturating_add(padding), Self::NAME)?;
            return Ok(self.count() * step + padding);
        }
        if row_padding > 0 || self.schema.overlaps() || column_len < self.capacity || column_len % 16 != 0 {
            return Err(invalid!(
                "columns need room for every point, and neither padded rows nor fields that overlap"
            ));
        }
        limited(column_len as usize * step, Self::NAME)
    }

    #[inline]
    fn room(&self, len: usize) -> usize {
        len.max(self.capacity() * self.schema.step())
    }
}

impl std::fmt::Display for PointCloud {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a cloud of {}x{} points", self.shape.width, self.shape.height)
    }
}
