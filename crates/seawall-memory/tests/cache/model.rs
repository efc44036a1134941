//! Random calls on every combination of policy, timer and weighing, beside a plain map.
//!
//! The map learns of evictions from the listener, and checks that each was needed, that no expired
//! entry could have gone instead, and for the ordered policies that it was the right one.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::fast::FixedState;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use seawall_memory::RemovalCause::{Evicted, Expired, Explicit, Replaced};
use seawall_memory::{Cache, Expiry, ManualClock, Policy, Refusal, RemovalCause, Timer, Update};

use crate::Removals;

const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
struct Setup {
    policy: Policy,
    timer: Timer,
    weighted: bool,
    shards: usize,
    ttl: Option<u64>,
    idle: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Get(u8),
    Insert(u8, usize, Option<Expiry>),
    Update(u8, Update<usize>),
    Remove(u8),
    SetTtl(u8, Expiry),
    Retain(u8),
    Clear,
    SetCapacity(usize),
    Advance(u64),
    Maintain,
}

fn call() -> impl Strategy<Value = Call> {
    let (key, size) = (0..40u8, prop_oneof![9 => 0..5usize, 1 => 0..70usize]);
    let expiry =
        prop_oneof![1 => Just(Expiry::Never), 5 => (0..300u64).prop_map(|ms| millis(ms).into())];
    let update =
        prop_oneof![size.clone().prop_map(Update::Set), Just(Update::Remove), Just(Update::Keep)];
    prop_oneof![
        40 => key.clone().prop_map(Call::Get),
        60 => (key.clone(), size, proptest::option::of(expiry.clone())).prop_map(|(k, v, e)| Call::Insert(k, v, e)),
        12 => (key.clone(), update).prop_map(|(key, update)| Call::Update(key, update)),
        8 => key.clone().prop_map(Call::Remove),
        8 => (key, expiry).prop_map(|(key, expiry)| Call::SetTtl(key, expiry)),
        1 => (2..6u8).prop_map(Call::Retain),
        1 => Just(Call::Clear),
        2 => (0..60usize).prop_map(Call::SetCapacity),
        12 => (0..40u64).prop_map(Call::Advance),
        3 => Just(Call::Maintain),
    ]
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    value: usize,
    ttl_end: u64,
    idle_end: u64,
    hits: u64,
    inserted_at: u64,
    used_at: u64,
}

impl Entry {
    fn end(&self) -> u64 {
        self.ttl_end.min(self.idle_end)
    }
}

struct Run {
    setup: Setup,
    cache: Cache<u8, usize, FixedState>,
    clock: ManualClock,
    removals: Removals<u8, usize>,
    /// Every entry that the listener has not yet reported, expired or not.
    entries: BTreeMap<u8, Entry>,
    capacity: usize,
    now: u64,
    step: u64,
}

impl Run {
    fn new(setup: Setup) -> Self {
        let (clock, capacity) = (ManualClock::new(), 20);
        let mut builder =
            Cache::builder().capacity(capacity).clock(clock.clone()).manual_maintenance();
        builder = builder.policy(setup.policy).timer(setup.timer).shards(setup.shards);
        if setup.weighted {
            builder = builder.weigher(|_, &value| value);
        }
        if let Some(ttl) = setup.ttl {
            builder = builder.ttl(millis(ttl));
        }
        if let Some(idle) = setup.idle {
            builder = builder.idle_timeout(millis(idle));
        }
        let (builder, removals) = Removals::of(builder.hasher(FixedState::default()));
        let entries = BTreeMap::new();
        Self { setup, cache: builder.build(), clock, removals, entries, capacity, now: 0, step: 0 }
    }

    fn weight(&self, value: usize) -> usize {
        if self.setup.weighted { value.max(1) } else { 1 }
    }

    fn live(&self, key: u8) -> Option<Entry> {
        self.entries.get(&key).copied().filter(|entry| entry.end() > self.now)
    }

    fn live_weight_without(&self, key: Option<u8>) -> usize {
        let others = self.entries.keys().filter(|&&other| Some(other) != key);
        others.filter_map(|&key| self.live(key)).map(|entry| self.weight(entry.value)).sum()
    }

