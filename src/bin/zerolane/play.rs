//! `zerolane play`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use zerolane::bag::Playback;
use zerolane::pipeline::{Console, Device, interrupt};
use zerolane::{AnyMessage, Publisher, Qos, Scheme, Url, printable};

use crate::progress::Progress;
use crate::sending::{send, suits_gpu};

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, the parts of one, or a bag's folder.
    #[arg(value_name = "FILE.mcap", required = true)]
    files: Vec<PathBuf>,
    /// How many times as fast; 0 is as fast as the readers take it.
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    speed: f64,
    /// Start when this many subscribers in all have joined.
    #[arg(long, value_name = "N", default_value_t = 0)]
    wait_for: usize,
    /// Where to publish: shm, dds, zenoh or shm2, and options such as zenoh?listen=tcp/0.0.0.0:7447.
    #[arg(long, value_name = "SCHEME", default_value = "shm")]
    to: String,
    /// Where frames, tensors, clouds and maps are put: cpu, cuda or auto.
    #[arg(long, default_value_t = Device::Cpu)]
    device: Device,
    /// Publish ROS 2's images, clouds and maps as those structs, and not as containers.
    #[arg(long)]
    raw: bool,
}

pub fn run(arguments: &Arguments, console: Console) -> Result<()> {
    let Arguments { files, speed, wait_for, to, device, raw } = arguments;
    ensure!(*speed >= 0.0, "--speed takes a number from 0 up");
    let (scheme, options) = to.split_once('?').unwrap_or((to, ""));
    let (scheme, stream) =
        (scheme.trim_end_matches("://").parse::<Scheme>()?, device.stream(|why| eprintln!("{why}"))?);
    crate::refuse_intra(scheme)?;
    let mut progress = Progress::default();
    let mut playback = Playback::open(files, !raw && scheme != Scheme::Dds, |path, part| {
        progress.show(|| format!("{path:?} has no index; {:.0}% is read", 100.0 * part));
        !interrupt::requested()
    })?;
    for path in playback.cut_off().iter().filter(|_| !interrupt::requested()) {
        eprintln!("{path:?} is cut off, and plays up to its last whole chunk");
    }
    if playback.messages() == 0 {
        eprintln!("the recording has no messages");
    }
    let open = |topic: &zerolane::bag::Topic| -> Result<_> {
        // A file's text must not add options to the URL.
        ensure!(!topic.name.contains(['?', '|']), "the recording has a topic named {:?}", topic.name);
        let url = Url::with_defaults(
            &format!("{scheme}://{}?{options}", topic.name),
            if topic.latched { "qos=latched" } else { "" },
        )?;
        Ok(Publisher::with_type(url, &topic.message_type)?)
    };
    let publishers = playback.topics().iter().map(open).collect::<Result<Vec<_>>>()?;
    await_subscribers(&publishers, *wait_for)?;

    let (mut played, mut start, mut failed) = (vec![0_u64; publishers.len()], None, None);
    while let Some(recorded) = playback.next() {
        let sent = recorded.and_then(|recorded| {
            let (began, first) = *start.get_or_insert((Instant::now(), recorded.time));
            let offset =
                Duration::try_from_secs_f64(recorded.time.saturating_sub(first) as f64 / 1e9 / speed);
            let due = offset.ok().and_then(|offset| began.checked_add(offset)).unwrap_or(began);
            let publisher = &publishers[recorded.topic];
            interrupt::sleep_until(due)?;
            playback.read(&recorded, |view| {
                let stream = stream.as_ref().filter(|_| suits_gpu(&view));
                played[recorded.topic] += 1;
                send(publisher, stream, &view.header, *view, view.bytes().into())
            })
        });
        match sent {
            Ok(sent) => sent?,
            Err(error @ zerolane::Error::Stopped) => return Err(error.into()),
            Err(error) if failed.is_none() => {
                eprintln!("skipping: {}", printable(&error.to_string()));
                failed = Some(error);
            }
            Err(_) => {}
        }
        progress.show(|| format!("{} of {} messages", played.iter().sum::<u64>(), playback.messages()));
    }
    drop(progress);
    for (publisher, count) in publishers.iter().zip(&played) {
        if publisher.url().qos() != Qos::Sensor {
            interrupt::retry(Duration::MAX, |slice| publisher.flush(slice))?;
        }
        let (topic, name) = (publisher.url().topic(), publisher.message_type().name());
        console.print(&json!({"topic": topic, "type": name, "messages": count}), || {
            format!("{topic}: {count} of {}", printable(name))
        })?;
    }
    let skipped = playback.messages().saturating_sub(played.iter().sum());
    failed.map_or(Ok(()), |error| Err(error).context(format!("{skipped} messages were skipped")))
}

fn await_subscribers(publishers: &[Publisher<AnyMessage>], count: usize) -> Result<()> {
    if count > 0 {
        eprintln!("waiting for {count} subscribers, of {} topics", publishers.len());
    }
    loop {
        let joined =
            publishers.iter().map(|publisher| Ok(publisher.stats()?.subscribers)).sum::<Result<usize>>()?;
        publishers.iter().filter_map(Publisher::take_peer_error).for_each(|error| eprintln!("{error}"));
        if joined >= count {
            return Ok(());
        }
        interrupt::sleep_until(Instant::now() + Duration::from_millis(5))?;
    }
}
