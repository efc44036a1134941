//! Managing users.

use super::clients::disconnect;
use super::prelude::*;
use crate::acl::{Selector, User, Users};
use crate::commands::{self, CATEGORIES, Lookup, misused};
use crate::error::error;
use crate::machine;
use crate::pubsub::Family;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    session("acl|cat", -2, "[category]", categories),
    admin("acl|deluser", -3, "username [username ...]", delete_users),
    admin("acl|dryrun", -4, "username command [argument ...]", dry_run),
    session("acl|genpass", -2, "[bits]", generate_password),
    admin("acl|getuser", 3, "username", get_user),
    admin("acl|list", 2, "", |it, _| list(it, User::to_string)),
    admin("acl|load", 2, "", load),
    admin("acl|log", -2, "[count|RESET]", log),
    admin("acl|save", 2, "", save),
    admin("acl|setuser", -3, "username [rule ...]", set_user).is(Flags::SECRET),
    admin("acl|users", 2, "", |it, _| list(it, |user| user.name.clone())),
    session("acl|whoami", 2, "", who_am_i),
];

fn list(session: &mut Session<'_, '_>, show: fn(&User) -> String) -> Result {
    session.out.strings(session.db.state.users.all().map(show));
    Ok(())
}

fn who_am_i(session: &mut Session<'_, '_>, _: Args<'_>) -> Result {
    session.out.text(&session.client.user.name);
    Ok(())
}

fn categories(Session { out, .. }: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    match args[2..] {
        [] => out.strings(CATEGORIES),
        [name] => {
            let Some(category) = CATEGORIES.iter().find(|it| name.is(it)) else {
                fail!("ERR Unknown category '{}'", name.quoted())
            };
            out.strings(
                commands::all()
                    .iter()
                    .filter(|it| it.is_in(category))
                    .map(|it| it.name)
                    .collect::<Vec<_>>(),
            );
        }
        _ => return Err(misused(args)),
    }
    Ok(())
}

fn generate_password(session: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    let bits @ 1..=4096 = args.get(2).map_or(Ok(256), |bits| bits.integer())? else {
        fail!(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096"
        );
    };
    session.out.text(machine::random_hex((bits as usize).div_ceil(4)));
    Ok(())
}

fn set_user(session: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    session
        .db
        .update(|state| state.users.set(args[2], &args[3..]))
        .map_err(|why| error!("ERR {why}"))?;
    enforce(session);
    session.out.ok();
    Ok(())
}

fn delete_users(session: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    if args[2..].contains(&&b"default"[..]) {
        fail!("ERR The 'default' user cannot be removed");
    }
    let deleted = session
        .db
        .update(|state| args[2..].iter().filter(|name| state.users.remove(&name.text())).count());
    enforce(session);
    session.out.count(deleted);
    Ok(())
}

/// Disconnects the clients whose user is gone, or has lost a channel that they listen to.
fn enforce(session: &mut Session<'_, '_>) {
    let (node, state) = (session.db.node, session.db.state.clone());
    let user_of = |peer: &crate::client::Peer| state.users.get(&peer.profile.lock().user);
    let mut doomed = node.peers();
    doomed.retain(|peer| user_of(peer).is_none());
    node.channels.for_each(|family, name, peer| {
        if user_of(peer).is_some_and(|user| !user.may_hear(name, family == Family::Pattern)) {
            doomed.push(peer.clone());
        }
    });
    doomed.iter().for_each(|peer| disconnect(session, peer));
    session.refresh();
}

fn get_user(Session { db, out, .. }: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    let Some(user) = db.state.users.get(&args[2].text()) else {
        out.null();
        return Ok(());
    };
    let describe = |selector: &Selector, out: &mut Reply| {
        out.field("commands").text(selector.command_rules());
        out.field("keys").text(selector.key_rules());
        out.field("channels").text(selector.channel_rules());
    };
    out.map(6);
    out.field("flags").set(user.flags().len());
    user.flags().into_iter().for_each(|flag| out.text(flag));
    out.field("passwords").strings(user.password_hashes());
    describe(&user.selectors[0], out);
    out.field("selectors").array(user.selectors.len() - 1);
    for selector in &user.selectors[1..] {
        out.map(3);
        describe(selector, out);
    }
    Ok(())
}

fn dry_run(Session { db, out, .. }: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    let Some(user) = db.state.users.get(&args[2].text()) else {
        fail!("ERR User '{}' not found", args[2].quoted())
    };
    let Some(command) = Lookup::default().find(&args[3..]) else {
        fail!("ERR Command '{}' not found", args[3].quoted())
    };
    if !command.takes(args.len() - 3) {
        return Err(Error::arity(command.name));
    }
    match user.check(command, &args[3..]) {
        Ok(()) => out.ok(),
        Err(refusal) => out.text(refusal.describe(&user.name, true)),
    }
    Ok(())
}

fn log(Session { db, out, .. }: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    let mut entries = db.node.refusals.entries.lock();
    let count = match args[2..] {
        [] => 10,
        [option] if option.is("reset") => {
            entries.clear();
            out.ok();
            return Ok(());
        }
        [count] => count.integer()?.max(0) as usize,
        _ => return Err(misused(args)),
    };
    out.array(count.min(entries.len()));
    for entry in entries.iter().take(count) {
        out.map(10);
        out.field("count").count(entry.count);
        out.field("reason").text(entry.refusal.reason());
        out.field("context").text(entry.context);
        out.field("object").text(entry.refusal.object());
        out.field("username").text(&entry.user);
        out.field("age-seconds").double((db.now - entry.updated).max(0) as f64 / 1000.0);
        out.field("client-info").text(&entry.client);
        out.field("entry-id").count(entry.id);
        out.field("timestamp-created").integer(entry.created);
        out.field("timestamp-last-updated").integer(entry.updated);
    }
    Ok(())
}

const NO_FILE: Error =
    Error::fixed("ERR This instance is not configured to use an ACL file. Start it with aclfile.");

fn load(session: &mut Session<'_, '_>, _: Args<'_>) -> Result {
    session.db.state.config.aclfile.as_ref().ok_or(NO_FILE)?;
    let users = Users::from_config(&session.db.state.config).map_err(|why| error!("ERR {why}"))?;
    session.db.update(|state| state.users = users);
    enforce(session);
    session.out.ok();
    Ok(())
}

fn save(Session { db, out, .. }: &mut Session<'_, '_>, _: Args<'_>) -> Result {
    let path = db.state.config.aclfile.as_ref().ok_or(NO_FILE)?;
    db.state
        .users
        .save(path)
        .map_err(|why| error!("ERR There was an error trying to save the ACLs: {why}"))?;
    out.ok();
    Ok(())
}
