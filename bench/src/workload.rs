//! Request sequences, and timing every cache on one.

use std::borrow::Borrow;
use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crate::report::median;
use crate::subjects::{self, Item, Subject, Visitor};

/// Requests are drawn beforehand, this many, and replayed in a loop.
const REQUESTS: usize = 1 << 24;
/// The clock is read once in this many requests.
pub const STRIDE: usize = 1 << 12;
/// In each turn a cache warms up for this long, and is then timed for as long again.
const TURN: Duration = Duration::from_millis(200);
/// Marks one request in four, at random.
const OVERWRITE: u32 = 1 << 31;

/// What is done with each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mix {
    /// A read; the cache has room for twice the keys, and holds them all.
    Read,
    /// The same, but a quarter are overwrites.
    Mixed,
    /// A read and, on a miss, an insert; the cache holds a tenth of the keys.
    Churn,
}

impl Mix {
    /// Every mix.
    pub const ALL: [Mix; 3] = [Mix::Read, Mix::Mixed, Mix::Churn];
}

/// A bijection that scatters consecutive numbers over all 64 bits.
#[inline(always)]
pub fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0xD6E8_FEB8_6659_FD93).rotate_left(29)
}

/// `count` numbers below `keys`, drawn from a Zipf distribution; an `exponent` of 0 is uniform. The
/// popular numbers are spread over the range, so that they are not inserted side by side.
pub fn zipf(keys: usize, exponent: f64, count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut by_rank: Vec<u32> = (0..keys as u32).collect();
    random.shuffle(&mut by_rank);
    // Systematic sampling and a shuffle give each rank its exact share, without a search per draw.
    let weight = |rank: usize| ((rank + 1) as f64).powf(-exponent);
    let scale = count as f64 / (0..keys).map(weight).sum::<f64>();
    let (mut draws, mut due) = (Vec::with_capacity(count + 1), 0.5);
    for (rank, &key) in by_rank.iter().enumerate() {
        due += weight(rank) * scale;
        draws.resize(due as usize, key);
    }
    random.shuffle(&mut draws);
    draws.resize(count, by_rank[0]);
    draws
}

/// Where a workload's keys come from.
pub trait Keys: Sync {
    /// The key type.
    type Key: Item;
    /// The key with this number.
    fn key(&self, number: u32) -> impl Borrow<Self::Key>;
}

/// Keys that are computed on the spot.
pub struct Computed<F>(pub F);

impl<K: Item, F: Fn(u64) -> K + Sync> Keys for Computed<F> {
    type Key = K;

    #[inline(always)]
    fn key(&self, number: u32) -> impl Borrow<K> {
        self.0(number.into())
    }
}

impl Keys for Vec<String> {
    type Key = String;

    #[inline(always)]
    fn key(&self, number: u32) -> impl Borrow<String> {
        &self[number as usize]
    }
}

/// A set of keys, a value, and the order of requests.
pub struct Workload<S, V> {
    keys: S,
    key_count: usize,
    value: V,
    requests: Vec<u32>,
}

