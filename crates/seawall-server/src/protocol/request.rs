//! Cutting a client's bytes into commands, without copying them and without trusting a length.

use super::split_words;
use crate::number;

/// The longest inline command, and the longest wait for the end of a length.
const MAX_LINE: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub arguments: usize,
    pub bulk_bytes: usize,
}

impl Limits {
    pub const MAX_ARGUMENTS: usize = 1 << 24;
    /// Enough for `HELLO` and `AUTH`.
    pub const BEFORE_AUTH: Self = Self { arguments: 10, bulk_bytes: 16 << 10 };

    pub fn new(bulk_bytes: usize) -> Self {
        Self { arguments: Self::MAX_ARGUMENTS, bulk_bytes }
    }

    fn are_tight(self) -> bool {
        self.arguments < Self::MAX_ARGUMENTS
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("invalid multibulk length")]
    Count,
    #[error("invalid bulk length")]
    Length,
    #[error("unauthenticated multibulk length")]
    CountBeforeAuth,
    #[error("unauthenticated bulk length")]
    LengthBeforeAuth,
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("a bulk string does not end where its length says")]
    Unterminated,
    #[error("too big {0}")]
    LongLine(&'static str),
    #[error("unbalanced quotes in request")]
    Quotes,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// A command of this many bytes, whose arguments were added. It may have none.
    Command(usize),
    /// A line of this many bytes, and its words.
    Inline(usize, Vec<Vec<u8>>),
    Incomplete,
}

/// Remembers how much of an incomplete command is sound, so that one that comes in many pieces is
/// not read from its start each time.
#[derive(Debug, Default)]
pub struct Parser {
    /// The offset of the first argument that was incomplete, and how many were left.
    progress: Option<(usize, usize)>,
    /// The length that the command claims to have at least.
    pub wanted: usize,
}

impl Parser {
    /// Reads the command that `input` starts with. After [`Parsed::Incomplete`], the next call must
    /// be for the same command.
    #[inline(always)]
    pub fn parse<'a>(
        &mut self,
        input: &'a [u8],
        limits: Limits,
        args: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, Malformed> {
        if input.first() != Some(&b'*') {
            return inline(input);
        }
        if let Some((offset, left)) = self.progress {
            self.progress = None;
            if self.bulks(input, offset, left, limits, |_| {})?.is_none() {
                return Ok(Parsed::Incomplete);
            }
        }
        let Some((count, offset)) = length(input, 1, "mbulk count string")? else {
            return Ok(Parsed::Incomplete);
        };
        let count = match count.ok_or(Malformed::Count)?.max(0) as usize {
            count if count <= limits.arguments => count,
            ..=Limits::MAX_ARGUMENTS if limits.are_tight() => {
                return Err(Malformed::CountBeforeAuth);
            }
            _ => return Err(Malformed::Count),
        };
        let before = args.len();
        let end = self.bulks(input, offset, count, limits, |arg| args.push(arg));
        if !matches!(end, Ok(Some(_))) {
            args.truncate(before);
        }
        Ok(end?.map_or(Parsed::Incomplete, Parsed::Command))
    }

    /// Returns the offset after the last, if all are there.
    #[inline(always)]
    fn bulks<'a>(
        &mut self,
        input: &'a [u8],
        mut offset: usize,
        count: usize,
        limits: Limits,
        mut visit: impl FnMut(&'a [u8]),
    ) -> Result<Option<usize>, Malformed> {
        for done in 0..count {
            let header = match input.get(offset) {
                Some(b'$') => length(input, offset + 1, "bulk count string")?,
                Some(&other) => return Err(Malformed::NotBulk(other)),
                None => None,
            };
            let (start, end) = match header {
                Some((Some(len @ 0..), start)) if len as usize <= limits.bulk_bytes => {
                    (start, start + len as usize)
                }
                Some((Some(0..), _)) if limits.are_tight() => {
                    return Err(Malformed::LengthBeforeAuth);
                }
                Some(_) => return Err(Malformed::Length),
                None => (input.len(), input.len()),
            };
            match input.get(start..end + 2) {
                Some([bulk @ .., b'\r', b'\n']) => visit(bulk),
                Some(_) => return Err(Malformed::Unterminated),
                None => {
                    (self.progress, self.wanted) = (Some((offset, count - done)), end + 2);
                    return Ok(None);
                }
            }
            offset = end + 2;
        }
        Ok(Some(offset))
    }
}

/// The number on the line that starts at `offset`, if it is one, and the offset after that line.
#[inline(always)]
fn length(
    input: &[u8],
    offset: usize,
    what: &'static str,
) -> Result<Option<(Option<i64>, usize)>, Malformed> {
    let digit = |byte: u8| i64::from(byte - b'0');
    match input[offset..] {
        [ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((Some(digit(ones)), offset + 3))),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((Some(digit(tens) * 10 + digit(ones)), offset + 4)))
        }
        _ => Ok(line(&input[offset..], what)?.map(|line| {
            (line.strip_suffix(b"\r").and_then(number::integer), offset + line.len() + 1)
        })),
    }
}

#[inline(never)]
fn inline(input: &[u8]) -> Result<Parsed, Malformed> {
    let Some(line) = line(input, "inline request")? else { return Ok(Parsed::Incomplete) };
    Ok(Parsed::Inline(line.len() + 1, split_words(line).ok_or(Malformed::Quotes)?))
}

fn line<'a>(input: &'a [u8], what: &'static str) -> Result<Option<&'a [u8]>, Malformed> {
    match memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE + 1)]) {
        None if input.len() > MAX_LINE => Err(Malformed::LongLine(what)),
        end => Ok(end.map(|end| &input[..end])),
    }
}
