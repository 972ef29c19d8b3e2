//! `scheme://topic?option=value`.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

use crate::cuda::Location;
use crate::error::{Error, Result, invalid};
use crate::message::Message;
use crate::message::ros::Form;
use crate::os::clock::parse_duration;
use crate::transport::{Address, Options, Qos, Scheme, Wanted};

const OPTIONS: &str =
    "qos, depth, hold, rate, pool, timeout, device, copy, share, domain, key, as, listen, connect, shm";
const MAX_TOPIC: usize = 255;

/// A topic and an endpoint's options. Constructors also take it as text.
///
/// Both sides accept every option, so they can be given the same URL. A publisher also takes several, joined by `|`.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    text: String,
    pub(super) address: Address,
    pub(super) options: Options,
    /// The others of a list.
    pub(super) more: Vec<Url>,
}

impl Url {
    /// Parses `text`, with the options in `defaults`, such as `qos=sensor`, for those that it leaves out.
    pub fn with_defaults(text: &str, defaults: &str) -> Result<Self> {
        let mut urls = text.split('|').map(|one| {
            Self::parse_one(one, defaults)
                .map_err(|reason| Error::Url { url: one.into(), reason: reason.to_string() })
        });
        let first = urls.next().expect("a split has a part")?;
        Ok(Self { text: text.into(), more: urls.collect::<Result<_>>()?, ..first })
    }

    fn parse_one(text: &str, defaults: &str) -> Result<Self> {
        let (place, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, topic) = place.split_once("://").unwrap_or(("shm", place));
        let address = Address { scheme: scheme.parse()?, domain: 0, topic: parse_topic(topic)? };
        let mut url = Self { text: text.into(), address, options: Options::default(), more: Vec::new() };
        url.scheme().ensure_built()?;
        let ros_domain =
            std::env::var("ROS_DOMAIN_ID").ok().filter(|id| url.scheme() == Scheme::Dds && !id.is_empty());
        ros_domain
            .map(|id| url.set("domain", &id).map_err(|error| invalid!("from ROS_DOMAIN_ID, {error}")))
            .transpose()?;
        url.apply(defaults)?;
        url.apply(query)?;
        url.check().map(|()| url)
    }

    /// Refuses what the scheme cannot honour.
    fn check(&self) -> Result<()> {
        let (options, scheme) = (&self.options, self.scheme());
        let refusals = [
            (
                scheme != Scheme::Zenoh && options.zenoh != Default::default(),
                "listen, connect and shm are for zenoh://",
            ),
            (
                options.form.is_some()
                    && (scheme != Scheme::Dds || options.key.is_some() && options.form != Some(Form::Itself)),
                "as is for dds://, without a key",
            ),
            (
                self.needs_gateway() && options.share.is_some(),
                "share is for shm:// and intra://, without a key",
            ),
            (
                self.needs_gateway() && !self.lends() && !options.may_copy,
                "this always copies, so it takes no copy=never",
            ),
            (
                options.zenoh.shm && options.key.is_some(),
                "an endpoint with a key copies, so it takes no shm=1",
            ),
        ];
        refusals.into_iter().find(|refusal| refusal.0).map_or(Ok(()), |(_, reason)| Err(invalid!("{reason}")))
    }

    pub(super) fn needs_gateway(&self) -> bool {
        let is_local = matches!(self.scheme(), Scheme::Shm | Scheme::Intra) && self.options.key.is_none();
        !is_local && self.options.private.is_none()
    }

    /// Whether the back end has loans of its own.
    pub(super) fn lends(&self) -> bool {
        self.options.key.is_none() && (self.options.zenoh.shm || self.scheme() == Scheme::Shm2)
    }

    /// The URL of a publisher's own pool, and those that gateways serve.
    pub(super) fn split(&self) -> Result<(Self, Vec<Self>)> {
        let first = Self {
            text: self.text.split('|').next().unwrap_or_default().into(),
            more: Vec::new(),
            ..self.clone()
        };
        let (others, mut own): (Vec<_>, Vec<_>) =
            [first].into_iter().chain(self.more.clone()).partition(Self::needs_gateway);
        if own.len() > 1 {
            return Err(invalid!(
                "a list has at most one URL of shm:// or intra:// without a key, and {self} has more"
            ));
        }
        let private = || {
            let Options { pool, timeout, .. } = others[0].options;
            // There it is the size of zenoh's.
            let pool = pool.filter(|_| !others[0].options.zenoh.shm);
            Self {
                options: Options { pool, timeout, private: Some(String::new()), ..Options::default() },
                ..others[0].clone()
            }
        };
        let (own, usual) = (own.pop().unwrap_or_else(private), Options::default());
        let differs = |Options { pool, timeout, zenoh, .. }: &Options| {
            !zenoh.shm && pool.is_some_and(|pool| Some(pool) != own.options.pool)
                || ![usual.timeout, own.options.timeout].contains(timeout)
        };
        match others.iter().find(|other| differs(&other.options)) {
            Some(other) => {
                Err(invalid!("a list has one pool and one timeout; give those of {other} on {own}"))
            }
            None => Ok((own, others)),
        }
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

    /// Whether the topic is one of those that make up a service or an action.
    #[doc(hidden)]
    pub fn is_internal(&self) -> bool {
        self.address.is_internal()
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

    pub(crate) fn is_list(&self) -> bool {
        !self.more.is_empty()
    }

    pub(crate) fn without_pool(mut self) -> Self {
        self.options.pool = None;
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
        if T::CARRIES_VALUE && (url.scheme() != Scheme::Intra || url.needs_gateway() || !url.more.is_empty())
        {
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
        let endpoints = || match value.split(',').all(|endpoint| endpoint.contains('/')) {
            true => Ok(value.split(',').map(String::from).collect()),
            false => Err(expected(&"an endpoint such as tcp/127.0.0.1:7447, or several with commas")),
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
                    parse_duration(value).ok_or_else(|| expected(&"a time such as 200ms or 5s"))?;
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
            "key" if !value.is_empty() => options.key = Some(value.into()),
            "key" => return Err(expected(&"the path of a file from `zerolane keygen`")),
            "as" => options.form = Some(value.parse()?),
            "listen" => options.zenoh.listen = endpoints()?,
            "connect" => options.zenoh.connect = endpoints()?,
            "shm" if matches!(value, "0" | "1") => options.zenoh.shm = value == "1",
            "shm" => return Err(expected(&"0 or 1")),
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

impl<S: std::borrow::Borrow<str>> TryFrom<&[S]> for Url {
    type Error = Error;

    fn try_from(list: &[S]) -> Result<Self> {
        list.join("|").parse()
    }
}

impl<S: std::borrow::Borrow<str>, const N: usize> TryFrom<[S; N]> for Url {
    type Error = Error;

    fn try_from(list: [S; N]) -> Result<Self> {
        list.as_slice().try_into()
    }
}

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
