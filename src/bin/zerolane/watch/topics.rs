//! From successive surveys to the figures of each topic.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use zerolane::{Activity, EndpointReport, PublisherReport, Qos, Share, Watcher};

use crate::times::{percentile_us, unix_ns};

#[derive(Default, Serialize)]
pub struct Topic {
    pub topic: String,
    pub domain: u32,
    /// Several, if endpoints disagree, and then those are not connected.
    pub r#type: String,
    pub publishers: usize,
    pub subscribers: usize,
    pub per_second: f64,
    pub bytes_per_second: f64,
    /// Of the slowest subscriber, as is the next.
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub lost: u64,
    /// Between host and device, for subscribers.
    pub copies: u64,
    pub share: Option<Share>,
    pub slots: usize,
    pub slots_held: usize,
    pub pool_bytes: usize,
    pub endpoints: Vec<Endpoint>,
    pub holders: Vec<Holder>,
}

#[derive(Serialize)]
pub struct Endpoint {
    pub role: &'static str,
    pub process: String,
    pub r#type: Option<String>,
    pub qos: Qos,
    /// `None` if it does not answer.
    #[serde(flatten)]
    pub counts: Option<Counts>,
    pub answers: bool,
}

#[derive(Default, Serialize)]
pub struct Counts {
    pub messages: u64,
    pub peers: usize,
    pub lost: u64,
    pub copies: u64,
    pub loans: usize,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
}

#[derive(Serialize)]
pub struct Holder {
    pub process: String,
    pub kept: usize,
    pub queued: usize,
    pub oldest_s: f64,
}

/// What is remembered of a publisher.
#[derive(Default)]
struct Past {
    /// The count of messages, of bytes, and the time, of the latest message that a survey has seen.
    mark: Option<(u64, u64, i64)>,
    /// Messages and bytes a second, up to that one.
    rates: (f64, f64),
}

impl Past {
    /// Rates run from one publish to another, so that they are exact however few messages fall between surveys.
    fn rates(&mut self, report: &PublisherReport) -> (f64, f64) {
        let now = (report.stats.published, report.stats.bytes, report.last_publish);
        if let Some((count, bytes, time)) = self.mark.replace(now).filter(|mark| mark.0 > 0 && now.2 > mark.2)
        {
            let seconds = now.2.abs_diff(time) as f64 / 1e9;
            self.rates =
                (now.0.wrapping_sub(count) as f64 / seconds, now.1.wrapping_sub(bytes) as f64 / seconds);
        }
        let silence = unix_ns().saturating_sub(now.2) as f64 / 1e9;
        if silence > 0.5 && silence * self.rates.0 > 3.0 { (0.0, 0.0) } else { self.rates }
    }
}

pub struct Tracker {
    watcher: Watcher,
    filter: String,
    past: HashMap<u64, Past>,
    foreign: usize,
}

impl Tracker {
    pub fn new(filter: &str) -> Result<Self> {
        let filter = filter.trim_start_matches("shm://").trim_start_matches('/').into();
        Ok(Self { watcher: Watcher::new()?, filter, past: HashMap::new(), foreign: 0 })
    }

    pub fn update(&mut self) -> Result<Vec<Topic>> {
        let mut survey = self.watcher.survey()?;
        survey.endpoints.retain(|endpoint| endpoint.topic.contains(&self.filter));
        let mut remembered = std::mem::take(&mut self.past);
        self.foreign = survey.foreign;
        let topics =
            survey.endpoints.chunk_by(|a, b| (a.domain, &a.topic) == (b.domain, &b.topic)).map(|endpoints| {
                let mut types: Vec<_> =
                    endpoints.iter().filter_map(|endpoint| endpoint.type_name.as_deref()).collect();
                types.sort_unstable();
                types.dedup();
                let (topic, domain) = (endpoints[0].topic.clone(), endpoints[0].domain);
                let mut topic = Topic { topic, domain, r#type: types.join(", "), ..Topic::default() };
                for endpoint in endpoints {
                    let past = remembered.remove(&endpoint.id).unwrap_or_default();
                    topic.add(endpoint, self.past.entry(endpoint.id).or_insert(past));
                }
                topic.endpoints.sort_by_key(|endpoint| endpoint.role);
                topic
            });
        Ok(topics.collect())
    }

    /// What explains a list that is shorter than the user expects.
    pub fn remarks(&self, topics: &[Topic]) -> Vec<String> {
        let directory = self.watcher.directory().display();
        let matching =
            if self.filter.is_empty() { String::new() } else { format!(" matching {:?}", self.filter) };
        let none = format!(
            "no topic{matching} in {directory}; peers have to share that directory, which ZEROLANE_DIR sets"
        );
        let foreign = format!(
            "{} endpoints in {directory} are another user's, or another zerolane release's",
            self.foreign
        );
        [topics.is_empty().then_some(none), (self.foreign > 0).then_some(foreign)]
            .into_iter()
            .flatten()
            .collect()
    }
}

impl Topic {
    fn add(&mut self, endpoint: &EndpointReport, past: &mut Past) {
        let (role, counts) = match &endpoint.activity {
            Activity::Publisher(report) => {
                self.publishers += 1;
                ("publisher", report.as_ref().map(|report| self.add_publisher(report, past)))
            }
            Activity::Subscriber(report) => {
                self.subscribers += 1;
                ("subscriber", report.as_ref().map(|report| self.add_subscriber(report)))
            }
        };
        let (process, r#type, answers) =
            (endpoint.process.clone(), endpoint.type_name.clone(), counts.is_some());
        self.endpoints.push(Endpoint { role, process, r#type, qos: endpoint.qos, counts, answers });
    }

    fn add_publisher(&mut self, report: &PublisherReport, past: &mut Past) -> Counts {
        let (stats, (messages, bytes)) = (report.stats, past.rates(report));
        self.per_second += messages;
        self.bytes_per_second += bytes;
        self.share = self.share.or(stats.share);
        self.slots = self.slots.saturating_add(stats.slots);
        self.slots_held = self.slots_held.saturating_add(stats.slots.saturating_sub(stats.free_slots));
        self.pool_bytes = self.pool_bytes.saturating_add(stats.pool_bytes);
        self.holders.extend(report.holders.iter().map(|holder| Holder {
            process: holder.process.clone(),
            kept: holder.kept,
            queued: holder.queued,
            oldest_s: holder.oldest.as_secs_f64(),
        }));
        let (messages, peers, lost, copies) =
            (stats.published, stats.subscribers, stats.dropped, stats.copies);
        Counts { messages, peers, lost, copies, loans: report.loans, ..Counts::default() }
    }

    fn add_subscriber(&mut self, report: &zerolane::SubscriberReport) -> Counts {
        let mut latencies = report.latencies.clone();
        let [p50_us, p99_us] =
            [50, 99].map(|percent| (!latencies.is_empty()).then(|| percentile_us(&mut latencies, percent)));
        let worse = |ours: Option<f64>, theirs: Option<f64>| ours.into_iter().chain(theirs).reduce(f64::max);
        (self.p50_us, self.p99_us) = (worse(self.p50_us, p50_us), worse(self.p99_us, p99_us));
        let stats = report.stats;
        (self.lost, self.copies) =
            (self.lost.saturating_add(stats.lost), self.copies.saturating_add(stats.copies));
        let (messages, peers, lost, copies) = (stats.received, stats.publishers, stats.lost, stats.copies);
        Counts { messages, peers, lost, copies, loans: 0, p50_us, p99_us }
    }
}
