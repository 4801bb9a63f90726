//! The store's own work, cut into steps that are short and never wait for a flush.
//!
//! A review decides what there is to do: only after a change, and at most ten times a second unless
//! the disk would fill faster. The tasks then take turns, one step each.

mod compaction;
mod files;
mod plan;
mod spares;
mod sweep;

use std::collections::BTreeSet;
use std::time::Duration;

use self::compaction::Compaction;
use self::files::{Checkpointing, IndexWriter};
use self::plan::SegmentUsage;
use self::spares::Spares;
use self::sweep::Sweep;

use super::backup::PinnedFiles;
use super::error::{Result, StoreError};
use super::format::names::SegmentName;
use super::{Need, Position, Revision, Store};
use crate::time::Moment;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Between checkpoints that are taken only so that segments can go.
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(500);
/// How long the log is quiet after a flush before a mark says that it was flushed.
const MARK_DELAY: Duration = Duration::from_millis(5);
/// How often an idle broker on shared storage makes sure that it has no successor.
const OWNERSHIP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_STEPS_PER_TURN: u64 = 64;
/// With room for fewer segments than this, the disk counts as short of room.
const COMFORTABLE_SEGMENTS: u64 = 4;

/// Returns whether it found anything to do.
type Task = fn(&mut Store) -> Result<bool>;

const TASKS: [Task; 7] = [
    Store::write_checkpoint_slice,
    Store::compact_slice,
    Store::prepare_spare,
    Store::sweep_slice,
    Store::write_index_slice,
    Store::delete_slice,
    Store::refill_slice,
];

/// The tasks that come first in [`TASKS`], and need room in order to free more.
const RECLAIMING_TASKS: usize = 2;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The usable checkpoints, newest first: the one that recovery loads, and its fallback.
    pub checkpoints: Vec<Position>,
    checkpoint: Option<Checkpointing>,
    /// The revision that the checkpoint under way reflects.
    checkpoint_revision: Revision,
    /// The revision that includes the last swap of segments.
    compaction_revision: Revision,
    /// Upkeep wants a flush until this revision is durable.
    pub awaited: Revision,
    checkpoint_size: usize,
    checkpointed_at: Moment,
    appended_at_checkpoint: u64,
    index: Option<IndexWriter>,
    compaction: Option<Compaction>,
    sweep: Sweep,
    /// At the last review, some room could be had back by checkpoints and compaction.
    can_reclaim: bool,
    pub is_short_of_room: bool,
    /// The files that a backup is copying.
    pub pinned: Option<PinnedFiles>,
    ownership_checked_at: Moment,
    /// Files to delete, a step at a time.
    trash: Vec<String>,
    /// The retired segments whose files are gone, but perhaps not durably.
    deleted: BTreeSet<SegmentName>,
    /// How many bytes may be deleted although clients keep the loop busy.
    deletion_allowance: u64,
    spares: Spares,
    /// `None` if the next review is due whether or not anything changes.
    reviewed: Option<Revision>,
    reviewed_at: Moment,
    appended_at_review: u64,
    /// For each task: it found the disk full, and waits for the next review.
    resting: [bool; TASKS.len()],
    next_task: usize,
    is_busy: bool,
    appended_at_upkeep: u64,
    marked: Revision,
    /// The latest revision that upkeep has seen, and when it first did.
    latest: (Revision, Moment),
}

impl Upkeep {
    pub fn new(checkpoints: Vec<Position>) -> Self {
        Self {
            checkpoints,
            ..Self::default()
        }
    }

    fn is_pinned(&self, name: &str) -> bool {
        self.pinned
            .as_ref()
            .is_some_and(|pinned| pinned.contains(name))
    }

    pub fn request_review(&mut self) {
        self.reviewed = None;
    }
}

impl Store {
    /// Does one step, and more in proportion to what was appended, so that it keeps up with any
    /// load.
    pub fn upkeep(&mut self, now: Moment) -> Result<()> {
        self.healthy()?;
        let outcome = self.run_tasks(now);
        let outcome = outcome.and_then(|()| self.log.prezero(self.space.geometry.slice()));
        self.or_stop(outcome)?;
        self.write_out()
    }

