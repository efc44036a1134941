//! Keyspace notifications.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::Db;
use crate::pubsub::Family;

/// A set of the letters of `notify-keyspace-events`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classes(u16);

/// In the order of the bits. `A` stands for the first ten.
const LETTERS: &str = "g$lshzxetdnKEm";

impl Classes {
    pub const NONE: Self = Self(0);
    pub const GENERIC: Self = Self(1);
    pub const TEXT: Self = Self(1 << 1);
    pub const LIST: Self = Self(1 << 2);
    pub const SET: Self = Self(1 << 3);
    pub const HASH: Self = Self(1 << 4);
    pub const SORTED: Self = Self(1 << 5);
    pub const EXPIRED: Self = Self(1 << 6);
    pub const EVICTED: Self = Self(1 << 7);
    pub const NEW: Self = Self(1 << 10);
    pub const MISS: Self = Self(1 << 13);
    const BY_KEY: Self = Self(1 << 11);
    const BY_EVENT: Self = Self(1 << 12);
    const ALL: Self = Self((1 << 10) - 1);

    #[inline(always)]
    fn has(self, classes: Self) -> bool {
        self.0 & classes.0 == classes.0
    }
}

impl FromStr for Classes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.chars().try_fold(Self::NONE, |classes, letter| match LETTERS.find(letter) {
            Some(bit) => Ok(Self(classes.0 | 1 << bit)),
            None if letter == 'A' => Ok(Self(classes.0 | Self::ALL.0)),
            None => Err("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.".into()),
        })
    }
}

impl fmt::Display for Classes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        if self.has(Self::ALL) {
            rest -= Self::ALL.0;
            formatter.write_char('A')?;
        }
        let mut letters = LETTERS.char_indices().filter(|(bit, _)| rest >> bit & 1 == 1);
        letters.try_for_each(|(_, letter)| formatter.write_char(letter))
    }
}

impl Db<'_> {
    /// Publishes an event, if its class is wanted.
    #[inline(always)]
    pub fn notify(&self, class: Classes, event: &str, key: &[u8]) {
        if self.state.config.notify_keyspace_events.has(class) {
            self.publish_event(event, key);
        }
    }

    #[inline(never)]
    fn publish_event(&self, event: &str, key: &[u8]) {
        let event = event.as_bytes();
        for (form, name, subject, message) in
            [(Classes::BY_KEY, "keyspace", key, event), (Classes::BY_EVENT, "keyevent", event, key)]
        {
            if self.state.config.notify_keyspace_events.has(form) {
                let channel = [format!("__{name}@{}__:", self.number).as_bytes(), subject].concat();
                self.node.channels.publish(Family::Channel, &channel, message);
            }
        }
    }
}
