//! Looking at all endpoints from outside, without being one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::directory::{Directory, read_card};
use super::link::{Incoming, Link};
use super::notice::Notice;
use super::report::EndpointReport;
use crate::error::Result;

/// How long an endpoint has to answer.
const PATIENCE: Duration = Duration::from_millis(250);
/// How many are asked at a time, which bounds our descriptors.
const BATCH: usize = 64;

/// Asks the endpoints of `shm://` for their counters.
///
/// It is no subscriber, and holds no slot. Each endpoint's socket thread answers, and for a while afterwards a
/// subscriber reads the clock for some of its messages.
pub struct Watcher {
    directory: Directory,
    /// Endpoints that have not answered. They are not dialled again, which would fill their backlog.
    silent: HashMap<PathBuf, Arc<Link>>,
}

/// What a [`Watcher`] has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// By domain and topic.
    pub endpoints: Vec<EndpointReport>,
    /// Sockets that are there but out of reach: another user's, or another protocol version's.
    pub foreign: usize,
}

impl Watcher {
    /// Watches the directory that this process's endpoints would use.
    pub fn new() -> Result<Self> {
        Ok(Self { directory: Directory::open()?, silent: HashMap::new() })
    }

    /// That directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Whether the directory is shared with its group.
    pub fn is_shared(&self) -> bool {
        self.directory.is_shared()
    }

    /// Asks every endpoint. One that is stopped delays the first survey by a quarter of a second.
    pub fn survey(&mut self) -> Result<Survey> {
        let mut survey = Survey::default();
        // A late answer is out of date, so that endpoint is asked anew.
        self.silent.retain(|_, link| matches!(listen(link), Heard::Nothing));
        for batch in self.directory.sockets("")?.chunks(BATCH) {
            let mut asked = Vec::new();
            for path in batch {
                let card = match read_card(path).map(|card| Notice::decode(&card)) {
                    Ok(Ok(Notice::Hello(hello))) => hello.report(None),
                    Ok(Ok(Notice::Report(report))) => *report,
                    _ => {
                        survey.foreign += usize::from(path.exists());
                        continue;
                    }
                };
                if self.silent.contains_key(path) {
                    survey.endpoints.push(card);
                } else if let Some(socket) = self.directory.connect(path)? {
                    let link = Link::new(socket);
                    link.send(Notice::Inquire);
                    asked.push((path, link, card));
                } else {
                    survey.foreign += usize::from(path.exists());
                }
            }
            let start = Instant::now();
            while !asked.is_empty() && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_millis(1));
                asked.retain(|(_, link, _)| match listen(link) {
                    Heard::Report(report) => {
                        survey.endpoints.push(*report);
                        false
                    }
                    heard => matches!(heard, Heard::Nothing),
                });
            }
            for (path, link, card) in asked {
                survey.endpoints.push(card);
                self.silent.insert(path.clone(), link);
            }
        }
        survey.endpoints.sort_by(|a, b| {
            (a.domain, &a.topic, &a.process, a.id).cmp(&(b.domain, &b.topic, &b.process, b.id))
        });
        Ok(survey)
    }
}

enum Heard {
    Report(Box<EndpointReport>),
    Nothing,
    Gone,
}

fn listen(link: &Link) -> Heard {
    // A subscriber greets whoever calls.
    for _ in 0..2 {
        match link.receive() {
            Incoming::Notice(Notice::Hello(_), _) => {}
            Incoming::Notice(Notice::Report(report), _) => return Heard::Report(report),
            Incoming::Nothing | Incoming::Stalled(_) => return Heard::Nothing,
            _ => break,
        }
    }
    Heard::Gone
}

impl std::fmt::Debug for Watcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Watcher({:?})", self.directory())
    }
}
