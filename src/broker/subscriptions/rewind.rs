//! Makes retained messages pending again, for a retroactive subscriber or a rewound durable.
//! The subscription delivers nothing meanwhile, so that order holds.

use super::durables;
use crate::broker::consume;
use crate::broker::core::Core;
use crate::broker::upkeep::{self, Task};
use crate::budget::Budget;
use crate::message::Timestamp;
use crate::store::{Change, CursorId, LaneId, Need, Room, Seq, Stamp, SubscriptionId};
use crate::time::Moment;

pub struct Rewind {
    to: Timestamp,
    /// Later messages were never settled before the rewind.
    through: Stamp,
    /// The lanes that are still to do. The last goes on at `from`.
    lanes: Vec<LaneId>,
    from: Seq,
}

/// Starting again after a crash does no harm, since what is pending already stays as it is.
pub fn start(core: &mut Core, id: SubscriptionId, to: Timestamp) {
    let lanes = core
        .store
        .cursors_of(id)
        .map(|cursor| cursor.lane)
        .collect();
    let rewind = Rewind {
        to,
        through: core.store.last_stamp(),
        lanes,
        from: Seq(0),
    };
    core.subscriptions.rewinds.insert(id, rewind);
    core.agenda.soon(Task::Rewind);
    durables::change(core, id, |durable| durable.rewinding_to = Some(to));
    consume::update_halt(core, id);
}

/// Returns when there is more to do.
pub fn step(core: &mut Core, budget: &mut Budget) -> Moment {
    while let Some(mut entry) = core.subscriptions.rewinds.first_entry() {
        if budget.is_spent() {
            return Moment::ORIGIN;
        }
        budget.spend(1);
        let (id, rewind) = (*entry.key(), entry.get_mut());
        let Some(lane) = rewind.lanes.last().copied() else {
            entry.remove();
            durables::change(core, id, |durable| durable.rewinding_to = None);
            consume::update_halt(core, id);
            continue;
        };
        let retention = core
            .destinations
            .get(lane.destination())
            .and_then(|topic| topic.retention());
        let next = retention
            .and_then(|retention| core.store.next_owed(lane.cursor(retention), rewind.from));
        let Some(message) = next.filter(|message| message.stamp() <= rewind.through) else {
            rewind.lanes.pop();
            rewind.from = Seq(0);
            finish_lane(core, lane.cursor(id));
            continue;
        };
        let is_settled = core
            .store
            .cursor(lane.cursor(id))
            .is_some_and(|cursor| cursor.is_settled(message.seq()));
        if is_settled && core.store.time_of(message.stamp()) >= rewind.to {
            if core
                .store
                .make_room(Room::RECORD, Need::MovingData)
                .is_err()
            {
                return core.now.mono.after(upkeep::RETRY_WHEN_FULL);
            }
            core.store
                .move_cursor(lane.cursor(id), Change::Revived, message.extent());
        }
        rewind.from = message.seq().next();
    }
    Moment::NEVER
}

fn finish_lane(core: &mut Core, cursor: CursorId) {
    let destination = cursor.lane.destination();
    if core.store.cursor(cursor).is_some() && core.destinations.get(destination).is_some() {
        super::note_attached(core, cursor.subscription, destination);
        upkeep::reconsider_limits(core, destination);
    }
}
