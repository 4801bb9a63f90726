//! Topics and queues: finding, creating and deleting them.

use std::collections::{BTreeMap, BTreeSet};

use super::connections::Identity;
use super::limits::{MAX_COMPOSITE_PARTS, check_count, check_name};
use super::upkeep::Chore;
use super::{Broker, ConnectionId, ConsumerId, Refusal, RefusalKind};
use crate::auth::Right;
use crate::config::DestinationPolicy;
use crate::message::address::is_pattern;
use crate::message::{Address, AddressKind, Timestamp};
use crate::store::catalog::{self, Subscription};
use crate::store::{DestinationId, Need, SubscriptionId, Tally};

/// More than the records that define a destination or a subscription take, selectors aside.
pub const DEFINITION_BOUND: usize = 8 << 10;

const MAX_TEMPORARIES: usize = 10_000;

pub struct Destination {
    pub address: Address,
    pub policy: DestinationPolicy,
    /// For a temporary destination.
    pub owner: Option<ConnectionId>,
    /// For a queue, the subscription that its consumers share.
    pub queue: Option<SubscriptionId>,
    /// For a topic that retains messages, the subscription that is owed them.
    pub retention: Option<SubscriptionId>,
    pub consumers: BTreeSet<ConsumerId>,
    /// Those of a topic's consumers that are not durable.
    pub plain: BTreeSet<ConsumerId>,
    /// Its subscriptions that have a filter.
    pub filtered: BTreeSet<SubscriptionId>,
    /// Its transient subscriptions whose consumers have limited their own backlog.
    pub self_limited: BTreeSet<SubscriptionId>,
    /// When the oldest message that it retains gets too old.
    pub retention_deadline: Timestamp,
    /// This much can be published before any subscriber can reach a limit.
    pub headroom: Tally,
}

#[derive(Default)]
pub struct Destinations {
    by_id: BTreeMap<DestinationId, Destination>,
    /// Indexed by kind.
    by_name: [BTreeMap<String, DestinationId>; 4],
    /// By a virtual topic's name, the queues that get a copy of its messages.
    virtual_queues: BTreeMap<String, BTreeSet<DestinationId>>,
}

impl Destinations {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: DestinationId) -> Option<&Destination> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: DestinationId) -> Option<&mut Destination> {
        self.by_id.get_mut(&id)
    }

    pub fn find(&self, address: Address<&str>) -> Option<DestinationId> {
        self.by_name[address.kind as usize]
            .get(address.name)
            .copied()
    }

    /// The existing destinations that one part of an address names or matches.
    pub fn matching(&self, part: Address<&str>) -> Vec<DestinationId> {
        if !is_pattern(part.name) {
            return self.find(part).into_iter().collect();
        }
        let prefix = part
            .name
            .split(['*', '>'])
            .next()
            .unwrap_or_default()
            .trim_end_matches('.');
        let names = self.by_name[part.kind as usize].range(prefix.to_owned()..);
        let candidates = names.take_while(|(name, _)| name.starts_with(prefix));
        let covered = candidates.filter(|(name, _)| {
            part.covers(Address {
                kind: part.kind,
                name,
            })
        });
        covered.map(|(_, id)| *id).collect()
    }

    pub fn copies_of(&self, address: Address<&str>) -> impl Iterator<Item = DestinationId> {
        let queues = self
            .virtual_queues
            .get(address.name)
            .filter(|_| address.kind == AddressKind::Topic);
        queues.into_iter().flatten().copied()
    }

    pub fn temporaries(&self) -> impl Iterator<Item = Address> {
        let kinds = AddressKind::ALL
            .into_iter()
            .filter(|kind| kind.is_temporary());
        kinds.flat_map(|kind| {
            self.by_name[kind as usize].keys().map(move |name| Address {
                kind,
                name: name.clone(),
            })
        })
    }

    pub fn register(&mut self, id: DestinationId, address: Address, owner: Option<ConnectionId>) {
        self.by_name[address.kind as usize].insert(address.name.clone(), id);
        if let Some(topic) = virtual_topic_of(address.borrowed()) {
            self.virtual_queues
                .entry(topic.name.into())
                .or_default()
                .insert(id);
        }
        let (policy, queue, retention, consumers, plain, filtered, headroom) = Default::default();
        let destination = Destination {
            address,
            policy,
            owner,
            queue,
            retention,
            consumers,
            plain,
            filtered,
            self_limited: BTreeSet::new(),
            retention_deadline: Timestamp::NEVER,
            headroom,
        };
        self.by_id.insert(id, destination);
    }

    fn unregister(&mut self, id: DestinationId) -> Option<Destination> {
        let destination = self.by_id.remove(&id)?;
        let address = destination.address.borrowed();
        self.by_name[address.kind as usize].remove(address.name);
        if let Some(topic) = virtual_topic_of(address)
            && let Some(queues) = self.virtual_queues.get_mut(topic.name)
            && queues.remove(&id)
            && queues.is_empty()
        {
            self.virtual_queues.remove(topic.name);
        }
        Some(destination)
    }
}

