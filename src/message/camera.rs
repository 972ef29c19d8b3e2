//! Camera frames, raw or compressed.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use super::pixel::PlaneShape;
use super::{
    ColorSpace, Container, DType, MAX_PAYLOAD, PixelFormat, Resizable, Tensor, named_enum, too_large,
};
use crate::error::{Result, invalid};

/// Where one plane lies in the payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Plane {
    /// Bytes from the start of the payload to the first row.
    pub offset: usize,
    /// Bytes from one row to the next.
    pub pitch: usize,
}

named_enum! {
    /// What a video frame depends on.
    #[derive(Default, NoUninit, CheckedBitPattern)]
    #[repr(u16)]
    pub enum PictureType: "picture type" {
        #[default]
        Unknown = "unknown",
        /// Decodes on its own.
        I = "I",
        /// Depends on earlier frames.
        P = "P",
        /// Depends on earlier and later frames.
        B = "B",
    }
}

/// One picture of a camera. It is checked when it is loaned or received.
#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct CameraFrame {
    width: u32,
    height: u32,
    format: PixelFormat,
    picture_type: PictureType,
    color: ColorSpace,
    channel: u32,
    frequency: f32,
    compressed_len: usize,
    planes: [Plane; 3],
}

impl CameraFrame {
    /// A frame with no padding. For a compressed format, use [`compressed`](Self::compressed).
    pub fn new(width: u32, height: u32, format: PixelFormat) -> Self {
        Self::compressed(width, height, format, 0).with_row_alignment(1)
    }

    /// A JPEG, PNG, H.264 or H.265 frame of up to `capacity` bytes.
    /// Set the length that was used with [`Loan::set_len`](crate::Loan::set_len).
    pub fn compressed(width: u32, height: u32, format: PixelFormat, capacity: usize) -> Self {
        Self {
            width,
            height,
            format,
            picture_type: PictureType::Unknown,
            color: ColorSpace::Bt601,
            channel: 0,
            frequency: 0.0,
            compressed_len: capacity,
            planes: [Plane::default(); 3],
        }
    }

    /// Lays the planes out one after another, with each pitch a multiple of `alignment` bytes.
    pub fn with_row_alignment(mut self, alignment: usize) -> Self {
        let mut offset = 0_usize;
        for index in 0..self.format.plane_count() {
            let pitch = self.row_len(index).checked_next_multiple_of(alignment.max(1)).unwrap_or(usize::MAX);
            self.planes[index] = Plane { offset, pitch };
            offset = offset.saturating_add(pitch.saturating_mul(self.shape(index).rows));
        }
        self
    }

    /// Places each plane where a camera or a decoder puts it.
    pub fn with_planes(mut self, planes: &[Plane]) -> Result<Self> {
        let count = self.format.plane_count();
        if planes.len() != count {
            return Err(invalid!("{} has {count} planes, not {}", self.format, planes.len()));
        }
        self.planes[..count].copy_from_slice(planes);
        self.payload_len()?;
        Ok(self)
    }

    /// Numbers the camera within its rig.
    pub fn with_channel(self, channel: u32) -> Self {
        Self { channel, ..self }
    }

    /// States the camera's nominal rate in Hz.
    pub fn with_frequency(self, frequency: f32) -> Self {
        Self { frequency, ..self }
    }

    /// States what a video frame depends on.
    pub fn with_picture_type(self, picture_type: PictureType) -> Self {
        Self { picture_type, ..self }
    }

    /// States how a YUV frame's values map to RGB.
    pub fn with_color(self, color: ColorSpace) -> Self {
        Self { color, ..self }
    }

    /// The width in pixels.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// The height in pixels.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// How the bytes encode the picture.
    pub fn format(&self) -> PixelFormat {
        self.format
    }

    /// The camera's number within its rig; 0 unless set.
    pub fn channel(&self) -> u32 {
        self.channel
    }

    /// The camera's nominal rate in Hz; 0 unless set.
    pub fn frequency(&self) -> f32 {
        self.frequency
    }

    /// What a video frame depends on.
    pub fn picture_type(&self) -> PictureType {
        self.picture_type
    }

    /// How a YUV frame's values map to RGB; limited-range BT.601 unless set.
    pub fn color(&self) -> ColorSpace {
        self.color
    }

    /// Where the planes lie. A compressed frame has none.
    pub fn planes(&self) -> &[Plane] {
        &self.planes[..self.format.plane_count()]
    }

    /// Whether the planes follow each other with no padding.
    pub fn is_dense(&self) -> bool {
        self.planes() == self.with_row_alignment(1).planes()
    }

    /// One plane as a tensor over the same payload: (rows, columns), or (rows, columns, channels).
    pub fn plane_tensor(&self, index: usize) -> Result<Tensor> {
        self.payload_len()?;
        let count = self.format.plane_count();
        let plane = self
            .planes()
            .get(index)
            .ok_or_else(|| invalid!("{} has {count} planes, so there is no plane {index}", self.format))?;
        let (PlaneShape { rows, columns, channels }, dtype) = (self.shape(index), self.format.dtype());
        let rank = if channels == 1 { 2 } else { 3 };
        let strides = [(plane.pitch / dtype.size()) as isize, channels as isize, 1];
        Tensor::strided(
            &[rows, columns, channels][..rank],
            &strides[..rank],
            plane.offset / dtype.size(),
            dtype,
        )
    }

