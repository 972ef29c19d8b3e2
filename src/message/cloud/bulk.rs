//! Work on whole clouds: converting between layouts, and quantising.
//!
//! Points are taken a block at a time and a field at a time, so that each inner loop has one type and one stride.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::{Extent, PointCloud, PointField};
use crate::error::{Result, invalid};
use crate::message::{DType, Editor, View};

pub(super) const BLOCK: usize = 512;
/// Adding it rounds a float to an integer, which is then in the low bits.
pub(super) const ROUNDER: f64 = (3_u64 << 51) as f64;

type Block = [[f64; BLOCK]; 3];

impl PointCloud {
    /// Ranges of at most a block, within which each field has one stride.
    pub(super) fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (count, run) =
            (self.count(), if self.row_padding() > 0 { self.width() as usize } else { self.count() });
        let runs = (0..count).step_by(run.max(1));
        runs.flat_map(move |start| {
            (start..start + run).step_by(BLOCK).map(move |first| first..(start + run).min(first + BLOCK))
        })
    }
}

impl View<'_, PointCloud> {
    /// The coordinates of all points, whichever way they are stored.
    pub fn to_xyz(&self) -> Result<Vec<[f64; 3]>> {
        let (mut all, mut block) = (Vec::with_capacity(self.count()), [[0.0; BLOCK]; 3]);
        for points in self.blocks() {
            self.load(&points, &mut block)?;
            all.extend((0..points.len()).map(|index| [block[0][index], block[1][index], block[2][index]]));
        }
        Ok(all)
    }

    #[inline(always)]
    pub(super) fn load(&self, points: &Range<usize>, block: &mut Block) -> Result<()> {
        for (field, values) in self.schema.coordinates()?.into_iter().zip(block) {
            let ((start, stride), values) = (self.locate(field, points.start), &mut values[..points.len()]);
            let from = (&self.bytes()[start..], stride);
            match (field.dtype, self.grid_of(field)) {
                (_, Some((centre, step))) => {
                    read_all(values, from, |bytes| centre + f64::from(i16::from_le_bytes(bytes)) * step)
                }
                (DType::F32, _) => read_all(values, from, |bytes| f32::from_le_bytes(bytes).into()),
                (DType::F64, _) => read_all(values, from, f64::from_le_bytes),
                (other, _) => values
                    .iter_mut()
                    .zip(from.0.chunks(stride))
                    .for_each(|(value, bytes)| *value = other.read(bytes).to_f64()),
            }
        }
        Ok(())
    }
}

/// Reads one field of successive points. The payload may end with that field, so the last point can be a short one.
#[inline(always)]
fn read_all<const N: usize, V>(
    values: &mut [V],
    (from, stride): (&[u8], usize),
    convert: impl Fn([u8; N]) -> V,
) {
    let read = |bytes: &[u8]| convert(*bytes.first_chunk().expect("a field lies within its point"));
    let mut with = |stride| {
        values.iter_mut().zip(from.chunks_exact(stride)).for_each(|(value, bytes)| *value = read(bytes))
    };
    // The usual strides become vector loads.
    match stride {
        12 => with(12),
        16 => with(16),
        other => with(other),
    }
    if let Some((last, others)) = values.split_last_mut() {
        *last = read(&from[others.len() * stride..]);
    }
}

