//! The wire format: requests in, replies out.

mod frame;
mod inline;
mod reply;
mod request;
#[cfg(test)]
mod tests;
mod word;

pub use self::frame::Frame;
pub use self::inline::split_words;
pub use self::reply::{Protocol, Reply};
pub use self::request::{Limits, Malformed, Parsed, Parser};
pub use self::word::Word;

/// A command's name and arguments.
pub type Args<'a> = &'a [&'a [u8]];
