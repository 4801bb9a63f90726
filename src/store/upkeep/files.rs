//! The chores that write index and checkpoint files, and delete files.

use crate::store::checkpoint::CheckpointWriter;
use crate::store::error::Result;
use crate::store::format::index::Written;
use crate::store::format::names::{SegmentName, checkpoint_file};
use crate::store::space::Draft;
use crate::store::{Need, Store};
use crate::time::Moment;

pub struct IndexWriter {
    segment: SegmentName,
    draft: Draft,
    written: Written,
}

impl Store {
    /// Moves a sealed segment's index from the heap to its file. The directory is not flushed for
    /// it: an index that a crash takes away is rebuilt.
    pub(in crate::store) fn write_index_slice(&mut self) -> Result<bool> {
        let mut writer = match self.chores.index.take() {
            Some(writer) => writer,
            None => {
                // Where the log races, the segment just sealed is likely to be dead in a moment.
                let newest = self.log.name().id.0 - u64::from(self.chores.spares.is_racing);
                let unwritten = self.heap_indexes.keys().next().filter(|id| id.0 < newest);
                let Some(segment) = unwritten.and_then(|id| self.name_of(*id)) else {
                    return Ok(false);
                };
                let draft = Draft::start(&mut self.space, segment.index_file(), Need::Upkeep)?;
                IndexWriter {
                    segment,
                    draft,
                    written: Written::default(),
                }
            }
        };
        let id = writer.segment.id;
        let is_current = self.name_of(id) == Some(writer.segment);
        if !is_current || self.state.placement.live_bytes(id).is_none() {
            if is_current {
                self.heap_indexes.remove(&id);
            }
            return writer.draft.abandon(&mut self.space).map(|()| true);
        }
        match self.extend_index(&mut writer) {
            Ok(true) => drop(self.heap_indexes.remove(&id)),
            Ok(false) => self.chores.index = Some(writer),
            Err(error) => return writer.draft.abandon(&mut self.space).and(Err(error)),
        }
        Ok(true)
    }

    /// Returns whether the index is complete, and in its place.
    fn extend_index(&mut self, writer: &mut IndexWriter) -> Result<bool> {
        let IndexWriter {
            segment,
            draft,
            written,
        } = writer;
        let (index, mut slice) = (self.heap_indexes.entry(segment.id).or_default(), Vec::new());
        let is_complete = index.encode(
            segment.salt,
            written,
            &mut slice,
            self.space.geometry.slice(),
        );
        draft.append(&mut self.space, &slice, is_complete)?;
        if is_complete {
            self.shelf.close(segment.id);
            draft.publish(&mut self.space)?;
        }
        Ok(is_complete)
    }

    pub(super) fn start_checkpoint(&mut self, now: Moment) -> Result<()> {
        // The mark gives this checkpoint a position, and so a name, of its own.
        self.mark();
        self.healthy()?;
        let position = self.log.position();
        let writer = CheckpointWriter::start(&mut self.space, &mut self.state, position)?;
        self.chores.checkpoint = Some(writer);
        self.chores.checkpointed_at = now;
        self.chores.appended_at_checkpoint = self.appender.bytes_appended;
        Ok(())
    }

    pub(super) fn write_checkpoint_slice(&mut self) -> Result<bool> {
        let Some(mut writer) = self.chores.checkpoint.take() else {
            return Ok(false);
        };
        match self.extend_checkpoint(&mut writer) {
            Ok(true) => {
                let chores = &mut self.chores;
                chores.checkpoint_size = writer.draft.written();
                self.space.allow_for_checkpoint(chores.checkpoint_size);
                chores.checkpoints.insert(0, writer.position);
                let outdated = chores.checkpoints.drain(chores.checkpoints.len().min(2)..);
                chores.trash.extend(outdated.map(checkpoint_file));
            }
            Ok(false) => self.chores.checkpoint = Some(writer),
            Err(error) => {
                return writer
                    .abandon(&mut self.space, &mut self.state)
                    .and(Err(error));
            }
        }
        Ok(true)
    }

    /// Returns whether the checkpoint is complete, and durably in its place.
    fn extend_checkpoint(&mut self, writer: &mut CheckpointWriter) -> Result<bool> {
        let is_complete = writer.write_slice(&mut self.space, &mut self.state)?;
        if is_complete {
            // No cursor may be ahead of the log.
            self.flush()?;
            writer.draft.publish(&mut self.space)?;
            self.space.disk.flush_directory()?;
            // Only now can no crash bring their files back. Forgetting them is not logged.
            for segment in std::mem::take(&mut self.chores.deleted) {
                self.state.placement.retired.remove(&segment);
            }
        }
        Ok(is_complete)
    }

    /// Cuts a file down a step at a time, because unlinking a large one holds the loop.
    pub(super) fn delete_slice(&mut self) -> Result<bool> {
        if let Some(name) = self.chores.trash.last().cloned() {
            if self.wear_away(&name)? {
                self.chores.trash.pop();
            }
            return Ok(true);
        }
        let Some(segment) = self.next_to_delete() else {
            self.chores.deletion_allowance = 0;
            return Ok(false);
        };
        let step = self.space.geometry.step() as u64;
        let Some(allowance) = self.chores.deletion_allowance.checked_sub(step) else {
            self.chores.request_review();
            return Ok(false);
        };
        self.chores.deletion_allowance = allowance;
        if self.wear_away(&segment.index_file())?
            && !self.keep_for_reuse(segment)?
            && self.wear_away(&segment.file())?
        {
            self.chores.deleted.insert(segment);
        }
        Ok(true)
    }

    /// Deleting gives way to clients, but keeps ahead of what they append.
    pub(super) fn allow_deletion(&mut self, bytes: u64) {
        self.chores.deletion_allowance += bytes;
    }

    fn next_to_delete(&self) -> Option<SegmentName> {
        let (deleted, kept) = (&self.chores.deleted, &self.chores.spares.kept);
        let retired = &self.state.placement.retired;
        if retired.len() == deleted.len() + kept.len() {
            return None;
        }
        let mut names = retired.iter().map(|(name, ())| *name);
        names.find(|name| !deleted.contains(name) && !kept.contains(name))
    }

    /// Returns whether the file is gone.
    fn wear_away(&mut self, name: &str) -> Result<bool> {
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
