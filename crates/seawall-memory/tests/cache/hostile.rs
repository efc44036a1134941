//! User code that panics or calls back into the cache, at every point where the cache runs any.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use seawall_memory::{Cache, Clock, ManualClock, Policy, Time, Update};

use crate::PATIENCE;

thread_local! {
    /// What user code does, on top of its job. Taken while it runs, so that it does not recurse.
    static MISCHIEF: RefCell<Option<Box<dyn FnMut()>>> = const { RefCell::new(None) };
}

fn make_mischief() {
    let Some(mut mischief) = MISCHIEF.take() else { return };
    let outcome = if std::thread::panicking() {
        Ok(())
    } else {
        catch_unwind(AssertUnwindSafe(&mut mischief))
    };
    MISCHIEF.set(Some(mischief));
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

/// A key or value. Owning a box lets the sanitizer see a use after its drop.
struct Rogue {
    id: Box<u32>,
    alive: Arc<AtomicIsize>,
}

impl Rogue {
    fn new(id: u32, alive: &Arc<AtomicIsize>) -> Self {
        alive.fetch_add(1, SeqCst);
        Self { id: Box::new(id), alive: Arc::clone(alive) }
    }
}

impl Clone for Rogue {
    fn clone(&self) -> Self {
        make_mischief();
        Self::new(*self.id, &self.alive)
    }
}

impl Drop for Rogue {
    fn drop(&mut self) {
        self.alive.fetch_sub(1, SeqCst);
        make_mischief();
    }
}

impl PartialEq for Rogue {
    fn eq(&self, other: &Self) -> bool {
        make_mischief();
        self.id == other.id
    }
}

impl Eq for Rogue {}

impl Hash for Rogue {
    /// Pairs of keys collide, so that comparisons happen.
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        make_mischief();
        hasher.write_u32(*self.id / 2);
    }
}

/// A hasher and a clock.
struct Rogues(ManualClock);

impl BuildHasher for Rogues {
    type Hasher = DefaultHasher;

    fn build_hasher(&self) -> DefaultHasher {
        make_mischief();
        DefaultHasher::new()
    }
}

impl Clock for Rogues {
    fn now(&self) -> Time {
        make_mischief();
        self.0.advance(Duration::from_millis(1));
        self.0.now()
    }
}

type RogueCache = Cache<Rogue, Rogue, Rogues>;

fn any_call(cache: &RogueCache, random: &mut fastrand::Rng, alive: &Arc<AtomicIsize>) {
    let id = random.u32(..60);
    let (key, value) = (Rogue::new(id, alive), || Rogue::new(id, alive));
    let check = |found: &Rogue| assert_eq!(*found.id, id);
    match random.u8(..100) {
        0..40 => drop(cache.insert(key, value())),
        40..60 => cache.get(&key).iter().for_each(check),
        60..70 => cache.remove(&key).iter().for_each(check),
        70..80 => drop(cache.update(key, |_| Update::Set(value()))),
        80..90 => cache.get_or_load(&key, || Ok::<_, ()>(value())).iter().for_each(check),
        90..95 => drop(cache.set_ttl(&key, Duration::from_millis(20))),
        95 => cache.iter().take(3).for_each(|(key, value)| assert_eq!(key.id, value.id)),
        96 => cache.retain(|key, _| *key.id != id),
        97 => cache.set_capacity(random.usize(20..80)),
        98 => cache.maintain(),
        _ => cache.clear(),
    }
}

