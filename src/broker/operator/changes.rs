//! The changes that take one step.

use serde::Deserialize;

use super::subscriptions::parse_xid;
use super::{Denial, Job, Operator, Slice};
use crate::auth::Right;
use crate::broker::destinations::{DEFINITION_BOUND, checked_parts};
use crate::broker::durables::topic_list;
use crate::broker::limits::{check_name, disk_full};
use crate::broker::{Broker, ConnectionId, Refusal, RefusalKind};
use crate::config::{canonical_key, canonical_property, check_property_applies};
use crate::message::{Address, AddressKind, Message, MessageId, Timestamp};
use crate::store::catalog::{Destination, Durable, DurableName};
use crate::store::{DestinationId, Need, SubscriptionId};
use crate::time::Now;

type Properties = Vec<(String, String)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewDurable {
    /// `None` takes the name, as STOMP clients commonly do.
    pub client_id: Option<String>,
    pub name: String,
    /// `None` takes the policy that is configured for the client ID.
    pub unrestricted: Option<bool>,
    pub topic: String,
    pub selector: Option<String>,
    #[serde(default)]
    pub no_local: bool,
    #[serde(default)]
    pub retroactive: bool,
    /// Also on the other members of its distributed topic.
    #[serde(default)]
    pub every_member: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Commit,
    RollBack,
}

impl Broker {
    pub fn create_destination_as(
        &mut self,
        operator: &Operator,
        address: Address<&str>,
        properties: &[(String, Option<String>)],
    ) -> Result<DestinationId, Denial> {
        if !checked_parts(address, &operator.identity(), Right::Admin)?.eq([address]) {
            let reason =
                "a destination's name has no `,`, `?` or scheme, and no space at either end";
            return Err(RefusalKind::InvalidDestination.because(reason).into());
        }
        operator.require(address)?;
        if self.destinations.find(address).is_some() {
            return Err(Denial::Conflict(format!("{address} exists already")));
        }
        let properties = changed(Vec::new(), properties, address.kind)?;
        self.check_room_for_destination()?;
        self.store.begin_group();
        let id = self.add_destination(address, None);
        if !properties.is_empty() {
            self.redefine(id, address.owned(), properties);
        }
        self.store.end_group();
        Ok(id)
    }

    /// Sets or, for `None`, removes each of `changes`. `replaces` removes the others.
    pub fn set_properties(
        &mut self,
        id: DestinationId,
        changes: &[(String, Option<String>)],
        replaces: bool,
    ) -> Result<(), Refusal> {
        let row = self.store.state().destinations.get(&id);
        let Some(Destination::Named {
            address,
            properties,
        }) = row.map(|row| row.definition.clone())
        else {
            return Ok(());
        };
        let kept = if replaces { Vec::new() } else { properties };
        let properties = changed(kept, changes, address.kind)?;
        // Tightening a limit is one way out of a full disk.
        if !self.store.make_room(DEFINITION_BOUND, Need::MovingData) {
            return Err(disk_full());
        }
        self.redefine(id, address, properties);
        Ok(())
    }

    /// It belongs to the first user who attaches to it.
    pub fn create_durable(
        &mut self,
        operator: &Operator,
        new: NewDurable,
        now: Now,
    ) -> Result<SubscriptionId, Denial> {
        let topic = Address::topic(new.topic.as_str());
        let plain = self.without_member_names(topic)?;
        let topic = plain.as_ref().map_or(topic, Address::borrowed);
        let client_id = new.client_id.unwrap_or_else(|| new.name.clone());
        check_name(&client_id, "client ID", RefusalKind::InvalidClientId)?;
        checked_parts(topic, &Default::default(), Right::Subscribe).map(drop)?;
        operator.require(topic)?;
        let configured = self.config.client_policy(&client_id).unrestricted;
        let identity = DurableName {
            unrestricted: new.unrestricted.unwrap_or(configured),
            client_id,
            name: new.name,
        };
        if self.durables.contains_key(&identity) {
            return Err(Denial::Conflict(format!(
                "durable subscription {identity} exists already"
            )));
        }
        let durable = Durable {
            identity,
            topic: topic_list(topic)?,
            selector: new.selector.filter(|text| !text.trim().is_empty()),
            converts_text: false,
            no_local: new.no_local,
            owner: None,
            paused: false,
            rewinding_to: new.retroactive.then_some(Timestamp(0)),
        };
        Ok(match new.every_member {
            true => self.add_durable_everywhere(durable, now)?,
            false => self.add_durable(durable, None, now)?,
        })
    }

