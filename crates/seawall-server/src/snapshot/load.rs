//! Filling the keyspace from a snapshot.

use std::fs::File;
use std::io::{ErrorKind, Seek};
use std::time::{Duration, Instant};

use crate::StartError;
use crate::keyspace::Db;
use crate::node::{Node, wall_clock};
use crate::rdb::{Fault, Reader, Record};
use crate::replication::{Position, Role};
use crate::value::New;

/// The locks are let go after this many records, so that `INFO` is answered.
const RECORDS_PER_TURN: usize = 4096;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Loaded {
    pub keys: usize,
    pub position: Position,
}

pub fn load_at_start(node: &Node) -> Result<(), StartError> {
    node.snapshots.requests.lock().last_saved = wall_clock();
    let (mut db, began) = (Db::new(node), Instant::now());
    let path = db.state.config.dir.join(&db.state.config.dbfilename);
    let loaded = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(()),
        file => file.map_err(Fault::Io).and_then(|file| load(&mut db, &file)),
    };
    let loaded = loaded
        .map_err(|fault| StartError::Snapshot { path: path.clone(), reason: fault.to_string() })?;
    tracing::info!(keys = loaded.keys, took = ?began.elapsed(), path = %path.display(), "loaded the snapshot");
    // A primary starts a new history, since it may have lost writes that its replicas have.
    if db.state.role != Role::Primary && !loaded.position.id.is_empty() {
        node.replication.adopt(loaded.position);
    }
    Ok(())
}

fn open(mut file: &File) -> Result<Reader<&File>, Fault> {
    file.rewind()?;
    Reader::new(file, file.metadata()?.len())
}

/// Reads a snapshot through, and keeps none of it.
pub fn verify(file: &File) -> Result<(), Fault> {
    let mut reader = open(file)?;
    while reader.next()?.is_some() {}
    Ok(())
}

/// The keyspace must be empty, and clients kept from it.
pub fn load(db: &mut Db<'_>, file: &File) -> Result<Loaded, Fault> {
    let (mut reader, mut loaded, node) = (open(file)?, Loaded::default(), db.node);
    let (total, mut last_report) = (reader.remaining(), Instant::now());
    node.snapshots.total_bytes.set(total);
    while !node.is_stopping() {
        db.wait_for(db.all());
        db.tick();
        for _ in 0..RECORDS_PER_TURN {
            let Some(record) = reader.next()? else {
                db.give_way();
                return Ok(loaded);
            };
            apply(db, record, &mut loaded)?;
        }
        db.give_way();
        node.snapshots.loaded_bytes.set(total - reader.remaining());
        if last_report.elapsed() > PROGRESS_EVERY {
            last_report = Instant::now();
            tracing::info!(
                percent = 100 - reader.remaining() * 100 / total,
                keys = loaded.keys,
                "loading a snapshot"
            );
        }
    }
    Err(Fault::Io(std::io::Error::other("the server was shut down first")))
}

#[inline]
fn apply(db: &mut Db<'_>, record: Record<'_>, loaded: &mut Loaded) -> Result<(), Fault> {
    match record {
        Record::Note(name, value) => loaded.position.read_note(name, value),
        Record::Size(database, keys) => {
            let share = keys / db.node.keyspace.shard_count();
            db.shards_mut().for_each(|shard| shard.store.reserve(database, share + share / 64));
        }
        Record::Entry { content: New::Value(value), .. } if value.is_empty() => {}
        // A replica keeps an expired key until its primary says otherwise.
        Record::Entry { deadline: Some(deadline), .. }
            if deadline < db.now && db.state.role == Role::Primary => {}
        Record::Entry { database, key, deadline, content } => {
            let ((shard, key), now) = (db.place(key), db.now);
            let store = db.store_mut(shard);
            if store.find(database, key).is_some() {
                return Err(Fault::Corrupt("it holds one key twice"));
            }
            store.insert(database, key, content, deadline, now);
            loaded.keys += 1;
        }
    }
    Ok(())
}
