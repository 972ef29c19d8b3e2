//! Finding and loading ONNX Runtime.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, Once, OnceLock};

use ort::environment::Environment;
use ort::ep::{CUDA, ExecutionProvider, TensorRT};

use super::failed;
use crate::error::{Error, Result};
use crate::message::named_enum;
use crate::os::lock;

const INSTALL: &str = "run `pip install onnxruntime` (`onnxruntime-gpu` for CUDA and TensorRT), \
                       or set ORT_DYLIB_PATH to a libonnxruntime.so of version 1.17 or later";

/// Prints the wheel's folder without importing it, and without looking in the current folder.
const FIND_WHEEL: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as u, os; \
                          sys.stdout.buffer.write(os.fsencode(u.find_spec('onnxruntime').submodule_search_locations[0]))";

named_enum! {
    /// What runs a model.
    pub enum Provider: "provider" {
        Cpu = "cpu",
        Cuda = "cuda",
        /// With CUDA for the operators that TensorRT lacks.
        TensorRt = "tensorrt",
    }
}

/// The ONNX Runtime library of this process.
pub struct Runtime {
    pub(super) environment: Environment,
    path: PathBuf,
}

impl Runtime {
    /// Loads it on the first call: `ORT_DYLIB_PATH` if that is set, or else the `onnxruntime` wheel of the
    /// `python3` on `PATH`, or else the system's `libonnxruntime.so`.
    pub fn get() -> Result<&'static Self> {
        static RUNTIME: OnceLock<Runtime> = OnceLock::new();
        static LOADING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = lock(&LOADING);
        if let Some(runtime) = RUNTIME.get() {
            return Ok(runtime);
        }
        let chosen = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty());
        let found = chosen.and_then(|path| std::path::absolute(path).ok()).or_else(in_wheel);
        let (builder, path) = match found {
            Some(path) => match ort::init_from(&path) {
                Ok(builder) => (builder, path),
                Err(cause) => {
                    return Err(Error::Model(format!("ONNX Runtime cannot be used: {cause}; {INSTALL}")));
                }
            },
            None => ["libonnxruntime.so.1", "libonnxruntime.so"]
                .into_iter()
                .find_map(|name| Some((ort::init_from(name).ok()?, name.into())))
                .ok_or_else(|| Error::Model(format!("ONNX Runtime was not found; {INSTALL}")))?,
        };
        let environment = builder.with_name("zerolane").with_telemetry(false).build();
        let environment = environment.map_err(failed("start ONNX Runtime"))?;
        Ok(RUNTIME.get_or_init(|| Self { environment, path }))
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it was built with that provider, which may still fail to start.
    pub fn has(&self, provider: Provider) -> bool {
        match provider {
            Provider::Cpu => true,
            Provider::Cuda => CUDA::is_available().unwrap_or(false),
            Provider::TensorRt => TensorRT::is_available().unwrap_or(false),
        }
    }

    /// Loads the CUDA, cuDNN and TensorRT wheels that lie beside ONNX Runtime's, where the loader does not look.
    pub(super) fn load_nvidia_wheels(&self) {
        /// Each needs only those before it.
        const LIBRARIES: [&str; 11] = [
            "cudart",
            "nvJitLink",
            "cublasLt",
            "cublas",
            "nvrtc",
            "curand",
            "cufft",
            "cudnn",
            "nvinfer",
            "nvinfer_plugin",
            "nvonnxparser",
        ];
        static ONCE: Once = Once::new();
        let Some(site) = self.path.ancestors().nth(3).filter(|site| site.join("onnxruntime").is_dir()) else {
            return;
        };
        ONCE.call_once(|| {
            let folders = entries(&site.join("nvidia")).map(|package| package.join("lib"));
            let files: Vec<_> =
                folders.chain([site.join("tensorrt_libs")]).flat_map(|folder| entries(&folder)).collect();
            for file in LIBRARIES.iter().flat_map(|name| files.iter().filter(|file| is_library(file, name))) {
                if let Err(cause) = ort::util::preload_dylib(file) {
                    tracing::debug!("{file:?} was not loaded: {cause}");
                }
            }
        });
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_library(file: &Path, name: &str) -> bool {
    file.file_name()
        .is_some_and(|file| file.as_encoded_bytes().starts_with(format!("lib{name}.so").as_bytes()))
}

fn in_wheel() -> Option<PathBuf> {
    let answer = Command::new("python3").args(["-c", FIND_WHEEL]).stdin(Stdio::null()).output().ok()?;
    let package = PathBuf::from(OsString::from_vec(answer.status.success().then_some(answer.stdout)?));
    entries(&package.join("capi")).find(|file| is_library(file, "onnxruntime"))
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Runtime({:?})", self.path)
    }
}
