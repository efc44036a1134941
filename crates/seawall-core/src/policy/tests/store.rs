//! The least that a store can be.

use std::collections::HashMap;
use std::hash::BuildHasher;

use crate::policy::{Evictor, HitRecorder, Member, Policy};
use crate::{Fingerprint, Meta, Slot, Slots};

pub fn fingerprint(key: u64) -> Fingerprint {
    Fingerprint::new(foldhash::quality::FixedState::default().hash_one(key) as u32)
}

#[derive(Default)]
struct Entries {
    /// Metadata, key and weight.
    slots: Vec<(Meta, u64, u64)>,
    free: Vec<Slot>,
    by_key: HashMap<u64, Slot>,
    weight: u64,
}

impl Entries {
    fn member(&self, slot: Slot) -> Member<'_> {
        Member { slot, meta: self.meta(slot) }
    }

    fn occupy(&mut self, key: u64, weight: u64) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push((Meta::vacant(), 0, 0));
            self.slots.len() as Slot - 1
        });
        let (meta, held_key, held_weight) = &mut self.slots[slot as usize];
        meta.reset(fingerprint(key));
        (*held_key, *held_weight) = (key, weight);
        self.by_key.insert(key, slot);
        slot
    }

    fn vacate(&mut self, slot: Slot) -> u64 {
        let (_, key, weight) = self.slots[slot as usize];
        self.by_key.remove(&key);
        self.weight -= weight;
        self.free.push(slot);
        key
    }
}

impl Slots for Entries {
    fn count(&self) -> usize {
        self.by_key.len()
    }

    fn total_weight(&self) -> u64 {
        self.weight
    }

    fn weight(&self, slot: Slot) -> u64 {
        self.slots[slot as usize].2
    }

    fn meta(&self, slot: Slot) -> &Meta {
        static VACANT: Meta = Meta::vacant();
        self.slots.get(slot as usize).map_or(&VACANT, |entry| &entry.0)
    }

    fn sweep(&self, hand: u32, mut visit: impl FnMut(Slot, &Meta) -> bool) -> u32 {
        let slot = |hand: u32| fingerprint(hand.into()).low() % self.slots.len() as Slot;
        (hand..).find(|&hand| !visit(slot(hand), self.meta(slot(hand)))).unwrap() + 1
    }
}

pub struct Store {
    entries: Entries,
    evictor: Evictor,
    hits: HitRecorder,
    capacity: u64,
}

impl Store {
    pub fn new(policy: Policy, capacity: u64) -> Self {
        let (evictor, hits) = (Evictor::new(policy, 0), HitRecorder::new(policy));
        Self { entries: Entries::default(), evictor, hits, capacity }
    }

    pub fn contains(&self, key: u64) -> bool {
        self.entries.by_key.contains_key(&key)
    }

    /// Evicts one key if `weight` would not fit.
    pub fn evict_for(&mut self, weight: u64) -> Option<u64> {
        if self.entries.weight + weight <= self.capacity {
            return None;
        }
        self.evictor.evict(&self.entries, weight).map(|slot| self.entries.vacate(slot))
    }

    pub fn insert(&mut self, key: u64, weight: u64) {
        let slot = self.entries.occupy(key, weight);
        self.entries.weight += weight;
        self.evictor.insert(&self.entries, self.entries.member(slot), &self.hits);
    }

    pub fn hit(&mut self, key: u64) {
        let Member { slot, meta } = self.entries.member(self.entries.by_key[&key]);
        if !self.hits.record(meta) {
            self.evictor.hit(&self.entries, slot);
        }
    }

    pub fn move_to_another_slot(&mut self, key: u64) {
        let old = self.entries.by_key[&key];
        let new = self.entries.occupy(key, self.entries.weight(old));
        self.evictor.replace(&self.entries, self.entries.member(old), self.entries.member(new));
        self.entries.free.push(old);
    }

    pub fn remove(&mut self, key: u64) {
        let slot = self.entries.by_key[&key];
        self.evictor.remove(&self.entries, slot);
        self.entries.vacate(slot);
    }

    /// Reads each key, inserting it on a miss.
    pub fn hit_ratio(&mut self, trace: impl Iterator<Item = u64>) -> f64 {
        let (mut hits, mut requests) = (0, 0);
        for key in trace {
            requests += 1;
            if self.contains(key) {
                hits += 1;
                self.hit(key);
            } else {
                self.evict_for(1);
                self.insert(key, 1);
            }
        }
        f64::from(hits) / f64::from(requests)
    }
}
