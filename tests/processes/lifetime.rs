//! Peers that are killed, stopped, forked, or simply gone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use zerolane::{DType, Error, PointSchema, Publisher, RawData, Subscriber};

use crate::harness::*;
use crate::rig::*;

tests! {
    a_killed_reader_gives_its_slots_back_a_hundred_times: [ALL],
    a_held_sample_survives_its_killed_publisher: [ALL],
    an_unfinished_frame_of_a_killed_publisher_never_arrives: [DEVICE],
    a_kill_during_start_up_harms_no_successor: [ALL],
    one_message_and_exit_arrives: [ALL],
    nobody_and_a_deaf_reader_keep_memory_flat: [ALL],
    a_million_messages_need_no_set_up: [ALL],
    a_sleeper_wakes_for_each_of_millions: [HOST],
    endpoints_that_start_together_connect_once: [HOST],
    a_stopped_reader_delays_briefly_and_keeps_its_sample: [ALL],
    a_stopped_reader_pins_few_retired_slabs: [HOST],
    a_reader_that_is_stopped_when_the_publisher_starts_loses_nothing: [ALL],
    dead_publishers_do_not_pile_up_at_a_deaf_reader: [HOST],
    a_forked_child_neither_releases_nor_keeps_samples: [HOST],
    a_fork_leaves_no_point_schema_locked: [HOST],
    closing_leaves_nothing_behind: [ALL],
}

fn a_killed_reader_gives_its_slots_back_a_hundred_times() {
    // A real GPU takes half a second to make each victim's context.
    let rounds: u64 = if backend() == "gpu" { 25 } else { 100 };
    let mut witness = Peer::ready(|| {
        let (mut rig, mut frames) = (Rig::new(), subscriber(""));
        println!("ready");
        rig.expect(&mut frames, 0..hear());
        assert_eq!(frames.stats().unwrap().lost, 0);
    });
    witness.say(rounds * 3);
    let (rig, camera) = (Rig::new(), publisher_for(1, "pool=6MiB"));
    for round in 0..rounds {
        let mut victim = Peer::ready(|| {
            let mut frames = subscriber("");
            println!("ready");
            let _held = [next(&mut frames), next(&mut frames)];
            println!("holding");
            await_parent();
        });
        camera.wait_for_subscribers(2, LONG).unwrap();
        (0..3).for_each(|index| rig.send(&camera, round * 3 + index));
        victim.expect("holding");
        victim.kill();
        all_slots_come_back(&camera);
    }
    witness.join();
}

fn a_held_sample_survives_its_killed_publisher() {
    let (mut rig, mut frames) = (Rig::new(), subscriber(""));
    let camera = Peer::start(|| {
        let (rig, camera) = (Rig::new(), publisher(""));
        rig.send(&camera, 7);
        await_parent();
    });
    let held = next(&mut frames);
    camera.kill();
    eventually(|| frames.stats().unwrap().publishers == 0);
    drop(frames);
    rig.check(&held, 7);
    rig.assert_right();
}

fn an_unfinished_frame_of_a_killed_publisher_never_arrives() {
    let (mut rig, mut frames) = (Rig::new(), subscriber(""));
    let camera = Peer::ready(|| {
        let (rig, camera) = (Rig::new(), publisher(""));
        let loan = rig.loan(&camera, 1);
        rig.delay(30_000);
        loan.publish().unwrap();
        println!("ready");
        await_parent();
    });
    assert!(frames.try_recv().unwrap().is_none());
    camera.kill();
    eventually(|| frames.try_recv().unwrap().is_none() && frames.stats().unwrap().lost == 1);
    let successor = publisher("");
    rig.send(&successor, 2);
    rig.expect(&mut frames, [2]);
}

