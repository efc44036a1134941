//! Malformed input, and clients that ask too much. Each costs only its own connection.

use std::io::{Read, Write};

use seawall_testing::{Reply, Wire, encode, eventually};

use crate::{assert_like, figure, play, seawall};

#[test]
fn malformed_input_is_answered_and_closes_only_that_connection() {
    let server = seawall("");
    let mut bystander = server.wire();
    for (input, error) in [
        ("*3000000000\r\n", "invalid multibulk length"),
        ("*1\r\n$-5\r\n", "invalid bulk length"),
        ("*1\r\n$600000000\r\n", "invalid bulk length"),
        ("*1\r\nPING\r\n", "expected '$', got 'P'"),
        ("GET \"a\r\n", "unbalanced quotes in request"),
    ] {
        let mut wire = server.wire();
        wire.write(format!("PING\r\n{input}").as_bytes());
        assert_eq!(
            [(); 3].map(|()| wire.hear()),
            ["PONG", &format!("-ERR Protocol error: {error}"), "closed"]
        );
    }
    play(&mut bystander, "PING => PONG");
}

#[test]
fn a_claimed_length_takes_no_memory() {
    let server = seawall("");
    let mut wires: Vec<_> = (0..20).map(|_| server.wire()).collect();
    wires.iter_mut().for_each(|wire| wire.write(b"PING\r\n*16000000\r\n$500000000\r\nsome"));
    wires.iter_mut().for_each(|wire| assert_eq!(wire.hear(), "PONG"));
    assert!(figure(&server, "used_memory") < 1 << 20);
}

#[test]
fn a_connection_that_speaks_http_is_closed_before_its_body() {
    let server = seawall("");
    for request in [
        "POST / HTTP/1.1\r\n\r\nSET k v\r\n",
        "PUT / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k v\r\n",
    ] {
        let mut wire = server.wire();
        wire.write(request.as_bytes());
        assert!((0..2).any(|_| wire.read() == Reply::Closed));
    }
    play(&mut server.wire(), "EXISTS k => 0");
}

#[test]
fn before_auth_only_small_commands_are_read() {
    let server = seawall("requirepass secret");
    for (input, error) in [("*11\r\n", "multibulk"), ("*1\r\n$20000\r\n", "bulk")] {
        let mut wire = server.wire();
        wire.write(input.as_bytes());
        assert_eq!(wire.hear(), format!("-ERR Protocol error: unauthenticated {error} length"));
    }
    let (mut wire, mut pipeline) = (server.wire(), b"AUTH secret\r\n".to_vec());
    encode(&["SET", "k", &"v".repeat(100_000)], &mut pipeline);
    wire.write(&pipeline);
    assert_eq!([wire.hear(), wire.hear()], ["OK", "OK"]);
}

#[test]
fn too_much_input_or_too_many_clients_are_turned_away() {
    let server = seawall("client-query-buffer-limit 1mb\nmaxclients 2");
    let (mut first, mut second) = (server.wire(), server.wire());
    play(&mut first, "PING => PONG");
    play(&mut second, "MULTI");
    assert_eq!(server.wire().hear(), "-ERR max number of clients reached");
    assert_eq!(first.call(&["SET", "k", &"v".repeat(3 << 20)]), Reply::Closed);
    assert!((0..30).any(|_| second.call(&["SET", "k", &"v".repeat(100_000)]) == Reply::Closed));
}

#[test]
fn a_subscriber_that_does_not_read_is_closed() {
    let server = seawall("client-output-buffer-limit pubsub 1mb 0 0");
    let (mut slow, mut wire, message) = (server.wire(), server.wire(), "m".repeat(100_000));
    slow.ask("SUBSCRIBE c");
    eventually("it has no subscriber", || {
        wire.call(&["PUBLISH", "c", &message]).to_string() == "0"
    });
    assert_eq!(figure(&server, "client_output_buffer_limit_disconnections"), 1);
}

