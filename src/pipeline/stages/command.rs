//! `command = [...]`: any program.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use rustix::process::{Signal, kill_current_process_group};
use serde::Deserialize;

use crate::pipeline::process::{GRACE, MARK};
use crate::pipeline::{Context, Stage, interrupt};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    command: Line,
    #[serde(default)]
    env: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is a list of words, or one line for the shell")]
enum Line {
    Words(Vec<String>),
    Shell(String),
}

/// It is alone in its process, whose group it shares with the program.
pub struct CommandStage(Command);

impl Stage for CommandStage {
    type Settings = Settings;

    fn new(Settings { command, env }: Settings, context: &Context) -> Result<Self> {
        let words = match command {
            Line::Words(words) => words,
            Line::Shell(line) => vec!["sh".into(), "-c".into(), line],
        };
        let (program, arguments) =
            words.split_first().ok_or_else(|| Context::blame("command", anyhow!("it is empty")))?;
        let folder = std::path::absolute(context.path("."))?;
        let mut command =
            Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
        // Python would hold its lines back, since they go into a pipe.
        command
            .args(arguments)
            .current_dir(folder)
            .stdin(Stdio::null())
            .env_remove(MARK)
            .env("PYTHONUNBUFFERED", "1");
        if let Some(directory) = std::env::var_os("ZEROLANE_DIR").filter(|path| !path.is_empty()) {
            command.env("ZEROLANE_DIR", std::path::absolute(directory)?);
        }
        crate::os::end_with_this_thread(command.envs(env));
        Ok(Self(command))
    }

    fn run(mut self, _: &Context) -> Result<()> {
        let spawned = self.0.spawn().with_context(|| format!("cannot start {:?}", self.0.get_program()));
        let mut child = spawned.map_err(|error| Context::blame("command", error))?;
        let mut signals = [Signal::INT, Signal::TERM].into_iter();
        let mut due = Instant::now();
        loop {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "the command ended with {status}");
                return Ok(());
            }
            if interrupt::requested() && due <= Instant::now() {
                kill_current_process_group(signals.next().unwrap_or(Signal::KILL))?;
                due = Instant::now() + GRACE.mul_f32(0.6);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
