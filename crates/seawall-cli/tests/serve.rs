//! `seawall serve` as a process: its flags, its signals, and what a crash leaves.

use std::process::Command;
use std::time::Duration;

use seawall_testing::{Program, Server, eventually};

const BINARY: &str = env!("CARGO_BIN_EXE_seawall");

fn serve(settings: &str) -> Server {
    Server::of(Program::Seawall(BINARY.into()), settings)
}

#[test]
fn flags_are_spelt_as_in_redis() {
    let server =
        serve("maxmemory 100mb\nmaxmemory-policy allkeys-lru\nrequirepass -secret\nsave 60 5");
    let mut wire = server.wire();
    assert_eq!(wire.ask("AUTH -secret"), "OK");
    assert_eq!(
        wire.ask("CONFIG GET maxmemory maxmemory-policy save"),
        "[maxmemory 104857600 maxmemory-policy allkeys-lru save 60 5]"
    );
    eventually("it has said where it is", || server.log().contains(&server.url()));
    assert!(!server.log().contains("secret"));
}

#[test]
fn a_wrong_flag_is_named() {
    let taken = serve("");
    for (flags, complaint) in [
        ("--maxmemory lots", "--maxmemory: argument must be a memory value"),
        ("--maxmemory-policy best", "allkeys-lru"),
        ("--maxmemroy 1gb", "--maxmemory"),
        ("--dir /no/such/folder", "cannot use dir /no/such/folder"),
        ("--tls-port any --port 0", "tls-ca-cert-file"),
        ("--user app on +nope", "+nope"),
        (&format!("--port {}", taken.port), "cannot listen on 127.0.0.1"),
    ] {
        let output = Command::new(BINARY).arg("serve").args(flags.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(complaint), "{flags}: {message}");
    }
}

#[test]
fn sigterm_saves_every_write_that_was_acknowledged() {
    let mut server = serve("save 3600 1");
    let mut wire = server.wire();
    assert_eq!(wire.ask("INCR n"), "1");
    let writer = std::thread::spawn(move || {
        (0..).map_while(|_| wire.ask("INCR n").parse::<u64>().ok()).last()
    });
    server.terminate();
    let acknowledged = writer.join().unwrap().unwrap_or(1);
    server.restart();
    assert!(server.run::<u64>("GET n") >= acknowledged);
}

#[test]
fn after_each_of_a_hundred_kills_during_a_save_a_whole_snapshot_loads() {
    let (mut server, mut dice, mut interrupted) = (serve(""), fastrand::Rng::with_seed(1), 0);
    let value = "v".repeat(2000);
    server.wire().load(
        (0..2000)
            .map(|key| format!("SET {key} {value}"))
            .chain(["MSET first 0 last 0".into(), "SAVE".into()]),
    );
    let draft = server.snapshot().with_extension("rdb.tmp");
    for round in 1..=100 {
        _ = std::fs::remove_file(&draft);
        server.wire().load([format!("MSET first {round} last {round}"), "BGSAVE".into()]);
        std::thread::sleep(Duration::from_micros(dice.u64(..10_000)));
        server.kill();
        interrupted += usize::from(draft.exists());
        server.restart();
        let (first, last): (u32, u32) = server.run("MGET first last");
        assert_eq!((first, server.run("DBSIZE")), (last, 2002));
    }
    assert!(interrupted > 0, "no kill fell within a save");
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_room_during_a_save_leaves_the_last_file() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let mut server = serve("");
    let mut wire = server.wire();
    wire.load(["SET k old".into(), "SAVE".into(), format!("SET k {}", "v".repeat(3 << 20))]);
    prlimit(server.pid(), Resource::Fsize, Rlimit { current: Some(1 << 20), maximum: None })
        .unwrap();
    assert!(wire.ask("SAVE").starts_with("-ERR the snapshot was not saved: File too large"));
    assert!(!server.snapshot().with_extension("rdb.tmp").exists());
    server.restart();
    assert_eq!(server.run::<String>("GET k"), "old");
}

#[test]
fn wait_counts_no_stopped_replica_and_no_client_can_write_during_a_shutdown() {
    let primary = serve("threads 4\nsave 3600 1");
    let replica = serve(&format!("replicaof 127.0.0.1 {}", primary.port));
    replica.await_sync();
    let (mut worker, mut producer, mut closer) = (primary.wire(), primary.wire(), primary.wire());
    for _ in 0..5 {
        assert_eq!(worker.ask("WAIT 1 0"), "1");
        replica.pause();
        eventually("it has stopped", || (worker.ask("SET k v"), worker.ask("WAIT 1 5")).1 == "0");
        worker.write(b"BLMOVE q done LEFT RIGHT 0\r\nWAIT 1 5\r\n");
        producer.load(
            ["LPUSH q job".into()].into_iter().chain((0..10).map(|it| format!("SET {it} v"))),
        );
        assert_eq!([worker.hear(), worker.hear()], ["job", "0"]);
        replica.resume();
    }
    replica.pause();
    eventually("it is behind", || (worker.ask("SET k v"), worker.ask("WAIT 1 5")).1 == "0");
    closer.send("SHUTDOWN");
    let writer = std::thread::spawn(move || {
        (0..).map_while(|_| worker.ask("INCR n").parse::<u64>().ok()).last()
    });
    eventually("writes are held", || primary.info("blocked_clients") == "2");
    let count = producer.ask("GET n");
    assert_eq!(producer.ask("CLIENT UNPAUSE"), "OK");
    std::thread::sleep(Duration::from_millis(50));
    replica.resume();
    assert_eq!(writer.join().unwrap().map_or("nil".into(), |last| last.to_string()), count);
}
