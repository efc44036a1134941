//! Commands for whole databases.

use super::elements::Scan;
use super::prelude::*;
use crate::glob;
use crate::keyspace::Found;
use crate::store::DATABASES;

const DANGEROUS: &[&str] = &["dangerous"];
/// How many expired keys `RANDOMKEY` passes over, where it cannot remove them.
const MAX_DRAWS: usize = 100;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    read("dbsize", 1, "", size).fast().global(),
    change("flushall", -1, "[ASYNC|SYNC]", |db, args, out| flush(db, args, None, out)).global().under(DANGEROUS),
    change("flushdb", -1, "[ASYNC|SYNC]", |db, args, out| flush(db, args, Some(db.number), out)).global().under(DANGEROUS),
    read("keys", 2, "pattern", keys).global().under(DANGEROUS),
    read("randomkey", 1, "", random_key).global(),
    read("scan", -2, "cursor [MATCH pattern] [COUNT count] [TYPE type]", scan).global(),
    change("swapdb", 3, "index1 index2", swap).fast().global().under(DANGEROUS),
];

pub fn database(word: &[u8]) -> Result<usize> {
    let Ok(number) = i32::try_from(word.integer()?) else {
        fail!("ERR value is out of range, value must between {} and {}", i32::MIN, i32::MAX);
    };
    usize::try_from(number)
        .ok()
        .filter(|&it| it < DATABASES)
        .ok_or(Error::fixed("ERR DB index is out of range"))
}

/// Both ways of flushing empty at once and free in the background.
pub fn check_flush_mode(options: Args<'_>) -> Result {
    match options {
        [] => Ok(()),
        [mode] if mode.is("sync") || mode.is("async") => Ok(()),
        _ => Err(SYNTAX),
    }
}

fn size(db: &mut Db<'_>, _: Args<'_>, out: &mut Reply) -> Result {
    out.count(db.counts(db.number).0);
    Ok(())
}

fn flush(db: &mut Db<'_>, args: Args<'_>, database: Option<usize>, out: &mut Reply) -> Result {
    check_flush_mode(&args[1..])?;
    db.flush(database);
    // Or a crash would bring back what was purged.
    if database.is_none() && !db.state.config.save.0.is_empty() {
        db.node.snapshots.schedule(None);
    }
    out.ok();
    Ok(())
}

fn swap(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    for (word, ordinal) in [(args[1], "first"), (args[2], "second")] {
        if word.integer().ok().and_then(|number| i32::try_from(number).ok()).is_none() {
            fail!("ERR invalid {ordinal} DB index");
        }
    }
    db.swap_databases([database(args[1])?, database(args[2])?]);
    out.ok();
    Ok(())
}

/// Visits the keys of about one bucket, expired or not. A cursor is a shard above a hash.
fn step(db: &Db<'_>, cursor: u64, mut visit: impl FnMut(Found)) -> Option<u64> {
    let (shard, shards) = ((cursor >> 32) as usize, db.node.keyspace.shard_count());
    let store = &db.shards().nth(shard)?.store;
    match store.scan(db.number, cursor as u32, |slot| visit(Found { shard, slot })) {
        Some(hash) => Some((shard as u64) << 32 | u64::from(hash)),
        None => (shard + 1 < shards).then_some((shard as u64 + 1) << 32),
    }
}

fn live_key<'d>(db: &'d Db<'_>, found: Found) -> Option<&'d [u8]> {
    (!db.store(found).is_expired(found.slot, db.now)).then(|| db.store(found).key(found.slot))
}

fn keys(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let (mut next, mut keys) = (Some(0), Vec::new());
    while let Some(cursor) = next {
        next = step(db, cursor, |found| {
            keys.extend(live_key(db, found).filter(|key| glob::matches(args[1], key)))
        });
    }
    out.strings(keys);
    Ok(())
}

fn scan(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let scan = Scan::parse(args[0], Scan::cursor(args[1])?, &args[2..])?;
    let (mut next, mut seen, mut keys) = (Some(scan.cursor), 0, Vec::new());
    while let Some(cursor) = next.filter(|_| seen < scan.count) {
        next = step(db, cursor, |found| {
            seen += 1;
            let is_of_kind = scan.kind.is_none_or(|kind| kind.is(db.content(found).kind().name()));
            keys.extend(live_key(db, found).filter(|key| is_of_kind && scan.wants(key)));
        });
    }
    Scan::reply_cursor(next.unwrap_or(0), out);
    out.strings(keys);
    Ok(())
}

fn random_key(db: &mut Db<'_>, _: Args<'_>, out: &mut Reply) -> Result {
    let mut draws = 0;
    while let total @ 1.. = db.counts(db.number).0 {
        let mut rest = fastrand::usize(..total);
        let sizes = db.shards().map(|shard| shard.store.counts(db.number).0);
        let shard = sizes.map_while(|size| rest.checked_sub(size).map(|less| rest = less)).count();
        let found = Found { shard, slot: db.shard(shard).store.random(db.number) };
        let key = db.store(found).key(found.slot).to_vec();
        draws += usize::from(!db.may_reclaim());
        if db.locate(&key).is_some() {
            out.bulk(&key);
            return Ok(());
        }
        if draws == MAX_DRAWS {
            break;
        }
    }
    out.null();
    Ok(())
}
