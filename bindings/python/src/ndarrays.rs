//! NumPy arrays over our memory, and the buffer protocol by way of them.

use std::ffi::{c_int, c_ulong, c_void};
use std::sync::Arc;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArrayObject, get_type_object};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use zerolane::{DType, Tensor};

use crate::array::Array;
use crate::errors::{Error, ExportError};
use crate::memory::Memory;

/// The base of a NumPy array. It has no buffer, so NumPy refuses to make the array writable again.
#[pyclass(frozen, module = "zerolane", name = "_Memory")]
struct Base {
    _memory: Arc<Memory>,
}

/// What kind of array is made.
#[derive(Clone, Copy)]
pub struct Form<'a, 'py> {
    /// Our subclass that also has `numpy()`, instead of `numpy.ndarray`.
    pub host_array: bool,
    /// The dtype of a record, which takes the place of the tensor's last dimension of bytes.
    pub record: Option<&'a Bound<'py, PyArrayDescr>>,
}

impl Form<'_, '_> {
    pub const PLAIN: Self = Self { host_array: false, record: None };
    pub const HOST_ARRAY: Self = Self { host_array: true, record: None };
}

pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];
    let make = || {
        PyArrayDescr::new(py, dtype.name()).map(Bound::unbind).map_err(|_| {
            ExportError::new_err(format!(
                "NumPy has no {dtype}; use from_dlpack of PyTorch or JAX, or import ml_dtypes"
            ))
        })
    };
    Ok(KNOWN[dtype as usize].get_or_try_init(py, make)?.bind(py))
}

/// Our type for a NumPy dtype, in either byte order.
pub fn element(given: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    let same_kind = |dtype: &DType| {
        dtype.size() == given.itemsize()
            && descriptor(given.py(), *dtype).is_ok_and(|ours| {
                ours.kind() == given.kind() && (given.kind() != b'V' || ours.is_equiv_to(given))
            })
    };
    // NumPy seldom has bfloat16, and asking for it in vain is slow.
    let (usual, rare) = (DType::ALL.iter().copied().filter(|&dtype| dtype != DType::Bf16), [DType::Bf16]);
    usual.chain(rare).find(same_kind)
}

/// An array with the layout of `tensor` over host `memory`, which it keeps alive.
pub fn over<'py>(
    py: Python<'py>,
    memory: Arc<Memory>,
    tensor: &Tensor,
    form: Form<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (address, writable) = (memory.address(py, None)?, memory.is_writable());
    new_array(address, tensor, writable, form, Bound::new(py, Base { _memory: memory })?.into_any())
}

/// An array of one dimension that owns a copy of `bytes`.
pub fn copied<'py>(py: Python<'py>, dtype: DType, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let (descriptor, mut count) = (descriptor(py, dtype)?.clone(), (bytes.len() / dtype.size()) as isize);
    // SAFETY: NumPy takes the descriptor over, and makes room for `count` elements, which is all that is copied.
    unsafe {
        let array = PY_ARRAY_API.PyArray_Empty(py, 1, &mut count, descriptor.into_dtype_ptr(), 0);
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        let data = (*array.as_ptr().cast::<PyArrayObject>()).data;
        data.copy_from_nonoverlapping(bytes.as_ptr().cast(), count as usize * dtype.size());
        Ok(array)
    }
}

