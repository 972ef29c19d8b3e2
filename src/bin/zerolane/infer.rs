//! `zerolane infer`: the infer stage by itself.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use zerolane::pipeline::{Console, InferSettings, InferStage, Size, Wiring, run_alone};
use zerolane::{Channels, Fit, Provider};

#[derive(clap::Args)]
pub struct Arguments {
    /// Frames or tensors: one topic for each of the model's inputs, or several cameras for one batch.
    #[arg(value_name = "URL", required = true)]
    urls: Vec<String>,
    /// The ONNX model.
    #[arg(long, value_name = "FILE")]
    model: PathBuf,
    /// Stop after this many runs, instead of at Ctrl-C.
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Publish the outputs as tensors: all on one topic, or each on its own if this is repeated.
    #[arg(long, value_name = "URL")]
    publish: Vec<String>,
    /// Print the classes with the K highest scores. 0 prints nothing, and never waits for the GPU.
    #[arg(long, value_name = "K", default_value_t = 5)]
    top: usize,
    /// A file with one class name a line.
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// cpu, cuda or tensorrt [default: cuda if there are a GPU and onnxruntime-gpu, else cpu]
    #[arg(long)]
    provider: Option<Provider>,
    /// Threads for operators on the CPU [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Let TensorRT compute in 16-bit floats.
    #[arg(long)]
    fp16: bool,
    /// Keep TensorRT's engines in this folder.
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// How far the capture times of several topics may differ, such as 10ms.
    #[arg(long, value_name = "TIME", value_parser = crate::times::seconds)]
    tolerance: Option<Duration>,
    /// The size to bring frames to [default: the model's]
    #[arg(long, value_name = "WxH")]
    size: Option<Size>,
    /// stretch, letterbox or cover [default: stretch]
    #[arg(long)]
    fit: Option<Fit>,
    /// rgb, bgr or mono [default: rgb, or mono for a model with one channel]
    #[arg(long)]
    channels: Option<Channels>,
    /// Subtracted from pixels on a scale of 0 to 1: one number or three [default: 0.485,0.456,0.406]
    #[arg(long, value_name = "A,B,C", value_parser = three, allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,
    /// What they are then divided by [default: 0.229,0.224,0.225]
    #[arg(long, value_name = "A,B,C", value_parser = three)]
    std: Option<[f32; 3]>,
}

fn three(text: &str) -> Result<[f32; 3]> {
    let numbers: Option<Vec<f32>> = text.split(',').map(|number| number.trim().parse().ok()).collect();
    let numbers =
        numbers.and_then(|numbers| numbers.repeat(if numbers.len() == 1 { 3 } else { 1 }).try_into().ok());
    numbers.context("expected one number, or three with commas between them")
}

pub fn run(arguments: Arguments, console: Console) -> Result<()> {
    let Arguments {
        model,
        provider,
        threads,
        fp16,
        cache,
        count,
        labels,
        size,
        fit,
        channels,
        mean,
        std,
        ..
    } = arguments;
    let top = Some(arguments.top);
    let settings = InferSettings {
        model,
        provider,
        threads,
        fp16,
        cache,
        count,
        top,
        labels,
        size,
        fit,
        channels,
        mean,
        std,
    };
    let parse = |urls: &[String]| urls.iter().map(|url| url.parse()).collect::<Result<_, _>>();
    let (inputs, outputs) = (parse(&arguments.urls)?, parse(&arguments.publish)?);
    run_alone::<InferStage>(
        settings,
        Wiring { inputs, outputs, tolerance: arguments.tolerance, ..Wiring::default() },
        console,
    )
}
