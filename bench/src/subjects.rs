//! Each cache behind one interface, with default settings and foldhash where it can be chosen.

use std::hash::Hash;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use quick_cache::UnitWeighter;
use quick_cache::sync::DefaultLifecycle;

/// The time-to-live in every timed cache: longer than any run.
pub const TTL: Duration = Duration::from_secs(3600);

/// A key or value type.
pub trait Item: Hash + Eq + Clone + Send + Sync + 'static {}
impl<T: Hash + Eq + Clone + Send + Sync + 'static> Item for T {}

/// A cache under test.
pub trait Subject<K, V>: Sync + 'static {
    /// Reads a key.
    fn get(&self, key: &K) -> Option<V>;
    /// Inserts or overwrites a key.
    fn insert(&self, key: K, value: V);
    /// Finishes any work that the cache has put off.
    fn settle(&self) {}
}

/// Something to do with each cache in turn. A closure cannot be generic.
pub trait Visitor<K, V> {
    /// Called with a cache's name and a way to make it.
    fn visit<S: Subject<K, V>>(&mut self, name: &'static str, make: impl FnOnce() -> S);
}

/// Shows `visitor` Seawall and then each peer that can do the job.
pub fn each<K: Item, V: Item>(capacity: usize, timed: bool, visitor: &mut impl Visitor<K, V>) {
    let seawall = seawall::memory::Cache::builder().capacity(capacity);
    let moka = moka::sync::Cache::builder().max_capacity(capacity as u64);
    if timed {
        visitor.visit("Seawall", || seawall.ttl(TTL).build());
        visitor.visit("quick_cache + `Instant`", || WithInstant(quick(capacity)));
        visitor.visit("moka", || moka.time_to_live(TTL).build_with_hasher(RandomState::default()));
    } else {
        visitor.visit("Seawall", || seawall.build());
        visitor.visit("quick_cache", || quick(capacity));
        visitor.visit("scc", || {
            scc::HashCache::with_capacity_and_hasher(capacity, capacity, RandomState::default())
        });
        visitor.visit("TinyUFO", || tinyufo::TinyUfo::new(capacity, capacity));
        visitor.visit("moka", || moka.build_with_hasher(RandomState::default()));
    }
}

type Quick<K, V> = quick_cache::sync::Cache<K, V, UnitWeighter, RandomState>;

/// quick_cache, which has no expiry.
pub fn quick<K: Item, V: Item>(capacity: usize) -> Quick<K, V> {
    Quick::with(
        capacity,
        capacity as u64,
        UnitWeighter,
        RandomState::default(),
        DefaultLifecycle::default(),
    )
}

/// What users of quick_cache write to get a time-to-live.
struct WithInstant<K, V>(Quick<K, (V, Instant)>);

impl<K: Item, V: Item> Subject<K, V> for seawall::memory::Cache<K, V> {
    #[inline(always)]
    fn get(&self, key: &K) -> Option<V> {
        self.get(key)
    }

    #[inline(always)]
    fn insert(&self, key: K, value: V) {
        self.insert(key, value);
    }
}

impl<K: Item, V: Item> Subject<K, V> for Quick<K, V> {
    #[inline(always)]
    fn get(&self, key: &K) -> Option<V> {
        self.get(key)
    }

    #[inline(always)]
    fn insert(&self, key: K, value: V) {
        self.insert(key, value);
    }
}

impl<K: Item, V: Item> Subject<K, V> for WithInstant<K, V> {
    #[inline(always)]
    fn get(&self, key: &K) -> Option<V> {
        self.0.get(key).filter(|(_, deadline)| Instant::now() < *deadline).map(|(value, _)| value)
    }

    #[inline(always)]
    fn insert(&self, key: K, value: V) {
        self.0.insert(key, (value, Instant::now() + TTL));
    }
}

impl<K: Item, V: Item> Subject<K, V> for scc::HashCache<K, V, RandomState> {
    #[inline(always)]
    fn get(&self, key: &K) -> Option<V> {
        self.read_sync(key, |_, value| value.clone())
    }

    #[inline(always)]
    fn insert(&self, key: K, value: V) {
        match self.entry_sync(key) {
            scc::hash_cache::Entry::Occupied(mut entry) => drop(entry.put(value)),
            scc::hash_cache::Entry::Vacant(entry) => drop(entry.put_entry(value)),
        }
    }
}

impl<K: Item, V: Item> Subject<K, V> for tinyufo::TinyUfo<K, V> {
    #[inline(always)]
    fn get(&self, key: &K) -> Option<V> {
        self.get(key)
    }

    #[inline(always)]
    fn insert(&self, key: K, value: V) {
        self.put(key, value, 1);
    }
}

impl<K: Item, V: Item> Subject<K, V> for moka::sync::Cache<K, V, RandomState> {
    #[inline(always)]
    fn get(&self, key: &K) -> Option<V> {
        self.get(key)
    }

    #[inline(always)]
    fn insert(&self, key: K, value: V) {
        self.insert(key, value);
    }

    fn settle(&self) {
        self.run_pending_tasks();
    }
}
