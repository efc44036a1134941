//! A block of memory cut into equal cells, each of which holds one entry.
//!
//! ```text
//! | Meta: 8 | Header: 8 | key | text  |     a short string
//! | Meta: 8 | Header: 8 | Value | key |     anything else
//! ```
//!
//! A 16-byte key with a 32-byte value and a deadline is exactly one cache line.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use seawall_core::{Fingerprint, Meta};

use super::prefetch;
use crate::value::{Content, New, Value};

/// Every page has one size, so that memory freed by one size of entry suits any other.
pub const PAGE_BYTES: usize = 32 << 10;
/// The longest key that a cell can hold.
pub const MAX_KEY: usize = u8::MAX as usize;
const LINE: usize = 64;
/// A page is aligned to a cache line by hand. Asked to do it, glibc needs more than the page's size,
/// and so never fits a new page where an old one was.
const LAYOUT: Layout = Layout::new::<[u64; (PAGE_BYTES + LINE) / 8]>();
const HEAD: usize = size_of::<Head>();
const NO_CELL: u16 = u16::MAX;

#[repr(C)]
struct Head {
    meta: Meta,
    header: Header,
}

/// From the top: 40 bits of deadline, a mark, and what describes the cell's layout. Only this
/// module sets the layout. In a free cell, the deadline's bits number the next free cell.
#[derive(Clone, Copy, Debug)]
pub struct Header(u64);

impl Header {
    /// The highest value of [`deadline`](Self::deadline).
    pub const MAX_DEADLINE: u64 = u64::MAX >> Self::DEADLINE_SHIFT;
    const DEADLINE_SHIFT: u32 = 24;
    const MARK: u64 = 1 << 23;
    const LIVE: u64 = 1 << 22;
    const HELD: u64 = 1 << 21;
    const TEXT_SHIFT: u32 = 8;
    const MAX_TEXT: usize = (1 << 13) - 1;

    #[inline(always)]
    pub fn deadline(self) -> u64 {
        self.0 >> Self::DEADLINE_SHIFT
    }

    #[inline(always)]
    pub fn mark(self) -> bool {
        self.0 & Self::MARK != 0
    }

    #[inline(always)]
    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    fn key_len(self) -> usize {
        usize::from(self.0 as u8)
    }

    #[inline(always)]
    fn text_len(self) -> usize {
        (self.0 >> Self::TEXT_SHIFT) as usize & Self::MAX_TEXT
    }
}

/// The bytes that an entry needs: with this much text in the cell, or else with a [`Value`].
#[inline(always)]
pub fn cell_bytes(key_len: usize, text_len: Option<usize>) -> usize {
    HEAD + key_len + text_len.unwrap_or(size_of::<Value>())
}

/// A page with no cells owns no memory.
///
/// Cells below `fresh` have a valid [`Head`]. Those marked live also have the key and the text or
/// value that their header describes, within `size` bytes. The others are on the free list.
#[derive(Debug)]
pub struct Page {
    memory: NonNull<u8>,
    size: u16,
    fresh: u16,
    free: u16,
    used: u16,
}

// SAFETY: A page owns its memory and the values in it, which are `Send`.
unsafe impl Send for Page {}
const _: fn() = || {
    fn is_send<T: Send>() {}
    is_send::<Value>();
};

impl Default for Page {
    fn default() -> Self {
        Self { memory: NonNull::dangling(), size: 0, fresh: 0, free: NO_CELL, used: 0 }
    }
}

impl Page {
    pub fn new(cell_size: usize) -> Self {
        assert!(cell_size.is_multiple_of(8) && (HEAD..=Header::MAX_TEXT + 1).contains(&cell_size));
        // SAFETY: The layout's size is not zero. The page starts 8 to 64 bytes in, so it ends within
        // the block, and the byte before it is free to say how far.
        let memory = unsafe {
            let block = NonNull::new(alloc(LAYOUT)).unwrap_or_else(|| handle_alloc_error(LAYOUT));
            let skipped = LINE - block.addr().get() % LINE;
            block.add(skipped - 1).write(skipped as u8);
            block.add(skipped)
        };
        Self { memory, size: cell_size as u16, fresh: 0, free: NO_CELL, used: 0 }
    }

