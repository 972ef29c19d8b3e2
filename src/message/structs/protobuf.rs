//! Protobuf: the `.proto` of a schema, and the way between its wire form and CDR.
//!
//! Fields are numbered in their order. Signed integers are `sint`, arrays of bytes are `bytes`, and other arrays are repeated.
//! postcard's variable-length integers are Protobuf's.

use std::borrow::Cow;

use super::{Count, Datum, Field, Kind, Schema};
use crate::error::{Error, Result, invalid};
use crate::message::{DType, Number};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

fn wire_type(dtype: DType) -> u64 {
    match dtype {
        DType::F32 => FIXED_32,
        DType::F64 => FIXED_64,
        _ => VARINT,
    }
}

fn put(value: impl serde::Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(&value, std::mem::take(out)).expect("a number always encodes");
}

fn put_delimited(tag: u64, bytes: &[u8], out: &mut Vec<u8>) {
    put((tag << 3 | DELIMITED, bytes.len()), out);
    out.extend_from_slice(bytes);
}

fn put_number(dtype: DType, bytes: &[u8], out: &mut Vec<u8>) {
    match dtype.read(bytes) {
        Number::Float(_) => out.extend_from_slice(bytes),
        Number::Integer(value) if dtype.is_signed() => put(value as i64, out),
        Number::Integer(value) => put(value as u64, out),
    }
}

fn broken() -> Error {
    invalid!("the Protobuf is cut off or broken")
}

fn take<'a, T: serde::Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(|_| broken())?;
    Ok(value)
}

/// A value's bytes, without the length of a delimited one.
fn take_value<'a>(wire_type: u64, bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len = match wire_type {
        VARINT => bytes.iter().position(|byte| byte & 128 == 0).ok_or_else(broken)? + 1,
        FIXED_64 => 8,
        FIXED_32 => 4,
        DELIMITED => take::<usize>(bytes)?,
        _ => return Err(broken()),
    };
    bytes.split_off(..len).ok_or_else(broken)
}

/// Bytes that may still be allocated. Two bytes of input can stand for a struct with large arrays of zeros.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self
            .0
            .checked_sub(bytes)
            .ok_or_else(|| invalid!("the Protobuf would unfold to far more than its size"))?;
        Ok(())
    }
}

impl Field {
    fn is_bytes(&self) -> bool {
        self.kind.dtype() == Some(DType::U8) && self.count != Count::One
    }

    fn put(&self, tag: u64, value: &Datum<'_>, out: &mut Vec<u8>) {
        match (self.kind.dtype(), value) {
            (Some(_), Datum::Numbers(bytes))
                if bytes.is_empty() || (self.count == Count::One && bytes.iter().all(|&byte| byte == 0)) => {}
            (Some(dtype), Datum::Numbers(bytes)) if self.count == Count::One => {
                put(tag << 3 | wire_type(dtype), out);
                put_number(dtype, bytes, out);
            }
            (Some(dtype), Datum::Numbers(bytes)) if self.is_bytes() || dtype.is_float() => {
                put_delimited(tag, bytes, out)
            }
            (Some(dtype), Datum::Numbers(bytes)) => {
                let mut packed = Vec::new();
                bytes.chunks_exact(dtype.size()).for_each(|number| put_number(dtype, number, &mut packed));
                put_delimited(tag, &packed, out);
            }
            _ => self.items(value).iter().for_each(|item| match (&self.kind, item) {
                (Kind::Struct(schema), _) => put_delimited(tag, &schema.put(item), out),
                (_, Datum::Text(text)) if !text.is_empty() || self.count != Count::One => {
                    put_delimited(tag, text.as_bytes(), out)
                }
                _ => {}
            }),
        }
    }

