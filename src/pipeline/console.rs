//! Results on standard output, as text or as JSON, and a program's last word.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::interrupt;
use crate::error::Error;
use crate::message::printable;

/// Prints results in the form that the user has chosen.
#[derive(Clone, Copy, Debug)]
pub struct Console {
    /// One JSON object a line, instead of text.
    pub json: bool,
}

impl Console {
    /// Prints one result. A pipe whose reader has had enough counts as an interrupt.
    pub fn print(self, json: &Value, text: impl FnOnce() -> String) -> Result<()> {
        let line = if self.json { json.to_string() } else { text() };
        match writeln!(std::io::stdout(), "{line}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                interrupt::request();
                Err(Error::Stopped.into())
            }
            written => Ok(written?),
        }
    }

    /// Prints a stage's result under its name.
    pub(super) fn print_from(self, stage: &str, json: Value, text: &str) {
        let mut row = json!({"stage": stage});
        match json {
            Value::Object(fields) => fields.into_iter().for_each(|(key, value)| row[key] = value),
            _ => row["line"] = text.into(),
        }
        // There is nobody to tell, and the pipeline carries on unless its reader has left.
        let _ = self.print(&row, || prefixed(stage, text));
    }
}

pub(super) fn log_from(stage: &str, text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", prefixed(stage, text));
}

fn prefixed(stage: &str, text: &str) -> String {
    format!("[{stage}] {}", printable(&text.replace('\t', "    ")))
}

/// Prints a failure as one line that starts with `program`, and returns what `main` should.
#[doc(hidden)]
pub fn exit_code(program: &str, outcome: Result<()>) -> ExitCode {
    match outcome {
        // Ctrl-C also reaches a command's other processes, whose end may be what failed here.
        Err(error) if !interrupt::requested() => {
            eprintln!("{program}: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
