//! `zerolane echo`: prints, and saves, the messages of any topic.

mod describe;
mod save;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use zerolane::pipeline::interrupt;
use zerolane::{AnyMessage, Error, Subscriber, Url};

use self::describe::{as_text, describe};
use self::save::save;
use zerolane::pipeline::Console;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to read, such as camera/front. Unless it says otherwise, qos=sensor keeps publishers from waiting.
    url: String,
    /// Stop after this many messages, instead of at Ctrl-C.
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Fail if no message comes for this long.
    #[arg(long, value_name = "SECONDS", value_parser = crate::times::seconds)]
    timeout: Option<Duration>,
    /// Save frames as PNG, tensors as .npy, clouds as .pcd, and so on. No file is overwritten.
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, console: Console) -> Result<()> {
    let url = Url::with_defaults(&arguments.url, "qos=sensor&depth=16")?;
    crate::refuse_intra(url.scheme())?;
    if let Some(directory) = &arguments.save {
        std::fs::create_dir_all(directory)
            .with_context(|| format!("cannot make the folder {directory:?}"))?;
    }
    let mut subscriber = Subscriber::<AnyMessage>::new(&url)?;
    if subscriber.stats()?.publishers == 0 {
        eprintln!("waiting for a publisher of {}", url.topic());
    }
    let outcome = print_messages(&mut subscriber, arguments, console);
    let stats = subscriber.stats()?;
    let lost = stats.lost - stats.refused;
    if lost > 0 {
        eprintln!("{lost} messages were lost; add ?qos=reliable to make publishers wait");
    }
    outcome
}

fn print_messages(
    subscriber: &mut Subscriber<AnyMessage>,
    arguments: &Arguments,
    console: Console,
) -> Result<()> {
    let (mut printed, mut last, mut complaint) = (0, Instant::now(), String::new());
    let timeout = arguments.timeout.unwrap_or(Duration::MAX);
    while arguments.count.is_none_or(|count| printed < count) {
        let left = timeout.saturating_sub(last.elapsed());
        let sample = match interrupt::retry(left, |slice| subscriber.recv_timeout(slice)) {
            Err(error @ Error::Corrupt(_)) if !left.is_zero() => {
                if std::mem::replace(&mut complaint, error.to_string()) != complaint {
                    eprintln!("{error}");
                }
                continue;
            }
            received => received.map_err(|error| error.after(timeout))?,
        };
        if printed == 0 && sample.message_type().is_encrypted() {
            eprintln!("these messages are encrypted; add ?key=FILE");
        }
        let mut row = describe(&sample);
        row["lost"] = subscriber.stats()?.lost.into();
        if let Some(directory) = &arguments.save {
            row["saved"] = save(&sample, directory)?.to_string_lossy().into();
        }
        console.print(&row, || as_text(&row))?;
        (printed, last) = (printed + 1, Instant::now());
    }
    Ok(())
}
