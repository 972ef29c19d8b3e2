//! The answering side of a service.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Failure, Topics};
use crate::cuda::Placement;
use crate::endpoint::{Loan, Publisher, Sample, Subscriber, Url};
use crate::error::{Error, Result, invalid};
use crate::message::{AnyMessage, Cdr, FrameId, Message, MessageType, Struct};
use crate::transport::Scheme;

/// How often the replies' pools of clients that have left are given back, while requests come.
const SWEEP_EVERY_NS: u64 = 1_000_000_000;

/// Receives requests of type `Q` from any number of [`Client`](super::Client)s. No client can hold it up.
///
/// ```
/// # use {std::time::Duration, zerolane::*};
/// use zerolane::msgs::std_msgs::Int32;
///
/// # fn main() -> Result<()> {
/// let mut server = Server::<Cdr<Int32>, Cdr<Int32>>::new("intra://double")?;
/// std::thread::spawn(move || -> Result<()> {
///     let request = server.recv()?;
///     let data = 2 * request.decode()?.data;
///     request.answer(&Int32 { data })
/// });
/// let mut client = Client::<Cdr<Int32>, Cdr<Int32>>::new("intra://double")?;
/// assert_eq!(client.ask(&Int32 { data: 21 }, Duration::from_secs(5))?.data, 42);
/// # Ok(()) }
/// ```
pub struct Server<Q: Message, R: Message> {
    topics: Topics,
    pub(super) requests: Subscriber<Q>,
    reply_type: Option<MessageType>,
    failures: Arc<Publisher<Cdr<Failure>>>,
    callers: Vec<Arc<Caller<R>>>,
    swept: i64,
}

/// The way back to one client.
struct Caller<R: Message> {
    id: u64,
    since: Instant,
    replies: Arc<Publisher<R>>,
    failures: Arc<Publisher<Cdr<Failure>>>,
}

impl<R: Message> Caller<R> {
    fn may_listen(&self) -> bool {
        // Through a router, a request can come ahead of the news that its client listens.
        let is_new = self.since.elapsed() < Duration::from_nanos(SWEEP_EVERY_NS);
        (is_new && self.replies.url().scheme() == Scheme::Zenoh)
            || self.replies.audience().is_ok_and(|audience| audience.subscribers > 0)
    }
}

/// A request, which dereferences to its sample. It can be kept, or moved to another thread, and answered later.
pub struct Request<Q: Message, R: Message> {
    sample: Sample<Q>,
    responder: Responder<R>,
}

/// The duty to answer one request. If it is dropped, the client gets an error.
pub struct Responder<R: Message> {
    caller: Arc<Caller<R>>,
    seq: u64,
    frame_id: FrameId,
    time_meas: i64,
    answered: bool,
}

