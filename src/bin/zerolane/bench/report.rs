//! `zerolane bench --report`: one page of HTML that needs nothing else.

use std::fmt::Write;
use std::time::SystemTime;

use anyhow::Result;
use bytesize::ByteSize;
use plotters::prelude::*;
use zerolane::GpuInfo;

use super::harness::{Row, SIZES};
use super::paths::Path;

const STYLE: &str = "body{font:16px/1.5 system-ui,sans-serif;max-width:52em;margin:2em auto;padding:0 1em;color:#222;background:#fff}\
    svg{width:100%;height:auto}h2{margin-bottom:0}table{border-collapse:collapse;font-variant-numeric:tabular-nums}\
    td,th{padding:.2em .7em;text-align:left;border-bottom:1px solid #ddd}.figures{overflow-x:auto}\
    .figures :is(td,th):nth-child(n+3){text-align:right}ul{list-style:none;padding:0}";
/// Told apart with any kind of colour blindness.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(86, 180, 233), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];

type Figure = fn(&Row) -> f64;

const CHARTS: [(&str, &str, &str, Figure); 3] = [
    (
        "Latency",
        "µs",
        "From the start of drawing a frame to the end of checking it, as a median. Lower is better.",
        |row| row.p50_us,
    ),
    ("Throughput", "frames a second", "With the producer running flat out. Higher is better.", |row| {
        row.per_second
    }),
    (
        "CPU use",
        "% of a core at 30 Hz",
        "Both processes, drawing and checking included, with a reader that sleeps. Lower is better.",
        Row::cpu_percent,
    ),
];

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn page(results: &[(Path, Row)]) -> Result<String> {
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>zerolane bench</title><style>{STYLE}</style><h1>zerolane bench</h1><table>"
    );
    for (key, value) in machine() {
        write!(page, "<tr><th>{key}<td>{}", escaped(&value))?;
    }
    page += "</table><p>One process draws RGB frames, and another checks every byte.<ul>";
    for (path, RGBColor(red, green, blue)) in Path::ALL.into_iter().zip(COLOURS) {
        let missing = if results.iter().any(|(timed, _)| *timed == path) {
            ""
        } else {
            " <em>Not timed: there is no GPU.</em>"
        };
        write!(
            page,
            "<li><span style='color:rgb({red},{green},{blue})'>●</span> <b>{}</b>: {}{missing}",
            path.name(),
            path.description()
        )?;
    }
    page += "</ul>";
    for (title, unit, meaning, figure) in CHARTS {
        write!(page, "<h2>{title}</h2><p>{meaning}</p>{}", chart(results, unit, figure)?)?;
    }
    page += "<h2>Figures</h2><div class=figures><table><tr><th>Frame<th>Path<th>Median, µs<th>99th, µs<th>Frames/s<th>CPU, %<th>Copies";
    for (path, row) in results {
        let Row { case, p50_us, p99_us, per_second, copies_per_frame, .. } = row;
        let (name, cpu) = (path.name(), row.cpu_percent());
        write!(
            page,
            "<tr><td>{case}<td>{name}<td>{p50_us:.1}<td>{p99_us:.1}<td>{per_second}<td>{cpu:.2}<td>{copies_per_frame}"
        )?;
    }
    Ok(page + "</table></div></html>\n")
}

/// Both axes are logarithmic.
fn chart(results: &[(Path, Row)], unit: &str, figure: Figure) -> Result<String> {
    let point = |row: &Row| (row.bytes as f64, figure(row).max(1e-3));
    let (low, high) = results
        .iter()
        .map(|(_, row)| point(row).1)
        .fold((f64::MAX, 0.0_f64), |(low, high), y| (low.min(y), high.max(y)));
    let sizes = SIZES.map(|(name, width, height)| (f64::from(width * height * 3), name));
    let (low, high) = (10_f64.powf(low.log10().floor()), 10_f64.powf(high.log10().floor() + 1.0));
    let steps = std::iter::successors(Some(low), |decade| Some(decade * 10.0))
        .flat_map(|decade| [decade, 2.0 * decade, 5.0 * decade]);
    let x = (sizes[0].0 / 1.3..sizes[sizes.len() - 1].0 * 1.3)
        .log_scale()
        .with_key_points(sizes.map(|(bytes, _)| bytes).into());
    let y = (low..high).log_scale().with_key_points(steps.take_while(|step| *step <= high * 1.001).collect());
    let size_label = |x: &f64| {
        let name = sizes.iter().find(|(bytes, _)| bytes == x).map_or("", |(_, name)| name);
        format!("{name}, {}", ByteSize(*x as u64).display().si())
    };

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (800, 340)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(28)
            .y_label_area_size(76)
            .build_cartesian_2d(x, y)?;
        (chart
            .configure_mesh()
            .y_desc(unit)
            .label_style(("sans-serif", 17))
            .bold_line_style(RGBColor(225, 225, 225)))
        .x_label_formatter(&size_label)
        .y_label_formatter(&|y| (*y as f32).to_string())
        .draw()?;
        for (path, colour) in Path::ALL.into_iter().zip(COLOURS) {
            let points = results.iter().filter(|(timed, _)| *timed == path).map(|(_, row)| point(row));
            chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(4))?;
        }
        area.present()?;
    }
    Ok(svg.replace(" xmlns=\"http://www.w3.org/2000/svg\"", ""))
}

fn machine() -> Vec<(&'static str, String)> {
    let field = |file: &str, key: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        Some(
            text.lines()
                .find_map(|line| line.strip_prefix(key))?
                .trim_matches([' ', '\t', ':', '"', '\0'])
                .to_owned(),
        )
    };
    // Arm has no model name, but a Jetson's device tree names the board.
    let cpu = field("/proc/cpuinfo", "model name").or_else(|| field("/proc/device-tree/model", ""));
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let memory =
        field("/proc/meminfo", "MemTotal").and_then(|text| text.trim_end_matches(" kB").parse().ok());
    let gpu = GpuInfo::all().ok().and_then(|gpus| gpus.into_iter().next());
    let system = [
        field("/etc/os-release", "PRETTY_NAME="),
        field("/proc/sys/kernel/osrelease", "").map(|release| format!("Linux {release}")),
    ];
    vec![
        ("CPU", format!("{}, {cores} cores, {}", cpu.unwrap_or("unknown".into()), std::env::consts::ARCH)),
        ("Memory", memory.map_or("unknown".into(), |kib| ByteSize::kib(kib).to_string())),
        ("GPU", gpu.map_or("none".into(), |gpu| format!("{}, CUDA {}.{}", gpu.name, gpu.cuda.0, gpu.cuda.1))),
        ("System", system.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        (
            "Run",
            format!(
                "zerolane {}, {}",
                env!("CARGO_PKG_VERSION"),
                humantime::format_rfc3339_seconds(SystemTime::now())
            ),
        ),
    ]
}
