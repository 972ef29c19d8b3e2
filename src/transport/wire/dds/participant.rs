//! This process in one domain, and who else is there.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use super::cyclone::{self, Discovery, Entity, Remote};
use crate::error::{Result, invalid};
use crate::os::lock;
use crate::os::worker::Looping;

/// The greatest that has UDP ports.
const MAX_DOMAIN: u32 = 232;

/// A large frame overflows a default Fast DDS reader's socket, and with Cyclone's small fragments and slow heartbeat the repair
/// takes longer than a frame's period. Datagrams stay at Cyclone's usual size. The kernel may cap our own receive buffer.
const TUNING: &str = r#"<General><FragmentSize>14000B</FragmentSize></General>
    <Internal><SocketReceiveBufferSize max="16MB"/><HeartbeatInterval min="1ms" minsched="2ms">5ms</HeartbeatInterval>
    <MaxQueuedRexmitBytes>8MB</MaxQueuedRexmitBytes></Internal>"#;
const LOCALHOST: &str = r#"<General><Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces></General>
    <Discovery><ParticipantIndex>auto</ParticipantIndex><MaxAutoParticipantIndex>119</MaxAutoParticipantIndex>
    <Peers><Peer address="127.0.0.1"/></Peers></Discovery>"#;

/// The readers or the writers of one topic.
pub(super) type Side = (String, bool);

/// Is told of all on its side, at first and after each change.
pub(super) trait Watcher: Send + Sync {
    fn see(&self, remotes: &[&Remote]);
}

#[derive(Default)]
struct Domain {
    remotes: HashMap<u64, (Side, Remote)>,
    watchers: Vec<(Side, Weak<dyn Watcher>)>,
}

impl Domain {
    fn on(&self, side: &Side) -> Vec<&Remote> {
        self.remotes.values().filter(|(theirs, _)| theirs == side).map(|(_, remote)| remote).collect()
    }
}

/// The fields are dropped in this order.
pub(super) struct Participant {
    _thread: Looping,
    domain: Arc<Mutex<Domain>>,
    pub entity: Arc<Entity>,
}

impl Participant {
    pub fn join(number: u32) -> Result<Arc<Self>> {
        static FIRST_USER: OnceLock<u32> = OnceLock::new();
        static JOINED: Mutex<Vec<(u32, Weak<Participant>)>> = Mutex::new(Vec::new());
        crate::transport::wire::refuse_after_fork(&FIRST_USER, "DDS")?;
        if number > MAX_DOMAIN {
            return Err(invalid!("DDS has the domains 0 to {MAX_DOMAIN}, not {number}"));
        }
        let mut joined = lock(&JOINED);
        joined.retain(|(_, participant)| participant.strong_count() > 0);
        if let Some(participant) =
            joined.iter().find(|found| found.0 == number).and_then(|found| found.1.upgrade())
        {
            return Ok(participant);
        }
        let set = |name| std::env::var(name).unwrap_or_default();
        let local = set("ROS_LOCALHOST_ONLY") == "1"
            || matches!(&*set("ROS_AUTOMATIC_DISCOVERY_RANGE"), "LOCALHOST" | "OFF");
        let sources = [TUNING, if local { LOCALHOST } else { "" }]
            .map(|ours| format!("<CycloneDDS><Domain>{ours}</Domain></CycloneDDS>"));
        cyclone::start_domain(number, &format!("{},{}", sources.join(","), set("CYCLONEDDS_URI")))?;

        let (entity, domain) = (Arc::new(Entity::participant(number)?), Arc::<Mutex<Domain>>::default());
        let (discovery, shared) = (Discovery::new(&entity)?, domain.clone());
        let turn = move || {
            for (is_writer, handle, remote) in discovery.changes(Duration::from_millis(100)) {
                let mut domain = lock(&shared);
                let side = match remote {
                    Some(remote) => {
                        let side = (remote.topic.clone(), is_writer);
                        domain.remotes.insert(handle, (side.clone(), remote));
                        Some(side)
                    }
                    None => domain.remotes.remove(&handle).map(|(side, _)| side),
                };
                for (side, watcher) in
                    domain.watchers.iter().filter(|(watched, _)| Some(watched) == side.as_ref())
                {
                    watcher.upgrade().inspect(|watcher| watcher.see(&domain.on(side)));
                }
            }
        };
        let participant = Arc::new(Self { _thread: Looping::start("zerolane-dds", turn)?, domain, entity });
        joined.push((number, Arc::downgrade(&participant)));
        Ok(participant)
    }

    /// The watcher must not own the participant, whose thread may be the last to hold it.
    pub fn watch(&self, side: Side, watcher: Arc<dyn Watcher>) {
        let mut domain = lock(&self.domain);
        watcher.see(&domain.on(&side));
        domain.watchers.retain(|(_, watcher)| watcher.strong_count() > 0);
        domain.watchers.push((side, Arc::downgrade(&watcher)));
    }
}
