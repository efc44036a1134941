//! What a store and its policy share about each entry.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The number of the place where a store keeps one entry. Below [`SLOT_LIMIT`].
///
/// The top seven bits number a chunk of the store's memory and the rest are an offset in it.
/// Offsets should be dense; chunks may have any length.
pub type Slot = u32;

/// The bits of a [`Slot`] that hold its offset.
pub const OFFSET_BITS: u32 = 25;

/// No slot is this high; linked lists use the numbers from here up to mark their ends.
pub const SLOT_LIMIT: Slot = 0xF000_0000;

const REGION: u32 = 0b011;
const TIMED: u32 = 0b100;
const FLAG_BITS: u32 = 3;

/// 29 well-mixed bits of a key's hash. Different keys may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u32);

impl Fingerprint {
    /// Takes the high bits of `hash`.
    #[inline]
    pub fn new(hash: u32) -> Self {
        Self(hash >> FLAG_BITS << FLAG_BITS)
    }

    /// The bits at the top of a word, for choosing a bucket.
    #[inline]
    pub fn high(self) -> u32 {
        self.0
    }

    /// The bits at the bottom of a word, for telling apart the keys in a bucket.
    #[inline]
    pub fn low(self) -> u32 {
        self.0 >> FLAG_BITS
    }
}

/// Eight bytes kept beside each entry. All zeroes is a valid value and means a vacant slot.
///
/// Readers and writers each own one word, so neither needs a read-modify-write.
#[derive(Debug)]
pub struct Meta {
    /// The policy's record of hits. Anyone may overwrite it: a lost update costs one hit's credit.
    usage: AtomicU32,
    /// Fingerprint and flags, written only under the store's lock.
    identity: AtomicU32,
}

impl Meta {
    /// The metadata of a slot with no entry.
    pub const fn vacant() -> Self {
        Self { usage: AtomicU32::new(0), identity: AtomicU32::new(0) }
    }

    /// Prepares a slot for a new entry.
    #[inline]
    pub fn reset(&self, fingerprint: Fingerprint) {
        self.usage.store(0, Relaxed);
        self.identity.store(fingerprint.0, Relaxed);
    }

    /// The fingerprint of the entry's key.
    #[inline]
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::new(self.identity.load(Relaxed))
    }

    /// Whether the entry has a deadline.
    #[inline]
    pub fn is_timed(&self) -> bool {
        // Pairs with `set_timed`: a reader that sees the flag sees the deadline stored before it.
        self.identity.load(Acquire) & TIMED != 0
    }

    /// Says whether the entry has a deadline. Store the deadline first.
    #[inline]
    pub fn set_timed(&self, timed: bool) {
        self.set_flags(TIMED, if timed { TIMED } else { 0 });
    }

    /// The word in which a policy that [counts hits](crate::policy::Policy::counts_hits) keeps its
    /// count. For an entry that no such policy holds, the word is the store's own.
    #[inline]
    pub fn usage(&self) -> u32 {
        self.usage.load(Relaxed)
    }

    /// Overwrites [`usage`](Self::usage).
    #[inline]
    pub fn set_usage(&self, usage: u32) {
        self.usage.store(usage, Relaxed);
    }

    /// Which of the policy's queues holds the entry: 1 to 3, or 0 for none.
    #[inline]
    pub(crate) fn region(&self) -> u32 {
        self.identity.load(Relaxed) & REGION
    }

    #[inline]
    pub(crate) fn set_region(&self, region: u32) {
        self.set_flags(REGION, region);
    }

    #[inline]
    fn set_flags(&self, mask: u32, flags: u32) {
        self.identity.store(self.identity.load(Relaxed) & !mask | flags, Release);
    }
}

/// A policy's view of its store.
pub trait Slots {
    /// How many entries the store holds.
    fn count(&self) -> usize;

    /// The weight of them all.
    fn total_weight(&self) -> u64;

    /// The weight of the entry in `slot`: at least 1.
    fn weight(&self, slot: Slot) -> u64;

    /// The metadata of any slot. One that has no memory is [vacant](Meta::vacant).
    fn meta(&self, slot: Slot) -> &Meta;

    /// Visits entries round and round, from `hand`, until `visit` returns false, and returns the
    /// hand to go on from. The order must be unrelated to the order of insertion, since neighbours
    /// in time have similar scores. Any `hand` is valid; the store must not be empty.
    fn sweep(&self, hand: u32, visit: impl FnMut(Slot, &Meta) -> bool) -> u32;

    /// Hints that the entry in `slot` may be evicted soon.
    fn prefetch_entry(&self, _slot: Slot, _fingerprint: Fingerprint) {}

    /// Hints that `memory` will be used soon. It is here because this crate has no `unsafe`.
    fn prefetch<T>(&self, _memory: &T) {}
}
