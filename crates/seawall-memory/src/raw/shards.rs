//! An array whose elements are picked by a hash, with no bounds check.

use std::ops::Deref;

pub struct Shards<T> {
    shards: Box<[T]>,
    /// One less than their number.
    mask: usize,
}

impl<T> Shards<T> {
    /// `count` is a power of two.
    pub fn new(count: usize, make: impl FnMut(usize) -> T) -> Self {
        assert!(count.is_power_of_two());
        Self { shards: (0..count).map(make).collect(), mask: count - 1 }
    }

    /// The shard that the low bits of `hash` choose.
    #[inline(always)]
    pub fn pick(&self, hash: usize) -> &T {
        // SAFETY: the mask is less than the length, and neither changes.
        unsafe { self.shards.get_unchecked(hash & self.mask) }
    }
}

impl<T> Deref for Shards<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.shards
    }
}