fn a_kill_during_start_up_harms_no_successor() {
    let (mut rig, mut frames, camera) = (Rig::new(), subscriber("qos=sensor"), publisher(""));
    drop(rig.loan(&camera, 0));
    let victim: fn() = || {
        println!("ready");
        let (_frames, camera) = (subscriber(""), publisher(""));
        drop(Rig::new().loan(&camera, 0));
        await_parent();
    };
    let mut random = fastrand::Rng::with_seed(8);
    let (rounds, longest_us) = if backend() == "gpu" { (20, 600_000) } else { (60, 6000) };
    for _ in 0..rounds {
        let victim = Peer::ready(victim);
        let longest_us = longest_us >> random.u32(0..4);
        std::thread::sleep(Duration::from_micros(random.u64(0..longest_us)));
        victim.kill();
    }
    let successor = Peer::ready(|| {
        let (mut rig, mut frames, camera) = (Rig::new(), subscriber(""), publisher(""));
        println!("ready");
        rig.expect(&mut frames, [1]);
        rig.send(&camera, 2);
        await_parent();
    });
    let named = |entry: &std::fs::DirEntry| entry.path().extension().unwrap() == "zl";
    assert_eq!(std::fs::read_dir("run").unwrap().flatten().filter(named).count(), 4);
    let mut all = subscriber("");
    rig.send(&camera, 1);
    rig.expect(&mut all, [1, 2]);
    rig.expect(&mut frames, [1, 2]);
    successor.join();
}

fn one_message_and_exit_arrives() {
    let (mut rig, mut frames) = (Rig::new(), subscriber(""));
    for _ in 0..5 {
        Peer::start(|| {
            let (rig, camera) = (Rig::new(), publisher(""));
            rig.delay(30);
            rig.send(&camera, 3);
        })
        .join();
    }
    rig.expect(&mut frames, [3; 5]);
}

fn nobody_and_a_deaf_reader_keep_memory_flat() {
    let (rig, camera) = (Rig::new(), publisher(""));
    let send = |count| {
        for number in 0..count {
            rig.send(&camera, number);
            if let Some(stream) = rig.stream.as_ref() {
                stream.synchronize().unwrap()
            }
        }
        camera.stats().unwrap()
    };
    // The driver may be ahead of the thread that stores a ready word, by 16 frames at most.
    let limit = if backend() == "host" { 2 } else { 18 };
    assert!(send(300).slots <= limit);
    let mut deaf = Peer::ready(|| {
        let mut frames = subscriber("qos=sensor");
        println!("ready");
        await_parent();
        eventually(|| frames.try_recv().unwrap().is_some_and(|frame| frame.header().seq == 599));
        let stats = frames.stats().unwrap();
        assert_eq!(stats.received + stats.lost, 300);
        assert!(stats.lost >= 280);
    });
    let stats = send(300);
    assert!(stats.slots <= limit && stats.dropped >= 280, "{stats:?}");
    deaf.say("go");
    deaf.join();
}

fn a_million_messages_need_no_set_up() {
    fn count() -> u64 {
        // There, each message waits for two helper threads, or for a GPU that other tests keep busy.
        if matches!(backend().as_str(), "jetpack5" | "gpu") { 30_000 } else { 1_000_000 }
    }
    fn assert_flat(mut step: impl FnMut()) {
        let gauges =
            || (open_fds(), mappings("zerolane").len(), fake_counter("fake_cuda_setup_calls").unwrap_or(0));
        (0..10_000).for_each(|_| step());
        let (before, allocated) = (gauges(), allocations());
        (0..count()).for_each(|_| step());
        // Lists and the stock of events may still grow to a new peak.
        let (allocated, after) = (allocations() - allocated, gauges());
        assert!(allocated < 50, "{allocated} allocations");
        assert!(
            after.0 <= before.0 + 1 && after.1 == before.1 && after.2 < before.2 + 50,
            "{before:?} became {after:?}"
        );
    }
    let reader = Peer::ready(|| {
        let (rig, mut frames) = (Rig::sized(64), subscriber(""));
        println!("ready");
        assert_flat(|| {
            let frame = next(&mut frames);
            rig.stream.as_ref().map(|stream| frame.device(stream).unwrap());
        });
        await_parent();
    });
    let (rig, camera) = (Rig::sized(64), publisher_for(1, ""));
    assert_flat(|| camera.loan_on(&rig.stream, rig.message()).unwrap().publish().unwrap());
    reader.join();
}

