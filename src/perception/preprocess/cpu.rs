//! Preprocessing on the CPU, in the widest vectors that it has.
//!
//! Only the pixels that the target needs are read. Which bytes of a row those are is the same for every row, so
//! it is worked out once, as a list of byte shuffles that put each pixel's three channels into one 32-bit lane.
//! That one mechanism serves every format and scale.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::job::Job;

pub(super) fn run(job: &Job, frame: &[u8], target: &mut [u8]) {
    dispatch!(Level::new(), simd => convert(simd, job, frame, target));
}

/// Picks bytes out of one vector's worth of a row.
struct Shuffle<S: Simd> {
    /// For the left pixels and the right ones.
    picks: [S::u8s; 2],
    /// From the start of that channel's row.
    start: u32,
    channel: u32,
}

/// One vector's worth of the target's row.
struct Block<S: Simd> {
    weights: S::f32s,
    /// How many shuffles make it.
    shuffles: usize,
    /// Whether the right pixels have any weight.
    blends: bool,
}

struct Sampler<'a, S: Simd> {
    simd: S,
    job: &'a Job,
    frame: &'a [u8],
    blocks: Vec<Block<S>>,
    shuffles: Vec<Shuffle<S>>,
    /// From each channel's first byte to that of the lowest channel whose rows it shares.
    lead: [usize; 3],
}

/// A row of the frame, as RGB at the target's width.
struct Row<S: Simd> {
    number: Option<u32>,
    pixels: Vec<[S::f32s; 3]>,
}

#[inline(always)]
fn affine<S: Simd>(weights: &[f32; 4], [a, b, c]: [S::f32s; 3], simd: S) -> S::f32s {
    a.mul_add(weights[0], b.mul_add(weights[1], c.mul_add(weights[2], S::f32s::splat(simd, weights[3]))))
}

#[inline(always)]
fn between<S: Simd>(first: [S::f32s; 3], second: [S::f32s; 3], weight: S::f32s) -> [S::f32s; 3] {
    [
        (second[0] - first[0]).mul_add(weight, first[0]),
        (second[1] - first[1]).mul_add(weight, first[1]),
        (second[2] - first[2]).mul_add(weight, first[2]),
    ]
}

impl<'a, S: Simd> Sampler<'a, S> {
    #[inline(always)]
    fn new(simd: S, job: &'a Job, frame: &'a [u8]) -> Self {
        // Interleaved channels are read together, as part of the lowest of them.
        let leaders = job.source.map(|own| {
            let together = |other: &usize| {
                let other = job.source[*other];
                (other.pitch, other.y_shift) == (own.pitch, own.y_shift)
                    && other.offset.abs_diff(own.offset) < 8
            };
            (0..3).filter(together).min_by_key(|&other| job.source[other].offset).unwrap_or(0)
        });
        let lead =
            std::array::from_fn(|channel| job.source[channel].offset - job.source[leaders[channel]].offset);
        let count = (job.x.to_count as usize).div_ceil(S::f32s::LEN);
        let (blocks, shuffles) = (Vec::with_capacity(count), Vec::with_capacity(4 * count));
        let mut sampler = Self { simd, job, frame, blocks, shuffles, lead };
        for first in (0..job.x.to_count).step_by(S::f32s::LEN) {
            let (mut weights, mut columns) = (S::f32s::splat(simd, 0.0), [S::u32s::splat(simd, 0); 2]);
            for lane in 0..S::f32s::LEN {
                ([columns[0][lane], columns[1][lane]], weights[lane]) =
                    job.x.taps((first + lane as u32).min(job.x.to_count - 1));
            }
            let blends = weights.reduce_max() > 0.0;
            let shuffles = sampler.add_shuffles([columns[0], columns[usize::from(blends)]], leaders);
            sampler.blocks.push(Block { weights, shuffles, blends });
        }
        sampler
    }

