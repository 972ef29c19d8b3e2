//! The calling side of a service.

use std::os::fd::BorrowedFd;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::{Failure, MAX_PENDING, Topics};
use crate::cuda::Placement;
use crate::endpoint::{Loan, Publisher, Sample, Subscriber, Url};
use crate::error::{Error, Result, invalid};
use crate::message::{AnyMessage, Cdr, Message, MessageType, Struct, printable};
use crate::os::clock::Patience;

/// How often a waiting client looks for a failure, or for the server's end.
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// Sends requests of type `Q` to a [`Server`](super::Server), and receives its replies of type `R`.
///
/// Both are ordinary messages, in host or device memory. A reply has its request's `seq`.
pub struct Client<Q: Message, R: Message> {
    topics: Topics,
    requests: std::sync::Arc<Publisher<Q>>,
    replies: Subscriber<R>,
    failures: Subscriber<Cdr<Failure>>,
    pending: Vec<Pending<R>>,
    looked: Instant,
}

/// Stands for one request, until its reply has been taken or it is [forgotten](Client::forget).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "take the reply, or forget the request"]
pub struct Ticket(u64);

struct Pending<R: Message> {
    seq: u64,
    server: Option<u64>,
    /// Whether the last look found its server gone. A reply that was on its way has until the next.
    orphaned: bool,
    outcome: Option<Box<Result<Sample<R>>>>,
}

