//! `Matcher`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use zerolane::{AnyMessage, Subscriber};

use crate::blocking::limit;
use crate::errors::{OrRaise, usage};
use crate::layout::LastLayout;
use crate::sample::Sample;
use crate::shared::Shared;
use crate::stream::UserStream;

type Inner = zerolane::Matcher<Vec<Subscriber<AnyMessage>>>;

/// Receives one sample from each of several topics, whose time_meas lie within tolerance seconds of each other.
#[pyclass(frozen, subclass, module = "zerolane._native")]
pub struct Matcher {
    inner: Shared<Inner>,
    layouts: Vec<LastLayout>,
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
        let inner = Shared::new(urls.py().detach(open).or_raise()?);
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
        let samples = self.inner.wait(py, limit(timeout)?, Inner::recv_timeout)?;
        let wrap = |(sample, last)| Sample::wrap(py, last, sample, stream.clone());
        PyTuple::new(py, samples.into_iter().zip(&self.layouts).map(wrap).collect::<PyResult<Vec<_>>>()?)
    }

    /// Unsubscribes, and ends the waits of other threads. Samples stay valid.
    fn close(&self, py: Python<'_>) {
        self.inner.close(py);
    }

    /// How many samples were dropped for having no partners.
    #[getter]
    fn unmatched(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.inner.with(py, Inner::stats)?.unmatched)
    }

    /// How many messages were sent but will never be received, over all topics.
    #[getter]
    fn lost(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.inner.with(py, Inner::stats)?.lost)
    }

    /// How many payloads have been copied between host and device, over all topics.
    #[getter]
    fn copies(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.inner.with(py, Inner::stats)?.copies)
    }
}
