//! Opens the store, and picks up what the broker was doing when it stopped.

use std::collections::BTreeMap;
use std::io;

use super::core::Core;
use super::logins::Logins;
use super::publish::last_values;
use super::subscriptions::{self, durables, set_aside};
use super::transaction::Transactions;
use super::upkeep::Upkeep;
use super::{Broker, destinations, links, sessions};
use crate::auth::Users;
use crate::config::Config;
use crate::store::catalog::{Destination, DurableKind, Subscription};
use crate::store::disk::{Disk, MappedDisk, MemoryDisk};
use crate::store::state::SeqSet;
use crate::store::{Change, DestinationId, Extent, Geometry, Seq, Store, SubscriptionId};
use crate::time::Now;

/// How much a broker without a data directory holds before it refuses publishers.
const MEMORY_CAPACITY: u64 = 1 << 30;

impl Broker {
    /// Locks and recovers the store that `config` names.
    pub fn open(config: &Config, now: Now) -> io::Result<Self> {
        let disk: Box<dyn Disk> = match &config.data {
            Some(path) => {
                let mut disk = if config.standby {
                    MappedDisk::create_shared(path)?
                } else {
                    MappedDisk::create(path)?
                };
                disk.flush_in_background();
                Box::new(disk)
            }
            None => Box::new(MemoryDisk::new(MEMORY_CAPACITY)),
        };
        let location = disk.location();
        let geometry = Geometry::for_capacity(disk.capacity());
        let broker = Self::with_store(config, Store::open(disk, geometry)?, now)?;
        let core = &broker.core;
        let live = core.store.live();
        log::info!(
            "recovered from {location}: destinations {}, durable subscriptions {}, messages {} ({} bytes), \
             prepared transactions {}, records replayed {}",
            core.destinations.count(),
            core.subscriptions.durable_count(),
            live.messages,
            live.bytes,
            broker.transactions.prepared().count(),
            core.store.records_replayed(),
        );
        Ok(broker)
    }

    pub fn with_store(config: &Config, store: Store, now: Now) -> io::Result<Self> {
        let mut broker = Self {
            logins: Logins::new(Users::new(&config.users).map_err(io::Error::other)?),
            core: Core::new(
                super::operator::with_stored_policies(config.clone(), &store),
                store,
                now,
            ),
            transactions: Transactions::default(),
            blocked: Default::default(),
            upkeep: Upkeep::new(now),
        };
        broker.restore_catalog();
        broker.core.routes.configure(config, &broker.core.store);
        sessions::restore(&mut broker.core);
        links::restore_held(&mut broker.core);
        if broker.core.store.is_backup()? {
            links::set_held(&mut broker.core, true);
            broker.core.store.cease_to_be_backup()?;
        }
        links::configure(&mut broker.core);
        durables::warn_of_stranded(&broker.core);
        broker.return_messages_in_flight();
        broker.core.store.write_out()?;
        Ok(broker)
    }

    fn restore_catalog(&mut self) {
        let store = &self.core.store;
        let definitions: Vec<_> = store
            .destinations_from(DestinationId(0))
            .map(|(id, it)| (id, it.clone()))
            .collect();
        let subscriptions: Vec<_> = store
            .subscriptions_from(SubscriptionId(0))
            .map(|(id, _)| id)
            .collect();
        for (id, definition) in &definitions {
            destinations::restore(&mut self.core, *id, definition);
        }
        for id in subscriptions {
            self.restore_subscription(id);
        }
        let core = &mut self.core;
        for (id, definition) in definitions {
            match definition {
                Destination::Named { address, .. } if address.kind.is_temporary() => {
                    destinations::remove(core, id)
                }
                Destination::Named { .. } => destinations::apply_policy(core, id),
                _ if core.store.destination(id).is_none() || core.store.has_subscribers(id) => {}
                _ => destinations::remove_unnamed(core, id),
            }
        }
    }

    fn restore_subscription(&mut self, id: SubscriptionId) {
        let core = &mut self.core;
        let Some(definition) = core.store.subscription(id).cloned() else {
            return;
        };
        let home = core.store.destinations_of(id).next();
        let named = home.filter(|home| core.destinations.get(*home).is_some());
        match (definition, home, named) {
            (Subscription::Durable(durable), ..)
                if durable.kind != DurableKind::SharedNonDurable =>
            {
                durables::restore(core, id, &durable, None)
            }
            (Subscription::SetAside(backlog), ..) => set_aside::take_up(core, id, &backlog),
            (Subscription::Queue, _, Some(queue)) => core.destinations.set_queue(queue, id),
            (Subscription::Retention, _, Some(topic)) => {
                core.destinations.set_retention(topic, Some(id))
            }
            (Subscription::Schedule, ..) => core.schedule.restore(id),
            (Subscription::Transaction(transaction), Some(home), _) => {
                self.transactions
                    .restore(core, home.main_lane().cursor(id), *transaction)
            }
            (Subscription::LastValues, Some(home), _) => {
                last_values::restore(core, home.main_lane().cursor(id))
            }
            (Subscription::Forwarder(_), ..) => {}
            _ => subscriptions::remove(core, id),
        }
    }

    /// Their consumers may have seen them. What a prepared transaction has acknowledged stays out.
    fn return_messages_in_flight(&mut self) {
        let store = &mut self.core.store;
        let mut in_flight = BTreeMap::<_, SeqSet>::new();
        for (subscription, _) in store.subscriptions_from(SubscriptionId(0)) {
            for cursor in store
                .cursors_of(subscription)
                .filter_map(|id| store.cursor(id))
            {
                for seqs in cursor.stretches_in_flight() {
                    in_flight.entry(cursor.id).or_default().insert(seqs);
                }
            }
        }
        for (cursor, extent) in self.transactions.acknowledged() {
            let recorded = in_flight.entry(cursor).or_default();
            // Only a repair can have lost the record of their dispatch.
            if recorded.count(extent.seqs()) < extent.tally.messages {
                store.move_cursor(cursor, Change::Dispatched, extent);
            }
            recorded.remove(extent.seqs());
        }
        for (cursor, seqs) in in_flight {
            for seqs in seqs.ranges(Seq(0)..Seq::MAX) {
                store.move_cursor(cursor, Change::Interrupted, Extent::new(seqs, 0));
            }
        }
    }
}
