//! The server through its sockets.

mod access;
mod atomicity;
mod blocking;
mod contents;
mod differential;
mod failover;
mod keyspace;
mod limits;
mod memory;
mod messages;
mod replication;
mod scripts;
mod snapshots;
mod traffic;

use seawall_testing::{Program, Server, Wire};

fn seawall(settings: &str) -> Server {
    Server::of(Program::Embedded, settings)
}

/// Plays lines of `command => reply`. A reply that ends with `…` need only start so.
#[track_caller]
fn play(wire: &mut Wire, script: &str) {
    for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (command, expected) = line.split_once(" => ").unwrap_or((line, "OK"));
        assert_like(&wire.ask(command), expected, command);
    }
}

#[track_caller]
fn assert_like(reply: &str, expected: &str, what: &str) {
    let is_like =
        expected.strip_suffix('…').map_or(reply == expected, |start| reply.starts_with(start));
    assert!(is_like, "{what}\n    gave {reply}\n     not {expected}");
}

fn figure(server: &Server, field: &str) -> u64 {
    server.info(field).parse().unwrap_or_else(|_| panic!("INFO has no number for {field}"))
}