/// For the queue `Consumer.A.VirtualTopic.X`, the topic `VirtualTopic.X`.
pub fn virtual_topic_of(queue: Address<&str>) -> Option<Address<&str>> {
    let (_consumer, topic) = queue.name.strip_prefix("Consumer.")?.split_once('.')?;
    (queue.kind == AddressKind::Queue && topic.starts_with("VirtualTopic."))
        .then(|| Address::topic(topic))
}

/// Whether the address may come to cover a destination that does not exist now.
pub fn is_open_ended(address: Address<&str>) -> bool {
    address.parts().nth(1).is_some() || address.parts().any(|part| is_pattern(part.name))
}

/// The address's parts, once each has been checked against `right` and the limits.
pub fn checked_parts<'a>(
    address: Address<&'a str>,
    identity: &Identity,
    right: Right,
) -> Result<impl Iterator<Item = Address<&'a str>> + use<'a>, Refusal> {
    let invalid = RefusalKind::InvalidDestination;
    for (index, part) in address.parts().enumerate() {
        if index == MAX_COMPOSITE_PARTS {
            return Err(invalid.because(format!(
                "a composite destination has at most {MAX_COMPOSITE_PARTS} parts"
            )));
        }
        check_name(part.name, "destination's name", invalid)?;
        // A name that is stored and read again has to mean what its rights were checked on.
        if !part.parts().eq([part]) {
            return Err(invalid.because(format!(
                "{part} has a second scheme, or a space after its scheme"
            )));
        }
        if (right != Right::Subscribe || part.kind.is_temporary()) && is_pattern(part.name) {
            return Err(
                invalid.because(format!("{part} is a wildcard, which is only for consuming"))
            );
        }
        identity.require(right, part)?;
    }
    Ok(address.parts())
}

impl Broker {
    /// A temporary destination belongs to the connection that creates it.
    pub fn create_destination(
        &mut self,
        connection: ConnectionId,
        address: Address<&str>,
    ) -> Result<(), Refusal> {
        let identity = self.connections.logged_in(connection)?.identity.clone();
        for part in checked_parts(address, &identity, Right::Publish)? {
            match self.destinations.find(part) {
                Some(id) => self.require_ownership(connection, id)?,
                None => {
                    if part.kind.is_temporary() {
                        let owned = self.connections.logged_in(connection)?.temporaries.len();
                        check_count(
                            owned,
                            MAX_TEMPORARIES,
                            "temporary destinations on a connection",
                        )?;
                    }
                    self.check_room_for_destination()?;
                    self.add_destination(part, part.kind.is_temporary().then_some(connection));
                }
            }
        }
        if !address.kind.is_temporary() {
            self.owe_flush(connection);
        }
        Ok(())
    }

    /// Takes the admin right, or being a temporary destination's owner.
    pub fn delete_destination(
        &mut self,
        connection: ConnectionId,
        address: Address<&str>,
    ) -> Result<(), Refusal> {
        let identity = self.connections.logged_in(connection)?.identity.clone();
        let right = if address.kind.is_temporary() {
            Right::Subscribe
        } else {
            Right::Admin
        };
        let mut doomed = Vec::new();
        for part in checked_parts(address, &identity, right)? {
            if !part.kind.is_temporary() {
                identity.require(Right::Admin, part)?;
            }
            if let Some(id) = self.destinations.find(part) {
                self.require_ownership(connection, id)?;
                self.require_unused(id)?;
                doomed.push(id);
            }
        }
        doomed
            .into_iter()
            .for_each(|id| self.remove_destination(id));
        if !address.kind.is_temporary() {
            self.owe_flush(connection);
        }
        Ok(())
    }

    /// The destination of this exact name. Unless it is temporary, it is created on first use.
    pub(super) fn resolve(&mut self, address: Address<&str>) -> Result<DestinationId, Refusal> {
        if let Some(id) = self.destinations.find(address) {
            return Ok(id);
        }
        if address.kind.is_temporary() {
            return Err(
                RefusalKind::InvalidDestination.because(format!("{address} does not exist"))
            );
        }
        self.check_room_for_destination()?;
        Ok(self.add_destination(address, None))
    }

    pub(super) fn require_ownership(
        &self,
        connection: ConnectionId,
        id: DestinationId,
    ) -> Result<(), Refusal> {
        match self.destinations.get(id) {
            Some(Destination {
                owner: Some(owner),
                address,
                ..
            }) if *owner != connection => Err(RefusalKind::InvalidDestination
                .because(format!("{address} belongs to another connection"))),
            _ => Ok(()),
        }
    }