/// The indices of the points that lie within `extent`, among the first `count`. Returns how many those are.
#[inline(always)]
fn pick(extent: &Extent, [xs, ys, zs]: &Block, count: usize, picked: &mut [u16; BLOCK]) -> usize {
    /// The places of each byte's set bits.
    static SET_BITS: [[u16; 8]; 256] = {
        let (mut all, mut index) = ([[0; 8]; 256], 0_usize);
        while index < 256 * 8 {
            let (byte, bit) = (index / 8, index % 8);
            // A bit that is not set is overwritten by the next one that is.
            all[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u16;
            index += 1;
        }
        all
    };
    /// Multiplying by it brings the lowest bits of eight bytes together in the highest one.
    const GATHERER: u64 = 0x0102_0408_1020_4080;
    let (mut inside, mut kept) = ([0_u8; BLOCK], 0);
    for (((inside, &x), &y), &z) in inside[..count].iter_mut().zip(xs).zip(ys).zip(zs) {
        *inside = extent.contains([x, y, z]).into();
    }
    for (first, eight) in (0..).step_by(8).zip(inside.as_chunks().0) {
        let bits = u64::from_le_bytes(*eight).wrapping_mul(GATHERER) >> 56;
        picked[kept..kept + 8].copy_from_slice(&SET_BITS[bits as usize].map(|bit| first + bit));
        kept += bits.count_ones() as usize;
    }
    kept
}

/// The `int16` that stands for a coordinate, in the low bits.
#[inline(always)]
fn quantizer((centre, step): (f64, f64)) -> impl Fn(f64) -> u64 {
    let scale = step.recip();
    move |value| ((value - centre) * scale + ROUNDER).to_bits() & 0xffff
}

/// Writes the first `len` bytes of the picked values into successive points, of which the last can again be short.
#[inline(always)]
fn write_all<const N: usize>(
    values: &[[u8; N]; BLOCK],
    len: usize,
    picked: &[u16],
    (to, stride): (&mut [u8], usize),
) {
    let Some((last, picked)) = picked.split_last() else { return };
    let write = |(&index, bytes): (&u16, &mut [u8])| {
        bytes[..len].copy_from_slice(&values[usize::from(index) % BLOCK][..len])
    };
    write((last, &mut to[picked.len() * stride..]));
    picked.iter().zip(to.chunks_exact_mut(stride)).for_each(write);
}

#[inline(always)]
fn convert_all<const N: usize>(values: &[f64; BLOCK], convert: impl Fn(f64) -> [u8; N]) -> [[u8; N]; BLOCK] {
    let mut converted = [[0; N]; BLOCK];
    converted.iter_mut().zip(values).for_each(|(bytes, &value)| *bytes = convert(value));
    converted
}

/// Copies one field of the picked ones among `count` points.
#[inline(always)]
fn gather<const N: usize>(count: usize, picked: &[u16], from: (&[u8], usize), to: (&mut [u8], usize)) {
    let mut values = [[0; N]; BLOCK];
    read_all(&mut values[..count], from, |bytes| bytes);
    write_all(&values, N, picked, to);
}

impl Editor<'_, PointCloud> {
    /// Adds the points of another cloud, in this one's layout and quantisation. That leaves it unorganised, unless it
    /// was empty and has taken every point.
    ///
    /// Fields are matched by name, and but for x, y and z they need the same type. Those that `source` lacks are 0.
    /// Points outside a quantised cloud's extent are dropped and counted. If the rest do not fit, none is added.
    pub fn extend(&mut self, source: &View<'_, PointCloud>) -> Result<()> {
        dispatch!(Level::new(), _simd => self.extend_vectorised(source))
    }

    #[inline(always)]
    fn extend_vectorised(&mut self, source: &View<'_, PointCloud>) -> Result<()> {
        let (ours, mut cloud, mut dropped) = (self.schema, self.grown(0)?, source.dropped() as usize);
        let converts = |field: &PointField, theirs: &PointField| {
            ours.axis(field).is_some()
                && (theirs.dtype != field.dtype || cloud.bounds().or(source.bounds()).is_some())
        };
        let mut pairs = Vec::new();
        for (index, field) in ours.fields().iter().enumerate() {
            // Drivers name every gap `_`, so the same place goes before the same name.
            let same = source.schema.fields().get(index).filter(|theirs| theirs.name == field.name);
            let Some(theirs) = same.or_else(|| source.schema.field(&field.name).ok()) else { continue };
            if !converts(field, theirs) && (theirs.dtype, theirs.size()) != (field.dtype, field.size()) {
                return Err(invalid!(
                    "{:?} is {} x {} there, but {} x {} here",
                    field.name,
                    theirs.dtype,
                    theirs.count,
                    field.dtype,
                    field.count
                ));
            }
            pairs.push((field, theirs, converts(field, theirs)));
        }
        let has_gaps =
            ours.overlaps() || pairs.iter().map(|(field, ..)| field.size()).sum::<usize>() < ours.step();
        let (needs_xyz, bounds) =
            (cloud.bounds().is_some() || pairs.iter().any(|pair| pair.2), cloud.bounds());
        // Quantised coordinates that lie side by side are written as one field.
        let trio = bounds.zip(ours.coordinates().ok()).filter(|(_, [x, y, z])| {
            !cloud.is_in_columns() && !ours.overlaps() && [y.offset, z.offset] == [x.offset + 2, x.offset + 4]
        });
        pairs.retain(|(field, ..)| trio.is_none() || ours.axis(field).is_none());
        let (mut block, mut picked) =
            ([[0.0; BLOCK]; 3], std::array::from_fn::<_, BLOCK, _>(|index| index as u16));

        for points in source.blocks() {
            let mut kept = points.len();
            if needs_xyz {
                source.load(&points, &mut block)?;
            }
            if let Some(extent) = bounds {
                kept = pick(&extent, &block, points.len(), &mut picked);
                dropped += points.len() - kept;
            }
            let (first, picked) = (cloud.count(), &picked[..kept]);
            cloud = cloud.grown(kept)?;
            if has_gaps {
                self.zero(first..first + kept);
            }
            if let Some((extent, [x, ..])) = trio.filter(|_| kept > 0) {
                let ([of_x, of_y, of_z], [xs, ys, zs]) =
                    ([0, 1, 2].map(|axis| quantizer(extent.grid(axis))), &block);
                let mut joined = [[0; 8]; BLOCK];
                for (((bytes, &x), &y), &z) in joined.iter_mut().zip(xs).zip(ys).zip(zs) {
                    *bytes = (of_x(x) | of_y(y) << 16 | of_z(z) << 32).to_le_bytes();
                }
                let (start, stride) = cloud.locate(x, first);
                write_all(&joined, 6, picked, (&mut self.room[start..], stride));
            }
            for &(field, theirs, converts) in pairs.iter().filter(|_| kept > 0) {
                if let Some(axis) = ours.axis(field).filter(|_| converts) {
                    self.store_block(field, first, picked, &block[axis])?;
                    continue;
                }
                let ((from, from_stride), (to, to_stride)) =
                    (source.locate(theirs, points.start), cloud.locate(field, first));
                let (from, to) = ((&source.bytes()[from..], from_stride), (&mut self.room[to..], to_stride));
                match field.size() {
                    1 => gather::<1>(points.len(), picked, from, to),
                    2 => gather::<2>(points.len(), picked, from, to),
                    4 => gather::<4>(points.len(), picked, from, to),
                    8 => gather::<8>(points.len(), picked, from, to),
                    size => picked.iter().zip(to.0.chunks_mut(to_stride)).for_each(|(&index, target)| {
                        target[..size].copy_from_slice(&from.0[usize::from(index) * from_stride..][..size]);
                    }),
                }
            }
        }
        if self.count() == 0 && cloud.count() == source.count() {
            (cloud.shape.width, cloud.shape.height) = (source.width(), source.height());
        }
        let dense = bounds.is_some() || (source.is_dense() && (self.count() == 0 || self.is_dense()));
        let dropped = self.dropped().saturating_add(dropped.try_into().unwrap_or(u32::MAX));
        self.set_message(cloud.with_dropped(dropped).with_dense(dense))
    }

    #[inline(always)]
    pub(super) fn store_block(
        &mut self,
        field: &PointField,
        first: usize,
        picked: &[u16],
        values: &[f64; BLOCK],
    ) -> Result<()> {
        let ((start, stride), grid) = (self.locate(field, first), self.grid_of(field));
        let (dtype, to) = (field.dtype, (&mut self.room[start..], stride));
        match (dtype, grid.map(quantizer)) {
            (_, Some(stored)) => {
                write_all(&convert_all(values, |value| (stored(value) as u16).to_le_bytes()), 2, picked, to);
            }
            (DType::F32, _) => {
                write_all(&convert_all(values, |value| (value as f32).to_le_bytes()), 4, picked, to)
            }
            (other, _) => {
                let mut pairs = picked.iter().zip(to.0.chunks_mut(stride));
                return pairs
                    .try_for_each(|(&index, bytes)| other.write(values[usize::from(index)].into(), bytes));
            }
        }
        Ok(())
    }
}
