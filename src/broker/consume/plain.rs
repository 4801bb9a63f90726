//! Plain topic subscribers. One that keeps up gets its messages from the heap, without the log.
//! One that falls behind gets a transient subscription, so it neither fills the heap nor slows anyone.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::Consumer;
use crate::broker::upkeep::{Budget, Chore};
use crate::broker::{Broker, ConsumerId, Refusal};
use crate::message::Message;
use crate::store::catalog::Subscription;
use crate::store::{DestinationId, Need, Revision};
use crate::time::Now;

/// Of messages on the heap, waiting or unacknowledged.
const MAX_LOOSE_BYTES_EACH: usize = 4 << 20;
const MAX_LOOSE_BYTES: usize = 64 << 20;
/// What a loose message takes beyond its own bytes.
const LOOSE_OVERHEAD: usize = 128;
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(1);

/// A message on the heap, shared by the plain subscribers that it goes to.
pub struct Loose {
    pub destination: DestinationId,
    encoded: Vec<u8>,
    /// If a persistent message was also stored, it is not shown before this is durable.
    pub stored_at: Option<Revision>,
    total_bytes: Rc<Cell<usize>>,
}

impl Loose {
    pub fn message(&self) -> Option<Message<'_>> {
        Message::decode(&self.encoded).ok()
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    pub fn size(&self) -> usize {
        self.encoded.len() + LOOSE_OVERHEAD
    }
}

impl Drop for Loose {
    fn drop(&mut self) {
        self.total_bytes.set(self.total_bytes.get() - self.size());
    }
}

#[derive(Default)]
pub struct Plain {
    loose_bytes: Rc<Cell<usize>>,
    /// Those that have a transient subscription.
    pub behind: BTreeSet<ConsumerId>,
    /// Where the look at them for any that have caught up goes on.
    resume_at: Option<ConsumerId>,
}

impl Broker {
    /// Before a message of `size` goes to the topic: gives a subscription to each plain subscriber
    /// that cannot take it on the heap, or whose backlog has a limit or priorities.
    pub(in crate::broker) fn catch_laggards(
        &mut self,
        id: DestinationId,
        size: usize,
        need: Need,
        now: Now,
    ) -> Result<(), Refusal> {
        let Some(topic) = self
            .destinations
            .get(id)
            .filter(|topic| !topic.plain.is_empty())
        else {
            return Ok(());
        };
        let policy = &topic.policy;
        let needs_lanes =
            policy.priorities || policy.max_messages.is_some() || policy.max_bytes.is_some();
        let is_heap_full = self.consumers.plain.loose_bytes.get() + size > MAX_LOOSE_BYTES;
        let lags = |consumer: &&Consumer| {
            consumer.subscription.is_none()
                && (needs_lanes
                    || is_heap_full
                    || consumer.spec.max_pending.is_some()
                    || consumer.loose_bytes + size > MAX_LOOSE_BYTES_EACH)
        };
        let consumers = topic.plain.iter().filter_map(|id| self.consumers.get(*id));
        let laggards = consumers
            .filter(lags)
            .map(|consumer| (consumer.id, consumer.destinations.len()));
        for (laggard, topics) in laggards.collect::<Vec<_>>() {
            self.make_room_for_cursors(topics, 0, need)?;
            self.fall_behind(laggard, now);
        }
        Ok(())
    }

    /// Hands the message to the topic's plain subscribers that are keeping up.
    pub(in crate::broker) fn hand_out(
        &mut self,
        id: DestinationId,
        message: &Message<'_>,
        stored_at: Option<Revision>,
    ) {
        let (consumers, mut shared) = (&mut self.consumers, None);
        let topic = self.destinations.get(id);
        let address = topic.map(|topic| topic.address.borrowed());
        for consumer in topic.into_iter().flat_map(|topic| &topic.plain) {
            let Some(consumer) = consumers.by_id.get_mut(consumer) else {
                continue;
            };
            if consumer.subscription.is_some()
                || consumer
                    .filter
                    .as_ref()
                    .is_some_and(|filter| !filter.admits(message, address))
            {
                continue;
            }
            let loose: &Rc<Loose> = shared.get_or_insert_with(|| {
                let mut encoded = Vec::with_capacity(message.encoded_len_bound());
                message.encode(&mut encoded);
                let total_bytes = consumers.plain.loose_bytes.clone();
                let loose = Loose {
                    destination: id,
                    encoded,
                    stored_at,
                    total_bytes,
                };
                loose
                    .total_bytes
                    .set(loose.total_bytes.get() + loose.size());
                Rc::new(loose)
            });
            if consumer.loose.is_empty() {
                consumers.ready.insert((consumer.last_serving, consumer.id));
            }
            consumer.loose_bytes += loose.size();
            consumer.loose.push_back(loose.clone());
            consumers.deliveries_due += 1;
        }
    }

    /// From now on the consumer reads its topics from the log, after what it has on the heap.
    pub(super) fn fall_behind(&mut self, id: ConsumerId, now: Now) {
        let Some(mut consumer) = self.consumers.by_id.remove(&id) else {
            return;
        };
        let is_topic = |id: &DestinationId| {
            self.destinations
                .get(*id)
                .is_some_and(|found| found.queue.is_none())
        };
        let topics: Vec<_> = consumer
            .destinations
            .iter()
            .copied()
            .filter(is_topic)
            .collect();
        let subscription = self
            .store
            .create_subscription(&Subscription::Transient, &topics);
        consumer.subscription = Some(subscription);
        self.add_filter(subscription, consumer.filter.clone());
        self.consumers.join(subscription, &consumer);
        if consumer.spec.max_pending.is_some() {
            for id in topics {
                if let Some(topic) = self.destinations.get_mut(id) {
                    topic.self_limited.insert(subscription);
                }
                self.reconsider_limits(id);
            }
        }
        self.consumers.by_id.insert(id, consumer);
        self.consumers.plain.behind.insert(id);
        self.chores
            .by(Chore::CatchUp, now.mono.after(CATCH_UP_INTERVAL));
    }

    /// Takes the transient subscription from the subscribers that are owed nothing through it.
    pub(in crate::broker) fn catch_up(&mut self, budget: &mut Budget, now: Now) {
        let mut from = self
            .consumers
            .plain
            .resume_at
            .take()
            .unwrap_or(ConsumerId(0));
        while let Some(id) = self.consumers.plain.behind.range(from..).next().copied() {
            if budget.is_spent() {
                self.consumers.plain.resume_at = Some(id);
                return self.chores.soon(Chore::CatchUp);
            }
            budget.spend(4);
            from = ConsumerId(id.0 + 1);
            let Some(consumer) = self.consumers.by_id.get_mut(&id) else {
                continue;
            };
            let state = self.store.state();
            let is_idle = |subscription: &mut _| {
                state.pending(*subscription).messages == 0
                    && !self.chores.is_rewinding(*subscription)
            };
            if let Some(subscription) = consumer.subscription.take_if(is_idle) {
                let told = state
                    .subscriptions
                    .get(&subscription)
                    .map_or(0, |row| row.notes.missed_told);
                consumer.loose_missed += state.outcomes(subscription).missed().saturating_sub(told);
                consumer
                    .reader
                    .forget(|cursor| cursor.subscription == subscription);
                self.consumers.plain.behind.remove(&id);
                self.remove_subscription(subscription);
            }
        }
        if !self.consumers.plain.behind.is_empty() {
            self.chores
                .by(Chore::CatchUp, now.mono.after(CATCH_UP_INTERVAL));
        }
    }
}
