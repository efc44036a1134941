//! Up to three queues that each know their weight, for the segmented policies.

use crate::lists::Lists;
use crate::{Slot, Slots};

/// Queues numbered 1 to 3. Each entry's number is kept in its metadata.
#[derive(Debug)]
pub(super) struct Regions {
    queues: Lists,
    weights: [u64; 4],
}

impl Regions {
    pub fn new() -> Self {
        Self { queues: Lists::new(4), weights: [0; 4] }
    }

    pub fn weight(&self, region: u32) -> u64 {
        self.weights[region as usize]
    }

    pub fn front(&self, region: u32) -> Option<Slot> {
        self.queues.front(region)
    }

    pub fn push_back(&mut self, slots: &impl Slots, region: u32, slot: Slot) {
        self.queues.push_back(region, slot);
        self.enter(slots, region, slot);
    }

    pub fn move_to_back(&mut self, slots: &impl Slots, region: u32, slot: Slot) {
        self.queues.move_to_back(region, slot);
        self.leave(slots, slot);
        self.enter(slots, region, slot);
    }

    /// `new` has already taken over the metadata of `old`.
    pub fn replace(&mut self, slots: &impl Slots, old: Slot, new: Slot) {
        self.queues.replace(old, new);
        let weight = &mut self.weights[slots.meta(new).region() as usize];
        *weight = *weight - slots.weight(old) + slots.weight(new);
    }

    pub fn remove(&mut self, slots: &impl Slots, slot: Slot) {
        self.queues.remove(slot);
        self.leave(slots, slot);
        slots.meta(slot).set_region(0);
    }

    fn enter(&mut self, slots: &impl Slots, region: u32, slot: Slot) {
        slots.meta(slot).set_region(region);
        self.weights[region as usize] += slots.weight(slot);
    }

    fn leave(&mut self, slots: &impl Slots, slot: Slot) {
        self.weights[slots.meta(slot).region() as usize] -= slots.weight(slot);
    }
}
