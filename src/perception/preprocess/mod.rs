//! Colour conversion, cropping, resizing and normalisation in one pass, on a GPU or on the CPU.

mod cpu;
mod job;

use serde::Deserialize;

use self::job::Job;
use crate::cuda::{DeviceView, DeviceViewMut, Kernel, Location};
use crate::endpoint::{Loan, Sample};
use crate::error::{Error, Result, invalid};
use crate::message::{CameraFrame, ColorSpace, Container, DType, Tensor, named_enum};

named_enum! {
    /// What happens when the frame and the target differ in aspect ratio.
    pub enum Fit: "fit" {
        /// All of the frame fills all of the target.
        Stretch = "stretch",
        /// All of the frame keeps its shape, centred between two bars.
        Letterbox = "letterbox",
        /// The middle of the frame keeps its shape, and fills the target.
        Cover = "cover",
    }
}

named_enum! {
    /// The order of a tensor's dimensions.
    pub enum Layout: "layout" {
        Nchw = "NCHW",
        Nhwc = "NHWC",
    }
}

named_enum! {
    /// The target's channels.
    pub enum Channels: "channels" {
        Rgb = "rgb",
        Bgr = "bgr",
        /// One channel, weighted as in BT.601.
        Mono = "mono",
    }
}

/// A rectangle of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Rect {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

/// Which part of a frame went where in the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// In the frame.
    pub from: Rect,
    /// In the target. The rest is padding.
    pub to: Rect,
}

impl Mapping {
    /// Takes a point of the target, such as a detected box's corner, back to the frame.
    pub fn to_frame(&self, x: f32, y: f32) -> (f32, f32) {
        let Self { from, to } = *self;
        (
            from.x as f32 + (x - to.x as f32) * from.width as f32 / to.width as f32,
            from.y as f32 + (y - to.y as f32) * from.height as f32 / to.height as f32,
        )
    }
}

/// How frames become a model's input. Resizing is bilinear without antialiasing, as `cv::INTER_LINEAR` is.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preprocess {
    /// The target's width.
    pub width: u32,
    /// The target's height.
    pub height: u32,
    /// The part of the frame to use; all of it unless set.
    pub crop: Option<Rect>,
    /// [`Fit::Stretch`] unless set.
    pub fit: Fit,
    /// The grey of a letterbox's bars, before normalisation; 114 unless set.
    pub pad: u8,
    /// [`Channels::Rgb`] unless set.
    pub channels: Channels,
    /// [`Layout::Nchw`] unless set.
    pub layout: Layout,
    /// `float32` unless set, `float16`, or `uint8` for pixels from 0 to 255 that are not normalised.
    pub dtype: DType,
    /// A float is `(pixel / 255 - mean) / std`, with both in the order of the target's channels. 0 unless set.
    pub mean: [f32; 3],
    /// 1 unless set.
    pub std: [f32; 3],
    /// Overrides what YUV frames say of themselves.
    pub color: Option<ColorSpace>,
}

impl Default for Preprocess {
    /// It has no size yet.
    fn default() -> Self {
        Self::new(0, 0)
    }
}

impl Preprocess {
    /// The longest side of a target.
    pub const MAX_SIDE: u32 = 32_768;

    /// To RGB floats from 0 to 1.
    pub const fn new(width: u32, height: u32) -> Self {
        Self {
            width,
            height,
            crop: None,
            fit: Fit::Stretch,
            pad: 114,
            channels: Channels::Rgb,
            layout: Layout::Nchw,
            dtype: DType::F32,
            mean: [0.0; 3],
            std: [1.0; 3],
            color: None,
        }
    }

