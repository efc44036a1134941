//! Redis's snapshot format, which `DUMP` payloads share.
//!
//! What is written uses only the plain encodings of version 9, which every Redis and Valkey since
//! Redis 5 loads. What is read is trusted in nothing.

mod compact;
mod input;
mod read;
#[cfg(test)]
mod tests;
pub mod write;

use crc_fast::{CrcAlgorithm, Digest};

pub use self::read::{Reader, Record, restore};

const VERSION: u16 = 9;
/// The latest version of Redis's that is known here, and Valkey's own.
const LATEST_REDIS: u16 = 14;
const VALKEY: u16 = 80;

/// The byte that starts a value.
mod kind {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED: u8 = 5;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTEGERS: u8 = 11;
    pub const SORTED_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const SET_LISTPACK: u8 = 20;
}

/// The byte that starts anything else.
mod opcode {
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const SIZES: u8 = 251;
    pub const DEADLINE: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

/// Why a snapshot or payload cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is not an RDB file")]
    NotRdb,
    #[error("it is of RDB version {0}, which is newer than any that Seawall reads")]
    Version(u16),
    #[error("it is cut short")]
    Truncated,
    #[error("it is corrupt: its checksum does not match")]
    Checksum,
    #[error("it is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("it holds {0}, which Seawall does not support")]
    Unsupported(String),
    #[error("{0}")]
    Io(#[from] std::io::Error),
}

pub fn checksum() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Redis)
}

fn is_known(version: u16) -> bool {
    version <= LATEST_REDIS || version == VALKEY
}
