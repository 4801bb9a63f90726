//! The bound on all connections' buffers together.
//!
//! Input and output get half each, so that neither can block the other. While the output's half is
//! exhausted, deliveries wait. While the input's is, small frames still pass and large ones arrive
//! one at a time. In both cases connections that sit on their buffers are dropped, largest first.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::connection::{Connection, Queueing};
use super::reading::READ_BUDGET;
use super::{Ending, Handler, Reactor, SocketId, find};

/// Any connection may hold this much input, and read as much again.
const SMALL_INPUT: usize = 16 << 10;
/// A connection is stalled if it takes longer than this to move `STRIDE` bytes.
const STALL_TIME: Duration = Duration::from_secs(5);
const STRIDE: usize = 256 << 10;
const INSPECTION_INTERVAL: Duration = Duration::from_millis(250);
/// The capacity of the empty output buffers that are kept for reuse.
const MAX_SPARE_BYTES: usize = 8 << 20;

pub(super) struct Memory {
    input: Share,
    pub output: Share,
    /// The one connection that may go on with a large frame while input memory is exhausted.
    favoured: Option<SocketId>,
    waiting_to_read: Vec<SocketId>,
    due: Option<Instant>,
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
}

pub(super) struct Share {
    used: usize,
    limit: usize,
}

/// What one buffer is charged, and how well it moves.
pub(super) struct Holding {
    bytes: usize,
    moved: usize,
    since: Instant,
}

impl Share {
    pub fn is_exhausted(&self) -> bool {
        self.used > self.limit
    }

    fn charge(&mut self, holding: &mut Holding, bytes: usize, now: Instant) {
        if holding.bytes == 0 {
            holding.restart(now);
        }
        self.used = self.used - holding.bytes + bytes;
        holding.bytes = bytes;
    }
}

impl Holding {
    pub fn new(since: Instant) -> Self {
        Self {
            bytes: 0,
            moved: 0,
            since,
        }
    }

    pub fn advance(&mut self, moved: usize, now: Instant) {
        self.moved += moved;
        if self.moved >= STRIDE {
            self.restart(now);
        }
    }

    pub fn restart(&mut self, now: Instant) {
        (self.moved, self.since) = (0, now);
    }

    fn stalled_bytes(&self, now: Instant) -> Option<usize> {
        (self.bytes > 0 && now - self.since > STALL_TIME).then_some(self.bytes)
    }
}

impl Memory {
    pub fn new(max_bytes: usize) -> Self {
        let half = || Share {
            used: 0,
            limit: max_bytes / 2,
        };
        Self {
            input: half(),
            output: half(),
            favoured: None,
            waiting_to_read: Vec::new(),
            due: None,
            spares: Vec::new(),
            spare_bytes: 0,
        }
    }

    /// When [`Reactor::relieve_memory`] has work to do.
    pub fn due(&self) -> Option<Instant> {
        self.can_wake_readers().then(Instant::now).or(self.due)
    }

    /// Saves the owner from growing a new buffer in every turn.
    pub fn lend_buffer(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            *buffer = self.spares.pop().unwrap_or_default();
            self.spare_bytes -= buffer.capacity();
        }
    }

    /// Charges a connection for its buffers as they are now, and takes back an empty one.
    pub fn account<T>(&mut self, connection: &mut Connection<T>, now: Instant) {
        let inbound = &mut connection.inbound;
        let retained = inbound.retained.len() + connection.controls.held_input;
        if retained < inbound.holding.bytes && self.favoured == Some(connection.id) {
            self.favoured = None;
        }
        self.input.charge(&mut inbound.holding, retained, now);

        let output = &mut connection.controls.output.bytes;
        let holding = &mut connection.outbound.holding;
        self.output.charge(holding, output.len(), now);
        if output.is_empty() {
            self.keep_spare(std::mem::take(output));
        }
        if self.input.is_exhausted() || self.output.is_exhausted() {
            self.due.get_or_insert(now + INSPECTION_INTERVAL);
        }
    }

    pub fn release<T>(&mut self, mut connection: Connection<T>, now: Instant) {
        connection.inbound.retained.clear();
        connection.controls.held_input = 0;
        connection.discard_output();
        self.account(&mut connection, now);
    }

    /// How much the connection may read now. With `None` it has been put in line.
    pub fn allow_read<T>(&mut self, connection: &mut Connection<T>) -> Option<usize> {
        if !self.input.is_exhausted() {
            Some(READ_BUDGET)
        } else if connection.inbound.holding.bytes <= SMALL_INPUT {
            Some(SMALL_INPUT)
        } else if *self.favoured.get_or_insert(connection.id) == connection.id {
            Some(READ_BUDGET)
        } else {
            connection.inbound.place = Queueing::MemoryQueue;
            self.waiting_to_read.push(connection.id);
            None
        }
    }

    fn can_wake_readers(&self) -> bool {
        !self.waiting_to_read.is_empty() && (self.favoured.is_none() || !self.input.is_exhausted())
    }

    fn keep_spare(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() > 0 && self.spare_bytes + buffer.capacity() <= MAX_SPARE_BYTES {
            self.spare_bytes += buffer.capacity();
            self.spares.push(buffer);
        }
    }
}

impl<T> Reactor<T> {
    pub fn set_max_buffered_bytes(&mut self, bytes: usize) {
        (self.memory.input.limit, self.memory.output.limit) = (bytes / 2, bytes / 2);
    }

    pub(super) fn relieve_memory(&mut self, handler: &mut impl Handler<T>) {
        if self.memory.due.is_some_and(|due| due <= self.now) {
            self.drop_stalled(|memory| &memory.input, Connection::stalled_input, handler);
            self.drop_stalled(|memory| &memory.output, Connection::stalled_output, handler);
            let is_short = self.memory.input.is_exhausted() || self.memory.output.is_exhausted();
            self.memory.due = is_short.then(|| self.now + INSPECTION_INTERVAL);
        }
        if self.memory.can_wake_readers() {
            for id in std::mem::take(&mut self.memory.waiting_to_read) {
                if let Some(connection) = find(&mut self.connections, id) {
                    connection.inbound.place = Queueing::Nowhere;
                    connection.inbound.holding.restart(self.now);
                    self.refresh(id);
                }
            }
        }
    }

    fn drop_stalled(
        &mut self,
        share: fn(&Memory) -> &Share,
        stalled_bytes: fn(&Connection<T>, Instant) -> Option<usize>,
        handler: &mut impl Handler<T>,
    ) {
        if !share(&self.memory).is_exhausted() {
            return;
        }
        let connections = self.connections.iter();
        let mut stalled: Vec<_> = connections
            .filter_map(|(_, it)| Some((Reverse(stalled_bytes(it, self.now)?), it.id)))
            .collect();
        stalled.sort_unstable();
        for (_, id) in stalled {
            if share(&self.memory).is_exhausted() {
                self.end(id, Ending::Stalled, handler);
            }
        }
    }
}

impl<T> Connection<T> {
    fn stalled_input(&self, now: Instant) -> Option<usize> {
        let stalled = self.inbound.holding.stalled_bytes(now);
        stalled.filter(|&bytes| bytes > SMALL_INPUT && !self.is_kept_waiting())
    }

    fn stalled_output(&self, now: Instant) -> Option<usize> {
        let stalled = self.outbound.holding.stalled_bytes(now);
        stalled.filter(|_| {
            !self.outbound.is_queued && (self.has_sendable_output() || !self.outbound.awaits_flush)
        })
    }
}
