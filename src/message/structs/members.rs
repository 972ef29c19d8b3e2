//! The Rust types that a struct's fields can have.

use super::{CdrReader, CdrWriter, Count, Kind};
use crate::error::{Error, Result, invalid};
use crate::message::{DType, Element};

/// A number, `bool`, `String` or [`Struct`](super::Struct).
pub trait Item: Default {
    /// The fewest bytes that its CDR has.
    #[doc(hidden)]
    const LEAST: usize;
    #[doc(hidden)]
    const IS_BYTE: bool = false;

    #[doc(hidden)]
    fn kind() -> Kind;
    #[doc(hidden)]
    fn write(&self, writer: &mut CdrWriter<'_>);
    #[doc(hidden)]
    fn read(reader: &mut CdrReader<'_>) -> Result<Self>;

    #[doc(hidden)]
    fn write_all(items: &[Self], writer: &mut CdrWriter<'_>) {
        items.iter().for_each(|item| item.write(writer));
    }

    #[doc(hidden)]
    fn read_into(items: &mut [Self], reader: &mut CdrReader<'_>) -> Result<()> {
        items.iter_mut().try_for_each(|item| Self::read(reader).map(|read| *item = read))
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Item for $type {
            const LEAST: usize = size_of::<Self>();
            const IS_BYTE: bool = size_of::<Self>() == 1;

            fn kind() -> Kind {
                Kind::Number(Self::DTYPE)
            }

            #[inline]
            fn write(&self, writer: &mut CdrWriter<'_>) {
                writer.numbers(size_of::<Self>(), &self.to_le_bytes());
            }

            #[inline]
            fn read(reader: &mut CdrReader<'_>) -> Result<Self> {
                Ok(bytemuck::pod_read_unaligned(&reader.numbers(Self::DTYPE, 1)?))
            }

            fn write_all(items: &[Self], writer: &mut CdrWriter<'_>) {
                writer.numbers(size_of::<Self>(), bytemuck::cast_slice(items));
            }

            fn read_into(items: &mut [Self], reader: &mut CdrReader<'_>) -> Result<()> {
                let bytes = reader.numbers(Self::DTYPE, items.len())?;
                bytemuck::cast_slice_mut(items).copy_from_slice(&bytes);
                Ok(())
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

impl Item for bool {
    const LEAST: usize = 1;

    fn kind() -> Kind {
        Kind::Number(DType::Bool)
    }

    fn write(&self, writer: &mut CdrWriter<'_>) {
        writer.numbers(1, &[u8::from(*self)]);
    }

    fn read(reader: &mut CdrReader<'_>) -> Result<Self> {
        Ok(reader.numbers(DType::Bool, 1)?[0] == 1)
    }
}

impl Item for String {
    const LEAST: usize = 4;

    fn kind() -> Kind {
        Kind::Text(None)
    }

    fn write(&self, writer: &mut CdrWriter<'_>) {
        writer.text(self);
    }

    fn read(reader: &mut CdrReader<'_>) -> Result<Self> {
        reader.text(usize::MAX).map(Into::into)
    }
}

/// An [`Item`], or an array, `Vec` or [`Bounded`] of one.
pub trait Member: Sized {
    #[doc(hidden)]
    const LEAST: usize = 4;

    #[doc(hidden)]
    fn describe() -> (Kind, Count);
    #[doc(hidden)]
    fn blank() -> Self;
    #[doc(hidden)]
    fn write_member(&self, writer: &mut CdrWriter<'_>);
    #[doc(hidden)]
    fn read_member(reader: &mut CdrReader<'_>) -> Result<Self>;
}

impl<T: Item> Member for T {
    const LEAST: usize = <T as Item>::LEAST;

    fn describe() -> (Kind, Count) {
        (T::kind(), Count::One)
    }

    fn blank() -> Self {
        T::default()
    }

    #[inline]
    fn write_member(&self, writer: &mut CdrWriter<'_>) {
        self.write(writer);
    }

    #[inline]
    fn read_member(reader: &mut CdrReader<'_>) -> Result<Self> {
        T::read(reader)
    }
}

impl<T: Item, const N: usize> Member for [T; N] {
    const LEAST: usize = N * <T as Item>::LEAST;

    fn describe() -> (Kind, Count) {
        const { assert!(N > 0, "ROS has no empty arrays") };
        (T::kind(), Count::Fixed(N))
    }

    fn blank() -> Self {
        std::array::from_fn(|_| T::default())
    }

    fn write_member(&self, writer: &mut CdrWriter<'_>) {
        T::write_all(self, writer);
    }

    fn read_member(reader: &mut CdrReader<'_>) -> Result<Self> {
        let mut items = Self::blank();
        T::read_into(&mut items, reader).map(|()| items)
    }
}

fn read_sequence<T: Item>(reader: &mut CdrReader<'_>, bound: usize) -> Result<Vec<T>> {
    let count = reader.count(<T as Item>::LEAST, bound, T::IS_BYTE)?;
    let mut items: Vec<T> = std::iter::repeat_with(T::default).take(count).collect();
    T::read_into(&mut items, reader).map(|()| items)
}

impl<T: Item> Member for Vec<T> {
    fn describe() -> (Kind, Count) {
        (T::kind(), Count::Any)
    }

    fn blank() -> Self {
        Self::new()
    }

    fn write_member(&self, writer: &mut CdrWriter<'_>) {
        writer.count(self.len(), T::IS_BYTE);
        T::write_all(self, writer);
    }

    fn read_member(reader: &mut CdrReader<'_>) -> Result<Self> {
        read_sequence(reader, usize::MAX)
    }
}

/// Up to `N` items, which ROS writes `T[<=N]`. It is made by `try_into` from a `Vec`, and dereferences to a slice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bounded<T, const N: usize>(Vec<T>);

impl<T, const N: usize> TryFrom<Vec<T>> for Bounded<T, N> {
    type Error = Error;

    fn try_from(items: Vec<T>) -> Result<Self> {
        if items.len() <= N {
            Ok(Self(items))
        } else {
            Err(invalid!("{} items are more than the {N} that fit", items.len()))
        }
    }
}

impl<T, const N: usize> std::ops::Deref for Bounded<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Item, const N: usize> Member for Bounded<T, N> {
    fn describe() -> (Kind, Count) {
        (T::kind(), Count::AtMost(N))
    }

    fn blank() -> Self {
        Self(Vec::new())
    }

    fn write_member(&self, writer: &mut CdrWriter<'_>) {
        self.0.write_member(writer);
    }

    fn read_member(reader: &mut CdrReader<'_>) -> Result<Self> {
        read_sequence(reader, N).map(Self)
    }
}
