//! `bit`: operations on 32-bit integers.

use super::{Outcome, number, number_or};
use crate::raw::{Item, Native, Stack};

pub const ALL: &[(&str, Native)] = &[
    ("tobit", |stack| apply(stack, 1, |it, _| it)),
    ("bnot", |stack| apply(stack, 1, |it, _| !it)),
    ("bswap", |stack| apply(stack, 1, |it, _| it.swap_bytes())),
    ("lshift", |stack| apply(stack, 2, |it, by| it.wrapping_shl(by as u32))),
    ("rshift", |stack| apply(stack, 2, |it, by| (it as u32).wrapping_shr(by as u32) as i32)),
    ("arshift", |stack| apply(stack, 2, |it, by| it.wrapping_shr(by as u32))),
    ("rol", |stack| apply(stack, 2, |it, by| it.rotate_left(by as u32))),
    ("ror", |stack| apply(stack, 2, |it, by| it.rotate_right(by as u32))),
    ("band", |stack| fold(stack, stack.top(), |one, other| one & other)),
    ("bor", |stack| fold(stack, stack.top(), |one, other| one | other)),
    ("bxor", |stack| fold(stack, stack.top(), |one, other| one ^ other)),
    ("tohex", to_hex),
];

/// Rounds to the nearest integer and keeps its low bits.
fn bits(number: f64) -> i32 {
    (number + 6_755_399_441_055_744.0).to_bits() as i32
}

fn apply(
    stack: &mut Stack<'_>,
    arguments: usize,
    operation: fn(i32, i32) -> i32,
) -> Outcome<usize> {
    let result = operation(bits(number(stack, 1)?), bits(number(stack, arguments)?));
    stack.push(Item::Number(result.into()));
    Ok(1)
}

fn fold(stack: &mut Stack<'_>, arguments: usize, operation: fn(i32, i32) -> i32) -> Outcome<usize> {
    let first = bits(number(stack, 1)?);
    let result =
        (2..=arguments).try_fold(first, |sum, it| Ok(operation(sum, bits(number(stack, it)?))))?;
    stack.push(Item::Number(result.into()));
    Ok(1)
}

fn to_hex(stack: &mut Stack<'_>) -> Outcome<usize> {
    let (number, width) = (bits(number(stack, 1)?), bits(number_or(stack, 2, 8.0)?));
    let text = if width < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    stack.push(Item::Text(&text.as_bytes()[8 - width.unsigned_abs().min(8) as usize..]));
    Ok(1)
}
