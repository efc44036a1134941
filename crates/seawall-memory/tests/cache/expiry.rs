//! Deadlines, by a manual clock and by the real one.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use seawall_memory::{Builder, Cache, Expiry, ManualClock, Policy, RemovalCause, Timer};

use crate::{PATIENCE, Removals, eventually};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const NANOSECOND: Duration = Duration::from_nanos(1);

fn for_each_timer(test: impl Fn(Builder<u32, u32>, &ManualClock)) {
    for timer in [Timer::Wheel, Timer::Heap] {
        let clock = ManualClock::new();
        let builder = Cache::builder().capacity(4000).timer(timer).clock(clock.clone());
        test(builder.manual_maintenance(), &clock);
    }
}

#[test]
fn an_entry_ends_on_the_nanosecond() {
    for_each_timer(|builder, clock| {
        let cache = builder.ttl(HOUR).build();
        cache.insert(1, 1);
        clock.advance(HOUR - NANOSECOND);
        cache.maintain();
        assert_eq!((cache.get(&1), cache.ttl(&1)), (Some(1), Some(NANOSECOND.into())));
        clock.advance(NANOSECOND);
        assert_eq!((cache.peek(&1), cache.ttl(&1), cache.iter().count()), (None, None, 0));
        assert_eq!((cache.len(), cache.get(&1), cache.len()), (1, None, 0));
    });
}

#[test]
fn an_old_deadline_never_removes_a_newer_value() {
    for_each_timer(|builder, clock| {
        let cache = builder.build();
        cache.insert_with_ttl(1, 1, SECOND);
        cache.insert_with_ttl(1, 2, HOUR);
        clock.advance(2 * SECOND);
        cache.maintain();
        assert_eq!(cache.get(&1), Some(2));
    });
}

#[test]
fn zero_has_expired_and_the_longest_duration_never_does() {
    for_each_timer(|builder, clock| {
        let (builder, removals) = Removals::of(builder.ttl(Duration::MAX));
        let cache = builder.build();
        cache.insert(1, 1);
        cache.insert(2, 1);
        cache.insert_with_ttl(2, 2, Duration::ZERO);
        assert_eq!(
            removals.take(),
            [(2, 1, RemovalCause::Replaced), (2, 2, RemovalCause::Expired)]
        );
        clock.advance(Duration::MAX);
        cache.maintain();
        assert_eq!(
            (cache.get(&1), cache.ttl(&1), cache.get(&2)),
            (Some(1), Some(Expiry::Never), None)
        );
    });
}

#[test]
fn reads_postpone_the_idle_timeout_but_not_the_ttl() {
    for_each_timer(|builder, clock| {
        let cache = builder.idle_timeout(2 * SECOND).ttl(5 * SECOND).build();
        cache.insert(1, 1);
        cache.insert(2, 2);
        cache.insert_with_ttl(3, 3, Expiry::Never);
        for second in 1..=5 {
            clock.advance(SECOND);
            cache.maintain();
            assert_eq!(
                (cache.get(&1).is_some(), cache.peek(&2).is_some()),
                (second < 5, second < 2)
            );
        }
        assert_eq!(cache.iter().collect::<Vec<_>>(), [(3, 3)]);
    });
}

#[test]
fn an_expired_entry_in_any_shard_goes_before_a_live_one() {
    for &policy in Policy::ALL {
        for_each_timer(|builder, clock| {
            let cache = builder.policy(policy).shards(8).build();
            for key in 0..4000 {
                cache.insert_with_ttl(
                    key,
                    key,
                    if key % 400 == 7 { HOUR } else { HOUR + NANOSECOND },
                );
            }
            clock.advance(HOUR);
            (5000..5010).for_each(|key| assert_eq!(cache.insert(key, key), None));
            assert_eq!((cache.stats().expirations, cache.stats().evictions), (10, 0), "{policy}");
        });
    }
}

#[test]
fn writes_alone_clear_away_expired_entries() {
    for_each_timer(|builder, clock| {
        let cache = builder.shards(1).build();
        (0..1000).for_each(|key| _ = cache.insert_with_ttl(key, key, SECOND));
        clock.advance(SECOND);
        cache.insert(5000, 0);
        assert!((900..1000).contains(&cache.len()), "one write does a bounded slice");
        (0..1000).for_each(|_| _ = cache.insert(5000, 0));
        assert_eq!(cache.len(), 1);
    });
}

#[test]
fn the_system_clock_serves_nothing_past_its_deadline() {
    let ttl = Duration::from_micros(700);
    let cache = Cache::builder().capacity(1).ttl(ttl).manual_maintenance().build();
    for _ in 0..100 {
        let before = Instant::now();
        cache.insert(1, 1);
        let after = Instant::now();
        while let (asked, Some(_)) = (Instant::now(), cache.get(&1)) {
            assert!(asked < after + ttl);
        }
        assert!(before.elapsed() >= ttl);
    }
}

#[test]
fn the_driver_is_woken_by_an_earlier_deadline() {
    for timer in [Timer::Wheel, Timer::Heap] {
        let (expired, expiries) = mpsc::channel();
        let listener = move |&key: &u32, (): &(), cause| expired.send((key, cause)).unwrap();
        let cache = Cache::builder().capacity(10).timer(timer).removal_listener(listener).build();
        cache.insert_with_ttl(0, (), 1000 * HOUR);
        for key in 1..4 {
            cache.insert_with_ttl(key, (), Duration::from_millis(15));
            assert_eq!(expiries.recv_timeout(PATIENCE), Ok((key, RemovalCause::Expired)));
        }
    }
}

#[test]
fn the_driver_follows_a_custom_clock() {
    let clock = ManualClock::new();
    let cache = Cache::builder().capacity(10).ttl(1000 * HOUR).clock(clock.clone()).build();
    cache.insert(1, 1);
    clock.advance(1000 * HOUR);
    eventually(|| cache.is_empty());
}
