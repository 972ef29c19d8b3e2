//! Drawing frames that can be checked, and checking them, on the CPU or with cuda/pattern.cu.
//!
//! This is also how an application uses cudarc with zerolane.

use std::sync::Arc;

use anyhow::Result;
use zerolane::cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use zerolane::cudarc::nvrtc::Ptx;
use zerolane::{Loan, Location, Message, Sample, Stream};

pub const PTX: &str = include_str!("../../../cuda/pattern.ptx");
const BLOCK: usize = 16;

/// A picture. Frame number n is that picture, rolled by n blocks of 16 bytes.
pub struct Pattern {
    picture: Vec<u8>,
    gpu: Option<OnGpu>,
    wrong_on_host: u64,
}

struct OnGpu {
    stream: Arc<CudaStream>,
    picture: CudaSlice<u8>,
    wrong: CudaSlice<u32>,
    draw: CudaFunction,
    check: CudaFunction,
    delay: CudaFunction,
}

/// A new cudarc stream on that GPU. Unlike cudarc's own calls, this does not panic without a driver.
pub fn gpu_stream(ordinal: usize) -> Result<Arc<CudaStream>> {
    Stream::new(ordinal)?;
    let context = CudaContext::new(ordinal)?;
    // SAFETY: each of our cudarc buffers is used on one stream only.
    unsafe { context.disable_event_tracking() };
    Ok(context.new_stream()?)
}

impl Pattern {
    /// With a stream, the picture is uploaded once, and kernels do the work.
    pub fn new(picture: Vec<u8>, stream: Option<Arc<CudaStream>>) -> Result<Self> {
        let gpu = stream.map(|stream| -> Result<_> {
            let module = stream.context().load_module(Ptx::from_src(PTX))?;
            let (draw, check) =
                (module.load_function("pattern_draw")?, module.load_function("pattern_check")?);
            let (picture, wrong) = (stream.clone_htod(&picture)?, stream.clone_htod(&[0_u32])?);
            stream.synchronize()?;
            Ok(OnGpu { stream, picture, wrong, draw, check, delay: module.load_function("pattern_delay")? })
        });
        Ok(Self { gpu: gpu.transpose()?, picture, wrong_on_host: 0 })
    }

    /// Bytes in which no two blocks are alike.
    pub fn noise(len: usize) -> Vec<u8> {
        let words = (1..).flat_map(|index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
        words.take(len).collect()
    }

    pub fn stream(&self) -> Option<Arc<CudaStream>> {
        self.gpu.as_ref().map(|gpu| gpu.stream.clone())
    }

    /// Draws frame `number` into a loan of the picture's length. On a GPU, that is only queued.
    pub fn draw<T: Message>(&self, loan: &mut Loan<T>, number: u64) -> Result<()> {
        anyhow::ensure!(loan.len() == self.picture.len(), "the loan is not the size of the picture");
        if loan.location() != Location::Host {
            // SAFETY: the loan is as long as the picture.
            return unsafe { self.draw_at(loan.device_mut()?.ptr(), number) };
        }
        let mut rest = loan.bytes_mut()?;
        for part in self.parts(number) {
            rest.split_off_mut(..part.len()).expect("the parts add up to the picture").copy_from_slice(part);
        }
        Ok(())
    }

    /// Checks that a sample is frame `number`. On a GPU, that is only queued; see [`wrong`](Self::wrong).
    pub fn check<T: Message>(&mut self, sample: &Sample<T>, number: u64) -> Result<()> {
        let right = match &self.gpu {
            _ if sample.len() != self.picture.len() => false,
            // SAFETY: the sample is as long as the picture.
            Some(gpu) => return unsafe { self.check_at(sample.device(&gpu.stream)?.ptr(), number) },
            None => {
                let mut rest = sample.bytes()?;
                self.parts(number).into_iter().all(|part| rest.split_off(..part.len()) == Some(part))
            }
        };
        self.wrong_on_host += u64::from(!right);
        Ok(())
    }

    /// Queues a kernel that takes this long. On the host it does nothing.
    pub fn delay(&self, time: std::time::Duration) -> Result<()> {
        if let Some(gpu) = &self.gpu {
            let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
            // SAFETY: that is its one parameter, and it touches no memory.
            unsafe { gpu.stream.launch_builder(&gpu.delay).arg(&(time.as_nanos() as u64)).launch(one) }?;
        }
        Ok(())
    }

    /// Waits for the queued checks, and returns how many differences all checks so far have found.
    pub fn wrong(&self) -> Result<u64> {
        let Some(gpu) = &self.gpu else { return Ok(self.wrong_on_host) };
        let count = gpu.stream.clone_dtoh(&gpu.wrong)?;
        gpu.stream.synchronize()?;
        Ok(self.wrong_on_host + u64::from(count[0]))
    }

    /// # Safety
    ///
    /// `frame` must be a device pointer, aligned to 16, to as many bytes as the picture has.
    pub unsafe fn draw_at(&self, frame: u64, number: u64) -> Result<()> {
        let (gpu, len, shift, launch) = self.launch(number)?;
        let mut kernel = gpu.stream.launch_builder(&gpu.draw);
        // SAFETY: these are the kernel's parameters, and the caller vouches for `frame`.
        unsafe { kernel.arg(&frame).arg(&gpu.picture).arg(&len).arg(&shift).launch(launch) }?;
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`draw_at`](Self::draw_at).
    pub unsafe fn check_at(&self, frame: u64, number: u64) -> Result<()> {
        let (gpu, len, shift, launch) = self.launch(number)?;
        let mut kernel = gpu.stream.launch_builder(&gpu.check);
        // SAFETY: as in `draw_at`.
        unsafe { kernel.arg(&frame).arg(&gpu.picture).arg(&len).arg(&shift).arg(&gpu.wrong).launch(launch) }?;
        Ok(())
    }

    fn launch(&self, number: u64) -> Result<(&OnGpu, u64, u64, LaunchConfig)> {
        let gpu = self.gpu.as_ref().ok_or_else(|| anyhow::anyhow!("this pattern has no GPU"))?;
        let blocks = (self.picture.len() / BLOCK).div_ceil(256).clamp(1, 2048) as u32;
        let launch = LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
        Ok((gpu, self.picture.len() as u64, self.shift(number) as u64, launch))
    }

    fn shift(&self, number: u64) -> usize {
        (number as usize).checked_rem(self.picture.len() / BLOCK).unwrap_or(0)
    }

    /// The pieces of the picture in the order that frame `number` has them.
    fn parts(&self, number: u64) -> [&[u8]; 3] {
        let (blocks, tail) = self.picture.split_at(self.picture.len() / BLOCK * BLOCK);
        let (before, after) = blocks.split_at(self.shift(number) * BLOCK);
        [after, before, tail]
    }
}
