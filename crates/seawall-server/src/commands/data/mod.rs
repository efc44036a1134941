//! The commands that work on keys. Each checks its arguments before it changes anything.

pub mod bitmaps;
pub mod databases;
pub mod dump;
mod elements;
pub mod expiry;
pub mod hashes;
pub mod keys;
pub mod lists;
mod pops;
pub mod sets;
mod sort;
pub mod sorted;
pub mod strings;

/// What every file of commands uses.
mod prelude {
    pub(crate) use crate::commands::spec::Access::{Any, Both, Read, Write};
    pub(crate) use crate::commands::spec::{Command, Flags, Keys, change, read, write};
    pub(crate) use crate::error::{Error, Result, SYNTAX, fail};
    pub(crate) use crate::keyspace::{Classes, Db, Lifetime};
    pub(crate) use crate::protocol::{Args, Reply, Word};
}

use std::ops::Range;

/// The indices from `start` to `end`, both included, where negative ones count from the back.
fn index_range(start: i64, end: i64, len: usize) -> Range<usize> {
    let [start, end] = [start, end].map(|it| if it < 0 { it + len as i64 } else { it });
    let (start, end) = (start.max(0) as usize, end.saturating_add(1).clamp(0, len as i64) as usize);
    if start < end { start..end } else { 0..0 }
}

/// As [`index_range`], for part of a string, where an end before the beginning means the first.
fn text_range(start: i64, end: i64, len: usize) -> Range<usize> {
    if start < 0 && end < 0 && start > end {
        0..0
    } else {
        index_range(start, end.max(-(len as i64)), len)
    }
}
