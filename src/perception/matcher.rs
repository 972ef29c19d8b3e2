//! Matching the messages of several topics by capture time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::endpoint::{Sample, Subscriber, WaitKey, WaitSet};
use crate::error::{Error, Result, invalid};
use crate::message::Message;
use crate::transport::local::receiver::SubscriberStats;

/// A topic's time going back by more than this is a new start, such as a recording that loops.
const RESTART_NS: i64 = 1_000_000_000;

/// Receives sets of one sample from each topic, whose `time_meas` lie within a tolerance. Nothing is copied.
///
/// A set is returned as soon as there is one: each topic gives the sample that is closest to the latest of their
/// oldest. Up to half of a subscriber's `hold` waits here for partners. Further messages stay in its queue, so
/// its QoS decides whether the publisher waits or they are lost.
///
/// ```
/// # use {std::time::Duration, zerolane::*};
/// # fn main() -> Result<()> {
/// let topics = (Subscriber::<CameraFrame>::new("intra://left")?, Subscriber::<Tensor>::new("intra://depth")?);
/// let mut rig = Matcher::new(topics, Duration::from_millis(5))?;
/// # let (left, depth) = (Publisher::new("intra://left")?, Publisher::new("intra://depth")?);
/// # let mut frame = left.loan(CameraFrame::new(2, 2, PixelFormat::Mono8))?;
/// # let mut tensor = depth.loan(Tensor::new(&[2, 2], DType::F32)?)?;
/// # frame.set_time_meas(1_000); tensor.set_time_meas(2_000); frame.publish()?; tensor.publish()?;
/// let (frame, depth) = rig.recv()?;
/// assert!(frame.header().time_meas.abs_diff(depth.header().time_meas) <= 5_000_000);
/// # Ok(()) }
/// ```
pub struct Matcher<G: Topics> {
    lanes: G::Lanes,
    tolerance: u64,
    set: WaitSet,
    stats: MatcherStats,
}

/// A matcher's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MatcherStats {
    /// Sets returned.
    pub matched: u64,
    /// Samples that were dropped for having no partners.
    pub unmatched: u64,
    /// Messages that the subscribers have lost.
    pub lost: u64,
    /// Payloads copied between host and device for the subscribers.
    pub copies: u64,
}

/// The subscribers of a [`Matcher`]: a `Vec` of one type, or a tuple of two to six types.
pub trait Topics {
    /// One sample of each, in the same form.
    type Samples;
    #[doc(hidden)]
    type Lanes;
    #[doc(hidden)]
    fn into_lanes(self) -> Self::Lanes;
    #[doc(hidden)]
    fn each(lanes: &mut Self::Lanes, visit: &mut dyn FnMut(&mut dyn Timeline));
    #[doc(hidden)]
    fn pop(lanes: &mut Self::Lanes) -> Option<Self::Samples>;
}

/// A subscriber and its waiting samples, the oldest first.
pub struct Lane<T: Message> {
    subscriber: Subscriber<T>,
    waiting: VecDeque<Sample<T>>,
    latest: i64,
    /// Set while it has room, and so is in the wait set.
    key: Option<WaitKey>,
}

/// A [`Lane`] of any type.
pub trait Timeline {
    /// How many samples may wait.
    fn room(&self) -> usize;
    /// Takes messages while there is room. On a restart it stops, and returns the new time.
    fn fill(&mut self) -> Result<Option<i64>>;
    fn watch(&mut self, set: &mut WaitSet) -> Result<()>;
    fn time(&self, index: usize) -> Option<i64>;
    fn drop_oldest(&mut self);
    /// Drops the messages from before a restart at `time`, including those in the queue.
    fn restart(&mut self, time: i64, unmatched: &mut u64) -> Result<()>;
    fn stats(&self) -> Result<SubscriberStats>;
}

impl<T: Message> Lane<T> {
    fn new(subscriber: Subscriber<T>) -> Self {
        Self { subscriber, waiting: VecDeque::new(), latest: i64::MIN, key: None }
    }

