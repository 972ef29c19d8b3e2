//! `zerolane launch`, and a launcher with a stage of its own.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use zerolane::pipeline::{Console, Context, Inputs, Launcher, Result, Stage};
use zerolane::{CameraFrame, Subscriber};

use crate::command::{assert_has, fails_with, rows, zerolane};
use crate::harness::*;
use crate::inference::colour_pictures;
use crate::models;
use crate::rig::next;

tests! {
    the_file_alone_groups_stages_into_processes: [ALL] + "onnx",
    several_cameras_become_one_batch: [&["host", "discrete"]] + "onnx",
    a_users_stage_runs_beside_the_built_in_ones: [HOST],
    commands_are_waited_for_and_their_logs_prefixed: [HOST],
    a_failure_stops_the_pipeline_unless_it_is_restarted: [HOST],
    a_killed_stage_is_restarted: [HOST],
    nothing_outlives_the_launcher: [HOST],
    mps_runs_under_a_private_daemon: [HOST],
    mistakes_are_reported_with_their_line: [HOST],
}

fn launch(text: &str) -> Command {
    std::fs::write("p.toml", text).unwrap();
    zerolane(&["launch", "p.toml"])
}

fn from<'a>(rows: &'a [Value], stage: &'a str) -> impl Iterator<Item = &'a Value> {
    rows.iter().filter(move |row| row["stage"] == stage)
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

fn children(launcher: &Peer) -> Vec<String> {
    let pid = launcher.pid();
    std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))
        .unwrap()
        .split_whitespace()
        .map(Into::into)
        .collect()
}

const CAMERA: &str = "[[stage]]\nkind = 'source'\noutput = 'cam?qos=sensor'\npattern = '8x8'\nrate = 100\n";

fn the_file_alone_groups_stages_into_processes() {
    std::fs::create_dir("my robot").unwrap();
    for file in colour_pictures().into_iter().chain([models::colours()]) {
        std::fs::rename(file, Path::new("my robot").join(file)).unwrap();
    }
    for (scheme, [a, b, c]) in
        [("shm", ["a", "b", "c"]), ("shm", ["a", "b", "b"]), ("intra", ["a", "a", "a"])]
    {
        let text = format!(
            "\u{feff}[[stage]]\nkind = 'infer'\nprocess = '{c}'\ninput = '{scheme}://tensors'\nmodel = 'colours.onnx'\ntop = 1
             [[stage]]\nkind = 'preprocess'\nprocess = '{b}'\ninput = '{scheme}://cam'\noutput = '{scheme}://tensors'
             width = 48\nheight = 32
             [[stage]]\nkind = 'source'\nprocess = '{a}'\noutput = '{scheme}://cam'\nrate = 0\ncount = 60
             images = ['blue.png', 'red.png', 'green.png']\n"
        );
        std::fs::write("my robot/p.toml", text.replace('\n', "\r\n")).unwrap();
        let rows = rows(&["launch", "my robot/p.toml"]);
        assert_eq!(from(&rows, "infer").count(), 60);
        for (seq, row) in from(&rows, "infer").enumerate() {
            assert_has(row, json!({"seq": seq, "top": [(seq + 2) % 3], "copies": 0}));
        }
    }
}

fn several_cameras_become_one_batch() {
    let camera = |file| {
        format!(
            "[[stage]]\nkind = 'source'\nname = '{file}'\noutput = '{file}'\nimages = ['{file}']\nrate = 20\n"
        )
    };
    let pictures = colour_pictures();
    let infer = format!(
        "[[stage]]\nkind = 'infer'\ninput = {pictures:?}\ntolerance = '40ms'\nmodel = '{}'\ntop = 1\ncount = 2\nends_pipeline = true",
        models::colours()
    );
    launch(&(pictures.map(camera).concat() + &infer));
    let rows = rows(&["launch", "p.toml"]);
    let found: Vec<_> = from(&rows, "infer").map(|row| json!([row["index"], row["top"][0]])).collect();
    assert_eq!(json!(found), json!([[0, 2], [1, 0], [2, 1], [0, 2], [1, 0], [2, 1]]));
}

