//! Deadlines in a hierarchical timing wheel.
//!
//! A time is read as eleven base-64 digits. A slot is filed under the highest digit in which its
//! deadline differs from the wheel's position, so the first occupied bucket of the lowest occupied
//! level holds the first deadline. When the clock reaches a bucket, each slot in it has either
//! expired or is filed again, lower down. Most expire straight from a bucket a few milliseconds
//! wide; the lower levels exist so that no deadline is ever rounded.

use super::{Schedule, Step};
use crate::Slot;
use crate::clock::Time;
use crate::lists::Lists;

const DIGIT_BITS: u32 = 6;
const BUCKETS_PER_LEVEL: u32 = 1 << DIGIT_BITS;
const LEVELS: u32 = u64::BITS.div_ceil(DIGIT_BITS);
/// A wheel with nothing due is turned to the present once it is this far behind. Otherwise near
/// and far deadlines would share a wide bucket, and the near ones would wait for it to be sorted.
const MAX_DRIFT_NANOS: u64 = 10_000_000;

#[derive(Debug)]
pub(super) struct Wheel {
    buckets: Lists,
    /// For each level, a bit for each bucket that holds a slot.
    occupied: [u64; LEVELS as usize],
    /// No later than the present, nor than the start of any occupied bucket.
    position: Time,
    /// The bucket being emptied, which starts at `position`. The wheel does not turn meanwhile.
    open: Option<u32>,
}

impl Wheel {
    pub fn new() -> Self {
        Self {
            buckets: Lists::new(LEVELS * BUCKETS_PER_LEVEL),
            occupied: [0; LEVELS as usize],
            position: Time(0),
            open: None,
        }
    }

    /// Chooses the bucket for `deadline` and marks it occupied.
    fn occupy(&mut self, deadline: Time) -> u32 {
        let deadline = deadline.max(self.position).0;
        let level = ((deadline ^ self.position.0) | 1).ilog2() / DIGIT_BITS;
        let digit = (deadline >> (level * DIGIT_BITS)) as u32 % BUCKETS_PER_LEVEL;
        self.occupied[level as usize] |= 1 << digit;
        level * BUCKETS_PER_LEVEL + digit
    }

    fn vacate(&mut self, emptied: Option<u32>) {
        let Some(bucket) = emptied else { return };
        self.occupied[(bucket / BUCKETS_PER_LEVEL) as usize] &=
            !(1 << (bucket % BUCKETS_PER_LEVEL));
        if self.open == emptied {
            self.open = None;
        }
    }

    /// The bucket to work on next, and when it starts.
    fn next_bucket(&self) -> Option<(u32, Time)> {
        if let Some(bucket) = self.open {
            return Some((bucket, self.position));
        }
        let level = self.occupied.iter().position(|&buckets| buckets != 0)?;
        let bucket = level as u32 * BUCKETS_PER_LEVEL + self.occupied[level].trailing_zeros();
        Some((bucket, self.start_of(bucket)))
    }

    fn start_of(&self, bucket: u32) -> Time {
        let shift = bucket / BUCKETS_PER_LEVEL * DIGIT_BITS;
        let higher_digits = self.position.0 >> shift >> DIGIT_BITS << DIGIT_BITS;
        Time((higher_digits | u64::from(bucket % BUCKETS_PER_LEVEL)) << shift)
    }
}

impl Schedule for Wheel {
    fn add(&mut self, slot: Slot, deadline: Time, now: Time) -> Time {
        if now.0.saturating_sub(self.position.0) > MAX_DRIFT_NANOS && now < self.next_due() {
            self.position = now;
        }
        let bucket = self.occupy(deadline);
        self.buckets.push_back(bucket, slot);
        self.start_of(bucket)
    }

    fn cancel(&mut self, slot: Slot) {
        let emptied = self.buckets.remove(slot);
        self.vacate(emptied);
    }

    fn next_due(&self) -> Time {
        self.next_bucket().map_or(Time::NEVER, |(_, start)| start)
    }

    fn step(&mut self, now: Time, deadline_of: &dyn Fn(Slot) -> Time) -> Step {
        let Some((bucket, start)) = self.next_bucket().filter(|&(_, start)| start <= now) else {
            return Step::Idle;
        };
        (self.open, self.position) = (Some(bucket), start);
        let slot = self.buckets.front(bucket).expect("the bucket is marked occupied");
        let deadline = deadline_of(slot);
        if deadline <= now {
            return Step::Expired(slot);
        }
        let later_bucket = self.occupy(deadline);
        let emptied = self.buckets.move_to_back(later_bucket, slot);
        self.vacate(emptied);
        Step::Moved
    }
}
