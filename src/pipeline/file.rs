//! Reading a pipeline file. Every complaint names its line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use anyhow::{Error, Result, anyhow};
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::context::Mistake;
use super::{Context, Stage, Wiring};
use crate::{Scheme, Url};

const COMMON_KEYS: &str = "name, kind, process, restart, ends_pipeline, input, output, device and tolerance";

/// Makes a stage, calls back when that has happened, and runs it.
pub(super) type Job = Box<dyn FnOnce(&Context, &dyn Fn() -> Result<()>) -> Result<()> + Send>;

/// How each kind of stage reads its settings.
pub(super) type Kinds = BTreeMap<&'static str, fn(Spanned<DeValue<'_>>) -> Result<Job, toml::de::Error>>;

pub(super) fn job<S: Stage>(table: Spanned<DeValue<'_>>) -> Result<Job, toml::de::Error> {
    let settings = serde::Deserialize::deserialize(table.into_deserializer())?;
    Ok(Box::new(move |context, made| {
        let stage = S::new(settings, context)?;
        made()?;
        stage.run(context)
    }))
}

/// One `[[stage]]`.
pub(super) struct Entry {
    pub name: String,
    pub process: String,
    pub restart: bool,
    pub ends_pipeline: bool,
    pub wiring: Wiring,
    is_command: bool,
    /// Such as `pipeline.toml:7`, for the table and for each of its keys.
    place: String,
    key_places: BTreeMap<String, String>,
}

impl Entry {
    /// Says where in the file a stage's error comes from.
    pub fn explain(&self, error: &Error) -> String {
        let key = error.downcast_ref::<Mistake>().and_then(|mistake| self.key_places.get(mistake.key));
        format!("{}: stage {}: {error:#}", key.unwrap_or(&self.place), self.name)
    }

    pub fn feeds(&self, input: &Url) -> bool {
        self.wiring.outputs.iter().any(|output| output.same_topic(input))
    }

    fn mistake(&self, key: &'static str, text: String) -> Error {
        anyhow!(self.explain(&Context::blame(key, anyhow!(text))))
    }
}

struct Source<'a> {
    path: &'a Path,
    text: &'a str,
}

pub(super) fn parse(path: &Path, text: &str, kinds: &Kinds) -> Result<(Vec<Entry>, Vec<Job>)> {
    let source = Source { path, text };
    let (mut entries, mut jobs) = (Vec::new(), Vec::new());
    for (key, value) in DeTable::parse(text).map_err(|error| source.refusal(&error, 0..0))?.into_inner() {
        let stages = match (key.get_ref().as_ref(), value.into_inner()) {
            ("stage", DeValue::Array(stages)) => stages,
            (name, _) => {
                return Err(source
                    .at(key.span(), format!("{name:?} is out of place; each stage starts with [[stage]]")));
            }
        };
        for stage in stages {
            let span = stage.span();
            let DeValue::Table(table) = stage.into_inner() else {
                return Err(source.at(span, "a stage is a table, which starts with [[stage]]"));
            };
            let (entry, job) = source.entry(table, span, kinds)?;
            entries.push(entry);
            jobs.push(job);
        }
    }
    if entries.is_empty() {
        return Err(source.at(0..0, "there is no [[stage]]"));
    }
    entries.iter().enumerate().try_for_each(|(index, entry)| check(entry, &entries[..index], &entries))?;
    Ok((entries, jobs))
}

fn check(entry: &Entry, earlier: &[Entry], all: &[Entry]) -> Result<()> {
    if let Some(twin) = earlier.iter().find(|other| other.name == entry.name) {
        return Err(entry
            .mistake("name", format!("the stage at {} has that name too; give each its own", twin.place)));
    }
    let mut fellows = earlier.iter().filter(|other| other.process == entry.process);
    if let Some(other) = fellows.find(|other| other.is_command || entry.is_command) {
        return Err(entry.mistake(
            "process",
            format!("it cannot share a process with {}: a command has its own", other.name),
        ));
    }
    for input in entry.wiring.inputs.iter().filter(|input| input.scheme() == Scheme::Intra) {
        let feeders: Vec<_> = all.iter().filter(|other| other.feeds(input)).collect();
        if let Some(other) =
            feeders.first().filter(|_| feeders.iter().all(|other| other.process != entry.process))
        {
            let text =
                format!("{input} stays within one process, and {} runs in another; use shm://", other.name);
            return Err(entry.mistake("input", text));
        }
    }
    Ok(())
}

