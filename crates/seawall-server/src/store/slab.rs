//! Pages of cells in many sizes. An entry's slot is its address: a page number and a cell number.

use std::ops::Range;

use seawall_core::{Fingerprint, Meta, SLOT_LIMIT, Slot, Slots};

use crate::raw::{Cell, PAGE_BYTES, Page, cell_bytes, prefetch};
use crate::value::{New, Value};

const CELL_BITS: u32 = 10;
const MIN_CELL: usize = PAGE_BYTES >> CELL_BITS;
pub const MAX_CELL: usize = PAGE_BYTES / 4;
/// The cells that start in one such part of a page are a row.
const ROW_BYTES: usize = 1 << 10;
const ROWS: usize = PAGE_BYTES / ROW_BYTES;
/// What a page costs besides its cells: its notes, and a timer for each row.
const PAGE_OVERHEAD: usize = size_of::<Notes>() + 80 + 16 * ROWS;
/// Steps of this fraction of the range cover it evenly, in no useful order.
const GOLDEN_RATIO: u32 = 0x9E37_79B9;

/// The cell size for each number of 8-byte words: an eighth more at most, or as much more as leaves
/// the same number of cells in a page.
static SIZES: [u16; MAX_CELL / 8 + 1] = {
    let (mut sizes, mut size, mut words) = ([0; _], MIN_CELL, 0);
    while words < sizes.len() {
        if words * 8 > size {
            let step = if size < 128 { 8 } else { size / 8 / 8 * 8 };
            size = PAGE_BYTES / (PAGE_BYTES / (size + step)) / 8 * 8;
        }
        sizes[words] = size as u16;
        words += 1;
    }
    sizes
};

/// The size of the cell that an entry of `bytes` gets.
#[inline(always)]
pub fn cell_size(bytes: usize) -> Option<usize> {
    SIZES.get(bytes.div_ceil(8)).map(|&size| size.into())
}

/// What is known of a page besides its cells, and not needed to read them.
#[derive(Default)]
struct Notes {
    /// Where it is in its class's list, while it has room.
    opening: u32,
    /// Where it is in [`Slab::ranked_pages`], while it is.
    position: u32,
    ranked_count: u32,
    /// A bit for each entry that may be evicted.
    ranked: Box<[u64]>,
}

/// The pages of one cell size.
#[derive(Default)]
struct Class {
    /// Those with room. The last is filled first.
    open: Vec<u32>,
    free_cells: usize,
}

/// To a policy, this holds only the entries that are ranked.
#[derive(Default)]
pub struct Slab {
    pages: Vec<Page>,
    notes: Vec<Notes>,
    unused_pages: Vec<u32>,
    /// By cell size in words.
    classes: Vec<Class>,
    ranked_pages: Vec<u32>,
    ranked: usize,
    /// In cells that hold entries.
    bytes: usize,
}

