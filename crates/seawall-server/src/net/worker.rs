//! One thread's event loop.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, IoSlice};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use super::connection::{Connection, Next, Tools};
use super::transport::Transport;
use crate::client::{Mailbox, Origin, Peer};
use crate::node::Node;
use crate::stats::Tally;

/// How often connections are checked for idleness and slow reading.
const ROUNDS: Duration = Duration::from_secs(1);

pub enum Mail {
    Adopt(Transport, Origin),
    /// The connection with this token has news.
    Wake(usize),
    Stop,
}

#[derive(Default)]
struct Seat {
    /// Empty while the connection is being served.
    connection: Option<Box<Connection>>,
    is_queued: bool,
    is_readable: bool,
    has_hung_up: bool,
    alarm: Option<Instant>,
}

pub struct Worker {
    poll: Poll,
    events: Events,
    mailbox: Arc<Mailbox>,
    tally: Arc<Tally>,
    seats: Slab<Seat>,
    queue: VecDeque<usize>,
    alarms: BTreeSet<(Instant, usize)>,
    next_round: Instant,
    is_stopping: bool,
}

impl Worker {
    pub fn new(node: &Node) -> io::Result<Self> {
        let poll = Poll::new()?;
        Ok(Self {
            mailbox: Arc::new(Mailbox::new(poll.registry())?),
            poll,
            events: Events::with_capacity(1024),
            tally: node.stats.new_tally(),
            seats: Slab::new(),
            queue: VecDeque::new(),
            alarms: BTreeSet::new(),
            next_round: Instant::now(),
            is_stopping: false,
        })
    }

    pub fn mailbox(&self) -> Arc<Mailbox> {
        Arc::clone(&self.mailbox)
    }

    pub fn run(mut self, node: &Node) {
        let mut tools = Tools::new(node, Arc::clone(&self.tally));
        while !self.is_stopping {
            self.turn(&mut tools, true);
        }
        for connection in self.seats.drain().filter_map(|seat| seat.connection) {
            connection.close(node);
        }
    }

    /// Waits for something to do, if it may, and serves each connection that is ready once.
    fn turn(&mut self, tools: &mut Tools<'_>, may_wait: bool) {
        let now = Instant::now();
        self.ring_alarms(now, tools);
        let wake =
            self.alarms.first().map_or(self.next_round, |alarm| alarm.0.min(self.next_round));
        let waits = may_wait && self.queue.is_empty() && self.mailbox.doze();
        // An interrupted wait is a turn with no events.
        _ = self.poll.poll(
            &mut self.events,
            Some(if waits { wake.saturating_duration_since(now) } else { Duration::ZERO }),
        );
        for event in &self.events {
            if let Some(seat) = self.seats.get_mut(event.token().0) {
                seat.has_hung_up |= event.is_read_closed() | event.is_error();
                seat.is_readable |= event.is_readable() | seat.has_hung_up;
                if !std::mem::replace(&mut seat.is_queued, true) {
                    self.queue.push_back(event.token().0);
                }
            }
        }
        for mail in self.mailbox.take() {
            match mail {
                Mail::Adopt(transport, origin) => self.adopt(transport, origin, tools.db.node),
                Mail::Wake(token) => self.enqueue(token),
                Mail::Stop => self.is_stopping = true,
            }
        }
        for _ in 0..self.queue.len() {
            if let Some(token) = self.queue.pop_front() {
                self.serve(token, tools);
            }
        }
    }

    fn serve(&mut self, token: usize, tools: &mut Tools<'_>) {
        let Some(seat) = self.seats.get_mut(token) else { return };
        let Some(mut connection) = seat.connection.take() else {
            // Its script is running further up the stack.
            return self.queue.push_back(token);
        };
        seat.is_queued = false;
        connection.notice(std::mem::take(&mut seat.is_readable), seat.has_hung_up);
        let (node, mut spare_tools) = (tools.db.node, None);
        let mut serve_others = || {
            let tools = spare_tools
                .get_or_insert_with(|| Box::new(Tools::new(node, Arc::clone(&self.tally))));
            self.turn(tools, false);
        };
        // A bug in one command costs its client the connection, and not everyone the cache.
        let served = catch_unwind(AssertUnwindSafe(|| connection.serve(tools, &mut serve_others)));
        let next = served.unwrap_or_else(|_| {
            *tools = Tools::new(node, Arc::clone(&self.tally));
            Next::Close
        });
        if next == Next::Close || connection.register(self.poll.registry(), token).is_err() {
            self.set_alarm(token, None);
            self.seats.remove(token);
            return connection.close(node);
        }
        self.set_alarm(token, connection.alarm());
        self.seats[token].connection = Some(connection);
        if next == Next::Again {
            self.enqueue(token);
        }
    }

    fn adopt(&mut self, mut transport: Transport, origin: Origin, node: &Node) {
        let (token, state) = (self.seats.vacant_key(), node.state());
        let mut clients = node.clients.lock();
        if clients.len() >= state.config.maxclients {
            node.stats.rejected_connections.add(1);
            _ = transport.write(&[IoSlice::new(b"-ERR max number of clients reached\r\n")]);
        } else if self
            .poll
            .registry()
            .register(transport.source(), Token(token), Interest::READABLE)
            .is_ok()
        {
            let peer = Peer::new(origin, Some((Arc::clone(&self.mailbox), token)));
            clients.insert(peer.id, Arc::clone(&peer));
            node.stats.connections.add(1);
            let connection = Some(Box::new(Connection::new(transport, peer, &state)));
            self.seats.insert(Seat { connection, ..Seat::default() });
        }
    }

    fn enqueue(&mut self, token: usize) {
        if self
            .seats
            .get_mut(token)
            .is_some_and(|seat| !std::mem::replace(&mut seat.is_queued, true))
        {
            self.queue.push_back(token);
        }
    }

    #[inline]
    fn set_alarm(&mut self, token: usize, alarm: Option<Instant>) {
        let old = std::mem::replace(&mut self.seats[token].alarm, alarm);
        if old != alarm {
            old.inspect(|&old| _ = self.alarms.remove(&(old, token)));
            self.alarms.extend(alarm.map(|alarm| (alarm, token)));
        }
    }

    fn ring_alarms(&mut self, now: Instant, tools: &mut Tools<'_>) {
        while let Some(&(_, token)) = self.alarms.first().filter(|alarm| alarm.0 <= now) {
            self.set_alarm(token, None);
            self.enqueue(token);
        }
        if now >= self.next_round {
            self.next_round = now + ROUNDS;
            tools.db.refresh();
            tools.db.tick();
            for connection in self.seats.iter_mut().filter_map(|seat| seat.1.connection.as_mut()) {
                connection.inspect(&tools.db);
            }
        }
    }
}
