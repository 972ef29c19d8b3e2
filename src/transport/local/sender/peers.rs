//! The publisher's half of the handshake and of the negotiation. It runs on the socket thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::outlet::{Outlet, Phase, check_rope};
use super::{Core, Locked, State};
use crate::cuda::{Gpu, Method};
use crate::error::{Error, Result};
use crate::message::{message_type::shown, printable};
use crate::os::fork::PrivateFd;
use crate::os::socket::Socket;
use crate::transport::local::directory::read_card;
use crate::transport::local::discovery::Endpoint;
use crate::transport::local::handoff::{self, Parcels};
use crate::transport::local::link::{BATCH, Incoming, Link};
use crate::transport::local::notice::{Answer, Hello, MAX_PACKET, Notice, Welcome};
use crate::transport::local::probe::Probes;
use crate::transport::local::ring::Violation;
use crate::transport::local::{PROBING_PEER, SILENT_PEER, deadline_after, wait_until};

/// A socket that has not said hello.
pub(super) struct Greeting {
    link: Arc<Link>,
    /// Until when that is waited for.
    pub deadline: Instant,
    dialled: Option<PathBuf>,
}

impl Endpoint for Core {
    fn attach(self: Arc<Self>, socket: Socket, dialled: Option<PathBuf>) -> Result<()> {
        let mut state = self.lock();
        if !state.closed {
            let (link, core) = (Link::new(socket), self.clone());
            link.watch(move |link| core.hear(link))?;
            state.greeting.push(Greeting { link, deadline: deadline_after(SILENT_PEER), dialled });
        }
        Ok(())
    }

    fn card(&self) -> Notice {
        self.describe(None)
    }

    fn report(&self, error: Error) {
        self.lock().report(error);
        self.changed.notify_all();
    }
}

impl Core {
    fn hear(self: &Arc<Self>, link: &Arc<Link>) {
        let mut state = self.lock();
        let (mut heard, mut report) = (0, None);
        let keep = loop {
            let outlet = state.outlet_of(link);
            if outlet.is_none() && !state.greeting.iter().any(|known| Arc::ptr_eq(&known.link, link)) {
                break Ok(false);
            }
            if let Some(index) = outlet {
                let outlet = &mut state.outlets[index];
                outlet.notice_delayed &= link.has_unsent();
                if let Some(Violation(reason)) = outlet.violation {
                    break Err(Error::Corrupt(format!("{} was cut off: {reason}", outlet.label)));
                }
            }
            heard += 1;
            if heard > BATCH {
                link.retry_later();
                break Ok(true);
            }
            let outcome = match (link.receive(), outlet) {
                (Incoming::Nothing, _) => break Ok(true),
                (Incoming::Stalled(error), _) => {
                    state.report(error);
                    break Ok(true);
                }
                (Incoming::Closed, _) => Ok(false),
                (Incoming::Broken(error), _) => Err(error),
                (Incoming::Notice(Notice::Refuse(reason), _), _) => {
                    Err(self.incompatible(printable(&reason)))
                }
                (Incoming::Notice(Notice::Hello(hello), fds), None) => {
                    check_rope(fds).and_then(|rope| self.welcome(&mut state, link, hello, Some(rope)))
                }
                (Incoming::Notice(Notice::Hello(_), fds), Some(index)) => {
                    check_rope(fds).map(|rope| state.outlets[index].tie(rope)).map(|()| true)
                }
                (Incoming::Notice(Notice::Inquire, _), None) => {
                    report = Some(self.activity(&mut state));
                    Ok(false)
                }
                (Incoming::Notice(notice, _), Some(index)) => {
                    self.obey(&mut state, index, notice).map(|()| true)
                }
                (Incoming::Notice(..), None) => Err(Error::Corrupt("it did not start with a hello".into())),
            };
            if !matches!(outcome, Ok(true)) {
                break outcome;
            }
        };
        match keep {
            Ok(true) => {}
            Ok(false) => state.remove(link),
            Err(error) => state.turn_away(link, error),
        }
        handoff::discard(state.litter.drain(..));
        drop(state);
        self.changed.notify_all();
        report.into_iter().for_each(|report| link.send(self.describe(Some(report))));
    }

    /// Connects the subscribers that have not answered, by the hellos that they left in the directory. They are
    /// stopped, perhaps, but they ran before us, so their messages have to be queued.
    pub(super) fn welcome_silent(self: &Arc<Self>, state: &mut State) {
        let dialled = state
            .greeting
            .iter()
            .filter_map(|greeting| Some((greeting.link.clone(), greeting.dialled.clone()?)));
        for (link, path) in dialled.collect::<Vec<_>>() {
            // Without a card, it is on its way out.
            let Ok(Ok(Notice::Hello(hello))) = read_card(&path).map(|card| Notice::decode(&card)) else {
                continue;
            };
            match self.welcome(state, &link, hello, None) {
                Ok(true) => {}
                Ok(false) => state.remove(&link),
                Err(error) => state.turn_away(&link, error),
            }
        }
    }

