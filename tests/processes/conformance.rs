//! What holds on every back end. These run in a network namespace, on the fake driver.

use std::time::Duration;

use zerolane::msgs::navigation::{NavigateToPose, NavigateToPoseResult};
use zerolane::msgs::std_msgs::Int32;
use zerolane::*;

use crate::harness::*;
use crate::rig::*;

tests! {
    messages_come_whole_and_in_order: [WIRES],
    containers_keep_their_fields: [WIRES],
    a_struct_of_the_users_arrives: [WIRES],
    a_reliable_publisher_waits_and_loses_nothing: [WIRES],
    a_sensor_reader_has_the_latest_and_counts_the_rest: [WIRES],
    a_late_getter_has_the_value_once: [WIRES],
    a_device_payload_is_downloaded_only_for_a_listener: [WIRES],
    another_type_is_an_error: [WIRES],
    a_killed_reader_holds_nobody_up: [WIRES],
    services_and_actions_work_or_are_refused: [WIRES],
    loans_are_the_back_ends_own: [&["shm2", "zenoh-shm"]],
    one_publisher_serves_a_list: [&["dds", "zenoh", "shm2"]],
    options_that_cannot_be_honoured_are_errors: [&["dds", "zenoh", "shm2", "key"]],
    a_wrong_key_a_change_and_a_replay_are_refused: [&["shm", "dds", "zenoh", "shm2"]],
    a_publisher_that_closes_waits_for_a_late_reader: [&["dds", "shm2", "zenoh", "zenoh-shm"]],
    a_stalled_reader_in_the_same_process_blocks_no_call: [&["dds", "zenoh"]],
    many_publishers_take_few_descriptors: [&["dds", "zenoh"]],
    a_latched_message_comes_once_in_each_form: [&["dds", "zenoh"]],
    a_bridge_that_is_told_the_type_keeps_the_latch: [&["dds", "zenoh"]],
    a_stopped_reader_gets_a_new_publishers_burst: [&["shm2"]],
    a_further_form_is_no_mismatch: [&["dds"]],
    a_full_dev_shm_is_an_error: [&["shm2"]],
    a_cut_link_recovers: [&["zenoh"]],
    local_schemes_open_no_port: [&["key"]],
}

/// The test's own process is the one that listens.
fn url_as(role: &str, topic: &str, options: &str) -> String {
    let key = || std::fs::File::create_new("key").and_then(|_| std::fs::write("key", "5a".repeat(32)));
    match backend().as_str() {
        "key" => (key(), format!("shm://{topic}?key=key&{options}")).1,
        "zenoh" => format!("zenoh://{topic}?{role}=tcp/127.0.0.1:7447&{options}"),
        "zenoh-shm" => format!("zenoh://{topic}?{role}=tcp/127.0.0.1:7447&shm=1&pool=256KiB&{options}"),
        scheme => format!("{scheme}://{topic}?{options}"),
    }
}

fn ours(options: &str) -> String {
    url_as("listen", "test", options)
}

fn theirs(options: &str) -> String {
    url_as("connect", "test", options)
}

fn connected<T: Message>(url: String) -> Publisher<T> {
    let publisher = Publisher::new(url).unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();
    publisher
}

fn numbered(number: usize) -> Vec<u8> {
    let mut bytes = vec![0; [0, 1, 67, 5000, 70_001, 3_000_000][number % 6]];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes
}

fn messages_come_whole_and_in_order() {
    let mut subscriber = Subscriber::<RawData>::new(ours("")).unwrap();
    let peer = Peer::start(|| {
        let publisher = connected(theirs(""));
        for (number, bytes) in (0..60).map(numbered).enumerate() {
            let mut loan = publisher.loan(RawData::new(bytes.len() + number % 2)).unwrap();
            loan.set_len(bytes.len()).and_then(|()| loan.write(&bytes)).unwrap();
            loan.set_frame_id("base").unwrap();
            loan.set_time_meas(1000 + number as i64);
            loan.publish().unwrap();
        }
    });
    for number in 0..60 {
        let sample = next(&mut subscriber);
        let Header { seq, frame_id, time_meas, .. } = *sample.header();
        assert_eq!((seq, frame_id.as_str(), time_meas), (number as u64, "base", 1000 + number as i64));
        assert!(sample.bytes().unwrap() == numbered(number));
    }
    peer.join();
    assert_eq!(subscriber.stats().unwrap().lost, 0);
}

