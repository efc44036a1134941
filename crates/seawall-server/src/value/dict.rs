//! The hash table behind large hashes, sets and sorted sets.

use super::blob::Blob;
use super::chunks::Chunks;
use crate::hash::hash;
use crate::index::Index;

/// What a [`Dict`] keeps beside each name.
pub trait Payload: Clone {
    /// The heap bytes that it owns.
    fn footprint(&self) -> usize {
        0
    }
}

impl Payload for () {}
impl Payload for f64 {}
impl Payload for Blob {
    fn footprint(&self) -> usize {
        Blob::footprint(self)
    }
}

#[derive(Clone, Debug)]
pub struct Item<P> {
    pub name: Blob,
    pub payload: P,
    hash: u32,
}

/// Items have the ids from zero up with no gaps, so a random one takes one step.
#[derive(Clone, Debug)]
pub struct Dict<P> {
    index: Index,
    items: Chunks<Item<P>>,
    /// What the items own.
    heap_bytes: usize,
}

impl<P: Payload> Dict<P> {
    pub fn with_capacity(len: usize) -> Self {
        Self { index: Index::with_capacity(len), items: Chunks::default(), heap_bytes: 0 }
    }

    /// A copy in which nothing can be found.
    pub fn items_only(&self) -> Self {
        Self { index: Index::default(), items: self.items.clone(), heap_bytes: self.heap_bytes }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.index.footprint() + self.items.footprint() + self.heap_bytes
    }

    pub fn items(&self) -> &Chunks<Item<P>> {
        &self.items
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.find_hashed(name, hash(name) as u32)
    }

    /// Returns the item's id, and the payload that it had if it was there.
    #[inline]
    pub fn insert(&mut self, name: &[u8], payload: P) -> (usize, Option<P>) {
        let hash = hash(name) as u32;
        self.heap_bytes += payload.footprint();
        if let Some(id) = self.find_hashed(name, hash) {
            let old = std::mem::replace(&mut self.items[id].payload, payload);
            self.heap_bytes -= old.footprint();
            return (id, Some(old));
        }
        let (id, name) = (self.len(), Blob::new(name));
        self.heap_bytes += name.footprint();
        self.index.insert(hash, id as u32, |id| self.items[id as usize].hash);
        self.items.push(Item { name, payload, hash });
        (id, None)
    }

    /// The last item takes over `id`.
    pub fn remove(&mut self, id: usize) -> Item<P> {
        self.index.remove(self.items[id].hash, id as u32, |id| self.items[id as usize].hash);
        let item = self.items.swap_remove(id);
        if id < self.len() {
            self.index.replace(self.items[id].hash, self.len() as u32, id as u32);
        }
        self.heap_bytes -= item.name.footprint() + item.payload.footprint();
        item
    }

    /// Visits about `count` items from a cursor. Returns the next cursor, which is zero at the end.
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a Item<P>),
    ) -> u64 {
        let (mut next, mut seen) = (u32::try_from(cursor).ok(), 0);
        while let Some(from) = next.filter(|_| seen < count) {
            next = self.index.scan(
                from,
                |id| self.items[id as usize].hash,
                |id| {
                    seen += 1;
                    visit(&self.items[id as usize]);
                },
            );
        }
        next.map_or(0, u64::from)
    }

    #[inline(always)]
    fn find_hashed(&self, name: &[u8], hash: u32) -> Option<usize> {
        self.index.find(hash, |id| *self.items[id as usize].name == *name).map(|id| id as usize)
    }
}
