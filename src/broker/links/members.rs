//! The members of a distributed topic: their names, and durables that are to be on all of them.

use crate::broker::destinations::DEFINITION_BOUND;
use crate::broker::durables::topic_list;
use crate::broker::limits::disk_full;
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::config::LinkKind;
use crate::message::{Address, AddressKind, Body, BodyKind, Message};
use crate::store::catalog::{Destination, Durable};
use crate::store::{DestinationId, Need, SubscriptionId};
use crate::time::Now;

/// The type of the message that tells a member to create the durable in its body.
const CREATE_DURABLE: &str = "RestanteCreateDurable";

impl Broker {
    /// The address with each `MEMBER@topic` in it replaced by `topic`, or `None` if it has none.
    pub(in crate::broker) fn without_member_names(
        &self,
        address: Address<&str>,
    ) -> Result<Option<Address>, Refusal> {
        if !address.name.contains('@') {
            return Ok(None);
        }
        let parts = address.parts().map(|part| self.own_member(part));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        if address.parts().eq(parts.iter().copied()) {
            return Ok(None);
        }
        let names = parts.iter().map(|part| match part.kind == address.kind {
            true => part.name.to_owned(),
            false => part.to_string(),
        });
        Ok(Some(Address {
            kind: address.kind,
            name: names.collect::<Vec<_>>().join(","),
        }))
    }

    /// Every other member creates it when it is next reached, before it takes any message that is
    /// published here from now on.
    pub(in crate::broker) fn add_durable_everywhere(
        &mut self,
        durable: Durable,
        now: Now,
    ) -> Result<SubscriptionId, Refusal> {
        let mut topics = Address::topic(durable.topic.as_str()).parts();
        if let Some(local) = topics.find(|topic| !self.is_distributed(topic.name)) {
            let reason = format!("{local} is not distributed, so it has no other members");
            return Err(RefusalKind::InvalidDestination.because(reason));
        }
        self.store.begin_group();
        let outcome = self.add_durable(durable.clone(), None, now).and_then(|id| {
            let told = self.tell_members(&durable, now);
            told.map(|()| id)
                .inspect_err(|_| self.remove_subscription(id))
        });
        self.store.end_group();
        outcome
    }

    fn tell_members(&mut self, durable: &Durable, now: Now) -> Result<(), Refusal> {
        let body = serde_json::to_vec(durable).unwrap_or_default();
        let order = Message {
            persistent: true,
            timestamp: now.wall,
            type_name: Some(CREATE_DURABLE),
            bound_for: Some(Address::topic(&durable.topic)),
            body: Body::plain(BodyKind::Text, &body),
            ..Message::default()
        };
        let links = self.links.all.iter();
        let members = links.filter(|link| link.settings.kind != LinkKind::Bridge);
        let forwarders: Vec<_> = members.map(|link| link.forwarder).collect();
        let bound = forwarders.len() * (DEFINITION_BOUND + order.encoded_len_bound());
        if !self.store.make_room(bound, Need::NewData) {
            return Err(disk_full());
        }
        for forwarder in forwarders {
            let lane = self.private_destination_of(forwarder).main_lane();
            self.store.append(lane, &order, None, now.wall);
            self.reread(forwarder);
        }
        Ok(())
    }

    /// A durable of that name that is already here stays as it is.
    pub(super) fn obey_member(
        &mut self,
        topic: Address<&str>,
        order: &Message<'_>,
        now: Now,
    ) -> Result<(), Refusal> {
        let body = order
            .body
            .bytes
            .filter(|_| order.type_name == Some(CREATE_DURABLE));
        let durable: Durable = serde_json::from_slice(body.unwrap_or_default())
            .map_err(|_| RefusalKind::Invalid.because("a member sent an unknown order"))?;
        if self.durables.contains_key(&durable.identity) {
            return Ok(());
        }
        let topic = topic_list(topic)?;
        (self.add_durable(Durable { topic, ..durable }, None, now)).map(drop)
    }

    fn is_distributed(&self, topic: &str) -> bool {
        let topic = Address::topic(topic);
        let existing = self.destinations.find(topic);
        let policy = match existing.and_then(|id| self.destinations.get(id)) {
            Some(destination) => destination.policy,
            None => self.config.destination_policy(topic, &[]),
        };
        policy.distributed.is_some()
    }

    fn own_member<'a>(&self, part: Address<&'a str>) -> Result<Address<&'a str>, Refusal> {
        let split = part.name.split_once('@');
        let Some((member, topic)) = split
            .filter(|(_, topic)| part.kind == AddressKind::Topic && self.is_distributed(topic))
        else {
            return Ok(part);
        };
        let own = self.config.name.as_deref();
        let reason = match self.config.peer(member) {
            _ if own == Some(member) => return Ok(Address::topic(topic)),
            Some(peer) => format!("connect to {member} at {}", peer.address[0]),
            // A wide pattern makes a distributed topic of `someone@example.com` and of its end.
            None if self.is_distributed(part.name) => return Ok(part),
            None => format!("connect to the broker named {member}, which is not a [[peer]] here"),
        };
        let (name, own) = (part.name, own.unwrap_or("without a name"));
        Err(RefusalKind::InvalidDestination.because(format!(
            "{name} is on another broker, and this one is {own}: {reason}"
        )))
    }

    fn private_destination_of(&mut self, forwarder: SubscriptionId) -> DestinationId {
        let mut destinations = self.store.state().destinations_of(forwarder);
        let existing = destinations.find(|id| self.destinations.get(*id).is_none());
        drop(destinations);
        existing
            .unwrap_or_else(|| (self.store).create_destination(&Destination::Private, &[forwarder]))
    }
}