/// One of each kind, with what ROS 2's types have no field for unless `plain`.
pub fn specimens(plain: bool) -> Vec<(MessageType, Owned<AnyMessage>)> {
    let schema = PointSchema::xyz(DType::F32, &[("ring", DType::U8)]).unwrap();
    let (frame, cloud) = (CameraFrame::new(6, 4, PixelFormat::Nv12), PointCloud::organized(schema, 3, 2));
    let tensor = Tensor::strided(&[2, 3], &[-3, 1], 3, DType::I8).unwrap().with_name("boxes").unwrap();
    let mut all: Vec<AnyMessage> = vec![
        tensor.with_quantization(Quantization { scale: 0.5, zero_point: 3 }).unwrap().into(),
        frame.into(),
        CameraFrame::new(5, 3, PixelFormat::Yuyv).with_row_alignment(16).into(),
        cloud.with_row_padding(3).with_dense(true).into(),
        OccupancyGrid::new(3, 2, DType::I8, 0.05).with_origin(1.0, 2.0, 0.5).into(),
        ObjectArray::new(2).with_source_id("front").unwrap().into(),
        AudioFrame::new(AudioFormat::Opus, 48_000, 2, 960).resized(9).unwrap().into(),
        Records { size: 4, count: 3 }.into(),
    ];
    let more: [AnyMessage; 4] = [
        frame.with_color(ColorSpace::Bt709).with_channel(2).into(),
        CameraFrame::compressed(8, 8, PixelFormat::H264, 11).with_picture_type(PictureType::P).into(),
        cloud.quantized(Extent::around_origin(9.0)).unwrap().in_columns().with_dropped(4).into(),
        OccupancyGrid::new(3, 2, DType::F32, 0.1).into(),
    ];
    all.extend(more.into_iter().filter(|_| !plain));
    let fill = |message: AnyMessage| {
        let mut owned = Owned::new(message).unwrap();
        fastrand::Rng::with_seed(1).fill(owned.edit().bytes_mut());
        (owned.header.frame_id, owned.header.time_meas) =
            (Text::new("lidar").unwrap(), 1_700_000_000_123_456_789);
        (if message.kind() == "Records" { "Plain<u32, 4>" } else { message.kind() }.into(), owned)
    };
    all.into_iter().map(fill).collect()
}

#[track_caller]
pub fn assert_same(sample: &Sample<AnyMessage>, (message_type, owned): &(MessageType, Owned<AnyMessage>)) {
    assert_eq!((sample.message_type().name(), **sample), (message_type.name(), **owned));
    assert_eq!(
        (sample.header().frame_id, sample.header().time_meas),
        (owned.header.frame_id, owned.header.time_meas)
    );
    assert_eq!(sample.to_vec().unwrap(), owned.read().bytes());
}

fn containers_keep_their_fields() {
    let all = specimens(backend() == "dds");
    let subscribe = |index| Subscriber::new(url_as("listen", &format!("t{index}"), "")).unwrap();
    let subscribers: Vec<_> = (0..all.len()).map(subscribe).collect();
    let peer = Peer::start(|| {
        let publish = |(index, (message_type, owned)): (usize, (MessageType, Owned<AnyMessage>))| {
            let publisher =
                Publisher::with_type(url_as("connect", &format!("t{index}"), ""), message_type).unwrap();
            publisher.wait_for_subscribers(1, LONG).unwrap();
            publisher.publish(owned.read()).map(|()| publisher).unwrap()
        };
        let _publishers: Vec<_> =
            specimens(backend() == "dds").into_iter().enumerate().map(publish).collect();
        await_parent();
    });
    subscribers
        .into_iter()
        .zip(&all)
        .for_each(|(mut subscriber, sent)| assert_same(&next(&mut subscriber), sent));
    peer.join();
}

zerolane::messages! { "my_robot/msg"; pub struct Battery { pub name: String } }

