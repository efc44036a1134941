//! What is remembered of evicted keys, in four bytes each.
//!
//! A full bucket forgets a ghost at random, not its oldest. Some ghosts therefore last many times
//! the average, which lets a loop much longer than the history work its way into the cache.

use super::score::{Beat, Score, Usage};
use super::{MAIN, WINDOW};
use crate::{Fingerprint, Meta, Slots};

const WAYS: usize = 4;
/// Two and a half ghosts for each entry.
const GHOSTS_PER_TWO_ENTRIES: usize = 5;
/// A ghost has only just left if its region has evicted for at most this many periods since:
/// about a tenth of the cache. A slightly larger region would have kept it.
const JUST_LEFT_PERIODS: u8 = 3;
/// The main region is not blamed for evicting an entry that was hit within this many periods, half
/// a refill: a larger window would have kept that one too. Blaming it would shrink the window
/// whenever the working set drifts, which is when the window matters most.
const RECENT_PERIODS: u32 = 16;

// A ghost's word, from the top: 12 bits of fingerprint, never all zero; 1 for its region; 8 for
// that region's period of evictions; 11 for its score plus the time, so that it decays unattended.
const CHECK_SHIFT: u32 = 20;
const LEFT_MAIN: u32 = 1 << 19;
const DEPARTURE_SHIFT: u32 = 11;
const SCORE: u32 = (1 << DEPARTURE_SHIFT) - 1;
/// Scores are raised to this, a sixteenth of a hit. That leaves 16 refills of the cache before
/// one wraps, by when all but one ghost in 600 is forgotten.
const LOWEST_SCORE: Score = Score(-4 * 128);

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(16))]
struct Bucket([u32; WAYS]);

impl Bucket {
    /// A bit for each ghost with this `check`.
    #[inline(always)]
    fn matching(&self, check: u32) -> u32 {
        let [a, b, c, d] = self.0.map(|word| u32::from(word >> CHECK_SHIFT == check));
        a | b << 1 | c << 2 | d << 3
    }
}

/// A key that was in the cache before.
#[derive(Clone, Copy)]
pub(super) struct Ghost {
    pub score: Score,
    /// The region that evicted it, if that was a moment ago.
    pub just_left: Option<u32>,
}

#[derive(Debug)]
pub(super) struct History {
    /// Empty until the first eviction.
    buckets: Box<[Bucket]>,
    /// Evictions from the window and from the main region.
    departures: [Beat; 2],
    dice: fastrand::Rng,
}

impl History {
    pub fn new(seed: u64) -> Self {
        let dice = fastrand::Rng::with_seed(seed);
        Self { buckets: Box::default(), departures: Default::default(), dice }
    }

    #[inline(always)]
    pub fn prefetch(&self, slots: &impl Slots, fingerprint: Fingerprint) {
        if let Some(bucket) = self.buckets.get(self.index(fingerprint)) {
            slots.prefetch(bucket);
        }
    }

    /// Remembers an entry that is being evicted from a cache of `entries`.
    #[inline(always)]
    pub fn add(&mut self, meta: &Meta, now: u32, entries: usize) {
        let (key, usage, in_main) = (meta.fingerprint(), Usage::of(meta), meta.region() == MAIN);
        // A blameless eviction is filed with the window's, too long ago to move the boundary.
        let is_blameless = in_main & (usage.age(now) < RECENT_PERIODS);
        let left_main = in_main & !is_blameless;
        let departures = &mut self.departures[usize::from(left_main)];
        let new_period = departures.tick(entries);
        let backdating = u8::from(is_blameless) * (JUST_LEFT_PERIODS + 1);
        let word = check(key) << CHECK_SHIFT
            | if left_main { LEFT_MAIN } else { 0 }
            | u32::from((departures.periods() as u8).wrapping_sub(backdating)) << DEPARTURE_SHIFT
            | now.wrapping_add_signed(usage.score(now).max(LOWEST_SCORE).0) & SCORE;
        if new_period || self.buckets.is_empty() {
            self.fit(entries);
        }
        let bucket = &mut self.buckets[self.index(key)];
        let any_way = 1 << (WAYS as u32 + self.dice.u32(..) % WAYS as u32);
        bucket.0[(bucket.matching(0) | any_way).trailing_zeros() as usize % WAYS] = word;
    }

    /// Finds and forgets a key that has come back.
    #[inline(always)]
    pub fn take(&mut self, key: Fingerprint, now: u32) -> Option<Ghost> {
        let bucket = self.buckets.get_mut(self.index(key))?;
        let way = bucket.matching(check(key)).trailing_zeros();
        let word = std::mem::take(bucket.0.get_mut(way as usize)?);
        let left_main = word & LEFT_MAIN != 0;
        let departures = self.departures[usize::from(left_main)].periods();
        let absence = departures.wrapping_sub(word >> DEPARTURE_SHIFT) as u8;
        let below_max = now.wrapping_add_signed(Score::MAX.0).wrapping_sub(word) & SCORE;
        Some(Ghost {
            score: Score(Score::MAX.0 - below_max as i32),
            just_left: (absence <= JUST_LEFT_PERIODS).then_some(if left_main {
                MAIN
            } else {
                WINDOW
            }),
        })
    }

    pub fn trim(&mut self, entries: usize) {
        if !self.buckets.is_empty() {
            self.fit(entries);
        }
    }

    /// Resizes the history if the cache's size has moved far from it. Buckets are in fingerprint
    /// order, so stretching the array leaves most ghosts where they will be looked for.
    #[cold]
    fn fit(&mut self, entries: usize) {
        let wanted = (entries * GHOSTS_PER_TWO_ENTRIES).div_ceil(2 * WAYS).max(1);
        let present = self.buckets.len();
        if (wanted - wanted / 4..=wanted + wanted / 2).contains(&present) {
            return;
        }
        let source = |index: usize| (index as u64 * present as u64 / wanted as u64) as usize;
        let stretched = (0..wanted).map(|index| self.buckets.get(source(index)).copied());
        self.buckets = stretched.map(Option::unwrap_or_default).collect();
    }

    #[inline(always)]
    fn index(&self, key: Fingerprint) -> usize {
        ((u64::from(key.high()) * self.buckets.len() as u64) >> 32) as usize
    }
}

#[inline]
fn check(key: Fingerprint) -> u32 {
    (key.low() & u32::MAX >> CHECK_SHIFT).max(1)
}
