//! What a publisher says of itself: to its user, in errors, and to watchers.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytesize::ByteSize;

use super::{Core, PublisherStats, State};
use crate::cuda::Method;
use crate::os::clock::unix_ns;
use crate::os::process_label;
use crate::transport::local::notice::Notice;
use crate::transport::local::report::{Activity, EndpointReport, Holder, MAX_HOLDERS, PublisherReport};

impl Core {
    pub(super) fn stats(&self, state: &mut State) -> PublisherStats {
        state.collect();
        PublisherStats {
            published: state.next_seq,
            bytes: state.bytes,
            subscribers: state.subscribers(),
            dropped: state.dropped,
            copies: state.host_copies + self.copies.load(Ordering::Relaxed),
            pool_bytes: state.pool.committed(),
            slots: state.pool.slots(),
            free_slots: state.pool.free_slots(),
            share: state.sharing.last().and_then(|(_, method)| method.map(Method::share)),
        }
    }

    pub(super) fn activity(&self, state: &mut State) -> PublisherReport {
        let (stats, mut holders) = (self.stats(state), state.holders());
        holders.truncate(MAX_HOLDERS);
        PublisherReport { stats, last_publish: state.last_publish, loans: state.loans, holders }
    }

    pub(super) fn describe(&self, activity: Option<PublisherReport>) -> Notice {
        Notice::Report(Box::new(EndpointReport {
            id: self.id,
            domain: self.address.domain,
            topic: self.address.topic.clone(),
            type_name: Some(self.message_type.name().into()),
            process: process_label(),
            qos: self.options.qos,
            activity: Activity::Publisher(activity),
        }))
    }
}

impl State {
    fn holders(&self) -> Vec<Holder> {
        let now = unix_ns();
        let holders = self.outlets.iter().filter_map(|outlet| {
            let (queued, kept) = (outlet.producer.queued(), outlet.producer.claimed());
            let oldest = queued.front().into_iter().chain(kept).map(|sent| sent.token.since).min()?;
            Some(Holder {
                id: outlet.id,
                process: outlet.label[..outlet.label.floor_char_boundary(48)].into(),
                kept: kept.len(),
                queued: queued.len(),
                oldest: Duration::from_nanos(now.saturating_sub(oldest).max(0) as u64),
            })
        });
        let mut holders: Vec<_> = holders.collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.oldest));
        holders
    }

    /// Says who holds the slots, and for how long.
    pub(super) fn occupancy(&self) -> String {
        let theirs = self.holders().into_iter().map(|Holder { process, kept, queued, oldest, .. }| {
            format!(
                "{process} keeps {kept} and has {queued} queued, the oldest for {:.1} s",
                oldest.as_secs_f64()
            )
        });
        let ours = [
            (self.loans, "on loan"),
            (self.flight.backlog(self.next_seq), "waiting for the GPU"),
            (usize::from(self.latch.is_some()), "latched"),
        ];
        let ours = ours.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        let (slots, bytes) = (self.pool.slots(), ByteSize(self.pool.committed() as u64));
        let parts: Vec<_> = theirs.chain(ours).collect();
        format!(
            "{} of {slots} slots ({bytes}) are held ({})",
            slots - self.pool.free_slots(),
            parts.join("; ")
        )
    }
}
