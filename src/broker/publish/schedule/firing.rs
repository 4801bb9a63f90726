//! What happens when a scheduled message is due: it is published, and may be scheduled again.

use super::keep_until;
use super::terms::{CRON, DELAY, PERIOD, REPEAT, Terms};
use crate::broker::Refusal;
use crate::broker::core::Core;
use crate::broker::publish::{self, copy_of};
use crate::message::{Message, Properties, Timestamp, Value};
use crate::store::{Cause, CursorId, Located, Need, Room};

/// Returns how much was logged.
pub(super) fn fire(core: &mut Core, cursor: CursorId, located: &Located) -> Result<Room, Refusal> {
    let Some(encoded) = copy_of(&mut core.store, located) else {
        return Ok(Room::NONE);
    };
    let job = Message::decode(&encoded).expect("the store has checked it");
    let terms = Terms::of(job.properties).unwrap_or_default();
    let next = next_round(&terms, located.due(), core.now.wall);
    // At each of its times, a cron job starts whatever its other properties ask for.
    let used_up: &[_] = if terms.cron.is_some() {
        &[CRON]
    } else {
        &[DELAY, PERIOD, REPEAT, CRON]
    };
    let properties = job
        .properties
        .changed(&Vec::from_iter(used_up.iter().map(|name| (*name, None))));
    let fresh = core.message_ids.fresh();
    let id = if next.is_some() { fresh.id() } else { job.id };
    let message = Message {
        id,
        properties: Properties(&properties),
        ..job
    };
    let room = publish::room_for_staged(core, &message)
        + Room::for_message(&job) * usize::from(next.is_some());
    let home = core
        .destinations
        .side(cursor.lane.destination())
        .map(|side| side.parent);

    // A repeat is new data, which waits for room like any other. The last message only moves.
    if next.is_some() {
        publish::check_repeat(core, &message)?;
    }
    core.atomically(
        room,
        if next.is_some() {
            Need::NewData
        } else {
            Need::MovingData
        },
        |core| {
            publish::place_staged(core, &message, false);
            core.store.settle(cursor, located, Cause::Consumed);
            if let Some(((due, repeat), home)) = next.zip(home) {
                let properties = job
                    .properties
                    .changed(&[(REPEAT, (repeat != 0).then_some(Value::Long(repeat)))]);
                let expires = job
                    .expires
                    .map(|expires| expires.after(due.since(located.due())));
                keep_until(
                    core,
                    home,
                    &Message {
                        expires,
                        properties: Properties(&properties),
                        ..job
                    },
                    due,
                );
            }
            room
        },
    )
}

/// When the job is due again, and its count of repeats from then on. Times that passed while the
/// broker was stopped are not made up for.
fn next_round(terms: &Terms, due: Timestamp, now: Timestamp) -> Option<(Timestamp, i64)> {
    if terms.cron.is_some() {
        return Some((terms.next_by_cron(now)?, terms.repeat));
    }
    let on_time = Some(due.after(terms.period)).filter(|next| *next > now);
    (terms.repeat != 0).then(|| {
        (
            on_time.unwrap_or(now.after(terms.period)),
            terms.repeat.saturating_sub(1).max(-1),
        )
    })
}
