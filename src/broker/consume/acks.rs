//! What becomes of a delivery: it is settled, or it goes back to its subscription.

use std::num::NonZeroU64;

use super::{Item, Unacked, extents_of, redelivery};
use crate::broker::core::Core;
use crate::broker::publish::dead_letters;
use crate::broker::upkeep::{self, expired};
use crate::broker::{AckKind, ConsumerId, ConsumerSpec, Refusal, Selection};
use crate::store::catalog::DurableKind;
use crate::store::{Cause, Change, CursorId, Extent, Store, SubscriptionId};

/// An ack outside any transaction. After a refusal, what it could not settle stays at the consumer.
pub fn acknowledge(
    core: &mut Core,
    id: ConsumerId,
    selection: Selection,
    kind: AckKind<'_>,
) -> Result<(), Refusal> {
    let kind = match kind {
        AckKind::Declined { .. } if has_its_subscription_alone(&core.consumers[id].spec) => {
            AckKind::Poison {
                cause: "its only subscriber has declined the message",
            }
        }
        kind => kind,
    };
    let mut released = std::mem::take(&mut core.consumers.released);
    core.consumers
        .change_unacked(id, |unacked, prefetch| match kind {
            AckKind::Received => unacked.mark_received(selection),
            AckKind::Retried => unacked.mark_retried(selection),
            AckKind::Consumed => unacked.release_consumed(selection, prefetch, &mut released),
            _ => unacked.release(selection, &mut released),
        });
    let outcome = conclude(core, id, &mut released, kind);
    released.clear();
    core.consumers.released = released;
    outcome
}

/// Does with deliveries that have been taken from their consumer what its ack says.
pub fn conclude(
    core: &mut Core,
    id: ConsumerId,
    released: &mut Vec<Unacked>,
    kind: AckKind<'_>,
) -> Result<(), Refusal> {
    match kind {
        AckKind::Received | AckKind::Retried => {}
        AckKind::Consumed => settle(core, released, Cause::Consumed),
        AckKind::Released { failed } => release(core, released, failed),
        AckKind::Declined { failed } => decline(core, id, released, failed),
        AckKind::Expired => return settle_each(core, id, released, expired::expire_delivered),
        AckKind::Poison { cause } => {
            // A dead letter that fails would circle for ever, so it stays where it is.
            let mut letters: Vec<_> = released
                .extract_if(.., |it| is_dead_letter(core, it))
                .collect();
            decline(core, id, &mut letters, true);
            let mut retried: Vec<_> = released
                .extract_if(.., |it| redelivery::has_another_try(core, it))
                .collect();
            release(core, &mut retried, true);
            return settle_each(core, id, released, |core, delivery| {
                dead_letters::dead_letter_delivered(core, delivery, cause, Cause::DeadLettered)
            });
        }
    }
    Ok(())
}

pub fn settle(core: &mut Core, released: &[Unacked], cause: Cause) {
    for (cursor, extent) in extents_of(released) {
        core.store
            .move_cursor(cursor, Change::Settled(cause), extent);
    }
    for delivery in released {
        match (&delivery.item, delivery.told_missed) {
            (Item::Stored { cursor, .. }, Some(total)) => {
                note_told(&mut core.store, cursor.subscription, total)
            }
            (Item::InMemory(message), _) => core.unstored.count_outcome(message.destination, cause),
            _ => {}
        }
    }
}

/// Returns deliveries to their subscriptions. Those that were received count as delivered once
/// more. A message that is only on the heap has no subscription to go back to, and counts as
/// dropped.
pub fn give_back(core: &mut Core, released: &[Unacked]) {
    for seen in [true, false] {
        return_extents(
            core,
            extents_of(released.iter().filter(|it| it.is_received == seen)),
            seen,
        );
    }
    for delivery in released {
        match (&delivery.item, delivery.told_missed) {
            (Item::Stored { cursor, .. }, Some(_)) => {
                if let Some(group) = core.consumers.groups.get_mut(&cursor.subscription) {
                    group.missed.reported = 0;
                }
            }
            (Item::InMemory(message), _) => core
                .unstored
                .count_outcome(message.destination, Cause::Dropped),
            _ => {}
        }
    }
}

pub fn return_extents(
    core: &mut Core,
    extents: impl Iterator<Item = (CursorId, Extent)>,
    seen: bool,
) {
    let mut last_cursor = None;
    for (cursor, extent) in extents {
        core.store
            .move_cursor(cursor, Change::Returned { seen }, extent);
        if seen {
            redelivery::delay(core, cursor, extent.seqs());
        }
        core.consumers.offer_again(cursor, extent.first);
        if last_cursor.replace(cursor) != Some(cursor) {
            // Some may have expired while they were out, and the rest count against a limit again.
            core.consumers.notice_loss(cursor.subscription);
            upkeep::note_returned(core, cursor);
        }
    }
}

/// The subscriber has acknowledged hearing that it has missed this many messages in all.
pub(super) fn note_told(store: &mut Store, subscription: SubscriptionId, total: NonZeroU64) {
    store.update_status(subscription, |status| {
        status.missed_told = status.missed_told.max(total.get())
    });
}

fn release(core: &mut Core, released: &mut [Unacked], failed: bool) {
    released
        .iter_mut()
        .for_each(|delivery| delivery.is_received = failed);
    give_back(core, released);
}

fn decline(core: &mut Core, id: ConsumerId, released: &mut [Unacked], failed: bool) {
    for delivery in &*released {
        if let Item::Stored { cursor, seq, .. } = delivery.item {
            core.consumers.get_mut(id).declined.insert((cursor, seq));
        }
    }
    release(core, released, failed);
}

fn has_its_subscription_alone(spec: &ConsumerSpec) -> bool {
    spec.address.kind.is_topic()
        && spec.durable_kind == DurableKind::Unshared
        && spec.sharable != Some(true)
}

fn is_dead_letter(core: &Core, delivery: &Unacked) -> bool {
    let Item::Stored { cursor, .. } = delivery.item else {
        return false;
    };
    core.destinations
        .get(cursor.lane.destination())
        .is_some_and(dead_letters::is_dead_letter_queue)
}

/// The first delivery that is refused goes back to the consumer, with all that follow it.
fn settle_each(
    core: &mut Core,
    id: ConsumerId,
    released: &mut Vec<Unacked>,
    mut settle: impl FnMut(&mut Core, &Unacked) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    for (index, delivery) in released.iter().enumerate() {
        if let Err(refusal) = settle(core, delivery) {
            core.consumers.hold_again(id, released.split_off(index));
            return Err(refusal);
        }
    }
    Ok(())
}
