//! `zerolane list`, `monitor` and `doctor`, and the watcher under them.

use rustix::process::Signal;
use serde_json::{Value, json};
use zerolane::{Activity, AnyMessage, Publisher, Subscriber, Tensor, Watcher};

use crate::command::{assert_has, rows, zerolane};
use crate::harness::*;
use crate::rig::*;

tests! {
    list_shows_rates_copies_and_who_holds_slots: [&["host", "discrete", "gpu"]],
    watching_leaves_endpoints_as_they_were: [HOST],
    a_stopped_process_is_listed_as_such: [HOST],
    monitor_prints_peers_names_as_text: [HOST],
    doctor_passes_bytes_by_each_method: [ALL],
    doctor_says_how_to_fix_a_failure: [HOST],
}

fn list_shows_rates_copies_and_who_holds_slots() {
    let mut hoarder = Subscriber::<AnyMessage>::new("cam?depth=2").unwrap();
    let _camera =
        Peer::from(&mut zerolane(&["pub", "cam?qos=sensor", "--pattern", "100x100", "--rate", "50"]));
    let mut reader = Peer::start(|| {
        let mut frames = Subscriber::<AnyMessage>::new("cam?device=cpu").unwrap();
        next(&mut frames);
        println!("ready");
        std::iter::repeat_with(|| next(&mut frames)).for_each(drop);
    });
    reader.expect("ready");
    let _kept = [next(&mut hoarder), next(&mut hoarder), next(&mut hoarder)];
    let _other = Subscriber::<Tensor>::new("results?domain=3").unwrap();

    let listed = rows(&["list"]);
    let share = if backend() == "host" { Value::Null } else { "ipc".into() };
    assert_has(
        &listed[0],
        json!({"topic": "cam", "type": "CameraFrame", "publishers": 1, "subscribers": 2, "share": share}),
    );
    assert_has(
        &listed[1],
        json!({"topic": "results", "domain": 3, "type": "Tensor", "publishers": 0, "subscribers": 1}),
    );
    let figure = |key: &str| listed[0][key].as_f64().unwrap();
    assert!(
        figure("per_second") > 0.0
            && (figure("bytes_per_second") / figure("per_second") - 30_000.0).abs() < 0.1
    );
    assert!(figure("p99_us") >= figure("p50_us") && figure("p50_us") > 0.0 && figure("lost") > 0.0);
    assert_eq!(figure("copies") > 0.0, backend() != "host");
    let holder = &listed[0]["holders"][0];
    assert!(holder["process"].as_str().unwrap().contains(&format!("pid {}", std::process::id())), "{holder}");
    assert!(
        holder["kept"] == 3 && holder["oldest_s"].as_f64().unwrap() >= 1.0 && figure("slots_held") >= 5.0,
        "{holder}"
    );
    assert_eq!(rows(&["list", "resul", "--interval", "0.05"]).len(), 1);
}

fn watching_leaves_endpoints_as_they_were() {
    let (mut rig, mut frames, camera) = (Rig::sized(64), subscriber(""), publisher(""));
    let (mut watcher, fds) = (Watcher::new().unwrap(), open_fds());
    for number in 0..100 {
        assert_eq!(watcher.survey().unwrap().endpoints.len(), 2);
        rig.send(&camera, number);
        rig.expect(&mut frames, [number]);
    }
    watcher.survey().unwrap();
    for number in 0..10_000 {
        rig.send(&camera, number);
        rig.expect(&mut frames, [number]);
    }
    for endpoint in watcher.survey().unwrap().endpoints {
        match endpoint.activity {
            Activity::Publisher(report) => assert_eq!(report.unwrap().stats, camera.stats().unwrap()),
            Activity::Subscriber(report) => assert!((1..=512).contains(&report.unwrap().latencies.len())),
        }
    }
    assert!(camera.take_peer_error().is_none() && frames.take_peer_error().is_none());
    assert_eq!((camera.stats().unwrap().subscribers, frames.stats().unwrap().publishers), (1, 1));
    eventually(|| open_fds() <= fds + 2);
}

fn a_stopped_process_is_listed_as_such() {
    let peer = Peer::ready(|| {
        let _endpoints = (publisher(""), subscriber(""));
        println!("ready");
        await_parent();
    });
    let mut watcher = Watcher::new().unwrap();
    let mut answers = || {
        let answered =
            |activity| matches!(activity, Activity::Publisher(Some(_)) | Activity::Subscriber(Some(_)));
        watcher
            .survey()
            .unwrap()
            .endpoints
            .into_iter()
            .map(|endpoint| answered(endpoint.activity))
            .collect::<Vec<_>>()
    };
    peer.pause();
    assert_eq!([answers(), answers()], [[false; 2]; 2]);
    let text = String::from_utf8(zerolane(&["list", "--interval", "0.05"]).output().unwrap().stdout).unwrap();
    assert_eq!(text.matches("is it stopped?").count(), 2, "{text}");
    peer.signal(Signal::CONT);
    eventually(|| answers() == [true; 2]);
    peer.kill();
    assert!(answers().is_empty());
}

fn monitor_prints_peers_names_as_text() {
    std::fs::write("/proc/self/comm", "\x1b[2Jcamera").unwrap();
    let _camera = Publisher::with_type("cam", "\x1b]0;title\x07\n").unwrap();
    let mut monitor = Peer::from(&mut zerolane(&["monitor", "--interval", "0.05"]));
    for _ in 0..2 {
        assert!(monitor.line().starts_with("TOPIC  TYPE"));
        assert!(monitor.line().starts_with("cam    \\u{1b}]0;title\\u{7}\\n  1    0"));
        assert!(monitor.line().starts_with("  publisher   \\u{1b}[2Jcamera (pid"));
        monitor.expect("");
    }
    monitor.signal(Signal::INT);
    monitor.join();
}

fn doctor_passes_bytes_by_each_method() {
    let rows = rows(&["doctor"]);
    let status = |check: &str| {
        rows.iter().find(|row| row["check"] == check).map(|row| row["status"].as_str().unwrap())
    };
    let expected = match backend().as_str() {
        "host" => [Some("absent"), None, None, None, None],
        "orin" => ["works", "works", "absent", "works", "works"].map(Some),
        "jetpack5" => ["works", "works", "absent", "absent", "works"].map(Some),
        _ => [Some("works"); 5],
    };
    assert_eq!(["gpu", "fences", "share-ipc", "share-vmm", "share-pinned"].map(status), expected, "{rows:?}");
    assert_eq!(["directory", "open-files", "inotify", "share-host"].map(status), [Some("works"); 4]);
    assert!(rows.iter().all(|row| row["ok"] == true));
}

fn doctor_says_how_to_fix_a_failure() {
    std::fs::write("file", "").unwrap();
    let limit = rustix::process::Rlimit { current: Some(200), maximum: Some(200) };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    let output =
        zerolane(&["doctor"]).env("ZEROLANE_DIR", "file/run").env("ORT_DYLIB_PATH", "file").output().unwrap();
    let (text, errors) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(!output.status.success() && errors.ends_with("directory, open-files, onnxruntime\n"), "{errors}");
    assert!(
        ["fix: set ZEROLANE_DIR", "fix: `ulimit -n", "pip install onnxruntime"]
            .iter()
            .all(|fix| text.contains(fix)),
        "{text}"
    );
}
