//! Runs each test in a process of its own, and lets it start more.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitCode, ExitStatus, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs};

use libtest_mimic::{Arguments, Failed, Trial};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

/// Far longer than anything takes. It only turns a hang into a failure.
pub const LONG: Duration = Duration::from_secs(60);

const ROLE: &str = "ZEROLANE_TEST_ROLE";
const BACKEND: &str = "ZEROLANE_TEST_BACKEND";

pub const HOST: &[&str] = &["host"];
pub const FAKE: &[&str] = &["discrete", "orin", "jetpack5"];
pub const DEVICE: &[&str] = &["discrete", "orin", "jetpack5", "gpu"];
pub const ALL: &[&str] = &["host", "discrete", "orin", "jetpack5", "gpu"];
pub const WIRES: &[&str] = &["shm", "key", "shm2", "zenoh", "zenoh-shm", "dds"];

const ISOLATED: &[&str] = &["sh", "-c", include_str!("../../scripts/isolated.sh"), "sh"];

pub struct Test {
    pub name: &'static str,
    pub run: fn(),
    pub backends: &'static [&'static str],
    pub needs: &'static [&'static str],
}

/// Lists tests as `function: backends`, with `+ "need"` for what else they take.
macro_rules! tests {
    ($($run:ident: [$backends:expr] $(+ $need:literal)*,)*) => {
        pub const TESTS: &[Test] = &[$(Test {
            name: concat!(module_path!(), "::", stringify!($run)),
            run: $run,
            backends: $backends,
            needs: &[$($need),*],
        }),*];
    };
}
pub(crate) use tests;

pub fn backend() -> String {
    env::var(BACKEND).unwrap()
}

/// The real ONNX Runtime.
pub fn onnx_library() -> PathBuf {
    env::var("FAKE_ORT_LIBRARY").unwrap().into()
}

