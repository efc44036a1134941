//! The sharded keyspace, and the [`Db`] through which a thread works on it.
//!
//! A command locks all the shards that it needs, in order, before it starts, and so is atomic.

mod access;
mod blocking;
mod changes;
mod db;
mod events;
mod interests;
mod reclaim;
mod tracking;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use parking_lot::Mutex;

pub use self::access::{Found, Lifetime, PREFETCHED};
pub use self::blocking::Waiter;
pub use self::changes::Watch;
pub use self::db::{Actor, Db, Shards};
pub use self::events::Classes;
use self::interests::Interests;
use self::tracking::Readers;
pub use self::tracking::{Tracking, TrackingMode, TrackingOptions};
use crate::config::Config;
use crate::node::wall_clock;
use crate::store::{Disposal, Millis, Store};

/// Enough that two threads seldom want the same one.
const SHARDS_PER_THREAD: usize = 4;

pub struct Keyspace {
    shards: Box<[Padded]>,
    /// The shards themselves, what they last reported holding, and the clients' buffers.
    used: AtomicIsize,
}

#[repr(align(128))]
struct Padded {
    shard: Mutex<Shard>,
    /// How many entries could be evicted at the last report.
    evictable: AtomicUsize,
}

pub struct Shard {
    pub store: Store,
    pub counts: Counts,
    watches: Interests<Watch>,
    waiters: Interests<Waiter>,
    readers: Readers,
    reported: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    pub evicted: u64,
    /// Never reset.
    pub changes: u64,
}

impl Keyspace {
    pub fn new(config: &Config, disposal: Disposal) -> Self {
        let wanted = if config.threads == 1 { 1 } else { config.threads * SHARDS_PER_THREAD };
        let shard = |_| Padded {
            shard: Mutex::new(Shard {
                store: Store::new(
                    config.maxmemory_policy,
                    wall_clock().as_millis() as Millis,
                    disposal.clone(),
                ),
                counts: Counts::default(),
                watches: Interests::default(),
                waiters: Interests::default(),
                readers: Readers::default(),
                reported: 0,
            }),
            evictable: AtomicUsize::new(0),
        };
        let count = wanted.next_power_of_two().min(Shards::BITS as usize);
        Self {
            shards: (0..count).map(shard).collect(),
            used: AtomicIsize::new((count * size_of::<Padded>()) as isize),
        }
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// The memory that counts towards `maxmemory`.
    #[inline(always)]
    pub fn used(&self) -> usize {
        self.used.load(Relaxed).max(0) as usize
    }

    /// Says that something which took `*reported` bytes now takes `bytes`.
    #[inline]
    pub fn report(&self, reported: &mut usize, bytes: usize) {
        if *reported != bytes {
            self.used
                .fetch_add(bytes as isize - std::mem::replace(reported, bytes) as isize, Relaxed);
        }
    }
}
