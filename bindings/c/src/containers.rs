//! Clouds, grids, object lists and sound as plain structs.

use std::ffi::c_char;

use bytemuck::Zeroable;
use zerolane::{
    AudioFrame, Error, Extent, Object, ObjectArray, OccupancyGrid, PointCloud, PointField, PointSchema,
    Result, Text,
};

use crate::message::{fill, zl_message};
use crate::status::{guard, zl_status};
use crate::values::{field, given, items, output, read_field, text};

/// One field of a point.
#[repr(C)]
pub struct zl_point_field {
    pub name: [c_char; 64],
    /// Such as "float32".
    pub dtype: [c_char; 16],
    /// Bytes from the start of the point.
    pub offset: u32,
    pub count: u32,
}

/// Points with named fields.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_cloud {
    /// Stands for the fields of a point, within this process. zl_cloud_field gives them.
    pub schema: u32,
    /// Of the schema. They are not yours to set.
    pub field_count: usize,
    pub step: usize,
    pub width: u32,
    /// 1 unless the cloud is organised.
    pub height: u32,
    /// How many points a loan has room for, if that is more than it has.
    pub capacity: u32,
    /// Bytes after each row.
    pub row_padding: u32,
    /// Each field is one array. zl_cloud_field says where.
    pub columns: bool,
    /// All coordinates are finite.
    pub dense: bool,
    /// x, y and z are int16 from min to max. Setting it also closes the gaps between fields.
    pub quantized: bool,
    pub min: [f64; 3],
    pub max: [f64; 3],
    /// How many points lay outside that box.
    pub dropped: u32,
}

/// A map of square cells, row by row.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_grid {
    pub width: u32,
    pub height: u32,
    /// "int8", "uint8", "uint16" or "float32".
    pub dtype: [c_char; 16],
    /// A cell's side in metres.
    pub resolution: f64,
    /// Where the outer corner of cell (0, 0) lies.
    pub origin: [f64; 3],
    /// A quaternion x, y, z, w.
    pub orientation: [f64; 4],
    pub default_value: f32,
    pub free_threshold: f32,
    pub occupied_threshold: f32,
    /// In Unix nanoseconds.
    pub load_time: i64,
    pub map_id: [c_char; 65],
}

/// One element of an ObjectArray's payload, in metres, seconds and radians.
#[repr(C)]
pub struct zl_object {
    pub position: [f64; 3],
    pub track_id: u64,
    pub size: [f32; 3],
    pub yaw: f32,
    pub velocity: [f32; 3],
    pub acceleration: [f32; 3],
    /// Of the position, row by row.
    pub covariance: [f32; 9],
    pub score: f32,
    pub class_id: u32,
    /// 0 unknown, 1 stationary, 2 moving, 3 stopped, 4 parked.
    pub motion: u16,
    /// 0 unknown, 1 lidar, 2 camera, 3 radar, 4 fusion, 5 ultrasonic.
    pub source: u16,
    /// Padded with zeros, so it has no NUL if it is full.
    pub label: [c_char; 40],
}

macro_rules! assert_same_layout {
    ($($name:ident),*) => {
        const _: () = assert!(size_of::<zl_object>() == size_of::<Object>()
            $(&& std::mem::offset_of!(zl_object, $name) == std::mem::offset_of!(Object, $name))*);
    };
}
assert_same_layout!(
    position,
    track_id,
    size,
    yaw,
    velocity,
    acceleration,
    covariance,
    score,
    class_id,
    motion,
    source,
    label
);

/// A list of zl_object.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_objects {
    pub count: u32,
    pub channel: u32,
    pub source_id: [c_char; 33],
}

/// A stretch of sound.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_audio {
    /// "u8", "s16", "s24", "s32" or "f32", or "opus", "aac", "mp3" or "flac".
    pub format: [c_char; 8],
    pub rate: u32,
    pub channels: u32,
    /// For each channel.
    pub samples: u32,
    /// Otherwise the channels are interleaved.
    pub planar: bool,
    pub codec: [c_char; 33],
    pub language: [c_char; 17],
}

