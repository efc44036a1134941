//! Saving and loading.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use seawall_testing::{Program, Server, eventually};

use crate::contents::{Contents, assert_same, contents};
use crate::traffic::Traffic;
use crate::{figure, play, seawall};

/// The commands that made each file in `fixtures`.
fn fixture_commands() -> impl Iterator<Item = String> {
    let commands =
        include_str!("../fixtures/commands.txt").lines().filter(|line| !line.starts_with('#'));
    commands.map(|line| line.replace("LONG", &"abc".repeat(100)))
}

fn fill(server: &Server, seed: u64) {
    let (mut wire, mut traffic) = (server.wire(), Traffic::repeatable(seed));
    wire.load(fixture_commands());
    (0..1500).flat_map(|_| traffic.next()).for_each(|command| drop(wire.call(&command)));
}

fn loaded(program: Program, snapshot: &[u8]) -> Contents {
    let mut server = Server::stopped(program, "");
    fs::write(server.snapshot(), snapshot).unwrap();
    server.restart();
    contents(&server)
}

fn check_move(from: Program, to: Program) {
    let server = Server::of(from, "");
    fill(&server, 1);
    server.run::<()>("SAVE");
    assert_same(&loaded(to.clone(), &fs::read(server.snapshot()).unwrap()), &contents(&server));

    let other = Server::of(to, "");
    let (mut source, mut target) = (server.wire(), other.wire());
    for (database, key) in contents(&server).into_keys() {
        [&mut source, &mut target]
            .into_iter()
            .for_each(|wire| play(wire, &format!("SELECT {database}")));
        let (deadline, payload) = (
            source.ask(&format!("PEXPIRETIME {key}")).replace("-1", "0"),
            source.call(&["DUMP", &key]),
        );
        assert_eq!(
            target
                .call(&[
                    b"RESTORE",
                    key.as_bytes(),
                    deadline.as_bytes(),
                    &payload.bytes(),
                    b"ABSTTL"
                ])
                .to_string(),
            "OK"
        );
    }
    assert_same(&contents(&other), &contents(&server));
}

#[test]
fn snapshots_and_payloads_carry_everything() {
    check_move(Program::Embedded, Program::Embedded);
}

#[test]
#[ignore = "needs redis-server"]
fn snapshots_and_payloads_go_to_redis_and_come_from_it() {
    check_move(Program::Embedded, Program::redis());
    check_move(Program::redis(), Program::Embedded);
}

