//! One connection's state, and which queues it belongs in.

use std::collections::VecDeque;
use std::time::Instant;

use mio::event::Event;

use super::memory::{Holding, Memory};
use super::transport::{Source, Transport};
use super::{Intake, Link, SocketId};

/// A peer that leaves this many bytes of answers unread is not read until it catches up.
/// Deliveries do not count, so that a consumer with a full buffer still gets its acks read.
const MAX_UNREAD_ANSWERS: usize = 1 << 20;

pub(super) struct Connection<T> {
    pub id: SocketId,
    pub transport: Transport,
    pub phase: Phase<T>,
    pub link: Link,
    pub inbound: Inbound,
    pub outbound: Outbound,
    /// Its entry among the reactor's timers.
    pub timer: Option<Instant>,
}

pub(super) enum Phase<T> {
    Open(T),
    /// The last bytes are going out. Input is discarded from here on.
    Closing,
    /// Waits for the peer to hang up: closing a socket with unread input sends a reset, which can
    /// destroy what the peer has not yet read.
    Lingering,
}

pub(super) struct Inbound {
    pub source: Source,
    /// What the owner has not taken yet. Has no capacity while it is empty.
    pub retained: Vec<u8>,
    /// There was a pause since the last offer, so `retained` may hold whole frames.
    pub needs_offer: bool,
    pub place: Place,
    pub last_heard: Instant,
    pub holding: Holding,
}

/// Where a connection waits for its next visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Nowhere,
    Queue,
    MemoryQueue,
}

pub(super) struct Outbound {
    pub sink: Sink,
    /// How much of the output's start has gone out already.
    pub written: usize,
    pub unread_answers: usize,
    pub is_queued: bool,
    pub room: Room,
    pub last_spoke: Instant,
    pub holding: Holding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sink {
    Ready,
    /// The poll will tell when the socket takes more.
    Full,
    /// A write failed. What the peer sent before is still read.
    Broken,
}

/// What the owner knows about the room in the output buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    Known,
    Denied,
    ToAnnounce,
}

impl<T> Connection<T> {
    pub fn new(id: SocketId, transport: Transport, state: T, link: Link, now: Instant) -> Self {
        Self {
            id,
            transport,
            phase: Phase::Open(state),
            link,
            inbound: Inbound {
                source: Source::Drained,
                retained: Vec::new(),
                needs_offer: false,
                place: Place::Nowhere,
                last_heard: now,
                holding: Holding::new(now),
            },
            outbound: Outbound {
                sink: Sink::Full,
                written: 0,
                unread_answers: 0,
                is_queued: false,
                room: Room::Known,
                last_spoke: now,
                holding: Holding::new(now),
            },
            timer: None,
        }
    }

    pub fn note(&mut self, event: &Event) {
        let source = &mut self.inbound.source;
        if matches!(source, Source::Drained | Source::Readable) {
            if event.is_read_closed() || event.is_error() {
                *source = Source::HungUp;
            } else if event.is_readable() {
                *source = Source::Readable;
            }
        }
        let is_worth_writing = event.is_writable() || event.is_write_closed() || event.is_error();
        if is_worth_writing && self.outbound.sink == Sink::Full {
            self.outbound.sink = Sink::Ready;
        }
    }

    /// Calls the owner, if the connection is open, and counts what it appends as answers.
    pub fn answer<R>(
        &mut self,
        memory: &mut Memory,
        call: impl FnOnce(&mut T, &mut Link) -> R,
    ) -> Option<R> {
        let Phase::Open(state) = &mut self.phase else {
            return None;
        };
        memory.lend_buffer(&mut self.link.output.bytes);
        let before = self.link.output.bytes.len();
        let result = call(state, &mut self.link);
        self.outbound.unread_answers += self.link.output.bytes.len() - before;
        self.inbound.needs_offer |= self.is_paused() || self.link.intake == Intake::Busy;
        Some(result)
    }

    pub fn enqueue(&mut self, visits: &mut VecDeque<SocketId>, writes: &mut VecDeque<SocketId>) {
        if self.inbound.place == Place::Nowhere && self.needs_visit() {
            self.inbound.place = Place::Queue;
            visits.push_back(self.id);
        }
        if !self.outbound.is_queued && self.needs_write() {
            self.outbound.is_queued = true;
            writes.push_back(self.id);
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    /// Whether we have stopped reading an open connection, for its owner's sake or its peer's.
    pub fn is_paused(&self) -> bool {
        self.link.intake == Intake::Paused || self.outbound.unread_answers > MAX_UNREAD_ANSWERS
    }

    pub fn unsent(&self) -> usize {
        self.link.output.bytes.len() - self.outbound.written
    }

    pub fn has_sendable_output(&self) -> bool {
        self.unsent() > 0 && !self.transport.is_handshaking()
    }

    pub fn discard_output(&mut self) {
        self.link.output.bytes.clear();
        self.outbound.written = 0;
        self.outbound.unread_answers = 0;
    }

    fn needs_visit(&self) -> bool {
        let source = &self.inbound.source;
        match self.phase {
            Phase::Open(_) if self.link.output.closing => true,
            Phase::Open(_) if self.is_paused() => false,
            Phase::Open(_) => self.inbound.needs_offer || !matches!(source, Source::Drained),
            Phase::Closing => source.may_have_bytes(),
            Phase::Lingering => !matches!(source, Source::Drained),
        }
    }

    fn needs_write(&self) -> bool {
        let is_closing = matches!(self.phase, Phase::Closing);
        self.link.output.held
            || match self.outbound.sink {
                Sink::Ready => {
                    self.has_sendable_output() || self.transport.has_backlog() || is_closing
                }
                Sink::Full => false,
                Sink::Broken => self.unsent() > 0,
            }
    }
}
