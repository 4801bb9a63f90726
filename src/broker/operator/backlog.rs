//! Measuring what is owed: exact counts despite filters, ages, and what several cursors are owed
//! between them.

use super::survey::VISIT_COST;
use super::{Counts, Slice};
use crate::broker::Broker;
use crate::store::state::SeqSet;
use crate::store::{Cause, CursorId, DestinationId, LaneId, Seq, SubscriptionId, Tally};

/// Lanes, and where they ended when a job began. It stops there, so publishers cannot prolong it.
pub(super) type Ends = Vec<(LaneId, Seq)>;

impl Broker {
    pub(super) fn ends_of_destination(&self, id: DestinationId) -> Ends {
        let lanes = self.store.state().lanes_of(id);
        lanes.map(|(id, lane)| (id, lane.end)).collect()
    }

    pub(super) fn ends_of_subscription(&self, id: SubscriptionId) -> Ends {
        let state = self.store.state();
        let end = |cursor: CursorId| Some((cursor.lane, state.lanes.get(&cursor.lane)?.end));
        state.cursors_of(id).filter_map(end).collect()
    }
}

impl Slice<'_> {
    /// Returns whether the cursor's filter, if it has one, has been applied up to `end`.
    pub(super) fn scan_to(&mut self, id: CursorId, end: Seq) -> bool {
        self.broker.scan(id, &mut self.budget) || {
            let cursor = self.broker.store.state().cursors.get(&id);
            cursor.is_none_or(|cursor| cursor.scanned >= end)
        }
    }

    /// How long the message has been stored, in milliseconds.
    pub(super) fn age_of(&mut self, lane: LaneId, seq: Seq) -> Option<u64> {
        let stored_at = self.broker.store.locate(lane, seq)?.entry.stamp.time();
        Some(self.now.0.saturating_sub(stored_at.0))
    }
}

/// Counts for one subscription, once its filter has seen what was there at the start.
#[derive(Default)]
pub struct Counting {
    lanes_left: Option<Ends>,
    oldest_age_ms: Option<u64>,
}

impl Counting {
    pub(super) fn advance(
        &mut self,
        subscription: SubscriptionId,
        slice: &mut Slice<'_>,
    ) -> Option<Counts> {
        let lanes = self
            .lanes_left
            .get_or_insert_with(|| slice.broker.ends_of_subscription(subscription));
        while let Some((lane, end)) = lanes.last().copied() {
            let id = CursorId { lane, subscription };
            if slice.budget.is_spent() || !slice.scan_to(id, end) {
                return None;
            }
            slice.budget.spend(VISIT_COST);
            let place = slice.broker.store.state().cursor(id);
            let oldest = place.and_then(|(cursor, lane)| cursor.next_owed(lane, Seq(0)));
            self.oldest_age_ms = self
                .oldest_age_ms
                .max(oldest.and_then(|seq| slice.age_of(lane, seq)));
            lanes.pop();
        }
        let state = slice.broker.store.state();
        let (pending, outcomes) = (state.pending(subscription), state.outcomes(subscription));
        let others = [
            pending.messages,
            outcomes[Cause::Consumed],
            outcomes[Cause::DeadLettered],
        ];
        let mut counts = Counts {
            pending: pending.messages,
            pending_bytes: pending.bytes,
            in_flight: state.in_flight(subscription),
            oldest_age_ms: self.oldest_age_ms,
            enqueued: others
                .into_iter()
                .fold(outcomes.missed(), u64::wrapping_add),
            ..Counts::default()
        };
        counts.set_outcomes(outcomes);
        Some(counts)
    }
}

/// The messages of a lane that at least one subscriber is owed. It starts from the subscriber that
/// is owed most, which usually leaves nothing to add.
pub(super) struct Union {
    /// The cursor at hand, and where to go on in it.
    at: (CursorId, Seq),
    end: Seq,
    /// The messages that are not in `tally`.
    uncounted: SeqSet,
    tally: Tally,
}

impl Union {
    pub fn starting_from(broker: &Broker, largest: CursorId) -> Option<Self> {
        let (cursor, lane) = broker.store.state().cursor(largest)?;
        Some(Self {
            at: (
                CursorId {
                    subscription: SubscriptionId(0),
                    ..largest
                },
                Seq(0),
            ),
            end: lane.end,
            uncounted: cursor.settled.clone(),
            tally: cursor.pending(lane),
        })
    }

    pub fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Tally> {
        while !slice.budget.is_spent() {
            slice.budget.spend(1);
            let (state, (at, from)) = (slice.broker.store.state(), self.at);
            let next = state.cursors_in(at.lane, at.subscription).next();
            let Some(((id, cursor), lane)) = next.zip(state.lanes.get(&at.lane)) else {
                return Some(self.tally);
            };
            let owed = cursor.next_owed(lane, if id == at { from } else { Seq(0) });
            self.at = match owed.filter(|seq| cursor.is_subscriber && *seq < self.end) {
                None => (
                    CursorId {
                        subscription: SubscriptionId(id.subscription.0 + 1),
                        ..id
                    },
                    Seq(0),
                ),
                Some(seq) => {
                    if self.uncounted.contains(seq) {
                        self.uncounted.remove(seq.alone());
                        let stored = slice.broker.store.locate(id.lane, seq);
                        self.tally += stored
                            .map(|stored| stored.entry.extent().tally)
                            .unwrap_or_default();
                    }
                    (id, self.uncounted.next_present(seq).unwrap_or(self.end))
                }
            };
        }
        None
    }
}
