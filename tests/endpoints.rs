//! Publishers and subscribers within one process: queues, headers and the ways of receiving.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_lite::future::{block_on, poll_once};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerolane::*;

const LONG: Duration = Duration::from_secs(60);

/// A topic that is this test's alone.
fn url(options: &str) -> String {
    format!("intra://{}?{options}", thread::current().name().unwrap().replace(':', "_"))
}

fn publisher(options: &str) -> Publisher<RawData> {
    Publisher::new(url(options)).unwrap()
}

fn subscriber(options: &str) -> Subscriber<RawData> {
    Subscriber::new(url(options)).unwrap()
}

fn send(publisher: &Publisher<RawData>, values: impl IntoIterator<Item = u8>) {
    values.into_iter().for_each(|value| publisher.publish_from(RawData::new(1), &[value]).unwrap());
}

fn drain(subscriber: &mut Subscriber<RawData>) -> Vec<u8> {
    std::iter::from_fn(|| subscriber.try_recv().unwrap()).map(|sample| sample.bytes().unwrap()[0]).collect()
}

/// Sends once the calling thread has had time to fall asleep.
fn send_later(value: u8) -> thread::JoinHandle<()> {
    let publisher = publisher("");
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(30));
        send(&publisher, [value]);
    })
}

#[test]
fn headers_are_filled_in() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64;
    let (publisher, mut subscriber, before) = (publisher(""), subscriber(""), now());
    publisher.set_frame_id("base_link").unwrap();
    let mut loan = publisher.loan(RawData::new(0)).unwrap();
    assert!(loan.set_frame_id(&"x".repeat(65)).is_err());
    loan.set_frame_id("camera_color_optical_frame").unwrap();
    loan.set_time_meas(42);
    loan.publish().unwrap();
    send(&publisher, [0]);
    let [first, second] = [(); 2].map(|()| *subscriber.recv().unwrap().header());
    assert_eq!((first.seq, first.frame_id.as_str(), first.time_meas), (0, "camera_color_optical_frame", 42));
    assert_eq!((second.seq, second.frame_id.as_str(), second.time_meas), (1, "base_link", second.time_pub));
    assert!((before..=now()).contains(&first.time_pub) && first.publisher_id == publisher.id());
}

#[test]
fn a_tensor_keeps_its_strides_and_labels() {
    let steps = Quantization { scale: 0.5, zero_point: -3 };
    let tensor = Tensor::strided(&[2, 3], &[-1, 4], 1, DType::I8).unwrap().with_quantization(steps).unwrap();
    let tensor =
        tensor.with_name("logits").unwrap().with_model_id("resnet18").unwrap().with_layout("NC").unwrap();
    let (publisher, mut subscriber) =
        (Publisher::new(url("")).unwrap(), Subscriber::<Tensor>::new(url("")).unwrap());
    let (mut loan, values) =
        (publisher.loan(tensor).unwrap(), ndarray::array![[1_i8, 2, 3], [4, 5, 6]].into_dyn());
    loan.array_mut().unwrap().assign(&values);
    loan.publish().unwrap();
    let sample = subscriber.recv().unwrap();
    assert_eq!(
        (sample.name(), sample.model_id(), sample.layout(), sample.quantization()),
        ("logits", "resnet18", "NC", Some(steps))
    );
    assert_eq!((sample.strides(), sample.array::<i8>().unwrap()), (&[-1, 4][..], values.view()));
    assert!(sample.as_slice::<i8>().is_err());
}