    #[inline(always)]
    pub fn cell_size(&self) -> usize {
        self.size.into()
    }

    pub fn used(&self) -> usize {
        self.used.into()
    }

    /// No cell from this one on has ever been used.
    pub fn extent(&self) -> usize {
        self.fresh.into()
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.free == NO_CELL && (self.extent() + 1) * self.cell_size() > PAGE_BYTES
    }

    #[inline(always)]
    pub fn prefetch(&self, index: usize) {
        let start = self.memory.as_ptr().wrapping_add(index * self.cell_size());
        prefetch(start);
        prefetch(start.wrapping_add(self.cell_size().clamp(1, 65) - 1));
    }

    /// The cell, if it holds an entry.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Cell<'_>> {
        let head = self.head(index)?;
        // SAFETY: The head is valid, and nothing writes its header while `self` is borrowed.
        let header = unsafe { head.as_ref().header };
        header.has(Header::LIVE).then_some(Cell { head, header, page: PhantomData })
    }

    /// Adds an entry, which must fit, to a page that is not full. Returns its cell.
    #[inline]
    pub fn add(&mut self, fingerprint: Fingerprint, key: &[u8], content: New<'_>) -> usize {
        let text_len = content.text().map(<[u8]>::len);
        assert!(key.len() <= MAX_KEY && cell_bytes(key.len(), text_len) <= self.cell_size());
        assert!(!self.is_full());
        let index = match self.head(self.free.into()) {
            Some(head) => {
                // SAFETY: The head is valid.
                let next = unsafe { head.as_ref().header.deadline() };
                std::mem::replace(&mut self.free, next as u16)
            }
            None => {
                self.fresh += 1;
                self.fresh - 1
            }
        };
        self.used += 1;
        let layout = text_len.map_or(Header::HELD, |len| (len as u64) << Header::TEXT_SHIFT);
        let head =
            Head { meta: Meta::vacant(), header: Header(Header::LIVE | layout | key.len() as u64) };
        head.meta.reset(fingerprint);
        // SAFETY: The cell is inside the page and holds nothing. It is aligned to 8, as a head and a
        // value need, and all that is written was checked to fit.
        unsafe {
            let start = self.memory.add(usize::from(index) * self.cell_size());
            start.cast().write(head);
            let body = start.add(HEAD).as_ptr();
            match content {
                New::Text(text) => {
                    body.copy_from_nonoverlapping(key.as_ptr(), key.len());
                    body.add(key.len()).copy_from_nonoverlapping(text.as_ptr(), text.len());
                }
                New::Value(value) => {
                    body.cast::<Value>().write(value);
                    body.add(size_of::<Value>()).copy_from_nonoverlapping(key.as_ptr(), key.len());
                }
            }
        }
        index.into()
    }

    /// Frees a cell that holds an entry. Returns its value, unless that was text in the cell.
    #[inline]
    pub fn remove(&mut self, index: usize) -> Option<Value> {
        let (head, header) = self.live(index);
        let next = std::mem::replace(&mut self.free, index as u16);
        self.used -= 1;
        // SAFETY: The cell is live and borrowed exclusively. Its value is read once, as the cell is
        // marked free.
        unsafe {
            let free = Header(u64::from(next) << Header::DEADLINE_SHIFT);
            head.write(Head { meta: Meta::vacant(), header: free });
            header.has(Header::HELD).then(|| head.add(1).cast().read())
        }
    }

    #[inline(always)]
    pub fn set_deadline(&mut self, index: usize, deadline: u64) {
        let mask = Header::MAX_DEADLINE << Header::DEADLINE_SHIFT;
        self.set_bits(index, mask, deadline << Header::DEADLINE_SHIFT);
    }

    #[inline(always)]
    pub fn set_mark(&mut self, index: usize, mark: bool) {
        self.set_bits(index, Header::MARK, if mark { Header::MARK } else { 0 });
    }

    /// The value of an entry, unless that is text in the cell.
    #[inline(always)]
    pub fn value_mut(&mut self, index: usize) -> Option<&mut Value> {
        let (head, header) = self.live(index);
        // SAFETY: The header says that a value follows it, and the page is borrowed exclusively.
        header.has(Header::HELD).then(|| unsafe { head.add(1).cast().as_mut() })
    }

    /// Cuts an entry's text to `len` or pads it with zeroes, if it is in the cell and would fit.
    #[inline(always)]
    pub fn resize_text(&mut self, index: usize, len: usize) -> Option<&mut [u8]> {
        let (head, header) = self.live(index);
        if header.has(Header::HELD) || len > self.cell_size() - HEAD - header.key_len() {
            return None;
        }
        // SAFETY: `len` bytes after the key are inside the cell, which is borrowed exclusively. Those
        // that were not text before are initialised here.
        unsafe {
            let text = head.add(1).cast::<u8>().add(header.key_len()).as_ptr();
            if len != header.text_len() {
                let kept = header.text_len().min(len);
                text.add(kept).write_bytes(0, len - kept);
                let mask = (Header::MAX_TEXT as u64) << Header::TEXT_SHIFT;
                self.set_bits(index, mask, (len as u64) << Header::TEXT_SHIFT);
            }
            Some(slice::from_raw_parts_mut(text, len))
        }
    }

    #[inline(always)]
    fn set_bits(&mut self, index: usize, mask: u64, bits: u64) {
        let (mut head, header) = self.live(index);
        // SAFETY: The head is valid and borrowed exclusively.
        unsafe { head.as_mut().header = Header(header.0 & !mask | bits) };
    }

    #[inline(always)]
    fn live(&self, index: usize) -> (NonNull<Head>, Header) {
        let cell = self.get(index).expect("the cell holds an entry");
        (cell.head, cell.header)
    }

    #[inline(always)]
    fn head(&self, index: usize) -> Option<NonNull<Head>> {
        // SAFETY: Cells below `fresh` are inside the page.
        (index < self.extent()).then(|| unsafe { self.memory.add(index * self.cell_size()).cast() })
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        for index in 0..self.extent() {
            if self.used > 0 && self.get(index).is_some_and(|cell| cell.header.has(Header::HELD)) {
                self.remove(index);
            }
        }
        if self.size != 0 {
            // SAFETY: A page with a cell size owns a block of this layout, which `new` says how to find.
            unsafe { dealloc(self.memory.sub(self.memory.sub(1).read().into()).as_ptr(), LAYOUT) };
        }
    }
}

/// A cell that holds an entry.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    head: NonNull<Head>,
    header: Header,
    page: PhantomData<&'a Page>,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn header(self) -> Header {
        self.header
    }

    #[inline(always)]
    pub fn meta(self) -> &'a Meta {
        // SAFETY: The head is valid while the page is borrowed.
        unsafe { &self.head.as_ref().meta }
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        let offset = if self.header.has(Header::HELD) { size_of::<Value>() } else { 0 };
        // SAFETY: The header describes the cell, which cannot change while the page is borrowed.
        unsafe { slice::from_raw_parts(self.body().add(offset), self.header.key_len()) }
    }

    #[inline(always)]
    pub fn content(self) -> Content<'a> {
        // SAFETY: As in `key`.
        unsafe {
            if self.header.has(Header::HELD) {
                Content::Value(&*self.body().cast())
            } else {
                let text = self.body().add(self.header.key_len());
                Content::Text(slice::from_raw_parts(text, self.header.text_len()))
            }
        }
    }

    #[inline(always)]
    fn body(self) -> *const u8 {
        self.head.as_ptr().wrapping_add(1).cast()
    }
}
