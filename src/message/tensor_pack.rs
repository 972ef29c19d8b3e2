//! Packing a strided tensor densely.

use fearless_simd::{Level, dispatch};

use super::Tensor;
use crate::error::{Result, invalid};

impl Tensor {
    /// Copies the elements from `payload` into `dense`, in row-major order. Neither needs alignment.
    pub fn pack(&self, payload: &[u8], dense: &mut [u8]) -> Result<()> {
        self.require_len(payload.len())?;
        let size = self.dtype().size();
        let needed = self.element_count() * size;
        if dense.len() != needed {
            return Err(invalid!("the packed tensor takes {needed} bytes, not {}", dense.len()));
        }
        if needed == 0 {
            return Ok(());
        }
        // The dense inner dimensions are copied as one run.
        let (mut outer, mut run) = (self.shape().len(), 1);
        while outer > 0 && (self.shape()[outer - 1] == 1 || self.strides()[outer - 1] == run as isize) {
            outer -= 1;
            run *= self.shape()[outer];
        }
        let packer = Packer { payload, size, run: run * size };
        packer.pack(&self.shape()[..outer], &self.strides()[..outer], self.offset() as isize, dense);
        Ok(())
    }
}

struct Packer<'a> {
    payload: &'a [u8],
    size: usize,
    /// Bytes that follow each other on both sides.
    run: usize,
}

impl Packer<'_> {
    fn pack(&self, shape: &[usize], strides: &[isize], first: isize, dense: &mut [u8]) {
        if matches!(shape, [count] | [count, 3] if *count >= 32)
            && dispatch!(Level::new(), _simd => self.pixels(shape, strides, first, dense))
        {
            return;
        }
        match (shape, self.run) {
            ([], _) => self.runs(self.run, first, 0, dense),
            // A constant length turns each short copy into one move.
            ([_], 1) => self.runs(1, first, strides[0], dense),
            ([_], 2) => self.runs(2, first, strides[0], dense),
            ([_], 3) => self.runs(3, first, strides[0], dense),
            ([_], 4) => self.runs(4, first, strides[0], dense),
            ([_], 8) => self.runs(8, first, strides[0], dense),
            ([_], run) => self.runs(run, first, strides[0], dense),
            ([count, inner @ ..], _) => {
                for (index, part) in dense.chunks_exact_mut(dense.len() / count).enumerate() {
                    self.pack(inner, &strides[1..], first + index as isize * strides[0], part);
                }
            }
        }
    }

    /// The reorderings of a picture's three channels, as loops that the compiler vectorises. Returns false for any other.
    #[inline(always)]
    fn pixels(&self, shape: &[usize], strides: &[isize], first: isize, dense: &mut [u8]) -> bool {
        match (self.run, self.size) {
            (1, 1) => reorder::<1>(self.payload, shape, strides, first, dense),
            (4, 4) => reorder::<4>(self.payload, shape, strides, first, dense),
            _ => false,
        }
    }

    #[inline(always)]
    fn runs(&self, run: usize, first: isize, stride: isize, dense: &mut [u8]) {
        let (mut start, step) = (first as usize * self.size, stride * self.size as isize);
        for part in dense.chunks_exact_mut(run) {
            part.copy_from_slice(&self.payload[start..start + run]);
            start = start.wrapping_add_signed(step);
        }
    }
}

#[inline(always)]
fn reorder<const SIZE: usize>(
    payload: &[u8],
    shape: &[usize],
    strides: &[isize],
    first: isize,
    dense: &mut [u8],
) -> bool {
    let (elements, dense, count) = (payload.as_chunks::<SIZE>().0, dense.as_chunks_mut::<SIZE>().0, shape[0]);
    let from = |offset: isize| &elements[(first + offset) as usize..];
    match *strides {
        // One channel out of three. The payload may end with its last element.
        [3] => {
            dense[count - 1] = from(0)[3 * (count - 1)];
            dense.iter_mut().zip(from(0).as_chunks::<3>().0).for_each(|(to, pixel)| *to = pixel[0]);
        }
        // BGR as RGB.
        [3, -1] => {
            let pairs = dense.as_chunks_mut().0.iter_mut().zip(from(-2).as_chunks().0);
            pairs.for_each(|(to, &[blue, green, red])| *to = [red, green, blue]);
        }
        // Three planes as pixels.
        [1, plane] => {
            let pixels = from(0).iter().zip(from(plane)).zip(from(2 * plane));
            dense.as_chunks_mut().0.iter_mut().zip(pixels).for_each(|(to, ((&a, &b), &c))| *to = [a, b, c]);
        }
        _ => return false,
    }
    true
}
