//! Loaders that read from a cache.

use std::sync::{Arc, OnceLock};

use futures_util::future::{join, join_all};
use seawall::{Cache, Error};
use tokio::time::{Instant, sleep};

use crate::rig::*;

/// The loaders here pass on what a nested read failed with.
type Nested = Cache<u32, u32, String>;

/// A cache whose loader is given the cache itself.
fn recursive<F>(max_loads: usize, load: impl Fn(Nested, u32) -> F + Send + Sync + 'static) -> Nested
where
    F: Future<Output = Result<Option<u32>, Error<String>>> + Send + 'static,
{
    let own = Arc::new(OnceLock::<Nested>::new());
    let for_loader = Arc::clone(&own);
    let cache = Cache::builder("nested").capacity(10_000).max_loads(max_loads).loader(move |key| {
        let loading = load(for_loader.get().unwrap().clone(), key);
        async { loading.await.map_err(|error| error.to_string()) }
    });
    own.get_or_init(|| cache.build()).clone()
}

#[tokio::test(start_paused = true)]
async fn a_long_chain_runs_on_one_permit() {
    let cache = recursive(1, |cache, key| async move {
        let Some(previous) = key.checked_sub(1) else { return Ok(Some(0)) };
        Ok(cache.get(&previous).await?.map(|length| length + 1))
    });
    assert_eq!(cache.get(&2000).await.unwrap(), Some(2000));
    assert_eq!(cache.stats().running_loads, 0);
}

#[tokio::test(start_paused = true)]
async fn children_share_their_parents_permit_and_do_not_multiply_it() {
    let concurrency = Concurrency::default();
    let database = concurrency.clone();
    let cache = recursive(3, move |cache, key| {
        let database = database.clone();
        async move {
            match key {
                ..10 => _ = cache.get_many((key + 1) * 100..(key + 1) * 100 + 20).await?,
                _ => database.query(millis(10)).await,
            }
            Ok(Some(key))
        }
    });
    assert!(cache.get_many(0..10).await.unwrap().iter().all(Option::is_some));
    assert_eq!(concurrency.peak(), 3);
}

/// Key 1 holds the only permit and needs key 2, whose load another reader has queued behind it.
#[tokio::test(start_paused = true)]
async fn a_parent_lends_its_permit_to_a_queued_load_that_it_needs() {
    let cache = recursive(1, |cache, key| async move {
        sleep(millis(10)).await;
        if key == 1 { cache.get(&2).await } else { Ok(Some(20)) }
    });
    let began = Instant::now();
    let (first, second) = join(cache.get(&1), cache.get(&2)).await;
    assert_eq!(
        (first.unwrap(), second.unwrap(), began.elapsed()),
        (Some(20), Some(20), millis(20))
    );
}

#[tokio::test(start_paused = true)]
async fn a_cycle_fails_at_once_from_one_reader_or_several() {
    for (length, readers) in [(1, 1), (3, 1), (2, 2), (3, 3)] {
        let cache = recursive(128, move |cache, key| async move {
            sleep(millis(1)).await;
            cache.get(&((key + 1) % length)).await
        });
        let (began, keys) = (Instant::now(), [0, 1, 2]);
        for read in join_all(keys[..readers].iter().map(|key| cache.get(key))).await {
            assert!(read.unwrap_err().to_string().contains("needs its own result"));
        }
        assert!(began.elapsed() <= millis(3));
    }
}

#[tokio::test(start_paused = true)]
async fn two_parents_may_wait_for_one_child() {
    let cache = recursive(128, |cache, key| async move {
        sleep(millis(1)).await;
        match key {
            0 => Ok(Some(cache.get_many([1, 2]).await?.into_iter().flatten().sum())),
            1 | 2 => cache.get(&3).await,
            _ => Ok(Some(5)),
        }
    });
    assert_eq!((cache.get(&0).await.unwrap(), cache.stats().loads), (Some(10), 4));
}

#[tokio::test(start_paused = true)]
async fn a_load_in_another_cache_keeps_to_that_caches_cap() {
    let concurrency = Concurrency::default();
    let database = concurrency.clone();
    let inner = recursive(2, move |_, key| {
        let query = database.clone().query(millis(10));
        async move { Ok(Some((query.await, key).1)) }
    });
    let outer = recursive(128, move |_, key| {
        let inner = inner.clone();
        async move { inner.get(&key).await }
    });
    outer.get_many(0..50).await.unwrap();
    assert_eq!(concurrency.peak(), 2);
}

#[tokio::test(start_paused = true)]
async fn two_caches_whose_loaders_read_each_other_do_not_deadlock() {
    let caches = Arc::new(OnceLock::<[Nested; 2]>::new());
    let reading = |other: usize| {
        let caches = Arc::clone(&caches);
        recursive(4, move |_, key| {
            let other = caches.get().unwrap()[other].clone();
            async move {
                sleep(millis(1)).await;
                if key < 100 { other.get(&(key + 100)).await } else { Ok(Some(key)) }
            }
        })
    };
    let [first, second] = caches.get_or_init(|| [reading(1), reading(0)]);
    let (first, second) = join(first.get_many(0..20), second.get_many(0..20)).await;
    assert_eq!(first.unwrap(), second.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_stops_waiting_takes_a_permit_again_before_it_goes_on() {
    let (own, concurrency) = (Arc::new(OnceLock::<Nested>::new()), Concurrency::default());
    let (for_loader, database) = (Arc::clone(&own), concurrency.clone());
    let settings = Cache::builder("chain").capacity(10).max_loads(1).ttl(secs(0));
    let settings = settings.soft_timeout(millis(1), TTL).loader(move |key: u32| {
        let (cache, database) = (for_loader.get().unwrap().clone(), database.clone());
        async move {
            cache.get_many(key.checked_sub(1)).await.unwrap();
            database.query(millis(100)).await;
            Ok(Some(key))
        }
    });
    let cache = own.get_or_init(|| settings.build());
    for _ in 0..2 {
        cache.get(&8).await.unwrap();
        sleep(secs(2)).await;
    }
    assert_eq!((concurrency.peak(), cache.stats().loads), (1, 18));
}

#[tokio::test(start_paused = true)]
async fn one_key_that_hangs_does_not_open_the_breaker_through_those_that_need_it() {
    let cache = recursive(128, |cache, key| async move {
        if key == 0 { std::future::pending().await } else { cache.get(&0).await }
    });
    let keys: Vec<_> = (1..=20).collect();
    assert!(join_all(keys.iter().map(|key| cache.get(key))).await.iter().all(Result::is_err));
    assert!(!cache.stats().breaker_open);
}
