//! Profiles, devices and primary contexts.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crate::stream::Stream;
use crate::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Discrete,
    /// JetPack 6: an `ipc` export succeeds, and its open fails.
    Orin,
    /// No `ipc`, `vmm`, read-only registration, stream writes or context events.
    JetPack5,
}

pub struct Machine {
    pub profile: Profile,
    pub delay: Duration,
    pid: u32,
    pub contexts: Vec<Context>,
}

pub struct Context {
    /// The GPU's number on the machine, whatever this process calls it.
    pub gpu: u8,
    pub ordinal: i32,
    fault: AtomicU32,
    pub streams: Mutex<Vec<Arc<Stream>>>,
    pub legacy: OnceLock<Arc<Stream>>,
}

static MACHINE: OnceLock<Machine> = OnceLock::new();

thread_local! {
    static CURRENT: RefCell<Vec<&'static Context>> = const { RefCell::new(Vec::new()) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

impl Machine {
    fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok();
        let profile = match variable("FAKE_CUDA_PROFILE").as_deref() {
            None | Some("discrete") => Profile::Discrete,
            Some("orin") => Profile::Orin,
            Some("jetpack5") => Profile::JetPack5,
            Some(other) => panic!("unknown FAKE_CUDA_PROFILE {other:?}"),
        };
        let installed = if profile == Profile::Discrete { 2 } else { 1 };
        let visible = variable("CUDA_VISIBLE_DEVICES").unwrap_or("0,1".into());
        let gpus = visible.split(',').map_while(|gpu| gpu.parse().ok().filter(|&gpu| gpu < installed));
        let context = |(gpu, ordinal)| Context {
            gpu,
            ordinal,
            fault: AtomicU32::new(0),
            streams: Mutex::default(),
            legacy: OnceLock::new(),
        };
        let delay =
            Duration::from_micros(variable("FAKE_CUDA_DELAY_US").map_or(0, |text| text.parse().unwrap()));
        Self { profile, delay, pid: std::process::id(), contexts: gpus.zip(0..).map(context).collect() }
    }
}

pub fn machine() -> Status<&'static Machine> {
    MACHINE.get().ok_or(NOT_INITIALIZED)
}

fn device(ordinal: i32) -> Status<&'static Context> {
    machine()?.contexts.get(ordinal as usize).ok_or(INVALID_DEVICE)
}

pub fn current() -> Status<&'static Context> {
    let context =
        CURRENT.try_with(|stack| stack.borrow().last().copied()).ok().flatten().ok_or(INVALID_CONTEXT)?;
    context.healthy().map(|()| context)
}

/// The current context, for a call that a capture in the default mode forbids to all threads.
pub fn current_outside_capture() -> Status<&'static Context> {
    const RELAXED: u32 = 2;
    let context = current()?;
    if CAPTURE_MODE.get() != RELAXED {
        context.break_captures()?;
    }
    Ok(context)
}

impl Context {
    pub fn healthy(&self) -> Status {
        match self.fault.load(Ordering::SeqCst) {
            0 => Ok(()),
            fault => Err(fault),
        }
    }

    pub fn fail(&self, fault: u32) {
        self.fault.store(fault, Ordering::SeqCst);
    }

    pub fn all_streams(&self) -> Vec<Arc<Stream>> {
        self.streams.lock().unwrap().clone()
    }

    pub fn break_captures(&self) -> Status {
        let broken = self.streams.lock().unwrap().iter().filter(|stream| stream.invalidate_capture()).count();
        require(broken == 0, CAPTURE_UNSUPPORTED)
    }

    pub fn drain(&self) -> Status {
        let marks: Vec<_> = self.all_streams().iter().map(Stream::mark).collect();
        marks.iter().for_each(|mark| mark.wait());
        self.healthy()
    }
}

fn error_name(code: u32) -> Status<&'static CStr> {
    Ok(match code {
        INVALID_VALUE => c"CUDA_ERROR_INVALID_VALUE",
        OUT_OF_MEMORY => c"CUDA_ERROR_OUT_OF_MEMORY",
        NOT_INITIALIZED => c"CUDA_ERROR_NOT_INITIALIZED",
        NO_DEVICE => c"CUDA_ERROR_NO_DEVICE",
        INVALID_CONTEXT => c"CUDA_ERROR_INVALID_CONTEXT",
        INVALID_HANDLE => c"CUDA_ERROR_INVALID_HANDLE",
        ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        NOT_SUPPORTED => c"CUDA_ERROR_NOT_SUPPORTED",
        CAPTURE_UNSUPPORTED => c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        CAPTURE_INVALIDATED => c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        _ => return Err(INVALID_VALUE),
    })
}

api! {
    fn cuInit(_flags: u32) {
        let machine = MACHINE.get_or_init(Machine::from_environment);
        require(machine.pid == std::process::id(), NOT_INITIALIZED)?;
        require(!machine.contexts.is_empty(), NO_DEVICE)?;
    }
    fn cuGetErrorName(code: u32, name: *mut *const c_char) { *name = error_name(code)?.as_ptr(); }
    fn cuGetErrorString(code: u32, name: *mut *const c_char) { *name = error_name(code)?.as_ptr(); }
    fn cuDriverGetVersion(version: *mut i32) {
        *version = if machine()?.profile == Profile::JetPack5 { 11_040 } else { 12_060 };
    }
    fn cuDeviceTotalMem_v2(bytes: *mut usize, ordinal: i32) { *bytes = device(ordinal).map(|_| crate::memory::CAPACITY)?; }
    fn cuDeviceGetCount(count: *mut i32) { *count = machine()?.contexts.len() as i32; }
    fn cuDeviceGet(found: *mut i32, ordinal: i32) { *found = device(ordinal)?.ordinal; }
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], ordinal: i32) { *uuid = [0xA0 + device(ordinal)?.gpu; 16]; }
    fn cuDeviceGetName(name: *mut c_char, len: i32, ordinal: i32) {
        let text = c"fake GPU";
        require(device(ordinal).is_ok() && len as usize > text.count_bytes(), INVALID_VALUE)?;
        name.copy_from(text.as_ptr(), text.count_bytes() + 1);
    }
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, ordinal: i32) {
        device(ordinal)?;
        *value = match attribute {
            18 => machine()?.profile != Profile::Discrete,
            113 => machine()?.profile != Profile::JetPack5,
            _ => false,
        }
        .into();
    }
    fn cuDevicePrimaryCtxRetain(context: *mut &'static Context, ordinal: i32) { context.write(device(ordinal)?); }
    fn cuDevicePrimaryCtxRelease_v2(ordinal: i32) { device(ordinal)?; }
    fn cuCtxGetCurrent(context: *mut Option<&'static Context>) {
        context.write(CURRENT.try_with(|stack| stack.borrow().last().copied()).ok().flatten());
    }
    fn cuCtxSetCurrent(context: Option<&'static Context>) {
        let replace = |stack: &RefCell<Vec<_>>| {
            stack.borrow_mut().pop();
            stack.borrow_mut().extend(context);
        };
        CURRENT.try_with(replace).or(Err(INVALID_CONTEXT))?;
    }
    fn cuCtxPushCurrent_v2(context: &'static Context) {
        CURRENT.try_with(|stack| stack.borrow_mut().push(context)).or(Err(INVALID_CONTEXT))?;
    }
    fn cuCtxPopCurrent_v2(context: *mut &'static Context) {
        context.write(CURRENT.with_borrow_mut(Vec::pop).ok_or(INVALID_CONTEXT)?);
    }
    fn cuCtxSynchronize() {
        current()?.break_captures()?;
        current()?.drain()?;
    }
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode); }
}
