//! `COMMAND`: the command table, for clients.

use super::prelude::*;
use crate::commands::spec::{Access, Keys};
use crate::commands::{CATEGORIES, Lookup, Run, all, named, subcommands};
use crate::glob;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    plain("command", -1, "", info),
    plain("command|count", 2, "", count),
    plain("command|docs", -2, "[name ...]", docs),
    plain("command|getkeys", -3, "command [argument ...]", |_, args, out| get_keys(&args[2..], false, out)),
    plain("command|getkeysandflags", -3, "command [argument ...]", |_, args, out| get_keys(&args[2..], true, out)),
    plain("command|info", -2, "[name ...]", info),
    plain("command|list", -2, "[FILTERBY ACLCAT category|PATTERN pattern]", list),
];

const FLAG_NAMES: [(Flags, &str); 11] = [
    (Flags::WRITE, "write"),
    (Flags::READ_ONLY, "readonly"),
    (Flags::GROWS, "denyoom"),
    (Flags::ADMIN, "admin"),
    (Flags::PUBSUB, "pubsub"),
    (Flags::NO_SCRIPT, "noscript"),
    (Flags::BLOCKING, "blocking"),
    (Flags::FAST, "fast"),
    (Flags::NO_AUTH, "no_auth"),
    (Flags::NO_MULTI, "no_multi"),
    (Flags::WHILE_BUSY, "allow_busy"),
];

fn is_supported(command: &&Command) -> bool {
    !matches!(command.run, Run::Unsupported(_)) || subcommands(command).next().is_some()
}

fn top_level() -> impl Iterator<Item = &'static Command> {
    all().iter().filter(|command| command.parts().1.is_none()).filter(is_supported)
}

/// The commands that the arguments name, or all.
fn chosen(args: Args<'_>) -> Vec<Option<&'static Command>> {
    match args.get(2..) {
        None | Some([]) => top_level().map(Some).collect(),
        Some(names) => names.iter().map(|name| named(name).filter(is_supported)).collect(),
    }
}

fn statuses(names: &[impl AsRef<str>], out: &mut Reply) {
    out.set(names.len());
    names.iter().for_each(|name| out.status(name.as_ref()));
}

fn count(_: &mut Db<'_>, _: Args<'_>, out: &mut Reply) -> Result {
    out.count(top_level().count());
    Ok(())
}

fn list(_: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let mut commands: Vec<_> = all().iter().filter(is_supported).collect();
    match &args[2..] {
        [] => {}
        [option, kind, filter] if option.is("filterby") => match &*kind.keyword() {
            b"module" => commands.clear(),
            b"aclcat" => commands.retain(|it| it.is_in(&filter.text().to_lowercase())),
            b"pattern" => commands
                .retain(|it| glob::matches(&filter.to_ascii_lowercase(), it.name.as_bytes())),
            _ => return Err(SYNTAX),
        },
        _ => return Err(SYNTAX),
    }
    out.strings(commands.iter().map(|command| command.name));
    Ok(())
}

fn info(_: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let commands = chosen(args);
    out.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe(command, out),
            None => out.null(),
        }
    }
    Ok(())
}

fn describe(command: &Command, out: &mut Reply) {
    let specs: Vec<_> = command.key_specs.into_iter().flatten().collect();
    let ranges: Vec<_> = specs.iter().filter_map(|spec| range(spec.0)).collect();
    let mut flags: Vec<_> =
        FLAG_NAMES.iter().filter(|it| command.flags.has(it.0)).map(|it| it.1).collect();
    flags.extend(
        (!command.flags.has(Flags::NEEDS_DATA))
            .then_some(["loading", "stale"])
            .into_iter()
            .flatten(),
    );
    flags.extend((ranges.len() < specs.len()).then_some("movablekeys"));
    out.array(10);
    out.text(command.name);
    out.integer(command.arity.into());
    statuses(&flags, out);
    let merged = ranges.into_iter().reduce(|[first, ..], [_, last, step]| [first, last, step]);
    merged.unwrap_or_default().into_iter().for_each(|number| out.integer(number));
    statuses(
        &CATEGORIES
            .iter()
            .filter(|it| command.is_in(it))
            .map(|it| format!("@{it}"))
            .collect::<Vec<_>>(),
        out,
    );
    out.set(0);
    out.set(specs.len());
    specs.into_iter().for_each(|(keys, access)| describe_keys(keys, access, out));
    out.array(subcommands(command).count());
    subcommands(command).for_each(|subcommand| describe(subcommand, out));
}