impl<Q: Message, R: Message> Client<Q, R> {
    /// On return, it is connected to the server if that already runs.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        Self::open(Topics::new(url)?, None, None)
    }

    pub(super) fn open(
        topics: Topics,
        request: Option<MessageType>,
        reply: Option<MessageType>,
    ) -> Result<Self> {
        let requests = std::sync::Arc::new(Publisher::open(topics.requests(), request)?);
        let replies = Subscriber::open(topics.replies(requests.id()), reply)?;
        let failures = Subscriber::new(topics.failures())?;
        Ok(Self { topics, requests, replies, failures, pending: Vec::new(), looked: Instant::now() })
    }

    /// Waits until a server is connected.
    pub fn wait_for_server(&self, timeout: Duration) -> Result<()> {
        self.requests.wait_for_subscribers(1, timeout).map_err(|error| match error {
            Error::Timeout { waited, .. } => {
                Error::Timeout { what: format!("a server of {}", self.topics.0.topic()), waited }
            }
            other => other,
        })
    }

    /// Lends host memory for a request.
    #[inline(always)]
    pub fn loan(&self, message: Q) -> Result<Loan<Q>> {
        self.requests.loan(message)
    }

    /// Lends memory on the stream's GPU for a request.
    pub fn loan_on(&self, stream: &impl Placement, message: Q) -> Result<Loan<Q>> {
        self.requests.loan_on(stream, message)
    }

    /// The publisher of the requests, for its other ways of lending and its counters.
    pub fn requests(&self) -> &std::sync::Arc<Publisher<Q>> {
        &self.requests
    }

    /// Sends a request, and waits for its reply.
    ///
    /// It fails at once if there is no server, and within about 20 ms if the server ends, refuses the request or drops it.
    #[inline]
    pub fn call(&mut self, request: Loan<Q>, timeout: Duration) -> Result<Sample<R>> {
        let (mut unsent, mut patience) = (Some(request), Patience::new(timeout));
        let ticket = match self.send_within(&mut unsent, Duration::ZERO) {
            Err(error) if error.is_timeout() => {
                self.send_within(&mut unsent, patience.left().unwrap_or_default())?
            }
            sent => sent?,
        };
        let reply = self.reply(ticket, patience.left().unwrap_or_default());
        reply.map_err(|error| (self.forget(ticket), error.after(timeout)).1)
    }

    /// Like [`call`](Self::call), on any executor. Dropping the future forgets the request.
    pub async fn call_async(&mut self, request: Loan<Q>, timeout: Duration) -> Result<Sample<R>> {
        struct Call<'a, Q: Message, R: Message>(&'a mut Client<Q, R>, Option<Ticket>);
        impl<Q: Message, R: Message> Drop for Call<'_, Q, R> {
            fn drop(&mut self) {
                self.1.into_iter().for_each(|ticket| self.0.forget(ticket));
            }
        }
        let (mut call, mut unsent, mut patience) = (Call(self, None), Some(request), Patience::new(timeout));
        std::future::poll_fn(|context| {
            let Call(client, ticket) = &mut call;
            if ticket.is_none() {
                *ticket = match client.send_within(&mut unsent, Duration::ZERO) {
                    Err(error) if error.is_timeout() => None,
                    sent => Some(sent?),
                };
            }
            let left = patience.left();
            while let Poll::Ready(reply) = client.replies.poll_recv(context) {
                client.keep(reply?);
            }
            client.look()?;
            match ticket.map(|ticket| client.take(ticket)).transpose()?.flatten() {
                None if left.is_some() => {
                    // A full queue wakes nobody when it drains.
                    let pause = if ticket.is_some() { LOOK_EVERY } else { LOOK_EVERY / 10 };
                    client.replies.ring_after(left.unwrap_or_default().min(pause))?;
                    Poll::Pending
                }
                reply => Poll::Ready(reply.ok_or_else(|| client.timed_out(timeout))),
            }
        })
        .await
    }

    /// Sends a request without waiting for its reply. Up to 64 can be under way.
    #[inline(always)]
    pub fn send(&mut self, request: Loan<Q>) -> Result<Ticket> {
        self.send_within(&mut Some(request), self.topics.0.timeout())
    }

    /// Like [`send`](Self::send), with a time limit of its own for a server that is behind. Failure leaves the loan.
    #[inline]
    #[doc(hidden)]
    pub fn send_within(&mut self, request: &mut Option<Loan<Q>>, timeout: Duration) -> Result<Ticket> {
        // Replies to forgotten requests must not push out one that is wanted.
        while let Some(reply) =
            (!self.pending.is_empty()).then(|| self.replies.try_recv()).transpose()?.flatten()
        {
            self.keep(reply);
        }
        let audience = self.requests.audience()?;
        if audience.subscribers != 1
            || self.pending.len() >= MAX_PENDING as usize
            || !self.requests.has_lent(request)
        {
            return Err(self.refusal(audience.subscribers));
        }
        Loan::publish_within(request, timeout)?;
        self.pending.push(Pending {
            seq: audience.next_seq,
            server: audience.first,
            orphaned: false,
            outcome: None,
        });
        Ok(Ticket(audience.next_seq))
    }

    #[cold]
    fn refusal(&self, servers: usize) -> Error {
        match servers {
            0 => self
                .requests
                .take_peer_error()
                .unwrap_or_else(|| self.topics.failed("there is no server; start one, or wait for it")),
            1 if self.pending.len() < MAX_PENDING as usize => {
                invalid!("the request has to be a loan of this client")
            }
            1 => invalid!("{MAX_PENDING} requests await their replies; take those, or forget them"),
            _ => self
                .topics
                .failed(format!("there are {servers} servers, and each would act on it; stop all but one")),
        }
    }

    /// Takes a request's reply, if it has come.
    #[inline]
    pub fn try_reply(&mut self, ticket: Ticket) -> Result<Option<Sample<R>>> {
        while self.pending[self.index_of(ticket)?].outcome.is_none() {
            match self.replies.try_recv()? {
                Some(reply) if reply.header().seq == ticket.0 => {
                    self.forget(ticket);
                    return Ok(Some(reply));
                }
                Some(reply) => self.keep(reply),
                None => {
                    if self.looked.elapsed() < LOOK_EVERY {
                        return Ok(None);
                    }
                    self.look()?;
                    break;
                }
            }
        }
        self.take(ticket)
    }

    /// Waits for a request's reply. After a time-out the ticket is still good.
    #[inline]
    pub fn reply(&mut self, ticket: Ticket, timeout: Duration) -> Result<Sample<R>> {
        let mut patience = Patience::new(timeout);
        loop {
            if let Some(reply) = self.try_reply(ticket)? {
                return Ok(reply);
            }
            let left = patience.left();
            match left.map(|left| self.replies.recv_timeout(left.min(LOOK_EVERY))) {
                Some(Ok(reply)) if reply.header().seq == ticket.0 => {
                    self.forget(ticket);
                    return Ok(reply);
                }
                Some(Ok(reply)) => self.keep(reply),
                Some(Err(error)) if !error.is_timeout() => return Err(error),
                _ => {}
            }
            self.look()?;
            if left.is_none() {
                return self.take(ticket)?.ok_or_else(|| self.timed_out(timeout));
            }
        }
    }

    /// Gives up on a request. The server still acts on it, and its reply is discarded.
    #[inline]
    pub fn forget(&mut self, ticket: Ticket) {
        self.pending.retain(|pending| pending.seq != ticket.0);
    }

    /// As [`Subscriber::poll_fd`], for replies. A failure does not make it readable, so also try every 10 ms or so.
    pub fn poll_fd(&mut self) -> Result<BorrowedFd<'_>> {
        self.replies.poll_fd()
    }

    #[inline]
    fn index_of(&self, ticket: Ticket) -> Result<usize> {
        self.pending
            .iter()
            .position(|pending| pending.seq == ticket.0)
            .ok_or_else(|| invalid!("the ticket has been used"))
    }

    fn take(&mut self, ticket: Ticket) -> Result<Option<Sample<R>>> {
        let index = self.index_of(ticket)?;
        let outcome = self.pending[index].outcome.take();
        outcome.map(|outcome| (self.forget(ticket), *outcome).1).transpose()
    }

    fn keep(&mut self, reply: Sample<R>) {
        self.settle(reply.header().seq, Ok(reply));
    }

    fn settle(&mut self, seq: u64, outcome: Result<Sample<R>>) {
        if let Some(pending) = self.pending.iter_mut().find(|pending| pending.seq == seq) {
            pending.outcome.get_or_insert(Box::new(outcome));
        }
    }

    /// Settles the requests that the server has refused, or has left behind.
    #[cold]
    fn look(&mut self) -> Result<()> {
        while let Some(failure) = self.failures.try_recv()? {
            let Failure { client, seq, reason } = failure.decode()?;
            if client == self.requests.id() {
                self.settle(seq, Err(self.topics.failed(printable(&reason))));
            }
        }
        if self.looked.elapsed() < LOOK_EVERY {
            return Ok(());
        }
        self.looked = Instant::now();
        let (server, quiet) = (self.requests.audience()?.first, self.replies.stats()?.queued == 0);
        for pending in self.pending.iter_mut().filter(|pending| pending.server != server && quiet) {
            if std::mem::replace(&mut pending.orphaned, true) {
                pending.outcome.get_or_insert_with(|| {
                    Box::new(Err(self.topics.failed("the server ended before it replied")))
                });
            }
        }
        Ok(())
    }

    fn timed_out(&self, waited: Duration) -> Error {
        Error::Timeout { what: format!("a reply from {}", self.topics.0.topic()), waited }
    }
}

impl Client<AnyMessage, AnyMessage> {
    /// Like [`new`](Self::new), for types that are only known at run time.
    pub fn with_types(
        url: impl TryInto<Url, Error: Into<Error>>,
        request: impl Into<MessageType>,
        reply: impl Into<MessageType>,
    ) -> Result<Self> {
        Self::open(Topics::new(url)?, Some(request.into()), Some(reply.into()))
    }
}

impl<Q: Struct, R: Struct> Client<Cdr<Q>, Cdr<R>> {
    /// Like [`call`](Self::call), from one struct to another.
    pub fn ask(&mut self, request: &Q, timeout: Duration) -> Result<R> {
        self.call(self.requests.encode(request)?, timeout)?.decode()
    }

    /// Like [`call_async`](Self::call_async), from one struct to another.
    pub async fn ask_async(&mut self, request: &Q, timeout: Duration) -> Result<R> {
        self.call_async(self.requests.encode(request)?, timeout).await?.decode()
    }
}

impl<Q: Message, R: Message> std::fmt::Debug for Client<Q, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Client({})", self.topics.0)
    }
}
