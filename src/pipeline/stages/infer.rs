//! `kind = "infer"` and `zerolane infer`: an ONNX model, on tensors or on frames.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::json;

use super::scratch;
use crate::pipeline::{Context, Device, Inputs, Size, Stage};
use crate::{
    AnyMessage, Channels, DType, Dimension, Element, Fit, Header, Input, Layout, Loan, Location, Model,
    ModelOptions, Port, Preprocess, Provider, Publisher, Runtime, Sample, Stream, Tensor,
};

/// The keys of an [`InferStage`]. Those from `size` on say how frames are preprocessed.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InferSettings {
    /// The ONNX file.
    pub model: PathBuf,
    /// Unless set, CUDA where there are a GPU and an ONNX Runtime for it, and else the CPU.
    pub provider: Option<Provider>,
    /// As in [`ModelOptions`].
    pub threads: Option<usize>,
    /// As in [`ModelOptions`].
    #[serde(default)]
    pub fp16: bool,
    /// As in [`ModelOptions`].
    pub cache: Option<PathBuf>,
    /// It ends after this many runs.
    pub count: Option<u64>,
    /// How many of the first output's largest elements to print. Unless set, 5 if nothing is published.
    pub top: Option<usize>,
    /// A file with one class name a line.
    pub labels: Option<PathBuf>,
    /// For a model that takes pictures of any size.
    pub size: Option<Size>,
    /// As in [`Preprocess`].
    pub fit: Option<Fit>,
    /// As in [`Preprocess`].
    pub channels: Option<Channels>,
    /// ImageNet's unless set.
    pub mean: Option<[f32; 3]>,
    /// ImageNet's unless set.
    pub std: Option<[f32; 3]>,
}

/// Runs a model. Each input feeds one of the model's, or for a model with one input, one picture of its batch.
pub struct InferStage {
    settings: InferSettings,
    model: Model,
    labels: Option<Vec<String>>,
    inputs: Inputs<AnyMessage>,
    outputs: Vec<Publisher<Tensor>>,
    /// For each of the model's inputs that frames have come for.
    prepared: Vec<Option<Prepared>>,
}

struct Prepared {
    preprocess: Preprocess,
    tensor: Loan<Tensor>,
    _owner: Publisher<Tensor>,
}

impl Stage for InferStage {
    type Settings = InferSettings;

    fn new(settings: InferSettings, context: &Context) -> Result<Self> {
        let stream = choose_stream(settings.provider, context)?;
        let InferSettings { provider, threads, fp16, .. } = settings;
        let options = ModelOptions {
            provider,
            threads,
            fp16,
            cache: settings.cache.as_ref().map(|path| context.path(path)),
        };
        let model = Model::load(context.path(&settings.model), &stream, &options);
        let model = model.map_err(|error| Context::blame("model", error))?;
        let read = |path: PathBuf| {
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {path:?} as UTF-8"))
        };
        let labels = settings.labels.as_ref().map(|path| read(context.path(path))).transpose();
        let labels = labels.map_err(|error| Context::blame("labels", error))?;
        let lines = |text: String| {
            text.trim_start_matches('\u{feff}').trim_end().lines().map(|label| label.trim().into()).collect()
        };
        let labels = labels.map(lines);

        let (inputs, mut outputs) = (context.inputs()?, context.outputs()?);
        let (topics, list) = (context.wiring().inputs.len(), |ports: &[Port]| {
            ports.iter().map(Port::to_string).collect::<Vec<_>>().join(" and ")
        });
        if model.inputs().len() != topics && model.inputs().len() != 1 {
            let wrong =
                anyhow!("the model takes {}, so it needs as many inputs, not {topics}", list(model.inputs()));
            return Err(Context::blame("input", wrong));
        }
        if outputs.len() > 1 && outputs.len() != model.outputs().len() {
            let wrong = anyhow!(
                "the model gives {}, so it needs as many outputs, or one for all",
                list(model.outputs())
            );
            return Err(Context::blame("output", wrong));
        }
        if outputs.is_empty() {
            outputs.push(Publisher::new("intra://zerolane/scratch")?);
        }
        context.log(format!("the {} provider takes {}", model.provider(), list(model.inputs())));
        let prepared = model.inputs().iter().map(|_| None).collect();
        Ok(Self { settings, model, labels, inputs, outputs, prepared })
    }