impl Slab {
    pub fn footprint(&self) -> usize {
        self.bytes + (self.pages.len() - self.unused_pages.len()) * PAGE_OVERHEAD
    }

    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<Cell<'_>> {
        let (page, cell) = split(slot);
        self.pages.get(page)?.get(cell)
    }

    #[inline(always)]
    pub fn cell(&self, slot: Slot) -> Cell<'_> {
        self.get(slot).expect("the slot holds an entry")
    }

    #[inline(always)]
    pub fn page(&mut self, slot: Slot) -> (&mut Page, usize) {
        let (page, cell) = split(slot);
        (&mut self.pages[page], cell)
    }

    pub fn size_of(&self, slot: Slot) -> usize {
        self.pages[split(slot).0].cell_size()
    }

    #[inline(always)]
    pub fn prefetch_cell(&self, slot: Slot) {
        let (page, cell) = split(slot);
        if let Some(page) = self.pages.get(page) {
            page.prefetch(cell);
        }
    }

    #[inline]
    pub fn row_of(&self, slot: Slot) -> u32 {
        let (page, cell) = split(slot);
        (page * ROWS + cell * self.pages[page].cell_size() / ROW_BYTES) as u32
    }

    /// The slots in a row that hold entries.
    #[inline]
    pub fn row(&self, row: u32) -> impl Iterator<Item = Slot> {
        let (page, row) = (row as usize / ROWS, row as usize % ROWS);
        let first_cell =
            |row: usize| (row * ROW_BYTES).div_ceil(self.pages[page].cell_size().max(1));
        self.slots_in(page, first_cell(row)..first_cell(row + 1))
    }

    /// Every slot that holds an entry.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.pages.len()).flat_map(|page| self.slots_in(page, 0..usize::MAX))
    }

    /// Adds an entry that fits a cell.
    #[inline]
    pub fn add(
        &mut self,
        fingerprint: Fingerprint,
        key: &[u8],
        content: New<'_>,
        mark: bool,
    ) -> Slot {
        let bytes = cell_bytes(key.len(), content.text().map(<[u8]>::len));
        let size = cell_size(bytes).expect("the entry fits a cell");
        let open = self.classes.get(size / 8).and_then(|class| class.open.last().copied());
        let number = open.unwrap_or_else(|| self.open_page(size));
        let (page, class) = (&mut self.pages[number as usize], &mut self.classes[size / 8]);
        let cell = page.add(fingerprint, key, content);
        page.set_mark(cell, mark);
        if page.is_full() {
            class.open.pop();
        }
        class.free_cells -= 1;
        self.bytes += size;
        number << CELL_BITS | cell as u32
    }

    /// Frees an entry that is not ranked. Returns its value, unless that was text in the cell.
    #[inline]
    pub fn remove(&mut self, slot: Slot) -> Option<Value> {
        let (number, cell) = split(slot);
        let page = &mut self.pages[number];
        let class = &mut self.classes[page.cell_size() / 8];
        if page.is_full() {
            self.notes[number].opening = class.open.len() as u32;
            class.open.push(number as u32);
        }
        class.free_cells += 1;
        self.bytes -= page.cell_size();
        let value = page.remove(cell);
        // A class's last page stays, so that one entry coming and going does not allocate each time.
        if page.used() == 0 && class.open.len() > 1 {
            self.close_page(number);
        }
        value
    }

    /// Makes an entry a candidate for eviction, or no longer one.
    #[inline]
    pub fn set_ranked(&mut self, slot: Slot, is_ranked: bool) {
        let (number, cell) = split(slot);
        let notes = &mut self.notes[number];
        notes.ranked[cell / 64] ^= 1 << (cell % 64);
        debug_assert_eq!(notes.ranked[cell / 64] >> (cell % 64) & 1 == 1, is_ranked);
        if is_ranked {
            (self.ranked, notes.ranked_count) = (self.ranked + 1, notes.ranked_count + 1);
            if notes.ranked_count == 1 {
                notes.position = self.ranked_pages.len() as u32;
                self.ranked_pages.push(number as u32);
            }
            return;
        }
        (self.ranked, notes.ranked_count) = (self.ranked - 1, notes.ranked_count - 1);
        if notes.ranked_count == 0 {
            let position = notes.position;
            self.ranked_pages.swap_remove(position as usize);
            if let Some(&moved) = self.ranked_pages.get(position as usize) {
                self.notes[moved as usize].position = position;
            }
        }
    }

    /// The entries of a page that others of its size have room for, if too much of that size is
    /// free. Until an entry is removed from some other page, none is added to that one.
    pub fn sparse_page(&mut self) -> Option<Vec<Slot>> {
        let is_wasteful = |(words, class): &(usize, &mut Class)| {
            class.free_cells * words * 8 > 2 * PAGE_BYTES && class.open.len() > 1
        };
        let (_, class) = self.classes.iter_mut().enumerate().find(is_wasteful)?;
        let sample = (0..8).map(|_| fastrand::usize(..class.open.len()));
        let emptiest = sample.min_by_key(|&it| self.pages[class.open[it] as usize].used())?;
        class.open.swap(0, emptiest);
        for opening in [0, emptiest] {
            self.notes[class.open[opening] as usize].opening = opening as u32;
        }
        let page = class.open[0] as usize;
        if self.pages[page].used() == 0 {
            self.close_page(page);
        }
        Some(self.slots_in(page, 0..usize::MAX).collect())
    }

    fn slots_in(&self, number: usize, cells: Range<usize>) -> impl Iterator<Item = Slot> {
        let page = &self.pages[number];
        let cells =
            (cells.start..cells.end.min(page.extent())).filter(|&cell| page.get(cell).is_some());
        cells.map(move |cell| (number << CELL_BITS | cell) as Slot)
    }

    #[cold]
    fn open_page(&mut self, size: usize) -> u32 {
        let number = self.unused_pages.pop().unwrap_or_else(|| {
            assert!(self.pages.len() < (SLOT_LIMIT >> CELL_BITS) as usize, "a shard is full");
            self.pages.push(Page::default());
            self.notes.push(Notes::default());
            self.pages.len() as u32 - 1
        });
        if self.classes.len() <= size / 8 {
            self.classes.resize_with(size / 8 + 1, Class::default);
        }
        let (class, cells) = (&mut self.classes[size / 8], PAGE_BYTES / size);
        class.open.push(number);
        class.free_cells += cells;
        self.pages[number as usize] = Page::new(size);
        self.notes[number as usize] =
            Notes { ranked: vec![0; cells.div_ceil(64)].into(), ..Notes::default() };
        number
    }

    #[cold]
    fn close_page(&mut self, number: usize) {
        let size = std::mem::take(&mut self.pages[number]).cell_size();
        let (class, opening) = (&mut self.classes[size / 8], self.notes[number].opening);
        class.free_cells -= PAGE_BYTES / size;
        class.open.swap_remove(opening as usize);
        if let Some(&moved) = class.open.get(opening as usize) {
            self.notes[moved as usize].opening = opening;
        }
        self.notes[number] = Notes::default();
        self.unused_pages.push(number as u32);
    }

    /// A ranked entry. A page of few large entries is drawn as often as one of many small ones, so
    /// entries are drawn in proportion to the memory that they take.
    #[inline(always)]
    fn draw(&self, hand: u32) -> Slot {
        let scaled = u64::from(hand) * self.ranked_pages.len() as u64;
        let number = self.ranked_pages[(scaled >> 32) as usize];
        let bits = &self.notes[number as usize].ranked;
        let extent = self.pages[number as usize].extent() as u64;
        let start = ((u64::from(scaled as u32) * extent) >> 32) as usize;
        let (mut word, mut candidates) = (start / 64, bits[start / 64] & u64::MAX << (start % 64));
        while candidates == 0 {
            word = if word + 1 == bits.len() { 0 } else { word + 1 };
            candidates = bits[word];
        }
        number << CELL_BITS | (word as u32 * 64 + candidates.trailing_zeros())
    }
}

