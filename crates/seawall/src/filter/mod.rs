//! The existence filter: which keys certainly have no value.

mod bloom;
mod scan;

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::RandomState;
use futures_util::stream::{BoxStream, Stream};
use parking_lot::RwLock;
use tokio::sync::{Notify, watch};

use self::bloom::Bloom;
use crate::Error;

trait Keys<K, E>: Send + Sync {
    fn open(&self) -> BoxStream<'_, Result<K, E>>;
}

impl<K, E, S, F> Keys<K, E> for (S, F)
where
    S: Send + Sync,
    F: Fn(&S) -> BoxStream<'_, Result<K, E>> + Send + Sync,
{
    fn open(&self) -> BoxStream<'_, Result<K, E>> {
        self.1(&self.0)
    }
}

/// The settings of an existence filter: a Bloom filter of every key that has a value.
///
/// A key that it rejects is answered `None` with no load. **Whoever inserts a row must
/// [write](crate::Cache::write) or [invalidate](crate::Cache::invalidate) its key**, or the row is
/// missing until the next rebuild. Until the first build ends, and from a
/// [clear](crate::Cache::clear) until the next, it rejects nothing.
///
/// It takes about 1.7 bytes a key at the default error rate, and grows as keys are added.
#[must_use]
pub struct Filter<K, E> {
    keys: Box<dyn Keys<K, E>>,
    pub(crate) error_rate: f64,
    pub(crate) rebuild_every: Duration,
    expected_keys: usize,
}

impl<K, E> Filter<K, E> {
    /// A filter built from the streams that `keys` returns, such as `SELECT id FROM products`.
    ///
    /// Each must read current data. If one fails, or stalls for the
    /// [load timeout](crate::Builder::load_timeout), the filter stays as it was and tries again.
    pub fn new<S>(keys: impl Fn() -> S + Send + Sync + 'static) -> Self
    where
        S: Stream<Item = Result<K, E>> + Send + 'static,
    {
        Self::borrowing(keys, |keys| Box::pin(keys()))
    }

    /// As [`new`](Self::new), for streams that borrow from a `source`, as sqlx's do from their pool:
    /// `Filter::borrowing(pool, |pool| sqlx::query_scalar("SELECT id FROM products").fetch(pool))`.
    pub fn borrowing<S: Send + Sync + 'static>(
        source: S,
        keys: impl Fn(&S) -> BoxStream<'_, Result<K, E>> + Send + Sync + 'static,
    ) -> Self {
        let keys = Box::new((source, keys));
        Self { keys, error_rate: 0.01, rebuild_every: Duration::from_secs(3600), expected_keys: 0 }
    }

    /// The largest share of absent keys that it lets through. The default is 0.01.
    pub fn error_rate(self, error_rate: f64) -> Self {
        Self { error_rate, ..self }
    }

    /// The time between rebuilds, which drop deleted keys. The default is an hour.
    pub fn rebuild_every(self, rebuild_every: Duration) -> Self {
        Self { rebuild_every, ..self }
    }

    /// About how many keys there are, up to a billion. Without this the first build has to grow as it
    /// goes, and takes up to nine times the memory. Later ones go by the last count.
    pub fn expected_keys(self, expected_keys: usize) -> Self {
        Self { expected_keys: expected_keys.min(1_000_000_000), ..self }
    }
}

impl<K, E> fmt::Debug for Filter<K, E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut filter = formatter.debug_struct("Filter");
        filter.field("error_rate", &self.error_rate).finish_non_exhaustive()
    }
}

/// A filter at work.
pub(crate) struct Existence<K, E> {
    settings: Filter<K, E>,
    hasher: RandomState,
    generations: RwLock<Generations>,
    /// How the last scan ended, or `None` if there has been none since the start or a reset.
    outcome: watch::Sender<Option<Result<(), Error<E>>>>,
    was_reset: Notify,
}

/// A scan lists its new filter here before it opens the stream, and a writer adds its key after it
/// commits. So a key either is in the stream, or is added to the new filter.
#[derive(Default)]
struct Generations {
    serving: Option<Arc<Bloom>>,
    building: Option<Arc<Bloom>>,
}

impl<K, E> Existence<K, E> {
    pub fn new(settings: Filter<K, E>) -> Self {
        let (hasher, generations, outcome, was_reset) = Default::default();
        Self { settings, hasher, generations, outcome, was_reset }
    }

    pub fn rejects<Q: Hash + ?Sized>(&self, key: &Q) -> bool {
        let hash = self.hasher.hash_one(key);
        self.generations.read().serving.as_ref().is_some_and(|bloom| !bloom.contains(hash))
    }

    /// Notes that the key may have a value now.
    pub fn add(&self, key: &K)
    where
        K: Hash,
    {
        let hash = self.hasher.hash_one(key);
        let generations = self.generations.read();
        generations.serving.iter().chain(&generations.building).for_each(|bloom| bloom.add(hash));
    }

    /// Notes that any key may have a value now. A scan that is running is of no use either.
    pub fn reset(&self) {
        let mut generations = self.generations.write();
        *generations = Generations::default();
        self.outcome.send_replace(None);
        self.was_reset.notify_one();
    }

    pub fn is_ready(&self) -> bool {
        self.generations.read().serving.is_some()
    }

    /// Waits until it is built, or returns why the last attempt failed.
    pub async fn ready(&self) -> Result<(), Error<E>> {
        let mut outcome = self.outcome.subscribe();
        // The sender is `self`'s, so the channel stays open.
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|last| last.clone());
        outcome.filter(|_| !self.is_ready()).unwrap_or(Ok(()))
    }
}
