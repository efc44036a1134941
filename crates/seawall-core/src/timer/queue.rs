//! Deadlines in a priority queue.

use super::{Schedule, Step};
use crate::Slot;
use crate::clock::Time;
use crate::heap::Heap;

#[derive(Debug, Default)]
pub(super) struct Queue(Heap<Time>);

impl Schedule for Queue {
    fn add(&mut self, slot: Slot, deadline: Time, _: Time) -> Time {
        self.0.push(slot, deadline);
        deadline
    }

    fn cancel(&mut self, slot: Slot) {
        self.0.remove(slot);
    }

    fn next_due(&self) -> Time {
        self.0.first().map_or(Time::NEVER, |(due, _)| due)
    }

    fn step(&mut self, now: Time, deadline_of: &dyn Fn(Slot) -> Time) -> Step {
        let Some((_, slot)) = self.0.first().filter(|&(due, _)| due <= now) else {
            return Step::Idle;
        };
        let deadline = deadline_of(slot);
        if deadline <= now {
            return Step::Expired(slot);
        }
        self.0.set_priority(slot, deadline);
        Step::Moved
    }
}
