//! W-TinyLFU (Einziger, Friedman and Manes, 2017), with a fixed window.

pub(super) mod sketch;

use self::sketch::Sketch;
use super::HitRecorder;
use super::evictor::{Member, Order};
use super::regions::Regions;
use crate::{Slot, Slots};

const WINDOW: u32 = 1;
const PROBATION: u32 = 2;
const PROTECTED: u32 = 3;

#[derive(Debug)]
pub(super) struct TinyLfu {
    regions: Regions,
    sketch: Sketch,
}

impl TinyLfu {
    pub fn new() -> Self {
        Self { regions: Regions::new(), sketch: Sketch::new() }
    }

    /// Moves the oldest entries of `region` to probation until it fits `limit` or only `newest`
    /// is left.
    fn spill(&mut self, slots: &impl Slots, region: u32, limit: u64, newest: Slot) {
        while self.regions.weight(region) > limit
            && let Some(oldest) = self.regions.front(region).filter(|&slot| slot != newest)
        {
            self.regions.move_to_back(slots, PROBATION, oldest);
        }
    }
}

fn window_limit(slots: &impl Slots) -> u64 {
    slots.total_weight().div_ceil(100)
}

impl Order for TinyLfu {
    fn insert(&mut self, slots: &impl Slots, Member { slot, .. }: Member<'_>, _: &HitRecorder) {
        self.sketch.increment(slots.meta(slot).fingerprint(), slots.count());
        self.regions.push_back(slots, WINDOW, slot);
        self.spill(slots, WINDOW, window_limit(slots), slot);
    }

    fn hit(&mut self, slots: &impl Slots, slot: Slot) {
        let meta = slots.meta(slot);
        self.sketch.increment(meta.fingerprint(), slots.count());
        if meta.region() == WINDOW {
            return self.regions.move_to_back(slots, WINDOW, slot);
        }
        self.regions.move_to_back(slots, PROTECTED, slot);
        let main_limit = slots.total_weight() - window_limit(slots);
        self.spill(slots, PROTECTED, main_limit - main_limit / 5, slot);
    }

    fn replace(&mut self, slots: &impl Slots, old: Slot, Member { slot: new, .. }: Member<'_>) {
        self.regions.replace(slots, old, new);
    }

    fn remove(&mut self, slots: &impl Slots, slot: Slot) {
        self.regions.remove(slots, slot);
    }

    fn evict(&mut self, slots: &impl Slots, incoming: u64) -> Option<Slot> {
        let frequency = |slot| self.sketch.frequency(slots.meta(slot).fingerprint());
        let window_has_room =
            self.regions.weight(WINDOW).saturating_add(incoming) <= window_limit(slots);
        let resident = self.regions.front(PROBATION).or(self.regions.front(PROTECTED));
        let victim = match (self.regions.front(WINDOW), resident) {
            (Some(_), Some(resident)) if window_has_room => resident,
            (Some(candidate), Some(resident)) if frequency(candidate) > frequency(resident) => {
                self.regions.move_to_back(slots, PROBATION, candidate);
                resident
            }
            (candidate, resident) => candidate.or(resident)?,
        };
        self.regions.remove(slots, victim);
        Some(victim)
    }

    fn trim(&mut self, _: &impl Slots) {
        self.sketch = Sketch::new();
    }
}
