//! A Bloom filter that grows: a series of filters, each larger and stricter than the last, so that
//! their error rates add up to less than the one asked for.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fastbloom::AtomicBloomFilter;

/// Each stage holds four times as many keys as the one before, so these outlast any memory.
const STAGES: usize = 20;
const MIN_KEYS: usize = 1024;

/// A set of hashes that may hold some that were never added.
///
/// The bits are relaxed atomics. A read that must see an addition is one that the caller has
/// ordered after it.
pub(super) struct Bloom {
    stages: [OnceLock<AtomicBloomFilter>; STAGES],
    first_capacity: usize,
    error_rate: f64,
    len: AtomicUsize,
}

impl Bloom {
    pub fn new(expected_keys: usize, error_rate: f64) -> Self {
        let first_capacity = expected_keys.max(MIN_KEYS);
        Self { stages: Default::default(), first_capacity, error_rate, len: AtomicUsize::new(0) }
    }

    pub fn contains(&self, hash: u64) -> bool {
        // Largest first, since most keys are there.
        self.stages.iter().rev().filter_map(OnceLock::get).any(|stage| stage.contains_hash(hash))
    }

    pub fn add(&self, hash: u64) {
        // A key that is written again and again must not make the filter grow.
        if self.contains(hash) {
            return;
        }
        let (mut index, mut capacity, mut stage) =
            (self.len.fetch_add(1, Relaxed), self.first_capacity, 0);
        while index >= capacity && stage < STAGES - 1 {
            (index, capacity, stage) = (index - capacity, capacity.saturating_mul(4), stage + 1);
        }
        let error_rate = self.error_rate / f64::from(2 << stage);
        let new = || AtomicBloomFilter::with_false_pos(error_rate).expected_items(capacity);
        self.stages[stage].get_or_init(new).insert_hash(hash);
    }

    /// About how many different hashes have been added.
    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_rate_holds_at_three_hundred_times_the_expected_size() {
        let (bloom, mut random) = (Bloom::new(0, 0.01), fastrand::Rng::with_seed(1));
        let keys: Vec<_> = (0..300 * MIN_KEYS).map(|_| random.u64(..)).collect();
        keys.iter().for_each(|&key| bloom.add(key));
        assert!(keys.iter().all(|&key| bloom.contains(key)));
        let false_positives = (0..200_000).filter(|_| bloom.contains(random.u64(..))).count();
        assert!(false_positives <= 2000, "{false_positives}");

        let len = bloom.len();
        keys.iter().for_each(|&key| bloom.add(key));
        assert_eq!(bloom.len(), len);
    }
}
