//! Short ways to the payloads of tensors, frames and structs on the host.

use ndarray::{ArrayViewD, ArrayViewMutD};

use super::{Loan, Publisher, Sample};
use crate::error::{Result, invalid};
use crate::message::{CameraFrame, Cdr, Element, Plain, Struct, Tensor};

impl Loan<Tensor> {
    /// The elements, with the tensor's shape and strides.
    pub fn array_mut<E: Element>(&mut self) -> Result<ArrayViewMutD<'_, E>> {
        let tensor = self.message;
        tensor.view_mut(self.bytes_mut()?)
    }

    /// The elements in row-major order. A tensor that is not dense is refused.
    pub fn slice_mut<E: Element>(&mut self) -> Result<&mut [E]> {
        let tensor = self.message;
        tensor.slice_mut(self.bytes_mut()?)
    }
}

impl Sample<Tensor> {
    /// The elements, with the tensor's shape and strides.
    pub fn array<E: Element>(&self) -> Result<ArrayViewD<'_, E>> {
        self.view(self.bytes()?)
    }

    /// The elements in row-major order. A tensor that is not dense is refused.
    pub fn as_slice<E: Element>(&self) -> Result<&[E]> {
        self.slice(self.bytes()?)
    }
}

impl Loan<CameraFrame> {
    /// The pixels, shaped as [`CameraFrame::tensor`] says.
    pub fn array_mut<E: Element>(&mut self) -> Result<ArrayViewMutD<'_, E>> {
        self.tensor()?.view_mut(self.bytes_mut()?)
    }

    /// One plane, without its padding.
    pub fn plane_mut<E: Element>(&mut self, index: usize) -> Result<ArrayViewMutD<'_, E>> {
        self.plane_tensor(index)?.view_mut(self.bytes_mut()?)
    }
}

impl Sample<CameraFrame> {
    /// The pixels, shaped as [`CameraFrame::tensor`] says.
    pub fn array<E: Element>(&self) -> Result<ArrayViewD<'_, E>> {
        self.tensor()?.view(self.bytes()?)
    }

    /// One plane, without its padding.
    pub fn plane<E: Element>(&self, index: usize) -> Result<ArrayViewD<'_, E>> {
        self.plane_tensor(index)?.view(self.bytes()?)
    }
}

impl<T: bytemuck::Pod> Loan<Plain<T>> {
    /// The structs.
    pub fn values_mut(&mut self) -> Result<&mut [T]> {
        bytemuck::try_cast_slice_mut(self.bytes_mut()?).map_err(|cause| invalid!("{cause}"))
    }

    /// The first struct.
    pub fn value_mut(&mut self) -> Result<&mut T> {
        self.values_mut()?.first_mut().ok_or_else(|| invalid!("the message has no struct"))
    }
}

impl<T: bytemuck::Pod> Sample<Plain<T>> {
    /// The structs.
    pub fn values(&self) -> Result<&[T]> {
        self.read()?.values()
    }

    /// The first struct.
    pub fn value(&self) -> Result<&T> {
        self.values()?.first().ok_or_else(|| invalid!("the message has no struct"))
    }
}

impl<S: Struct> Publisher<Cdr<S>> {
    /// Encodes a struct straight into a loan. If it starts with a ROS header, that gives the frame id and the capture time.
    pub fn encode(&self, value: &S) -> Result<Loan<Cdr<S>>> {
        let mut loan = self.loan(Cdr::of(value)?)?;
        loan.edit()?.encode(value)?;
        loan.adopt_ros_header().map(|()| loan)
    }

    /// Encodes a struct, and publishes it.
    pub fn send(&self, value: &S) -> Result<()> {
        Ok(self.encode(value)?.publish()?)
    }
}

impl<T: crate::Message> Loan<T> {
    /// If the payload is CDR that starts with a ROS header, takes the frame id and the capture time from there, unless
    /// they have been set.
    #[doc(hidden)]
    pub fn adopt_ros_header(&mut self) -> Result<()> {
        if self.message_type().schema().is_ok_and(|schema| schema.is_stamped()) {
            let (frame_id, time_meas) = crate::message::stamp_of(self.bytes_mut()?)?;
            (self.frame_id, self.time_meas) = (self.frame_id.or(frame_id), self.time_meas.or(time_meas));
        }
        Ok(())
    }
}

impl<S: Struct> Sample<Cdr<S>> {
    /// The struct.
    pub fn decode(&self) -> Result<S> {
        S::from_cdr(self.bytes()?)
    }
}
