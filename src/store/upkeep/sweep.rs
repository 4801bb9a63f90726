//! Finds the messages that every cursor has settled, and removes them from their lane.
//! This is the only way that consumption makes a record dead: there are no per-message counts.

use std::ops::Range;

use crate::store::error::Result;
use crate::store::state::State;
use crate::store::{Cause, Extent, LaneId, Seq, Store, SubscriptionId};

/// Look-ups in cursors and indexes that one step makes.
const PROBES_PER_STEP: usize = 2048;

impl Store {
    /// Brings [`State::live`] a step closer to the truth, for a limit that is about to be enforced.
    /// Returns whether it is true now.
    pub fn sweep_now(&mut self) -> bool {
        self.start_sweep();
        self.sweep();
        self.chores.sweeping.is_empty() && self.state.unswept.is_empty()
    }

    pub(super) fn start_sweep(&mut self) {
        if self.chores.sweeping.is_empty() {
            self.chores.sweeping = std::mem::take(&mut self.state.unswept);
        }
    }

    pub(super) fn sweep_slice(&mut self) -> Result<bool> {
        let has_work = !self.chores.sweeping.is_empty();
        self.sweep();
        Ok(has_work)
    }

    fn sweep(&mut self) {
        let mut probes = 0;
        while probes < PROBES_PER_STEP
            && let Some((lane, mut seqs)) = self.chores.sweeping.pop_first()
        {
            let mut extents = Vec::new();
            while probes < PROBES_PER_STEP && !seqs.is_empty() {
                if let Some(settled) = settled_by_all(&self.state, lane, &mut seqs, &mut probes) {
                    let extent = self.measure(lane, settled, &mut probes);
                    seqs.start = extent.seqs().end;
                    extents.push(extent);
                }
            }
            self.remove(lane, Cause::Consumed, &extents);
            if !seqs.is_empty() {
                self.chores.sweeping.insert(lane, seqs);
            }
        }
    }

    /// As much of the start of `seqs` as lies in one run and can be sized in this step.
    fn measure(&mut self, lane: LaneId, seqs: Range<Seq>, probes: &mut usize) -> Extent {
        let (Some((id, run)), Some(row)) = (
            self.state.placement.run_of(lane, seqs.start),
            self.state.lanes.get(&lane),
        ) else {
            return Extent::new(seqs.start.alone(), 0);
        };
        let end = seqs.end.min(run.end);
        if row.gone.next_absent(id.first) == seqs.start && row.gone.next_absent(end) >= run.end {
            return Extent::new(seqs.start..end, run.live_bytes);
        }
        let end = end.0.min(seqs.start.0 + PROBES_PER_STEP as u64);
        *probes += (end - seqs.start.0) as usize;
        let found = (seqs.start.0..end).filter_map(|seq| self.find(lane, Seq(seq)));
        Extent::new(
            seqs.start..Seq(end),
            found.map(|stored| u64::from(stored.entry.size)).sum(),
        )
    }
}

/// The stretch at the start of `seqs` that is live and settled by every cursor. If there is none,
/// moves that start past what has been ruled out.
fn settled_by_all(
    state: &State,
    lane: LaneId,
    seqs: &mut Range<Seq>,
    probes: &mut usize,
) -> Option<Range<Seq>> {
    *probes += 1;
    let live = state
        .lanes
        .get(&lane)
        .and_then(|lane| lane.gone.first_absent(seqs.clone()));
    let Some(mut candidate) = live else {
        seqs.start = seqs.end;
        return None;
    };
    for (_, cursor) in state.cursors_in(lane, SubscriptionId(0)) {
        *probes += 1;
        let settled = cursor
            .settled
            .next_present(candidate.start)
            .unwrap_or(seqs.end);
        if settled > candidate.start {
            seqs.start = settled;
            return None;
        }
        candidate.end = candidate.end.min(cursor.settled.next_absent(settled));
    }
    Some(candidate)
}