    pub fn delete_durable(&mut self, id: SubscriptionId) -> Result<(), Denial> {
        if let Some(durable) = self.durable(id).filter(|_| self.consumers.is_read(id)) {
            let name = &durable.identity;
            return Err(Denial::Conflict(format!(
                "durable subscription {name} still has a consumer"
            )));
        }
        self.remove_subscription(id);
        Ok(())
    }

    /// What is in flight stays with its consumer.
    pub fn set_paused(&mut self, id: SubscriptionId, paused: bool) {
        self.change_durable(id, |durable| durable.paused = paused);
        self.update_halt(id);
    }

    pub fn rewind_durable(&mut self, id: SubscriptionId, to: Timestamp) -> Result<(), Denial> {
        let retains = |id| {
            self.destinations
                .get(id)
                .is_some_and(|topic| topic.retention.is_some())
        };
        if !self.store.state().destinations_of(id).any(retains) {
            let reason = "its topic retains nothing to rewind to: set retain_for or retain_bytes";
            return Err(Denial::Conflict(reason.into()));
        }
        let under_way = self.durable(id).and_then(|durable| durable.rewinding_to);
        self.start_rewind(id, to.min(under_way.unwrap_or(to)));
        Ok(())
    }

    /// Publishes under an id of the broker's own, which it returns.
    pub fn send_as(
        &mut self,
        operator: &Operator,
        to: Address<&str>,
        message: &Message<'_>,
        now: Now,
    ) -> Result<String, Refusal> {
        let own_name = self.publishing.own_name.clone();
        let id = MessageId {
            foreign: None,
            ..self.id_for_copy(&own_name, "")
        };
        self.publish_as(
            &operator.identity(),
            to,
            &Message { id, ..*message },
            None,
            now,
        )?;
        Ok(id.to_string())
    }

    pub fn close_connection(&mut self, id: ConnectionId, now: Now) {
        self.evict(id, "an operator has closed the connection", now);
    }

    /// `xid` is written as in a report.
    pub fn decide_transaction(
        &mut self,
        operator: &Operator,
        xid: &str,
        decision: Decision,
        now: Now,
    ) -> Result<(), Denial> {
        operator.require_administrator()?;
        match parse_xid(xid).and_then(|xid| self.resolve_prepared(xid, decision, now)) {
            Some(outcome) => Ok(outcome?),
            None => Err(Denial::Missing(format!(
                "there is no prepared transaction {xid:?}"
            ))),
        }
    }

    fn redefine(&mut self, id: DestinationId, address: Address, properties: Properties) {
        self.store.begin_group();
        self.store.redefine_destination(
            id,
            &Destination::Named {
                address,
                properties,
            },
        );
        self.apply_policy(id);
        self.store.end_group();
    }
}

/// Waits for the broker's own chore to finish rewinding a subscription.
pub struct Rewinding(pub SubscriptionId);

impl Job for Rewinding {
    type Output = ();

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        (!slice.broker.chores.is_rewinding(self.0)).then_some(())
    }
}

fn changed(
    mut properties: Properties,
    changes: &[(String, Option<String>)],
    kind: AddressKind,
) -> Result<Properties, Refusal> {
    let invalid = |reason: String| RefusalKind::Invalid.because(reason);
    for (key, value) in changes {
        let key = canonical_key(key).map_err(invalid)?;
        check_property_applies(key, kind).map_err(invalid)?;
        properties.retain(|(kept, _)| kept != key);
        if let Some(value) = value {
            properties.push(canonical_property(key, value).map_err(invalid)?);
        }
    }
    Ok(properties)
}
