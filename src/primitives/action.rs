//! Actions: a goal is a request whose reply is deferred, with a topic of its own for feedback and one for cancelling.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::{Client, Responder, Server, Ticket, Topics};
use crate::endpoint::{Publisher, Subscriber, Url};
use crate::error::{Error, Result, invalid};
use crate::message::msgs::std_msgs::Empty;
use crate::message::{Action, Cdr, CdrReader, CdrWriter, Field, Item, Kind, Schema, Struct, named_enum};
use crate::os::clock::Patience;
use crate::transport::Qos;

/// How long one of a goal's two queues is waited for at a time.
const TURN: Duration = Duration::from_millis(5);

named_enum! {
    /// How a goal has ended.
    #[derive(Default)]
    pub enum GoalStatus: "goal status" {
        Succeeded = "succeeded",
        /// As the client has asked.
        Canceled = "canceled",
        /// The server has given up, or has not taken it.
        #[default]
        Aborted = "aborted",
    }
}

/// The end of a goal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finished<R> {
    /// How it has ended.
    pub status: GoalStatus,
    /// What the server says of it.
    pub result: R,
}

impl<R: Struct> Item for Finished<R> {
    const LEAST: usize = 1 + R::LEAST;

    fn kind() -> Kind {
        Kind::Struct(Self::schema())
    }

    fn write(&self, writer: &mut CdrWriter<'_>) {
        (self.status as u8).write(writer);
        self.result.write(writer);
    }

    fn read(reader: &mut CdrReader<'_>) -> Result<Self> {
        let status = GoalStatus::ALL
            .get(usize::from(u8::read(reader)?))
            .ok_or_else(|| invalid!("an unknown goal status"))?;
        Ok(Self { status: *status, result: R::read(reader)? })
    }
}

impl<R: Struct> Struct for Finished<R> {
    fn schema() -> Arc<Schema> {
        let fields = vec![Field::of::<u8>("status", ""), Field::of::<R>("result", "")];
        Schema::new(&format!("{}Finished", R::schema().name()), fields, Vec::new())
    }
}

impl Topics {
    fn feedback(&self, client: u64) -> Url {
        self.lossless(&format!("_/feedback/{client:016x}"))
    }

    fn cancel(&self, client: u64) -> Url {
        self.0.below(&format!("_/cancel/{client:016x}")).with_queue(Qos::Latched, 2)
    }
}

/// Sends goals to an [`ActionServer`]. examples/navigate.rs shows both.
pub struct ActionClient<A: Action> {
    topics: Topics,
    action: PhantomData<fn(A)>,
}

/// What has become of a goal.
#[derive(Debug)]
pub enum Progress<A: Action> {
    /// It goes on.
    Feedback(A::Feedback),
    /// It has ended.
    Finished(Finished<A::Result>),
}

/// A goal that has been sent. Dropping it, or the end of its process, cancels the goal.
#[must_use = "dropping it cancels the goal"]
pub struct GoalHandle<A: Action> {
    client: Client<Cdr<A::Goal>, Cdr<Finished<A::Result>>>,
    ticket: Ticket,
    feedback: Subscriber<Cdr<A::Feedback>>,
    cancel: Publisher<Cdr<Empty>>,
    /// Kept back until the feedback before it has been taken.
    finished: Option<Finished<A::Result>>,
}

impl<A: Action> ActionClient<A> {
    /// It connects only when it sends.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        Ok(Self { topics: Topics::new(url)?, action: PhantomData })
    }

    /// Waits up to `timeout` for a server, and sends it a goal.
    pub fn send(&self, goal: &A::Goal, timeout: Duration) -> Result<GoalHandle<A>> {
        let mut client = Client::open(self.topics.clone(), None, None)?;
        let id = client.requests().id();
        let (feedback, cancel) =
            (Subscriber::new(self.topics.feedback(id))?, Publisher::new(self.topics.cancel(id))?);
        client.wait_for_server(timeout)?;
        let ticket = client.send(client.requests().encode(goal)?)?;
        Ok(GoalHandle { client, ticket, feedback, cancel, finished: None })
    }
}