    fn incompatible(&self, reason: String) -> Error {
        Error::Incompatible { topic: self.address.topic.clone(), reason }
    }

    /// Returns false for a socket that is not needed.
    fn welcome(
        self: &Arc<Self>,
        state: &mut State,
        link: &Arc<Link>,
        hello: Hello,
        rope: Option<PrivateFd>,
    ) -> Result<bool> {
        let another_topic = (hello.domain, &hello.topic) != (self.address.domain, &self.address.topic);
        if another_topic || state.outlets.iter().any(|outlet| outlet.id == hello.id) {
            return Ok(false);
        }
        let subscriber = printable(&hello.label);
        if let Some(wanted) = hello.type_name.as_deref().filter(|wanted| *wanted != self.message_type.name())
        {
            return Err(self.incompatible(format!(
                "{} publishes {}, but {subscriber} subscribes to {}; use one type, or another topic",
                crate::os::process_label(),
                shown(self.message_type.name()),
                shown(wanted)
            )));
        }
        if hello.type_hash.zip(self.message_type.hash()).is_some_and(|(theirs, ours)| theirs != ours) {
            return Err(self.incompatible(format!(
                "{} and {subscriber} define {} with different fields; build both from one definition",
                crate::os::process_label(),
                self.message_type.name()
            )));
        }
        let mut definition = self.message_type.definition().filter(|_| hello.type_hash.is_none());
        if let Some((ours, theirs)) =
            self.options.share.zip(hello.share).filter(|(ours, theirs)| ours != theirs)
        {
            return Err(self.incompatible(format!(
                "the publisher says share={ours}, but {subscriber} says share={theirs}"
            )));
        }
        let (mut outlet, channel) = Outlet::new(link.clone(), hello, rope, &self.options)?;
        outlet.parcels =
            self.carries_values.then(|| Arc::new(Parcels::new(outlet.channel.ring().released.len())));
        let welcome = Welcome {
            id: self.id,
            same_process: outlet.same_process,
            type_name: self.message_type.name().into(),
            lossy: outlet.lossy,
            qos: self.options.qos,
            parcels: outlet.parcels.as_ref().map(handoff::offer),
        };
        while let Some(text) = definition {
            let (piece, rest) = text.split_at(text.floor_char_boundary(MAX_PACKET - 64));
            link.send(Notice::Definition(piece.into()));
            definition = Some(rest).filter(|rest| !rest.is_empty());
        }
        link.send_with(Notice::Welcome(welcome), channel.into_iter().chain(state.flight.board.fd().cloned()));
        if !outlet.host_only {
            state.sharing.iter().for_each(|(probes, _)| probes.offer(link));
        }
        state.greeting.retain(|known| !Arc::ptr_eq(&known.link, link));
        state.outlets.push(outlet);
        self.activate(state, state.outlets.len() - 1);
        Ok(true)
    }

    fn activate(self: &Arc<Self>, state: &mut State, index: usize) {
        let outlet = &mut state.outlets[index];
        if outlet.phase == Phase::Negotiating
            && (outlet.host_only || outlet.accepted.len() == state.sharing.len())
        {
            outlet.phase = Phase::Active;
            state.joined += 1;
            self.serve_latch(state);
            state.outlets[index].link.send(Notice::Active);
        }
        state.choose_methods();
    }

    fn obey(self: &Arc<Self>, state: &mut State, index: usize, notice: Notice) -> Result<()> {
        let outlet = &mut state.outlets[index];
        match notice {
            Notice::Probing => outlet.deadline = deadline_after(PROBING_PEER),
            Notice::Answer(answer) => self.accept_answer(state, index, answer)?,
            Notice::Connected => outlet.connected = true,
            Notice::Mapped(serial) => {
                outlet.lent.iter_mut().for_each(|lent| lent.mapped |= lent.serial == serial)
            }
            Notice::Unmapped(serial) => outlet.lent.retain(|lent| lent.serial != serial),
            Notice::Retired => outlet.link.confirm_retirement(),
            Notice::Leave => {
                outlet.phase = Phase::Left;
                while !outlet.producer.queued().is_empty() {
                    outlet.evict(&mut state.pool, &mut state.litter);
                }
                outlet.unblock();
                state.choose_methods();
            }
            _ => return Err(Error::Corrupt(format!("{} sent a notice out of turn", outlet.label))),
        }
        Ok(())
    }

