//! Deleting, moving and copying single messages, which covers replaying dead letters and restoring
//! set-aside backlogs. A message leaves one backlog in the same atomic group as it enters the
//! other.

use serde::Serialize;

use super::standing::Standing;
use super::{Access, Browse, Denial, DurableKey, Job, Operator, Scope, Shown, Slice, Source, Step};
use crate::broker::core::Core;
use crate::broker::dead_letters::{
    CAUSE_PROPERTY, CLIENT_ID_PROPERTY, EXPIRATION_PROPERTY, SUBSCRIPTION_PROPERTY,
    UNRESTRICTED_PROPERTY,
};
use crate::broker::destinations::{self, SideKind};
use crate::broker::limits::check_message;
use crate::broker::subscriptions::{self, set_aside};
use crate::broker::{Broker, Refusal, RefusalKind, dead_letters, publish, upkeep};
use crate::message::{Address, MAX_PRIORITY, Message, Properties, Timestamp, Value};
use crate::store::{Cause, DestinationId, Need, Room, SubscriptionId, Tally};

const DEAD_LETTER_PROPERTIES: [&str; 5] = [
    CAUSE_PROPERTY,
    EXPIRATION_PROPERTY,
    CLIENT_ID_PROPERTY,
    SUBSCRIPTION_PROPERTY,
    UNRESTRICTED_PROPERTY,
];
/// What transferring a message takes from a budget, beyond its bytes.
const MESSAGE_COST: usize = 16;
const MAX_REASONS: usize = 16;

#[derive(Clone, Copy)]
pub enum Recipient {
    Queue(DestinationId),
    /// No other subscriber of its topic gets the message.
    Durable(SubscriptionId),
}

#[derive(Clone, Copy)]
pub enum Action {
    Delete,
    Copy(Recipient),
    Move(Recipient),
    /// Moves a dead letter to the durable or the queue that failed it, without its expiry.
    Replay,
}

#[derive(Default, Serialize)]
pub struct Transferred {
    pub messages: u64,
    pub skipped: u64,
    /// Why messages were skipped, each reason with its count.
    pub reasons: Vec<Reason>,
}

#[derive(Serialize)]
pub struct Reason {
    pub reason: String,
    pub messages: u64,
}

impl Transferred {
    fn skip(&mut self, reason: String) {
        self.skipped += 1;
        if let Some(known) = self.reasons.iter_mut().find(|known| known.reason == reason) {
            known.messages += 1;
        } else if self.reasons.len() < MAX_REASONS {
            self.reasons.push(Reason {
                reason,
                messages: 1,
            });
        }
    }
}

pub struct Transfer {
    operator: Operator,
    source: Source,
    action: Action,
    browse: Browse,
    /// A message that was asked for by its ref counts as skipped if it is not there.
    is_by_ref: bool,
    is_dry_run: bool,
    outcome: Transferred,
}

