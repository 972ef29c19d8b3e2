//! `Subscriber`. Iteration, callbacks and asyncio are added in `zerolane/_endpoints.py`.

use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use zerolane::{AnyMessage, Getter, SubscriberStats, Url, Waiter};

use crate::blocking::{SLICE, limit};
use crate::cell::GilCell;
use crate::errors::{ClosedError, OrRaise, exception};
use crate::layout::LastLayout;
use crate::sample::Sample;
use crate::stream::UserStream;
use crate::types::Type;

/// Receives messages from all publishers of a topic, the oldest first.
#[pyclass(frozen, subclass, module = "zerolane._native")]
pub struct Subscriber {
    layout: LastLayout,
    /// Once it is closed, its last counters.
    inner: GilCell<Result<zerolane::Subscriber<AnyMessage>, SubscriberStats>>,
    /// Only locked without the GIL. It also keeps `fileno()` open after closing.
    waiter: Mutex<Waiter>,
    url: Url,
}

fn closed() -> PyErr {
    ClosedError::new_err("the subscriber is closed")
}

impl Subscriber {
    #[inline]
    fn with<T>(
        &self,
        py: Python<'_>,
        action: impl FnOnce(&mut zerolane::Subscriber<AnyMessage>) -> zerolane::Result<T>,
    ) -> PyResult<T> {
        match &mut *self.inner.borrow(py) {
            Ok(subscriber) => action(subscriber).or_raise(),
            Err(_) => Err(closed()),
        }
    }

    fn stats(&self, py: Python<'_>) -> PyResult<SubscriberStats> {
        self.inner.borrow(py).as_ref().map_or_else(|last| Ok(*last), |open| open.stats().or_raise())
    }

    fn timed_out(&self, what: &str, waited: Duration) -> PyErr {
        exception(zerolane::Error::Timeout { what: format!("{what} {}", self.url.topic()), waited })
    }
}

#[pymethods]
impl Subscriber {
    #[new]
    #[classmethod]
    #[pyo3(signature = (url, r#type=None))]
    fn new(
        class: &Bound<'_, pyo3::types::PyType>,
        py: Python<'_>,
        url: &Bound<'_, PyAny>,
        r#type: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        // PyTorch and CuPy ignore DLPack's read-only flag, and would write into what others are reading.
        let (url, kind) = (crate::fields::url(url)?.write_protected(), r#type.map(Type::of).transpose()?);
        let (is_value, message_type) = (class.hasattr("_IS_VALUE")?, kind.map(|kind| kind.message_type));
        let open = || match (message_type, is_value) {
            (Some(known), true) => Getter::with_type(&url, known).map(Getter::into_subscriber),
            (None, true) => Getter::new(&url).map(Getter::into_subscriber),
            (Some(known), false) => zerolane::Subscriber::with_type(&url, known),
            (None, false) => zerolane::Subscriber::new(&url),
        };
        let subscriber = py.detach(open).or_raise()?;
        Ok(Self {
            waiter: Mutex::new(subscriber.waiter().or_raise()?),
            layout: LastLayout::new(),
            inner: GilCell::new(Ok(subscriber)),
            url,
        })
    }

    /// The next message, or None if none is ready. For stream, see recv().
    #[pyo3(signature = (*, stream=None))]
    fn try_recv<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, Sample>>> {
        let stream = stream.map(UserStream::new).transpose()?;
        let mut inner = self.inner.borrow(py);
        let received = inner.as_mut().map_err(|_| closed())?.try_recv();
        drop(inner);
        match received {
            Ok(Some(sample)) => Sample::wrap(py, &self.layout, sample, stream).map(Some),
            Ok(None) => Ok(None),
            Err(error) => Err(exception(error)),
        }
    }

    /// Waits for the next message. Raises TimeoutError after timeout seconds.
    ///
    /// A device sample's slot goes back behind the work of every stream of the process. With stream, you promise
    /// to use it on that one only, and nothing else is waited for.
    #[pyo3(signature = (timeout=None, *, stream=None))]
    fn recv<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<&Bound<'_, PyAny>>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Sample>> {
        let (limit, mut start) = (limit(timeout)?, None);
        loop {
            if let Some(sample) = self.try_recv(py, stream)? {
                return Ok(sample);
            }
            py.check_signals()?;
            let left = limit.saturating_sub(start.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return Err(self.timed_out("a message on", limit));
            }
            py.detach(|| self.waiter.lock().unwrap_or_else(PoisonError::into_inner).wait(left.min(SLICE)))
                .or_raise()?;
        }
    }

    /// Waits until that many publishers are connected. Raises TimeoutError.
    #[pyo3(signature = (count=1, timeout=None))]
    fn wait_for_publishers(
        &self,
        py: Python<'_>,
        count: usize,
        timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (limit, start) = (limit(timeout)?, Instant::now());
        loop {
            match self.with(py, |subscriber| Ok(subscriber.wait_for_publishers(count, Duration::ZERO)))? {
                Err(error) if error.is_timeout() && start.elapsed() < limit => py.check_signals()?,
                outcome => return outcome.map_err(|error| exception(error.after(limit))),
            }
            py.detach(|| std::thread::sleep(Duration::from_millis(2)));
        }
    }

    /// A descriptor for select() or an event loop. It is readable until try_recv() has returned None.
    fn fileno(&self, py: Python<'_>) -> PyResult<i32> {
        self.with(py, |subscriber| subscriber.poll_fd().map(|fd| fd.as_raw_fd()))
    }

    /// Why a publisher last could not be connected, if that has not been reported yet.
    fn take_peer_error(&self, py: Python<'_>) -> PyResult<Option<PyErr>> {
        self.with(py, |subscriber| Ok(subscriber.take_peer_error().map(exception)))
    }

    /// Unsubscribes, and ends the waits of other threads. Samples stay valid.
    fn close(&self, py: Python<'_>) {
        let mut last = self.stats(py).unwrap_or_default();
        last.publishers = 0;
        let closed = std::mem::replace(&mut *self.inner.borrow(py), Err(last));
        closed.into_iter().for_each(zerolane::Subscriber::close);
    }

    /// The URL that it was made with.
    #[getter]
    fn url(&self) -> String {
        self.url.to_string()
    }

    /// How many messages were sent but will never be received.
    #[getter]
    fn lost(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.lost)
    }

    /// How many of the lost came from another back end, and were malformed, of another type, or not encrypted with the key.
    #[getter]
    fn refused(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.refused)
    }

    /// How many messages have been received.
    #[getter]
    fn received(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.received)
    }

    /// How many messages were left out to keep to the URL's rate.
    #[getter]
    fn skipped(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.skipped)
    }

    /// How many payloads have been copied between host and device for this subscriber.
    #[getter]
    fn copies(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.stats(py)?.copies)
    }

    /// How many publishers are connected.
    #[getter]
    fn publishers(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.stats(py)?.publishers)
    }

    /// How many samples are kept, by themselves, by arrays or by GPU work.
    #[getter]
    fn held(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.stats(py)?.held)
    }
}
