//! The policies written for clarity alone: keys in vectors, and linear searches.

use std::collections::{HashMap, VecDeque};

use super::store::fingerprint;
use crate::policy::tinylfu::sketch::Sketch;

pub trait Reference {
    fn insert(&mut self, key: u64, weight: u64);
    fn hit(&mut self, key: u64);
    fn remove(&mut self, key: u64);
    fn evict(&mut self, incoming: u64) -> u64;
}

#[derive(Clone, Copy, Default)]
pub struct Item {
    key: u64,
    weight: u64,
    pub hits: u64,
    pub inserted_at: u64,
    pub used_at: u64,
}

type Queue = VecDeque<Item>;

fn weight_of(queue: &Queue) -> u64 {
    queue.iter().map(|item| item.weight).sum()
}

fn take(queue: &mut Queue, key: u64) -> Option<Item> {
    queue.remove(queue.iter().position(|item| item.key == key)?)
}

/// Evicts the item of lowest rank.
pub struct Ranked {
    items: Queue,
    now: u64,
    rank: fn(&Item) -> (u64, u64),
}

impl Ranked {
    pub fn by(rank: fn(&Item) -> (u64, u64)) -> Self {
        Self { items: Queue::new(), now: 0, rank }
    }
}

impl Reference for Ranked {
    fn insert(&mut self, key: u64, weight: u64) {
        self.now += 1;
        self.items.push_back(Item {
            key,
            weight,
            hits: 0,
            inserted_at: self.now,
            used_at: self.now,
        });
    }

    fn hit(&mut self, key: u64) {
        self.now += 1;
        let item = take(&mut self.items, key).unwrap();
        self.items.push_back(Item { hits: item.hits + 1, used_at: self.now, ..item });
    }

    fn remove(&mut self, key: u64) {
        take(&mut self.items, key);
    }

    fn evict(&mut self, _: u64) -> u64 {
        let victim = self.items.iter().copied().min_by_key(self.rank).unwrap().key;
        self.remove(victim);
        victim
    }
}

#[derive(Default)]
pub struct S3Fifo {
    small: Queue,
    main: Queue,
    ghosts: VecDeque<Option<u64>>,
}

impl Reference for S3Fifo {
    fn insert(&mut self, key: u64, weight: u64) {
        let ghost =
            self.ghosts.iter_mut().find(|ghost| **ghost == Some(key)).and_then(Option::take);
        let queue = if ghost.is_some() { &mut self.main } else { &mut self.small };
        queue.push_back(Item { key, weight, ..Item::default() });
    }

    fn hit(&mut self, key: u64) {
        let item =
            self.small.iter_mut().chain(&mut self.main).find(|item| item.key == key).unwrap();
        item.hits = 3.min(item.hits + 1);
    }

    fn remove(&mut self, key: u64) {
        take(&mut self.small, key).or_else(|| take(&mut self.main, key));
    }

    fn evict(&mut self, _: u64) -> u64 {
        let ghost_limit = (self.small.len() + self.main.len()) * 9 / 10;
        while 9 * weight_of(&self.small) >= weight_of(&self.main) {
            let item = self.small.pop_front().unwrap();
            if item.hits < 2 {
                self.ghosts.push_back(Some(item.key));
                self.ghosts.drain(..self.ghosts.len().saturating_sub(ghost_limit));
                return item.key;
            }
            self.main.push_back(Item { hits: 0, ..item });
        }
        loop {
            match self.main.pop_front().unwrap() {
                Item { key, hits: 0, .. } => return key,
                item => self.main.push_back(Item { hits: item.hits - 1, ..item }),
            }
        }
    }
}

/// Shares the real sketch, whose collisions decide some contests and which has its own test.
pub struct TinyLfu {
    /// Window, probation and protected.
    queues: [Queue; 3],
    sketch: Sketch,
}

impl TinyLfu {
    pub fn new() -> Self {
        Self { queues: Default::default(), sketch: Sketch::new() }
    }

    fn count(&mut self, key: u64) {
        self.sketch.increment(fingerprint(key), self.queues.iter().map(Queue::len).sum());
    }

    /// Of the window, and of the protected queue.
    fn limits(&self) -> (u64, u64) {
        let total: u64 = self.queues.iter().map(weight_of).sum();
        let window = total.div_ceil(100);
        (window, ((total - window) * 4).div_ceil(5))
    }
}

