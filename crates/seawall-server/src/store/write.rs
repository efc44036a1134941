//! Adding, changing and removing entries.

use std::sync::Arc;

use seawall_core::policy::Member;
use seawall_core::{Fingerprint, Slot, Slots};

use super::slab::{MAX_CELL, cell_size};
use super::{Key, Millis, Store, hash_of};
use crate::raw::{MAX_KEY, cell_bytes};
use crate::value::{Content, New, Value, allocated};

/// What an entry in the map of long keys costs besides the key.
const LONG_KEY_OVERHEAD: usize = 40;

impl Store {
    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(
        &mut self,
        table: usize,
        key: Key<'_>,
        content: New<'_>,
        deadline: Option<Millis>,
        now: Millis,
    ) -> Slot {
        let slot =
            self.allocate(key.fingerprint, &key.bytes[..key.bytes.len().min(MAX_KEY)], content);
        if key.bytes.len() >= MAX_KEY {
            self.heap_bytes += allocated(key.bytes.len()) + LONG_KEY_OVERHEAD;
            self.long_keys.insert(slot, key.bytes.into());
        }
        let index = &mut self.tables[table].index;
        self.heap_bytes -= index.footprint();
        index.insert(key.fingerprint.high(), slot, hash_of(&self.slab));
        self.heap_bytes += index.footprint();
        if let Some(deadline) = deadline {
            self.start_timer(table, slot, deadline, now);
        }
        self.admit(slot, now);
        slot
    }

    /// Gives an entry other content. Returns its slot, which may have changed.
    #[inline]
    pub fn replace(&mut self, table: usize, slot: Slot, content: New<'_>, now: Millis) -> Slot {
        self.before_change(table, slot);
        if let New::Text(text) = content
            && let Some(place) = self.resize_in_cell(slot, text.len())
        {
            place.copy_from_slice(text);
            return slot;
        }
        self.replace_otherwise(table, slot, content, now)
    }

    /// Pads a string with zeroes to at least `len` bytes and lets `change` have it.
    pub fn edit_text<R>(
        &mut self,
        table: usize,
        slot: Slot,
        len: usize,
        now: Millis,
        change: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        self.before_change(table, slot);
        if let Content::Text(old) = self.content(slot) {
            let len = len.max(old.len());
            if let Some(text) = self.resize_in_cell(slot, len) {
                return change(text);
            }
            let mut text = self.content(slot).text().unwrap_or_default().to_vec();
            text.resize(len, 0);
            let outcome = change(&mut text);
            self.replace_otherwise(table, slot, New::Value(text.into()), now);
            return outcome;
        }
        let edited = self.edit(table, slot, |value| {
            let Value::Text(text) = value else { unreachable!("the caller checked the type") };
            let text = Arc::make_mut(text);
            if len > text.capacity() {
                // Room for more, or appending would take quadratic time.
                text.reserve_exact(len + text.len() / 4 - text.len());
            }
            text.resize(len.max(text.len()), 0);
            change(text)
        });
        edited.expect("the text is not in the cell")
    }

    /// Lets `change` have an entry's value, unless that is text in the cell.
    #[inline]
    pub fn edit<R>(
        &mut self,
        table: usize,
        slot: Slot,
        change: impl FnOnce(&mut Value) -> R,
    ) -> Option<R> {
        self.before_change(table, slot);
        let (page, cell) = self.slab.page(slot);
        let value = page.value_mut(cell)?;
        self.heap_bytes -= value.footprint();
        let outcome = change(value);
        self.heap_bytes += value.footprint();
        Some(outcome)
    }

    #[inline]
    pub fn remove(&mut self, table: usize, slot: Slot) {
        self.dismiss(slot);
        self.remove_unranked(table, slot);
    }

    /// Removes an entry and returns its content.
    pub fn take(&mut self, table: usize, slot: Slot) -> Value {
        let text =
            if let Content::Text(text) = self.content(slot) { text.to_vec() } else { Vec::new() };
        self.dismiss(slot);
        self.unlink(table, slot).unwrap_or_else(|| text.into())
    }

    /// Removes an entry that the policy has already forgotten.
    #[inline]
    pub fn remove_unranked(&mut self, table: usize, slot: Slot) {
        if let Some(value) = self.unlink(table, slot) {
            self.disposal.discard(value);
        }
    }

