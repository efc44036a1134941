//! Which clients care about which keys.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

/// The interests in one key, in the order in which they came, with their databases.
type Queue<T> = VecDeque<(usize, Weak<T>)>;

/// A client withdraws by dropping its `Arc`, which takes no lock. What it leaves behind is swept out.
pub struct Interests<T> {
    keys: HashMap<Box<[u8]>, Queue<T>>,
    /// How many more may be added before a sweep, which keeps the dead to about half.
    allowance: usize,
}

impl<T> Default for Interests<T> {
    fn default() -> Self {
        Self { keys: HashMap::default(), allowance: 0 }
    }
}

impl<T> Interests<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Whether anyone may care about this key, in any database.
    pub fn has(&self, key: &[u8]) -> bool {
        self.keys.contains_key(key)
    }

    pub fn add(&mut self, key: &[u8], database: usize, interest: &Arc<T>) {
        if self.allowance == 0 {
            self.sweep();
        }
        self.allowance -= 1;
        self.keys.entry(key.into()).or_default().push_back((database, Arc::downgrade(interest)));
    }

    /// The earliest interest in a key that `is_wanted`. Those at the front that are over are dropped.
    pub fn first(
        &mut self,
        key: &[u8],
        database: usize,
        is_over: impl Fn(&T) -> bool,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Option<Arc<T>> {
        let queue = self.keys.get_mut(key)?;
        while queue.pop_front_if(|it| it.1.upgrade().is_none_or(|it| is_over(&it))).is_some() {}
        if queue.is_empty() {
            self.keys.remove(key);
            return None;
        }
        let mut live = queue.iter().filter(|it| it.0 == database).filter_map(|it| it.1.upgrade());
        live.find(|it| !is_over(it) && is_wanted(it))
    }

    /// Visits and forgets the interests in a key.
    pub fn take(&mut self, key: &[u8], database: usize, visit: impl Fn(&T)) {
        let Some(queue) = self.keys.get_mut(key) else { return };
        queue.retain(|(other, interest)| {
            interest.upgrade().filter(|_| *other == database).inspect(|it| visit(it));
            *other != database
        });
        if queue.is_empty() {
            self.keys.remove(key);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&[u8], usize, Arc<T>)> {
        self.keys.iter().flat_map(|(key, queue)| {
            queue.iter().filter_map(move |(database, it)| Some((&**key, *database, it.upgrade()?)))
        })
    }

    pub fn sweep(&mut self) {
        self.allowance = 64;
        self.keys.retain(|_, queue| {
            queue.retain(|(_, interest)| interest.strong_count() > 0);
            self.allowance += queue.len();
            !queue.is_empty()
        });
        self.keys.shrink_to(2 * self.allowance);
    }
}