/// One cache's result: its name, and its median million requests a second at one and two threads.
pub type Rates = (&'static str, [f64; 2]);

impl<S: Keys, V: Item> Workload<S, V> {
    /// Zipf-distributed requests for `key_count` keys.
    pub fn new(keys: S, key_count: usize, exponent: f64, value: V) -> Self {
        let mut random = fastrand::Rng::with_seed(2);
        let mut requests = zipf(key_count, exponent, REQUESTS);
        requests
            .iter_mut()
            .filter(|_| random.u8(..4) == 0)
            .for_each(|request| *request |= OVERWRITE);
        Self { keys, key_count, value, requests }
    }

    /// Times the caches that `include` accepts by name. They take `rounds` turns each, in rotation.
    pub fn race(
        &self,
        mix: Mix,
        timed: bool,
        rounds: usize,
        include: &dyn Fn(&str) -> bool,
    ) -> Vec<Rates> {
        let capacity = if mix == Mix::Churn { self.key_count / 10 } else { self.key_count * 2 };
        let mut field = Field { workload: self, mix, include, runners: Vec::new() };
        subjects::each(capacity, timed, &mut field);
        let mut samples = vec![[Vec::new(), Vec::new()]; field.runners.len()];
        for _ in 0..rounds {
            for ((_, runner), samples) in field.runners.iter().zip(&mut samples) {
                samples[0].push(on_threads(1, runner));
                samples[1].push(on_threads(2, runner));
            }
        }
        field
            .runners
            .iter()
            .zip(samples)
            .map(|((name, _), samples)| (*name, samples.map(median)))
            .collect()
    }

    #[inline(always)]
    fn serve(&self, cache: &impl Subject<S::Key, V>, mix: Mix, requests: &[u32]) {
        let key = |request: u32| self.keys.key(request & !OVERWRITE);
        let get = |request| black_box(cache.get(key(request).borrow())).is_some();
        let insert = |request| cache.insert(key(request).borrow().clone(), self.value.clone());
        for &request in requests {
            match mix {
                Mix::Mixed if request & OVERWRITE != 0 => insert(request),
                Mix::Churn if !get(request) => insert(request),
                Mix::Churn => {}
                Mix::Read | Mix::Mixed => _ = get(request),
            }
        }
    }
}

/// Serves the next [`STRIDE`] requests of the given thread.
pub type Runner<'a> = Box<dyn Fn(usize) + Sync + 'a>;

/// The caches in one race.
struct Field<'a, S, V> {
    workload: &'a Workload<S, V>,
    mix: Mix,
    include: &'a dyn Fn(&str) -> bool,
    runners: Vec<(&'static str, Runner<'a>)>,
}

impl<S: Keys, V: Item> Visitor<S::Key, V> for Field<'_, S, V> {
    fn visit<C: Subject<S::Key, V>>(&mut self, name: &'static str, make: impl FnOnce() -> C) {
        #[repr(align(128))]
        struct Position(AtomicUsize);

        if !(self.include)(name) {
            return;
        }
        let (cache, workload, mix) = (make(), self.workload, self.mix);
        let warm_up = match mix {
            Mix::Churn => {
                workload.requests[REQUESTS - (2 * workload.key_count).min(REQUESTS)..].to_vec()
            }
            _ => (0..workload.key_count as u32).collect(),
        };
        workload.serve(&cache, Mix::Churn, &warm_up);
        cache.settle();
        let positions = [0, REQUESTS / 2].map(|start| Position(start.into()));
        let runner = move |thread: usize| {
            let requests = &workload.requests
                [positions[thread].0.fetch_add(STRIDE, Relaxed) % REQUESTS..][..STRIDE];
            // Each arm is a loop of its own, with no test of the mix inside it.
            match mix {
                Mix::Read => workload.serve(&cache, Mix::Read, requests),
                Mix::Mixed => workload.serve(&cache, Mix::Mixed, requests),
                Mix::Churn => workload.serve(&cache, Mix::Churn, requests),
            }
        };
        self.runners.push((name, Box::new(runner)));
    }
}

/// Million requests a second over one turn.
pub fn on_threads(threads: usize, runner: &Runner<'_>) -> f64 {
    let start = Barrier::new(threads);
    let run = |thread| {
        start.wait();
        // The previous cache has just had the processor's caches to itself.
        rate(TURN, STRIDE, || runner(thread));
        rate(TURN, STRIDE, || runner(thread))
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        running.into_iter().map(|thread| thread.join().expect("a cache panicked")).sum()
    })
}

/// Million operations a second, repeating a `batch` of `size` operations for `duration`.
pub fn rate(duration: Duration, size: usize, mut batch: impl FnMut()) -> f64 {
    let (started, mut done) = (Instant::now(), 0);
    while started.elapsed() < duration {
        batch();
        done += size;
    }
    done as f64 / started.elapsed().as_secs_f64() / 1e6
}
