//! Work on whole clouds: converting between layouts, quantising, and downsampling.
//!
//! Points are taken a block at a time and a field at a time, so that each inner loop has one type and one stride.

use std::collections::HashMap;
use std::ops::Range;

use super::{PointCloud, PointField};
use crate::error::{Result, invalid};
use crate::message::{DType, Editor, View};

const BLOCK: usize = 512;
/// Adding it rounds a float to an integer, which is then in the low bits.
const ROUNDER: f64 = (3_u64 << 51) as f64;

type Block = [[f64; BLOCK]; 3];

impl PointCloud {
    /// Ranges of at most a block, within which each field has one stride.
    fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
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

    fn load(&self, points: &Range<usize>, block: &mut Block) -> Result<()> {
        for (field, values) in self.schema.coordinates()?.into_iter().zip(block) {
            let ((start, stride), values) = (self.locate(field, points.start), &mut values[..points.len()]);
            let stored = values.iter_mut().zip(self.bytes()[start..].chunks(stride));
            let read =
                |dtype: DType| move |(value, bytes): (&mut f64, &[u8])| *value = dtype.read(bytes).to_f64();
            match (field.dtype, self.grid_of(field)) {
                (_, Some((centre, step))) => stored.for_each(|(value, bytes)| {
                    *value = centre + f64::from(i16::from_le_bytes([bytes[0], bytes[1]])) * step
                }),
                (DType::F32, _) => stored.for_each(|(value, bytes)| {
                    *value = bytemuck::pod_read_unaligned::<f32>(&bytes[..4]).into()
                }),
                (DType::F64, _) => {
                    stored.for_each(|(value, bytes)| *value = bytemuck::pod_read_unaligned(&bytes[..8]))
                }
                (other, _) => stored.for_each(read(other)),
            }
        }
        Ok(())
    }
}

/// Copies one field of the picked points. A constant `size` makes each copy one move.
#[inline(always)]
fn gather(
    size: usize,
    picked: &[u16],
    (from, from_stride): (&[u8], usize),
    (to, to_stride): (&mut [u8], usize),
) {
    for (&index, target) in picked.iter().zip(to.chunks_mut(to_stride)) {
        target[..size].copy_from_slice(&from[usize::from(index) * from_stride..][..size]);
    }
}

/// What is known of one voxel.
struct Voxel {
    first: u32,
    count: u32,
    sum: [f64; 3],
}

