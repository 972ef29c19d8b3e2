//! Sorting a cloud's points into cubes, for downsampling.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use memmap2::{Advice, MmapMut};

use super::PointCloud;
use super::bulk::{BLOCK, ROUNDER};
use crate::error::{OsContext, Result, invalid};
use crate::message::View;

/// A table has at least this many entries for each voxel.
const SPARSITY: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Voxel {
    cell: [u32; 3],
    pub count: u32,
    pub sum: [f64; 3],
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
pub(super) struct Voxels {
    voxels: Zeroed,
    firsts: Zeroed,
    len: usize,
}

impl Voxels {
    /// Each voxel, and the number of its first point.
    pub fn slices(&mut self) -> (&[Voxel], &[u32]) {
        (self.voxels.items(self.len), self.firsts.items(self.len))
    }
}

/// An open hash table, whose entries are a voxel's number plus one, or 0. A standard map would not let us fetch a
/// block's entries ahead, and their cache misses are most of the work.
struct Table {
    entries: Zeroed,
    /// A power of two.
    len: usize,
    /// Random, so that no cloud can be made to collide.
    factors: [u64; 4],
}

impl Table {
    #[inline(always)]
    fn of(voxels: &[Voxel], capacity: usize) -> Result<Self> {
        let (len, random) =
            ((SPARSITY * capacity).next_power_of_two(), foldhash::quality::RandomState::default());
        let factors = [0, 1, 2, 3].map(|index| random.hash_one(index) | 1);
        let mut table = Self { entries: Zeroed::new::<u32>(len)?, len, factors };
        let place_of = table.hasher();
        let entries = table.entries.items::<u32>(len);
        for (number, voxel) in (1..).zip(voxels) {
            let mut place = place_of(voxel.cell);
            while entries[place] != 0 {
                place = (place + 1) & (len - 1);
            }
            entries[place] = number;
        }
        Ok(table)
    }

    #[inline(always)]
    fn hasher(&self) -> impl Fn([u32; 3]) -> usize + use<> {
        let ([a, b, c, d], shift) = (self.factors, 64 - self.len.ilog2());
        move |[x, y, z]| {
            let sum = a
                .wrapping_mul(x.into())
                .wrapping_add(b.wrapping_mul(y.into()))
                .wrapping_add(c.wrapping_mul(z.into()));
            ((sum ^ sum >> 32).wrapping_mul(d) >> shift) as usize
        }
    }
}

impl View<'_, PointCloud> {
    #[inline(always)]
    pub(super) fn voxels(&self, side: f64) -> Result<Voxels> {
        let most = self.count();
        let mut found =
            Voxels { voxels: Zeroed::new::<Voxel>(most)?, firsts: Zeroed::new::<u32>(most)?, len: 0 };
        let (voxels, firsts) = (found.voxels.items::<Voxel>(most), found.firsts.items::<u32>(most));
        let (mut table, mut len) = (Table::of(&[], most.clamp(1, 1 << 15))?, 0);
        let (mut block, mut cells, mut places) = ([[0.0; BLOCK]; 3], [[0_u32; BLOCK]; 3], [0_usize; BLOCK]);
        for points in self.blocks() {
            // It grows with the voxels, so that few stay in the cache.
            if SPARSITY * (len + points.len()) > table.len {
                table = Table::of(&voxels[..len], most.min(8 * table.len / SPARSITY))?;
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
            let (cell_of, place_of) =
                (|index: usize| cells.each_ref().map(|axis| axis[index]), table.hasher());
            places.iter_mut().enumerate().for_each(|(index, place)| *place = place_of(cell_of(index)));
            let (places, mask, entries) =
                (&places[..points.len()], table.len - 1, table.entries.items::<u32>(table.len));
            // Loads that depend on nothing overlap. An empty entry reads the first voxel, which spares a branch.
            let last_word = |place: usize| voxels[entries[place].saturating_sub(1) as usize].sum[2].to_bits();
            let first_word =
                |place: usize| u64::from(voxels[entries[place].saturating_sub(1) as usize].count);
            std::hint::black_box(places.iter().fold(0, |all, &place| all ^ entries[place]));
            std::hint::black_box(
                places.iter().fold(0, |all, &place| all ^ first_word(place) ^ last_word(place)),
            );

            for (index, &(mut place)) in places.iter().enumerate() {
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
                    match voxels.get_mut((entries[place] as usize).wrapping_sub(1)) {
                        Some(voxel)
                            if (0..3).fold(0, |all, axis| all | voxel.cell[axis] ^ cell[axis]) != 0 =>
                        {
                            place = (place + 1) & mask;
                            continue;
                        }
                        Some(voxel) => {
                            voxel.count += 1;
                            voxel.sum = [0, 1, 2].map(|axis| voxel.sum[axis] + point[axis]);
                        }
                        None => {
                            (voxels[len], firsts[len]) =
                                (Voxel { cell, count: 1, sum: point }, (points.start + index) as u32);
                            len += 1;
                            entries[place] = len as u32;
                        }
                    }
                    break;
                }
            }
        }
        Ok(Voxels { len, ..found })
    }
}
