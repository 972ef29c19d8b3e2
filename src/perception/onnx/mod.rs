//! Running ONNX models on samples' own memory, with the outputs written into loans.

#![allow(unsafe_code)]

mod port;
mod runtime;

use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use ort::AsPointer;
use ort::ep::{CUDA, ExecutionProviderDispatch, TensorRT};
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{OutputSelector, RunOptions, Session, SessionInputValue};
use ort::value::{DynTensorValueType, DynValue};

pub use self::port::{Dimension, Port};
pub use self::runtime::{Provider, Runtime};
use crate::cuda::{Location, Placement, Stream};
use crate::endpoint::{Loan, Sample};
use crate::error::{Error, Result, invalid};
use crate::message::{AnyMessage, Container, Header, Tensor, Text};

fn failed<E: std::fmt::Display>(action: &str) -> impl Fn(E) -> Error {
    move |cause| {
        Error::Model(format!(
            "cannot {action}: {}",
            cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
        ))
    }
}

/// How a [`Model`] is run.
#[derive(Clone, Debug, Default)]
pub struct ModelOptions {
    /// Unless set, CUDA with a stream and the CPU without.
    pub provider: Option<Provider>,
    /// Threads for operators on the CPU; one for each core unless set.
    pub threads: Option<usize>,
    /// Lets TensorRT compute in 16-bit floats.
    pub fp16: bool,
    /// A folder in which TensorRT keeps its engines, which take minutes to build.
    pub cache: Option<PathBuf>,
}

/// A tensor for [`Model::run`], made from a `&Sample<Tensor>` or from a `&mut Loan<Tensor>` that has been written.
#[derive(Debug)]
pub struct Input<'a>(Source<'a>);

#[derive(Debug)]
enum Source<'a> {
    Sample(&'a Sample<Tensor>),
    Any(&'a Sample<AnyMessage>, &'a Tensor),
    Loan(&'a mut Loan<Tensor>),
}

impl<'a> From<&'a Sample<Tensor>> for Input<'a> {
    fn from(sample: &'a Sample<Tensor>) -> Self {
        Self(Source::Sample(sample))
    }
}

impl<'a> From<&'a mut Loan<Tensor>> for Input<'a> {
    fn from(loan: &'a mut Loan<Tensor>) -> Self {
        Self(Source::Loan(loan))
    }
}

impl<'a> TryFrom<&'a Sample<AnyMessage>> for Input<'a> {
    type Error = Error;

    fn try_from(sample: &'a Sample<AnyMessage>) -> Result<Self> {
        match &**sample {
            AnyMessage::Tensor(tensor) => Ok(Self(Source::Any(sample, tensor))),
            _ => Err(invalid!("a model takes tensors, and not a {}", sample.message_type().name())),
        }
    }
}

impl Input<'_> {
    /// The tensor, where its payload starts for work on `stream` or on the CPU, and its header if it has one.
    fn open(&mut self, stream: Option<&Stream>) -> Result<(Tensor, u64, Option<Header>)> {
        fn start<T: crate::Message>(sample: &Sample<T>, stream: Option<&Stream>) -> Result<u64> {
            match stream {
                Some(stream) => Ok(sample.device(stream)?.ptr()),
                None => Ok(sample.bytes()?.as_ptr() as u64),
            }
        }
        Ok(match &mut self.0 {
            Source::Sample(sample) => (***sample, start(sample, stream)?, Some(*sample.header())),
            Source::Any(sample, tensor) => (**tensor, start(sample, stream)?, Some(*sample.header())),
            Source::Loan(loan) => (***loan, start_of_loan(loan, stream)?, None),
        })
    }
}

/// Where a loan's payload starts. On a GPU, `stream` is put behind the work on the stream that it was lent on.
fn start_of_loan(loan: &mut Loan<Tensor>, stream: Option<&Stream>) -> Result<u64> {
    let Some(stream) = stream else { return Ok(loan.bytes_mut()?.as_mut_ptr() as u64) };
    stream.follow(loan.device_mut()?.stream())?;
    Ok(loan.device_mut_on(stream)?.ptr())
}

