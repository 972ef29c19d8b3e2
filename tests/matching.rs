//! Matching topics by capture time.

use std::time::Duration;

use zerolane::*;

const MS: i64 = 1_000_000;

struct Rig {
    cameras: Vec<Publisher<RawData>>,
    matcher: Matcher<Vec<Subscriber<RawData>>>,
}

impl Rig {
    fn new(name: &str, topics: usize, tolerance_ms: u64) -> Self {
        let urls = (0..topics).map(|index| format!("intra://{name}/{index}?depth=64"));
        let subscribers = urls.clone().map(|url| Subscriber::new(url).unwrap()).collect();
        let matcher = Matcher::new(subscribers, Duration::from_millis(tolerance_ms)).unwrap();
        Self { cameras: urls.map(|url| Publisher::new(url).unwrap()).collect(), matcher }
    }

    fn send(&self, topic: usize, times_ms: impl IntoIterator<Item = i64>) {
        times_ms.into_iter().for_each(|time| send(&self.cameras[topic], time));
    }

    fn sets(&mut self) -> Vec<Vec<i64>> {
        let times =
            |set: Vec<Sample<RawData>>| set.iter().map(|sample| sample.header().time_meas / MS).collect();
        std::iter::from_fn(|| self.matcher.try_recv().unwrap()).map(times).collect()
    }
}

fn send(camera: &Publisher<RawData>, time_ms: i64) {
    let mut loan = camera.loan(RawData::new(8)).unwrap();
    loan.set_time_meas(time_ms * MS);
    loan.publish().unwrap();
}

#[test]
fn exact_matching_skips_what_one_side_lacks() {
    let mut rig = Rig::new("exact", 2, 0);
    rig.send(0, [10, 20, 30, 40, 50]);
    rig.send(1, [20, 31, 50, 40]);
    assert_eq!(rig.sets(), [[20, 20], [40, 40], [50, 50]]);
    let stats = rig.matcher.stats().unwrap();
    assert_eq!((stats.matched, stats.unmatched, stats.lost, stats.copies), (3, 3, 0, 0));
}

#[test]
fn approximate_matching_takes_the_closest() {
    let mut rig = Rig::new("closest", 2, 20);
    rig.send(0, (0..60).map(|tick| 5 * tick));
    rig.send(1, [101, 204]);
    assert_eq!(rig.sets(), [[100, 101], [205, 204]]);
}

#[test]
fn jittery_cameras_match_in_any_order_of_arrival() {
    let (mut rig, mut random) = (Rig::new("jitter", 4, 8), fastrand::Rng::with_seed(1));
    let (mut sent, mut sets) = ([0; 4], Vec::new());
    let dropped = |camera: usize, frame: i64| (frame * 7 + camera as i64) % 41 == 0;
    while sent != [300; 4] {
        let camera = random.usize(..4);
        if sent[camera] < 300.min(sent.iter().min().unwrap() + 30) {
            rig.send(camera, (!dropped(camera, sent[camera])).then(|| 33 * sent[camera] + random.i64(0..=8)));
            sent[camera] += 1;
            sets.extend(rig.sets());
        }
    }
    let whole =
        (0..300).filter(|&frame| (0..4).all(|camera| !dropped(camera, frame))).map(|frame| vec![frame; 4]);
    let frames = sets.iter().map(|set| set.iter().map(|time| time / 33).collect::<Vec<_>>());
    assert_eq!(frames.collect::<Vec<_>>(), whole.collect::<Vec<_>>());
}

#[test]
fn time_that_starts_over_is_followed() {
    let mut rig = Rig::new("loop", 2, 0);
    rig.send(0, 9000..9020);
    assert!(rig.sets().is_empty());
    rig.send(0, 0..3);
    rig.send(1, [8000, 0, 1, 2]);
    assert_eq!(rig.sets(), [[0, 0], [1, 1], [2, 2]]);
}

#[test]
fn a_hold_too_small_to_see_past_a_wrong_time_is_refused() {
    let matcher = |hold| {
        let topics =
            (0..2).map(|index| Subscriber::new(format!("intra://small/{index}?hold={hold}")).unwrap());
        Matcher::new(topics.collect::<Vec<_>>(), Duration::ZERO)
    };
    assert!(matcher(2).unwrap_err().to_string().contains("a hold of 3 or more"));
    let mut rig = Rig { matcher: matcher(3).unwrap(), ..Rig::new("small", 2, 0) };
    rig.send(0, [900_000, 1, 2]);
    rig.send(1, [1, 2]);
    assert_eq!(rig.sets(), [[1, 1], [2, 2]]);
}

#[test]
fn a_sleeping_matcher_wakes_for_the_last_partner() {
    let Rig { cameras, mut matcher } = Rig::new("wake", 2, 0);
    (0..20).for_each(|time| send(&cameras[0], time));
    assert!(matcher.recv_timeout(Duration::from_millis(20)).unwrap_err().is_timeout());
    std::thread::scope(|scope| {
        scope.spawn(|| send(&cameras[1], 19));
        assert_eq!(matcher.recv_timeout(Duration::from_secs(60)).unwrap()[0].header().seq, 19);
    });
    assert!(!matcher.is_drained().unwrap());
    drop(cameras);
    while !matcher.is_drained().unwrap() {
        assert!(matcher.try_recv().unwrap().is_none());
    }
}
