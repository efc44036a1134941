//! The rate limiters on their own.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::limit::{KeyedLimiter, Limit, Limiter, Rate};
use tokio::time::{Instant, advance};

const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn passes(limiter: &Limiter) -> usize {
    (0..1000).filter(|_| limiter.try_acquire().is_ok()).count()
}

#[tokio::test(start_paused = true)]
async fn a_token_bucket_allows_a_burst_and_refills_up_to_it() {
    let limiter = Limiter::new(Limit::token_bucket(Rate::per_second(10), 5));
    assert_eq!(passes(&limiter), 5);
    advance(millis(30)).await;
    assert_eq!(limiter.acquire().await.unwrap_err().retry_after, millis(70));
    advance(millis(170)).await;
    assert_eq!(passes(&limiter), 2);
    advance(millis(60_000)).await;
    assert_eq!(passes(&limiter), 5);
}

#[tokio::test(start_paused = true)]
async fn a_leaky_bucket_drains_its_queue_evenly_and_refuses_the_overflow() {
    let limiter = Limiter::new(Limit::leaky_bucket(Rate::per_second(10), 3));
    advance(millis(60_000)).await;
    let began = Instant::now();
    let arrival =
        async || limiter.acquire().await.map(|()| began.elapsed()).map_err(|no| no.retry_after);
    let times = join_all((0..5).map(|_| arrival())).await;
    assert_eq!(
        times,
        [Ok(millis(0)), Ok(millis(100)), Ok(millis(200)), Ok(millis(300)), Err(millis(100))]
    );
    assert_eq!(passes(&limiter), 0);
}

#[test]
fn threads_together_get_no_more_than_the_burst() {
    let limiter = Limiter::new(Limit::token_bucket(Rate::new(1, millis(86_400_000)), 1500));
    let passed = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| passes(&limiter))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(passed.iter().sum::<usize>(), 1500);
}

#[tokio::test(start_paused = true)]
async fn extreme_limits_allow_nothing_or_everything() {
    for (rate, burst, allowed) in [
        (Rate::per_second(0), 5, 0),
        (Rate::per_second(5), 0, 0),
        (Rate::new(1, Duration::MAX), 1, 1),
        (Rate::new(1, Duration::MAX), 3, 1),
        (Rate::new(1, Duration::ZERO), 1, 1000),
        (Rate::per_second(u32::MAX), u32::MAX, 1000),
    ] {
        let limiter = Limiter::new(Limit::token_bucket(rate, burst));
        assert_eq!(passes(&limiter), allowed, "{rate:?} {burst}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_is_bounded_and_does_not_free_a_busy_one() {
    let limiter = KeyedLimiter::<String>::new(Limit::token_bucket(Rate::per_minute(1), 2), 1000);
    let mut passed = 0;
    for other in 0..100_000 {
        limiter.acquire(&other.to_string()).await.unwrap();
        passed += usize::from(other % 20 == 0 && limiter.try_acquire("busy").is_ok());
    }
    assert_eq!((passed, limiter.tracked_keys()), (2, 1000));
}