/// An ONNX model that is ready to run on one stream, or on the CPU.
pub struct Model {
    session: Session,
    /// After the session, which uses it until it is dropped.
    stream: Option<Stream>,
    provider: Provider,
    memory: MemoryInfo<'static>,
    id: Text<64>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Model {
    /// Loads a model for the stream's GPU, or with `None` for the CPU.
    ///
    /// A provider that cannot start is an error. ONNX Runtime still runs single operators on the CPU where the
    /// provider lacks them.
    pub fn load(path: impl AsRef<Path>, stream: &impl Placement, options: &ModelOptions) -> Result<Self> {
        let (path, stream) = (path.as_ref(), stream.stream()?);
        let provider =
            options.provider.unwrap_or(if stream.is_some() { Provider::Cuda } else { Provider::Cpu });
        if (provider == Provider::Cpu) != stream.is_none() {
            let needs = if stream.is_some() { "no stream" } else { "a stream on a GPU" };
            return Err(invalid!("the {provider} provider takes {needs}"));
        }
        if provider != Provider::TensorRt && (options.fp16 || options.cache.is_some()) {
            return Err(invalid!("fp16 and cache are for the tensorrt provider, not for {provider}"));
        }
        std::fs::File::open(path).map_err(|cause| Error::os(format!("read the model {path:?}"), cause))?;
        let runtime = Runtime::get()?;
        if !runtime.has(provider) {
            return Err(Error::Model(format!(
                "{:?} has no {provider} provider; install onnxruntime-gpu in place of onnxruntime",
                runtime.path()
            )));
        }
        let (providers, memory) = match &stream {
            Some(stream) => on_gpu(runtime, provider, stream, options)?,
            None => (Vec::new(), MemoryInfo::default()),
        };
        let configure = || -> ort::Result<_> {
            // Spinning threads would take the cores of a pipeline's other stages.
            let builder = Session::builder(&runtime.environment)?.with_intra_op_spinning(false)?;
            Ok(builder
                .with_intra_threads(options.threads.unwrap_or(0))?
                .with_execution_providers(providers)?)
        };
        let session = (configure().map_err(failed(&format!("start the {provider} provider")))?)
            .commit_from_file(path)
            .map_err(failed(&format!("load {path:?} as an ONNX model")))?;
        let ports = |outlets: &[_]| outlets.iter().map(Port::new).collect::<Result<Vec<_>>>();
        let (inputs, outputs) = (ports(session.inputs())?, ports(session.outputs())?);
        let id = Text::start_of(&path.file_stem().unwrap_or_default().to_string_lossy());
        Ok(Self { session, stream, provider, memory, id, inputs, outputs })
    }

    /// What it takes, in the order of [`run`](Self::run).
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What it gives, in the order of [`run`](Self::run).
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What runs it.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// Runs the model on `inputs` where they lie, and returns its outputs as loans that are ready to publish.
    ///
    /// `lend` gets each output's number and tensor, and lends it on the model's stream. The loans carry the
    /// frame id and capture time of the first sample. On a GPU the work is only queued, and the inputs can be
    /// dropped at once. The streams that loans were lent on are ordered both before and after it. A host sample is uploaded for a GPU, and a device sample is refused on the CPU.
    ///
    /// An output whose shape does not follow from the inputs', such as a list of boxes, cannot be lent ahead. Then
    /// the run is waited for, and that output is copied into its loan, which its publisher counts.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item: Into<Input<'a>>>,
        mut lend: impl FnMut(usize, Tensor) -> Result<Loan<Tensor>>,
    ) -> Result<Vec<Loan<Tensor>>> {
        let mut inputs: Vec<Input<'a>> = inputs.into_iter().map(Into::into).collect();
        if inputs.len() != self.inputs.len() {
            let ports: Vec<_> = self.inputs.iter().map(Port::to_string).collect();
            return Err(invalid!(
                "the model takes {}, but was given {} tensors",
                ports.join(" and "),
                inputs.len()
            ));
        }
        let mut outcome = self.attempt(&mut inputs, &mut lend, true);
        // Exporters give one name to sizes that differ, such as the heights before and after scaling.
        if matches!(outcome, Err(Error::Model(_))) && self.outputs.iter().any(Port::has_names) {
            outcome = self.attempt(&mut inputs, &mut lend, false);
        }
        if let Some(stream) = &self.stream {
            let lent = inputs.iter_mut().filter_map(|input| match &mut input.0 {
                Source::Loan(loan) => Some(&mut **loan),
                _ => None,
            });
            for loan in
                lent.chain(outcome.iter_mut().flatten()).filter(|loan| loan.location() == stream.location())
            {
                loan.device_mut()?.stream().follow(stream)?;
            }
        }
        outcome
    }

