//! One process of a pipeline. It runs each of its stages on a thread, and talks to the launcher on its standard
//! input, which is a socket, in one JSON value a line.
//!
//! It leads a process group, which ends with it. When the socket ends, the launcher is dead, and so it stops.

use std::cell::{OnceCell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rustix::process::{Signal, kill_current_process_group};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::Said;
use super::file::{self, Entry, Job, Kinds};
use super::{Context, interrupt};
use crate::Error;
use crate::os::lock;

/// Set for the launcher's children.
pub(super) const MARK: &str = "ZEROLANE_PIPELINE_PROCESS";
/// How long a process has to stop, before it is killed.
pub(super) const GRACE: Duration = Duration::from_secs(5);

/// Stages are numbered as in the file.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// The text is the launcher's, so that editing the file does not change a restarted process.
    Make {
        text: String,
        process: String,
        ended: Vec<bool>,
    },
    Run,
    UpstreamEnded(usize),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Made(usize),
    Ended(usize),
    Failed(String),
    Result(usize, Value, String),
    Log(usize, String),
}

pub(super) fn send(mut socket: &UnixStream, message: &impl Serialize) {
    let line = serde_json::to_string(message).expect("it has only text keys") + "\n";
    // That the other side is gone is learnt by reading.
    let _ = socket.write_all(line.as_bytes());
}

pub(super) fn messages<T: DeserializeOwned>(socket: UnixStream) -> impl Iterator<Item = T> {
    BufReader::new(socket).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

pub(super) fn is_child() -> bool {
    std::env::var_os(MARK).is_some()
}

struct Shared {
    socket: Mutex<UnixStream>,
    may_run: AtomicBool,
    orphaned: AtomicBool,
    upstream_ended: Vec<Arc<AtomicBool>>,
}

impl Shared {
    fn tell(&self, news: &News) {
        send(&lock(&self.socket), news);
    }

    fn obey(&self, orders: impl Iterator<Item = Order>) {
        for order in orders {
            match order {
                Order::Run => self.may_run.store(true, Ordering::SeqCst),
                Order::UpstreamEnded(stage) => self.upstream_ended[stage].store(true, Ordering::SeqCst),
                Order::Stop | Order::Make { .. } => interrupt::request(),
            }
        }
        self.orphaned.store(true, Ordering::SeqCst);
        interrupt::request();
        std::thread::sleep(GRACE);
        let _ = kill_current_process_group(Signal::KILL);
    }
}

pub(super) fn run(path: &Path, kinds: &Kinds) -> ! {
    let outcome = run_stages(path, kinds);
    outcome.iter().for_each(|shared| {
        if shared.orphaned.load(Ordering::SeqCst) {
            let _ = kill_current_process_group(Signal::KILL);
        }
    });
    std::process::exit(i32::from(outcome.inspect_err(|error| eprintln!("{error:#}")).is_err()))
}

fn run_stages(path: &Path, kinds: &Kinds) -> Result<Arc<Shared>> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut orders = messages(socket.try_clone()?);
    let Some(Order::Make { text, process, ended }) = orders.next() else {
        bail!("{MARK} is set, but no launcher has started this process");
    };
    // So that `top`, `zerolane list` and error messages tell the processes apart.
    let _ = std::fs::write("/proc/self/comm", &process[..process.floor_char_boundary(15)]);
    let (entries, jobs) = file::parse(path, &text, kinds)?;
    let shared = Arc::new(Shared {
        socket: Mutex::new(socket),
        may_run: AtomicBool::new(false),
        orphaned: AtomicBool::new(false),
        upstream_ended: entries.iter().map(|_| Arc::default()).collect(),
    });
    let obeying = shared.clone();
    std::thread::spawn(move || obeying.obey(orders));

    let running = || entries.iter().zip(&ended).filter(|(_, ended)| !**ended).map(|(entry, _)| entry);
    std::thread::scope(|scope| {
        for (index, job) in jobs.into_iter().enumerate() {
            let (entry, shared) = (&entries[index], &shared);
            if entry.process != process || ended[index] {
                continue;
            }
            let readers = entry.wiring.outputs.iter().map(|output| {
                let inputs = running().flat_map(|reader| &reader.wiring.inputs);
                (output.clone(), inputs.filter(|input| input.same_topic(output)).count())
            });
            let readers = readers.collect();
            let thread = std::thread::Builder::new().name(entry.name.clone());
            thread.spawn_scoped(scope, move || run_stage(index, entry, job, path, readers, shared))?;
        }
        Ok(shared.clone())
    })
}

fn run_stage(
    index: usize,
    entry: &Entry,
    job: Job,
    path: &Path,
    readers: Vec<(crate::Url, usize)>,
    shared: &Arc<Shared>,
) {
    let speaker = shared.clone();
    let context = Context {
        wiring: entry.wiring.clone(),
        folder: path.parent().unwrap_or(path).into(),
        say: Box::new(move |said| {
            speaker.tell(&match said {
                Said::Result(json, text) => News::Result(index, json, text),
                Said::Log(text) => News::Log(index, text),
            });
            Ok(())
        }),
        upstream_ended: shared.upstream_ended[index].clone(),
        readers: RefCell::new(readers),
        patient: true,
        stream: OnceCell::new(),
    };
    let made = || {
        shared.tell(&News::Made(index));
        while !shared.may_run.load(Ordering::SeqCst) {
            interrupt::sleep_until(Instant::now() + Duration::from_millis(2))?;
        }
        Ok(())
    };
    match catch_unwind(AssertUnwindSafe(|| job(&context, &made)))
        .unwrap_or_else(|_| Err(anyhow!("it panicked")))
    {
        _ if interrupt::requested() => {}
        Err(error) if !matches!(error.downcast_ref(), Some(Error::Stopped)) => {
            shared.tell(&News::Failed(entry.explain(&error)));
            interrupt::request();
        }
        _ => shared.tell(&News::Ended(index)),
    }
}
