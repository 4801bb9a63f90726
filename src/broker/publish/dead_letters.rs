//! The dead letter queue. Each subscription that fails a message leaves a letter of its own.

use std::borrow::Cow;

use crate::broker::consume::{Held, Item, extents_of};
use crate::broker::limits::disk_full;
use crate::broker::{Broker, Refusal};
use crate::message::{Address, Message, MessageId, Properties, Value};
use crate::store::{Cause, Change, CursorId, DestinationId, Need, Stored, SubscriptionId};
use crate::time::Now;

pub const QUEUE: &str = "ActiveMQ.DLQ";
pub const CAUSE_PROPERTY: &str = "dlqDeliveryFailureCause";
pub const EXPIRATION_PROPERTY: &str = "originalExpiration";
/// These three name the durable subscription that failed the message, if one did.
pub const CLIENT_ID_PROPERTY: &str = "RestanteClientId";
pub const SUBSCRIPTION_PROPERTY: &str = "RestanteSubscription";
pub const UNRESTRICTED_PROPERTY: &str = "RestanteUnrestricted";

const MAX_CAUSE_CHARS: usize = 2048;
/// More than the queue's own definition and the end of a group take.
const OVERHEAD: usize = 1024;

/// Where a message failed, and why.
#[derive(Clone, Copy)]
pub(in crate::broker) struct Failure<'a> {
    pub destination: DestinationId,
    pub subscription: Option<SubscriptionId>,
    pub cause: &'a str,
}

impl Broker {
    pub(in crate::broker) fn poison(
        &mut self,
        held: &Held,
        cause: &str,
        now: Now,
    ) -> Result<(), Refusal> {
        self.bury_held(held, cause, Cause::DeadLettered, now)
    }

    /// Whether a message that came back `deliveries` times is not to be delivered again.
    pub(in crate::broker) fn exceeds_delivery_limit(
        &mut self,
        cursor: CursorId,
        stored: &Stored,
        deliveries: u32,
        now: Now,
    ) -> bool {
        let home = cursor.lane.destination();
        let limit = self
            .destinations
            .get(home)
            .and_then(|destination| destination.policy.max_deliveries);
        limit.is_some_and(|limit| deliveries >= limit) && !self.is_dead_letter_queue(home) && {
            let cause = format!("delivered {deliveries} times without being acknowledged");
            self.bury_stored(cursor, stored, &cause, Cause::DeadLettered, now)
                .is_ok()
        }
    }

    /// Dead-letters a delivery, and settles it as `outcome`.
    pub(in crate::broker) fn bury_held(
        &mut self,
        held: &Held,
        cause: &str,
        outcome: Cause,
        now: Now,
    ) -> Result<(), Refusal> {
        let (failure, encoded) = match &held.item {
            Item::Browsed => return Ok(()),
            Item::Loose(loose) => (
                Failure {
                    destination: loose.destination,
                    subscription: None,
                    cause,
                },
                Some(Cow::Borrowed(loose.encoded())),
            ),
            Item::Stored { cursor, seq, .. } => {
                let stored = self.store.locate(cursor.lane, *seq);
                (
                    failure_of(*cursor, cause),
                    stored
                        .and_then(|stored| self.copy_of(&stored))
                        .map(Cow::Owned),
                )
            }
        };
        let settle =
            |broker: &mut Self, outcome| broker.settle(std::slice::from_ref(held), outcome);
        match encoded {
            Some(encoded) => self.bury(&encoded, failure, now, |broker, is_kept| {
                settle(broker, if is_kept { outcome } else { Cause::Dropped })
            }),
            // It left its lane while the consumer had it. Coming back, it is counted for that cause.
            None => {
                self.return_extents(extents_of([held]), true);
                settle(self, outcome);
                Ok(())
            }
        }
    }

    /// Dead-letters a waiting message for one subscription, and settles it there as `outcome`.
    pub(in crate::broker) fn bury_stored(
        &mut self,
        cursor: CursorId,
        stored: &Stored,
        cause: &str,
        outcome: Cause,
        now: Now,
    ) -> Result<(), Refusal> {
        let Some(encoded) = self.copy_of(stored) else {
            return Ok(());
        };
        self.bury(&encoded, failure_of(cursor, cause), now, |broker, _| {
            broker
                .store
                .move_cursor(cursor, Change::Settled(outcome), stored.entry.extent());
        })
    }

