//! A read's result, with where it came from.

use std::time::Duration;

/// What [`Cache::lookup`](crate::Cache::lookup) found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer<V> {
    /// The key's value, or `None` if it has none.
    pub value: Option<V>,
    /// What gave the answer.
    pub source: Source,
    /// The time since the loader returned it. Zero for a rejected key.
    pub age: Duration,
    /// Why a value past its time-to-live was served, if it was.
    pub stale: Option<Stale>,
}

/// The stage that answered a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// A value or an absence in memory.
    Memory,
    /// The [key check](crate::Builder::key_check) rejected the key.
    KeyCheck,
    /// The [existence filter](crate::Builder::filter) rejected the key.
    Filter,
    /// The shared tier.
    Shared,
    /// A load that this read started.
    Loader,
    /// A load that another read had started.
    Flight,
}

/// The reason for serving a value past its time-to-live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stale {
    /// It is being refreshed: [`stale_while_refresh`](crate::Builder::stale_while_refresh) or
    /// [`never_expire`](crate::Builder::never_expire).
    Refreshing,
    /// Its load failed or was refused: [`stale_on_error`](crate::Builder::stale_on_error).
    LoadFailed,
    /// Its load is still running: [`soft_timeout`](crate::Builder::soft_timeout).
    LoadSlow,
}

impl<V> Answer<V> {
    pub(crate) fn new(value: Option<V>, source: Source, age: Duration) -> Self {
        Self { value, source, age, stale: None }
    }
}
