//! The topics and queues that exist, by id and by name.

mod lifecycle;
mod names;
mod temporaries;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::rc::Rc;

pub use lifecycle::*;
pub use names::{checked_parts, is_wildcard, virtual_topic_of};
pub use temporaries::{TemporaryNames, create_temporary, remove_temporaries_of};

pub use totals::Totals;

use self::names::VIRTUAL_TOPIC_PREFIX;
use super::ConnectionId;
use super::shares::Lease;
use crate::config::DestinationPolicy;
use crate::message::address::matching;
use crate::message::{Address, AddressKind, PatternIndex};
use crate::store::{DestinationId, Stamp, Store, SubscriptionId};

pub struct Destination {
    address: Address,
    policy: Rc<DestinationPolicy>,
    /// The messages up to this stamp were taken under an earlier policy, or in an earlier run.
    policy_since: Stamp,
    /// The connection whose temporary destination it is.
    owner: Option<ConnectionId>,
    /// For a queue, the subscription that its consumers share.
    queue: Option<SubscriptionId>,
    /// For a topic that retains messages, the subscription that is owed them.
    retention: Option<SubscriptionId>,
    _lease: Option<Lease>,
}

impl Destination {
    pub fn new(address: Address, owner: Option<ConnectionId>, lease: Option<Lease>) -> Self {
        Self {
            address,
            policy: Rc::default(),
            policy_since: Stamp(0),
            owner,
            queue: None,
            retention: None,
            _lease: lease,
        }
    }

    pub fn address(&self) -> Address<&str> {
        self.address.borrowed()
    }

    pub fn policy(&self) -> &Rc<DestinationPolicy> {
        &self.policy
    }

    pub fn policy_since(&self) -> Stamp {
        self.policy_since
    }

    pub fn owner(&self) -> Option<ConnectionId> {
        self.owner
    }

    pub fn queue(&self) -> Option<SubscriptionId> {
        self.queue
    }

    pub fn retention(&self) -> Option<SubscriptionId> {
        self.retention
    }

    /// Whether it has retained messages although no setting asks for that any more.
    pub fn has_orphaned_retention(&self) -> bool {
        self.retention.is_some() && !self.policy.retains()
    }
}

/// A destination without a name, whose messages count as those of a named one. It has one
/// subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Side {
    pub parent: DestinationId,
    pub kind: SideKind,
    pub subscription: SubscriptionId,
    pub id: DestinationId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SideKind {
    /// Its messages wait for their delivery time.
    Delayed,
    /// An operator has given its messages to one durable alone.
    Private,
}

#[derive(Default)]
pub struct Destinations {
    by_id: BTreeMap<DestinationId, Destination>,
    /// Indexed by kind.
    by_name: [BTreeMap<String, DestinationId>; 4],
    by_owner: BTreeMap<ConnectionId, BTreeSet<DestinationId>>,
    /// The queues that get a copy of a virtual topic's messages, under its name or a pattern.
    virtual_queues: PatternIndex<DestinationId>,
    sides: BTreeSet<Side>,
    side_by_id: BTreeMap<DestinationId, Side>,
    /// The policy that was last given out. Most destinations have the same, and share it.
    last_policy: Rc<DestinationPolicy>,
}

impl Index<DestinationId> for Destinations {
    type Output = Destination;

    fn index(&self, id: DestinationId) -> &Destination {
        &self.by_id[&id]
    }
}

impl Destinations {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// `None` for a destination that has no name, or has been deleted.
    pub fn get(&self, id: DestinationId) -> Option<&Destination> {
        self.by_id.get(&id)
    }

    pub fn id_from(&self, first: DestinationId) -> Option<DestinationId> {
        self.by_id.range(first..).next().map(|(id, _)| *id)
    }

    /// The named destination whose messages `id` holds: itself, or the parent of a side.
    pub fn home_id(&self, id: DestinationId) -> DestinationId {
        self.side_by_id.get(&id).map_or(id, |side| side.parent)
    }

    pub fn home(&self, id: DestinationId) -> Option<&Destination> {
        self.get(self.home_id(id))
    }

    /// Whether the destination's messages are published, as opposed to staged or delayed.
    pub fn is_published(&self, id: DestinationId) -> bool {
        self.by_id.contains_key(&id)
            || self
                .side(id)
                .is_some_and(|side| side.kind == SideKind::Private)
    }

    pub fn find(&self, address: Address<&str>) -> Option<DestinationId> {
        self.by_name[address.kind as usize]
            .get(address.name)
            .copied()
    }

    /// The existing destinations that one part of an address names or matches.
    pub fn matching(&self, part: Address<&str>) -> Vec<DestinationId> {
        matching(&self.by_name[part.kind as usize], part.name)
    }

    pub fn has_virtual_queues(&self) -> bool {
        !self.virtual_queues.is_empty()
    }

    /// The queues that get a copy of what is sent to `address`.
    pub fn virtual_queues_of(&self, address: Address<&str>) -> Option<BTreeSet<DestinationId>> {
        let is_virtual =
            address.kind == AddressKind::Topic && address.name.starts_with(VIRTUAL_TOPIC_PREFIX);
        is_virtual.then(|| self.virtual_queues.matching(address))
    }