    /// The whole frame as one tensor over the same payload.
    ///
    /// | Frame | Shape |
    /// |---|---|
    /// | One plane | As [`plane_tensor`](Self::plane_tensor) |
    /// | Planar RGB or YUV 4:4:4, evenly spaced | (3, height, width) |
    /// | NV12 or NV21 of even width, with one pitch and no gap | (height × 3 / 2, width), as in OpenCV |
    /// | Dense YUV 4:2:0 of even size | The same |
    /// | Compressed | (length) |
    ///
    /// Any other layout is refused, since no single array describes it.
    pub fn tensor(&self) -> Result<Tensor> {
        use PixelFormat::*;
        let len = self.payload_len()?;
        let (width, height) = (self.width as usize, self.height as usize);
        let stacked = |Plane { offset, pitch }| {
            Tensor::strided(&[height + height.div_ceil(2), width], &[pitch as isize, 1], offset, DType::U8)
        };
        match (self.format, self.planes()) {
            (_, []) => Tensor::new(&[len], DType::U8),
            (_, [_]) => self.plane_tensor(0),
            (Nv12 | Nv21, &[y, uv])
                if width % 2 == 0 && uv == (Plane { offset: y.offset + y.pitch * height, ..y }) =>
            {
                stacked(y)
            }
            (Yuv420p, &[y, ..]) if width % 2 == 0 && height % 2 == 0 && self.is_dense() => stacked(y),
            (Rgb8Planar | Yuv444p, &[a, b, c])
                if a.pitch == b.pitch && b.pitch == c.pitch && a.offset + c.offset == 2 * b.offset =>
            {
                let strides = [b.offset as isize - a.offset as isize, a.pitch as isize, 1];
                Tensor::strided(&[3, height, width], &strides, a.offset, DType::U8)
            }
            _ => Err(invalid!("this {self} frame is not one array; take its planes one by one")),
        }
    }

    /// Copies `payload` without its padding. Returns the dense frame and its bytes.
    pub fn pack(&self, payload: &[u8]) -> Result<(Self, Vec<u8>)> {
        self.payload_len()?;
        let dense = self.with_row_alignment(1);
        let mut bytes = vec![0; dense.payload_len()?];
        if self.format.is_compressed() {
            self.tensor()?.pack(payload, &mut bytes)?;
        }
        for (index, plane) in dense.planes().iter().enumerate() {
            let len = plane.pitch * self.shape(index).rows;
            self.plane_tensor(index)?.pack(payload, &mut bytes[plane.offset..][..len])?;
        }
        Ok((dense, bytes))
    }

    fn shape(&self, plane: usize) -> PlaneShape {
        self.format.plane_shape(plane, self.width, self.height)
    }

    fn row_len(&self, plane: usize) -> usize {
        let shape = self.shape(plane);
        shape.columns * shape.channels * self.format.dtype().size()
    }
}

impl Container for CameraFrame {
    const NAME: &str = "CameraFrame";

    fn payload_len(&self) -> Result<usize> {
        if self.format.is_compressed() {
            return Ok(self.compressed_len);
        }
        if self.compressed_len != 0 {
            return Err(invalid!("{} is not compressed: its length follows from its size", self.format));
        }
        if self.width == 0 || self.height == 0 {
            return Err(invalid!("a {self} frame has no pixels"));
        }
        let size = self.format.dtype().size();
        let (mut spans, mut len) = ([(0, 0); 3], 0);
        for (index, &Plane { offset, pitch }) in self.planes().iter().enumerate() {
            let (row, rows) = (self.row_len(index), self.shape(index).rows);
            if pitch < row {
                return Err(invalid!(
                    "plane {index} of a {self} frame has rows of {row} bytes, but pitch {pitch}"
                ));
            }
            let end = offset.saturating_add(pitch.saturating_mul(rows));
            if end > MAX_PAYLOAD {
                return Err(too_large(format_args!("a {self} frame with pitch {pitch} at offset {offset}")));
            }
            if (offset | pitch) & (size - 1) != 0 {
                return Err(invalid!(
                    "offset {offset} and pitch {pitch} of {self} must be multiples of {size}"
                ));
            }
            let used = end - (pitch - row);
            if spans[..index].iter().any(|&(start, stop)| offset < stop && start < used) {
                return Err(invalid!("plane {index} of a {self} frame overlaps another"));
            }
            spans[index] = (offset, used);
            len = len.max(end);
        }
        Ok(len)
    }
}

impl Resizable for CameraFrame {
    fn resized(self, len: usize) -> Result<Self> {
        if !self.format.is_compressed() {
            return Err(invalid!(
                "only a compressed frame has a length to set, and this one is {}",
                self.format
            ));
        }
        Ok(Self { compressed_len: len, ..self })
    }
}

impl std::fmt::Display for CameraFrame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{} {}", self.width, self.height, self.format)
    }
}
