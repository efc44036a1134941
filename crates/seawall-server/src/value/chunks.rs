//! A vector in pieces. Growing it copies one piece at most, and a clone shares the pieces until
//! either side changes them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

const CHUNK: usize = 512;

#[derive(Clone, Debug)]
pub struct Chunks<T> {
    chunks: Vec<Arc<Vec<T>>>,
    len: usize,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T: Clone> Chunks<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn footprint(&self) -> usize {
        let first = self.chunks.first().map_or(0, |chunk| chunk.capacity());
        self.chunks.len() * (first * size_of::<T>() + 56)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    pub fn push(&mut self, item: T) {
        if self.len == self.chunks.len() * CHUNK {
            self.chunks.push(Arc::new(Vec::with_capacity(if self.len == 0 { 4 } else { CHUNK })));
        }
        Arc::make_mut(&mut self.chunks[self.len / CHUNK]).push(item);
        self.len += 1;
    }

    /// Takes out an item and puts the last in its place.
    pub fn swap_remove(&mut self, index: usize) -> T {
        self.len -= 1;
        let last = Arc::make_mut(&mut self.chunks[self.len / CHUNK]).pop();
        let last = last.expect("the chunk holds the last item");
        // One empty chunk stays, so that an item coming and going does not allocate each time.
        self.chunks.truncate(self.len / CHUNK + 1);
        if index == self.len { last } else { std::mem::replace(&mut self[index], last) }
    }
}

impl<T> Index<usize> for Chunks<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        &self.chunks[index / CHUNK][index % CHUNK]
    }
}

impl<T: Clone> IndexMut<usize> for Chunks<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut Arc::make_mut(&mut self.chunks[index / CHUNK])[index % CHUNK]
    }
}
