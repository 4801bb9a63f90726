//! Durable subscriptions: creating, resuming, resetting and deleting them, and who may.

use super::{Filter, durable, rewind, set_aside, set_filter};
use crate::auth::Right;
use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::limits::check_name;
use crate::broker::shares::{Lease, Resource};
use std::collections::BTreeSet;

use crate::broker::{
    ConnectionId, ConsumerSpec, Refusal, RefusalKind, audit, destinations, logins,
};
use crate::message::{Address, AddressKind, Timestamp};
use crate::selector::Selector;
use crate::store::catalog::{Conversion, Durable, DurableKind, DurableName, Subscription};
use crate::store::{Need, Room, Seq, SubscriptionId};

/// The durable that a new consumer is to read: resumed, created, or reset because it differs.
pub fn open(
    core: &mut Core,
    connection: ConnectionId,
    spec: &ConsumerSpec,
    name: &str,
) -> Result<SubscriptionId, Refusal> {
    if spec.durable_kind == DurableKind::Unshared {
        logins::claim_client_id(core, connection)?;
    }
    let connection = core.connections.logged_in(connection)?;
    let identity = connection.identity().clone();
    let wanted = Durable {
        selector: spec.selector.clone(),
        conversion: spec.conversion(),
        no_local: spec.no_local,
        // A global subscription is for all who may read its topic.
        owner: identity.user().filter(|_| !spec.is_global).map(Into::into),
        rewinding_to: spec.retroactive.then_some(Timestamp(0)),
        kind: spec.durable_kind,
        options: spec.options.clone(),
        ..Durable::new(
            connection.durable_name(name, spec.is_global)?,
            topic_list(spec.address.borrowed())?,
        )
    };
    let Some(id) = find_own(core, &identity, &wanted.identity)? else {
        return add(core, &identity, wanted, None);
    };
    let old = durable(&core.store, id).expect("a durable's name leads to it");
    let is_same = has_same_messages(old, &wanted);
    if old.kind != wanted.kind
        && (old.kind != DurableKind::Unshared
            || core.consumers.is_read(id)
            || old.conversion != Conversion::Undecided)
    {
        let reason = format!(
            "subscription {} exists, and is of another kind: shared or not, durable or not",
            old.identity
        );
        return Err(RefusalKind::Invalid.because(reason));
    }
    let is_sharable = old.kind != DurableKind::Unshared
        || spec.sharable == Some(true) && core.consumers.all_share(id);
    if core.consumers.is_read(id) && !(is_same && is_sharable) {
        return Err(in_use(&wanted.identity));
    }
    if !is_same && spec.keeps_definition {
        return Err(RefusalKind::Invalid.because(format!(
            "durable subscription {} differs: it {}",
            old.identity,
            describe(old)
        )));
    }
    if !is_same {
        return add(core, &identity, wanted, Some(id));
    }
    // Conversion is never turned off again, because that could discard backlog that is not yet
    // scanned.
    let conversion = if old.conversion == Conversion::Always {
        old.conversion
    } else {
        wanted.conversion
    };
    let was_undecided = old.conversion == Conversion::Undecided;
    change(core, id, |durable| {
        durable.conversion = conversion;
        durable.kind = wanted.kind;
        // A visit over a protocol that has no options leaves those of the durable's own.
        if !wanted.options.is_empty() {
            durable.options = wanted.options;
        }
        durable.owner = durable.owner.take().or(wanted.owner);
    });
    if was_undecided {
        // What only the other reading selected is not for this client.
        for cursor in Vec::from_iter(core.store.cursors_of(id)) {
            core.store.note_scanned(cursor, Seq(0));
        }
        set_filter(core, id, core.subscriptions.filter(id).cloned());
    }
    Ok(id)
}

/// The definition of the connection's durable of this name, or of the global one.
pub fn look_up(
    core: &Core,
    connection: ConnectionId,
    name: &str,
    is_global: bool,
) -> Result<Durable, Refusal> {
    let id = find_existing(core, connection, name, is_global)?;
    Ok(durable(&core.store, id)
        .expect("a durable's name leads to it")
        .clone())
}

fn find_existing(
    core: &Core,
    connection: ConnectionId,
    name: &str,
    is_global: bool,
) -> Result<SubscriptionId, Refusal> {
    let connection = core.connections.logged_in(connection)?;
    let name = connection.durable_name(name, is_global)?;
    find_own(core, connection.identity(), &name)?.ok_or_else(|| {
        RefusalKind::InvalidDestination.because(format!("there is no durable subscription {name}"))
    })
}

