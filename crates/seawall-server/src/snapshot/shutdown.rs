//! Stopping without losing a write that was acknowledged.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::keyspace::Db;
use crate::node::{Node, Pause};

/// The longest wait for replicas to catch up.
const PATIENCE: Duration = Duration::from_secs(10);
const FOR_EVER: Duration = Duration::from_secs(365 * 86_400);

/// The options of `SHUTDOWN`.
#[derive(Clone, Copy, Default)]
pub struct Shutdown {
    /// Whether to save, if that is not left to the `save` setting.
    pub saves: Option<bool>,
    /// Replicas are not waited for.
    pub is_now: bool,
    /// A failure to save does not stop it.
    pub is_forced: bool,
}

/// Returns once the server is stopping, or has found that it must not.
pub fn shut_down(node: &Node, shutdown: Shutdown) -> io::Result<()> {
    let (sender, receiver) = mpsc::channel();
    node.snapshots.request_shutdown(shutdown, Box::new(move |outcome| _ = sender.send(outcome)));
    loop {
        match receiver.recv_timeout(Duration::from_millis(100)) {
            Ok(outcome) => return outcome,
            Err(_) if node.is_stopping() => return Ok(()),
            Err(_) => {}
        }
    }
}

pub(super) fn carry_out(db: &mut Db<'_>, shutdown: Shutdown) -> io::Result<()> {
    let (node, began) = (db.node, Instant::now());
    let pause = Pause { until: began + FOR_EVER, holds_reads: false, is_final: true };
    let earlier_pause = db.update(|state| state.pause.replace(pause));
    // Writes that are under way end before the locks can be had.
    let is_quiet = db.lock_all().is_ok();
    db.release();
    while is_quiet
        && !shutdown.is_now
        && !node.replication.are_replicas_level()
        && began.elapsed() < PATIENCE
    {
        node.sleep(Duration::from_millis(20));
    }
    let outcome = match shutdown.saves.unwrap_or(!db.state.config.save.0.is_empty()) {
        true if !is_quiet => {
            Err(io::Error::other("a script is running; only SHUTDOWN NOSAVE can stop it"))
        }
        true if !db.node.state().is_loading => super::save(db, true),
        _ => Ok(()),
    };
    if outcome.is_err() && !shutdown.is_forced {
        db.update(|state| state.pause = earlier_pause);
        return outcome;
    }
    node.stop();
    Ok(())
}
