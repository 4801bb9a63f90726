//! What has become of a message. A walk through the log finds its copies, settled ones too, and
//! the later records that say how each subscription came to settle them.

mod copies;
mod evidence;

use std::fmt::Write;

use serde::Serialize;

use self::copies::Copies;
use super::{Access, Job, Operator, Slice, SubscriptionLabel};
use crate::broker::{Broker, ConsumerId};
use crate::message::{Message, Timestamp};
use crate::store::format::record::Record;
use crate::store::{Cause, LogWalk};

#[derive(Serialize)]
pub struct Trace {
    id: String,
    state: &'static str,
    copies: Vec<CopyReport>,
    truncated: bool,
}

#[derive(Serialize)]
struct CopyReport {
    destination: String,
    /// The destination from which a route, a virtual topic or a failure has brought it here.
    original_destination: Option<String>,
    state: CopyState,
    stored_at: Timestamp,
    expires: Option<Timestamp>,
    deliver_at: Option<Timestamp>,
    live: bool,
    subscriptions: Vec<Fate>,
    truncated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum CopyState {
    Published,
    Delayed,
    /// It belongs to a transaction that is not resolved.
    Staged,
    RolledBack,
    /// It went with its destination.
    Deleted,
    /// It was never stored, and only non-durable subscribers hold it.
    InMemory,
}

#[derive(Serialize)]
struct Fate {
    #[serde(flatten)]
    label: SubscriptionLabel,
    state: State,
    cause: Option<Cause>,
    redeliveries: u32,
    /// The prepared transaction that has acknowledged the message.
    transaction: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Pending,
    InFlight,
    Settled,
    Expired,
    FilteredOut,
    NotSubscribed,
    SettledOrExpired,
    Unknown,
}

pub struct Tracing {
    operator: Operator,
    wanted: WantedId,
    /// The look at what non-durable subscribers hold goes on here. It comes before the walk.
    next_consumer: Option<ConsumerId>,
    in_memory: Vec<CopyReport>,
    walk: LogWalk,
    copies: Copies,
}

struct WantedId {
    text: String,
    /// It is kept for its capacity.
    candidate: String,
}

impl WantedId {
    fn matches(&mut self, message: &Message<'_>) -> bool {
        self.candidate.clear();
        let _infallible = write!(self.candidate, "{}", message.id);
        self.candidate.trim_start_matches("ID:") == self.text.trim_start_matches("ID:")
    }
}

impl Tracing {
    pub fn new(broker: &Broker, operator: &Operator, id: &str) -> Self {
        Self {
            operator: operator.clone(),
            wanted: WantedId {
                text: id.trim().into(),
                candidate: String::new(),
            },
            next_consumer: Some(ConsumerId(0)),
            in_memory: Vec::new(),
            walk: broker.core.store.start_walk(),
            copies: Copies::default(),
        }
    }

    fn search_consumer(&mut self, from: ConsumerId, slice: &mut Slice<'_>) {
        let core = &slice.broker.core;
        let consumer = core.consumers.id_from(from).map(|id| &core.consumers[id]);
        self.next_consumer = consumer.map(|it| ConsumerId(it.id().0 + 1));
        slice.budget.spend(1);
        let Some(consumer) = consumer else { return };
        for (held, is_in_flight) in consumer.in_memory() {
            slice.budget.spend(1);
            let topic = core
                .destinations
                .get(held.destination)
                .map(|topic| topic.address());
            let topic = topic.filter(|topic| self.operator.may(Access::Admin, *topic));
            let Some(topic) = topic.filter(|_| self.wanted.matches(&held.message())) else {
                continue;
            };
            let fate = Fate {
                label: SubscriptionLabel::of_subscriber(core, consumer.connection()),
                state: if is_in_flight {
                    State::InFlight
                } else {
                    State::Pending
                },
                cause: None,
                redeliveries: 0,
                transaction: None,
            };
            let destination = topic.to_string();
            match self
                .in_memory
                .iter_mut()
                .find(|copy| copy.destination == destination)
            {
                Some(copy) if copy.subscriptions.len() == copies::MAX_FATES => {
                    copy.truncated = true
                }
                Some(copy) => copy.subscriptions.push(fate),
                None => self.in_memory.push(CopyReport {
                    state: CopyState::InMemory,
                    live: true,
                    subscriptions: vec![fate],
                    ..CopyReport::new(destination, held.message().timestamp, &held.message())
                }),
            }
        }
    }

    fn conclude(&mut self, broker: &Broker) -> Trace {
        let truncated = self.copies.is_truncated;
        let mut copies = std::mem::take(&mut self.copies).conclude(broker, &self.operator);
        for held in std::mem::take(&mut self.in_memory) {
            match copies
                .iter_mut()
                .find(|it| it.destination == held.destination && it.state == CopyState::Published)
            {
                Some(stored) => stored.subscriptions.extend(held.subscriptions),
                None => copies.push(held),
            }
        }
        copies.sort_by_key(|copy| copy.stored_at);
        let state = if copies.is_empty() {
            "not_stored"
        } else {
            "found"
        };
        Trace {
            id: std::mem::take(&mut self.wanted.text),
            state,
            copies,
            truncated,
        }
    }
}

impl CopyReport {
    fn new(destination: String, stored_at: Timestamp, message: &Message<'_>) -> Self {
        Self {
            destination,
            original_destination: message.original_destination.map(|it| it.to_string()),
            state: CopyState::Published,
            stored_at,
            expires: message.expires,
            deliver_at: None,
            live: false,
            subscriptions: Vec::new(),
            truncated: false,
        }
    }
}

impl Job for Tracing {
    type Output = Trace;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Trace> {
        while !slice.budget.is_spent() {
            if let Some(from) = self.next_consumer {
                self.search_consumer(from, slice);
                continue;
            }
            let Some(place) = slice.broker.core.store.next_place(&mut self.walk) else {
                return Some(self.conclude(slice.broker));
            };
            let core = &slice.broker.core;
            let Some((record, rest)) = core.store.record_at(place, &mut self.walk) else {
                slice.budget.spend(8);
                self.copies.note_gap(place.segment);
                continue;
            };
            slice.budget.spend_on_bytes(2 * rest.len());
            if let Record::Message { .. } = record
                && let Ok(message) = Message::decode(rest)
                && self.wanted.matches(&message)
            {
                slice.budget.spend(256);
                self.copies
                    .add(core, &self.operator, place.segment, &record, &message);
            }
            self.copies.weigh(core, &record);
        }
        // It has seen all that was there when it began, and publishers may well outrun it.
        self.walk.has_passed_its_start().then(|| {
            self.copies.note_gap(self.walk.segment());
            self.conclude(slice.broker)
        })
    }
}
