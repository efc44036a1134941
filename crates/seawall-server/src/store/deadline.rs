//! Deadlines, and finding the entries whose deadline has passed.
//!
//! One timer serves a row of cells, and is set no later than the first of their deadlines. So a key
//! pays one byte for it and not eight, and removing a key or putting its deadline off touches no timer.

use seawall_core::clock::Time;
use seawall_core::timer::{Schedule, Step, Timer};
use seawall_core::{Slot, Slots};

use super::{Millis, Store};
use crate::raw::Header;

/// Stands in a cell for a deadline before the store's origin or more than 34 years after it.
const FAR: u64 = Header::MAX_DEADLINE;

pub(super) struct Timers {
    wheel: Box<dyn Schedule>,
    /// For each row, when its timer is set for. One that is never due is not on the wheel.
    due: Vec<Time>,
}

impl Timers {
    pub fn new() -> Self {
        Self { wheel: Timer::Wheel.start(), due: Vec::new() }
    }

    #[inline]
    fn set(&mut self, row: u32, time: Time, now: Millis) {
        if std::mem::replace(&mut self.due[row as usize], time) != Time::NEVER {
            self.wheel.cancel(row);
        }
        if time != Time::NEVER {
            self.wheel.add(row, time, instant(now));
        }
    }

    #[inline]
    fn bring_forward(&mut self, row: u32, time: Time, now: Millis) {
        if self.due.len() <= row as usize {
            self.due.resize(row as usize + 1, Time::NEVER);
        }
        if time < self.due[row as usize] {
            self.set(row, time, now);
        }
    }
}

impl Store {
    /// The last millisecond in which the entry is alive.
    #[inline(always)]
    pub fn deadline(&self, slot: Slot) -> Option<Millis> {
        let cell = self.slab.cell(slot);
        cell.meta().is_timed().then(|| match cell.header().deadline() {
            FAR => self.far_deadlines[&slot],
            offset => self.origin + offset as Millis,
        })
    }

    #[inline(always)]
    pub fn is_expired(&self, slot: Slot, now: Millis) -> bool {
        self.deadline(slot).is_some_and(|deadline| deadline < now)
    }

    #[inline]
    pub fn set_deadline(&mut self, table: usize, slot: Slot, new: Option<Millis>, now: Millis) {
        self.before_change(table, slot);
        match (self.deadline(slot), new) {
            (None, None) => {}
            (Some(old), Some(new)) if old <= new => self.write_deadline(slot, new),
            (old, _) => {
                let is_reranked = self.ranks.is_volatile() && old.is_some() != new.is_some();
                if is_reranked {
                    self.dismiss(slot);
                }
                self.stop_timer(table, slot);
                if let Some(new) = new {
                    self.start_timer(table, slot, new, now);
                }
                if is_reranked {
                    self.admit(slot, now);
                }
            }
        }
    }

    /// Whether [`step_timers`](Self::step_timers) has work.
    #[inline]
    pub fn has_timers_due(&self, now: Millis) -> bool {
        self.timers.wheel.next_due() <= instant(now)
    }

    /// An entry that it reports as expired stays until it is removed.
    pub fn step_timers(&mut self, now: Millis) -> Step {
        let row = match self.timers.wheel.step(instant(now), &|row| self.timers.due[row as usize]) {
            Step::Expired(row) => row,
            other => return other,
        };
        let mut first = Time::NEVER;
        for slot in self.slab.row(row) {
            match self.deadline(slot) {
                Some(deadline) if deadline < now => return Step::Expired(slot),
                Some(deadline) => first = first.min(end_of(deadline)),
                None => {}
            }
        }
        self.timers.set(row, first, now);
        Step::Moved
    }

    #[inline]
    pub(super) fn start_timer(&mut self, table: usize, slot: Slot, deadline: Millis, now: Millis) {
        self.write_deadline(slot, deadline);
        self.slab.meta(slot).set_timed(true);
        self.timers.bring_forward(self.slab.row_of(slot), end_of(deadline), now);
        self.tables[table].timed += 1;
    }

    #[inline]
    pub(super) fn stop_timer(&mut self, table: usize, slot: Slot) {
        if self.slab.meta(slot).is_timed() {
            self.write_deadline(slot, self.origin);
            self.slab.meta(slot).set_timed(false);
            self.tables[table].timed -= 1;
        }
    }

    #[inline(always)]
    fn write_deadline(&mut self, slot: Slot, deadline: Millis) {
        let offset = (deadline.wrapping_sub(self.origin) as u64).min(FAR);
        if offset == FAR {
            self.far_deadlines.insert(slot, deadline);
        } else if self.slab.cell(slot).header().deadline() == FAR {
            self.far_deadlines.remove(&slot);
        }
        let (page, cell) = self.slab.page(slot);
        page.set_deadline(cell, offset);
    }
}

/// The wheel counts nanoseconds, until the year 2554.
#[inline(always)]
fn instant(millis: Millis) -> Time {
    Time((millis.max(0) as u64).saturating_mul(1_000_000))
}

#[inline(always)]
fn end_of(deadline: Millis) -> Time {
    instant(deadline.saturating_add(1))
}