#[test]
fn a_long_pipeline_that_is_read_late_takes_flat_memory_and_loses_nothing() {
    let server = seawall("");
    let (mut wire, value) = (server.wire(), "v".repeat(8000));
    wire.call(&["SET", "k", &value]);
    wire.write("GET k\r\n".repeat(30_000).as_bytes());
    eventually("replies have backed up", || figure(&server, "mem_clients_normal") > 8 << 20);
    for index in 0..30_000 {
        assert_eq!(wire.read().bytes().len(), value.len());
        assert!(index % 5000 != 0 || figure(&server, "used_memory") < 80 << 20);
    }
}

#[test]
fn a_reply_past_the_limit_closes_the_connection_without_being_built() {
    let server = seawall("");
    play(&mut server.wire(), "SADD s a => 1\n SRANDMEMBER s -9000000000000 => closed");
    play(&mut server.wire(), "SETRANGE k 536870912 x => -ERR string exceeds maximum allowed size…");
}

#[test]
fn what_was_sent_before_a_half_close_is_done_and_answered() {
    let server = seawall("");
    let (mut stream, mut replies) =
        (std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap(), String::new());
    stream.write_all("INCR n\n".repeat(100_000).as_bytes()).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_string(&mut replies).unwrap();
    assert!(replies.ends_with(":100000\r\n"));
}

#[test]
fn no_arguments_make_any_command_panic() {
    let server = seawall("proto-max-bulk-len 1mb\nclient-output-buffer-limit normal 0 0 0");
    let (mut wire, mut dice) = (server.wire(), fastrand::Rng::with_seed(1));
    let skipped = "shutdown quit monitor sync psync replconf replicaof slaveof subscribe client|reply client|pause client|kill acl|setuser reset multi hello";
    let names = wire.call(&["COMMAND", "LIST"]).parts().into_iter().map(|name| name.to_string());
    let names: Vec<_> =
        names.filter(|name| !skipped.split(' ').any(|it| name.ends_with(it))).collect();
    let words = "s l h t z 0 1 2 3 -1 -2 9223372036854775807 -9223372036854775808 inf nan ( [ * # \u{e9}  count limit left min by get store weights rank bit i64 set ex match";
    let words: Vec<_> = words.split(' ').collect();
    for _ in 0..30_000 {
        let mut command: Vec<_> = dice.choice(&names).unwrap().split('|').collect();
        command.extend(
            (0..dice.usize(..7))
                .map(|_| words[dice.usize(..words.len()) % [13, words.len()][dice.usize(..2)]]),
        );
        let mut pipeline =
            b"MULTI\r\nSET s 12\r\nRPUSH l a b\r\nHSET h 1 2\r\nSADD t 1\r\nZADD z 1 a\r\n"
                .to_vec();
        encode(&command, &mut pipeline);
        wire.write(&[&pipeline[..], b"EXEC\r\nFLUSHALL\r\n"].concat());
        let replies = [(); 9].map(|()| wire.hear());
        assert_like(&replies[8], "OK", &command.join(" "));
    }
}

#[test]
fn idle_connections_hold_no_memory_and_watches_do() {
    let server = seawall("requirepass secret");
    let mut wires: Vec<_> = (0..30).map(|_| server.wire()).collect();
    wires[0].load(
        ["AUTH secret".into()].into_iter().chain((0..5000).map(|it| format!("RPUSH l {it:0100}"))),
    );
    for wire in &mut wires {
        wire.write(b"AUTH secret\r\nLRANGE l 0 -1\r\n");
        assert_eq!((wire.hear(), wire.read().parts().len()), ("OK".into(), 5000));
    }
    let used = |wire: &mut Wire| {
        wire.call(&["MEMORY", "STATS"]).parts()[3].to_string().parse::<usize>().unwrap()
    };
    eventually("only the list takes memory", || used(&mut wires[0]) < 1 << 20);
    wires[0].call(&["WATCH", &"k".repeat(3 << 20)]);
    assert!(used(&mut wires[0]) > 6 << 20);
}

#[test]
fn a_client_that_was_blocked_is_not_taken_for_idle() {
    let server = seawall("timeout 2");
    let (mut idle, mut wire) = (server.wire(), server.wire());
    play(&mut wire, "BLPOP q 3 => nil");
    assert_eq!(idle.hear(), "closed");
    play(&mut wire, "BLPOP q 1.1 => nil");
}
