//! The forms that values of settings take.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

pub type Parsed<T> = Result<T, String>;

pub fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Parsed<T> {
    within(text.parse().map_err(|_| "argument couldn't be parsed into an integer")?, range)
}

/// Bytes. As in Redis, `k`, `m` and `g` are powers of 1,000, and `kb`, `mb` and `gb` of 1,024.
pub fn size(text: &str, range: RangeInclusive<i64>) -> Parsed<usize> {
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let units = [("", 1), ("b", 1), ("k", 1000), ("m", 1_000_000), ("g", 1_000_000_000)];
    let mut units = units.into_iter().chain([("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30)]);
    let unit = units.find(|unit| text[digits.len()..].eq_ignore_ascii_case(unit.0));
    let bytes =
        digits.parse().ok().zip(unit).and_then(|(count, unit)| u64::checked_mul(count, unit.1));
    let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
    within(bytes.ok_or("argument must be a memory value, such as 100mb")?, range)
}

fn within<T: TryFrom<i64>>(number: i64, range: RangeInclusive<i64>) -> Parsed<T> {
    let fitting = T::try_from(number).ok().filter(|_| range.contains(&number));
    fitting.ok_or_else(|| {
        format!("argument must be between {} and {} inclusive", range.start(), range.end())
    })
}

pub fn switch(text: &str) -> Parsed<bool> {
    match &*text.to_ascii_lowercase() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("argument must be 'yes' or 'no'".into()),
    }
}

pub fn path(text: &str) -> Parsed<Option<PathBuf>> {
    Ok((!text.is_empty()).then(|| text.into()))
}

fn joined<T: Display>(
    items: impl IntoIterator<Item = T>,
    formatter: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    formatter
        .write_str(&items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" "))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Closed,
    /// Whichever is free. It is a number once the server listens.
    Any,
    Number(u16),
}

impl Port {
    pub fn number(self) -> u16 {
        if let Self::Number(number) = self { number } else { 0 }
    }
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        Ok(match text {
            "any" => Self::Any,
            "0" => Self::Closed,
            _ => Self::Number(number(text, 1..=65_535)?),
        })
    }
}

impl Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Any { formatter.write_str("any") } else { self.number().fmt(formatter) }
    }
}

/// Addresses, each with whether the server may do without it.
#[derive(Clone, Debug)]
pub struct Addresses(pub Vec<(IpAddr, bool)>);

impl Addresses {
    pub fn loopback() -> Self {
        Self(vec![(Ipv4Addr::LOCALHOST.into(), false), (Ipv6Addr::LOCALHOST.into(), true)])
    }
}

impl FromStr for Addresses {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let address = |word: &str| {
            let address = match word.trim_start_matches('-') {
                "*" => Ipv4Addr::UNSPECIFIED.into(),
                "::*" => Ipv6Addr::UNSPECIFIED.into(),
                "localhost" => Ipv4Addr::LOCALHOST.into(),
                other => other.parse().map_err(|_| format!("{other:?} is not an IP address"))?,
            };
            Ok((address, word.starts_with('-')))
        };
        text.split_whitespace().map(address).collect::<Parsed<_>>().map(Self)
    }
}

impl Display for Addresses {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        joined(
            self.0.iter().map(|it| format!("{}{}", if it.1 { "-" } else { "" }, it.0)),
            formatter,
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    Required,
    Optional,
    Off,
}

impl FromStr for ClientAuth {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        match switch(text) {
            Ok(true) => Ok(Self::Required),
            Ok(false) => Ok(Self::Off),
            Err(_) if text.eq_ignore_ascii_case("optional") => Ok(Self::Optional),
            Err(_) => Err("argument must be 'yes', 'no' or 'optional'".into()),
        }
    }
}

impl Display for ClientAuth {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["yes", "optional", "no"][*self as usize])
    }
}

/// A client is closed if its unsent bytes pass `hard`, or stay past `soft` for `seconds`. Zero is no
/// limit.
#[derive(Clone, Copy, Debug)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub seconds: u64,
}

impl OutputLimit {
    pub fn most(self) -> usize {
        if self.hard == 0 { usize::MAX } else { self.hard }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Default for OutputLimits {
    fn default() -> Self {
        Self {
            normal: OutputLimit { hard: 1 << 30, soft: 0, seconds: 0 },
            replica: OutputLimit { hard: 256 << 20, soft: 64 << 20, seconds: 60 },
            pubsub: OutputLimit { hard: 32 << 20, soft: 8 << 20, seconds: 60 },
        }
    }
}

impl OutputLimits {
    /// Changes the classes that `text` names.
    pub fn with(mut self, text: &str) -> Parsed<Self> {
        for group in text.split_whitespace().collect::<Vec<_>>().chunks(4) {
            let &[class, hard, soft, seconds] = group else {
                return Err("Wrong number of arguments in buffer limit configuration.".into());
            };
            let limit = match &*class.to_ascii_lowercase() {
                "normal" => &mut self.normal,
                "replica" | "slave" => &mut self.replica,
                "pubsub" => &mut self.pubsub,
                _ => {
                    return Err(
                        "Invalid client class specified in buffer limit configuration.".into()
                    );
                }
            };
            let any = || 0..=i64::MAX;
            *limit = OutputLimit {
                hard: size(hard, any())?,
                soft: size(soft, any())?,
                seconds: number(seconds, any())?,
            };
        }
        Ok(self)
    }
}

impl Display for OutputLimits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let classes = [("normal", self.normal), ("slave", self.replica), ("pubsub", self.pubsub)];
        joined(
            classes.map(|(name, it)| format!("{name} {} {} {}", it.hard, it.soft, it.seconds)),
            formatter,
        )
    }
}

/// A snapshot is due once, for any of these, so many seconds have passed with so many changes.
#[derive(Clone, Debug)]
pub struct SavePoints(pub Vec<(u64, u64)>);

impl FromStr for SavePoints {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let numbers: Result<Vec<u64>, _> = text.split_whitespace().map(str::parse).collect();
        match numbers.as_deref().map(<[u64]>::as_chunks) {
            Ok((pairs, [])) => {
                Ok(Self(pairs.iter().map(|&[seconds, changes]| (seconds, changes)).collect()))
            }
            _ => Err("Invalid save parameters: give pairs of seconds and changes, or \"\"".into()),
        }
    }
}

impl Display for SavePoints {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        joined(self.0.iter().flat_map(|&(seconds, changes)| [seconds, changes]), formatter)
    }
}

/// The server that this one copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Primary {
    pub host: String,
    pub port: u16,
}

impl Primary {
    pub fn parse(text: &str) -> Parsed<Option<Self>> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => {
                Ok(None)
            }
            [host, port] => Ok(Some(Self { host: host.into(), port: number(port, 0..=65_535)? })),
            _ => Err("give a host and a port".into()),
        }
    }
}

impl Display for Primary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.host, self.port)
    }
}
