//! The order of a large sorted set: a B-tree that counts, so that a rank is found as fast as a score.
//!
//! The tree never compares. Its user finds a rank with [`Ranking::partition_point`] and works there.

use std::ops::Range;

use crate::raw::prefetch;

/// The most entries in a leaf, and children in a branch.
const LEAF: usize = 64;
const BRANCH: usize = 32;

/// A member's score, and its id in the set's dictionary.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub struct Entry {
    pub score: f64,
    pub id: u32,
}

#[derive(Clone, Debug)]
pub enum Ranking {
    Leaf(Vec<Entry>),
    Branch(Vec<Child>),
}

/// Never empty.
#[derive(Clone, Debug)]
pub struct Child {
    first: Entry,
    len: u32,
    node: Ranking,
}

impl Child {
    fn new(node: Ranking) -> Self {
        let len = match &node {
            Ranking::Leaf(entries) => entries.len() as u32,
            Ranking::Branch(children) => children.iter().map(|child| child.len).sum(),
        };
        Self { first: node.first(), len, node }
    }
}

impl Default for Ranking {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl Ranking {
    /// About what each entry costs, with leaves two thirds full.
    pub const BYTES_PER_ENTRY: usize = 20;

    /// How many entries satisfy `is_before`. They must all come before those that do not.
    #[inline]
    pub fn partition_point(&self, is_before: impl Fn(Entry) -> bool) -> usize {
        let (mut node, mut rank) = (self, 0);
        loop {
            match node {
                Self::Leaf(entries) => {
                    entries.iter().step_by(5).for_each(|entry| prefetch(entry));
                    return rank + entries.partition_point(|&it| is_before(it));
                }
                Self::Branch(children) => {
                    let index = children[1..].partition_point(|child| is_before(child.first));
                    rank += children[..index].iter().map(|child| child.len as usize).sum::<usize>();
                    node = &children[index].node;
                }
            }
        }
    }

    pub fn insert(&mut self, rank: usize, entry: Entry) {
        if let Some(right) = self.insert_below(rank, entry) {
            *self = Self::Branch(vec![Child::new(std::mem::take(self)), Child::new(right)]);
        }
    }

    pub fn remove(&mut self, rank: usize) -> Entry {
        let entry = self.remove_below(rank);
        while let Self::Branch(children) = self
            && children.len() <= 1
        {
            *self = children.pop().map(|child| child.node).unwrap_or_default();
        }
        entry
    }

    /// Gives the entry at `rank` another id.
    pub fn set_id(&mut self, rank: usize, id: u32) {
        match self {
            Self::Leaf(entries) => entries[rank].id = id,
            Self::Branch(children) => {
                let (index, within) = descend(children, rank);
                let child = &mut children[index];
                child.node.set_id(within, id);
                child.first = child.node.first();
            }
        }
    }

    /// Visits the entries at these ranks a leaf at a time, last leaf first if `backwards`.
    pub fn visit(&self, ranks: Range<usize>, backwards: bool, visit: &mut impl FnMut(&[Entry])) {
        let children = match self {
            Self::Leaf(entries) => return visit(&entries[ranks]),
            Self::Branch(children) => children,
        };
        let (first, start) = descend(children, ranks.start);
        let (last, end) = descend(children, ranks.end - 1);
        for step in 0..=last - first {
            let index = if backwards { last - step } else { first + step };
            let from = if index == first { start } else { 0 };
            let to = if index == last { end + 1 } else { children[index].len as usize };
            children[index].node.visit(from..to, backwards, visit);
        }
    }

    fn first(&self) -> Entry {
        match self {
            Self::Leaf(entries) => entries[0],
            Self::Branch(children) => children[0].first,
        }
    }

    /// How full the node is, out of [`LEAF`].
    fn fill(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch(children) => children.len() * (LEAF / BRANCH),
        }
    }

    /// Returns the node's right part, if it had to split.
    fn insert_below(&mut self, rank: usize, entry: Entry) -> Option<Self> {
        let children = match self {
            Self::Leaf(entries) => return insert(entries, LEAF, rank, entry).map(Self::Leaf),
            Self::Branch(children) => children,
        };
        let (index, within) = descend(children, rank);
        let child = &mut children[index];
        let right = child.node.insert_below(within, entry).map(Child::new);
        child.first = child.node.first();
        child.len = child.len + 1 - right.as_ref().map_or(0, |right| right.len);
        insert(children, BRANCH, index + 1, right?).map(Self::Branch)
    }

    fn remove_below(&mut self, rank: usize) -> Entry {
        let children = match self {
            Self::Leaf(entries) => return entries.remove(rank),
            Self::Branch(children) => children,
        };
        let (index, within) = descend(children, rank);
        let child = &mut children[index];
        let entry = child.node.remove_below(within);
        child.len -= 1;
        if child.len == 0 {
            children.remove(index);
            return entry;
        }
        child.first = child.node.first();
        let left = index.saturating_sub(1);
        if let Some([one, other]) = children.get(left..left + 2)
            && one.node.fill() + other.node.fill() <= LEAF * 3 / 4
        {
            let right = children.remove(left + 1);
            children[left].len += right.len;
            match (&mut children[left].node, right.node) {
                (Self::Leaf(entries), Self::Leaf(more)) => entries.extend(more),
                (Self::Branch(nodes), Self::Branch(more)) => nodes.extend(more),
                _ => unreachable!("all leaves are at one depth"),
            }
        }
        entry
    }
}

/// The child that has `rank`, and the rank in it. The rank after the end is in the last.
#[inline]
fn descend(children: &[Child], mut rank: usize) -> (usize, usize) {
    let mut index = 0;
    while index + 1 < children.len() && rank >= children[index].len as usize {
        (index, rank) = (index + 1, rank - children[index].len as usize);
    }
    (index, rank)
}

/// Inserts into a node, and returns its right part if it was full.
fn insert<T>(items: &mut Vec<T>, capacity: usize, index: usize, item: T) -> Option<Vec<T>> {
    if items.len() < capacity {
        items.insert(index, item);
        return None;
    }
    // Scores that only rise, as times do, would leave every node half empty.
    let middle = if index == capacity { capacity * 7 / 8 } else { capacity / 2 };
    let mut right = Vec::with_capacity(capacity);
    right.extend(items.drain(middle..));
    match index.checked_sub(middle) {
        Some(index) => right.insert(index, item),
        None => items.insert(index, item),
    }
    Some(right)
}