impl zl_cloud {
    pub(crate) fn of(cloud: &PointCloud) -> Self {
        let (schema, Extent { min, max }) = (cloud.schema(), cloud.bounds().unwrap_or(Extent::zeroed()));
        Self {
            schema: schema.id(),
            field_count: schema.fields().len(),
            step: schema.step(),
            width: cloud.width(),
            height: cloud.height(),
            capacity: cloud.column_len().unwrap_or(cloud.capacity() as u32),
            row_padding: cloud.row_padding(),
            columns: cloud.is_in_columns(),
            dense: cloud.is_dense(),
            quantized: cloud.bounds().is_some(),
            min,
            max,
            dropped: cloud.dropped(),
        }
    }

    pub(crate) fn parse(&self) -> Result<PointCloud> {
        let schema = PointSchema::from_id(self.schema)?;
        let mut cloud = PointCloud::organized(schema, self.width, self.height).with_room_for(self.capacity);
        if self.quantized {
            let extent = Extent { min: self.min, max: self.max };
            cloud = cloud.with_extent(extent).or_else(|_| cloud.quantized(extent))?;
        }
        let cloud =
            cloud.with_row_padding(self.row_padding).with_dense(self.dense).with_dropped(self.dropped);
        Ok(if self.columns { cloud.in_columns() } else { cloud })
    }
}

impl zl_grid {
    pub(crate) fn of(grid: &OccupancyGrid) -> Self {
        let OccupancyGrid {
            width,
            height,
            dtype,
            default_value,
            free_threshold,
            occupied_threshold,
            resolution,
            origin,
            orientation,
            load_time,
            map_id,
        } = *grid;
        let (dtype, map_id) = (field(dtype.name()), field(map_id.as_str()));
        Self {
            width,
            height,
            dtype,
            resolution,
            origin,
            orientation,
            default_value,
            free_threshold,
            occupied_threshold,
            load_time,
            map_id,
        }
    }

    pub(crate) fn parse(&self) -> Result<OccupancyGrid> {
        let Self {
            width,
            height,
            resolution,
            origin,
            orientation,
            default_value,
            free_threshold,
            occupied_threshold,
            load_time,
            ..
        } = *self;
        let (dtype, map_id) =
            (read_field(&self.dtype, "dtype")?.parse()?, Text::new(read_field(&self.map_id, "map_id")?)?);
        Ok(OccupancyGrid {
            width,
            height,
            dtype,
            default_value,
            free_threshold,
            occupied_threshold,
            resolution,
            origin,
            orientation,
            load_time,
            map_id,
        })
    }
}

impl zl_objects {
    pub(crate) fn of(list: &ObjectArray) -> Self {
        Self { count: list.count() as u32, channel: list.channel(), source_id: field(list.source_id()) }
    }

    pub(crate) fn parse(&self) -> Result<ObjectArray> {
        ObjectArray::new(self.count)
            .with_channel(self.channel)
            .with_source_id(read_field(&self.source_id, "source_id")?)
    }
}

impl zl_audio {
    pub(crate) fn of(
        &AudioFrame { format, planar, rate, channels, samples, codec, language, .. }: &AudioFrame,
    ) -> Self {
        Self {
            format: field(format.name()),
            rate,
            channels,
            samples,
            planar,
            codec: field(codec.as_str()),
            language: field(language.as_str()),
        }
    }

    pub(crate) fn parse(&self, size: usize) -> Result<AudioFrame> {
        let mut sound = AudioFrame::new(
            read_field(&self.format, "format")?.parse()?,
            self.rate,
            self.channels,
            self.samples,
        );
        (sound.planar, sound.compressed_len) = (self.planar, sound.format.sample_size().map_or(size, |_| 0));
        sound.codec = Text::new(read_field(&self.codec, "codec")?)?;
        sound.language = Text::new(read_field(&self.language, "language")?)?;
        Ok(sound)
    }
}

