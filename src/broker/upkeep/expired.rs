//! What becomes of a message that has expired, wherever it is found.

use crate::broker::Refusal;
use crate::broker::consume::{self, InMemoryMessage, Item, Unacked};
use crate::broker::core::Core;
use crate::broker::dead_letters::{self, Failure};
use crate::broker::destinations::Destination;
use crate::budget::{Budget, Progress};
use crate::config::OnExpiry;
use crate::message::Message;
use crate::store::{Cause, CursorId, DestinationId, Located, SubscriptionId};
use std::time::Duration;

const CAUSE: &str = "the message expired";
/// Two clocks may differ by this much without either being wrong.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

/// How far the visit to each subscription of an expired message has got.
#[derive(Default)]
pub struct ExpiryProgress {
    next: SubscriptionId,
    /// A dead letter may still be owed, so the message cannot be removed yet.
    pub stays: bool,
}

/// Does what the destination's policy asks for, before the message is removed for all.
pub fn apply_expiry_policy(
    core: &mut Core,
    message: &Located,
    progress: &mut ExpiryProgress,
    budget: &mut Budget,
) -> Progress {
    let (lane, seq) = (message.lane(), message.seq());
    let policy = on_expiry(core, lane.destination());
    if policy == OnExpiry::Discard {
        return Progress::Done;
    }
    loop {
        if budget.is_spent() {
            return Progress::More;
        }
        budget.spend(1);
        let Some(cursor) = core.store.cursors_in(lane, progress.next).next() else {
            break;
        };
        let id = cursor.id;
        progress.next = id.subscription.next();
        if !cursor.is_subscriber() || !cursor.is_owed(seq) {
            continue;
        }
        if policy == OnExpiry::Log {
            log_stored(core, message);
            break;
        }
        if cursor.is_in_flight(seq) {
            // Whoever holds it may yet give it back.
            progress.stays = true;
            continue;
        }
        budget.spend_on_bytes(4 * message.size() as usize);
        if dead_letters::dead_letter_waiting(core, id, message, CAUSE, Cause::Expired).is_err() {
            progress.stays = true;
            break;
        }
    }
    Progress::Done
}

/// For a message that dispatch finds expired.
pub fn expire_for(core: &mut Core, cursor: CursorId, message: &Located) {
    core.consumers.notice_loss(cursor.subscription);
    match on_expiry(core, cursor.lane.destination()) {
        OnExpiry::Discard => {}
        OnExpiry::Log => log_stored(core, message),
        OnExpiry::DeadLetter => {
            let _left_to_the_next_pass =
                dead_letters::dead_letter_waiting(core, cursor, message, CAUSE, Cause::Expired);
            return;
        }
    }
    core.store.settle(cursor, message, Cause::Expired);
}

/// For a delivery that its client found expired. A client whose clock runs ahead proves nothing, so
/// a message that has not expired here becomes a dead letter.
pub fn expire_delivered(core: &mut Core, delivery: &Unacked) -> Result<(), Refusal> {
    let (destination, located) = match &delivery.item {
        Item::Stored { cursor, seq, .. } => {
            core.consumers.notice_loss(cursor.subscription);
            (
                cursor.lane.destination(),
                core.store.locate(cursor.lane, *seq),
            )
        }
        Item::InMemory(message) => (message.destination, None),
        Item::Browsed => return Ok(()),
    };
    let is_dead_letter = core
        .destinations
        .get(destination)
        .is_some_and(dead_letters::is_dead_letter_queue);
    if located.is_some_and(|it| it.due() > core.now.wall.after(CLOCK_TOLERANCE)) && !is_dead_letter
    {
        let cause = "the consumer found it expired, but by the broker's clock it is not";
        return dead_letters::dead_letter_delivered(core, delivery, cause, Cause::DeadLettered);
    }
    match (on_expiry(core, destination), &delivery.item, located) {
        (OnExpiry::DeadLetter, ..) => {
            return dead_letters::dead_letter_delivered(core, delivery, CAUSE, Cause::Expired);
        }
        (OnExpiry::Log, _, Some(located)) => log_stored(core, &located),
        (OnExpiry::Log, Item::InMemory(shared), _) => {
            log_expiry(core.destinations.get(destination), &shared.message())
        }
        _ => {}
    }
    consume::settle(core, std::slice::from_ref(delivery), Cause::Expired);
    Ok(())
}

/// For a message that expired on the heap, waiting for a non-durable subscriber.
pub fn expire_in_memory(core: &mut Core, shared: &InMemoryMessage) {
    let destination = shared.destination;
    core.unstored.count_outcome(destination, Cause::Expired);
    match on_expiry(core, destination) {
        OnExpiry::Discard => {}
        OnExpiry::Log => log_expiry(core.destinations.get(destination), &shared.message()),
        OnExpiry::DeadLetter => {
            let failure = Failure {
                destination: Some(destination),
                subscription: None,
                cause: CAUSE,
            };
            let _counted_either_way =
                dead_letters::dead_letter(core, &shared.message(), failure, |_| {});
        }
    }
}

fn on_expiry(core: &Core, id: DestinationId) -> OnExpiry {
    match core.destinations.home(id) {
        Some(home)
            if home.policy().on_expiry == OnExpiry::DeadLetter
                && dead_letters::is_dead_letter_queue(home) =>
        {
            OnExpiry::Discard
        }
        home => home.map(|home| home.policy().on_expiry).unwrap_or_default(),
    }
}

fn log_stored(core: &mut Core, located: &Located) {
    if let Some(loaded) = core.store.read(located) {
        log_expiry(
            core.destinations.home(located.lane().destination()),
            &loaded.message,
        );
    }
}

fn log_expiry(home: Option<&Destination>, message: &Message<'_>) {
    if let Some(home) = home {
        log::info!(
            "message {:?} expired in {:?}",
            message.id.to_string(),
            home.address().to_string()
        );
    }
}
