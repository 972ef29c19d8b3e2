//! `.msg` text, in the form that recordings have: a type's own lines, and then each nested type's, under a rule and its name.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Constant, Count, Field, Kind, Schema};
use crate::error::{Result, invalid};
use crate::message::message_type::is_ros_name;
use crate::message::{DType, msgs};

const MAX_DEPTH: usize = 32;

/// `.msg` files leave the middle of a type's name out.
fn short(name: &str) -> String {
    name.replacen("/msg/", "/", 1)
}

fn spell(kind: &Kind) -> String {
    match kind {
        Kind::Number(dtype) => dtype.name().into(),
        Kind::Byte => "byte".into(),
        Kind::Text(None) => "string".into(),
        Kind::Text(Some(bound)) => format!("string<={bound}"),
        Kind::Struct(schema) => short(schema.name()),
    }
}

impl Schema {
    /// The text of its `.msg` file.
    pub fn msg(&self) -> String {
        let constants = self
            .constants()
            .iter()
            .map(|Constant { name, kind, value }| format!("{} {name}={value}\n", spell(kind)));
        let fields = self.fields().iter().map(|Field { name, kind, count, default }| {
            let count = match count {
                Count::One => String::new(),
                Count::Fixed(count) => format!("[{count}]"),
                Count::AtMost(count) => format!("[<={count}]"),
                Count::Any => "[]".into(),
            };
            format!("{}{count} {name} {default}", spell(kind)).trim_end().to_owned() + "\n"
        });
        constants.chain(fields).collect()
    }

    /// That text, followed by those of the types within it, as an MCAP file's `ros2msg` schema has it.
    pub fn definition(&self) -> String {
        let nested = self
            .nested()
            .into_iter()
            .map(|(name, schema)| format!("{:=<80}\nMSG: {}\n{}", "", short(name), schema.msg()));
        std::iter::once(self.msg()).chain(nested).collect()
    }

    /// Reads a [`definition`](Self::definition). The [standard messages](msgs) within it can be left out.
    pub fn parse(name: &str, definition: &str) -> Result<Arc<Self>> {
        if !is_ros_name(name) || !name.split('/').all(is_word) {
            return Err(invalid!("{name:?} is not a type's name such as my_robot/msg/Battery"));
        }
        let (mut sections, mut current) =
            (HashMap::<String, Vec<_>>::from([(name.into(), Vec::new())]), Some(name.to_owned()));
        for (index, line) in definition.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
            if let Some(nested) = line.strip_prefix("MSG:") {
                // Some recorders list a type once for each use.
                current = Some(full_name(nested.trim(), name)).filter(|name| !sections.contains_key(name));
                sections.extend(current.clone().map(|name| (name, Vec::new())));
            } else if let Some(lines) = current.as_ref().and_then(|name| sections.get_mut(name))
                && !line.starts_with("===")
            {
                lines.push((index + 1, line));
            }
        }
        Parser { sections: &sections, done: HashMap::new() }.schema(name, 0).map(|(schema, _)| schema)
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A type's name as it is meant within `parent`.
fn full_name(name: &str, parent: &str) -> String {
    match name.split('/').collect::<Vec<_>>()[..] {
        ["Header"] => "std_msgs/msg/Header".into(),
        [alone] => format!("{}/msg/{alone}", parent.split('/').next().unwrap_or_default()),
        [package, name] => format!("{package}/msg/{name}"),
        _ => name.into(),
    }
}

struct Parser<'a> {
    sections: &'a HashMap<String, Vec<(usize, &'a str)>>,
    /// With how deep each goes.
    done: HashMap<String, (Arc<Schema>, usize)>,
}

impl Parser<'_> {
    /// A standard message that the text leaves out. One name means one type, within that message too.
    fn standard(&mut self, name: &str, depth: usize) -> Result<(Arc<Schema>, usize)> {
        let schema = msgs::find(name).ok_or_else(|| invalid!("the definition lacks the type {name:?}"))?;
        let mut height = 0;
        for field in schema.fields() {
            let Kind::Struct(usual) = &field.kind else { continue };
            let (found, below) = self.schema(usual.name(), depth + 1)?;
            if !Arc::ptr_eq(&found, usual) && found.hash() != usual.hash() {
                return Err(invalid!("the definition has its own {}, so it needs {name} too", usual.name()));
            }
            height = height.max(below + 1);
        }
        Ok((schema, height))
    }

    fn schema(&mut self, name: &str, depth: usize) -> Result<(Arc<Schema>, usize)> {
        let known = self.done.get(name).cloned();
        if depth + known.as_ref().map_or(0, |(_, height)| *height) > MAX_DEPTH {
            return Err(invalid!("{name} contains itself, or lies more than {MAX_DEPTH} types deep"));
        }
        let Some(lines) = self.sections.get(name).filter(|_| known.is_none()) else {
            return known.map_or_else(|| self.standard(name, depth), Ok);
        };
        let (mut fields, mut constants, mut height) = (Vec::new(), Vec::new(), 0);
        for &(number, line) in lines {
            let wrong = |what: &str| invalid!("line {number} of the definition, {line:?}, {what}");
            let code = line.split('#').next().unwrap_or_default().trim_end();
            let Some((written, rest)) = code.split_once(char::is_whitespace) else {
                if code.is_empty() { continue } else { return Err(wrong("needs a type and a name")) }
            };
            let rest = rest.trim_start();
            let (word, value) = rest.split_at(
                rest.find(|character: char| character.is_whitespace() || character == '=')
                    .unwrap_or(rest.len()),
            );
            let size = |text: &str| {
                text.parse()
                    .ok()
                    .filter(|size| (1..=u32::MAX as usize).contains(size))
                    .ok_or_else(|| wrong("has a bad size"))
            };
            let (item, count) = match written.strip_suffix(']').and_then(|written| written.split_once('[')) {
                None => (written, Count::One),
                Some((item, "")) => (item, Count::Any),
                Some((item, count)) => (
                    item,
                    count.strip_prefix("<=").map_or_else(
                        || size(count).map(Count::Fixed),
                        |bound| size(bound).map(Count::AtMost),
                    )?,
                ),
            };
            let kind = match (item, item.parse::<DType>()) {
                ("byte", _) => Kind::Byte,
                ("char", _) => Kind::Number(DType::U8),
                ("string", _) => Kind::Text(None),
                _ if item.starts_with("string<=") => Kind::Text(Some(size(&item["string<=".len()..])?)),
                (_, Ok(dtype)) if !matches!(dtype, DType::F16 | DType::Bf16) => Kind::Number(dtype),
                _ if item.split('/').all(is_word) && !item.starts_with("wstring") => {
                    let (nested, below) = self.schema(&full_name(item, name), depth + 1)?;
                    height = height.max(below + 1);
                    Kind::Struct(nested)
                }
                _ => return Err(wrong("has a type that is not supported")),
            };
            if !is_word(word) {
                return Err(wrong("has a bad name"));
            }
            match value.trim_start().strip_prefix('=') {
                Some(_) if matches!(kind, Kind::Struct(_)) => {
                    return Err(wrong("has a struct as a constant"));
                }
                Some(value) => {
                    constants.push(Constant { name: word.into(), kind, value: value.trim().into() })
                }
                None => fields.push(Field { name: word.into(), kind, count, default: value.trim().into() }),
            }
        }
        Ok(self
            .done
            .entry(name.into())
            .insert_entry((Schema::new(name, fields, constants), height))
            .get()
            .clone())
    }
}