impl Reference for TinyLfu {
    fn insert(&mut self, key: u64, weight: u64) {
        self.queues[0].push_back(Item { key, weight, ..Item::default() });
        self.count(key);
        let (limit, [window, probation, _]) = (self.limits().0, &mut self.queues);
        while window.len() > 1 && weight_of(window) > limit {
            probation.extend(window.pop_front());
        }
    }

    fn hit(&mut self, key: u64) {
        self.count(key);
        let (limit, [window, probation, protected]) = (self.limits().1, &mut self.queues);
        if let Some(item) = take(window, key) {
            return window.push_back(item);
        }
        let item = take(probation, key).or_else(|| take(protected, key));
        protected.extend(item);
        while protected.len() > 1 && weight_of(protected) > limit {
            probation.extend(protected.pop_front());
        }
    }

    fn remove(&mut self, key: u64) {
        self.queues.iter_mut().find_map(|queue| take(queue, key));
    }

    fn evict(&mut self, incoming: u64) -> u64 {
        let (limit, [window, probation, protected]) = (self.limits().0, &mut self.queues);
        let victim = match probation.front().or(protected.front()).copied() {
            None => window[0],
            Some(resident) if window.is_empty() || weight_of(window) + incoming <= limit => {
                resident
            }
            Some(resident) => {
                let frequency = |item: Item| self.sketch.frequency(fingerprint(item.key));
                if frequency(window[0]) > frequency(resident) {
                    probation.extend(window.pop_front());
                    resident
                } else {
                    window[0]
                }
            }
        };
        self.remove(victim.key);
        victim.key
    }
}

/// The adaptive policy as the architecture page describes it, in floating point.
pub fn adaptive_hit_ratio(capacity: usize, trace: &[u64]) -> f64 {
    #[derive(Clone, Copy, Default)]
    struct Key {
        count: f64,
        counted_in: usize,
        referenced: bool,
        cached: bool,
        /// Its region, that region's evictions and all evictions, when it left.
        left: Option<(usize, usize, usize)>,
    }
    let decay = |key: Key, now: usize| 0.5f64.powf((now - key.counted_in) as f64 / 128.0);
    let (mut keys, mut window, mut main) =
        (HashMap::<u64, Key>::new(), VecDeque::new(), Vec::new());
    let (mut misses, mut evictions, mut target) = (0, [0; 2], 0.05 * capacity as f64);
    for &id in trace {
        let (mut key, now) = (keys.get(&id).copied().unwrap_or_default(), misses / (capacity / 32));
        if key.cached {
            let decayed = key.count * decay(key, now);
            let count = decayed + f64::from(now > key.counted_in && decayed < 8.0);
            keys.insert(id, Key { count, counted_in: now, referenced: true, ..key });
            continue;
        }
        misses += 1;
        match key.left.filter(|left| evictions[0] + evictions[1] - left.2 <= capacity * 5 / 2) {
            Some((region, then, _)) if then > 0 && evictions[region] - then <= capacity / 10 => {
                let moved: f64 = target + [1.0, -2.0][region];
                target = moved.clamp(0.01 * capacity as f64, 0.8 * capacity as f64);
            }
            Some(_) => {}
            None => key.count = 0.0,
        }
        while window.len() + main.len() == capacity {
            let scores = main.iter().map(|id| keys[id].count * decay(keys[id], now)).enumerate();
            let (lowest, lowest_score) = scores.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            let (victim, region) = if window.len() as f64 + 1.0 <= target {
                (main.swap_remove(lowest), 1)
            } else {
                let candidate = window.pop_front().unwrap();
                let state = keys.get_mut(&candidate).unwrap();
                if (state.count - 1.0) * decay(*state, now) > lowest_score {
                    (std::mem::replace(&mut main[lowest], candidate), 1)
                } else if std::mem::take(&mut state.referenced) {
                    window.push_back(candidate);
                    continue;
                } else {
                    (candidate, 0)
                }
            };
            let blameless = region == 1 && now - keys[&victim].counted_in < 16;
            let region = if blameless { 0 } else { region };
            evictions[region] += 1;
            let then = if blameless { 0 } else { evictions[region] };
            let left = Some((region, then, evictions[0] + evictions[1]));
            keys.insert(victim, Key { cached: false, left, ..keys[&victim] });
        }
        let count = key.count * decay(key, now) + 1.0;
        keys.insert(id, Key { count, counted_in: now, cached: true, ..Key::default() });
        window.push_back(id);
        while window.len() as f64 > target {
            main.extend(window.pop_front());
        }
    }
    1.0 - misses as f64 / trace.len() as f64
}
