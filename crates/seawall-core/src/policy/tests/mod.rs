//! Each policy beside a plain model of it, on a plain store.

mod reference;
mod store;

use self::reference::Reference;
use self::store::Store;
use super::Policy;

/// Reads, overwrites and removes skewed keys in both, and compares every victim.
fn evicts_like(policy: Policy, new_reference: fn() -> Box<dyn Reference>) {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (capacity, heaviest) = (random.u64(8..400), if seed % 2 == 0 { 1 } else { 8 });
        let (mut store, mut reference) = (Store::new(policy, capacity), new_reference());
        let mut victims = 0;
        for step in 0..4000 {
            let key = (random.f64().powi(3) * 4.0 * capacity as f64) as u64;
            let weight = 1 + key % heaviest;
            if !store.contains(key) {
                while let Some(victim) = store.evict_for(weight) {
                    assert_eq!(victim, reference.evict(weight), "seed {seed}, step {step}");
                    victims += 1;
                }
                store.insert(key, weight);
                reference.insert(key, weight);
            } else if random.u8(..20) == 0 {
                store.remove(key);
                reference.remove(key);
            } else {
                store.hit(key);
                reference.hit(key);
                if random.bool() {
                    store.move_to_another_slot(key);
                }
            }
        }
        assert!(victims > 100);
    }
}

#[test]
fn lru_evicts_like_its_model() {
    evicts_like(Policy::Lru, || Box::new(reference::Ranked::by(|item| (0, item.used_at))));
}

#[test]
fn fifo_evicts_like_its_model() {
    evicts_like(Policy::Fifo, || Box::new(reference::Ranked::by(|item| (0, item.inserted_at))));
}

#[test]
fn lfu_evicts_like_its_model() {
    evicts_like(Policy::Lfu, || Box::new(reference::Ranked::by(|item| (item.hits, item.used_at))));
}

#[test]
fn s3_fifo_evicts_like_its_model() {
    evicts_like(Policy::S3Fifo, || Box::<reference::S3Fifo>::default());
}

#[test]
fn w_tinylfu_evicts_like_its_model() {
    evicts_like(Policy::WTinyLfu, || Box::new(reference::TinyLfu::new()));
}

#[test]
fn random_evicts_old_new_and_hot_entries_alike() {
    let mut store = Store::new(Policy::Random, 10);
    let (mut by_age, mut times_chosen) = (Vec::new(), [0; 10]);
    for key in 0..20_010 {
        if let Some(victim) = store.evict_for(1) {
            let rank = by_age.iter().position(|&held| held == victim).unwrap();
            times_chosen[rank] += 1;
            by_age.remove(rank);
        }
        store.insert(key, 1);
        by_age.push(key);
        store.hit(by_age[0]);
    }
    assert!(times_chosen.iter().all(|times| (1800..2200).contains(times)), "{times_chosen:?}");
}

#[test]
fn no_eviction_has_no_victim() {
    let mut store = Store::new(Policy::NoEviction, 1);
    store.insert(1, 1);
    assert_eq!(store.evict_for(1), None);
}

const CAPACITY: u64 = 500;

fn skewed(seed: u64, first_key: u64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || first_key + (20.0 * CAPACITY as f64).powf(random.f64()) as u64)
}

fn looping(length: u64) -> impl Iterator<Item = u64> {
    (1 << 40..(1 << 40) + length).cycle()
}

/// Each key is read twice, `gap` requests apart, and never again.
fn read_twice(gap: u64) -> impl Iterator<Item = u64> {
    (gap..).flat_map(move |key| [key, key - gap / 2])
}

#[test]
fn adaptive_scores_like_its_model_which_has_exact_history_and_a_full_search() {
    let scans = skewed(2, 0).zip(1 << 32..).flat_map(|(key, scanned)| [key, scanned]);
    let traces: [(&str, Vec<u64>); 5] = [
        ("skewed", skewed(1, 0).take(40_000).collect()),
        ("scans", scans.take(40_000).collect()),
        ("phases", (0..4).flat_map(|phase| skewed(3, phase << 20).take(10_000)).collect()),
        ("loop", looping(2 * CAPACITY).take(40_000).collect()),
        ("recency", read_twice(CAPACITY / 5).take(40_000).collect()),
    ];
    for (name, trace) in traces {
        let real = Store::new(Policy::Adaptive, CAPACITY).hit_ratio(trace.iter().copied());
        let model = reference::adaptive_hit_ratio(CAPACITY as usize, &trace);
        assert!((real - model).abs() < 0.015, "{name}: {real:.3}, but the model has {model:.3}");
    }
}

#[test]
fn adaptive_keeps_its_hot_set_through_a_scan() {
    let mut store = Store::new(Policy::Adaptive, CAPACITY);
    let hot = || looping(CAPACITY * 8 / 10).take(CAPACITY as usize * 8 / 10);
    store.hit_ratio(hot().chain(hot()));
    store.hit_ratio(0..10 * CAPACITY);
    // About one scanned key in 1,000 is mistaken for a ghost, and may displace a hot one.
    assert!(store.hit_ratio(hot()) > 0.97);
}

#[test]
fn adaptive_learns_a_loop_longer_than_its_history_in_a_cache_full_of_dead_keys() {
    let mut store = Store::new(Policy::Adaptive, CAPACITY);
    store.hit_ratio(skewed(4, 0).take(20_000));
    let passes = |count: usize| looping(5 * CAPACITY).take(count * 5 * CAPACITY as usize);
    store.hit_ratio(passes(30));
    // A fifth is the most that any policy can get.
    assert!(store.hit_ratio(passes(1)) > 0.17);
}

#[test]
fn adaptive_follows_traffic_from_recency_to_frequency() {
    let mut store = Store::new(Policy::Adaptive, CAPACITY);
    let mut trace = read_twice(CAPACITY / 4);
    store.hit_ratio(trace.by_ref().take(10_000));
    assert!(store.hit_ratio(trace.take(10_000)) > 0.49);
    store.hit_ratio(skewed(5, 1 << 30).take(50_000));
    let mut lru = Store::new(Policy::Lru, CAPACITY);
    lru.hit_ratio(skewed(5, 1 << 30).take(50_000));
    let later = || skewed(6, 1 << 30).take(50_000);
    assert!(store.hit_ratio(later()) > lru.hit_ratio(later()) + 0.05);
}

#[test]
fn adaptive_keeps_up_with_a_working_set_that_drifts() {
    let drifting = || {
        let mut random = fastrand::Rng::with_seed(7);
        (0..200_000).map(move |step| step / 10 + random.u64(..CAPACITY / 3))
    };
    let hit_ratio = |policy| Store::new(policy, CAPACITY).hit_ratio(drifting());
    assert!(hit_ratio(Policy::Adaptive) > hit_ratio(Policy::Lru) - 0.01);
}

#[test]
fn names_parse_back_and_an_unknown_one_lists_the_choices() {
    for &policy in Policy::ALL {
        assert_eq!(policy.name().parse(), Ok(policy));
    }
    assert_eq!("WTinyLFU".parse(), Ok(Policy::WTinyLfu));
    let error = "arc".parse::<Policy>().unwrap_err().to_string();
    assert!(
        error.starts_with("\"arc\" is not a policy; choose from adaptive, w-tinylfu"),
        "{error}"
    );
}
