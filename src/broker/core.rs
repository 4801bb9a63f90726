//! The owners that the messaging rules share.

use super::advisories::Watchers;
use super::audit::AuditTrail;
use super::connections::Connections;
use super::consume::Consumers;
use super::destinations::{Destinations, TemporaryNames};
use super::flush_policy::FlushPolicy;
use super::limits::disk_full;
use super::links::Links;
use super::publish::last_values::LastValues;
use super::publish::routes::Routes;
use super::publish::{MessageIds, Quotas, Schedule, UnstoredCounts};
use super::sessions::StoredSessions;
use super::shares::Shares;
use super::subscriptions::{Scanner, Subscriptions};
use super::upkeep::Agenda;
use super::{Refusal, Warnings};
use crate::config::Config;
use crate::message::Timestamp;
use crate::store::{Need, Room, Store};
use crate::time::{ClockHistory, Now};

pub struct Core {
    pub config: Config,
    pub store: Store,
    /// The time that the request or the turn in hand was given.
    pub now: Now,
    pub clock: ClockHistory,
    pub connections: Connections,
    pub destinations: Destinations,
    pub temporary_names: TemporaryNames,
    pub subscriptions: Subscriptions,
    pub scanner: Scanner,
    pub consumers: Consumers,
    pub schedule: Schedule,
    pub quotas: Quotas,
    pub shares: Shares,
    pub links: Links,
    pub message_ids: MessageIds,
    pub unstored: UnstoredCounts,
    pub agenda: Agenda,
    pub flush: FlushPolicy,
    pub routes: Routes,
    pub last_values: LastValues,
    pub sessions: StoredSessions,
    pub watchers: Watchers,
    pub audit: AuditTrail,
    pub warnings: Warnings,
    /// A running total of the costly work that requests have caused, in the units of a budget.
    pub work: usize,
}

impl Core {
    pub fn new(config: Config, store: Store, now: Now) -> Self {
        // This is later than anything an earlier run can have used, even if the clock was set back.
        let epoch = Timestamp(now.wall.max(store.last_stamp().time()).0 + 1);
        Self {
            now,
            clock: ClockHistory::new(now),
            connections: Connections::default(),
            destinations: Destinations::default(),
            temporary_names: TemporaryNames::recover(&store),
            subscriptions: Subscriptions::default(),
            scanner: Scanner::default(),
            consumers: Consumers::new(epoch),
            schedule: Schedule::default(),
            quotas: Quotas::default(),
            shares: Shares::default(),
            links: Links::default(),
            message_ids: MessageIds::new(epoch),
            unstored: UnstoredCounts::default(),
            agenda: Agenda::default(),
            flush: FlushPolicy::new(config.sync),
            routes: Routes::default(),
            last_values: LastValues::default(),
            sessions: StoredSessions::default(),
            watchers: Watchers::default(),
            audit: AuditTrail::recover(&store),
            warnings: Warnings::default(),
            work: 0,
            config,
            store,
        }
    }

    pub fn make_room(&mut self, room: Room, need: Need) -> Result<(), Refusal> {
        let made = self.store.make_room(room, need).map_err(|_| disk_full());
        made.inspect_err(|refusal| {
            self.warnings
                .log("a full disk", format_args!("{refusal}"), self.now)
        })
    }

    /// Makes room, and then makes a change that survives a crash whole or not at all.
    pub fn atomically<T>(
        &mut self,
        room: Room,
        need: Need,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Refusal> {
        self.make_room(room, need)?;
        Ok(Store::atomically(self, change))
    }
}

impl AsMut<Store> for Core {
    fn as_mut(&mut self) -> &mut Store {
        &mut self.store
    }
}
