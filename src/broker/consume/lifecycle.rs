//! Opening and closing consumers, and attaching them to what they read.

use std::rc::Rc;

use super::{Consumer, Role, give_back, non_durable, settle};
use crate::auth::Right;
use crate::broker::core::Core;
use crate::broker::destinations::{self, checked_parts, is_wildcard, virtual_topic_of};
use crate::broker::identity::Identity;
use crate::broker::shares::Resource;
use crate::broker::subscriptions::{self, Filter, Local, durables, rewind};
use crate::broker::{
    ConnectionId, ConsumerId, ConsumerSpec, Refusal, RefusalKind, Seen, advisories, links,
};
use crate::message::{Address, Timestamp};
use crate::store::catalog::DurableKind;
use crate::store::{Cause, DestinationId, Need, Room, SubscriptionId};

/// What opening or closing a consumer costs, apart from its destinations.
const LIFECYCLE_WORK: usize = 32;
/// What a link may have unconfirmed. JetStream turns away publishers who get much further ahead.
const MAX_FORWARDED_BYTES: u64 = 16 << 20;

pub fn open(
    core: &mut Core,
    connection: ConnectionId,
    spec: ConsumerSpec,
) -> Result<ConsumerId, Refusal> {
    let role = if spec.browser {
        Role::Browser(core.store.last_stamp())
    } else {
        Role::Direct
    };
    open_as(core, connection, spec, role)
}

/// The consumer through which a link reads queues.
pub fn open_for_link(
    core: &mut Core,
    connection: ConnectionId,
    spec: ConsumerSpec,
) -> Result<ConsumerId, Refusal> {
    open_as(core, connection, spec, Role::QueueForwarder)
}

/// The consumer through which a link reads topics.
pub fn open_forwarder(
    core: &mut Core,
    connection: ConnectionId,
    forwarder: SubscriptionId,
    prefetch: u32,
) {
    let spec = ConsumerSpec::new(Address::topic(">".to_owned()), prefetch);
    let mut consumer = Consumer::new(connection, Rc::default(), spec, Role::Forwarder(forwarder));
    consumer.max_unacked_bytes = MAX_FORWARDED_BYTES;
    let id = insert(core, consumer);
    join(core, id, forwarder);
}

fn open_as(
    core: &mut Core,
    connection: ConnectionId,
    mut spec: ConsumerSpec,
    role: Role,
) -> Result<ConsumerId, Refusal> {
    core.work += LIFECYCLE_WORK;
    let client = core.connections.logged_in(connection)?;
    let identity = client.identity().clone();
    let configured = client
        .login()
        .client_id
        .as_ref()
        .map(|id| core.config.client_policy(id).sharable);
    spec.sharable = if spec.durable_kind == DurableKind::Unshared {
        spec.sharable.or(configured)
    } else {
        Some(true)
    };
    spec.selector = spec.selector.filter(|text| !text.trim().is_empty());
    if let Some(address) = links::without_member_names(core, spec.address.borrowed())? {
        spec.address = address;
    }
    for part in checked_parts(spec.address.borrowed(), &identity, Right::Subscribe)? {
        if let Some(topic) = virtual_topic_of(part) {
            identity.require(Right::Subscribe, topic)?;
        }
        if spec.browser && part.kind.is_topic() {
            return Err(RefusalKind::InvalidDestination
                .because(format!("only a queue can be browsed, not {part}")));
        }
        if let Some(id) = core.destinations.find(part) {
            destinations::require_ownership(core, connection, id)?;
        }
    }
    let lease = core.shares.take(
        &core.config,
        &identity,
        Resource::Consumers,
        core.consumers.slots.len(),
        1,
    )?;
    let mut consumer = Consumer::new(connection, identity, spec, role);
    consumer.leases.push(lease);
    let id = match consumer.spec.durable_name.clone() {
        Some(name) => open_durable(core, consumer, &name)?,
        None => open_direct(core, consumer)?,
    };
    for advisory in advisories::about_consumer(core, &core.consumers[id], true) {
        advisories::announce(core, advisory);
    }
    Ok(id)
}

fn open_durable(
    core: &mut Core,
    mut consumer: Consumer,
    name: &str,
) -> Result<ConsumerId, Refusal> {
    let durable = durables::open(core, consumer.connection, &consumer.spec, name)?;
    consumer.role = Role::Durable(durable);
    let id = insert(core, consumer);
    join(core, id, durable);
    core.store
        .update_status(durable, |status| status.offline_since = None);
    update_halt(core, durable);
    Ok(id)
}

