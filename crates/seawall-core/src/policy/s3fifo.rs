//! S3-FIFO (Yang and others, SOSP 2023).

use std::collections::VecDeque;

use super::HitRecorder;
use super::evictor::{Member, Order};
use super::regions::Regions;
use crate::{Fingerprint, Meta, Slot, Slots};

const SMALL: u32 = 1;
const MAIN: u32 = 2;

/// Hits are counted up to three.
pub(super) const SATURATED: u32 = 3;
/// The hits in the small queue that earn a place in the main one.
const PROMOTED: u32 = 2;

#[inline]
pub(super) fn record_hit(meta: &Meta) {
    meta.set_usage((meta.usage() + 1).min(SATURATED));
}

#[derive(Debug)]
pub(super) struct S3Fifo {
    regions: Regions,
    ghosts: Ghosts,
}

impl S3Fifo {
    pub fn new() -> Self {
        Self { regions: Regions::new(), ghosts: Ghosts::default() }
    }
}

impl Order for S3Fifo {
    fn insert(&mut self, slots: &impl Slots, Member { slot, .. }: Member<'_>, _: &HitRecorder) {
        let returning = self.ghosts.take(slots.meta(slot).fingerprint());
        self.regions.push_back(slots, if returning { MAIN } else { SMALL }, slot);
    }

    fn replace(&mut self, slots: &impl Slots, old: Slot, Member { slot: new, .. }: Member<'_>) {
        self.regions.replace(slots, old, new);
    }

    fn remove(&mut self, slots: &impl Slots, slot: Slot) {
        self.regions.remove(slots, slot);
    }

    fn evict(&mut self, slots: &impl Slots, _: u64) -> Option<Slot> {
        // One promotion and three decrements use up any entry's hits, unless readers keep adding.
        let mut reprieves = 4 * slots.count();
        loop {
            let small_is_full = self.regions.weight(SMALL) >= slots.total_weight().div_ceil(10);
            let region = if small_is_full { SMALL } else { MAIN };
            let slot = self.regions.front(region)?;
            let meta = slots.meta(slot);
            let usage_if_spared = match region {
                SMALL => (meta.usage() >= PROMOTED).then_some(0),
                _ => meta.usage().checked_sub(1),
            };
            if let Some(usage) = usage_if_spared.filter(|_| reprieves > 0) {
                reprieves -= 1;
                meta.set_usage(usage);
                self.regions.move_to_back(slots, MAIN, slot);
                continue;
            }
            if region == SMALL {
                self.ghosts.push(meta.fingerprint());
                self.ghosts.truncate(slots.count() * 9 / 10);
            }
            self.regions.remove(slots, slot);
            return Some(slot);
        }
    }

    fn trim(&mut self, slots: &impl Slots) {
        self.ghosts.truncate(slots.count());
        self.ghosts.order.shrink_to_fit();
        self.ghosts.numbers.shrink_to_fit();
    }
}

/// The keys most recently evicted from the small queue.
#[derive(Debug, Default)]
struct Ghosts {
    order: VecDeque<Fingerprint>,
    /// Each ghost's place in the whole sequence of evictions. One that has returned is absent
    /// here but keeps its place in `order`.
    numbers: foldhash::HashMap<Fingerprint, u32>,
    /// The number of the ghost at the front of `order`.
    first: u32,
}

impl Ghosts {
    fn push(&mut self, fingerprint: Fingerprint) {
        self.numbers.insert(fingerprint, self.first.wrapping_add(self.order.len() as u32));
        self.order.push_back(fingerprint);
    }

    fn take(&mut self, fingerprint: Fingerprint) -> bool {
        self.numbers.remove(&fingerprint).is_some()
    }

    fn truncate(&mut self, limit: usize) {
        for oldest in self.order.drain(..self.order.len().saturating_sub(limit)) {
            if self.numbers.get(&oldest) == Some(&self.first) {
                self.numbers.remove(&oldest);
            }
            self.first = self.first.wrapping_add(1);
        }
    }
}
