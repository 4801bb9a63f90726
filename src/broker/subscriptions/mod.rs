//! What the broker keeps about subscriptions beyond their stored definitions: their names, their
//! filters, and the rewinds that are under way.

pub mod durables;
mod filter;
pub mod rewind;
mod scanner;
pub mod set_aside;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use filter::{Filter, Local, Rule};
pub use scanner::{Scanner, catch_up, scan_requested};

use self::rewind::Rewind;
use super::core::Core;
use super::destinations::{self, is_wildcard};
use super::shares::Lease;
use super::upkeep::Task;
use crate::message::{Address, PatternIndex};
use crate::store::catalog::{Durable, DurableName, Subscription};
use crate::store::{DestinationId, Store, SubscriptionId};

struct Named {
    id: SubscriptionId,
    _leases: [Lease; 2],
}

#[derive(Default)]
pub struct Subscriptions {
    durables: BTreeMap<DurableName, Named>,
    /// The durables whose topic is a pattern or a composite, and so may cover topics yet to come.
    open_ended: PatternIndex<SubscriptionId>,
    /// For the subscriptions that are not owed every message of their topics.
    filters: BTreeMap<SubscriptionId, Rc<Filter>>,
    /// Each of those, under each named destination that it reads.
    filtered: BTreeSet<(DestinationId, SubscriptionId)>,
    set_aside: BTreeSet<SubscriptionId>,
    rewinds: BTreeMap<SubscriptionId, Rewind>,
}

impl Subscriptions {
    pub fn durable_count(&self) -> usize {
        self.durables.len()
    }

    pub fn find(&self, name: &DurableName) -> Option<SubscriptionId> {
        self.durables.get(name).map(|named| named.id)
    }

    /// The durables of one client ID, by name.
    pub fn of_client(
        &self,
        client_id: &str,
    ) -> impl Iterator<Item = (&DurableName, SubscriptionId)> {
        let first = DurableName {
            client_id: Some(client_id.into()),
            name: String::new(),
            unrestricted: false,
        };
        let from_first = self
            .durables
            .range(first..)
            .map(|(name, named)| (name, named.id));
        from_first.take_while(move |(name, _)| name.client_id.as_deref() == Some(client_id))
    }

    /// The durables that would be owed the messages of a new topic of this name.
    pub fn covering(&self, address: Address<&str>) -> BTreeSet<SubscriptionId> {
        self.open_ended.matching(address)
    }

    pub fn filter(&self, id: SubscriptionId) -> Option<&Rc<Filter>> {
        self.filters.get(&id)
    }

    /// The destination's subscriptions that have a filter, from `first` on.
    pub fn filtered(
        &self,
        destination: DestinationId,
        first: SubscriptionId,
    ) -> impl Iterator<Item = SubscriptionId> {
        let keys = (destination, first)..=(destination, SubscriptionId(u64::MAX));
        self.filtered.range(keys).map(|(_, id)| *id)
    }

    pub fn set_aside(&self) -> impl Iterator<Item = SubscriptionId> {
        self.set_aside.iter().copied()
    }

    pub fn is_rewinding(&self, id: SubscriptionId) -> bool {
        self.rewinds.contains_key(&id)
    }

    pub fn note_detached(&mut self, id: SubscriptionId, destination: DestinationId) {
        self.filtered.remove(&(destination, id));
    }

    pub fn check_invariants(&self, store: &Store) {
        for (name, named) in &self.durables {
            assert_eq!(durable(store, named.id).map(|it| &it.identity), Some(name));
        }
        for id in self
            .filters
            .keys()
            .chain(self.rewinds.keys())
            .chain(&self.set_aside)
        {
            assert!(
                store.subscription(*id).is_some(),
                "{id:?} is not in the store"
            );
        }
        for (destination, id) in &self.filtered {
            assert!(
                self.filters.contains_key(id)
                    && store.cursor(destination.main_lane().cursor(*id)).is_some()
            );
        }
    }

    /// Returns the durable that had the name before.
    fn add_name(
        &mut self,
        id: SubscriptionId,
        durable: &Durable,
        leases: [Lease; 2],
    ) -> Option<SubscriptionId> {
        open_ended_parts(durable).for_each(|part| self.open_ended.insert(part, id));
        let earlier = self.durables.insert(
            durable.identity.clone(),
            Named {
                id,
                _leases: leases,
            },
        );
        earlier
            .map(|named| named.id)
            .filter(|earlier| *earlier != id)
    }

    fn remove_name(&mut self, id: SubscriptionId, durable: &Durable) {
        open_ended_parts(durable).for_each(|part| self.open_ended.remove(part, id));
        if self.find(&durable.identity) == Some(id) {
            self.durables.remove(&durable.identity);
        }
    }
}

fn open_ended_parts(durable: &Durable) -> impl Iterator<Item = Address<&str>> {
    let parts = Address::topic(durable.topic.as_str()).parts();
    let is_composite = parts.clone().nth(1).is_some();
    parts.filter(move |part| is_composite || is_wildcard(*part))
}

/// `None` for a subscription of any other kind.
pub fn durable(store: &Store, id: SubscriptionId) -> Option<&Durable> {
    match store.subscription(id)? {
        Subscription::Durable(durable) => Some(durable),
        _ => None,
    }
}

/// The filter applies to what it has not been shown yet, and to nothing before that.
pub fn set_filter(core: &mut Core, id: SubscriptionId, filter: Option<Rc<Filter>>) {
    let had_filter = match filter {
        Some(filter) => core.subscriptions.filters.insert(id, filter),
        None => core.subscriptions.filters.remove(&id),
    };
    if had_filter.is_some() || core.subscriptions.filters.contains_key(&id) {
        for destination in Vec::from_iter(core.store.destinations_of(id)) {
            core.subscriptions.note_detached(id, destination);
            note_attached(core, id, destination);
        }
    }
}

/// The subscription has got a cursor in the destination.
pub fn note_attached(core: &mut Core, id: SubscriptionId, destination: DestinationId) {
    core.consumers.note_cursor(id, destination);
    if core.subscriptions.filters.contains_key(&id) && core.destinations.get(destination).is_some()
    {
        core.subscriptions.filtered.insert((destination, id));
        for cursor in core
            .store
            .cursors_at(id, destination)
            .filter(|it| it.scanned() < it.end())
        {
            core.scanner.request(cursor.id.lane, core.now);
            core.agenda.soon(Task::Scan);
        }
    }
}

/// Deletes a subscription of any kind, with the destinations that only it reads.
pub fn remove(core: &mut Core, id: SubscriptionId) {
    let subscriptions = &mut core.subscriptions;
    let mut of_session = None;
    if let Some(durable) = durable(&core.store, id) {
        subscriptions.remove_name(id, durable);
        of_session = (!durable.options.is_empty()).then(|| durable.identity.clone());
    }
    subscriptions.filters.remove(&id);
    subscriptions.set_aside.remove(&id);
    subscriptions.rewinds.remove(&id);
    let read: Vec<_> = core.store.destinations_of(id).collect();
    core.work += 16 + read.len();
    core.consumers.forget_subscription(id);
    core.store.delete_subscription(id);
    of_session
        .into_iter()
        .for_each(|name| super::sessions::note_removed(core, &name));
    for destination in read {
        match core.destinations.get(destination) {
            Some(_) => core.subscriptions.note_detached(id, destination),
            None => destinations::remove_unnamed(core, destination),
        }
    }
}
