//! Opening, steering and closing consumers.

use std::collections::BTreeSet;

use super::consumer::Browse;
use super::{Consumer, Filter, Local};
use crate::auth::Right;
use crate::broker::destinations::{checked_parts, is_open_ended, virtual_topic_of};
use crate::broker::limits::check_count;
use crate::broker::{
    Broker, ConnectionId, ConsumerId, ConsumerSpec, Patience, Refusal, RefusalKind, Seen, Span, Tag,
};
use crate::message::Timestamp;
use crate::store::{DestinationId, Need, Seq, SubscriptionId};
use crate::time::{Moment, Now};

impl Broker {
    pub fn consume(
        &mut self,
        connection: ConnectionId,
        mut spec: ConsumerSpec,
        now: Now,
    ) -> Result<ConsumerId, Refusal> {
        let client = self.connections.logged_in(connection)?;
        let identity = client.identity.clone();
        let configured = client
            .login
            .client_id
            .as_ref()
            .map(|id| self.config.client_policy(id).sharable);
        spec.sharable = spec.sharable.or(configured);
        if let Some(address) = self.without_member_names(spec.address.borrowed())? {
            spec.address = address;
        }
        spec.selector = spec.selector.filter(|text| !text.trim().is_empty());
        check_count(
            self.consumers.by_id.len(),
            self.config.limits.max_consumers,
            "consumers",
        )?;
        for part in checked_parts(spec.address.borrowed(), &identity, Right::Subscribe)? {
            if let Some(topic) = virtual_topic_of(part) {
                identity.require(Right::Subscribe, topic)?;
            }
            if spec.browser && part.kind.is_topic() {
                return Err(RefusalKind::InvalidDestination
                    .because(format!("only a queue can be browsed, not {part}")));
            }
            if let Some(id) = self.destinations.find(part) {
                self.require_ownership(connection, id)?;
            }
        }
        self.check_room_to_attach(spec.address.borrowed())?;
        let mut consumer = Consumer::new(
            ConsumerId(self.consumers.last_id + 1),
            connection,
            identity,
            spec.clone(),
        );
        if let Some(name) = &spec.durable_name {
            consumer.subscription = Some(self.open_durable(connection, &spec, name, now)?);
            self.owe_flush(connection);
        } else {
            let local = spec
                .no_local
                .then_some(Local::Connection(consumer.identity.digest));
            consumer.filter = Filter::new(spec.selector.as_deref(), spec.converts_text, local)?;
        }
        let destinations = self.covered_destinations(spec.address.borrowed())?;
        if spec.retroactive && spec.durable_name.is_none() {
            self.make_room_for_cursors(destinations.len(), 0, Need::NewData)?;
        }
        Ok(self.add_consumer(Box::new(consumer), &destinations, now))
    }

    pub fn close_consumer(&mut self, id: ConsumerId, seen: Seen, now: Now) {
        self.close_consumers([id], seen, now);
    }

    /// The consumers that stay are told once, however many go.
    pub fn close_consumers(
        &mut self,
        ids: impl IntoIterator<Item = ConsumerId>,
        seen: Seen,
        now: Now,
    ) {
        let (mut held, mut unblocked, mut left) = (Vec::new(), BTreeSet::new(), Vec::new());
        for id in ids {
            let Some(mut consumer) = self.consumers.by_id.remove(&id) else {
                continue;
            };
            self.consumers.open_ended.remove(&id);
            self.consumers.plain.behind.remove(&id);
            self.consumers.set_pull(&mut consumer, None);
            self.consumers.release_followers(&mut consumer);
            if let Some(connection) = self.connections.get_mut(consumer.connection) {
                connection.consumers.remove(&id);
            }
            let queues = consumer.destinations.iter();
            let queues =
                queues.filter_map(|destination| self.destinations.detach(*destination, id)?.queue);
            for subscription in queues.chain(consumer.subscription) {
                if self.consumers.leave(subscription, &consumer) {
                    unblocked.insert(subscription);
                }
            }
            consumer.release(Span::through(Tag(u64::MAX)), &mut held);
            left.extend(
                consumer
                    .subscription
                    .map(|own| (own, consumer.is_durable())),
            );
        }
        unblocked
            .into_iter()
            .for_each(|subscription| self.reread(subscription));
        self.give_back(&held, seen);
        for (subscription, is_durable) in left {
            if !is_durable {
                self.remove_subscription(subscription);
            } else if !self.consumers.is_read(subscription) {
                self.go_offline(subscription, now);
            }
        }
    }

