//! Keys that have no value.

use seawall::{Cache, Source};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn an_absence_reaches_every_waiter_and_lasts_ten_seconds() {
    let mut rig = Rig::new();
    let reads = rig.reads(1, 3).await;
    rig.only_query().await.rows([]);
    for read in reads {
        assert_eq!(value_of(read).await, None);
    }
    rig.clock.advance(secs(10) - millis(1));
    let answer = rig.cached(1).await;
    assert_eq!((answer.value, answer.source), (None, Source::Memory));
    rig.clock.advance(millis(1));
    rig.load(1, 10).await;
    assert_eq!(rig.cache.stats().absence_hits, 1);
}

#[tokio::test(start_paused = true)]
async fn an_absence_lasts_no_longer_than_a_value_and_can_be_turned_off() {
    let mut rig = Rig::with(|settings| settings.ttl(secs(2)));
    rig.load(1, None).await;
    rig.clock.advance(secs(2));
    rig.load(1, None).await;

    let mut rig = Rig::with(|settings| settings.absence_ttl(secs(0)));
    rig.load(1, None).await;
    rig.load(1, None).await;
}

#[tokio::test(start_paused = true)]
async fn an_insert_removes_an_absence_even_one_that_is_still_loading() {
    let mut rig = Rig::new();
    rig.load(1, None).await;
    rig.cache.invalidate(&1).await.unwrap();
    rig.load(1, 10).await;

    let early = rig.read(2).await;
    let query = rig.only_query().await;
    rig.cache.invalidate(&2).await.unwrap();
    query.rows([]);
    assert_eq!(value_of(early).await, None);
    rig.load(2, 20).await;
}

#[tokio::test]
async fn a_flood_of_absent_keys_is_bounded_and_evicts_no_value() {
    let load = |key: u32| async move { Ok::<_, Down>((key < 1000).then_some(key)) };
    let cache = Cache::builder("flood").capacity(1000).loader(load).build();
    for key in (0..100_000).chain(0..1000) {
        cache.get(&key).await.unwrap();
    }
    let stats = cache.stats();
    assert_eq!((stats.memory.hits, stats.memory.evictions), (1000, 0));
    assert!(stats.absences <= 10_000, "{stats:?}");
}

#[tokio::test(start_paused = true)]
async fn a_malformed_key_is_neither_loaded_nor_remembered() {
    let mut rig = Rig::with(|settings| settings.key_check(|&key| key > 0));
    let answer = rig.cached(0).await;
    assert_eq!((answer.value, answer.source), (None, Source::KeyCheck));
    rig.load(1, 10).await;
    rig.cache.write_through(&0, async { Ok::<_, Down>(5) }).await.unwrap();
    assert_eq!(rig.cache.get_many([0, 1]).await.unwrap(), [None, Some(10)]);
    let stats = rig.cache.stats();
    assert_eq!((stats.malformed_keys, stats.absences, stats.loads), (2, 0, 1));
}
