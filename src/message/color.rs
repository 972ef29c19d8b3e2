//! Where a frame's colours lie, and what they mean.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use super::{CameraFrame, Container, PixelFormat, named_enum};
use crate::error::{Result, invalid};

named_enum! {
    /// How a YUV frame's values map to RGB. Limited range is 16 to 235 for Y, and 16 to 240 for U and V.
    #[derive(Default, NoUninit, CheckedBitPattern)]
    #[repr(u16)]
    pub enum ColorSpace: "colour space" {
        /// Limited range, as most cameras send it and as OpenCV assumes.
        #[default]
        Bt601 = "bt601",
        /// As in JPEG.
        Bt601Full = "bt601_full",
        /// Limited range, as in HD video.
        Bt709 = "bt709",
        Bt709Full = "bt709_full",
    }
}

/// Three results, each a weighted sum of three values plus a constant.
pub(crate) type Affine = [[f32; 4]; 3];

impl ColorSpace {
    /// From the bytes Y, U and V to R, G and B on a scale of 255.
    pub(crate) fn to_rgb(self) -> Affine {
        let (red, blue) = match self {
            Self::Bt601 | Self::Bt601Full => (0.299, 0.114),
            Self::Bt709 | Self::Bt709Full => (0.2126, 0.0722),
        };
        let (black, luma, chroma) = match self {
            Self::Bt601 | Self::Bt709 => (16.0, 255.0 / 219.0, 255.0 / 224.0),
            Self::Bt601Full | Self::Bt709Full => (0.0, 1.0, 1.0),
        };
        let (green, from_u, from_v) = (1.0 - red - blue, 2.0 * (1.0 - blue), 2.0 * (1.0 - red));
        [(0.0, from_v), (-from_u * blue / green, -from_v * red / green), (from_u, 0.0)]
            .map(|(u, v)| [luma, u * chroma, v * chroma, -black * luma - 128.0 * (u + v) * chroma])
    }
}

/// One channel's byte for pixel (x, y) is at `offset + (y >> y_shift) * pitch + (x >> x_shift) * step`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Channel {
    pub offset: usize,
    pub pitch: usize,
    pub step: u32,
    pub x_shift: u16,
    pub y_shift: u16,
}

impl PixelFormat {
    /// Whether the channels are Y, U and V, so that the frame's [`ColorSpace`] applies.
    pub const fn is_yuv(self) -> bool {
        use PixelFormat::*;
        matches!(self, Nv12 | Nv21 | Nv24 | Yuv420p | Yuv422p | Yuv444p | Yuyv | Uyvy | Yvyu | Vyuy)
    }
}

impl CameraFrame {
    /// R, G and B, or Y, U and V. Grey is the same channel three times, and of 16 bits the upper 8 count.
    pub(crate) fn color_channels(&self) -> Result<[Channel; 3]> {
        use PixelFormat::*;
        self.payload_len()?;
        let at = |plane: usize, byte: usize, step, x_shift, y_shift| {
            let plane = self.planes()[plane];
            Channel { offset: plane.offset + byte, pitch: plane.pitch, step, x_shift, y_shift }
        };
        let packed = |bytes: [usize; 3], step| bytes.map(|byte| at(0, byte, step, 0, 0));
        let paired = |y, u, v| [at(0, y, 2, 0, 0), at(0, u, 4, 1, 0), at(0, v, 4, 1, 0)];
        let semi_planar =
            |u, v, shift| [at(0, 0, 1, 0, 0), at(1, u, 2, shift, shift), at(1, v, 2, shift, shift)];
        let planar = |x, y| [at(0, 0, 1, 0, 0), at(1, 0, 1, x, y), at(2, 0, 1, x, y)];
        Ok(match self.format() {
            Rgb8 => packed([0, 1, 2], 3),
            Bgr8 => packed([2, 1, 0], 3),
            Rgba8 => packed([0, 1, 2], 4),
            Bgra8 => packed([2, 1, 0], 4),
            Rgb16 => packed([1, 3, 5], 6),
            Bgr16 => packed([5, 3, 1], 6),
            Rgba16 => packed([1, 3, 5], 8),
            Bgra16 => packed([5, 3, 1], 8),
            Mono8 => packed([0; 3], 1),
            Mono16 => packed([1; 3], 2),
            Nv12 => semi_planar(0, 1, 1),
            Nv21 => semi_planar(1, 0, 1),
            Nv24 => semi_planar(0, 1, 0),
            Yuv420p => planar(1, 1),
            Yuv422p => planar(1, 0),
            Yuv444p | Rgb8Planar => planar(0, 0),
            Yuyv => paired(0, 1, 3),
            Yvyu => paired(0, 3, 1),
            Uyvy => paired(1, 0, 2),
            Vyuy => paired(1, 2, 0),
            other => {
                return Err(invalid!(
                    "{other} is not an RGB, YUV or mono format; decode or convert the frame first"
                ));
            }
        })
    }
}