fn a_sleeper_wakes_for_each_of_millions() {
    const COUNT: u64 = 2_000_000;
    let reader = Peer::ready(|| {
        // With a depth of 1, no later message can make up for a missed wake-up: the publisher times out.
        let mut frames = subscriber("depth=1");
        println!("ready");
        (0..COUNT).for_each(|seq| assert_eq!(frames.recv().unwrap().header().seq, seq));
    });
    let (camera, mut random) = (publisher_for(1, "timeout=30s"), fastrand::Rng::with_seed(12));
    for _ in 0..COUNT {
        let due = Instant::now() + Duration::from_nanos(random.u64(0..=5000));
        while Instant::now() < due {}
        camera.loan(RawData::new(0)).unwrap().publish().unwrap();
    }
    reader.join();
}

fn endpoints_that_start_together_connect_once() {
    let mut peers: Vec<_> = (0..4)
        .map(|_| {
            Peer::ready(|| {
                println!("ready");
                for round in 0..20 {
                    await_parent();
                    let url = format!("round/{round}");
                    let (mut frames, camera) =
                        (Subscriber::<RawData>::new(&url).unwrap(), Publisher::new(&url).unwrap());
                    camera.wait_for_subscribers(4, LONG).unwrap();
                    camera.publish_from(RawData::new(1), b"x").unwrap();
                    let senders: std::collections::HashSet<_> =
                        (0..4).map(|_| next(&mut frames).header().publisher_id).collect();
                    assert_eq!(senders.len(), 4);
                    assert!(frames.try_recv().unwrap().is_none());
                    println!("done");
                }
            })
        })
        .collect();
    for _ in 0..20 {
        peers.iter_mut().for_each(|peer| peer.say("go"));
        peers.iter_mut().for_each(|peer| peer.expect("done"));
    }
    peers.into_iter().for_each(Peer::join);
}

fn a_stopped_reader_delays_briefly_and_keeps_its_sample() {
    let mut reader = Peer::ready(|| {
        let (mut rig, mut frames) = (Rig::new(), subscriber("qos=sensor"));
        println!("ready");
        let held = next(&mut frames);
        println!("holding");
        await_parent();
        rig.check(&held, 0);
        rig.expect(&mut frames, [99]);
        frames.wait_for_publishers(2, LONG).unwrap();
    });
    let (rig, camera) = (Rig::new(), publisher_for(1, "timeout=20s"));
    rig.send(&camera, 0);
    reader.expect("holding");
    reader.pause();
    (1..100).for_each(|number| rig.send(&camera, number));
    let newcomer = publisher("");
    assert_eq!(newcomer.stats().unwrap().subscribers, 1);
    eventually(|| {
        camera.stats().is_ok_and(|stats| stats.dropped + stats.slots as u64 - stats.free_slots as u64 == 100)
    });
    if let Some(stream) = rig.stream.as_ref() {
        stream.synchronize().unwrap()
    }
    std::thread::sleep(Duration::from_millis(100));
    reader.signal(Signal::CONT);
    reader.join();
}

fn a_reader_that_is_stopped_when_the_publisher_starts_loses_nothing() {
    let mut reader = Peer::ready(|| {
        let (mut rig, mut frames) = (Rig::new(), subscriber("depth=3"));
        println!("ready");
        rig.expect(&mut frames, 0..3);
        println!("caught up");
        rig.expect(&mut frames, 3..20);
    });
    reader.pause();
    let (rig, camera) = (Rig::new(), publisher("timeout=60s"));
    (0..3).for_each(|number| rig.send(&camera, number));
    reader.signal(Signal::CONT);
    reader.expect("caught up");
    (3..20).for_each(|number| rig.send(&camera, number));
    reader.join();
}

fn a_stopped_reader_pins_few_retired_slabs() {
    let reader = Peer::ready(|| {
        let mut frames = subscriber("qos=sensor");
        println!("ready");
        await_parent();
        assert_eq!(next(&mut frames).header().seq, 399);
    });
    let camera = publisher_for(1, "pool=3MiB");
    reader.pause();
    for len in [2 << 20, 3 << 20].into_iter().cycle().take(400) {
        camera.loan(RawData::new(len)).unwrap().publish().unwrap();
    }
    let sockets = std::fs::read_dir(format!("/proc/{}/fdinfo", reader.pid())).unwrap().flatten();
    let infos = sockets.map(|entry| std::fs::read_to_string(entry.path()).unwrap()).collect::<String>();
    let in_flight: usize =
        infos.lines().filter_map(|line| line.strip_prefix("scm_fds:")?.trim().parse::<usize>().ok()).sum();
    assert!((1..=5).contains(&in_flight), "{in_flight} slabs wait in its socket");
    reader.signal(Signal::CONT);
    reader.join();
}

