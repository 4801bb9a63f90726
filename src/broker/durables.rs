//! Durable subscriptions: creating, resuming, resetting and deleting them.

use std::rc::Rc;

use super::connections::{Identity, client_digest};
use super::consume::{Filter, Local};
use super::destinations::is_open_ended;
use super::limits::{check_count, check_name};
use super::{Broker, ConnectionId, ConsumerSpec, Refusal, RefusalKind};
use crate::message::{Address, AddressKind, Timestamp};
use crate::store::catalog::{Destination, Durable, DurableName, Subscription};
use crate::store::{DestinationId, Need, SubscriptionId};
use crate::time::Now;

impl Broker {
    /// Deletes the connection's durable subscription of this name.
    pub fn unsubscribe(&mut self, connection: ConnectionId, name: &str) -> Result<(), Refusal> {
        let client = self.connections.logged_in(connection)?;
        let name = client.durable_name(name)?;
        let Some(id) = self.own_durable(&client.identity, &name)? else {
            let reason = format!("there is no durable subscription {name}");
            return Err(RefusalKind::InvalidDestination.because(reason));
        };
        if self.consumers.is_read(id) {
            return Err(in_use(&name));
        }
        self.remove_subscription(id);
        self.owe_flush(connection);
        Ok(())
    }

    pub(super) fn durable(&self, id: SubscriptionId) -> Option<&Durable> {
        match &self.store.state().subscriptions.get(&id)?.definition {
            Subscription::Durable(durable) => Some(durable),
            _ => None,
        }
    }

    /// The durable that a new consumer is to read: resumed, created, or reset because it differs.
    pub(super) fn open_durable(
        &mut self,
        connection: ConnectionId,
        spec: &ConsumerSpec,
        name: &str,
        now: Now,
    ) -> Result<SubscriptionId, Refusal> {
        let client = self.connections.logged_in(connection)?;
        let wanted = Durable {
            identity: client.durable_name(name)?,
            topic: topic_list(spec.address.borrowed())?,
            selector: spec.selector.clone(),
            converts_text: spec.converts_text,
            no_local: spec.no_local,
            owner: client.identity.user().map(Into::into),
            paused: false,
            rewinding_to: spec.retroactive.then_some(Timestamp(0)),
        };
        let Some(id) = self.own_durable(&client.identity, &wanted.identity)? else {
            return self.add_durable(wanted, None, now);
        };
        let is_same = self.durable(id).is_some_and(|old| {
            (&old.topic, &old.selector, old.no_local)
                == (&wanted.topic, &wanted.selector, wanted.no_local)
        });
        if self.consumers.is_read(id)
            && !(is_same && spec.sharable == Some(true) && self.consumers.all_share(id))
        {
            return Err(in_use(&wanted.identity));
        }
        if !is_same {
            return self.add_durable(wanted, Some(id), now);
        }
        // Conversion is never turned off again: that would discard backlog that is not yet scanned.
        if wanted.converts_text && self.durable(id).is_some_and(|old| !old.converts_text) {
            self.add_filter(id, durable_filter(&wanted)?);
        }
        self.change_durable(id, |durable| {
            durable.converts_text |= wanted.converts_text;
            durable.owner = durable.owner.take().or(wanted.owner);
        });
        Ok(id)
    }

    /// It starts out offline. If it is refused, the one that it `replaces` stays.
    pub(super) fn add_durable(
        &mut self,
        durable: Durable,
        replaces: Option<SubscriptionId>,
        now: Now,
    ) -> Result<SubscriptionId, Refusal> {
        check_name(
            &durable.identity.name,
            "subscription's name",
            RefusalKind::Invalid,
        )?;
        durable_filter(&durable)?;
        if replaces.is_none() {
            check_count(
                self.durables.len(),
                self.config.limits.max_subscriptions,
                "durable subscriptions",
            )?;
        }
        let topics = self.covered_destinations(Address::topic(&durable.topic))?;

        let texts = durable.topic.len() + durable.selector.as_ref().map_or(0, String::len);
        self.make_room_for_cursors(topics.len(), texts, Need::NewData)?;
        self.store.begin_group();
        if let Some(old) = replaces {
            let discarded = self.store.state().pending(old);
            log::warn!(
                "durable subscription {} was reset, because its topic, selector or noLocal changed: \
                 discarded {} pending messages ({} bytes)",
                durable.identity,
                discarded.messages,
                discarded.bytes,
            );
            self.remove_subscription(old);
        }
        let id = self
            .store
            .create_subscription(&Subscription::Durable(Box::new(durable.clone())), &topics);
        self.restore_durable(id, &durable, now);
        self.store.end_group();
        Ok(id)
    }

