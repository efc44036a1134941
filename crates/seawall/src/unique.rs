//! Numbers that tell one process's tokens and rows from every other's.

use std::hash::{BuildHasher, RandomState};

/// A number that no process is likely ever to draw again, and is not zero. The standard library seeds
/// its hashers from the operating system, and gives each different keys.
pub(crate) fn unique() -> u64 {
    RandomState::new().hash_one(()).max(1)
}
