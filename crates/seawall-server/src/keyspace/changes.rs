//! The one place that every change passes, on its way to watches, blocked clients, tracking,
//! notifications and replicas.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Classes, Db};
use crate::commands::Handler;
use crate::error::Result;
use crate::protocol::{Args, Reply};

/// One client's `WATCH`. The locks of the watched keys order its reads and writes.
#[derive(Default)]
pub struct Watch(AtomicBool);

impl Watch {
    pub fn is_broken(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Db<'_> {
    /// Runs a command. If it changes anything, replicas are sent it, or what it gave to
    /// [`replicate_as`](Self::replicate_as).
    #[inline(always)]
    pub fn run(&mut self, handler: Handler, args: Args<'_>, out: &mut Reply) -> Result {
        if !self.is_feeding() {
            return handler(self, args, out);
        }
        let before = self.changes;
        self.journal.is_rewritten = false;
        let outcome = handler(self, args, out);
        if self.changes != before && !self.journal.is_rewritten {
            self.journal.record(self.number, args);
        }
        outcome
    }

    /// Whether this is a primary whose writes are being kept for replicas.
    #[inline(always)]
    pub fn is_feeding(&self) -> bool {
        self.state.is_feeding
    }

    /// Sends replicas the effect of a command that would not have the same one there.
    #[inline]
    pub fn replicate_as(&mut self, args: Args<'_>) {
        if self.is_feeding() {
            self.journal.is_rewritten = true;
            self.journal.record(self.number, args);
        }
    }

    /// Says that a command has changed a key.
    #[inline(always)]
    pub fn changed(&mut self, key: &[u8], class: Classes, event: &str) {
        self.changes += 1;
        self.signal(key, self.actor.id);
        self.notify(class, event, key);
        if self.has_emptied {
            self.has_emptied = false;
            self.notify(Classes::GENERIC, "del", key);
        }
    }

    pub fn watch(&mut self, key: &[u8], watch: &Arc<Watch>) {
        // A key that had already expired does not change by being removed.
        self.locate(key);
        let (shard, number) = (self.place(key).0, self.number);
        self.shard_mut(shard).watches.add(key, number, watch);
    }

    /// Empties one database, or all. Every shard must be held.
    pub fn flush(&mut self, database: Option<usize>) {
        let (is_flushed, now) = (|number| database.is_none_or(|only| only == number), self.now);
        self.disturb(|number| is_flushed(number).then_some([number; 2]));
        for shard in self.shards_mut() {
            let counts = (0..crate::store::DATABASES)
                .filter(|&it| is_flushed(it))
                .map(|it| shard.store.counts(it).0);
            shard.counts.changes += counts.sum::<usize>() as u64;
            shard.store.flush(is_flushed, now);
        }
        self.report_exactly();
    }

    /// Every shard must be held.
    pub fn swap_databases(&mut self, pair: [usize; 2]) {
        self.disturb(|number| pair.contains(&number).then_some(pair));
        let mut ready = Vec::new();
        for shard in self.shards_mut() {
            shard.counts.changes += 1;
            shard.store.swap_databases(pair[0], pair[1]);
            ready.extend(shard.waiters.all().map(|(key, number, _)| (number, key.into())));
        }
        self.ready.extend(ready);
    }

    /// Before whole databases change, breaks each watch on a key that is in the databases that
    /// `affecting` gives for its own, and voids what clients have cached.
    fn disturb(&mut self, affecting: impl Fn(usize) -> Option<[usize; 2]>) {
        self.changes += 1;
        for shard in self.shards() {
            for (key, number, watch) in shard.watches.all() {
                let has_key = |&table: &usize| shard.store.find(table, self.place(key).1).is_some();
                if affecting(number).is_some_and(|tables| tables.iter().any(has_key)) {
                    watch.0.store(true, Relaxed);
                }
            }
        }
        self.invalidate_all();
    }

    /// `author` is the id of the client that made the change, or zero.
    #[inline(always)]
    pub(super) fn signal(&mut self, key: &[u8], author: u64) {
        let index = if self.all() == 1 { 0 } else { self.place(key).0 };
        let is_broadcasting = self.node.tracking.is_broadcasting();
        let shard = self.shard_mut(index);
        shard.counts.changes += 1;
        if is_broadcasting
            | !(shard.watches.is_empty() & shard.waiters.is_empty() & shard.readers.is_empty())
        {
            self.signal_observers(index, key, author);
        }
    }

    #[inline(never)]
    fn signal_observers(&mut self, shard: usize, key: &[u8], author: u64) {
        let number = self.number;
        self.shard_mut(shard).watches.take(key, number, |watch| watch.0.store(true, Relaxed));
        if author != 0 && self.shard(shard).waiters.has(key) {
            self.ready.push_back((number, key.into()));
        }
        self.invalidate(shard, key, author);
    }
}
