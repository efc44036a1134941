//! An array indexed by slot that grows without moving.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use seawall_core::{OFFSET_BITS, SLOT_LIMIT, Slot};

use super::sync::AtomicPtr;
use super::system;

/// The length of each chunk. The first few double; after that, each adds an eighth to those before
/// it, which bounds the memory that is allocated and not yet used.
static LENGTHS: [u32; Chunk::COUNT] = {
    const DOUBLING_UP_TO: u64 = 128;
    let (mut lengths, mut total, mut index) = ([0; Chunk::COUNT], 0, 0);
    while index < (SLOT_LIMIT >> OFFSET_BITS) as usize {
        let length = match total {
            0 => 8,
            1..DOUBLING_UP_TO => total,
            _ if total / 8 >= 1 << OFFSET_BITS => 1 << OFFSET_BITS,
            _ => (total / 8 / DOUBLING_UP_TO + 1) * DOUBLING_UP_TO,
        };
        (lengths[index], total, index) = (length as u32, total + length, index + 1);
    }
    lengths
};

/// One allocation's worth of slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk(u8);

impl Chunk {
    pub const COUNT: usize = 1 << (Slot::BITS - OFFSET_BITS);

    /// The chunk that `slot` names, and the slot's offset, which may be past its end.
    #[inline(always)]
    pub fn of(slot: Slot) -> (Chunk, usize) {
        (Chunk((slot >> OFFSET_BITS) as u8), slot as usize % (1 << OFFSET_BITS))
    }

    /// Every chunk, from the smallest.
    pub fn all() -> impl Iterator<Item = Chunk> {
        (0..Chunk::of(SLOT_LIMIT).0.0).map(Chunk)
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        LENGTHS[self.index()] as usize
    }

    #[inline(always)]
    pub fn slots(self) -> Range<Slot> {
        let start = Slot::from(self.0) << OFFSET_BITS;
        start..start + self.len() as Slot
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

/// A type that needs no destructor and for which all-zero bytes are a value.
///
/// # Safety
/// That is true of the type, and its size is not zero.
pub unsafe trait Zeroed {}

pub struct Column<T: Zeroed> {
    chunks: [AtomicPtr<T>; Chunk::COUNT],
}

impl<T: Zeroed> Column<T> {
    pub fn new() -> Self {
        Self { chunks: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())) }
    }

    /// The cell for `slot`. The pointer is not to be read unless the slot is known to exist.
    #[inline(always)]
    pub fn address(&self, slot: Slot) -> *const T {
        let (chunk, offset) = Chunk::of(slot);
        // Pairs with `allocate`: a reader that sees a chunk sees its zeroes.
        self.chunks[chunk.index()].load(Acquire).wrapping_add(offset)
    }

    /// The cell for `slot`, valid until its chunk is released.
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<*const T> {
        let (chunk, offset) = Chunk::of(slot);
        self.get_existing(slot).filter(|_| offset < chunk.len())
    }

    /// As [`get`](Self::get), for a slot that is known to be within its chunk's length.
    #[inline(always)]
    pub fn get_existing(&self, slot: Slot) -> Option<*const T> {
        let (chunk, offset) = Chunk::of(slot);
        let first = self.chunks[chunk.index()].load(Acquire);
        (!first.is_null()).then(|| first.wrapping_add(offset).cast_const())
    }

    pub fn has(&self, chunk: Chunk) -> bool {
        !self.chunks[chunk.index()].load(Relaxed).is_null()
    }

    /// Adds a chunk that is missing. Only the holder of the store's lock calls this.
    #[cold]
    pub fn allocate(&self, chunk: Chunk) {
        let layout = Self::layout(chunk);
        // SAFETY: neither `T` nor any chunk has size zero.
        let first = unsafe { alloc_zeroed(layout) }.cast::<T>();
        if first.is_null() {
            handle_alloc_error(layout);
        }
        system::advise_huge_pages(ptr::slice_from_raw_parts_mut(first, chunk.len()));
        self.chunks[chunk.index()].store(first, Release);
    }

    /// Frees a chunk, if it is there.
    ///
    /// # Safety
    /// No reference to one of its cells is alive, and no pointer to one is read from now on.
    pub unsafe fn release(&self, chunk: Chunk) {
        let first = self.chunks[chunk.index()].swap(ptr::null_mut(), Relaxed);
        if !first.is_null() {
            // SAFETY: `allocate` made it with this layout, and the swap gave it to this call alone.
            unsafe { dealloc(first.cast(), Self::layout(chunk)) };
        }
    }

    fn layout(chunk: Chunk) -> Layout {
        Layout::array::<T>(chunk.len()).expect("the earlier chunks fitted in memory")
    }
}

impl<T: Zeroed> Drop for Column<T> {
    fn drop(&mut self) {
        for chunk in Chunk::all().filter(|&chunk| self.has(chunk)) {
            // SAFETY: every reference to a cell borrows the column, which is now unborrowed.
            unsafe { self.release(chunk) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_grow_gently_to_a_quarter_of_a_billion_slots() {
        let mut total = 0;
        for chunk in Chunk::all() {
            assert!(chunk.len() <= total / 8 + 128);
            assert_eq!(Chunk::of(chunk.slots().end - 1), (chunk, chunk.len() - 1));
            total += chunk.len();
        }
        assert!(total > 1 << 28);
    }
}
