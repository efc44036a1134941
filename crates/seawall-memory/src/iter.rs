//! Walking over a cache that others are changing.

use std::collections::VecDeque;
use std::fmt;
use std::iter::FusedIterator;

use crate::engine::{Cursor, Engine};

/// Clones of a cache's live entries, in no particular order. See [`Cache::iter`](crate::Cache::iter).
pub struct Iter<'a, K, V> {
    engine: &'a Engine<K, V>,
    cursor: Cursor,
    batch: VecDeque<(K, V)>,
}

impl<'a, K, V> Iter<'a, K, V> {
    pub(crate) fn new(engine: &'a Engine<K, V>) -> Self {
        Self { engine, cursor: Cursor::default(), batch: VecDeque::new() }
    }
}

impl<K: Clone, V: Clone> Iterator for Iter<'_, K, V> {
    type Item = (K, V);

    fn next(&mut self) -> Option<(K, V)> {
        while self.batch.is_empty() {
            let copy = |key: &K, value: &V| self.batch.push_back((key.clone(), value.clone()));
            if !self.engine.visit_some(&mut self.cursor, copy) {
                break;
            }
        }
        self.batch.pop_front()
    }
}

impl<K: Clone, V: Clone> FusedIterator for Iter<'_, K, V> {}

impl<K, V> fmt::Debug for Iter<'_, K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Iter").finish_non_exhaustive()
    }
}
