//! Keeps `docs/commands.md` the same as the tables of commands and settings.

use std::fmt::Write;

use super::unsupported::UNSUPPORTED;
use super::{GROUPS, Run, all};
use crate::config::{Config, Setting};

const INTRODUCTION: &str = "\
# Commands and settings

<!-- Generated. After a change to either table, run: SEAWALL_WRITE_MANUAL=1 cargo test -p seawall-server manual -->

What `seawall serve` understands. Each command does what [Redis's](https://redis.io/commands) does, but for the
differences in [the server's manual](server.md#differences-from-redis).
";

fn code<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words
        .into_iter()
        .map(|word| format!("`{}`", word.replace('|', "\\|")))
        .collect::<Vec<_>>()
        .join(", ")
}

fn page() -> Result<String, std::fmt::Error> {
    let mut page = String::from(INTRODUCTION);
    for (group, _) in GROUPS {
        writeln!(
            page,
            "\n## {}\n\n| Command | Arguments |\n|---|---|",
            group.replace("sortedset", "sorted set")
        )?;
        let is_listed =
            |it: &&super::Command| it.group == *group && !matches!(it.run, Run::Unsupported(_));
        let is_leaf = |it: &&super::Command| {
            !it.name.ends_with("|help")
                && (it.arity == -1 || super::subcommands(it).next().is_none())
        };
        let mut commands: Vec<_> = all().iter().filter(is_listed).filter(is_leaf).collect();
        commands.sort_by_key(|command| command.name);
        for command in commands {
            let syntax = code(Some(command.syntax).filter(|syntax| !syntax.is_empty()));
            writeln!(page, "| `{}` | {syntax} |", command.name.replace('|', " ").to_uppercase())?;
        }
    }
    writeln!(page, "\n## Not supported\n\n| Commands | Answer |\n|---|---|")?;
    for (_, error, names) in UNSUPPORTED {
        writeln!(page, "| {} | `{error}` |", code(names.to_uppercase().split(' ')))?;
    }
    writeln!(
        page,
        "\n## Settings\n\nEach is a flag of `seawall serve`. `CONFIG SET` can change those marked live."
    )?;
    writeln!(page, "\n| Setting | Default | Live | Meaning |\n|---|---|---|---|")?;
    let defaults = Config::default();
    for setting in Setting::all().iter().filter(|setting| setting.has_effect()) {
        let default = match setting.name() {
            "maxmemory" => "3/4 of the memory".into(),
            "threads" => "one for each core".into(),
            _ => code(Some(&*setting.read(&defaults)).filter(|value| !value.is_empty())),
        };
        let (names, live) =
            (code(setting.names().iter().copied()), if setting.is_live() { "yes" } else { "" });
        writeln!(page, "| {names} | {default} | {live} | {}. |", setting.about())?;
    }
    let (fixed, inert): (Vec<_>, Vec<_>) = Setting::all()
        .iter()
        .filter(|it| !it.has_effect())
        .partition(|it| it.write(&mut defaults.clone(), "other").is_err());
    let fixed: Vec<_> =
        fixed.iter().map(|it| format!("{} {}", it.name(), it.read(&defaults))).collect();
    writeln!(page, "\nThese can have no other value: {}.", code(fixed.iter().map(String::as_str)))?;
    writeln!(
        page,
        "\nThese are accepted and have no effect: {}.",
        code(inert.iter().map(|it| it.name()))
    )?;
    Ok(page)
}

#[test]
fn the_manual_lists_what_the_tables_hold() {
    let (path, page) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md"), page().unwrap());
    if std::env::var_os("SEAWALL_WRITE_MANUAL").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "docs/commands.md is out of date; its first lines say what to run"
    );
}