    fn ends(&self, expiry: Option<Expiry>) -> (u64, u64) {
        let after = |span: Option<u64>| span.map_or(NEVER, |span| self.now + span);
        match expiry {
            Some(Expiry::Never) => (NEVER, NEVER),
            Some(Expiry::After(ttl)) => (self.now + ttl.as_millis() as u64, after(self.setup.idle)),
            None => (after(self.setup.ttl), after(self.setup.idle)),
        }
    }

    fn use_entry(&mut self, key: u8) -> Option<Entry> {
        let mut entry = self.live(key)?;
        (entry.hits, entry.used_at) = (entry.hits + 1, self.step);
        if entry.idle_end != NEVER {
            entry.idle_end = self.ends(None).1;
        }
        self.entries.insert(key, entry);
        Some(entry)
    }

    /// Applies what the listener heard during a call that wrote `incoming`, and would remove the
    /// keys in `chosen` itself.
    fn hear(&mut self, incoming: Option<(u8, usize)>, chosen: impl Fn(u8) -> Option<RemovalCause>) {
        for (key, value, cause) in self.removals.take() {
            if cause == Expired && !self.entries.contains_key(&key) {
                assert_eq!(incoming, Some((key, value)), "only a newcomer expires unstored");
                continue;
            }
            assert_eq!(self.entries[&key].value, value);
            match cause {
                _ if self.live(key).is_none() => assert_eq!(cause, Expired),
                Evicted => self.check_victim(key, incoming),
                _ => assert_eq!(Some(cause), chosen(key)),
            }
            self.entries.remove(&key);
        }
    }

    /// Whether the listener has news of the key's eviction.
    fn evicted(&self, key: u8) -> bool {
        self.removals.0.lock().unwrap().iter().any(|heard| (heard.0, heard.2) == (key, Evicted))
    }

    fn check_victim(&self, victim: u8, incoming: Option<(u8, usize)>) {
        assert_ne!(self.setup.policy, Policy::NoEviction);
        assert!(
            self.entries.keys().all(|&key| self.live(key).is_some()),
            "an expired entry stayed"
        );
        let wanted = incoming.map_or(0, |(_, value)| self.weight(value));
        assert!(self.live_weight_without(incoming.map(|(key, _)| key)) + wanted > self.capacity);
        let rank = |entry: &Entry| match self.setup.policy {
            Policy::Fifo => (0, entry.inserted_at),
            Policy::Lru => (0, entry.used_at),
            _ => (entry.hits, entry.used_at),
        };
        if self.setup.policy.has_total_order() && self.setup.shards == 1 {
            assert_eq!(Some(rank(&self.entries[&victim])), self.entries.values().map(rank).min());
        }
    }

    fn wrote(&mut self, key: u8, value: usize, ends: (u64, u64), refusal: Option<Refusal>) {
        let (weight, is_dead) = (self.weight(value), ends.0.min(ends.1) <= self.now);
        let old = self.use_entry(key);
        let grows = weight > old.map_or(0, |old| self.weight(old.value));
        let is_full = grows && self.live_weight_without(Some(key)) + weight > self.capacity;
        let expected = match self.setup.policy {
            _ if weight > self.capacity => Some(Refusal::TooHeavy),
            Policy::NoEviction if is_full && !is_dead => Some(Refusal::Full),
            _ => None,
        };
        assert_eq!(refusal, expected);
        let evicted_itself = self.evicted(key);
        self.hear(Some((key, value)), |removed| (removed == key).then_some(Replaced));
        assert!(!self.entries.contains_key(&key), "the old value was not reported");
        if refusal.is_none() && !is_dead {
            let (ttl_end, idle_end) = ends;
            let new = Entry {
                value,
                ttl_end,
                idle_end,
                hits: 0,
                inserted_at: self.step,
                used_at: self.step,
            };
            let old = old.filter(|_| !evicted_itself);
            self.entries
                .insert(key, old.map_or(new, |old| Entry { value, ttl_end, idle_end, ..old }));
        }
    }

    fn removed(&mut self, chosen: impl Fn(u8) -> bool, cause: RemovalCause) {
        self.hear(None, |key| chosen(key).then_some(cause));
        assert!(self.entries.keys().all(|&key| !chosen(key) || self.live(key).is_none()));
    }