#[test]
fn a_compressed_frame_gets_its_length_after_writing() {
    let (publisher, mut any) =
        (Publisher::new(url("")).unwrap(), Subscriber::<AnyMessage>::new(url("")).unwrap());
    let mut loan = publisher.loan(CameraFrame::compressed(64, 48, PixelFormat::H264, 1000)).unwrap();
    loan.bytes_mut().unwrap()[..3].copy_from_slice(b"nal");
    assert!(loan.set_len(1001).is_err());
    loan.set_len(3).unwrap();
    loan.set_message(loan.with_picture_type(PictureType::P)).unwrap();
    loan.publish().unwrap();
    let sample = any.recv().unwrap();
    assert!(matches!(*sample, AnyMessage::CameraFrame(frame) if frame.picture_type() == PictureType::P));
    assert_eq!(sample.bytes().unwrap(), b"nal");
    assert!(publisher.loan(CameraFrame::new(2, 2, PixelFormat::Mono8)).unwrap().set_len(1).is_err());
    assert!(publisher.publish_from(CameraFrame::new(2, 2, PixelFormat::Mono8), b"12345").is_err());
}

#[test]
fn a_type_chosen_at_run_time_is_enforced() {
    let publisher = Publisher::with_type(url(""), "RawData").unwrap();
    assert!(publisher.loan(Tensor::new(&[1], DType::U8).unwrap().into()).is_err());
    let mut subscriber = subscriber("");
    publisher.publish_from(RawData::new(1).into(), &[4_u8]).unwrap();
    assert_eq!(drain(&mut subscriber), [4]);
}

#[test]
fn many_publishers_reach_many_subscribers_in_order_of_publishing() {
    let (first, mut early, second, mut late) = (publisher(""), subscriber(""), publisher(""), subscriber(""));
    let mut elsewhere = subscriber("domain=1");
    for (publisher, value) in [&second, &first, &first, &second].into_iter().zip(0..) {
        send(publisher, [value]);
    }
    assert_eq!(
        [drain(&mut early), drain(&mut late), drain(&mut elsewhere)],
        [&[0, 1, 2, 3][..], &[0, 1, 2, 3], &[]]
    );
}

#[test]
fn a_reliable_publish_reaches_all_or_nobody_and_hands_the_loan_back() {
    let (publisher, mut prompt, mut behind) =
        (publisher("timeout=20ms"), subscriber(""), subscriber("depth=2"));
    send(&publisher, [0, 1]);
    let failure = publisher.loan_from(RawData::new(1), &[2_u8]).unwrap().publish().unwrap_err();
    let text = failure.to_string();
    assert!(
        text.contains(&format!("(pid {}) is behind", std::process::id())) && text.contains("queue of 2"),
        "{text}"
    );
    assert_eq!([drain(&mut prompt), drain(&mut behind)], [[0, 1]; 2]);
    failure.unsent.publish().unwrap();
    assert_eq!(prompt.recv().unwrap().header().seq, 2);
    assert_eq!(drain(&mut behind), [2]);
}

#[test]
fn a_waiting_publisher_goes_on_when_its_reader_leaves_but_keeps_a_sample() {
    let (publisher, mut subscriber) = (publisher("timeout=60s"), subscriber("depth=1"));
    send(&publisher, [7]);
    let kept = subscriber.recv().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| send(&publisher, (0..=255).chain(0..=255)));
        thread::sleep(Duration::from_millis(30));
        drop(subscriber);
    });
    drop(publisher);
    assert_eq!(kept.bytes().unwrap(), [7]);
}

#[test]
fn sensor_on_either_side_drops_the_oldest_and_counts_it() {
    for (ours, theirs, kept) in [("qos=sensor", "depth=2", &[8, 9][..]), ("", "qos=sensor", &[9])] {
        let (publisher, mut subscriber) = (publisher(ours), subscriber(theirs));
        send(&publisher, 0..10);
        assert_eq!(drain(&mut subscriber), kept);
        assert_eq!(
            [subscriber.stats().unwrap().lost, publisher.stats().unwrap().dropped],
            [10 - kept.len() as u64; 2]
        );
    }
}