    /// A wildcard's consumers are not in the way.
    pub(super) fn require_unused(&self, id: DestinationId) -> Result<(), Refusal> {
        let Some(Destination {
            address, consumers, ..
        }) = self.destinations.get(id)
        else {
            return Ok(());
        };
        let mut consumers = consumers
            .iter()
            .filter_map(|consumer| self.consumers.get(*consumer));
        if consumers.any(|consumer| {
            consumer
                .spec
                .address
                .borrowed()
                .parts()
                .any(|part| part == address.borrowed())
        }) {
            return Err(
                RefusalKind::IllegalState.because(format!("{address} still has a consumer"))
            );
        }
        Ok(())
    }

    pub(super) fn check_room_for_destination(&mut self) -> Result<(), Refusal> {
        check_count(
            self.destinations.count(),
            self.config.limits.max_destinations,
            "destinations",
        )?;
        let may_cover_it = self.open_ended_durables.len() + self.consumers.count_open_ended();
        self.make_room_for_cursors(may_cover_it, 0, Need::NewData)
    }

    pub(super) fn add_destination(
        &mut self,
        address: Address<&str>,
        owner: Option<ConnectionId>,
    ) -> DestinationId {
        let mut subscribers = self.durables_covering(address);
        subscribers.extend(self.consumers.transients_covering(address));
        subscribers.extend(self.forwarders_covering(address));
        let definition = catalog::Destination::Named {
            address: address.owned(),
            properties: Vec::new(),
        };
        self.store.begin_group();
        let id = self.store.create_destination(&definition, &subscribers);
        self.destinations.register(id, address.owned(), owner);
        self.apply_policy(id);
        self.store.end_group();
        if let Some(destination) = self.destinations.get_mut(id) {
            destination.self_limited.extend(
                subscribers
                    .iter()
                    .filter(|id| self.consumers.own_limit(**id).is_some()),
            );
            destination.filtered.extend(
                subscribers
                    .iter()
                    .filter(|id| self.filters.contains_key(id)),
            );
        }
        self.attach_covering_consumers(id, address);
        if let Some(owner) = owner.and_then(|owner| self.connections.get_mut(owner)) {
            owner.temporaries.insert(id);
            self.connections.announce_new_temporary(&address.owned());
        }
        id
    }

    /// Works out the destination's policy, and gives it the subscriptions that it needs itself.
    pub(super) fn apply_policy(&mut self, id: DestinationId) {
        let row = self
            .store
            .state()
            .destinations
            .get(&id)
            .map(|row| &row.definition);
        let (
            Some(catalog::Destination::Named {
                address,
                properties,
            }),
            Some(destination),
        ) = (row, self.destinations.get_mut(id))
        else {
            return;
        };
        let (is_topic, policy) = (
            address.kind.is_topic(),
            self.config
                .destination_policy(address.borrowed(), properties),
        );
        destination.policy = policy;
        if !is_topic && destination.queue.is_none() {
            destination.queue = Some(self.store.create_subscription(&Subscription::Queue, &[id]));
        }
        let retains = is_topic && (policy.retain_for.is_some() || policy.retain_bytes.is_some());
        if retains && destination.retention.is_none() {
            destination.retention = Some(
                self.store
                    .create_subscription(&Subscription::Retention, &[id]),
            );
        } else if let Some(retention) = destination.retention.take_if(|_| !retains) {
            self.store.delete_subscription(retention);
        }
        self.offer_to_forwarders(id);
        self.reconsider_limits(id);
        if policy.remove_offline_after.is_some() {
            self.chores.soon(Chore::RemoveAbandoned);
        }
    }

    /// Takes along the subscriptions that are to this destination alone.
    pub(super) fn remove_destination(&mut self, id: DestinationId) {
        self.notice_losses(id);
        self.detach_consumers(id);
        let Some(destination) = self.destinations.unregister(id) else {
            return;
        };
        let subscribers = self.store.state().subscribers(id, SubscriptionId(0));
        let durables = subscribers
            .filter(|id| self.durable(*id).is_some() && !self.open_ended_durables.contains(id));
        let doomed: Vec<_> = durables
            .chain(destination.queue)
            .chain(destination.retention)
            .collect();
        self.store.begin_group();
        doomed
            .into_iter()
            .for_each(|subscription| self.remove_subscription(subscription));
        self.store.delete_destination(id);
        self.store.end_group();
        if let Some(owner) = destination.owner {
            if let Some(connection) = self.connections.get_mut(owner) {
                connection.temporaries.remove(&id);
            }
            self.connections
                .ended_temporaries
                .insert(destination.address);
        }
    }
}
