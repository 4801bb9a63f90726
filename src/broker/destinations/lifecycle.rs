//! Creating and deleting topics and queues, and giving them their policies.

use std::collections::BTreeSet;

use super::{Destination, Side, SideKind, Totals, checked_parts, create_temporary, is_wildcard};
use crate::auth::Right;
use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::shares::{Lease, Resource};
use crate::broker::subscriptions::{self, Filter};
use crate::broker::upkeep;
use crate::broker::{
    ConnectionId, Refusal, RefusalKind, advisories, audit, consume, dead_letters, links,
};
use crate::config::{DestinationPolicy, format_duration};
use crate::message::Address;
use crate::store::catalog::{self, Subscription};
use crate::store::{DestinationId, Need, Room, Store, SubscriptionId};

/// What creating or deleting a destination costs, apart from its subscribers.
const DEFINITION_WORK: usize = 16;

/// A client's request to create each part of `address`.
pub fn create(
    core: &mut Core,
    connection: ConnectionId,
    identity: &Identity,
    address: Address<&str>,
) -> Result<(), Refusal> {
    for part in checked_parts(address, identity, Right::Publish)? {
        match core.destinations.find(part) {
            Some(id) => require_ownership(core, connection, id)?,
            None if part.kind.is_temporary() => create_temporary(core, connection, identity, part)?,
            None => drop(resolve(core, identity, part)?),
        }
    }
    Ok(())
}

/// A client's request to delete each part of `address`.
pub fn delete(
    core: &mut Core,
    connection: ConnectionId,
    identity: &Identity,
    address: Address<&str>,
) -> Result<(), Refusal> {
    let right = if address.kind.is_temporary() {
        Right::Subscribe
    } else {
        Right::Admin
    };
    let mut doomed = BTreeSet::new();
    for part in checked_parts(address, identity, right)? {
        if !part.kind.is_temporary() {
            identity.require(Right::Admin, part)?;
        }
        if let Some(id) = core.destinations.find(part) {
            require_ownership(core, connection, id)?;
            // Only its owner can be reading a temporary destination.
            if !part.kind.is_temporary() {
                require_unused(core, id)?;
            }
            doomed.insert(id);
        }
    }
    for id in doomed {
        let address = core.destinations[id].address().owned();
        if !address.kind.is_temporary() {
            let held = core
                .store
                .lanes_of(id)
                .map(|lane| lane.live().messages)
                .sum();
            audit::record(core, identity, "delete", &address.to_string(), held);
        }
        remove(core, id);
    }
    Ok(())
}

/// The destination of this exact name. Unless it is temporary, it is created on first use.
pub fn resolve(
    core: &mut Core,
    identity: &Identity,
    address: Address<&str>,
) -> Result<DestinationId, Refusal> {
    if let Some(id) = core.destinations.find(address) {
        return Ok(id);
    }
    if address.kind.is_temporary() {
        return Err(RefusalKind::InvalidDestination.because(format!("{address} does not exist")));
    }
    let lease = reserve(core, identity, address)?;
    let lifetime = identity.topic_lifetime.filter(|_| {
        core.config
            .destination_policy(address, &[])
            .remove_unused_after
            .is_none()
    });
    let properties = lifetime.map(|time| ("remove_unused_after".to_owned(), format_duration(time)));
    Ok(add_with_properties(
        core,
        Destination::new(address.owned(), None, Some(lease)),
        Vec::from_iter(properties),
    ))
}

/// Like [`resolve`], for a message that has been accepted and so passes every limit. `None` for a
/// temporary destination that has ended.
pub fn resolve_regardless(core: &mut Core, address: Address<&str>) -> Option<DestinationId> {
    let found = core.destinations.find(address);
    if found.is_some() || address.kind.is_temporary() {
        return found;
    }
    Some(add(core, Destination::new(address.owned(), None, None)))
}

/// The destinations that an address names, created if need be, or matches.
pub fn covered_by(
    core: &mut Core,
    identity: &Identity,
    address: Address<&str>,
) -> Result<Vec<DestinationId>, Refusal> {
    let mut covered = BTreeSet::new();
    for name in address.parts().filter(|part| !is_wildcard(*part)) {
        covered.insert(resolve(core, identity, name)?);
    }
    for pattern in address.parts().filter(|part| is_wildcard(*part)) {
        core.work += core.destinations.count() / 16;
        covered.extend(core.destinations.matching(pattern));
    }
    core.work += covered.len();
    Ok(covered.into_iter().collect())
}

pub fn require_ownership(
    core: &Core,
    connection: ConnectionId,
    id: DestinationId,
) -> Result<(), Refusal> {
    let destination = &core.destinations[id];
    if destination.owner().is_some_and(|owner| owner != connection) {
        let reason = format!("{} belongs to another connection", destination.address());
        return Err(RefusalKind::InvalidDestination.because(reason));
    }
    Ok(())
}

