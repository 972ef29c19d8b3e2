//! The subscriber's side of one connection: what the publisher says over the socket.

use std::sync::Arc;
use std::time::Instant;

use super::import::{Connection, Import};
use super::ledger::Ledger;
use super::queue::Queue;
use crate::cuda::HostMemory;
use crate::error::{Error, Result};
use crate::message::message_type::MAX_DEFINITION;
use crate::message::{Message, MessageType, printable};
use crate::os::fork::PrivateFd;
use crate::os::memory::Access;
use crate::os::worker::SETUP;
use crate::transport::local::channel::Channel;
use crate::transport::local::descriptor::BOARD_WORDS;
use crate::transport::local::link::{BATCH, Incoming, Link};
use crate::transport::local::notice::{Notice, Welcome};
use crate::transport::local::{PROBING_PEER, SILENT_PEER, deadline_after, handoff, probe};

/// How far a connection is.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Phase {
    Connecting,
    Active,
    /// Nothing more will be queued, but the publisher may still finish what is.
    Ending,
    /// What is unfinished now stays so.
    Gone,
}

pub(super) struct Feed<T> {
    pub link: Arc<Link>,
    pub phase: Phase,
    /// From the welcome on.
    pub queue: Option<Queue<T>>,
    /// Until when a constructor waits for the handshake.
    pub deadline: Instant,
    /// Whether a notice waits for descriptors to spare.
    pub stalled: bool,
    /// Whether the peer has turned out to want only a report.
    pub is_watcher: bool,
    same_process: bool,
    /// The pieces of the type's definition, which come ahead of the welcome.
    definition: Option<String>,
}

impl<T: Message> Feed<T> {
    pub fn new(link: Arc<Link>) -> Self {
        let deadline = deadline_after(SILENT_PEER);
        Self {
            link,
            phase: Phase::Connecting,
            queue: None,
            deadline,
            stalled: false,
            is_watcher: false,
            definition: None,
            same_process: false,
        }
    }

    /// Acts on the notices that have come. An error is worth telling the user.
    pub fn hear(&mut self, ledger: &Arc<Ledger>) -> Result<()> {
        let mut outcome = Ok(());
        let was_stalled = std::mem::take(&mut self.stalled);
        for _ in 0..BATCH {
            if self.phase == Phase::Gone {
                return outcome;
            }
            let failure = match self.link.receive() {
                Incoming::Nothing => return outcome,
                Incoming::Stalled(error) => {
                    self.stalled = true;
                    return if was_stalled { outcome } else { Err(error) };
                }
                Incoming::Closed => {
                    self.queue.iter_mut().for_each(Queue::drop_unused_imports);
                    self.phase = Phase::Gone;
                    continue;
                }
                Incoming::Notice(Notice::Refuse(reason), _) => {
                    self.phase = Phase::Ending;
                    outcome = Err(Error::Incompatible {
                        topic: ledger.address.topic.clone(),
                        reason: printable(&reason),
                    });
                    continue;
                }
                Incoming::Notice(notice, fds) => self.obey(notice, fds, ledger).err(),
                Incoming::Broken(error) => Some(error),
            };
            if let Some(error) = failure {
                self.link.send(Notice::Leave);
                self.phase = Phase::Gone;
                return Err(error);
            }
        }
        self.link.retry_later();
        outcome
    }

    fn obey(&mut self, notice: Notice, fds: Vec<PrivateFd>, ledger: &Arc<Ledger>) -> Result<()> {
        match (notice, &mut self.queue) {
            (Notice::Welcome(welcome), None) => {
                self.same_process = welcome.same_process;
                self.queue = Some(self.open(welcome, fds, ledger)?);
            }
            (Notice::Offer(offer), Some(_)) => {
                self.link.send(Notice::Probing);
                self.deadline = deadline_after(PROBING_PEER);
                let (link, ledger, same_process) = (self.link.clone(), ledger.clone(), self.same_process);
                SETUP.run(move || {
                    link.send(Notice::Answer(probe::answer(offer, fds, &ledger.options, same_process)))
                });
            }
            (Notice::Active, Some(_)) if self.phase == Phase::Connecting => {
                self.phase = Phase::Active;
                self.link.send(Notice::Connected);
            }
            (Notice::Slab(slab), Some(queue)) => {
                queue.add_import(Import::new(slab, fds.into_iter().next(), &queue.connection));
            }
            (Notice::Retire(serial), Some(queue)) => {
                queue.retain_imports(|known| known != serial);
                self.link.send(Notice::Retired);
            }
            (Notice::Definition(piece), None)
                if self.definition.as_ref().is_none_or(|text| text.len() < MAX_DEFINITION) =>
            {
                self.definition.get_or_insert_default().push_str(&piece);
            }
            (Notice::Inquire, None) => self.is_watcher = true,
            (Notice::Bye, _) => self.phase = Phase::Ending,
            _ => return Err(Error::Corrupt("a publisher sent a notice out of turn".into())),
        }
        Ok(())
    }

    fn open(&mut self, welcome: Welcome, fds: Vec<PrivateFd>, ledger: &Arc<Ledger>) -> Result<Queue<T>> {
        let Ok([channel, board]) = <[_; 2]>::try_from(fds) else {
            return Err(Error::Corrupt("a welcome without its shared memory".into()));
        };
        if ledger.message_type.as_ref().is_some_and(|ours| ours.name() != welcome.type_name) {
            return Err(Error::Corrupt(format!("a welcome for the type {}", printable(&welcome.type_name))));
        }
        let channel = Channel::open(channel, ledger.options.depth(), ledger.options.hold)?;
        let message_type = match self.definition.take() {
            Some(definition) => MessageType::defined(&welcome.type_name, &definition),
            None => ledger.message_type.clone().unwrap_or_else(|| welcome.type_name.as_str().into()),
        };
        let connection = Arc::new(Connection {
            channel,
            message_type,
            qos: welcome.qos,
            ledger: ledger.clone(),
            link: self.link.clone(),
        });
        let board = HostMemory::open(board, BOARD_WORDS * 4, Access::Read)?;
        let parcels = welcome.parcels.map(handoff::take).transpose()?;
        Ok(Queue::new(connection, board, parcels, welcome))
    }

    /// Whether nothing more can come of it.
    pub fn is_spent(&self) -> bool {
        self.phase >= Phase::Ending && self.queue.as_ref().is_none_or(|queue| queue.ring().peek().is_none())
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        // Samples may keep the socket open.
        if self.phase != Phase::Gone && self.queue.is_some() {
            self.link.send(Notice::Leave);
        }
    }
}