impl Editor<'_, PointCloud> {
    /// Adds the points of another cloud, in this one's layout and quantisation. That leaves it unorganised, unless it
    /// was empty and has taken every point.
    ///
    /// Fields are matched by name, and but for x, y and z they need the same type. Those that `source` lacks are 0.
    /// Points outside a quantised cloud's extent are dropped and counted. If the rest do not fit, none is added.
    pub fn extend(&mut self, source: &View<'_, PointCloud>) -> Result<()> {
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
        let (mut block, mut picked) =
            ([[0.0; BLOCK]; 3], std::array::from_fn::<_, BLOCK, _>(|index| index as u16));

        for points in source.blocks() {
            let mut kept = points.len();
            if needs_xyz {
                source.load(&points, &mut block)?;
            }
            if let Some(extent) = bounds {
                kept = 0;
                let [xs, ys, zs] = &block;
                for (index, ((&x, &y), &z)) in xs.iter().zip(ys).zip(zs).enumerate().take(points.len()) {
                    picked[kept % BLOCK] = index as u16;
                    kept += usize::from(extent.contains([x, y, z]));
                }
                dropped += points.len() - kept;
            }
            let (first, picked) = (cloud.count(), &picked[..kept]);
            cloud = cloud.grown(kept)?;
            if has_gaps {
                self.zero(first..first + kept);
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
                    1 => gather(1, picked, from, to),
                    2 => gather(2, picked, from, to),
                    4 => gather(4, picked, from, to),
                    8 => gather(8, picked, from, to),
                    size => gather(size, picked, from, to),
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

    fn store_block(
        &mut self,
        field: &PointField,
        first: usize,
        picked: &[u16],
        values: &[f64; BLOCK],
    ) -> Result<()> {
        let ((start, stride), grid) = (self.locate(field, first), self.grid_of(field));
        let mut pairs = picked
            .iter()
            .map(|&index| values[usize::from(index) % BLOCK])
            .zip(self.room[start..].chunks_mut(stride));
        match (field.dtype, grid.map(|(centre, step)| (centre, step.recip()))) {
            (_, Some((centre, scale))) => pairs.for_each(|(value, bytes)| {
                bytes[..2]
                    .copy_from_slice(&(((value - centre) * scale + ROUNDER).to_bits() as u16).to_le_bytes())
            }),
            (DType::F32, _) => {
                pairs.for_each(|(value, bytes)| bytes[..4].copy_from_slice(&(value as f32).to_le_bytes()))
            }
            (other, _) => return pairs.try_for_each(|(value, bytes)| other.write(value.into(), bytes)),
        }
        Ok(())
    }

    /// Leaves one point for each cube of side `voxel` that has any: at their centroid, with the other fields of the
    /// first of them. Points that are not finite go, and the cloud becomes unorganised.
    pub fn downsample(&mut self, voxel: f64) -> Result<()> {
        if !(voxel.is_normal() && voxel > 0.0) {
            return Err(invalid!("a voxel's side has to be above 0, not {voxel}"));
        }
        let (before, coordinates, voxels) = (**self, self.schema.coordinates()?, self.read().voxels(voxel)?);
        let (after, step) = (before.unorganized(voxels.len() as u32).with_dense(true), before.schema.step());
        // Voxels are in the order of their first points, so no point is overwritten before it has been moved.
        let moves = || {
            voxels
                .iter()
                .map(|voxel| voxel.first as usize)
                .enumerate()
                .skip_while(|(to, from)| to == from && before.row_padding() == 0)
        };
        if before.is_in_columns() {
            for field in before.schema.fields() {
                for (to, from) in moves() {
                    let from = before.locate(field, from).0;
                    self.room.copy_within(from..from + field.size(), after.locate(field, to).0);
                }
            }
        } else {
            moves().for_each(|(to, from)| {
                self.room.copy_within(before.record(from)..before.record(from) + step, to * step)
            });
        }
        self.set_message(after)?;
        let (all, mut centres) = (std::array::from_fn::<_, BLOCK, _>(|index| index as u16), [0.0; BLOCK]);
        for (number, voxels) in voxels.chunks(BLOCK).enumerate() {
            for (axis, field) in coordinates.into_iter().enumerate() {
                let whole = !field.dtype.is_float() && after.bounds().is_none();
                for (centre, voxel) in centres.iter_mut().zip(voxels) {
                    let mean = voxel.sum[axis] / f64::from(voxel.count);
                    *centre = if whole { mean.round() } else { mean };
                }
                self.store_block(field, number * BLOCK, &all[..voxels.len()], &centres)?;
            }
        }
        Ok(())
    }
}

impl View<'_, PointCloud> {
    fn voxels(&self, side: f64) -> Result<Vec<Voxel>> {
        let mut numbers = HashMap::with_hasher(foldhash::fast::RandomState::default());
        let (mut voxels, mut block) = (Vec::<Voxel>::new(), [[0.0; BLOCK]; 3]);
        let mut found = Vec::with_capacity(BLOCK);
        for points in self.blocks() {
            self.load(&points, &mut block)?;
            let point = |index: usize| [block[0][index], block[1][index], block[2][index]];
            // Looking up and adding up are apart, so that the cache misses of each overlap.
            for index in 0..points.len() {
                let cell = point(index).map(|value| value / side);
                if !cell.iter().all(|cell| cell.abs() < f64::from(i32::MAX)) {
                    if point(index).iter().all(|value| value.is_finite()) {
                        return Err(invalid!(
                            "the point {:?} is more than 2^31 voxels of {side} from the origin",
                            point(index)
                        ));
                    }
                    continue;
                }
                let [x, y, z] =
                    cell.map(|cell| (cell as i32 - i32::from(cell < f64::from(cell as i32))) as u32);
                let number = *numbers.entry((x, y, z)).or_insert_with(|| {
                    voxels.push(Voxel { first: (points.start + index) as u32, count: 0, sum: [0.0; 3] });
                    voxels.len() as u32 - 1
                });
                found.push((index, number));
            }
            for (index, number) in found.drain(..) {
                let voxel = &mut voxels[number as usize];
                voxel.count += 1;
                voxel.sum.iter_mut().zip(point(index)).for_each(|(sum, value)| *sum += value);
            }
        }
        Ok(voxels)
    }
}
