//! Building the existence filter from the user's stream of keys, again and again.

use std::hash::{BuildHasher, Hash};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::Existence;
use super::bloom::Bloom;
use crate::Error;

/// The least time between two scans, however often the cache is cleared. Each failure doubles it.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// How many keys are taken before other tasks get a turn, from a stream that is always ready.
const KEYS_PER_TURN: usize = 4096;

impl<K: Hash, E> Existence<K, E> {
    /// Keeps the filter built. It never returns.
    pub async fn keep_built(self: Arc<Self>, cache: Arc<str>, patience: Duration) {
        let (mut expected_keys, mut pause) = (self.settings.expected_keys, MIN_PAUSE);
        loop {
            // This scan answers every reset so far.
            self.was_reset.notified().now_or_never();
            let bloom = Arc::new(Bloom::new(expected_keys, self.settings.error_rate));
            self.generations.write().building = Some(Arc::clone(&bloom));
            let span = tracing::info_span!("seawall.filter", cache = &*cache);
            let scan = AssertUnwindSafe(self.scan(&bloom, &cache, patience).instrument(span));
            let outcome = scan.catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| Err(Error::Panicked { cache: cache.clone() }));
            if outcome.is_err() {
                tracing::warn!(cache = &*cache, retry_in = ?pause, "the scan for the existence filter failed");
                self.conclude(outcome);
                sleep(pause).await;
                pause = (pause * 2).min(MAX_PAUSE);
                continue;
            }
            // A quarter more, so that inserts between two scans seldom need another stage. A scan that
            // was cut short has counted too few.
            (expected_keys, pause) =
                ((bloom.len() + bloom.len() / 4).max(expected_keys / 2), MIN_PAUSE);
            drop(bloom);
            self.conclude(outcome);
            let rest = self.settings.rebuild_every;
            sleep(rest.min(MIN_PAUSE)).await;
            _ = timeout(rest.saturating_sub(MIN_PAUSE), self.was_reset.notified()).await;
        }
    }

    async fn scan(
        &self,
        bloom: &Bloom,
        cache: &Arc<str>,
        patience: Duration,
    ) -> Result<(), Error<E>> {
        let mut turns = self.settings.keys.open().ready_chunks(KEYS_PER_TURN);
        let stalled = |_| Error::Timeout { cache: cache.clone(), after: patience };
        while let Some(keys) = timeout(patience, turns.next()).await.map_err(stalled)? {
            if self.generations.read().building.is_none() {
                // A reset has made this scan useless.
                break;
            }
            let is_full = keys.len() == KEYS_PER_TURN;
            for key in keys {
                bloom.add(self.hasher.hash_one(key.map_err(|error| Error::Load(Arc::new(error)))?));
            }
            if is_full {
                yield_now().await;
            }
        }
        Ok(())
    }

    fn conclude(&self, outcome: Result<(), Error<E>>) {
        let mut generations = self.generations.write();
        // There is none if the filter was reset during the scan.
        let Some(built) = generations.building.take() else { return };
        if outcome.is_ok() {
            generations.serving = Some(built);
        }
        self.outcome.send_replace(Some(outcome));
    }
}
