//! `zerolane list` and `zerolane monitor`.

mod screen;
mod table;
mod topics;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zerolane::pipeline::{Console, interrupt};
use zerolane::printable;

use self::topics::{Topic, Tracker};

#[derive(clap::Args)]
pub struct Arguments {
    /// Show only the topics whose names contain this.
    #[arg(value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    /// The time over which rates and latencies are taken.
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = crate::times::seconds(text)?;
    ensure!((0.05..=50.0).contains(&interval.as_secs_f64()), "expected 0.05 to 50 seconds");
    Ok(interval)
}

pub fn list(arguments: &Arguments, console: Console) -> Result<()> {
    let mut tracker = Tracker::new(&arguments.filter)?;
    let mut topics = tracker.update()?;
    if !topics.is_empty() {
        interrupt::sleep_until(Instant::now() + arguments.interval)?;
        topics = tracker.update()?;
    }
    print(&tracker, &topics, console)
}

pub fn monitor(arguments: &Arguments, console: Console) -> Result<()> {
    let mut tracker = Tracker::new(&arguments.filter)?;
    if !console.json && std::io::stdout().is_terminal() && std::io::stdin().is_terminal() {
        return screen::run(tracker, arguments.interval);
    }
    tracker.update()?;
    loop {
        interrupt::sleep_until(Instant::now() + arguments.interval)?;
        let topics = tracker.update()?;
        print(&tracker, &topics, console)?;
        if !console.json {
            console.print(&().into(), String::new)?;
        }
    }
}

fn print(tracker: &Tracker, topics: &[Topic], console: Console) -> Result<()> {
    tracker.remarks(topics).iter().for_each(|remark| eprintln!("{}", printable(remark)));
    if console.json {
        return topics.iter().try_for_each(|topic| console.print(&serde_json::to_value(topic)?, String::new));
    }
    let rows: Vec<_> = topics.iter().map(table::topic_row).collect();
    let widths = table::widths(&rows);
    let line = |row: &table::Row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - table::width(cell)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let mut lines: Vec<_> =
        topics.first().map(|_| line(&table::HEADINGS.map(Into::into))).into_iter().collect();
    for (topic, row) in topics.iter().zip(&rows) {
        lines.push(line(row));
        lines.extend(table::endpoint_lines(topic).into_iter().map(|(line, _)| format!("  {line}")));
    }
    lines.into_iter().try_for_each(|line| console.print(&().into(), || line))
}
