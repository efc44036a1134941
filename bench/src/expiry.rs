//! How late values are dropped when nothing reads or writes the cache.

use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use seawall::memory::{Cache, Timer};
use seawall_bench::report::{self, figure};
use seawall_bench::subjects::TTL;

const LONG_LIVED: u64 = 1_000_000;
const SHORT_LIVED: u64 = 50_000;
const SHORT_TTL: Duration = Duration::from_secs(1);
const RUNS: usize = 5;

/// A value that reports how long after its deadline it was dropped.
struct Stopwatch {
    deadline: Instant,
    lateness: Sender<Duration>,
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let _ = self.lateness.send(self.deadline.elapsed());
    }
}

pub fn run() {
    println!(
        "Milliseconds from deadline to drop: {SHORT_LIVED} among {LONG_LIVED} entries, {RUNS} runs."
    );
    report::header(["Timer", "Median", "Worst"]);
    for timer in [Timer::Wheel, Timer::Heap] {
        let late: Vec<_> = (0..RUNS).flat_map(|_| milliseconds_late(timer)).collect();
        let worst = late.iter().copied().fold(0.0, f64::max);
        report::row([format!("{timer:?}"), figure(report::median(late)), figure(worst)]);
    }
}

fn milliseconds_late(timer: Timer) -> Vec<f64> {
    let cache = Cache::builder().capacity(2 * LONG_LIVED as usize).ttl(TTL).timer(timer).build();
    let (lateness, reports) = channel();
    (0..LONG_LIVED).for_each(|key| _ = cache.insert(key, None));
    for key in LONG_LIVED..LONG_LIVED + SHORT_LIVED {
        let stopwatch =
            Stopwatch { deadline: Instant::now() + SHORT_TTL, lateness: lateness.clone() };
        cache.insert_with_ttl(key, Some(Box::new(stopwatch)), SHORT_TTL);
    }
    drop(lateness);
    let late = reports.iter().map(|late| late.as_secs_f64() * 1e3).collect();
    assert_eq!(cache.len(), LONG_LIVED as usize);
    late
}