    /// When upkeep next has something to do, if nothing else happens.
    pub fn deadline(&self) -> Moment {
        let upkeep = &self.upkeep;
        if upkeep.is_busy {
            return Moment::ORIGIN;
        }
        let review = self
            .wants_review()
            .then(|| upkeep.reviewed_at.after(self.review_interval()));
        let mark = self.wants_mark().then(|| upkeep.latest.1.after(MARK_DELAY));
        let backup = upkeep.pinned.as_ref().map(|pinned| pinned.until);
        [review, mark, backup, self.next_ownership_check()]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Moment::NEVER)
    }

    /// Whether a flush of any file is under way, after which upkeep has more to do.
    pub fn is_waiting_for_disk(&self) -> bool {
        let Upkeep {
            checkpoint,
            index,
            compaction,
            ..
        } = &self.upkeep;
        let prepares_spare = self
            .log
            .spare
            .as_ref()
            .is_some_and(|spare| !spare.is_ready());
        self.is_flushing()
            || prepares_spare
            || checkpoint.is_some()
            || index.is_some()
            || compaction.is_some()
    }

    /// Whether the reserve is so low that nothing more should be logged until upkeep has had some
    /// room back. Where there is none to be had, acks are the only way to make some.
    pub fn is_reclaiming(&self) -> bool {
        self.space.is_reserve_low() && self.upkeep.can_reclaim || self.is_out_of_room()
    }

    fn review_interval(&self) -> Duration {
        let appended = self.appender.bytes_appended - self.upkeep.appended_at_review;
        if appended >= self.space.geometry.segment as u64 {
            Duration::ZERO
        } else if self.is_pressed() && !self.is_out_of_room() {
            REVIEW_INTERVAL / 20
        } else {
            REVIEW_INTERVAL
        }
    }

    /// Whether room is needed now, and can be had back.
    fn is_pressed(&self) -> bool {
        self.is_reclaiming() || self.is_short_of_room() && self.upkeep.can_reclaim
    }

    fn wants_review(&self) -> bool {
        self.upkeep.reviewed != Some(self.revision()) || self.is_reclaiming()
    }

    fn wants_mark(&self) -> bool {
        self.upkeep.marked != self.revision()
            && self.durable == self.revision()
            && !self.is_flushing()
            && !self.is_out_of_room()
    }

    fn next_ownership_check(&self) -> Option<Moment> {
        self.space
            .disk
            .is_shared()
            .then(|| self.upkeep.ownership_checked_at.after(OWNERSHIP_INTERVAL))
    }

    fn run_tasks(&mut self, now: Moment) -> Result<()> {
        if self.next_ownership_check().is_some_and(|due| due <= now) {
            self.upkeep.ownership_checked_at = now;
            self.space.disk.check_ownership()?;
        }
        // A backup gives way when the room that it holds back is needed.
        if self.upkeep.pinned.as_ref().is_some_and(|pinned| {
            pinned.until <= now || self.is_full() && !self.state.placement.retired.is_empty()
        }) {
            self.end_backup();
        }

        let is_quiet = self.upkeep.latest.0 == self.revision();
        if !is_quiet {
            self.upkeep.latest = (self.revision(), now);
        } else if self.wants_mark() && now.since(self.upkeep.latest.1) >= MARK_DELAY {
            self.mark();
            // A mark that starts a segment cannot say that the one before is flushed, so another
            // follows.
            if self.log.is_predecessor_durable() {
                self.upkeep.marked = self.revision();
            }
        }
        if self.wants_review() && now.since(self.upkeep.reviewed_at) >= self.review_interval() {
            match self.review(now) {
                Err(StoreError::Full) => {
                    self.upkeep.can_reclaim = false;
                    self.upkeep.request_review();
                }
                outcome => outcome?,
            }
        }
        let appended = self.appender.bytes_appended;
        let fresh = appended - std::mem::replace(&mut self.upkeep.appended_at_upkeep, appended);
        let spare_time = u64::from(is_quiet || self.is_full());
        self.allow_deletion(2 * fresh + spare_time * self.space.geometry.step() as u64);
        let steps = 1 + fresh / (self.space.geometry.slice() as u64 / 2);
        for _ in 0..steps.min(MAX_STEPS_PER_TURN) {
            self.upkeep.is_busy = self.step()?;
            if !self.upkeep.is_busy {
                break;
            }
            self.upkeep.request_review();
        }
        Ok(())
    }

    fn step(&mut self) -> Result<bool> {
        for _ in 0..TASKS.len() {
            let task = self.upkeep.next_task;
            self.upkeep.next_task = (task + 1) % TASKS.len();
            if self.upkeep.resting[task] {
                continue;
            }
            match TASKS[task](self) {
                Ok(false) => {}
                Err(StoreError::Full) => {
                    self.upkeep.resting[task] = true;
                    if task < RECLAIMING_TASKS {
                        self.upkeep.can_reclaim = false;
                    }
                    self.upkeep.request_review();
                }
                outcome => return outcome,
            }
        }
        Ok(false)
    }

    fn review(&mut self, now: Moment) -> Result<()> {
        (self.upkeep.reviewed, self.upkeep.reviewed_at) = (Some(self.revision()), now);
        self.upkeep.appended_at_review = self.appender.bytes_appended;
        let has_failed = self.upkeep.resting[..RECLAIMING_TASKS].contains(&true);
        self.upkeep.resting = Default::default();
        let free_segments = self.space.disk.available() / self.space.geometry.segment as u64;
        self.upkeep.is_short_of_room = free_segments < COMFORTABLE_SEGMENTS;
        self.start_sweep();
        self.review_spares(now);
        self.allow_deletion(self.space.geometry.segment as u64 / 8);
        let is_disk_full = self.is_full();
        if is_disk_full && self.active_segment_is_wasteful() && !self.is_out_of_room() {
            self.log_deferred();
            self.roll(Need::Log)?;
        }
        // A large message can be refused while small ones fit, and so while the disk is not full.
        let usage = SegmentUsage::of(self, is_disk_full || free_segments == 0);
        let horizon = self
            .upkeep
            .checkpoints
            .get(1)
            .map(|fallback| fallback.segment);
        if self.upkeep.compaction.is_none() {
            self.reclaim(&usage, horizon.unwrap_or_default())?;
        }
        let is_held_back = usage.wants_beyond(horizon.unwrap_or_default());
        let is_deleting =
            self.next_to_delete().is_some() || self.durable < self.upkeep.compaction_revision;
        self.upkeep.can_reclaim =
            !has_failed && (is_held_back || is_deleting || self.upkeep.compaction.is_some());
        if self.upkeep.checkpoint.is_none()
            && !self.is_out_of_room()
            && self.wants_checkpoint(is_held_back, now)
        {
            self.start_checkpoint(now)?;
        }
        if is_held_back {
            self.upkeep.request_review();
        }
        Ok(())
    }

    fn wants_checkpoint(&self, frees_segments: bool, now: Moment) -> bool {
        let upkeep = &self.upkeep;
        let replay = self.appender.bytes_appended - upkeep.appended_at_checkpoint;
        // A large checkpoint is taken less often, within what start-up and the disk can bear.
        let (segment, size) = (self.space.geometry.segment, upkeep.checkpoint_size);
        let longest_replay = (32 * size).clamp(2 * segment, 8 * segment).max(2 * size);
        let pause = match self.is_pressed() || upkeep.checkpoints.is_empty() {
            true => Duration::ZERO,
            false => CHECKPOINT_PAUSE * (16 * size / segment).clamp(1, 4) as u32,
        };
        let newest = upkeep
            .checkpoints
            .first()
            .map_or(0, |position| position.segment.0);
        replay >= longest_replay as u64
            || self.log.name().id.0 > newest + 2 && upkeep.appended_at_checkpoint == 0
            || (frees_segments || upkeep.checkpoints.len() < 2)
                && now.since(upkeep.checkpointed_at) >= pause
    }

    /// Only sealed segments give room back.
    fn active_segment_is_wasteful(&self) -> bool {
        let live = self
            .state
            .placement
            .live_bytes(self.log.name().id)
            .unwrap_or(0);
        let dead = (self.log.end() as u64).saturating_sub(live);
        dead > live.max(self.space.geometry.segment as u64 / 8)
    }

    fn refill_slice(&mut self) -> Result<bool> {
        if !self.space.wants_refill() {
            return Ok(false);
        }
        self.space.refill().map(|()| true)
    }
}
