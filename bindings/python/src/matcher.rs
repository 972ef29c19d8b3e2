//! `Matcher`.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use zerolane::{AnyMessage, MatcherStats, Subscriber};

use crate::blocking::{limit, patiently};
use crate::errors::{ClosedError, OrRaise, usage};
use crate::layout::LastLayout;
use crate::sample::Sample;
use crate::stream::UserStream;

type Inner = zerolane::Matcher<Vec<Subscriber<AnyMessage>>>;

/// Receives one sample from each of several topics, whose time_meas lie within tolerance seconds of each other.
#[pyclass(frozen, subclass, module = "zerolane._native")]
pub struct Matcher {
    /// `None` once it is closed. Nobody waits for the lock with the GIL, or for the GIL with the lock.
    inner: Mutex<Option<Inner>>,
    layouts: Vec<LastLayout>,
}

impl Matcher {
    fn stats(&self, py: Python<'_>) -> PyResult<MatcherStats> {
        let stats = py
            .detach(|| self.inner.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(Inner::stats));
        stats.ok_or_else(closed)?.or_raise()
    }
}

fn closed() -> PyErr {
    ClosedError::new_err("the matcher is closed")
}

#[pymethods]
impl Matcher {
    #[new]
    fn new(urls: &Bound<'_, PyAny>, tolerance: &Bound<'_, PyAny>) -> PyResult<Self> {
        let given: Vec<Bound<'_, PyAny>> =
            urls.extract().map_err(|_| usage!("{urls:?} is not a list of URLs"))?;
        let parsed = given
            .iter()
            .map(|url| Ok(crate::fields::url(url)?.write_protected()))
            .collect::<PyResult<Vec<_>>>()?;
        let tolerance = limit(Some(tolerance))?;
        let open = || Inner::new(parsed.iter().map(Subscriber::new).collect::<Result<_, _>>()?, tolerance);
        let inner = Mutex::new(Some(urls.py().detach(open).or_raise()?));
        Ok(Self { inner, layouts: given.iter().map(|_| LastLayout::new()).collect() })
    }

    /// Waits for the next set, in the order of the URLs. Raises TimeoutError. For stream, see Subscriber.recv().
    #[pyo3(signature = (timeout=None, *, stream=None))]
    fn recv<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<&Bound<'_, PyAny>>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let stream = stream.map(UserStream::new).transpose()?;
        let samples = patiently(py, limit(timeout)?, |slice| {
            // Only the first attempt has the GIL, and it is the one that does not wait.
            let mut inner = match self.inner.try_lock() {
                Ok(inner) => inner,
                Err(_) if !slice.is_zero() => self.inner.lock().unwrap_or_else(PoisonError::into_inner),
                Err(_) => {
                    return Err(zerolane::Error::Timeout {
                        what: "another thread".into(),
                        waited: Duration::ZERO,
                    });
                }
            };
            inner.as_mut().map(|inner| inner.recv_timeout(slice)).transpose()
        })?;
        let wrap = |(sample, last)| Sample::wrap(py, last, sample, stream.clone());
        PyTuple::new(
            py,
            samples
                .ok_or_else(closed)?
                .into_iter()
                .zip(&self.layouts)
                .map(wrap)
                .collect::<PyResult<Vec<_>>>()?,
        )
    }

    /// Unsubscribes, and ends the waits of other threads. Samples stay valid.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.inner.lock().unwrap_or_else(PoisonError::into_inner).take()));
    }

    /// How many samples were dropped for having no partners.
    #[getter]
    fn unmatched(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.unmatched)
    }

    /// How many messages were sent but will never be received, over all topics.
    #[getter]
    fn lost(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.lost)
    }

    /// How many payloads have been copied between host and device, over all topics.
    #[getter]
    fn copies(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.copies)
    }
}
