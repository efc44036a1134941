//! The settings for what may reach the loader.

use std::time::Duration;

use super::Builder;
use crate::limit::Limit;
use crate::{Breaker, Filter};

/// # Protecting the database
impl<K, V, E> Builder<K, V, E> {
    /// A key that fails `is_well_formed` has no value. It is neither loaded nor remembered.
    pub fn key_check(self, is_well_formed: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self { key_check: Some(Box::new(is_well_formed)), ..self }
    }

    /// Answers for keys that do not exist without loading them, even the first time.
    pub fn filter(self, filter: Filter<K, E>) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// The most loads that run at once. The default is 128. A batch is one load.
    pub fn max_loads(mut self, loads: usize) -> Self {
        self.guards.max_loads = loads;
        self
    }

    /// The most loads that wait to run. The default is 10,000. Any more fail with
    /// [`Error::Overloaded`](crate::Error::Overloaded).
    pub fn max_queued(mut self, loads: usize) -> Self {
        self.guards.max_queued = loads;
        self
    }

    /// How long a load may wait to run, for a leaky bucket and the cap together. The default is the
    /// [load timeout](Self::load_timeout), which starts only once it runs.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.guards.queue_timeout = Some(timeout);
        self
    }

    /// Tunes the circuit breaker, or turns it off.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.guards.breaker = breaker;
        self
    }

    /// Names the loader's errors that mean the database is down or swamped, such as a refused
    /// connection. They count towards opening the [`Breaker`], as timeouts always do.
    pub fn outage_if(mut self, is_outage: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.loaders.is_outage = Some(Box::new(is_outage));
        self
    }

    /// Limits how often loads start. Any more fail with
    /// [`Error::RateLimited`](crate::Error::RateLimited). A batch is one load.
    pub fn rate_limit(mut self, limit: Limit) -> Self {
        self.guards.rate_limit = Some(limit);
        self
    }

    /// Limits how often any one key is loaded, as a hot key is that keeps failing or being
    /// invalidated. It tracks the 10,000 keys that are loaded most.
    pub fn key_rate_limit(mut self, limit: Limit) -> Self {
        self.guards.key_rate_limit = Some(limit);
        self
    }
}
