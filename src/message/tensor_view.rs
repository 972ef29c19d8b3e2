//! Typed views of a tensor's payload.

use ndarray::{ArrayBase, ArrayViewD, ArrayViewMutD, Axis, IxDyn, RawData, ShapeBuilder, StrideShape};

use super::{Container, DType, Element, Tensor};
use crate::error::{Result, invalid};

impl Tensor {
    /// Views `payload` as an array with this tensor's shape and strides.
    pub fn view<'a, E: Element>(&self, payload: &'a [u8]) -> Result<ArrayViewD<'a, E>> {
        let elements = cast(bytemuck::try_cast_slice(&payload[self.byte_range::<E>(payload.len())?]))?;
        self.oriented(ArrayViewD::from_shape(self.forward_shape(), elements))
    }

    /// Like [`view`](Self::view), for writing. Strides under which elements overlap are refused.
    pub fn view_mut<'a, E: Element>(&self, payload: &'a mut [u8]) -> Result<ArrayViewMutD<'a, E>> {
        let range = self.byte_range::<E>(payload.len())?;
        let elements = cast(bytemuck::try_cast_slice_mut(&mut payload[range]))?;
        self.oriented(ArrayViewMutD::from_shape(self.forward_shape(), elements))
    }

    /// Views `payload` as a row-major slice. A tensor that is not dense is refused.
    pub fn slice<'a, E: Element>(&self, payload: &'a [u8]) -> Result<&'a [E]> {
        self.require_dense()?;
        cast(bytemuck::try_cast_slice(&payload[self.byte_range::<E>(payload.len())?]))
    }

    /// Like [`slice`](Self::slice), for writing.
    pub fn slice_mut<'a, E: Element>(&self, payload: &'a mut [u8]) -> Result<&'a mut [E]> {
        self.require_dense()?;
        let range = self.byte_range::<E>(payload.len())?;
        cast(bytemuck::try_cast_slice_mut(&mut payload[range]))
    }

    fn require_dense(&self) -> Result<()> {
        if self.is_dense() {
            return Ok(());
        }
        Err(invalid!(
            "shape {:?} with strides {:?} is not dense; use an array view, or pack it",
            self.shape(),
            self.strides()
        ))
    }

    pub(super) fn require_len(&self, len: usize) -> Result<usize> {
        match self.payload_len()? {
            needed if needed <= len => Ok(needed),
            needed => Err(invalid!("the tensor reaches {needed} bytes, but the payload has {len}")),
        }
    }

    /// The bytes from the lowest element to the highest.
    fn byte_range<E: Element>(&self, len: usize) -> Result<std::ops::Range<usize>> {
        if self.dtype() != E::DTYPE && (self.dtype(), E::DTYPE) != (DType::Bool, DType::U8) {
            return Err(invalid!("the elements are {}, not {}", self.dtype(), E::DTYPE));
        }
        let end = self.require_len(len)?;
        match self.reach() {
            Some((low, _)) if self.element_count() > 0 => Ok(low as usize * size_of::<E>()..end),
            _ => Ok(end..end),
        }
    }

    fn forward_shape(&self) -> StrideShape<IxDyn> {
        let mut strides = IxDyn::zeros(self.shape().len());
        if self.element_count() == 0 {
            return IxDyn(self.shape()).into();
        }
        for (axis, stride) in self.strides().iter().enumerate() {
            strides[axis] = stride.unsigned_abs();
        }
        IxDyn(self.shape()).strides(strides)
    }

    fn oriented<S: RawData>(
        &self,
        view: Result<ArrayBase<S, IxDyn>, ndarray::ShapeError>,
    ) -> Result<ArrayBase<S, IxDyn>> {
        let mut view =
            view.map_err(|cause| invalid!("strides {:?} cannot be viewed: {cause}", self.strides()))?;
        for (axis, _) in self.strides().iter().enumerate().filter(|(_, stride)| **stride < 0) {
            view.invert_axis(Axis(axis));
        }
        Ok(view)
    }
}

fn cast<T>(result: Result<T, bytemuck::PodCastError>) -> Result<T> {
    result.map_err(|cause| invalid!("the payload cannot be viewed as its element type: {cause}"))
}
