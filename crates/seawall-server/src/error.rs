//! Why a command has no result.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use crate::value::Kind;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub enum Error {
    /// The text of an error reply, starting with its code. Clients match on these, so they are
    /// Redis's to the letter.
    Reply(Cow<'static, str>),
    /// A blocking command found nothing yet.
    Wait(Box<Wait>),
}

/// What a blocked command waits for.
#[derive(Clone, Debug)]
pub struct Wait {
    /// The positions of the arguments that name the keys.
    pub keys: Range<usize>,
    pub kind: Kind,
    pub timeout: Option<Duration>,
}

impl Error {
    pub const fn fixed(text: &'static str) -> Self {
        Self::Reply(Cow::Borrowed(text))
    }

    pub fn arity(command: &str) -> Self {
        error!("ERR wrong number of arguments for '{command}' command")
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Reply(text) => text,
            Self::Wait(_) => "ERR this command cannot block here",
        }
    }
}

macro_rules! error {
    ($($format:tt)*) => { $crate::error::Error::Reply(format!($($format)*).into()) };
}

macro_rules! fail {
    ($($format:tt)*) => { return Err($crate::error::error!($($format)*)) };
}

pub(crate) use {error, fail};

pub const SYNTAX: Error = Error::fixed("ERR syntax error");
pub const WRONG_TYPE: Error =
    Error::fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
pub const NOT_INTEGER: Error = Error::fixed("ERR value is not an integer or out of range");
pub const NOT_FLOAT: Error = Error::fixed("ERR value is not a valid float");
pub const NO_SUCH_KEY: Error = Error::fixed("ERR no such key");
pub const OVERFLOW: Error = Error::fixed("ERR increment or decrement would overflow");
pub const OUT_OF_MEMORY: Error =
    Error::fixed("OOM command not allowed when used memory > 'maxmemory'.");
pub const BUSY: Error = Error::fixed(
    "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
);
