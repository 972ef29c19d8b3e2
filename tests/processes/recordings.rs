//! `record`, `play` and `bridge`, and the recording that every release has to open.

use std::process::Stdio;

use rustix::process::Signal;
use zerolane::bag::{Compression, Playback, Recorder, RecorderOptions};
use zerolane::msgs::std_msgs::Int32;
use zerolane::*;

use crate::command::zerolane;
use crate::conformance::{Battery, assert_same, specimens};
use crate::harness::*;
use crate::rig::*;

tests! {
    every_container_is_recorded_and_played_as_it_was: [&["host", "discrete", "gpu"]],
    the_first_releases_recording_opens: [HOST],
    a_reliable_topic_loses_nothing_across_parts: [HOST],
    a_sensor_topics_gap_is_told: [HOST],
    a_recording_that_is_cut_off_plays_its_whole_chunks: [HOST],
    a_full_disk_ends_a_recording_that_plays: [HOST] + "namespaces",
    a_damaged_file_is_an_error: [HOST],
    a_bridge_uploads_keeps_latches_and_makes_jpeg: [&["discrete", "gpu"]],
}

fn open(path: &str) -> Result<Playback> {
    Playback::open(&[path], true, |_, _| true)
}

fn stderr_of(arguments: &[&str]) -> (bool, String) {
    let output = zerolane(arguments).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

fn every_container_is_recorded_and_played_as_it_was() {
    let (all, stream) = (specimens(false), Rig::new().stream);
    let publish = |(index, (message_type, owned)): (usize, &(MessageType, Owned<AnyMessage>))| {
        let publisher = Publisher::with_type(format!("t{index}?qos=latched"), message_type).unwrap();
        let mut loan = publisher.loan_on(&stream, **owned).unwrap();
        loan.inherit(&owned.header);
        loan.write(owned.read().bytes()).and_then(|()| Ok(loan.publish()?)).map(|()| publisher).unwrap()
    };
    let (publishers, battery) =
        (all.iter().enumerate().map(publish).collect::<Vec<_>>(), Setter::new("battery").unwrap());
    battery.set_frame_id("base").and_then(|()| battery.set(&Battery { name: "a".into() })).unwrap();
    assert!(
        stderr_of(&[
            "record",
            "--all",
            "-o",
            "a b.mcap",
            "--count",
            &(all.len() + 1).to_string(),
            "--compression",
            "zstd"
        ])
        .0
    );
    drop((publishers, battery));
    assert!(stderr_of(&["record", "x", "-o", "a b.mcap"]).1.contains("exists"));

    let mut battery = Subscriber::<Cdr<Battery>>::new("battery").unwrap();
    let subscribers: Vec<_> =
        (0..all.len()).map(|index| Subscriber::new(format!("t{index}")).unwrap()).collect();
    let player = Peer::from(&mut zerolane(&["play", "a b.mcap", "--device", "auto"]));
    for (mut subscriber, sent) in subscribers.into_iter().zip(&all) {
        let sample = next(&mut subscriber);
        assert_same(&sample, sent);
        assert!(
            sample.qos() == Qos::Latched
                && (sent.0.name() != "Tensor" || (sample.location() != Location::Host) == stream.is_some())
        );
    }
    let battery = next(&mut battery);
    assert_eq!((battery.decode().unwrap().name.as_str(), battery.header().frame_id.as_str()), ("a", "base"));
    player.join();
}

fn the_first_releases_recording_opens() {
    std::fs::write("stored.mcap", include_bytes!("../data/containers.mcap")).unwrap();
    let mut playback = open("stored.mcap").unwrap();
    for (message_type, owned) in specimens(false) {
        let recorded = playback.next().unwrap().unwrap();
        assert_eq!(playback.topics()[recorded.topic].message_type.name(), message_type.name());
        let found =
            playback.read(&recorded, |view| (*view, view.bytes().to_vec(), view.header.time_meas)).unwrap();
        assert_eq!(found, (*owned, owned.read().bytes().to_vec(), owned.header.time_meas));
    }
    assert!(playback.next().is_none() && playback.cut_off().is_empty());
}

fn a_reliable_topic_loses_nothing_across_parts() {
    std::fs::create_dir("bag").unwrap();
    let (mut rig, recorder) = (
        Rig::on(None, 20_000),
        Peer::from(&mut zerolane(&["record", "test", "-o", "bag/run.mcap", "--split", "10MB"])),
    );
    let publisher = publisher_for(1, "");
    (0..3000).for_each(|number| rig.send(&publisher, number));
    recorder.signal(Signal::INT);
    recorder.join();
    assert!(std::fs::read_dir("bag").unwrap().count() >= 5);
    let player = Peer::from(&mut zerolane(&["play", "bag", "--speed", "0", "--wait-for", "1"]));
    rig.expect(&mut subscriber(""), 0..3000);
    player.join();
    assert!(
        stderr_of(&[
            "record",
            "test",
            "-o",
            "bag/run.mcap",
            "--split",
            "10MB",
            "--overwrite",
            "--count",
            "0"
        ])
        .0
    );
    assert_eq!(open("bag").unwrap().messages(), 0);
}

fn a_sensor_topics_gap_is_told() {
    let mut recorder = Peer::from(
        zerolane(&["--json", "record", "test", "-o", "a.mcap", "--count", "64"]).stderr(Stdio::null()),
    );
    let (rig, publisher) = (Rig::host(), publisher_for(1, "qos=sensor"));
    recorder.pause();
    (0..100).for_each(|number| rig.send(&publisher, number));
    recorder.signal(Signal::CONT);
    assert!(recorder.line().contains(r#""messages":64,"lost":36"#));
}

fn a_recording_that_is_cut_off_plays_its_whole_chunks() {
    let (mut rig, recorder) =
        (Rig::on(None, 1 << 20), Peer::from(&mut zerolane(&["record", "test", "-o", "a.mcap"])));
    let publisher = publisher_for(1, "");
    (0..10).for_each(|number| rig.send(&publisher, number));
    eventually(|| open("a.mcap").is_ok_and(|playback| playback.messages() == 10));
    rig.send(&publisher, 10);
    eventually(|| std::fs::metadata("a.mcap").unwrap().len() > 11 << 20);
    recorder.kill();
    let mut subscriber = subscriber("depth=16");
    let (succeeded, said) = stderr_of(&["play", "a.mcap", "--speed", "0"]);
    assert!(succeeded && said.contains("is cut off"), "{said}");
    rig.expect(&mut subscriber, 0..10);
}

fn a_full_disk_ends_a_recording_that_plays() {
    let mount = r#"mkdir small && mount -t tmpfs -o size=10m tmpfs small && exec "$@""#;
    Peer::from(&mut role_command(&["unshare", "-rm", "sh", "-c", mount, "sh"], || {
        let recorder = std::thread::spawn(|| stderr_of(&["record", "test", "-o", "small/a.mcap"]));
        let (rig, publisher) = (Rig::on(None, 1 << 20), publisher_for(1, ""));
        (0..20).for_each(|number| rig.send(&publisher, number));
        let (succeeded, said) = recorder.join().unwrap();
        assert!(!succeeded && said.contains("No space left"), "{said}");
        let playback = open("small/a.mcap").unwrap();
        assert!(playback.cut_off().len() == 1 && (4..10).contains(&playback.map(Result::unwrap).count()));
    }))
    .join();
}

fn a_damaged_file_is_an_error() {
    let (mut numbers, publisher) =
        (Subscriber::<AnyMessage>::new("test").unwrap(), Publisher::new("test").unwrap());
    let mut recorder = Recorder::create("a.mcap", RecorderOptions::default()).unwrap();
    publisher.send(&Int32 { data: 0x5a5a_5a5a }).unwrap();
    let sample = next(&mut numbers);
    recorder.write(numbers.url(), &sample).and_then(|()| recorder.finish()).unwrap();
    let (mut file, mut random) = (std::fs::read("a.mcap").unwrap(), fastrand::Rng::with_seed(7));
    let compressed = [Compression::Lz4, Compression::Zstd].map(|compression| {
        let options = RecorderOptions { compression, overwrite: true, ..Default::default() };
        let mut recorder = Recorder::create("b.mcap", options).unwrap();
        recorder.write(numbers.url(), &sample).and_then(|()| recorder.finish()).unwrap();
        std::fs::read("b.mcap").unwrap()
    });
    for whole in [include_bytes!("../data/containers.mcap"), &compressed[0][..], &compressed[1]].repeat(3000)
    {
        let mut changed = whole.to_vec();
        let at = random.usize(..changed.len());
        changed[at] = random.u8(..);
        std::fs::write(
            "b.mcap",
            &changed[..if random.bool() { changed.len() } else { random.usize(at..changed.len()) }],
        )
        .unwrap();
        let Ok(mut playback) = open("b.mcap") else { continue };
        while let Some(recorded) = playback.next() {
            let _ = recorded.and_then(|recorded| playback.read(&recorded, |view| view.copy()));
        }
    }
    let at = file.windows(4).position(|bytes| bytes == b"ZZZZ").unwrap();
    file[at] = 0;
    std::fs::write("a.mcap", file).unwrap();
    assert_fails(open("a.mcap").unwrap().next().unwrap(), &["CRC"]);
    std::fs::write("a.db3", "SQLite format 3").unwrap();
    assert_fails(open("a.db3"), &["no MCAP recording", "convert"]);
}

fn a_bridge_uploads_keeps_latches_and_makes_jpeg() {
    let (camera, frame) =
        (Publisher::new("camera?qos=latched").unwrap(), CameraFrame::new(64, 48, PixelFormat::Bgr8));
    camera
        .set_frame_id("front")
        .and_then(|()| camera.publish_from(frame, &[0_u8, 0, 250].repeat(64 * 48)))
        .unwrap();
    let _bridges = [
        &["bridge", "camera", "gpu", "--device", "cuda"][..],
        &["bridge", "gpu", "small", "--jpeg", "--width", "32"],
    ]
    .map(|arguments| Peer::from(&mut zerolane(arguments)));
    let small = next(&mut Subscriber::<CameraFrame>::new("small").unwrap());
    let picture = image::load_from_memory(small.bytes().unwrap()).unwrap().into_rgb8();
    assert_eq!((picture.dimensions(), small.header().frame_id.as_str()), ((32, 24), "front"));
    assert!(picture.pixels().all(|pixel| pixel[0] > 240 && pixel[2] < 10));
    assert_eq!(next(&mut Subscriber::<CameraFrame>::new("gpu").unwrap()).location(), Location::Cuda(0));
    assert!(stderr_of(&["bridge", "camera", "/camera"]).1.contains("its own messages"));
}
