//! Redis's three encodings of a small collection as one string.

use crate::number::integer_text;

const END: u8 = 0xFF;

/// Visits each element. Nothing if the string is malformed, or `visit` gives nothing.
pub type Decoder = fn(&[u8], &mut dyn FnMut(&[u8]) -> Option<()>) -> Option<()>;

/// Takes a little-endian, signed integer.
fn signed(rest: &mut &[u8], bytes: usize) -> Option<i64> {
    let mut wide = [0; 8];
    wide[8 - bytes..].copy_from_slice(rest.split_off(..bytes)?);
    Some(i64::from_le_bytes(wide) >> (64 - 8 * bytes))
}

fn unsigned(rest: &mut &[u8], bytes: usize) -> Option<usize> {
    signed(rest, bytes)
        .map(|number| number as usize & (usize::MAX >> (usize::BITS as usize - 8 * bytes)))
}

fn byte(rest: &mut &[u8]) -> Option<usize> {
    unsigned(rest, 1)
}

/// A count of elements that does not fit two bytes is not kept.
fn ends_well(rest: &[u8], count: usize, seen: usize) -> Option<()> {
    (rest == [END] && (count == seen || count == usize::from(u16::MAX))).then_some(())
}

pub fn integer_set(mut rest: &[u8], visit: &mut dyn FnMut(&[u8]) -> Option<()>) -> Option<()> {
    let (width @ (2 | 4 | 8), count) = (unsigned(&mut rest, 4)?, unsigned(&mut rest, 4)?) else {
        return None;
    };
    (0..count).try_for_each(|_| visit(&integer_text(signed(&mut rest, width)?)))?;
    rest.is_empty().then_some(())
}

pub fn listpack(whole: &[u8], visit: &mut dyn FnMut(&[u8]) -> Option<()>) -> Option<()> {
    let (rest, mut seen) = (&mut &*whole, 0);
    let count = (unsigned(rest, 4)? == whole.len()).then(|| unsigned(rest, 2))??;
    while *rest.first()? != END {
        let (before, first) = (rest.len(), byte(rest)?);
        let text_len = match first {
            0x80..0xC0 => Some(first & 0x3F),
            0xE0..0xF0 => Some((first & 0x0F) << 8 | byte(rest)?),
            0xF0 => Some(unsigned(rest, 4)?),
            _ => None,
        };
        match (text_len, first) {
            (Some(len), _) => visit(rest.split_off(..len)?),
            (_, ..0x80) => visit(&integer_text(first as i64)),
            (_, 0xC0..0xE0) => {
                visit(&integer_text((((first << 8 | byte(rest)?) as i16) << 3 >> 3).into()))
            }
            (_, 0xF1..=0xF4) => visit(&integer_text(signed(rest, [2, 3, 4, 8][first - 0xF1])?)),
            _ => None,
        }?;
        // Then the element's length, for reading backwards, in seven bits a byte.
        let steps = [128, 16_383, 2_097_151, 268_435_455]
            .iter()
            .filter(|&&step| before - rest.len() >= step)
            .count();
        rest.split_off(..=steps)?;
        seen += 1;
    }
    ends_well(rest, count, seen)
}

pub fn ziplist(whole: &[u8], visit: &mut dyn FnMut(&[u8]) -> Option<()>) -> Option<()> {
    let (rest, mut seen) = (&mut &*whole, 0);
    let (len, _tail, count) = (unsigned(rest, 4)?, unsigned(rest, 4)?, unsigned(rest, 2)?);
    while len == whole.len() && *rest.first()? != END {
        // First the length of the element before.
        if byte(rest)? == 0xFE {
            rest.split_off(..4)?;
        }
        let first = byte(rest)?;
        let text_len = match first {
            ..0x40 => Some(first),
            0x40..0x80 => Some((first & 0x3F) << 8 | byte(rest)?),
            0x80 => Some((unsigned(rest, 4)? as u32).swap_bytes() as usize),
            _ => None,
        };
        let width = [(0xFE, 1), (0xC0, 2), (0xF0, 3), (0xD0, 4), (0xE0, 8)]
            .into_iter()
            .find(|it| it.0 == first);
        match (text_len, width, first) {
            (Some(len), ..) => visit(rest.split_off(..len)?),
            (_, Some((_, bytes)), _) => visit(&integer_text(signed(rest, bytes)?)),
            (.., 0xF1..=0xFD) => visit(&integer_text(first as i64 - 0xF1)),
            _ => None,
        }?;
        seen += 1;
    }
    ends_well(rest, count, seen)
}
