//! Hit counts that decay without ever being swept.
//!
//! A count is kept as its logarithm plus the present period, so decay is a subtraction done when
//! the score is read. The logarithm is the count's own `f32` exponent and top seven mantissa bits:
//! 128 steps for each doubling, and no table or `exp` to convert.

use crate::Meta;
use crate::policy::hits::COMPARED;

/// A period lasts this fraction of the cache's size in insertions. Further hits in the period of
/// a counted one are taken for the same burst, and only mark the entry referenced. A score loses
/// one step a period, so it halves each time the cache could have been refilled four times.
const PERIODS_PER_REFILL: usize = 32;

const DROPPED_MANTISSA_BITS: u32 = 16;
const ONE: i32 = (1f32.to_bits() >> DROPPED_MANTISSA_BITS) as i32;

const PERIOD: u32 = COMPARED >> 1;
const REFERENCED: u32 = COMPARED - PERIOD;
const SCORE_SHIFT: u32 = COMPARED.count_ones();

/// Counts events in periods whose length follows the cache's size.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Beat {
    periods: u32,
    events: u32,
}

impl Beat {
    #[inline]
    pub fn periods(self) -> u32 {
        self.periods
    }

    /// Counts an event in a cache of `entries`. Returns whether a new period began.
    #[inline]
    pub fn tick(&mut self, entries: usize) -> bool {
        self.events += 1;
        let ended = self.events as usize >= entries / PERIODS_PER_REFILL;
        if ended {
            *self = Beat { periods: self.periods.wrapping_add(1), events: 0 };
        }
        ended
    }
}

/// The logarithm of a decayed hit count: 0 for one fresh hit, 128 for two, -128 for a half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score(pub i32);

impl Score {
    /// No count gets above 256: there, one more hit is less than a step.
    pub const MAX: Score = Score(8 * 128);

    /// The inverse of [`Usage::rank`].
    #[inline(always)]
    pub fn of_rank(rank: u32) -> Score {
        Score(Score::MAX.0 - (!rank >> SCORE_SHIFT) as i32)
    }

    #[inline(always)]
    fn count(self) -> f32 {
        f32::from_bits(((self.0 + ONE).max(0) as u32) << DROPPED_MANTISSA_BITS)
    }

    #[inline(always)]
    fn plus(self, hits: f32) -> Score {
        Score(((self.count() + hits).to_bits() >> DROPPED_MANTISSA_BITS) as i32 - ONE)
    }
}

/// An entry's usage word, from the top: the period in which its score will have decayed to zero (20
/// bits), whether it is referenced, and the period of its last counted hit (11 bits).
///
/// Periods wrap after 32,768 refills. An entry left untouched for that long looks hot for a few
/// dozen refills, which only delays its eviction.
#[derive(Clone, Copy)]
pub(in crate::policy) struct Usage(u32);

impl Usage {
    /// A usage word this far above [`settled`](Self::settled) has a count of eight, which is
    /// enough: hits are ignored until it has decayed, so a hot entry is seldom written.
    pub const SATURATED: i32 = (3 * 128) << SCORE_SHIFT;

    /// The usage of an entry whose insertion is its latest hit.
    #[inline(always)]
    pub(super) fn new(earlier: Option<Score>, now: u32) -> Self {
        let score = earlier.map_or(0, |score| score.plus(1.0).0);
        Self(now.wrapping_add_signed(score) << SCORE_SHIFT | now & PERIOD)
    }

    /// What an entry looks like once it has been counted, at a score of zero, and referenced in
    /// period `now`.
    pub fn settled(now: u32) -> u32 {
        Usage::new(None, now).0 | REFERENCED
    }

    #[inline(always)]
    pub fn record_hit(meta: &Meta, settled: u32) {
        let (usage, now) = (Usage::of(meta), settled >> SCORE_SHIFT);
        let same_burst = (usage.0 ^ settled) & PERIOD == 0;
        let counted = settled.wrapping_add_signed(usage.score(now).plus(1.0).0 << SCORE_SHIFT);
        meta.set_usage(std::hint::select_unpredictable(same_burst, usage.0 | REFERENCED, counted));
    }

    pub fn count(meta: &Meta, settled: u32) -> u32 {
        Usage::of(meta).score(settled >> SCORE_SHIFT).count().round() as u32
    }

    #[inline(always)]
    pub(super) fn of(meta: &Meta) -> Self {
        Self(meta.usage())
    }

    #[inline(always)]
    pub(super) fn store(self, meta: &Meta) {
        meta.set_usage(self.0);
    }

    #[inline(always)]
    pub(super) fn is_referenced(self) -> bool {
        self.0 & REFERENCED != 0
    }

    #[inline(always)]
    pub(super) fn unreferenced(self) -> Self {
        Self(self.0 & !REFERENCED)
    }

    /// A number that is lower for a lower score: the usage word itself, turned so that the highest
    /// possible score comes last.
    #[inline(always)]
    pub(super) fn rank(self, now: u32) -> u32 {
        self.0.wrapping_sub(now.wrapping_add_signed(Score::MAX.0 + 1) << SCORE_SHIFT)
    }

    #[inline(always)]
    pub(super) fn score(self, now: u32) -> Score {
        Score::of_rank(self.rank(now))
    }

    /// The periods since the last counted hit, modulo 64 refills.
    #[inline(always)]
    pub(super) fn age(self, now: u32) -> u32 {
        now.wrapping_sub(self.0) & PERIOD
    }

    /// `None` if there was no earlier hit.
    #[inline(always)]
    pub(super) fn score_before_latest_hit(self, now: u32) -> Option<Score> {
        let when_hit = Score(((self.0 >> SCORE_SHIFT).wrapping_sub(self.0) & PERIOD) as i32);
        (when_hit.0 > 0).then(|| Score(self.score(now).0 - when_hit.0 + when_hit.plus(-1.0).0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hit(meta: &Meta, now: u32) -> Usage {
        Usage::record_hit(meta, Usage::settled(now));
        Usage::of(meta)
    }

    #[test]
    fn a_burst_counts_once_and_counts_halve_in_128_periods() {
        let meta = Meta::vacant();
        Usage::new(None, 5).store(&meta);
        assert_eq!(hit(&meta, 5).score(5), Score(0));
        assert_eq!(hit(&meta, 5).score_before_latest_hit(5), None);
        let later = hit(&meta, 5 + 128);
        assert_eq!(later.score(5 + 128), Score(64), "one and a half hits");
        assert_eq!(later.score_before_latest_hit(5 + 128), Some(Score(-128)));
    }

    #[test]
    fn scores_stay_in_range_across_the_wrap_of_time() {
        let meta = Meta::vacant();
        let start = u32::MAX - 5000;
        Usage::new(None, start).store(&meta);
        let scores = (1..10_000).map(|period| start.wrapping_add(period));
        let scores: Vec<_> = scores.map(|now| hit(&meta, now).score(now)).collect();
        assert!(scores.is_sorted());
        assert!((Score(6 * 128)..=Score::MAX).contains(&scores[9000]));
    }
}
