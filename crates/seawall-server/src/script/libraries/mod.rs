//! The libraries that Redis gives its scripts.

mod bit;
mod json;
mod msgpack;
mod packing;

use std::borrow::Cow;

use super::convert::MAX_ITEMS;
use super::interpreter::SOURCE;
use crate::number;
use crate::raw::{Item, Native, Raised, Stack};

pub type Outcome<T> = Result<T, Raised>;

/// Pushes a table of functions.
pub fn push(stack: &mut Stack<'_>, natives: &[(&str, Native)]) {
    stack.push_table(0, natives.len());
    for &(name, native) in natives {
        stack.push(Item::Text(name.as_bytes()));
        stack.push_native(native);
        stack.set_field();
    }
}

/// Pushes a table of them all, by name.
pub fn push_all(stack: &mut Stack<'_>) {
    stack.push_table(0, 4);
    for (name, natives) in [
        ("bit", bit::ALL),
        ("cjson", json::ALL),
        ("cmsgpack", msgpack::ALL),
        ("struct", packing::ALL),
    ] {
        stack.push(Item::Text(name.as_bytes()));
        push(stack, natives);
        stack.set_field();
    }
}

/// Raises an error that says where in the script it happened.
pub fn fail<T>(stack: &mut Stack<'_>, message: &str) -> Outcome<T> {
    let place =
        stack.line_in(SOURCE).map(|line| format!("user_script:{line}: ")).unwrap_or_default();
    stack.push(Item::Text((place + message).as_bytes()));
    Err(Raised)
}

/// An argument that is a string, or a number to be taken as one.
pub fn text<'a>(stack: &mut Stack<'a>, position: usize) -> Outcome<Cow<'a, [u8]>> {
    match stack.argument(position) {
        Item::Text(text) => Ok(text.into()),
        Item::Number(number) => Ok(number::float_text(number).to_vec().into()),
        _ => fail(stack, &format!("bad argument #{position} (string expected)")),
    }
}

/// An argument that is a number, or a string that spells one.
fn number(stack: &mut Stack<'_>, position: usize) -> Outcome<f64> {
    let number = match stack.argument(position) {
        Item::Number(number) => Some(number),
        Item::Text(text) => number::float(text.trim_ascii()),
        _ => None,
    };
    number.map_or_else(|| fail(stack, &format!("bad argument #{position} (number expected)")), Ok)
}

fn number_or(stack: &mut Stack<'_>, position: usize, default: f64) -> Outcome<f64> {
    if stack.argument(position) == Item::Nil { Ok(default) } else { number(stack, position) }
}

/// Comes before each value that is read or made. `built` is how many bytes have been made outside
/// Lua's own heap: a table can hold another many times.
#[inline]
fn check_room(stack: &mut Stack<'_>, built: usize) -> Outcome<()> {
    if stack.has_room() && built <= stack.memory_limit() {
        Ok(())
    } else {
        fail(stack, "not enough memory")
    }
}

/// Pops a value into the table below it.
fn append(stack: &mut Stack<'_>, index: usize) -> Outcome<()> {
    if index > MAX_ITEMS {
        return fail(stack, "too many items");
    }
    stack.set_index(index);
    Ok(())
}

/// The number of a table's entries, and its highest index if its names are all indices.
fn shape(stack: &mut Stack<'_>, table: usize) -> Outcome<(usize, Option<usize>)> {
    let (mut count, mut highest) = (0, Some(0));
    stack.for_each(table, |stack, name| {
        let index =
            if let Item::Number(index @ 1.0..) = stack.get(name) { Some(index) } else { None };
        (count, highest) = (
            count + 1,
            highest.zip(index.filter(|it| it.fract() == 0.0)).map(|it| it.0.max(it.1 as usize)),
        );
        Ok(())
    })?;
    Ok((count, highest))
}