    /// The field's value from all its occurrences, each with its wire type.
    fn gather(&self, found: &[(u64, &[u8])], budget: &mut Budget) -> Result<Datum<'static>> {
        let wanted =
            |actual: u64| actual == DELIMITED && (self.count != Count::One || self.kind.dtype().is_none());
        let single = self.kind.dtype().filter(|_| !self.is_bytes()).map(wire_type);
        if found.iter().any(|&(actual, _)| !wanted(actual) && Some(actual) != single) {
            return Err(invalid!("the Protobuf has another type for the field {}", self.name));
        }
        let (last, values) =
            (found.last().map_or(&[][..], |found| found.1), found.iter().map(|found| found.1));
        let missing = match self.count {
            Count::One if found.is_empty() => 1,
            Count::Fixed(count) if found.is_empty() => count,
            _ => 0,
        };
        budget.spend(missing.saturating_mul(self.kind.least()).saturating_add(size_of::<Datum<'_>>()))?;
        if let Some(dtype) = self.kind.dtype() {
            let mut numbers = vec![0; missing * dtype.size()];
            if self.is_bytes() {
                numbers.extend_from_slice(last);
            }
            for mut packed in values.filter(|_| !self.is_bytes()) {
                while !packed.is_empty() {
                    let (mut value, mut number) = (take_value(wire_type(dtype), &mut packed)?, [0; 8]);
                    match wire_type(dtype) {
                        VARINT if dtype.is_signed() => {
                            dtype.write(take::<i64>(&mut value)?.into(), &mut number)?
                        }
                        VARINT => dtype.write(take::<u64>(&mut value)?.into(), &mut number)?,
                        _ => number[..value.len()].copy_from_slice(value),
                    }
                    numbers.truncate(if self.count == Count::One { 0 } else { usize::MAX });
                    numbers.extend_from_slice(&number[..dtype.size()]);
                }
            }
            return Ok(Datum::Numbers(numbers.into()));
        }
        let mut item = |bytes: &[u8]| match &self.kind {
            Kind::Struct(schema) => schema.gather(bytes, budget),
            _ => String::from_utf8(bytes.into())
                .map(|text| Datum::Text(text.into()))
                .map_err(|_| invalid!("the field {} is not UTF-8", self.name)),
        };
        match (self.count, &self.kind) {
            // The occurrences of one struct are merged, which is the same as reading them in a row.
            (Count::One, Kind::Struct(_)) => item(&if found.len() > 1 {
                Cow::Owned(values.collect::<Vec<_>>().concat())
            } else {
                last.into()
            }),
            (Count::One, _) => item(last),
            _ => values
                .chain(std::iter::repeat_n(&[][..], missing))
                .map(item)
                .collect::<Result<_>>()
                .map(Datum::List),
        }
    }

    fn proto_type(&self) -> String {
        let name = match (&self.kind, self.kind.dtype()) {
            _ if self.is_bytes() => return "bytes".into(),
            (Kind::Struct(schema), _) => &nested_name(schema),
            (_, None) => "string",
            (_, Some(DType::Bool)) => "bool",
            (_, Some(DType::F32)) => "float",
            (_, Some(DType::F64)) => "double",
            (_, Some(dtype)) => {
                &format!("{}int{}", if dtype.is_signed() { "s" } else { "u" }, 8 * dtype.size().max(4))
            }
        };
        format!("{}{name}", if self.count == Count::One { "" } else { "repeated " })
    }
}

fn nested_name(schema: &Schema) -> String {
    schema.name().replace('/', "_")
}

impl Schema {
    /// A `.proto` file that needs no other: the types within this one are nested in it.
    pub fn proto(&self) -> String {
        let fields = |schema: &Self, indent: &str| -> String {
            let lines = schema
                .fields()
                .iter()
                .zip(1..)
                .map(|(field, tag)| format!("{indent}{} {} = {tag};\n", field.proto_type(), field.name));
            lines.collect()
        };
        let nested = self.nested().into_values().map(|schema| {
            format!("\n  message {} {{\n{}  }}\n", nested_name(schema), fields(schema, "    "))
        });
        let (package, name) = self.name().rsplit_once('/').unwrap_or_default();
        let (package, own, nested) =
            (package.replace('/', "."), fields(self, "  "), nested.collect::<String>());
        format!("syntax = \"proto3\";\n\npackage {package};\n\nmessage {name} {{\n{own}{nested}}}\n")
    }

    /// Writes CDR of this type as Protobuf.
    pub fn cdr_to_protobuf(&self, cdr: &[u8]) -> Result<Vec<u8>> {
        Ok(self.put(&self.decode(cdr)?))
    }

    /// Writes Protobuf of this type as CDR.
    pub fn protobuf_to_cdr(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.encode(&self.gather(bytes, &mut Budget((4 << 20) + 128 * bytes.len()))?)
    }

    fn put(&self, datum: &Datum<'_>) -> Vec<u8> {
        let mut out = Vec::new();
        self.fields()
            .iter()
            .zip(datum.items())
            .zip(1..)
            .for_each(|((field, value), tag)| field.put(tag, value, &mut out));
        out
    }

    fn gather(&self, mut bytes: &[u8], budget: &mut Budget) -> Result<Datum<'static>> {
        let mut found = vec![Vec::new(); self.fields().len()];
        budget.spend(size_of::<Datum<'_>>())?;
        while !bytes.is_empty() {
            let key = take::<u64>(&mut bytes)?;
            let (index, value) =
                (((key >> 3) as usize).checked_sub(1).ok_or_else(broken)?, take_value(key & 7, &mut bytes)?);
            found.get_mut(index).into_iter().for_each(|found| found.push((key & 7, value)));
        }
        self.fields()
            .iter()
            .zip(&found)
            .map(|(field, found)| field.gather(found, budget))
            .collect::<Result<_>>()
            .map(Datum::List)
    }
}
