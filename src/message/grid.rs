//! Occupancy grids and cost maps.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::msgs::geometry_msgs::Quaternion;
use super::{Container, DType, Editor, Element, Number, Tensor, Text, View};
use crate::error::{Result, invalid};

/// What a cell's value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    /// From 0 to the free threshold.
    Free,
    /// At the occupied threshold or above.
    Occupied,
    /// Between them, negative, or not a number.
    Unknown,
}

/// A map of square cells, row by row. As in REP-103, columns go along its x axis and rows along its y axis.
///
/// Set its fields after [`new`](Self::new). It is checked when it is loaned or received.
#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct OccupancyGrid {
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// `int8`, `uint8`, `uint16` or `float32`.
    pub dtype: DType,
    /// The value of a cell that nothing is known of, and of all beyond the map.
    pub default_value: f32,
    /// See [`Occupancy`].
    pub free_threshold: f32,
    /// See [`Occupancy`].
    pub occupied_threshold: f32,
    /// A cell's side in metres.
    pub resolution: f64,
    /// Where the outer corner of cell (0, 0) lies, in metres.
    pub origin: [f64; 3],
    /// The map's rotation as a quaternion x, y, z, w. [`with_origin`](Self::with_origin) sets it from a yaw.
    pub orientation: [f64; 4],
    /// When the map was loaded, in Unix nanoseconds.
    pub load_time: i64,
    /// Tells maps apart.
    pub map_id: Text<64>,
}

impl OccupancyGrid {
    /// A map at the origin. Occupied is 100 for `int8`, as in ROS, 1 for `float32`, and else the largest value. The
    /// thresholds are 25% and 65% of that, and the default value is -1, or for an unsigned type half of it.
    pub fn new(width: u32, height: u32, dtype: DType, resolution: f64) -> Self {
        let full = Self::full_scale(dtype);
        let default_value = if matches!(dtype, DType::U8 | DType::U16) { (full / 2.0).ceil() } else { -1.0 };
        Self {
            width,
            height,
            dtype,
            default_value,
            free_threshold: full * 25.0 / 100.0,
            occupied_threshold: full * 65.0 / 100.0,
            resolution,
            origin: [0.0; 3],
            orientation: [0.0, 0.0, 0.0, 1.0],
            load_time: 0,
            map_id: Text::default(),
        }
    }

    pub(super) fn full_scale(dtype: DType) -> f32 {
        match dtype {
            DType::I8 => 100.0,
            DType::U8 => 255.0,
            DType::U16 => 65_535.0,
            _ => 1.0,
        }
    }

    /// Places the map, turned anticlockwise by `yaw` radians.
    pub fn with_origin(self, x: f64, y: f64, yaw: f64) -> Self {
        let turn = Quaternion::from_yaw(yaw);
        Self { origin: [x, y, self.origin[2]], orientation: [turn.x, turn.y, turn.z, turn.w], ..self }
    }

    /// The map's turn about z, in radians.
    pub fn yaw(&self) -> f64 {
        let [x, y, z, w] = self.orientation;
        Quaternion { x, y, z, w }.yaw()
    }

    /// The column and row that a point of the world lies in, if it is on the map.
    pub fn world_to_cell(&self, x: f64, y: f64) -> Option<(u32, u32)> {
        let ((sin, cos), x, y) = (self.yaw().sin_cos(), x - self.origin[0], y - self.origin[1]);
        let index = |metres: f64, count: u32| {
            let cells = metres / self.resolution;
            (0.0..f64::from(count)).contains(&cells).then_some(cells as u32)
        };
        index(cos * x + sin * y, self.width).zip(index(cos * y - sin * x, self.height))
    }

    /// The centre of a cell in the world.
    pub fn cell_to_world(&self, column: u32, row: u32) -> (f64, f64) {
        let ((sin, cos), [x, y]) =
            (self.yaw().sin_cos(), [column, row].map(|index| (f64::from(index) + 0.5) * self.resolution));
        (self.origin[0] + cos * x - sin * y, self.origin[1] + sin * x + cos * y)
    }

    /// What a value means.
    pub fn occupancy(&self, value: f32) -> Occupancy {
        match value {
            _ if value >= self.occupied_threshold => Occupancy::Occupied,
            _ if (0.0..=self.free_threshold).contains(&value) => Occupancy::Free,
            _ => Occupancy::Unknown,
        }
    }

    /// The cells as a tensor of (height, width) over the same payload.
    pub fn tensor(&self) -> Result<Tensor> {
        Tensor::new(&[self.height as usize, self.width as usize], self.dtype)
    }

    fn offset(&self, column: u32, row: u32) -> Option<usize> {
        (column < self.width && row < self.height)
            .then(|| (row as usize * self.width as usize + column as usize) * self.dtype.size())
    }
}

impl Container for OccupancyGrid {
    const NAME: &str = "OccupancyGrid";

    #[inline]
    fn payload_len(&self) -> Result<usize> {
        let cells = self.width as usize * self.height as usize;
        if !matches!(self.dtype, DType::I8 | DType::U8 | DType::U16 | DType::F32) {
            return Err(invalid!("a grid's cells are int8, uint8, uint16 or float32, not {}", self.dtype));
        }
        if cells > 0 && !(self.resolution.is_normal() && self.resolution > 0.0) {
            return Err(invalid!("a grid's resolution has to be above 0, not {}", self.resolution));
        }
        if self.free_threshold.partial_cmp(&self.occupied_threshold) != Some(std::cmp::Ordering::Less) {
            let (free, occupied) = (self.free_threshold, self.occupied_threshold);
            return Err(invalid!(
                "a grid's free threshold has to be below its occupied one, not {free} and {occupied}"
            ));
        }
        Ok(cells.saturating_mul(self.dtype.size()))
    }
}

impl<'a> View<'a, OccupancyGrid> {
    /// The cells, row by row.
    pub fn cells<E: Element>(&self) -> Result<&'a [E]> {
        self.tensor()?.slice(self.bytes())
    }

    /// A cell's value, if it is on the map.
    pub fn get(&self, column: u32, row: u32) -> Option<f32> {
        self.offset(column, row).map(|offset| self.dtype.read(&self.bytes()[offset..]).to_f64() as f32)
    }

    /// The value at a point of the world, which beyond the map is the default value.
    pub fn value_at(&self, x: f64, y: f64) -> f32 {
        self.world_to_cell(x, y).and_then(|(column, row)| self.get(column, row)).unwrap_or(self.default_value)
    }
}

impl Editor<'_, OccupancyGrid> {
    /// The cells, row by row.
    pub fn cells_mut<E: Element>(&mut self) -> Result<&mut [E]> {
        self.tensor()?.slice_mut(self.bytes_mut())
    }

    /// Sets every cell to the default value.
    pub fn clear(&mut self) -> Result<()> {
        let (dtype, mut cell) = (self.dtype, [0; 4]);
        dtype.write(self.default_value.into(), &mut cell)?;
        match dtype.size() {
            1 => self.bytes_mut().fill(cell[0]),
            2 => self.bytes_mut().as_chunks_mut().0.fill([cell[0], cell[1]]),
            _ => self.bytes_mut().as_chunks_mut().0.fill(cell),
        }
        Ok(())
    }

    /// Sets one cell.
    pub fn set(&mut self, column: u32, row: u32, value: impl Into<Number>) -> Result<()> {
        let offset = self.offset(column, row);
        let offset = offset.ok_or_else(|| {
            invalid!("a grid of {}x{} has no cell ({column}, {row})", self.width, self.height)
        })?;
        self.dtype.write(value.into(), &mut self.room[offset..])
    }
}
