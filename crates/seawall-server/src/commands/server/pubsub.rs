//! Publishing and subscribing.

use super::prelude::*;
use crate::client::interest_bytes;
use crate::commands::{Channels, misused};
use crate::pubsub::Family::{self, Channel, Pattern, Shard};

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    listening(session("psubscribe", -2, "pattern [pattern ...]", |it, args| subscribe(it, args, Pattern))).on(Channels::Patterns),
    speaking(plain("publish", 3, "channel message", |db, args, out| publish(db, args, Channel, out))),
    plain("pubsub|channels", -2, "[pattern]", |db, args, out| names(db, args, Channel, out)).is(Flags::PUBSUB),
    plain("pubsub|numpat", 2, "", pattern_count).is(Flags::PUBSUB),
    plain("pubsub|numsub", -2, "[channel ...]", |db, args, out| counts(db, args, Channel, out)).is(Flags::PUBSUB),
    plain("pubsub|shardchannels", -2, "[pattern]", |db, args, out| names(db, args, Shard, out)).is(Flags::PUBSUB),
    plain("pubsub|shardnumsub", -2, "[channel ...]", |db, args, out| counts(db, args, Shard, out)).is(Flags::PUBSUB),
    listening(session("punsubscribe", -1, "[pattern ...]", |it, args| unsubscribe(it, args, Pattern))),
    speaking(plain("spublish", 3, "channel message", |db, args, out| publish(db, args, Shard, out))),
    listening(session("ssubscribe", -2, "channel [channel ...]", |it, args| subscribe(it, args, Shard))).on(Channels::All),
    listening(session("subscribe", -2, "channel [channel ...]", |it, args| subscribe(it, args, Channel))).on(Channels::All),
    listening(session("sunsubscribe", -1, "[channel ...]", |it, args| unsubscribe(it, args, Shard))),
    listening(session("unsubscribe", -1, "[channel ...]", |it, args| unsubscribe(it, args, Channel))),
];

const fn listening(command: Command) -> Command {
    command.is(Flags::PUBSUB).is(Flags::WHILE_SUBSCRIBED).is(Flags::ALWAYS_HEARD)
}

const fn speaking(command: Command) -> Command {
    command.is(Flags::PUBSUB).is(Flags::FAST).is(Flags::MAY_REPLICATE).on(Channels::First)
}

fn publish(db: &mut Db<'_>, args: Args<'_>, family: Family, out: &mut Reply) -> Result {
    out.count(db.node.channels.publish(family, args[1], args[2]));
    db.replicate_as(args);
    Ok(())
}

fn subscribe(session: &mut Session<'_, '_>, args: Args<'_>, family: Family) -> Result {
    for &name in &args[1..] {
        if session.client.subscriptions[family as usize].insert(name.into()) {
            session.client.subscription_bytes += interest_bytes(name);
        }
        session.db.node.channels.subscribe(family, name, &session.client.peer);
        confirm(session, family, "subscribe", Some(name));
    }
    Ok(())
}

fn unsubscribe(session: &mut Session<'_, '_>, args: Args<'_>, family: Family) -> Result {
    let names: Vec<Box<[u8]>> = match &args[1..] {
        [] => session.client.subscriptions[family as usize].iter().cloned().collect(),
        names => names.iter().map(|&name| name.into()).collect(),
    };
    for name in &names {
        if session.client.subscriptions[family as usize].remove(name) {
            session.client.subscription_bytes -= interest_bytes(name);
        }
        session.db.node.channels.unsubscribe(family, name, &session.client.peer);
        // A RESP2 client would take a message after the last confirmation for a reply.
        if session.db.may_block {
            session.client.collect(session.out);
        }
        confirm(session, family, "unsubscribe", Some(name));
    }
    if names.is_empty() {
        confirm(session, family, "unsubscribe", None);
    }
    Ok(())
}

fn confirm(
    Session { client, out, .. }: &mut Session<'_, '_>,
    family: Family,
    action: &str,
    name: Option<&[u8]>,
) {
    let [channels, patterns, shards] = client.subscriptions.each_ref().map(|names| names.len());
    client.is_subscriber = channels + patterns + shards > 0;
    out.push(3);
    out.text([family.prefix(), action].concat());
    out.optional(name);
    out.count(if family == Shard { shards } else { channels + patterns });
}

fn names(db: &mut Db<'_>, args: Args<'_>, family: Family, out: &mut Reply) -> Result {
    if args.len() > 3 {
        return Err(misused(args));
    }
    out.strings(db.node.channels.names(family, args.get(2).map_or(b"*", |pattern| pattern)));
    Ok(())
}

fn counts(db: &mut Db<'_>, args: Args<'_>, family: Family, out: &mut Reply) -> Result {
    out.array(2 * (args.len() - 2));
    for name in &args[2..] {
        out.bulk(name);
        out.count(db.node.channels.subscriber_count(family, name));
    }
    Ok(())
}

fn pattern_count(db: &mut Db<'_>, _: Args<'_>, out: &mut Reply) -> Result {
    out.count(db.node.channels.name_count(Pattern));
    Ok(())
}
