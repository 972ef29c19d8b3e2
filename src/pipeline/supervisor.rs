//! Starting, watching, restarting and stopping a pipeline's processes.

use std::io::{BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::console::log_from;
use super::file::Entry;
use super::mps::Daemon;
use super::process::{GRACE, MARK, News, Order, messages, send};
use super::{Console, interrupt};

/// The wait before a restart doubles from the first to the last, and starts over after a run as long as the last.
const BACKOFF: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// A longer line of a log is broken.
const MAX_LINE: u64 = 1 << 16;

enum Event {
    News(News),
    /// It has not been reaped, so its id is still its own.
    Exited,
}

struct Process<'a> {
    name: &'a str,
    /// Until it has been reaped.
    alive: Option<(Child, UnixStream)>,
    started: Instant,
    restart_at: Option<Instant>,
    backoff: Duration,
    /// What it has said of its failure, and when.
    failure: Option<(String, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Making,
    Made,
    Ended,
}

struct Supervisor<'a> {
    text: &'a str,
    entries: &'a [Entry],
    daemon: Option<&'a Daemon>,
    console: Console,
    events: Sender<(usize, Event)>,
    processes: Vec<Process<'a>>,
    stages: Vec<Progress>,
    running: bool,
    stopping_since: Option<Instant>,
    failure: Option<anyhow::Error>,
}

pub(super) fn run(text: &str, entries: &[Entry], daemon: Option<&Daemon>, console: Console) -> Result<()> {
    for (entry, input) in
        entries.iter().flat_map(|entry| entry.wiring.inputs.iter().map(move |input| (entry, input)))
    {
        if !entries.iter().any(|other| other.feeds(input)) {
            log_from(
                &entry.name,
                &format!("no stage has the output {}, so it waits for another program", input.topic()),
            );
        }
    }
    let mut processes: Vec<Process<'_>> = Vec::new();
    for Entry { process: name, .. } in entries {
        if processes.iter().all(|known| known.name != name) {
            let now = Instant::now();
            let restart_at = Some(now);
            processes.push(Process {
                name,
                alive: None,
                started: now,
                restart_at,
                backoff: BACKOFF[0],
                failure: None,
            });
        }
    }
    let ((events, inbox), stages) = (channel(), vec![Progress::Making; entries.len()]);
    let mut supervisor = Supervisor {
        text,
        entries,
        daemon,
        console,
        events,
        processes,
        stages,
        running: false,
        stopping_since: None,
        failure: None,
    };
    while supervisor.keep_time() {
        match inbox.recv_timeout(interrupt::SLICE) {
            Ok((process, Event::News(news))) => supervisor.hear(process, news),
            Ok((process, Event::Exited)) => supervisor.reap(process),
            Err(_) => {}
        }
    }
    supervisor.failure.map_or(Ok(()), Err)
}