pub fn main(groups: &[&'static [Test]]) -> ExitCode {
    if let Ok(offset) = env::var(ROLE) {
        // SAFETY: this same executable measured the distance from `backend` to a `fn()`.
        let role: fn() = unsafe {
            std::mem::transmute((backend as *const ()).wrapping_byte_offset(offset.parse().unwrap()))
        };
        role();
        return ExitCode::SUCCESS;
    }
    let required = env::var("ZEROLANE_TEST_REQUIRE").unwrap_or_default();
    let unshare =
        Command::new("unshare").args(["-rnpmif", "--mount-proc", "true"]).stderr(Stdio::null()).status();
    let isolated = Command::new(ISOLATED[0]).args(&ISOLATED[1..]).arg("true").stderr(Stdio::null()).status();
    let isolated = isolated.is_ok_and(|status| status.success());
    let at_hand = [
        ("shm", isolated),
        ("key", isolated),
        ("shm2", isolated && cfg!(feature = "iceoryx2")),
        ("zenoh", isolated && cfg!(feature = "zenoh")),
        ("zenoh-shm", isolated && cfg!(feature = "zenoh")),
        ("dds", isolated && cfg!(feature = "dds")),
        ("gpu", zerolane::Stream::whole_context(0).is_ok()),
        ("namespaces", unshare.is_ok_and(|status| status.success())),
        ("onnx", zerolane::Runtime::get().is_ok()),
        ("root", rustix::process::geteuid().is_root()),
    ];
    let lacks = |need: &str| at_hand.contains(&(need, false)) && !required.contains(need);
    let trials = groups.iter().flat_map(|group| *group).flat_map(|test| {
        test.backends.iter().map(move |&backend| {
            let name = format!("{}::{backend}", test.name.trim_start_matches("processes::"));
            let ignored = lacks(backend) || test.needs.iter().any(|need| lacks(need));
            Trial::test(name, move || run_isolated(test.run, backend)).with_ignored_flag(ignored)
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

fn run_isolated(test: fn(), backend: &str) -> Result<(), Failed> {
    let (scratch, mut log) = (tempfile::tempdir()?, tempfile::tempfile()?);
    let is_wire = WIRES.contains(&backend);
    let mut command = role_command(if is_wire { ISOLATED } else { &[] }, test);
    command.env(BACKEND, backend).env("ZEROLANE_DIR", scratch.path().join("run")).current_dir(scratch.path());
    if let Ok(runtime) = zerolane::Runtime::get() {
        let library =
            if FAKE.contains(&backend) { scratch.path().join("libcuda.so") } else { runtime.path().into() };
        command.env("ORT_DYLIB_PATH", library).env("FAKE_ORT_LIBRARY", runtime.path());
    }
    if backend == "host" {
        command.env("CUDA_VISIBLE_DEVICES", "");
    } else if backend != "gpu" {
        install_fake(scratch.path(), backend)?;
        command
            .env("LD_LIBRARY_PATH", scratch.path())
            .env("FAKE_CUDA_PROFILE", if is_wire { "discrete" } else { backend })
            .env_remove("CUDA_VISIBLE_DEVICES");
    }
    let mut child = command
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .spawn()?;
    let (pid, start) = (Pid::from_child(&child), Instant::now());
    let limit = env::var("ZEROLANE_TEST_SECONDS")
        .map_or(Ok(5 * LONG), |seconds| seconds.parse().map(Duration::from_secs))?;
    // It is not reaped yet, so that its process group's id is still its own.
    let exited = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while waitid(WaitId::Pid(pid), exited)?.is_none() && start.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = kill_process_group(pid, Signal::KILL);
    let (status, mut text) = (child.wait()?, String::new());
    log.rewind().and_then(|()| log.read_to_string(&mut text))?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("{status} after {:?}\n{text}", start.elapsed()).into())
    }
}

/// Puts the fake where the loader looks for the driver. JetPack 5's lacks two symbols, which get other names.
fn install_fake(directory: &Path, profile: &str) -> std::io::Result<()> {
    let (fake, driver) = (beside_this_program("libfake_cuda.so"), directory.join("libcuda.so"));
    if profile != "jetpack5" {
        return std::os::unix::fs::symlink(fake, driver);
    }
    let mut bytes = fs::read(fake)?;
    for name in [b"\0cuStreamWriteValue32_v2\0".as_slice(), b"\0cuCtxRecordEvent\0"] {
        let start = bytes.windows(name.len()).position(|window| window == name).expect("the fake exports it");
        bytes[start + 1] = b'x';
    }
    fs::write(driver, bytes)
}

pub fn beside_this_program(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

/// The command that runs `role` in this program, behind `wrapper` if that is not empty.
pub fn role_command(wrapper: &[&str], role: fn()) -> Command {
    let emulator = env::var("ZEROLANE_TEST_EMULATOR").unwrap_or_default();
    let words = wrapper.iter().copied().chain(emulator.split_whitespace());
    let mut words = words.map(PathBuf::from).chain([env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env(ROLE, (role as usize as isize - backend as *const () as isize).to_string());
    command
}

/// Another process of a test. It says things with `println!`, and listens with [`hear`].
pub struct Peer {
    child: Child,
    lines: BufReader<ChildStdout>,
}

impl Peer {
    pub fn start(role: fn()) -> Self {
        Self::from(&mut role_command(&[], role))
    }

    pub fn from(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Starts it, and waits until it has said "ready".
    pub fn ready(role: fn()) -> Self {
        let mut peer = Self::start(role);
        peer.expect("ready");
        peer
    }

    pub fn say(&mut self, what: impl Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{what}").unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(
            self.lines.read_line(&mut line).unwrap() > 0,
            "the peer ended with {}",
            self.child.wait().unwrap()
        );
        line.trim_end().into()
    }

    pub fn expect(&mut self, what: &str) {
        assert_eq!(self.line(), what);
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Stops it as a debugger would, and waits until that has happened.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        waitid(WaitId::Pid(Pid::from_child(&self.child)), WaitIdOptions::STOPPED).unwrap();
    }

    pub fn kill(self) {}

    pub fn status(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Closes its input, and waits for it to succeed.
    pub fn join(self) {
        let status = self.status();
        assert!(status.success(), "the peer ended with {status}");
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What the parent says next.
pub fn hear<T: FromStr<Err: std::fmt::Debug>>() -> T {
    std::io::stdin().lines().next().expect("the parent is gone").unwrap().parse().unwrap()
}

/// Returns when the parent says anything, or joins.
pub fn await_parent() {
    std::io::stdin().lines().next();
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LONG, "it never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Asserts that `result` is an error whose text has all of `parts`.
#[track_caller]
pub fn assert_fails<T, E: Display>(result: Result<T, E>, parts: &[&str]) {
    let Err(error) = result else { panic!("it succeeded, instead of failing with {parts:?}") };
    let text = error.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
