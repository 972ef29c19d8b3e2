//! The private publishers that stand in for remote ones.

use std::sync::Arc;

use crate::error::Result;
use crate::transport::local::receiver::Inlet;
use crate::transport::local::sender::Sender;
use crate::transport::wire::Letter;
use crate::transport::{Address, Options, Qos};

/// Each takes descriptors. Past this number, the one that has been silent longest ends.
const MAX_OPEN: usize = 32;
/// Those that have ended keep theirs until their messages have been received.
const MAX_CONNECTIONS: usize = MAX_OPEN + 16;

/// The one that was used last comes last.
#[derive(Default)]
pub(super) struct StandIns(Vec<Arc<Sender>>);

impl StandIns {
    /// What is to publish the letter. `None` means that the subscriber has to catch up first.
    pub fn find(&mut self, letter: &Letter, address: &Address, inlet: &Inlet) -> Result<Option<Arc<Sender>>> {
        let (id, message_type) = (letter.header.publisher_id, &letter.message_type);
        match self
            .0
            .iter()
            .rposition(|known| known.id() == id && known.message_type().name() == message_type.name())
        {
            Some(index) => self.0[index..].rotate_left(1),
            None if (inlet.connections)() >= MAX_CONNECTIONS => return Ok(None),
            None => {
                message_type.check()?;
                let qos = if letter.latched { Qos::Latched } else { Qos::Reliable };
                let options = Options { qos, private: Some(String::new()), ..Options::default() };
                let stand_in = Sender::new(address, &options, message_type.clone(), true, id)?;
                stand_in.connect(inlet)?;
                self.0.push(Arc::new(stand_in));
                self.0.drain(..self.0.len().saturating_sub(MAX_OPEN));
            }
        }
        Ok(self.0.last().cloned())
    }
}
