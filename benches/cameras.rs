//! The CPU time that the transport takes for four 1080p cameras at 30 Hz, whose frames another process matches by
//! time. Nothing draws or reads pixels, so all of both processes' time counts. It uses a GPU if there is one.

mod common;

use std::time::{Duration, Instant};

use anyhow::Result;
use zerolane::{CameraFrame, Matcher, PixelFormat, Publisher, Stream, Subscriber};

use self::common::peer::{self, Peer};
use self::common::times::cpu_time;

const WARM_UP: u32 = 15;
const PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 30);

/// Sleeps until a quarter period after `due`. Frames are spread out that way, so that each wakes both processes.
fn await_frame(due: &mut Instant) {
    *due = Instant::now().max(*due) + PERIOD / 4;
    std::thread::sleep(due.saturating_duration_since(Instant::now()));
}

/// The CPU time of the same sleeps, each followed by a bare wake-up of another thread.
fn floor(sets: u32) -> Duration {
    let sleeper = std::thread::spawn(|| {
        loop {
            std::thread::park()
        }
    });
    let (mut due, start) = (Instant::now(), cpu_time());
    for _ in 0..4 * sets {
        await_frame(&mut due);
        sleeper.thread().unpark();
    }
    cpu_time() - start
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let urls = |topic: String| (0..4).map(move |index| format!("{topic}/{index}?qos=sensor&depth=4"));
    let stream = Stream::new(0).ok();
    if let [_, role, topic, sets] = arguments.as_slice()
        && role == "consume"
    {
        peer::end_with_parent();
        let subscribers =
            urls(topic.clone()).map(Subscriber::<CameraFrame>::new).collect::<Result<Vec<_>, _>>()?;
        let (mut rig, mut start) = (Matcher::new(subscribers, Duration::ZERO)?, Duration::ZERO);
        peer::tell(&())?;
        for set in 0..WARM_UP + sets.parse::<u32>()? {
            start = if set == WARM_UP { cpu_time() } else { start };
            for frame in rig.recv_timeout(Duration::from_secs(20))? {
                stream.as_ref().map(|stream| frame.device(stream)).transpose()?;
            }
        }
        return peer::tell(&(cpu_time() - start));
    }

    let sets = if common::is_asked_for() { 300 } else { 3 };
    let topic = peer::private_topic("cameras");
    let cameras = urls(topic.clone()).map(Publisher::new).collect::<Result<Vec<_>, _>>()?;
    let mut consumer = Peer::start(["consume", &topic, &sets.to_string()])?;
    consumer.answer::<()>()?;
    let (mut due, mut start) = (Instant::now(), Duration::ZERO);
    for set in 0..WARM_UP + sets {
        start = if set == WARM_UP { cpu_time() } else { start };
        for camera in &cameras {
            await_frame(&mut due);
            let mut frame = camera.loan_on(&stream, CameraFrame::new(1920, 1080, PixelFormat::Nv12))?;
            frame.set_time_meas(i64::from(set));
            frame.publish()?;
        }
    }
    let percent = |time: Duration| 100.0 * time.div_duration_f64(PERIOD * sets);
    let (ours, theirs) = (percent(cpu_time() - start), percent(consumer.answer()?));
    let memory = if stream.is_some() { "device" } else { "host" };
    println!(
        "{memory} memory: publishers {ours:.3}% of a core, matcher {theirs:.3}%, together {:.3}%; floor {:.3}%",
        ours + theirs,
        percent(floor(sets))
    );
    Ok(())
}
