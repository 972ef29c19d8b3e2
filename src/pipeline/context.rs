//! What a stage is, and what it gets from the pipeline around it.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Console, interrupt};
use crate::message::{named_enum, printable};
use crate::{Error, Loan, Matcher, Message, Publisher, Sample, Stream, Subscriber, Url};

/// A step of a pipeline. It runs on a thread of its own, in whichever process the file puts it.
pub trait Stage: Sized {
    /// The keys of its table in the file, but for those that every stage has.
    type Settings: DeserializeOwned + Send + 'static;

    /// Makes its endpoints, and loads what it needs. No stage runs before all have been made.
    fn new(settings: Self::Settings, context: &Context) -> Result<Self>;

    /// Does its work, and waits only through `context`, so that it can be stopped.
    fn run(self, context: &Context) -> Result<()>;
}

named_enum! {
    /// Where a stage puts what it makes.
    #[derive(Default)]
    pub enum Device: "device" {
        /// On the GPU if there is one.
        #[default]
        Auto = "auto",
        /// In shared memory.
        Cpu = "cpu",
        /// On the first GPU.
        Cuda = "cuda",
    }
}

impl Device {
    /// A new stream, or `None` for the CPU. `no_gpu` hears why `auto` has come to that.
    pub fn stream(self, no_gpu: impl FnOnce(String)) -> Result<Option<Stream>> {
        match self {
            Self::Cpu => Ok(None),
            Self::Auto => Ok(Stream::new(0).map_err(|error| no_gpu(format!("using the CPU ({error})"))).ok()),
            Self::Cuda => Stream::new(0)
                .map(Some)
                .map_err(|error| anyhow!("the device cuda cannot be used; try cpu ({error})")),
        }
    }
}

/// The keys that connect a stage.
#[derive(Clone, Debug, Default)]
pub struct Wiring {
    /// What it subscribes to.
    pub inputs: Vec<Url>,
    /// What it publishes on.
    pub outputs: Vec<Url>,
    /// Where it works.
    pub device: Device,
    /// How far the capture times of several inputs may differ.
    pub tolerance: Option<Duration>,
}

/// An error that one key of a stage's table is to blame for.
#[derive(Debug, thiserror::Error)]
#[error("{error:#}")]
pub(super) struct Mistake {
    pub key: &'static str,
    error: anyhow::Error,
}

pub(super) enum Said {
    Result(Value, String),
    Log(String),
}

/// A stage's connection to its pipeline.
pub struct Context {
    pub(super) wiring: Wiring,
    pub(super) folder: PathBuf,
    pub(super) say: Box<dyn Fn(Said) -> Result<()>>,
    /// Set once every stage that publishes on its inputs has ended.
    pub(super) upstream_ended: Arc<AtomicBool>,
    /// For each output that has not been lent on yet, how many stages read it.
    pub(super) readers: RefCell<Vec<(Url, usize)>>,
    /// Whether a reader that is behind is waited for beyond the URL's `timeout`.
    pub(super) patient: bool,
    pub(super) stream: OnceCell<Option<Stream>>,
}

/// All inputs of a stage, matched by capture time.
pub type Inputs<T> = Matcher<Vec<Subscriber<T>>>;

/// Runs one stage on the calling thread, with no file and no launcher.
#[doc(hidden)]
pub fn run_alone<S: Stage>(settings: S::Settings, wiring: Wiring, console: Console) -> Result<()> {
    let say = move |said| match said {
        Said::Result(json, text) => console.print(&json, || printable(&text)),
        Said::Log(text) => {
            eprintln!("{}", printable(&text));
            Ok(())
        }
    };
    let context = Context {
        wiring,
        folder: PathBuf::new(),
        say: Box::new(say),
        upstream_ended: Arc::default(),
        readers: RefCell::default(),
        patient: false,
        stream: OnceCell::new(),
    };
    S::new(settings, &context)?.run(&context)
}

impl Context {
    /// Has the launcher report `error` with the line of that key.
    pub fn blame(key: &'static str, error: impl Into<anyhow::Error>) -> anyhow::Error {
        Mistake { key, error: error.into() }.into()
    }

    /// The stage's `input`, `output`, `device` and `tolerance`.
    pub fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    /// A path as the file means it, which is from the file's folder.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// The stage's own stream, or `None` if its `device` is the CPU.
    pub fn stream(&self) -> Result<Option<&Stream>> {
        if let Some(stream) = self.stream.get() {
            return Ok(stream.as_ref());
        }
        let stream =
            self.wiring.device.stream(|why| self.log(why)).map_err(|error| Self::blame("device", error))?;
        Ok(self.stream.get_or_init(|| stream).as_ref())
    }