    /// Returns how many shuffles it takes to fetch those left and right columns, which ascend. A pair is
    /// 13 bytes long at most, so it fits any vector.
    #[inline(always)]
    fn add_shuffles(&mut self, columns: [S::u32s; 2], leaders: [usize; 3]) -> usize {
        /// Out of range, so the shuffle gives 0.
        const NOTHING: u8 = 0xff;
        let before = self.shuffles.len();
        for leader in (0..3).filter(|leader| leaders.contains(leader)) {
            let mut current: Option<Shuffle<S>> = None;
            for lane in 0..S::u32s::LEN {
                let byte = |side: usize, channel: usize| {
                    let from = self.job.source[channel];
                    (columns[side][lane] >> from.x_shift) as usize * from.step as usize + self.lead[channel]
                };
                let channels = (0..3).filter(|&channel| leaders[channel] == leader);
                let (low, high) = channels.clone().fold((usize::MAX, 0), |(low, high), channel| {
                    (low.min(byte(0, channel)), high.max(byte(1, channel)))
                });
                self.shuffles.extend(current.take_if(|shuffle| high >= shuffle.start as usize + S::u8s::LEN));
                let picks = [S::u8s::splat(self.simd, NOTHING); 2];
                let shuffle =
                    current.get_or_insert(Shuffle { picks, start: low as u32, channel: leader as u32 });
                for channel in channels {
                    for (side, picks) in shuffle.picks.iter_mut().enumerate() {
                        picks[4 * lane + channel] = (byte(side, channel) - shuffle.start as usize) as u8;
                    }
                }
            }
            self.shuffles.extend(current);
        }
        self.shuffles.len() - before
    }

    /// The left pixels, and with 2 `SIDES` the right ones.
    #[inline(always)]
    fn fetch<const SIDES: usize>(&self, shuffles: &[Shuffle<S>], rows: &[&[u8]; 4]) -> [S::u8s; SIDES] {
        let mut sides = [S::u8s::splat(self.simd, 0); SIDES];
        for shuffle in shuffles {
            let (row, start) = (rows[shuffle.channel as usize % 4], shuffle.start as usize);
            let window = match row.get(start..start + S::u8s::LEN) {
                Some(window) => S::u8s::from_slice(self.simd, window),
                None => S::u8s::from_slice(self.simd, &padded(&row[start..])[..S::u8s::LEN]),
            };
            for (bytes, picks) in sides.iter_mut().zip(shuffle.picks) {
                *bytes |= window.swizzle_dyn_precise(picks);
            }
        }
        sides
    }

    #[inline(always)]
    fn to_rgb(&self, bytes: S::u8s) -> [S::f32s; 3] {
        let lanes: S::i32s = bytes.bitcast();
        let values = [(lanes & 0xff).to_float(), ((lanes >> 8) & 0xff).to_float(), (lanes >> 16).to_float()];
        if self.job.is_yuv == 0 {
            return values;
        }
        let [red, green, blue] = &self.job.to_rgb;
        [
            affine(red, values, self.simd).max(0.0).min(255.0),
            affine(green, values, self.simd).max(0.0).min(255.0),
            affine(blue, values, self.simd).max(0.0).min(255.0),
        ]
    }

    #[inline(always)]
    fn sample(&self, number: u32, row: &mut Row<S>) {
        if row.number.replace(number) == Some(number) {
            return;
        }
        let [a, b, c] = self
            .job
            .source
            .map(|from| &self.frame[from.offset + (number >> from.y_shift) as usize * from.pitch..]);
        // A fourth spares the check of an index.
        let rows = [a, b, c, &[]];
        let mut shuffles = self.shuffles.as_slice();
        for (block, pixels) in self.blocks.iter().zip(&mut row.pixels) {
            let own;
            (own, shuffles) = shuffles.split_at(block.shuffles);
            *pixels = if block.blends {
                let [left, right] = self.fetch(own, &rows);
                between::<S>(self.to_rgb(left), self.to_rgb(right), block.weights)
            } else {
                self.to_rgb(self.fetch::<1>(own, &rows)[0])
            };
        }
    }
}

/// The end of the payload, as long as the widest vector.
#[cold]
fn padded(rest: &[u8]) -> [u8; 64] {
    let mut window = [0; 64];
    window[..rest.len()].copy_from_slice(rest);
    window
}

