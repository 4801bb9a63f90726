//! Which segments exist, and which of them hold each lane's live records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Saved, SeqSet, Table};
use crate::message::Timestamp;
use crate::store::format::index::Entry;
use crate::store::format::names::SegmentName;
use crate::store::{Extent, LaneId, SegmentId, Seq};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub name: SegmentName,
    /// `None` until it is sealed.
    pub length: Option<u32>,
}

/// Runs are keyed by their first seq.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    pub lane: LaneId,
    pub first: Seq,
}

/// A stretch of a lane whose live records are all in one segment. It ends when all of it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub end: Seq,
    pub segment: SegmentId,
    pub live_bytes: u64,
    /// A hint: no live message of the run is due before this.
    pub earliest_due: Timestamp,
}

#[derive(Debug, Default)]
struct Usage {
    runs: BTreeSet<RunId>,
    live_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Placement {
    pub segments: Table<SegmentId, Segment>,
    /// Swapped out, but perhaps not deleted yet. Being here is what permits the deletion.
    pub retired: Table<SegmentName, ()>,
    pub runs: Table<RunId, Run>,
    /// `runs`, by segment.
    usage: BTreeMap<SegmentId, Usage>,
    /// The runs that have a due time, by that time.
    by_due: BTreeSet<(Timestamp, RunId)>,
}

impl Placement {
    pub(super) fn tables(&mut self) -> [&mut dyn Saved; 3] {
        [&mut self.segments, &mut self.retired, &mut self.runs]
    }

    pub(super) fn derive(&mut self) {
        self.usage.clear();
        for (id, run) in self.runs.iter() {
            self.usage.entry(run.segment).or_default().add(*id, run);
            self.by_due.extend(run.due_key(*id));
        }
    }

    pub fn list(&mut self, name: SegmentName, length: Option<u32>) {
        self.segments.insert(name.id, Segment { name, length });
    }

    pub fn run_of(&self, lane: LaneId, seq: Seq) -> Option<(RunId, Run)> {
        let (id, run) = self.runs.range(..=RunId { lane, first: seq }).next_back()?;
        (id.lane == lane && seq < run.end).then_some((*id, *run))
    }

    /// The first run of the lane that reaches beyond `seq`.
    pub fn run_from(&self, lane: LaneId, seq: Seq) -> Option<(RunId, Run)> {
        self.run_of(lane, seq).or_else(|| {
            let (id, run) = self.runs.range(RunId { lane, first: seq }..).next()?;
            (id.lane == lane).then_some((*id, *run))
        })
    }

    pub fn runs_in(&self, segment: SegmentId) -> impl Iterator<Item = (RunId, Run)> {
        let ids = self
            .usage
            .get(&segment)
            .into_iter()
            .flat_map(|usage| &usage.runs);
        ids.filter_map(|id| Some((*id, *self.runs.get(id)?)))
    }

    /// The runs that have a due time, soonest first.
    pub fn by_due(&self) -> &BTreeSet<(Timestamp, RunId)> {
        &self.by_due
    }

    /// Sets the hint, which only checkpoints keep.
    pub(in crate::store) fn set_earliest_due(&mut self, id: RunId, due: Timestamp) {
        if let Some(run) = self.runs.get_mut(&id) {
            self.by_due.remove(&(run.earliest_due, id));
            run.earliest_due = due;
            self.by_due.extend(run.due_key(id));
        }
    }

    /// `None` if nothing in the segment is live.
    pub fn live_bytes(&self, segment: SegmentId) -> Option<u64> {
        self.usage.get(&segment).map(|usage| usage.live_bytes)
    }