fn new_array<'py>(
    address: u64,
    tensor: &Tensor,
    writable: bool,
    form: Form<'_, 'py>,
    base: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    static HOST_ARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let (py, size) = (base.py(), tensor.dtype().size());
    let record = form.record.filter(|record| tensor.shape().last() == Some(&record.itemsize()) && size == 1);
    let descriptor = record.map_or_else(|| descriptor(py, tensor.dtype()), Ok)?.clone();
    let (mut shape, mut strides) = ([0; Tensor::MAX_RANK], [0; Tensor::MAX_RANK]);
    for (axis, (&len, &stride)) in tensor.shape().iter().zip(tensor.strides()).enumerate() {
        (shape[axis], strides[axis]) = (len as isize, stride * size as isize);
    }
    let (first, flags) =
        (address as usize + tensor.offset() * size, if writable { NPY_ARRAY_WRITEABLE } else { 0 });
    // SAFETY: the tensor lies within the memory, which `base` keeps alive. NumPy copies shape and strides, and
    // takes over the references to the descriptor and the base.
    unsafe {
        let class = match form.host_array {
            false => get_type_object(py, NpyTypes::PyArray_Type),
            true => HOST_ARRAY.import(py, "zerolane._types", "HostArray")?.as_type_ptr(),
        };
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descriptor.into_dtype_ptr(),
            tensor.shape().len() as c_int - c_int::from(record.is_some()),
            shape.as_mut_ptr(),
            strides.as_mut_ptr(),
            first as *mut c_void,
            flags,
            std::ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// An array of a loan, which turns read-only when the loan ends.
///
/// It is a view of a hidden root. NumPy gives the views that are made of it that root as their base too, so
/// the root's reference count says whether there are any.
pub struct Tracked {
    pub array: Py<PyAny>,
    root: Py<PyAny>,
}

impl Tracked {
    pub fn new<'py>(
        py: Python<'py>,
        memory: Arc<Memory>,
        tensor: &Tensor,
        form: Form<'_, 'py>,
    ) -> PyResult<Self> {
        let address = memory.address(py, None)?;
        let root =
            new_array(address, tensor, true, form, Bound::new(py, Base { _memory: memory })?.into_any())?;
        Ok(Self {
            array: new_array(address, tensor, true, form, root.clone())?.unbind(),
            root: root.unbind(),
        })
    }

    /// Makes the array read-only. Returns whether the user still has it once, and has no view of it. A further
    /// reference may be a wrapper's, such as `torch.from_numpy`'s, which would go on writing. NumPy makes a
    /// subclass's instance the base of its plain views, so there any reference may be a view's.
    pub fn revoke(self, py: Python<'_>) -> bool {
        let (array, root) = (self.array.into_bound(py), self.root.into_bound(py));
        // SAFETY: both are NumPy arrays, and we hold the GIL.
        unsafe {
            for array in [&array, &root] {
                (*array.as_ptr().cast::<PyArrayObject>()).flags &= !NPY_ARRAY_WRITEABLE;
            }
            // The root's two are ours and the array's.
            array.is_exact_instance_of::<numpy::PyUntypedArray>()
                && ffi::Py_REFCNT(array.as_ptr()) == 2
                && ffi::Py_REFCNT(root.as_ptr()) == 2
        }
    }
}

/// `PyBufferProcs`.
#[repr(C)]
struct BufferProcs {
    get: unsafe extern "C" fn(*mut ffi::PyObject, *mut c_void, c_int) -> c_int,
    release: usize,
}

unsafe extern "C" {
    fn PyObject_GetBuffer(exporter: *mut ffi::PyObject, view: *mut c_void, flags: c_int) -> c_int;
}

/// Has an array fill in the view. That array then owns it, and keeps the memory alive.
unsafe extern "C" fn get_buffer(exporter: *mut ffi::PyObject, view: *mut c_void, flags: c_int) -> c_int {
    Python::attach(|py| {
        // SAFETY: CPython passes a live instance, and a view to fill.
        unsafe {
            let array = Borrowed::from_ptr(py, exporter).cast::<Array>().map_err(PyErr::from);
            match array.and_then(|array| array.get().host_buffer(py)) {
                Ok(array) => PyObject_GetBuffer(array.as_ptr(), view, flags),
                Err(error) => {
                    error.restore(py);
                    -1
                }
            }
        }
    })
}

/// The stable ABI has the buffer slots only from Python 3.11 on, so PyO3 cannot set them for a wheel that also
/// serves 3.8. Their place in a type has been the same in every Python 3, which its neighbour is checked for.
pub fn add_buffer_protocol(class: &Bound<'_, PyType>) -> PyResult<()> {
    const TP_AS_BUFFER: usize = 20;
    static PROCS: BufferProcs = BufferProcs { get: get_buffer, release: 0 };
    // SAFETY: a type object is far longer than these words, and no instance or subclass exists yet that
    // could see the change. The word is only written if `tp_flags` follows it.
    unsafe {
        let slot = class.as_type_ptr().cast::<*const BufferProcs>().add(TP_AS_BUFFER);
        if *slot.add(1).cast::<c_ulong>() != ffi::PyType_GetFlags(class.as_type_ptr()) {
            return Err(Error::new_err(
                "this Python lays out its types in a way that zerolane does not know",
            ));
        }
        *slot = &PROCS;
    }
    Ok(())
}
