//! A private MPS daemon, under which processes share the GPU without taking turns. It changes no setting of the card.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::console::log_from;

const CONTROL: &str = "nvidia-cuda-mps-control";
/// Its input ends when we drop it, and also when we are killed.
const KEEPER: &str = r#"read -r _; echo quit | "$0"; rm -rf -- "$CUDA_MPS_PIPE_DIRECTORY""#;

pub(super) struct Daemon {
    folder: PathBuf,
    keeper: Child,
}

impl Daemon {
    pub fn start() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("zerolane-mps-")
            .tempdir()
            .context("cannot make a folder for MPS")?;
        let mut keeper = quiet("sh");
        keeper.args(["-c", KEEPER, CONTROL]).stdin(Stdio::piped());
        let keeper =
            keeper.env("CUDA_MPS_PIPE_DIRECTORY", folder.path()).spawn().context("cannot start sh")?;
        let daemon = Self { folder: folder.keep(), keeper };
        let complaints = daemon.folder.join("start.log");
        let mut control = quiet(CONTROL);
        daemon.admit(control.arg("-d").stderr(std::fs::File::create(&complaints)?));
        let status = control.status().with_context(|| {
            format!(
                "--mps needs {CONTROL}, which comes with NVIDIA's driver utilities, and with JetPack from 6.1"
            )
        })?;
        let complaints = std::fs::read_to_string(complaints).unwrap_or_default();
        ensure!(
            status.success(),
            "{CONTROL} -d ended with {status}: {}; run without --mps",
            complaints.trim()
        );
        log_from(
            "mps",
            &format!("other programs join with CUDA_MPS_PIPE_DIRECTORY={}", daemon.folder.display()),
        );
        Ok(daemon)
    }

    /// Makes a command a client of this daemon.
    pub fn admit(&self, command: &mut Command) {
        command.env("CUDA_MPS_PIPE_DIRECTORY", &self.folder).env("CUDA_MPS_LOG_DIRECTORY", &self.folder);
    }
}

/// Out of reach of the terminal's Ctrl-C, since the daemon has to outlast its clients.
fn quiet(program: &str) -> Command {
    let mut command = Command::new(program);
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.keeper.wait();
    }
}