#[test]
fn a_racing_sensor_reader_accounts_for_every_message() {
    const COUNT: u64 = 300_000;
    let (publisher, mut subscriber) = (publisher(""), subscriber("qos=sensor&depth=2"));
    let sender = thread::spawn(move || {
        (0..COUNT).for_each(|seq| {
            publisher
                .publish_from(RawData::new(8 + seq as usize % 2 * 8), &[seq; 2][..=seq as usize % 2])
                .unwrap()
        });
    });
    let mut next = 0;
    while next < COUNT {
        let sample = subscriber.recv_timeout(LONG).unwrap();
        let seq = sample.header().seq;
        assert!(seq >= next && sample.bytes().unwrap() == seq.to_ne_bytes().repeat(1 + seq as usize % 2));
        next = seq + 1;
    }
    sender.join().unwrap();
    let stats = subscriber.stats().unwrap();
    assert_eq!(stats.received + stats.lost, COUNT);
}

#[test]
fn only_a_latched_publisher_serves_late_subscribers() {
    let (plain, latched) = (publisher(""), publisher("qos=latched"));
    send(&latched, [1, 2]);
    send(&plain, [3]);
    assert_eq!(drain(&mut subscriber("")), [2]);
}

#[test]
fn a_reader_past_its_hold_gets_an_error_and_loses_nothing() {
    let (publisher, mut subscriber) = (publisher(""), subscriber("hold=2"));
    send(&publisher, 0..4);
    let held = [subscriber.recv().unwrap(), subscriber.recv().unwrap()];
    assert!(matches!(subscriber.try_recv(), Err(Error::HoldExceeded { hold: 2, .. })));
    assert_eq!(subscriber.stats().unwrap().held, 2);
    drop(held);
    assert_eq!(drain(&mut subscriber), [2, 3]);
}

#[test]
fn kept_samples_are_untouched_by_later_ones_and_outlive_both_ends() {
    let (publisher, mut subscriber) = (publisher(""), subscriber("hold=41"));
    let (mut random, mut kept) = (fastrand::Rng::with_seed(1), Vec::new());
    let check = |(sample, value, len): (Sample<RawData>, u8, usize)| {
        assert_eq!(sample.header().frame_id.as_str(), value.to_string());
        assert_eq!((*sample, sample.bytes().unwrap()), (RawData::new(len), &vec![value; len][..]));
    };
    for _ in 0..3000 {
        let (value, len) = (random.u8(..3), [7, 8, 5000, 300_000][random.usize(..4)]);
        publisher.set_frame_id(&value.to_string()).unwrap();
        publisher.publish_from(RawData::new(len), &vec![value; len]).unwrap();
        kept.push((subscriber.recv().unwrap(), value, len));
        while kept.len() > random.usize(20..=40) {
            check(kept.swap_remove(random.usize(..kept.len())));
        }
        assert_eq!(subscriber.stats().unwrap().held, kept.len());
    }
    drop(publisher);
    assert_eq!((drain(&mut subscriber), subscriber.stats().unwrap().held), (vec![], kept.len()));
    drop(subscriber);
    kept.into_iter().for_each(check);
}

#[test]
fn rate_holds_for_the_sum_of_all_publishers() {
    let (publishers, mut subscriber) = ([publisher(""), publisher("")], subscriber("rate=0.01"));
    publishers.iter().for_each(|publisher| send(publisher, 0..20));
    assert_eq!(drain(&mut subscriber), [0]);
    let stats = subscriber.stats().unwrap();
    assert_eq!((stats.skipped, stats.lost), (39, 0));
}

#[test]
fn waits_end_with_a_timeout() {
    let brief = Duration::from_millis(10);
    assert!(publisher("").wait_for_subscribers(1, brief).unwrap_err().is_timeout());
    assert!(subscriber("").wait_for_publishers(1, brief).unwrap_err().is_timeout());
    assert!(subscriber("").recv_timeout(brief).unwrap_err().is_timeout());
    assert_eq!(WaitSet::new().unwrap().wait(brief).unwrap(), []);
}

