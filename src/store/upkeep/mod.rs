//! The store's own work, cut into steps that each hold the loop for well under a millisecond.
//!
//! A review, at most ten times a second and only after a change, decides what there is to do.
//! The chores then take turns, one step each.

mod compaction;
mod files;
mod plan;
mod spares;
mod sweep;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use self::compaction::Compaction;
use self::files::IndexWriter;
use self::plan::Survey;
use self::spares::Spares;
use super::checkpoint::CheckpointWriter;
use super::error::{Result, StoreError};
use super::format::names::SegmentName;
use super::{LaneId, Need, Position, Revision, Seq, Store};
use crate::time::Moment;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Between checkpoints that are taken only so that segments can go.
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(500);
/// How long the log is quiet after a flush before a mark says that it was flushed.
const MARK_DELAY: Duration = Duration::from_millis(5);
const MAX_STEPS_PER_TURN: u64 = 64;

/// Returns whether it found anything to do.
type Chore = fn(&mut Store) -> Result<bool>;

const CHORES: [Chore; 7] = [
    Store::prepare_spare,
    Store::sweep_slice,
    Store::write_index_slice,
    Store::write_checkpoint_slice,
    Store::compact_slice,
    Store::delete_slice,
    Store::refill_slice,
];

#[derive(Default)]
pub(super) struct Chores {
    /// The usable checkpoints, newest first: the one that recovery loads, and its fallback.
    pub checkpoints: Vec<Position>,
    checkpoint: Option<CheckpointWriter>,
    checkpoint_size: usize,
    checkpointed_at: Moment,
    appended_at_checkpoint: u64,
    index: Option<IndexWriter>,
    compaction: Option<Compaction>,
    sweeping: BTreeMap<LaneId, Range<Seq>>,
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
    /// For each chore: it found the disk full, and waits for the next review.
    resting: [bool; CHORES.len()],
    next_chore: usize,
    is_busy: bool,
    appended_at_upkeep: u64,
    marked: Revision,
    /// The latest revision that upkeep has seen, and when it first did.
    latest: (Revision, Moment),
}

impl Chores {
    pub fn new(checkpoints: Vec<Position>) -> Self {
        Self {
            checkpoints,
            ..Self::default()
        }
    }

    pub fn request_review(&mut self) {
        self.reviewed = None;
    }
}

impl Store {
    /// Does one step, and more in proportion to what was appended, so that it keeps up with any load.
    pub fn upkeep(&mut self, now: Moment) -> Result<()> {
        self.healthy()?;
        let outcome = self.do_chores(now);
        let outcome = outcome.and_then(|()| self.log.prime(self.space.geometry.slice()));
        self.or_stop(outcome)?;
        self.write_out()
    }

    /// When upkeep next has something to do, if nothing else happens.
    pub fn deadline(&self) -> Moment {
        let chores = &self.chores;
        if chores.is_busy {
            return Moment::ORIGIN;
        }
        let review = self
            .wants_review()
            .then(|| chores.reviewed_at.after(REVIEW_INTERVAL));
        let mark = self.wants_mark().then(|| chores.latest.1.after(MARK_DELAY));
        review
            .into_iter()
            .chain(mark)
            .min()
            .unwrap_or(Moment::NEVER)
    }

    fn wants_review(&self) -> bool {
        self.chores.reviewed != Some(self.revision())
    }

    fn wants_mark(&self) -> bool {
        self.chores.marked != self.revision() && self.is_durable(self.revision())
    }

    fn do_chores(&mut self, now: Moment) -> Result<()> {
        let is_quiet = self.chores.latest.0 == self.revision();
        if !is_quiet {
            self.chores.latest = (self.revision(), now);
        } else if self.wants_mark() && now.since(self.chores.latest.1) >= MARK_DELAY {
            self.chores.marked = self.revision();
            self.mark();
        }
        if self.wants_review() && now.since(self.chores.reviewed_at) >= REVIEW_INTERVAL {
            match self.review(now) {
                Err(StoreError::Full) => self.chores.request_review(),
                outcome => outcome?,
            }
        }
        let appended = self.appender.bytes_appended;
        let fresh = appended - std::mem::replace(&mut self.chores.appended_at_upkeep, appended);
        let spare_time = u64::from(is_quiet || self.is_full());
        self.allow_deletion(2 * fresh + spare_time * self.space.geometry.step() as u64);
        let steps = 1 + fresh / (self.space.geometry.slice() as u64 / 2);
        for _ in 0..steps.min(MAX_STEPS_PER_TURN) {
            self.chores.is_busy = self.step()?;
            if !self.chores.is_busy {
                break;
            }
            self.chores.request_review();
        }
        Ok(())
    }

    fn step(&mut self) -> Result<bool> {
        for _ in 0..CHORES.len() {
            let chore = self.chores.next_chore;
            self.chores.next_chore = (chore + 1) % CHORES.len();
            if self.chores.resting[chore] {
                continue;
            }
            match CHORES[chore](self) {
                Ok(false) => {}
                Err(StoreError::Full) => {
                    self.chores.resting[chore] = true;
                    self.chores.request_review();
                }
                outcome => return outcome,
            }
        }
        Ok(false)
    }

    fn review(&mut self, now: Moment) -> Result<()> {
        (self.chores.reviewed, self.chores.reviewed_at) = (Some(self.revision()), now);
        self.chores.resting = Default::default();
        self.start_sweep();
        self.review_spares(now);
        self.allow_deletion(self.space.geometry.segment as u64 / 8);
        let is_pressed = self.is_full();
        if is_pressed && self.active_segment_is_wasteful() {
            self.roll(Need::Upkeep)?;
        }
        let survey = Survey::of(self, is_pressed);
        let horizon = self
            .chores
            .checkpoints
            .get(1)
            .map(|fallback| fallback.segment);
        if self.chores.compaction.is_none() {
            self.reclaim(&survey, horizon.unwrap_or_default())?;
        }
        let is_held_back = survey.wants_beyond(horizon.unwrap_or_default());
        if self.chores.checkpoint.is_none() && self.wants_checkpoint(is_held_back, now) {
            self.start_checkpoint(now)?;
        }
        if is_held_back {
            self.chores.request_review();
        }
        Ok(())
    }

    fn wants_checkpoint(&self, frees_segments: bool, now: Moment) -> bool {
        let chores = &self.chores;
        let replay = self.appender.bytes_appended - chores.appended_at_checkpoint;
        // A large checkpoint is taken less often, within what start-up and the disk can bear.
        let (segment, size) = (self.space.geometry.segment, chores.checkpoint_size);
        let longest_replay = (32 * size).clamp(2 * segment, 8 * segment).max(2 * size);
        let pause = CHECKPOINT_PAUSE * (16 * size / segment).clamp(1, 4) as u32;
        let newest = chores
            .checkpoints
            .first()
            .map_or(0, |position| position.segment.0);
        replay >= longest_replay as u64
            || self.log.name().id.0 > newest + 2 && chores.appended_at_checkpoint == 0
            || (frees_segments || chores.checkpoints.len() < 2)
                && now.since(chores.checkpointed_at) >= pause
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
