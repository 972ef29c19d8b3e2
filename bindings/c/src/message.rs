//! Messages and headers as plain structs.

use std::ffi::c_char;

use bytemuck::Zeroable;
use zerolane::{
    AnyMessage, AudioFrame, CameraFrame, Container, Error, Header, Message, ObjectArray, OccupancyGrid,
    PixelFormat, Plane, PointCloud, Quantization, RawData, Result, Tensor,
};

use crate::containers::{zl_audio, zl_cloud, zl_grid, zl_objects};
use crate::status::{guard, zl_status};
use crate::values::{field, items, output, read_field, text};

/// An array of up to 8 dimensions.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_tensor {
    /// Such as "float32" or "uint8".
    pub dtype: [c_char; 16],
    pub ndim: usize,
    pub shape: [usize; 8],
    /// In elements.
    pub strides: [isize; 8],
    /// Where element [0, 0, ...] lies, in elements.
    pub offset: usize,
    /// The quantisation's step, or 0 for none.
    pub scale: f64,
    pub zero_point: i64,
    pub name: [c_char; 65],
    pub model_id: [c_char; 65],
    pub layout: [c_char; 17],
}

/// Where one plane of a frame lies, in bytes.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_plane {
    pub offset: usize,
    pub pitch: usize,
}

/// A picture.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_frame {
    pub width: u32,
    pub height: u32,
    /// Such as "rgb8", "nv12" or "jpeg".
    pub format: [c_char; 24],
    /// 0 for a compressed format.
    pub plane_count: usize,
    pub planes: [zl_plane; 3],
    pub channel: u32,
    pub frequency: f32,
    /// "I", "P", "B" or "unknown".
    pub picture_type: [c_char; 8],
    /// For YUV: "bt601", "bt601_full", "bt709" or "bt709_full".
    pub color: [c_char; 16],
}

/// What a payload is. Start from zl_message_raw, zl_message_tensor or the like, and edit the rest.
#[repr(C)]
#[derive(Zeroable)]
pub struct zl_message {
    /// A container's name, such as "Tensor", or the name of another type, which can only be received.
    pub type_name: [c_char; 64],
    /// The payload's length in bytes. It is yours to set for RawData and compressed frames, and else follows.
    pub size: usize,
    /// Only for a Tensor.
    pub tensor: zl_tensor,
    /// Only for a CameraFrame.
    pub frame: zl_frame,
    /// Likewise for a PointCloud, an OccupancyGrid, an ObjectArray and an AudioFrame.
    pub cloud: zl_cloud,
    pub grid: zl_grid,
    pub objects: zl_objects,
    pub audio: zl_audio,
}

/// Where and when a message was made. Times are Unix nanoseconds.
#[repr(C)]
pub struct zl_header {
    pub seq: u64,
    pub publisher_id: u64,
    pub time_meas: i64,
    pub time_pub: i64,
    pub frame_id: [c_char; 65],
}

impl From<&Header> for zl_header {
    fn from(&Header { frame_id, seq, publisher_id, time_meas, time_pub }: &Header) -> Self {
        Self { seq, publisher_id, time_meas, time_pub, frame_id: field(frame_id.as_str()) }
    }
}

impl zl_message {
    pub(crate) fn of(message: &AnyMessage, type_name: &str) -> Result<Self> {
        let mut plain = Self { type_name: field(type_name), size: message.extent()?, ..Self::zeroed() };
        match message {
            AnyMessage::Tensor(tensor) => {
                let (to, ndim) = (&mut plain.tensor, tensor.shape().len());
                (to.dtype, to.ndim, to.offset) = (field(tensor.dtype().name()), ndim, tensor.offset());
                to.shape[..ndim].copy_from_slice(tensor.shape());
                to.strides[..ndim].copy_from_slice(tensor.strides());
                (to.scale, to.zero_point) =
                    tensor.quantization().map_or((0.0, 0), |steps| (steps.scale, steps.zero_point));
                (to.name, to.model_id, to.layout) =
                    (field(tensor.name()), field(tensor.model_id()), field(tensor.layout()));
            }
            AnyMessage::CameraFrame(frame) => {
                let to = &mut plain.frame;
                (to.width, to.height, to.format) =
                    (frame.width(), frame.height(), field(frame.format().name()));
                (to.channel, to.frequency, to.plane_count) =
                    (frame.channel(), frame.frequency(), frame.planes().len());
                (to.picture_type, to.color) =
                    (field(frame.picture_type().name()), field(frame.color().name()));
                for (to, &Plane { offset, pitch }) in to.planes.iter_mut().zip(frame.planes()) {
                    *to = zl_plane { offset, pitch };
                }
            }
            AnyMessage::PointCloud(cloud) => plain.cloud = zl_cloud::of(cloud),
            AnyMessage::OccupancyGrid(grid) => plain.grid = zl_grid::of(grid),
            AnyMessage::ObjectArray(list) => plain.objects = zl_objects::of(list),
            AnyMessage::AudioFrame(sound) => plain.audio = zl_audio::of(sound),
            _ => {}
        }
        Ok(plain)
    }

