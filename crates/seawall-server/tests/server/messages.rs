//! Pub/sub, keyspace notifications and client tracking.

use std::thread;

use crate::{play, seawall};

#[test]
fn each_kind_of_subscription_hears_its_own_messages() {
    let server = seawall("");
    let mut listener = server.wire();
    play(
        &mut listener,
        "
        SUBSCRIBE news => [subscribe news 1]
        PSUBSCRIBE n* => [psubscribe n* 2]
        SSUBSCRIBE news => [ssubscribe news 1]
        PING => [pong ]
        GET k => -ERR Can't execute 'get'…",
    );
    play(
        &mut server.wire(),
        "PUBLISH news a => 2\n SPUBLISH news b => 1\n PUBLISH other c => 0\n PUBSUB NUMSUB news => [news 1]",
    );
    assert_eq!(
        [(); 3].map(|()| listener.hear()),
        ["[message news a]", "[pmessage n* news a]", "[smessage news b]"]
    );
    play(&mut listener, "RESET => RESET\n PUBLISH news a => 0");
}

#[test]
fn a_key_that_expires_unread_is_announced() {
    let server = seawall("notify-keyspace-events KEA");
    let mut listener = server.wire();
    listener.ask("SUBSCRIBE __keyspace@2__:k");
    play(&mut server.wire(), "SELECT 2\n RPUSH k a => 1\n LPOP k => a\n SET k v PX 30");
    for event in ["rpush", "lpop", "del", "set", "expire", "expired"] {
        assert_eq!(listener.hear(), format!("[message __keyspace@2__:k {event}]"));
    }
}

#[test]
fn tracking_follows_reads_prefixes_and_redirects() {
    let server = seawall("");
    let [mut reader, mut watcher, mut old, mut target, mut writer] =
        [(); 5].map(|()| server.wire());
    play(
        &mut reader,
        "HELLO 3 => [server redis version 7.4…\n CLIENT TRACKING ON\n GET user:1 => nil",
    );
    play(&mut watcher, "HELLO 3 => [server…\n CLIENT TRACKING ON BCAST PREFIX user:");
    play(
        &mut old,
        &format!("CLIENT TRACKING ON REDIRECT {}\n GET user:2 => nil", target.ask("CLIENT ID")),
    );
    target.ask("SUBSCRIBE __redis__:invalidate");
    play(&mut writer, "MSET user:1 a user:2 b other c\n SET user:1 again\n FLUSHALL");
    assert_eq!([reader.hear(), reader.hear()], [">[invalidate [user:1]]", ">[invalidate nil]"]);
    assert_eq!(watcher.hear(), ">[invalidate [user:1 user:2]]");
    assert_eq!(target.hear(), "[message __redis__:invalidate [user:2]]");
}

#[test]
fn a_client_side_cache_is_never_left_stale() {
    let server = seawall("threads 4");
    let (mut reader, mut writer) = (server.wire(), server.wire());
    play(&mut reader, "HELLO 3 => [server…\n CLIENT TRACKING ON");
    thread::scope(|scope| {
        scope.spawn(|| (0..5000).for_each(|_| drop(writer.ask("INCR n"))));
        // Each value but the last is followed by its invalidation. A lost one would hang here.
        while reader.ask("GET n") != "5000" {
            assert_eq!(reader.hear(), ">[invalidate [n]]");
        }
    });
}

#[test]
fn secrets_stay_out_of_the_slow_log_and_the_monitor() {
    let server = seawall("slowlog-log-slower-than 0");
    let (mut wire, mut monitor) = (server.wire(), server.wire());
    monitor.ask("MONITOR");
    play(&mut wire, "ACL SETUSER app on >hunter2 +@all\n AUTH app hunter2");
    let (log, line) = (wire.ask("SLOWLOG GET"), monitor.hear());
    assert!(log.contains("[AUTH (redacted) (redacted)]") && !log.contains("hunter2"), "{log}");
    assert!(line.ends_with(r#""AUTH" "(redacted)" "(redacted)""#), "{line}");
}

#[test]
fn turning_replies_off_silences_a_blocked_command_and_no_message() {
    let server = seawall("threads 4");
    let (mut listener, mut speaker) = (server.wire(), server.wire());
    play(&mut listener, "HELLO 3 => [server…\n SUBSCRIBE c => >[subscribe c 1]");
    listener.write(b"CLIENT REPLY OFF\r\nBLPOP q 0.01\r\n");
    thread::scope(|scope| {
        scope.spawn(|| speaker.load((0..5000).map(|number| format!("PUBLISH c {number}"))));
        listener.write("SET k v\r\n".repeat(20_000).as_bytes());
    });
    (0..5000).for_each(|number| assert_eq!(listener.hear(), format!(">[message c {number}]")));
    play(&mut listener, "CLIENT REPLY ON");
}
