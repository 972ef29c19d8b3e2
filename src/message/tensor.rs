//! N-dimensional arrays.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};

use super::{Container, DType, MAX_PAYLOAD, Text, too_large};
use crate::error::{Result, invalid};

/// How stored integers map to real values: `(stored - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The size of one step; finite and not zero.
    pub scale: f64,
    /// The stored value that means 0.
    pub zero_point: i64,
}

/// An array of up to 8 dimensions. Strides count elements, and may be zero or negative.
#[derive(Clone, Copy, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Tensor {
    dtype: DType,
    rank: u32,
    offset: usize,
    shape: [usize; 8],
    strides: [isize; 8],
    /// Zero when the tensor is not quantised.
    scale: f64,
    zero_point: i64,
    name: Text<64>,
    model_id: Text<64>,
    layout: Text<16>,
}

impl Tensor {
    /// The most dimensions that a tensor has.
    pub const MAX_RANK: usize = 8;

    /// A dense, row-major tensor. An empty `shape` is a scalar.
    pub fn new(shape: &[usize], dtype: DType) -> Result<Self> {
        let mut strides = [0; Self::MAX_RANK];
        let mut step = 1_isize;
        for (stride, &size) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step = step.saturating_mul(size.max(1).try_into().unwrap_or(isize::MAX));
        }
        Self::strided(shape, &strides[..shape.len().min(Self::MAX_RANK)], 0, dtype)
    }

    /// A view whose element `[0, 0, ...]` lies `offset` elements into the payload.
    pub fn strided(shape: &[usize], strides: &[isize], offset: usize, dtype: DType) -> Result<Self> {
        let rank = shape.len();
        if rank > Self::MAX_RANK {
            return Err(too_many_dimensions(rank));
        }
        if strides.len() != rank {
            return Err(invalid!("shape {shape:?} needs {rank} strides, not {}", strides.len()));
        }
        let mut tensor = Self {
            dtype,
            rank: rank as u32,
            offset,
            shape: [0; 8],
            strides: [0; 8],
            scale: 0.0,
            zero_point: 0,
            name: Text::default(),
            model_id: Text::default(),
            layout: Text::default(),
        };
        tensor.shape[..rank].copy_from_slice(shape);
        tensor.strides[..rank].copy_from_slice(strides);
        tensor.payload_len()?;
        Ok(tensor)
    }

    /// Names the tensor, in up to 64 bytes.
    pub fn with_name(self, name: &str) -> Result<Self> {
        Ok(Self { name: Text::new(name)?, ..self })
    }

    /// Names the model that made or takes the tensor, in up to 64 bytes.
    pub fn with_model_id(self, model_id: &str) -> Result<Self> {
        Ok(Self { model_id: Text::new(model_id)?, ..self })
    }

    /// Says what the dimensions mean, such as `NCHW`, in up to 16 bytes.
    pub fn with_layout(self, layout: &str) -> Result<Self> {
        Ok(Self { layout: Text::new(layout)?, ..self })
    }

    /// Marks the elements as quantised.
    pub fn with_quantization(self, Quantization { scale, zero_point }: Quantization) -> Result<Self> {
        if !scale.is_finite() || scale == 0.0 {
            return Err(bad_scale(scale));
        }
        Ok(Self { scale, zero_point, ..self })
    }

    /// The same shape and labels, laid out densely in row-major order.
    pub fn dense(self) -> Result<Self> {
        Ok(Self { strides: Self::new(self.shape(), self.dtype)?.strides, offset: 0, ..self })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..Self::MAX_RANK.min(self.rank as usize)]
    }

    /// The step of each dimension, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.shape().len()]
    }

    /// Where element `[0, 0, ...]` lies in the payload, in elements.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape().iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// Whether the elements follow each other in row-major order, with no gaps.
    pub fn is_dense(&self) -> bool {
        let mut step = 1_usize;
        self.element_count() == 0
            || self.shape().iter().zip(self.strides()).rev().all(|(&size, &stride)| {
                let in_place = size == 1 || usize::try_from(stride) == Ok(step);
                step = step.saturating_mul(size);
                in_place
            })
    }

    /// The tensor's name; empty unless set.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The model's name; empty unless set.
    pub fn model_id(&self) -> &str {
        self.model_id.as_str()
    }

    /// What the dimensions mean; empty unless set.
    pub fn layout(&self) -> &str {
        self.layout.as_str()
    }

    /// How the elements are quantised, if they are.
    pub fn quantization(&self) -> Option<Quantization> {
        (self.scale != 0.0).then_some(Quantization { scale: self.scale, zero_point: self.zero_point })
    }

    /// The lowest and the highest element index that is reached, or `None` if a size is past the limit.
    pub(super) fn reach(&self) -> Option<(isize, isize)> {
        let limit = MAX_PAYLOAD / self.dtype.size();
        let bounded = |value: usize| (value <= limit).then_some(value);
        let start = bounded(self.offset)? as isize;
        let (mut low, mut high, mut count) = (start, start, 1_usize);
        for (&size, &stride) in self.shape().iter().zip(self.strides()) {
            count = bounded(count.checked_mul(size.max(1))?)?;
            let step = bounded(stride.unsigned_abs())?;
            let span = bounded(step.checked_mul(size.saturating_sub(1))?)? as isize;
            if stride < 0 { low -= span } else { high += span }
        }
        Some((low, high))
    }
}

impl Container for Tensor {
    const NAME: &str = "Tensor";

    fn payload_len(&self) -> Result<usize> {
        if self.rank as usize > Self::MAX_RANK {
            return Err(too_many_dimensions(self.rank as usize));
        }
        if !self.scale.is_finite() {
            return Err(bad_scale(self.scale));
        }
        match self.reach() {
            None => Err(too_large(format_args!("a {} tensor of shape {:?}", self.dtype, self.shape()))),
            Some(_) if self.shape().contains(&0) => Ok(self.offset * self.dtype.size()),
            Some((..0, _)) => Err(invalid!(
                "strides {:?} at offset {} reach before the start of the payload",
                self.strides(),
                self.offset
            )),
            Some((_, high)) => Ok((high as usize + 1) * self.dtype.size()),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("dtype", &self.dtype)
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("offset", &self.offset)
            .field("name", &self.name)
            .field("model_id", &self.model_id)
            .field("layout", &self.layout)
            .field("quantization", &self.quantization())
            .finish()
    }
}

fn bad_scale(scale: f64) -> crate::Error {
    invalid!("a quantisation scale must be finite and not zero, not {scale}")
}

fn too_many_dimensions(rank: usize) -> crate::Error {
    invalid!("a tensor has at most {} dimensions, not {rank}", Tensor::MAX_RANK)
}
