//! The `zerolane` command. It uses only the library's public interface.

mod bench;
mod bridge;
mod demo;
mod doctor;
mod echo;
mod exchange;
mod images;
mod infer;
mod keygen;
mod pattern;
mod peer;
mod play;
mod progress;
mod publish;
mod record;
mod sending;
mod times;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use zerolane::pipeline::{Console, Launcher, exit_code, interrupt};
use zerolane::{Scheme, printable};

/// GPU-aware zero-copy transport for robots.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Print one JSON object a line.
    #[arg(long, global = true)]
    json: bool,
    /// Log more: why a sharing method was passed over, for example.
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a camera and a consumer process, and check every byte of every frame.
    Demo(demo::Arguments),
    /// Publish pictures or a pattern as camera frames.
    Pub(publish::Arguments),
    /// Print the messages of a topic, of any type.
    Echo(echo::Arguments),
    /// Compare the GPU path, the round trip through the host and the CPU path on this machine.
    Bench(bench::Arguments),
    /// Run an ONNX model on the frames or tensors of a topic.
    Infer(infer::Arguments),
    /// Show the topics on this machine, with their processes, rates and pools.
    List(watch::Arguments),
    /// The same, again and again.
    Monitor(watch::Arguments),
    /// Test what this machine can do, and say how to fix what it cannot.
    Doctor,
    /// Record topics to an MCAP file.
    Record(record::Arguments),
    /// Publish the messages of an MCAP file, or of a ROS 2 bag.
    Play(play::Arguments),
    /// Forward a topic from one back end to another.
    Bridge(bridge::Arguments),
    /// Make a key for key=FILE.
    Keygen(keygen::Arguments),
    /// Be the second process of `demo` or `doctor`.
    #[command(hide = true)]
    Consume(exchange::Exchange),
    /// Run the stages of a pipeline file.
    Launch {
        /// The pipeline.
        #[arg(value_name = "FILE.toml")]
        file: PathBuf,
        /// Share the GPU through a private MPS daemon. One process's fault can then end the others.
        #[arg(long)]
        mps: bool,
    },
}

/// A command's peers are other processes.
fn refuse_intra(scheme: Scheme) -> anyhow::Result<()> {
    anyhow::ensure!(scheme != Scheme::Intra, "intra:// stays within one process; use shm://");
    Ok(())
}

fn main() -> ExitCode {
    let Arguments { json, verbose, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error)
            if error.use_stderr() && error.kind() != ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            // clap's first paragraph has the cause.
            let text = error.to_string();
            let cause =
                text.trim_start_matches("error: ").lines().map(str::trim).take_while(|line| !line.is_empty());
            eprintln!("zerolane: {}; see --help", printable(&cause.collect::<Vec<_>>().join(" ")));
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    let level = if verbose { tracing::Level::DEBUG } else { tracing::Level::ERROR };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        .init();
    let console = Console { json };
    let outcome = interrupt::install().and_then(|()| match command {
        Command::Demo(arguments) => demo::run(arguments, console),
        Command::Pub(arguments) => publish::run(arguments, console),
        Command::Echo(arguments) => echo::run(&arguments, console),
        Command::Bench(arguments) => bench::run(&arguments, console),
        Command::Infer(arguments) => infer::run(arguments, console),
        Command::List(arguments) => watch::list(&arguments, console),
        Command::Monitor(arguments) => watch::monitor(&arguments, console),
        Command::Doctor => doctor::run(console),
        Command::Record(arguments) => record::run(&arguments, console),
        Command::Play(arguments) => play::run(&arguments, console),
        Command::Bridge(arguments) => bridge::run(&arguments),
        Command::Keygen(arguments) => keygen::run(arguments),
        Command::Consume(exchange) => exchange.consume(),
        Command::Launch { file, mps } => Launcher::default().run(&file, mps, console),
    });
    exit_code("zerolane", outcome)
}
