//! The thread that expires keys on time and gives memory back.

use std::time::{Duration, Instant};

use crate::keyspace::Db;
use crate::node::Node;

/// A key is removed within about this long of its deadline.
const TICK: Duration = Duration::from_millis(10);
const TICKS_PER_SECOND: u64 = 100;
/// The work done under one hold of a shard's lock: a few dozen microseconds of it.
const TIMER_STEPS: usize = 256;
const EVICTED_BYTES: usize = 16 << 10;
/// Tidying takes no more of each tick than this.
const TIDY_TIME: Duration = Duration::from_millis(5);

pub fn run(node: &Node) {
    let mut db = Db::new(node);
    for tick in (0u64..).take_while(|_| node.sleep(TICK)) {
        let began = Instant::now();
        db.refresh();
        if db.state.pause.is_some_and(|pause| pause.until <= began) {
            db.update(|state| state.pause.take_if(|pause| pause.until <= began));
        }
        // A tick with more work than it has time for runs on, but looks at the clock as it goes.
        while visit_shards(&mut db, began.elapsed() < TIDY_TIME) && began.elapsed() < 10 * TICK {}
        node.stats.peak_memory.set(node.stats.peak_memory.get().max(node.keyspace.used() as u64));
        node.replication.tick(&mut db, tick.is_multiple_of(TICKS_PER_SECOND / 10));
        if tick.is_multiple_of(TICKS_PER_SECOND) {
            node.stats.sample();
            for shard in 0..node.keyspace.shard_count() {
                if db.lock(1 << shard).is_ok() {
                    db.sweep_interests(shard);
                }
            }
            db.give_way();
        }
    }
}

/// Returns whether there is more to do.
fn visit_shards(db: &mut Db<'_>, may_tidy: bool) -> bool {
    let mut has_more = false;
    for shard in 0..db.node.keyspace.shard_count() {
        if db.lock(1 << shard).is_err() {
            return false;
        }
        db.refresh();
        db.tick();
        let now = db.now;
        has_more |= db.expire_due(shard, TIMER_STEPS);
        has_more |= may_tidy && db.store_mut(shard).tidy(now);
        db.limit_tracking(shard, 0);
        db.give_way();
    }
    has_more |= db.excess() > 0 && db.may_reclaim() && db.make_room(EVICTED_BYTES);
    db.give_way();
    has_more
}