/// A client's request to delete its durable.
pub fn unsubscribe(
    core: &mut Core,
    connection: ConnectionId,
    name: &str,
    is_global: bool,
) -> Result<(), Refusal> {
    let id = find_existing(core, connection, name, is_global)?;
    let connection = core.connections.logged_in(connection)?;
    let name = connection.durable_name(name, is_global)?;
    if core.consumers.is_read(id) {
        return Err(in_use(&name));
    }
    let (identity, pending) = (
        connection.identity().clone(),
        core.store.pending(id).messages,
    );
    super::remove(core, id);
    audit::record(
        core,
        &identity,
        "unsubscribe",
        &format!("durable {name}"),
        pending,
    );
    Ok(())
}

/// Creates a durable, which starts out offline. The one that it `replaces` is set aside, and stays
/// as it is if the new one is refused.
pub fn add(
    core: &mut Core,
    identity: &Identity,
    durable: Durable,
    replaces: Option<SubscriptionId>,
) -> Result<SubscriptionId, Refusal> {
    check_name(
        &durable.identity.name,
        "subscription's name",
        RefusalKind::Invalid,
    )?;
    Filter::of_durable(&durable)?;
    let in_use = core.subscriptions.durable_count() - usize::from(replaces.is_some());
    let own_lease = core.shares.take(
        &core.config,
        identity,
        Resource::Durables,
        in_use,
        usize::from(replaces.is_none()),
    )?;
    let topics = destinations::covered_by(core, identity, Address::topic(&durable.topic))?;
    let cursors = core.shares.take(
        &core.config,
        identity,
        Resource::Cursors,
        core.store.cursor_count(),
        topics.len(),
    )?;
    let leases = replaces.is_none().then_some([own_lease, cursors]);
    let definition = Subscription::Durable(Box::new(durable.clone()));
    let room = Room::for_subscription(&definition, topics.len())
        + replaces.map_or(Room::NONE, |old| room_to_redefine(core, old));
    core.work += 16;
    core.atomically(room, Need::NewData, |core| {
        if let Some(old) = replaces {
            audit::record(
                core,
                identity,
                "reset",
                &format!("durable {}", durable.identity),
                core.store.pending(old).messages,
            );
            set_aside::reset(core, old, &durable);
        }
        let id = core.store.create_subscription(&definition, &topics);
        restore(core, id, &durable, leases);
        id
    })
}

/// Takes up a durable that the store has, with no consumer. Without `leases`, its owner is charged.
pub fn restore(core: &mut Core, id: SubscriptionId, durable: &Durable, leases: Option<[Lease; 2]>) {
    let leases = leases.unwrap_or_else(|| {
        let amounts = [
            (Resource::Durables, 1),
            (Resource::Cursors, core.store.cursors_of(id).count()),
        ];
        amounts.map(|(resource, amount)| {
            core.shares
                .charge(durable.owner.as_deref(), resource, amount)
        })
    });
    if let Some(earlier) = core.subscriptions.add_name(id, durable, leases) {
        // Only damage to the record that ended it leaves an earlier one behind.
        set_aside::reset(core, earlier, durable);
    }
    match Filter::of_durable(durable) {
        Ok(filter) => set_filter(core, id, filter),
        Err(refusal) => log::error!(
            "durable subscription {} gets every message: {:?}",
            durable.identity,
            refusal.reason
        ),
    }
    go_offline(core, id);
    if let Some(to) = durable.rewinding_to {
        rewind::start(core, id, to);
    }
}

pub fn go_offline(core: &mut Core, id: SubscriptionId) {
    let now = core.now.wall;
    core.store.update_status(id, |status| {
        status.offline_since = status.offline_since.or(Some(now))
    });
    core.agenda.note_offline(id);
}

/// Changes a durable's definition, and keeps its backlog. Its name and topic stay as they are.
pub fn change(core: &mut Core, id: SubscriptionId, change: impl FnOnce(&mut Durable)) {
    let Some(old) = durable(&core.store, id) else {
        return;
    };
    let mut new = old.clone();
    change(&mut new);
    if new == *old {
        return;
    }
    let selects_alike = (&new.selector, new.conversion) == (&old.selector, old.conversion);
    let filter = (!selects_alike).then(|| Filter::of_durable(&new).unwrap_or_default());
    core.store
        .define_subscription(id, &Subscription::Durable(Box::new(new)), &[]);
    if let Some(filter) = filter {
        set_filter(core, id, filter);
    }
}

