//! How other threads get a worker's attention.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use mio::{Registry, Token, Waker};
use parking_lot::Mutex;

use crate::net::Mail;

pub struct Mailbox {
    mail: Mutex<Vec<Mail>>,
    has_mail: AtomicBool,
    /// Only a worker that may be waiting for its sockets is worth a system call.
    is_asleep: AtomicBool,
    waker: Waker,
}

impl Mailbox {
    pub const TOKEN: Token = Token(usize::MAX);

    pub fn new(registry: &Registry) -> io::Result<Self> {
        let (mail, has_mail, is_asleep) = Default::default();
        Ok(Self { mail, has_mail, is_asleep, waker: Waker::new(registry, Self::TOKEN)? })
    }

    pub fn post(&self, mail: Mail) {
        self.mail.lock().push(mail);
        // Each side writes its flag and then reads the other's, so one of them sees the other.
        self.has_mail.store(true, SeqCst);
        if self.is_asleep.swap(false, SeqCst) {
            _ = self.waker.wake();
        }
    }

    /// Says that the worker is about to wait. Returns false if it should not.
    pub fn doze(&self) -> bool {
        self.is_asleep.store(true, SeqCst);
        !self.has_mail.load(SeqCst)
    }

    /// Says that it is back, and takes its mail.
    pub fn take(&self) -> Vec<Mail> {
        self.is_asleep.store(false, SeqCst);
        if self.has_mail.load(SeqCst) && self.has_mail.swap(false, SeqCst) {
            return std::mem::take(&mut self.mail.lock());
        }
        Vec::new()
    }
}