    pub fn side(&self, id: DestinationId) -> Option<Side> {
        self.side_by_id.get(&id).copied()
    }

    pub fn sides(&self, parent: DestinationId) -> impl Iterator<Item = Side> {
        [SideKind::Delayed, SideKind::Private]
            .into_iter()
            .flat_map(move |kind| self.sides_of(parent, kind, SubscriptionId(0)))
    }

    /// The sides of one kind, by subscription, from `first` on.
    pub fn sides_of(
        &self,
        parent: DestinationId,
        kind: SideKind,
        first: SubscriptionId,
    ) -> impl Iterator<Item = Side> {
        let from = Side {
            parent,
            kind,
            subscription: first,
            id: DestinationId(0),
        };
        self.sides
            .range(from..)
            .copied()
            .take_while(move |side| (side.parent, side.kind) == (parent, kind))
    }

    pub fn delayed_side(&self, parent: DestinationId) -> Option<Side> {
        self.sides_of(parent, SideKind::Delayed, SubscriptionId(0))
            .next()
    }

    pub fn private_side(
        &self,
        parent: DestinationId,
        subscription: SubscriptionId,
    ) -> Option<Side> {
        let next = self
            .sides_of(parent, SideKind::Private, subscription)
            .next();
        next.filter(|side| side.subscription == subscription)
    }

    pub fn owned_by(&self, owner: ConnectionId) -> impl ExactSizeIterator<Item = DestinationId> {
        self.by_owner
            .get(&owner)
            .map(BTreeSet::iter)
            .unwrap_or_default()
            .copied()
    }

    pub fn temporary_ids(&self) -> impl Iterator<Item = DestinationId> {
        self.by_owner.values().flatten().copied()
    }

    pub fn temporaries(&self) -> impl Iterator<Item = Address> {
        self.temporary_ids().map(|id| self[id].address.clone())
    }

    pub fn temporary_count(&self) -> usize {
        let kinds = [AddressKind::TemporaryQueue, AddressKind::TemporaryTopic];
        kinds
            .map(|kind| self.by_name[kind as usize].len())
            .iter()
            .sum()
    }

    pub fn set_queue(&mut self, id: DestinationId, subscription: SubscriptionId) {
        self.entry(id).queue = Some(subscription);
    }

    pub fn set_retention(&mut self, id: DestinationId, subscription: Option<SubscriptionId>) {
        self.entry(id).retention = subscription;
    }

    pub fn check_invariants(&self, store: &Store) {
        for (id, destination) in &self.by_id {
            assert!(
                store.destination(*id).is_some(),
                "{id:?} is not in the store"
            );
            assert_eq!(self.find(destination.address()), Some(*id));
            assert_eq!(
                destination.queue.is_none(),
                destination.address.kind.is_topic()
            );
        }
        assert_eq!(
            self.by_name.iter().map(BTreeMap::len).sum::<usize>(),
            self.count()
        );
        for side in &self.sides {
            assert!(
                self.get(side.parent).is_some(),
                "{side:?} has outlived its parent"
            );
            assert!(
                store
                    .subscribers(side.id, SubscriptionId(0))
                    .eq([side.subscription])
            );
        }
    }

    fn set_policy(&mut self, id: DestinationId, policy: DestinationPolicy, since: Stamp) {
        if *self.last_policy != policy {
            self.last_policy = Rc::new(policy);
        }
        let policy = self.last_policy.clone();
        let destination = self.entry(id);
        destination.policy = policy;
        destination.policy_since = since;
    }

    fn entry(&mut self, id: DestinationId) -> &mut Destination {
        self.by_id.get_mut(&id).expect("the destination exists")
    }

    fn insert(&mut self, id: DestinationId, destination: Destination) {
        let address = destination.address();
        self.by_name[address.kind as usize].insert(address.name.into(), id);
        if let Some(topic) = virtual_topic_of(address) {
            self.virtual_queues.insert(topic, id);
        }
        if let Some(owner) = destination.owner {
            self.by_owner.entry(owner).or_default().insert(id);
        }
        self.by_id.insert(id, destination);
    }

    fn remove(&mut self, id: DestinationId) -> Destination {
        let destination = self.by_id.remove(&id).expect("the destination exists");
        let address = destination.address();
        self.by_name[address.kind as usize].remove(address.name);
        if let Some(topic) = virtual_topic_of(address) {
            self.virtual_queues.remove(topic, id);
        }
        if let Some(owner) = destination.owner
            && let Some(owned) = self.by_owner.get_mut(&owner)
        {
            owned.remove(&id);
            if owned.is_empty() {
                self.by_owner.remove(&owner);
            }
        }
        destination
    }

    fn insert_side(&mut self, side: Side) {
        self.sides.insert(side);
        self.side_by_id.insert(side.id, side);
    }

    fn remove_side(&mut self, id: DestinationId) {
        if let Some(side) = self.side_by_id.remove(&id) {
            self.sides.remove(&side);
        }
    }
}
