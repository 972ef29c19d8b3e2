//! Values of a type that is only known at run time, and their CDR.

use std::borrow::Cow;

use super::cdr::to_vec;
use super::{CdrReader, CdrWriter, Count, Field, Kind, Schema};
use crate::error::{Result, invalid};
use crate::message::DType;

/// A value, which means something only beside its [`Schema`]. It borrows from the bytes that it was read from.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    /// One number or a field's several, as little-endian bytes. [`DType::read`] reads them.
    Numbers(Cow<'a, [u8]>),
    /// A string.
    Text(Cow<'a, str>),
    /// A struct's fields, or a field's several strings or structs.
    List(Vec<Datum<'a>>),
}

impl Schema {
    /// Reads CDR of this type, as a list of its fields.
    pub fn decode<'a>(&self, cdr: &'a [u8]) -> Result<Datum<'a>> {
        CdrReader::new(cdr)?.whole(|reader| self.read(reader))
    }

    /// Checks a list of this type's fields, and writes it as CDR.
    pub fn encode(&self, datum: &Datum<'_>) -> Result<Vec<u8>> {
        self.check(datum)?;
        to_vec(|writer| self.write(datum, writer))
    }

    fn read<'a>(&self, reader: &mut CdrReader<'a>) -> Result<Datum<'a>> {
        let fields = self.fields().iter().map(|field| field.read(reader)).collect::<Result<_>>()?;
        reader.end_struct(self.fields().len()).map(|()| Datum::List(fields))
    }

    fn check(&self, datum: &Datum<'_>) -> Result<()> {
        match datum {
            Datum::List(values) if values.len() == self.fields().len() => {
                self.fields().iter().zip(values).try_for_each(|(field, value)| {
                    field.check(value).map_err(|error| invalid!("{}.{}: {error}", self.name(), field.name))
                })
            }
            _ => Err(invalid!("{} needs a list of {} fields", self.name(), self.fields().len())),
        }
    }

    fn write(&self, datum: &Datum<'_>, writer: &mut CdrWriter<'_>) {
        self.fields().iter().zip(datum.items()).for_each(|(field, value)| field.write(value, writer));
        writer.end_struct(self.fields().len());
    }
}

impl Datum<'_> {
    /// What a list has; nothing for anything else.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }
}

impl Field {
    /// The strings or structs of this field's value, be that one or several.
    pub fn items<'a, 'b>(&self, value: &'a Datum<'b>) -> &'a [Datum<'b>] {
        if self.count == Count::One { std::slice::from_ref(value) } else { value.items() }
    }

    fn read<'a>(&self, reader: &mut CdrReader<'a>) -> Result<Datum<'a>> {
        let count = match self.count {
            Count::One => 1,
            Count::Fixed(count) => reader.has(count, self.kind.least()).map(|()| count)?,
            Count::AtMost(bound) => reader.count(self.kind.least(), bound, false)?,
            Count::Any => reader.count(self.kind.least(), usize::MAX, false)?,
        };
        let mut item = || match &self.kind {
            Kind::Struct(schema) => schema.read(reader),
            Kind::Text(bound) => {
                reader.text(bound.unwrap_or(usize::MAX)).map(|text| Datum::Text(text.into()))
            }
            number => reader.numbers(number.dtype().unwrap_or(DType::U8), count).map(Datum::Numbers),
        };
        match self.count == Count::One || self.kind.dtype().is_some() {
            true => item(),
            false => (0..count).map(|_| item()).collect::<Result<_>>().map(Datum::List),
        }
    }

    fn check(&self, value: &Datum<'_>) -> Result<()> {
        let count = match (self.kind.dtype(), value) {
            (Some(DType::Bool), Datum::Numbers(bytes)) if bytes.iter().any(|&byte| byte > 1) => {
                return Err(invalid!("a bool is 0 or 1"));
            }
            (Some(dtype), Datum::Numbers(bytes)) if bytes.len() % dtype.size() == 0 => {
                bytes.len() / dtype.size()
            }
            (None, Datum::List(_)) | (None, Datum::Text(_))
                if self.count == Count::One || matches!(value, Datum::List(_)) =>
            {
                for item in self.items(value) {
                    match (&self.kind, item) {
                        (Kind::Struct(schema), _) => schema.check(item)?,
                        (Kind::Text(bound), Datum::Text(text))
                            if text.len() <= bound.unwrap_or(usize::MAX) => {}
                        _ => return Err(invalid!("it needs a string within its bound")),
                    }
                }
                self.items(value).len()
            }
            _ => return Err(invalid!("the value is of another type")),
        };
        match self.count {
            Count::One if count != 1 => Err(invalid!("it needs one value, not {count}")),
            Count::Fixed(fixed) if count != fixed => Err(invalid!("it needs {fixed} values, not {count}")),
            Count::AtMost(bound) if count > bound => {
                Err(invalid!("it takes up to {bound} values, not {count}"))
            }
            _ => Ok(()),
        }
    }

    fn write(&self, value: &Datum<'_>, writer: &mut CdrWriter<'_>) {
        let size = self.kind.least();
        if matches!(self.count, Count::AtMost(_) | Count::Any) {
            writer.count(
                if let Datum::Numbers(bytes) = value { bytes.len() / size } else { value.items().len() },
                false,
            );
        }
        if let Datum::Numbers(bytes) = value {
            return writer.numbers(size, bytes);
        }
        for item in self.items(value) {
            match (&self.kind, item) {
                (Kind::Struct(schema), _) => schema.write(item, writer),
                (_, Datum::Text(text)) => writer.text(text),
                _ => {}
            }
        }
    }
}