impl<A: Action> GoalHandle<A> {
    /// Waits for the next feedback, or for the end. Of feedback that is not taken, the last 256 are kept.
    ///
    /// It fails promptly if the server ends, or drops the goal.
    pub fn next(&mut self, timeout: Duration) -> Result<Progress<A>> {
        let mut patience = Patience::new(timeout);
        loop {
            if let Some(feedback) = self.feedback.try_recv()? {
                return feedback.decode().map(Progress::Feedback);
            }
            if let Some(finished) = self.finished.take() {
                return Ok(Progress::Finished(finished));
            }
            let left = patience.left();
            match self.client.reply(self.ticket, left.unwrap_or_default().min(TURN)) {
                Ok(reply) => self.finished = Some(reply.decode()?),
                Err(error) if error.is_timeout() && left.is_some() => {}
                Err(error) => return Err(error.after(timeout)),
            }
        }
    }

    /// Waits for the end, and skips the feedback. After a time-out the goal goes on.
    pub fn wait(&mut self, timeout: Duration) -> Result<Finished<A::Result>> {
        self.finished.take().map_or_else(|| self.client.reply(self.ticket, timeout)?.decode(), Ok)
    }

    /// Asks the server to stop. The goal still ends with a result, which may be a success.
    pub fn cancel(&self) -> Result<()> {
        if self.cancel.audience()?.next_seq == 0 { self.cancel.send(&Empty {}) } else { Ok(()) }
    }
}

/// Receives goals, which it can work on side by side.
pub struct ActionServer<A: Action> {
    topics: Topics,
    goals: Server<Cdr<A::Goal>, Cdr<Finished<A::Result>>>,
}

/// A goal to work on, which dereferences to what the client has sent. It can be moved to another thread. If it is
/// dropped unfinished, the client gets an error.
pub struct Goal<A: Action> {
    goal: A::Goal,
    responder: Responder<Cdr<Finished<A::Result>>>,
    feedback: Publisher<Cdr<A::Feedback>>,
    cancel: Subscriber<Cdr<Empty>>,
    canceled: bool,
}

impl<A: Action> ActionServer<A> {
    /// Starts to take goals.
    pub fn new(url: impl TryInto<Url, Error: Into<Error>>) -> Result<Self> {
        let topics = Topics::new(url)?;
        Ok(Self { goals: Server::open(topics.clone(), None, None)?, topics })
    }

    /// Sleeps until a goal comes.
    pub fn recv(&mut self) -> Result<Goal<A>> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`] after `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Goal<A>> {
        let request = self.goals.recv_timeout(timeout)?;
        self.admit(request)
    }

    /// Like [`recv`](Self::recv), on any executor.
    pub async fn recv_async(&mut self) -> Result<Goal<A>> {
        let request = self.goals.recv_async().await?;
        self.admit(request)
    }

    fn admit(&self, request: super::Request<Cdr<A::Goal>, Cdr<Finished<A::Result>>>) -> Result<Goal<A>> {
        let (sample, responder) = request.into_parts();
        let feedback = Publisher::new(self.topics.feedback(responder.client()))?;
        let cancel = Subscriber::new(self.topics.cancel(responder.client()))?;
        if self.topics.0.scheme() == crate::Scheme::Zenoh {
            // A client that a router has not told of yet would look like one that is gone.
            let _ = feedback.wait_for_subscribers(1, Duration::from_secs(1));
        }
        Ok(Goal { goal: sample.decode()?, responder, feedback, cancel, canceled: false })
    }
}

impl<A: Action> Goal<A> {
    /// Tells the client how it goes. That never waits.
    pub fn feedback(&self, feedback: &A::Feedback) -> Result<()> {
        self.feedback.send(feedback)
    }

    /// Whether the client has asked to stop, or is gone. Look often, and then [`finish`](Self::finish).
    pub fn is_canceled(&mut self) -> Result<bool> {
        self.canceled |= self.cancel.try_recv()?.is_some() || self.feedback.audience()?.subscribers == 0;
        Ok(self.canceled)
    }

    /// Ends the goal.
    pub fn finish(self, status: GoalStatus, result: A::Result) -> Result<()> {
        self.responder.answer(&Finished { status, result })
    }
}

impl<A: Action> std::ops::Deref for Goal<A> {
    type Target = A::Goal;

    fn deref(&self) -> &A::Goal {
        &self.goal
    }
}
