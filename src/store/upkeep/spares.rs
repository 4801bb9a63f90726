//! Has the next segment ready before the log needs it.
//!
//! While the log races through segments in large flushes, a few retired ones are kept and reused.

use std::time::Duration;

use crate::store::error::Result;
use crate::store::format::names::SegmentName;
use crate::store::log::Blank;
use crate::store::{Need, SegmentId, Store};
use crate::time::Moment;

/// The log races if it fills a segment within this time.
const RACING_PACE: Duration = Duration::from_secs(2);
/// Segments retire in twos, after each checkpoint.
const MAX_KEPT: usize = 4;

#[derive(Default)]
pub struct Spares {
    pub is_racing: bool,
    /// Retired segments whose files are whole.
    pub kept: Vec<SegmentName>,
    /// The active segment at the last review.
    active: Option<SegmentId>,
    rolled_at: Option<Moment>,
}

impl Store {
    pub(super) fn review_spares(&mut self, now: Moment) {
        let has_large_flushes = self.log.usual_flush() >= self.space.geometry.slice() / 32;
        let (active, has_room) = (self.log.name().id, !self.is_full());
        let spares = &mut self.chores.spares;
        if spares.active.replace(active).is_some_and(|id| id != active) {
            spares.rolled_at = Some(now);
        }
        spares.is_racing = has_large_flushes
            && has_room
            && spares
                .rolled_at
                .is_some_and(|at| now.since(at) < RACING_PACE);
        if spares.is_racing {
            // Only a review notices that the race is over.
            self.chores.request_review();
        } else {
            spares.kept.clear();
        }
    }

    /// Returns whether the retired segment's file is to be left as it is.
    pub(super) fn keep_for_reuse(&mut self, retired: SegmentName) -> Result<bool> {
        let spares = &mut self.chores.spares;
        if !spares.is_racing || spares.kept.len() == MAX_KEPT {
            return Ok(false);
        }
        let file = self.space.disk.open(&retired.file())?;
        let is_whole = file.is_some_and(|file| file.bytes().len() == self.space.geometry.segment);
        spares.kept.extend(is_whole.then_some(retired));
        Ok(is_whole)
    }

    pub(super) fn prepare_spare(&mut self) -> Result<bool> {
        let is_due = self.log.spare.is_none()
            && self.log.end() > self.space.geometry.segment / 2
            && !self.is_full();
        if !is_due {
            return Ok(false);
        }
        let id = self.log.next_id();
        self.log.spare = Some(match self.chores.spares.kept.pop() {
            None => Blank::prepare(&mut self.space, id, Need::NewData)?,
            Some(retired) => {
                let blank = Blank::reuse(&mut self.space, id, retired)?;
                self.chores.deleted.insert(retired);
                blank
            }
        });
        Ok(true)
    }
}