    /// With the mean and deviation that models trained on ImageNet expect.
    pub const fn imagenet(width: u32, height: u32) -> Self {
        Self { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], ..Self::new(width, height) }
    }

    /// Checks the settings, and describes a tensor of `batch` pictures, to be lent.
    pub fn tensor(&self, batch: usize) -> Result<Tensor> {
        let Self { width, height, mean, std, dtype, .. } = *self;
        if ![width, height].iter().all(|side| (1..=Self::MAX_SIDE).contains(side)) {
            return Err(invalid!(
                "width and height must be from 1 to {}, not {width}x{height}",
                Self::MAX_SIDE
            ));
        }
        if !mean.iter().chain(&std).all(|value| value.is_finite())
            || !std.iter().all(|value| value.is_normal())
        {
            return Err(invalid!("mean {mean:?} and std {std:?} must be finite, and std not 0"));
        }
        if mean.iter().any(|mean| mean.abs() > 1.0) {
            return Err(invalid!(
                "a mean is on a scale of 0 to 1, so divide mean {mean:?} and std {std:?} by 255"
            ));
        }
        match dtype {
            DType::F32 | DType::F16 => {}
            DType::U8 if (mean, std) == ([0.0; 3], [1.0; 3]) => {}
            DType::U8 => return Err(invalid!("uint8 is not normalised, so it takes no mean and no std")),
            _ => return Err(invalid!("preprocessing gives float32, float16 or uint8, not {dtype}")),
        }
        let (width, height, channels) = (width as usize, height as usize, self.channel_count());
        let shape = match self.layout {
            Layout::Nchw => [batch, channels, height, width],
            Layout::Nhwc => [batch, height, width, channels],
        };
        Tensor::new(&shape, dtype)?.with_layout(self.layout.name())
    }

    /// Writes `frame` as picture number `index` of a loan of [`tensor`](Self::tensor).
    ///
    /// For a device loan, that is one kernel on the loan's stream, which is not waited for; a host frame is
    /// uploaded first, which counts as a copy. For a host loan, the calling thread does the work.
    pub fn run(
        &self,
        frame: &Sample<CameraFrame>,
        target: &mut Loan<Tensor>,
        index: usize,
    ) -> Result<Mapping> {
        self.run_any(frame, frame, target, index)
    }

    /// Like [`run`](Self::run), for a sample of any type whose payload `frame` describes.
    pub(crate) fn run_any<T: crate::Message>(
        &self,
        frame: &CameraFrame,
        sample: &Sample<T>,
        target: &mut Loan<Tensor>,
        index: usize,
    ) -> Result<Mapping> {
        let tensor = **target;
        match (sample.location(), target.location()) {
            (Location::Host, Location::Host) => {
                self.on_host(frame, sample.bytes()?, &tensor, target.bytes_mut()?, index)
            }
            (gpu, Location::Host) => Err(Error::WrongLocation(format!(
                "the frame is on {gpu} and the tensor on cpu; lend the tensor on a stream, or subscribe with device=cpu"
            ))),
            _ => {
                let mut target = target.device_mut()?;
                self.on_device(frame, &sample.device(target.stream())?, &tensor, &mut target, index)
            }
        }
    }

    /// Like [`run`](Self::run), between any two host buffers. `target` has to be aligned to its elements.
    pub fn on_host(
        &self,
        frame: &CameraFrame,
        pixels: &[u8],
        tensor: &Tensor,
        target: &mut [u8],
        index: usize,
    ) -> Result<Mapping> {
        let (job, mapping) = Job::new(self, frame, pixels.len())?;
        let picture = self.picture(tensor, target.as_ptr() as u64, target.len(), index)?;
        cpu::run(&job, pixels, &mut target[picture]);
        Ok(mapping)
    }

    /// Like [`run`](Self::run), between any two device buffers, whose views are of the same stream.
    #[allow(unsafe_code)]
    pub fn on_device(
        &self,
        frame: &CameraFrame,
        pixels: &DeviceView<'_>,
        tensor: &Tensor,
        target: &mut DeviceViewMut<'_>,
        index: usize,
    ) -> Result<Mapping> {
        static KERNEL: Kernel =
            Kernel::new(concat!(include_str!("../../../cuda/preprocess.ptx"), "\0"), c"preprocess");
        let (job, mapping) = Job::new(self, frame, pixels.len())?;
        let start = target.ptr() + self.picture(tensor, target.ptr(), target.len(), index)?.start as u64;
        if pixels.stream() != target.stream() {
            return Err(invalid!(
                "the frame is viewed on {:?}, and the tensor on {:?}",
                pixels.stream(),
                target.stream()
            ));
        }
        let arguments = [&pixels.ptr().to_ne_bytes(), &start.to_ne_bytes(), bytemuck::bytes_of(&job)];
        // SAFETY: these are the kernel's parameters. The job reaches only the frame and the one picture, which
        // have been checked to lie within the views, and those are valid for work on this stream.
        unsafe { KERNEL.launch(target.stream(), self.width * self.height, arguments) }?;
        Ok(mapping)
    }

    /// Where a frame of that size goes, for a stage that sees only the model's results.
    pub fn mapping(&self, frame_width: u32, frame_height: u32) -> Result<Mapping> {
        self.tensor(1)?;
        let mut from = self.crop.unwrap_or(Rect { x: 0, y: 0, width: frame_width, height: frame_height });
        let fits =
            |start: u32, len: u32, side| len > 0 && start.checked_add(len).is_some_and(|end| end <= side);
        if !fits(from.x, from.width, frame_width) || !fits(from.y, from.height, frame_height) {
            let Rect { x, y, width, height } = from;
            return Err(invalid!(
                "a crop of {width}x{height} at ({x}, {y}) is not within {frame_width}x{frame_height}"
            ));
        }
        let mut to = Rect { x: 0, y: 0, width: self.width, height: self.height };
        match self.fit {
            Fit::Stretch => {}
            Fit::Letterbox => to = to.middle_shaped_like(from),
            Fit::Cover => from = from.middle_shaped_like(to),
        }
        Ok(Mapping { from, to })
    }

    fn channel_count(&self) -> usize {
        if self.channels == Channels::Mono { 1 } else { 3 }
    }

    /// The bytes of picture `index`, in a buffer at `address`.
    fn picture(
        &self,
        tensor: &Tensor,
        address: u64,
        len: usize,
        index: usize,
    ) -> Result<std::ops::Range<usize>> {
        let (one, size) = (self.tensor(1)?, self.dtype.size());
        let batch = match tensor.shape() {
            [batch, rest @ ..] if *rest == one.shape()[1..] => *batch,
            rest if *rest == one.shape()[1..] => 1,
            _ => 0,
        };
        if batch == 0 || tensor.dtype() != self.dtype || !tensor.is_dense() {
            return Err(invalid!(
                "the target has to be dense {} of shape {:?}, with any batch size, and not {} of shape {:?} and strides {:?}",
                self.dtype,
                one.shape(),
                tensor.dtype(),
                tensor.shape(),
                tensor.strides()
            ));
        }
        if index >= batch {
            return Err(invalid!("a batch of {batch} has no picture {index}"));
        }
        if tensor.payload_len()? > len || !address.is_multiple_of(size as u64) {
            return Err(invalid!(
                "the target's {len} bytes are too few for its tensor, or not aligned to {size}"
            ));
        }
        let start = (tensor.offset() + index * one.element_count()) * size;
        Ok(start..start + one.element_count() * size)
    }
}

impl Rect {
    /// The largest centred part with the aspect ratio of `other`.
    fn middle_shaped_like(self, other: Self) -> Self {
        let scale = (f64::from(self.width) / f64::from(other.width))
            .min(f64::from(self.height) / f64::from(other.height));
        let side = |theirs: u32, ours| ((f64::from(theirs) * scale).round_ties_even() as u32).clamp(1, ours);
        let (width, height) = (side(other.width, self.width), side(other.height, self.height));
        Self { x: self.x + (self.width - width) / 2, y: self.y + (self.height - height) / 2, width, height }
    }
}
