//! Applies the filters of subscribers who are away or behind, so that publishing does not have to.
//!
//! It works on a batch of one lane's messages at a time. Each message is read once, equal filters
//! share their evaluation, and each cursor then settles what it does not want in whole stretches.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::filter::{Filter, Rule};
use crate::broker::core::Core;
use crate::broker::links;
use crate::broker::upkeep::Task;
use crate::budget::{Budget, Progress};
use crate::selector::SelectorIndex;
use crate::store::{CursorId, Extent, LaneId, Seq, SubscriptionId};
use crate::time::{Moment, Now};

/// Messages gather for this long, and for [`DELAY_PER_FILTER`] more for each filter, so that what a
/// batch costs for each cursor is spread over many messages.
const DELAY: Duration = Duration::from_millis(20);
const DELAY_PER_FILTER: Duration = Duration::from_micros(50);
const MIN_BATCH: u64 = 4096;
const BATCH_PER_FILTER: u64 = 32;
/// A batch ends early when it holds this many messages or matches.
const MAX_BATCH_ENTRIES: usize = 1 << 20;

#[derive(Default)]
pub struct Scanner {
    /// The lanes that have unscanned messages, each with the time at which its batch starts.
    requested: BTreeMap<LaneId, Moment>,
    /// For each lane with many filters, how long its messages gather.
    delays: BTreeMap<LaneId, Duration>,
    batches: BTreeMap<LaneId, Batch>,
    /// The lane that was served last, so that a busy one cannot starve the others.
    last_served: LaneId,
}

impl Scanner {
    /// Returns when the lane's next batch is due.
    pub fn request(&mut self, lane: LaneId, now: Now) -> Moment {
        let delay = self.delays.get(&lane).copied().unwrap_or(DELAY);
        *self.requested.entry(lane).or_insert(now.mono.after(delay))
    }
}

#[derive(Clone, Copy)]
enum Stage {
    /// Gathers the filters, from this subscription on.
    Collecting(SubscriptionId),
    Evaluating,
    /// Settles for the member at this index, from this seq on.
    Settling(usize, Seq),
}

/// The subscriptions that share one evaluation.
struct Group {
    filter: Rc<Filter>,
    admitted: Vec<Seq>,
}

struct Batch {
    stage: Stage,
    /// The messages that have been evaluated.
    seqs: Range<Seq>,
    /// The bytes of the batch's messages before each of them, and then of all.
    bytes_before: Vec<u64>,
    groups: Vec<Group>,
    group_of_rule: HashMap<Rule, usize>,
    index: SelectorIndex,
    /// Each subscription with its group, and the filter that it had when it joined.
    members: Vec<(SubscriptionId, usize, Rc<Filter>)>,
    matches: usize,
}

impl Batch {
    fn new() -> Self {
        Self {
            stage: Stage::Collecting(SubscriptionId(0)),
            seqs: Seq::MAX..Seq::MAX,
            bytes_before: vec![0],
            groups: Vec::new(),
            group_of_rule: HashMap::new(),
            index: SelectorIndex::default(),
            members: Vec::new(),
            matches: 0,
        }
    }

    fn advance(&mut self, core: &mut Core, lane: LaneId, budget: &mut Budget) -> Progress {
        while !budget.is_spent() {
            self.stage = match self.stage {
                Stage::Collecting(from) => self.collect(core, lane, from, budget),
                Stage::Evaluating => self.evaluate(core, lane, budget),
                Stage::Settling(member, _) if member == self.members.len() => {
                    return Progress::Done;
                }
                Stage::Settling(member, from) => self.settle(core, lane, member, from, budget),
            };
        }
        Progress::More
    }

    fn collect(
        &mut self,
        core: &Core,
        lane: LaneId,
        from: SubscriptionId,
        budget: &mut Budget,
    ) -> Stage {
        budget.spend(1);
        let Some(id) = core.subscriptions.filtered(lane.destination(), from).next() else {
            return Stage::Evaluating;
        };
        if let (Some(cursor), Some(filter)) = (
            core.store.cursor(lane.cursor(id)),
            core.subscriptions.filter(id),
        ) {
            let first = cursor.next_owed(cursor.scanned()).unwrap_or(cursor.end());
            self.seqs = first.min(self.seqs.start)..first.min(self.seqs.start);
            let group = *self
                .group_of_rule
                .entry(filter.rule().clone())
                .or_insert_with(|| {
                    self.index.insert(filter.indexable(), self.groups.len());
                    self.groups.push(Group {
                        filter: filter.clone(),
                        admitted: Vec::new(),
                    });
                    self.groups.len() - 1
                });
            self.members.push((id, group, filter.clone()));
        }
        Stage::Collecting(id.next())
    }

    fn evaluate(&mut self, core: &mut Core, lane: LaneId, budget: &mut Budget) -> Stage {
        let length = MIN_BATCH
            .max(BATCH_PER_FILTER * self.members.len() as u64)
            .min(MAX_BATCH_ENTRIES as u64);
        let lane_end = core.store.lane(lane).map_or(Seq(0), |lane| lane.end());
        let end = lane_end.min(Seq(self.seqs.start.0.saturating_add(length)));
        let home = core.destinations.get(lane.destination());
        let kept_in = home.map(|home| home.address());
        let mut candidates = Vec::new();
        while self.seqs.end < end && self.matches < MAX_BATCH_ENTRIES {
            if budget.is_spent() {
                return Stage::Evaluating;
            }
            let located = core.store.locate(lane, self.seqs.end);
            let size = located.map_or(0, |it| it.size());
            budget.spend_on_bytes(size as usize);
            if let Some(located) = located
                && let Some(loaded) = core.store.read(&located)
            {
                let (message, stamp) = (&loaded.message, located.stamp());
                self.index.candidates(message, kept_in, &mut candidates);
                budget.spend(candidates.len() / 4);
                for group in &candidates {
                    let Group { filter, admitted } = &mut self.groups[*group];
                    budget.spend(filter.cost());
                    if links::admits(&core.links, filter, home, message, stamp) {
                        admitted.push(located.seq());
                        self.matches += 1;
                    }
                }
            }
            self.bytes_before
                .push(self.bytes_before[self.bytes_before.len() - 1] + u64::from(size));
            self.seqs.end = self.seqs.end.next();
        }
        Stage::Settling(0, Seq(0))
    }