    fn insert(&mut self, sample: Sample<T>) {
        let time = sample.header().time_meas;
        self.latest = self.latest.max(time);
        self.waiting.insert(self.waiting.partition_point(|known| known.header().time_meas <= time), sample);
    }

    fn has_room(&self) -> bool {
        self.waiting.len() < self.room()
    }
}

impl<T: Message> Timeline for Lane<T> {
    fn room(&self) -> usize {
        (self.subscriber.url().hold() as usize).div_ceil(2)
    }

    fn fill(&mut self) -> Result<Option<i64>> {
        while self.has_room() {
            let Some(sample) = self.subscriber.try_recv()? else { break };
            let (time, latest) = (sample.header().time_meas, self.latest);
            self.insert(sample);
            if time < latest.saturating_sub(RESTART_NS) {
                return Ok(Some(time));
            }
        }
        Ok(None)
    }

    fn watch(&mut self, set: &mut WaitSet) -> Result<()> {
        match (self.key, self.has_room()) {
            (None, true) => self.key = Some(set.add(&self.subscriber)?),
            (Some(key), false) => self.key = set.remove(key).map(|()| None)?,
            _ => {}
        }
        Ok(())
    }

    fn time(&self, index: usize) -> Option<i64> {
        self.waiting.get(index).map(|sample| sample.header().time_meas)
    }

    fn drop_oldest(&mut self) {
        self.waiting.pop_front();
    }

    fn restart(&mut self, time: i64, unmatched: &mut u64) -> Result<()> {
        let mut queued = self.subscriber.stats()?.queued;
        loop {
            let before = self.waiting.len();
            self.waiting.retain(|sample| sample.header().time_meas <= time.saturating_add(RESTART_NS));
            *unmatched += (before - self.waiting.len()) as u64;
            self.latest = self.latest.min(time);
            if !self.waiting.is_empty() || queued == 0 {
                return Ok(());
            }
            queued -= 1;
            self.subscriber.try_recv()?.into_iter().for_each(|sample| self.insert(sample));
        }
    }

    fn stats(&self) -> Result<SubscriberStats> {
        self.subscriber.stats()
    }
}

impl<T: Message> Topics for Vec<Subscriber<T>> {
    type Samples = Vec<Sample<T>>;
    type Lanes = Vec<Lane<T>>;

    fn into_lanes(self) -> Self::Lanes {
        self.into_iter().map(Lane::new).collect()
    }

    fn each(lanes: &mut Self::Lanes, visit: &mut dyn FnMut(&mut dyn Timeline)) {
        lanes.iter_mut().for_each(|lane| visit(lane));
    }

