//! Reading back a reply of our own, for a script.

use crate::number;

/// One element. The parts of an aggregate follow it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame<'a> {
    Status(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    Double(f64),
    Bulk(&'a [u8]),
    Verbatim(&'a [u8]),
    Null,
    Array(usize),
    Set(usize),
    Map(usize),
}

impl<'a> Frame<'a> {
    /// Takes the first element off `input`.
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let end = input.iter().position(|&byte| byte == b'\r')?;
        let (&kind, line) = input.split_off(..end + 2)?[..end].split_first()?;
        let len = || usize::try_from(number::integer(line)?).ok();
        let mut body = |len: usize| Some(&input.split_off(..len + 2)?[..len]);
        Some(match kind {
            b'+' => Self::Status(line),
            b'-' => Self::Error(line),
            b':' => Self::Integer(number::integer(line)?),
            b',' => Self::Double(number::float(line)?),
            b'$' => len().and_then(body).map_or(Self::Null, Self::Bulk),
            b'=' => Self::Verbatim(body(len()?)?),
            b'*' => len().map_or(Self::Null, Self::Array),
            b'~' => Self::Set(len()?),
            b'%' => Self::Map(len()?),
            _ => Self::Null,
        })
    }
}
