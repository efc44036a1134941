//! Byte strings laid end to end in one allocation.
//!
//! Each has its length before and after it, so that they can be read from either end. A length is
//! one byte, or four more inside a byte of all ones.

use std::ops::Range;

use super::allocated;

const LONG: u8 = u8::MAX;
/// Searches are linear and changes move what follows, so a collection leaves this form at about
/// these sizes.
pub const MAX_ELEMENTS: usize = 128;
const MAX_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default)]
pub struct Packed {
    bytes: Vec<u8>,
    len: u32,
}

impl Packed {
    pub const EMPTY: Self = Self { bytes: Vec::new(), len: 0 };

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// The offset after the last string.
    #[inline(always)]
    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        allocated(self.bytes.capacity())
    }

    /// Whether there is room for one more element, made of these strings.
    #[inline(always)]
    pub fn has_room(&self, element: &[&[u8]]) -> bool {
        let bytes: usize = element.iter().map(|string| string.len()).sum();
        self.len() < MAX_ELEMENTS * element.len() && self.end() + bytes <= MAX_BYTES
    }

    #[inline(always)]
    pub fn iter(&self) -> Strings<'_> {
        Strings { rest: &self.bytes, offset: 0 }
    }

    /// The offsets of the strings at these indices.
    pub fn span(&self, indices: Range<usize>) -> Range<usize> {
        let mut strings = self.iter();
        if indices.start < self.len() - indices.end {
            strings.by_ref().take(indices.start).for_each(drop);
            let start = strings.offset;
            strings.by_ref().take(indices.len()).for_each(drop);
            start..strings.offset
        } else {
            strings.by_ref().rev().take(self.len() - indices.end).for_each(drop);
            let end = strings.rest.len();
            strings.by_ref().rev().take(indices.len()).for_each(drop);
            strings.rest.len()..end
        }
    }

    /// The strings at these indices.
    pub fn range(&self, indices: Range<usize>) -> Strings<'_> {
        let span = self.span(indices);
        Strings { offset: span.start, rest: &self.bytes[span] }
    }

    /// Puts `new` in place of the `removed` strings that are in `span`.
    #[inline]
    pub fn splice(&mut self, span: Range<usize>, removed: usize, new: &[&[u8]]) {
        let added: usize = new.iter().map(|string| string.len() + 2 * frame(string.len())).sum();
        let (old_end, new_end) = (self.end(), self.end() - span.len() + added);
        if new_end > self.bytes.capacity() {
            self.bytes.reserve_exact(roomy(new_end) - old_end);
        }
        if added != span.len() {
            self.bytes.resize(old_end.max(new_end), 0);
            self.bytes.copy_within(span.end..old_end, span.start + added);
            self.bytes.truncate(new_end);
        }
        let mut rest = &mut self.bytes[span.start..];
        for string in new {
            let (len, frame) = (string.len(), frame(string.len()));
            let place;
            (place, rest) = rest.split_at_mut(len + 2 * frame);
            place[frame..frame + len].copy_from_slice(string);
            if frame == 1 {
                (place[0], place[len + 1]) = (len as u8, len as u8);
            } else {
                (place[0], place[len + 9]) = (LONG, LONG);
                place[1..5].copy_from_slice(&(len as u32).to_le_bytes());
                place[len + 5..len + 9].copy_from_slice(&(len as u32).to_le_bytes());
            }
        }
        self.len = (self.len() + new.len() - removed) as u32;
        if self.bytes.capacity() > 4 * new_end + 256 {
            self.bytes.shrink_to(2 * new_end);
        }
    }

    #[inline]
    pub fn push(&mut self, new: &[&[u8]]) {
        self.splice(self.end()..self.end(), 0, new);
    }

    pub fn remove(&mut self, indices: Range<usize>) {
        self.splice(self.span(indices.clone()), indices.len(), &[]);
    }

    /// Finds `name` among the first strings of elements. Returns the element's index and span, and
    /// its second string if elements are pairs.
    #[inline(always)]
    pub fn find(&self, name: &[u8], in_pairs: bool) -> Option<(usize, Range<usize>, &[u8])> {
        let mut strings = self.iter();
        for index in 0.. {
            let (start, first) = (strings.offset, strings.next()?);
            let second = if in_pairs { strings.next()? } else { &[] };
            // Names in one collection tend to share their beginnings.
            if first.len() == name.len() && first.last() == name.last() && first == name {
                return Some((index, start..strings.offset, second));
            }
        }
        None
    }
}

/// A capacity with an eighth to spare, and whatever more the allocator would waste.
#[inline]
fn roomy(bytes: usize) -> usize {
    allocated(bytes + bytes / 8) - 8
}

/// The bytes that a string's length takes on each side of it.
#[inline(always)]
fn frame(len: usize) -> usize {
    if len < usize::from(LONG) { 1 } else { 5 }
}

#[derive(Clone)]
pub struct Strings<'a> {
    rest: &'a [u8],
    /// The offset of the next string.
    pub offset: usize,
}

impl Strings<'_> {
    /// The offset after the last string that is left.
    pub fn end(&self) -> usize {
        self.offset + self.rest.len()
    }
}

impl<'a> Iterator for Strings<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (len, frame) = match *self.rest {
            [] => return None,
            [LONG, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 5),
            [len, ..] => (len.into(), 1),
        };
        let framed;
        (framed, self.rest) = self.rest.split_at(len + 2 * frame);
        self.offset += framed.len();
        Some(&framed[frame..frame + len])
    }
}

impl DoubleEndedIterator for Strings<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        let (len, frame) = match *self.rest {
            [] => return None,
            [.., a, b, c, d, LONG] => (u32::from_le_bytes([a, b, c, d]) as usize, 5),
            [.., len] => (len.into(), 1),
        };
        let framed;
        (self.rest, framed) = self.rest.split_at(self.rest.len() - len - 2 * frame);
        Some(&framed[frame..frame + len])
    }
}
