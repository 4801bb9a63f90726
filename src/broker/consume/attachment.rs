//! Which destinations a consumer reads, and the limits on such pairs.

use std::collections::BTreeSet;

use super::Consumer;
use crate::auth::Right;
use crate::broker::destinations::{DEFINITION_BOUND, is_wildcard, reads, virtual_topic_of};
use crate::broker::limits::{check_count, disk_full};
use crate::broker::{Broker, Refusal};
use crate::message::Address;
use crate::store::{CursorId, DestinationId, Need};

/// Beyond one for each consumer there may be. A wildcard consumer has one for all that it covers.
const ATTACHMENTS_PER_DESTINATION: usize = 40;
/// A wildcard subscription has one for each topic that it covers.
const MAX_CURSORS: usize = 4_000_000;
/// More than one takes in both copies of a definition.
const CURSOR_BOUND: usize = 32;

impl Broker {
    /// The destinations that an address names, created if need be, or matches.
    pub(in crate::broker) fn covered_destinations(
        &mut self,
        address: Address<&str>,
    ) -> Result<Vec<DestinationId>, Refusal> {
        let mut covered = BTreeSet::new();
        for name in address.parts().filter(|part| !is_wildcard(*part)) {
            covered.insert(self.resolve(name)?);
        }
        for pattern in address.parts().filter(|part| is_wildcard(*part)) {
            covered.extend(self.destinations.matching(pattern));
        }
        Ok(covered.into_iter().collect())
    }

    pub(super) fn check_room_to_attach(&self, address: Address<&str>) -> Result<(), Refusal> {
        let covered = address.parts().map(|part| match is_wildcard(part) {
            true => self.destinations.matching(part).len(),
            false => 1,
        });
        self.check_attachments(covered.sum())
    }

    pub(in crate::broker) fn check_attachments(&self, further: usize) -> Result<(), Refusal> {
        let limits = &self.config.limits;
        let most = limits
            .max_destinations
            .saturating_mul(ATTACHMENTS_PER_DESTINATION);
        check_count(
            (self.destinations.attachments() + further).saturating_sub(1),
            most.saturating_add(limits.max_consumers),
            "pairs of a consumer and a destination",
        )
    }

    /// For a definition with this much text, which gives this many cursors.
    pub(in crate::broker) fn make_room_for_cursors(
        &mut self,
        cursors: usize,
        text: usize,
        need: Need,
    ) -> Result<(), Refusal> {
        let total = self.store.state().cursors.len() + cursors;
        check_count(total, MAX_CURSORS, "pairs of a subscription and a topic")?;
        let bound = DEFINITION_BOUND + 2 * text + cursors * CURSOR_BOUND;
        self.store
            .make_room(bound, need)
            .then_some(())
            .ok_or_else(disk_full)
    }

    pub(in crate::broker) fn attach_covering_consumers(
        &mut self,
        destination: DestinationId,
        address: Address<&str>,
    ) {
        let consumers = self
            .consumers
            .open_ended
            .iter()
            .filter_map(|id| self.consumers.get(*id));
        let covering = consumers.filter(|consumer| {
            !address.kind.is_temporary() && reads(consumer.spec.address.borrowed(), address)
        });
        for id in covering.map(|consumer| consumer.id).collect::<Vec<_>>() {
            if let Some(mut consumer) = self.consumers.by_id.remove(&id) {
                self.attach(&mut consumer, destination);
                self.consumers.by_id.insert(id, consumer);
            }
        }
    }

    pub(in crate::broker) fn detach_consumers(&mut self, destination: DestinationId) {
        for id in self
            .destinations
            .get(destination)
            .into_iter()
            .flat_map(|found| &found.consumers)
        {
            if let Some(consumer) = self.consumers.by_id.get_mut(id) {
                consumer.destinations.remove(&destination);
                consumer
                    .reader
                    .forget(|cursor| cursor.lane.destination() == destination);
            }
        }
    }

    pub(super) fn attach(&mut self, consumer: &mut Consumer, id: DestinationId) {
        // A wildcard over queues must not be a way round the rights on a virtual topic.
        let source = self
            .destinations
            .get(id)
            .and_then(|queue| virtual_topic_of(queue.address.borrowed()));
        if source.is_some_and(|topic| !consumer.identity.may(Right::Subscribe, topic)) {
            return;
        }
        let Some(destination) = self.destinations.attach(id, consumer.id) else {
            return;
        };
        consumer.destinations.insert(id);
        if let Some(subscription) = destination.queue {
            for (lane, _) in self.store.state().lanes_of(id) {
                consumer.reader.stir(CursorId { lane, subscription });
            }
            if !consumer.spec.browser {
                self.consumers.join(subscription, consumer);
            }
        } else if !consumer.is_durable() {
            destination.plain.insert(consumer.id);
        }
    }
}
