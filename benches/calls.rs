//! The CPU cost of one message through each way of sending and receiving, on one thread; and the memory
//! and CPU time of a camera topic. `cargo bench --bench calls`.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use rustix::time::{ClockId, clock_gettime};
use zerolane::*;

fn pair<T: Message>(options: &str, readers: usize) -> (Publisher<T>, Vec<Subscriber<T>>) {
    let url = format!("intra://bench?{options}");
    (Publisher::new(&url).unwrap(), (0..readers).map(|_| Subscriber::new(&url).unwrap()).collect())
}

fn hand_off<T: Message>(
    criterion: &mut Criterion,
    name: &str,
    options: &str,
    readers: usize,
    messages: &[T],
) {
    let (publisher, mut subscribers) = pair(options, readers);
    let mut messages = messages.iter().cycle();
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            publisher.loan(*messages.next().unwrap()).unwrap().publish().unwrap();
            subscribers.iter_mut().for_each(|subscriber| {
                _ = black_box(subscriber.try_recv().unwrap().unwrap().bytes().unwrap()[0])
            });
        });
    });
}

fn containers(criterion: &mut Criterion) {
    let tensor = |rows| Tensor::new(&[rows, 84], DType::F32).unwrap();
    hand_off(criterion, "raw", "", 1, &[RawData::new(64)]);
    hand_off(criterion, "raw/sensor", "qos=sensor", 1, &[RawData::new(64)]);
    hand_off(criterion, "raw/8-readers", "", 8, &[RawData::new(64)]);
    hand_off(criterion, "raw/changing-size", "", 1, &[100, 70_000, 900, 3_000_000, 5000].map(RawData::new));
    hand_off(criterion, "frame", "", 1, &[CameraFrame::new(3840, 2160, PixelFormat::Nv12)]);
    let lidar = PointSchema::xyz(DType::F32, &[("intensity", DType::F32), ("ring", DType::U16)]).unwrap();
    hand_off(criterion, "cloud", "", 1, &[PointCloud::organized(lidar, 2048, 128)]);
    hand_off(
        criterion,
        "cloud/changing-size",
        "",
        1,
        &[120_000, 119_000, 121_000].map(|count| PointCloud::new(lidar, count)),
    );
    hand_off(criterion, "grid", "", 1, &[OccupancyGrid::new(4000, 4000, DType::I8, 0.05)]);
    hand_off(criterion, "objects", "", 1, &[ObjectArray::new(100)]);
    hand_off(criterion, "audio", "", 1, &[AudioFrame::new(AudioFormat::S16, 48_000, 2, 480)]);
    hand_off(criterion, "plain", "", 1, &[Plain::<[f64; 8]>::one()]);
    hand_off(criterion, "tensor", "", 1, &[tensor(8400)]);
    hand_off(criterion, "tensor/changing-shape", "", 1, &[3, 17, 40].map(tensor));
}

fn interfaces(criterion: &mut Criterion) {
    let (publisher, mut subscribers) = pair("", 1);
    let (subscriber, mut set) = (&mut subscribers[0], WaitSet::new().unwrap());
    set.add(subscriber).unwrap();
    let send = || publisher.publish_from(RawData::new(64), &[0_u8; 64]).unwrap();
    let mut time = |name: &str, receive: &mut dyn FnMut(&mut Subscriber<RawData>)| {
        criterion.bench_function(name, |bencher| bencher.iter(|| (send(), receive(subscriber))));
    };
    time("publish_from+recv", &mut |subscriber| drop(subscriber.recv().unwrap()));
    time("publish_from+recv_async", &mut |subscriber| {
        drop(futures_lite::future::block_on(subscriber.recv_async()).unwrap())
    });
    time("publish_from+wait_set", &mut |subscriber| {
        drop((set.wait(Duration::MAX).unwrap(), subscriber.try_recv().unwrap()))
    });
    drop((publisher, subscribers));

    let ((publisher, mut subscribers), odometry) =
        (pair::<Cdr<_>>("", 1), msgs::nav_msgs::Odometry::default());
    criterion.bench_function("odometry", |bencher| {
        bencher
            .iter(|| (publisher.send(&odometry).unwrap(), subscribers[0].recv().unwrap().decode().unwrap()));
    });
    drop((publisher, subscribers));

    let (publisher, mut subscribers) = pair::<Value<u64>>("", 1);
    criterion.bench_function("value", |bencher| {
        bencher.iter(|| {
            (publisher.send_value(1).unwrap(), subscribers[0].recv().unwrap().into_value().unwrap())
        });
    });
}

fn footprint(_: &mut Criterion) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let frame = CameraFrame::new(1920, 1080, PixelFormat::Rgb8);
    let (publisher, mut subscribers) = pair("", 1);
    let _listener = subscribers.remove(0).listen(drop).unwrap();
    for _ in 0..90 {
        publisher.loan(frame).unwrap().publish().unwrap();
        std::thread::sleep(Duration::from_secs(1) / 30);
    }
    let frames = publisher.stats().unwrap().pool_bytes as f64 / frame.extent().unwrap() as f64;
    println!("a 1080p topic at 30 Hz with one prompt reader commits {frames:.2} frames");
    let before = cpu_time();
    std::thread::sleep(Duration::from_secs(3));
    println!("idle for 3 s, the process uses {:?} of CPU time", cpu_time() - before);
}

criterion_group! {
    name = calls;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = containers, interfaces, footprint
}
criterion_main!(calls);
