//! iceoryx2 at its fastest: single-threaded ports, a payload type of fixed size, no spare ports, no history,
//! and a notification only where the reader sleeps.

use std::time::Duration;

use anyhow::{Result, bail};
use iceoryx2::port::listener::Listener;
use iceoryx2::port::notifier::Notifier;
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;

use crate::cases::{Content, Port, Side, System};
use crate::{Run, SIZES};

struct Iceoryx<const WORDS: usize> {
    publisher: Publisher<ipc::Service, [u64; WORDS], ()>,
    subscribers: Vec<Subscriber<ipc::Service, [u64; WORDS], ()>>,
    notifier: Notifier<ipc::Service>,
    listener: Listener<ipc::Service>,
    _node: Node<ipc::Service>,
}

pub fn open(run: &Run, side: Side) -> Result<Box<dyn System>> {
    match SIZES.iter().position(|&bytes| bytes == run.bytes) {
        Some(0) => open_sized::<{ SIZES[0] / 8 }>(run, side),
        Some(1) => open_sized::<{ SIZES[1] / 8 }>(run, side),
        Some(2) => open_sized::<{ SIZES[2] / 8 }>(run, side),
        Some(3) => open_sized::<{ SIZES[3] / 8 }>(run, side),
        _ => bail!("no payload type has {} bytes", run.bytes),
    }
}

fn open_sized<const WORDS: usize>(run: &Run, side: Side) -> Result<Box<dyn System>> {
    set_log_level(LogLevel::Error);
    let node =
        NodeBuilder::new().config(&Config::default()).signal_handling_mode(SignalHandlingMode::Disabled);
    let node = node.create::<ipc::Service>()?;
    let services = |channel: usize| -> Result<_> {
        let name = ServiceName::new(&format!("{}/{channel}", run.name))?;
        let data = (node.service_builder(&name).publish_subscribe::<[u64; WORDS]>())
            .max_publishers(1)
            .max_subscribers(run.case.readers())
            .history_size(0)
            .subscriber_max_buffer_size(run.case.depth())
            .subscriber_max_borrowed_samples(1)
            .enable_safe_overflow(false)
            .open_or_create()?;
        let events =
            node.service_builder(&name).event().max_notifiers(1).max_listeners(1).event_id_max_value(1);
        Ok((data, events.open_or_create()?))
    };
    let [outgoing, incoming] = side.channels().map(services);
    let (outgoing, incoming) = (outgoing?, incoming?);
    let publisher = outgoing.0.publisher_builder().max_loaned_samples(1);
    Ok(Box::new(Iceoryx {
        publisher: publisher.backpressure_strategy(BackpressureStrategy::RetryUntilDelivered).create()?,
        subscribers: (0..run.case.readers())
            .map(|_| incoming.0.subscriber_builder().create())
            .collect::<Result<_, _>>()?,
        notifier: outgoing.1.notifier_builder().create()?,
        listener: incoming.1.listener_builder().create()?,
        _node: node,
    }))
}

impl<const WORDS: usize> Port for Iceoryx<WORDS> {
    #[inline]
    fn send(&mut self, content: Content, wake: bool) -> Result<()> {
        let mut sample = self.publisher.loan_uninit()?;
        // SAFETY: the payload starts with room for a `Content`. The rest is shared memory, whose bytes
        // are always some valid integers.
        let sample = unsafe {
            sample.payload_mut().as_mut_ptr().cast::<Content>().write(content);
            sample.assume_init()
        };
        sample.send()?;
        if wake {
            self.notifier.notify()?;
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, reader: usize) -> Result<Option<Content>> {
        Ok(self.subscribers[reader].receive()?.and_then(|sample| sample.first_chunk().copied()))
    }

    fn sleep(&mut self) -> Result<Content> {
        loop {
            if let Some(content) = self.poll(0)? {
                return Ok(content);
            }
            // Its wait without a limit can miss a wake-up.
            self.listener.timed_wait(drop, Duration::from_secs(1))?;
        }
    }
}
