//! The tasks that write index and checkpoint files, and delete files.

use super::Upkeep;
use crate::store::checkpoint::CheckpointWriter;
use crate::store::error::Result;
use crate::store::format::index::Written;
use crate::store::format::names::{SegmentName, checkpoint_file};
use crate::store::temp_file::{Publication, TempFile};
use crate::store::{Need, Position, Store};
use crate::time::Moment;
use std::collections::BTreeSet;

pub struct IndexWriter {
    segment: SegmentName,
    file: TempFile,
    written: Written,
    is_complete: bool,
}

pub enum Checkpointing {
    Writing(CheckpointWriter),
    Publishing {
        position: Position,
        publication: Publication,
        /// The deleted segments whose deletion the flush of the directory makes durable.
        deleted: BTreeSet<SegmentName>,
    },
}

impl Store {
    /// Moves a sealed segment's index from the heap to its file. The directory is not flushed for
    /// it: an index that a crash takes away is rebuilt.
    pub(in crate::store) fn write_index_slice(&mut self) -> Result<bool> {
        let mut writer = match self.upkeep.index.take() {
            Some(writer) => writer,
            None => {
                // At a high rate, the segment just sealed is likely to be dead in a moment.
                let skips_last =
                    self.upkeep.spares.is_high_rate || !self.log.is_predecessor_durable();
                let newest = self.log.name().id.0 - u64::from(skips_last);
                let unwritten = self.heap_indexes.keys().next().filter(|id| id.0 < newest);
                let Some(segment) = unwritten.and_then(|id| self.name_of(*id)) else {
                    return Ok(false);
                };
                let file =
                    TempFile::start(&mut self.space, segment.index_file(), Need::Checkpoint)?;
                IndexWriter {
                    segment,
                    file,
                    written: Written::default(),
                    is_complete: false,
                }
            }
        };
        let id = writer.segment.id;
        let is_current = self.name_of(id) == Some(writer.segment);
        if !is_current || self.state.placement.live_bytes(id).is_none() {
            if is_current {
                self.heap_indexes.remove(&id);
            }
            return writer.file.abandon(&mut self.space).map(|()| true);
        }
        let written_before = writer.file.written();
        match self.extend_index(&mut writer) {
            Ok(true) => drop(self.heap_indexes.remove(&id)),
            Ok(false) => {
                let has_written = writer.file.written() > written_before;
                self.upkeep.index = Some(writer);
                return Ok(has_written);
            }
            Err(error) => return writer.file.abandon(&mut self.space).and(Err(error)),
        }
        Ok(true)
    }

    /// Blocks until every sealed segment has its index file.
    pub(in crate::store) fn write_indexes(&mut self) -> Result<()> {
        loop {
            match (self.write_index_slice()?, &mut self.upkeep.index) {
                (true, _) => {}
                (false, Some(writer)) => writer.file.wait_flushed()?,
                (false, None) => return Ok(()),
            }
        }
    }

    /// Returns whether the index is complete, and in its place.
    fn extend_index(&mut self, writer: &mut IndexWriter) -> Result<bool> {
        let IndexWriter {
            segment,
            file,
            written,
            is_complete,
        } = writer;
        if !*is_complete && file.has_room(&self.space)? {
            let index = self.heap_indexes.entry(segment.id).or_default();
            let mut slice = Vec::new();
            *is_complete = index.encode(
                segment.salt,
                written,
                &mut slice,
                self.space.geometry.slice(),
            );
            file.append(&mut self.space, &slice)?;
        }
        if !*is_complete || !file.poll_flushed()? {
            return Ok(false);
        }
        self.segment_cache.close(segment.id);
        file.rename(&mut self.space).map(|()| true)
    }

    pub(super) fn start_checkpoint(&mut self, now: Moment) -> Result<()> {
        // The mark gives this checkpoint a position, and so a name, of its own.
        self.mark();
        self.appender.revision = self.revision().next();
        self.healthy()?;
        let position = self.log.position();
        let writer = CheckpointWriter::start(&mut self.space, &mut self.state, position)?;
        self.upkeep.checkpoint = Some(Checkpointing::Writing(writer));
        self.upkeep.checkpoint_revision = self.revision();
        self.upkeep.awaited = self.revision();
        self.upkeep.checkpointed_at = now;
        self.upkeep.appended_at_checkpoint = self.appender.bytes_appended;
        Ok(())
    }

