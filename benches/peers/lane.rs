//! zerolane, on its defaults but for the queue's length.

use anyhow::Result;
use zerolane::{Publisher, RawData, Sample, Subscriber};

use crate::Run;
use crate::cases::{Content, Port, Side, System};

struct Lane {
    publisher: Publisher<RawData>,
    subscribers: Vec<Subscriber<RawData>>,
    message: RawData,
    /// Set on a network, whose threads need the core that polling would take.
    thinning: Option<u64>,
}

pub fn open(run: &Run, side: Side, scheme: &str, options: &str) -> Result<Box<dyn System>> {
    let url = |channel| format!("{scheme}://{}/c{channel}?depth={}&{options}", run.name, run.case.depth());
    let [outgoing, incoming] = side.channels().map(url);
    let subscribers =
        (0..run.case.readers()).map(|_| Subscriber::new(&incoming)).collect::<Result<_, _>>()?;
    let publisher = Publisher::new(outgoing)?;
    let thinning = (scheme != "shm").then(|| run.thinning());
    Ok(Box::new(Lane { publisher, subscribers, message: RawData::new(run.bytes), thinning }))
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
    fn poll(&mut self, reader: usize) -> Result<Option<Content>> {
        if self.thinning.is_some() {
            return self.sleep().map(Some);
        }
        self.subscribers[reader].try_recv()?.as_ref().map(read).transpose()
    }

    fn sleep(&mut self) -> Result<Content> {
        read(&self.subscribers[0].recv()?)
    }
}