    fn pop(lanes: &mut Self::Lanes) -> Option<Self::Samples> {
        lanes.iter_mut().map(|lane| lane.waiting.pop_front()).collect()
    }
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Message),*> Topics for ($(Subscriber<$type>,)*) {
            type Samples = ($(Sample<$type>,)*);
            type Lanes = ($(Lane<$type>,)*);

            fn into_lanes(self) -> Self::Lanes {
                ($(Lane::new(self.$index),)*)
            }

            fn each(lanes: &mut Self::Lanes, visit: &mut dyn FnMut(&mut dyn Timeline)) {
                $(visit(&mut lanes.$index);)*
            }

            fn pop(lanes: &mut Self::Lanes) -> Option<Self::Samples> {
                Some(($(lanes.$index.waiting.pop_front()?,)*))
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

impl<G: Topics> Matcher<G> {
    /// A set's earliest and latest capture times differ by at most `tolerance`. Zero matches exactly.
    pub fn new(topics: G, tolerance: Duration) -> Result<Self> {
        let (mut lanes, mut rooms) = (topics.into_lanes(), Vec::new());
        G::each(&mut lanes, &mut |lane| rooms.push(lane.room()));
        match rooms.into_iter().min() {
            None => return Err(invalid!("a matcher needs at least one topic")),
            // Only the sample after it shows that a time was wrong, or has started over.
            Some(..2) => return Err(invalid!("a matcher needs subscribers with a hold of 3 or more")),
            Some(_) => {}
        }
        let tolerance = tolerance.as_nanos().try_into().unwrap_or(u64::MAX);
        Ok(Self { lanes, tolerance, set: WaitSet::new()?, stats: MatcherStats::default() })
    }

    /// Takes the next set, if there is one.
    pub fn try_recv(&mut self) -> Result<Option<G::Samples>> {
        loop {
            self.fill()?;
            let (mut complete, mut pivot) = (true, i64::MIN);
            G::each(&mut self.lanes, &mut |lane| match lane.time(0) {
                Some(time) => pivot = pivot.max(time),
                None => complete = false,
            });
            if !complete {
                return Ok(None);
            }
            // No set can be earlier than the pivot's, so what is too old for that one is of no use.
            let (tolerance, before) = (self.tolerance, self.stats.unmatched);
            let mut earliest = pivot;
            G::each(&mut self.lanes, &mut |lane| {
                while lane.time(0).is_some_and(|time| time < pivot && time.abs_diff(pivot) > tolerance)
                    || lane.time(1).is_some_and(|next| next <= pivot && lane.time(0) != Some(next))
                {
                    lane.drop_oldest();
                    self.stats.unmatched += 1;
                }
                earliest = earliest.min(lane.time(0).unwrap_or(pivot));
            });
            if self.stats.unmatched > before {
                continue;
            }
            G::each(&mut self.lanes, &mut |lane| {
                let closer = |(time, next): (i64, i64)| {
                    next.abs_diff(pivot) < time.abs_diff(pivot) && next.abs_diff(earliest) <= tolerance
                };
                if lane.time(0).zip(lane.time(1)).is_some_and(closer) {
                    lane.drop_oldest();
                    self.stats.unmatched += 1;
                }
            });
            self.stats.matched += 1;
            return Ok(G::pop(&mut self.lanes));
        }
    }

    /// Sleeps until there is a set.
    pub fn recv(&mut self) -> Result<G::Samples> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`] after `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<G::Samples> {
        let start = Instant::now();
        loop {
            if let Some(samples) = self.try_recv()? {
                return Ok(samples);
            }
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                let what = format!("a set of messages within {:?}", Duration::from_nanos(self.tolerance));
                return Err(Error::Timeout { what, waited: timeout });
            }
            let set = &mut self.set;
            try_each::<G>(&mut self.lanes, |lane| lane.watch(set))?;
            set.wait(left)?;
        }
    }

    /// The counters.
    pub fn stats(&mut self) -> Result<MatcherStats> {
        let mut stats = self.stats;
        try_each::<G>(&mut self.lanes, |lane| {
            let own = lane.stats()?;
            (stats.lost, stats.copies) = (stats.lost + own.lost, stats.copies + own.copies);
            Ok(())
        })?;
        Ok(stats)
    }

    /// Whether some topic has no publisher and no message left, so that no set can come until one joins.
    pub fn is_drained(&mut self) -> Result<bool> {
        let mut drained = false;
        try_each::<G>(&mut self.lanes, |lane| {
            let own = lane.stats()?;
            drained |= own.publishers == 0 && own.queued == 0 && lane.time(0).is_none();
            Ok(())
        })?;
        Ok(drained)
    }

    fn fill(&mut self) -> Result<()> {
        loop {
            let mut restart = None;
            try_each::<G>(&mut self.lanes, |lane| lane.fill().map(|time| restart = restart.or(time)))?;
            let Some(time) = restart else { return Ok(()) };
            // In all lanes, since one that is full of the old times would never be read again.
            try_each::<G>(&mut self.lanes, |lane| lane.restart(time, &mut self.stats.unmatched))?;
        }
    }
}

fn try_each<G: Topics>(
    lanes: &mut G::Lanes,
    mut visit: impl FnMut(&mut dyn Timeline) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    G::each(lanes, &mut |lane| {
        if outcome.is_ok() {
            outcome = visit(lane);
        }
    });
    outcome
}

impl<G: Topics> std::fmt::Debug for Matcher<G> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Matcher within {:?}", Duration::from_nanos(self.tolerance))
    }
}
