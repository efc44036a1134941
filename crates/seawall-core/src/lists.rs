//! Doubly linked lists of slots, at eight bytes a slot.

use crate::{SLOT_LIMIT, Slot, SlotMap};

/// A fixed number of lists; a slot is in one at most. Each is a ring through its own end marker,
/// so a slot can be unlinked without knowing its list.
#[derive(Debug)]
pub(crate) struct Lists {
    links: SlotMap<Links>,
    ends: Box<[Links]>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Links {
    previous: Slot,
    next: Slot,
}

impl Lists {
    pub fn new(count: u32) -> Self {
        let empty = |list| Links { previous: SLOT_LIMIT + list, next: SLOT_LIMIT + list };
        Self { links: SlotMap::default(), ends: (0..count).map(empty).collect() }
    }

    #[inline]
    pub fn front(&self, list: u32) -> Option<Slot> {
        Some(self.ends[list as usize].next).filter(|&slot| slot < SLOT_LIMIT)
    }

    #[inline]
    pub fn push_back(&mut self, list: u32, slot: Slot) {
        let links = self.link_last(list, slot);
        self.links.insert(slot, links);
    }

    /// Takes `slot` out. Returns its list if that is now empty.
    #[inline]
    pub fn remove(&mut self, slot: Slot) -> Option<u32> {
        let links = self.links.remove(slot);
        self.bypass(links)
    }

    /// Moves `slot` to the back of `list`. Returns its former list if leaving emptied that.
    #[inline]
    pub fn move_to_back(&mut self, list: u32, slot: Slot) -> Option<u32> {
        let emptied = self.bypass(self.links[slot]);
        self.links[slot] = self.link_last(list, slot);
        emptied
    }

    /// Puts `new` where `old` is.
    pub fn replace(&mut self, old: Slot, new: Slot) {
        let links = self.links.remove(old);
        self.links.insert(new, links);
        self.node(links.previous).next = new;
        self.node(links.next).previous = new;
    }

    /// Points the list at `slot`, and returns the links that point back.
    #[inline(always)]
    fn link_last(&mut self, list: u32, slot: Slot) -> Links {
        let previous = std::mem::replace(&mut self.ends[list as usize].previous, slot);
        self.node(previous).next = slot;
        Links { previous, next: SLOT_LIMIT + list }
    }

    #[inline]
    fn bypass(&mut self, Links { previous, next }: Links) -> Option<u32> {
        self.node(previous).next = next;
        self.node(next).previous = previous;
        (previous == next).then(|| next - SLOT_LIMIT)
    }

    #[inline]
    fn node(&mut self, slot: Slot) -> &mut Links {
        match slot.checked_sub(SLOT_LIMIT) {
            Some(list) => &mut self.ends[list as usize],
            None => &mut self.links[slot],
        }
    }
}
