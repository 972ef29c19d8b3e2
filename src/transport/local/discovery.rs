//! Finding peers, with no daemon: a new endpoint makes itself reachable, then dials all that already are.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use rustix::io::Errno;

use super::directory::{self, Directory};
use super::notice::Notice;
use crate::error::{Error, OsContext, Result};
use crate::os::fork::PerProcess;
use crate::os::lock;
use crate::os::reactor::Watched;
use crate::os::socket::Socket;
use crate::transport::{Address, Scheme};

/// What takes the sockets that discovery makes. A pair that starts together may get two.
pub(super) trait Endpoint: Send + Sync {
    /// `dialled` is the peer's place in the directory, if it was we who called.
    fn attach(self: Arc<Self>, socket: Socket, dialled: Option<PathBuf>) -> Result<()>;

    /// The notice that a peer can go by while this process is stopped.
    fn card(&self) -> Notice;

    /// A peer could not be connected.
    fn report(&self, error: Error);
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Publisher,
    Subscriber,
}

/// While it exists, new peers find the endpoint.
pub(super) enum Presence {
    Directory { path: PathBuf, _listener: Arc<Watched<Socket>> },
    Process { address: Address, id: u64 },
}

struct Resident {
    role: Role,
    id: u64,
    endpoint: Weak<dyn Endpoint>,
}

static RESIDENTS: PerProcess<Mutex<HashMap<Address, Vec<Resident>>>> = PerProcess::new();

impl Presence {
    pub fn announce(address: &Address, role: Role, id: u64, endpoint: Arc<dyn Endpoint>) -> Result<Self> {
        match address.scheme {
            Scheme::Shm => Self::in_directory(address, role, id, endpoint),
            _ => Self::in_process(address, role, id, endpoint),
        }
    }

    fn in_directory(address: &Address, role: Role, id: u64, endpoint: Arc<dyn Endpoint>) -> Result<Self> {
        let (ours, theirs) = if role == Role::Publisher { ("pub", "sub") } else { ("sub", "pub") };
        let (directory, key) = (Directory::open()?, topic_key(address));
        let (socket, path) =
            directory.listen(&format!("{key:016x}.{ours}.{id:016x}"), &endpoint.card().encode())?;
        let listener = Arc::new(Watched::new(socket));
        let presence = Self::Directory { path, _listener: listener.clone() };
        let held = (Arc::downgrade(&listener), Arc::downgrade(&endpoint), directory.clone());
        listener.start(move || {
            if let Some((listener, endpoint)) = held.0.upgrade().zip(held.1.upgrade()) {
                accept_all(&listener, &endpoint, &held.2);
            }
        })?;
        for path in directory.sockets(&format!("{key:016x}.{theirs}."))? {
            directory
                .connect(&path)?
                .map(|socket| endpoint.clone().attach(socket, Some(path)))
                .transpose()?;
        }
        Ok(presence)
    }

    fn in_process(address: &Address, role: Role, id: u64, endpoint: Arc<dyn Endpoint>) -> Result<Self> {
        let peers: Vec<_> = {
            let mut residents = lock(RESIDENTS.get_or_default());
            let residents = residents.entry(address.clone()).or_default();
            residents.push(Resident { role, id, endpoint: Arc::downgrade(&endpoint) });
            residents
                .iter()
                .filter(|peer| peer.role != role)
                .filter_map(|peer| peer.endpoint.upgrade())
                .collect()
        };
        let presence = Self::Process { address: address.clone(), id };
        for peer in peers {
            let (ours, theirs) = Socket::pair().or_cannot("connect two endpoints")?;
            peer.attach(theirs, None)?;
            endpoint.clone().attach(ours, None)?;
        }
        Ok(presence)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        match self {
            Self::Directory { path, .. } => directory::remove(path),
            Self::Process { address, id } => {
                let mut all = lock(RESIDENTS.get_or_default());
                let Some(residents) = all.get_mut(address) else { return };
                residents.retain(|resident| resident.id != *id);
                if residents.is_empty() {
                    all.remove(address);
                }
            }
        }
    }
}

fn accept_all(listener: &Watched<Socket>, endpoint: &Arc<dyn Endpoint>, directory: &Directory) {
    loop {
        match listener.accept() {
            Ok(socket) if directory.admits(&socket) => {
                endpoint.clone().attach(socket, None).unwrap_or_else(|error| endpoint.report(error));
            }
            Ok(_) | Err(Errno::CONNABORTED) => {}
            Err(Errno::AGAIN) => return,
            Err(cause) => {
                endpoint.report(Error::os("accept a peer", cause));
                return listener.retry_later();
            }
        }
    }
}

/// FNV-1a, which unlike std's hashers is the same in every build. The hello checks the topic itself.
fn topic_key(address: &Address) -> u64 {
    let bytes = address.domain.to_le_bytes().into_iter().chain(address.topic.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
