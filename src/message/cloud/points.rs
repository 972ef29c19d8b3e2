//! Reading and writing a cloud's points: one by one, and as typed slices.

use std::ops::Range;

use bytemuck::Pod;

use super::{PointCloud, PointField};
use crate::error::{Result, invalid};
use crate::message::{Editor, Element, Number, View};

impl PointCloud {
    fn check_index(&self, index: usize) -> Result<()> {
        if index < self.count() { Ok(()) } else { Err(invalid!("{self} has no point {index}")) }
    }

    /// The centre and step of a field that is quantised.
    #[inline]
    pub(super) fn grid_of(&self, field: &PointField) -> Option<(f64, f64)> {
        Some(self.bounds()?.grid(self.schema.axis(field)?))
    }

    fn check_records<P>(&self) -> Result<()> {
        match size_of::<P>() == self.schema.step() && !self.is_in_columns() && self.row_padding() == 0 {
            true => Ok(()),
            false => Err(invalid!(
                "points of {} bytes are no slice of {}, which also needs rows without padding, and no columns",
                self.schema.step(),
                std::any::type_name::<P>()
            )),
        }
    }

    fn column_bytes<E: Element>(&self, name: &str) -> Result<Range<usize>> {
        let field = self.schema.field(name)?;
        if !self.is_in_columns() || field.dtype != E::DTYPE {
            return Err(invalid!(
                "{name:?} is {}, and a slice of {} needs that type and a cloud in columns",
                field.dtype,
                E::DTYPE
            ));
        }
        Ok(self.locate(field, 0).0..self.locate(field, self.count()).0)
    }

    /// The same cloud with `more` points after its own.
    #[inline]
    pub(super) fn grown(&self, more: usize) -> Result<Self> {
        if self.row_padding() > 0 {
            return Err(invalid!("points cannot be added to a cloud with padded rows"));
        }
        match self.count() + more {
            count if count <= self.capacity() => Ok(self.unorganized(count as u32)),
            count => Err(invalid!("{count} points are more than the cloud's capacity of {}", self.capacity)),
        }
    }
}

impl<'a> View<'a, PointCloud> {
    /// A point's coordinates, whichever way they are stored.
    pub fn xyz(&self, index: usize) -> Result<[f64; 3]> {
        self.check_index(index)?;
        Ok(self.schema.coordinates()?.map(|field| self.number(field, index, 0).to_f64()))
    }

    /// A field of a point, or its first element. Quantised coordinates come back as floats.
    pub fn get(&self, index: usize, name: &str) -> Result<Number> {
        self.check_index(index)?;
        Ok(self.number(self.schema.field(name)?, index, 0))
    }

    /// Every element of a field, point by point, as [`get`](Self::get) reads them.
    pub fn field(&self, name: &str) -> Result<impl Iterator<Item = Number> + use<'a>> {
        let (view, field) = (*self, self.schema.field(name)?);
        let elements = move |index| {
            (0..field.count.max(1) as usize).map(move |element| view.number(field, index, element))
        };
        Ok((0..self.count()).flat_map(elements))
    }

    /// The points as your own struct, which has to be laid out as the schema says.
    pub fn points<P: Pod>(&self) -> Result<&'a [P]> {
        self.check_records::<P>().and_then(|()| self.cast(0..self.bytes().len()))
    }

    /// One field of a cloud in columns, as it is stored.
    pub fn column<E: Element>(&self, name: &str) -> Result<&'a [E]> {
        self.cast(self.column_bytes::<E>(name)?)
    }

    fn number(&self, field: &PointField, index: usize, element: usize) -> Number {
        let stored =
            field.dtype.read(&self.bytes()[self.locate(field, index).0 + element * field.dtype.size()..]);
        self.grid_of(field).map_or(stored, |(centre, step)| Number::Float(centre + stored.to_f64() * step))
    }
}

impl Editor<'_, PointCloud> {
    /// Adds a point whose other fields are 0, and returns its index. `None` means that it lies outside a quantised
    /// cloud's extent, and has been counted as dropped. At the capacity that is an error.
    pub fn push(&mut self, xyz: [f64; 3]) -> Result<Option<usize>> {
        let (index, fields) = (self.count(), self.schema.coordinates()?);
        if self.bounds().is_some_and(|extent| !extent.contains(xyz)) {
            return self.set_message(self.with_dropped(self.dropped().saturating_add(1))).map(|()| None);
        }
        let grown = self.grown(1)?;
        self.zero(index..index + 1);
        fields
            .into_iter()
            .zip(xyz)
            .try_for_each(|(field, value)| self.store(field, index, 0, value.into()))?;
        self.set_message(grown).map(|()| Some(index))
    }

    /// Sets a field of a point. A quantised coordinate is given as a float, within the extent.
    pub fn set(&mut self, index: usize, name: &str, value: impl Into<Number>) -> Result<()> {
        self.set_all(index, name, &[value.into()])
    }

    /// Like [`set`](Self::set), for all elements of a field that has several.
    pub fn set_all(&mut self, index: usize, name: &str, values: &[impl Into<Number> + Copy]) -> Result<()> {
        let field = self.check_index(index).and_then(|()| self.schema.field(name))?;
        if values.len() != field.count.max(1) as usize {
            return Err(invalid!("{name:?} has {} elements, not {}", field.count, values.len()));
        }
        values
            .iter()
            .enumerate()
            .try_for_each(|(element, &value)| self.store(field, index, element, value.into()))
    }

    /// The points as your own struct, which has to be laid out as the schema says.
    pub fn points_mut<P: Pod>(&mut self) -> Result<&mut [P]> {
        self.check_records::<P>()?;
        self.cast_mut(0..self.count() * size_of::<P>())
    }

    /// One field of a cloud in columns, as it is stored.
    pub fn column_mut<E: Element>(&mut self, name: &str) -> Result<&mut [E]> {
        self.cast_mut(self.column_bytes::<E>(name)?)
    }

    /// Keeps the first `count` points.
    pub fn truncate(&mut self, count: u32) -> Result<()> {
        self.set_message(self.truncated(count)?)
    }

    pub(super) fn store(
        &mut self,
        field: &PointField,
        index: usize,
        element: usize,
        value: Number,
    ) -> Result<()> {
        let stored = match self
            .grid_of(field)
            .map(|(centre, step)| ((value.to_f64() - centre) / step).round_ties_even())
        {
            Some(steps) if steps.abs() <= f64::from(i16::MAX) => steps.into(),
            Some(_) => return Err(invalid!("{} = {value} is outside the cloud's extent", field.name)),
            None => value,
        };
        let start = self.locate(field, index).0 + element * field.dtype.size();
        field.dtype.write(stored, &mut self.room[start..])
    }

    /// Clears points of a cloud without padded rows, which a slot's earlier message may have left bytes in.
    pub(super) fn zero(&mut self, points: Range<usize>) {
        let cloud = **self;
        if !cloud.is_in_columns() {
            return self.room[cloud.record(points.start)..cloud.record(points.end)].fill(0);
        }
        for field in cloud.schema.fields() {
            self.room[cloud.locate(field, points.start).0..cloud.locate(field, points.end).0].fill(0);
        }
    }
}