fn a_users_stage_runs_beside_the_built_in_ones() {
    #[derive(serde::Deserialize)]
    struct Settings {
        word: String,
    }
    struct Counter(Settings, Inputs<CameraFrame>);
    impl Stage for Counter {
        type Settings = Settings;

        fn new(settings: Settings, context: &Context) -> Result<Self> {
            Ok(Self(settings, context.inputs()?))
        }

        fn run(mut self, context: &Context) -> Result<()> {
            let count = std::iter::from_fn(|| context.recv(&mut self.1).unwrap()).count();
            context.report(Value::Null, format!("{count} {}", self.0.word))
        }
    }
    launch(
        "[[stage]]\nkind = 'counter'\nprocess = 'one'\ninput = 'intra://cam'\nword = 'frames'
         [[stage]]\nkind = 'source'\nprocess = 'one'\noutput = 'intra://cam'\npattern = '8x8'\nrate = 0\ncount = 500",
    );
    let mut launcher = Peer::start(|| {
        Launcher::default()
            .stage::<Counter>("counter")
            .run("p.toml".as_ref(), false, Console { json: false })
            .unwrap();
    });
    launcher.expect("[source] published 500 frames on cam, in cpu memory");
    launcher.expect("[counter] 500 frames");
    launcher.join();
}

fn commands_are_waited_for_and_their_logs_prefixed() {
    let program = zerolane(&[]).get_program().to_owned();
    let output = launch(&format!(
        r#"[[stage]]
           kind = "source"
           output = "cam"
           pattern = "8x8"
           count = 1
           [[stage]]
           name = "late"
           input = "cam"
           env = {{ ZEROLANE = {program:?} }}
           command = 'sleep 0.3; "$ZEROLANE" echo cam --count 1 --timeout 30; printf "\033[2Jbye" >&2'"#
    ))
    .output()
    .unwrap();
    let (results, logs) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success() && results.contains("[late] type=CameraFrame seq=0"), "{results}{logs}");
    assert!(logs.contains("[late] \\u{1b}[2Jbye\n"), "{logs}");
}

fn a_failure_stops_the_pipeline_unless_it_is_restarted() {
    let flaky = "[[stage]]\nname = 'flaky'\nends_pipeline = true\ncommand = 'echo >> runs; test $(wc -l < runs) = 4'\n";
    fails_with(
        &mut launch(&format!("{CAMERA}{flaky}")),
        "p.toml:6: stage flaky: the command ended with exit status: 1",
    );
    let output = launch(&format!("{CAMERA}{flaky}restart = true")).output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8(output.stderr).unwrap().matches("restarting in").count(), 2);
}

fn a_killed_stage_is_restarted() {
    let mut frames = Subscriber::<CameraFrame>::new("cam").unwrap();
    let launcher = Peer::from(&mut launch(&format!("{CAMERA}restart = true")));
    let first = next(&mut frames).header().publisher_id;
    std::fs::write("p.toml", "no longer a pipeline").unwrap();
    let stage = rustix::process::Pid::from_raw(children(&launcher)[0].parse().unwrap()).unwrap();
    rustix::process::kill_process(stage, Signal::KILL).unwrap();
    eventually(|| next(&mut frames).header().publisher_id != first);
    launcher.signal(Signal::INT);
    launcher.join();
}

fn nothing_outlives_the_launcher() {
    for (signal, traps) in [(Signal::INT, ""), (Signal::KILL, ""), (Signal::TERM, "trap \"\" INT TERM;")] {
        let stubborn = format!("[[stage]]\ncommand = '{traps} sleep 300 & echo $$ $!; wait'");
        let mut launcher = Peer::from(&mut launch(&format!("{CAMERA}{stubborn}")));
        let mut pids: Vec<String> = launcher.line().split(' ').skip(1).map(Into::into).collect();
        pids.extend(children(&launcher));
        assert_eq!(pids.iter().filter(|pid| is_running(pid)).count(), 4);
        launcher.signal(signal);
        assert_eq!(launcher.status().success(), signal != Signal::KILL);
        eventually(|| !pids.iter().any(|pid| is_running(pid)));
        assert_eq!(std::fs::read_dir("run").unwrap().count(), 0);
    }
}

