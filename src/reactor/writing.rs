//! Writing each connection's output once a turn, and telling the owner when there is room for more.

use std::io;
use std::time::Instant;

use super::connection::{Connection, Phase, Room, Sink};
use super::transport::Source;
use super::{Handler, Reactor, SocketId, find};

/// No delivery is added to this much unsent output. It is above the read budget, so that a
/// subscriber keeps pace with a publisher.
const HIGH_WATER: usize = 1 << 20;
const LOW_WATER: usize = HIGH_WATER / 2;
/// The most that one connection is sent in a turn.
const WRITE_BUDGET: usize = 2 * HIGH_WATER;

impl<T> Reactor<T> {
    /// Whether the connection takes another delivery. After a no, [`Handler::resume_output`] is
    /// called when that may have changed.
    pub fn has_room(&mut self, id: SocketId) -> bool {
        let Some(connection) = find(&mut self.connections, id) else {
            return false;
        };
        let is_leaving = connection.link.output.closing || connection.outbound.sink == Sink::Broken;
        if is_leaving || !connection.is_open() {
            return false;
        }
        if connection.unsent() >= HIGH_WATER {
            connection.outbound.room = Room::Denied;
            return false;
        }
        if self.memory.output.is_exhausted() {
            connection.queue_room(&mut self.roomy);
            return false;
        }
        true
    }

    /// Keeps all of a connection's output back until [`Self::write_held`].
    pub fn hold(&mut self, id: SocketId) {
        if let Some(connection) = find(&mut self.connections, id) {
            connection.link.output.held = true;
            connection.enqueue(&mut self.to_visit, &mut self.to_write);
        }
    }

    /// Writes all output that is not held.
    pub fn write(&mut self) {
        for _ in 0..self.to_write.len() {
            let Some(id) = self.to_write.pop_front() else {
                break;
            };
            match find(&mut self.connections, id) {
                Some(connection) if connection.link.output.held => self.held.push(id),
                _ => self.write_one(id),
            }
        }
    }

    /// Whether [`Self::write`] has left any output held.
    pub fn holds_output(&self) -> bool {
        !self.held.is_empty()
    }

    /// Releases and writes what [`Self::write`] has left.
    pub fn write_held(&mut self) {
        self.note_company();
        let mut held = std::mem::take(&mut self.held);
        held.drain(..).for_each(|id| self.write_one(id));
        self.held = held;
        self.company.last_news = Instant::now();
    }

    pub(super) fn has_room_to_announce(&self) -> bool {
        !self.roomy.is_empty() && !self.memory.output.is_exhausted()
    }

    pub(super) fn announce_room(&mut self, handler: &mut impl Handler<T>) {
        for id in self.roomy.drain(..) {
            if let Some(connection) = find(&mut self.connections, id).filter(|it| it.is_open()) {
                connection.outbound.room = Room::Known;
                handler.resume_output(id);
            }
        }
    }

    fn write_one(&mut self, id: SocketId) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        connection.outbound.is_queued = false;
        connection.link.output.held = false;
        if connection.outbound.sink == Sink::Ready && connection.send(self.now).is_err() {
            connection.outbound.sink = Sink::Broken;
        }
        if connection.outbound.sink == Sink::Broken {
            if !connection.is_open() {
                return self.remove(id);
            }
            connection.discard_output();
            if matches!(connection.inbound.source, Source::Drained) {
                connection.inbound.source = Source::HungUp;
            }
        } else if connection.outbound.room == Room::Denied && connection.unsent() <= LOW_WATER {
            connection.queue_room(&mut self.roomy);
        }
        self.settle(id);
    }
}

impl<T> Connection<T> {
    fn queue_room(&mut self, roomy: &mut Vec<SocketId>) {
        if self.outbound.room != Room::ToAnnounce {
            self.outbound.room = Room::ToAnnounce;
            roomy.push(self.id);
        }
    }

    fn send(&mut self, now: Instant) -> io::Result<()> {
        if self.unsent() > 0 || self.transport.has_backlog() {
            let unsent = &self.link.output.bytes[self.outbound.written..];
            let offered = &unsent[..unsent.len().min(WRITE_BUDGET)];
            let sent = self.transport.write(offered)?;
            self.advance(sent.bytes, now);
            if sent.filled_socket {
                self.outbound.sink = Sink::Full;
                return Ok(());
            }
        }
        if matches!(self.phase, Phase::Closing) && !self.has_sendable_output() {
            self.discard_output();
            if self.transport.finish()? {
                self.phase = Phase::Lingering;
            } else {
                self.outbound.sink = Sink::Full;
            }
        }
        Ok(())
    }

    fn advance(&mut self, sent: usize, now: Instant) {
        let outbound = &mut self.outbound;
        outbound.written += sent;
        outbound.unread_answers = outbound.unread_answers.saturating_sub(sent);
        outbound.last_spoke = now;
        outbound.holding.advance(sent, now);
        // Moving the rest to the front costs no more than sending did, and never takes long.
        if self.unsent() <= self.outbound.written.min(WRITE_BUDGET) {
            let bytes = &mut self.link.output.bytes;
            bytes.drain(..std::mem::take(&mut self.outbound.written));
            if !bytes.is_empty() {
                bytes.shrink_to(WRITE_BUDGET);
            }
        }
    }
}