    /// Subscribes to the stage's inputs. Unless a URL says otherwise, payloads come to where the stage works.
    pub fn inputs<T: Message>(&self) -> Result<Inputs<T>> {
        let tolerance = match (self.wiring.inputs.len(), self.wiring.tolerance) {
            (0, _) => return Err(anyhow!("it needs an input, such as input = \"camera\"")),
            (1, _) => Duration::ZERO,
            (_, Some(tolerance)) => tolerance,
            (_, None) => {
                let needed =
                    "several inputs need a tolerance for their capture times, such as \"10ms\", or \"0s\"";
                return Err(Self::blame("input", anyhow!(needed)));
            }
        };
        let place = if self.stream()?.is_some() { "" } else { "device=cpu" };
        let subscribe = |url: &Url| Subscriber::new(Url::with_defaults(&url.to_string(), place)?);
        let subscribers = self.wiring.inputs.iter().map(subscribe).collect::<crate::Result<Vec<_>>>();
        Ok(Matcher::new(subscribers.map_err(|error| Self::blame("input", error))?, tolerance)?)
    }

    /// Starts publishing on each of the stage's outputs.
    pub fn outputs<T: Message>(&self) -> Result<Vec<Publisher<T>>> {
        self.wiring
            .outputs
            .iter()
            .map(|url| Publisher::new(url).map_err(|error| Self::blame("output", error)))
            .collect()
    }

    /// Starts publishing on the stage's one output.
    pub fn output<T: Message>(&self) -> Result<Publisher<T>> {
        match self.wiring.outputs.len() {
            1 => Ok(self.outputs()?.remove(0)),
            count => Err(Self::blame("output", anyhow!("it needs one output, not {count}"))),
        }
    }

    /// The next sample of each input, or `None` once the stages that feed them have ended and all is read.
    pub fn recv<T: Message>(&self, inputs: &mut Inputs<T>) -> Result<Option<Vec<Sample<T>>>> {
        let attempt = |slice| {
            let ended = self.upstream_ended.load(Ordering::SeqCst);
            match inputs.recv_timeout(slice) {
                Err(error) if error.is_timeout() && ended && inputs.is_drained()? => Ok(None),
                Err(error @ Error::Corrupt(_)) => {
                    self.log(error.to_string());
                    Err(Error::Timeout { what: String::new(), waited: slice })
                }
                received => received.map(Some),
            }
        };
        Ok(interrupt::retry(Duration::MAX, attempt)?)
    }

    /// Lends on the stage's device. The first loan waits for the stages that have this topic as an input.
    pub fn loan<T: Message>(&self, publisher: &Publisher<T>, message: T) -> crate::Result<Loan<T>> {
        let awaited = self.readers.borrow_mut().extract_if(.., |(url, _)| url == publisher.url()).next();
        self.wait_for_subscribers(publisher, awaited.map_or(0, |(_, count)| count))?;
        let stream = self.stream().map_err(|error| Error::NoGpu(error.to_string()))?;
        interrupt::retry(self.patience(publisher), |slice| publisher.loan_within(stream, message, slice))
    }

    /// Publishes. In a pipeline it waits for a reliable reader however long that takes.
    pub fn publish<T: Message>(&self, publisher: &Publisher<T>, loan: Loan<T>) -> crate::Result<()> {
        let mut unsent = Some(loan);
        interrupt::retry(self.patience(publisher), |slice| Loan::publish_within(&mut unsent, slice))?;
        publisher.take_peer_error().into_iter().for_each(|error| self.log(error.to_string()));
        Ok(())
    }

    /// Waits until `count` subscribers are connected.
    pub fn wait_for_subscribers<T: Message>(
        &self,
        publisher: &Publisher<T>,
        count: usize,
    ) -> crate::Result<()> {
        if count > 0 && publisher.stats()?.subscribers < count {
            self.log(format!("waiting for {count} subscribers of {}", publisher.url().topic()));
            interrupt::retry(Duration::MAX, |slice| publisher.wait_for_subscribers(count, slice))?;
        }
        Ok(())
    }

    /// Prints a result on standard output: `json` if the user has asked for that, and else `text`.
    pub fn report(&self, json: Value, text: String) -> Result<()> {
        (self.say)(Said::Result(json, text))
    }

    /// Prints a line on standard error.
    pub fn log(&self, text: impl Into<String>) {
        let _ = (self.say)(Said::Log(text.into()));
    }

    fn patience<T: Message>(&self, publisher: &Publisher<T>) -> Duration {
        if self.patient { Duration::MAX } else { publisher.url().timeout() }
    }
}
