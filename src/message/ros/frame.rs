//! `CameraFrame` as `Image` and `CompressedImage`.

use std::borrow::Cow;

use super::{Found, Parts, Stamp, leading};
use crate::error::{Result, invalid};
use crate::message::msgs::sensor_msgs::{CompressedImage, Image};
use crate::message::{CameraFrame, CdrReader, Container, PixelFormat, Plane};

/// ROS's other names. The first two are what we write, since Humble knows only those.
const ALIASES: [(&str, PixelFormat); 7] = [
    ("yuv422", PixelFormat::Uyvy),
    ("yuv422_yuy2", PixelFormat::Yuyv),
    ("8UC1", PixelFormat::Mono8),
    ("8UC3", PixelFormat::Bgr8),
    ("8UC4", PixelFormat::Bgra8),
    ("16UC3", PixelFormat::Bgr16),
    ("16UC4", PixelFormat::Bgra16),
];

pub(super) fn write(header: Stamp, frame: CameraFrame, payload: &[u8]) -> Result<Parts<'_>> {
    let format = frame.format();
    let (frame, payload) = match frame.planes() {
        [] => {
            let image = CompressedImage { header, format: format.name().into(), data: Vec::new() };
            return Parts::around(&image, frame, payload.into());
        }
        [Plane { offset: 0, .. }] => (frame, payload.into()),
        _ if frame.is_dense() => (frame, payload.into()),
        _ => frame.pack(payload).map(|(dense, bytes)| (dense, Cow::Owned(bytes)))?,
    };
    let encoding = ALIASES[..2].iter().find(|alias| alias.1 == format).map_or(format.name(), |alias| alias.0);
    let image = Image {
        header,
        height: frame.height(),
        width: frame.width(),
        encoding: encoding.into(),
        is_bigendian: 0,
        // The CDR's own limit of 4 GiB is checked next.
        step: frame.planes()[0].pitch as u32,
        data: Vec::new(),
    };
    Parts::around(&image, frame, payload)
}

pub(super) fn read_raw(cdr: &[u8]) -> Found<'_> {
    let (Image { header, height, width, encoding, is_bigendian, step, data: _ }, data) =
        CdrReader::around(cdr)?;
    let format =
        ALIASES.iter().find(|alias| alias.0 == encoding).map(|alias| alias.1).or(encoding.parse().ok());
    let format = format.filter(|format| !format.is_compressed()).ok_or_else(|| {
        invalid!("a CameraFrame has no encoding {encoding:?}; take the topic as sensor_msgs/msg/Image, or play with --raw")
    })?;
    let (dense, pitch) = (CameraFrame::new(width, height, format), step as usize);
    let first = Plane { offset: 0, pitch };
    let second = |pitch| Plane { offset: first.pitch * height as usize, pitch };
    // Drivers that get `step` wrong send dense frames.
    let frame = match format {
        _ if dense.payload_len()? == data.len() || dense.planes()[0] == first => dense,
        PixelFormat::Nv12 | PixelFormat::Nv21 => dense.with_planes(&[first, second(pitch)])?,
        PixelFormat::Nv24 => dense.with_planes(&[first, second(2 * pitch)])?,
        _ => dense.with_planes(&[first])?,
    };
    let (mut payload, size) = (leading(data, frame.payload_len()?, frame)?, format.dtype().size());
    if is_bigendian != 0 && size > 1 {
        payload.to_mut().chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    Ok((header, frame.into(), payload))
}

pub(super) fn read_compressed(cdr: &[u8]) -> Found<'_> {
    let (CompressedImage { header, format, data: _ }, data) = CdrReader::around(cdr)?;
    // image_transport writes such as "rgb8; jpeg compressed bgr8". Its "compressedDepth png" is no PNG file.
    let name = format.rsplit(';').next().and_then(|last| last.split_whitespace().next()).unwrap_or_default();
    let known = match name.to_ascii_lowercase().as_str() {
        "jpg" => Some(PixelFormat::Jpeg),
        "hevc" => Some(PixelFormat::H265),
        name => name.parse().ok().filter(|format: &PixelFormat| format.is_compressed()),
    };
    let known = known.ok_or_else(|| {
        invalid!("a CameraFrame has no format {format:?}; take the topic as sensor_msgs/msg/CompressedImage, or play with --raw")
    })?;
    Ok((header, CameraFrame::compressed(0, 0, known, data.len()).into(), data.into()))
}