    fn settle(
        &self,
        core: &mut Core,
        lane: LaneId,
        member: usize,
        from: Seq,
        budget: &mut Budget,
    ) -> Stage {
        budget.spend(1);
        let (id, group, filter) = &self.members[member];
        let next_member = Stage::Settling(member + 1, Seq(0));
        let is_unchanged = core
            .subscriptions
            .filter(*id)
            .is_some_and(|now| Rc::ptr_eq(now, filter));
        let Some(cursor) = core.store.cursor(lane.cursor(*id)).filter(|_| is_unchanged) else {
            return next_member;
        };
        // A rewind may have put unscanned messages before the batch, or behind this visit.
        let first = cursor
            .next_waiting(cursor.scanned())
            .unwrap_or(cursor.end());
        if first < self.seqs.start.max(from).min(cursor.end()) {
            return next_member;
        }
        let (id, admitted) = (cursor.id, &self.groups[*group].admitted);
        let Some(mut waiting) = cursor.first_waiting(first..self.seqs.end) else {
            let scanned = first.min(cursor.end()).max(cursor.scanned());
            core.store.note_scanned(id, scanned);
            return next_member;
        };
        let mut wanted = admitted[admitted.partition_point(|seq| *seq < waiting.start)..].iter();
        while !waiting.is_empty() && !budget.is_spent() {
            let next_wanted = wanted
                .next()
                .map_or(waiting.end, |seq| waiting.end.min(*seq));
            if waiting.start < next_wanted {
                budget.spend(1);
                core.store
                    .filter_out(id, self.extent(waiting.start..next_wanted));
            }
            waiting.start = next_wanted.next().min(waiting.end);
        }
        core.store.note_scanned(id, waiting.start);
        Stage::Settling(member, waiting.start)
    }

    fn extent(&self, seqs: Range<Seq>) -> Extent {
        let before = |seq: Seq| self.bytes_before[(seq.0 - self.seqs.start.0) as usize];
        Extent::new(seqs.clone(), before(seqs.end) - before(seqs.start))
    }
}

/// Goes on with the lane's batch, or starts one. It is done when that batch is.
fn scan_lane(core: &mut Core, lane: LaneId, budget: &mut Budget) -> Progress {
    let mut batch = core.scanner.batches.remove(&lane).unwrap_or_else(|| {
        core.scanner.requested.remove(&lane);
        Batch::new()
    });
    if batch.advance(core, lane, budget) == Progress::More {
        core.scanner.batches.insert(lane, batch);
        core.agenda.soon(Task::Scan);
        return Progress::More;
    }
    let scanner = &mut core.scanner;
    match DELAY_PER_FILTER * batch.members.len() as u32 {
        extra if extra > DELAY => scanner.delays.insert(lane, DELAY + extra),
        _ => scanner.delays.remove(&lane),
    };
    let unscanned = core
        .store
        .lane(lane)
        .map_or(0, |lane| lane.end().0.saturating_sub(batch.seqs.end.0));
    if unscanned > 0 {
        let due = scanner.request(lane, core.now);
        let is_behind = unscanned >= batch.seqs.end.0 - batch.seqs.start.0;
        let due = if is_behind { core.now.mono } else { due };
        scanner.requested.insert(lane, due);
        core.agenda.by(Task::Scan, due);
    }
    Progress::Done
}

/// Works on the batches that are due. Returns when there is more to do.
pub fn scan_requested(core: &mut Core, budget: &mut Budget) -> Moment {
    loop {
        let Scanner {
            requested,
            batches,
            last_served,
            ..
        } = &core.scanner;
        let after = LaneId(last_served.0 + 1);
        let in_turn = requested.range(after..).chain(requested.range(..after));
        let due = in_turn
            .filter(|(_, due)| **due <= core.now.mono)
            .map(|(lane, _)| lane);
        let Some(lane) = batches.keys().chain(due).next().copied() else {
            return requested.values().copied().min().unwrap_or(Moment::NEVER);
        };
        core.scanner.last_served = lane;
        if scan_lane(core, lane, budget) == Progress::More {
            return Moment::ORIGIN;
        }
    }
}

/// Has the cursor's filter applied up to `end`, so that its counts are exact so far.
pub fn catch_up(core: &mut Core, id: CursorId, end: Seq, budget: &mut Budget) -> Progress {
    let is_filtered = core.subscriptions.filter(id.subscription).is_some()
        && core.destinations.get(id.lane.destination()).is_some();
    let is_behind = |core: &Core| {
        let cursor = core.store.cursor(id);
        cursor
            .and_then(|it| it.next_waiting(it.scanned()))
            .is_some_and(|first| first < end)
    };
    while is_filtered && is_behind(core) {
        if scan_lane(core, id.lane, budget) == Progress::More {
            return Progress::More;
        }
    }
    Progress::Done
}
