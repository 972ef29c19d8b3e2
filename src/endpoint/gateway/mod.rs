//! Endpoints on other libraries' transports, and those with a key.
//!
//! Such an endpoint is an ordinary one whose peer is private to its process: a subscriber that sends on what it gets, or
//! a publisher of what arrives. So pools, fences, queues and the ways of waiting are the same on every scheme.

mod entrance;
mod exits;
mod local;
mod stand_ins;

pub(super) use entrance::Entrance;
pub(super) use exits::Exits;

use std::time::Duration;

use super::Url;
use crate::error::{Error, Result};
use crate::message::MessageType;
use crate::os::clock::Patience;
use crate::transport::Qos;
use crate::transport::wire::{self, Reader, Report, Sink, Writer, cipher::Cipher};

/// A `sensor` queue within a gateway, unless the URL has a depth. One would lose from any burst.
const SENSOR_DEPTH: u32 = 4;
/// How long closing waits for a back end, whose threads a reader that is behind may hold up.
const RELEASE: Duration = Duration::from_secs(2);

impl Url {
    fn gateway_depth(&self) -> Option<u32> {
        self.options.depth.or((self.qos() == Qos::Sensor).then_some(SENSOR_DEPTH))
    }

    fn cipher(&self) -> Result<Option<Cipher>> {
        self.options.key.as_ref().map(|file| Cipher::new(file, &self.address)).transpose()
    }

    /// The URL and the type of what travels. With a key, a late reader gets a message that is encrypted anew.
    fn on_the_wire(&self, message_type: Option<&MessageType>) -> (Self, Option<MessageType>) {
        let mut url = self.clone();
        if url.options.key.take().is_none() {
            return (url, message_type.cloned());
        }
        url.options.qos = if url.qos() == Qos::Latched { Qos::Reliable } else { url.qos() };
        (url, Some(wire::cipher::sealed_type()))
    }
}

/// Waits for `count` peers. `look` gives their number, and why one could not be connected.
pub(super) fn wait_for(
    count: usize,
    peers: &str,
    url: &Url,
    timeout: Duration,
    look: impl Fn() -> (usize, Option<Error>),
) -> Result<()> {
    let mut patience = Patience::new(timeout);
    loop {
        match (look(), patience.left()) {
            ((found, _), _) if found >= count => return Ok(()),
            ((_, Some(error)), _) => return Err(error),
            (_, Some(left)) => std::thread::sleep(left.min(Duration::from_millis(1))),
            ((found, _), None) => {
                return Err(Error::Timeout {
                    what: format!("{count} {peers} of {}; there are {found}", url.topic()),
                    waited: timeout,
                });
            }
        }
    }
}

#[cfg_attr(not(feature = "dds"), expect(unused_variables, reason = "only DDS tells of other types"))]
fn writer(url: &Url, message_type: &MessageType, report: Report) -> Result<Box<dyn Writer>> {
    let (url, carried) = url.on_the_wire(Some(message_type));
    let carried = carried.as_ref().unwrap_or(message_type);
    match url.scheme() {
        #[cfg(feature = "dds")]
        crate::Scheme::Dds => wire::dds::writer(&url.address, &url.options, carried, report),
        #[cfg(feature = "zenoh")]
        crate::Scheme::Zenoh => wire::zenoh::writer(&url.address, &url.options),
        #[cfg(feature = "iceoryx2")]
        crate::Scheme::Shm2 => wire::iceoryx::writer(&url.address, &url.options),
        _ => local::writer(&url, carried),
    }
}

#[cfg_attr(not(feature = "dds"), expect(unused_variables, reason = "only DDS tells of other types"))]
fn reader(url: &Url, wanted: Option<&MessageType>, sink: Sink, report: Report) -> Result<Box<dyn Reader>> {
    let (url, carried) = url.on_the_wire(wanted);
    match url.scheme() {
        #[cfg(feature = "dds")]
        crate::Scheme::Dds => wire::dds::reader(&url.address, &url.options, carried, sink, report),
        #[cfg(feature = "zenoh")]
        crate::Scheme::Zenoh => wire::zenoh::reader(&url.address, &url.options, carried, sink),
        #[cfg(feature = "iceoryx2")]
        crate::Scheme::Shm2 => wire::iceoryx::reader(&url.address, sink),
        _ => local::reader(&url, carried, sink),
    }
}
