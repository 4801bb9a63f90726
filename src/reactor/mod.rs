//! Sockets, buffers, timers and TLS on one `mio` poll. It knows nothing of what bytes mean.
//!
//! A socket is registered once, edge-triggered. What needs attention stands in a queue, so the
//! cost of a turn does not depend on how many connections are idle.

mod connection;
pub mod descriptors;
mod group_commit;
mod handler;
mod listeners;
pub mod lookup;
mod memory;
mod reading;
mod stop;
#[cfg(test)]
mod tests;
mod timers;
pub mod tls;
mod transport;
mod waiting;
mod writing;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};
use slab::Slab;

pub use handler::{Arrival, Controls, Ending, Handler, Intake, SocketId};
pub use stop::StopHandle;

use crate::config::BusyPoll;
use crate::store::Revision;
use connection::{Connection, Sink, SocketPhase};
use group_commit::GroupCommit;
use listeners::Listener;
use memory::Memory;
use mio::unix::SourceFd;
use reading::ReadBuffers;
use stop::Signal;
use transport::{Source, Transport};
use waiting::Waiting;

const EVENTS_PER_POLL: usize = 1024;
/// A connection's token is its slab key. The others follow.
const STOP_TOKEN: usize = SocketId::KEYS;
const RELOAD_TOKEN: usize = STOP_TOKEN + 1;
const WAKE_TOKEN: usize = STOP_TOKEN + 2;
const FIRST_LISTENER_TOKEN: usize = STOP_TOKEN + 3;
/// How long a closing connection may take to receive its last bytes and hang up.
const LINGER: Duration = Duration::from_secs(10);

/// `T` is what the owner keeps for each connection.
pub struct Reactor<T> {
    poll: Poll,
    events: Events,
    stop: Signal,
    reload: Signal,
    listeners: Vec<Listener>,
    descriptor_limit: usize,
    connections: Slab<Connection<T>>,
    connections_made: u64,
    /// Connections with something to read, to offer again, or to end.
    to_visit: VecDeque<SocketId>,
    to_write: VecDeque<SocketId>,
    /// Connections whose output waits for a later revision than `durable`.
    fenced: Vec<SocketId>,
    durable: Revision,
    /// Connections whose owner is yet to hear that they have room again.
    writable: Vec<SocketId>,
    group_commit: GroupCommit,
    waiting: Waiting,
    timers: BTreeSet<(Instant, SocketId)>,
    buffers: ReadBuffers,
    memory: Memory,
    /// When the last poll returned.
    now: Instant,
}

impl<T> Reactor<T> {
    /// `max_buffered_bytes` bounds the buffers of all connections together.
    pub fn new(max_buffered_bytes: usize, busy_poll: BusyPoll) -> io::Result<Self> {
        let poll = Poll::new()?;
        Ok(Self {
            stop: Signal::new(poll.registry(), Token(STOP_TOKEN))?,
            reload: Signal::new(poll.registry(), Token(RELOAD_TOKEN))?,
            poll,
            events: Events::with_capacity(EVENTS_PER_POLL),
            listeners: Vec::new(),
            descriptor_limit: descriptors::limit(),
            connections: Slab::new(),
            connections_made: 0,
            to_visit: VecDeque::new(),
            to_write: VecDeque::new(),
            fenced: Vec::new(),
            durable: Revision::default(),
            writable: Vec::new(),
            group_commit: GroupCommit::new(),
            waiting: Waiting::new(busy_poll),
            timers: BTreeSet::new(),
            buffers: ReadBuffers::new(),
            memory: Memory::new(max_buffered_bytes),
            now: Instant::now(),
        })
    }

    /// Ends the poll each time that `descriptor` is signalled. Nothing reads it.
    pub fn wake_on(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        self.poll.registry().register(
            &mut SourceFd(&descriptor.as_raw_fd()),
            Token(WAKE_TOKEN),
            Interest::READABLE,
        )
    }

    /// Whether a poll with this timeout would return at once.
    pub fn is_busy(&self, timeout: Option<Duration>) -> bool {
        timeout == Some(Duration::ZERO) || !self.to_visit.is_empty()
    }

