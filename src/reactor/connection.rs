//! One connection's state, and which queues it belongs in.

use std::collections::VecDeque;
use std::time::Instant;

use mio::event::Event;

use super::memory::{Holding, Memory};
use super::transport::{Source, Transport};
use super::{Controls, Intake, SocketId};

/// A peer that leaves this many bytes of answers unread is not read until it catches up.
/// Deliveries do not count, so that a consumer with a full buffer still gets its acks read.
const MAX_UNREAD_ANSWERS: usize = 1 << 20;

pub(super) struct Connection<T> {
    pub id: SocketId,
    pub transport: Transport,
    pub phase: SocketPhase<T>,
    pub controls: Controls,
    pub inbound: Inbound,
    pub outbound: Outbound,
    /// Its entry among the reactor's timers.
    pub timer: Option<Instant>,
}

pub(super) enum SocketPhase<T> {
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
    pub place: Queueing,
    pub last_heard: Instant,
    pub holding: Holding,
}

/// Where a connection waits for its next visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queueing {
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
    /// It is among the reactor's fenced connections.
    pub awaits_flush: bool,
    pub room: RoomNotice,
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
pub(super) enum RoomNotice {
    Known,
    Denied,
    ToAnnounce,
}

impl<T> Connection<T> {
    pub fn new(
        id: SocketId,
        transport: Transport,
        state: T,
        controls: Controls,
        now: Instant,
    ) -> Self {
        Self {
            id,
            transport,
            phase: SocketPhase::Open(state),
            controls,
            inbound: Inbound {
                source: Source::Drained,
                retained: Vec::new(),
                needs_offer: false,
                place: Queueing::Nowhere,
                last_heard: now,
                holding: Holding::new(now),
            },
            outbound: Outbound {
                sink: Sink::Full,
                written: 0,
                unread_answers: 0,
                is_queued: false,
                awaits_flush: false,
                room: RoomNotice::Known,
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
        call: impl FnOnce(&mut T, &mut Controls) -> R,
    ) -> Option<R> {
        let SocketPhase::Open(state) = &mut self.phase else {
            return None;
        };
        memory.lend_buffer(&mut self.controls.output.bytes);
        let before = self.controls.output.bytes.len();
        let result = call(state, &mut self.controls);
        self.outbound.unread_answers += self.controls.output.bytes.len() - before;
        self.inbound.needs_offer |= self.is_paused() || self.controls.intake == Intake::Busy;
        Some(result)
    }

    pub fn enqueue(&mut self, visits: &mut VecDeque<SocketId>, writes: &mut VecDeque<SocketId>) {
        if self.inbound.place == Queueing::Nowhere && self.needs_visit() {
            self.inbound.place = Queueing::Queue;
            visits.push_back(self.id);
        }
        if !self.outbound.is_queued && self.needs_write() {
            self.outbound.is_queued = true;
            writes.push_back(self.id);
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, SocketPhase::Open(_))
    }

    /// Whether we have stopped reading an open connection, for its owner's sake or its peer's.
    pub fn is_paused(&self) -> bool {
        self.controls.intake == Intake::Paused || self.outbound.unread_answers > MAX_UNREAD_ANSWERS
    }

    pub fn unsent(&self) -> usize {
        self.controls.output.bytes.len() - self.outbound.written
    }

    pub fn has_sendable_output(&self) -> bool {
        self.controls.output.released().len() > self.outbound.written
            && !self.transport.is_handshaking()
    }

    pub fn discard_output(&mut self) {
        self.controls.output.clear();
        self.outbound.written = 0;
        self.outbound.unread_answers = 0;
    }

    fn needs_visit(&self) -> bool {
        let source = &self.inbound.source;
        match self.phase {
            SocketPhase::Open(_) if self.controls.output.closing => true,
            SocketPhase::Open(_) if self.is_paused() => false,
            SocketPhase::Open(_) => self.inbound.needs_offer || !matches!(source, Source::Drained),
            SocketPhase::Closing => source.may_have_bytes(),
            SocketPhase::Lingering => !matches!(source, Source::Drained),
        }
    }

    fn needs_write(&self) -> bool {
        let is_closing = matches!(self.phase, SocketPhase::Closing);
        let is_fenced = self.controls.output.is_fenced();
        match self.outbound.sink {
            Sink::Ready => {
                self.has_sendable_output()
                    || self.transport.has_backlog()
                    || if is_fenced {
                        !self.outbound.awaits_flush
                    } else {
                        is_closing
                    }
            }
            Sink::Full => false,
            Sink::Broken => self.unsent() > 0,
        }
    }
}
