//! `struct`: values to and from the bytes of C structures.

use super::{Outcome, check_room, fail, number_or, text};
use crate::raw::{Item, Native, Stack};

pub const ALL: &[(&str, Native)] = &[("pack", pack), ("unpack", unpack), ("size", size)];

const MAX_INTEGER_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of zero it is the whole string, or as long as the number before it says.
    Chars,
    ZeroTerminated,
}

struct Field {
    kind: Kind,
    size: usize,
    alignment: usize,
    is_big_endian: bool,
}

impl Field {
    /// Turns bytes in its order to little-endian, or back.
    fn order(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

/// The format is the first argument.
fn parse(stack: &mut Stack<'_>) -> Outcome<Vec<Field>> {
    let (format, mut items) = (text(stack, 1)?, Vec::new());
    let (mut rest, mut is_big_endian, mut most_alignment) =
        (&format[..], cfg!(target_endian = "big"), 1);
    while let Some(&letter) = rest.split_off_first() {
        check_room(stack, size_of_val(&items[..]))?;
        let digits = if b"iIc!".contains(&letter) {
            rest.iter().take_while(|it| it.is_ascii_digit()).count()
        } else {
            0
        };
        let number = rest
            .split_off(..digits)
            .filter(|it| !it.is_empty())
            .map(|it| String::from_utf8_lossy(it).parse::<u32>());
        let number = number
            .transpose()
            .or_else(|_| fail(stack, "integral size overflow"))?
            .map(|number| number as usize);
        let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
        let (kind, size) = match letter {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' if matches!(number, None | Some(1..=MAX_INTEGER_BYTES)) => {
                (integer, number.unwrap_or(4))
            }
            b'f' => (Kind::Float, 4),
            b'd' => (Kind::Float, 8),
            b'x' => (Kind::Padding, 1),
            b'c' => (Kind::Chars, number.unwrap_or(1)),
            b's' => (Kind::ZeroTerminated, 0),
            _ => {
                match letter {
                    b' ' => {}
                    b'<' | b'>' => is_big_endian = letter == b'>',
                    b'!' if number.is_none_or(usize::is_power_of_two) => {
                        most_alignment = number.unwrap_or(8)
                    }
                    _ => {
                        return fail(
                            stack,
                            &format!("invalid format option '{}'", char::from(letter)),
                        );
                    }
                }
                continue;
            }
        };
        let alignment = if kind == Kind::Chars { 1 } else { size.clamp(1, most_alignment) };
        items.push(Field { kind, size, alignment, is_big_endian });
    }
    Ok(items)
}

fn size(stack: &mut Stack<'_>) -> Outcome<usize> {
    let end = parse(stack)?.iter().try_fold(0usize, |end, item| match item.size {
        0 => fail(stack, "options 'c0' and 's' have no fixed size"),
        size => Ok(end.next_multiple_of(item.alignment) + size),
    })?;
    stack.push(Item::Number(end as f64));
    Ok(1)
}

fn pack(stack: &mut Stack<'_>) -> Outcome<usize> {
    let (mut bytes, mut position) = (Vec::new(), 1);
    for item in parse(stack)? {
        check_room(stack, bytes.len())?;
        bytes.resize(bytes.len().next_multiple_of(item.alignment), 0);
        let start = bytes.len();
        position += usize::from(item.kind != Kind::Padding);
        match item.kind {
            Kind::Padding => bytes.push(0),
            Kind::Float if item.size == 4 => {
                bytes.extend((super::number(stack, position)? as f32).to_le_bytes())
            }
            Kind::Float => bytes.extend(super::number(stack, position)?.to_le_bytes()),
            Kind::Signed | Kind::Unsigned => {
                bytes.extend((super::number(stack, position)? as i128 as u64).to_le_bytes());
                bytes.resize(start + item.size, 0);
            }
            Kind::Chars | Kind::ZeroTerminated => {
                let text = text(stack, position)?;
                let Some(text) = text.get(..if item.size == 0 { text.len() } else { item.size })
                else {
                    return fail(stack, "string too short");
                };
                bytes.extend(text.iter().chain((item.kind == Kind::ZeroTerminated).then_some(&0)));
                continue;
            }
        }
        item.order(&mut bytes[start..]);
    }
    stack.push(Item::Text(&bytes));
    Ok(1)
}

/// Returns the values, and then the position after them.
fn unpack(stack: &mut Stack<'_>) -> Outcome<usize> {
    let (data, arguments) = (text(stack, 2)?, stack.top());
    let Some(mut offset) = (number_or(stack, 3, 1.0)? as u32 as usize).checked_sub(1) else {
        return fail(stack, "offset must be 1 or greater");
    };
    for item in parse(stack)? {
        check_room(stack, 0)?;
        offset = offset.next_multiple_of(item.alignment);
        let rest = data.get(offset..).unwrap_or_default();
        let size = match (item.kind, item.size, stack.get(stack.top())) {
            (Kind::ZeroTerminated, ..) => memchr::memchr(0, rest).map_or(usize::MAX, |end| end + 1),
            (Kind::Chars, 0, Item::Number(size)) if stack.top() > arguments => {
                stack.pop(1);
                size as usize
            }
            (Kind::Chars, 0, _) => fail(stack, "format 'c0' needs a previous size")?,
            _ => item.size,
        };
        let Some(bytes) = rest.get(..size) else { return fail(stack, "data string too short") };
        offset += size;
        match item.kind {
            Kind::Padding => {}
            Kind::Chars => stack.push(Item::Text(bytes)),
            Kind::ZeroTerminated => stack.push(Item::Text(&bytes[..size - 1])),
            _ => stack.push(Item::Number(number(&item, bytes))),
        }
    }
    stack.push(Item::Number(offset as f64 + 1.0));
    Ok(stack.top() - arguments)
}

fn number(item: &Field, bytes: &[u8]) -> f64 {
    let mut little = [0; MAX_INTEGER_BYTES];
    little[..item.size].copy_from_slice(bytes);
    item.order(&mut little[..item.size]);
    let (bits, spare) = (u64::from_le_bytes(little.as_chunks().0[0]), 64 - 8 * item.size.min(8));
    match item.kind {
        Kind::Float if item.size == 4 => f32::from_bits(bits as u32).into(),
        Kind::Float => f64::from_bits(bits),
        Kind::Signed => ((bits << spare) as i64 >> spare) as f64,
        _ => bits as f64,
    }
}