    /// Waits until a socket or a timer needs attention, or `timeout` has passed.
    pub fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = self.time_until_due().into_iter().chain(timeout).min();
        self.now = (self.waiting).wait(&mut self.poll, &mut self.events, timeout)?;
        for event in &self.events {
            let Token(token) = event.token();
            if let Some(connection) = self.connections.get_mut(token) {
                connection.note(event);
                connection.enqueue(&mut self.to_visit, &mut self.to_write);
            } else if token == STOP_TOKEN {
                self.stop.note_raised();
            } else if token == RELOAD_TOKEN {
                self.reload.note_raised();
            } else if let Some(index) = token.checked_sub(FIRST_LISTENER_TOKEN) {
                self.listeners[index].note_arrivals();
            }
        }
        Ok(())
    }

    /// Accepts, reads and runs timers, each up to its budget for a turn.
    pub fn read(&mut self, handler: &mut impl Handler<T>) {
        self.accept(handler);
        self.visit_ready(handler);
        self.run_timers(handler);
        self.relieve_memory(handler);
        if self.has_room_to_announce() {
            self.announce_room(handler);
        }
    }

    /// Appends output that [`Self::has_room`] has allowed. Does nothing once the connection ended.
    pub fn deliver(&mut self, id: SocketId, append: impl FnOnce(&mut T, &mut Controls)) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        if let SocketPhase::Open(state) = &mut connection.phase {
            self.memory
                .lend_buffer(&mut connection.controls.output.bytes);
            append(state, &mut connection.controls);
            connection.inbound.needs_offer |= connection.controls.intake == Intake::Busy;
            self.memory.account(connection, self.now);
            connection.enqueue(&mut self.to_visit, &mut self.to_write);
        }
    }

    /// What the owner keeps for the connection, until it has ended.
    pub fn state(&mut self, id: SocketId) -> Option<&mut T> {
        match &mut find(&mut self.connections, id)?.phase {
            SocketPhase::Open(state) => Some(state),
            _ => None,
        }
    }

    /// Changes a connection between reads. Does nothing once it ended.
    pub fn update(&mut self, id: SocketId, change: impl FnOnce(&mut T, &mut Controls)) {
        if let Some(connection) = find(&mut self.connections, id) {
            connection.answer(&mut self.memory, change);
            self.refresh(id);
        }
    }

    fn time_until_due(&self) -> Option<Duration> {
        let has_queued = !self.to_visit.is_empty() || !self.to_write.is_empty();
        if has_queued || self.has_room_to_announce() {
            return Some(Duration::ZERO);
        }
        let timer = self.timers.first().map(|&(due, _)| due);
        let listeners = self.listeners.iter().filter_map(Listener::due);
        let due = listeners.chain(timer).chain(self.memory.due()).min()?;
        Some(due.saturating_duration_since(Instant::now()))
    }

    /// Registers a socket under the id that [`Self::next_id`] gives.
    fn register(&mut self, transport: &mut Transport) -> io::Result<()> {
        let token = Token(self.connections.vacant_key());
        if token.0 >= SocketId::KEYS {
            return Err(io::Error::other("too many sockets"));
        }
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registry = self.poll.registry();
        registry.register(transport.socket_mut(), token, interest)
    }

    /// The id that the next connection gets.
    pub fn next_id(&self) -> SocketId {
        SocketId::new(self.connections_made, self.connections.vacant_key())
    }

    fn insert(&mut self, transport: Transport, state: T, controls: Controls) -> SocketId {
        let id = self.next_id();
        self.connections_made += 1;
        let connection = Connection::new(id, transport, state, controls, self.now);
        self.connections.insert(connection);
        self.refresh(id);
        id
    }

    /// Brings the accounts, the queues and the timer into line with a connection that changed.
    fn refresh(&mut self, id: SocketId) {
        let connection = &mut self.connections[id.key()];
        self.memory.account(connection, self.now);
        connection.enqueue(&mut self.to_visit, &mut self.to_write);
        timers::arm(&mut self.timers, connection);
    }

    /// Hands the state back to the owner. The socket stays until its last bytes have gone out.
    fn end(&mut self, id: SocketId, ending: Ending, handler: &mut impl Handler<T>) {
        let connection = &mut self.connections[id.key()];
        let is_stalled = matches!(ending, Ending::Stalled);
        let has_failed = matches!(ending, Ending::Failed(_));
        if let SocketPhase::Open(state) =
            std::mem::replace(&mut connection.phase, SocketPhase::Closing)
        {
            handler.end(id, state, ending, &mut connection.controls.output);
            connection.controls.keep_alive = Default::default();
            connection.controls.wake_at = None;
            connection.controls.held_input = 0;
            connection.controls.deadline = Some(self.now + LINGER);
            connection.inbound.retained = Vec::new();
        }
        if has_failed {
            // The socket itself may be sound, and TLS may have an alert to send over it.
            connection.discard_output();
            connection.inbound.source = Source::HungUp;
        }
        if is_stalled || connection.outbound.sink == Sink::Broken {
            self.remove(id);
        } else {
            self.refresh(id);
        }
    }

    /// Closing the socket takes it out of the poll as well.
    fn remove(&mut self, id: SocketId) {
        let connection = self.connections.remove(id.key());
        if let Some(due) = connection.timer {
            self.timers.remove(&(due, id));
        }
        self.memory.release(connection, self.now);
    }
}

/// Queues may still name a connection that has gone, and its key may have been reused.
fn find<T>(connections: &mut Slab<Connection<T>>, id: SocketId) -> Option<&mut Connection<T>> {
    connections.get_mut(id.key()).filter(|found| found.id == id)
}
