//! A priority queue of slots in which any slot can be found, moved or removed.

use crate::{Slot, SlotMap};

/// Four children share a cache line or two, and halve the depth of a binary heap.
const ARITY: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Heap<P> {
    items: Vec<(P, Slot)>,
    positions: SlotMap<u32>,
}

impl<P: Copy + Ord> Heap<P> {
    /// The slot with the lowest priority.
    pub fn first(&self) -> Option<(P, Slot)> {
        self.items.first().copied()
    }

    pub fn priority(&self, slot: Slot) -> P {
        self.items[self.positions[slot] as usize].0
    }

    pub fn push(&mut self, slot: Slot, priority: P) {
        self.positions.insert(slot, 0);
        self.items.push((priority, slot));
        self.settle(self.items.len() - 1, (priority, slot));
    }

    pub fn set_priority(&mut self, slot: Slot, priority: P) {
        self.settle(self.positions[slot] as usize, (priority, slot));
    }

    pub fn remove(&mut self, slot: Slot) {
        let position = self.positions.remove(slot) as usize;
        if let Some(last) = self.items.pop().filter(|last| last.1 != slot) {
            self.settle(position, last);
        }
        if self.items.len() < self.items.capacity() / 8 {
            self.items.shrink_to(self.items.len() * 2 + 8);
        }
    }

    /// Puts `new` where `old` is.
    pub fn replace(&mut self, old: Slot, new: Slot) {
        let position = self.positions.remove(old);
        self.positions.insert(new, position);
        self.items[position as usize].1 = new;
    }

    /// Moves `hole` up or down to where `item` belongs, and puts it there.
    fn settle(&mut self, mut hole: usize, item: (P, Slot)) {
        while hole > 0 && item.0 < self.items[(hole - 1) / ARITY].0 {
            let parent = (hole - 1) / ARITY;
            self.place(hole, self.items[parent]);
            hole = parent;
        }
        loop {
            let children = hole * ARITY + 1..self.items.len().min((hole + 1) * ARITY + 1);
            match children.min_by_key(|&child| self.items[child].0) {
                Some(child) if self.items[child].0 < item.0 => {
                    self.place(hole, self.items[child]);
                    hole = child;
                }
                _ => return self.place(hole, item),
            }
        }
    }

    fn place(&mut self, position: usize, item: (P, Slot)) {
        self.items[position] = item;
        self.positions[item.1] = position as u32;
    }
}