fn dead_publishers_do_not_pile_up_at_a_deaf_reader() {
    let mut frames = subscriber("qos=sensor");
    for _ in 0..20 {
        Peer::start(|| Rig::host().send(&publisher(""), 1)).join();
    }
    eventually(|| mappings("zerolane-slab").len() == 4);
    Rig::host().expect(&mut frames, [1; 4]);
    assert_eq!(frames.stats().unwrap().lost, 16);
}

fn a_forked_child_neither_releases_nor_keeps_samples() {
    let camera = publisher("");
    let mut reader = Peer::ready(|| {
        let mut frames = subscriber("");
        println!("ready");
        let held = next(&mut frames);
        // SAFETY: glibc's allocator and our library both work in the child of a threaded process.
        if unsafe { libc::fork() } == 0 {
            assert!(
                matches!(frames.try_recv(), Err(Error::Forked)) && matches!(held.bytes(), Err(Error::Forked))
            );
            drop((held, frames));
            let mut own = Subscriber::<RawData>::new("own").unwrap();
            Publisher::new("own").unwrap().publish_from(RawData::new(2), b"ok").unwrap();
            println!("{}", String::from_utf8_lossy(next(&mut own).bytes().unwrap()));
        }
        // The child stays, until the harness ends it.
        std::thread::sleep(LONG * 2);
    });
    Rig::host().send(&camera, 0);
    reader.expect("ok");
    let stats = camera.stats().unwrap();
    assert_eq!((stats.subscribers, stats.slots - stats.free_slots), (1, 1));
    reader.kill();
    all_slots_come_back(&camera);
}

fn a_fork_leaves_no_point_schema_locked() {
    let schema = || PointSchema::xyz(DType::F32, &[]).unwrap();
    let first = schema();
    let done = AtomicBool::new(false);
    let failed = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                schema();
            }
        });
        // SAFETY: glibc's allocator and our library both work in the child of a threaded process.
        let failed = (0..200).find(|_| match unsafe { libc::fork() } {
            // SAFETY: neither call has a precondition. The alarm ends a child that hangs.
            0 => unsafe {
                libc::alarm(LONG.as_secs() as u32);
                libc::_exit(i32::from(schema() != first))
            },
            child => {
                let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
                status.exit_status() != Some(0)
            }
        });
        done.store(true, Ordering::Relaxed);
        failed
    });
    assert_eq!(failed, None);
}

fn closing_leaves_nothing_behind() {
    fn assert_nothing_is_left(round: impl Fn()) {
        let gauges = || (open_fds(), mappings("memfd:").len());
        round();
        // What is made once per process exists now. The rest goes in the background.
        std::thread::sleep(Duration::from_millis(300));
        let before = gauges();
        (0..10).for_each(|_| round());
        eventually(|| gauges().0 <= before.0 && gauges().1 <= before.1);
    }
    let reader = Peer::start(|| {
        assert_nothing_is_left(|| {
            let (mut rig, mut frames) = (Rig::new(), subscriber(""));
            rig.expect(&mut frames, 0..3);
            frames.close();
            println!("left");
            await_parent();
        });
    });
    let reader = std::cell::RefCell::new(reader);
    assert_nothing_is_left(|| {
        let (rig, camera) = (Rig::new(), publisher_for(1, ""));
        (0..3).for_each(|number| rig.send(&camera, number));
        let open = rig.loan(&camera, 3);
        drop(camera);
        assert_fails(open.publish(), &["closed"]);
        reader.borrow_mut().expect("left");
        reader.borrow_mut().say("again");
    });
    reader.into_inner().join();
    assert_eq!(std::fs::read_dir("run").unwrap().count(), 0);
}
