//! Rate limiters: the token bucket and the leaky bucket, for everything or for each key.
//!
//! ```
//! use seawall::limit::{Limit, Limiter, Rate};
//!
//! let logins = Limiter::new(Limit::token_bucket(Rate::per_minute(10), 2));
//! assert!(logins.try_acquire().is_ok() && logins.try_acquire().is_ok());
//! let refused = logins.try_acquire().unwrap_err();
//! assert!(refused.retry_after.as_secs() <= 6);
//! ```
//!
//! They go by tokio's clock, so a test can pause them. Only waiting needs a runtime.

mod bucket;
mod limiter;

use std::time::Duration;

pub use self::limiter::{KeyedLimiter, Limiter};

/// How often something may happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// Nanoseconds between two events, or `None` for never.
    interval: Option<u64>,
}

impl Rate {
    /// `count` events in each `period`, evenly spaced. A count of zero allows none.
    pub fn new(count: u32, period: Duration) -> Self {
        let interval = (count > 0).then(|| period.as_nanos().div_ceil(count.into()));
        Self { interval: interval.map(|interval| interval.try_into().unwrap_or(u64::MAX)) }
    }

    /// `count` events a second.
    pub fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` events a minute.
    pub fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// How many events fit in `span`.
    pub(crate) fn count_in(self, span: Duration) -> usize {
        let fit = |interval: u64| span.as_nanos() / u128::from(interval.max(1));
        self.interval.map_or(0, fit).try_into().unwrap_or(usize::MAX)
    }
}

/// A rate, and what becomes of events that arrive faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    rate: Rate,
    /// How many may go ahead at once after a quiet spell.
    burst: u32,
    /// How many more may wait for their turn.
    queue: u32,
}

impl Limit {
    /// Lets up to `burst` events through at once, refills at `rate`, and refuses the rest. Nothing
    /// waits. A burst of zero allows nothing.
    pub fn token_bucket(rate: Rate, burst: u32) -> Self {
        Self { rate, burst, queue: 0 }
    }

    /// Lets events through evenly at `rate`, in order. Up to `queue` wait for their turn, and the
    /// rest are refused.
    pub fn leaky_bucket(rate: Rate, queue: u32) -> Self {
        Self { rate, burst: 1, queue }
    }

    /// In nanoseconds: the time between two events, how early one may be, and how long one may wait.
    /// `None` if it allows nothing.
    pub(crate) fn spans(self) -> Option<[u64; 3]> {
        let (interval, early) = (self.rate.interval?, self.burst.checked_sub(1)?);
        Some([1, early, self.queue].map(|turns| interval.saturating_mul(turns.into())))
    }

    /// The same rate and burst, with room for any number to wait.
    pub(crate) fn without_refusals(self) -> Self {
        Self { queue: u32::MAX, ..self }
    }

    /// A steady pace for one caller, who may catch up on `slack` of lateness.
    pub(crate) fn pace(rate: Rate, slack: Duration) -> Self {
        let burst = u32::try_from(rate.count_in(slack)).unwrap_or(u32::MAX).max(1);
        Self { rate, burst, queue: u32::MAX }
    }
}

/// A limiter's refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the rate limit is reached; try again in {retry_after:?}")]
#[non_exhaustive]
pub struct Limited {
    /// When there will be room, if nobody else takes it.
    pub retry_after: Duration,
}
