//! Has the next segment ready before the log needs it.
//!
//! While the log fills segments quickly, in large flushes, a few retired ones are kept and reused.

use std::time::Duration;

use crate::store::empty_segment::Spare;
use crate::store::error::Result;
use crate::store::format::names::SegmentName;
use crate::store::{Need, SegmentId, Store};
use crate::time::Moment;

/// The log has a high rate if it fills a segment within this time.
const HIGH_RATE_INTERVAL: Duration = Duration::from_secs(2);
/// Segments retire in twos, after each checkpoint.
const MAX_KEPT: usize = 4;

#[derive(Default)]
pub struct Spares {
    pub is_high_rate: bool,
    /// Retired segments whose files are whole.
    pub kept: Vec<SegmentName>,
    /// The retired segment whose file the spare has taken over.
    pub reused: Option<SegmentName>,
    /// The active segment at the last review.
    active: Option<SegmentId>,
    rolled_at: Option<Moment>,
}

impl Store {
    pub(super) fn review_spares(&mut self, now: Moment) {
        let has_large_flushes = self.log.usual_flush() >= self.space.geometry.slice() / 32;
        let (active, has_room) = (self.log.name().id, !self.is_full());
        let spares = &mut self.upkeep.spares;
        if spares.active.replace(active).is_some_and(|id| id != active) {
            spares.rolled_at = Some(now);
        }
        spares.is_high_rate = has_large_flushes
            && has_room
            && spares
                .rolled_at
                .is_some_and(|at| now.since(at) < HIGH_RATE_INTERVAL);
        if spares.is_high_rate {
            // Only a review notices that the rate has fallen.
            self.upkeep.request_review();
        } else {
            spares.kept.clear();
        }
    }

    /// Returns whether the retired segment's file is to be left as it is.
    pub(super) fn keep_for_reuse(&mut self, retired: SegmentName) -> Result<bool> {
        let spares = &mut self.upkeep.spares;
        // A deposed owner could still rename such a file into the place of its successor's segment.
        if !spares.is_high_rate || self.space.disk.is_shared() || spares.kept.len() == MAX_KEPT {
            return Ok(false);
        }
        let file = self.space.disk.open(&retired.file())?;
        let is_whole = file.is_some_and(|file| file.bytes().len() == self.space.geometry.segment);
        spares.kept.extend(is_whole.then_some(retired));
        Ok(is_whole)
    }

    pub(super) fn prepare_spare(&mut self) -> Result<bool> {
        if let Some(spare) = &mut self.log.spare {
            return spare.advance(&mut self.space);
        }
        // The spare has been opened, so the name of the file that it took over is gone.
        self.upkeep.deleted.extend(self.upkeep.spares.reused.take());
        if self.log.end() <= self.space.geometry.segment / 2 || self.is_full() {
            return Ok(false);
        }
        let id = self.log.next_id();
        self.upkeep.spares.reused = self.upkeep.spares.kept.pop();
        self.log.spare = Some(match self.upkeep.spares.reused {
            None => Spare::allocate(&mut self.space, id, Need::NewData)?,
            Some(retired) => Spare::reuse(&mut self.space, id, retired)?,
        });
        Ok(true)
    }
}
