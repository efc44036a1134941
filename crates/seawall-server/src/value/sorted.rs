//! Sorted sets. Members are in order of score and then of name, and everything is done by rank.

use std::ops::Range;

use super::dict::Dict;
use super::packed::{MAX_ELEMENTS, Packed};
use super::ranking::{Entry, Ranking};
use crate::raw::prefetch;

/// No score is NaN.
#[derive(Clone, Debug)]
pub enum Sorted {
    /// Pairs of a member and its score, in order.
    Small(Packed),
    Large(Box<Ranked>),
}

#[derive(Clone, Debug)]
pub struct Ranked {
    dict: Dict<f64>,
    ranking: Ranking,
}

impl Default for Sorted {
    fn default() -> Self {
        Self::Small(Packed::default())
    }
}

impl Sorted {
    pub fn empty() -> &'static Self {
        const { &Self::Small(Packed::EMPTY) }
    }

    /// An empty set that is about to get `len` members.
    pub fn with_capacity(len: usize) -> Self {
        if len > MAX_ELEMENTS { Self::Large(Ranked::with_capacity(len)) } else { Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Small(packed) => packed.len() / 2,
            Self::Large(large) => large.dict.len(),
        }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        match self {
            Self::Small(packed) => packed.footprint(),
            Self::Large(large) => large.dict.footprint() + self.len() * Ranking::BYTES_PER_ENTRY,
        }
    }

    /// A copy that is fit only for [`unordered`](Self::unordered).
    pub(super) fn items_only(&self) -> Self {
        let Self::Large(large) = self else { return self.clone() };
        Self::Large(Box::new(Ranked { dict: large.dict.items_only(), ranking: Ranking::default() }))
    }

    pub fn unordered(&self) -> impl Iterator<Item = (&[u8], f64)> {
        let (small, large) = match self {
            Self::Small(packed) => (Some(pairs(packed)), None),
            Self::Large(large) => {
                (None, Some(large.dict.items().iter().map(|it| (&*it.name, it.payload))))
            }
        };
        small.into_iter().flatten().chain(large.into_iter().flatten())
    }

    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Small(packed) => packed.find(member, true).map(|(.., score)| unpack(score)),
            Self::Large(large) => large.dict.find(member).map(|id| large.dict.items()[id].payload),
        }
    }

    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match self {
            Self::Small(packed) => packed.find(member, true).map(|it| (it.0, unpack(it.2))),
            Self::Large(large) => {
                let id = large.dict.find(member)?;
                Some((large.rank_of(id), large.dict.items()[id].payload))
            }
        }
    }

    /// How many members have a score that satisfies `is_before`.
    pub fn count_scores(&self, is_before: impl Fn(f64) -> bool) -> usize {
        match self {
            Self::Small(packed) => pairs(packed).take_while(|pair| is_before(pair.1)).count(),
            Self::Large(large) => large.ranking.partition_point(|entry| is_before(entry.score)),
        }
    }

    /// How many members have a name that satisfies `is_before`, if all have one score.
    pub fn count_names(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        match self {
            Self::Small(packed) => pairs(packed).take_while(|pair| is_before(pair.0)).count(),
            Self::Large(large) => large.ranking.partition_point(|it| is_before(large.name(it))),
        }
    }

    /// Adds a member or changes its score. Returns the score that it had.
    pub fn insert(&mut self, member: &[u8], score: f64) -> Option<f64> {
        let packed = match self {
            Self::Small(packed) => packed,
            Self::Large(large) => return large.insert(member, score),
        };
        let old = packed.find(member, true).map(|(_, span, old)| (span, unpack(old)));
        let old = old.map(|(span, old)| (packed.splice(span, 2, &[]), old).1);
        let bytes = score.to_be_bytes();
        let element = [member, &bytes[..8 - score.to_bits().trailing_zeros() as usize / 8]];
        if !packed.has_room(&element) {
            let mut large = Ranked::with_capacity(packed.len());
            pairs(packed).chain([(member, score)]).for_each(|it| _ = large.insert(it.0, it.1));
            *self = Self::Large(large);
            return old;
        }
        // From the end, where new members most often go.
        let (mut strings, mut offset) = (packed.iter(), packed.end());
        while let (Some(other_score), Some(other)) = (strings.next_back(), strings.next_back())
            && (unpack(other_score), other) > (score, member)
        {
            offset = strings.end();
        }
        packed.splice(offset..offset, 0, &element);
        old
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        self.rank(member).map(|(rank, _)| self.remove_ranks(rank..rank + 1)).is_some()
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        match self {
            _ if ranks.len() == self.len() => *self = Self::default(),
            Self::Small(packed) => packed.remove(ranks.start * 2..ranks.end * 2),
            Self::Large(large) => ranks.rev().for_each(|rank| large.remove(rank)),
        }
    }

    /// Visits the members at these ranks, which must be in the set.
    #[inline]
    pub fn visit<'a>(
        &'a self,
        ranks: Range<usize>,
        backwards: bool,
        mut visit: impl FnMut(&'a [u8], f64),
    ) {
        match self {
            _ if ranks.is_empty() => {}
            Self::Small(packed) => {
                let mut strings = packed.range(ranks.start * 2..ranks.end * 2);
                let mut next = || match backwards {
                    false => strings.next().zip(strings.next()),
                    true => strings.next_back().zip(strings.next_back()).map(|it| (it.1, it.0)),
                };
                while let Some((member, score)) = next() {
                    visit(member, unpack(score));
                }
            }
            Self::Large(large) => large.ranking.visit(ranks, backwards, &mut |entries| {
                entries.iter().for_each(|entry| prefetch(&large.dict.items()[entry.id as usize]));
                for step in 0..entries.len() {
                    let entry = entries[if backwards { entries.len() - 1 - step } else { step }];
                    visit(large.name(entry), entry.score);
                }
            }),
        }
    }

    /// Visits about `count` members from a cursor, or all of a small set. Returns the next cursor.
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a [u8], f64),
    ) -> u64 {
        let Self::Large(large) = self else {
            self.visit(0..self.len(), false, visit);
            return 0;
        };
        large.dict.scan(cursor, count, |item| visit(&item.name, item.payload))
    }
}

