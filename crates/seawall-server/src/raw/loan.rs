//! Lends a short-lived reference to callbacks that must be `'static`.

use std::cell::Cell;
use std::ptr::NonNull;

use crate::script::Host;

/// What may be lent.
pub type Borrower<'a> = dyn Host + 'a;

/// Holds a reference for as long as [`Loan::during`] runs.
#[derive(Default)]
pub struct Loan(Cell<Option<NonNull<Borrower<'static>>>>);

/// Puts back what a loan held before, even on a panic.
struct Restore<'a>(&'a Loan, Option<NonNull<Borrower<'static>>>);

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.0.0.set(self.1);
    }
}

impl Loan {
    pub fn during<R>(&self, host: &mut Borrower<'_>, body: impl FnOnce() -> R) -> R {
        // SAFETY: Only the lifetime changes. The pointer leaves the cell before `host`'s borrow ends,
        // and `with` hands it out under a lifetime that cannot escape.
        let host = unsafe {
            std::mem::transmute::<NonNull<Borrower<'_>>, NonNull<Borrower<'static>>>(host.into())
        };
        let _restore = Restore(self, self.0.replace(Some(host)));
        body()
    }

    /// Nothing if there is no loan, or it is in use.
    pub fn with<R>(&self, body: impl FnOnce(&mut Borrower<'_>) -> R) -> Option<R> {
        let restore = Restore(self, self.0.take());
        // SAFETY: A pointer is in the cell only while `during` holds the exclusive borrow, and it is
        // out of the cell while this reference lives, so there is no other.
        restore.1.map(|mut host| body(unsafe { host.as_mut() }))
    }
}
