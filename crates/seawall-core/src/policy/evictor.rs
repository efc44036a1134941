//! The part of a policy that runs under the store's lock.

use super::adaptive::Adaptive;
use super::lfu::Lfu;
use super::queue::Queue;
use super::random::Random;
use super::s3fifo::S3Fifo;
use super::tinylfu::TinyLfu;
use super::{HitRecorder, Policy};
use crate::{Fingerprint, Meta, Slot, Slots};

/// An entry, with its metadata to hand.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Where it is.
    pub slot: Slot,
    /// What [`Slots::meta`] would return for it.
    pub meta: &'a Meta,
}

/// What each policy implements. The methods are those of [`Evictor`].
pub(super) trait Order {
    fn insert(&mut self, slots: &impl Slots, new: Member<'_>, hits: &HitRecorder);
    fn hit(&mut self, _slots: &impl Slots, _slot: Slot) {}
    fn replace(&mut self, slots: &impl Slots, old: Slot, new: Member<'_>);
    fn remove(&mut self, slots: &impl Slots, slot: Slot);
    fn evict(&mut self, slots: &impl Slots, incoming: u64) -> Option<Slot>;
    fn trim(&mut self, _slots: &impl Slots) {}
}

/// One policy's state for one store, or one shard of it.
///
/// A slot passed to a method is counted in `slots` and has its weight there during the call.
#[derive(Debug)]
pub struct Evictor(State);

#[derive(Debug)]
#[repr(u8)]
enum State {
    Adaptive(Adaptive),
    TinyLfu(Box<TinyLfu>),
    S3Fifo(Box<S3Fifo>),
    Queue(Box<Queue>),
    Lfu(Box<Lfu>),
    Random(Box<Random>),
    NoEviction,
}

/// Inlines the default policy and keeps the others out of its way.
macro_rules! dispatch {
    ($evictor:ident.$method:ident($($argument:expr),*)) => {
        match &mut $evictor.0 {
            State::Adaptive(order) => order.$method($($argument),*),
            other => out_of_line(move || match other {
                State::TinyLfu(order) => order.$method($($argument),*),
                State::S3Fifo(order) => order.$method($($argument),*),
                State::Queue(order) => order.$method($($argument),*),
                State::Lfu(order) => order.$method($($argument),*),
                State::Random(order) => order.$method($($argument),*),
                State::Adaptive(_) | State::NoEviction => Default::default(),
            }),
        }
    };
}

#[cold]
#[inline(never)]
fn out_of_line<R>(call: impl FnOnce() -> R) -> R {
    call()
}

impl Evictor {
    /// The state for an empty store. The same `seed` and the same calls give the same victims.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self(match policy {
            Policy::Adaptive => State::Adaptive(Adaptive::new(seed)),
            Policy::WTinyLfu => State::TinyLfu(Box::new(TinyLfu::new())),
            Policy::S3Fifo => State::S3Fifo(Box::new(S3Fifo::new())),
            Policy::Lru | Policy::Fifo => State::Queue(Box::new(Queue::new())),
            Policy::Lfu => State::Lfu(Box::default()),
            Policy::Random => State::Random(Box::new(Random::new(seed))),
            Policy::NoEviction => State::NoEviction,
        })
    }

    /// Hints that a key with this fingerprint is about to be inserted.
    #[inline(always)]
    pub fn prefetch(&self, slots: &impl Slots, fingerprint: Fingerprint) {
        if let State::Adaptive(adaptive) = &self.0 {
            adaptive.prefetch(slots, fingerprint);
        }
    }

    /// An entry has come in.
    #[inline(always)]
    pub fn insert(&mut self, slots: &impl Slots, new: Member<'_>, hits: &HitRecorder) {
        dispatch!(self.insert(slots, new, hits))
    }

    /// Records a hit that [`HitRecorder::record`] could not.
    pub fn hit(&mut self, slots: &impl Slots, slot: Slot) {
        dispatch!(self.hit(slots, slot))
    }

    /// An overwrite moved an entry from `old` to `new`, and may have changed its weight.
    #[inline(always)]
    pub fn replace(&mut self, slots: &impl Slots, old: Member<'_>, new: Member<'_>) {
        new.meta.set_usage(old.meta.usage());
        new.meta.set_region(old.meta.region());
        old.meta.set_region(0);
        dispatch!(self.replace(slots, old.slot, new))
    }

    /// An entry is leaving, and not as a victim.
    #[inline]
    pub fn remove(&mut self, slots: &impl Slots, slot: Slot) {
        dispatch!(self.remove(slots, slot))
    }

    /// Picks a victim to make room for an entry of weight `incoming`, and forgets it. The store
    /// must then take it out. `None` if the store is empty or the policy never evicts.
    #[inline(always)]
    pub fn evict(&mut self, slots: &impl Slots, incoming: u64) -> Option<Slot> {
        dispatch!(self.evict(slots, incoming))
    }

    /// Gives back memory after the store has shrunk a great deal.
    pub fn trim(&mut self, slots: &impl Slots) {
        dispatch!(self.trim(slots))
    }
}
