//! One value in the snapshot format.

use super::expiry::Unit;
use super::prelude::*;
use crate::number;
use crate::rdb::{self, Fault};
use crate::value::{Content, New};

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    read("dump", 2, "key", dump),
    write("restore", -4, "key milliseconds payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]", restore).under(&["dangerous"]),
];

fn dump(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    out.optional(db.read(args[1]).map(|found| rdb::write::dump(db.content(found))).as_deref());
    Ok(())
}

fn restore(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let (key, mut replaces, mut unit, mut options) = (args[1], false, Unit::PX, args[4..].iter());
    while let Some(option) = options.next() {
        // A key's record of use starts afresh, so the last two are only checked.
        match &*option.keyword() {
            b"replace" => replaces = true,
            b"absttl" => unit = Unit::PXAT,
            b"idletime" if options.next().ok_or(SYNTAX)?.integer()? < 0 => {
                fail!("ERR Invalid IDLETIME value, must be >= 0")
            }
            b"freq" if !(0..256).contains(&options.next().ok_or(SYNTAX)?.integer()?) => {
                fail!("ERR Invalid FREQ value, must be >= 0 and <= 255");
            }
            b"idletime" | b"freq" => {}
            _ => return Err(SYNTAX),
        }
    }
    let old = db.find(key);
    if old.is_some() && !replaces {
        fail!("BUSYKEY Target key name already exists.");
    }
    let deadline = match args[2].integer()? {
        ..0 => fail!("ERR Invalid TTL value, must be >= 0"),
        0 => None,
        amount => Some(unit.deadline(Some(amount), db.now, args[0])?),
    };
    let value = match rdb::restore(args[3]) {
        Ok(value) => value,
        Err(Fault::Checksum) => fail!("ERR DUMP payload version or checksum are wrong"),
        Err(fault @ Fault::Unsupported(_)) => fail!("ERR Bad data format: {fault}"),
        Err(_) => fail!("ERR Bad data format"),
    };
    out.ok();
    if deadline.is_some_and(|deadline| db.has_passed(deadline)) {
        if let Some(old) = old {
            db.delete(key, old);
            db.replicate_as(&[b"DEL", key]);
        }
        return Ok(());
    }
    if db.is_feeding() {
        // Written again, since a replica may not know the payload's version.
        let (deadline, payload) =
            (number::integer_text(deadline.unwrap_or(0)), rdb::write::dump(Content::Value(&value)));
        db.replicate_as(&[b"RESTORE", key, &deadline, &payload, b"REPLACE", b"ABSTTL"]);
    }
    db.put(key, old, New::Value(value), Lifetime::Until(deadline));
    db.changed(key, Classes::GENERIC, "restore");
    Ok(())
}
