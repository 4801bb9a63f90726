//! The changes that take one step.

use serde::Deserialize;

use super::{Access, Decision, Denial, Operator, Slice};
use crate::auth::Right;
use crate::broker::core::Core;
use crate::broker::destinations::{self, Destination, checked_parts};
use crate::broker::identity::Identity;
use crate::broker::limits::check_name;
use crate::broker::subscriptions::{self, durables};
use crate::broker::{ConnectionId, Refusal, RefusalKind, consume, links, publish};
use crate::config::{canonical_key, canonical_property, check_property_applies};
use crate::message::{Address, AddressKind, Message, Timestamp};
use crate::store::catalog::{self, Conversion, Durable, DurableKind, DurableName, Subscription};
use crate::store::{DestinationId, Need, Room, Store, SubscriptionId};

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
    /// It is also created on the other members of its distributed topic.
    #[serde(default)]
    pub every_member: bool,
    /// It is one of JMS 2.0's shared subscriptions.
    #[serde(default)]
    pub shared: bool,
    /// It is shared, and has no client ID.
    #[serde(default)]
    pub global: bool,
}

impl Slice<'_> {
    pub fn create_destination(
        &mut self,
        operator: &Operator,
        address: Address<&str>,
        properties: &[(String, Option<String>)],
    ) -> Result<DestinationId, Denial> {
        let (core, identity) = (&mut self.broker.core, operator.identity());
        if !checked_parts(address, &identity, Right::Admin)?.eq([address]) {
            let reason =
                "a destination's name has no `,`, `?` or scheme, and no space at either end";
            return Err(RefusalKind::InvalidDestination.because(reason).into());
        }
        operator.require(Access::Admin, address)?;
        if core.destinations.find(address).is_some() {
            return Err(Denial::Conflict(format!("{address} exists already")));
        }
        let properties = changed(Vec::new(), properties, address.kind)?;
        require_right_to_dead_letters(operator, address, &properties)?;
        let lease = destinations::reserve(core, &identity, address)?;
        Ok(
            core.atomically(Room::for_destination(0) * 2, Need::NewData, |core| {
                let id =
                    destinations::add(core, Destination::new(address.owned(), None, Some(lease)));
                if !properties.is_empty() {
                    redefine(core, id, properties);
                }
                id
            })?,
        )
    }

    /// Sets or, for `None`, removes each of `changes`. `replaces` removes the others.
    pub fn set_properties(
        &mut self,
        operator: &Operator,
        id: DestinationId,
        changes: &[(String, Option<String>)],
        replaces: bool,
    ) -> Result<(), Refusal> {
        let core = &mut self.broker.core;
        let Some(catalog::Destination::Named {
            address,
            properties,
        }) = core.store.destination(id)
        else {
            unreachable!("an operator finds only named destinations");
        };
        let kept = if replaces {
            Vec::new()
        } else {
            properties.clone()
        };
        require_right_to_dead_letters(
            operator,
            address.borrowed(),
            &changed(Vec::new(), changes, address.kind)?,
        )?;
        let properties = changed(kept, changes, address.kind)?;
        // Tightening a limit is one way out of a full disk.
        core.make_room(Room::for_destination(0), Need::MovingData)?;
        Store::atomically(core, |core| redefine(core, id, properties));
        Ok(())
    }

    /// It belongs to the first user who attaches to it.
    pub fn create_durable(
        &mut self,
        operator: &Operator,
        new: NewDurable,
    ) -> Result<SubscriptionId, Denial> {
        let core = &mut self.broker.core;
        let plain = links::without_member_names(core, Address::topic(&new.topic))?;
        let topic = plain
            .as_ref()
            .map_or(Address::topic(new.topic.as_str()), Address::borrowed);
        checked_parts(topic, &Identity::default(), Right::Subscribe).map(drop)?;
        operator.require(Access::Admin, topic)?;
        let identity = name_of(core, &new)?;
        if core.subscriptions.find(&identity).is_some() {
            return Err(Denial::Conflict(format!(
                "durable subscription {identity} exists already"
            )));
        }
        let durable = Durable {
            selector: new.selector.filter(|text| !text.trim().is_empty()),
            conversion: Conversion::Undecided,
            no_local: new.no_local,
            rewinding_to: new.retroactive.then_some(Timestamp(0)),
            kind: if new.shared || new.global {
                DurableKind::Shared
            } else {
                DurableKind::Unshared
            },
            ..Durable::new(identity, durables::topic_list(topic)?)
        };
        Ok(match new.every_member {
            true => links::add_durable_everywhere(core, &operator.identity(), durable)?,
            false => durables::add(core, &operator.identity(), durable, None)?,
        })
    }

    pub fn require_offline(&self, id: SubscriptionId) -> Result<(), Denial> {
        let core = &self.broker.core;
        match subscriptions::durable(&core.store, id).filter(|_| core.consumers.is_read(id)) {
            Some(durable) => Err(Denial::Conflict(format!(
                "durable subscription {} still has a consumer",
                durable.identity
            ))),
            None => Ok(()),
        }
    }

    /// Deletes a durable, or a set-aside backlog.
    pub fn delete_subscription(&mut self, id: SubscriptionId) -> Result<(), Denial> {
        self.require_offline(id)?;
        let core = &mut self.broker.core;
        let home = core.store.destinations_of(id).next();
        match (core.store.subscription(id), home) {
            (None, _) => return Err(Denial::Missing("it no longer exists".into())),
            (Some(Subscription::Retention), Some(topic)) => {
                destinations::stop_retaining(core, topic)
            }
            _ => subscriptions::remove(core, id),
        }
        Ok(())
    }

    /// What is in flight stays with its consumer.
    pub fn set_paused(&mut self, id: SubscriptionId, paused: bool) -> Result<(), Refusal> {
        let core = &mut self.broker.core;
        core.make_room(durables::room_to_redefine(core, id), Need::MovingData)?;
        durables::change(core, id, |durable| durable.paused = paused);
        consume::update_halt(core, id);
        Ok(())
    }

    /// Publishes under an id of the broker's own, which it returns.
    pub fn send(
        &mut self,
        operator: &Operator,
        to: Address<&str>,
        message: &Message<'_>,
    ) -> Result<String, Refusal> {
        let core = &mut self.broker.core;
        let fresh = core.message_ids.fresh();
        publish::publish(
            core,
            &operator.identity(),
            to,
            &Message {
                id: fresh.id(),
                ..*message
            },
        )
        .inspect_err(|_| core.unstored.count_refusal())?;
        Ok(fresh.id().to_string())
    }

    pub fn close_connection(&mut self, id: ConnectionId) {
        self.broker
            .core
            .connections
            .evict(id, "an operator has closed the connection");
    }

    /// `id` is from [`Self::find_transaction`].
    pub fn decide_transaction(&mut self, id: SubscriptionId, decision: Decision) {
        let core = &mut self.broker.core;
        if let Some(Subscription::Transaction(transaction)) = core.store.subscription(id)
            && let Some(xid) = transaction.xid.clone()
        {
            self.broker
                .transactions
                .resolve_prepared(core, xid, decision);
        }
    }

    /// The damage that has been found so far no longer makes the broker unhealthy.
    pub fn acknowledge_damage(&mut self, operator: &Operator) -> Result<usize, Refusal> {
        operator.require_everything(Access::Admin)?;
        let store = &mut self.broker.core.store;
        let count = store
            .damage()
            .iter()
            .filter(|damage| damage.needs_attention())
            .count();
        store.acknowledge_damage();
        Ok(count)
    }
}

