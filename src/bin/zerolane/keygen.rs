//! `zerolane keygen`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to make, which only you can read. Without one, the key is printed.
    file: Option<PathBuf>,
}

pub fn run(Arguments { file }: Arguments) -> Result<()> {
    let key = zerolane::generate_key()?;
    let Some(path) = file else { return Ok(std::io::stdout().write_all(key.as_bytes())?) };
    let file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(key.as_bytes())).with_context(|| format!("cannot make {path:?}"))
}
