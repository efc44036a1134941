//! The slowest single operations.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use seawall::memory::{Cache, Timer};
use seawall_bench::report::{self, figure};
use seawall_bench::subjects::{self, Subject, Visitor};
use seawall_bench::workload::scatter;

const GROWN: u64 = 10_000_000;
const EXPIRING: u64 = 1_000_000;
const SHORT_TTL: Duration = Duration::from_secs(2);

/// Each operation's time in nanoseconds, the cost of reading the clock included.
struct Latencies(Vec<u32>);

impl Latencies {
    fn new() -> Self {
        // Written once beforehand, so that recording takes no page faults.
        let mut samples = vec![1; 4 * GROWN as usize];
        samples.clear();
        Self(samples)
    }

    fn time<R>(&mut self, operation: impl FnOnce() -> R) {
        let started = Instant::now();
        black_box(operation());
        self.0.push(started.elapsed().as_nanos().try_into().unwrap_or(u32::MAX));
    }

    fn print(mut self, name: String) {
        self.0.sort_unstable();
        let micros = |quantile: f64| {
            f64::from(self.0[((self.0.len() - 1) as f64 * quantile) as usize]) / 1e3
        };
        report::row(
            [name]
                .into_iter()
                .chain([0.5, 0.999, 0.99999, 1.0].map(|quantile| figure(micros(quantile)))),
        );
    }
}

struct Growth;

impl Visitor<u64, u64> for Growth {
    fn visit<S: Subject<u64, u64>>(&mut self, name: &'static str, make: impl FnOnce() -> S) {
        let (cache, mut latencies) = (make(), Latencies::new());
        (0..GROWN).for_each(|key| latencies.time(|| cache.insert(scatter(key), key)));
        latencies.print(format!("Insert while growing to 10M: {name}"));
    }
}

pub fn run() {
    report::header(["Microseconds", "Median", "99.9 %", "99.999 %", "Worst"]);
    let (mut floor, started) = (Latencies::new(), Instant::now());
    while started.elapsed() < Duration::from_secs(1) {
        floor.time(|| ());
    }
    floor.print("Nothing, for one second (the machine's own pauses)".to_owned());
    subjects::each(GROWN as usize, false, &mut Growth);
    for timer in [Timer::Wheel, Timer::Heap] {
        into_a_full_cache(timer);
        during_mass_expiry(timer, "Read", |cache, key| _ = black_box(cache.get(&key)));
        during_mass_expiry(timer, "Overwrite", |cache, key| _ = cache.insert(key, key));
    }
}

/// Times inserts that need room, from before a million deadlines draw near until they have passed.
fn into_a_full_cache(timer: Timer) {
    let cache = Cache::builder().capacity(EXPIRING as usize).timer(timer).build();
    let (mut latencies, deadline) = (Latencies::new(), Instant::now() + SHORT_TTL);
    let left = || deadline.saturating_duration_since(Instant::now());
    (0..EXPIRING).for_each(|key| _ = cache.insert_with_ttl(key, key, left()));
    for key in (EXPIRING..).take_while(|_| deadline.elapsed() < SHORT_TTL / 10) {
        latencies.time(|| cache.insert(key, key));
    }
    latencies.print(format!("Insert into a full cache as its 1M near their deadline ({timer:?})"));
}

/// Times `operation` on lasting keys while a million others expire at one instant.
fn during_mass_expiry(timer: Timer, name: &str, operation: fn(&Cache<u64, u64>, u64)) {
    const LASTING: u64 = 10_000;
    let cache = Cache::builder().capacity(2 * EXPIRING as usize).timer(timer).build();
    let (mut latencies, deadline) = (Latencies::new(), Instant::now() + SHORT_TTL);
    let left = || deadline.saturating_duration_since(Instant::now());
    (0..LASTING).for_each(|key| _ = cache.insert(key, key));
    (LASTING..LASTING + EXPIRING).for_each(|key| _ = cache.insert_with_ttl(key, key, left()));
    thread::sleep(left().saturating_sub(Duration::from_millis(200)));
    while cache.len() > LASTING as usize {
        (0..LASTING).for_each(|key| latencies.time(|| operation(&cache, key)));
    }
    let taken = deadline.elapsed().as_millis();
    latencies.print(format!("{name} while 1M expire ({timer:?}, all gone in {taken} ms)"));
}
