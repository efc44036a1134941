//! Commands for keys of any type.

use super::databases::database;
use super::prelude::*;
use super::sort;
use crate::error::NO_SUCH_KEY;
use crate::keyspace::Found;
use crate::number;
use crate::value::{Content, Hash, List, New, Set, Sorted, Value};

const SAME_OBJECT: Error = Error::fixed("ERR source and destination objects are the same");
const COLLECTIONS: &[&str] = &["set", "sortedset", "list", "dangerous"];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    write("copy", -3, "source destination [DB database] [REPLACE]", copy).key(Read).and_keys(Keys::One(2), Write),
    change("del", -2, "key [key ...]", delete).is(Flags::QUICK).all_keys(Write),
    read("exists", -2, "key [key ...]", |db, args, out| count(db, args, Db::inspect, out)).fast().all_keys(Any),
    change("move", 3, "key database", move_key).fast().key(Both),
    about(read("object|encoding", 3, "key", |db, args, out| object(db, args, out, encoding))),
    about(read("object|freq", 3, "key", |db, args, out| object(db, args, out, frequency))),
    about(read("object|idletime", 3, "key", |db, args, out| object(db, args, out, idle_time))),
    about(read("object|refcount", 3, "key", |db, args, out| object(db, args, out, reference_count))),
    change("rename", 3, "key newkey", |db, args, out| rename(db, args, true).map(|_| out.ok())).key(Both).and_keys(Keys::One(2), Write),
    change("renamenx", 3, "key newkey", |db, args, out| rename(db, args, false).map(|it| out.count(it))).fast().key(Both).and_keys(Keys::One(2), Write),
    write("sort", -2, "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA] [STORE destination]", sort::sort)
        .run_by(sort::sort_if_allowed).is(Flags::GLOBAL).key(Read).and_keys(Keys::Stored, Write).under(COLLECTIONS),
    read("sort_ro", -2, "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA]", sort::sort)
        .run_by(sort::sort_if_allowed).is(Flags::GLOBAL).under(COLLECTIONS),
    read("touch", -2, "key [key ...]", |db, args, out| count(db, args, Db::read, out)).fast().all_keys(Any),
    read("type", 2, "key", kind).fast().key(Any),
    change("unlink", -2, "key [key ...]", delete).fast().all_keys(Write),
];

const fn about(command: Command) -> Command {
    command.keys_at(Keys::One(2), Any)
}

fn count<'n>(
    db: &mut Db<'n>,
    args: Args<'_>,
    find: fn(&mut Db<'n>, &[u8]) -> Option<Found>,
    out: &mut Reply,
) -> Result {
    let mut count = 0;
    db.for_each_key(args[1..].chunks(1), |db, key| count += find(db, key[0]).iter().len());
    out.count(count);
    Ok(())
}

fn delete(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    count(db, args, |db, key| db.locate(key).inspect(|&found| db.delete(key, found)), out)
}

fn kind(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    out.status(db.inspect(args[1]).map_or("none", |found| db.content(found).kind().name()));
    Ok(())
}

/// Returns whether the key was renamed.
fn rename(db: &mut Db<'_>, args: Args<'_>, replaces: bool) -> Result<bool> {
    let (source, old) = (db.find(args[1]).ok_or(NO_SUCH_KEY)?, db.find(args[2]));
    if old == Some(source) || (old.is_some() && !replaces) {
        return Ok(false);
    }
    let (lifetime, value) = (Lifetime::Until(db.deadline(source)), db.take(source));
    old.inspect(|&old| db.remove(old));
    db.put(args[2], None, New::Value(value), lifetime);
    db.changed(args[1], Classes::GENERIC, "rename_from");
    db.changed(args[2], Classes::GENERIC, "rename_to");
    Ok(true)
}

fn move_key(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let (key, target) = (args[1], database(args[2])?);
    if target == db.number {
        return Err(SAME_OBJECT);
    }
    let source = db.find(key).filter(|_| db.within(target, |db| db.find(key).is_none()));
    if let Some(source) = source {
        let (lifetime, value) = (Lifetime::Until(db.deadline(source)), db.take(source));
        db.within(target, |db| db.put(key, None, New::Value(value), lifetime));
        db.changed(key, Classes::GENERIC, "move_from");
        db.within(target, |db| db.changed(key, Classes::GENERIC, "move_to"));
    }
    out.count(source.is_some());
    Ok(())
}

fn copy(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let (mut target, mut replaces, mut options) = (db.number, false, args[3..].iter());
    while let Some(option) = options.next() {
        match &*option.keyword() {
            b"replace" => replaces = true,
            b"db" => target = database(options.next().ok_or(SYNTAX)?)?,
            _ => return Err(SYNTAX),
        }
    }
    if target == db.number && args[1] == args[2] {
        return Err(SAME_OBJECT);
    }
    let (source, old) = (db.read(args[1]), db.within(target, |db| db.find(args[2])));
    let source = source.filter(|_| replaces || old.is_none());
    if let Some(source) = source {
        let (lifetime, value) =
            (Lifetime::Until(db.deadline(source)), db.content(source).to_value());
        db.within(target, |db| {
            old.inspect(|&old| db.remove(old));
            db.put(args[2], None, New::Value(value), lifetime);
            db.changed(args[2], Classes::GENERIC, "copy_to");
        });
    }
    out.count(source.is_some());
    Ok(())
}

fn object(
    db: &mut Db<'_>,
    args: Args<'_>,
    out: &mut Reply,
    tell: fn(&Db<'_>, Found, &mut Reply) -> Result,
) -> Result {
    match db.inspect(args[2]) {
        Some(found) => tell(db, found, out)?,
        None => out.null(),
    }
    Ok(())
}

/// The name of the Redis encoding that is most like the value's own.
fn encoding(db: &Db<'_>, found: Found, out: &mut Reply) -> Result {
    out.text(match db.content(found) {
        Content::Text(text) if number::integer(text).is_some() => "int",
        Content::Text(text) if text.len() <= 44 => "embstr",
        Content::Text(_) | Content::Value(Value::Text(_)) => "raw",
        Content::Value(Value::Set(set @ Set::Small(_)))
            if set.names().all(|it| number::integer(it).is_some()) =>
        {
            "intset"
        }
        Content::Value(Value::List(List::Large(_))) => "quicklist",
        Content::Value(Value::Set(Set::Large(_)) | Value::Hash(Hash::Large(_))) => "hashtable",
        Content::Value(Value::Sorted(Sorted::Large(_))) => "skiplist",
        Content::Value(_) => "listpack",
    });
    Ok(())
}

fn frequency(db: &Db<'_>, found: Found, out: &mut Reply) -> Result {
    let Some(count) = db.store(found).hit_count(found.slot) else {
        fail!(
            "ERR An LFU maxmemory policy is not selected for this key, access frequency not tracked."
        );
    };
    out.count(count);
    Ok(())
}

fn idle_time(db: &Db<'_>, found: Found, out: &mut Reply) -> Result {
    let Some(seconds) = db.store(found).idle_seconds(found.slot, db.now) else {
        fail!("ERR An LFU maxmemory policy is selected for this key, idle time not tracked.");
    };
    out.count(seconds);
    Ok(())
}

/// No two keys are seen to share a value.
fn reference_count(_: &Db<'_>, _: Found, out: &mut Reply) -> Result {
    out.integer(1);
    Ok(())
}
