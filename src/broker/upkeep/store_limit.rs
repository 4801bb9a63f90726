//! Takes the oldest published messages from every subscription, until the store is within its limit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::{Budget, Chore};
use crate::broker::Broker;
use crate::config::Overflow;
use crate::store::{Cause, Extent, LaneId, Seq, Stamp};
use crate::time::Now;

/// A run's first live message: its stamp, lane and seq, and the run's end.
type Head = Reverse<(Stamp, LaneId, Seq, Seq)>;

/// Of the runs in one segment. They last from slice to slice, since all that comes later is newer.
pub type Heads = BinaryHeap<Head>;

impl Broker {
    pub(super) fn trim_store(&mut self, budget: &mut Budget, _now: Now) {
        let Some(cap) = self.store_cap(Overflow::DiscardOldest) else {
            return;
        };
        // What has been consumed goes first.
        if cap.room(self.store.state().live()).is_none() && !self.store.sweep_now() {
            return self.chores.soon(Chore::TrimStore);
        }
        let mut held = self.store.state().live();
        if cap.room(held).is_some() {
            return;
        }
        if self.chores.store_heads.is_empty() {
            self.chores.store_heads = self.oldest_heads();
        }
        let has_candidates = !self.chores.store_heads.is_empty();
        let mut doomed = BTreeMap::<LaneId, Vec<Extent>>::new();
        while cap.room(held).is_none()
            && !budget.is_spent()
            && let Some(Reverse((_, lane, seq, end))) = self.chores.store_heads.pop()
        {
            budget.spend(2);
            if let Some(stored) = self.store.locate(lane, seq) {
                held -= stored.entry.extent().tally;
                doomed.entry(lane).or_default().push(stored.entry.extent());
            }
            let next = self.head_of(lane, seq.next(), end);
            self.chores.store_heads.extend(next);
        }
        for (lane, extents) in doomed {
            self.store.remove(lane, Cause::Dropped, &extents);
            self.notice_losses(lane.destination());
        }
        if has_candidates && cap.room(held).is_none() {
            self.chores.soon(Chore::TrimStore);
        }
    }

    /// From the oldest segment that has any messages that were published.
    fn oldest_heads(&mut self) -> Heads {
        let placement = &self.store.state().placement;
        let published_runs = |(segment, _): (&_, _)| {
            let runs = placement
                .runs_in(*segment)
                .filter(|(id, _)| self.destinations.get(id.lane.destination()).is_some());
            Some(runs.collect::<Vec<_>>()).filter(|runs| !runs.is_empty())
        };
        let runs = placement
            .segments
            .iter()
            .find_map(published_runs)
            .unwrap_or_default();
        runs.into_iter()
            .filter_map(|(id, run)| self.head_of(id.lane, id.first, run.end))
            .collect()
    }

    fn head_of(&mut self, lane: LaneId, from: Seq, end: Seq) -> Option<Head> {
        let seq = Some(self.store.state().lanes.get(&lane)?.gone.next_absent(from))
            .filter(|seq| *seq < end)?;
        let stamp = self.store.locate(lane, seq)?.entry.stamp;
        Some(Reverse((stamp, lane, seq, end)))
    }
}
