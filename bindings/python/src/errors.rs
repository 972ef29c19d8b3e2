//! The library's errors as the exceptions of `zerolane/_errors.py`.

use pyo3::exceptions::PyTimeoutError;
use pyo3::{PyErr, PyResult, import_exception};

import_exception!(zerolane._errors, Error);
import_exception!(zerolane._errors, BackpressureError);
import_exception!(zerolane._errors, ClosedError);
import_exception!(zerolane._errors, ExportError);
import_exception!(zerolane._errors, ServiceError);
import_exception!(zerolane._errors, UsageError);

pub fn exception(error: zerolane::Error) -> PyErr {
    let text = error.to_string();
    match error {
        zerolane::Error::Timeout { .. } => PyTimeoutError::new_err(text),
        zerolane::Error::Behind { .. } | zerolane::Error::PoolFull { .. } => BackpressureError::new_err(text),
        zerolane::Error::Url { .. } | zerolane::Error::Invalid(_) => UsageError::new_err(text),
        zerolane::Error::Closed => ClosedError::new_err(text),
        zerolane::Error::Service { .. } => ServiceError::new_err(text),
        _ => Error::new_err(text),
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for zerolane::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

/// A `UsageError` with a formatted message.
macro_rules! usage {
    ($($format:tt)*) => { $crate::errors::UsageError::new_err(format!($($format)*)) };
}
pub(crate) use usage;