pub fn room_to_redefine(core: &Core, id: SubscriptionId) -> Room {
    let definition = core
        .store
        .subscription(id)
        .expect("the subscription exists");
    Room::for_subscription(definition, core.store.cursors_of(id).count())
}

/// Whoever holds a restricted client ID keeps everybody else from its durables, so it takes the
/// right to use at least one of them.
pub fn require_right_to_client_id(
    core: &Core,
    identity: &Identity,
    client_id: &str,
) -> Result<(), Refusal> {
    let restricted = core
        .subscriptions
        .of_client(client_id)
        .filter(|(name, _)| !name.unrestricted);
    let mut durables = restricted
        .filter_map(|(_, id)| durable(&core.store, id))
        .peekable();
    if durables.peek().is_none() || durables.any(|durable| may_use(identity, durable)) {
        return Ok(());
    }
    let user = identity.user().unwrap_or_default();
    Err(RefusalKind::Security.because(format!(
        "client ID {client_id:?} has durable subscriptions that user {user:?} may not use"
    )))
}

/// Logs the backlogs that their clients no longer reach, because the client ID policy is part of a
/// durable's name and the configured one is another.
pub fn warn_of_stranded(core: &Core) {
    let is_stranded = |name: &DurableName| {
        name.client_id
            .as_ref()
            .is_some_and(|id| core.config.client_policy(id).unrestricted != name.unrestricted)
    };
    let stranded = core
        .subscriptions
        .durables
        .iter()
        .filter(|(name, _)| is_stranded(name));
    let with_backlog = stranded.map(|(name, named)| (name, core.store.pending(named.id).messages));
    for (name, pending) in with_backlog.filter(|(_, pending)| *pending > 0).take(100) {
        let policy = if name.unrestricted {
            "unrestricted"
        } else {
            "restricted"
        };
        log::warn!(
            "durable subscription {name} is {policy}, but the configured client ID policy is not: \
             its {pending} pending messages wait for a client that asks for that policy itself"
        );
    }
}

/// The address's parts in one spelling.
pub fn topic_list(address: Address<&str>) -> Result<String, Refusal> {
    let topics = address.parts().map(|part| match part.kind {
        AddressKind::Topic => Ok(part.name),
        _ => Err(RefusalKind::InvalidDestination
            .because(format!("a durable subscription needs a topic, not {part}"))),
    });
    Ok(topics.collect::<Result<Vec<_>, _>>()?.join(","))
}

/// Completes a sentence that starts with "it".
pub fn describe(durable: &Durable) -> String {
    let selector = durable
        .selector
        .as_ref()
        .map_or("no selector".to_owned(), |text| {
            format!("the selector {text:?}")
        });
    let no_local = if durable.no_local {
        ", and noLocal"
    } else {
        ""
    };
    format!("has the topic {:?} and {selector}{no_local}", durable.topic)
}

/// Whether the two differ in nothing but spelling.
fn has_same_messages(one: &Durable, other: &Durable) -> bool {
    fn topics(durable: &Durable) -> BTreeSet<&str> {
        durable.topic.split(',').collect()
    }
    let parsed = |durable: &Durable| {
        durable
            .selector
            .as_deref()
            .map(|text| Selector::parse(text, true))
    };
    let selects_alike = one.selector == other.selector || parsed(one) == parsed(other);
    selects_alike && one.no_local == other.no_local && topics(one) == topics(other)
}

/// The durable of this name, if `identity` may read, reset and delete it.
fn find_own(
    core: &Core,
    identity: &Identity,
    name: &DurableName,
) -> Result<Option<SubscriptionId>, Refusal> {
    let id = core.subscriptions.find(name);
    match id.and_then(|id| durable(&core.store, id)) {
        Some(found) if !identity.may_act_for(found.owner.as_deref()) => Err(RefusalKind::Security
            .because(format!(
                "durable subscription {name} belongs to another user"
            ))),
        Some(found) if !may_use(identity, found) => {
            let user = identity.user().unwrap_or_default();
            Err(RefusalKind::Security.because(format!(
                "user {user:?} may not subscribe to the topic of durable subscription {name}"
            )))
        }
        _ => Ok(id),
    }
}

fn may_use(identity: &Identity, durable: &Durable) -> bool {
    let mut topics = Address::topic(durable.topic.as_str()).parts();
    identity.may_act_for(durable.owner.as_deref())
        && topics.all(|topic| identity.may(Right::Subscribe, topic))
}

fn in_use(name: &DurableName) -> Refusal {
    // Applications written for ActiveMQ look for these first words.
    RefusalKind::InUse.because(format!("Durable consumer is in use: subscription {name}"))
}
