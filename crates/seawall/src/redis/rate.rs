//! A rate limit for the whole fleet.

use std::time::Duration;

use super::fleet::Fleet;
use super::names::Prefix;
use super::net::Request;
use super::scripts::RATE;
use crate::limit::{Limit, Limited, Limiter};

/// Ten years, which keeps the script's sums exact in a double.
const MAX_MICROS: u64 = 315_360_000_000_000;

pub(super) struct FleetLimiter {
    limit: Limit,
    /// Applies the limit to this instance alone while the server is out of reach.
    fallback: Limiter,
}

impl FleetLimiter {
    pub fn new(limit: Limit) -> Self {
        Self { limit, fallback: Limiter::new(limit) }
    }

    /// Takes a turn if one is within `patience`, and returns the wait for it.
    pub async fn reserve(
        &self,
        fleet: &Fleet,
        prefix: &Prefix,
        patience: Duration,
    ) -> Result<Duration, Limited> {
        if let Some(spans) = self.limit.spans() {
            let [interval, early, longest] =
                spans.map(|nanos| nanos.div_ceil(1000).min(MAX_MICROS));
            let patience = patience.as_micros().min(longest.into()) as u64;
            let request =
                Request::script(&RATE, prefix.rate_limit()).arg(interval).arg(early).arg(patience);
            if let Ok((wait, _)) = fleet.call::<i64>(request).await {
                let time = Duration::from_micros(wait.unsigned_abs());
                return if wait >= 0 { Ok(time) } else { Err(Limited { retry_after: time }) };
            }
        }
        self.fallback.reserve(1, patience)
    }
}
