//! The socket of one pair, as a stream of notices. Sending never blocks, even to a stopped peer.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::notice::{MAX_PACKET, Notice};
use crate::error::{Error, Result};
use crate::os::fork::PrivateFd;
use crate::os::lock;
use crate::os::reactor::Watched;
use crate::os::socket::Socket;

/// How many notices are read in one go, so that one peer cannot occupy the socket thread.
pub(super) const BATCH: usize = 1024;

/// A descriptor in a stopped subscriber's socket keeps its slab alive. So with this many retired slabs
/// unconfirmed, further notices stay in the outbox, where they can be taken back.
const MAX_UNCONFIRMED: usize = 4;

pub(super) struct Link {
    socket: Watched<Socket>,
    outbox: Mutex<Outbox>,
}

#[derive(Default)]
struct Outbox {
    unsent: VecDeque<Unsent>,
    /// `Retire` notices that have left, and that the peer has not confirmed.
    unconfirmed: usize,
}

struct Unsent {
    notice: Notice,
    fds: Vec<Arc<PrivateFd>>,
}

pub(super) enum Incoming {
    Notice(Notice, Vec<PrivateFd>),
    Nothing,
    /// The next notice stays unread until there are descriptors to spare. It is tried again.
    Stalled(Error),
    Broken(Error),
    /// The peer is gone, and all that it sent has been read.
    Closed,
}

impl Link {
    pub fn new(socket: Socket) -> Arc<Self> {
        Arc::new(Self { socket: Watched::new(socket), outbox: Mutex::default() })
    }

    /// Has the socket thread call `on_news` when there may be something to receive.
    pub fn watch(self: &Arc<Self>, on_news: impl Fn(&Arc<Self>) + Send + Sync + 'static) -> Result<()> {
        let link = Arc::downgrade(self);
        self.socket.start(move || {
            if let Some(link) = link.upgrade() {
                link.flush(&mut lock(&link.outbox));
                on_news(&link);
            }
        })
    }

    pub fn retry_later(&self) {
        self.socket.retry_later();
    }

    pub fn send(&self, notice: Notice) {
        self.send_with(notice, []);
    }

    pub fn send_with(&self, mut notice: Notice, fds: impl IntoIterator<Item = Arc<PrivateFd>>) {
        // A reason quotes the peer, and a packet that is too long could not be read at all.
        if let Notice::Refuse(reason) = &mut notice {
            reason.truncate(reason.floor_char_boundary(MAX_PACKET - 64));
        }
        let mut outbox = lock(&self.outbox);
        outbox.unsent.push_back(Unsent { notice, fds: fds.into_iter().collect() });
        self.flush(&mut outbox);
    }

    /// Takes back a slab's notice that has not left yet. Returns whether there was one.
    pub fn recall_slab(&self, serial: u32) -> bool {
        let outbox = &mut lock(&self.outbox).unsent;
        let found = outbox
            .iter()
            .position(|unsent| matches!(&unsent.notice, Notice::Slab(slab) if slab.serial == serial));
        found.and_then(|index| outbox.remove(index)).is_some()
    }

    pub fn confirm_retirement(&self) {
        let mut outbox = lock(&self.outbox);
        outbox.unconfirmed = outbox.unconfirmed.saturating_sub(1);
        self.flush(&mut outbox);
    }

    pub fn has_unsent(&self) -> bool {
        !lock(&self.outbox).unsent.is_empty()
    }

    fn flush(&self, outbox: &mut Outbox) {
        while let Some(Unsent { notice, fds }) =
            outbox.unsent.front().filter(|_| outbox.unconfirmed < MAX_UNCONFIRMED)
        {
            let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
            match self.socket.send(&notice.encode(), &fds) {
                // Room in the socket is news to the socket thread.
                Err(Errno::AGAIN) => return,
                Err(Errno::TOOMANYREFS | Errno::NOMEM | Errno::NOBUFS) => return self.retry_later(),
                // That a peer is gone is learnt by reading.
                _ => outbox.unconfirmed += usize::from(matches!(notice, Notice::Retire(_))),
            }
            outbox.unsent.pop_front();
        }
    }

    pub fn receive(&self) -> Incoming {
        let mut packet = [0; MAX_PACKET];
        match self.socket.receive(&mut packet) {
            Ok((0, _)) => Incoming::Closed,
            Ok((len, fds)) => match Notice::decode(&packet[..len]) {
                Ok(notice) => Incoming::Notice(notice, fds),
                Err(error) => Incoming::Broken(error),
            },
            Err(Errno::AGAIN) => Incoming::Nothing,
            Err(cause) => {
                self.retry_later();
                Incoming::Stalled(Error::os("receive shared memory from a peer", cause))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_refusal_arrives_cut_short() {
        let (ours, theirs) = Socket::pair().unwrap();
        let (ours, reason) = (Link::new(ours), "€".repeat(MAX_PACKET));
        ours.send(Notice::Refuse(reason.clone()));
        let Incoming::Notice(Notice::Refuse(heard), _) = Link::new(theirs).receive() else {
            panic!("no refusal has arrived")
        };
        assert!(heard.len() > 8000 && reason.starts_with(&heard));
    }
}
