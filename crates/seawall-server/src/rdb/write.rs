//! Writing the format.

use std::io::{Result, Write};

use super::{VERSION, checksum, kind, opcode};
use crate::store::Millis;
use crate::value::{Content, Value};

pub fn header(out: &mut impl Write, notes: &[(&str, String)]) -> Result<()> {
    write!(out, "REDIS{VERSION:04}")?;
    notes.iter().try_for_each(|(name, value)| {
        out.write_all(&[opcode::AUX])?;
        string(out, name.as_bytes())?;
        string(out, value.as_bytes())
    })
}

pub fn select(out: &mut impl Write, database: usize) -> Result<()> {
    out.write_all(&[opcode::SELECT])?;
    length(out, database)
}

/// How many keys the selected database has, and how many of those have a deadline.
pub fn sizes(out: &mut impl Write, (keys, timed): (usize, usize)) -> Result<()> {
    out.write_all(&[opcode::SIZES])?;
    length(out, keys)?;
    length(out, timed)
}

/// The checksum of all that was written follows this.
pub fn end(out: &mut impl Write) -> Result<()> {
    out.write_all(&[opcode::END])
}

#[inline]
pub fn entry(
    out: &mut impl Write,
    key: &[u8],
    deadline: Option<Millis>,
    content: Content<'_>,
) -> Result<()> {
    if let Some(deadline) = deadline {
        out.write_all(&[opcode::DEADLINE])?;
        out.write_all(&deadline.to_le_bytes())?;
    }
    out.write_all(&[kind_of(content)])?;
    string(out, key)?;
    body(out, content)
}

/// What `DUMP` gives.
pub fn dump(content: Content<'_>) -> Vec<u8> {
    let (mut payload, mut checksum) = (vec![kind_of(content)], checksum());
    body(&mut payload, content).expect("a vector takes any write");
    payload.extend(VERSION.to_le_bytes());
    checksum.update(&payload);
    payload.extend(checksum.finalize().to_le_bytes());
    payload
}

#[inline]
fn kind_of(content: Content<'_>) -> u8 {
    [kind::STRING, kind::LIST, kind::SET, kind::HASH, kind::SORTED][content.kind() as usize]
}

#[inline]
fn body(out: &mut impl Write, content: Content<'_>) -> Result<()> {
    let value = match content {
        Content::Text(text) => return string(out, text),
        Content::Value(value) => value,
    };
    match value {
        Value::Text(text) => string(out, text),
        Value::List(list) => {
            length(out, list.len()).and_then(|()| list.iter().try_for_each(|it| string(out, it)))
        }
        Value::Set(set) => {
            length(out, set.len()).and_then(|()| set.names().try_for_each(|it| string(out, it)))
        }
        Value::Hash(hash) => {
            let mut outcome = length(out, hash.len());
            hash.for_each(|name, value| {
                if outcome.is_ok() {
                    outcome = string(out, name).and_then(|()| string(out, value));
                }
            });
            outcome
        }
        Value::Sorted(sorted) => {
            length(out, sorted.len())?;
            sorted.unordered().try_for_each(|(name, score)| {
                string(out, name).and_then(|()| out.write_all(&score.to_le_bytes()))
            })
        }
    }
}

#[inline(always)]
fn string(out: &mut impl Write, string: &[u8]) -> Result<()> {
    length(out, string.len())?;
    out.write_all(string)
}

#[inline(always)]
fn length(out: &mut impl Write, length: usize) -> Result<()> {
    match u32::try_from(length) {
        Ok(..0x40) => out.write_all(&[length as u8]),
        Ok(..0x4000) => out.write_all(&(0x4000 | length as u16).to_be_bytes()),
        Ok(length) => out.write_all(&[0x80]).and_then(|()| out.write_all(&length.to_be_bytes())),
        Err(_) => {
            out.write_all(&[0x81]).and_then(|()| out.write_all(&(length as u64).to_be_bytes()))
        }
    }
}
