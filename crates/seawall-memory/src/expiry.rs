//! How long entries live, and the clock that decides.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use seawall_core::clock::{Clock, SystemClock, Time};

use crate::raw::{Deadlines, Entry};

/// How long an entry has to live. A [`Duration`] converts to [`Expiry::After`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expiry {
    /// This long from now. Zero has expired already; [`Duration::MAX`] never runs out. The cache's
    /// idle timeout applies as well.
    After(Duration),
    /// Until it is removed or evicted. The cache's idle timeout does not apply.
    Never,
}

impl From<Duration> for Expiry {
    fn from(duration: Duration) -> Self {
        Expiry::After(duration)
    }
}

/// A cache's clock and its rules for expiry.
pub(crate) struct Timing {
    /// `None` is the system's, which is not behind a pointer because every timed hit reads it.
    custom_clock: Option<Box<dyn Clock>>,
    idle_timeout: Option<Duration>,
    /// Whether there is neither of those.
    is_plain: bool,
    /// For entries that are not given their own.
    pub default_expiry: Expiry,
    /// Whether any entry has been given a deadline. Until then, writes do not read the clock.
    in_use: AtomicBool,
}

impl Timing {
    pub fn new(
        custom_clock: Option<Box<dyn Clock>>,
        ttl: Option<Duration>,
        idle_timeout: Option<Duration>,
    ) -> Self {
        let default_expiry = match (ttl, idle_timeout) {
            (None, None) => Expiry::Never,
            _ => Expiry::After(ttl.unwrap_or(Duration::MAX)),
        };
        Self {
            is_plain: custom_clock.is_none() && idle_timeout.is_none(),
            custom_clock,
            idle_timeout,
            default_expiry,
            in_use: AtomicBool::new(false),
        }
    }

    pub fn has_custom_clock(&self) -> bool {
        self.custom_clock.is_some()
    }

    /// The time for a write. Zero while no entry has had a deadline, since nothing can be due.
    #[inline]
    pub fn now(&self) -> Time {
        if self.in_use.load(Relaxed) { self.read_clock() } else { Time(0) }
    }

    /// The time for a write, and the deadlines of an entry that gets `expiry` at that time.
    #[inline]
    pub fn start(&self, expiry: Expiry) -> (Time, Deadlines) {
        let Expiry::After(ttl) = expiry else { return (self.now(), Deadlines::NONE) };
        if !self.in_use.load(Relaxed) {
            self.in_use.store(true, Relaxed);
        }
        let now = self.read_clock();
        (now, Deadlines { ttl: now + ttl, idle: self.idle_deadline(now) })
    }

    /// The deadlines of an entry that is used at `now`.
    pub fn renewed(&self, deadlines: Deadlines, now: Time) -> Deadlines {
        let idle =
            if deadlines.idle == Time::NEVER { Time::NEVER } else { self.idle_deadline(now) };
        Deadlines { idle, ..deadlines }
    }

    #[inline(always)]
    pub fn is_live<K, V>(&self, entry: Entry<'_, K, V>) -> bool {
        self.is_plainly_live(entry) || entry.deadlines().first() > self.read_clock()
    }

    /// Whether a read may go ahead with no more ado: the entry has no deadline, or only a
    /// time-to-live that is far off by the system's clock.
    #[inline(always)]
    pub fn is_plainly_live<K, V>(&self, entry: Entry<'_, K, V>) -> bool {
        !entry.meta().is_timed() || self.is_plain && SystemClock.is_far_off(entry.ttl_deadline())
    }

    /// As [`is_live`](Self::is_live), and restarts a live entry's idle timeout.
    pub fn is_live_and_touch<K, V>(&self, entry: Entry<'_, K, V>) -> bool {
        if self.is_plainly_live(entry) {
            return true;
        }
        let (deadline, now) = (entry.deadlines().first(), self.read_clock());
        if deadline > now {
            entry.postpone_idle(self.idle_deadline(now));
        }
        deadline > now
    }

    /// `None` if the entry has expired.
    pub fn remaining<K, V>(&self, entry: Entry<'_, K, V>) -> Option<Expiry> {
        let deadline = entry.deadlines().first();
        if deadline == Time::NEVER {
            return Some(Expiry::Never);
        }
        Some(deadline.since(self.read_clock())).filter(|left| !left.is_zero()).map(Expiry::After)
    }

    #[inline]
    fn read_clock(&self) -> Time {
        match &self.custom_clock {
            None => SystemClock.now(),
            Some(clock) => clock.now().min(Time(Time::NEVER.0 - 1)),
        }
    }

    #[inline]
    fn idle_deadline(&self, now: Time) -> Time {
        self.idle_timeout.map_or(Time::NEVER, |timeout| now + timeout)
    }
}
