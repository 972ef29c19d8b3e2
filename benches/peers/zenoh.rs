//! zenoh, with a receiver that sleeps, since its threads need the core.
//!
//! Beside `shm://` it has a Unix socket, and lends large payloads from its shared memory. Beside `zenoh://` it has TCP, and
//! sends one buffer again and again without copying it.

use anyhow::{Result, anyhow};
use zenoh::bytes::ZBytes;
use zenoh::handlers::FifoChannelHandler;
use zenoh::pubsub::{Publisher, Subscriber};
use zenoh::qos::CongestionControl;
use zenoh::shm::{BlockOn, GarbageCollect, PosixShmProviderBackend, ShmProvider, ShmProviderBuilder};
use zenoh::{Session, Wait};

use crate::Run;
use crate::cases::{Case, Content, Port, Side, System};

struct Zenoh {
    publisher: Publisher<'static>,
    subscriber: Subscriber<FifoChannelHandler<zenoh::sample::Sample>>,
    provider: Option<ShmProvider<PosixShmProviderBackend>>,
    /// What follows the content.
    rest: ZBytes,
    thinning: u64,
    _session: Session,
}

pub fn open(run: &Run, side: Side) -> Result<Box<dyn System>> {
    let open = || -> zenoh::Result<Zenoh> {
        let (mut config, is_local) = (zenoh::Config::default(), run.case != Case::Network);
        let socket = std::env::temp_dir().join(&run.name);
        let endpoint = if is_local {
            format!("unixsock-stream/{}", socket.display())
        } else {
            "tcp/127.0.0.1:7448".into()
        };
        let lends = is_local && run.bytes > 4096;
        let provider = lends
            .then(|| ShmProviderBuilder::default_backend(3 * run.bytes).wait())
            .transpose()
            .unwrap_or_else(|_| {
                eprintln!(
                    "zenoh copies {} bytes, since `ulimit -l` is too low for its shared memory",
                    run.bytes
                );
                None
            });
        config.insert_json5("scouting/multicast/enabled", "false")?;
        config.insert_json5("scouting/delay", "0")?;
        config.insert_json5("listen/endpoints", "[]")?;
        config.insert_json5(&format!("{}/endpoints", side.role()), &format!("[{endpoint:?}]"))?;
        config.insert_json5("transport/shared_memory/enabled", &provider.is_some().to_string())?;
        let (session, [outgoing, incoming]) = (zenoh::open(config).wait()?, side.channels());
        let publisher = session
            .declare_publisher(format!("bench/{outgoing}"))
            .congestion_control(CongestionControl::Block);
        Ok(Zenoh {
            publisher: publisher.express(run.case != Case::Throughput).wait()?,
            subscriber: session.declare_subscriber(format!("bench/{incoming}")).wait()?,
            rest: vec![1; run.bytes - 64].into(),
            thinning: if provider.is_some() { 25 } else { run.thinning() },
            provider,
            _session: session,
        })
    };
    Ok(Box::new(open().map_err(|error| anyhow!(error))?))
}

impl Port for Zenoh {
    fn thinning(&self) -> u64 {
        self.thinning
    }

    fn send(&mut self, content: Content, _: bool) -> Result<()> {
        let payload: ZBytes = match &self.provider {
            Some(provider) => {
                let mut buffer =
                    provider.alloc(64 + self.rest.len()).with_policy::<BlockOn<GarbageCollect>>().wait()?;
                buffer[..64].copy_from_slice(bytemuck::bytes_of(&content));
                buffer.into()
            }
            None => {
                let mut payload = ZBytes::writer();
                [bytemuck::bytes_of(&content).into(), self.rest.clone()]
                    .into_iter()
                    .for_each(|piece| payload.append(piece));
                payload.finish()
            }
        };
        self.publisher.put(payload).wait().map_err(|error| anyhow!(error))
    }

    fn poll(&mut self, _: usize) -> Result<Option<Content>> {
        self.sleep().map(Some)
    }

    fn sleep(&mut self) -> Result<Content> {
        let (sample, mut content) = (self.subscriber.recv().map_err(|error| anyhow!(error))?, [0; 8]);
        std::io::Read::read_exact(&mut sample.payload().reader(), bytemuck::bytes_of_mut(&mut content))?;
        Ok(content)
    }
}
