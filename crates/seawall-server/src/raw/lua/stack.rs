//! The values that Rust and Lua pass to each other.

use std::ffi::{CStr, c_int, c_void};

use mlua_sys as ffi;

use super::{Native, Raised, Shared, call_native};
use crate::raw::Borrower;

/// Lua lets a C function have 8,000 values, and always has room for 20 more than its arguments.
const MAX_VALUES: usize = 7900;
const SPARE_VALUES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Text(&'a [u8]),
    Table,
    /// JSON's null.
    Null,
    /// With the name of its type.
    Other(&'static str),
}

/// A value that lasts as long as its state.
#[derive(Clone, Copy, Debug)]
pub struct Kept(c_int);

/// Positions count from one. Misuse is a panic, and never an error in Lua.
pub struct Stack<'a> {
    state: *mut ffi::lua_State,
    shared: &'a Shared,
    /// These stay where they are, so their strings last for `'a`.
    arguments: usize,
    /// Nothing at or below this may be popped.
    floor: usize,
    top: usize,
    /// How many values there is known to be room for.
    room: usize,
}

impl<'a> Stack<'a> {
    /// # Safety
    ///
    /// `state` must be valid and used by nothing else for `'a`, and its memory limit not enforced.
    #[inline(always)]
    pub(super) unsafe fn new(state: *mut ffi::lua_State, shared: &'a Shared) -> Self {
        // SAFETY: The caller vouches for the state.
        let top = unsafe { ffi::lua_gettop(state) } as usize;
        Self { state, shared, arguments: top, floor: top, top, room: top + SPARE_VALUES }
    }

    #[inline(always)]
    pub fn top(&self) -> usize {
        self.top
    }

