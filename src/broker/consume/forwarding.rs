//! The consumers through which links read.

use super::Consumer;
use crate::broker::{Broker, ConnectionId, ConsumerId, ConsumerSpec};
use crate::message::Address;
use crate::store::{DestinationId, SubscriptionId};
use crate::time::Now;

impl Broker {
    pub(in crate::broker) fn read_forwarder(
        &mut self,
        connection: ConnectionId,
        forwarder: SubscriptionId,
        name: String,
        prefetch: u32,
        now: Now,
    ) -> ConsumerId {
        // Its subscription says what it reads, so its address names nothing.
        let spec = ConsumerSpec {
            durable_name: Some(name),
            ..ConsumerSpec::new(Address::topic(String::new()), prefetch)
        };
        let id = ConsumerId(self.consumers.last_id + 1);
        let mut consumer = Consumer::new(id, connection, Default::default(), spec);
        consumer.subscription = Some(forwarder);
        consumer.forwards = true;
        consumer.reader.ignores_priority = true;
        let topics: Vec<_> = self.store.state().destinations_of(forwarder).collect();
        self.add_consumer(Box::new(consumer), &topics, now)
    }

    pub(in crate::broker) fn mark_forwarding(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.by_id.get_mut(&id) {
            consumer.forwards = true;
        }
    }

    /// The forwarder has a topic that it did not have when its consumer opened.
    pub(in crate::broker) fn attach_reader(&mut self, id: ConsumerId, topic: DestinationId) {
        if let Some(mut consumer) = self.consumers.by_id.remove(&id) {
            self.attach(&mut consumer, topic);
            self.consumers.by_id.insert(id, consumer);
        }
    }
}
