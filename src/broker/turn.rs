//! One turn of the loop. The server and every test fixture run this same one.

use std::io;

use super::connections::Notice;
use super::{
    Broker, ConnectionId, Event, EventSink, Seen, advisories, consume, destinations, sessions,
    upkeep,
};
use crate::budget::Budget;
use crate::store::Revision;
use crate::time::{Moment, Now};

const LOGIN_EFFORT: usize = 512;

/// The connections that a broker serves: real sockets, or a test's buffers.
pub trait Network: EventSink {
    /// Hands the input that has arrived to the sessions, which make their requests.
    fn read(&mut self, broker: &mut Broker, now: Now);

    /// Writes each connection's output, as far as the first fence that is above `durable`.
    fn write(&mut self, durable: Revision);

    /// Whether more requests are about to come, which the flush should take along with the bytes
    /// that are unflushed so far.
    fn should_delay_flush(&mut self, _unflushed: usize) -> bool {
        false
    }

    fn note_flush_start(&mut self) {}
}

impl Broker {
    /// After an error the store is unusable, and nothing more may be written to any client.
    pub fn turn(&mut self, network: &mut dyn Network, now: Now) -> io::Result<()> {
        self.core.now = now;
        self.core.flush.log_stall(now.mono);
        self.release_output(network)?;
        self.core.flush.observe(&self.core.store, now.mono);
        network.read(self, now);
        self.dispatch(network);
        // No client hears of anything that the death of the process could still take back.
        self.core.store.write_out()?;
        network.write(self.core.store.durable_revision());

        if self.core.flush.deadline(&self.core.store) <= now.mono {
            if network.should_delay_flush(self.core.store.unflushed_bytes()) {
                return Ok(());
            }
            network.note_flush_start();
            self.core.store.start_flush()?;
            self.core.flush.note_start(now.mono);
            self.release_output(network)?;
        }

        self.logins
            .check_passwords(&mut self.core, &mut Budget::of(LOGIN_EFFORT));
        self.upkeep.step(&mut self.core, &mut self.transactions);
        self.core.store.upkeep(now.mono)?;
        self.core.flush.observe(&self.core.store, now.mono);
        Ok(())
    }

    /// When the next turn is due even without input or the end of a flush.
    pub fn deadline(&self) -> Moment {
        let core = &self.core;
        // Where flushes block, nothing announces the end of the one that sealing a segment starts.
        if core.connections.has_news()
            || core.store.is_flushing() && core.store.flush_notifier().is_none()
        {
            return Moment::ORIGIN;
        }
        let always = self
            .logins
            .deadline()
            .min(core.store.deadline())
            .min(core.flush.deadline(&core.store));
        if core.store.is_reclaiming() {
            return always;
        }
        let for_blocked = if core.store.is_congested() {
            Moment::NEVER
        } else {
            self.blocked.deadline(&core.store)
        };
        [
            core.consumers.deadline(),
            core.agenda.deadline(),
            core.watchers.deadline(),
            for_blocked,
        ]
        .into_iter()
        .fold(always, Moment::min)
    }

    /// The fence for an answer that confirms everything done so far.
    pub fn request_fence(&mut self) -> Revision {
        self.core
            .flush
            .fence(self.core.store.revision(), &self.core.store)
    }

    /// The last flush. Whatever is still in flight comes back at the next start.
    pub fn close(mut self) -> io::Result<()> {
        let _stays_unlogged = self
            .core
            .unstored
            .log(&mut self.core.store, &mut Budget::unlimited());
        Ok(self.core.store.close()?)
    }

    /// Ends the connection's consumers, open transactions and temporary destinations, and frees its
    /// client ID. It is harmless for an unknown connection, and the id may connect again.
    pub(super) fn disconnect(&mut self, id: ConnectionId, seen: Seen) {
        self.logins.abandon(id);
        let core = &mut self.core;
        if let Some(connection) = core.connections.remove(id) {
            connection
                .watches()
                .for_each(|watch| core.watchers.unwatch(watch));
            self.blocked.abandon(core, &mut self.transactions, id, None);
            self.transactions.abandon(core, id);
            consume::close_connection(core, id, seen);
            sessions::close(core, id, connection.identity());
            destinations::remove_temporaries_of(core, id, connection.identity());
        }
    }

    /// Writes what has waited for the flush under way, if that has ended.
    fn release_output(&mut self, network: &mut dyn Network) -> io::Result<()> {
        let store = &mut self.core.store;
        if store.is_flushing() {
            store.poll_flush()?;
            if !store.is_flushing() {
                store.write_out()?;
                network.write(store.durable_revision());
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, sink: &mut dyn EventSink) {
        while let Some((connection, reason)) = self.core.connections.next_evicted() {
            self.disconnect(connection, Seen::All);
            self.core
                .connections
                .notify(connection, Notice::Evicted(reason));
        }
        self.logins.retry_claims(&mut self.core);
        self.blocked.retry(&mut self.core, &mut self.transactions);
        self.core.connections.announce_ended_temporaries();
        while let Some((connection, notice)) = self.core.connections.next_notice() {
            let event = match &notice {
                Notice::Temporary { address, exists } => Event::Temporary {
                    address: address.borrowed(),
                    exists: *exists,
                },
                Notice::Evicted(reason) => Event::Evicted(reason),
                Notice::Resolved(ticket, outcome) => Event::Resolved(*ticket, outcome.clone()),
                Notice::Advisory(watch, advisory) => Event::Advisory(*watch, advisory),
                Notice::Finished(outcome) => Event::Finished(outcome.clone()),
            };
            let fence = if matches!(event, Event::Resolved(..)) {
                self.request_fence()
            } else {
                Revision::default()
            };
            sink.send(connection, event, fence);
        }
        advisories::replay(&mut self.core, sink);
        upkeep::announce_growth(&mut self.core);
        if !self.core.store.is_reclaiming() {
            consume::dispatch(&mut self.core, sink);
        }
    }
}
