//! Choosing which entry leaves a full cache.
//!
//! A store makes room first and inserts afterwards, so a new entry is never its own victim. No
//! policy is told the capacity: a store asks for a victim only when it is full, so its present
//! size is its capacity, however that is shared between shards or changed at run time.

mod adaptive;
mod evictor;
mod hits;
mod lfu;
mod queue;
mod random;
mod regions;
mod s3fifo;
#[cfg(test)]
mod tests;
mod tinylfu;

use std::fmt;
use std::str::FromStr;

pub use evictor::{Evictor, Member};
pub use hits::HitRecorder;

/// The rule that picks a victim. Under every rule, expired entries go before live ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Balances recency against frequency as the traffic demands, and resists scans and loops.
    /// Hits take no lock.
    #[default]
    Adaptive,
    /// A 1 % LRU window in front of a segmented LRU, with admission by a frequency sketch. The
    /// window is fixed, so keys that are read soon after they are written and then no more fare
    /// badly. Hits take a lock.
    WTinyLfu,
    /// A 10 % probationary FIFO, a main FIFO with reinsertion, and a ghost queue. Hits take no
    /// lock.
    S3Fifo,
    /// The entry read or written longest ago. Hits take a lock.
    Lru,
    /// The entry read or written least often since it came in; among equals, longest ago. Hits
    /// take a lock.
    Lfu,
    /// The entry that came in first. Reads and overwrites do not change the order.
    Fifo,
    /// Any entry, each as likely as another.
    Random,
    /// None: a full cache refuses new entries.
    NoEviction,
}

impl Policy {
    /// Every policy, the default first.
    pub const ALL: &[Policy] = &[
        Policy::Adaptive,
        Policy::WTinyLfu,
        Policy::S3Fifo,
        Policy::Lru,
        Policy::Lfu,
        Policy::Fifo,
        Policy::Random,
        Policy::NoEviction,
    ];

    /// The lower-case name, as printed and parsed.
    pub fn name(self) -> &'static str {
        match self {
            Policy::Adaptive => "adaptive",
            Policy::WTinyLfu => "w-tinylfu",
            Policy::S3Fifo => "s3-fifo",
            Policy::Lru => "lru",
            Policy::Lfu => "lfu",
            Policy::Fifo => "fifo",
            Policy::Random => "random",
            Policy::NoEviction => "noeviction",
        }
    }

    /// Whether the policy keeps a count of hits in each entry's [`Meta`](crate::Meta).
    pub fn counts_hits(self) -> bool {
        matches!(self, Policy::Adaptive | Policy::S3Fifo)
    }

    /// Whether the policy promises one order over all entries, which sharding would break.
    pub fn has_total_order(self) -> bool {
        matches!(self, Policy::Lru | Policy::Lfu | Policy::Fifo)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Parses a [name](Policy::name), ignoring case, hyphens and underscores.
impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let letters = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let found = Policy::ALL.iter().find(|policy| letters(policy.name()) == letters(text));
        found.copied().ok_or_else(|| UnknownPolicy(text.to_owned()))
    }
}

/// A text that names no [`Policy`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a policy; choose from {names}", names = all_names())]
pub struct UnknownPolicy(String);

fn all_names() -> String {
    Policy::ALL.iter().map(|policy| policy.name()).collect::<Vec<_>>().join(", ")
}
