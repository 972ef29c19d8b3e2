//! `scheme://topic?option=value`.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

use crate::cuda::Location;
use crate::error::{Error, Result, invalid};
use crate::message::Message;
use crate::transport::{Address, Options, Qos, Scheme, Wanted};

const OPTIONS: &str = "qos, depth, hold, rate, pool, timeout, device, copy, share, domain";
const MAX_TOPIC: usize = 255;

/// A topic and an endpoint's options. Constructors also take it as text.
///
/// Both sides accept every option, so they can be given the same URL.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    text: String,
    pub(super) address: Address,
    pub(super) options: Options,
}

impl Url {
    /// Parses `text`, with the options in `defaults`, such as `qos=sensor`, for those that it leaves out.
    pub fn with_defaults(text: &str, defaults: &str) -> Result<Self> {
        let parse = || {
            let (place, query) = text.split_once('?').unwrap_or((text, ""));
            let (scheme, topic) = place.split_once("://").unwrap_or(("shm", place));
            let address = Address { scheme: scheme.parse()?, domain: 0, topic: parse_topic(topic)? };
            let mut url = Self { text: text.into(), address, options: Options::default() };
            url.apply(defaults)?;
            url.apply(query)?;
            Ok(url)
        };
        parse().map_err(|reason: Error| Error::Url { url: text.into(), reason: reason.to_string() })
    }

    /// Makes a subscriber accept only device memory that it cannot write, unless `share=` names a method.
    ///
    /// It is for code that hands payloads to frameworks which ignore a read-only flag.
    pub fn write_protected(mut self) -> Self {
        self.options.write_protected = true;
        self
    }

    /// How far the topic reaches.
    pub fn scheme(&self) -> Scheme {
        self.address.scheme
    }

    /// The topic, without a leading slash.
    pub fn topic(&self) -> &str {
        &self.address.topic
    }

    /// Whether endpoints on the two find each other, whatever their options.
    pub fn same_topic(&self, other: &Self) -> bool {
        self.address == other.address
    }

    /// What happens when a queue is full.
    pub fn qos(&self) -> Qos {
        self.options.qos
    }

    /// How many samples a subscriber may keep at once.
    pub fn hold(&self) -> u32 {
        self.options.hold
    }

    /// How long a loan or a reliable publish waits.
    pub fn timeout(&self) -> Duration {
        self.options.timeout
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// The same options, on a topic below this one.
    pub(crate) fn below(&self, name: &str) -> Self {
        let topic = format!("{}/{name}", self.topic());
        Self { address: Address { topic, ..self.address.clone() }, ..self.clone() }
    }

    pub(crate) fn with_queue(mut self, qos: Qos, depth: u32) -> Self {
        (self.options.qos, self.options.depth) = (qos, Some(depth));
        self
    }

    pub(crate) fn holding_more(mut self, count: u32) -> Self {
        self.options.hold = Options::MAX_COUNT.min(self.options.hold + count);
        self
    }

    /// Without what is meant for large payloads.
    pub(crate) fn on_host(mut self) -> Self {
        (self.options.device, self.options.pool) = (Wanted::Host, None);
        self
    }

    /// Converts a constructor's argument, and checks that the scheme can carry `T`.
    pub(super) fn carrying<T: Message>(url: impl TryInto<Self, Error: Into<Error>>) -> Result<Self> {
        let url = url.try_into().map_err(Into::into)?;
        if T::CARRIES_VALUE && url.scheme() != Scheme::Intra {
            let reason = "a Rust value cannot leave its process; use intra://".into();
            return Err(Error::Url { url: url.text, reason });
        }
        Ok(url)
    }

    fn apply(&mut self, query: &str) -> Result<()> {
        let mut seen = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if seen.contains(&name) {
                return Err(invalid!("{name} is given twice"));
            }
            seen.push(name);
            self.set(name, value)?;
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let expected = |what: &dyn Display| invalid!("{name}={value:?} is not {what}");
        let count = || {
            let count = value.parse().ok().filter(|count| (1..=Options::MAX_COUNT).contains(count));
            count.ok_or_else(|| expected(&format_args!("a count from 1 to {}", Options::MAX_COUNT)))
        };
        let options = &mut self.options;
        match name {
            "qos" => options.qos = value.parse()?,
            "depth" => options.depth = Some(count()?),
            "hold" => options.hold = count()?,
            "rate" => {
                let hertz = value.parse::<f64>().ok().filter(|hertz| hertz.is_finite());
                let period = hertz.and_then(|hertz| Duration::try_from_secs_f64(hertz.recip()).ok());
                options.period = Some(period.ok_or_else(|| expected(&"a number of Hz above 0"))?);
            }
            "pool" => {
                let size = value.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
                options.pool = Some(size.ok_or_else(|| expected(&"a size such as 512MiB"))?.0 as usize);
            }
            "timeout" => {
                options.timeout =
                    humantime::parse_duration(value).map_err(|_| expected(&"a time such as 200ms or 5s"))?;
            }
            "device" => {
                options.device = match (value, value.parse()) {
                    ("any", _) => Wanted::Any,
                    ("cuda", _) => Wanted::Cuda(None),
                    (_, Ok(Location::Host)) => Wanted::Host,
                    (_, Ok(Location::Cuda(ordinal))) => Wanted::Cuda(Some(ordinal)),
                    (_, Err(_)) => return Err(expected(&"one of any, cpu, cuda, cuda:N")),
                }
            }
            "copy" if matches!(value, "allow" | "never") => options.may_copy = value == "allow",
            "copy" => return Err(expected(&"one of allow, never")),
            "share" if value == "auto" => options.share = None,
            "share" => {
                options.share = Some(value.parse().map_err(|_| expected(&"one of auto, ipc, vmm, pinned"))?)
            }
            "domain" => {
                self.address.domain = value.parse().map_err(|_| expected(&"a number from 0 to 4294967295"))?
            }
            _ => return Err(invalid!("unknown option {name:?}; valid are {OPTIONS}")),
        }
        Ok(())
    }
}

fn parse_topic(text: &str) -> Result<String> {
    let topic = text.strip_prefix('/').unwrap_or(text);
    if let Some(odd) =
        topic.chars().find(|&character| !character.is_alphanumeric() && !"_-./".contains(character))
    {
        return Err(invalid!("a topic has letters, digits and _ - . / but no {odd:?}"));
    }
    if topic.split('/').any(str::is_empty) {
        return Err(invalid!("the topic, or a part of it between slashes, is empty"));
    }
    if topic.len() > MAX_TOPIC {
        return Err(invalid!("a topic has at most {MAX_TOPIC} bytes, not {}", topic.len()));
    }
    Ok(topic.into())
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::with_defaults(text, "")
    }
}

macro_rules! from_text {
    ($($text:ty),*) => {
        $(impl TryFrom<$text> for Url {
            type Error = Error;

            fn try_from(text: $text) -> Result<Self> {
                text.parse()
            }
        })*
    };
}
from_text!(&str, &String, String);

impl From<&Self> for Url {
    fn from(url: &Self) -> Self {
        url.clone()
    }
}

impl Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
