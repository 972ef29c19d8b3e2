//! The numbers of one preprocessing call. The CPU and cuda/preprocess.cu both work from these alone.

use bytemuck::{Pod, Zeroable};

use super::{Channels, Layout, Mapping, Preprocess};
use crate::error::{Result, invalid};
use crate::message::{Affine, CameraFrame, Channel, Container, DType};

/// Positions are computed in `f32`, which counts no further.
const MAX_FRAME_SIDE: u32 = 1 << 24;

/// `from_count` pixels of the frame, starting at `from`, become `to_count` of the target's `size`, starting at `to`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Axis {
    from: u32,
    from_count: u32,
    pub to: u32,
    pub to_count: u32,
    pub size: u32,
    scale: f32,
}

impl Axis {
    fn new(from: u32, from_count: u32, to: u32, to_count: u32, size: u32) -> Self {
        Self { from, from_count, to, to_count, size, scale: from_count as f32 / to_count as f32 }
    }

    /// The two pixels of the frame that number `index` of `to_count` lies between, and the weight of the second.
    #[inline(always)]
    pub fn taps(&self, index: u32) -> ([u32; 2], f32) {
        let at = (index as f32 + 0.5).mul_add(self.scale, -0.5).clamp(0.0, self.from_count as f32 - 1.0);
        let whole = at as u32;
        ([self.from + whole, self.from + (whole + 1).min(self.from_count - 1)], at - whole as f32)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Job {
    pub source: [Channel; 3],
    pub x: Axis,
    pub y: Axis,
    /// Applied to each YUV pixel, which is then clamped, before interpolation.
    pub to_rgb: Affine,
    /// From interpolated RGB to the target's channels.
    pub mix: Affine,
    /// The target's values outside the picture.
    pub pad: [f32; 3],
    pub channels: u32,
    /// In elements, as is the next.
    pub channel_stride: u32,
    pub pixel_stride: u32,
    /// 4 for `f32`, 2 for `f16` and 1 for `u8`.
    pub element_size: u32,
    pub is_yuv: u32,
}

impl Job {
    /// It reaches only the first `len` bytes of the frame's payload.
    pub fn new(settings: &Preprocess, frame: &CameraFrame, len: usize) -> Result<(Self, Mapping)> {
        let (source, needed) = (frame.color_channels()?, frame.payload_len()?);
        if len < needed {
            return Err(invalid!("a {frame} frame takes {needed} bytes, but the buffer has {len}"));
        }
        if frame.width().max(frame.height()) > MAX_FRAME_SIDE {
            return Err(invalid!("a {frame} frame has a side above {MAX_FRAME_SIDE}"));
        }
        let mapping @ Mapping { from, to } = settings.mapping(frame.width(), frame.height())?;
        let (red, green, blue) = ([1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]);
        let weights = match settings.channels {
            Channels::Rgb => [red, green, blue],
            Channels::Bgr => [blue, green, red],
            Channels::Mono => [[0.299, 0.587, 0.114]; 3],
        };
        let white = if settings.dtype == DType::U8 { 1.0 } else { 255.0 };
        let mix: Affine = std::array::from_fn(|channel| {
            let [r, g, b] = weights[channel].map(|weight: f32| weight / (white * settings.std[channel]));
            [r, g, b, -settings.mean[channel] / settings.std[channel]]
        });
        let channels = settings.channel_count() as u32;
        let (channel_stride, pixel_stride) = match settings.layout {
            Layout::Nchw => (settings.width * settings.height, 1),
            Layout::Nhwc => (1, channels),
        };
        let job = Self {
            source,
            x: Axis::new(from.x, from.width, to.x, to.width, settings.width),
            y: Axis::new(from.y, from.height, to.y, to.height, settings.height),
            to_rgb: settings.color.unwrap_or(frame.color()).to_rgb(),
            mix,
            pad: mix.map(|[r, g, b, bias]| (r + g + b) * f32::from(settings.pad) + bias),
            channels,
            channel_stride,
            pixel_stride,
            element_size: settings.dtype.size() as u32,
            is_yuv: frame.format().is_yuv().into(),
        };
        Ok((job, mapping))
    }
}
