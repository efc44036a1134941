//! How many loads of one key are running.
//!
//! Each invalidation lets a new load of the key start beside the old ones. A key that is written
//! often and loads slowly, as a locked row does, would otherwise take the whole cap.

use std::collections::hash_map::Entry;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

const MAX_LOADS_OF_A_KEY: usize = 4;

/// Knows keys by their hashes.
#[derive(Default)]
pub(crate) struct Overlap {
    loads: Mutex<HashMap<u64, usize>>,
    /// The keys that are at the limit. While there are none, a new load reads only this.
    crowded: AtomicUsize,
    eased: Notify,
}

/// Counts a load until it is dropped.
pub(crate) struct Counted<'a> {
    overlap: &'a Overlap,
    keys: Vec<u64>,
}

impl Overlap {
    pub fn count(&self, keys: Vec<u64>) -> Counted<'_> {
        let mut loads = self.loads.lock();
        for &key in &keys {
            let count = loads.entry(key).or_default();
            *count += 1;
            if *count == MAX_LOADS_OF_A_KEY {
                self.crowded.fetch_add(1, Relaxed);
            }
        }
        Counted { overlap: self, keys }
    }

    #[inline]
    pub(super) fn has_room(&self, keys: impl FnOnce() -> Vec<u64>) -> bool {
        self.crowded.load(Relaxed) == 0 || {
            let (keys, loads) = (keys(), self.loads.lock());
            keys.iter().all(|key| loads.get(key).is_none_or(|&count| count < MAX_LOADS_OF_A_KEY))
        }
    }

    pub(super) async fn room(&self, keys: impl Fn() -> Vec<u64>) {
        loop {
            let eased = self.eased.notified();
            if self.has_room(&keys) {
                return;
            }
            eased.await;
        }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let Overlap { loads, crowded, eased } = self.overlap;
        let mut loads = loads.lock();
        for &key in &self.keys {
            let Entry::Occupied(mut count) = loads.entry(key) else { continue };
            if *count.get() == MAX_LOADS_OF_A_KEY {
                crowded.fetch_sub(1, Relaxed);
                eased.notify_waiters();
            }
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