fn mps_runs_under_a_private_daemon() {
    let here = std::env::current_dir().unwrap();
    let mut launcher = launch("[[stage]]\ncommand = 'echo $CUDA_MPS_PIPE_DIRECTORY; sleep 300'");
    fails_with(
        launcher.arg("--mps").env("PATH", "/bin/../bin").env("TMPDIR", "/missing"),
        "cannot make a folder for MPS",
    );
    let control = here.join("nvidia-cuda-mps-control");
    std::fs::write(&control, "#!/bin/sh\necho \"${1:-$(cat)} $CUDA_MPS_PIPE_DIRECTORY\" >> calls\n").unwrap();
    std::fs::set_permissions(&control, std::fs::Permissions::from_mode(0o755)).unwrap();
    launcher.env("PATH", format!("{}:/usr/bin:/bin", here.display())).env("TMPDIR", &here);
    for signal in [Signal::INT, Signal::KILL] {
        let mut launcher = Peer::from(&mut launcher);
        let folder = launcher.line().replace("[command] ", "");
        assert!(Path::new(&folder).is_dir());
        launcher.signal(signal);
        launcher.status();
        eventually(|| !Path::new(&folder).exists());
        assert_eq!(std::fs::read_to_string("calls").unwrap(), format!("-d {folder}\nquit {folder}\n"));
        std::fs::remove_file("calls").unwrap();
    }
    std::fs::write(&control, "#!/bin/sh\necho unsupported >&2; exit 1\n").unwrap();
    fails_with(&mut launcher, "unsupported; run without --mps");
}

fn mistakes_are_reported_with_their_line() {
    let resize = "[[stage]]\nkind = 'preprocess'\nwidth = 8\nheight = 8\noutput = 'out'\n";
    for (rest, cause) in [
        ("count = ".into(), "p.toml:6: "),
        ("cuont = 3".into(), "p.toml:6: unknown field `cuont`"),
        ("count = 'many'".into(), "p.toml:6: invalid type"),
        ("device = 'gpu'".into(), "p.toml:6: unknown device \"gpu\"; valid are auto, cpu, cuda"),
        ("[stages]".into(), "p.toml:6: \"stages\" is out of place"),
        ("[[stage]]\nkind = 'resize'".into(), "p.toml:7: unknown kind \"resize\"; valid are command, infer"),
        ("[[stage]]\nkind = 'infer'".into(), "p.toml:6: missing field `model`"),
        (CAMERA.into(), "p.toml:6: stage source: the stage at p.toml:1 has that name too"),
        (
            "[[stage]]\ncommand = 'true'\nprocess = 'source'".into(),
            "p.toml:8: stage command: it cannot share",
        ),
        ("[[stage]]\ncommand = ['./missing']".into(), "p.toml:7: stage command: cannot start"),
        (
            "[[stage]]\nkind = 'source'\nname = 'b'\nimages = ['none.png']".into(),
            "p.toml:9: stage b: cannot read",
        ),
        (format!("{resize}input = ['cam',\n'cam?dept=1']"), "p.toml:12: bad URL"),
        (
            format!("{resize}input = ['cam', 'other']"),
            "p.toml:11: stage preprocess: several inputs need a tolerance",
        ),
        (format!("{resize}fit = 'squash'"), "p.toml:11: unknown variant `squash`"),
        (resize.into(), "p.toml:6: stage preprocess: it needs an input"),
    ] {
        fails_with(&mut launch(&format!("{CAMERA}{rest}")), cause);
    }
    let apart = format!("{CAMERA}{resize}input = 'cam'").replace("'cam", "'intra://cam");
    fails_with(&mut launch(&apart), "p.toml:11: stage preprocess: intra://cam stays within one process");
    fails_with(&mut launch(""), "there is no [[stage]]");
    std::fs::write("p.toml", b"\xff\xfe[\0").unwrap();
    fails_with(&mut zerolane(&["launch", "p.toml"]), "not UTF-8");
}