#[test]
fn recv_async_wakes_and_can_be_cancelled() {
    let mut subscriber = subscriber("");
    for value in 0..3 {
        assert!(block_on(poll_once(subscriber.recv_async())).is_none());
        let sender = send_later(value);
        assert_eq!(block_on(subscriber.recv_async()).unwrap().bytes().unwrap(), [value]);
        sender.join().unwrap();
    }
}

#[test]
fn a_listener_calls_back_until_it_is_dropped() {
    let (publisher, (sender, values)) = (publisher(""), mpsc::channel());
    let listener = subscriber("")
        .listen(move |sample| sender.send(sample.unwrap().to_vec().unwrap()[0]).unwrap())
        .unwrap();
    send(&publisher, 0..100);
    assert!(values.iter().take(100).eq(0..100));
    drop(listener);
    assert_eq!(values.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn a_wait_set_names_the_ready_subscribers() {
    let (mut first, second, quiet) = (subscriber(""), subscriber(""), subscriber("domain=1"));
    let mut set = WaitSet::new().unwrap();
    let keys = [&first, &second, &quiet].map(|subscriber| set.add(subscriber).unwrap());
    let sender = send_later(1);
    assert!(!set.wait(LONG).unwrap().is_empty());
    sender.join().unwrap();
    assert_eq!(set.wait(LONG).unwrap(), &keys[..2]);
    assert_eq!(drain(&mut first), [1]);
    assert_eq!(set.wait(LONG).unwrap(), &keys[1..2]);
    set.remove(keys[1]).unwrap();
    assert_eq!(set.wait(Duration::ZERO).unwrap(), []);
}

#[test]
fn the_poll_descriptor_is_readable_until_the_queue_is_empty() {
    let (publisher, mut subscriber) = (publisher(""), subscriber(""));
    let fd = subscriber.poll_fd().unwrap().try_clone_to_owned().unwrap();
    let readable = |tv_sec| {
        poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec { tv_sec, tv_nsec: 0 })).unwrap() == 1
    };
    for _ in 0..2 {
        // The handshake's last ring may come late.
        while readable(0) {
            assert!(subscriber.try_recv().unwrap().is_none());
        }
        send(&publisher, [1, 2]);
        assert!(readable(60) && subscriber.try_recv().unwrap().is_some());
        assert!(readable(0) && subscriber.try_recv().unwrap().is_some());
    }
}

#[test]
fn a_value_moves_without_a_copy_and_is_shared_by_several() {
    let publisher = Publisher::<Value<Vec<u8>>>::new(url("timeout=10ms")).unwrap();
    let mut first = Subscriber::<Value<Vec<u8>>>::new(url("depth=1")).unwrap();
    let value = vec![1; 100];
    let address = value.as_ptr();
    publisher.send_value(value).unwrap();
    assert_eq!(publisher.send_value(vec![2]).unwrap_err().unsent, [2]);
    let received = first.recv().unwrap().into_value().unwrap();
    assert_eq!(received.as_ptr(), address);

    let mut second = Subscriber::<Value<Vec<u8>>>::new(url("")).unwrap();
    publisher.send_value(vec![3]).unwrap();
    let shared = first.recv().unwrap().into_value().unwrap_err();
    assert!(std::ptr::eq(&*shared, second.recv().unwrap().value()));
    assert!(Subscriber::<Value<String>>::new(url("")).is_err());
    assert!(
        Publisher::<Value<String>>::new("shm://values").unwrap_err().to_string().contains("use intra://")
    );
}

#[test]
fn values_that_nobody_gets_are_dropped() {
    let (value, publisher) = (Arc::new(()), Publisher::new(url("")).unwrap());
    publisher.send_value(value.clone()).unwrap();
    let subscriber = Subscriber::<Value<Arc<()>>>::new(url("qos=sensor")).unwrap();
    (0..5).for_each(|_| publisher.send_value(value.clone()).unwrap());
    assert_eq!(Arc::strong_count(&value), 2);
    drop(subscriber);
    assert_eq!(Arc::strong_count(&value), 1);
}
