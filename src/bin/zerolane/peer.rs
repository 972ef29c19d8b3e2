//! A second process of this program, which talks back one JSON value a line.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

/// It is ended when this is dropped.
pub struct Peer {
    pub child: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    /// Runs this program again with `arguments`.
    pub fn start(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("cannot start a second process")?;
        let answers = BufReader::new(child.stdout.take().context("it was piped")?);
        Ok(Self { child, answers })
    }

    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            bail!("the consumer process ended early, with {}", self.child.wait()?);
        }
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Asked first, so that it takes its sockets along.
        drop(self.child.stdin.take());
        for _ in 0..500 {
            if !matches!(self.child.try_wait(), Ok(None)) {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The peer's side of [`Peer::answer`].
pub fn tell(answer: &impl serde::Serialize) -> Result<()> {
    zerolane::pipeline::Console { json: true }.print(&serde_json::to_value(answer)?, String::new)
}

/// Makes the peer's process end when its parent has, or has dropped it.
pub fn end_with_parent() {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        // Time for a main thread that is done to leave in order.
        std::thread::sleep(std::time::Duration::from_millis(300));
        std::process::exit(0);
    });
}

/// A topic that no other run uses.
pub fn private_topic(purpose: &str) -> String {
    format!("zerolane/{purpose}/{}-{}", std::process::id(), super::times::unix_ns())
}