/// A wildcard's consumers are not in the way.
pub fn require_unused(core: &Core, id: DestinationId) -> Result<(), Refusal> {
    let address = core.destinations[id].address();
    let mut consumers = core.consumers.of_destination(id);
    if consumers.any(|consumer| {
        consumer
            .address()
            .is_some_and(|it| it.parts().any(|part| part == address))
    }) {
        return Err(RefusalKind::IllegalState.because(format!("{address} still has a consumer")));
    }
    Ok(())
}

/// Checks every limit that a new destination counts against, and makes room for it.
pub fn reserve(
    core: &mut Core,
    identity: &Identity,
    address: Address<&str>,
) -> Result<Lease, Refusal> {
    let subscribers = core.subscriptions.covering(address).len();
    let consumers = core.consumers.covering(address).len();
    Resource::Attachments.check(&core.config, core.consumers.attachment_count() + consumers)?;
    Resource::Cursors.check(&core.config, core.store.cursor_count() + subscribers + 1)?;
    let lease = core.shares.take(
        &core.config,
        identity,
        Resource::Destinations,
        core.destinations.count(),
        1,
    )?;
    core.make_room(
        Room::for_destination(subscribers + core.links.all().len()),
        Need::NewData,
    )?;
    Ok(lease)
}

/// Creates the destination, with a cursor for each subscription that covers it.
pub fn add(core: &mut Core, destination: Destination) -> DestinationId {
    add_with_properties(core, destination, Vec::new())
}

fn add_with_properties(
    core: &mut Core,
    destination: Destination,
    properties: Vec<(String, String)>,
) -> DestinationId {
    let address = destination.address().owned();
    let mut subscribers = Vec::from_iter(core.subscriptions.covering(address.borrowed()));
    subscribers.extend(links::forwarders_covering(core, address.borrowed()));
    core.work += DEFINITION_WORK + subscribers.len();
    note_change(core, address.borrowed(), true);
    let definition = catalog::Destination::Named {
        address,
        properties,
    };
    let id = Store::atomically(core, |core| {
        let id = core.store.create_destination(&definition, &subscribers);
        core.destinations.insert(id, destination);
        apply_policy(core, id);
        id
    });
    for subscription in subscribers {
        subscriptions::note_attached(core, subscription, id);
    }
    consume::attach_covering_consumers(core, id);
    id
}

/// The key and the value are in their canonical forms.
pub fn add_property(core: &mut Core, id: DestinationId, key: &str, value: &str) {
    let Some(catalog::Destination::Named {
        address,
        mut properties,
    }) = core.store.destination(id).cloned()
    else {
        unreachable!("only a named destination has properties");
    };
    properties.retain(|(other, _)| other != key);
    properties.push((key.into(), value.into()));
    core.store.redefine_destination(
        id,
        &catalog::Destination::Named {
            address,
            properties,
        },
    );
    apply_policy(core, id);
}

fn note_change(core: &mut Core, address: Address<&str>, exists: bool) {
    core.routes.forget_edges();
    advisories::announce_destination(core, address, exists);
}

/// Gives `subscription` a side of `parent`, unless it has one.
pub fn side_for(
    core: &mut Core,
    parent: DestinationId,
    kind: SideKind,
    subscription: SubscriptionId,
) -> DestinationId {
    let existing = core
        .destinations
        .sides_of(parent, kind, subscription)
        .next();
    if let Some(side) = existing.filter(|side| side.subscription == subscription) {
        return side.id;
    }
    let id = core
        .store
        .create_destination(&catalog::Destination::Side { parent }, &[subscription]);
    core.destinations.insert_side(Side {
        parent,
        kind,
        subscription,
        id,
    });
    core.consumers.note_cursor(subscription, id);
    id
}

/// Takes up a destination that the store has.
pub fn restore(core: &mut Core, id: DestinationId, definition: &catalog::Destination) {
    match *definition {
        catalog::Destination::Named { ref address, .. } => core
            .destinations
            .insert(id, Destination::new(address.clone(), None, None)),
        catalog::Destination::Side { parent } => {
            let subscription = core.store.subscribers(id, SubscriptionId(0)).next();
            if let Some(subscription) =
                subscription.filter(|_| core.destinations.get(parent).is_some())
            {
                let is_delayed =
                    core.store.subscription(subscription) == Some(&Subscription::Schedule);
                let kind = if is_delayed {
                    SideKind::Delayed
                } else {
                    SideKind::Private
                };
                core.destinations.insert_side(Side {
                    parent,
                    kind,
                    subscription,
                    id,
                });
            }
        }
        catalog::Destination::Private => {}
    }
}

