//! Uniformly random eviction.

use super::HitRecorder;
use super::evictor::{Member, Order};
use crate::{Slot, SlotMap, Slots};

#[derive(Debug)]
pub(super) struct Random {
    members: Vec<Slot>,
    positions: SlotMap<u32>,
    dice: fastrand::Rng,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        let dice = fastrand::Rng::with_seed(seed);
        Self { members: Vec::new(), positions: SlotMap::default(), dice }
    }
}

impl Order for Random {
    fn insert(&mut self, _: &impl Slots, Member { slot, .. }: Member<'_>, _: &HitRecorder) {
        self.positions.insert(slot, self.members.len() as u32);
        self.members.push(slot);
    }

    fn replace(&mut self, _: &impl Slots, old: Slot, Member { slot: new, .. }: Member<'_>) {
        let position = self.positions.remove(old);
        self.positions.insert(new, position);
        self.members[position as usize] = new;
    }

    fn remove(&mut self, _: &impl Slots, slot: Slot) {
        let position = self.positions.remove(slot);
        self.members.swap_remove(position as usize);
        if let Some(&moved) = self.members.get(position as usize) {
            self.positions[moved] = position;
        }
    }

    fn evict(&mut self, slots: &impl Slots, _: u64) -> Option<Slot> {
        let victim = *self.dice.choice(&self.members)?;
        self.remove(slots, victim);
        Some(victim)
    }

    fn trim(&mut self, _: &impl Slots) {
        self.members.shrink_to_fit();
    }
}
