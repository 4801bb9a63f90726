//! Gives dead letters back to the durable or the queue that failed them, and to no other.

use serde::Serialize;

use super::standing::Standing;
use super::{Browse, Denial, Job, Operator, Scope, Shown, Slice, Source, Step};
use crate::broker::dead_letters::{
    CAUSE_PROPERTY, CLIENT_ID_PROPERTY, EXPIRATION_PROPERTY, QUEUE, SUBSCRIPTION_PROPERTY,
    UNRESTRICTED_PROPERTY,
};
use crate::broker::destinations::DEFINITION_BOUND;
use crate::broker::limits::disk_full;
use crate::broker::{Broker, RefusalKind};
use crate::message::{Address, Message, Properties, Value};
use crate::store::catalog::{Destination, Subscription};
use crate::store::{Cause, Change, CursorId, DestinationId, Need, SubscriptionId};
use crate::time::Now;

const LETTER_PROPERTIES: [&str; 5] = [
    CAUSE_PROPERTY,
    EXPIRATION_PROPERTY,
    CLIENT_ID_PROPERTY,
    SUBSCRIPTION_PROPERTY,
    UNRESTRICTED_PROPERTY,
];
/// What moving a letter takes from a budget, beyond its bytes.
const LETTER_COST: usize = 16;

#[derive(Default, Serialize)]
pub struct Replayed {
    pub replayed: u64,
    pub skipped: u64,
    /// Why the first was skipped.
    pub reason: Option<String>,
}

pub struct Replay {
    operator: Operator,
    browse: Browse,
    /// A letter that was asked for by name is missed if it is not there.
    is_by_name: bool,
    outcome: Replayed,
}

enum Recipient {
    Durable(SubscriptionId),
    Queue(DestinationId),
}

impl Replay {
    /// `None` if there has never been a dead letter.
    pub fn new(
        broker: &Broker,
        operator: &Operator,
        scope: Scope,
        selector: Option<&str>,
    ) -> Result<Option<Self>, Denial> {
        let address = Address::queue(QUEUE);
        operator.require(address)?;
        let Some(queue) = broker.destinations.find(address) else {
            return Ok(None);
        };
        Ok(Some(Self {
            operator: operator.clone(),
            is_by_name: matches!(scope, Scope::Chosen(_)),
            browse: Browse::new(broker, Source::Destination(queue), selector, scope)?,
            outcome: Replayed::default(),
        }))
    }

    fn skip(&mut self, reason: String) {
        self.outcome.skipped += 1;
        self.outcome.reason.get_or_insert(reason);
    }
}

impl Job for Replay {
    type Output = Replayed;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Replayed> {
        loop {
            let letter = match self.browse.step(slice) {
                Step::Message(letter) => letter,
                Step::Absent(letter) => {
                    if self.is_by_name {
                        self.skip(format!("{QUEUE} holds no letter {letter}"));
                    }
                    continue;
                }
                Step::Paused => return None,
                Step::End => return Some(std::mem::take(&mut self.outcome)),
            };
            slice.budget.spend(LETTER_COST);
            slice.budget.spend_on_bytes(2 * letter.size() as usize);
            match slice.broker.replay(&self.operator, &letter, slice.now) {
                Ok(()) => self.outcome.replayed += 1,
                Err(Denial::Missing(reason) | Denial::Conflict(reason)) => self.skip(reason),
                Err(Denial::Refused(refusal)) => self.skip(refusal.reason),
            }
        }
    }
}

impl Broker {
    /// The copy has no expiry, and leaves the dead letter queue in the same group as it arrives.
    fn replay(&mut self, operator: &Operator, shown: &Shown, now: Now) -> Result<(), Denial> {
        let lane = shown.stored.lane;
        let queue = self
            .destinations
            .get(lane.destination())
            .and_then(|queue| queue.queue);
        let Some(subscription) = queue.filter(|_| shown.standing == Standing::Pending) else {
            return Err(Denial::Conflict(format!(
                "a consumer of {QUEUE} holds the letter"
            )));
        };
        let encoded = self.copy_of(&shown.stored).unwrap_or_default();
        let letter = Message::decode(&encoded).unwrap_or_default();
        let recipient = self.recipient(operator, &letter)?;
        let properties = letter
            .properties
            .changed(&LETTER_PROPERTIES.map(|name| (name, None)));
        let (own_name, id) = (self.publishing.own_name.clone(), letter.id.to_string());
        let message = Message {
            id: self.id_for_copy(&own_name, &id),
            expires: None,
            original_destination: None,
            properties: Properties(&properties),
            ..letter
        };
        if let Recipient::Queue(queue) = recipient {
            self.check_limits(queue, &message, Default::default())?;
        }
        if !self.store.make_room(
            letter.encoded_len_bound() + DEFINITION_BOUND,
            Need::MovingData,
        ) {
            return Err(disk_full().into());
        }
        self.store.begin_group();
        match recipient {
            Recipient::Queue(queue) => self.put(queue, &message, now),
            Recipient::Durable(durable) => {
                self.put_privately(
                    durable,
                    &Message {
                        bound_for: letter.original_destination,
                        ..message
                    },
                    now,
                );
            }
        }
        let settled = Change::Settled(Cause::Consumed);
        self.store.move_cursor(
            CursorId { lane, subscription },
            settled,
            shown.stored.entry.extent(),
        );
        self.store.end_group();
        Ok(())
    }

    fn recipient(&self, operator: &Operator, letter: &Message<'_>) -> Result<Recipient, Denial> {
        let text = |name| match letter.properties.get(name) {
            Some(Value::Text(text)) => Some(text),
            _ => None,
        };
        match (
            letter.original_destination,
            text(CLIENT_ID_PROPERTY).zip(text(SUBSCRIPTION_PROPERTY)),
        ) {
            (Some(topic), Some(name)) => {
                let unrestricted = letter.properties.get(UNRESTRICTED_PROPERTY).is_some();
                let id = self.administered_durable(operator, name, Some(unrestricted))?;
                let reads = self
                    .durable(id)
                    .is_some_and(|durable| Address::topic(durable.topic.as_str()).covers(topic));
                let changed = || {
                    Denial::Conflict(format!("the letter's subscription no longer reads {topic}"))
                };
                reads.then_some(Recipient::Durable(id)).ok_or_else(changed)
            }
            (Some(queue), None) if !queue.kind.is_topic() && queue != Address::queue(QUEUE) => self
                .administered_destination(operator, queue)
                .map(Recipient::Queue),
            _ => Err(RefusalKind::Invalid
                .because("no durable subscription or queue failed the letter")
                .into()),
        }
    }

    /// Appends to a lane that this durable alone reads.
    fn put_privately(&mut self, subscription: SubscriptionId, message: &Message<'_>, now: Now) {
        let is_private = |id: &DestinationId| self.destinations.get(*id).is_none();
        let existing = self
            .store
            .state()
            .destinations_of(subscription)
            .find(is_private);
        let home = existing.unwrap_or_else(|| {
            let home = self.store.create_destination(&Destination::Private, &[]);
            if let Some(durable) = self.durable(subscription).cloned() {
                self.store.define_subscription(
                    subscription,
                    &Subscription::Durable(Box::new(durable)),
                    &[home],
                );
            }
            home
        });
        let lane = home.main_lane();
        let seq = self.store.append(lane, message, None, now.wall);
        self.consumers.rewind(CursorId { lane, subscription }, seq);
    }
}
