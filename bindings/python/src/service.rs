//! `Client` and `Server`. Requests and replies are lent and sent by a `Publisher`, which is told where they go.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use zerolane::{AnyMessage, Loan, Responder, Ticket};

use crate::blocking::limit;
use crate::errors::{OrRaise, usage};
use crate::fields::url;
use crate::layout::LastLayout;
use crate::publisher::Publisher;
use crate::sample::Sample;
use crate::shared::Shared;
use crate::stream::UserStream;
use crate::types::Type;

/// How long a thread that waits for a reply keeps the client from the others.
const TURN: Duration = Duration::from_millis(2);

/// Where a publisher's messages go.
pub enum Route {
    Topic,
    Requests(Arc<Calls>),
    Reply(Box<Shared<Responder<AnyMessage>>>),
}

pub struct Calls {
    client: Shared<zerolane::Client<AnyMessage, AnyMessage>>,
    layout: LastLayout,
    /// Of calls that Python has dropped, until the next one is sent.
    forgotten: Mutex<Vec<Ticket>>,
}

impl Route {
    #[inline]
    pub fn send(
        &self,
        unsent: &mut Option<Loan<AnyMessage>>,
        slice: Duration,
    ) -> zerolane::Result<Option<Ticket>> {
        let sent = match self {
            Self::Topic => return Loan::publish_within(unsent, slice).map(|()| None),
            Self::Reply(responder) => {
                responder.attempt(slice, |responder| responder.reply_within(unsent, slice).map(|()| None))
            }
            Self::Requests(calls) => calls.client.attempt(slice, |client| {
                calls
                    .forgotten
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .drain(..)
                    .for_each(|ticket| client.forget(ticket));
                client.send_within(unsent, slice).map(Some)
            }),
        };
        sent?.ok_or(zerolane::Error::Closed)
    }

    #[inline]
    pub fn call(&self, ticket: Option<Ticket>) -> Option<Call> {
        if let Self::Requests(calls) = self {
            Some(Call { calls: calls.clone(), ticket: ticket? })
        } else {
            None
        }
    }
}

/// A request that has been sent. Dropping it gives up on the reply.
#[pyclass(frozen, module = "zerolane")]
pub struct Call {
    calls: Arc<Calls>,
    ticket: Ticket,
}

#[pymethods]
impl Call {
    /// Waits for the reply. After a TimeoutError, it can be called again. For stream, see Subscriber.recv().
    #[pyo3(signature = (timeout=None, *, stream=None))]
    fn result<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<&Bound<'_, PyAny>>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Sample>> {
        let stream = stream.map(UserStream::new).transpose()?;
        let reply = self
            .calls
            .client
            .wait(py, limit(timeout)?, |client, slice| client.reply(self.ticket, slice.min(TURN)))?;
        Sample::wrap(py, &self.calls.layout, reply, stream)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.calls.forgotten.lock().unwrap_or_else(PoisonError::into_inner).push(self.ticket);
    }
}

/// Sends requests of one type to a server, and receives its replies of another.
#[pyclass(frozen, subclass, module = "zerolane._native")]
pub struct Client {
    calls: Arc<Calls>,
    #[pyo3(get, name = "_requests")]
    requests: Py<Publisher>,
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        py: Python<'_>,
        url: &Bound<'_, PyAny>,
        request: &Bound<'_, PyAny>,
        reply: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (url, request, reply) = (self::url(url)?.write_protected(), Type::of(request)?, Type::of(reply)?);
        let client = py
            .detach(|| zerolane::Client::with_types(url, &request.message_type, &reply.message_type))
            .or_raise()?;
        let publisher = client.requests().clone();
        let calls = Arc::new(Calls {
            client: Shared::new(client),
            layout: LastLayout::new(),
            forgotten: Mutex::default(),
        });
        Ok(Self {
            requests: Py::new(py, Publisher::over(publisher, request, Route::Requests(calls.clone())))?,
            calls,
        })
    }

    /// Waits until a server is connected. Raises TimeoutError.
    #[pyo3(signature = (timeout=None))]
    fn wait_for_server(&self, py: Python<'_>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        self.calls.client.wait(py, limit(timeout)?, |client, slice| client.wait_for_server(slice))
    }

    /// A descriptor that is readable when a reply may have come.
    fn fileno(&self, py: Python<'_>) -> PyResult<i32> {
        self.calls.client.with(py, |client| client.poll_fd().map(|fd| fd.as_raw_fd()))
    }

    /// Disconnects, and ends the waits of other threads.
    fn close(&self, py: Python<'_>) {
        self.calls.client.close(py);
        py.detach(|| self.requests.get().inner.close());
    }
}

/// Receives requests of one type from any number of clients.
#[pyclass(frozen, subclass, module = "zerolane._native")]
pub struct Server {
    server: Shared<zerolane::Server<AnyMessage, AnyMessage>>,
    reply: Type,
    layout: LastLayout,
}

#[pymethods]
impl Server {
    #[new]
    fn new(
        py: Python<'_>,
        url: &Bound<'_, PyAny>,
        request: &Bound<'_, PyAny>,
        reply: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (url, request, reply) = (self::url(url)?.write_protected(), Type::of(request)?, Type::of(reply)?);
        let server = py
            .detach(|| zerolane::Server::with_types(url, &request.message_type, &reply.message_type))
            .or_raise()?;
        Ok(Self { server: Shared::new(server), reply, layout: LastLayout::new() })
    }

    /// The next request's sample, and the publisher of its reply.
    fn _recv<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<&Bound<'_, PyAny>>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, Sample>, Publisher)> {
        let stream = stream.map(UserStream::new).transpose()?;
        let receive = |server: &mut zerolane::Server<_, _>, slice| {
            server.try_recv()?.map_or_else(|| server.recv_timeout(slice), Ok)
        };
        let (sample, responder) = self.server.wait(py, limit(timeout)?, receive)?.into_parts();
        let replies = Publisher::over(
            responder.replies().clone(),
            self.reply.clone(),
            Route::Reply(Box::new(Shared::new(responder))),
        );
        Ok((Sample::wrap(py, &self.layout, sample, stream)?, replies))
    }

    /// Gives the client of a reply's publisher an error.
    #[staticmethod]
    fn _fail(py: Python<'_>, replies: &Publisher, reason: String) -> PyResult<()> {
        let Route::Reply(responder) = &replies.route else {
            return Err(usage!("that is no reply's publisher"));
        };
        responder.with(py, |responder| responder.fail(&reason))
    }

    /// A descriptor that is readable when a request may have come.
    fn fileno(&self, py: Python<'_>) -> PyResult<i32> {
        self.server.with(py, |server| server.poll_fd().map(|fd| fd.as_raw_fd()))
    }

    /// Stops taking requests, and ends the waits of other threads.
    fn close(&self, py: Python<'_>) {
        self.server.close(py);
    }
}
