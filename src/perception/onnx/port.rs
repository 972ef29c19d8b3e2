//! A model's inputs and outputs, and which tensors fit them.

use std::fmt;

use ort::value::{Outlet, TensorElementType, ValueType};

use crate::error::{Error, Result, invalid};
use crate::message::{DType, Tensor};

/// One dimension of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Always this size.
    Fixed(usize),
    /// Any size, but the same wherever the name appears.
    Named(String),
    /// Any size.
    Free,
}

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Empty for a scalar, and also where the model does not say.
    pub shape: Vec<Dimension>,
}

/// The sizes that one run's inputs give to named dimensions.
pub(super) type Sizes<'a> = Vec<(&'a str, usize)>;

pub(super) fn element_type(dtype: DType) -> TensorElementType {
    match dtype {
        DType::U8 => TensorElementType::Uint8,
        DType::U16 => TensorElementType::Uint16,
        DType::U32 => TensorElementType::Uint32,
        DType::U64 => TensorElementType::Uint64,
        DType::I8 => TensorElementType::Int8,
        DType::I16 => TensorElementType::Int16,
        DType::I32 => TensorElementType::Int32,
        DType::I64 => TensorElementType::Int64,
        DType::F16 => TensorElementType::Float16,
        DType::Bf16 => TensorElementType::Bfloat16,
        DType::F32 => TensorElementType::Float32,
        DType::F64 => TensorElementType::Float64,
        DType::Bool => TensorElementType::Bool,
    }
}

fn size_of(sizes: &Sizes<'_>, name: &str) -> Option<usize> {
    sizes.iter().find(|(known, _)| *known == name).map(|&(_, size)| size)
}

impl Port {
    pub(super) fn new(outlet: &Outlet) -> Result<Self> {
        let name = outlet.name();
        let unfit =
            || Error::Model(format!("the model's {name:?} is a {}, which no Tensor holds", outlet.dtype()));
        let ValueType::Tensor { ty, shape, dimension_symbols } = outlet.dtype() else { return Err(unfit()) };
        let dtype = *DType::ALL.iter().find(|dtype| element_type(**dtype) == *ty).ok_or_else(unfit)?;
        let shape =
            shape.iter().zip(dimension_symbols.iter()).map(|(&size, symbol)| match usize::try_from(size) {
                Ok(size) => Dimension::Fixed(size),
                // Some exporters write these for every unknown size.
                Err(_) if ["", "?", "None", "-1"].contains(&symbol.as_str()) => Dimension::Free,
                Err(_) => Dimension::Named(symbol.clone()),
            });
        Ok(Self { name: name.into(), dtype, shape: shape.collect() })
    }

    /// Checks that `tensor` can be this input as it lies, and notes the sizes of named dimensions.
    pub(super) fn admit<'a>(&'a self, tensor: &Tensor, sizes: &mut Sizes<'a>) -> Result<()> {
        let unfit = |reason: &str| {
            invalid!("the model takes {self}, and not {} {:?}{reason}", tensor.dtype(), tensor.shape())
        };
        if tensor.dtype() != self.dtype
            || (tensor.shape().len() != self.shape.len() && !self.shape.is_empty())
        {
            return Err(unfit(""));
        }
        if !tensor.is_dense() {
            return Err(unfit(&format!(" with strides {:?}; it has to be dense", tensor.strides())));
        }
        for (dimension, &size) in self.shape.iter().zip(tensor.shape()) {
            match dimension {
                Dimension::Fixed(fixed) if *fixed != size => return Err(unfit("")),
                Dimension::Named(name) => sizes.push((name, size)),
                _ => {}
            }
        }
        Ok(())
    }

    /// This output's shape, if it follows from the inputs'.
    pub(super) fn resolve(&self, sizes: &Sizes<'_>) -> Option<Vec<usize>> {
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Some(*size),
            Dimension::Named(name) => size_of(sizes, name)
                .filter(|&size| sizes.iter().all(|&(other, its_size)| other != name || its_size == size)),
            Dimension::Free => None,
        };
        self.shape.iter().map(size).collect::<Option<_>>().filter(|_| !self.shape.is_empty())
    }

    pub(super) fn has_names(&self) -> bool {
        self.shape.iter().any(|dimension| matches!(dimension, Dimension::Named(_)))
    }

    /// Frees the named dimensions that an output of `shape` has shown not to follow the inputs'.
    pub(super) fn correct(&mut self, shape: &[usize], sizes: &Sizes<'_>) {
        for (dimension, &size) in self.shape.iter_mut().zip(shape) {
            if matches!(dimension, Dimension::Named(name) if size_of(sizes, name).is_some_and(|named| named != size))
            {
                *dimension = Dimension::Free;
            }
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self.shape.iter().map(|dimension| match dimension {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Named(name) => name.clone(),
            Dimension::Free => "?".into(),
        });
        write!(f, "{:?} as {} [{}]", self.name, self.dtype, sizes.collect::<Vec<_>>().join(", "))
    }
}
