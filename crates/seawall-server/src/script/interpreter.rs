//! A sandboxed Lua state, and the scripts that it has compiled.

use std::ffi::CStr;

use foldhash::HashMap;

use super::cache::Sha;
use super::{Script, convert, libraries, natives};
use crate::error::{Result, error};
use crate::node::REDIS_VERSION;
use crate::protocol::{Args, Word};
use crate::raw::{Borrower, Item, Kept, Lua, Raised, Stack};

pub const SOURCE: &CStr = c"@user_script";
/// How many instructions pass between looks at the clock.
const HOOK_INSTRUCTIONS: u16 = 5000;
/// An interpreter that has compiled more scripts than this is replaced.
const MAX_COMPILED: usize = 4096;
/// Garbage past this is collected before the next script, and not left to a thread that may be idle.
const GARBAGE_BYTES: usize = 8 << 20;

pub struct Interpreter {
    /// The generation of the script cache, and the memory limit.
    pub edition: (u64, usize),
    lua: Lua,
    /// What scripts see as `_G`, the table behind that, and what their errors go through.
    environment: Kept,
    globals: Kept,
    handler: Kept,
    compiled: HashMap<Sha, Kept>,
    /// Its size after the last full collection.
    live_bytes: usize,
}

impl Interpreter {
    pub fn new(edition: (u64, usize)) -> Self {
        let mut lua = Lua::new(edition.1, natives::check_killed, HOOK_INSTRUCTIONS);
        let stack = &mut lua.stack();
        stack.push_native(|_| Ok(1));
        stack
            .load(include_bytes!("sandbox.lua"), c"=sandbox", false)
            .expect("the sandbox compiles");
        libraries::push(stack, natives::ALL);
        libraries::push_all(stack);
        stack.push(Item::Text(REDIS_VERSION.as_bytes()));
        stack.call(3, None).expect("the sandbox needs less memory than the lowest limit");
        let [environment, globals, handler] = [1, 2, 3].map(|index| {
            stack.push_index(stack.top(), index);
            stack.keep()
        });
        Self {
            edition,
            lua,
            environment,
            globals,
            handler,
            compiled: HashMap::default(),
            live_bytes: 0,
        }
    }

    /// Whether it is worth keeping, once it has been tidied.
    pub fn is_lean(&mut self) -> bool {
        if self.lua.used_memory() > self.live_bytes + GARBAGE_BYTES.min(self.edition.1 / 4) {
            let stack = &mut self.lua.stack();
            stack.push_kept(self.globals);
            ["KEYS", "ARGV"].into_iter().for_each(|name| set_strings(stack, name, &[]));
            self.lua.collect_garbage();
            self.live_bytes = self.lua.used_memory();
        }
        self.compiled.len() <= MAX_COMPILED && self.live_bytes < self.edition.1 / 2
    }

    pub fn compile(&mut self, script: &Script) -> Result<Kept> {
        if let Some(&function) = self.compiled.get(&script.sha) {
            return Ok(function);
        }
        let stack = &mut self.lua.stack();
        stack.push_kept(self.environment);
        if let Err(Raised) = stack.load(&script.body, SOURCE, true) {
            return Err(error!(
                "ERR Error compiling script (new function): {}",
                message(stack, stack.top())
            ));
        }
        Ok(*self.compiled.entry(script.sha).or_insert(stack.keep()))
    }

    /// Returns a stack with the script's result on top.
    pub fn call(
        &mut self,
        script: &Script,
        keys: Args<'_>,
        arguments: Args<'_>,
        host: &mut Borrower<'_>,
    ) -> Result<Stack<'_>> {
        let (function, mut stack) = (self.compile(script)?, self.lua.stack());
        stack.push_kept(self.globals);
        set_strings(&mut stack, "KEYS", keys);
        set_strings(&mut stack, "ARGV", arguments);
        stack.push_kept(self.handler);
        stack.push_kept(function);
        if stack.call(0, Some(host)).is_ok() {
            return Ok(stack);
        }
        // The handler gives a message and a line. It is not called when memory has run out.
        let (failure, sha) = (stack.top(), script.sha.text());
        if stack.get(failure) != Item::Table {
            return Err(error!("ERR {} script: {sha}", message(&stack, failure)));
        }
        (1..=2).for_each(|index| stack.push_index(failure, index));
        let place = match stack.get(failure + 2) {
            Item::Number(line) => format!(", on {}:{line}.", SOURCE.to_string_lossy()),
            _ => String::new(),
        };
        Err(error!("{} script: {sha}{place}", message(&stack, failure + 1)))
    }
}

/// Sets a field of the table on top.
fn set_strings(stack: &mut Stack<'_>, name: &str, strings: Args<'_>) {
    stack.push(Item::Text(name.as_bytes()));
    stack.push_table(strings.len(), 0);
    for (string, index) in strings.iter().zip(1..=convert::MAX_ITEMS) {
        stack.push(Item::Text(string));
        stack.set_index(index);
    }
    stack.set_field();
}

fn message(stack: &Stack<'_>, position: usize) -> String {
    if let Item::Text(text) = stack.get(position) {
        text.text().into()
    } else {
        "unknown error".into()
    }
}
