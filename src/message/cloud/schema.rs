//! The fields of a point.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};
use crate::message::DType;
use crate::os::fork::with_inherited;

/// The most bytes that a schema's encoding has: about 140 fields with names of 8 letters.
pub(super) const MAX_ENCODED: usize = 1880;
/// The memory that all distinct schemas of a process may take: tens of thousands of usual ones.
const BUDGET: usize = 32 << 20;

/// One field of a point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PointField {
    /// Such as `x` or `intensity`.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Bytes from the start of the point. It need not be aligned.
    pub offset: u32,
    /// How many elements it has. Some ROS drivers say 0 for 1, which is kept and read as 1.
    pub count: u32,
}

impl PointField {
    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        self.dtype.size() * self.count.max(1) as usize
    }
}

/// The fields of a point, and its size.
///
/// Each distinct schema is stored once, for as long as the process runs, so that a cloud is cheap to hand on.
#[derive(Clone, Copy)]
pub struct PointSchema(&'static Stored);

struct Stored {
    fields: Vec<PointField>,
    step: u32,
    encoded: &'static [u8],
    xyz: Option<[usize; 3]>,
    overlaps: bool,
    id: u32,
}

#[derive(Default)]
struct Store {
    schemas: HashMap<&'static [u8], PointSchema>,
    by_id: Vec<PointSchema>,
    bytes: usize,
}

static STORE: LazyLock<Mutex<Store>> = LazyLock::new(Mutex::default);

impl PointSchema {
    /// Fields of one element each, in this order, laid out as in a C struct.
    pub fn new(fields: &[(&str, DType)]) -> Result<Self> {
        Self::packed(fields.iter().map(|&(name, dtype)| (name, dtype, 1)))
    }

    /// `x`, `y` and `z` of that type, followed by `more`.
    pub fn xyz(dtype: DType, more: &[(&str, DType)]) -> Result<Self> {
        Self::new(&[&["x", "y", "z"].map(|name| (name, dtype)), more].concat())
    }

    /// Like [`new`](Self::new), with each field's count.
    pub fn packed<'a>(fields: impl IntoIterator<Item = (&'a str, DType, u32)>) -> Result<Self> {
        let (mut placed, mut end, mut alignment) = (Vec::new(), 0_usize, 1);
        let narrow = |bytes: usize| {
            u32::try_from(bytes).map_err(|_| invalid!("a point of {bytes} bytes is too large"))
        };
        for (name, dtype, count) in fields {
            let field = PointField {
                name: name.into(),
                dtype,
                offset: narrow(end.next_multiple_of(dtype.size()))?,
                count,
            };
            (end, alignment) = (field.offset as usize + field.size(), alignment.max(dtype.size()));
            placed.push(field);
        }
        Self::with_offsets(&placed, narrow(end.next_multiple_of(alignment))?)
    }

    /// Fields at any offsets within `step` bytes, as a ROS `PointCloud2` has them.
    pub fn with_offsets(fields: &[PointField], step: u32) -> Result<Self> {
        Self::decode(&postcard::to_stdvec(&(step, fields)).map_err(|cause| invalid!("{cause}"))?)
    }

    pub(super) fn decode(encoded: &[u8]) -> Result<Self> {
        with_inherited(&STORE, |store| Self::find_or_store(store, encoded))
    }

    fn find_or_store(store: &mut Store, encoded: &[u8]) -> Result<Self> {
        if let Some(known) = store.schemas.get(encoded) {
            return Ok(*known);
        }
        if encoded.len() > MAX_ENCODED {
            return Err(invalid!(
                "a point's fields and their names take {} bytes, and {MAX_ENCODED} fit",
                encoded.len()
            ));
        }
        let (step, fields): (u32, Vec<PointField>) = postcard::from_bytes(encoded)
            .map_err(|cause| invalid!("a point's fields cannot be read: {cause}"))?;
        let span = |field: &PointField| field.offset as usize..field.offset as usize + field.size();
        if let Some(field) = fields.iter().find(|field| span(field).end > step as usize) {
            return Err(invalid!(
                "the field {:?} ends at byte {} of a point that has {step}",
                field.name,
                span(field).end
            ));
        }
        let size = 2 * encoded.len() + 64 * fields.len() + 256;
        if store.bytes + size > BUDGET {
            return Err(invalid!(
                "this process has met {} different point schemas, and takes no more",
                store.schemas.len()
            ));
        }
        let meet =
            |a: &PointField, b: &PointField| span(a).start < span(b).end && span(b).start < span(a).end;
        let overlaps = fields.iter().enumerate().any(|(index, a)| fields[..index].iter().any(|b| meet(a, b)));
        let find = |name| fields.iter().position(|field| field.name == name);
        let xyz = (|| Some([find("x")?, find("y")?, find("z")?]))();
        let encoded = &*Box::leak(encoded.into());
        let schema = Self(Box::leak(Box::new(Stored {
            fields,
            step,
            encoded,
            xyz,
            overlaps,
            id: store.by_id.len() as u32 + 1,
        })));
        store.bytes += size;
        store.by_id.push(schema);
        store.schemas.insert(encoded, schema);
        Ok(schema)
    }

    pub(super) fn encoded(self) -> &'static [u8] {
        self.0.encoded
    }

    /// A number above 0 that stands for it within this process, for a language binding.
    #[doc(hidden)]
    pub fn id(self) -> u32 {
        self.0.id
    }

    /// The schema with that [`id`](Self::id).
    #[doc(hidden)]
    pub fn from_id(id: u32) -> Result<Self> {
        with_inherited(&STORE, |store| store.by_id.get((id as usize).wrapping_sub(1)).copied())
            .ok_or_else(|| invalid!("there is no point schema {id}"))
    }

    /// The fields, in the order that they were given.
    pub fn fields(self) -> &'static [PointField] {
        &self.0.fields
    }

    /// The bytes of a point.
    pub fn step(self) -> usize {
        self.0.step as usize
    }

    /// The first field of that name.
    pub fn field(self, name: &str) -> Result<&'static PointField> {
        self.fields().iter().find(|field| field.name == name).ok_or_else(|| {
            invalid!(
                "a point has no field {name:?}, only {:?}",
                self.fields().iter().map(|field| &field.name).collect::<Vec<_>>()
            )
        })
    }

    pub(super) fn coordinates(self) -> Result<[&'static PointField; 3]> {
        let indices = self.0.xyz.ok_or_else(|| invalid!("a point needs the fields x, y and z for that"))?;
        Ok(indices.map(|index| &self.fields()[index]))
    }

    /// Which of x, y and z a field is.
    pub(super) fn axis(self, field: &PointField) -> Option<usize> {
        self.0.xyz?.iter().position(|&index| std::ptr::eq(&self.fields()[index], field))
    }

    pub(super) fn overlaps(self) -> bool {
        self.0.overlaps
    }

    /// The same fields without gaps, and with x, y and z of that type.
    pub fn with_coordinates(self, dtype: DType) -> Result<Self> {
        self.coordinates()?;
        Self::packed(self.fields().iter().map(|field| match self.axis(field) {
            Some(_) => (field.name.as_str(), dtype, 1),
            None => (field.name.as_str(), field.dtype, field.count),
        }))
    }
}

impl PartialEq for PointSchema {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl std::fmt::Debug for PointSchema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PointSchema").field("fields", &self.fields()).field("step", &self.step()).finish()
    }
}