    /// Moves an entry to a new cell of the same size.
    pub(super) fn relocate(&mut self, slot: Slot, now: Millis) {
        let table = self.table_of(slot);
        self.before_change(table, slot);
        let (page, cell) = self.slab.page(slot);
        let value = match page.value_mut(cell) {
            Some(value) => {
                self.heap_bytes -= value.footprint();
                std::mem::replace(value, Value::List(Default::default()))
            }
            None => self.content(slot).to_value(),
        };
        self.move_out(table, slot, New::Value(value), now);
    }

    #[inline]
    fn unlink(&mut self, table: usize, slot: Slot) -> Option<Value> {
        self.before_change(table, slot);
        self.stop_timer(table, slot);
        let (index, hash_of) = (&mut self.tables[table].index, hash_of(&self.slab));
        self.heap_bytes -= index.footprint();
        index.remove(hash_of(slot), slot, hash_of);
        self.heap_bytes += index.footprint();
        if self.slab.cell(slot).key().len() == MAX_KEY {
            let key = self.long_keys.remove(&slot).unwrap_or_default();
            self.heap_bytes -= allocated(key.len()) + LONG_KEY_OVERHEAD;
        }
        self.free(slot)
    }

    /// The text in a cell, at a new length, if that would be given a cell of this size.
    #[inline(always)]
    fn resize_in_cell(&mut self, slot: Slot, len: usize) -> Option<&mut [u8]> {
        let size = cell_size(cell_bytes(self.slab.cell(slot).key().len(), Some(len)))?;
        let (page, cell) = self.slab.page(slot);
        if size == page.cell_size() { page.resize_text(cell, len) } else { None }
    }

    #[inline(never)]
    fn replace_otherwise(
        &mut self,
        table: usize,
        slot: Slot,
        content: New<'_>,
        now: Millis,
    ) -> Slot {
        let cell = self.slab.cell(slot);
        let text = match &content {
            New::Text(text) => Some(*text),
            New::Value(value) => Content::Value(value).text(),
        };
        if matches!(cell.content(), Content::Text(_)) || text.is_some_and(|it| fits(cell.key(), it))
        {
            return self.move_out(table, slot, content, now);
        }
        let new = match content {
            New::Text(text) => text.to_vec().into(),
            New::Value(value) => value,
        };
        if let Some(old) = self.edit(table, slot, |old| std::mem::replace(old, new)) {
            self.disposal.discard(old);
        }
        slot
    }

    /// Puts an entry in a new cell with this content. It keeps its deadline and its rank.
    fn move_out(&mut self, table: usize, old: Slot, content: New<'_>, now: Millis) -> Slot {
        let (cell, mut key) = (self.slab.cell(old), [0; MAX_KEY]);
        let (fingerprint, key) = (cell.meta().fingerprint(), &mut key[..cell.key().len()]);
        key.copy_from_slice(cell.key());
        let new = self.allocate(fingerprint, key, content);
        self.tables[table].index.replace(fingerprint.high(), old, new);
        if let Some(key) = self.long_keys.remove(&old) {
            self.long_keys.insert(new, key);
        }
        self.slab.meta(new).set_usage(self.slab.meta(old).usage());
        if self.ranks.covers(self.slab.meta(old)) {
            self.slab.set_ranked(new, true);
            let [old_member, new] =
                [old, new].map(|slot| Member { slot, meta: self.slab.meta(slot) });
            self.ranks.evictor.replace(&self.slab, old_member, new);
            self.slab.set_ranked(old, false);
        }
        if let Some(deadline) = self.deadline(old) {
            self.stop_timer(table, old);
            self.start_timer(table, new, deadline, now);
        }
        if let Some(value) = self.free(old) {
            self.disposal.discard(value);
        }
        new
    }

    /// Text goes in the cell if it fits, however it is passed.
    #[inline]
    fn allocate(&mut self, fingerprint: Fingerprint, key: &[u8], content: New<'_>) -> Slot {
        let value = match content {
            New::Text(text) if fits(key, text) => {
                return self.slab.add(fingerprint, key, content, self.mark);
            }
            New::Value(Value::Text(text)) if fits(key, &text) => {
                return self.slab.add(fingerprint, key, New::Text(&text), self.mark);
            }
            New::Text(text) => text.to_vec().into(),
            New::Value(value) => value,
        };
        self.heap_bytes += Value::footprint(&value);
        self.slab.add(fingerprint, key, New::Value(value), self.mark)
    }

    #[inline]
    fn free(&mut self, slot: Slot) -> Option<Value> {
        self.slab.remove(slot).inspect(|value| self.heap_bytes -= value.footprint())
    }
}

#[inline(always)]
fn fits(key: &[u8], text: &[u8]) -> bool {
    cell_bytes(key.len(), Some(text.len())) <= MAX_CELL
}