    pub fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32) {
        if let Some(consumer) = self.consumers.by_id.get_mut(&id) {
            consumer.spec.prefetch = prefetch;
            self.consumers.wake(id);
        }
    }

    /// Asks for one message. It replaces a pull that is still waiting.
    pub fn pull(&mut self, id: ConsumerId, patience: Patience, now: Now) {
        let Some(mut consumer) = self.consumers.by_id.remove(&id) else {
            return;
        };
        let deadline = match patience {
            Patience::Forever => Moment::NEVER,
            Patience::For(duration) => now.mono.after(duration),
        };
        self.consumers.set_pull(&mut consumer, Some(deadline));
        self.consumers.by_id.insert(id, consumer);
        self.consumers.wake(id);
    }

    /// A connection that had no room has some again.
    pub fn resume_output(&mut self, connection: ConnectionId) {
        for id in self
            .connections
            .get_mut(connection)
            .into_iter()
            .flat_map(|found| found.blocked.drain(..))
        {
            if let Some(consumer) = self.consumers.by_id.get_mut(&id) {
                consumer.is_blocked = false;
                self.consumers.wake(id);
            }
        }
    }

    /// Stops or restarts dispatch, according to whether the subscription is paused or being rewound.
    pub(in crate::broker) fn update_halt(&mut self, subscription: SubscriptionId) {
        let is_paused = self
            .durable(subscription)
            .is_some_and(|durable| durable.paused);
        if let Some(rivals) = self.consumers.rivals.get_mut(&subscription) {
            let was_halted = rivals.is_halted;
            rivals.is_halted = is_paused || self.chores.is_rewinding(subscription);
            if was_halted && !rivals.is_halted {
                self.reread(subscription);
            }
        }
    }

    /// Makes the subscription's consumers look at all that waits, from the start.
    pub(in crate::broker) fn reread(&mut self, subscription: SubscriptionId) {
        for cursor in self.store.state().cursors_of(subscription) {
            self.consumers.rewind(cursor, Seq(0));
        }
    }

    pub(super) fn add_consumer(
        &mut self,
        mut consumer: Box<Consumer>,
        destinations: &[DestinationId],
        now: Now,
    ) -> ConsumerId {
        let id = consumer.id;
        self.consumers.last_id = id.0;
        consumer.browse = consumer
            .spec
            .browser
            .then(|| Browse::Through(self.store.state().counters.last_stamp));
        if is_open_ended(consumer.spec.address.borrowed()) {
            self.consumers.open_ended.insert(id);
        }
        if let Some(connection) = self.connections.get_mut(consumer.connection) {
            connection.consumers.insert(id);
        }
        for destination in destinations {
            self.attach(&mut consumer, *destination);
        }
        if let Some(durable) = consumer.subscription {
            self.consumers.join(durable, &consumer);
            self.store
                .state()
                .cursors_of(durable)
                .for_each(|cursor| consumer.reader.stir(cursor));
            self.store.note(durable, |notes| notes.offline_since = None);
            self.update_halt(durable);
        }
        let retains = |id: &DestinationId| {
            self.destinations
                .get(*id)
                .is_some_and(|topic| topic.retention.is_some())
        };
        let looks_back =
            consumer.spec.retroactive && !consumer.is_durable() && destinations.iter().any(retains);
        self.consumers.by_id.insert(id, consumer);
        self.consumers.wake(id);
        if looks_back {
            self.fall_behind(id, now);
            if let Some(transient) = self
                .consumers
                .get(id)
                .and_then(|consumer| consumer.subscription)
            {
                self.start_rewind(transient, Timestamp(0));
            }
        }
        id
    }
}

impl super::Consumers {
    pub(super) fn set_pull(&mut self, consumer: &mut Consumer, deadline: Option<Moment>) {
        if let Some(earlier) = std::mem::replace(&mut consumer.pull, deadline) {
            self.pull_deadlines.remove(&(earlier, consumer.id));
        }
        self.pull_deadlines
            .extend(deadline.map(|deadline| (deadline, consumer.id)));
    }
}