    fn accept_answer(self: &Arc<Self>, state: &mut State, index: usize, answer: Answer) -> Result<()> {
        let outlet = &state.outlets[index];
        let offered = state.sharing.iter().map(|(probes, _)| probes.gpu).find(|gpu| gpu.uuid == answer.gpu);
        let Some(gpu) = offered.filter(|gpu| outlet.methods(gpu).is_none()) else {
            return Err(Error::Corrupt(format!("{} answered an offer that was not made", outlet.label)));
        };
        let objections = match answer.objections.as_slice() {
            [] => "the publisher cannot export it".into(),
            some => printable(&some.join("; ")),
        };
        let rival = state.outlets.iter().find(|other| {
            other.is_active()
                && other.share.is_some()
                && other.share != outlet.share
                && other.methods(gpu).is_some()
        });
        let unmet = match (self.options.share.or(outlet.share), rival) {
            _ if !answer.reachable => None,
            (Some(share), _) if answer.accepted.is_empty() => {
                Some(format!("share={share} does not work with {}: {objections}", outlet.label))
            }
            (Some(share), Some(rival)) if outlet.share.is_some() => Some(format!(
                "{} says share={share}, but {} has asked for another",
                outlet.label, rival.label
            )),
            _ => None,
        };
        if !answer.objections.is_empty() {
            tracing::info!("on {}, {} does not accept {objections}", self.address, outlet.label);
        }
        let outlet = &mut state.outlets[index];
        outlet.accepted.push((gpu, answer.accepted));
        outlet.deadline = deadline_after(SILENT_PEER);
        if let Some(reason) = unmet {
            // It may hold host samples, so it keeps its outlet until it closes.
            outlet.link.send(Notice::Refuse(reason.clone()));
            outlet.phase = Phase::Left;
            outlet.unblock();
            state.share_error = Some(self.incompatible(reason.clone()));
            state.report(self.incompatible(reason));
        }
        self.activate(state, index);
        Ok(())
    }

    /// Offers a GPU to all subscribers, and waits for their answers.
    #[cold]
    pub(super) fn negotiate<'a>(&'a self, state: Locked<'a>, gpu: &'static Gpu) -> Result<Locked<'a>> {
        drop(state);
        let probes = Probes::new(gpu, self.options.share)?;
        let board = self.lock().flight.board.clone();
        board.register(gpu)?;
        let asked = |outlet: &Outlet| outlet.phase != Phase::Left && !outlet.host_only;
        let mut state = self.lock();
        if state.method(gpu).is_none() {
            for outlet in state.outlets.iter_mut().filter(|outlet| asked(outlet)) {
                probes.offer(&outlet.link);
                outlet.deadline = deadline_after(SILENT_PEER);
            }
            state.sharing.push((probes, None));
        }
        let mut state = wait_until(&self.changed, state, |state| {
            let silent = state.outlets.iter().filter(|outlet| asked(outlet) && outlet.methods(gpu).is_none());
            silent.map(|outlet| outlet.deadline).max()
        });
        state.choose_methods();
        state.share_error.take().map_or(Ok(state), Err)
    }
}

impl State {
    fn outlet_of(&self, link: &Arc<Link>) -> Option<usize> {
        self.outlets.iter().position(|outlet| Arc::ptr_eq(&outlet.link, link))
    }

    fn remove(&mut self, link: &Arc<Link>) {
        self.greeting.retain(|known| !Arc::ptr_eq(&known.link, link));
        if let Some(index) = self.outlet_of(link) {
            self.outlets.remove(index).forget(&mut self.pool);
            self.choose_methods();
        }
    }

    fn turn_away(&mut self, link: &Arc<Link>, error: Error) {
        link.send(Notice::Refuse(match &error {
            Error::Incompatible { reason, .. } => reason.clone(),
            other => format!("the publisher says: {other}"),
        }));
        self.remove(link);
        self.report(error);
    }

    fn report(&mut self, error: Error) {
        tracing::warn!("{error}");
        self.peer_error = Some(error);
    }

    /// The method of new slabs on `gpu`; `None` before it has been offered.
    #[inline]
    pub(super) fn method(&self, gpu: &Gpu) -> Option<Option<Method>> {
        self.sharing.iter().find(|(probes, _)| probes.gpu == gpu).map(|(_, method)| *method)
    }

    /// Picks the first method that all accept. Failing that, explicit wishes go first, and then the majority.
    fn choose_methods(&mut self) {
        for (probes, chosen) in &mut self.sharing {
            *chosen = probes.methods().rev().max_by_key(|method| {
                let content = self.outlets.iter().filter(|outlet| {
                    outlet.is_active()
                        && outlet.methods(probes.gpu).is_some_and(|methods| methods.contains(method))
                });
                (content.clone().filter(|outlet| outlet.share.is_some()).count(), content.count())
            });
        }
    }
}
