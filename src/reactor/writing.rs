//! Writing each connection's output once a turn, and telling the owner when there is room for more.

use std::io;
use std::time::Instant;

use super::connection::{Connection, RoomNotice, Sink, SocketPhase};
use super::transport::Source;
use super::{Handler, Reactor, SocketId, find};
use crate::store::Revision;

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
        let is_leaving =
            connection.controls.output.closing || connection.outbound.sink == Sink::Broken;
        if is_leaving || !connection.is_open() {
            return false;
        }
        if connection.unsent() >= HIGH_WATER {
            connection.outbound.room = RoomNotice::Denied;
            return false;
        }
        if self.memory.output.is_exhausted() {
            connection.queue_room(&mut self.writable);
            return false;
        }
        true
    }

    /// Writes each connection's output, as far as the first fence that is above `durable`.
    pub fn write(&mut self, durable: Revision) {
        let has_risen = std::mem::replace(&mut self.durable, durable) < durable;
        if has_risen {
            self.expect_publishers_back();
            for id in self.fenced.drain(..) {
                if let Some(connection) = find(&mut self.connections, id) {
                    connection.outbound.awaits_flush = false;
                    connection.enqueue(&mut self.to_visit, &mut self.to_write);
                }
            }
        }
        for _ in 0..self.to_write.len() {
            if let Some(id) = self.to_write.pop_front() {
                self.write_one(id);
            }
        }
        if has_risen {
            self.note_release();
        }
    }

    pub(super) fn has_room_to_announce(&self) -> bool {
        !self.writable.is_empty() && !self.memory.output.is_exhausted()
    }

    pub(super) fn announce_room(&mut self, handler: &mut impl Handler<T>) {
        for id in self.writable.drain(..) {
            if let Some(connection) = find(&mut self.connections, id)
                && let SocketPhase::Open(state) = &mut connection.phase
            {
                connection.outbound.room = RoomNotice::Known;
                handler.resume_output(id, state);
            }
        }
    }

    fn write_one(&mut self, id: SocketId) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        connection.outbound.is_queued = false;
        connection.controls.output.release(self.durable);
        if connection.controls.output.is_fenced()
            && !std::mem::replace(&mut connection.outbound.awaits_flush, true)
        {
            self.fenced.push(id);
        }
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
        } else if connection.outbound.room == RoomNotice::Denied && connection.unsent() <= LOW_WATER
        {
            connection.queue_room(&mut self.writable);
        }
        self.refresh(id);
    }
}

impl<T> Connection<T> {
    fn queue_room(&mut self, writable: &mut Vec<SocketId>) {
        if self.outbound.room != RoomNotice::ToAnnounce {
            self.outbound.room = RoomNotice::ToAnnounce;
            writable.push(self.id);
        }
    }

    fn send(&mut self, now: Instant) -> io::Result<()> {
        let unsent = &self.controls.output.released()[self.outbound.written..];
        if !unsent.is_empty() || self.transport.has_backlog() {
            let offered = &unsent[..unsent.len().min(WRITE_BUDGET)];
            let sent = self.transport.write(offered)?;
            self.advance(sent.bytes, now);
            if sent.filled_socket {
                self.outbound.sink = Sink::Full;
                return Ok(());
            }
        }
        if matches!(self.phase, SocketPhase::Closing)
            && !self.has_sendable_output()
            && !self.controls.output.is_fenced()
        {
            self.discard_output();
            if self.transport.finish()? {
                self.phase = SocketPhase::Lingering;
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
            self.controls
                .output
                .consume(std::mem::take(&mut self.outbound.written));
            let bytes = &mut self.controls.output.bytes;
            if !bytes.is_empty() {
                bytes.shrink_to(WRITE_BUDGET);
            }
        }
    }
}
