//! All of this crate's `unsafe`, behind safe interfaces.
#![allow(unsafe_code)]

mod loan;
mod lua;
mod page;
mod system;

pub use self::loan::Borrower;
use self::loan::Loan;
pub use self::lua::{Item, Kept, Lua, Native, Raised, Stack};
pub use self::page::{Cell, Header, MAX_KEY, PAGE_BYTES, Page, cell_bytes};
pub use self::system::{cpu_times, prefetch, trim_heap, with_wide_registers};
