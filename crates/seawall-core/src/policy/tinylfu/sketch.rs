//! A count-min sketch of four-bit counters that fade.

use crate::Fingerprint;

const ROWS: usize = 4;
const MAX_COUNT: u64 = 15;
/// A key's counters all lie in one block of this many words: one cache line.
const BLOCK_WORDS: usize = 8;
/// Counts are halved after this many increments for each entry in the cache.
const SAMPLE_FACTOR: usize = 10;

#[derive(Debug)]
pub(in crate::policy) struct Sketch {
    /// Sixteen counters a word, a word for each entry, rounded up to a power of two.
    words: Vec<u64>,
    increments: usize,
}

impl Sketch {
    pub fn new() -> Self {
        Self { words: vec![0; BLOCK_WORDS], increments: 0 }
    }

    pub fn frequency(&self, fingerprint: Fingerprint) -> u64 {
        let counts = self.counters(fingerprint).map(|(word, shift)| self.words[word] >> shift);
        counts.into_iter().fold(MAX_COUNT, |least, count| least.min(count & MAX_COUNT))
    }

    /// Counts one access in a cache that now holds `entries`.
    pub fn increment(&mut self, fingerprint: Fingerprint, entries: usize) {
        // Blocks are chosen by low bits, so a copy of the whole sketch keeps every key's count.
        while self.words.len() < entries {
            self.words.extend_from_within(..);
        }
        for (word, shift) in self.counters(fingerprint) {
            if self.words[word] >> shift & MAX_COUNT < MAX_COUNT {
                self.words[word] += 1 << shift;
            }
        }
        self.increments += 1;
        if self.increments >= SAMPLE_FACTOR * entries {
            self.increments /= 2;
            for word in &mut self.words {
                *word = *word >> 1 & 0x7777_7777_7777_7777;
            }
        }
    }

    /// The word and bit offset of the key's counter in each row.
    fn counters(&self, fingerprint: Fingerprint) -> [(usize, u32); ROWS] {
        let block = (fingerprint.low() as usize).wrapping_mul(BLOCK_WORDS) & (self.words.len() - 1);
        let choices = u64::from(fingerprint.low()).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 44;
        std::array::from_fn(|row| {
            let choice = (choices >> (5 * row)) as u32;
            (block + 2 * row + (choice & 1) as usize, (choice >> 1 & 15) * 4)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_survive_growth_saturate_and_fade() {
        let (key, other) = (Fingerprint::new(0x1234_5678), Fingerprint::new(0x9ABC_DEF0));
        let mut sketch = Sketch::new();
        (0..3).for_each(|_| sketch.increment(key, 8));
        sketch.increment(key, 100);
        assert_eq!((sketch.frequency(key), sketch.frequency(other)), (4, 0));
        (4..999).for_each(|_| sketch.increment(key, 100));
        assert_eq!(sketch.frequency(key), 15);
        sketch.increment(other, 100);
        assert_eq!(sketch.frequency(key), 7);
    }
}