fn a_struct_of_the_users_arrives() {
    let (mut typed, mut any) = (
        Subscriber::<Cdr<Battery>>::new(ours("")).unwrap(),
        Subscriber::<AnyMessage>::new(ours("")).unwrap(),
    );
    let (publisher, battery) = (Publisher::new(ours("")).unwrap(), Battery { name: "ab".into() });
    publisher.wait_for_subscribers(2, LONG).and_then(|()| typed.wait_for_publishers(1, LONG)).unwrap();
    publisher.send(&battery).unwrap();
    assert_eq!(next(&mut typed).decode().unwrap(), battery);
    let sample = next(&mut any);
    assert_eq!(
        (sample.message_type().name(), sample.to_vec().unwrap()),
        ("my_robot/msg/Battery", battery.to_cdr().unwrap())
    );
    assert_eq!(sample.message_type().schema().is_ok(), backend() != "dds");
}

fn a_reliable_publisher_waits_and_loses_nothing() {
    let mut subscriber = Subscriber::<RawData>::new(ours("")).unwrap();
    let mut peer = Peer::start(|| {
        let (publisher, rig) = (connected(theirs("timeout=500ms")), Rig::on(None, 1 << 20));
        let sent = (0..1000).find(|&number| {
            rig.loan(&publisher, number).publish().is_err_and(|failure| failure.error.is_timeout())
        });
        println!("{}", sent.unwrap());
        publisher.flush(LONG).unwrap();
        await_parent();
    });
    let (sent, mut rig) = (peer.line().parse().unwrap(), Rig::on(None, 1 << 20));
    rig.expect(&mut subscriber, 0..sent);
    assert_eq!(subscriber.stats().unwrap().lost, 0);
    peer.join();
}

fn a_sensor_reader_has_the_latest_and_counts_the_rest() {
    let mut subscriber = Subscriber::<Cdr<Int32>>::new(ours("qos=sensor")).unwrap();
    let peer = Peer::ready(|| {
        let publisher = connected(theirs(""));
        (0..500).for_each(|data| publisher.send(&Int32 { data }).unwrap());
        println!("ready");
        await_parent();
    });
    while next(&mut subscriber).decode().unwrap().data < 499 {}
    let stats = subscriber.stats().unwrap();
    // With a key, what is lost before the first message is decrypted leaves no gap.
    assert!(stats.received < 500 && (stats.received + stats.lost == 500 || backend() == "key"), "{stats:?}");
    peer.join();
}

fn a_late_getter_has_the_value_once() {
    let setter = Setter::new(ours("")).unwrap();
    (0..3).for_each(|data| setter.set(&Int32 { data }).unwrap());
    setter.flush(LONG).unwrap();
    let mut early = Peer::ready(|| {
        let mut values = Subscriber::<Cdr<Int32>>::new(theirs("")).unwrap();
        assert_eq!(next(&mut values).decode().unwrap().data, 2);
        println!("ready");
        assert_eq!(next(&mut values).decode().unwrap().data, 3);
        println!("done");
    });
    let mut getter = Getter::<Cdr<Int32>>::new(ours("hold=1")).unwrap();
    assert_eq!(getter.changed(LONG).unwrap().decode().unwrap().data, 2);
    setter.set(&Int32 { data: 3 }).unwrap();
    assert_eq!(getter.changed(LONG).unwrap().decode().unwrap().data, 3);
    early.expect("done");
}

fn a_device_payload_is_downloaded_only_for_a_listener() {
    let (rig, publisher) = (Rig::new(), Publisher::new(ours("")).unwrap());
    (0..20).for_each(|number| rig.send(&publisher, number));
    assert_eq!(publisher.stats().unwrap().copies, 0);
    let peer = Peer::start(|| {
        let mut readers =
            [theirs("device=cpu"), theirs("device=cuda")].map(|url| Subscriber::new(url).unwrap());
        let (mut host, mut device) = (Rig::host(), Rig::new());
        for number in 20..25 {
            let samples = readers.each_mut().map(next);
            assert_eq!(samples.each_ref().map(Sample::location), [Location::Host, Location::Cuda(0)]);
            host.check(&samples[0], number);
            device.check(&samples[1], number);
        }
        [host, device].iter().for_each(Rig::assert_right);
    });
    publisher.wait_for_subscribers(2, LONG).unwrap();
    rig.delay(50);
    (20..25).for_each(|number| rig.send(&publisher, number));
    peer.join();
    assert_eq!(publisher.stats().unwrap().copies, 5);
}

