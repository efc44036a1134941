//! Setting and reading deadlines.

use super::prelude::*;
use crate::keyspace::Found;
use crate::number;
use crate::store::Millis;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    change("expire", -3, "key seconds [NX|XX|GT|LT]", |db, args, out| expire(db, args, Unit::EX, out)).fast(),
    change("expireat", -3, "key time [NX|XX|GT|LT]", |db, args, out| expire(db, args, Unit::EXAT, out)).fast(),
    read("expiretime", 2, "key", |db, args, out| ttl(db, args, Unit::EXAT, out)).fast(),
    change("persist", 2, "key", persist).fast(),
    change("pexpire", -3, "key milliseconds [NX|XX|GT|LT]", |db, args, out| expire(db, args, Unit::PX, out)).fast(),
    change("pexpireat", -3, "key time [NX|XX|GT|LT]", |db, args, out| expire(db, args, Unit::PXAT, out)).fast(),
    read("pexpiretime", 2, "key", |db, args, out| ttl(db, args, Unit::PXAT, out)).fast(),
    read("pttl", 2, "key", |db, args, out| ttl(db, args, Unit::PX, out)).fast(),
    read("ttl", 2, "key", |db, args, out| ttl(db, args, Unit::EX, out)).fast(),
];

/// How a time is given, named after the options of `SET`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Unit {
    millis: i64,
    is_relative: bool,
}

impl Unit {
    pub const EX: Self = Self { millis: 1000, is_relative: true };
    pub const PX: Self = Self { millis: 1, is_relative: true };
    pub const EXAT: Self = Self { millis: 1000, is_relative: false };
    pub const PXAT: Self = Self { millis: 1, is_relative: false };

    /// Fails if there is no amount, or it overflows.
    #[inline(always)]
    pub fn deadline(self, amount: Option<i64>, now: Millis, command: &[u8]) -> Result<Millis> {
        match amount
            .and_then(|amount| amount.checked_mul(self.millis)?.checked_add(self.origin(now)))
        {
            Some(deadline) => Ok(deadline),
            None => fail!("ERR invalid expire time in '{}' command", command.text().to_lowercase()),
        }
    }

    fn origin(self, now: Millis) -> Millis {
        if self.is_relative { now } else { 0 }
    }
}

/// Gives a key a deadline, or deletes it if that has passed.
pub fn expire_at(db: &mut Db<'_>, key: &[u8], found: Found, deadline: Millis) {
    if db.has_passed(deadline) {
        db.delete(key, found);
        return db.replicate_as(&[b"DEL", key]);
    }
    db.set_deadline(found, Some(deadline));
    db.changed(key, Classes::GENERIC, "expire");
    db.replicate_as(&[b"PEXPIREAT", key, &number::integer_text(deadline)]);
}

/// Returns whether the key had a deadline.
pub fn persist_key(db: &mut Db<'_>, key: &[u8], found: Found) -> bool {
    let had_deadline = db.deadline(found).is_some();
    if had_deadline {
        db.set_deadline(found, None);
        db.changed(key, Classes::GENERIC, "persist");
        db.replicate_as(&[b"PERSIST", key]);
    }
    had_deadline
}

fn expire(db: &mut Db<'_>, args: Args<'_>, unit: Unit, out: &mut Reply) -> Result {
    let [mut nx, mut xx, mut gt, mut lt] = [false; 4];
    for option in &args[3..] {
        match &*option.keyword() {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"gt" => gt = true,
            b"lt" => lt = true,
            _ => fail!("ERR Unsupported option {}", option.quoted()),
        }
    }
    if nx && (xx || gt || lt) {
        fail!("ERR NX and XX, GT or LT options at the same time are not compatible");
    }
    if gt && lt {
        fail!("ERR GT and LT options at the same time are not compatible");
    }
    let new = unit.deadline(Some(args[2].integer()?), db.now, args[0])?;
    let found = db.find(args[1]).filter(|&found| match db.deadline(found) {
        None => !xx && !gt,
        Some(old) => !(nx || (gt && new <= old) || (lt && new >= old)),
    });
    out.count(found.inspect(|&found| expire_at(db, args[1], found, new)).is_some());
    Ok(())
}

fn persist(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    out.count(db.find(args[1]).is_some_and(|found| persist_key(db, args[1], found)));
    Ok(())
}

fn ttl(db: &mut Db<'_>, args: Args<'_>, unit: Unit, out: &mut Reply) -> Result {
    let rounded = |millis: i64| millis / unit.millis + i64::from(millis % unit.millis >= 500);
    out.integer(match db.inspect(args[1]) {
        Some(found) => db
            .deadline(found)
            .map_or(-1, |it| rounded(it.saturating_sub(unit.origin(db.now)).max(0))),
        None => -2,
    });
    Ok(())
}
