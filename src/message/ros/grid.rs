//! `OccupancyGrid` as nav_msgs'.

use std::borrow::Cow;

use super::{Found, Parts, Stamp};
use crate::error::{Result, invalid};
use crate::message::msgs::builtin_interfaces::Time;
use crate::message::msgs::geometry_msgs::{Point, Pose, Quaternion};
use crate::message::msgs::nav_msgs::{self, MapMetaData};
use crate::message::{CdrReader, DType, OccupancyGrid, View};

/// ROS has it as a `float32`.
pub(super) fn resolution_fits(grid: &OccupancyGrid) -> bool {
    let narrow = grid.resolution as f32;
    grid.width == 0 || grid.height == 0 || narrow > 0.0 && narrow.is_finite()
}

pub(super) fn write<'a>(header: Stamp, view: &View<'a, OccupancyGrid>) -> Result<Parts<'a>> {
    if !resolution_fits(view) {
        return Err(invalid!(
            "ROS 2 has a grid's resolution as a float32, which {:e} is not",
            view.resolution
        ));
    }
    let percent = |cell: &[u8]| match view.dtype.read(cell).to_f64() as f32 {
        value if value == view.default_value || value.is_nan() => -1_i8 as u8,
        value => (value * 100.0 / OccupancyGrid::full_scale(view.dtype)).round().clamp(0.0, 100.0) as u8,
    };
    let cells = match view.dtype {
        DType::I8 => Cow::Borrowed(view.bytes()),
        dtype => view.bytes().chunks_exact(dtype.size()).map(percent).collect(),
    };
    let position = Point { x: view.origin[0], y: view.origin[1], z: view.origin[2] };
    let [x, y, z, w] = view.orientation;
    let info = MapMetaData {
        map_load_time: Time::from_nanos(view.load_time).unwrap_or_default(),
        resolution: view.resolution as f32,
        width: view.width,
        height: view.height,
        origin: Pose { position, orientation: Quaternion { x, y, z, w } },
    };
    Parts::around(&nav_msgs::OccupancyGrid { header, info, data: Vec::new() }, **view, cells)
}

pub(super) fn read(cdr: &[u8]) -> Found<'_> {
    let (nav_msgs::OccupancyGrid { header, info, data: _ }, cells) = CdrReader::around(cdr)?;
    let MapMetaData { map_load_time, resolution, width, height, origin: Pose { position, orientation } } =
        info;
    // By way of its digits, 0.05 stays 0.05.
    let resolution = resolution.to_string().parse().unwrap_or(f64::NAN);
    let grid = OccupancyGrid {
        origin: [position.x, position.y, position.z],
        orientation: [orientation.x, orientation.y, orientation.z, orientation.w],
        load_time: map_load_time.as_nanos(),
        ..OccupancyGrid::new(width, height, DType::I8, resolution)
    };
    Ok((header, grid.into(), cells.into()))
}
