//! The circuit breaker on a loader.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::Instant;

/// The most keys, and the most loads, that a run of outages is remembered by.
const MAX_REMEMBERED: usize = 1 << 16;
/// The keys of this many trials give way to others.
const RECENT_TRIALS: usize = 8;

/// When to stop calling a loader that keeps failing. It is on by default.
///
/// It opens after outages of 10 different keys or batches, with no success between them. All that
/// share one key count as one, so a bad id cannot open it. An outage is a timeout, or an error that
/// [`Builder::outage_if`](crate::Builder::outage_if) names; other errors count for nothing.
///
/// While it is open, loads fail at once with [`Error::CircuitOpen`](crate::Error::CircuitOpen). Each
/// second it tries one key that it has not tried lately and one that it has, so a bad id cannot keep
/// it open either. Any success closes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Breaker {
    pub(crate) failures: u32,
    retry_every: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 10, retry_every: Duration::from_secs(1) }
    }
}

impl Breaker {
    /// A breaker that never opens.
    pub fn off() -> Self {
        Self::default().failures(u32::MAX)
    }

    /// How many outages open it: two or more.
    pub fn failures(self, failures: u32) -> Self {
        Self { failures, ..self }
    }

    /// The time between trial loads while it is open.
    pub fn retry_every(self, retry_every: Duration) -> Self {
        Self { retry_every, ..self }
    }
}

/// A breaker at work. It knows keys by their hashes.
pub(crate) struct Circuit {
    settings: Breaker,
    /// Whether there has been an outage since the last success. Healthy loads read only this.
    troubled: AtomicBool,
    trouble: Mutex<Trouble>,
}

#[derive(Default)]
struct Trouble {
    /// The different loads that have failed, and how many of them had each key.
    loads: HashSet<u64>,
    loads_by_key: HashMap<u64, usize>,
    most_with_one_key: usize,
    trials: Option<Trials>,
}

/// An open breaker's state.
struct Trials {
    /// When the last began, of keys that are not in `recent` and of keys that are.
    began: [Instant; 2],
    recent: VecDeque<HashSet<u64>>,
}

/// Why a load may go ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Closed,
    Trial,
}

impl Circuit {
    pub fn new(settings: Breaker) -> Self {
        Self { settings, troubled: AtomicBool::new(false), trouble: Mutex::default() }
    }

    /// Lets a load through, or says when the next one like it will be.
    #[inline]
    pub fn check(&self, keys: impl FnOnce() -> Vec<u64>) -> Result<Pass, Duration> {
        if !self.troubled.load(Relaxed) {
            return Ok(Pass::Closed);
        }
        let keys = keys();
        let mut trouble = self.trouble.lock();
        let Some(Trials { began, recent }) = &mut trouble.trials else { return Ok(Pass::Closed) };
        let is_repeat = recent.iter().any(|tried| keys.iter().any(|key| tried.contains(key)));
        let began = &mut began[usize::from(is_repeat)];
        match self.settings.retry_every.saturating_sub(began.elapsed()) {
            Duration::ZERO => *began = Instant::now(),
            wait => return Err(wait),
        }
        if !is_repeat {
            recent.push_front(keys.into_iter().collect());
            recent.truncate(RECENT_TRIALS);
        }
        Ok(Pass::Trial)
    }

    /// Returns whether this closed the breaker.
    #[inline]
    pub fn succeeded(&self) -> bool {
        self.troubled.load(Relaxed) && {
            let mut trouble = self.trouble.lock();
            self.troubled.store(false, Relaxed);
            std::mem::take(&mut *trouble).trials.is_some()
        }
    }

    /// Records an outage. Returns whether it opened the breaker.
    pub fn failed(&self, keys: Vec<u64>) -> bool {
        if self.settings.failures == u32::MAX {
            return false;
        }
        let mut trouble = self.trouble.lock();
        self.troubled.store(true, Relaxed);
        if trouble.trials.is_some() {
            return false;
        }
        if trouble.add(keys) >= self.settings.failures as usize {
            trouble.trials = Some(Trials { began: [Instant::now(); 2], recent: VecDeque::new() });
        }
        trouble.trials.is_some()
    }

    pub fn is_open(&self) -> bool {
        self.trouble.lock().trials.is_some()
    }
}

impl Trouble {
    /// Returns the number of different loads that have failed, with all those of one key as one.
    fn add(&mut self, keys: Vec<u64>) -> usize {
        if self.loads.len() == MAX_REMEMBERED {
            *self = Self::default();
        }
        if self.loads.insert(keys.iter().copied().fold(0, u64::wrapping_add)) {
            // A key that is in every load is in the first, so it is always counted.
            let has_room = self.loads_by_key.len() < MAX_REMEMBERED;
            for key in keys {
                if has_room || self.loads_by_key.contains_key(&key) {
                    let loads = self.loads_by_key.entry(key).or_default();
                    *loads += 1;
                    self.most_with_one_key = self.most_with_one_key.max(*loads);
                }
            }
        }
        (self.loads.len() + 1).saturating_sub(self.most_with_one_key)
    }
}