    /// The message's encoding, on the heap, so that the store can be changed while it is in hand.
    pub(in crate::broker) fn copy_of(&mut self, stored: &Stored) -> Option<Vec<u8>> {
        self.store
            .load(stored)
            .then(|| self.store.encoded_message(stored))?
            .map(<[u8]>::to_vec)
    }

    pub(in crate::broker) fn is_dead_letter_queue(&self, id: DestinationId) -> bool {
        self.destinations.find(Address::queue(QUEUE)) == Some(id)
    }

    /// Writes the letter and calls `settle` in one group, telling it whether a letter was kept.
    /// None is for a message that fails in the dead letter queue itself: it would circle for ever.
    pub(in crate::broker) fn bury(
        &mut self,
        encoded: &[u8],
        failure: Failure<'_>,
        now: Now,
        settle: impl FnOnce(&mut Self, bool),
    ) -> Result<(), Refusal> {
        let message = Message::decode(encoded).unwrap_or_default();
        let id = message.id.to_string();
        if self.is_dead_letter_queue(failure.destination) {
            let warning =
                format_args!("discarded dead letter {id:?}, which failed in {QUEUE} as well");
            self.publishing.discards.log("dead letters", warning, now);
            settle(self, false);
            return Ok(());
        }
        let properties = self.letter_properties(&message, failure);
        let home = self
            .destinations
            .get(failure.destination)
            .map(|home| home.address.clone());
        let own_name = self.publishing.own_name.clone();
        let letter = Message {
            id: self.id_for_copy(&own_name, &id),
            expires: None,
            original_destination: home.as_ref().map(Address::borrowed).or(message.bound_for),
            bound_for: None,
            properties: Properties(&properties),
            ..message
        };
        if !self
            .store
            .make_room(letter.encoded_len_bound() + OVERHEAD, Need::MovingData)
        {
            return Err(disk_full());
        }
        let address = Address::queue(QUEUE);
        let queue = self
            .destinations
            .find(address)
            .unwrap_or_else(|| self.add_destination(address, None));
        self.store.begin_group();
        self.put(queue, &letter, now);
        settle(self, true);
        self.store.end_group();
        Ok(())
    }

    /// An id that reads as `original`, yet differs in the fields by which a failover client spots
    /// duplicates. That client would otherwise hide a second letter for the same message.
    pub(in crate::broker) fn id_for_copy<'a>(
        &mut self,
        own_name: &'a str,
        original: &'a str,
    ) -> MessageId<'a> {
        self.publishing.own_sequence += 1;
        let sequence = self.publishing.own_sequence;
        MessageId {
            connection: own_name,
            session: 1,
            producer: 1,
            sequence,
            foreign: Some(original),
        }
    }

    fn letter_properties(&self, message: &Message<'_>, failure: Failure<'_>) -> Vec<u8> {
        let cause: String = failure.cause.chars().take(MAX_CAUSE_CHARS).collect();
        let durable = failure
            .subscription
            .and_then(|id| self.durable(id))
            .map(|durable| &durable.identity);
        let expiration = message.expires.map_or(0, |expires| expires.0.cast_signed());
        message.properties.changed(&[
            (CAUSE_PROPERTY, Some(Value::Text(&cause))),
            (EXPIRATION_PROPERTY, Some(Value::Long(expiration))),
            (
                CLIENT_ID_PROPERTY,
                durable.map(|durable| Value::Text(&durable.client_id)),
            ),
            (
                SUBSCRIPTION_PROPERTY,
                durable.map(|durable| Value::Text(&durable.name)),
            ),
            (
                UNRESTRICTED_PROPERTY,
                durable
                    .filter(|durable| durable.unrestricted)
                    .map(|_| Value::Bool(true)),
            ),
        ])
    }
}

fn failure_of(cursor: CursorId, cause: &str) -> Failure<'_> {
    Failure {
        destination: cursor.lane.destination(),
        subscription: Some(cursor.subscription),
        cause,
    }
}
