//! Strings.

mod lcs;
mod set;

use self::set::{delete_if, get_ex, set, set_many, set_with_ttl};
use super::expiry::Unit;
use super::prelude::*;
use super::text_range;
use crate::commands::spec::Access::WriteUnlessGet;
use crate::error::{NOT_FLOAT, OVERFLOW, WRONG_TYPE};
use crate::keyspace::Found;
use crate::number::{self, Extended};
use crate::value::New;

const PAIRS: Keys = Keys::Rest { first: 1, spare: 0, step: 2 };

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    write("append", 3, "key value", append).fast(),
    write("decr", 2, "key", |db, args, out| add(db, args[1], -1, out)).fast().key(Both),
    write("decrby", 3, "key decrement", decr_by).fast().key(Both),
    change("delex", -2, "key [IFEQ value|IFNE value]", delete_if).fast().key(Both),
    read("get", 2, "key", get).fast(),
    change("getdel", 2, "key", get_del).fast().key(Both),
    change("getex", -2, "key [EX seconds|PX milliseconds|EXAT time|PXAT time|PERSIST]", get_ex).fast().key(Both),
    read("getrange", 4, "key start end", get_range),
    write("getset", 3, "key value", |db, args, out| set(db, &[args[0], args[1], args[2], b"get"], out)).fast().key(Both),
    write("incr", 2, "key", |db, args, out| add(db, args[1], 1, out)).fast().key(Both),
    write("incrby", 3, "key increment", |db, args, out| add(db, args[1], args[2].integer()?, out)).fast().key(Both),
    write("incrbyfloat", 3, "key increment", incr_by_float).fast().key(Both),
    read("lcs", -3, "key1 key2 [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]", lcs::lcs).and_keys(Keys::One(2), Read),
    read("mget", -2, "key [key ...]", mget).fast().all_keys(Read),
    write("mset", -3, "key value [key value ...]", mset).keys_at(PAIRS, Write),
    write("msetex", -4, "numkeys key value [key value ...] [NX|XX] [EX seconds|PX milliseconds|EXAT time|PXAT time|KEEPTTL]", set_many).keys_at(Keys::CountedPairs(1), Write),
    write("msetnx", -3, "key value [key value ...]", mset_nx).keys_at(PAIRS, Write),
    write("psetex", 4, "key milliseconds value", |db, args, out| set_with_ttl(db, args, Unit::PX, out)).is(Flags::QUICK),
    write("set", -3, "key value [NX|XX|IFEQ value|IFNE value] [GET] [EX seconds|PX milliseconds|EXAT time|PXAT time|KEEPTTL]", set).is(Flags::QUICK).key(WriteUnlessGet),
    write("setex", 4, "key seconds value", |db, args, out| set_with_ttl(db, args, Unit::EX, out)).is(Flags::QUICK),
    write("setnx", 3, "key value", mset_nx).fast(),
    write("setrange", 4, "key offset value", set_range),
    read("strlen", 2, "key", strlen).fast().key(Any),
    read("substr", 4, "key start end", get_range),
];

#[inline(always)]
fn reply_text(db: &Db<'_>, found: Option<Found>, out: &mut Reply) -> Result {
    match found {
        None => out.null(),
        Some(found) if out.content(db.content(found)) => {}
        Some(_) => return Err(WRONG_TYPE),
    }
    Ok(())
}

fn get(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let found = db.read(args[1]);
    reply_text(db, found, out)
}

fn get_del(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let found = db.read(args[1]);
    reply_text(db, found, out)?;
    found.into_iter().for_each(|found| db.delete(args[1], found));
    Ok(())
}

fn mget(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    out.array(args.len() - 1);
    db.for_each_key(args[1..].chunks(1), |db, key| {
        if !db.read(key[0]).is_some_and(|found| out.content(db.content(found))) {
            out.null();
        }
    });
    Ok(())
}

fn put_pairs(db: &mut Db<'_>, args: Args<'_>) {
    db.for_each_key(args[1..].chunks(2), |db, pair| {
        let old = db.find(pair[0]);
        db.put(pair[0], old, New::Text(pair[1]), Lifetime::FOREVER);
        db.changed(pair[0], Classes::TEXT, "set");
    });
}

fn mset(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    if args.len().is_multiple_of(2) {
        return Err(Error::arity("mset"));
    }
    put_pairs(db, args);
    out.ok();
    Ok(())
}

fn mset_nx(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    if args.len().is_multiple_of(2) {
        return Err(Error::arity("msetnx"));
    }
    let are_new = args[1..].iter().step_by(2).all(|key| db.find(key).is_none());
    if are_new {
        put_pairs(db, args);
    }
    out.count(are_new);
    Ok(())
}

fn strlen(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    out.count(db.read_text(args[1])?.map_or(0, <[u8]>::len));
    Ok(())
}

fn get_range(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let (start, end) = (args[2].integer()?, args[3].integer()?);
    let text = db.read_text(args[1])?.unwrap_or_default();
    out.bulk(&text[text_range(start, end, text.len())]);
    Ok(())
}

/// Writes `part` at `offset`, or at the end.
fn write_at(
    db: &mut Db<'_>,
    key: &[u8],
    offset: Option<usize>,
    part: &[u8],
    event: &str,
) -> Result<usize> {
    let found = db.find(key);
    let old_len = db.text(found)?.map_or(0, <[u8]>::len);
    if offset.is_some() && part.is_empty() {
        return Ok(old_len);
    }
    let start = offset.unwrap_or(old_len);
    let end = start + part.len();
    if end > db.state.config.proto_max_bulk_len {
        fail!("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
    }
    db.edit_text(key, found, end, |text| text[start..end].copy_from_slice(part));
    db.changed(key, Classes::TEXT, event);
    Ok(end.max(old_len))
}

fn append(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    out.count(write_at(db, args[1], None, args[2], "append")?);
    Ok(())
}

fn set_range(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let Ok(offset) = usize::try_from(args[2].integer()?) else {
        fail!("ERR offset is out of range")
    };
    out.count(write_at(db, args[1], Some(offset), args[3], "setrange")?);
    Ok(())
}

fn add(db: &mut Db<'_>, key: &[u8], increment: i64, out: &mut Reply) -> Result {
    let found = db.find(key);
    let sum =
        db.text(found)?.map_or(Ok(0), Word::integer)?.checked_add(increment).ok_or(OVERFLOW)?;
    db.put(key, found, New::Text(&number::integer_text(sum)), Lifetime::Keep);
    db.changed(key, Classes::TEXT, "incrby");
    out.integer(sum);
    Ok(())
}

fn decr_by(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let increment =
        args[2].integer()?.checked_neg().ok_or(Error::fixed("ERR decrement would overflow"))?;
    add(db, args[1], increment, out)
}

fn incr_by_float(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let found = db.find(args[1]);
    let old = Extended::parse(db.text(found)?.unwrap_or(b"0")).ok_or(NOT_FLOAT)?;
    let sum = old.sum_text(Extended::parse(args[2]).ok_or(NOT_FLOAT)?)?;
    db.put(args[1], found, New::Text(&sum), Lifetime::Keep);
    db.changed(args[1], Classes::TEXT, "incrbyfloat");
    db.replicate_as(&[b"SET", args[1], &sum, b"KEEPTTL"]);
    out.bulk(&sum);
    Ok(())
}
