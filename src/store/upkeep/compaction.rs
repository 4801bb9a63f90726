//! Copies the live records of neighbouring segments into one, in log order, and swaps it in.
//!
//! The order is: flush the output, rename it, flush the directory, log and flush the swap. Only
//! then are the inputs deleted, so at every moment one whole copy is both listed and durable.

use std::collections::BTreeMap;

use super::plan::SegmentUsage;
use crate::store::error::Result;
use crate::store::format::encode;
use crate::store::format::frame::Head;
use crate::store::format::header::FileKind;
use crate::store::format::index::{Entry, HeapIndex};
use crate::store::format::names::{Origin, SegmentName};
use crate::store::format::record::Record;
use crate::store::temp_file::{Publication, TempFile};
use crate::store::{LaneId, Located, Need, SegmentId, Seq, Store};

/// Each costs a few look-ups, however small it is.
const RECORDS_PER_STEP: usize = 512;

pub enum Compaction {
    Copying(Copying),
    Publishing(Output, Publication),
}

/// What the swap needs to know.
pub struct Output {
    inputs: Vec<SegmentId>,
    name: SegmentName,
    length: u32,
    index: HeapIndex,
}

pub struct Copying {
    inputs: Vec<SegmentId>,
    /// How many of them have been started on.
    started: usize,
    /// The next live record of each run in the current input, by offset, and that run's end.
    heads: BTreeMap<u32, (Located, Seq)>,
    output: SegmentName,
    file: TempFile,
    index: HeapIndex,
}

impl Store {
    pub(super) fn reclaim(&mut self, usage: &SegmentUsage, horizon: SegmentId) -> Result<()> {
        let dead = usage.dead(horizon);
        if !dead.is_empty() {
            self.swap(dead, None);
        }
        let mut inputs = usage.sparse(horizon);
        inputs.retain(|id| self.name_of(*id).is_some());
        if let Some(id) = inputs.first().copied() {
            let salt = self.space.disk.fresh_salt();
            let output = SegmentName {
                id,
                origin: Origin::Compacted,
                salt,
            };
            let file = TempFile::start(&mut self.space, output.file(), Need::Compaction)?;
            let job = Copying {
                inputs,
                started: 0,
                heads: BTreeMap::new(),
                output,
                file,
                index: HeapIndex::default(),
            };
            self.upkeep.compaction = Some(Compaction::Copying(job));
        }
        Ok(())
    }

    pub(super) fn compact_slice(&mut self) -> Result<bool> {
        match self.upkeep.compaction.take() {
            None => Ok(false),
            Some(Compaction::Copying(mut job)) => {
                let has_room = job.file.has_room(&self.space)?;
                let outcome = if has_room {
                    self.copy_slice(&mut job)
                } else {
                    Ok(false)
                };
                self.upkeep.compaction = Some(match outcome {
                    Ok(false) => Compaction::Copying(job),
                    Ok(true) => {
                        let output = Output {
                            inputs: job.inputs,
                            name: job.output,
                            length: job.file.written() as u32,
                            index: job.index,
                        };
                        Compaction::Publishing(output, Publication::Flushing(job.file))
                    }
                    Err(error) => return job.file.abandon(&mut self.space).and(Err(error)),
                });
                Ok(has_room)
            }
            Some(Compaction::Publishing(output, mut publication)) => {
                let outcome = publication.poll(&mut self.space);
                if outcome == Ok(true) {
                    self.swap(output.inputs, Some((output.name, output.length)));
                    self.heap_indexes.insert(output.name.id, output.index);
                } else {
                    self.upkeep.compaction = Some(Compaction::Publishing(output, publication));
                }
                outcome
            }
        }
    }

    /// Returns whether the output is complete.
    fn copy_slice(&mut self, job: &mut Copying) -> Result<bool> {
        let (mut out, written, salt) = (Vec::new(), job.file.written(), job.output.salt);
        if written == 0 {
            out.extend(FileKind::Segment.header(salt));
        }
        let mut is_complete = false;
        for _ in 0..RECORDS_PER_STEP {
            if job
                .heads
                .first_key_value()
                .is_some_and(|(_, (next, _))| !self.is_warm(next))
            {
                break;
            }
            let Some(stored) = self.next_to_copy(job) else {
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
        if !out.is_empty() {
            job.file.append(&mut self.space, &out)?;
        }
        Ok(is_complete)
    }

    fn next_to_copy(&mut self, job: &mut Copying) -> Option<Located> {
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

    fn queue_head(&mut self, job: &mut Copying, lane: LaneId, from: Seq, run_end: Seq) {
        if let Some(head) = self
            .next_live(lane, from)
            .filter(|head| head.seq() < run_end)
        {
            job.heads.insert(head.entry.offset, (head, run_end));
        }
    }

    /// The swap follows in the log whatever made the dropped records dead, so its flush covers
    /// that.
    fn swap(&mut self, inputs: Vec<SegmentId>, output: Option<(SegmentName, u32)>) {
        for input in &inputs {
            self.segment_cache.close(*input);
            self.heap_indexes.remove(input);
            if let Some(file) = self.name_of(*input).map(SegmentName::file) {
                self.damage.retain(|damage| damage.file != file);
            }
        }
        // Without this record the deleted inputs would be missing, and the store refused.
        self.record_twice(Record::Compacted { inputs, output });
        self.log_deferred();
        self.upkeep.compaction_revision = self.revision();
        self.upkeep.awaited = self.revision();
    }
}