    /// Whether there is memory left, and room for a few more values.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.shared.used.get() <= self.shared.limit
            && self.top < MAX_VALUES.max(self.arguments + SPARE_VALUES / 2)
    }

    pub fn memory_limit(&self) -> usize {
        self.shared.limit
    }

    /// Calls `body` with the host that [`call`](Self::call) lent, if there is one.
    #[inline]
    pub fn with_host<R>(
        &mut self,
        body: impl FnOnce(&mut Self, &mut Borrower<'_>) -> R,
    ) -> Option<R> {
        self.shared.loan.with(|host| body(self, host))
    }

    /// Nil if there are not so many.
    #[inline]
    pub fn argument(&self, position: usize) -> Item<'a> {
        // SAFETY: An argument is never popped.
        if position > self.arguments { Item::Nil } else { unsafe { self.item(position) } }
    }

    #[inline]
    pub fn get(&self, position: usize) -> Item<'_> {
        // SAFETY: Nothing is popped while `self` is borrowed.
        unsafe { self.item(position) }
    }

    /// Any item but a table or [`Item::Other`], for which it pushes nil.
    #[inline]
    pub fn push(&mut self, item: Item<'_>) {
        self.grow();
        // SAFETY: There is room, and a string is copied.
        unsafe {
            match item {
                Item::Boolean(truth) => ffi::lua_pushboolean(self.state, truth.into()),
                Item::Number(number) => ffi::lua_pushnumber(self.state, number),
                Item::Text(text) => {
                    ffi::lua_pushlstring_(self.state, text.as_ptr().cast(), text.len())
                }
                Item::Null => ffi::lua_pushlightuserdata(self.state, std::ptr::null_mut()),
                Item::Nil | Item::Table | Item::Other(_) => ffi::lua_pushnil(self.state),
            }
        }
    }

    /// With room for so many items in sequence, and so many others.
    #[inline]
    pub fn push_table(&mut self, items: usize, fields: usize) {
        self.grow();
        // SAFETY: There is room, and the sizes are far below those at which a table overflows.
        unsafe {
            ffi::lua_createtable(
                self.state,
                items.min(1 << 24) as c_int,
                fields.min(1 << 20) as c_int,
            )
        };
    }

    pub fn push_native(&mut self, native: Native) {
        self.grow();
        // SAFETY: There is room. The closure takes the place of its upvalue.
        unsafe {
            ffi::lua_pushlightuserdata(self.state, native as *mut c_void);
            ffi::lua_pushcclosure(self.state, call_native, 1);
        }
    }

    pub fn push_kept(&mut self, kept: Kept) {
        self.grow();
        // SAFETY: There is room, and the registry is a table.
        unsafe { ffi::lua_rawgeti_(self.state, ffi::LUA_REGISTRYINDEX, kept.0) };
    }

    /// Pushes an item of the table at `table`, without asking its metatable.
    #[inline]
    pub fn push_index(&mut self, table: usize, index: usize) {
        let table = self.table(table);
        self.grow();
        // SAFETY: There is room, and it is a table.
        unsafe { ffi::lua_rawgeti_(self.state, table, index as c_int) };
    }

    /// As [`push_index`](Self::push_index), by name.
    #[inline]
    pub fn push_field(&mut self, table: usize, name: &str) {
        let table = self.table(table);
        self.push(Item::Text(name.as_bytes()));
        // SAFETY: It is a table, and the value takes the place of the name.
        unsafe { ffi::lua_rawget_(self.state, table) };
    }

    /// Pops a value into the table below it, at an index of 2^24 at most.
    #[inline]
    pub fn set_index(&mut self, index: usize) {
        assert!(index <= 1 << 24);
        let table = self.table(self.top - 1);
        self.shrink(1);
        // SAFETY: It is a table, and one of this size does not overflow.
        unsafe { ffi::lua_rawseti_(self.state, table, index as c_int) };
    }

    /// Pops a name and a value into the table below them. False if no table can have such a name.
    #[inline]
    pub fn set_field(&mut self) -> bool {
        let (table, name) = (self.table(self.top - 2), self.get(self.top - 1));
        let is_fit = name != Item::Nil && !matches!(name, Item::Number(number) if number.is_nan());
        self.shrink(2);
        // SAFETY: It is a table, and the name is one that raises no error. Each way pops two.
        unsafe {
            if is_fit {
                ffi::lua_rawset(self.state, table)
            } else {
                ffi::lua_settop(self.state, self.top as c_int)
            }
        };
        is_fit
    }

    /// Pops a value, to have it again later.
    pub fn keep(&mut self) -> Kept {
        self.grow();
        self.shrink(2);
        // SAFETY: There is a value, and room for the one more that this uses.
        Kept(unsafe { ffi::luaL_ref(self.state, ffi::LUA_REGISTRYINDEX) })
    }

    #[inline]
    pub fn pop(&mut self, count: usize) {
        self.shrink(count);
        // SAFETY: The new top is not above the old.
        unsafe { ffi::lua_settop(self.state, self.top as c_int) };
    }

    /// Calls `visit` with the position of each name in a table. Its value is next. `visit` must not
    /// change the table.
    #[inline]
    pub fn for_each<E>(
        &mut self,
        table: usize,
        mut visit: impl FnMut(&mut Self, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let (table, floor, name) = (self.table(table), self.floor, self.top + 1);
        self.push(Item::Nil);
        loop {
            self.grow();
            // SAFETY: It is a table, there is room, and the name on top is the one that Lua last gave.
            if unsafe { ffi::lua_next(self.state, table) } == 0 {
                self.top = name - 1;
                return Ok(());
            }
            self.floor = name + 1;
            let outcome = visit(self, name);
            self.floor = floor;
            outcome?;
            self.pop(self.top - name);
        }
    }

    /// Pushes a function made from source text, or else an error. It takes the table on top, if one is
    /// asked for, as its environment.
    pub fn load(
        &mut self,
        source: &[u8],
        name: &CStr,
        has_environment: bool,
    ) -> Result<(), Raised> {
        // Lua does not check bytecode, so that could do anything.
        if source.starts_with(b"\x1b") {
            self.push(Item::Text(b"attempt to load a binary chunk"));
            return Err(Raised);
        }
        let environment = has_environment.then(|| self.table(self.top));
        self.grow();
        self.grow();
        self.top -= 1;
        self.shared.is_enforced.set(true);
        // SAFETY: Loading is protected, and pushes one value. There is room for another, and the
        // environment is a table.
        unsafe {
            let status = ffi::luaL_loadbuffer(
                self.state,
                source.as_ptr().cast(),
                source.len(),
                name.as_ptr(),
            );
            self.shared.is_enforced.set(false);
            if let (0, Some(environment)) = (status, environment) {
                ffi::lua_pushvalue(self.state, environment);
                ffi::lua_setfenv(self.state, -2);
            }
            if status == 0 { Ok(()) } else { Err(Raised) }
        }
    }

    /// Pushes a copy of a value.
    pub fn push_copy(&mut self, position: usize) {
        assert!((1..=self.top).contains(&position));
        self.grow();
        // SAFETY: There is such a value, and room.
        unsafe { ffi::lua_pushvalue(self.state, position as c_int) };
    }

    /// Calls the function that is below so many arguments, and leaves one result or an error in its
    /// place. An error first goes through the function below that one.
    pub fn call(
        &mut self,
        arguments: usize,
        host: Option<&mut Borrower<'_>>,
    ) -> Result<(), Raised> {
        self.shrink(arguments + 1);
        assert!(self.top > 0);
        let (state, handler) = (self.state, self.top as c_int);
        // SAFETY: The values are there, and the call is protected.
        let call = || unsafe { ffi::lua_pcall(state, arguments as c_int, 1, handler) };
        self.shared.is_enforced.set(true);
        let status = match host {
            Some(host) => self.shared.loan.during(host, call),
            None => call(),
        };
        self.shared.is_enforced.set(false);
        self.top += 1;
        if status == 0 { Ok(()) } else { Err(Raised) }
    }

    /// The line that the nearest function from a source of this name is at.
    pub fn line_in(&self, source: &CStr) -> Option<u32> {
        // SAFETY: A record of zeroes is valid, and Lua fills it with a source that ends in a zero.
        unsafe {
            let mut frame: ffi::lua_Debug = std::mem::zeroed();
            (0..64).find_map(|level| {
                let is_known = ffi::lua_getstack(self.state, level, &mut frame) != 0
                    && ffi::lua_getinfo(self.state, c"Sl".as_ptr(), &mut frame) != 0;
                (is_known && CStr::from_ptr(frame.source) == source)
                    .then_some(frame.currentline as u32)
            })
        }
    }

    /// # Safety
    ///
    /// The value must stay on the stack for `'s`.
    #[inline(always)]
    unsafe fn item<'s>(&self, position: usize) -> Item<'s> {
        assert!((1..=self.top).contains(&position));
        let (state, position) = (self.state, position as c_int);
        // SAFETY: There is such a value. Only a string is read as one, and Lua never moves its bytes.
        unsafe {
            match ffi::lua_type(state, position) {
                ffi::LUA_TNIL => Item::Nil,
                ffi::LUA_TBOOLEAN => Item::Boolean(ffi::lua_toboolean(state, position) != 0),
                ffi::LUA_TNUMBER => Item::Number(ffi::lua_tonumber(state, position)),
                ffi::LUA_TSTRING => {
                    let mut len = 0;
                    let text = ffi::lua_tolstring(state, position, &mut len);
                    Item::Text(std::slice::from_raw_parts(text.cast(), len))
                }
                ffi::LUA_TTABLE => Item::Table,
                ffi::LUA_TLIGHTUSERDATA => Item::Null,
                ffi::LUA_TFUNCTION => Item::Other("function"),
                _ => Item::Other("thread"),
            }
        }
    }

    #[inline(always)]
    fn table(&self, position: usize) -> c_int {
        assert!(self.get(position) == Item::Table);
        position as c_int
    }

    /// Accounts for a value that is about to be pushed.
    #[inline(always)]
    fn grow(&mut self) {
        if self.top == self.room {
            // SAFETY: The state is valid.
            assert!(unsafe { ffi::lua_checkstack(self.state, SPARE_VALUES as c_int) } != 0);
            self.room += SPARE_VALUES;
        }
        self.top += 1;
    }

    /// Accounts for values that are about to be popped.
    #[inline(always)]
    fn shrink(&mut self, count: usize) {
        assert!(count <= self.top - self.floor);
        self.top -= count;
    }
}
