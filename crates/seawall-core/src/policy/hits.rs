//! The part of a policy that runs on the reader's side, without the store's lock.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::{Policy, adaptive, s3fifo};
use crate::Meta;

/// The bits of an entry's usage word that, when they match the recorder's, settle it.
pub(super) const COMPARED: u32 = 0xFFF;

/// Records hits for one [`Evictor`](super::Evictor).
#[derive(Debug)]
pub struct HitRecorder {
    /// The usage word of an entry to which one more hit makes no difference.
    settled: AtomicU32,
    policy: Policy,
}

impl HitRecorder {
    /// A recorder for `policy`.
    pub fn new(policy: Policy) -> Self {
        let settled = match policy {
            Policy::Adaptive => adaptive::Usage::settled(0),
            Policy::S3Fifo => s3fifo::SATURATED,
            // These leave every usage word at zero: the first three never settle, the rest always.
            Policy::WTinyLfu | Policy::Lru | Policy::Lfu => u32::MAX,
            Policy::Fifo | Policy::Random | Policy::NoEviction => 0,
        };
        Self { settled: AtomicU32::new(settled), policy }
    }

    /// Records a hit. Returns false if that takes the lock and
    /// [`Evictor::hit`](super::Evictor::hit) instead.
    #[inline(always)]
    #[must_use]
    pub fn record(&self, meta: &Meta) -> bool {
        let settled = self.settled.load(Relaxed);
        let excess = meta.usage().wrapping_sub(settled);
        // The same test for every policy, and all that a hit costs while nothing is inserted.
        if excess & COMPARED == 0 {
            return true;
        }
        match self.policy {
            Policy::Adaptive if excess as i32 >= adaptive::Usage::SATURATED => {}
            Policy::Adaptive => adaptive::Usage::record_hit(meta, settled),
            Policy::S3Fifo => s3fifo::record_hit(meta),
            _ => return false,
        }
        true
    }

    /// The hits that the policy credits an entry with, after decay. Zero if it counts none.
    pub fn count(&self, meta: &Meta) -> u32 {
        match self.policy {
            Policy::Adaptive => adaptive::Usage::count(meta, self.settled.load(Relaxed)),
            Policy::S3Fifo => meta.usage(),
            _ => 0,
        }
    }

    pub(super) fn publish(&self, settled: u32) {
        self.settled.store(settled, Relaxed);
    }
}