impl Transfer {
    pub fn new(
        broker: &Broker,
        operator: &Operator,
        source: Source,
        scope: Scope,
        selector: Option<&str>,
        action: Action,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            operator: operator.clone(),
            source,
            action,
            is_by_ref: matches!(scope, Scope::Chosen(_)),
            browse: Browse::new(broker, source, selector, scope)?,
            is_dry_run: false,
            outcome: Transferred::default(),
        })
    }

    /// A dry run counts, and changes nothing.
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    fn transfer(&self, shown: &Shown, slice: &mut Slice<'_>) -> Result<(), Denial> {
        let leaves = self
            .source
            .only_cursor(shown.located.lane(), &slice.broker.core);
        let leaves = match (self.action, leaves, shown.standing) {
            (Action::Copy(_), ..) => None,
            (_, _, Standing::InFlight) => {
                return Err(Denial::Conflict(
                    "a consumer or a prepared transaction holds it".into(),
                ));
            }
            (_, None, _) => {
                return Err(Denial::Conflict(
                    "a topic's message is taken from each subscription by itself".into(),
                ));
            }
            (_, cursor, _) => cursor,
        };
        let mut message = Message {
            bound_for: None,
            ..shown.message()
        };
        let properties;
        let mut topic = Some(shown.destination.borrowed());
        let recipient = match self.action {
            Action::Delete => None,
            Action::Copy(recipient) | Action::Move(recipient) => Some(recipient),
            Action::Replay => {
                let recipient = self.failed_by(&message, slice)?;
                properties = message
                    .properties
                    .changed(&DEAD_LETTER_PROPERTIES.map(|name| (name, None)));
                topic = message.original_destination;
                message = Message {
                    expires: None,
                    original_destination: None,
                    properties: Properties(&properties),
                    ..message
                };
                Some(recipient)
            }
        };
        if self.is_dry_run {
            return Ok(());
        }
        let core = &mut slice.broker.core;
        let cause = if recipient.is_some() {
            Cause::Moved
        } else {
            Cause::Purged
        };
        let settle = |core: &mut Core| {
            if let Some(cursor) = leaves {
                core.store.settle(cursor, &shown.located, cause);
                core.consumers.notice_loss(cursor.subscription);
            }
        };
        match recipient {
            None => settle(core),
            Some(recipient) => {
                let need = if leaves.is_some() {
                    Need::MovingData
                } else {
                    Need::NewData
                };
                let due = shown.deliver_at();
                give(
                    core,
                    recipient,
                    Incoming {
                        message: &message,
                        topic,
                        due,
                    },
                    need,
                    settle,
                )?;
            }
        }
        Ok(())
    }

    fn failed_by(&self, letter: &Message<'_>, slice: &Slice<'_>) -> Result<Recipient, Denial> {
        let text = |name| match letter.properties.get(name) {
            Some(Value::Text(text)) => Some(text.to_owned()),
            _ => None,
        };
        match (letter.original_destination, text(SUBSCRIPTION_PROPERTY)) {
            (Some(topic), Some(name)) => {
                let unrestricted = Some(letter.properties.get(UNRESTRICTED_PROPERTY).is_some());
                let key = DurableKey {
                    client_id: text(CLIENT_ID_PROPERTY),
                    name,
                    unrestricted,
                };
                let id = slice.find_durable(&self.operator, Access::Admin, &key)?;
                let durable = subscriptions::durable(&slice.broker.core.store, id)
                    .expect("it was just found");
                match Address::topic(durable.topic.as_str()).covers(topic) {
                    true => Ok(Recipient::Durable(id)),
                    false => Err(Denial::Conflict(format!(
                        "the letter's subscription no longer reads {topic}"
                    ))),
                }
            }
            (Some(queue), None)
                if !queue.kind.is_topic() && queue != Address::queue(dead_letters::QUEUE) =>
            {
                slice
                    .find_destination(&self.operator, Access::Admin, queue)
                    .map(Recipient::Queue)
            }
            _ => Err(RefusalKind::Invalid
                .because("no durable subscription or queue failed the letter")
                .into()),
        }
    }
}

impl Job for Transfer {
    type Output = Transferred;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Transferred> {
        while !slice.broker.core.store.is_congested() {
            match self.browse.step(&mut slice.view()) {
                Step::Message(shown) => {
                    slice.budget.spend(MESSAGE_COST);
                    slice.budget.spend_on_bytes(2 * shown.size() as usize);
                    match self.transfer(&shown, slice) {
                        Ok(()) => self.outcome.messages += 1,
                        Err(denial) => self.outcome.skip(denial.reason()),
                    }
                }
                Step::Absent(message) if self.is_by_ref => self
                    .outcome
                    .skip(format!("the backlog holds no message {message}")),
                Step::Absent(_) => {}
                Step::Paused => break,
                Step::End => {
                    if let (Source::Subscription(id), false) = (self.source, self.is_dry_run) {
                        set_aside::remove_if_empty(&mut slice.broker.core, id, &mut slice.budget);
                    }
                    return Some(std::mem::take(&mut self.outcome));
                }
            }
        }
        None
    }
}

