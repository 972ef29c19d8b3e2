//! A user's plain structs, in place.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::{Editor, Message, MessageType, NO_BYTES, View, limited, read_fields};
use crate::error::{Result, invalid};

/// One `T` or several, where `T` is any [`Pod`] struct.
///
/// Endpoints connect if their structs have the same name, without its path, and the same size.
///
/// ```
/// # use zerolane::*;
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Wheels { left: f32, right: f32 }
///
/// # fn main() -> Result<()> {
/// let mut odometry = Subscriber::<Plain<Wheels>>::new("intra://wheels")?;
/// let encoder = Publisher::<Plain<Wheels>>::new("intra://wheels")?;
/// let mut loan = encoder.loan(Plain::one())?;
/// *loan.value_mut()? = Wheels { left: 1.0, right: 2.0 };
/// loan.publish()?;
/// assert_eq!(odometry.recv()?.value()?.right, 2.0);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Plain<T>(Records, PhantomData<fn() -> T>);

/// A [`Plain`] of any struct.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Records {
    /// The bytes of each.
    pub size: usize,
    /// How many there are.
    pub count: usize,
}

impl Records {
    /// The type's name for a struct of that name and size.
    pub fn type_name(name: &str, size: usize) -> String {
        format!("Plain<{name}, {size}>")
    }

    pub(super) fn is_name(name: &str) -> bool {
        name.starts_with("Plain<")
    }
}

impl Message for Records {
    fn declared_type() -> Option<MessageType> {
        None
    }

    fn is_of_type(&self, name: &str) -> bool {
        name.strip_suffix('>').and_then(|name| name.rsplit(' ').next()?.parse().ok()) == Some(self.size)
    }

    fn encode(&self) -> [&[u8]; 2] {
        [bytemuck::bytes_of(self), NO_BYTES]
    }

    fn decode(type_name: &str, bytes: &[u8], _: usize) -> Result<Self> {
        let records: Self = read_fields(type_name, bytes)?;
        records
            .is_of_type(type_name)
            .then_some(records)
            .ok_or_else(|| invalid!("{records:?} are no {type_name}"))
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        limited(self.size.max(1).saturating_mul(self.count), "a list of structs")
            .map(|_| self.size * self.count)
    }
}

impl<T: Pod> Plain<T> {
    /// Describes one.
    pub const fn one() -> Self {
        Self::many(1)
    }

    /// Describes `count` in a row.
    pub const fn many(count: usize) -> Self {
        const {
            assert!(
                size_of::<T>() > 0 && align_of::<T>() <= 256,
                "a struct has a size, and an alignment of at most 256"
            )
        };
        Self(Records { size: size_of::<T>(), count }, PhantomData)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.count
    }
}

impl<T: Pod> Message for Plain<T> {
    fn declared_type() -> Option<MessageType> {
        // Each program has its own path to the struct.
        let words = std::any::type_name::<T>()
            .split_inclusive(|character: char| !character.is_alphanumeric() && character != '_');
        let name: String = words.filter(|word| !word.ends_with(':')).collect();
        Some(Records::type_name(&name, size_of::<T>()).as_str().into())
    }

    fn encode(&self) -> [&[u8]; 2] {
        self.0.encode()
    }

    fn decode(type_name: &str, bytes: &[u8], len: usize) -> Result<Self> {
        Records::decode(type_name, bytes, len).map(|records| Self::many(records.count))
    }

    #[inline]
    fn extent(&self) -> Result<usize> {
        self.0.extent()
    }
}

impl<'a, T: Pod> View<'a, Plain<T>> {
    /// The structs.
    pub fn values(&self) -> Result<&'a [T]> {
        self.cast(0..self.bytes().len())
    }
}

impl<T: Pod> Editor<'_, Plain<T>> {
    /// The structs.
    pub fn values_mut(&mut self) -> Result<&mut [T]> {
        self.cast_mut(0..self.count() * size_of::<T>())
    }
}
