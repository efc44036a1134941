//! Freeing large things on a thread of their own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::value::Value;

/// A collection with fewer bytes than this is freed in well under a millisecond.
const LARGE: usize = 256 << 10;
/// With this many things waiting, whoever has another frees it, so the backlog is bounded.
const BACKLOG: usize = 64;

/// The thread ends with the last clone.
#[derive(Clone)]
pub struct Disposal {
    sender: SyncSender<Box<dyn Send>>,
    pending: Arc<AtomicUsize>,
}

impl Disposal {
    pub fn start() -> io::Result<Self> {
        let ((sender, receiver), pending) = (sync_channel(BACKLOG), Arc::<AtomicUsize>::default());
        let (thread, count) =
            (std::thread::Builder::new().name("seawall-free".into()), Arc::clone(&pending));
        thread.spawn(move || {
            receiver.into_iter().map(drop).for_each(|()| _ = count.fetch_sub(1, Relaxed))
        })?;
        Ok(Self { sender, pending })
    }

    #[inline]
    pub fn discard(&self, value: Value) {
        // A string is one block, which is quick to free unless it goes back to the kernel.
        if value.footprint() >= LARGE * if matches!(value, Value::Text(_)) { 32 } else { 1 } {
            self.send(value);
        }
    }

    pub fn send(&self, large: impl Send + 'static) {
        self.pending.fetch_add(1, Relaxed);
        if self.sender.try_send(Box::new(large)).is_err() {
            self.pending.fetch_sub(1, Relaxed);
        }
    }

    pub fn pending(&self) -> usize {
        self.pending.load(Relaxed)
    }
}