    fn attempt(
        &mut self,
        inputs: &mut [Input<'_>],
        mut lend: impl FnMut(usize, Tensor) -> Result<Loan<Tensor>>,
        trusts_names: bool,
    ) -> Result<Vec<Loan<Tensor>>> {
        let (stream, id) = (self.stream.as_ref(), self.id);
        let (mut values, mut sizes, mut origin) = (Vec::new(), Vec::new(), None);
        for (port, input) in self.inputs.iter().zip(inputs) {
            let (tensor, start, header) = input.open(stream)?;
            port.admit(&tensor, &mut sizes)?;
            origin = origin.or(header);
            // SAFETY: the input is borrowed until the run has returned, and fenced behind the model's stream.
            // ONNX Runtime does not write to inputs.
            values.push(SessionInputValue::from(unsafe { wrap(&self.memory, &tensor, start) }?));
        }
        let mut lend = |index: usize, shape: &[usize]| {
            let Port { name, dtype, .. } = &self.outputs[index];
            let tensor = Tensor::new(shape, *dtype)?
                .with_name(Text::<64>::start_of(name).as_str())?
                .with_model_id(id.as_str())?;
            let mut loan = lend(index, tensor)?;
            if (loan.shape(), loan.dtype(), loan.is_dense(), loan.offset()) != (shape, *dtype, true, 0) {
                return Err(invalid!("output {name:?} needs a loan of {tensor:?}, not of {:?}", *loan));
            }
            origin.iter().for_each(|header| loan.inherit(header));
            Ok(loan)
        };

        let (mut loans, mut selector) = (Vec::new(), OutputSelector::default());
        for (index, port) in self.outputs.iter().enumerate() {
            let shape = port.resolve(&sizes).filter(|_| trusts_names || !port.has_names());
            let mut loan = shape.map(|shape| lend(index, &shape)).transpose()?;
            if let Some(loan) = &mut loan {
                let start = start_of_loan(loan, stream)?;
                // SAFETY: the loan is ours until the run has returned, and fenced behind the model's stream.
                selector = selector.preallocate(&port.name, unsafe { wrap(&self.memory, loan, start) }?);
            }
            loans.push(loan);
        }
        let mut options = RunOptions::new().map_err(failed("run the model"))?.with_outputs(selector);
        if loans.iter().all(Option::is_some) {
            options.disable_device_sync().map_err(failed("run the model"))?;
        }
        let results =
            self.session.run_with_options(values.as_slice(), &options).map_err(failed("run the model"))?;

        let finish = |(index, loan): (usize, Option<Loan<Tensor>>)| {
            loan.map_or_else(
                || copy_out(&results[self.outputs[index].name.as_str()], |shape| lend(index, shape)),
                Ok,
            )
        };
        let loans = loans.into_iter().enumerate().map(finish).collect::<Result<Vec<_>>>()?;
        if !trusts_names {
            self.outputs.iter_mut().zip(&loans).for_each(|(port, loan)| port.correct(loan.shape(), &sizes));
        }
        Ok(loans)
    }
}

fn on_gpu(
    runtime: &Runtime,
    provider: Provider,
    stream: &Stream,
    options: &ModelOptions,
) -> Result<(Vec<ExecutionProviderDispatch>, MemoryInfo<'static>)> {
    let (Location::Cuda(ordinal), true) = (stream.location(), stream.is_named()) else {
        return Err(invalid!(
            "a model needs a stream of its own, not the whole context or the per-thread stream"
        ));
    };
    runtime.load_nvidia_wheels();
    let (device, raw, mut providers) = (ordinal as i32, stream.as_raw().cast(), Vec::new());
    if provider == Provider::TensorRt {
        let mut tensorrt = TensorRT::default().with_device_id(device).with_fp16(options.fp16);
        if let Some(cache) = &options.cache {
            tensorrt = tensorrt.with_engine_cache(true).with_engine_cache_path(cache.display());
        }
        // SAFETY: the model keeps the stream for as long as its session.
        providers.push(unsafe { tensorrt.with_compute_stream(raw) }.build().error_on_failure());
    }
    // SAFETY: as above.
    providers.push(
        unsafe { CUDA::default().with_device_id(device).with_compute_stream(raw) }.build().error_on_failure(),
    );
    let memory = MemoryInfo::new(AllocationDevice::CUDA, device, AllocatorType::Device, MemoryType::Default);
    Ok((providers, memory.map_err(failed("describe GPU memory to ONNX Runtime"))?))
}

/// A value that points into a payload. `ort`'s own constructors need the element type at compile time.
///
/// # Safety
///
/// The dense `tensor`'s payload must lie at `start`, in that kind of memory, for as long as the value is used.
unsafe fn wrap(memory: &MemoryInfo<'_>, tensor: &Tensor, start: u64) -> Result<DynValue> {
    let (size, shape) = (tensor.dtype().size(), tensor.shape());
    let (first, len) = (start as usize + tensor.offset() * size, tensor.element_count() * size);
    let (dtype, mut value) = (port::element_type(tensor.dtype()).into(), std::ptr::null_mut());
    // SAFETY: the caller vouches for the memory. Sizes are below 2^40, so they read the same as `i64`.
    // The new value is ours to release, and frees nothing of the allocator that it is paired with.
    unsafe {
        let create = ort::api().CreateTensorWithDataAsOrtValue;
        let status =
            create(memory.ptr(), first as _, len, shape.as_ptr().cast(), shape.len(), dtype, &mut value);
        ort::Error::result_from_status(status).map_err(failed("hand a tensor to ONNX Runtime"))?;
        let value = NonNull::new(value).ok_or_else(|| Error::Model("ONNX Runtime made no tensor".into()))?;
        Ok(DynValue::from_ptr(value, Some(&Allocator::default())))
    }
}

/// Copies an output that ONNX Runtime has allocated into a new loan.
fn copy_out(value: &DynValue, lend: impl FnOnce(&[usize]) -> Result<Loan<Tensor>>) -> Result<Loan<Tensor>> {
    let value = value.view().downcast::<DynTensorValueType>().map_err(failed("read an output"))?;
    if !value.memory_info().is_cpu_accessible() {
        return Err(Error::Model("ONNX Runtime left an output of its own on the GPU".into()));
    }
    let mut loan = lend(&value.shape().iter().map(|&size| size as usize).collect::<Vec<_>>())?;
    let len = loan.payload_len()?;
    if len > 0 {
        // SAFETY: the value is dense, on the host, and of the loan's shape and type.
        loan.write(unsafe { std::slice::from_raw_parts(value.data_ptr().cast::<u8>(), len) })?;
    }
    Ok(loan)
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model({} on {})", self.id, self.provider)
    }
}
