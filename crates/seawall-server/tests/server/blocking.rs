//! Commands that wait.

use std::thread;

use seawall_testing::{Server, Wire, eventually};

use crate::{figure, play, seawall};

fn block(server: &Server, command: &str) -> Wire {
    let (before, mut wire) = (figure(server, "blocked_clients"), server.wire());
    wire.send(command);
    eventually("the client is blocked", || figure(server, "blocked_clients") == before + 1);
    wire
}

#[test]
fn waiters_are_served_in_order_before_anyone_else_sees_the_elements() {
    let server = seawall("threads 4");
    let mut waiters = ["BLPOP other a 0", "BLMOVE a b LEFT LEFT 0", "BRPOP b 0", "BZPOPMIN a 0"]
        .map(|it| block(&server, it));
    waiters[0].send("PING");
    play(&mut server.wire(), "RPUSH a 1 2 => 2\n EXISTS a b => 0\n ZADD a 5 m => 1");
    assert_eq!(waiters.each_mut().map(Wire::hear), ["[a 1]", "2", "[b 2]", "[a m 5]"]);
    assert_eq!(waiters[0].hear(), "PONG");
}

#[test]
fn a_wait_ends_with_its_timeout_its_connection_or_an_order() {
    let server = seawall("");
    let mut wire = server.wire();
    play(&mut wire, "BLPOP a 0.02 => nil");
    drop(block(&server, "BLPOP a 0"));
    eventually("the client has gone", || figure(&server, "blocked_clients") == 0);
    play(&mut wire, "RPUSH a kept => 1\n LLEN a => 1");
    let id = wire.ask("CLIENT ID");
    wire.send("BLPOP b 0");
    eventually("it is unblocked", || {
        server.wire().ask(&format!("CLIENT UNBLOCK {id} ERROR")) == "1"
    });
    assert!(wire.hear().starts_with("-UNBLOCKED"));
}

#[test]
fn no_job_is_lost_or_doubled_as_timeouts_race_with_pushes() {
    let server = seawall("threads 4");
    let work = |mut wire: Wire| {
        let replies = std::iter::repeat_with(|| wire.ask("BLPOP jobs stop 0.001"))
            .take_while(|it| it != "[stop now]");
        replies.filter(|reply| reply != "nil").collect::<Vec<_>>()
    };
    let mut done = thread::scope(|scope| {
        let (workers, mut wire) =
            ([(); 4].map(|()| scope.spawn(|| work(server.wire()))), server.wire());
        (0..3000).for_each(|job| wire.load([format!("RPUSH jobs {job}")]));
        wire.ask("RPUSH stop now now now now");
        workers.map(|worker| worker.join().unwrap()).concat()
    });
    let count = done.len();
    done.sort();
    done.dedup();
    assert_eq!((count, done.len()), (3000, 3000));
}

#[test]
fn a_pause_holds_writes_and_expiry_but_not_reads() {
    let server = seawall("");
    let mut wire = server.wire();
    play(
        &mut wire,
        "MULTI\n SET k old PX 1 => QUEUED\n CLIENT PAUSE 60000 WRITE => QUEUED\n EXEC => [OK OK]",
    );
    let mut writer = block(&server, "SET other v");
    eventually("the key is hidden", || wire.ask("GET k") == "nil");
    play(&mut wire, "DBSIZE => 1\n CLIENT UNPAUSE");
    assert_eq!(writer.hear(), "OK");
}
