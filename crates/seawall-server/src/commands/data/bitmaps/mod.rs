//! Strings as arrays of bits. Bit zero is the top bit of the first byte.

mod field;

use std::ops::Range;

use super::prelude::*;
use super::{index_range, text_range};
use crate::commands::spec::Access::ReadUnlessSet;
use crate::number;
use crate::raw::with_wide_registers;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    read("bitcount", -2, "key [start end [BYTE|BIT]]", bit_count),
    write("bitfield", -2, "key [GET encoding offset|[OVERFLOW WRAP|SAT|FAIL] SET encoding offset value|INCRBY encoding offset increment ...]", field::bit_field).key(ReadUnlessSet),
    read("bitfield_ro", -2, "key [GET encoding offset ...]", field::bit_field).fast(),
    write("bitop", -4, "AND|OR|XOR|NOT destination key [key ...]", bit_op).keys_at(Keys::One(2), Write).and_keys(Keys::Rest { first: 3, spare: 0, step: 1 }, Read),
    read("bitpos", -3, "key bit [start [end [BYTE|BIT]]]", bit_pos),
    read("getbit", 3, "key offset", get_bit).fast(),
    write("setbit", 4, "key offset value", set_bit).is(Flags::QUICK).key(Both),
];

/// An offset in bits, given in units of `scale`.
fn offset(db: &Db<'_>, word: &[u8], scale: i64) -> Result<usize> {
    let offset = number::integer(word).and_then(|it| usize::try_from(it.checked_mul(scale)?).ok());
    let offset = offset.filter(|offset| offset / 8 < db.state.config.proto_max_bulk_len);
    offset.ok_or(Error::fixed("ERR bit offset is not an integer or out of range"))
}

fn bit(text: &[u8], offset: usize) -> bool {
    text.get(offset / 8).is_some_and(|byte| byte & 0x80 >> (offset % 8) != 0)
}

fn get_bit(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let offset = offset(db, args[2], 1)?;
    out.count(bit(db.read_text(args[1])?.unwrap_or_default(), offset));
    Ok(())
}

fn set_bit(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let offset = offset(db, args[2], 1)?;
    let (b"0" | b"1") = args[3] else { fail!("ERR bit is not an integer or out of range") };
    let found = db.find(args[1]);
    let text = db.text(found)?.unwrap_or_default();
    let old = bit(text, offset);
    let flip = u8::from(old != (args[3] == b"1")) << 7 >> (offset % 8);
    if flip != 0 || offset / 8 >= text.len() {
        db.edit_text(args[1], found, offset / 8 + 1, |text| text[offset / 8] ^= flip);
        db.changed(args[1], Classes::TEXT, "setbit");
    }
    out.count(old);
    Ok(())
}

/// How many bits an index stands for.
fn unit(word: Option<&&[u8]>) -> Result<usize> {
    match word.map(|word| word.keyword()).as_deref() {
        None | Some(b"byte") => Ok(8),
        Some(b"bit") => Ok(1),
        Some(_) => Err(SYNTAX),
    }
}

/// The bits before the first whole byte of a range, the whole bytes, and the bits after them.
fn split(bits: Range<usize>) -> (Range<usize>, Range<usize>, Range<usize>) {
    let (first, last) = (bits.start.div_ceil(8), bits.end / 8);
    if first > last {
        (bits, 0..0, 0..0)
    } else {
        (bits.start..first * 8, first..last, last * 8..bits.end)
    }
}

fn bit_count(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let (start, end, unit) = match args.len() {
        2 => (0, -1, 8),
        4 | 5 => (args[2].integer()?, args[3].integer()?, unit(args.get(4))?),
        _ => return Err(SYNTAX),
    };
    let text = db.read_text(args[1])?.unwrap_or_default();
    let range = text_range(start, end, text.len() * 8 / unit);
    let (head, bytes, tail) = split(range.start * unit..range.end * unit);
    let (words, rest) = text[bytes].as_chunks();
    let in_words = with_wide_registers(
        #[inline(always)]
        || words.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize).sum::<usize>(),
    );
    let in_rest: u32 = rest.iter().map(|byte| byte.count_ones()).sum();
    out.count(in_words + in_rest as usize + head.chain(tail).filter(|&it| bit(text, it)).count());
    Ok(())
}

fn bit_pos(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let wanted = match args[2].integer()? {
        bit @ (0 | 1) => bit == 1,
        _ => fail!("ERR The bit argument must be 1 or 0."),
    };
    if args.len() > 6 {
        return Err(SYNTAX);
    }
    let (start, unit) = (args.get(3).map_or(Ok(0), |it| it.integer())?, unit(args.get(5))?);
    let end = args.get(4).map(|it| it.integer()).transpose()?;
    let Some(text) = db.read_text(args[1])? else {
        out.integer(-i64::from(wanted));
        return Ok(());
    };
    let len = text.len() * 8 / unit;
    let range = index_range(start, end.unwrap_or(-1).max(-(len as i64)), len);
    let (head, bytes, tail) = split(range.start * unit..range.end * unit);
    let dull = [if wanted { 0 } else { u8::MAX }; 64];
    let skipped =
        text[bytes.clone()].as_chunks().0.iter().take_while(|&block| *block == dull).count() * 64;
    let byte = (bytes.start + skipped..bytes.end).find(|&index| text[index] != dull[0]);
    let mut candidates = head.chain(byte.map_or(0..0, |byte| byte * 8..byte * 8 + 8)).chain(tail);
    // With no end given, a string is followed by zeroes.
    let padding = (!wanted && end.is_none() && !range.is_empty()).then_some(text.len() * 8);
    out.integer(
        candidates.find(|&it| bit(text, it) == wanted).or(padding).map_or(-1, |it| it as i64),
    );
    Ok(())
}

fn bit_op(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let operation = args[1].keyword();
    match &*operation {
        b"not" if args.len() != 4 => {
            fail!("ERR BITOP NOT must be called with a single source key.")
        }
        b"and" | b"or" | b"xor" | b"not" => {}
        _ => return Err(SYNTAX),
    }
    let sources: Vec<_> = args[3..].iter().map(|key| db.read(key)).collect();
    let sources = sources.into_iter().map(|found| Ok(db.text(found)?.unwrap_or_default()));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = Vec::with_capacity(len);
    result.extend_from_slice(sources[0]);
    result.resize(len, 0);
    with_wide_registers(
        #[inline(always)]
        || {
            for source in &sources[1..] {
                let pairs = result.iter_mut().zip(*source);
                match &*operation {
                    b"or" => pairs.for_each(|(to, from)| *to |= from),
                    b"xor" => pairs.for_each(|(to, from)| *to ^= from),
                    _ => {
                        pairs.for_each(|(to, from)| *to &= from);
                        result[source.len()..].fill(0);
                    }
                }
            }
            if *operation == *b"not" {
                result.iter_mut().for_each(|byte| *byte = !*byte);
            }
        },
    );
    db.store_result(args[2], (len > 0).then(|| result.into()), Classes::TEXT, "set");
    out.count(len);
    Ok(())
}
