//! Faults and load. scripts/soak.sh runs the first for longer.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use zerolane::{Loan, Publisher, RawData, Subscriber};

use crate::harness::*;
use crate::rig::*;

tests! {
    random_kills_stops_and_restarts_harm_nobody: [&["host", "discrete", "orin", "gpu"]],
    five_hundred_topics_work_or_name_the_fd_limit: [HOST],
    sixty_four_subscribers_get_every_message: [HOST],
    a_gibibyte_is_one_message: [HOST],
}

/// Each one's options and size. The odd ones use the GPU, if there is one.
const PUBLISHERS: [(&str, usize); 4] =
    [("", 4096), ("", 1 << 16), ("qos=sensor", 1 << 20), ("qos=latched", 256)];
const SUBSCRIBERS: [&str; 8] = [
    "",
    "qos=sensor",
    "device=cpu",
    "depth=1",
    "qos=sensor&depth=4",
    "depth=64&hold=4",
    "rate=200",
    "qos=sensor&device=cpu",
];
/// The first publisher and the first subscriber are never killed.
const SURVIVORS: [usize; 2] = [0, PUBLISHERS.len()];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// When the parent asks, a peer makes ten more steps, and then says what it has open.
fn keep_stepping(mut step: impl FnMut() -> bool) {
    let (ask, asked): (_, Receiver<()>) = channel();
    std::thread::spawn(move || std::io::stdin().lines().try_for_each(|_| ask.send(())));
    loop {
        match asked.try_recv() {
            Err(TryRecvError::Empty) => _ = step(),
            Err(TryRecvError::Disconnected) => return,
            Ok(()) => {
                (0..10).for_each(|_| eventually(&mut step));
                let status = std::fs::read_to_string("/proc/self/statm").unwrap();
                println!("{} {} {}", open_fds(), mappings("").len(), status.split(' ').nth(1).unwrap());
            }
        }
    }
}

fn publish(index: usize) {
    let (options, len) = PUBLISHERS[index];
    let (rig, publisher) =
        (Rig::on((index % 2 == 1 && backend() != "host").then_some(0), len), publisher(options));
    publisher.set_frame_id(&index.to_string()).unwrap();
    let (mut number, mut unsent) = (0, None);
    keep_stepping(|| {
        std::thread::sleep(Duration::from_millis(2));
        unsent.get_or_insert_with(|| rig.loan(&publisher, number));
        let outcome = Loan::publish_within(&mut unsent, Duration::from_millis(20));
        number += u64::from(outcome.is_ok());
        outcome.map_err(|error| assert!(error.is_timeout(), "{error}")).is_ok()
    });
}

fn subscribe(options: &str) {
    let gpu = (backend() != "host" && !options.contains("device=cpu")).then_some(0);
    let mut rigs = [0, 1, 2, 3].map(|index| Rig::on(gpu.filter(|_| index % 2 == 1), PUBLISHERS[index].1));
    let (mut subscriber, mut last) = (subscriber(options), HashMap::new());
    let is_reliable = !options.contains("sensor") && !options.contains("rate");
    keep_stepping(|| {
        let sample = match subscriber.recv_timeout(Duration::from_millis(20)) {
            Err(error) if error.is_timeout() => return false,
            received => received.unwrap(),
        };
        let (header, index) = (sample.header(), sample.header().frame_id.as_str().parse::<usize>().unwrap());
        if let Some(before) = last.insert(header.publisher_id, header.seq) {
            assert!(header.seq > before, "#{} has come after #{before}", header.seq);
            assert!(
                header.seq == before + 1 || !is_reliable || index != SURVIVORS[0],
                "#{} is lost",
                before + 1
            );
        }
        rigs[index].check(&sample, header.seq);
        rigs[index].assert_right();
        true
    });
}

fn start(index: usize) -> Peer {
    let mut peer = Peer::start(|| match hear::<usize>() {
        index if index < PUBLISHERS.len() => publish(index),
        index => subscribe(SUBSCRIBERS[index - PUBLISHERS.len()]),
    });
    peer.say(index);
    peer
}

