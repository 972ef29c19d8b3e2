//! A stand-in for ONNX Runtime's GPU providers: the real library, which `FAKE_ORT_LIBRARY` names, with a few of its
//! entry points replaced. Point `ORT_DYLIB_PATH` at this file.
//!
//! A run waits for the user's stream and for nothing else, and then computes on the CPU, in the fake's device
//! memory. It refuses host tensors, which a real provider would copy.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{LazyLock, Mutex};

use ort_sys::*;

use crate::context::machine;
use crate::memory::host_alias;
use crate::stream::Stream;

struct Real(&'static OrtApiBase, &'static OrtApi);

static REAL: LazyLock<Real> = LazyLock::new(|| {
    let path = CString::new(std::env::var("FAKE_ORT_LIBRARY").unwrap()).unwrap();
    // SAFETY: the library is ONNX Runtime, whose tables live as long as it does, and it is never closed.
    unsafe {
        let symbol = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"OrtGetApiBase".as_ptr());
        let base = &*std::mem::transmute::<*mut c_void, extern "C" fn() -> *const OrtApiBase>(symbol)();
        Real(base, &*(base.GetApi)(ORT_API_VERSION))
    }
});

/// By address: each session's stream, or 0; and for memory infos and tensors, 1 if they are on the device.
static NOTES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The stream of the session that is being configured.
    static STREAM: Cell<usize> = const { Cell::new(0) };
}

fn note<T>(object: *const T, value: usize) {
    NOTES.lock().unwrap().insert(object as usize, value);
}

fn noted<T>(object: *const T) -> usize {
    NOTES.lock().unwrap().get(&(object as usize)).copied().unwrap_or(0)
}

const OK: OrtStatusPtr = OrtStatusPtr(std::ptr::null_mut());

fn failure(text: &CStr) -> OrtStatusPtr {
    // SAFETY: it copies the string.
    unsafe { (REAL.1.CreateStatus)(OrtErrorCode::ORT_FAIL, text.as_ptr()) }
}

/// As in onnxruntime_c_api.h, callers pass valid pointers.
macro_rules! replacements {
    ($(fn $name:ident$(<$generic:ident>)?($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        unsafe extern "system" fn $name$(<$generic>)?($($argument: $type),*) $(-> $result)? {
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            // SAFETY: the bodies use only the caller's pointers, and pass them on as they came.
            unsafe { $body }
        }
    )*};
}

replacements! {
    fn create_options<T>(out: *mut *mut T) -> OrtStatusPtr { *out = std::ptr::dangling_mut(); OK }
    fn release_options<T>(_options: *mut T) {}
    fn update_options<T>(_options: *mut T, keys: *const *const c_char, values: *const *const c_char, count: usize) -> OrtStatusPtr {
        let stream = (0..count).find(|&index| CStr::from_ptr(*keys.add(index)) == c"user_compute_stream");
        STREAM.set(stream.map_or(0, |index| CStr::from_ptr(*values.add(index)).to_str().unwrap().parse().unwrap()));
        OK
    }
    fn append<T>(_session: *mut OrtSessionOptions, _options: *const T) -> OrtStatusPtr {
        if std::env::var_os("FAKE_ORT_LACKS_CUDNN").is_some() { failure(c"libcudnn.so.9: cannot open shared object file") } else { OK }
    }
    fn providers(out: *mut *mut *mut c_char, count: *mut c_int) -> OrtStatusPtr {
        let names = [c"TensorrtExecutionProvider", c"CUDAExecutionProvider", c"CPUExecutionProvider"];
        (*out, *count) = (Box::leak(Box::new(names.map(|name| name.as_ptr().cast_mut()))).as_mut_ptr(), 3);
        OK
    }
    fn release_providers(_names: *mut *mut c_char, _count: c_int) -> OrtStatusPtr { OK }
    fn create_session(env: *const OrtEnv, path: *const c_char, options: *const OrtSessionOptions, out: *mut *mut OrtSession) -> OrtStatusPtr {
        let status = (REAL.1.CreateSession)(env, path, options, out);
        note(*out, STREAM.take());
        status
    }
    fn create_memory_info(name: *const c_char, kind: OrtAllocatorType, _id: c_int, memory: OrtMemType, out: *mut *mut OrtMemoryInfo) -> OrtStatusPtr {
        let status = (REAL.1.CreateMemoryInfo)(c"Cpu".as_ptr(), kind, 0, memory, out);
        note(*out, usize::from(CStr::from_ptr(name) == c"Cuda"));
        status
    }
    fn create_tensor(
        info: *const OrtMemoryInfo, data: *mut c_void, len: usize, shape: *const i64, rank: usize,
        dtype: ONNXTensorElementDataType, out: *mut *mut OrtValue
    ) -> OrtStatusPtr {
        let Some(data) = (if noted(info) == 1 { host_alias(data as u64, len) } else { Some(data) }) else {
            return failure(c"that is not device memory");
        };
        let status = (REAL.1.CreateTensorWithDataAsOrtValue)(info, data, len, shape, rank, dtype, out);
        note(*out, noted(info));
        status
    }
    fn run(
        session: *mut OrtSession, options: *const OrtRunOptions, input_names: *const *const c_char, inputs: *const *const OrtValue,
        input_count: usize, output_names: *const *const c_char, output_count: usize, outputs: *mut *mut OrtValue
    ) -> OrtStatusPtr {
        if noted(session) != 0 {
            let given = (0..input_count).map(|index| *inputs.add(index)).chain((0..output_count).map(|index| (*outputs.add(index)).cast_const()));
            if given.filter(|value| !value.is_null()).any(|value| noted(value) == 0) {
                return failure(c"a host tensor would be copied");
            }
            let streams = machine().unwrap().contexts.iter().flat_map(|context| context.all_streams());
            let mut streams = streams.filter(|stream: &std::sync::Arc<Stream>| std::sync::Arc::as_ptr(stream) as usize == noted(session));
            if streams.next().is_none_or(|stream| stream.synchronize().is_err()) {
                return failure(c"the user's stream is not valid");
            }
        }
        (REAL.1.Run)(session, options, input_names, inputs, input_count, output_names, output_count, outputs)
    }
    fn get_api(_version: u32) -> *const OrtApi {
        Box::leak(Box::new(OrtApi {
            CreateCUDAProviderOptions: create_options,
            UpdateCUDAProviderOptions: update_options,
            ReleaseCUDAProviderOptions: release_options,
            SessionOptionsAppendExecutionProvider_CUDA_V2: append,
            CreateTensorRTProviderOptions: create_options,
            UpdateTensorRTProviderOptions: update_options,
            ReleaseTensorRTProviderOptions: release_options,
            SessionOptionsAppendExecutionProvider_TensorRT_V2: append,
            GetAvailableProviders: providers,
            ReleaseAvailableProviders: release_providers,
            CreateSession: create_session,
            CreateMemoryInfo: create_memory_info,
            CreateTensorWithDataAsOrtValue: create_tensor,
            Run: run,
            ..std::ptr::read(REAL.1)
        }))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn OrtGetApiBase() -> *const OrtApiBase {
    Box::leak(Box::new(OrtApiBase { GetApi: get_api, GetVersionString: REAL.0.GetVersionString }))
}
