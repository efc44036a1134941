//! Running many listeners or destructors when any of them may panic.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LockResult, PoisonError};

/// No user code runs under the crate's mutexes, so poison is not worth a second panic.
#[inline]
pub(crate) fn unpoisoned<T>(locked: LockResult<T>) -> T {
    locked.unwrap_or_else(PoisonError::into_inner)
}

/// Holds back the first panic of a series of calls, so that the rest still run and a second one
/// does not abort the process.
#[derive(Default)]
pub(crate) struct Panics(Option<Box<dyn Any + Send>>);

impl Panics {
    #[inline]
    pub fn catch<R>(&mut self, call: impl FnOnce() -> R) -> Option<R> {
        catch_unwind(AssertUnwindSafe(call)).map_err(|panic| self.0.get_or_insert(panic)).ok()
    }

    #[inline]
    pub fn drop_pair<K, V>(&mut self, (key, value): (K, V)) {
        self.catch(|| drop(key));
        self.catch(|| drop(value));
    }

    /// Lets the first panic go on, unless the thread is unwinding already.
    #[inline]
    pub fn resume(self) {
        if let Some(panic) = self.0.filter(|_| !std::thread::panicking()) {
            resume_unwind(panic);
        }
    }
}
