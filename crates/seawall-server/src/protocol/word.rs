//! Reading one argument.

use std::borrow::Cow;
use std::ops::Deref;

use crate::error::{Error, NOT_FLOAT, NOT_INTEGER, Result, fail};
use crate::number;

/// The most of an argument that an error repeats.
const QUOTED: usize = 128;

/// An argument in lower case, to match against options. One too long for any option is empty.
pub struct Keyword([u8; 24], usize);

impl Deref for Keyword {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

pub trait Word: AsRef<[u8]> {
    #[inline(always)]
    fn is(&self, keyword: &str) -> bool {
        self.as_ref().eq_ignore_ascii_case(keyword.as_bytes())
    }

    #[inline(always)]
    fn keyword(&self) -> Keyword {
        let (word, mut keyword) = (self.as_ref(), Keyword([0; _], 0));
        if word.len() <= keyword.0.len() {
            keyword.0.iter_mut().zip(word).for_each(|(to, from)| *to = from.to_ascii_lowercase());
            keyword.1 = word.len();
        }
        keyword
    }

    #[inline]
    fn integer(&self) -> Result<i64> {
        self.integer_or(NOT_INTEGER)
    }

    #[inline]
    fn integer_or(&self, error: Error) -> Result<i64> {
        number::integer(self.as_ref()).ok_or(error)
    }

    /// An integer that can be negated.
    fn signed(&self) -> Result<i64> {
        match self.integer()? {
            i64::MIN => {
                fail!("ERR value is out of range, value must between -{0} and {0}", i64::MAX)
            }
            number => Ok(number),
        }
    }

    /// An integer that is `least` or more.
    fn at_least(&self, least: usize, complaint: &str) -> Result<usize> {
        match number::integer(self.as_ref()).map(usize::try_from) {
            Some(Ok(number)) if number >= least => Ok(number),
            _ => fail!("ERR {complaint}"),
        }
    }

    fn count(&self) -> Result<usize> {
        self.at_least(0, "value is out of range, must be positive")
    }

    #[inline]
    fn float(&self) -> Result<f64> {
        number::float(self.as_ref()).ok_or(NOT_FLOAT)
    }

    fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.as_ref())
    }

    /// Its beginning, for an error.
    fn quoted(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.as_ref()[..self.as_ref().len().min(QUOTED)])
    }
}

impl Word for [u8] {}