fn another_type_is_an_error() {
    let mut tensors = Subscriber::<Tensor>::new(ours("")).unwrap();
    let _peer = Peer::start(|| {
        let Ok(publisher) = Publisher::new(theirs("")) else { return };
        while publisher.send(&Int32 { data: 1 }).is_ok() {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    assert_fails(tensors.recv_timeout(LONG), &["std_msgs/msg/Int32", "subscribes to Tensor"]);
}

fn a_killed_reader_holds_nobody_up() {
    let (mut rig, publisher) = (Rig::host(), Publisher::new(ours("timeout=60s")).unwrap());
    let reader = Peer::start(|| {
        let _reader = Subscriber::<RawData>::new(theirs("")).unwrap();
        await_parent();
    });
    publisher.wait_for_subscribers(1, LONG).unwrap();
    reader.kill();
    (0..100).for_each(|number| rig.send(&publisher, number));
    publisher.flush(LONG).unwrap();
    eventually(|| publisher.stats().unwrap().subscribers == 0);
    let mut later = Subscriber::new(ours("")).unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();
    rig.send(&publisher, 100);
    rig.check(&next(&mut later), 100);
    rig.assert_right();
}

fn services_and_actions_work_or_are_refused() {
    let client = Client::<Cdr<Int32>, Cdr<Int32>>::new(ours(""));
    if matches!(backend().as_str(), "dds" | "shm2") {
        return assert_fails(client, &["services and actions run on"]);
    }
    let (mut client, goals) =
        (client.unwrap(), ActionClient::<NavigateToPose>::new(url_as("listen", "go", "")).unwrap());
    let server = Peer::start(|| {
        let mut server = Server::<Cdr<Int32>, Cdr<Int32>>::new(theirs("")).unwrap();
        let mut goals = ActionServer::<NavigateToPose>::new(url_as("connect", "go", "")).unwrap();
        for request in [(); 2].map(|()| server.recv().unwrap()).into_iter().rev() {
            let data = -request.decode().unwrap().data;
            request.answer(&Int32 { data }).unwrap();
        }
        server.recv().unwrap().fail("no").unwrap();
        let mut goal = goals.recv().unwrap();
        assert!(!goal.is_canceled().unwrap());
        goal.feedback(&Default::default()).unwrap();
        eventually(|| goal.is_canceled().unwrap());
        goal.finish(GoalStatus::Canceled, NavigateToPoseResult::default()).unwrap();
        let _kept = server.recv().unwrap();
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap();
    });
    client.wait_for_server(LONG).unwrap();
    let tickets = [1, 2].map(|data| client.send(client.requests().encode(&Int32 { data }).unwrap()).unwrap());
    assert_eq!(tickets.map(|ticket| client.reply(ticket, LONG).unwrap().decode().unwrap().data), [-1, -2]);
    assert_fails(client.ask(&Int32 { data: 3 }, LONG), &["failed: no"]);
    let mut goal = goals.send(&Default::default(), LONG).unwrap();
    assert!(matches!(goal.next(LONG).unwrap(), Progress::Feedback(_)));
    assert_eq!(goal.cancel().and_then(|()| goal.wait(LONG)).unwrap().status, GoalStatus::Canceled);
    assert_fails(client.ask(&Int32 { data: 4 }, LONG), &["ended before"]);
    server.kill();
}

fn loans_are_the_back_ends_own() {
    fn is_foreign(address: u64) -> bool {
        mappings("/dev/shm/").iter().any(|(range, _)| range.contains(&(address as usize)))
    }
    let (mut rig, mut subscriber) =
        (Rig::on(None, 8192), Subscriber::<RawData>::new(ours("hold=40")).unwrap());
    let peer = Peer::start(|| {
        let (rig, publisher) = (Rig::on(None, 8192), connected(theirs("")));
        let first = rig.loan(&publisher, 0);
        assert!(publisher.supports_loan() && is_foreign(first.address()));
        first.publish().unwrap();
        (1..40).for_each(|number| rig.send(&publisher, number));
        await_parent();
    });
    // That is more than iceoryx2 lends, and they outlive both ends.
    let samples: Vec<_> = (0..40).map(|_| next(&mut subscriber)).collect();
    peer.join();
    drop(subscriber);
    assert!(is_foreign(samples[0].bytes().unwrap().as_ptr() as u64));
    samples.iter().zip(0..).for_each(|(sample, number)| rig.check(sample, number));
    rig.assert_right();
}

fn one_publisher_serves_a_list() {
    let urls = ["test".into(), ours(""), url_as("listen", "second", "")];
    let (mut rig, publisher) = (Rig::new(), Publisher::new(urls.clone()).unwrap());
    let mut readers = urls.map(|url| Subscriber::new(url).unwrap());
    publisher.wait_for_subscribers(3, LONG).unwrap();
    rig.send(&publisher, 0);
    let samples = readers.each_mut().map(next);
    assert_eq!(samples.each_ref().map(Sample::location), [Location::Cuda(0), Location::Host, Location::Host]);
    samples.iter().for_each(|sample| rig.check(sample, 0));
    rig.assert_right();
    let stats = publisher.stats().unwrap();
    assert_eq!((stats.copies, stats.subscribers), (1, 3));
}

fn options_that_cannot_be_honoured_are_errors() {
    let open = |options| Publisher::<CameraFrame>::new(ours(options));
    assert_fails(open("share=vmm"), &["share is for"]);
    assert_eq!(open("copy=never").is_ok(), backend() == "shm2");
    assert_eq!(open("as=CompressedImage").is_ok(), backend() == "dds");
    assert!(open("as=PointCloud2").is_err());
    assert_fails(Publisher::<RawData>::new("test?connect=tcp/127.0.0.1:1"), &["for zenoh://"]);
    assert_fails(Subscriber::<RawData>::new(["a", "b"]), &["one URL"]);
    assert_fails(Publisher::<RawData>::new(["a", "b"]), &["at most one"]);
    assert_fails(Publisher::<RawData>::new(["a".into(), ours("timeout=1s")]), &["one pool and one timeout"]);
    if backend() == "dds" {
        assert_fails(Publisher::<RawData>::new("dds://front-camera"), &["ROS 2 cannot name"]);
        let (_reader, clouds) = (Subscriber::<PointCloud>::new(ours("")).unwrap(), connected(ours("")));
        let schema = PointSchema::xyz(DType::F32, &[("t", DType::U64)]).unwrap();
        clouds.loan(PointCloud::new(schema, 1)).unwrap().publish().unwrap();
        assert_fails(clouds.flush(LONG), &["no uint64"]);
    }
}

fn a_wrong_key_a_change_and_a_replay_are_refused() {
    use zerolane::msgs::containers::Sealed;
    ["right", "wrong"]
        .into_iter()
        .for_each(|file| _ = crate::command::zerolane(&["keygen", file]).status().unwrap());
    std::fs::write(
        "saved",
        format!("\u{feff}{}\r\n", std::fs::read_to_string("right").unwrap().trim().to_uppercase()),
    )
    .unwrap();
    let mut tap = Subscriber::<Cdr<Sealed>>::new(ours("")).unwrap();
    let publisher = connected(ours("key=right"));
    publisher.set_frame_id("secret").unwrap();
    publisher.publish_from(RawData::new(6), b"secret").unwrap();
    let genuine = next(&mut tap);
    assert!(
        !genuine.bytes().unwrap().windows(6).any(|bytes| bytes == b"secret")
            && genuine.header().frame_id.as_str().is_empty()
    );
    let genuine = genuine.decode().unwrap();
    drop((tap, publisher));

    let mut changed = genuine.clone();
    changed.data[200] ^= 1;
    let sent = [changed, Sealed { counter: 9, ..genuine.clone() }, genuine.clone(), genuine];
    for (topic, key, received) in [("test", "saved", 1), ("test", "wrong", 0), ("other", "right", 0)] {
        let mut reader = Subscriber::<RawData>::new(url_as("listen", topic, &format!("key={key}"))).unwrap();
        let forger = connected(url_as("listen", topic, ""));
        sent.iter().for_each(|sealed| forger.send(sealed).unwrap());
        eventually(|| reader.stats().unwrap().refused == 4 - received);
        assert_fails(
            reader.take_peer_error().map_or(Ok(()), Err),
            &[if received == 1 { "replayed" } else { "with this key" }],
        );
        assert_eq!(
            reader.try_recv().unwrap().map(|sample| sample.to_vec().unwrap()),
            (received == 1).then(|| b"secret".into())
        );
    }
    let _camera = Peer::from(&mut crate::command::zerolane(&[
        "pub",
        &ours("key=right"),
        "--pattern",
        "8x8",
        "--device",
        "cpu",
    ]));
    let echo = crate::command::zerolane(&["echo", &theirs("key=wrong"), "--timeout", "1"]).output().unwrap();
    assert!(!echo.status.success() && echo.stdout.is_empty());
    std::fs::write("short", "abcd").unwrap();
    assert_fails(Publisher::<RawData>::new(ours("key=short")), &["is no key"]);
}

fn a_publisher_that_closes_waits_for_a_late_reader() {
    let mut reader = Peer::ready(|| {
        let mut subscriber = Subscriber::new(theirs("")).unwrap();
        println!("ready");
        Rig::on(None, 20_000).expect(&mut subscriber, 0..3);
        println!("done");
    });
    let (rig, publisher) = (Rig::on(None, 20_000), connected(ours("")));
    reader.pause();
    (0..3).for_each(|number| rig.send(&publisher, number));
    let closing = std::thread::spawn(|| drop(publisher));
    std::thread::sleep(Duration::from_millis(300));
    reader.signal(rustix::process::Signal::CONT);
    reader.expect("done");
    closing.join().unwrap();
}

fn a_stalled_reader_in_the_same_process_blocks_no_call() {
    let mut subscriber = Subscriber::new(ours("")).unwrap();
    let (other, publisher) =
        (Subscriber::<RawData>::new(url_as("listen", "other", "")).unwrap(), connected(ours("")));
    // Small enough for the publishing thread to send them itself.
    let mut rig = Rig::on(None, 4000);
    let sent = (0..20_000).find(|&number| {
        rig.loan(&publisher, number).publish().is_err_and(|failure| failure.error.is_timeout())
    });
    drop((other, publisher));
    assert!(sent.unwrap() > 5000);
    rig.expect(&mut subscriber, 0..5000);
}

fn many_publishers_take_few_descriptors() {
    let mut subscriber = Subscriber::<Cdr<Int32>>::new(ours("")).unwrap();
    let peer = Peer::ready(|| {
        let publishers: Vec<_> = (0..40).map(|_| connected(theirs(""))).collect();
        (0..400)
            .zip(publishers.iter().cycle())
            .for_each(|(data, publisher)| publisher.send(&Int32 { data }).unwrap());
        println!("ready");
        await_parent();
    });
    eventually(|| subscriber.stats().unwrap().queued >= 399);
    assert!(open_fds() < 400, "{}", open_fds());
    let mut received: Vec<_> = (0..400).map(|_| next(&mut subscriber).decode().unwrap().data).collect();
    received.sort_unstable();
    assert!(received.into_iter().eq(0..400));
    peer.join();
}

fn a_latched_message_comes_once_in_each_form() {
    fn check<S: Struct, T: Message>(topic: &str, message: T) {
        let url = url_as("listen", topic, "qos=latched");
        let publisher = Publisher::new(&url).unwrap();
        publisher.publish(Owned::new(message).unwrap().read()).unwrap();
        let mut readers = [(); 2].map(|()| {
            let mut reader = Subscriber::<Cdr<S>>::new(&url).unwrap();
            next(&mut reader).decode().map(|_| reader).unwrap()
        });
        assert_fails(readers[0].recv_timeout(Duration::from_millis(200)), &["timed out"]);
    }
    check::<msgs::sensor_msgs::Image, _>("image", CameraFrame::new(4, 4, PixelFormat::Rgb8));
    if backend() == "dds" {
        check::<msgs::vision_msgs::Detection3DArray, _>("objects", ObjectArray::new(1));
    }
}

fn a_bridge_that_is_told_the_type_keeps_the_latch() {
    let setter = Setter::new(ours("")).unwrap();
    setter.set(&Int32 { data: 7 }).unwrap();
    let _bridge = Peer::from(&mut crate::command::zerolane(&[
        "bridge",
        &theirs(""),
        "local",
        "--type",
        "std_msgs/msg/Int32",
    ]));
    let mut watcher = Watcher::new().unwrap();
    eventually(|| watcher.survey().unwrap().endpoints.iter().any(|endpoint| endpoint.qos == Qos::Latched));
    assert_eq!(next(&mut Subscriber::<Cdr<Int32>>::new("local").unwrap()).decode().unwrap().data, 7);
}

fn a_stopped_reader_gets_a_new_publishers_burst() {
    let reader = Peer::ready(|| {
        let mut numbers = Subscriber::<Cdr<Int32>>::new(theirs("")).unwrap();
        println!("ready");
        (0..12).for_each(|number| assert_eq!(next(&mut numbers).decode().unwrap().data, number));
    });
    reader.pause();
    let publisher = connected(ours("depth=16"));
    (0..12).for_each(|data| publisher.send(&Int32 { data }).unwrap());
    assert_fails(publisher.flush(Duration::from_millis(300)), &["timed out"]);
    reader.signal(rustix::process::Signal::CONT);
    reader.join();
}

fn a_further_form_is_no_mismatch() {
    use msgs::sensor_msgs::CompressedImage;
    let _frames = Publisher::<CameraFrame>::new(ours("")).unwrap();
    let mut pictures = Subscriber::<Cdr<CompressedImage>>::new(ours("")).unwrap();
    assert_fails(pictures.recv_timeout(Duration::from_millis(300)), &["timed out"]);

    let mut frames = Subscriber::<CameraFrame>::new("dds://second").unwrap();
    let pictures = connected::<Cdr<CompressedImage>>("dds://second".into());
    pictures
        .send(&CompressedImage { format: "jpeg".into(), data: vec![1, 2], ..Default::default() })
        .unwrap();
    assert_eq!(next(&mut frames).bytes().unwrap(), [1, 2]);
}

fn a_full_dev_shm_is_an_error() {
    let small = ["unshare", "-m", "sh", "-c", "mount -t tmpfs -o size=16m tmpfs /dev/shm && exec \"$0\""];
    Peer::from(&mut role_command(&small, || {
        let (mut reader, publisher) = (Subscriber::<RawData>::new(ours("")).unwrap(), connected(ours("")));
        Rig::on(None, 32 << 20).send(&publisher, 0);
        assert_fails(publisher.flush(LONG), &["/dev/shm has no room"]);
        let mut rig = Rig::host();
        rig.send(&publisher, 1);
        rig.expect(&mut reader, [1]);
    }))
    .join();
}

fn a_cut_link_recovers() {
    fn ip(words: &str) {
        assert!(std::process::Command::new("ip").args(words.split(' ')).status().unwrap().success());
    }
    let mut peer = Peer::from(&mut role_command(&["unshare", "--net"], || {
        println!("ready");
        await_parent();
        ["address add 10.9.0.2/24 dev far", "link set far up"].into_iter().for_each(ip);
        let publisher = Publisher::new("zenoh://test?connect=tcp/10.9.0.1:7447&qos=sensor").unwrap();
        for data in 0.. {
            publisher.send(&Int32 { data }).unwrap();
            std::thread::sleep(Duration::from_millis(10));
        }
    }));
    peer.expect("ready");
    ip(&format!("link add near type veth peer name far netns {}", peer.pid()));
    ["address add 10.9.0.1/24 dev near", "link set near up"].into_iter().for_each(ip);
    let mut subscriber =
        Subscriber::<Cdr<Int32>>::new("zenoh://test?listen=tcp/10.9.0.1:7447&qos=sensor").unwrap();
    peer.say("go");
    let before = next(&mut subscriber).decode().unwrap().data;
    ip("link set near down");
    eventually(|| subscriber.stats().unwrap().publishers == 0);
    subscriber.try_recv().unwrap();
    ip("link set near up");
    let after = next(&mut subscriber).decode().unwrap().data;
    assert!(after > before + 100 && subscriber.stats().unwrap().lost > 100);
}

fn local_schemes_open_no_port() {
    let _all = (
        Publisher::<RawData>::new(["intra://test".into(), ours("")]).unwrap(),
        Subscriber::<RawData>::new(ours("")).unwrap(),
    );
    for table in ["tcp", "udp"] {
        assert_eq!(std::fs::read_to_string(format!("/proc/net/{table}")).unwrap().lines().count(), 1);
    }
}