/// What the configuration and the destination's own properties make together.
pub fn configured_policy(core: &Core, id: DestinationId) -> DestinationPolicy {
    let Some(catalog::Destination::Named {
        address,
        properties,
    }) = core.store.destination(id)
    else {
        unreachable!("only a named destination has a policy");
    };
    let (address, config) = (address.borrowed(), &core.config);
    let policy = config.destination_policy(address, properties);
    match policy.holds_dead_letters || address == Address::queue(dead_letters::QUEUE) {
        true => config.dead_letter_policy(address, properties),
        false => policy,
    }
}

pub fn apply_policy(core: &mut Core, id: DestinationId) {
    adopt_policy(core, id, configured_policy(core, id));
}

/// Gives the destination the policy, and the subscriptions that it needs itself. It deletes no
/// message, whatever setting has gone.
pub fn adopt_policy(core: &mut Core, id: DestinationId, policy: DestinationPolicy) {
    let is_topic = core.destinations[id].address().kind.is_topic();
    if policy.remove_offline_after.is_some() {
        core.agenda.note_offline_rule();
    }
    if policy.remove_unused_after.is_some() && core.destinations[id].owner().is_none() {
        core.agenda.note_unused_rule(id);
    }
    let retains = is_topic && policy.retains();
    core.destinations
        .set_policy(id, policy, core.store.last_stamp());
    if !is_topic && core.destinations[id].queue().is_none() {
        let queue = core.store.create_subscription(&Subscription::Queue, &[id]);
        core.destinations.set_queue(id, queue);
    }
    match (core.destinations[id].retention(), retains) {
        (None, false) => {}
        (None, true) => {
            let retention = core
                .store
                .create_subscription(&Subscription::Retention, &[id]);
            core.destinations.set_retention(id, Some(retention));
        }
        (Some(retention), true) => subscriptions::set_filter(core, retention, None),
        (Some(retention), false) if core.store.pending(retention).messages == 0 => {
            stop_retaining(core, id)
        }
        (Some(retention), false) if core.subscriptions.filter(retention).is_none() => {
            log::warn!(
                "{:?} is no longer set to retain messages: its {} stay, as orphaned, until the setting returns or it is purged",
                core.destinations[id].address().to_string(),
                core.store.pending(retention).messages,
            );
            let frozen = Filter::frozen(None, core.store.last_stamp());
            subscriptions::set_filter(core, retention, Some(frozen));
        }
        (Some(_), false) => {}
    }
    links::offer_to_forwarders(core, id);
    upkeep::reconsider_limits(core, id);
}

/// Lets go of all that the topic has retained.
pub fn stop_retaining(core: &mut Core, id: DestinationId) {
    if let Some(retention) = core.destinations[id].retention() {
        core.destinations.set_retention(id, None);
        subscriptions::remove(core, retention);
    }
}

/// Takes along its delayed messages, and the durables that are to this destination alone.
pub fn remove(core: &mut Core, id: DestinationId) {
    let sides: Vec<_> = core.destinations.sides(id).collect();
    let subscribers: Vec<_> = core.store.subscribers(id, SubscriptionId(0)).collect();
    core.work += DEFINITION_WORK + subscribers.len();
    core.consumers.notice_losses(id);
    core.consumers.forget_destination(id);
    core.quotas.forget(id);
    Store::atomically(core, |core| {
        if !core.destinations[id].address().kind.is_temporary() {
            Totals::note_deleted(core, id);
        }
        sides
            .into_iter()
            .for_each(|side| remove_unnamed(core, side.id));
        for subscription in subscribers {
            if ends_with(core, subscription, id) {
                subscriptions::remove(core, subscription);
            }
            core.subscriptions.note_detached(subscription, id);
        }
        core.store.delete_destination(id);
    });
    let destination = core.destinations.remove(id);
    note_change(core, destination.address(), false);
    if destination.owner.is_some() {
        core.connections.note_ended_temporary(destination.address);
    }
}

/// Whether the subscription is deleted when this destination is.
pub fn ends_with(core: &Core, subscription: SubscriptionId, id: DestinationId) -> bool {
    match core.store.subscription(subscription) {
        Some(Subscription::Queue | Subscription::Retention) => true,
        Some(Subscription::Durable(durable)) => {
            durable.topic == core.destinations[id].address().name
        }
        _ => false,
    }
}

/// Deletes a side, or a private destination.
pub fn remove_unnamed(core: &mut Core, id: DestinationId) {
    core.consumers.notice_losses(id);
    core.consumers.forget_destination(id);
    core.destinations.remove_side(id);
    core.store.delete_destination(id);
}