    fn run(mut self, context: &Context) -> Result<()> {
        let publishes = !context.wiring().outputs.is_empty();
        let top = self.settings.top.unwrap_or(if publishes { 0 } else { 5 });
        for _ in 0..self.settings.count.unwrap_or(u64::MAX) {
            let Some(samples) = context.recv(&mut self.inputs)? else { break };
            let (header, mut results) = (*samples[0].header(), self.infer(&samples, context)?);
            drop(samples);
            let scores = results.first_mut().filter(|_| top > 0).map(scores).transpose()?;
            for (publisher, mut result) in self.outputs.iter().cycle().zip(results).filter(|_| publishes) {
                result.inherit(&header);
                context.publish(publisher, result)?;
            }
            for (index, scores) in scores.iter().flatten().enumerate() {
                self.report(context, &header, index, scores, top)?;
            }
        }
        Ok(())
    }
}

/// Also settles the stage's device, so that frames come to where the model is.
fn choose_stream(provider: Option<Provider>, context: &Context) -> Result<Option<Stream>> {
    let device = context.wiring().device;
    match (provider, device) {
        (Some(Provider::Cpu), Device::Auto) => _ = context.stream.set(None),
        (Some(provider), Device::Auto) => {
            let unusable =
                |error| Context::blame("provider", anyhow!("the {provider} provider cannot start: {error}"));
            let _ = context.stream.set(Some(Stream::new(0).map_err(unusable)?));
        }
        (None, Device::Auto) if Stream::new(0).is_ok() && !Runtime::get()?.has(Provider::Cuda) => {
            context.log(
                "using the CPU (this ONNX Runtime has no CUDA provider; install onnxruntime-gpu for that)",
            );
            let _ = context.stream.set(None);
        }
        _ => {}
    }
    Ok(context.stream()?.cloned())
}

impl InferStage {
    fn infer(&mut self, samples: &[Sample<AnyMessage>], context: &Context) -> Result<Vec<Loan<Tensor>>> {
        let batches = samples.chunks(samples.len() / self.model.inputs().len());
        let mut inputs = Vec::new();
        for ((port, prepared), batch) in self.model.inputs().iter().zip(&mut self.prepared).zip(batches) {
            if let [sample] = batch
                && !matches!(**sample, AnyMessage::CameraFrame(_))
            {
                inputs.push(Input::try_from(sample)?);
                continue;
            }
            let Prepared { preprocess, tensor, .. } = match prepared {
                Some(prepared) => prepared,
                None => {
                    let preprocess = preprocess_for(port, &self.settings)?;
                    let mut tensor = preprocess.tensor(batch.len())?;
                    if port.shape.len() == 3 && batch.len() == 1 {
                        tensor = Tensor::new(&tensor.shape()[1..], tensor.dtype())?;
                    }
                    let (_owner, tensor) = scratch(context.stream()?, tensor)?;
                    prepared.insert(Prepared { preprocess, tensor, _owner })
                }
            };
            for (index, sample) in batch.iter().enumerate() {
                let AnyMessage::CameraFrame(frame) = &**sample else {
                    bail!(
                        "only frames can be put into one batch, and not a {}",
                        sample.message_type().name()
                    );
                };
                preprocess.run_any(frame, sample, tensor, index)?;
            }
            inputs.push(tensor.into());
        }
        Ok(self
            .model
            .run(inputs, |index, tensor| context.loan(&self.outputs[index % self.outputs.len()], tensor))?)
    }

