//! A Lua 5.1 state, through its C interface. `mlua`'s own wrappers protect each call separately, which
//! made scripts two to three times slower than in Redis.
//!
//! Lua reports an error by jumping over the frames between, which must never be ours. Of the calls
//! that a [`Stack`] makes, the only ones that could fail are those that allocate, and the memory limit
//! is lifted while Rust is running. Long work asks [`Stack::has_room`] instead.

mod stack;

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use mlua_sys as ffi;

pub use self::stack::{Item, Kept, Stack};
use super::Loan;

/// A function that Lua can call. It returns how many results it has pushed, or else leaves its error
/// on top.
pub type Native = fn(&mut Stack<'_>) -> Result<usize, Raised>;

/// Says that an error is on top of the stack.
#[derive(Debug)]
pub struct Raised;

/// What callbacks can reach. It is the allocator's context.
struct Shared {
    used: Cell<usize>,
    limit: usize,
    /// Only while Lua's own code is running, under a protected call.
    is_enforced: Cell<bool>,
    hook: Native,
    loan: Loan,
}

pub struct Lua {
    state: *mut ffi::lua_State,
    shared: std::rc::Rc<Shared>,
}

impl Lua {
    /// With the base, table, string and math libraries. `hook` is called every so many instructions.
    pub fn new(limit: usize, hook: Native, instructions: u16) -> Self {
        let (used, is_enforced, loan) = Default::default();
        let shared = std::rc::Rc::new(Shared { used, limit, is_enforced, hook, loan });
        // SAFETY: The context outlives the state. The allocator does not fail while the limit is not
        // enforced, and these libraries raise no other error as they open.
        unsafe {
            let state = ffi::lua_newstate(allocate, std::rc::Rc::as_ptr(&shared).cast_mut().cast());
            let libraries: [(&CStr, ffi::lua_CFunction); 4] = [
                (c"", ffi::luaopen_base),
                (c"table", ffi::luaopen_table),
                (c"string", ffi::luaopen_string),
                (c"math", ffi::luaopen_math),
            ];
            for (name, open) in libraries {
                ffi::lua_pushcfunction(state, open);
                ffi::lua_pushstring(state, name.as_ptr());
                ffi::lua_call(state, 1, 0);
            }
            ffi::lua_sethook(state, Some(call_hook), ffi::LUA_MASKCOUNT, instructions.into());
            Self { state, shared }
        }
    }

    pub fn used_memory(&self) -> usize {
        self.shared.used.get()
    }

    pub fn collect_garbage(&mut self) {
        // SAFETY: The state is valid, and has no finalisers that could raise an error.
        unsafe { ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0) };
    }

    /// An empty stack.
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: The state is valid, and is borrowed exclusively.
        unsafe {
            ffi::lua_settop(self.state, 0);
            Stack::new(self.state, &self.shared)
        }
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: Nothing else refers to the state, and its context is dropped after this.
        unsafe { ffi::lua_close(self.state) };
    }
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: The context is a `Shared`. Lua passes a null block with an old size of zero, or else a
    // block from here with its size, which was checked to make a layout when it was allocated.
    unsafe {
        let (shared, layout) =
            (&*shared.cast::<Shared>(), |size| Layout::from_size_align_unchecked(size, 8));
        let used = (shared.used.get() - old).saturating_add(new);
        if new > old
            && (new > isize::MAX as usize / 2 || (used > shared.limit && shared.is_enforced.get()))
        {
            return std::ptr::null_mut();
        }
        shared.used.set(used);
        let block = match (old, new) {
            (0, 0) => return std::ptr::null_mut(),
            (0, _) => alloc::alloc(layout(new)),
            (_, 0) => {
                alloc::dealloc(block.cast(), layout(old));
                return std::ptr::null_mut();
            }
            _ => alloc::realloc(block.cast(), layout(old), new),
        };
        if block.is_null() { alloc::handle_alloc_error(layout(new)) } else { block.cast() }
    }
}

/// The C function behind each [`Native`], which is its one upvalue.
unsafe extern "C-unwind" fn call_native(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: Lua calls this with a valid state, and `Stack::push_native` made the upvalue.
    unsafe {
        enter(state, |_| {
            std::mem::transmute::<*mut c_void, Native>(ffi::lua_touserdata(
                state,
                ffi::lua_upvalueindex(1),
            ))
        })
    }
}

unsafe extern "C-unwind" fn call_hook(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua calls this with a valid state, and a hook may raise an error.
    unsafe { enter(state, |shared| shared.hook) };
}

/// # Safety
///
/// `state` must be one of ours that is calling a C function, whose frame owns nothing.
#[inline(always)]
unsafe fn enter(state: *mut ffi::lua_State, native: impl FnOnce(&Shared) -> Native) -> c_int {
    // SAFETY: The context is a `Shared`. Nothing here has a destructor when `lua_error` jumps, and the
    // error is on top of the stack then.
    unsafe {
        let mut shared = std::ptr::null_mut();
        ffi::lua_getallocf(state, &mut shared);
        let shared = &*shared.cast::<Shared>();
        let (was_enforced, mut stack) =
            (shared.is_enforced.replace(false), Stack::new(state, shared));
        let outcome = catch_unwind(AssertUnwindSafe(|| native(shared)(&mut stack))).ok();
        shared.is_enforced.set(was_enforced);
        match outcome {
            Some(Ok(results)) => results.min(stack.top()) as c_int,
            _ if stack.top() == 0 => {
                ffi::lua_pushnil(state);
                ffi::lua_error(state)
            }
            _ => ffi::lua_error(state),
        }
    }
}
