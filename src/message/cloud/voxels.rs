//! Downsampling: sorting a cloud's points into cubes, and leaving one for each.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Level, dispatch};
use memmap2::{Advice, MmapMut};

use super::PointCloud;
use super::bulk::{BLOCK, ROUNDER};
use crate::error::{OsContext, Result, invalid};
use crate::message::{Editor, View};

/// A table has at least this many entries for each voxel.
const SPARSITY: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Voxel {
    cell: [u32; 3],
    count: u32,
    sum: [f64; 3],
}

/// Zeroed memory. Where it is large, page faults and TLB misses would take most of the time, so it asks for huge pages.
enum Zeroed {
    Small(Vec<u64>),
    Large(MmapMut),
}

impl Zeroed {
    fn new<T>(count: usize) -> Result<Self> {
        let len = (count * size_of::<T>()).next_multiple_of(8);
        if len < 2 << 20 {
            return Ok(Self::Small(vec![0; len / 8]));
        }
        let memory =
            MmapMut::map_anon(len.next_multiple_of(2 << 20)).or_cannot("make room for the voxels")?;
        // A kernel without them has small ones.
        let _ = memory.advise(Advice::HugePage);
        Ok(Self::Large(memory))
    }

    #[inline(always)]
    fn items<T: Pod>(&mut self, count: usize) -> &mut [T] {
        let bytes = match self {
            Self::Small(words) => bytemuck::cast_slice_mut(words),
            Self::Large(memory) => &mut memory[..],
        };
        bytemuck::cast_slice_mut(&mut bytes[..count * size_of::<T>()])
    }
}

/// The cubes that have points, in the order of their first ones.
struct Voxels {
    voxels: Zeroed,
    firsts: Zeroed,
    len: usize,
}

impl Voxels {
    /// Each voxel, and the number of its first point.
    fn slices(&mut self) -> (&[Voxel], &[u32]) {
        (self.voxels.items(self.len), self.firsts.items(self.len))
    }
}

/// An open hash table. A standard map would not let us fetch a block's entries ahead, and their cache misses are most of the work.
struct Table {
    /// 0, or a voxel's number plus one, with a tag in the bits above it. Tags spare most looks at the wrong voxel.
    entries: Zeroed,
    /// A power of two.
    len: usize,
    /// Random, so that no cloud can be made to collide.
    factors: [u64; 4],
    /// The bits of an entry that no number needs.
    tag_bits: u32,
}

/// Where the search for each cell of a block starts, and its tag.
struct Hashes {
    places: [usize; BLOCK],
    tags: [u32; BLOCK],
}

impl Table {
    /// With room for `capacity` voxels, whose numbers stay below `most`.
    #[inline(always)]
    fn of(voxels: &[Voxel], capacity: usize, most: usize) -> Result<Self> {
        let (len, random) =
            ((SPARSITY * capacity).next_power_of_two(), foldhash::quality::RandomState::default());
        let factors = [0, 1, 2, 3].map(|index| random.hash_one(index) | 1);
        let tag_bits = u32::MAX.unbounded_shl(usize::BITS - most.leading_zeros());
        let mut table = Self { entries: Zeroed::new::<u32>(len)?, len, factors, tag_bits };
        let (mut hashes, mut number) = (Hashes { places: [0; BLOCK], tags: [0; BLOCK] }, 0);
        for voxels in voxels.chunks(BLOCK) {
            table.hash(voxels.iter().map(|voxel| voxel.cell), &mut hashes);
            let entries = table.entries.items::<u32>(len);
            for (&(mut place), tag) in hashes.places[..voxels.len()].iter().zip(&hashes.tags) {
                while entries[place] != 0 {
                    place = (place + 1) & (len - 1);
                }
                number += 1;
                entries[place] = tag | number;
            }
        }
        Ok(table)
    }

    /// It also brings their entries into the cache, by loads that depend on nothing and so overlap.
    #[inline(always)]
    fn hash(&mut self, cells: impl ExactSizeIterator<Item = [u32; 3]>, hashes: &mut Hashes) {
        let ([a, b, c, d], bits, count) = (self.factors, self.len.ilog2(), cells.len());
        for ((place, tag), [x, y, z]) in hashes.places.iter_mut().zip(&mut hashes.tags).zip(cells) {
            let sum = a
                .wrapping_mul(x.into())
                .wrapping_add(b.wrapping_mul(y.into()))
                .wrapping_add(c.wrapping_mul(z.into()));
            let hash = (sum ^ sum >> 32).wrapping_mul(d);
            (*place, *tag) = ((hash >> (64 - bits)) as usize, (hash << bits >> 32) as u32 & self.tag_bits);
        }
        let entries = self.entries.items::<u32>(self.len);
        std::hint::black_box(hashes.places[..count].iter().fold(0, |all, &place| all ^ entries[place]));
    }
}