impl Slice<'_> {
    /// Adds a message from outside to one backlog. It keeps its id.
    pub fn import(
        &mut self,
        operator: &Operator,
        recipient: Recipient,
        incoming: Incoming<'_>,
    ) -> Result<(), Denial> {
        let core = &mut self.broker.core;
        check_message(incoming.message, &core.config.limits)?;
        let incoming = Incoming {
            message: &Message {
                priority: incoming.message.priority.min(MAX_PRIORITY),
                ..*incoming.message
            },
            topic: incoming
                .topic
                .filter(|topic| operator.may(Access::Admin, *topic)),
            ..incoming
        };
        give(core, recipient, incoming, Need::NewData, |_| {})
    }
}

/// A message on its way into a backlog.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub message: &'a Message<'a>,
    /// For a durable it counts as a message of this topic, or else of the first that the durable
    /// reads.
    pub topic: Option<Address<&'a str>>,
    /// It is delayed until then.
    pub due: Option<Timestamp>,
}

/// Stores a copy for the recipient and calls `settle`, in one atomic group.
fn give(
    core: &mut Core,
    recipient: Recipient,
    Incoming {
        message,
        topic,
        due,
    }: Incoming<'_>,
    need: Need,
    settle: impl FnOnce(&mut Core),
) -> Result<(), Denial> {
    let (fresh, id) = (core.message_ids.fresh(), message.id.to_string());
    let message = &Message {
        id: fresh.reading_as(&id),
        ..*message
    };
    let gone = || Denial::Missing("the recipient no longer exists".into());
    if need == Need::NewData {
        publish::check_store_limit_strictly(core, publish::weight(message))?;
    }
    match recipient {
        Recipient::Queue(queue) => {
            let backlog = core
                .destinations
                .get(queue)
                .and_then(|it| it.queue())
                .ok_or_else(gone)?;
            publish::check_limit_of(core, backlog, queue, message)?;
            publish::check_limits(core, queue, message, Tally::default())?;
            let definitions = due.map_or(Room::RECORD, |_| Room::for_destination(1));
            core.atomically(Room::for_message(message) + definitions, need, |core| {
                match due {
                    Some(due) => publish::schedule::keep_until(core, queue, message, due),
                    None => publish::enqueue(core, queue, message),
                }
                settle(core);
            })?;
        }
        Recipient::Durable(durable) => {
            subscriptions::durable(&core.store, durable).ok_or_else(gone)?;
            if due.is_some_and(|due| due > core.now.wall) {
                return Err(Denial::Conflict(
                    "a delayed message can go only to a queue".into(),
                ));
            }
            let own = || {
                core.store
                    .destinations_of(durable)
                    .find(|id| core.destinations.get(*id).is_some())
            };
            let named = topic
                .filter(|it| it.kind.is_topic())
                .and_then(|topic| core.destinations.find(topic));
            let topic = named.or_else(own).ok_or_else(|| {
                Denial::Conflict("no topic that the durable reads exists yet".into())
            })?;
            publish::check_limit_of(core, durable, topic, message)?;
            core.atomically(
                Room::for_message(message) + Room::for_destination(1),
                need,
                |core| {
                    let side = destinations::side_for(core, topic, SideKind::Private, durable);
                    let lane = if core.destinations[topic].policy().priorities {
                        side.lane(message.priority)
                    } else {
                        side.main_lane()
                    };
                    let (seq, _) = core
                        .store
                        .append(lane, message, message.expires, core.now.wall);
                    core.agenda.note_append(lane, seq);
                    settle(core);
                },
            )?;
            upkeep::reconsider_limits(core, topic);
        }
    }
    Ok(())
}