    /// Takes up a durable that the store has, with no consumer.
    pub(super) fn restore_durable(&mut self, id: SubscriptionId, durable: &Durable, now: Now) {
        if let Some(earlier) = self.durables.insert(durable.identity.clone(), id) {
            // Only damage to the record that deleted it leaves an earlier one behind.
            self.remove_subscription(earlier);
        }
        if is_open_ended(Address::topic(&durable.topic)) {
            self.open_ended_durables.insert(id);
        }
        match durable_filter(durable) {
            Ok(filter) => self.add_filter(id, filter),
            Err(refusal) => log::error!(
                "durable subscription {} gets every message: {:?}",
                durable.identity,
                refusal.reason
            ),
        }
        self.go_offline(id, now);
        if let Some(to) = durable.rewinding_to {
            self.start_rewind(id, to);
        }
    }

    pub(super) fn go_offline(&mut self, id: SubscriptionId, now: Now) {
        self.store.note(id, |notes| {
            notes.offline_since = notes.offline_since.or(Some(now.wall))
        });
        self.watch_for_abandonment(id, now);
    }

    pub(super) fn change_durable(&mut self, id: SubscriptionId, change: impl FnOnce(&mut Durable)) {
        let Some(mut durable) = self.durable(id).cloned() else {
            return;
        };
        change(&mut durable);
        if self.durable(id) != Some(&durable) {
            self.store
                .define_subscription(id, &Subscription::Durable(Box::new(durable)), &[]);
        }
    }

    pub(super) fn durables_covering(&self, address: Address<&str>) -> Vec<SubscriptionId> {
        let covers = |id: &SubscriptionId| {
            self.durable(*id)
                .is_some_and(|durable| Address::topic(durable.topic.as_str()).covers(address))
        };
        self.open_ended_durables
            .iter()
            .copied()
            .filter(covers)
            .collect()
    }

    /// Deletes a subscription of any kind, and its private destinations.
    pub(super) fn remove_subscription(&mut self, id: SubscriptionId) {
        if let Some(name) = self.durable(id).map(|durable| durable.identity.clone())
            && self.durables.get(&name) == Some(&id)
        {
            self.durables.remove(&name);
        }
        self.open_ended_durables.remove(&id);
        self.filters.remove(&id);
        self.chores.forget(id);
        self.consumers.forget(id);
        let destinations: Vec<DestinationId> = self.store.state().destinations_of(id).collect();
        self.store.delete_subscription(id);
        for destination in destinations {
            let definition = self
                .store
                .state()
                .destinations
                .get(&destination)
                .map(|row| &row.definition);
            if definition == Some(&Destination::Private) {
                self.store.delete_destination(destination);
            } else if let Some(destination) = self.destinations.get_mut(destination) {
                destination.filtered.remove(&id);
                destination.self_limited.remove(&id);
            }
        }
    }

    fn own_durable(
        &self,
        identity: &Identity,
        name: &DurableName,
    ) -> Result<Option<SubscriptionId>, Refusal> {
        let id = self.durables.get(name).copied();
        let owner = id.and_then(|id| self.durable(id)?.owner.as_deref());
        if !identity.may_act_for(owner) {
            return Err(RefusalKind::Security.because(format!(
                "durable subscription {name} belongs to another user"
            )));
        }
        Ok(id)
    }
}

fn in_use(name: &DurableName) -> Refusal {
    // Applications written for ActiveMQ look for these first words.
    RefusalKind::Invalid.because(format!("Durable consumer is in use: subscription {name}"))
}

/// The address's parts in one spelling, so that another spelling does not reset the subscription.
pub fn topic_list(address: Address<&str>) -> Result<String, Refusal> {
    let topics = address.parts().map(|part| match part.kind {
        AddressKind::Topic => Ok(part.name),
        _ => Err(RefusalKind::InvalidDestination
            .because(format!("a durable subscription needs a topic, not {part}"))),
    });
    Ok(topics.collect::<Result<Vec<_>, _>>()?.join(","))
}

fn durable_filter(durable: &Durable) -> Result<Option<Rc<Filter>>, Refusal> {
    let local = durable
        .no_local
        .then(|| Local::Client(client_digest(&durable.identity.client_id)));
    Filter::new(durable.selector.as_deref(), durable.converts_text, local)
}