fn random_kills_stops_and_restarts_harm_nobody() {
    let (faults, mut random) =
        (setting("ZEROLANE_SOAK_FAULTS", 200), fastrand::Rng::with_seed(setting("ZEROLANE_SOAK_SEED", 1)));
    let mut peers: Vec<_> = (0..PUBLISHERS.len() + SUBSCRIBERS.len()).map(start).collect();
    let mut harm = |peers: &mut Vec<Peer>, count| {
        for _ in 0..count {
            std::thread::sleep(Duration::from_millis(random.u64(..20)));
            let index = random.usize(..peers.len());
            if SURVIVORS.contains(&index) || random.u8(..4) == 0 {
                peers[index].signal(Signal::STOP);
                std::thread::sleep(Duration::from_millis(random.u64(..30)));
                peers[index].signal(Signal::CONT);
            } else {
                peers[index].signal(Signal::KILL);
                let status = std::mem::replace(&mut peers[index], start(index)).status();
                assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "peer {index} had failed");
            }
        }
    };
    // Every peer has to answer, so none hangs.
    let usage = |peers: &mut Vec<Peer>| {
        peers.iter_mut().for_each(|peer| peer.say("?"));
        let all: Vec<Vec<usize>> = peers
            .iter_mut()
            .map(|peer| peer.line().split(' ').map(|word| word.parse().unwrap()).collect())
            .collect();
        SURVIVORS.map(|index| all[index].clone())
    };
    harm(&mut peers, faults / 4);
    let early = usage(&mut peers);
    harm(&mut peers, faults - faults / 4);
    // A pool may have grown to what its readers can hold. A leak would be one for each of the faults.
    let late = usage(&mut peers);
    for (early, late) in early.iter().zip(&late) {
        let slack = [24, 48, (64 << 20) / rustix::param::page_size()];
        assert!(
            (0..3).all(|what| late[what] <= early[what] + slack[what]),
            "fds, mappings and pages: {early:?}, then {late:?}"
        );
    }
}

fn five_hundred_topics_work_or_name_the_fd_limit() {
    let open = |topic| {
        Ok::<_, zerolane::Error>((
            Publisher::new(format!("t{topic}"))?,
            Subscriber::<RawData>::new(format!("t{topic}"))?,
        ))
    };
    let (maximum, before) = (getrlimit(Resource::Nofile).maximum, (drop(open(0)), open_fds()).1);
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum }).unwrap();
    assert_fails(
        (0..500).map(open).collect::<Result<Vec<_>, _>>(),
        &["limit of 256 open files", "ulimit -n"],
    );
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut topics: Vec<_> = (0..500).map(|topic| open(topic).unwrap()).collect();
    for ((publisher, subscriber), number) in topics.iter_mut().zip(0_u32..) {
        publisher.publish_from(RawData::new(4), &[number]).unwrap();
        assert_eq!(next(subscriber).bytes().unwrap(), number.to_ne_bytes());
    }
    drop(topics);
    eventually(|| open_fds() <= before);
}

fn sixty_four_subscribers_get_every_message() {
    let readers: Vec<_> =
        (0..64).map(|_| Peer::start(|| Rig::on(None, 4096).expect(&mut subscriber(""), 0..500))).collect();
    let (rig, publisher) = (Rig::on(None, 4096), publisher_for(64, "timeout=60s"));
    (0..500).for_each(|number| rig.send(&publisher, number));
    readers.into_iter().for_each(Peer::join);
    all_slots_come_back(&publisher);
}

fn a_gibibyte_is_one_message() {
    const LEN: usize = 1 << 30;
    let reader = Peer::start(|| {
        let sample = next(&mut subscriber(""));
        assert!(
            sample.len() == LEN
                && sample
                    .bytes()
                    .unwrap()
                    .chunks(LEN / 256)
                    .zip(0..=255)
                    .all(|(part, number)| part[0] == number)
        );
    });
    let publisher = publisher_for(1, "");
    let mut loan = publisher.loan(RawData::new(LEN)).unwrap();
    loan.bytes_mut().unwrap().chunks_mut(LEN / 256).zip(0..=255).for_each(|(part, number)| part[0] = number);
    loan.publish().unwrap();
    reader.join();
    assert!(publisher.stats().unwrap().pool_bytes < 2 * LEN);
}
