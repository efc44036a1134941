//! The most hits that any cache of a given capacity could have: Belady's algorithm with bypass.
//!
//! When it is over capacity it drops the key that is wanted furthest in the future, which may be
//! the one just requested. No two keys are next wanted at the same position of the trace, so the
//! cache is held as a set of positions, and a request hits if its own position is in the set.

use super::trace::KeyId;

/// The next use of a key that has none. A trace is too short to have this position.
const NEVER: u32 = u32::MAX;

const WORD_BITS: usize = u64::BITS as usize;

/// For each request, the position of the next request for the same key.
pub struct Foresight {
    next_uses: Vec<u32>,
}

impl Foresight {
    /// Looks ahead through `requests`, whose keys are all below `distinct_keys`.
    pub fn new(requests: &[KeyId], distinct_keys: usize) -> Self {
        let mut upcoming = vec![NEVER; distinct_keys];
        let mut next_uses = vec![0; requests.len()];
        for (position, &key) in requests.iter().enumerate().rev() {
            next_uses[position] = std::mem::replace(&mut upcoming[key as usize], position as u32);
        }
        Self { next_uses }
    }

    /// The hits of the best possible cache of `capacity` entries that starts empty.
    pub fn hits(&self, capacity: usize) -> usize {
        let mut cached = Positions::new(self.next_uses.len());
        let (mut hits, mut room) = (0, capacity);
        for (now, &next_use) in self.next_uses.iter().enumerate() {
            // A past position can stay in the set: it is never the last while a future one is in.
            if cached.contains(now) {
                hits += 1;
                room += 1;
            }
            if next_use != NEVER {
                cached.insert(next_use as usize);
                match room {
                    0 => cached.remove_last(),
                    _ => room -= 1,
                }
            }
        }
        hits
    }
}

/// A set of positions that finds its greatest in a few steps, at about one bit a request.
struct Positions {
    /// The first level has a bit for each position. Each further one has a bit for each word of
    /// the level before, set if that word is not zero. The last is a single word.
    levels: Vec<Vec<u64>>,
}

impl Positions {
    fn new(len: usize) -> Self {
        let above = |&words: &usize| (words > 1).then(|| words.div_ceil(WORD_BITS));
        let sizes = std::iter::successors(Some(len.div_ceil(WORD_BITS)), above);
        Self { levels: sizes.map(|words| vec![0; words]).collect() }
    }

    fn contains(&self, position: usize) -> bool {
        self.levels[0][position / WORD_BITS] & (1 << (position % WORD_BITS)) != 0
    }

    fn insert(&mut self, position: usize) {
        let mut bit = position;
        for level in &mut self.levels {
            level[bit / WORD_BITS] |= 1 << (bit % WORD_BITS);
            bit /= WORD_BITS;
        }
    }

    /// Removes the greatest position. The set must not be empty.
    fn remove_last(&mut self) {
        let descend = |word, level: &Vec<u64>| word * WORD_BITS + u64::ilog2(level[word]) as usize;
        let mut bit = self.levels.iter().rev().fold(0, descend);
        for level in &mut self.levels {
            let word = &mut level[bit / WORD_BITS];
            *word &= !(1 << (bit % WORD_BITS));
            if *word != 0 {
                break;
            }
            bit /= WORD_BITS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries every choice at every miss: bypass, or admit in a free place or in any other key's.
    /// `cached` has a bit for each key.
    fn best_of_all_choices(requests: &[KeyId], cached: u32, capacity: u32) -> usize {
        let Some((&key, rest)) = requests.split_first() else { return 0 };
        let then = |cached| best_of_all_choices(rest, cached, capacity);
        if cached & (1 << key) != 0 {
            return 1 + then(cached);
        }
        let admitted = cached | (1 << key);
        let without_one = (0..8).map(|victim| 1 << victim).filter(|victim| admitted & victim != 0);
        let choices = without_one.map(|victim| admitted ^ victim).chain([admitted]);
        choices.filter(|keys| keys.count_ones() <= capacity).map(then).max().unwrap()
    }

    /// Belady's rule as it is stated, with a search of the future at each eviction.
    fn hits_by_searching_ahead(requests: &[KeyId], capacity: usize) -> usize {
        let (mut cached, mut hits) = (Vec::new(), 0);
        for (now, key) in requests.iter().enumerate() {
            if cached.contains(key) {
                hits += 1;
                continue;
            }
            cached.push(*key);
            if cached.len() > capacity {
                let wait =
                    |key: &KeyId| requests[now + 1..].iter().take_while(|&k| k != key).count();
                cached.sort_by_cached_key(wait);
                cached.pop();
            }
        }
        hits
    }

    #[test]
    fn no_sequence_of_choices_does_better_and_one_does_as_well() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let requests: Vec<_> = (0..dice.usize(1..=11)).map(|_| dice.u32(..5)).collect();
            for capacity in 1..=3 {
                assert_eq!(
                    Foresight::new(&requests, 5).hits(capacity as usize),
                    best_of_all_choices(&requests, 0, capacity),
                    "{requests:?} at {capacity}"
                );
            }
        }
    }

    #[test]
    fn the_furthest_key_is_found_across_words_and_levels() {
        let mut dice = fastrand::Rng::with_seed(2);
        for len in [63, 64, 65, 4096, 4097, 10_000] {
            let requests: Vec<_> = (0..len).map(|_| dice.u32(..20) * dice.u32(..20)).collect();
            for capacity in [1, 7, 40, usize::MAX] {
                assert_eq!(
                    Foresight::new(&requests, 400).hits(capacity),
                    hits_by_searching_ahead(&requests, capacity),
                    "{len} requests at {capacity}"
                );
            }
        }
    }
}
