//! What a gateway needs of a publisher: private subscribers that are muted while nobody listens, and word of each message.

use std::sync::{Arc, Weak};
use std::time::Duration;

use smallvec::SmallVec;

use super::{Lease, Sender, Stamp, State};
use crate::error::{Error, OsContext, Result};
use crate::os::socket::Socket;
use crate::transport::local::discovery::Endpoint;
use crate::transport::local::receiver::Inlet;
use crate::transport::local::{PROBING_PEER, deadline_after, wait_until};

pub(crate) trait Relay: Send + Sync {
    /// The ids of the subscribers that are to miss the next message.
    fn muted(&self) -> SmallVec<[u64; 4]>;

    /// A message has been queued. It has a length here if it lies on the host.
    fn published(&self, len: Option<usize>, muted: &[u64]);
}

impl Sender {
    pub fn relay_to(&self, relay: Weak<dyn Relay>) {
        self.core.relay.get_or_init(|| relay);
    }

    /// Connects a subscriber that discovery does not know of.
    pub fn connect(&self, inlet: &Inlet) -> Result<()> {
        let (ours, theirs) = Socket::pair().or_cannot("connect two endpoints")?;
        self.core.clone().attach(ours, None)?;
        inlet.endpoint.clone().attach(theirs, None)?;
        let connected = |state: &State| {
            state.outlets.iter().find(|outlet| outlet.id == inlet.id).map(|outlet| outlet.connected)
        };
        let end = deadline_after(PROBING_PEER);
        let waiting =
            |state: &State| connected(state).map_or(!state.greeting.is_empty(), |done| !done).then_some(end);
        let mut state = wait_until(&self.core.changed, self.core.lock(), waiting);
        if connected(&state) == Some(true) {
            Ok(())
        } else {
            Err(state.peer_error.take().unwrap_or(Error::Closed))
        }
    }

    /// What says that a peer cannot be connected, as `take_peer_error` then does.
    pub fn reporter(&self) -> impl Fn(Error) + Send + Sync + use<> {
        let core = Arc::downgrade(&self.core);
        move |error| core.upgrade().into_iter().zip([error]).for_each(|(core, error)| core.report(error))
    }
}

impl Lease {
    #[inline(never)]
    pub(super) fn publish_relayed(&mut self, stamp: &Stamp<'_>, timeout: Duration) -> Result<()> {
        let relay = self.core.relay.get().and_then(Weak::upgrade).ok_or(Error::Closed)?;
        let muted = relay.muted();
        self.publish_to(stamp, timeout, Some(&muted))?;
        relay.published(self.streams.is_empty().then_some(stamp.len), &muted);
        Ok(())
    }
}