impl Slots for Slab {
    #[inline(always)]
    fn count(&self) -> usize {
        self.ranked
    }

    #[inline(always)]
    fn total_weight(&self) -> u64 {
        self.ranked as u64
    }

    /// Values change size in place, so the policy counts entries and the keyspace counts bytes.
    #[inline(always)]
    fn weight(&self, _: Slot) -> u64 {
        1
    }

    #[inline(always)]
    fn meta(&self, slot: Slot) -> &Meta {
        static VACANT: Meta = Meta::vacant();
        self.get(slot).map_or(&VACANT, Cell::meta)
    }

    #[inline(always)]
    fn sweep(&self, mut hand: u32, mut visit: impl FnMut(Slot, &Meta) -> bool) -> u32 {
        const AHEAD: u32 = GOLDEN_RATIO.wrapping_mul(8);
        loop {
            hand = hand.wrapping_add(GOLDEN_RATIO);
            self.prefetch_cell(self.draw(hand.wrapping_add(AHEAD)));
            let slot = self.draw(hand);
            if !visit(slot, self.meta(slot)) {
                return hand;
            }
        }
    }

    #[inline(always)]
    fn prefetch_entry(&self, slot: Slot, _: Fingerprint) {
        self.prefetch_cell(slot);
    }

    #[inline(always)]
    fn prefetch<T>(&self, memory: &T) {
        prefetch(memory);
    }
}

#[inline(always)]
fn split(slot: Slot) -> (usize, usize) {
    ((slot >> CELL_BITS) as usize, slot as usize % (1 << CELL_BITS))
}