impl View<'_, PointCloud> {
    #[inline(always)]
    fn voxels(&self, side: f64) -> Result<Voxels> {
        let most = self.count();
        let mut found =
            Voxels { voxels: Zeroed::new::<Voxel>(most)?, firsts: Zeroed::new::<u32>(most)?, len: 0 };
        let (voxels, firsts) = (found.voxels.items::<Voxel>(most), found.firsts.items::<u32>(most));
        let (mut table, mut len) = (Table::of(&[], most.clamp(1, 1 << 15), most)?, 0);
        let (mut block, mut cells) = ([[0.0; BLOCK]; 3], [[0_u32; BLOCK]; 3]);
        let mut hashes = Hashes { places: [0; BLOCK], tags: [0; BLOCK] };
        for points in self.blocks() {
            // It grows with the voxels, so that few stay in the cache.
            if SPARSITY * (len + points.len()) > table.len {
                table = Table::of(&voxels[..len], most.min(8 * table.len / SPARSITY), most)?;
            }
            self.load(&points, &mut block)?;
            let mut in_range = [true; BLOCK];
            for (cells, values) in cells.iter_mut().zip(&block) {
                for ((cell, in_range), value) in cells.iter_mut().zip(&mut in_range).zip(values) {
                    let floor = (value / side).floor();
                    (*cell, *in_range) =
                        ((floor + ROUNDER).to_bits() as u32, *in_range & (floor.abs() < f64::from(i32::MAX)));
                }
            }
            let cell_of = |index: usize| cells.each_ref().map(|axis| axis[index]);
            table.hash((0..points.len().min(BLOCK)).map(cell_of), &mut hashes);
            let (mask, tag_bits, entries) =
                (table.len - 1, table.tag_bits, table.entries.items::<u32>(table.len));
            let searches = hashes.places[..points.len()].iter().zip(&hashes.tags);
            // Likewise both ends of the voxels. Where the tag differs it reads the first one, which spares a branch.
            std::hint::black_box(searches.clone().fold(0, |all, (&place, tag)| {
                let number = entries[place] ^ tag;
                let voxel = &voxels
                    [select_unpredictable(number & tag_bits == 0, number.saturating_sub(1), 0) as usize];
                all ^ u64::from(voxel.count) ^ voxel.sum[2].to_bits()
            }));

            for (index, (&(mut place), tag)) in searches.enumerate() {
                let (cell, point) = (cell_of(index), block.each_ref().map(|axis| axis[index]));
                if !in_range[index] && point.iter().all(|value| value.is_finite()) {
                    return Err(invalid!(
                        "the point {point:?} is more than 2^31 voxels of {side} from the origin"
                    ));
                }
                if !in_range[index] {
                    continue;
                }
                loop {
                    if entries[place] == 0 {
                        (voxels[len], firsts[len]) =
                            (Voxel { cell, count: 1, sum: point }, (points.start + index) as u32);
                        len += 1;
                        entries[place] = tag | len as u32;
                        break;
                    }
                    // Another tag leaves a number that no voxel has.
                    if let Some(voxel) = voxels.get_mut((entries[place] ^ tag) as usize - 1)
                        && (0..3).fold(0, |all, axis| all | voxel.cell[axis] ^ cell[axis]) == 0
                    {
                        voxel.count += 1;
                        voxel.sum = [0, 1, 2].map(|axis| voxel.sum[axis] + point[axis]);
                        break;
                    }
                    place = (place + 1) & mask;
                }
            }
        }
        Ok(Voxels { len, ..found })
    }
}

impl Editor<'_, PointCloud> {
    /// Leaves one point for each cube of side `voxel` that has any: at their centroid, with the other fields of the
    /// first of them. Points that are not finite go, and the cloud becomes unorganised.
    pub fn downsample(&mut self, voxel: f64) -> Result<()> {
        dispatch!(Level::new(), _simd => self.downsample_vectorised(voxel))
    }

    #[inline(always)]
    fn downsample_vectorised(&mut self, voxel: f64) -> Result<()> {
        if !(voxel.is_normal() && voxel > 0.0) {
            return Err(invalid!("a voxel's side has to be above 0, not {voxel}"));
        }
        let (before, coordinates, mut found) =
            (**self, self.schema.coordinates()?, self.read().voxels(voxel)?);
        let (voxels, firsts) = found.slices();
        let (after, step) = (before.unorganized(voxels.len() as u32).with_dense(true), before.schema.step());
        // Voxels are in the order of their first points, so no point is overwritten before it has been moved.
        let moves = || {
            firsts
                .iter()
                .map(|&first| first as usize)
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
            let mut with = |step| {
                for (to, from) in moves().map(|(to, from)| (to * step, before.record(from))) {
                    self.room.copy_within(from..from + step, to);
                }
            };
            if step == 16 { with(16) } else { with(step) }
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
