//! Invalidating by tag, and clearing.

use crate::rig::*;

/// Tagged by the key's last digit and the value's tens.
fn rig() -> Rig {
    Rig::with(|settings| {
        settings.stale_while_refresh(TTL).tags(|key, value| {
            [format!("key:{}", key % 10)]
                .into_iter()
                .chain(value.map(|value| format!("tens:{}", value / 10)))
        })
    })
}

#[tokio::test(start_paused = true)]
async fn a_tag_covers_the_values_and_absences_that_carry_it_and_no_others() {
    let mut rig = rig();
    for (key, value) in [(1, Some(10)), (2, Some(11)), (3, Some(20)), (13, None), (4, None)] {
        rig.load(key, value).await;
    }
    rig.cache.invalidate_tag("tens:1").await.unwrap();
    rig.cached(3).await;
    rig.load(1, 12).await;
    rig.load(2, 13).await;
    rig.cache.invalidate_tag("key:3").await.unwrap();
    rig.load(3, 21).await;
    rig.load(13, 22).await;
    for key in [1, 2, 3, 4, 13] {
        rig.cached(key).await;
    }
    assert_eq!(rig.cache.stats().memory.hits, 5);
}

/// No entry has the tag when it is invalidated, and the load does not yet know that it will.
#[tokio::test(start_paused = true)]
async fn a_reader_that_joins_after_a_tag_is_invalidated_loads_again_only_if_the_result_has_it() {
    for (old, tag, late_gets) in
        [(Some(10), "tens:1", 50), (None, "key:1", 50), (Some(10), "tens:2", 10)]
    {
        let mut rig = rig();
        let (early, old_query) = (rig.reads(1, 2).await, rig.only_query().await);
        rig.cache.invalidate_tag(tag).await.unwrap();
        let late = rig.reads(1, 2).await;
        old_query.rows(old.map(|old| (1, old)));
        for read in early {
            assert_eq!(value_of(read).await, old);
        }
        if late_gets == 50 {
            rig.only_query().await.found(50);
        }
        for read in late {
            assert_eq!(value_of(read).await, Some(late_gets));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_a_tag_overtook_is_not_stored() {
    let mut rig = rig();
    rig.load(1, 10).await;
    rig.clock.advance(TTL);
    let (_read, refresh) = (rig.read(1).await, rig.only_query().await);
    rig.cache.invalidate_tag("tens:2").await.unwrap();
    refresh.found(20);
    settle().await;
    rig.load(1, 21).await;
}

#[tokio::test(start_paused = true)]
async fn a_clear_covers_values_absences_and_running_loads_and_frees_their_memory() {
    let mut rig = rig();
    rig.load(1, 10).await;
    rig.load(2, None).await;
    let (early, old_query) = (rig.read(3).await, rig.only_query().await);
    rig.cache.clear().await.unwrap();
    let (late, new_query) = (rig.read(3).await, rig.only_query().await);
    old_query.found(30);
    assert_eq!(value_of(early).await, Some(30));
    assert_eq!((rig.cache.stats().entries, rig.cache.stats().absences), (0, 0));
    new_query.found(31);
    assert_eq!((value_of(late).await, rig.cached(3).await.value), (Some(31), Some(31)));
    rig.load(1, 11).await;
    rig.load(2, 20).await;
}

#[tokio::test(start_paused = true)]
async fn a_clear_holds_before_anything_is_freed() {
    let mut rig = rig();
    rig.load(1, 10).await;
    rig.cache.clear().await.unwrap();
    assert_eq!(rig.cache.stats().entries, 1);
    assert_eq!(rig.cache.get_or_load(&1, || async { Ok(Some(11)) }).await.unwrap(), Some(11));
}