/// Makes random calls while the cache's callbacks do `mischief`, then checks that the cache is whole
/// and that everything is dropped exactly once. Returns how many calls panicked.
fn survives(mischief: fn(&RogueCache, &mut fastrand::Rng, &Arc<AtomicIsize>)) -> usize {
    let mut panics = 0;
    for (seed, &policy) in (0..).zip(Policy::ALL) {
        let alive = Arc::new(AtomicIsize::new(0));
        let builder = Cache::builder().capacity(60).shards(2).policy(policy).manual_maintenance();
        let cache: RogueCache = builder
            .ttl(Duration::from_millis(200))
            .clock(Rogues(ManualClock::new()))
            .weigher(|key: &Rogue, _| (make_mischief(), 1 + *key.id as usize % 3).1)
            .removal_listener(|_, _, _| make_mischief())
            .hasher(Rogues(ManualClock::new()))
            .build();
        let (target, counter, mut dice) =
            (cache.clone(), alive.clone(), fastrand::Rng::with_seed(!seed));
        MISCHIEF.set(Some(Box::new(move || {
            if dice.u8(..12) == 0 {
                mischief(&target, &mut dice, &counter);
            }
        })));
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..5000 {
            if let Err(panic) =
                catch_unwind(AssertUnwindSafe(|| any_call(&cache, &mut random, &alive)))
            {
                assert!(panic.is::<()>(), "{policy}: the cache itself panicked");
                panics += 1;
            }
        }
        MISCHIEF.take();
        cache.maintain();
        cache.retain(|key, _| cache.set_ttl(key, seawall_memory::Expiry::Never));
        cache.maintain();
        let weights: Vec<_> = cache.iter().map(|(key, _)| 1 + *key.id as usize % 3).collect();
        assert_eq!(
            (weights.len(), weights.iter().sum()),
            (cache.len(), cache.weight()),
            "{policy}"
        );
        drop(cache);
        assert_eq!(alive.load(SeqCst), 0, "{policy}");
    }
    panics
}

#[test]
fn user_code_may_panic() {
    assert!(survives(|_, _, _| resume_unwind(Box::new(()))) > 1000);
}

#[test]
fn user_code_may_call_back_into_the_cache() {
    assert_eq!(survives(any_call), 0);
}

#[test]
fn a_cache_may_be_used_while_a_thread_exits() {
    struct Parting(Cache<u32, u32>);
    impl Drop for Parting {
        fn drop(&mut self) {
            self.0.insert(2, self.0.get(&1).unwrap_or(0) + 1);
        }
    }
    thread_local!(static PARTING: Cell<Option<Parting>> = const { Cell::new(None) });

    // Thread-locals are dropped in or against the order of first use, so try both.
    for cache_first in [true, false] {
        let cache = Cache::builder().capacity(10).build();
        let user = cache.clone();
        let exiting = std::thread::spawn(move || {
            if cache_first {
                user.insert(1, 10);
            }
            PARTING.set(Some(Parting(user.clone())));
            user.insert(1, 10);
        });
        exiting.join().unwrap();
        assert_eq!((cache.peek(&2), cache.stats().hits), (Some(11), 1));
    }
}

#[test]
fn the_driver_outlives_a_listener_that_panics_or_drops_its_own_cache() {
    let (heard, hearing) = mpsc::channel();
    let owner: Arc<Mutex<Option<Cache<u32, ()>>>> = Arc::default();
    let listeners_owner = Arc::clone(&owner);
    let listener = move |&key: &u32, (): &(), _| {
        if key == 2 {
            drop(listeners_owner.lock().unwrap().take());
        }
        heard.send(key).unwrap();
        resume_unwind(Box::new(()));
    };
    let builder = Cache::builder().capacity(10).ttl(Duration::from_millis(5));
    *owner.lock().unwrap() = Some(builder.removal_listener(listener).build());
    for key in 0..3 {
        owner.lock().unwrap().as_ref().unwrap().insert(key, ());
        assert_eq!(hearing.recv_timeout(PATIENCE), Ok(key));
    }
    assert_eq!(hearing.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn a_cache_may_be_dropped_under_a_lock_that_its_listener_is_waiting_for() {
    let (state, (called, has_been_called)) = (Arc::new(Mutex::new(())), mpsc::channel());
    let listeners_state = Arc::clone(&state);
    let listener = move |_: &u8, (): &(), _| {
        called.send(()).unwrap();
        drop(listeners_state.lock());
    };
    let builder = Cache::builder().capacity(10).ttl(Duration::from_millis(1));
    let (cache, held) = (builder.removal_listener(listener).build(), state.lock());
    cache.insert(1, ());
    has_been_called.recv_timeout(PATIENCE).unwrap();
    drop(cache);
    drop(held);
    assert_eq!(has_been_called.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}
