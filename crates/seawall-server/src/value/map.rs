//! Hashes and sets. A set is a hash whose values take no room.

use super::blob::Blob;
use super::dict::{Dict, Item, Payload};
use super::packed::{MAX_ELEMENTS, Packed};
use crate::number;

pub type Hash = Map<Blob>;
pub type Set = Map<()>;

/// What a [`Map`] keeps of each value.
pub trait Field: Payload {
    /// How many strings an element has when packed.
    const WIDTH: usize;
    fn new(value: &[u8]) -> Self;
    fn bytes(&self) -> &[u8];
}

impl Field for Blob {
    const WIDTH: usize = 2;

    fn new(value: &[u8]) -> Self {
        Blob::new(value)
    }

    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Field for () {
    const WIDTH: usize = 1;

    fn new(_: &[u8]) {}

    fn bytes(&self) -> &[u8] {
        &[]
    }
}

#[derive(Clone, Debug)]
pub enum Map<F> {
    Small(Packed),
    Large(Box<Dict<F>>),
}

impl<F> Default for Map<F> {
    fn default() -> Self {
        Self::Small(Packed::default())
    }
}

impl<F: Field> Map<F> {
    /// An empty map that is about to get `len` elements.
    pub fn with_capacity(len: usize) -> Self {
        if len > MAX_ELEMENTS {
            Self::Large(Box::new(Dict::with_capacity(len)))
        } else {
            Self::default()
        }
    }

    pub fn empty() -> &'static Self {
        const { &Self::Small(Packed::EMPTY) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Small(packed) => packed.len() / F::WIDTH,
            Self::Large(dict) => dict.len(),
        }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        match self {
            Self::Small(packed) => packed.footprint(),
            Self::Large(dict) => dict.footprint(),
        }
    }

    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Small(packed) => packed.find(name, F::WIDTH == 2).map(|(.., value)| value),
            Self::Large(dict) => dict.find(name).map(|id| dict.items()[id].payload.bytes()),
        }
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.get(name).is_some()
    }

    /// Returns whether the name is new.
    pub fn insert(&mut self, name: &[u8], value: &[u8]) -> bool {
        let packed = match self {
            Self::Small(packed) => packed,
            Self::Large(dict) => return dict.insert(name, F::new(value)).1.is_none(),
        };
        let element = &[name, value][..F::WIDTH];
        match packed.find(name, F::WIDTH == 2) {
            Some((_, span, old)) if value.len() <= old.len().max(64) => {
                packed.splice(span, F::WIDTH, element);
                false
            }
            Some((_, span, _)) => {
                packed.splice(span.clone(), F::WIDTH, &[]);
                if packed.has_room(element) {
                    packed.splice(span.start..span.start, 0, element);
                } else {
                    self.enlarge().insert(name, value);
                }
                false
            }
            None if packed.has_room(element) => {
                let offset = if F::WIDTH == 1 { place_in_set(packed, name) } else { packed.end() };
                packed.splice(offset..offset, 0, element);
                true
            }
            None => self.enlarge().insert(name, value),
        }
    }

    /// Returns whether the name was there.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        match self {
            Self::Small(packed) => {
                let span = packed.find(name, F::WIDTH == 2).map(|(_, span, _)| span);
                span.map(|span| packed.splice(span, F::WIDTH, &[])).is_some()
            }
            Self::Large(dict) => dict.find(name).map(|id| dict.remove(id)).is_some(),
        }
    }

    /// The name and value at an index below the length. Any change may renumber the elements.
    pub fn at(&self, index: usize) -> (&[u8], &[u8]) {
        match self {
            Self::Small(packed) => {
                let mut strings = packed.range(index * F::WIDTH..(index + 1) * F::WIDTH);
                (strings.next().unwrap_or_default(), strings.next().unwrap_or_default())
            }
            Self::Large(dict) => parts(&dict.items()[index]),
        }
    }

    pub fn remove_at(&mut self, index: usize) {
        match self {
            Self::Small(packed) => packed.remove(index * F::WIDTH..(index + 1) * F::WIDTH),
            Self::Large(dict) => drop(dict.remove(index)),
        }
    }

    #[inline]
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a [u8], &'a [u8])) {
        match self {
            Self::Small(packed) => {
                let mut strings = packed.iter();
                while let Some(name) = strings.next() {
                    visit(
                        name,
                        if F::WIDTH == 2 { strings.next().unwrap_or_default() } else { &[] },
                    );
                }
            }
            Self::Large(dict) => dict.items().iter().map(parts).for_each(|it| visit(it.0, it.1)),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let (small, large) = match self {
            Self::Small(packed) => (Some(packed.iter().step_by(F::WIDTH)), None),
            Self::Large(dict) => (None, Some(dict.items().iter().map(|item| &*item.name))),
        };
        small.into_iter().flatten().chain(large.into_iter().flatten())
    }

    /// Visits about `count` elements from a cursor, or all of a small map. Returns the next cursor.
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a [u8], &'a [u8]),
    ) -> u64 {
        let Self::Large(dict) = self else {
            self.for_each(visit);
            return 0;
        };
        dict.scan(cursor, count, |item| visit(&item.name, item.payload.bytes()))
    }

    #[cold]
    fn enlarge(&mut self) -> &mut Self {
        let mut dict = Dict::with_capacity(self.len() * 2);
        self.for_each(|name, value| drop(dict.insert(name, F::new(value))));
        *self = Self::Large(Box::new(dict));
        self
    }
}

#[inline]
fn parts<F: Field>(item: &Item<F>) -> (&[u8], &[u8]) {
    (&item.name, item.payload.bytes())
}

/// Redis lists a small set of integers in order, and programs have come to rely on that.
fn place_in_set(packed: &Packed, member: &[u8]) -> usize {
    let Some(new) = number::integer(member) else { return packed.end() };
    let is_greater = |other: &&[u8]| number::integer(other).is_some_and(|other| other > new);
    let greater = packed.iter().rev().take_while(is_greater);
    packed.end() - greater.map(|other| other.len() + 2).sum::<usize>()
}