#[test]
fn the_files_of_released_versions_and_of_other_servers_open_whole() {
    let expected = seawall("");
    expected.wire().load(fixture_commands());
    for name in ["seawall-0.1", "redis-6.2", "redis-8.8", "valkey-9.1"] {
        let file =
            fs::read(format!("{}/tests/fixtures/{name}.rdb", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_same(&loaded(Program::Embedded, &file), &contents(&expected));
    }
}

#[test]
fn a_snapshot_shows_the_moment_of_its_command_whatever_follows() {
    let server = seawall("threads 4");
    let mut wire = server.wire();
    fill(&server, 2);
    wire.load((0..3000).flat_map(|it| {
        [format!("SET key{it} v"), format!("ZADD big {it} m{it}"), format!("RPUSH queue {it:030}")]
    }));
    for disturbance in ["SWAPDB 0 1", "FLUSHDB", "SELECT 1\r\nFLUSHALL"] {
        let expected = contents(&server);
        let changes = (0..3000).rev().map(|it| {
            format!(
                "APPEND key{it} {it:0it$}\r\nZINCRBY big 1 m{it}\r\nLPOP queue\r\n",
                it = it % 90
            )
        });
        wire.write(
            format!(
                "BGSAVE\r\nSET key0 new\r\n{}{disturbance}\r\nECHO end\r\n",
                changes.collect::<String>()
            )
            .as_bytes(),
        );
        assert_eq!(wire.hear(), "Background saving started");
        while wire.hear() != "end" {}
        eventually("it is saved", || figure(&server, "rdb_bgsave_in_progress") == 0);
        assert_same(&loaded(Program::Embedded, &fs::read(server.snapshot()).unwrap()), &expected);
    }
}

#[test]
fn a_snapshot_never_shows_half_a_transaction() {
    let (server, is_done) = (seawall("threads 4"), AtomicBool::new(false));
    server.wire().load((0..2000).map(|key| format!("SET {key} 0")));
    thread::scope(|scope| {
        for (mut wire, mut dice) in
            (0..2).map(|seed| (server.wire(), fastrand::Rng::with_seed(seed)))
        {
            let is_done = &is_done;
            scope.spawn(move || {
                let transfer = || {
                    [
                        "MULTI".into(),
                        format!("DECR {}", dice.u32(..2000)),
                        format!("INCR {}", dice.u32(..2000)),
                        "EXEC".into(),
                    ]
                };
                wire.load(
                    std::iter::repeat_with(transfer)
                        .take_while(|_| !is_done.load(SeqCst))
                        .flatten(),
                );
            });
        }
        let files =
            [(); 4].map(|()| (server.run::<()>("SAVE"), fs::read(server.snapshot()).unwrap()).1);
        is_done.store(true, SeqCst);
        for contents in files.map(|file| loaded(Program::Embedded, &file)) {
            let total: i64 =
                contents.values().map(|entry| entry.2[0].parse::<i64>().unwrap()).sum();
            assert_eq!((contents.len(), total), (2000, 0));
        }
    });
}

#[test]
fn a_file_that_cannot_be_loaded_whole_stops_the_start_and_is_left_alone() {
    let good = include_bytes!("../fixtures/seawall-0.1.rdb");
    let altered =
        good.iter().map(|&byte| if byte == b'h' { b'j' } else { byte }).collect::<Vec<_>>();
    for (file, cause) in [
        (&good[..good.len() / 2], "it is cut short"),
        (&altered, "it is corrupt"),
        (b"", "it is cut short"),
        (b"just some text", "it is not an RDB file"),
        (b"REDIS0015\xff", "RDB version 15"),
        (b"REDIS0011\xfe\x00\x15\x06events\x00", "it holds a stream (the key \"events\")"),
        (b"REDIS0011\xfe\x10", "it holds database 16"),
    ] {
        let mut server = Server::stopped(Program::Embedded, "save 1 1");
        fs::write(server.snapshot(), file).unwrap();
        let error = server.try_restart().unwrap_err();
        assert!(error.contains(cause) && error.contains("dump.rdb"), "{error}");
        assert_eq!(fs::read(server.snapshot()).unwrap(), file);
    }
}

#[test]
fn a_rule_or_a_shutdown_saves_and_a_restart_drops_what_has_expired() {
    let mut server = seawall("save 1 2");
    play(&mut server.wire(), "MSET a 1 b 2");
    eventually("the rule has saved", || figure(&server, "rdb_saves") == 1);
    play(&mut server.wire(), "CONFIG SET save 3600\t1\n SET c 3 EX 1000\n SET gone v PX 50");
    server.terminate();
    server.restart();
    eventually("the short key has gone", || server.run::<u8>("DBSIZE") == 3);
    play(&mut server.wire(), "SET d 4\n SHUTDOWN => closed");
    server.restart();
    play(
        &mut server.wire(),
        "MGET a b c d => [1 2 3 4]\n CONFIG SET save 3600\t1\n DEL a => 1\n SHUTDOWN NOSAVE => closed",
    );
    server.restart();
    play(&mut server.wire(), "GET a => 1\n FLUSHALL");
    eventually("the purge is saved", || figure(&server, "rdb_saves") == 1);
    server.restart();
    play(&mut server.wire(), "DBSIZE => 0");
}

#[test]
fn a_save_that_fails_keeps_the_last_file_stops_writes_and_holds_up_a_shutdown() {
    let server = seawall("save 3600 1");
    let (mut wire, draft) = (server.wire(), server.snapshot().with_extension("rdb.tmp"));
    play(&mut wire, "SET k old\n SAVE\n SET k new");
    let last = fs::read(server.snapshot()).unwrap();
    fs::create_dir(&draft).unwrap();
    play(
        &mut wire,
        "SAVE => -ERR the snapshot was not saved…\n SET k v => -MISCONF…\n SHUTDOWN => -ERR Errors trying…\n GET k => new",
    );
    assert_eq!(fs::read(server.snapshot()).unwrap(), last);
    fs::remove_dir(&draft).unwrap();
    play(&mut wire, "SAVE\n SET k newer");
    assert_eq!(
        loaded(Program::Embedded, &fs::read(server.snapshot()).unwrap())[&(0, "k".into())].2,
        ["new"]
    );
}
