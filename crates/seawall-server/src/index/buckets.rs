//! One table of cache-line buckets, each with a chain for what it has no room for.
//!
//! Overflow never goes to a neighbour. Keys that are copied or deleted in the order of a scan crowd
//! into one end of the table, and probing would then take quadratic time.

use super::END;
use crate::raw::prefetch;

pub const WAYS: usize = 12;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
struct Bucket {
    /// Eight bits of each entry's hash, or zero for a free way.
    tags: [u8; WAYS],
    /// Only a full bucket has a chain.
    chain: Link,
    ids: [u32; WAYS],
}

/// One more than the index of a node, or zero for none.
type Link = u32;

#[derive(Clone, Copy, Debug)]
struct Node {
    /// Zero while the node is free.
    tag: u8,
    id: u32,
    next: Link,
}

impl Bucket {
    /// The ways that have this tag.
    #[inline(always)]
    fn ways(&self, tag: u8) -> impl Iterator<Item = usize> + use<> {
        const LOW: u128 = u128::from_le_bytes([0x7F; 16]);
        const REAL: u128 = u128::MAX >> (128 - 8 * WAYS);
        let mut bytes = [0; 16];
        bytes[..WAYS].copy_from_slice(&self.tags);
        let differences = u128::from_le_bytes(bytes) ^ u128::from_le_bytes([tag; 16]);
        let mut equal = !(((differences & LOW) + LOW) | differences | LOW) & REAL;
        std::iter::from_fn(move || {
            (equal != 0).then(|| {
                let way = equal.trailing_zeros() as usize / 8;
                equal &= equal - 1;
                way
            })
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Buckets {
    /// Written only as far as it has been needed, so that a new table costs no pause.
    buckets: Vec<Bucket>,
    homes: usize,
    nodes: Vec<Node>,
    free_nodes: Link,
}

impl Buckets {
    pub fn new(homes: usize) -> Self {
        Self { buckets: Vec::with_capacity(homes), homes, ..Self::default() }
    }

    /// How many buckets it has.
    pub fn homes(&self) -> usize {
        self.homes
    }

    /// How many places there are for [`get`](Self::get).
    pub fn places(&self) -> usize {
        self.nodes.len() + self.buckets.len() * WAYS
    }

    pub fn get(&self, place: usize) -> Option<u32> {
        let (tag, id) = match place.checked_sub(self.nodes.len()) {
            Some(way) => (
                self.buckets[way / WAYS].tags[way % WAYS],
                self.buckets[way / WAYS].ids[way % WAYS],
            ),
            None => (self.nodes[place].tag, self.nodes[place].id),
        };
        (tag != 0).then_some(id)
    }

    pub fn footprint(&self) -> usize {
        self.homes * size_of::<Bucket>() + size_of_val(&self.nodes[..])
    }

    #[inline(always)]
    pub fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.homes as u64) >> 32) as usize
    }

    /// The lowest hash whose home is `home` or later.
    pub fn first_hash(&self, home: usize) -> u64 {
        if home >= self.homes { END } else { ((home as u64) << 32).div_ceil(self.homes as u64) }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, mut is_match: impl FnMut(u32) -> bool) -> Option<u32> {
        let (bucket, tag) = (self.buckets.get(self.home(hash))?, tag(hash));
        for way in bucket.ways(tag) {
            if is_match(bucket.ids[way]) {
                return Some(bucket.ids[way]);
            }
        }
        self.chain(bucket).find(|node| node.tag == tag && is_match(node.id)).map(|node| node.id)
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, id: u32) {
        let (home, tag) = (self.home(hash), tag(hash));
        if home >= self.buckets.len() {
            self.buckets.resize(home + 1, Bucket::default());
        }
        let bucket = &mut self.buckets[home];
        if let Some(way) = bucket.ways(0).next() {
            (bucket.tags[way], bucket.ids[way]) = (tag, id);
            return;
        }
        let node = Node { tag, id, next: bucket.chain };
        if self.free_nodes == 0 {
            self.nodes.push(node);
            bucket.chain = self.nodes.len() as Link;
        } else {
            bucket.chain = self.free_nodes;
            self.free_nodes =
                std::mem::replace(&mut self.nodes[bucket.chain as usize - 1], node).next;
        }
    }

    #[inline]
    pub fn remove(&mut self, hash: u32, id: u32) {
        let home = self.home(hash);
        // The first of the chain takes its place.
        match self.buckets[home].chain {
            0 => self.overwrite(hash, id, (0, 0)),
            first => {
                let Node { tag, id: moved, next } = self.nodes[first as usize - 1];
                self.overwrite(hash, id, (tag, moved));
                self.nodes[first as usize - 1] = Node { tag: 0, id: 0, next: self.free_nodes };
                (self.buckets[home].chain, self.free_nodes) = (next, first);
            }
        }
    }

    pub fn replace(&mut self, hash: u32, old: u32, new: u32) {
        self.overwrite(hash, old, (tag(hash), new));
    }

    #[inline]
    pub fn visit(&self, home: usize, mut visit: impl FnMut(u32)) {
        let Some(bucket) = self.buckets.get(home) else { return };
        bucket
            .tags
            .into_iter()
            .zip(bucket.ids)
            .filter(|way| way.0 != 0)
            .for_each(|way| visit(way.1));
        self.chain(bucket).for_each(|node| visit(node.id));
    }

    #[inline(always)]
    fn chain(&self, bucket: &Bucket) -> impl Iterator<Item = &Node> {
        let follow = |link: Link| self.nodes.get((link as usize).wrapping_sub(1));
        std::iter::successors(follow(bucket.chain), move |node| follow(node.next))
    }

    #[inline(always)]
    fn overwrite(&mut self, hash: u32, id: u32, new: (u8, u32)) {
        let home = self.home(hash);
        let bucket = &mut self.buckets[home];
        if let Some(way) = bucket.ways(tag(hash)).find(|&way| bucket.ids[way] == id) {
            (bucket.tags[way], bucket.ids[way]) = new;
            return;
        }
        let mut index = bucket.chain as usize - 1;
        while self.nodes[index].id != id {
            index = self.nodes[index].next as usize - 1;
        }
        (self.nodes[index].tag, self.nodes[index].id) = new;
    }
}

/// A fingerprint's lowest three bits are always zero.
#[inline(always)]
fn tag(hash: u32) -> u8 {
    ((hash >> 3) as u8).max(1)
}
