//! Sound, as PCM or compressed.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::{Container, DType, Editor, Element, Resizable, Tensor, Text, View, named_enum};
use crate::error::{Result, invalid};

named_enum! {
    /// How a frame's bytes encode its sound. PCM is little-endian.
    #[derive(NoUninit, CheckedBitPattern)]
    #[repr(u16)]
    #[non_exhaustive]
    pub enum AudioFormat: "audio format" {
        /// Silence is 128.
        U8 = "u8",
        S16 = "s16",
        /// Three bytes each.
        S24 = "s24",
        S32 = "s32",
        F32 = "f32",
        Opus = "opus",
        Aac = "aac",
        Mp3 = "mp3",
        Flac = "flac",
    }
}

impl AudioFormat {
    /// The bytes of one sample of one channel; `None` if it is compressed.
    pub const fn sample_size(self) -> Option<usize> {
        match self {
            Self::U8 => Some(1),
            Self::S16 => Some(2),
            Self::S24 => Some(3),
            Self::S32 | Self::F32 => Some(4),
            _ => None,
        }
    }

    /// The type of a sample, or `uint8` for one that is taken as bytes.
    pub const fn dtype(self) -> DType {
        match self {
            Self::S16 => DType::I16,
            Self::S32 => DType::I32,
            Self::F32 => DType::F32,
            _ => DType::U8,
        }
    }
}

/// A stretch of sound. Set its fields after [`new`](Self::new). It is checked when it is loaned or received.
#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct AudioFrame {
    /// How it is encoded.
    pub format: AudioFormat,
    /// Whether each channel's samples follow each other. Otherwise the channels are interleaved.
    pub planar: bool,
    reserved: u8,
    /// Samples a second.
    pub rate: u32,
    /// At least 1.
    pub channels: u32,
    /// For each channel. Of a compressed frame, as many as it decodes to, or 0.
    pub samples: u32,
    /// The bytes of a compressed frame, or its capacity until [`Loan::set_len`](crate::Loan::set_len); 0 for PCM.
    pub compressed_len: usize,
    /// More about the encoding, such as `mp4a.40.2`.
    pub codec: Text<32>,
    /// A BCP 47 tag, such as `en-GB`.
    pub language: Text<16>,
}

impl AudioFrame {
    /// An interleaved frame. For a compressed format, also set [`compressed_len`](Self::compressed_len).
    pub fn new(format: AudioFormat, rate: u32, channels: u32, samples: u32) -> Self {
        let (codec, language) = Default::default();
        Self {
            format,
            planar: false,
            reserved: 0,
            rate,
            channels,
            samples,
            compressed_len: 0,
            codec,
            language,
        }
    }

    /// How long it lasts.
    pub fn duration(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.samples.into()).checked_div(self.rate).unwrap_or_default()
    }

    /// The payload as a tensor: (samples, channels), or if planar (channels, samples), with a further 3 for `s24`.
    /// A compressed frame is (length).
    pub fn tensor(&self) -> Result<Tensor> {
        let (samples, channels) = (self.samples as usize, self.channels as usize);
        let shape = if self.planar { [channels, samples, 3] } else { [samples, channels, 3] };
        match self.format.sample_size() {
            None => Tensor::new(&[self.compressed_len], DType::U8),
            Some(size) => Tensor::new(&shape[..if size == 3 { 3 } else { 2 }], self.format.dtype()),
        }
    }

    fn place(&self, channel: u32, index: u32) -> Result<std::ops::Range<usize>> {
        let size = self
            .format
            .sample_size()
            .ok_or_else(|| invalid!("{} is compressed; decode its bytes", self.format))?;
        if channel >= self.channels || index >= self.samples {
            return Err(invalid!(
                "{} channels of {} samples have no sample {index} in channel {channel}",
                self.channels,
                self.samples
            ));
        }
        let (outer, count, inner) =
            if self.planar { (channel, self.samples, index) } else { (index, self.channels, channel) };
        let start = (outer as usize * count as usize + inner as usize) * size;
        Ok(start..start + size)
    }
}

impl Container for AudioFrame {
    const NAME: &str = "AudioFrame";

    #[inline]
    fn payload_len(&self) -> Result<usize> {
        if self.rate == 0 || self.channels == 0 {
            return Err(invalid!(
                "sound needs a rate and channels, not {} Hz and {}",
                self.rate,
                self.channels
            ));
        }
        match self.format.sample_size() {
            None => Ok(self.compressed_len),
            Some(_) if self.compressed_len != 0 => {
                Err(invalid!("{} is not compressed: its length follows from its samples", self.format))
            }
            Some(size) => Ok((self.samples as usize * self.channels as usize).saturating_mul(size)),
        }
    }
}

impl Resizable for AudioFrame {
    fn resized(self, len: usize) -> Result<Self> {
        let resized = Self { compressed_len: len, ..self };
        resized.payload_len().map(|_| resized)
    }
}

/// PCM integers count from this fraction of full scale, when they are put into the top of 32 bits.
const FULL_SCALE: f64 = (1_u32 << 31) as f64;

impl<'a> View<'a, AudioFrame> {
    /// The samples in their order. `s24` and compressed sound are bytes.
    pub fn pcm<E: Element>(&self) -> Result<&'a [E]> {
        self.tensor()?.slice(self.bytes())
    }

    /// One sample of any PCM format, from -1 to 1.
    pub fn get(&self, channel: u32, index: u32) -> Result<f32> {
        let (bytes, mut word) = (&self.bytes()[self.place(channel, index)?], [0; 4]);
        word[4 - bytes.len()..].copy_from_slice(bytes);
        Ok(match self.format {
            AudioFormat::F32 => f32::from_le_bytes(word),
            AudioFormat::U8 => (f32::from(word[3]) - 128.0) / 128.0,
            _ => (f64::from(i32::from_le_bytes(word)) / FULL_SCALE) as f32,
        })
    }
}

impl Editor<'_, AudioFrame> {
    /// The samples in their order. `s24` and compressed sound are bytes.
    pub fn pcm_mut<E: Element>(&mut self) -> Result<&mut [E]> {
        self.tensor()?.slice_mut(self.bytes_mut())
    }

    /// Sets one sample of any PCM format. An integer format is clipped at -1 and 1.
    pub fn set(&mut self, channel: u32, index: u32, value: f32) -> Result<()> {
        let place = self.place(channel, index)?;
        let step = f64::from(1_u32 << (32 - 8 * place.len()));
        let integer = ((f64::from(value) * FULL_SCALE / step).round() * step) as i32;
        let word = match self.format {
            AudioFormat::F32 => value.to_le_bytes(),
            AudioFormat::U8 => (integer ^ i32::MIN).to_le_bytes(),
            _ => integer.to_le_bytes(),
        };
        let len = place.len();
        self.room[place].copy_from_slice(&word[4 - len..]);
        Ok(())
    }
}