/// Describes `count` points of `step` bytes, in no order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_cloud(
    fields: *const zl_point_field,
    field_count: usize,
    step: u32,
    count: u32,
    message: *mut zl_message,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says, and `fields` has `field_count` of them.
    guard(|| unsafe {
        let parse = |&zl_point_field { ref name, ref dtype, offset, count }| {
            Ok(PointField {
                name: read_field(name, "name")?.into(),
                dtype: read_field(dtype, "dtype")?.parse()?,
                offset,
                count,
            })
        };
        let fields = items(fields, field_count, "fields")?.iter().map(parse).collect::<Result<Vec<_>>>()?;
        fill(message, PointCloud::new(PointSchema::with_offsets(&fields, step)?, count).into())
    })
}

/// Gives field number `index` as it is stored, where it starts in the payload, and the bytes from one point's to the next's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_cloud_field(
    cloud: *const zl_cloud,
    index: usize,
    found: *mut zl_point_field,
    start: *mut usize,
    stride: *mut usize,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        let cloud = given(cloud.as_ref(), "cloud")?.parse()?;
        let known @ &PointField { ref name, dtype, offset, count } = cloud
            .schema()
            .fields()
            .get(index)
            .ok_or_else(|| Error::Invalid(format!("a point has no field {index}")))?;
        output(found, "found")?.write(zl_point_field {
            name: field(name),
            dtype: field(dtype.name()),
            offset,
            count,
        });
        output(start, "start")?.write(cloud.locate(known, 0).0);
        output(stride, "stride")?.write(cloud.locate(known, 0).1);
        Ok(())
    })
}

/// Describes a map whose cell (0, 0) has its outer corner at (x, y), turned anticlockwise by `yaw` radians.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_grid(
    width: u32,
    height: u32,
    dtype: *const c_char,
    resolution: f64,
    x: f64,
    y: f64,
    yaw: f64,
    message: *mut zl_message,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        fill(
            message,
            OccupancyGrid::new(width, height, text(dtype, "dtype")?.parse()?, resolution)
                .with_origin(x, y, yaw)
                .into(),
        )
    })
}

/// Gives the index, `row * width + column`, of the cell that a point of the world lies in, or -1 beyond the map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_grid_world_to_cell(
    grid: *const zl_grid,
    x: f64,
    y: f64,
    index: *mut i64,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        let grid = given(grid.as_ref(), "grid")?.parse()?;
        let cell = grid
            .world_to_cell(x, y)
            .map(|(column, row)| u64::from(row) * u64::from(grid.width) + u64::from(column));
        output(index, "index")?.write(cell.map_or(-1, |cell| cell as i64));
        Ok(())
    })
}

/// Gives the centre of a cell in the world.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_grid_cell_to_world(
    grid: *const zl_grid,
    column: u32,
    row: u32,
    x: *mut f64,
    y: *mut f64,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        let centre = given(grid.as_ref(), "grid")?.parse()?.cell_to_world(column, row);
        output(x, "x")?.write(centre.0);
        output(y, "y")?.write(centre.1);
        Ok(())
    })
}

/// Describes `count` objects. If fewer are written, lower the count and pass the message to zl_loan_set_message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_objects(count: u32, message: *mut zl_message) -> zl_status {
    // SAFETY: the pointer is NULL or what its type says.
    guard(|| unsafe { fill(message, ObjectArray::new(count).into()) })
}

/// Describes interleaved sound. For a compressed format, set `size` to the capacity afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_audio(
    format: *const c_char,
    rate: u32,
    channels: u32,
    samples: u32,
    message: *mut zl_message,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        fill(message, AudioFrame::new(text(format, "format")?.parse()?, rate, channels, samples).into())
    })
}
