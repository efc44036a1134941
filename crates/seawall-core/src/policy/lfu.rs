//! Exact LFU.

use super::HitRecorder;
use super::evictor::{Member, Order};
use crate::heap::Heap;
use crate::{Slot, Slots};

#[derive(Debug, Default)]
pub(super) struct Lfu {
    ranks: Heap<Rank>,
    accesses: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    hits: u64,
    last_access: u64,
}

impl Lfu {
    fn rank(&mut self, hits: u64) -> Rank {
        self.accesses += 1;
        Rank { hits, last_access: self.accesses }
    }
}

impl Order for Lfu {
    fn insert(&mut self, _: &impl Slots, Member { slot, .. }: Member<'_>, _: &HitRecorder) {
        let rank = self.rank(0);
        self.ranks.push(slot, rank);
    }

    fn hit(&mut self, _: &impl Slots, slot: Slot) {
        let rank = self.rank(self.ranks.priority(slot).hits + 1);
        self.ranks.set_priority(slot, rank);
    }

    fn replace(&mut self, _: &impl Slots, old: Slot, Member { slot: new, .. }: Member<'_>) {
        self.ranks.replace(old, new);
    }

    fn remove(&mut self, _: &impl Slots, slot: Slot) {
        self.ranks.remove(slot);
    }

    fn evict(&mut self, _: &impl Slots, _: u64) -> Option<Slot> {
        let (_, victim) = self.ranks.first()?;
        self.ranks.remove(victim);
        Some(victim)
    }
}
