//! Saving and shutting down.

use super::prelude::*;
use crate::snapshot::Shutdown;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    admin("bgsave", -1, "[SCHEDULE]", background_save).global().is(Flags::NEEDS_DATA),
    plain("lastsave", 1, "", last_save).fast().under(&["admin", "dangerous"]),
    admin("save", 1, "", save).is(Flags::NO_MULTI).is(Flags::NEEDS_DATA),
    admin("shutdown", -1, "[NOSAVE|SAVE] [NOW] [FORCE]", shut_down).is(Flags::NO_MULTI).is(Flags::WHILE_BUSY),
];

fn last_save(db: &mut Db<'_>, _: Args<'_>, out: &mut Reply) -> Result {
    out.count(db.node.snapshots.last_saved().as_secs());
    Ok(())
}

fn background_save(Session { db, out, .. }: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    let may_wait = match args[1..] {
        [] => false,
        [option] if option.is("schedule") => true,
        _ => return Err(SYNTAX),
    };
    // A snapshot must not show half a transaction.
    let (snapshots, is_alone) = (&db.node.snapshots, db.may_block);
    if is_alone && snapshots.begin(db) {
        out.status("Background saving started");
    } else if may_wait || !snapshots.is_saving() {
        snapshots.schedule(None);
        out.status("Background saving scheduled");
    } else {
        fail!("ERR Background save already in progress");
    }
    Ok(())
}

/// Only the client that asks waits for it.
fn save(Session { db, client, .. }: &mut Session<'_, '_>, _: Args<'_>) -> Result {
    db.node.snapshots.schedule(Some(
        client
            .block(None, |out| out.error("ERR the snapshot is still being saved"))
            .promise
            .clone(),
    ));
    Ok(())
}

fn shut_down(Session { db, client, .. }: &mut Session<'_, '_>, args: Args<'_>) -> Result {
    let mut shutdown = Shutdown::default();
    for option in &args[1..] {
        match &*option.keyword() {
            b"save" | b"nosave" if shutdown.saves.is_none() => {
                shutdown.saves = Some(option.is("save"))
            }
            b"now" => shutdown.is_now = true,
            b"force" => shutdown.is_forced = true,
            b"abort" => fail!("ERR No shutdown in progress."),
            _ => return Err(SYNTAX),
        }
    }
    if db.state.is_busy && shutdown.saves != Some(false) {
        return Err(crate::error::BUSY);
    }
    tracing::info!("a client asked the server to shut down");
    // Success has no reply: the connection closes.
    let promise = client
        .block(None, |out| out.error("ERR the server is still shutting down"))
        .promise
        .clone();
    if db.state.is_busy || db.state.is_loading {
        db.node.stop();
        return Ok(());
    }
    let on_outcome = move |outcome: std::io::Result<()>| {
        if let Err(error) = outcome {
            promise.fulfil(|out| out.error(&format!("ERR Errors trying to SHUTDOWN: {error}")));
        }
    };
    db.node.snapshots.request_shutdown(shutdown, Box::new(on_outcome));
    Ok(())
}
