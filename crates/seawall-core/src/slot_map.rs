//! Per-slot data that costs memory only where slots have it.

use std::ops::{Index, IndexMut};

use crate::{OFFSET_BITS, Slot};

const PAGE_SLOTS: usize = 128;

type Cells<T> = Box<[T; PAGE_SLOTS]>;

/// A map from slots to small values, in pages that come and go with their content. Growth never
/// copies the values, so it causes no pause.
///
/// The map does not record which slots are present: the caller inserts each at most once and
/// reads or removes only those it inserted.
#[derive(Debug, Default)]
pub struct SlotMap<T> {
    /// For each chunk, its pages.
    chunks: Vec<Vec<Page<T>>>,
    /// The last page emptied, so that one slot coming and going does not allocate each time.
    spare: Option<Cells<T>>,
}

#[derive(Debug, Default)]
struct Page<T> {
    cells: Option<Cells<T>>,
    used: usize,
}

impl<T: Copy + Default> SlotMap<T> {
    /// Adds a slot that is absent.
    #[inline]
    pub fn insert(&mut self, slot: Slot, value: T) {
        let (chunk, page, cell) = split(slot);
        let page = extended_to(extended_to(&mut self.chunks, chunk), page);
        let cells = page.cells.get_or_insert_with(|| {
            self.spare.take().unwrap_or_else(|| Box::new([T::default(); PAGE_SLOTS]))
        });
        cells[cell] = value;
        page.used += 1;
    }

    /// Takes out a slot that is present.
    #[inline]
    pub fn remove(&mut self, slot: Slot) -> T {
        let (chunk, page, cell) = split(slot);
        let page = &mut self.chunks[chunk][page];
        let value = page.cells.as_ref().expect("the slot was inserted")[cell];
        page.used -= 1;
        if page.used == 0 {
            self.spare = page.cells.take();
        }
        value
    }
}

impl<T> Index<Slot> for SlotMap<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: Slot) -> &T {
        let (chunk, page, cell) = split(slot);
        &self.chunks[chunk][page].cells.as_ref().expect("the slot was inserted")[cell]
    }
}

impl<T> IndexMut<Slot> for SlotMap<T> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        let (chunk, page, cell) = split(slot);
        &mut self.chunks[chunk][page].cells.as_mut().expect("the slot was inserted")[cell]
    }
}

/// A slot's chunk, its page in that, and its cell in the page.
#[inline]
fn split(slot: Slot) -> (usize, usize, usize) {
    let offset = slot as usize % (1 << OFFSET_BITS);
    ((slot >> OFFSET_BITS) as usize, offset / PAGE_SLOTS, offset % PAGE_SLOTS)
}

#[inline]
fn extended_to<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}
