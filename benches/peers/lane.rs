//! zerolane, on its defaults but for the queue's length.

use anyhow::Result;
use zerolane::{Publisher, RawData, Sample, Subscriber};

use crate::Run;
use crate::cases::{Content, Port, Side, System};

struct Lane {
    publisher: Publisher<RawData>,
    subscriber: Subscriber<RawData>,
    message: RawData,
    /// Set on a network, whose threads need the core that polling would take.
    thinning: Option<u64>,
}

pub fn open(run: &Run, side: Side, scheme: &str, options: &str) -> Result<Box<dyn System>> {
    let url = |channel| format!("{scheme}://{}/c{channel}?depth={}&{options}", run.name, run.case.depth());
    let [outgoing, incoming] = side.channels().map(url);
    let (subscriber, publisher) = (Subscriber::new(incoming)?, Publisher::new(outgoing)?);
    let thinning = (scheme != "shm").then(|| run.thinning());
    Ok(Box::new(Lane { publisher, subscriber, message: RawData::new(run.bytes), thinning }))
}

#[inline]
fn read(sample: &Sample<RawData>) -> Result<Content> {
    Ok(bytemuck::pod_read_unaligned(&sample.bytes()?[..64]))
}

impl Port for Lane {
    fn thinning(&self) -> u64 {
        self.thinning.unwrap_or(1)
    }

    #[inline]
    fn send(&mut self, content: Content, _: bool) -> Result<()> {
        let mut loan = self.publisher.loan(self.message)?;
        loan.bytes_mut()?[..64].copy_from_slice(bytemuck::bytes_of(&content));
        Ok(loan.publish()?)
    }

    #[inline]
    fn poll(&mut self) -> Result<Option<Content>> {
        if self.thinning.is_some() {
            return self.sleep().map(Some);
        }
        self.subscriber.try_recv()?.as_ref().map(read).transpose()
    }

    fn sleep(&mut self) -> Result<Content> {
        read(&self.subscriber.recv()?)
    }
}
