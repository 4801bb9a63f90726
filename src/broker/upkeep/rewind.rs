//! Makes retained messages pending again, for a retroactive subscriber or a rewound durable.
//! The subscription delivers nothing meanwhile, so that order holds.

use super::{Budget, Chore};
use crate::broker::Broker;
use crate::message::Timestamp;
use crate::store::{Change, CursorId, LaneId, Seq, Stamp, SubscriptionId};
use crate::time::Now;

pub struct Rewind {
    stamps: std::ops::RangeInclusive<Stamp>,
    /// The lanes that are still to do. The last goes on at `from`.
    lanes: Vec<LaneId>,
    from: Seq,
}

impl Broker {
    /// Starting again after a crash does no harm: what is pending already stays as it is.
    pub(in crate::broker) fn start_rewind(&mut self, subscription: SubscriptionId, to: Timestamp) {
        let state = self.store.state();
        let lanes = state
            .cursors_of(subscription)
            .map(|cursor| cursor.lane)
            .collect();
        let stamps = Stamp::at(to)..=state.counters.last_stamp;
        self.chores.rewinds.insert(
            subscription,
            Rewind {
                stamps,
                lanes,
                from: Seq(0),
            },
        );
        self.chores.soon(Chore::Rewind);
        self.change_durable(subscription, |durable| durable.rewinding_to = Some(to));
        self.update_halt(subscription);
    }

    pub(super) fn continue_rewinds(&mut self, budget: &mut Budget, _now: Now) {
        while let Some((subscription, mut rewind)) = self.chores.rewinds.pop_first() {
            while let Some(lane) = rewind.lanes.last().copied() {
                if budget.is_spent() {
                    self.chores.rewinds.insert(subscription, rewind);
                    return self.chores.soon(Chore::Rewind);
                }
                budget.spend(1);
                match self.revive_next(CursorId { lane, subscription }, &rewind) {
                    Some(seq) => rewind.from = seq.next(),
                    None => {
                        rewind.lanes.pop();
                        rewind.from = Seq(0);
                        self.chores.request_scan(lane.destination());
                        self.reconsider_limits(lane.destination());
                    }
                }
            }
            self.change_durable(subscription, |durable| durable.rewinding_to = None);
            self.update_halt(subscription);
        }
    }

    /// Deals with the lane's next retained message, and returns its seq.
    fn revive_next(&mut self, id: CursorId, rewind: &Rewind) -> Option<Seq> {
        let retention = self.destinations.get(id.lane.destination())?.retention?;
        let (retained, lane) = self.store.state().cursor(CursorId {
            subscription: retention,
            ..id
        })?;
        let seq = retained.next_owed(lane, rewind.from)?;
        let is_settled = self.store.state().cursors.get(&id)?.settled.contains(seq);
        match self.store.locate(id.lane, seq).map(|stored| stored.entry) {
            Some(entry) if entry.stamp > *rewind.stamps.end() => return None,
            Some(entry) if is_settled && rewind.stamps.contains(&entry.stamp) => {
                self.store.move_cursor(id, Change::Revived, entry.extent());
            }
            _ => {}
        }
        Some(seq)
    }
}
