//! Many threads at once. `.ci/run` repeats these under AddressSanitizer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use seawall_memory::{Cache, Policy, Timer, Update};

fn on_threads(count: u64, work: impl Fn(u64, &mut fastrand::Rng) + Sync) {
    let start = Barrier::new(count as usize);
    thread::scope(|scope| {
        for number in 0..count {
            let (start, work) = (&start, &work);
            scope.spawn(move || {
                start.wait();
                work(number, &mut fastrand::Rng::with_seed(number));
            });
        }
    });
}

#[test]
fn every_call_at_once_keeps_values_whole_and_accounts_for_each() {
    const CAPACITY: usize = 6000;
    for (round, &policy) in Policy::ALL.iter().enumerate() {
        let (token, heard) = (Arc::new(()), Arc::new(AtomicU64::new(0)));
        let listener = Arc::clone(&heard);
        let cache = Cache::builder()
            .capacity(CAPACITY)
            .weigher(|_, (words, _): &(Vec<u64>, Arc<()>)| words.len())
            .policy(policy)
            .timer([Timer::Wheel, Timer::Heap][round % 2])
            .idle_timeout(Duration::from_millis(30))
            .shards(4)
            .removal_listener(move |key: &String, (words, _), _| {
                assert_eq!(*key, words[0].to_string());
                listener.fetch_add(1, SeqCst);
            })
            .build();
        on_threads(6, |_, random| {
            for _ in 0..15_000 {
                let id = random.u64(..3000);
                let size = if id % 500 == 0 { CAPACITY / 2 } else { 1 + id as usize % 7 };
                let (key, value) = (id.to_string(), || (vec![id; size], Arc::clone(&token)));
                let check =
                    |(words, _): &(Vec<u64>, _)| assert!(words.iter().all(|&word| word == id));
                match random.u16(..2000) {
                    0..800 => _ = cache.read(&key, check),
                    800..810 => _ = cache.read(&key, |value| (thread::yield_now(), check(value))),
                    810..1300 => _ = cache.insert(key, value()),
                    1300..1500 => {
                        _ = cache.insert_with_ttl(key, value(), Duration::from_micros(1 + id))
                    }
                    1500..1600 => cache.remove(&key).iter().for_each(check),
                    1600..1700 => _ = cache.update(key, |_| Update::Set(value())),
                    1700..1900 => {
                        cache.get_or_load(&key, || Ok::<_, ()>(value())).iter().for_each(check)
                    }
                    1900..1990 => _ = cache.set_ttl(&key, Duration::from_micros(id)),
                    1990..1994 => cache.set_capacity(random.usize(..=CAPACITY)),
                    1994..1997 => cache
                        .iter()
                        .for_each(|(key, (words, _))| assert_eq!(key, words[0].to_string())),
                    1997..1999 => cache.retain(|_, (words, _)| words[0] % 3 != id % 3),
                    _ => cache.clear(),
                }
                assert!(cache.weight() <= CAPACITY);
            }
        });
        cache.clear();
        let (inserts, weight) = (cache.stats().inserts, cache.weight());
        drop(cache);
        assert_eq!((heard.load(SeqCst), Arc::strong_count(&token)), (inserts, 1), "{policy}");
        assert_eq!(weight, 0, "{policy}");
    }
}

#[test]
fn a_lasting_key_is_never_missed_or_older_while_the_table_grows_and_shrinks() {
    let cache = Cache::builder().capacity(usize::MAX).shards(1).build();
    let written = [const { AtomicU64::new(0) }; 64];
    (0..64).for_each(|key| _ = cache.insert(key, Box::new(0)));
    on_threads(4, |number, random| {
        for version in 1..=200_000 {
            let key = random.usize(..64);
            match number {
                0 if version % 20_000 == 0 => cache.retain(|&key, _| key < 64),
                0 => _ = cache.insert(64 + version as usize, Box::new(0)),
                1 => {
                    cache.insert(key, Box::new(version));
                    written[key].store(version, SeqCst);
                }
                _ => {
                    let oldest_allowed = written[key].load(SeqCst);
                    assert!(cache.read(&key, |version| **version).unwrap() >= oldest_allowed);
                }
            }
        }
    });
}

#[test]
fn racing_updates_lose_nothing() {
    let cache = Cache::builder().capacity(10).build();
    on_threads(4, |_, _| {
        for step in 0..20_000 {
            cache.update(step % 2, |count| Update::Set(count.unwrap_or(&0) + 1)).unwrap();
        }
    });
    assert_eq!(cache.get_many(&[0, 1]), [Some(40_000); 2]);
}

#[test]
fn racing_inserts_of_colliding_keys_leave_one_entry_each() {
    let cache = Cache::builder().capacity(100).hasher(crate::Colliding::default()).build();
    on_threads(4, |_, random| {
        for _ in 0..20_000 {
            cache.insert(random.u8(..8), ());
            cache.remove(&random.u8(..8));
            assert!(cache.iter().count() <= 8);
        }
    });
}

#[test]
fn writers_that_each_need_the_whole_capacity_all_get_it() {
    let cache = Cache::builder().capacity(1000).weigher(|_, &weight| weight).shards(16).build();
    on_threads(4, |number, random| {
        for _ in 0..10_000 {
            assert_eq!(cache.insert(random.u32(..), if number == 0 { 1 } else { 1000 }), None);
        }
    });
    assert_eq!(cache.weight(), cache.iter().map(|(_, weight)| weight).sum());
}

#[test]
fn statistics_are_exact_over_many_threads() {
    let cache = Cache::builder().capacity(10).build();
    cache.insert(0, ());
    for _ in 0..3 {
        on_threads(40, |_, _| (0..1000).for_each(|step| _ = cache.get(&(step % 4))));
    }
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.misses, stats.hit_ratio()), (30_000, 90_000, 0.25));
}
