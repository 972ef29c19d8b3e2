//! An endpoint that several Python threads wait on in turn, and that one of them may close.

use std::sync::{Mutex, PoisonError, TryLockError};
use std::time::Duration;

use pyo3::prelude::*;

use crate::blocking::patiently;
use crate::errors::ClosedError;

/// Nobody waits for the lock with the GIL, or for the GIL with the lock.
pub struct Shared<T>(Mutex<Option<T>>);

impl<T: Send> Shared<T> {
    pub fn new(endpoint: T) -> Self {
        Self(Mutex::new(Some(endpoint)))
    }

    /// One step of [`patiently`], whose only step with the GIL is the one that has no time. `None` means closed.
    pub fn attempt<R>(
        &self,
        slice: Duration,
        action: impl FnOnce(&mut T) -> zerolane::Result<R>,
    ) -> zerolane::Result<Option<R>> {
        let mut endpoint = match self.0.try_lock() {
            Ok(endpoint) => endpoint,
            Err(TryLockError::WouldBlock) if slice.is_zero() => {
                return Err(zerolane::Error::Timeout { what: "another thread".into(), waited: slice });
            }
            Err(_) => self.0.lock().unwrap_or_else(PoisonError::into_inner),
        };
        endpoint.as_mut().map(action).transpose()
    }

    /// Repeats `action`, which waits for the time that it is given, as [`patiently`] does.
    pub fn wait<R: Send>(
        &self,
        py: Python<'_>,
        limit: Duration,
        mut action: impl FnMut(&mut T, Duration) -> zerolane::Result<R> + Send,
    ) -> PyResult<R> {
        let outcome = patiently(py, limit, |slice| self.attempt(slice, |endpoint| action(endpoint, slice)))?;
        outcome.ok_or_else(|| ClosedError::new_err("the endpoint is closed"))
    }

    /// For an action that does not wait.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        mut action: impl FnMut(&mut T) -> zerolane::Result<R> + Send,
    ) -> PyResult<R> {
        self.wait(py, Duration::MAX, |endpoint, _| action(endpoint))
    }

    pub fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().unwrap_or_else(PoisonError::into_inner).take()));
    }
}
