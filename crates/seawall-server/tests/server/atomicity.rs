//! What clients on different threads see of each other.

use std::thread;

use crate::{play, seawall};

const ACCOUNTS: usize = 8;
const TRANSFER: &str = "redis.call('DECRBY', KEYS[1], 3) return redis.call('INCRBY', ARGV[1], 3)";

#[test]
fn transactions_scripts_and_commands_of_many_keys_are_never_seen_half_done() {
    let server = seawall("threads 4");
    let names = |prefix: &str| {
        (0..ACCOUNTS).map(|it| format!("{prefix}{it}")).collect::<Vec<_>>().join(" ")
    };
    play(&mut server.wire(), "SET ball0 v");
    thread::scope(|scope| {
        for seed in 0..4 {
            let (mut wire, mut dice) = (server.wire(), fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for round in 0..600 {
                    let (from, to) = (dice.usize(..ACCOUNTS), dice.usize(..ACCOUNTS));
                    wire.load([
                        "MULTI".into(),
                        format!("DECR account{from}"),
                        format!("INCR account{to}"),
                        "EXEC".into(),
                    ]);
                    wire.call(&[
                        "EVAL",
                        TRANSFER,
                        "1",
                        &format!("account{from}"),
                        &format!("account{to}"),
                    ]);
                    wire.load([format!(
                        "MSET {} {seed}-{round}",
                        names("twin").replace(' ', &format!(" {seed}-{round} "))
                    )]);
                    wire.ask(&format!("RENAME ball{from} ball{to}"));

                    wire.send(&format!("MGET {}", names("account")));
                    assert_eq!(
                        wire.read()
                            .parts()
                            .iter()
                            .map(|it| it.to_string().parse().unwrap_or(0))
                            .sum::<i64>(),
                        0
                    );
                    wire.send(&format!("MGET {}", names("twin")));
                    assert!(wire.read().parts().windows(2).all(|pair| pair[0] == pair[1]));
                    assert_eq!(wire.ask(&format!("EXISTS {}", names("ball"))), "1");
                }
            });
        }
    });
}

#[test]
fn increments_guarded_by_watch_are_not_lost() {
    let server = seawall("threads 4");
    thread::scope(|scope| {
        for mut wire in (0..4).map(|_| server.wire()) {
            scope.spawn(move || {
                let attempts = std::iter::repeat_with(|| {
                    wire.ask("WATCH n");
                    let next = wire.ask("GET n").parse().unwrap_or(0) + 1;
                    wire.load(["MULTI".into(), format!("SET n {next}")]);
                    wire.ask("EXEC")
                });
                attempts.filter(|outcome| outcome == "[OK]").take(200).count()
            });
        }
    });
    play(&mut server.wire(), "GET n => 800");
}

#[test]
fn a_transaction_with_a_refused_command_does_nothing() {
    play(
        &mut seawall("").wire(),
        "
        MULTI
        NOPE => -ERR unknown command 'NOPE'…
        SET k 1 => QUEUED
        EXEC => -EXECABORT…
        EXISTS k => 0",
    );
}
