//! Acks that name a delivery from before a reconnection.
//!
//! A failover client that loses its socket inside a transaction hides the broker's second delivery
//! of a message, rolls back, and gives the application its own first copy again. The ack then
//! carries the first delivery's tag, but has to settle the second.

use std::collections::HashMap;
use std::hash::BuildHasher;

use crate::broker::{ConsumerId, Delivery, Tag};
use crate::protocol::openwire::codec::MessageId;

/// Redeliveries come first on a new connection, so later ones need not be remembered.
const MAX_REPLAYS: usize = 65_536;

#[derive(Default)]
pub struct Replays {
    /// Tags only rise, so any below this one is from an earlier connection.
    first_tag: Option<Tag>,
    /// By a digest of consumer and message id.
    tags: HashMap<u64, Tag>,
}

impl Replays {
    pub fn note(&mut self, delivery: &Delivery<'_>) {
        self.first_tag.get_or_insert(delivery.tag);
        if delivery.redeliveries > 0 && self.tags.len() < MAX_REPLAYS {
            let id = delivery.message.id;
            let numbers = [id.session, id.producer, id.sequence];
            let digest = self.digest(delivery.consumer, id.connection, numbers);
            self.tags.entry(digest).or_insert(delivery.tag);
        }
    }

    /// The tag under which a message went out again, if `tag` is from an earlier connection.
    pub fn successor(&self, consumer: ConsumerId, id: &MessageId<'_>, tag: Tag) -> Option<Tag> {
        if tag >= self.first_tag? {
            return None;
        }
        let producer = id.producer.as_ref()?;
        let numbers = [producer.session, producer.value, id.producer_sequence];
        let digest = self.digest(consumer, &producer.connection, numbers);
        self.tags.get(&digest).copied()
    }

    fn digest(&self, consumer: ConsumerId, connection: &str, numbers: [i64; 3]) -> u64 {
        self.tags.hasher().hash_one((consumer, connection, numbers))
    }
}
