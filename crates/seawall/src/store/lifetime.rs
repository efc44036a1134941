//! How long an entry is fresh, and what may be done with it afterwards.
//!
//! ```text
//! loaded ─── fresh ───┬─── refresh ahead ───┬─── stale, if a setting allows ───┬─► removed
//!                fresh until             expires
//! ```

use std::time::Duration;

use crate::memory::Time;
use crate::{Expiry, Stale};

pub(crate) type TtlFrom<K, V> = Box<dyn Fn(&K, &V) -> Expiry + Send + Sync>;
pub(crate) type Predicate<T> = Box<dyn Fn(&T) -> bool + Send + Sync>;

/// Long enough to absorb a flood for one id, and short enough that a row inserted behind the
/// cache's back soon shows.
const DEFAULT_ABSENCE_TTL: Duration = Duration::from_secs(10);
const DEFAULT_JITTER: f64 = 0.1;

/// A duration of [`Duration::MAX`] has no end, and one of zero turns its feature off.
pub(crate) struct Lifetimes<K, V> {
    pub ttl: Duration,
    pub ttl_from: Option<TtlFrom<K, V>>,
    pub absence_ttl: Option<Duration>,
    pub jitter: f64,
    pub refresh_ahead: Duration,
    pub never_expire: Option<Predicate<K>>,
    /// How long past its expiry a value may be served, for each reason.
    pub stale_while_refresh: Duration,
    pub stale_on_error: Duration,
    pub stale_when_slow: Duration,
}

impl<K, V> Default for Lifetimes<K, V> {
    fn default() -> Self {
        Self {
            ttl: Duration::MAX,
            ttl_from: None,
            absence_ttl: None,
            jitter: DEFAULT_JITTER,
            refresh_ahead: Duration::ZERO,
            never_expire: None,
            stale_while_refresh: Duration::ZERO,
            stale_on_error: Duration::ZERO,
            stale_when_slow: Duration::ZERO,
        }
    }
}

impl<K, V> Lifetimes<K, V> {
    /// The time-to-live of a value, or of an absence.
    pub fn ttl(&self, key: &K, value: Option<&V>) -> Duration {
        match (value, &self.ttl_from) {
            (None, _) => self.absence_ttl.unwrap_or(self.ttl.min(DEFAULT_ABSENCE_TTL)),
            (Some(_), None) => self.ttl,
            (Some(value), Some(ttl_from)) => match ttl_from(key, value) {
                Expiry::After(ttl) => ttl,
                Expiry::Never => Duration::MAX,
            },
        }
    }

    pub fn jitter(&self, ttl: Duration) -> Duration {
        let Ok(nanos) = u64::try_from(ttl.as_nanos()) else { return Duration::MAX };
        let cut = nanos as f64 * self.jitter * fastrand::f64();
        Duration::from_nanos(nanos.saturating_sub(cut as u64))
    }

    /// A value is fresh for at least half its life, so that a short one is not refreshed by every
    /// read.
    pub fn fresh_for(&self, ttl: Duration) -> Duration {
        ttl - self.refresh_ahead.min(ttl / 2)
    }

    /// Undoes [`fresh_for`](Self::fresh_for), which saves each entry a word.
    pub fn expires_at(&self, loaded_at: Time, fresh_until: Time) -> Time {
        fresh_until + self.refresh_ahead.min(fresh_until.since(loaded_at))
    }

    /// How long past its expiry the key's value may be served for `reason`.
    pub fn grace(&self, key: &K, reason: Stale) -> Duration {
        match reason {
            Stale::Refreshing if self.never_expire.as_ref().is_some_and(|is_hot| is_hot(key)) => {
                Duration::MAX
            }
            Stale::Refreshing => self.stale_while_refresh,
            Stale::LoadFailed => self.stale_on_error,
            Stale::LoadSlow => self.stale_when_slow,
        }
    }

    /// How long past its expiry the key's value is of any use.
    pub fn longest_grace(&self, key: &K) -> Duration {
        self.grace(key, Stale::Refreshing).max(self.stale_on_error).max(self.stale_when_slow)
    }

    /// Whether a value that is not fresh can ever be served without waiting for its load.
    pub fn refreshes_behind(&self) -> bool {
        !(self.refresh_ahead.is_zero() && self.stale_while_refresh.is_zero())
            || self.never_expire.is_some()
    }
}