/// The first position, the last, which may count from the end, and the step.
fn range(keys: Keys) -> Option<[i64; 3]> {
    match keys {
        Keys::One(position) => Some([position.into(), position.into(), 1]),
        Keys::Rest { first, spare, step } => {
            Some([first.into(), -1 - i64::from(spare), step.into()])
        }
        Keys::Counted(_) | Keys::CountedPairs(_) | Keys::Stored => None,
    }
}

fn access_flags(access: Access, args: Args<'_>) -> &'static [&'static str] {
    match access.rights(args) {
        (false, false) => &["RO"],
        (true, false) => &["RO", "access"],
        (false, true) => &["RW", "update"],
        (true, true) => &["RW", "access", "update"],
    }
}

fn describe_keys(keys: Keys, access: Access, out: &mut Reply) {
    type Search<'a> = (&'a str, &'a [(&'a str, i64)]);
    let [begin, find]: [Search<'_>; 2] = match (keys, range(keys)) {
        (_, Some([first, last, step])) => [
            ("index", &[("index", first)]),
            ("range", &[("lastkey", last.min(0)), ("keystep", step), ("limit", 0)]),
        ],
        (Keys::Counted(position), _) => [
            ("index", &[("index", position.into())]),
            ("keynum", &[("keynumidx", 0), ("firstkey", 1), ("keystep", 1)]),
        ],
        _ => [("unknown", &[]); 2],
    };
    out.map(3);
    statuses(access_flags(access, &[]), out.field("flags"));
    for (name, (kind, fields)) in [("begin_search", begin), ("find_keys", find)] {
        out.field(name).map(2);
        out.field("type").text(kind);
        out.field("spec").map(fields.len());
        fields.iter().for_each(|&(name, number)| out.field(name).integer(number));
    }
}

fn get_keys(call: Args<'_>, with_flags: bool, out: &mut Reply) -> Result {
    let command =
        Lookup::default().find(call).ok_or(Error::fixed("ERR Invalid command specified"))?;
    if !command.has_keys() {
        fail!("ERR The command has no key arguments");
    }
    if !command.takes(call.len()) {
        fail!("ERR Invalid number of arguments specified for command");
    }
    let keys: Vec<_> = command.keys(call).collect();
    if keys.is_empty() && !command.flags.has(Flags::SCRIPT) {
        fail!("ERR Invalid arguments specified for command");
    }
    out.array(keys.len());
    for (key, access) in keys {
        if with_flags {
            out.array(2);
        }
        out.bulk(key);
        if with_flags {
            statuses(access_flags(access, call), out);
        }
    }
    Ok(())
}

fn docs(_: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    document(chosen(args).into_iter().flatten().collect(), out);
    Ok(())
}

/// Enough for `redis-cli` to give hints: each part of the syntax is an argument.
fn document(commands: Vec<&Command>, out: &mut Reply) {
    out.map(commands.len());
    for command in commands {
        let (children, mut depth) = (subcommands(command).collect::<Vec<_>>(), 0);
        let is_gap = |letter| {
            depth += i32::from(letter == '[') - i32::from(letter == ']');
            letter == ' ' && depth == 0
        };
        let parts: Vec<_> = command.syntax.split(is_gap).filter(|part| !part.is_empty()).collect();
        out.field(command.name).map(3 + usize::from(!children.is_empty()));
        out.field("summary").text(
            format!("{} {}", command.name.replace('|', " ").to_uppercase(), command.syntax)
                .trim_end(),
        );
        out.field("group").text(command.group);
        out.field("arguments").array(parts.len());
        for part in parts {
            out.map(2);
            out.field("name").text(part);
            out.field("type").text("string");
        }
        if !children.is_empty() {
            document(children, out.field("subcommands"));
        }
    }
}
