//! Single numbers whose type is only known at run time.

use half::{bf16, f16};

use super::DType;
use crate::error::{Result, invalid};

/// Any element's value, without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// Also 0 or 1 for a `bool`.
    Integer(i128),
    /// Of any width.
    Float(f64),
}

impl Number {
    /// Rounded, if it is an integer beyond 2^53.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
        }
    }
}

macro_rules! conversions {
    ($($integer:ident $type:ty),*) => {
        $(impl From<$type> for Number {
            fn from(value: $type) -> Self {
                Self::Integer(value.into())
            }
        })*

        impl DType {
            /// Reads the element at the start of `bytes`, which need not be aligned.
            ///
            /// # Panics
            ///
            /// If `bytes` is shorter than an element, as does [`write`](Self::write).
            #[inline]
            pub fn read(self, bytes: &[u8]) -> Number {
                let bytes = &bytes[..self.size()];
                match self {
                    $(Self::$integer => bytemuck::pod_read_unaligned::<$type>(bytes).into(),)*
                    Self::Bool => (bytes[0] != 0).into(),
                    Self::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f64().into(),
                    Self::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f64().into(),
                    Self::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
                    Self::F64 => bytemuck::pod_read_unaligned::<f64>(bytes).into(),
                }
            }

            /// Writes an element. A float is rounded to the type, but an integer type takes only what it can hold.
            #[inline]
            pub fn write(self, value: Number, bytes: &mut [u8]) -> Result<()> {
                let (bytes, unfit) = (&mut bytes[..self.size()], || invalid!("{value} is no {self}"));
                let whole = || match value {
                    Number::Integer(value) => Ok(value),
                    Number::Float(value) if value.fract() == 0.0 => Ok(value as i128),
                    Number::Float(_) => Err(unfit()),
                };
                match self {
                    $(Self::$integer => {
                        bytes.copy_from_slice(&<$type>::try_from(whole()?).map_err(|_| unfit())?.to_le_bytes())
                    })*
                    Self::Bool => bytes[0] = u8::try_from(whole()?).ok().filter(|&bit| bit < 2).ok_or_else(unfit)?,
                    Self::F16 => bytes.copy_from_slice(&f16::from_f64(value.to_f64()).to_le_bytes()),
                    Self::Bf16 => bytes.copy_from_slice(&bf16::from_f64(value.to_f64()).to_le_bytes()),
                    Self::F32 => bytes.copy_from_slice(&(value.to_f64() as f32).to_le_bytes()),
                    Self::F64 => bytes.copy_from_slice(&value.to_f64().to_le_bytes()),
                }
                Ok(())
            }
        }
    };
}
conversions!(U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64);

impl From<bool> for Number {
    fn from(value: bool) -> Self {
        Self::Integer(value.into())
    }
}

impl From<f32> for Number {
    fn from(value: f32) -> Self {
        Self::Float(value.into())
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl DType {
    /// Whether it is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether it is a signed integer.
    pub(crate) const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }
}
