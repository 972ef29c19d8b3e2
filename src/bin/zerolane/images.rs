//! Saving frames as picture files.

use std::io::{Cursor, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use image::{ColorType, ImageFormat};
use zerolane::{CameraFrame, Container, DType, Layout, PixelFormat, Preprocess};

/// Encodes a frame for a file, and returns the extension that goes with it.
///
/// Compressed frames are kept as they are. 32-bit depth, which PNG cannot hold, gives `None`.
pub fn encode(frame: &CameraFrame, payload: &[u8]) -> Result<Option<(&'static str, Vec<u8>)>> {
    use PixelFormat::*;
    let format = frame.format();
    if format.is_compressed() {
        return Ok(Some((if format == Jpeg { "jpg" } else { format.name() }, payload.to_vec())));
    }
    let (dense, mut bytes) = frame.pack(payload)?;
    let channels =
        dense.payload_len()? / format.dtype().size() / (frame.width() as usize * frame.height() as usize);
    let color = match (format, format.dtype(), channels) {
        (_, DType::F32, _) => return Ok(None),
        _ if format.is_yuv() || format == Rgb8Planar => {
            bytes = to_rgb(frame, payload, frame.width(), frame.height())?;
            ColorType::Rgb8
        }
        (_, DType::U8, 1) => ColorType::L8,
        (_, DType::U8, 3) => ColorType::Rgb8,
        (_, DType::U8, _) => ColorType::Rgba8,
        (_, _, 1) => ColorType::L16,
        (_, _, 3) => ColorType::Rgb16,
        _ => ColorType::Rgba16,
    };
    if matches!(format, Bgr8 | Bgra8 | Bgr16 | Bgra16) {
        let size = format.dtype().size();
        for pixel in bytes.chunks_exact_mut(size * channels) {
            (0..size).for_each(|byte| pixel.swap(byte, 2 * size + byte));
        }
    }
    let mut png = Cursor::new(Vec::new());
    image::write_buffer_with_format(
        &mut png,
        &bytes,
        frame.width(),
        frame.height(),
        color,
        ImageFormat::Png,
    )?;
    Ok(Some(("png", png.into_inner())))
}

/// Any colour frame as dense RGB of that size.
pub fn to_rgb(frame: &CameraFrame, payload: &[u8], width: u32, height: u32) -> Result<Vec<u8>> {
    let convert = Preprocess { layout: Layout::Nhwc, dtype: DType::U8, ..Preprocess::new(width, height) };
    let tensor = convert.tensor(1)?;
    let mut rgb = vec![0; tensor.payload_len()?];
    convert.on_host(frame, payload, &tensor, &mut rgb, 0)?;
    Ok(rgb)
}

/// Writes `bytes` as `stem.extension` in `directory`, or under a further number if that exists.
pub fn save_new(directory: &Path, stem: &str, extension: &str, bytes: &[u8]) -> Result<PathBuf> {
    let mut copy = 0;
    loop {
        let suffix = if copy == 0 { String::new() } else { format!("-{copy}") };
        let path = directory.join(format!("{stem}{suffix}.{extension}"));
        match std::fs::File::create_new(&path).and_then(|mut file| file.write_all(bytes)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => copy += 1,
            written => return written.with_context(|| format!("cannot write {path:?}")).map(|()| path),
        }
    }
}
