//! The store's live messages in log order, across all lanes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{LaneId, Located, Seq, Stamp, Store};

/// The first live message of each run in the oldest segment: its stamp, lane and seq, and the run's
/// end. They stay valid from call to call, since all that comes later is newer.
#[derive(Default)]
pub struct OldestFirst(BinaryHeap<Reverse<(Stamp, LaneId, Seq, Seq)>>);

impl OldestFirst {
    /// The oldest message of the present segment that this has not given yet.
    pub fn next(&mut self, store: &mut Store) -> Option<Located> {
        loop {
            let Reverse((_, lane, seq, end)) = self.0.pop()?;
            self.push_head(store, lane, seq.next(), end);
            if let Some(message) = store.locate(lane, seq) {
                return Some(message);
            }
        }
    }

    /// Once the present segment is used up, turns to the oldest one that has a `wanted` lane.
    /// Returns whether there is a message to give.
    pub fn refill(&mut self, store: &mut Store, wanted: impl Fn(LaneId) -> bool) -> bool {
        if !self.0.is_empty() {
            return true;
        }
        let placement = &store.state.placement;
        let wanted_runs = |(segment, _): (&_, _)| {
            let runs: Vec<_> = placement
                .runs_in(*segment)
                .filter(|(id, _)| wanted(id.lane))
                .collect();
            (!runs.is_empty()).then_some(runs)
        };
        let runs = placement.segments.iter().find_map(wanted_runs);
        for (id, run) in runs.unwrap_or_default() {
            self.push_head(store, id.lane, id.first, run.end);
        }
        !self.0.is_empty()
    }

    fn push_head(&mut self, store: &mut Store, lane: LaneId, from: Seq, end: Seq) {
        if let Some(head) = store.next_live(lane, from).filter(|head| head.seq() < end) {
            self.0.push(Reverse((head.stamp(), lane, head.seq(), end)));
        }
    }
}
