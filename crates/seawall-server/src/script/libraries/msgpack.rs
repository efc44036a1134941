//! `cmsgpack`.

use rmp::{Marker, decode, encode};

use super::{Outcome, append, check_room, fail, number, number_or, shape, text};
use crate::raw::{Item, Native, Stack};

/// Deeper tables are packed as nil, which is how a table that holds itself ends.
const PACKED_DEPTH: usize = 16;
const UNPACKED_DEPTH: usize = 1000;

pub const ALL: &[(&str, Native)] = &[
    ("pack", pack_all),
    ("unpack", |stack| unpack_some(stack, f64::MAX, 0.0).map(|(count, _)| count)),
    ("unpack_one", |stack| {
        number_or(stack, 2, 0.0).and_then(|offset| unpack_from(stack, 1.0, offset))
    }),
    ("unpack_limit", |stack| {
        let (limit, offset) = (number(stack, 2)?, number_or(stack, 3, 0.0)?);
        unpack_from(stack, limit, offset)
    }),
];

fn pack_all(stack: &mut Stack<'_>) -> Outcome<usize> {
    if stack.top() == 0 {
        return fail(stack, "MessagePack pack needs input.");
    }
    let mut bytes = Vec::with_capacity(256);
    (1..=stack.top()).try_for_each(|position| pack(stack, position, 0, &mut bytes))?;
    stack.push(Item::Text(&bytes));
    Ok(1)
}

/// A vector takes any write, so those results are not looked at.
fn pack(stack: &mut Stack<'_>, position: usize, depth: usize, bytes: &mut Vec<u8>) -> Outcome<()> {
    check_room(stack, bytes.len())?;
    match stack.get(position) {
        Item::Boolean(truth) => _ = encode::write_bool(bytes, truth),
        Item::Number(number) if number as i64 as f64 == number => {
            _ = encode::write_sint(bytes, number as i64)
        }
        Item::Number(number) if f64::from(number as f32) == number => {
            _ = encode::write_f32(bytes, number as f32)
        }
        Item::Number(number) => _ = encode::write_f64(bytes, number),
        Item::Text(text) => {
            _ = encode::write_str_len(bytes, text.len() as u32);
            bytes.extend_from_slice(text);
        }
        Item::Table if depth < PACKED_DEPTH => match shape(stack, position)? {
            (count, Some(highest)) if highest == count => {
                _ = encode::write_array_len(bytes, count as u32);
                for index in 1..=count {
                    stack.push_index(position, index);
                    pack(stack, stack.top(), depth + 1, bytes)?;
                    stack.pop(1);
                }
            }
            (count, _) => {
                _ = encode::write_map_len(bytes, count as u32);
                stack.for_each(position, |stack, name| {
                    (name..=name + 1).try_for_each(|it| pack(stack, it, depth + 1, bytes))
                })?;
            }
        },
        _ => _ = encode::write_nil(bytes),
    }
    Ok(())
}

/// Returns the offset after the values, or -1 at the end, and then the values.
fn unpack_from(stack: &mut Stack<'_>, limit: f64, offset: f64) -> Outcome<usize> {
    let (count, next) = unpack_some(stack, limit, offset)?;
    let first = stack.top() + 1 - count;
    stack.push(Item::Number(next.map_or(-1.0, |next| next as f64)));
    (first..first + count)
        .try_for_each(|position| check_room(stack, 0).map(|()| stack.push_copy(position)))?;
    Ok(count + 1)
}

/// Pushes up to `limit` values. Returns how many, and the offset of the next if there is one.
fn unpack_some(stack: &mut Stack<'_>, limit: f64, offset: f64) -> Outcome<(usize, Option<usize>)> {
    let (bytes, mut count) = (text(stack, 1)?, 0);
    let Some(mut rest) = bytes.get(offset as usize..).filter(|_| offset >= 0.0) else {
        return fail(stack, "Start offset is not within the input.");
    };
    while !rest.is_empty() && count < limit as usize {
        unpack(stack, &mut rest, 0)?;
        count += 1;
    }
    Ok((count, (!rest.is_empty()).then(|| bytes.len() - rest.len())))
}

fn unpack(stack: &mut Stack<'_>, rest: &mut &[u8], depth: usize) -> Outcome<()> {
    use Marker::*;
    check_room(stack, 0)?;
    let missing = |stack: &mut Stack<'_>| fail(stack, "Missing bytes in input.");
    let Some(marker) = rest.first().map(|&byte| Marker::from_u8(byte)) else {
        return missing(stack);
    };
    let item = match marker {
        Null => decode::read_nil(rest).ok().map(|()| Item::Nil),
        True | False => decode::read_bool(rest).ok().map(Item::Boolean),
        F32 => decode::read_f32(rest).ok().map(|number| Item::Number(number.into())),
        F64 => decode::read_f64(rest).ok().map(Item::Number),
        FixPos(_) | FixNeg(_) | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => {
            decode::read_int::<i128, _>(rest).ok().map(|number| Item::Number(number as f64))
        }
        FixStr(_) | Str8 | Str16 | Str32 => decode::read_str_len(rest)
            .ok()
            .and_then(|len| rest.split_off(..len as usize))
            .map(Item::Text),
        _ if depth == UNPACKED_DEPTH => fail(stack, "Too many nested data structures in input.")?,
        FixArray(_) | Array16 | Array32 => {
            let Ok(len) = decode::read_array_len(rest) else { return missing(stack) };
            stack.push_table(0, 0);
            return (1..=len as usize).try_for_each(|index| {
                unpack(stack, rest, depth + 1).and_then(|()| append(stack, index))
            });
        }
        FixMap(_) | Map16 | Map32 => {
            let Ok(len) = decode::read_map_len(rest) else { return missing(stack) };
            stack.push_table(0, 0);
            return (0..len).try_for_each(|_| {
                (0..2).try_for_each(|_| unpack(stack, rest, depth + 1))?;
                if stack.set_field() { Ok(()) } else { fail(stack, "table index is nil or NaN") }
            });
        }
        _ => fail(stack, "Bad data format in input.")?,
    };
    let Some(item) = item else { return missing(stack) };
    stack.push(item);
    Ok(())
}
