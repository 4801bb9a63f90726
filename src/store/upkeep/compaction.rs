//! Copies the live records of neighbouring segments into one, in log order, and swaps it in.
//!
//! The order is: flush the output, rename it, flush the directory, log and flush the swap. Only
//! then are the inputs deleted, so at every moment one whole copy is both listed and durable.

use std::collections::BTreeMap;

use super::plan::Survey;
use crate::store::error::{Result, StoreError};
use crate::store::format::encode;
use crate::store::format::frame::Head;
use crate::store::format::header::FileKind;
use crate::store::format::index::{Entry, HeapIndex};
use crate::store::format::names::{Origin, SegmentName};
use crate::store::format::record::Record;
use crate::store::space::Draft;
use crate::store::{LaneId, Need, SegmentId, Seq, Store, Stored};

/// Each costs a few look-ups, however small it is.
const RECORDS_PER_STEP: usize = 512;
/// More than a swap's records take.
const SWAP_RECORD_BOUND: usize = 1024;

pub struct Compaction {
    inputs: Vec<SegmentId>,
    /// How many of them have been started on.
    started: usize,
    /// The next live record of each run in the current input, by offset, and that run's end.
    heads: BTreeMap<u32, (Stored, Seq)>,
    output: SegmentName,
    draft: Draft,
    index: HeapIndex,
}

impl Store {
    pub(super) fn reclaim(&mut self, survey: &Survey, horizon: SegmentId) -> Result<()> {
        let dead = survey.dead(horizon);
        if !dead.is_empty() {
            self.room_for_swap()?;
            self.swap(dead, None)?;
        }
        let mut inputs = survey.sparse(horizon);
        inputs.retain(|id| self.name_of(*id).is_some());
        if let Some(id) = inputs.first().copied() {
            let salt = self.space.disk.fresh_salt();
            let output = SegmentName {
                id,
                origin: Origin::Compacted,
                salt,
            };
            let draft = Draft::start(&mut self.space, output.file(), Need::Compaction)?;
            let (started, heads, index) = Default::default();
            self.chores.compaction = Some(Compaction {
                inputs,
                started,
                heads,
                output,
                draft,
                index,
            });
        }
        Ok(())
    }

    pub(super) fn compact_slice(&mut self) -> Result<bool> {
        let Some(mut job) = self.chores.compaction.take() else {
            return Ok(false);
        };
        match self.copy_slice(&mut job) {
            Ok(true) => {
                self.space.disk.flush_directory()?;
                self.swap(job.inputs, Some((job.output, job.draft.written() as u32)))?;
                self.heap_indexes.insert(job.output.id, job.index);
            }
            Ok(false) => self.chores.compaction = Some(job),
            Err(error) => return job.draft.abandon(&mut self.space).and(Err(error)),
        }
        Ok(true)
    }

    /// Returns whether the output is complete, and under its own name.
    fn copy_slice(&mut self, job: &mut Compaction) -> Result<bool> {
        let (mut out, written, salt) = (Vec::new(), job.draft.written(), job.output.salt);
        if written == 0 {
            out.extend(FileKind::Segment.header(salt));
        }
        let mut is_complete = false;
        for _ in 0..RECORDS_PER_STEP {
            let Some(stored) = self.next_live(job) else {
                let seal = |body: &mut Vec<u8>| encode(&Record::Sealed, body);
                Head::at(written + out.len()).frame(salt, &mut out, seal);
                is_complete = true;
                break;
            };
            if let Some(body) = self.load(&stored).then(|| self.body(&stored)).flatten() {
                let offset = written + out.len();
                Head::at(offset).frame(salt, &mut out, |out| out.extend(body));
                job.index.extend([(
                    stored.lane,
                    Entry {
                        offset: offset as u32,
                        ..stored.entry
                    },
                )]);
            }
            if out.len() >= self.space.geometry.slice() {
                break;
            }
        }
        self.healthy()?;
        job.draft.append(&mut self.space, &out, is_complete)?;
        if is_complete {
            self.room_for_swap()?;
            job.draft.publish(&mut self.space)?;
        }
        Ok(is_complete)
    }

    fn next_live(&mut self, job: &mut Compaction) -> Option<Stored> {
        loop {
            let Some((_, (stored, run_end))) = job.heads.pop_first() else {
                let input = *job.inputs.get(job.started)?;
                job.started += 1;
                for (id, run) in self.state.placement.runs_in(input).collect::<Vec<_>>() {
                    self.queue_head(job, id.lane, id.first, run.end);
                }
                continue;
            };
            self.queue_head(job, stored.lane, stored.entry.seq.next(), run_end);
            if self
                .state
                .lanes
                .get(&stored.lane)
                .is_some_and(|lane| !lane.gone.contains(stored.entry.seq))
            {
                return Some(stored);
            }
        }
    }

    fn queue_head(&mut self, job: &mut Compaction, lane: LaneId, mut from: Seq, run_end: Seq) {
        while let Some(seq) = self
            .state
            .lanes
            .get(&lane)
            .map(|lane| lane.gone.next_absent(from))
            && seq < run_end
        {
            if let Some(stored) = self.locate(lane, seq) {
                job.heads.insert(stored.entry.offset, (stored, run_end));
                return;
            }
            from = seq.next();
        }
    }

    fn room_for_swap(&mut self) -> Result<()> {
        let has_room = self.make_room(SWAP_RECORD_BOUND, Need::Upkeep);
        self.healthy()?;
        has_room.then_some(()).ok_or(StoreError::Full)
    }

    /// The swap follows in the log whatever made the dropped records dead, so its flush covers that.
    fn swap(&mut self, inputs: Vec<SegmentId>, output: Option<(SegmentName, u32)>) -> Result<()> {
        for input in &inputs {
            self.shelf.close(*input);
            self.heap_indexes.remove(input);
        }
        // Twice, because without it the deleted inputs would be missing, and the store refused.
        let swapped = Record::Swapped { inputs, output };
        for _copy in 0..2 {
            self.record(&swapped, None);
        }
        self.flush()
    }
}
