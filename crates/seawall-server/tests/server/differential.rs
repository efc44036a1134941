//! The same random commands to Seawall and to Redis.

use seawall_testing::{Program, Reply, Server};

use crate::contents::{assert_same, contents, sort_groups};
use crate::seawall;
use crate::traffic::{Command, Traffic};

/// Takes out of a reply what the protocol leaves open.
fn settle(command: &Command, reply: &mut Reply) {
    let is_nested =
        matches!(reply, Reply::Node(_, parts) if matches!(parts.first(), Some(Reply::Node(..))));
    let width = match &*command[0] {
        "HGETALL" => 2,
        "HRANDFIELD" if command.len() == 4 && !is_nested => 2,
        "KEYS" | "HKEYS" | "HVALS" | "HRANDFIELD" | "SMEMBERS" | "SRANDMEMBER" | "SINTER"
        | "SUNION" | "SDIFF" => 1,
        // Members that are equal as numbers, or as text that has a zero byte, are in any order.
        "SORT" => usize::from(!command[1].starts_with('l')),
        _ => 0,
    };
    if let Reply::Node(_, parts) = reply {
        sort_groups(parts, width);
    }
    settle_zeroes(reply);
}

/// Redis keeps the sign of a zero score in some encodings and not in others.
fn settle_zeroes(reply: &mut Reply) {
    match reply {
        Reply::Leaf(_, text) if text == b"-0" => *text = b"0".into(),
        Reply::Node(_, parts) => parts.iter_mut().for_each(settle_zeroes),
        _ => {}
    }
}

fn compare(ours: &Server, theirs: &Server, seed: u64, protocol: &str) {
    let (mut traffic, mut wires) = (Traffic::repeatable(seed), [ours.wire(), theirs.wire()]);
    for wire in &mut wires {
        assert_eq!(wire.ask("FLUSHALL"), "OK");
        wire.call(&["HELLO", protocol]).parts();
    }
    for step in 0..4000 {
        let commands = traffic.next();
        for command in &commands {
            let [one, other] = wires.each_mut().map(|wire| {
                let mut reply = wire.call(command);
                match &mut reply {
                    Reply::Node(_, parts) if command[0] == "EXEC" => {
                        commands[1..].iter().zip(parts).for_each(|it| settle(it.0, it.1))
                    }
                    reply => settle(command, reply),
                }
                reply
            });
            let shown: Vec<_> =
                commands.iter().map(|command| format!("{:.150}", command.join(" "))).collect();
            let kinds = [&one, &other].map(|reply| format!("{reply:?}"));
            let [one_shown, other_shown] = [&one, &other].map(Reply::to_string);
            assert!(
                one == other,
                "seed {seed}, step {step}, RESP{protocol}: {shown:?}\n ours: {one_shown:.300} {:.30}\ntheirs: {other_shown:.300} {:.30}",
                kinds[0],
                kinds[1]
            );
        }
    }
    assert_same(&contents(ours), &contents(theirs));
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEAWALL_TEST_SEEDS").map_or(3, |count| count.parse().unwrap())
}

#[test]
#[ignore = "needs redis-server"]
fn random_commands_get_the_replies_that_redis_gives() {
    let (ours, theirs) = (seawall(""), Server::of(Program::redis(), ""));
    for seed in seeds() {
        compare(&ours, &theirs, 2 * seed, "2");
        compare(&ours, &theirs, 2 * seed + 1, "3");
    }
}

#[test]
fn the_number_of_shards_makes_no_difference() {
    compare(&seawall("threads 1"), &seawall("threads 16"), 7, "3");
}
