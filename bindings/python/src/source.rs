//! Arrays that the user publishes: NumPy's, any framework's by DLPack, and bytes.

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyBufferError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use zerolane::{DType, Location, Message, Tensor};

use crate::errors::{ExportError, OrRaise, usage};
use crate::{dlpack, ndarrays};

/// Memory of the user's, with its layout.
pub struct Source<'py> {
    pub layout: Tensor,
    pub location: Location,
    /// The address of the lowest element, from which `layout` counts.
    pub start: u64,
    _owner: Bound<'py, PyAny>,
}

impl<'py> Source<'py> {
    /// `strides` count elements, and `None` means dense.
    ///
    /// # Safety
    ///
    /// The elements, of which `first` is number 0, must be readable for as long as `owner` lives.
    pub unsafe fn new(
        first: u64,
        shape: &[usize],
        strides: Option<&[isize]>,
        dtype: DType,
        location: Location,
        owner: Bound<'py, PyAny>,
    ) -> PyResult<Self> {
        let (layout, behind) = match strides.filter(|_| !shape.contains(&0)) {
            None => (Tensor::new(shape, dtype), 0),
            Some(strides) => {
                let backwards = shape.iter().zip(strides).filter(|(_, stride)| **stride < 0);
                let behind = backwards.map(|(len, stride)| (len - 1) * stride.unsigned_abs()).sum();
                (Tensor::strided(shape, strides, behind, dtype), behind)
            }
        };
        Ok(Self {
            layout: layout.or_raise()?,
            location,
            start: first - (behind * dtype.size()) as u64,
            _owner: owner,
        })
    }

    /// `stream` is where a copy out of device memory will be queued.
    pub fn of(object: &Bound<'py, PyAny>, stream: Option<usize>) -> PyResult<Self> {
        let py = object.py();
        if let Ok(array) = object.cast::<PyUntypedArray>() {
            if !object.is_exact_instance_of::<PyUntypedArray>() && object.hasattr(intern!(py, "mask"))? {
                return Err(usage!("a masked array would lose its mask; send its filled()"));
            }
            return Self::of_numpy(array);
        }
        if let Ok(bytes) = object.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            // SAFETY: the object keeps its bytes.
            return unsafe {
                Self::new(
                    bytes.as_ptr() as u64,
                    &[bytes.len()],
                    None,
                    DType::U8,
                    Location::Host,
                    object.clone(),
                )
            };
        }
        if object.hasattr(intern!(py, "__dlpack__"))? {
            // PyTorch does not export a tensor that has gradients, and leaves out a negation that it has put off.
            let plain = match object.hasattr(intern!(py, "resolve_neg"))? {
                true => {
                    object.call_method0(intern!(py, "detach"))?.call_method0(intern!(py, "resolve_neg"))?
                }
                false => object.clone(),
            };
            return dlpack::import(&plain, stream).map_err(|error| {
                match error.is_instance_of::<PyBufferError>(py) {
                    true => ExportError::new_err(error.value(py).to_string()),
                    false => error,
                }
            });
        }
        let array = py.import(intern!(py, "numpy"))?.call_method1(intern!(py, "asarray"), (object,));
        Self::of_numpy(array.map_err(|cause| usage!("that is no array: {cause}"))?.cast()?)
    }

    /// A contiguous NumPy array that can be written where it lies, if `object` is one.
    pub fn in_place(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        let Ok(array) = object.cast::<PyUntypedArray>() else { return Ok(None) };
        // SAFETY: it is an array, and we hold the GIL.
        let (first, flags) = unsafe { ((*array.as_array_ptr()).data as u64, (*array.as_array_ptr()).flags) };
        let suits = array.is_c_contiguous() && flags & numpy::npyffi::NPY_ARRAY_WRITEABLE != 0;
        // One with swapped bytes or odd strides has been copied.
        Ok(suits.then(|| Self::of(object, None)).transpose()?.filter(|source| source.start == first))
    }

    /// A contiguous array's elements, as a row of bytes for each.
    pub fn of_records(array: &Bound<'py, PyUntypedArray>) -> PyResult<Self> {
        assert!(array.is_c_contiguous());
        let shape = [array.len(), array.dtype().itemsize()];
        // SAFETY: as in `of_numpy`, and those are its bytes.
        unsafe {
            Self::new(
                (*array.as_array_ptr()).data as u64,
                &shape,
                None,
                DType::U8,
                Location::Host,
                array.clone().into_any(),
            )
        }
    }

    /// Tells `object`'s framework that work on `stream` is about to read it.
    pub fn keep_for(
        &self,
        object: &Bound<'_, PyAny>,
        stream: Option<&crate::stream::UserStream>,
    ) -> PyResult<()> {
        stream.filter(|_| self.location != Location::Host).map_or(Ok(()), |stream| stream.record(object))
    }

    fn of_numpy(array: &Bound<'py, PyUntypedArray>) -> PyResult<Self> {
        let (py, given) = (array.py(), array.dtype());
        let dtype = ndarrays::element(&given).ok_or_else(|| usage!("an array of {given} cannot be sent"))?;
        let size = dtype.size() as isize;
        if given.is_native_byteorder() == Some(false)
            || array.strides().iter().any(|stride| stride % size != 0)
        {
            // Swapped bytes, or a field of a packed record.
            return Self::of_numpy(
                array.call_method1("astype", (ndarrays::descriptor(py, dtype)?, "C"))?.cast()?,
            );
        }
        let strides: smallvec::SmallVec<[_; Tensor::MAX_RANK]> =
            array.strides().iter().map(|stride| stride / size).collect();
        // SAFETY: an array keeps its elements, and is not resized while it has another reference.
        unsafe {
            let first = (*array.as_array_ptr()).data as u64;
            Self::new(first, array.shape(), Some(&strides), dtype, Location::Host, array.clone().into_any())
        }
    }

    /// The bytes from the lowest element to the highest.
    pub fn len(&self) -> PyResult<usize> {
        self.layout.extent().or_raise()
    }

    /// The elements in row-major order, of a host array.
    pub fn packed(&self) -> PyResult<std::borrow::Cow<'_, [u8]>> {
        let bytes = self
            .bytes()?
            .ok_or_else(|| usage!("that is done on the host, and the array is on {}", self.location))?;
        if self.layout.is_dense() {
            return Ok(bytes.into());
        }
        let mut dense = vec![0; self.layout.element_count() * self.layout.dtype().size()];
        self.layout.pack(bytes, &mut dense).or_raise().map(|()| dense.into())
    }

    /// Those bytes, if they are on the host.
    pub fn bytes(&self) -> PyResult<Option<&[u8]>> {
        Ok(match (self.location, self.len()?) {
            (Location::Cuda(_), _) => None,
            (Location::Host, 0) => Some(&[]),
            (Location::Host, len) => {
                // SAFETY: `new` has been promised that the elements are readable, and the gaps lie in the same block.
                Some(unsafe { std::slice::from_raw_parts(self.start as *const u8, len) })
            }
        })
    }
}
