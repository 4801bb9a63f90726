//! Dead letter queues. Each subscription that fails a message leaves a dead letter of its own.

use super::{copy_of, enqueue};
use crate::broker::consume::{self, Item, Unacked, extents_of};
use crate::broker::core::Core;
use crate::broker::destinations::{self, Destination};
use crate::broker::limits::MAX_NAME_BYTES;
use crate::broker::{Refusal, subscriptions};
use crate::message::{Address, Message, Properties, Value};
use crate::store::catalog::Durable;
use crate::store::{Cause, CursorId, DestinationId, Located, Need, Room, Store, SubscriptionId};

/// This takes the dead letters of every destination that names no other.
pub const QUEUE: &str = "ActiveMQ.DLQ";
pub const CAUSE_PROPERTY: &str = "dlqDeliveryFailureCause";
pub const EXPIRATION_PROPERTY: &str = "originalExpiration";
/// These three name the durable subscription that failed the message, if one did.
pub const CLIENT_ID_PROPERTY: &str = "RestanteClientId";
pub const SUBSCRIPTION_PROPERTY: &str = "RestanteSubscription";
pub const UNRESTRICTED_PROPERTY: &str = "RestanteUnrestricted";

const MAX_CAUSE_CHARS: usize = 2048;

/// Where a message failed, and why.
#[derive(Clone, Copy)]
pub(in crate::broker) struct Failure<'a> {
    /// `None` for a message from another broker that never got into a destination.
    pub destination: Option<DestinationId>,
    pub subscription: Option<SubscriptionId>,
    pub cause: &'a str,
}

impl<'a> Failure<'a> {
    fn at(cursor: CursorId, cause: &'a str) -> Self {
        Self {
            destination: Some(cursor.lane.destination()),
            subscription: Some(cursor.subscription),
            cause,
        }
    }

    /// A set-aside backlog stands for the durable that it was taken from.
    fn durable(self, store: &Store) -> Option<&Durable> {
        let id = self.subscription?;
        let backlog = subscriptions::set_aside::get(store, id);
        subscriptions::durable(store, id).or(backlog.map(|it| &it.durable))
    }
}

pub(in crate::broker) fn is_dead_letter_queue(destination: &Destination) -> bool {
    destination.policy().holds_dead_letters || destination.address() == Address::queue(QUEUE)
}

/// Dead-letters a delivery, and settles it as `outcome`.
pub(in crate::broker) fn dead_letter_delivered(
    core: &mut Core,
    delivery: &Unacked,
    cause: &str,
    outcome: Cause,
) -> Result<(), Refusal> {
    let settle = |core: &mut Core| consume::settle(core, std::slice::from_ref(delivery), outcome);
    match &delivery.item {
        Item::Browsed => Ok(()),
        Item::InMemory(shared) => {
            let failure = Failure {
                destination: Some(shared.destination),
                subscription: None,
                cause,
            };
            dead_letter(core, &shared.message(), failure, settle)
        }
        Item::Stored { cursor, seq, .. } => {
            let located = core.store.locate(cursor.lane, *seq);
            let Some(encoded) = located.and_then(|located| copy_of(&mut core.store, &located))
            else {
                // It left its lane while the consumer had it. Coming back, it is counted for that
                // cause.
                consume::return_extents(core, extents_of([delivery]), true);
                settle(core);
                return Ok(());
            };
            let message = Message::decode(&encoded).expect("the store has checked it");
            dead_letter(core, &message, Failure::at(*cursor, cause), settle)
        }
    }
}

/// Dead-letters a waiting message for one subscription, and settles it there as `outcome`.
pub(in crate::broker) fn dead_letter_waiting(
    core: &mut Core,
    cursor: CursorId,
    located: &Located,
    cause: &str,
    outcome: Cause,
) -> Result<(), Refusal> {
    let Some(encoded) = copy_of(&mut core.store, located) else {
        return Ok(());
    };
    let message = Message::decode(&encoded).expect("the store has checked it");
    dead_letter(core, &message, Failure::at(cursor, cause), |core| {
        core.store.settle(cursor, located, outcome)
    })
}

/// Stores the dead letter and calls `settle`, in one atomic group.
pub(in crate::broker) fn dead_letter(
    core: &mut Core,
    message: &Message<'_>,
    failure: Failure<'_>,
    settle: impl FnOnce(&mut Core),
) -> Result<(), Refusal> {
    let properties = properties_of(core, message, failure);
    let home = failure
        .destination
        .and_then(|id| core.destinations.home(id))
        .map(|home| home.address().owned());
    let (fresh, id) = (core.message_ids.fresh(), message.id.to_string());
    let dead_letter = Message {
        id: fresh.reading_as(&id),
        expires: None,
        original_destination: home.as_ref().map(Address::borrowed).or(message.bound_for),
        bound_for: None,
        properties: Properties(&properties),
        ..*message
    };
    let name = queue_for(core, failure);
    let address = Address::queue(name.as_str());
    let is_ready = core
        .destinations
        .find(address)
        .is_some_and(|id| is_dead_letter_queue(&core.destinations[id]));
    let for_queue = if is_ready {
        Room::RECORD
    } else {
        Room::for_destination(0) * 2
    };
    core.atomically(
        Room::for_message(&dead_letter) + for_queue,
        Need::MovingData,
        |core| {
            let queue =
                destinations::resolve_regardless(core, address).expect("it is not temporary");
            if !is_dead_letter_queue(&core.destinations[queue]) {
                destinations::add_property(core, queue, "holds_dead_letters", "true");
            }
            enqueue(core, queue, &dead_letter);
            settle(core);
        },
    )
}

fn queue_for(core: &Core, failure: Failure<'_>) -> String {
    let home = failure
        .destination
        .and_then(|id| core.destinations.home(id))
        .filter(|home| !home.address().kind.is_temporary());
    let Some((home, template)) =
        home.and_then(|home| Some((home, home.policy().dead_letter_queue.as_ref()?)))
    else {
        return QUEUE.into();
    };
    let durable = failure.durable(&core.store).map(|it| &it.identity);
    let fill = |text: Option<&str>| {
        text.unwrap_or("none").replace(
            |character: char| character.is_whitespace() || ",?*>:{".contains(character),
            "_",
        )
    };
    let name = template
        .replace("{destination}", &fill(Some(home.address().name)))
        .replace(
            "{client_id}",
            &fill(durable.and_then(|it| it.client_id.as_deref())),
        )
        .replace("{subscription}", &fill(durable.map(|it| it.name.as_str())));
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

fn properties_of(core: &Core, message: &Message<'_>, failure: Failure<'_>) -> Vec<u8> {
    let cause: String = failure.cause.chars().take(MAX_CAUSE_CHARS).collect();
    let durable = failure.durable(&core.store).map(|it| &it.identity);
    let expiration = message.expires.map_or(0, |expires| expires.0.cast_signed());
    message.properties.changed(&[
        (CAUSE_PROPERTY, Some(Value::Text(&cause))),
        (EXPIRATION_PROPERTY, Some(Value::Long(expiration))),
        (
            CLIENT_ID_PROPERTY,
            durable
                .and_then(|it| it.client_id.as_deref())
                .map(Value::Text),
        ),
        (
            SUBSCRIPTION_PROPERTY,
            durable.map(|it| Value::Text(&it.name)),
        ),
        (
            UNRESTRICTED_PROPERTY,
            durable
                .filter(|it| it.unrestricted)
                .map(|_| Value::Bool(true)),
        ),
    ])
}