impl Source<'_> {
    fn place(&self, span: Range<usize>) -> String {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.path.display())
    }

    fn at(&self, span: Range<usize>, what: impl Display) -> Error {
        anyhow!("{}: {what}", self.place(span))
    }

    fn refusal(&self, error: &toml::de::Error, otherwise: Range<usize>) -> Error {
        self.at(error.span().unwrap_or(otherwise), error.message())
    }

    fn value<T: DeserializeOwned>(&self, value: Spanned<DeValue<'_>>) -> Result<T> {
        let span = value.span();
        T::deserialize(value.into_deserializer()).map_err(|error| self.refusal(&error, span))
    }

    fn parsed<T, E: Display>(
        &self,
        value: Spanned<DeValue<'_>>,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T> {
        let span = value.span();
        parse(&self.value::<String>(value)?).map_err(|error| self.at(span, error))
    }

    /// One URL, or a list of them.
    fn urls(&self, value: Option<Spanned<DeValue<'_>>>) -> Result<Vec<Url>> {
        let values = match value.as_ref().map(Spanned::get_ref) {
            Some(DeValue::Array(values)) => values.to_vec(),
            _ => value.into_iter().collect(),
        };
        values.into_iter().map(|value| self.parsed(value, str::parse)).collect()
    }

    fn entry(&self, mut table: DeTable<'_>, span: Range<usize>, kinds: &Kinds) -> Result<(Entry, Job)> {
        let key_places =
            table.keys().map(|key| (key.get_ref().to_string(), self.place(key.span()))).collect();
        let valid = || kinds.keys().copied().collect::<Vec<_>>().join(", ");
        let kind = match table.remove("kind") {
            Some(kind) => self.parsed(kind, |kind| {
                let known = kinds.get_key_value(kind).map(|(kind, _)| *kind);
                known.ok_or_else(|| format!("unknown kind {kind:?}; valid are {}", valid()))
            })?,
            None if table.contains_key("command") => "command",
            None => return Err(self.at(span, format!("the stage needs a command, or a kind: {}", valid()))),
        };
        let mut label = |key| table.remove(key).map(|value| self.parsed(value, check_name)).transpose();
        let name = label("name")?.unwrap_or_else(|| kind.into());
        let process = label("process")?.unwrap_or_else(|| name.clone());
        let mut flag = |key| table.remove(key).map_or(Ok(false), |value| self.value(value));
        let (restart, ends_pipeline) = (flag("restart")?, flag("ends_pipeline")?);
        let time = |text: &str| {
            crate::os::clock::parse_duration(text)
                .ok_or_else(|| format!("{text:?} is not a time such as 10ms"))
        };
        let wiring = Wiring {
            inputs: self.urls(table.remove("input"))?,
            outputs: self.urls(table.remove("output"))?,
            device: table
                .remove("device")
                .map(|value| self.parsed(value, str::parse))
                .transpose()?
                .unwrap_or_default(),
            tolerance: table.remove("tolerance").map(|value| self.parsed(value, time)).transpose()?,
        };
        let job = kinds[kind](Spanned::new(span.clone(), DeValue::Table(table))).map_err(|error| {
            let refusal = self.refusal(&error, span.clone());
            match error.message().starts_with("unknown field") {
                true => anyhow!("{refusal}; every stage also takes {COMMON_KEYS}"),
                false => refusal,
            }
        })?;
        let (is_command, place) = (kind == "command", self.place(span));
        Ok((Entry { name, process, restart, ends_pipeline, wiring, is_command, place, key_places }, job))
    }
}

fn check_name(name: &str) -> Result<String, String> {
    match (1..=64).contains(&name.len()) && !name.contains(char::is_control) {
        true => Ok(name.into()),
        false => Err(format!("{name:?} is not a name of 1 to 64 bytes without control characters")),
    }
}
