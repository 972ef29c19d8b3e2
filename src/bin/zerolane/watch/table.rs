//! Topics as text, for a pipe and for the screen. All that comes from a peer is made printable here.

use bytesize::ByteSize;
use zerolane::printable;

use super::topics::{Endpoint, Topic};

pub const HEADINGS: [&str; 12] =
    ["TOPIC", "TYPE", "PUB", "SUB", "HZ", "BYTES/S", "P50", "P99", "LOST", "COPIES", "MEMORY", "SLOTS"];
/// A slot that is held for this many seconds is worth a look.
const LONG_HOLD: f64 = 1.0;

pub type Row = [String; 12];

pub fn width(text: &str) -> usize {
    ratatui::text::Span::raw(text).width()
}

pub fn widths(rows: &[Row]) -> [usize; 12] {
    std::array::from_fn(|column| {
        rows.iter().map(|row| width(&row[column])).fold(HEADINGS[column].len(), usize::max)
    })
}

/// Three digits, with the unit that suits them.
fn time(microseconds: Option<f64>) -> String {
    match microseconds {
        None => "-".into(),
        Some(us) if us < 999.5 => format!("{} µs", digits(us)),
        Some(us) if us < 999_500.0 => format!("{} ms", digits(us / 1e3)),
        Some(us) => format!("{} s", digits(us / 1e6)),
    }
}

fn digits(value: f64) -> String {
    format!(
        "{value:.*}",
        if value == 0.0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) }
    )
}

pub fn topic_row(topic: &Topic) -> Row {
    let domain = if topic.domain == 0 { String::new() } else { format!("?domain={}", topic.domain) };
    let memory = topic
        .share
        .map_or(if topic.slots == 0 { "-" } else { "host" }.into(), |share| format!("gpu {share}"));
    [
        printable(&topic.topic) + &domain,
        if topic.r#type.is_empty() { "-".into() } else { printable(&topic.r#type) },
        topic.publishers.to_string(),
        topic.subscribers.to_string(),
        digits(topic.per_second),
        ByteSize(topic.bytes_per_second as u64).display().si().to_string(),
        time(topic.p50_us),
        time(topic.p99_us),
        topic.lost.to_string(),
        topic.copies.to_string(),
        memory,
        format!("{}/{}", topic.slots_held, topic.slots),
    ]
}

/// A line for each endpoint, holder and the pool, and whether it shows trouble.
pub fn endpoint_lines(topic: &Topic) -> Vec<(String, bool)> {
    let mut lines: Vec<_> = topic.endpoints.iter().map(|endpoint| endpoint_line(topic, endpoint)).collect();
    if topic.slots > 0 {
        let size = ByteSize(topic.pool_bytes as u64).display().si();
        lines.push((
            format!("pool        {size}, with {} of {} slots held", topic.slots_held, topic.slots),
            false,
        ));
    }
    lines.extend(topic.holders.iter().map(|holder| {
        let (process, oldest) = (printable(&holder.process), time(Some(holder.oldest_s * 1e6)));
        let line = format!(
            "holder      {process} keeps {} and has {} queued, the oldest for {oldest}",
            holder.kept, holder.queued
        );
        (line, holder.oldest_s > LONG_HOLD)
    }));
    lines
}

fn endpoint_line(topic: &Topic, endpoint: &Endpoint) -> (String, bool) {
    let name = format!("{:<11} {}, {}", endpoint.role, printable(&endpoint.process), endpoint.qos);
    let Some(counts) = &endpoint.counts else {
        return (format!("{name}: does not answer; is it stopped?"), true);
    };
    let (messages, lost, copies) = (counts.messages, counts.lost, counts.copies);
    let (text, counterparts) = match endpoint.role {
        "publisher" => (
            format!("{messages} sent, {lost} dropped, {copies} copied in or out, {} on loan", counts.loans),
            topic.subscribers,
        ),
        _ => {
            let latency = format!("p50 {}, p99 {}", time(counts.p50_us), time(counts.p99_us));
            (format!("{messages} received, {lost} lost, {copies} copied, {latency}"), topic.publishers)
        }
    };
    if counts.peers < counterparts {
        let kind = printable(endpoint.r#type.as_deref().unwrap_or("any type"));
        return (format!("{name}: {text}; as {kind}, connected to {} of {counterparts}", counts.peers), true);
    }
    (format!("{name}: {text}"), endpoint.role != "publisher" && copies > 0)
}
