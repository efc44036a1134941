//! What can become of an entry.

use std::fmt;

/// Why an entry left the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// Its time-to-live or idle timeout ran out.
    Expired,
    /// The policy chose it to make room.
    Evicted,
    /// Another value was written for its key, even if that one was refused.
    Replaced,
    /// It was removed by `remove`, `update`, `retain` or `clear`.
    Explicit,
}

/// What [`Cache::update`](crate::Cache::update) should do with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update<V> {
    /// Store this value.
    Set(V),
    /// Remove the entry, if there is one.
    Remove,
    /// Change nothing.
    Keep,
}

/// Why the cache would not take an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The entry alone outweighs the capacity.
    #[error("the entry weighs more than the cache's whole capacity")]
    TooHeavy,
    /// There is no room, and the policy is [`Policy::NoEviction`](crate::Policy::NoEviction).
    #[error("the cache is full and its policy never evicts; remove entries or raise the capacity")]
    Full,
}

/// An entry that the cache would not take, handed back. Any older value for the key is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused<K, V> {
    /// The key that was offered.
    pub key: K,
    /// The value that was offered.
    pub value: V,
    /// Why it was refused.
    pub reason: Refusal,
}

impl<K, V> fmt::Display for Refused<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(formatter)
    }
}

impl<K: fmt::Debug, V: fmt::Debug> std::error::Error for Refused<K, V> {}