impl Ranked {
    fn with_capacity(len: usize) -> Box<Self> {
        Box::new(Self { dict: Dict::with_capacity(len), ranking: Ranking::default() })
    }

    #[inline(always)]
    fn name(&self, entry: Entry) -> &[u8] {
        &self.dict.items()[entry.id as usize].name
    }

    /// Where the member with this id is, or would go.
    #[inline]
    fn rank(&self, id: usize, score: f64) -> usize {
        self.ranking.partition_point(|entry| {
            let other = entry.score;
            if other == score {
                entry.id as usize != id && self.name(entry) < &*self.dict.items()[id].name
            } else {
                other < score
            }
        })
    }

    fn rank_of(&self, id: usize) -> usize {
        self.rank(id, self.dict.items()[id].payload)
    }

    fn insert(&mut self, member: &[u8], score: f64) -> Option<f64> {
        let (id, old) = self.dict.insert(member, score);
        if let Some(old) = old {
            self.ranking.remove(self.rank(id, old));
        }
        self.ranking.insert(self.rank(id, score), Entry { score, id: id as u32 });
        old
    }

    fn remove(&mut self, rank: usize) {
        let (id, last) = (self.ranking.remove(rank).id, self.dict.len() - 1);
        if id as usize != last {
            self.ranking.set_id(self.rank_of(last), id);
        }
        self.dict.remove(id as usize);
    }
}

fn pairs(packed: &Packed) -> impl Iterator<Item = (&[u8], f64)> {
    let mut strings = packed.iter();
    std::iter::from_fn(move || Some((strings.next()?, unpack(strings.next()?))))
}

/// A packed score is its bytes from the top, less trailing zeroes: two or three for a small integer.
#[inline(always)]
fn unpack(bytes: &[u8]) -> f64 {
    let bits = match bytes.try_into() {
        Ok(all) => u64::from_be_bytes(all),
        Err(_) => bytes.iter().rev().fold(0, |bits, &byte| bits >> 8 | u64::from(byte) << 56),
    };
    f64::from_bits(bits)
}
