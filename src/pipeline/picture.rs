//! Picture files and patterns, as frames.

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageDecoder, ImageReader};

use crate::message::{CameraFrame, PixelFormat};

const MAX_BYTES: u64 = 2 << 30;

/// The decoder would fill in what is missing with grey.
fn is_cut_off_jpeg(file: &[u8]) -> bool {
    let Some(mut rest) = file.strip_prefix(b"\xff\xd8") else { return false };
    // The segments before the first scan are stepped over, since a thumbnail there has an end marker too.
    while let [0xff, 0xc0..=0xd9 | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|marker| marker == b"\xff\xd9")
}

/// A dense frame and its bytes.
pub struct Picture {
    /// Its size and format.
    pub frame: CameraFrame,
    /// Its pixels.
    pub bytes: Vec<u8>,
}

impl Picture {
    /// Reads a file by its content, upright as a viewer shows it, in the format nearest to its own.
    pub fn load(path: &Path) -> Result<Self> {
        let decode = || -> Result<DynamicImage> {
            let mut file = Vec::new();
            ensure!(!path.is_dir(), "it is a folder; name the pictures in it");
            std::fs::File::open(path)?.take(MAX_BYTES).read_to_end(&mut file)?;
            ensure!(!file.is_empty(), "it is empty");
            ensure!(!is_cut_off_jpeg(&file), "it is cut off");
            let mut decoder = ImageReader::new(Cursor::new(&file)).with_guessed_format()?.into_decoder()?;
            ensure!(decoder.total_bytes() <= MAX_BYTES, "it has more than 2 GiB of pixels");
            // The decoder misses what a PNG has after its pixels, and what a WebP has with JPEG's prefix.
            let late = || {
                Some(exif::Reader::new().read_from_container(&mut Cursor::new(&file)).ok()?.buf().to_vec())
            };
            let exif = decoder.exif_metadata()?.or_else(late).unwrap_or_default();
            let orientation = Orientation::from_exif_chunk(exif.strip_prefix(b"Exif\0\0").unwrap_or(&exif));
            let mut image = DynamicImage::from_decoder(decoder)?;
            image.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
            Ok(image)
        };
        let image = decode()
            .with_context(|| format!("cannot read {path:?} as a PNG, JPEG, BMP, WebP or PNM picture"))?;
        let (format, image) = match image.color() {
            ColorType::L8 => (PixelFormat::Mono8, image),
            ColorType::L16 => (PixelFormat::Mono16, image),
            ColorType::Rgb8 => (PixelFormat::Rgb8, image),
            ColorType::Rgb16 => (PixelFormat::Rgb16, image),
            ColorType::La8 | ColorType::Rgba8 => (PixelFormat::Rgba8, image.into_rgba8().into()),
            _ => (PixelFormat::Rgba16, image.into_rgba16().into()),
        };
        Ok(Self { frame: CameraFrame::new(image.width(), image.height(), format), bytes: image.into_bytes() })
    }

    /// Gradients under a chequerboard, in RGB.
    pub fn pattern(Size(width, height): Size) -> Self {
        let pixel = |x: u32, y: u32| {
            let ramp = |at: u32, of: u32| (u64::from(at) * 256 / u64::from(of)) as u8;
            image::Rgb([
                ramp(x, width),
                ramp(y, height),
                if (x / 32 + y / 32).is_multiple_of(2) { 64 } else { 192 },
            ])
        };
        let bytes = image::RgbImage::from_fn(width, height, pixel).into_raw();
        Self { frame: CameraFrame::new(width, height, PixelFormat::Rgb8), bytes }
    }
}

/// `WIDTHxHEIGHT`.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u32, pub u32);

impl std::str::FromStr for Size {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let side = |text: &str| text.parse().ok().filter(|side| (1..=32_768).contains(side));
        let size =
            text.split_once(['x', 'X']).and_then(|(width, height)| Some(Self(side(width)?, side(height)?)));
        size.context("expected a size such as 1920x1080, with sides from 1 to 32768")
    }
}

impl TryFrom<String> for Size {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