    fn report(
        &mut self,
        context: &Context,
        header: &Header,
        index: usize,
        scores: &[f32],
        top: usize,
    ) -> Result<()> {
        if let Some(count) = self.labels.as_ref().map(Vec::len).filter(|&count| count != scores.len()) {
            let wrong = anyhow!(
                "the model has {} classes, but the labels have {count} lines; give one name a line, and nothing else",
                scores.len()
            );
            return Err(Context::blame("labels", wrong));
        }
        let mut classes: Vec<_> = (0..scores.len()).filter(|&class| !scores[class].is_nan()).collect();
        let better = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        if top < classes.len() {
            classes.select_nth_unstable_by(top, better);
            classes.truncate(top);
        }
        classes.sort_unstable_by(better);
        let (stats, label) =
            (self.inputs.stats()?, |class: usize| self.labels.as_ref().map(|labels| &labels[class]));
        let copied_out = self.outputs.iter().map(|output| Ok(output.stats()?.copies)).sum::<Result<u64>>()?;
        let mut row = json!({
            "seq": header.seq, "index": index, "top": classes,
            "scores": classes.iter().map(|&class| scores[class]).collect::<Vec<_>>(),
            "provider": self.model.provider(), "copies": stats.copies + copied_out, "lost": stats.lost,
            "latency_us": crate::os::clock::unix_ns().saturating_sub(header.time_meas) as f64 / 1e3,
        });
        if self.labels.is_some() {
            row["labels"] = json!(classes.iter().map(|&class| label(class)).collect::<Vec<_>>());
        }
        let named = classes.iter().map(|&class| match label(class) {
            Some(label) => format!("{class} {label} ({:.2})", scores[class]),
            None => format!("{class} ({:.2})", scores[class]),
        });
        let picture = if index > 0 { format!(" index={index}") } else { String::new() };
        let text = format!(
            "seq={}{picture} copies={} top: {}",
            header.seq,
            row["copies"],
            named.collect::<Vec<_>>().join(", ")
        );
        context.report(row, text)
    }
}

/// The preprocessing that a model's input asks for.
fn preprocess_for(port: &Port, settings: &InferSettings) -> Result<Preprocess> {
    use Dimension::Fixed;
    let (layout, channels, height, width) = match port.shape.as_slice() {
        [_, Fixed(channels @ (1 | 3)), height, width] | [Fixed(channels @ (1 | 3)), height, width] => {
            (Layout::Nchw, *channels, height, width)
        }
        [_, height, width, Fixed(channels @ (1 | 3))] | [height, width, Fixed(channels @ (1 | 3))] => {
            (Layout::Nhwc, *channels, height, width)
        }
        _ => bail!("the model takes {port}, which is no picture of 1 or 3 channels; send it tensors"),
    };
    let Size(width, height) = match (settings.size, width, height) {
        (Some(size), ..) => size,
        (None, Fixed(width), Fixed(height)) => Size((*width).try_into()?, (*height).try_into()?),
        _ => bail!("the model takes {port}; choose a size, such as 640x640"),
    };
    ensure!(
        matches!(port.dtype, DType::F32 | DType::F16 | DType::U8),
        "the model takes {port}; send it tensors"
    );
    let usual = if port.dtype == DType::U8 {
        Preprocess::new(width, height)
    } else {
        Preprocess::imagenet(width, height)
    };
    Ok(Preprocess {
        layout,
        dtype: port.dtype,
        fit: settings.fit.unwrap_or(usual.fit),
        channels: settings.channels.unwrap_or(if channels == 1 { Channels::Mono } else { Channels::Rgb }),
        mean: settings.mean.unwrap_or(usual.mean),
        std: settings.std.unwrap_or(usual.std),
        ..usual
    })
}

/// An output's elements, in one row for each picture of the batch. From a GPU, that waits for the model.
fn scores(output: &mut Loan<Tensor>) -> Result<Vec<Vec<f32>>> {
    fn widen<E: Element>(bytes: &[u8], widen: fn(E) -> f32) -> Vec<f32> {
        bytes
            .chunks_exact(size_of::<E>())
            .map(|element| widen(bytemuck::pod_read_unaligned(element)))
            .collect()
    }
    let mut bytes = vec![0; output.len()];
    match output.location() {
        Location::Host => bytes.copy_from_slice(output.bytes_mut()?),
        Location::Cuda(_) => output.device_mut()?.read_into(&mut bytes)?,
    }
    let values = match output.dtype() {
        DType::F32 => widen(&bytes, |value| value),
        DType::F16 => widen(&bytes, half::f16::to_f32),
        DType::Bf16 => widen(&bytes, half::bf16::to_f32),
        DType::F64 => widen(&bytes, |value: f64| value as f32),
        DType::U8 => widen::<u8>(&bytes, f32::from),
        DType::I8 => widen::<i8>(&bytes, f32::from),
        other => bail!("the first output holds {other}, and not scores; publish it, and set top to 0"),
    };
    let rows = if let [batch, _, ..] = output.shape() { *batch } else { 1 };
    let len = values.len() / rows.max(1);
    Ok((0..rows).map(|row| values[row * len..][..len].to_vec()).collect())
}
