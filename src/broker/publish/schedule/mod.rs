//! Delayed delivery. A delayed message waits in a side of its destination, where it blocks no
//! cursor.

mod firing;
pub mod management;
pub mod terms;

use std::collections::VecDeque;

use self::terms::{CRON, DELAY, JOB_ID};
use super::copy_of;
use crate::broker::core::Core;
use crate::broker::destinations::{self, SideKind};
use crate::broker::upkeep::{self, RETRY_WHEN_FULL, Task};

use crate::budget::Budget;
use crate::message::{Address, Message, Properties, Timestamp, Value};
use crate::store::catalog::Subscription;
use crate::store::{
    Cause, CursorId, DestinationId, LaneId, Located, Need, Room, Seq, Soonest, Stamp,
    SubscriptionId,
};
use crate::time::Moment;

/// How many of the soonest messages are kept in order on the heap.
const MAX_SOONEST: usize = 1 << 16;

type Appointment = (Timestamp, Stamp, LaneId, Seq);

#[derive(Default)]
pub struct Schedule {
    /// The subscription that is owed all delayed messages.
    subscription: Option<SubscriptionId>,
    soonest: Soonest<Appointment>,
    /// The lanes that the search for the soonest has yet to read, and where it goes on in the last.
    search: Option<(Vec<CursorId>, Seq)>,
    needs_search: bool,
    /// These go before any message that is due, so that nothing cancelled is published.
    requests: VecDeque<management::Request>,
}

impl Schedule {
    pub fn subscription(&self) -> Option<SubscriptionId> {
        self.subscription
    }

    pub fn restore(&mut self, subscription: SubscriptionId) {
        *self = Self {
            subscription: Some(subscription),
            needs_search: true,
            ..Self::default()
        };
    }
}

/// The time to live starts when the message is due.
pub(super) fn delay(
    core: &mut Core,
    destination: DestinationId,
    message: &Message<'_>,
    due: Timestamp,
) {
    let (job, properties) = (message.id.to_string(), message.properties);
    // Another protocol's message stays as it was sent.
    let job = properties
        .get(JOB_ID)
        .or(message.extension.is_none().then_some(Value::Text(&job)));
    let delay = properties
        .get(DELAY)
        .filter(|_| properties.get(CRON).is_some());
    let properties = properties.changed(&[(DELAY, delay), (JOB_ID, job)]);
    let message = Message {
        expires: message
            .expires
            .map(|expires| expires.after(due.since(core.now.wall))),
        properties: Properties(&properties),
        ..*message
    };
    keep_until(core, destination, &message, due);
}

pub fn keep_until(
    core: &mut Core,
    destination: DestinationId,
    message: &Message<'_>,
    due: Timestamp,
) {
    let subscription = *core
        .schedule
        .subscription
        .get_or_insert_with(|| core.store.create_subscription(&Subscription::Schedule, &[]));
    let lane =
        destinations::side_for(core, destination, SideKind::Delayed, subscription).main_lane();
    let bound_for = Some(core.destinations[destination].address());
    let (seq, stamp) = core.store.append(
        lane,
        &Message {
            bound_for,
            ..*message
        },
        Some(due),
        core.now.wall,
    );
    core.quotas
        .note_append(&core.destinations[destination], destination, message);
    core.schedule
        .soonest
        .add((due, stamp, lane, seq), MAX_SOONEST);
    core.agenda
        .by(Task::PublishDelayed, core.now.moment_of(due));
    upkeep::request_trim(core, destination);
}

/// Publishes the messages that are due. Returns when there is more to do.
pub fn step(core: &mut Core, budget: &mut Budget) -> Moment {
    while !core.schedule.requests.is_empty() {
        if budget.is_spent() {
            return Moment::ORIGIN;
        }
        management::step(core, budget);
    }
    let Some(subscription) = core.schedule.subscription else {
        return Moment::NEVER;
    };
    while !budget.is_spent() {
        budget.spend(1);
        let schedule = &mut core.schedule;
        if std::mem::take(&mut schedule.needs_search)
            || schedule.search.is_none() && schedule.soonest.first_forgotten().is_some()
        {
            schedule.soonest = Soonest::default();
            schedule.search = Some((core.store.cursors_of(subscription).collect(), Seq(0)));
        }
        if schedule.search.is_some() {
            search(core);
            continue;
        }
        let Some((due, stamp, lane, seq)) = schedule.soonest.first() else {
            return Moment::NEVER;
        };
        if due > core.now.wall {
            return core.now.moment_of(due);
        }
        schedule.soonest.pop_first();
        let cursor = lane.cursor(subscription);
        let Some(message) = core
            .store
            .next_owed(cursor, seq)
            .filter(|it| it.seq() == seq)
        else {
            continue;
        };
        let Ok(room) = firing::fire(core, cursor, &message) else {
            // It goes behind the others that are due, which may be small enough to fit.
            let retry = core.now.wall.after(RETRY_WHEN_FULL);
            core.schedule
                .soonest
                .add((retry, stamp, lane, seq), MAX_SOONEST);
            budget.spend(16);
            continue;
        };
        budget.spend_on_bytes(2 * room.bytes());
    }
    Moment::ORIGIN
}

/// Reads the next entry of the search.
fn search(core: &mut Core) {
    let Some((cursors, from)) = &mut core.schedule.search else {
        return;
    };
    let Some(cursor) = cursors.last().copied() else {
        core.schedule.search = None;
        return;
    };
    let Some(message) = core.store.next_owed(cursor, *from) else {
        cursors.pop();
        *from = Seq(0);
        return;
    };
    *from = message.seq().next();
    if core.destinations.side(cursor.lane.destination()).is_some()
        || !move_to_sides(core, cursor, &message)
    {
        core.schedule.soonest.add(
            (message.due(), message.stamp(), cursor.lane, message.seq()),
            MAX_SOONEST,
        );
    }
}

/// Format version 1 and an import have the delayed messages of all destinations in one lane.
/// Returns whether the message has been moved from there to its destinations, which takes room.
fn move_to_sides(core: &mut Core, cursor: CursorId, located: &Located) -> bool {
    let Some(encoded) = copy_of(&mut core.store, located) else {
        return true;
    };
    let message = Message::decode(&encoded).expect("the store has checked it");
    let parts: Vec<_> = message
        .bound_for
        .into_iter()
        .flat_map(Address::parts)
        .collect();
    let original_destination = message
        .bound_for
        .filter(|_| parts.len() > 1)
        .or(message.original_destination);
    let room = (Room::for_message(&message) + Room::for_destination(1)) * parts.len();
    let moved = core.atomically(room, Need::NewData, |core| {
        for part in parts {
            if let Some(id) = destinations::resolve_regardless(core, part) {
                keep_until(
                    core,
                    id,
                    &Message {
                        original_destination,
                        ..message
                    },
                    located.due(),
                );
            }
        }
        core.store.settle(cursor, located, Cause::Consumed);
    });
    moved.is_ok()
}
