//! Stages, and the launcher that groups them into processes as a file says. docs/pipelines.md describes the file.
//!
//! Unlike the rest of the library, this is a program's frame: it handles Ctrl-C, and prints.

mod console;
mod context;
mod file;
pub mod interrupt;
mod launcher;
mod mps;
mod picture;
mod process;
mod stages;
mod supervisor;

pub use anyhow::Result;
pub use console::{Console, exit_code};
pub use context::{Context, Device, Inputs, Stage, Wiring, run_alone};
pub use launcher::Launcher;
#[doc(hidden)]
pub use picture::{Picture, Size};
#[doc(hidden)]
pub use stages::{InferSettings, InferStage, SourceSettings, SourceStage};
