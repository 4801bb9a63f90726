//! Measuring what is owed: exact counts despite filters, ages, and what several cursors are owed
//! between them.

use super::survey::VISIT_COST;
use super::{Counts, Slice};
use crate::broker::Broker;
use crate::store::state::SeqSet;
use crate::store::{CursorId, DestinationId, LaneId, Outcomes, Seq, SubscriptionId, Tally};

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
        Some(self.broker.clock.age(stored_at, self.now).as_millis() as u64)
    }
}

/// Counts for one subscription, a lane at a time: a wildcard may have very many.
#[derive(Default)]
pub struct Counting {
    lanes_left: Option<Vec<LaneId>>,
    /// Where the lane at hand ended when its turn came. The filter has to get that far.
    end: Option<Seq>,
    counts: Counts,
    outcomes: Outcomes,
}

impl Counting {
    pub(super) fn advance(
        &mut self,
        subscription: SubscriptionId,
        slice: &mut Slice<'_>,
    ) -> Option<Counts> {
        let lanes = self.lanes_left.get_or_insert_with(|| {
            let state = slice.broker.store.state();
            let row = state.subscriptions.get(&subscription);
            self.outcomes = row.map(|row| row.earlier_outcomes).unwrap_or_default();
            state.cursors_of(subscription).map(|id| id.lane).collect()
        });
        let counts = &mut self.counts;
        while let Some(lane) = lanes.last().copied() {
            let id = CursorId { lane, subscription };
            let row = slice.broker.store.state().lanes.get(&lane);
            let end = *self.end.get_or_insert(row.map_or(Seq(0), |row| row.end));
            if slice.budget.is_spent() || !slice.scan_to(id, end) {
                return None;
            }
            slice.budget.spend(VISIT_COST);
            if let Some((cursor, row)) = slice.broker.store.state().cursor(id) {
                let (pending, oldest) = (cursor.pending(row), cursor.next_owed(row, Seq(0)));
                counts.pending += pending.messages;
                counts.pending_bytes += pending.bytes;
                counts.in_flight += cursor.out.len();
                self.outcomes = self.outcomes + cursor.outcomes(row);
                let age = oldest.and_then(|seq| slice.age_of(lane, seq));
                counts.oldest_age_ms = counts.oldest_age_ms.max(age);
            }
            lanes.pop();
            self.end = None;
        }
        counts.set_outcomes(self.outcomes);
        let others = [counts.pending, counts.dequeued, counts.dead_lettered];
        counts.enqueued = (others.into_iter()).fold(self.outcomes.missed(), u64::wrapping_add);
        Some(*counts)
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