fn open_direct(core: &mut Core, mut consumer: Consumer) -> Result<ConsumerId, Refusal> {
    let Consumer { spec, identity, .. } = &consumer;
    let local = spec.no_local.then_some(Local::Connection(identity.digest));
    let filter = Filter::new(spec.selector.as_deref(), spec.conversion(), local)?;
    let covered = destinations::covered_by(core, identity, spec.address.borrowed())?;
    let lease = core.shares.take(
        &core.config,
        identity,
        Resource::Attachments,
        core.consumers.attachment_count(),
        covered.len(),
    )?;
    let retains =
        |id: &DestinationId| spec.retroactive && core.destinations[*id].retention().is_some();
    let retaining: Vec<_> = covered.iter().copied().filter(retains).collect();
    if !retaining.is_empty() {
        core.make_room(
            Room::for_destination(0) + Room::RECORD * retaining.len(),
            Need::NewData,
        )?;
    }
    consumer.filter = filter;
    consumer.leases.push(lease);
    let id = insert(core, consumer);
    let consumers = &mut core.consumers;
    let consumer = &consumers.slab[consumers.slots[&id]];
    open_ended_parts(consumer).for_each(|part| consumers.open_ended.insert(part, id));
    covered
        .into_iter()
        .for_each(|destination| attach(core, id, destination));
    let transient = retaining
        .into_iter()
        .map(|topic| non_durable::spill(core, id, topic))
        .last();
    if let Some(transient) = transient {
        rewind::start(core, transient, Timestamp(0));
    }
    Ok(id)
}

pub fn close(core: &mut Core, id: ConsumerId, seen: Seen) {
    let consumers = &mut core.consumers;
    consumers.end_pull(id);
    consumers.release_followers(id);
    let slot = consumers.slots.remove(&id).expect("the consumer is open");
    let mut consumer = consumers.slab.remove(slot);
    core.work += LIFECYCLE_WORK + consumer.attached.len();
    consumers.ready.remove(&(consumer.last_round, slot));
    consumers.by_connection.remove(&(consumer.connection, id));
    consumers.blocked.remove(&(consumer.connection, id));
    consumers.spilled.remove(&id);
    consumers.spilled_and_grown.remove(&id);
    open_ended_parts(&consumer).for_each(|part| consumers.open_ended.remove(part, id));
    for destination in &consumer.attached {
        core.consumers.attachments.remove(&(*destination, id));
        if let Some(queue) = core.destinations[*destination]
            .queue()
            .filter(|_| !consumer.role.is_browser())
        {
            leave(core, &consumer, queue);
        }
    }
    if let Some(subscription) = consumer.role.subscription() {
        leave(core, &consumer, subscription);
    }
    settle(core, &consumer.unacked.release_at_close(), Cause::Consumed);
    give_back(core, &consumer.unacked.take_all(seen));
    for advisory in advisories::about_consumer(core, &consumer, false) {
        advisories::announce(core, advisory);
    }
    for unsent in &consumer.inbox.messages {
        core.unstored
            .count_outcome(unsent.destination, Cause::Dropped);
    }
    match consumer.role {
        Role::Spilled(transient) => subscriptions::remove(core, transient),
        Role::Durable(durable) if core.consumers.is_read(durable) => {}
        Role::Durable(durable) if consumer.spec.durable_kind == DurableKind::SharedNonDurable => {
            subscriptions::remove(core, durable)
        }
        Role::Durable(durable) => durables::go_offline(core, durable),
        _ => {}
    }
}

pub fn close_connection(core: &mut Core, connection: ConnectionId, seen: Seen) {
    for id in Vec::from_iter(core.consumers.of_connection(connection).map(Consumer::id)) {
        close(core, id, seen);
    }
}

/// Gives the connection's consumers its new identity, and fails if one reads what it no longer may.
pub fn reauthorize(
    core: &mut Core,
    connection: ConnectionId,
    identity: &Rc<Identity>,
) -> Result<(), Refusal> {
    for id in Vec::from_iter(core.consumers.of_connection(connection).map(Consumer::id)) {
        let consumer = core.consumers.get_mut(id);
        consumer.identity = identity.clone();
        let attached = consumer
            .attached
            .iter()
            .filter_map(|id| virtual_topic_of(core.destinations[*id].address()));
        consumer
            .spec
            .address
            .borrowed()
            .parts()
            .chain(attached)
            .try_for_each(|part| identity.require(Right::Subscribe, part))?;
    }
    Ok(())
}

