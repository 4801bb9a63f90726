//! Visiting ready connections in turn, each up to a budget.

use super::connection::{Connection, Queueing, SocketPhase};
use super::memory::Memory;
use super::transport::{Source, TLS_SURPLUS};
use super::{Ending, Handler, Reactor, SocketId, find};

/// What one connection may bring in a turn. A larger burst is flushed in part while the rest is
/// read.
pub(super) const READ_BUDGET: usize = 160 << 10;
/// What all connections together may cost in a turn. Those not reached go first in the next.
const TURN_BUDGET: usize = 200 << 10;
/// The cost of a visit, in bytes that would take as long.
const VISIT_COST: usize = 4 << 10;
const HANDSHAKE_COST: usize = TURN_BUDGET / 2;
/// An incomplete frame up to this size is copied in front of the next read, so that the frames
/// behind it are parsed where they were read.
const HEADROOM: usize = 64 << 10;

/// Shared by all connections, so that an idle one holds no buffer.
pub(super) struct ReadBuffers {
    plain: Box<[u8]>,
    scratch: Box<[u8]>,
}

impl ReadBuffers {
    pub fn new() -> Self {
        Self {
            plain: vec![0; HEADROOM + READ_BUDGET + TLS_SURPLUS].into(),
            scratch: vec![0; READ_BUDGET].into(),
        }
    }
}

impl<T> Reactor<T> {
    pub(super) fn visit_ready(&mut self, handler: &mut impl Handler<T>) {
        let mut spent = 0;
        for _ in 0..self.to_visit.len() {
            if spent >= TURN_BUDGET {
                break;
            }
            let Some(id) = self.to_visit.pop_front() else {
                break;
            };
            spent += match self.take_from_queue(id) {
                Some(SocketPhase::Open(_)) => VISIT_COST + self.visit_open(id, handler),
                Some(SocketPhase::Closing | SocketPhase::Lingering) => {
                    VISIT_COST + self.visit_ended(id)
                }
                None => 0,
            };
        }
    }

    pub(super) fn take_from_queue(&mut self, id: SocketId) -> Option<&SocketPhase<T>> {
        let connection = find(&mut self.connections, id)?;
        connection.inbound.place = Queueing::Nowhere;
        Some(&connection.phase)
    }

    /// Returns its cost.
    fn visit_open(&mut self, id: SocketId, handler: &mut impl Handler<T>) -> usize {
        let connection = &mut self.connections[id.key()];
        let mut cost = 0;
        if !connection.controls.output.closing && !connection.is_paused() {
            connection.inbound.last_heard = self.now;
            if connection.inbound.needs_offer {
                connection.inbound.needs_offer = false;
                connection.inbound.holding.restart(self.now);
                connection.offer_retained(handler, &mut self.memory);
            } else if let Some(allowance) = self.memory.allow_read(connection) {
                let was_handshaking = connection.transport.is_handshaking();
                let received = connection.read(allowance, &mut self.buffers);
                if was_handshaking {
                    cost += HANDSHAKE_COST;
                    connection.controls.certificate_subject =
                        connection.transport.certificate_subject();
                }
                connection.inbound.holding.advance(received, self.now);
                connection.offer(received, &mut self.buffers, handler, &mut self.memory);
                cost += received;
            }
        }
        match connection.take_ending() {
            Some(ending) => self.end(id, ending, handler),
            None => self.refresh(id),
        }
        cost
    }

    pub(super) fn visit_ended(&mut self, id: SocketId) -> usize {
        let connection = &mut self.connections[id.key()];
        let source = &mut connection.inbound.source;
        let scratch = &mut self.buffers.scratch;
        let cost = connection.transport.discard_input(source, scratch);
        match (&connection.phase, source) {
            (SocketPhase::Lingering, Source::Finished | Source::Failed(_)) => self.remove(id),
            _ => self.refresh(id),
        }
        cost
    }
}

impl<T> Connection<T> {
    /// Reads to just behind the headroom.
    fn read(&mut self, allowance: usize, buffers: &mut ReadBuffers) -> usize {
        self.transport.read(
            &mut self.inbound.source,
            &mut buffers.plain[HEADROOM..],
            &mut buffers.scratch[..allowance],
        )
    }

    /// Offers what was retained together with the bytes just read.
    fn offer(
        &mut self,
        received: usize,
        buffers: &mut ReadBuffers,
        handler: &mut impl Handler<T>,
        memory: &mut Memory,
    ) {
        let end = HEADROOM + received;
        let retained = &mut self.inbound.retained;
        match HEADROOM.checked_sub(retained.len()) {
            _ if received == 0 => {}
            Some(start) => {
                buffers.plain[start..HEADROOM].copy_from_slice(retained);
                let input = &buffers.plain[start..end];
                let taken = self.call(input, handler, memory);
                self.inbound.retained = input[taken..].to_vec();
            }
            None => {
                retained.extend_from_slice(&buffers.plain[HEADROOM..end]);
                self.offer_retained(handler, memory);
            }
        }
    }

    fn offer_retained(&mut self, handler: &mut impl Handler<T>, memory: &mut Memory) {
        let input = std::mem::take(&mut self.inbound.retained);
        self.inbound.retained = match self.call(&input, handler, memory) {
            0 => input,
            taken => input[taken..].to_vec(),
        };
    }

    fn call(&mut self, input: &[u8], handler: &mut impl Handler<T>, memory: &mut Memory) -> usize {
        let id = self.id;
        self.answer(memory, |state, controls| {
            handler.receive(id, state, input, controls)
        })
        .unwrap_or(0)
    }

    /// The end of the input counts only once all before it has been offered.
    fn take_ending(&mut self) -> Option<Ending> {
        if self.controls.output.closing {
            return Some(Ending::Closed);
        }
        if self.inbound.needs_offer {
            return None;
        }
        match std::mem::replace(&mut self.inbound.source, Source::Finished) {
            Source::Finished => Some(Ending::Left),
            Source::Failed(error) => Some(Ending::Failed(error)),
            alive => {
                self.inbound.source = alive;
                None
            }
        }
    }
}
