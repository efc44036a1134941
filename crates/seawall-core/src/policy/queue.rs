//! LRU, and FIFO, which is LRU with its hits ignored.

use super::HitRecorder;
use super::evictor::{Member, Order};
use crate::lists::Lists;
use crate::{Slot, Slots};

const ONLY: u32 = 0;

#[derive(Debug)]
pub(super) struct Queue(Lists);

impl Queue {
    pub fn new() -> Self {
        Self(Lists::new(1))
    }
}

impl Order for Queue {
    fn insert(&mut self, _: &impl Slots, Member { slot, .. }: Member<'_>, _: &HitRecorder) {
        self.0.push_back(ONLY, slot);
    }

    fn hit(&mut self, _: &impl Slots, slot: Slot) {
        self.0.move_to_back(ONLY, slot);
    }

    fn replace(&mut self, _: &impl Slots, old: Slot, Member { slot: new, .. }: Member<'_>) {
        self.0.replace(old, new);
    }

    fn remove(&mut self, _: &impl Slots, slot: Slot) {
        self.0.remove(slot);
    }

    fn evict(&mut self, slots: &impl Slots, _: u64) -> Option<Slot> {
        self.0.front(ONLY).inspect(|&victim| self.remove(slots, victim))
    }
}
