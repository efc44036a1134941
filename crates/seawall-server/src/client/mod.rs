//! A connected client: what its own thread knows of it, and the [`Peer`] that other threads see.

mod mailbox;
mod peer;
mod transaction;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

pub use self::mailbox::Mailbox;
pub use self::peer::{Origin, Peer, Profile, Promise};
pub use self::transaction::{Transaction, Watching};
use crate::acl::User;
use crate::commands::Command;
use crate::config::OutputLimit;
use crate::keyspace::{Actor, TrackingMode, Waiter};
use crate::node::{Node, State};
use crate::protocol::Reply;
use crate::pubsub::Family;
use crate::replication::Downstream;

/// The most input, and the most unsent replies, before `AUTH`.
pub const UNAUTHENTICATED_BYTES: usize = 32 << 10;
/// What a watched key or a subscription costs besides two copies of its name.
const NAME_OVERHEAD: usize = 200;

/// What the server spends on remembering a client's interest in a name.
pub fn interest_bytes(name: &[u8]) -> usize {
    2 * name.len() + NAME_OVERHEAD
}

pub struct Client {
    pub peer: Arc<Peer>,
    pub actor: Actor,
    pub database: usize,
    pub user: Arc<User>,
    /// The version of the node's state that `user` is from.
    pub version: u64,
    pub is_authenticated: bool,
    pub transaction: Option<Transaction>,
    pub watching: Option<Watching>,
    /// By family.
    pub subscriptions: [BTreeSet<Box<[u8]>>; 3],
    pub subscription_bytes: usize,
    pub is_subscriber: bool,
    pub tracking: Option<TrackingMode>,
    /// `CLIENT CACHING` was the last command, or the last before this transaction.
    pub has_caching_override: bool,
    pub replies: Replies,
    /// The present command's reply is being thrown away.
    pub is_muted: bool,
    pub blocked: Option<Blocked>,
    pub is_monitor: bool,
    /// It is closed once its replies are sent.
    pub is_leaving: bool,
    pub last_command: Option<&'static Command>,
    /// If it is a replica, or is about to be.
    pub downstream: Option<Box<Downstream>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replies {
    On,
    Off,
    SkipOne,
}

/// A reply that is still to come. The client's later commands wait for it.
pub struct Blocked {
    pub promise: Arc<Promise>,
    pub deadline: Option<Instant>,
    /// Keeps its place in the queues of the keys that it waits for.
    pub _waiter: Option<Arc<Waiter>>,
}

impl Client {
    pub fn new(peer: Arc<Peer>, state: &State) -> Self {
        let user = Arc::clone(state.users.default_user());
        Self {
            actor: Actor { id: peer.id, ..Actor::default() },
            peer,
            database: 0,
            is_authenticated: user.is_open(),
            user,
            version: 0,
            transaction: None,
            watching: None,
            subscriptions: Default::default(),
            subscription_bytes: 0,
            is_subscriber: false,
            is_muted: false,
            tracking: None,
            has_caching_override: false,
            replies: Replies::On,
            blocked: None,
            is_monitor: false,
            is_leaving: false,
            last_command: None,
            downstream: None,
        }
    }

    /// Whether it has logged in, or need not.
    #[inline]
    pub fn is_known(&self, state: &State) -> bool {
        self.is_authenticated || state.users.default_user().is_open()
    }

    pub fn output_limit(&self, state: &State) -> OutputLimit {
        let limits = state.config.client_output_buffer_limit;
        if self.is_subscriber || self.is_monitor {
            limits.pubsub
        } else if self.is_known(state) {
            limits.normal
        } else {
            OutputLimit { hard: UNAUTHENTICATED_BYTES, ..limits.normal }
        }
    }

    /// Of its watches and subscriptions.
    pub fn footprint(&self) -> usize {
        self.subscription_bytes + self.watching.as_ref().map_or(0, |watching| watching.bytes)
    }

    pub fn is_replica(&self) -> bool {
        self.downstream.as_ref().is_some_and(|downstream| downstream.has_joined)
    }

    pub fn log_in(&mut self, user: Arc<User>) {
        self.peer.profile.lock().user.clone_from(&user.name);
        (self.is_authenticated, self.user) = (true, user);
    }

    /// Blocks until the promise is fulfilled, or until `deadline`, when `on_timeout` fulfils it.
    pub fn block(
        &mut self,
        deadline: Option<Instant>,
        on_timeout: impl Fn(&mut Reply) + Send + Sync + 'static,
    ) -> &mut Blocked {
        let promise = self.peer.promise(Box::new(on_timeout), self.is_muted);
        self.blocked.insert(Blocked { promise, deadline, _waiter: None })
    }

    /// Moves what other threads have sent it into its replies.
    #[inline(always)]
    pub fn collect(&mut self, out: &mut Reply) {
        if self.peer.has_news() && !self.is_muted && self.peer.collect(out) {
            self.blocked = None;
        }
    }

    /// Gives up everything that others know it by, as `RESET` and a disconnection do.
    pub fn withdraw(&mut self, node: &Node) {
        for family in Family::ALL {
            for name in std::mem::take(&mut self.subscriptions[family as usize]) {
                node.channels.unsubscribe(family, &name, &self.peer);
            }
        }
        if self.tracking.take().is_some() {
            node.tracking.set(&self.peer, None);
        }
        if std::mem::take(&mut self.is_monitor) {
            node.update(|state| state.monitors.retain(|other| other.id != self.peer.id));
        }
        if let Some(blocked) = self.blocked.take() {
            blocked.promise.fulfil(|_| {});
        }
        (self.transaction, self.watching, self.is_subscriber) = (None, None, false);
        self.subscription_bytes = 0;
    }

    /// Brings up to date what `CLIENT LIST` shows.
    #[inline]
    pub fn show(&self, profile: &mut Profile) {
        profile.database = self.database;
        profile.subscriptions = self.subscriptions.each_ref().map(BTreeSet::len);
        profile.queued = self.transaction.as_ref().map(Transaction::len);
        profile.watched = self.watching.as_ref().map_or(0, |watching| watching.keys.len());
        profile.last_command = self.last_command;
        profile.is_blocked = self.blocked.is_some();
        profile.is_monitor = self.is_monitor;
        profile.is_unseen = self.actor.is_unseen;
    }
}