    pub(crate) fn parse(&self) -> Result<AnyMessage> {
        match read_field(&self.type_name, "type_name")? {
            RawData::NAME => Ok(RawData::new(self.size).into()),
            Tensor::NAME => self.tensor.parse().map(Into::into),
            CameraFrame::NAME => self.frame.parse(self.size).map(Into::into),
            PointCloud::NAME => self.cloud.parse().map(Into::into),
            OccupancyGrid::NAME => self.grid.parse().map(Into::into),
            ObjectArray::NAME => self.objects.parse().map(Into::into),
            AudioFrame::NAME => self.audio.parse(self.size).map(Into::into),
            other => Err(unsendable(other)),
        }
    }
}

const SENDABLE: [&str; 7] = [
    RawData::NAME,
    Tensor::NAME,
    CameraFrame::NAME,
    PointCloud::NAME,
    OccupancyGrid::NAME,
    ObjectArray::NAME,
    AudioFrame::NAME,
];

pub fn sendable(type_name: &str) -> Result<&str> {
    if SENDABLE.contains(&type_name) { Ok(type_name) } else { Err(unsendable(type_name)) }
}

fn unsendable(type_name: &str) -> Error {
    Error::Invalid(format!("the type {type_name:?} cannot be sent; valid are {}", SENDABLE.join(", ")))
}

impl zl_tensor {
    fn parse(&self) -> Result<Tensor> {
        let shape = self.shape.get(..self.ndim).ok_or_else(|| too_many(self.ndim))?;
        let tensor = Tensor::strided(
            shape,
            &self.strides[..self.ndim],
            self.offset,
            read_field(&self.dtype, "dtype")?.parse()?,
        )?
        .with_name(read_field(&self.name, "name")?)?
        .with_model_id(read_field(&self.model_id, "model_id")?)?
        .with_layout(read_field(&self.layout, "layout")?)?;
        if self.scale == 0.0 {
            Ok(tensor)
        } else {
            tensor.with_quantization(Quantization { scale: self.scale, zero_point: self.zero_point })
        }
    }
}

fn too_many(ndim: usize) -> Error {
    Error::Invalid(format!("a tensor has at most {} dimensions, not {ndim}", Tensor::MAX_RANK))
}

impl zl_frame {
    fn parse(&self, size: usize) -> Result<CameraFrame> {
        let format: PixelFormat = read_field(&self.format, "format")?.parse()?;
        let planes = self.planes.each_ref().map(|&zl_plane { offset, pitch }| Plane { offset, pitch });
        let frame = CameraFrame::compressed(
            self.width,
            self.height,
            format,
            if format.is_compressed() { size } else { 0 },
        );
        Ok((frame.with_planes(&planes[..self.plane_count.min(planes.len())])?)
            .with_channel(self.channel)
            .with_frequency(self.frequency)
            .with_color(read_field(&self.color, "color")?.parse()?)
            .with_picture_type(read_field(&self.picture_type, "picture_type")?.parse()?))
    }
}

/// Describes `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_raw(size: usize, message: *mut zl_message) -> zl_status {
    // SAFETY: the pointer is NULL or what its type says.
    guard(|| unsafe { fill(message, RawData::new(size).into()) })
}

/// Describes a dense, row-major tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_tensor(
    shape: *const usize,
    ndim: usize,
    dtype: *const c_char,
    message: *mut zl_message,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says, and `shape` has `ndim` sizes.
    guard(|| unsafe {
        let shape =
            if ndim <= Tensor::MAX_RANK { items(shape, ndim, "shape")? } else { return Err(too_many(ndim)) };
        fill(message, Tensor::new(shape, text(dtype, "dtype")?.parse()?)?.into())
    })
}

/// Describes a frame with no padding. For a compressed format, set `size` to the capacity afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_frame(
    width: u32,
    height: u32,
    format: *const c_char,
    message: *mut zl_message,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says.
    guard(|| unsafe {
        fill(message, CameraFrame::new(width, height, text(format, "format")?.parse()?).into())
    })
}

/// # Safety
///
/// `place` must be NULL or writable.
pub unsafe fn fill(place: *mut zl_message, message: AnyMessage) -> Result<()> {
    // SAFETY: the caller vouches for it.
    unsafe { output(place, "message") }?.write(zl_message::of(&message, message.kind())?);
    Ok(())
}
