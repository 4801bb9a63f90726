//! Opens the store, and picks up what the broker was doing when it stopped.

use std::collections::BTreeMap;
use std::io;

use super::Broker;
use super::consume::Consumers;
use super::publish::Publishing;
use super::upkeep::Chores;
use crate::auth::Users;
use crate::config::Config;
use crate::message::Timestamp;
use crate::store::catalog::{Destination, Subscription};
use crate::store::disk::{Disk, MappedDisk, MemoryDisk};
use crate::store::state::SeqSet;
use crate::store::{Change, DestinationId, Extent, Geometry, Seq, Store, SubscriptionId};
use crate::time::{ClockHistory, Now};

/// How much a broker without a data directory holds before it refuses publishers.
const MEMORY_CAPACITY: u64 = 1 << 30;

impl Broker {
    /// Locks and recovers the store that `config` names.
    pub fn open(config: &Config, now: Now) -> io::Result<Self> {
        let disk: Box<dyn Disk> = match &config.data {
            Some(path) => Box::new(MappedDisk::create(path)?),
            None => Box::new(MemoryDisk::new(MEMORY_CAPACITY)),
        };
        let (location, geometry) = (disk.location(), Geometry::for_capacity(disk.capacity()));
        let broker = Self::with_store(config, Store::open(disk, geometry)?, now)?;
        let live = broker.store.state().live();
        log::info!(
            "recovered from {location}: destinations {}, durable subscriptions {}, messages {} ({} bytes), \
             prepared transactions {}, records replayed {}",
            broker.destinations.count(),
            broker.durables.len(),
            live.messages,
            live.bytes,
            broker.transactions.prepared().count(),
            broker.store.records_replayed(),
        );
        Ok(broker)
    }

    pub fn with_store(config: &Config, store: Store, now: Now) -> io::Result<Self> {
        // Later than anything an earlier run can have used, even if the clock was set back.
        let epoch = Timestamp(now.wall.max(store.state().counters.last_stamp.time()).0 + 1);
        let mut broker = Self {
            users: Users::new(&config.users).map_err(io::Error::other)?,
            config: config.clone(),
            store,
            logins: Default::default(),
            connections: Default::default(),
            destinations: Default::default(),
            durables: Default::default(),
            open_ended_durables: Default::default(),
            filters: Default::default(),
            consumers: Consumers::new(epoch),
            publishing: Publishing::new(epoch),
            transactions: Default::default(),
            links: Default::default(),
            chores: Chores::all_due(now),
            flushing: Default::default(),
            clock: ClockHistory::new(now),
        };
        broker.restore_catalog(now);
        broker.restore_links(now);
        broker.return_messages_in_flight();
        broker.store.write_out()?;
        Ok(broker)
    }

    fn restore_catalog(&mut self, now: Now) {
        let state = self.store.state();
        let destinations: Vec<_> = state
            .destinations
            .iter()
            .map(|(id, row)| (*id, row.definition.clone()))
            .collect();
        let subscriptions: Vec<_> = state.subscriptions.iter().map(|(id, _)| *id).collect();
        for (id, definition) in &destinations {
            if let Destination::Named { address, .. } = definition {
                self.destinations.register(*id, address.clone(), None);
            }
        }
        for id in subscriptions {
            self.restore_subscription(id, now);
        }
        for (id, definition) in destinations {
            match definition {
                Destination::Named { address, .. } if address.kind.is_temporary() => {
                    self.remove_destination(id)
                }
                Destination::Named { .. } => self.apply_policy(id),
                Destination::Private => self.remove_if_unread(id),
            }
        }
    }

    fn restore_subscription(&mut self, id: SubscriptionId, now: Now) {
        let state = self.store.state();
        let Some(definition) = state
            .subscriptions
            .get(&id)
            .map(|row| row.definition.clone())
        else {
            return;
        };
        let home = state.destinations_of(id).next();
        match (
            definition,
            home.and_then(|home| self.destinations.get_mut(home)),
            home,
        ) {
            (Subscription::Durable(durable), ..) => self.restore_durable(id, &durable, now),
            (Subscription::Queue, Some(queue), _) => queue.queue = Some(id),
            (Subscription::Retention, Some(topic), _) => topic.retention = Some(id),
            (Subscription::Schedule, _, Some(home)) => self.restore_schedule(id, home),
            (Subscription::Transaction(transaction), _, Some(home)) => {
                self.restore_transaction(id, home, *transaction);
            }
            (Subscription::Forwarder(_), ..) => {}
            _ => self.remove_subscription(id),
        }
    }

    fn remove_if_unread(&mut self, private: DestinationId) {
        if self
            .store
            .state()
            .subscribers(private, SubscriptionId(0))
            .next()
            .is_none()
        {
            self.store.delete_destination(private);
        }
    }

    /// Their consumers may have seen them. What a prepared transaction has acknowledged stays out.
    fn return_messages_in_flight(&mut self) {
        let cursors = self
            .store
            .state()
            .cursors
            .iter()
            .filter(|(_, cursor)| !cursor.out.is_empty());
        let mut in_flight: BTreeMap<_, SeqSet> = cursors
            .map(|(id, cursor)| (*id, cursor.out.clone()))
            .collect();
        for (cursor, extent) in self.transactions.recovered_acks() {
            in_flight.entry(cursor).or_default().remove(extent.seqs());
        }
        for (cursor, out) in in_flight {
            for seqs in out.ranges(Seq(0)..Seq::MAX) {
                self.store.move_cursor(
                    cursor,
                    Change::Returned { seen: true },
                    Extent::new(seqs, 0),
                );
            }
        }
    }
}
