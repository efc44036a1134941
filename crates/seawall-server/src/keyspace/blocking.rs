//! Clients that wait for a key.
//!
//! The writer runs their commands for them, before it lets go of its locks. So they are served in
//! the order in which they came, and no other command sees the elements in between, as in Redis.

use std::sync::Arc;

use super::{Actor, Db, Shards};
use crate::client::Promise;
use crate::commands::{Command, Run};
use crate::error::{Error, Result, Wait, fail};
use crate::protocol::{Args, Reply};
use crate::value::Kind;

pub struct Waiter {
    promise: Arc<Promise>,
    user: String,
    command: &'static Command,
    args: Vec<Box<[u8]>>,
    kind: Kind,
    actor: Actor,
}

impl Db<'_> {
    /// Has a command run again when one of its keys is ready, for as long as the result is kept.
    pub fn enlist(
        &mut self,
        (promise, user): (Arc<Promise>, &str),
        command: &'static Command,
        args: Args<'_>,
        wait: &Wait,
    ) -> Arc<Waiter> {
        let owned = args.iter().map(|&arg| arg.into()).collect();
        let waiter = Arc::new(Waiter {
            promise,
            user: user.into(),
            command,
            args: owned,
            kind: wait.kind,
            actor: self.actor,
        });
        for key in &args[wait.keys.clone()] {
            let (shard, number) = (self.place(key).0, self.number);
            self.shard_mut(shard).waiters.add(key, number, &waiter);
        }
        waiter
    }

    /// Whether a client is blocked on any key in these shards, which must be held.
    #[inline(always)]
    pub fn has_waiters(&self, shards: Shards) -> bool {
        super::db::each(shards).any(|shard| !self.shard(shard).waiters.is_empty())
    }

    /// A command that writes such a key must hold every shard, since the waiter may need others.
    pub fn is_awaited(&self, key: &[u8]) -> bool {
        self.shard(self.place(key).0).waiters.has(key)
    }

    #[inline(always)]
    pub fn serve_waiters(&mut self) {
        if !self.ready.is_empty() {
            self.serve_ready();
        }
    }

    fn serve_ready(&mut self) {
        let own = (self.number, self.actor);
        while let Some((number, key)) = self.ready.pop_front() {
            self.number = number;
            while let Some(waiter) = self.next_waiter(&key) {
                let args: Vec<&[u8]> = waiter.args.iter().map(|arg| &**arg).collect();
                self.actor = waiter.actor;
                waiter.promise.fulfil(|out| match self.run_for(&waiter, &args, out) {
                    Ok(()) => {}
                    Err(Error::Wait(_)) => out.null_array(),
                    Err(error) => out.error(error.text()),
                });
                self.conclude();
            }
        }
        (self.number, self.actor) = own;
    }

    /// The user's rights may have changed while it waited.
    fn run_for(&mut self, waiter: &Waiter, args: Args<'_>, out: &mut Reply) -> Result {
        let (Run::Data(handler), Some(user)) =
            (waiter.command.run, self.state.users.get(&waiter.user))
        else {
            fail!("NOPERM User {} has been deleted", waiter.user);
        };
        if let Err(refusal) = user.check(waiter.command, args) {
            fail!("NOPERM {}", refusal.describe(&user.name, false));
        }
        self.is_writing = true;
        let outcome = self.run(handler, args, out);
        // The client may follow its reply with `WAIT`, which must count this.
        self.journal.flush(&self.node.replication, self.number);
        outcome
    }

    fn next_waiter(&mut self, key: &[u8]) -> Option<Arc<Waiter>> {
        let (kind, number) =
            (self.locate(key).map(|found| self.content(found).kind()), self.number);
        let (shard, is_over) = (self.place(key).0, |waiter: &Waiter| waiter.promise.is_over());
        self.shard_mut(shard).waiters.first(key, number, is_over, |it| Some(it.kind) == kind)
    }
}