    fn apply(&mut self, call: Call) {
        self.step += 1;
        let cache = self.cache.clone();
        let value_of = |entry: Option<Entry>| entry.map(|entry| entry.value);
        match call {
            Call::Get(key) => assert_eq!(cache.get(&key), value_of(self.use_entry(key))),
            Call::Insert(key, value, expiry) => {
                let refused = match expiry {
                    Some(expiry) => cache.insert_with_ttl(key, value, expiry),
                    None => cache.insert(key, value),
                };
                self.wrote(key, value, self.ends(expiry), refused.map(|refused| refused.reason));
            }
            Call::Update(key, update) => {
                let old = self.live(key);
                let mut seen = Vec::new();
                let result = cache.update(key, |value| (seen.push(value.copied()), update).1);
                // It decides again, from nothing, if making room evicted the old value.
                assert!(
                    seen == [value_of(old)] || seen == [value_of(old), None] && self.evicted(key)
                );
                let old = old.filter(|_| seen.len() == 1);
                match update {
                    Update::Set(value) => {
                        let renewed =
                            |old: Entry| (old.ttl_end, old.idle_end.max(self.ends(None).1));
                        let ends = old.map_or(self.ends(None), renewed);
                        self.wrote(key, value, ends, result.err().map(|refused| refused.reason));
                    }
                    Update::Remove => self.removed(|removed| removed == key, Explicit),
                    Update::Keep => {}
                }
                assert_eq!(result.unwrap_or(None), value_of(self.live(key)));
            }
            Call::Remove(key) => {
                assert_eq!(cache.remove(&key), value_of(self.live(key)));
                self.removed(|removed| removed == key, Explicit);
            }
            Call::SetTtl(key, expiry) => {
                assert_eq!(cache.set_ttl(&key, expiry), self.live(key).is_some());
                if let (Some(entry), (ttl_end, idle_end)) =
                    (self.live(key), self.ends(Some(expiry)))
                {
                    self.entries.insert(key, Entry { ttl_end, idle_end, ..entry });
                }
            }
            Call::Retain(divisor) => {
                cache.retain(|key, _| key % divisor != 0);
                self.removed(|key| key % divisor == 0, Explicit);
            }
            Call::Clear => {
                cache.clear();
                self.removed(|_| true, Explicit);
            }
            Call::SetCapacity(capacity) => {
                cache.set_capacity(capacity);
                self.capacity = capacity;
            }
            Call::Advance(span) => {
                self.clock.advance(millis(span));
                self.now += span;
            }
            Call::Maintain => cache.maintain(),
        }
        self.hear(None, |_| None);
        self.check(matches!(call, Call::Maintain | Call::Clear));
    }

    fn check(&self, all_live: bool) {
        let mut held: Vec<_> =
            self.cache.iter().map(|(key, value)| (key, value, self.cache.ttl(&key))).collect();
        held.sort_by_key(|&(key, ..)| key);
        let left = |end| if end == NEVER { Expiry::Never } else { millis(end - self.now).into() };
        let live = self.entries.keys().filter_map(|&key| Some((key, self.live(key)?)));
        assert_eq!(
            held,
            live.map(|(key, entry)| (key, entry.value, Some(left(entry.end()))))
                .collect::<Vec<_>>()
        );
        let weight = self.entries.values().map(|entry| self.weight(entry.value)).sum();
        assert_eq!((self.cache.len(), self.cache.weight()), (self.entries.len(), weight));
        assert!(weight <= self.capacity || self.setup.policy == Policy::NoEviction);
        assert!(!all_live || held.len() == self.entries.len());
    }
}

#[test]
fn every_configuration_behaves_like_a_plain_map() {
    let weighings = |timer| [(timer, false), (timer, true)];
    let matrix = Policy::ALL.iter().flat_map(|&policy| {
        [Timer::Wheel, Timer::Heap].into_iter().flat_map(weighings).map(move |rest| (policy, rest))
    });
    for (seed, (policy, (timer, weighted))) in (0..).zip(matrix) {
        let span = || proptest::option::of(1..300u64);
        let setup = (prop_oneof![Just(1), Just(4)], span(), span())
            .prop_map(|(shards, ttl, idle)| Setup { policy, timer, weighted, shards, ttl, idle });
        let config = Config {
            cases: 24,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let cases = (setup, proptest::collection::vec(call(), 1..400));
        let outcome = TestRunner::new(config).run(&cases, |(setup, calls)| {
            let mut run = Run::new(setup);
            calls.into_iter().for_each(|call| run.apply(call));
            Ok(())
        });
        outcome.unwrap();
    }
}
