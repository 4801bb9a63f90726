//! The broker's part in one turn of the loop: dispatch, flush, upkeep.
//!
//! After an error from any of these the store is unusable, and the server has to stop without
//! writing to any socket.

use std::io;
use std::time::Duration;

use super::connections::Notice;
use super::{Broker, ConnectionId, Event, Outlet};
use crate::config::SyncPolicy;
use crate::store::Revision;
use crate::time::{Moment, Now};

/// What nobody waits for is still on the disk within this time.
const LONGEST_UNFLUSHED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Flushing {
    /// Some output is held until the next flush.
    is_awaited: bool,
    dirty_since: Option<Moment>,
}

impl Broker {
    /// After the turn's reads: sends events and deliveries, up to a budget, and hands the turn's
    /// records to the operating system. No socket is written before this.
    pub fn dispatch(&mut self, outlet: &mut dyn Outlet, now: Now) -> io::Result<()> {
        self.retry_claims(now);
        self.connections.announce_ended_temporaries();
        while let Some((connection, notice)) = self.connections.notices.pop_front() {
            let event = match &notice {
                Notice::Temporary { address, exists } => Event::Temporary {
                    address: address.borrowed(),
                    exists: *exists,
                },
                Notice::Evicted(reason) => Event::Evicted(reason),
                Notice::Finished(outcome) => {
                    if self.confirm(connection) {
                        outlet.hold(connection);
                    }
                    Event::Finished(outcome.clone())
                }
            };
            outlet.send(connection, event);
        }
        self.serve_consumers(outlet, now);
        self.store.write_out()?;
        self.note_dirt(now);
        Ok(())
    }

    /// Call before confirming anything to a client. If true, its output is held for the flush.
    #[must_use]
    pub fn confirm(&mut self, connection: ConnectionId) -> bool {
        let owed = self
            .connections
            .get(connection)
            .map(|connection| connection.unconfirmed);
        self.await_flush(owed.unwrap_or(self.connections.unconfirmed_of_departed))
    }

    /// Whether held output, the passing of time or the amount written calls for a flush in this turn.
    pub fn wants_flush(&self, now: Now) -> bool {
        self.flushing.is_awaited
            || now.mono >= self.flush_deadline()
            || self.store.is_flush_overdue()
    }

    /// After it, held output may be written.
    pub fn flush(&mut self) -> io::Result<()> {
        self.store.flush()?;
        self.flushing = Flushing::default();
        Ok(())
    }

    /// One bounded slice, last in the turn.
    pub fn upkeep(&mut self, now: Now) -> io::Result<()> {
        self.do_chores(now);
        self.store.upkeep(now.mono)?;
        self.note_dirt(now);
        Ok(())
    }

    /// When the next turn is due even without input: at once if it is not in the future.
    pub fn deadline(&self) -> Moment {
        if self.flushing.is_awaited || self.connections.has_news() {
            return Moment::ORIGIN;
        }
        let deadlines = [
            self.logins.deadline(),
            self.consumers.deadline(),
            self.chores.deadline(),
            self.store.deadline(),
        ];
        deadlines
            .into_iter()
            .fold(self.flush_deadline(), Moment::min)
    }

    /// The last flush, after every connection was disconnected.
    pub fn close(mut self) -> io::Result<()> {
        self.log_unstored_counts();
        Ok(self.store.close()?)
    }

    /// Whether output that rests on `revision` has to wait for the flush, which then takes place.
    pub(super) fn await_flush(&mut self, revision: Revision) -> bool {
        let waits = self.config.sync == SyncPolicy::Always && !self.store.is_durable(revision);
        self.flushing.is_awaited |= waits;
        waits
    }

    fn note_dirt(&mut self, now: Now) {
        let since = self.flushing.dirty_since.unwrap_or(now.mono);
        self.flushing.dirty_since = self.store.is_dirty().then_some(since);
    }

    /// A tenth of the interval is left for the flush itself.
    fn flush_deadline(&self) -> Moment {
        let interval = match self.config.sync {
            SyncPolicy::Always => LONGEST_UNFLUSHED,
            SyncPolicy::Every(interval) => interval.min(LONGEST_UNFLUSHED),
        };
        self.flushing
            .dirty_since
            .map_or(Moment::NEVER, |since| since.after(interval * 9 / 10))
    }
}
