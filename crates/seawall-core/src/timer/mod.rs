//! Finding the entries whose deadline has come, without looking at the others.

mod queue;
#[cfg(test)]
mod tests;
mod wheel;

use crate::Slot;
use crate::clock::Time;

/// Which structure orders the deadlines. Both are exact to the nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Timer {
    /// A hierarchical timing wheel: constant time, 8 bytes an entry. Entries are sorted in
    /// batches as their deadlines draw near.
    #[default]
    Wheel,
    /// A priority queue: logarithmic time, 20 to 36 bytes an entry, and no batches.
    Heap,
}

impl Timer {
    /// An empty schedule of this kind.
    pub fn start(self) -> Box<dyn Schedule> {
        match self {
            Timer::Wheel => Box::new(wheel::Wheel::new()),
            Timer::Heap => Box::new(queue::Queue::default()),
        }
    }
}

/// The outcome of one [`Schedule::step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// This slot's deadline has come. It stays scheduled until the store cancels it.
    Expired(Slot),
    /// A slot that is not yet due was moved. Others may be due.
    Moved,
    /// Nothing is due.
    Idle,
}

/// The deadlines of one store, at most one for each slot.
///
/// The store holds the true deadlines, and may postpone one without saying so, as an idle timeout
/// does on every read. To bring one forward it must cancel the slot and add it again.
pub trait Schedule: Send {
    /// Adds a slot that is not scheduled. Returns when it will first need a step.
    fn add(&mut self, slot: Slot, deadline: Time, now: Time) -> Time;

    /// Removes a slot that is scheduled.
    fn cancel(&mut self, slot: Slot);

    /// When [`step`](Self::step) next has work: never later than the first deadline.
    fn next_due(&self) -> Time;

    /// Does one small piece of the work due at `now`.
    fn step(&mut self, now: Time, deadline_of: &dyn Fn(Slot) -> Time) -> Step;
}