/// Attaches the wildcard and composite consumers that read a new destination.
pub fn attach_covering_consumers(core: &mut Core, destination: DestinationId) {
    let address = core.destinations[destination].address();
    if address.kind.is_temporary() {
        return;
    }
    // `Consumer.A.VirtualTopic.>` looks like a pattern, but names one queue.
    let reads = |id: &ConsumerId| {
        let mut parts = core.consumers[*id].spec.address.borrowed().parts();
        parts.any(|part| part == address || is_wildcard(part) && part.covers(address))
    };
    for id in Vec::from_iter(core.consumers.covering(address).into_iter().filter(reads)) {
        core.work += 1;
        attach(core, id, destination);
    }
}

/// Stops or restarts dispatch, according to whether the subscription is paused or being rewound.
pub fn update_halt(core: &mut Core, id: SubscriptionId) {
    let is_paused = subscriptions::durable(&core.store, id).is_some_and(|durable| durable.paused);
    let is_halted = is_paused || core.subscriptions.is_rewinding(id);
    if let Some(group) = core.consumers.groups.get_mut(&id)
        && std::mem::replace(&mut group.is_halted, is_halted)
        && !is_halted
    {
        core.consumers.offer_all_again(&core.store, id);
    }
}

/// Makes the consumer one of those that take messages from the subscription.
pub(super) fn join(core: &mut Core, id: ConsumerId, subscription: SubscriptionId) {
    let consumers = &mut core.consumers;
    let is_first = !consumers.is_read(subscription);
    let queue = core
        .store
        .destinations_of(subscription)
        .next()
        .and_then(|home| core.destinations.get(home));
    let consumer = &consumers.slab[consumers.slots[&id]];
    consumers.groups.entry(subscription).or_default().join(
        consumer,
        consumer.spec.exclusive || queue.is_some_and(|it| it.policy().exclusive),
    );
    if is_first {
        core.store
            .destinations_of(subscription)
            .for_each(|destination| consumers.note_cursor(subscription, destination));
    }
    mark_backlog_readable(core, id, subscription);
}

fn leave(core: &mut Core, consumer: &Consumer, subscription: SubscriptionId) {
    let group = core
        .consumers
        .groups
        .get_mut(&subscription)
        .expect("the consumer has joined it");
    let held_others_up = group.leave(subscription, consumer);
    if group.members().len() == 0 {
        core.consumers.forget_subscription(subscription);
    } else if held_others_up {
        core.consumers.offer_all_again(&core.store, subscription);
    }
}

fn insert(core: &mut Core, mut consumer: Consumer) -> ConsumerId {
    let consumers = &mut core.consumers;
    consumers.last_id += 1;
    let id = ConsumerId(consumers.last_id);
    consumer.id = id;
    consumers.by_connection.insert((consumer.connection, id));
    consumers.slots.insert(id, consumers.slab.insert(consumer));
    consumers.wake(id);
    id
}

fn attach(core: &mut Core, id: ConsumerId, destination: DestinationId) {
    let found = &core.destinations[destination];
    let consumer = core.consumers.get_mut(id);
    // A wildcard over queues must not be a way round the rights on a virtual topic.
    if virtual_topic_of(found.address())
        .is_some_and(|topic| !consumer.identity.may(Right::Subscribe, topic))
    {
        return;
    }
    consumer.attached.insert(destination);
    let is_browser = consumer.role.is_browser();
    core.consumers.attachments.insert((destination, id));
    match found.queue() {
        Some(queue) if is_browser => mark_backlog_readable(core, id, queue),
        Some(queue) => join(core, id, queue),
        None => {}
    }
}

fn mark_backlog_readable(core: &mut Core, id: ConsumerId, subscription: SubscriptionId) {
    for cursor in core
        .store
        .cursors_of(subscription)
        .filter_map(|cursor| core.store.cursor(cursor))
    {
        core.work += 1;
        if cursor.pending().messages > 0 {
            core.consumers.mark_readable(id, cursor.id);
        }
    }
}

/// The parts by which a consumer without a durable may come to read a destination that is created
/// later.
fn open_ended_parts(consumer: &Consumer) -> impl Iterator<Item = Address<&str>> {
    let is_direct = !matches!(consumer.role, Role::Durable(_) | Role::Forwarder(_));
    let parts = consumer.spec.address.borrowed().parts();
    let is_composite = parts.clone().nth(1).is_some();
    parts.filter(move |part| is_direct && (is_composite || is_wildcard(*part)))
}
