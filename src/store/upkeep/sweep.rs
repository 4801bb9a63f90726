//! Finds the messages that every cursor has settled, and removes them from their lane.
//! This is the only way that consumption makes a record dead: there are no per-message counts.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::store::error::Result;
use crate::store::state::{SeqSet, State};
use crate::store::{Cause, Extent, LaneId, Seq, Store, SubscriptionId};

/// Look-ups in cursors and indexes that one step makes.
const PROBES_PER_STEP: usize = 2048;

#[derive(Default)]
pub struct Sweep {
    /// Where each of the lanes that are still to do may have such messages.
    lanes: BTreeMap<LaneId, Range<Seq>>,
    present: Option<LaneSweep>,
}

struct LaneSweep {
    lane: LaneId,
    seqs: Range<Seq>,
    /// The messages that all the cursors visited so far have settled.
    candidates: SeqSet,
    /// The cursor at which the visit goes on, and the place in it. `None` once all are visited.
    next: Option<(SubscriptionId, Seq)>,
    /// A revival makes a settled message owed again, and so undoes what the visits have shown.
    revivals: u64,
}

impl LaneSweep {
    fn new(state: &State, lane: LaneId, seqs: Range<Seq>) -> Self {
        let mut candidates = SeqSet::default();
        let end = state.lanes.get(&lane).map_or(Seq(0), |lane| lane.end);
        candidates.insert(seqs.start..seqs.end.min(end));
        Self {
            lane,
            seqs,
            candidates,
            next: Some((SubscriptionId(0), Seq(0))),
            revivals: state.revivals,
        }
    }

    /// Takes from the candidates what the next cursor has not settled.
    fn visit(
        &mut self,
        state: &State,
        (first, mut from): (SubscriptionId, Seq),
        probes: &mut usize,
    ) {
        let next = state.cursors_in(self.lane, first).next();
        let Some((id, cursor)) = next.filter(|_| !self.candidates.is_empty()) else {
            self.next = None;
            return;
        };
        if id.subscription != first {
            from = Seq(0);
        }
        while let Some(candidate) = self.candidates.next_present(from)
            && let Some(unsettled) = cursor.settled.first_absent(candidate..self.seqs.end)
        {
            from = unsettled.end;
            self.candidates.remove(unsettled);
            *probes += 1;
            if *probes >= PROBES_PER_STEP {
                self.next = Some((id.subscription, from));
                return;
            }
        }
        self.next = Some((id.subscription.next(), Seq(0)));
    }
}

impl Store {
    /// Brings [`Self::live`] a step closer to the truth, for a limit that is about to be enforced.
    /// Returns whether it is true now.
    pub fn sweep_now(&mut self) -> bool {
        self.start_sweep();
        self.sweep();
        !self.is_sweeping() && self.state.unswept.is_empty()
    }

    pub(super) fn start_sweep(&mut self) {
        if !self.is_sweeping() {
            self.upkeep.sweep.lanes = std::mem::take(&mut self.state.unswept);
        }
    }

    pub(super) fn sweep_slice(&mut self) -> Result<bool> {
        let has_work = self.is_sweeping();
        self.sweep();
        Ok(has_work)
    }

    fn is_sweeping(&self) -> bool {
        let Sweep { lanes, present } = &self.upkeep.sweep;
        present.is_some() || !lanes.is_empty()
    }

    fn sweep(&mut self) {
        let mut probes = 0;
        while probes < PROBES_PER_STEP {
            let (state, sweep) = (&self.state, &mut self.upkeep.sweep);
            let mut present = match sweep.present.take() {
                Some(present) if present.revivals == state.revivals => present,
                Some(outdated) => LaneSweep::new(state, outdated.lane, outdated.seqs),
                None => match sweep.lanes.pop_first() {
                    Some((lane, seqs)) => LaneSweep::new(state, lane, seqs),
                    None => return,
                },
            };
            probes += 1;
            match present.next {
                Some(next) => present.visit(state, next, &mut probes),
                None => self.remove_candidates(&mut present, &mut probes),
            }
            self.upkeep.sweep.present = Some(present).filter(|it| !it.candidates.is_empty());
        }
    }

    fn remove_candidates(&mut self, sweep: &mut LaneSweep, probes: &mut usize) {
        let mut extents = Vec::new();
        while *probes < PROBES_PER_STEP
            && let Some(settled) = sweep.candidates.first_present(Seq(0)..Seq::MAX)
        {
            let lane = self.state.lanes.get(&sweep.lane);
            // Each cursor looks at each extent of the removal.
            *probes += 1 + lane.map_or(0, |lane| lane.subscribers as usize / 2);
            let live = lane.and_then(|lane| lane.gone.first_absent(settled.clone()));
            let extent = live.map(|live| self.measure(sweep.lane, live, probes));
            sweep
                .candidates
                .remove(settled.start..extent.map_or(settled.end, |it| it.seqs().end));
            extents.extend(extent);
        }
        // In recovery a cursor is still owed these only if its filtering was not logged.
        self.remove(sweep.lane, Cause::Filtered, &extents);
    }

    /// As much of the start of `seqs` as lies in one run and can be sized in this step.
    fn measure(&mut self, lane: LaneId, seqs: Range<Seq>, probes: &mut usize) -> Extent {
        let run = self.state.placement.run_of(lane, seqs.start);
        let Some(((id, run), row)) = run.zip(self.state.lanes.get(&lane)) else {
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
            found.map(|message| u64::from(message.size())).sum(),
        )
    }
}
