//! Who is subscribed to what.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::client::Peer;
use crate::glob;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Channel,
    Pattern,
    Shard,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    /// The letter that its commands and messages start with.
    pub fn prefix(self) -> &'static str {
        ["", "p", "s"][self as usize]
    }
}

type Subscribers = BTreeMap<u64, Arc<Peer>>;

/// One lock covers a whole delivery, so all subscribers see messages in one order.
#[derive(Default)]
pub struct Channels(Mutex<[HashMap<Box<[u8]>, Subscribers>; 3]>);

impl Channels {
    pub fn subscribe(&self, family: Family, name: &[u8], peer: &Arc<Peer>) {
        let mut families = self.0.lock();
        families[family as usize].entry(name.into()).or_default().insert(peer.id, Arc::clone(peer));
    }

    pub fn unsubscribe(&self, family: Family, name: &[u8], peer: &Peer) {
        let names = &mut self.0.lock()[family as usize];
        if let Some(subscribers) = names.get_mut(name) {
            subscribers.remove(&peer.id);
            if subscribers.is_empty() {
                names.remove(name);
            }
        }
    }

    /// Returns how many deliveries there were.
    pub fn publish(&self, family: Family, channel: &[u8], message: &[u8]) -> usize {
        let (families, mut deliveries) = (self.0.lock(), 0);
        let mut deliver = |subscribers: &Subscribers, parts: &[&[u8]]| {
            deliveries += subscribers.len();
            for peer in subscribers.values() {
                peer.send(|out| {
                    out.push(parts.len());
                    parts.iter().for_each(|part| out.bulk(part));
                });
            }
        };
        if let Some(subscribers) = families[family as usize].get(channel) {
            let kind = if family == Family::Shard { "smessage" } else { "message" };
            deliver(subscribers, &[kind.as_bytes(), channel, message]);
        }
        for (pattern, subscribers) in &families[Family::Pattern as usize] {
            if family == Family::Channel && glob::matches(pattern, channel) {
                deliver(subscribers, &[b"pmessage", pattern, channel, message]);
            }
        }
        deliveries
    }

    /// Those that have a subscriber and match `pattern`.
    pub fn names(&self, family: Family, pattern: &[u8]) -> Vec<Box<[u8]>> {
        let names = &self.0.lock()[family as usize];
        names.keys().filter(|name| glob::matches(pattern, name)).cloned().collect()
    }

    pub fn for_each(&self, mut visit: impl FnMut(Family, &[u8], &Arc<Peer>)) {
        for (family, names) in Family::ALL.into_iter().zip(&*self.0.lock()) {
            for (name, subscribers) in names {
                subscribers.values().for_each(|peer| visit(family, name, peer));
            }
        }
    }

    pub fn name_count(&self, family: Family) -> usize {
        self.0.lock()[family as usize].len()
    }

    pub fn subscriber_count(&self, family: Family, name: &[u8]) -> usize {
        self.0.lock()[family as usize].get(name).map_or(0, BTreeMap::len)
    }
}
