//! Modules and launches. A kernel is found by name, and runs as the host build of its own source.

use std::ffi::{CStr, c_char};
use std::time::Duration;

use crate::context::{Context, current};
use crate::memory::reach;
use crate::stream::Stream;
use crate::*;

unsafe extern "C" {
    fn pattern_draw(frame: *mut u8, picture: *const u8, len: u64, shift: u64);
    fn pattern_check(frame: *const u8, picture: *const u8, len: u64, shift: u64, wrong: *mut u8);
    fn preprocess_with(frame: *const u8, target: *mut u8, job: *const u64);
    safe static preprocess_job_size: usize;
}

#[unsafe(no_mangle)]
extern "C" fn half_bits(value: f32) -> u16 {
    half::f16::from_f32(value).to_bits()
}

pub struct Kernel {
    name: &'static CStr,
    /// Each is 8 bytes long.
    arguments: usize,
    /// The size of a struct that follows them.
    then: fn() -> usize,
    run: fn(&'static Context, &[u64]) -> Status,
}

static KERNELS: [Kernel; 4] = [
    Kernel {
        name: c"preprocess",
        arguments: 2,
        then: || preprocess_job_size,
        run: |context, arguments| {
            let (frame, target) =
                (reach(context, arguments[0], 1, false)?, reach(context, arguments[1], 1, true)?);
            // SAFETY: the launch's caller has promised that the job stays within both allocations.
            unsafe { preprocess_with(frame.start, target.start, arguments[2..].as_ptr()) };
            Ok(())
        },
    },
    Kernel {
        name: c"pattern_draw",
        arguments: 4,
        then: || 0,
        run: |context, arguments| {
            let &[frame, picture, len, shift] = arguments else { unreachable!() };
            let (frame, picture) = (reach(context, frame, len, true)?, reach(context, picture, len, false)?);
            // SAFETY: the kernel touches `len` bytes of each, which `reach` has checked.
            unsafe { pattern_draw(frame.start, picture.start, len, shift) };
            Ok(())
        },
    },
    Kernel {
        name: c"pattern_check",
        arguments: 5,
        then: || 0,
        run: |context, arguments| {
            let &[frame, picture, len, shift, wrong] = arguments else { unreachable!() };
            let (frame, picture) = (reach(context, frame, len, false)?, reach(context, picture, len, false)?);
            let wrong = reach(context, wrong, 4, true)?;
            // SAFETY: the kernel touches the bytes that `reach` has checked.
            unsafe { pattern_check(frame.start, picture.start, len, shift, wrong.start) };
            Ok(())
        },
    },
    Kernel {
        name: c"pattern_delay",
        arguments: 1,
        then: || 0,
        run: |_, arguments| {
            std::thread::sleep(Duration::from_nanos(arguments[0]));
            Ok(())
        },
    },
];

api! {
    fn cuModuleLoadData(module: *mut *mut String, image: *const c_char) {
        current()?;
        *module = Box::into_raw(Box::new(CStr::from_ptr(image).to_string_lossy().into_owned()));
    }
    fn cuModuleUnload(module: *mut String) { drop(Box::from_raw(module)); }
    fn cuModuleGetFunction(function: *mut &'static Kernel, module: *const String, name: *const c_char) {
        let name = CStr::from_ptr(name);
        require((*module).contains(&format!(".entry {}(", name.to_string_lossy())), NOT_FOUND)?;
        function.write(KERNELS.iter().find(|kernel| kernel.name == name).ok_or(NOT_FOUND)?);
    }
    fn cuLaunchKernel(
        kernel: &'static Kernel, grid_x: u32, _grid_y: u32, _grid_z: u32, block_x: u32, _block_y: u32, _block_z: u32,
        _shared: u32, stream: usize, arguments: *const *const u64, _extra: usize
    ) {
        require(grid_x > 0 && (1..=1024).contains(&block_x), INVALID_VALUE)?;
        let stream = Stream::find(stream)?;
        let fields = (0..(kernel.then)() / 8).map(|word| (*arguments.add(kernel.arguments)).add(word));
        let words = (0..kernel.arguments).map(|index| *arguments.add(index)).chain(fields);
        let arguments: Vec<_> = words.map(|word| word.read_unaligned()).collect();
        let context = stream.context;
        stream.submit(move || (kernel.run)(context, &arguments))?;
    }
}