#[inline(always)]
fn convert<S: Simd>(simd: S, job: &Job, frame: &[u8], target: &mut [u8]) {
    let sampler = Sampler::new(simd, job, frame);
    let (width, left, channels) = (job.x.size as usize, job.x.to as usize, job.channels as usize);
    let pixels = vec![[S::f32s::splat(simd, 0.0); 3]; sampler.blocks.len()];
    let (mut upper, mut lower) =
        (Row::<S> { number: None, pixels: pixels.clone() }, Row { number: None, pixels });
    let is_direct = (job.element_size, job.pixel_stride) == (4, 1);
    // For any other target, each row is made here first, and then interleaved and narrowed.
    let mut staged = vec![0.0; if is_direct { 0 } else { 2 * channels * width }];

    for y in 0..job.y.size {
        let line = y.checked_sub(job.y.to).filter(|&line| line < job.y.to_count);
        let mut weight = 0.0;
        if let Some(line) = line {
            let taps;
            (taps, weight) = job.y.taps(line);
            if lower.number == Some(taps[0]) {
                std::mem::swap(&mut upper, &mut lower);
            }
            sampler.sample(taps[0], &mut upper);
            if weight > 0.0 {
                sampler.sample(taps[1], &mut lower);
            }
        }
        let (floats, start, stride) = match is_direct {
            true => (bytemuck::cast_slice_mut(target), y as usize * width, job.channel_stride as usize),
            false => (staged.as_mut_slice(), 0, width),
        };
        let right = if line.is_some() { left + job.x.to_count as usize } else { left };
        for channel in 0..channels {
            let row = &mut floats[start + channel * stride..][..width];
            row[..left].fill(job.pad[channel]);
            row[right..].fill(job.pad[channel]);
        }
        let (weight, mix) = (S::f32s::splat(simd, weight), job.mix);
        for ((x, upper), lower) in (left..right).step_by(S::f32s::LEN).zip(&upper.pixels).zip(&lower.pixels) {
            let rgb = between::<S>(*upper, *lower, weight);
            for (channel, mix) in mix.iter().enumerate().take(channels) {
                let (values, row) = (affine(mix, rgb, simd), &mut floats[start + channel * stride + x..]);
                match right - x {
                    rest if rest < S::f32s::LEN => row[..rest].copy_from_slice(&values.as_slice()[..rest]),
                    _ => values.store_slice(&mut row[..S::f32s::LEN]),
                }
            }
        }
        if !is_direct {
            store(job, y as usize, &mut staged, target);
        }
    }
}

/// Writes row `y` from the planar floats in the first half of `staged`.
#[inline(always)]
fn store(job: &Job, y: usize, staged: &mut [f32], target: &mut [u8]) {
    let width = job.x.size as usize;
    let (planar, interleaved) = staged.split_at_mut(staged.len() / 2);
    if job.pixel_stride == 1 {
        for (channel, row) in planar.chunks_exact(width).enumerate() {
            narrow(job, row, channel * job.channel_stride as usize + y * width, target);
        }
        return;
    }
    let (first, second, third) = (&planar[..width], &planar[width..2 * width], &planar[2 * width..]);
    for (((pixel, a), b), c) in interleaved.as_chunks_mut().0.iter_mut().zip(first).zip(second).zip(third) {
        *pixel = [*a, *b, *c];
    }
    narrow(job, interleaved, 3 * y * width, target);
}

#[inline(always)]
fn narrow(job: &Job, floats: &[f32], start: usize, target: &mut [u8]) {
    /// Adding it rounds a float, ties to even, and leaves the result in the low bits.
    const ROUNDER: f32 = (1 << 23) as f32;
    let size = job.element_size as usize;
    let target = &mut target[start * size..][..floats.len() * size];
    match size {
        4 => target.copy_from_slice(bytemuck::cast_slice(floats)),
        2 => bytemuck::cast_slice_mut::<u8, f16>(target).convert_from_f32_slice(floats),
        _ => {
            for (byte, value) in target.iter_mut().zip(floats) {
                let (value, even) = (value.max(0.0), value.max(0.0) + ROUNDER);
                // Ties go up, as in the kernel.
                *byte = (even.to_bits() + u32::from(value - (even - ROUNDER) == 0.5)) as u8;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CameraFrame, Container, PixelFormat, Preprocess};

    /// Other processors have the baseline's 16 bytes, where windows end in other places.
    #[test]
    fn the_narrowest_vectors_give_what_the_widest_do() {
        let (mut random, mut compared) = (fastrand::Rng::with_seed(5), 0);
        for &format in PixelFormat::ALL.iter().cycle().take(20 * PixelFormat::ALL.len()) {
            let frame = CameraFrame::new(random.u32(1..300), random.u32(1..9), format);
            let settings = Preprocess::new(random.u32(1..100), 3);
            let pixels: Vec<_> = (0..frame.payload_len().unwrap()).map(|_| random.u8(..)).collect();
            let Ok((job, _)) = Job::new(&settings, &frame, pixels.len()) else { continue };
            let [narrow, wide] = [Level::baseline(), Level::new()].map(|level| {
                let mut target = vec![f32::NAN; 9 * settings.width as usize];
                dispatch!(level, simd => convert(simd, &job, &pixels, bytemuck::cast_slice_mut(&mut target)));
                target
            });
            assert!(narrow.iter().zip(wide).all(|(a, b)| (a - b).abs() < 1e-4), "{frame} {settings:?}");
            compared += 1;
        }
        assert_eq!(compared, 20 * 21);
    }
}
