//! What users were refused, and the log of it.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::node::wall_clock;
use crate::store::Millis;

/// A refusal joins one like it among the latest few, if that is this recent.
const MERGED_WITHIN: Millis = 60_000;

/// In the order of how far the command got.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Password,
    Command(&'static str),
    Key(String),
    Channel(String),
}

impl Refusal {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Password => "auth",
            Self::Command(_) => "command",
            Self::Key(_) => "key",
            Self::Channel(_) => "channel",
        }
    }

    pub fn object(&self) -> &str {
        match self {
            Self::Password => "AUTH",
            Self::Command(name) => name,
            Self::Key(name) | Self::Channel(name) => name,
        }
    }

    /// Only an administrator is told which key or channel it was.
    pub fn describe(&self, user: &str, is_for_admin: bool) -> String {
        let (reason, object) = (self.reason(), self.object());
        match self {
            Self::Command(_) => {
                format!("User {user} has no permissions to run the '{object}' command")
            }
            _ if is_for_admin => {
                format!("User {user} has no permissions to access the '{object}' {reason}")
            }
            _ => format!("No permissions to access a {reason}"),
        }
    }
}

pub struct Entry {
    pub id: u64,
    pub count: u64,
    pub refusal: Refusal,
    pub context: &'static str,
    pub user: String,
    pub client: String,
    pub created: Millis,
    pub updated: Millis,
}

/// The latest first.
#[derive(Default)]
pub struct Refusals {
    pub entries: Mutex<VecDeque<Entry>>,
    next_id: crate::stats::Counter,
}

impl Refusals {
    pub fn add(
        &self,
        refusal: &Refusal,
        context: &'static str,
        user: &str,
        client: String,
        max_len: usize,
    ) {
        let (mut entries, now) = (self.entries.lock(), wall_clock().as_millis() as Millis);
        let is_alike = |it: &Entry| {
            (&it.refusal, it.context, &*it.user) == (refusal, context, user)
                && now - it.updated < MERGED_WITHIN
        };
        let entry = match entries
            .iter()
            .take(10)
            .position(is_alike)
            .and_then(|index| entries.remove(index))
        {
            Some(earlier) => Entry { count: earlier.count + 1, client, updated: now, ..earlier },
            None => {
                let (id, refusal, user) = (self.next_id.get(), refusal.clone(), user.into());
                self.next_id.add(1);
                Entry { id, count: 1, refusal, context, user, client, created: now, updated: now }
            }
        };
        entries.push_front(entry);
        entries.truncate(max_len);
    }
}