impl Supervisor<'_> {
    /// Does what is due, and returns whether a process is left to wait for.
    fn keep_time(&mut self) -> bool {
        if interrupt::requested() {
            self.stop(None);
        }
        for index in 0..self.processes.len() {
            let process = &mut self.processes[index];
            let asked = self.stopping_since.or(process.failure.as_ref().map(|(_, since)| *since));
            if let Some((child, _)) = &process.alive
                && asked.is_some_and(|since| since.elapsed() > GRACE || interrupt::repeated())
            {
                log_from(process.name, "it has not stopped, and is killed");
                let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            }
            if process.restart_at.take_if(|due| *due <= Instant::now()).is_some() {
                self.start(index).unwrap_or_else(|error| self.stop(Some(error)));
            }
        }
        self.processes.iter().any(|process| process.alive.is_some() || process.restart_at.is_some())
    }

    fn start(&mut self, index: usize) -> Result<()> {
        let (name, (ours, theirs)) = (self.processes[index].name, UnixStream::pair()?);
        let (heard, closed) = (ours.try_clone()?, ours.try_clone()?);
        // This path is the running program even after its file has been replaced.
        let (mut command, mut arguments) = (Command::new("/proc/self/exe"), std::env::args_os());
        command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(MARK, name).process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).stderr(Stdio::piped());
        self.daemon.into_iter().for_each(|daemon| daemon.admit(&mut command));
        let mut child = command.spawn().with_context(|| format!("cannot start the process {name}"))?;
        drop(command);

        let console = self.console;
        let result = move |name: &str, line: &str| {
            console.print_from(name, serde_json::from_str(line).unwrap_or_default(), line)
        };
        let relays = [
            child.stdout.take().map(|pipe| relay(pipe, name, result)),
            child.stderr.take().map(|pipe| relay(pipe, name, log_from)),
        ];
        let (names, events): (Vec<_>, _) =
            (self.entries.iter().map(|entry| entry.name.clone()).collect(), self.events.clone());
        let listener = std::thread::spawn(move || {
            for news in messages(heard) {
                match news {
                    News::Result(stage, json, text) => console.print_from(&names[stage], json, &text),
                    News::Log(stage, text) => log_from(&names[stage], &text),
                    news => drop(events.send((index, Event::News(news)))),
                }
            }
        });
        let (pid, events) = (Pid::from_child(&child), self.events.clone());
        std::thread::spawn(move || {
            let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = (closed.shutdown(Shutdown::Read), listener.join());
            // A daemon that has left the group can keep the pipes open for good.
            let exited = Instant::now();
            while relays.iter().flatten().any(|relay| !relay.is_finished())
                && exited.elapsed() < Duration::from_secs(2)
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            let _ = events.send((index, Event::Exited));
        });

        let ended = self.stages.iter().map(|stage| *stage == Progress::Ended).collect();
        send(&ours, &Order::Make { text: self.text.into(), process: name.into(), ended });
        if self.running {
            send(&ours, &Order::Run);
        }
        (self.processes[index].alive, self.processes[index].started) = (Some((child, ours)), Instant::now());
        self.announce_ends();
        Ok(())
    }

    fn hear(&mut self, process: usize, news: News) {
        match news {
            News::Made(stage) => {
                self.stages[stage] = Progress::Made;
                if !self.running && !self.stages.contains(&Progress::Making) {
                    self.running = true;
                    self.order(&Order::Run);
                }
            }
            News::Ended(stage) => {
                self.stages[stage] = Progress::Ended;
                if self.entries[stage].ends_pipeline { self.stop(None) } else { self.announce_ends() }
            }
            News::Failed(text) => _ = self.processes[process].failure.get_or_insert((text, Instant::now())),
            News::Result(..) | News::Log(..) => {}
        }
    }

    /// Tells the stages whose inputs all come from stages that have ended.
    fn announce_ends(&self) {
        for (index, entry) in self.entries.iter().enumerate() {
            let ended = |input| {
                let mut feeders =
                    self.entries.iter().zip(&self.stages).filter(|(other, _)| other.feeds(input)).peekable();
                feeders.peek().is_some() && feeders.all(|(_, stage)| *stage == Progress::Ended)
            };
            // A set needs all inputs, so one that has ended is enough.
            if entry.wiring.inputs.iter().any(ended) {
                self.order(&Order::UpstreamEnded(index));
            }
        }
    }

    fn reap(&mut self, index: usize) {
        let process = &mut self.processes[index];
        let Some((mut child, _)) = process.alive.take() else { return };
        let status = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let mut unfinished = (self.entries.iter().zip(&self.stages))
            .filter(|(entry, stage)| entry.process == process.name && **stage != Progress::Ended)
            .peekable();
        if unfinished.peek().is_none() || self.stopping_since.is_some() {
            return;
        }
        let cause = process.failure.take().map(|(text, _)| text);
        let cause =
            cause.unwrap_or_else(|| format!("the process {} ended early, with {status}", process.name));
        // What fails while the stages are first made is a mistake, which no restart would mend.
        if !self.running || !unfinished.any(|(entry, _)| entry.restart) {
            return self.stop(Some(anyhow!(cause)));
        }
        if process.started.elapsed() > BACKOFF[1] {
            process.backoff = BACKOFF[0];
        }
        log_from(process.name, &format!("{cause}; restarting in {:?}", process.backoff));
        process.restart_at = Some(Instant::now() + process.backoff);
        process.backoff = (2 * process.backoff).min(BACKOFF[1]);
    }

    fn stop(&mut self, failure: Option<anyhow::Error>) {
        if self.stopping_since.is_none() {
            (self.stopping_since, self.failure) = (Some(Instant::now()), failure);
            self.processes.iter_mut().for_each(|process| process.restart_at = None);
            self.order(&Order::Stop);
        }
    }

    fn order(&self, order: &Order) {
        self.processes.iter().flat_map(|process| &process.alive).for_each(|(_, socket)| send(socket, order));
    }
}

/// Prints a pipe's lines under a name, until it ends.
fn relay(
    pipe: impl Read + Send + 'static,
    name: &str,
    print: impl Fn(&str, &str) + Send + 'static,
) -> JoinHandle<()> {
    let (mut pipe, name, mut line) = (BufReader::new(pipe), name.to_owned(), Vec::new());
    std::thread::spawn(move || {
        while pipe.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
            print(&name, String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']));
            line.clear();
        }
    })
}