impl<Q: Message, R: Message> Server<Q, R> {
    /// On return, it is connected to the clients that already run. The URL's `hold` limits the requests that it keeps.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        Self::open(Topics::new(url)?, None, None)
    }

    pub(super) fn open(
        topics: Topics,
        request: Option<MessageType>,
        reply_type: Option<MessageType>,
    ) -> Result<Self> {
        let failures = Arc::new(Publisher::new(topics.failures())?);
        let requests = Subscriber::open(topics.requests(), request)?;
        Ok(Self { topics, requests, reply_type, failures, callers: Vec::new(), swept: 0 })
    }

    /// Takes the next request, if one is ready.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Request<Q, R>>> {
        self.requests.try_recv()?.map(|sample| self.admit(sample)).transpose()
    }

    /// Sleeps until a request comes. An error concerns one request, and the server keeps working.
    pub fn recv(&mut self) -> Result<Request<Q, R>> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`] after `timeout`.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Request<Q, R>> {
        match self.requests.recv_timeout(timeout) {
            Ok(sample) => self.admit(sample),
            Err(Error::Timeout { waited, .. }) => {
                self.sweep(crate::os::clock::unix_ns());
                Err(Error::Timeout { what: format!("a request on {}", self.topics.0.topic()), waited })
            }
            Err(error) => Err(error),
        }
    }

    /// Like [`recv`](Self::recv), on any executor.
    pub async fn recv_async(&mut self) -> Result<Request<Q, R>> {
        let sample = self.requests.recv_async().await?;
        self.admit(sample)
    }

    /// The subscriber of the requests, for a [`WaitSet`](crate::WaitSet) and for its counters.
    pub fn requests(&self) -> &Subscriber<Q> {
        &self.requests
    }

    /// As [`Subscriber::poll_fd`].
    pub fn poll_fd(&mut self) -> Result<BorrowedFd<'_>> {
        self.requests.poll_fd()
    }

    #[inline(always)]
    fn admit(&mut self, sample: Sample<Q>) -> Result<Request<Q, R>> {
        let header = sample.header();
        let caller = match self.callers.iter().find(|caller| caller.id == header.publisher_id) {
            Some(caller) => caller.clone(),
            None => self.connect(header.publisher_id, header.seq)?,
        };
        self.sweep(header.time_pub);
        let responder = Responder {
            caller,
            seq: header.seq,
            frame_id: header.frame_id,
            time_meas: header.time_meas,
            answered: false,
        };
        Ok(Request { sample, responder })
    }

    #[inline]
    fn sweep(&mut self, now: i64) {
        if now.abs_diff(self.swept) >= SWEEP_EVERY_NS {
            self.swept = now;
            self.callers.retain(|caller| caller.may_listen());
        }
    }

    #[cold]
    fn connect(&mut self, client: u64, seq: u64) -> Result<Arc<Caller<R>>> {
        self.swept = 0;
        let replies =
            Publisher::open(self.topics.replies(client), self.reply_type.clone()).inspect_err(|error| {
                let _ = self.failures.send(&Failure {
                    client,
                    seq,
                    reason: format!("the server cannot reply: {error}"),
                });
            })?;
        self.callers.push(Arc::new(Caller {
            id: client,
            since: Instant::now(),
            replies: Arc::new(replies),
            failures: self.failures.clone(),
        }));
        Ok(self.callers[self.callers.len() - 1].clone())
    }
}

impl Server<AnyMessage, AnyMessage> {
    /// Like [`new`](Self::new), for types that are only known at run time.
    pub fn with_types(
        url: impl TryInto<Url, Error: Into<Error>>,
        request: impl Into<MessageType>,
        reply: impl Into<MessageType>,
    ) -> Result<Self> {
        Self::open(Topics::new(url)?, Some(request.into()), Some(reply.into()))
    }
}

impl<Q: Message, R: Message> Request<Q, R> {
    /// Lends host memory for the reply.
    #[inline(always)]
    pub fn loan(&self, message: R) -> Result<Loan<R>> {
        self.responder.replies().loan(message)
    }

    /// Lends memory on the stream's GPU for the reply.
    pub fn loan_on(&self, stream: &impl Placement, message: R) -> Result<Loan<R>> {
        self.responder.replies().loan_on(stream, message)
    }

    /// Sends the reply, with the request's frame id and capture time unless it has its own.
    #[inline(always)]
    pub fn reply(mut self, reply: Loan<R>) -> Result<()> {
        self.responder.reply_within(&mut Some(reply), self.responder.replies().url().timeout())
    }

    /// Gives the client an error with that text.
    pub fn fail(mut self, reason: &str) -> Result<()> {
        self.responder.fail(reason)
    }

    /// Parts the sample from the duty to answer, so that a reply that takes long holds no slot.
    pub fn into_parts(self) -> (Sample<Q>, Responder<R>) {
        (self.sample, self.responder)
    }
}

impl<Q: Message, R: Struct> Request<Q, Cdr<R>> {
    /// Replies with a struct.
    pub fn answer(self, reply: &R) -> Result<()> {
        self.responder.answer(reply)
    }
}

impl<R: Message> Responder<R> {
    /// The publisher that lends memory for the reply.
    #[inline]
    pub fn replies(&self) -> &Arc<Publisher<R>> {
        &self.caller.replies
    }

    /// As [`Request::reply`].
    pub fn reply(mut self, reply: Loan<R>) -> Result<()> {
        self.reply_within(&mut Some(reply), self.replies().url().timeout())
    }

    /// Like [`reply`](Self::reply), in the way of [`Loan::publish_within`].
    #[inline]
    #[doc(hidden)]
    pub fn reply_within(&mut self, reply: &mut Option<Loan<R>>, timeout: Duration) -> Result<()> {
        if self.answered || !self.replies().has_lent(reply) {
            return Err(invalid!("a request takes one reply, which has to be its own loan"));
        }
        reply.iter_mut().for_each(|reply| reply.answer_to(self.seq, &self.frame_id, self.time_meas));
        Loan::publish_within(reply, timeout).map(|()| self.answered = true)
    }

    /// As [`Request::fail`].
    pub fn fail(&mut self, reason: &str) -> Result<()> {
        if std::mem::replace(&mut self.answered, true) {
            return Err(invalid!("the request has been answered"));
        }
        self.caller.failures.send(&Failure { client: self.caller.id, seq: self.seq, reason: reason.into() })
    }

    pub(super) fn client(&self) -> u64 {
        self.caller.id
    }
}

impl<R: Struct> Responder<Cdr<R>> {
    /// Replies with a struct.
    pub fn answer(self, reply: &R) -> Result<()> {
        let reply = self.replies().encode(reply)?;
        self.reply(reply)
    }
}

impl<R: Message> Drop for Responder<R> {
    #[inline]
    fn drop(&mut self) {
        if !self.answered {
            let _ = self.fail("the server dropped the request without a reply");
        }
    }
}

impl<Q: Message, R: Message> std::ops::Deref for Request<Q, R> {
    type Target = Sample<Q>;

    fn deref(&self) -> &Sample<Q> {
        &self.sample
    }
}

impl<Q: Message + std::fmt::Debug, R: Message> std::fmt::Debug for Request<Q, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Request").field(&self.sample).finish()
    }
}

impl<Q: Message, R: Message> std::fmt::Debug for Server<Q, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Server({})", self.topics.0)
    }
}