fn name_of(core: &Core, new: &NewDurable) -> Result<DurableName, Refusal> {
    let name = new.name.clone();
    if new.global {
        return match (&new.client_id, new.unrestricted) {
            (None, None | Some(false)) => Ok(DurableName {
                client_id: None,
                name,
                unrestricted: false,
            }),
            _ => Err(RefusalKind::Invalid.because("a global subscription has no client ID")),
        };
    }
    let client_id = new.client_id.clone().unwrap_or_else(|| name.clone());
    check_name(&client_id, "client ID", RefusalKind::InvalidClientId)?;
    let unrestricted = new
        .unrestricted
        .unwrap_or(core.config.client_policy(&client_id).unrestricted);
    Ok(DurableName {
        client_id: Some(client_id),
        name,
        unrestricted,
    })
}

/// Unlike a setting that is missing from a file, an operator who ends retention means it.
fn redefine(core: &mut Core, id: DestinationId, properties: Properties) {
    let address = core.destinations[id].address().owned();
    let retains = core
        .config
        .destination_policy(address.borrowed(), &properties)
        .retains();
    if core.destinations[id].policy().retains() && !retains {
        destinations::stop_retaining(core, id);
    }
    core.store.redefine_destination(
        id,
        &catalog::Destination::Named {
            address,
            properties,
        },
    );
    destinations::apply_policy(core, id);
}

pub(super) fn changed(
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

/// Naming a dead letter queue lets messages into it, so it takes the right to every queue that the
/// name can become.
pub(super) fn require_right_to_dead_letters(
    operator: &Operator,
    source: Address<&str>,
    properties: &[(String, String)],
) -> Result<(), Refusal> {
    let Some((_, template)) = properties
        .iter()
        .find(|(key, value)| key == "dead_letter_queue" && value != "none")
    else {
        return Ok(());
    };
    let name = template.replace("{destination}", source.name);
    let pattern = match name.find(['{', '*', '>']) {
        Some(open) => format!(
            "{}>",
            &name[..name[..open].rfind('.').map_or(0, |dot| dot + 1)]
        ),
        None => name,
    };
    operator.require(Access::Admin, Address::queue(&pattern))
}
