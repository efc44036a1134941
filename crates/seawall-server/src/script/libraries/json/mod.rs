//! `cjson`. Its strings are bytes and not always UTF-8, so no JSON library for Rust will do.

mod decode;

use std::io::Write;

use super::{Outcome, check_room, fail, shape};
use crate::raw::{Item, Native, Stack};

const MAX_DEPTH: usize = 1000;
/// The significant digits of a number.
const PRECISION: i32 = 14;
/// The bytes that have a short escape, and its letter.
const ESCAPES: [(u8, u8); 8] = [
    (b'"', b'"'),
    (b'\\', b'\\'),
    (b'/', b'/'),
    (8, b'b'),
    (12, b'f'),
    (b'\n', b'n'),
    (b'\r', b'r'),
    (b'\t', b't'),
];

pub const ALL: &[(&str, Native)] = &[("encode", document), ("decode", decode::document)];

fn document(stack: &mut Stack<'_>) -> Outcome<usize> {
    if stack.top() != 1 {
        return fail(stack, "bad argument #1 to 'encode' (expected 1 argument)");
    }
    let mut text = Vec::with_capacity(256);
    encode(stack, 1, 0, &mut text)?;
    stack.push(Item::Text(&text));
    Ok(1)
}

fn encode(stack: &mut Stack<'_>, position: usize, depth: usize, text: &mut Vec<u8>) -> Outcome<()> {
    check_room(stack, text.len())?;
    match stack.get(position) {
        Item::Nil | Item::Null => text.extend(b"null"),
        Item::Boolean(truth) => text.extend(if truth { "true" } else { "false" }.bytes()),
        Item::Number(number) if number.is_finite() => encode_number(number, text),
        Item::Number(_) => fail(stack, "Cannot serialise number: must not be NaN or Inf")?,
        Item::Text(string) => encode_string(string, text),
        Item::Table if depth == MAX_DEPTH => {
            fail(stack, &format!("Cannot serialise, excessive nesting ({})", depth + 1))?
        }
        Item::Table => encode_table(stack, position, depth + 1, text)?,
        Item::Other(name) => fail(stack, &format!("Cannot serialise {name}: type not supported"))?,
    }
    Ok(())
}

fn encode_table(
    stack: &mut Stack<'_>,
    table: usize,
    depth: usize,
    text: &mut Vec<u8>,
) -> Outcome<()> {
    if let (count, Some(highest @ 1..)) = shape(stack, table)? {
        if highest > 10.max(2 * count) {
            return fail(stack, "Cannot serialise table: excessively sparse array");
        }
        for index in 1..=highest {
            text.push(if index == 1 { b'[' } else { b',' });
            stack.push_index(table, index);
            encode(stack, stack.top(), depth, text)?;
            stack.pop(1);
        }
        text.push(b']');
        return Ok(());
    }
    text.push(b'{');
    stack.for_each(table, |stack, name| {
        match stack.get(name) {
            Item::Text(string) => encode_string(string, text),
            Item::Number(_) => {
                text.push(b'"');
                encode(stack, name, depth, text)?;
                text.push(b'"');
            }
            _ => fail(stack, "Cannot serialise table: table key must be a number or string")?,
        }
        text.push(b':');
        encode(stack, name + 1, depth, text).map(|()| text.push(b','))
    })?;
    text.pop_if(|last| *last == b',');
    text.push(b'}');
    Ok(())
}

/// As C's `%.14g`.
fn encode_number(number: f64, text: &mut Vec<u8>) {
    let shortest = crate::number::float_text(number);
    if shortest.len() <= PRECISION as usize
        && !shortest.contains(&b'e')
        && (number.abs() >= 1e-4 || number == 0.0)
    {
        return text.extend_from_slice(&shortest);
    }
    let scientific = format!("{number:.*e}", PRECISION as usize - 1);
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    _ = match exponent.parse().unwrap_or(0) {
        -4..PRECISION => write!(text, "{}", scientific.parse().unwrap_or(number)),
        exponent => {
            write!(text, "{}e{exponent:+03}", digits.trim_end_matches('0').trim_end_matches('.'))
        }
    };
}

fn encode_string(string: &[u8], text: &mut Vec<u8>) {
    text.push(b'"');
    for &byte in string {
        match byte {
            ..b' ' | b'"' | b'\\' | b'/' | 0x7F => {
                match ESCAPES.iter().find(|escape| escape.0 == byte) {
                    Some(&(_, letter)) => text.extend([b'\\', letter]),
                    None => _ = write!(text, "\\u{byte:04x}"),
                }
            }
            _ => text.push(byte),
        }
    }
    text.push(b'"');
}
