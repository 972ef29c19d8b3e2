//! `zerolane echo`: prints, and saves, the messages of any topic.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use zerolane::pipeline::interrupt;
use zerolane::{AnyMessage, DType, Error, Sample, Scheme, Subscriber, Tensor, Url, printable};

use crate::images;
use crate::times::unix_ns;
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
    /// Save frames as PNG, tensors as .npy and anything else as .bin. No file is overwritten.
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, console: Console) -> Result<()> {
    let url = Url::with_defaults(&arguments.url, "qos=sensor&depth=16")?;
    ensure!(url.scheme() != Scheme::Intra, "intra:// stays within one process; use shm://");
    if let Some(directory) = &arguments.save {
        std::fs::create_dir_all(directory)
            .with_context(|| format!("cannot make the folder {directory:?}"))?;
    }
    let mut subscriber = Subscriber::<AnyMessage>::new(&url)?;
    if subscriber.stats()?.publishers == 0 {
        eprintln!("waiting for a publisher of {}", url.topic());
    }
    let outcome = print_messages(&mut subscriber, arguments, console);
    let lost = subscriber.stats()?.lost;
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
    let mut printed = 0;
    while arguments.count.is_none_or(|count| printed < count) {
        let sample = match interrupt::retry(arguments.timeout.unwrap_or(Duration::MAX), |slice| {
            subscriber.recv_timeout(slice)
        }) {
            Err(error @ Error::Corrupt(_)) => {
                eprintln!("{error}");
                continue;
            }
            received => received?,
        };
        let mut row = describe(&sample);
        row["lost"] = subscriber.stats()?.lost.into();
        if let Some(directory) = &arguments.save {
            row["saved"] = save(&sample, directory)?.to_string_lossy().into();
        }
        console.print(&row, || as_text(&row))?;
        printed += 1;
    }
    Ok(())
}

fn describe(sample: &Sample<AnyMessage>) -> Value {
    let header = sample.header();
    let mut row = json!({
        "type": sample.type_name(), "seq": header.seq, "device": sample.location().to_string(), "bytes": sample.len(),
        "frame_id": header.frame_id.as_str(), "publisher_id": format!("{:016x}", header.publisher_id),
        "time_meas": header.time_meas, "time_pub": header.time_pub,
        "latency_us": unix_ns().saturating_sub(header.time_pub) as f64 / 1e3, "share": sample.share().map(|share| share.name()),
    });
    let details = match &**sample {
        AnyMessage::CameraFrame(frame) => json!({
            "width": frame.width(), "height": frame.height(), "format": frame.format().name(),
            "planes": frame.planes().iter().map(|plane| json!({"offset": plane.offset, "pitch": plane.pitch})).collect::<Vec<_>>(),
            "channel": frame.channel(), "frequency": frame.frequency(),
            "color": frame.format().is_yuv().then(|| frame.color().name()),
            "picture_type": frame.format().is_compressed().then(|| frame.picture_type().name()),
        }),
        AnyMessage::Tensor(tensor) => json!({
            "dtype": tensor.dtype().name(), "shape": tensor.shape(), "strides": tensor.strides(), "name": tensor.name(),
            "model_id": tensor.model_id(), "layout": tensor.layout(),
            "scale": tensor.quantization().map(|steps| steps.scale), "zero_point": tensor.quantization().map(|steps| steps.zero_point),
        }),
        _ => json!({}),
    };
    for (key, value) in details.as_object().into_iter().flatten() {
        row[key] = value.clone();
    }
    row
}

/// One line of `key=value`, without what is unset or only of use to a program.
fn as_text(row: &Value) -> String {
    let fields =
        row.as_object().into_iter().flatten().filter_map(|(key, value)| match (key.as_str(), value) {
            ("publisher_id" | "time_meas" | "time_pub" | "planes", _) | (_, Value::Null) => None,
            (_, Value::String(text)) => (!text.is_empty()).then(|| format!("{key}={text}")),
            _ => Some(format!("{key}={value}")),
        });
    printable(&fields.collect::<Vec<_>>().join(" "))
}

fn save(sample: &Sample<AnyMessage>, directory: &Path) -> Result<PathBuf> {
    let payload = sample.to_vec()?;
    let (extension, bytes) = match &**sample {
        AnyMessage::Tensor(tensor) => ("npy", npy(tensor, &payload)?),
        AnyMessage::CameraFrame(frame) => match images::encode(frame, &payload)? {
            Some(picture) => picture,
            None => ("npy", npy(&frame.tensor()?, &payload)?),
        },
        _ => ("bin", payload),
    };
    images::save_new(directory, &format!("{:06}", sample.header().seq), extension, &bytes)
}

/// NumPy's format 1.0. It has no bfloat16, which is therefore widened to float32.
fn npy(tensor: &Tensor, payload: &[u8]) -> Result<Vec<u8>> {
    let mut elements = Vec::new();
    let len = tensor.element_count() * tensor.dtype().size();
    // Strides of 0 can describe far more elements than the payload has.
    elements
        .try_reserve_exact(len)
        .with_context(|| format!("a tensor of shape {:?} is too large to save", tensor.shape()))?;
    elements.resize(len, 0);
    tensor.pack(payload, &mut elements)?;
    let descr = match tensor.dtype() {
        DType::Bool => "|b1".into(),
        DType::Bf16 => {
            elements = elements.chunks_exact(2).flat_map(|half| [0, 0, half[0], half[1]]).collect();
            "<f4".into()
        }
        dtype => format!("<{}{}", &dtype.name()[..1], dtype.size()),
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}");
    // With the 10 bytes before it and its newline, the header fills a multiple of 64.
    let header = format!("{header:<width$}\n", width = (header.len() + 11).next_multiple_of(64) - 11);
    Ok([b"\x93NUMPY\x01\x00".as_slice(), &(header.len() as u16).to_le_bytes(), header.as_bytes(), &elements]
        .concat())
}
