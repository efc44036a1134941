//! `SET` and its family, and `GETEX`, which shares their options.

use super::reply_text;
use crate::commands::data::expiry::{Unit, expire_at, persist_key};
use crate::commands::data::prelude::*;
use crate::keyspace::Found;
use crate::number;
use crate::store::Millis;
use crate::value::New;

#[derive(Clone, Copy, Default)]
struct Options<'a> {
    /// Whether the key must exist, or must not.
    must_exist: Option<bool>,
    /// What the key must hold, or must not.
    must_equal: Option<(bool, &'a [u8])>,
    replies_old: bool,
    /// `KEEPTTL` for `SET`, and `PERSIST` for `GETEX`.
    has_ttl_flag: bool,
    expiry: Option<(Unit, &'a [u8])>,
}

impl<'a> Options<'a> {
    #[inline(always)]
    fn parse(mut args: Args<'a>, is_set: bool) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = args.split_off_first() {
            let unit = match **word {
                [b'e' | b'E', b'x' | b'X'] => Some(Unit::EX),
                [b'p' | b'P', b'x' | b'X'] => Some(Unit::PX),
                _ if word.is("exat") => Some(Unit::EXAT),
                _ => word.is("pxat").then_some(Unit::PXAT),
            };
            let is_sound = if let Some(unit) = unit {
                let amount = args.split_off_first().ok_or(SYNTAX)?;
                options.expiry.replace((unit, amount)).is_none_or(|earlier| earlier.0 == unit)
            } else if is_set && (word.is("nx") || word.is("xx")) {
                options.must_exist.replace(word.is("xx")) != Some(word.is("nx"))
            } else if is_set && (word.is("ifeq") || word.is("ifne")) {
                let text = args.split_off_first().ok_or(SYNTAX)?;
                options.must_equal.replace((word.is("ifeq"), text)).is_none()
            } else if is_set && word.is("get") {
                options.replies_old = true;
                true
            } else {
                options.has_ttl_flag = true;
                word.is(if is_set { "keepttl" } else { "persist" })
            };
            if !is_sound
                || (options.must_exist.is_some() && options.must_equal.is_some())
                || (options.has_ttl_flag && options.expiry.is_some())
            {
                return Err(SYNTAX);
            }
        }
        Ok(options)
    }

    #[inline(always)]
    fn allow(&self, db: &Db<'_>, old: Option<Found>) -> Result<bool> {
        Ok(match self.must_equal {
            Some((must_equal, text)) => must_equal == (db.text(old)? == Some(text)),
            None => self.must_exist.is_none_or(|must_exist| must_exist == old.is_some()),
        })
    }

    #[inline(always)]
    fn lifetime(&self, deadline: Option<Millis>) -> Lifetime {
        if self.has_ttl_flag { Lifetime::Keep } else { Lifetime::Until(deadline) }
    }

    #[inline(always)]
    fn deadline(&self, now: Millis, command: &[u8]) -> Result<Option<Millis>> {
        let Some((unit, amount)) = self.expiry else { return Ok(None) };
        let amount = Some(amount.integer()?).filter(|&amount| amount > 0);
        unit.deadline(amount, now, command).map(Some)
    }
}

pub fn set(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let options = Options::parse(&args[3..], true)?;
    let deadline = options.deadline(db.now, args[0])?;
    let old = if options.replies_old { db.read(args[1]) } else { db.find(args[1]) };
    let is_allowed = options.allow(db, old)?;
    match (options.replies_old, is_allowed) {
        (true, _) => reply_text(db, old, out)?,
        (false, true) => out.ok(),
        (false, false) => out.null(),
    }
    if is_allowed {
        store(db, args[1], old, args[2], options.lifetime(deadline));
    }
    Ok(())
}

pub fn set_many(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let count = args[1].at_least(1, "invalid numkeys value")?;
    let Some((pairs, options)) = args[2..].split_at_checked(count.saturating_mul(2)) else {
        fail!("ERR wrong number of key-value pairs");
    };
    let options = Some(Options::parse(options, true)?)
        .filter(|it| !it.replies_old && it.must_equal.is_none())
        .ok_or(SYNTAX)?;
    let lifetime = options.lifetime(options.deadline(db.now, args[0])?);
    let is_allowed = options
        .must_exist
        .is_none_or(|must| pairs.iter().step_by(2).all(|key| db.find(key).is_some() == must));
    for pair in pairs.chunks(2).filter(|_| is_allowed) {
        let old = db.find(pair[0]);
        store(db, pair[0], old, pair[1], lifetime);
    }
    out.count(is_allowed);
    Ok(())
}

pub fn delete_if(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let options = Some(Options::parse(&args[2..], true)?)
        .filter(|it| args.len() == 2 + 2 * it.must_equal.iter().len());
    let found = db.locate(args[1]);
    let is_allowed = options.ok_or(SYNTAX)?.allow(db, found)?;
    if let Some(found) = found.filter(|_| is_allowed) {
        db.delete(args[1], found);
        db.replicate_as(&[b"DEL", args[1]]);
    }
    out.count(is_allowed && found.is_some());
    Ok(())
}

pub fn set_with_ttl(db: &mut Db<'_>, args: Args<'_>, unit: Unit, out: &mut Reply) -> Result {
    let deadline = Options { expiry: Some((unit, args[2])), ..Options::default() }
        .deadline(db.now, args[0])?;
    let old = db.find(args[1]);
    store(db, args[1], old, args[3], Lifetime::Until(deadline));
    out.ok();
    Ok(())
}

#[inline(always)]
fn store(db: &mut Db<'_>, key: &[u8], old: Option<Found>, text: &[u8], lifetime: Lifetime) {
    if let Lifetime::Until(Some(deadline)) = lifetime
        && db.has_passed(deadline)
    {
        return old.into_iter().for_each(|old| expire_at(db, key, old, deadline));
    }
    db.put(key, old, New::Text(text), lifetime);
    db.changed(key, Classes::TEXT, "set");
    if let Lifetime::Until(Some(_)) = lifetime {
        db.notify(Classes::GENERIC, "expire", key);
    }
    match lifetime {
        _ if !db.is_feeding() => {}
        Lifetime::Keep => db.replicate_as(&[b"SET", key, text, b"KEEPTTL"]),
        Lifetime::Until(None) => db.replicate_as(&[b"SET", key, text]),
        Lifetime::Until(Some(it)) => {
            db.replicate_as(&[b"SET", key, text, b"PXAT", &number::integer_text(it)])
        }
    }
}

pub fn get_ex(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let options = Options::parse(&args[2..], false)?;
    let found = db.read(args[1]);
    let deadline =
        if db.text(found)?.is_some() { options.deadline(db.now, args[0])? } else { None };
    reply_text(db, found, out)?;
    match (found, deadline) {
        (Some(found), Some(deadline)) => expire_at(db, args[1], found, deadline),
        (Some(found), None) if options.has_ttl_flag => _ = persist_key(db, args[1], found),
        _ => {}
    }
    Ok(())
}
