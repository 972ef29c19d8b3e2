//! The way into a pipeline, for `zerolane launch` and for a program with stages of its own.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};

use super::file::{self, Kinds};
use super::stages::{CommandStage, InferStage, PreprocessStage, SourceStage};
use super::{Console, Stage, exit_code, interrupt, mps, process, supervisor};

const MAX_FILE: u64 = 1 << 20;

/// Runs pipeline files, with the built-in kinds of stage and those that are added.
///
/// Each of a pipeline's processes is this same program, started again with the same arguments. So what the
/// program does before [`run`](Self::run) happens in each of them.
#[derive(Debug)]
pub struct Launcher {
    kinds: Kinds,
}

impl Default for Launcher {
    fn default() -> Self {
        (Self { kinds: Kinds::new() }.stage::<SourceStage>("source"))
            .stage::<PreprocessStage>("preprocess")
            .stage::<InferStage>("infer")
            .stage::<CommandStage>("command")
    }
}

impl Launcher {
    /// Adds a kind of stage, which files name by `kind = "..."`.
    pub fn stage<S: Stage>(mut self, kind: &'static str) -> Self {
        self.kinds.insert(kind, file::job::<S>);
        self
    }

    /// A whole `main`, for a command line of `FILE [--mps] [--json]`.
    pub fn main(self) -> ExitCode {
        let mut arguments = std::env::args_os().map(PathBuf::from);
        let program = arguments.next().unwrap_or_default();
        let (flags, files): (Vec<_>, Vec<_>) =
            arguments.partition(|argument| argument == Path::new("--mps") || argument == Path::new("--json"));
        let has = |flag: &str| flags.iter().any(|given| given == Path::new(flag));
        let run = || match files.as_slice() {
            [file] if !file.to_string_lossy().starts_with('-') => {
                self.run(file, has("--mps"), Console { json: has("--json") })
            }
            _ => bail!("the arguments are FILE.toml [--mps] [--json]"),
        };
        exit_code(&program.file_name().unwrap_or_default().to_string_lossy(), run())
    }

    /// Runs the pipeline until all its stages have ended, one has failed, or Ctrl-C is pressed.
    ///
    /// With `mps`, its processes share the GPU through an MPS daemon of their own.
    pub fn run(&self, path: &Path, mps: bool, console: Console) -> Result<()> {
        interrupt::install()?;
        if process::is_child() {
            process::run(path, &self.kinds);
        }
        let read = || -> Result<String> {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MAX_FILE, "it is larger than 1 MiB");
            // UTF-16 without its mark can pass for UTF-8.
            String::from_utf8(bytes)
                .ok()
                .filter(|text| !text.contains('\0'))
                .context("it is not UTF-8; save it with that encoding")
        };
        let text = read().with_context(|| format!("cannot read {path:?}"))?;
        let (entries, _) = file::parse(path, &text, &self.kinds)?;
        let daemon = mps.then(mps::Daemon::start).transpose()?;
        supervisor::run(&text, &entries, daemon.as_ref(), console)
    }
}
