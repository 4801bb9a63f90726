//! Creating and deleting topics and queues.

mod names;
mod registry;

pub use names::{checked_parts, is_open_ended, is_wildcard, reads, virtual_topic_of};
pub use registry::{Destination, Destinations};

use super::limits::check_count;
use super::{Broker, ConnectionId, Refusal, RefusalKind};
use crate::auth::Right;
use crate::message::Address;
use crate::store::catalog::{self, Subscription};
use crate::store::{DestinationId, Need, SubscriptionId};
use crate::time::Moment;

/// More than the records that define a destination or a subscription take, selectors aside.
pub const DEFINITION_BOUND: usize = 8 << 10;

const MAX_TEMPORARIES: usize = 10_000;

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
        self.check_attachments(self.consumers.count_open_ended())?;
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
            self.chores.expect_abandonment(Moment::ORIGIN);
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
