//! Measuring what is owed: exact counts despite filters, ages, and what several cursors are owed
//! between them.

use super::survey::VISIT_COST;
use super::{Counts, View};
use crate::budget::Progress;
use crate::store::state::SeqSet;
use crate::store::{CursorId, CursorView, LaneId, Outcomes, Seq, SubscriptionId, Tally};

/// Counts for one subscription, a lane at a time, since a wildcard may have very many.
#[derive(Default)]
pub struct Counting {
    lanes_left: Option<Vec<LaneId>>,
    /// Where the lane at hand ended when its turn came. The filter has to get that far.
    end: Option<Seq>,
    counts: Counts,
    outcomes: Outcomes,
}

impl Counting {
    pub(super) fn advance_into(
        &mut self,
        counts: &mut Counts,
        subscription: SubscriptionId,
        view: &mut View<'_>,
    ) -> Progress {
        let Some(counted) = self.advance(subscription, view) else {
            return Progress::More;
        };
        *counts = counted;
        Progress::Done
    }

    pub(super) fn advance(
        &mut self,
        subscription: SubscriptionId,
        view: &mut View<'_>,
    ) -> Option<Counts> {
        let lanes = self.lanes_left.get_or_insert_with(|| {
            self.outcomes = view.store.earlier_outcomes(subscription);
            view.store
                .cursors_of(subscription)
                .map(|id| id.lane)
                .collect()
        });
        let counts = &mut self.counts;
        while let Some(lane) = lanes.last().copied() {
            let id = lane.cursor(subscription);
            let end = *self
                .end
                .get_or_insert(view.store.lane(lane).map_or(Seq(0), |lane| lane.end()));
            if !view.catch_up(id, end).is_done() {
                return None;
            }
            view.budget.spend(VISIT_COST);
            if let Some(cursor) = view.store.cursor(id) {
                counts.add_pending(cursor.pending());
                counts.in_flight += cursor.in_flight();
                self.outcomes = self.outcomes + cursor.outcomes();
                let age = cursor
                    .next_owed(Seq(0))
                    .and_then(|seq| view.age_of(lane, seq));
                counts.oldest_age_ms = counts.oldest_age_ms.max(age);
            }
            lanes.pop();
            self.end = None;
        }
        counts.set_outcomes(self.outcomes);
        counts.enqueued = counts.pending.wrapping_add(self.outcomes.departed());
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
    pub fn starting_from(largest: CursorView<'_>) -> Self {
        Self {
            at: (largest.id.lane.cursor(SubscriptionId(0)), Seq(0)),
            end: largest.end(),
            uncounted: largest.settled().clone(),
            tally: largest.pending(),
        }
    }

    pub fn advance(&mut self, view: &mut View<'_>) -> Option<Tally> {
        while !view.budget.is_spent() {
            view.budget.spend(1);
            let (at, from) = self.at;
            let Some(cursor) = view.store.cursors_in(at.lane, at.subscription).next() else {
                return Some(self.tally);
            };
            let id = cursor.id;
            let owed = cursor.next_owed(if id == at { from } else { Seq(0) });
            let Some(seq) = owed.filter(|seq| cursor.is_subscriber() && *seq < self.end) else {
                self.at = (id.lane.cursor(id.subscription.next()), Seq(0));
                continue;
            };
            if self.uncounted.contains(seq) {
                self.uncounted.remove(seq.alone());
                self.tally += view
                    .locate(id.lane, seq)
                    .map(|it| it.extent().tally)
                    .unwrap_or_default();
            }
            self.at = (id, self.uncounted.next_present(seq).unwrap_or(self.end));
        }
        None
    }
}