    pub(super) fn write_checkpoint_slice(&mut self) -> Result<bool> {
        match self.upkeep.checkpoint.take() {
            None => Ok(false),
            Some(Checkpointing::Writing(writer)) => self.extend_checkpoint(writer),
            Some(publishing) => {
                self.upkeep.checkpoint = Some(publishing);
                self.publish_checkpoint()
            }
        }
    }

    fn extend_checkpoint(&mut self, mut writer: CheckpointWriter) -> Result<bool> {
        let has_room = writer.file.has_room(&self.space)?;
        let outcome = if has_room {
            writer.write_slice(&mut self.space, &mut self.state)
        } else {
            Ok(false)
        };
        self.upkeep.checkpoint = Some(match outcome {
            Ok(false) => Checkpointing::Writing(writer),
            Ok(true) => {
                self.upkeep.checkpoint_size = writer.file.written();
                self.space.allow_for_checkpoint(writer.file.written());
                Checkpointing::Publishing {
                    position: writer.position,
                    publication: Publication::Flushing(writer.file),
                    deleted: self.upkeep.deleted.clone(),
                }
            }
            Err(error) => {
                return writer
                    .abandon(&mut self.space, &mut self.state)
                    .and(Err(error));
            }
        });
        Ok(has_room)
    }

    fn publish_checkpoint(&mut self) -> Result<bool> {
        let upkeep = &mut self.upkeep;
        let Some(Checkpointing::Publishing {
            position,
            publication,
            deleted,
        }) = &mut upkeep.checkpoint
        else {
            return Ok(false);
        };
        // No cursor may be ahead of the log.
        if self.durable < upkeep.checkpoint_revision || !publication.poll(&mut self.space)? {
            return Ok(false);
        }
        // Only now can no crash bring their files back. Forgetting them is not logged.
        for segment in std::mem::take(deleted) {
            self.state.placement.retired.remove(&segment);
            upkeep.deleted.remove(&segment);
        }
        upkeep.checkpoints.insert(0, *position);
        let outdated = upkeep.checkpoints.drain(upkeep.checkpoints.len().min(2)..);
        upkeep.trash.extend(outdated.map(checkpoint_file));
        upkeep.checkpoint = None;
        Ok(true)
    }

    /// Cuts a file down a step at a time, because unlinking a large one holds the loop.
    pub(super) fn delete_slice(&mut self) -> Result<bool> {
        if let Some(index) = self
            .upkeep
            .trash
            .iter()
            .rposition(|name| !self.upkeep.is_pinned(name))
        {
            if self.truncate_step(&self.upkeep.trash[index].clone())? {
                self.upkeep.trash.remove(index);
            }
            return Ok(true);
        }
        let Some(segment) = self.next_to_delete() else {
            self.upkeep.deletion_allowance = 0;
            return Ok(false);
        };
        let step = self.space.geometry.step() as u64;
        let Some(allowance) = self.upkeep.deletion_allowance.checked_sub(step) else {
            self.upkeep.request_review();
            return Ok(false);
        };
        self.upkeep.deletion_allowance = allowance;
        if self.truncate_step(&segment.index_file())?
            && !self.keep_for_reuse(segment)?
            && self.truncate_step(&segment.file())?
        {
            self.upkeep.deleted.insert(segment);
        }
        Ok(true)
    }

    /// Deleting gives way to clients, but keeps ahead of what they append.
    pub(super) fn allow_deletion(&mut self, bytes: u64) {
        self.upkeep.deletion_allowance += bytes;
    }

    pub(super) fn next_to_delete(&self) -> Option<SegmentName> {
        let Upkeep {
            deleted,
            spares,
            compaction_revision,
            ..
        } = &self.upkeep;
        let retired = &self.state.placement.retired;
        let kept = || spares.kept.iter().chain(&spares.reused);
        if retired.len() == deleted.len() + kept().count() || self.durable < *compaction_revision {
            return None;
        }
        let mut names = retired.iter().map(|(name, ())| *name);
        names.find(|name| {
            !deleted.contains(name)
                && kept().all(|it| it != name)
                && !self.upkeep.is_pinned(&name.file())
        })
    }

    /// Returns whether the file is gone.
    fn truncate_step(&mut self, name: &str) -> Result<bool> {
        let Some(mut file) = self.space.disk.open(name)? else {
            return Ok(true);
        };
        if let Some(rest) = file.bytes().len().checked_sub(self.space.geometry.step()) {
            return file.resize(rest).map(|()| false);
        }
        drop(file);
        self.space.disk.remove(name).map(|()| true)
    }
}