    pub(super) fn add(&mut self, lane: LaneId, segment: SegmentId, entry: &Entry) {
        let (first, live_bytes) = (entry.seq, entry.size.into());
        let id = RunId { lane, first };
        let added = Run {
            end: first.next(),
            segment,
            live_bytes,
            earliest_due: entry.due,
        };
        match (self.runs.last_below_mut(&id), self.usage.get_mut(&segment)) {
            (Some((newest, run)), Some(usage)) if newest.lane == lane && run.segment == segment => {
                if added.earliest_due < run.earliest_due {
                    self.by_due.remove(&(run.earliest_due, *newest));
                    self.by_due.insert((added.earliest_due, *newest));
                }
                run.absorb(&added);
                usage.live_bytes = usage.live_bytes.saturating_add(live_bytes);
            }
            _ => self.insert(id, added),
        }
    }

    /// `gone` is the lane's, and already includes `extent`.
    pub(super) fn remove(&mut self, lane: LaneId, extent: Extent, gone: &SeqSet) {
        let Range { mut start, end } = extent.seqs();
        while let Some((id, run)) = self.run_from(lane, start).filter(|(id, _)| id.first < end) {
            let freed = extent.tally.bytes.min(run.live_bytes);
            if gone.next_absent(id.first) >= run.end {
                self.take(id);
            } else if let (Some(run), Some(usage)) =
                (self.runs.get_mut(&id), self.usage.get_mut(&run.segment))
            {
                run.live_bytes -= freed;
                usage.live_bytes = usage.live_bytes.saturating_sub(freed);
            }
            if run.end >= end || run.end <= start {
                break;
            }
            start = run.end;
        }
    }

    pub(super) fn remove_lane(&mut self, lane: LaneId) {
        while let Some((id, _)) = self.run_from(lane, Seq(0)) {
            self.take(id);
        }
    }

    pub(super) fn swap(&mut self, inputs: &[SegmentId], output: Option<(SegmentName, u32)>) {
        let is_listed = |name: SegmentName| {
            let listed = self.segments.get(&name.id);
            listed.is_some_and(|segment| segment.name == name)
        };
        if output.is_some_and(|(name, _)| is_listed(name)) {
            // The record's second copy.
            return;
        }
        let mut merged = BTreeMap::<LaneId, (RunId, Run)>::new();
        for input in inputs {
            for (id, run) in self.runs_in(*input).collect::<Vec<_>>() {
                self.take(id);
                let joined = merged
                    .entry(id.lane)
                    .and_modify(|(_, earlier)| earlier.absorb(&run));
                joined.or_insert((id, run));
            }
            if let Some(segment) = self.segments.remove(input) {
                self.retired.insert(segment.name, ());
            }
        }
        if let Some((name, length)) = output {
            self.list(name, Some(length));
            for (id, run) in merged.into_values() {
                self.insert(
                    id,
                    Run {
                        segment: name.id,
                        ..run
                    },
                );
            }
        }
    }

    fn insert(&mut self, id: RunId, run: Run) {
        self.usage.entry(run.segment).or_default().add(id, &run);
        self.by_due.extend(run.due_key(id));
        self.runs.insert(id, run);
    }

    fn take(&mut self, id: RunId) {
        if let Some(run) = self.runs.remove(&id)
            && let Some(usage) = self.usage.get_mut(&run.segment)
        {
            self.by_due.remove(&(run.earliest_due, id));
            usage.runs.remove(&id);
            usage.live_bytes = usage.live_bytes.saturating_sub(run.live_bytes);
            if usage.runs.is_empty() {
                self.usage.remove(&run.segment);
            }
        }
    }
}

impl Run {
    fn due_key(&self, id: RunId) -> Option<(Timestamp, RunId)> {
        (self.earliest_due != Timestamp::NEVER).then_some((self.earliest_due, id))
    }

    fn absorb(&mut self, later: &Self) {
        self.end = later.end;
        self.live_bytes = self.live_bytes.saturating_add(later.live_bytes);
        self.earliest_due = self.earliest_due.min(later.earliest_due);
    }
}

impl Usage {
    fn add(&mut self, id: RunId, run: &Run) {
        self.runs.insert(id);
        self.live_bytes = self.live_bytes.saturating_add(run.live_bytes);
    }
}
