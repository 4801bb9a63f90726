//! What upkeep has been asked to do, and by when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::RETRY_WHEN_FULL;
use crate::store::{CursorId, DestinationId, LaneId, Seq, SubscriptionId};
use crate::time::{Moment, Now};

/// Publishers count as active for this long after the last message.
const PUBLISHERS_ACTIVE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    FinishCommits,
    PublishDelayed,
    Rewind,
    Scan,
    Expire,
    Trim,
    TrimNonDurables,
    TrimStore,
    RemoveAbandoned,
    ExpireSetAside,
    OfferAgain,
    LogCounts,
    RemoveUnused,
    EndSessions,
    ExpireLastValues,
}

impl Task {
    pub const ALL: [Self; 15] = [
        Self::FinishCommits,
        Self::PublishDelayed,
        Self::Rewind,
        Self::Scan,
        Self::Expire,
        Self::Trim,
        Self::TrimNonDurables,
        Self::TrimStore,
        Self::RemoveAbandoned,
        Self::ExpireSetAside,
        Self::OfferAgain,
        Self::LogCounts,
        Self::RemoveUnused,
        Self::EndSessions,
        Self::ExpireLastValues,
    ];
}

/// At the start, every task is due.
#[derive(Default)]
pub struct Agenda {
    due: [Moment; Task::ALL.len()],
    /// The lanes that have got messages which nobody has been told of, with the first and the
    /// count.
    grown: BTreeMap<LaneId, (Seq, usize)>,
    appends: usize,
    last_publish: Option<Moment>,
    to_trim: BTreeSet<DestinationId>,
    /// The cursors whose limit has to be checked, because messages have come back to them.
    returned: BTreeSet<CursorId>,
    to_offer: BTreeSet<CursorId>,
    /// The durables that have gone offline since upkeep last looked.
    offline: Vec<SubscriptionId>,
    /// Some destination's `remove_offline_after` may have changed.
    has_new_offline_rule: bool,
    /// The destinations that have just got a `remove_unused_after`.
    new_unused_rules: Vec<DestinationId>,
}

impl Agenda {
    pub fn soon(&mut self, task: Task) {
        self.by(task, Moment::ORIGIN);
    }

    pub fn by(&mut self, task: Task, deadline: Moment) {
        let due = &mut self.due[task as usize];
        *due = deadline.min(*due);
    }

    pub fn deadline(&self) -> Moment {
        let growth = if self.grown.is_empty() {
            Moment::NEVER
        } else {
            Moment::ORIGIN
        };
        self.due.into_iter().fold(growth, Moment::min)
    }

    pub fn note_append(&mut self, lane: LaneId, seq: Seq) {
        self.appends += 1;
        self.grown.entry(lane).or_insert((seq, 0)).1 += 1;
    }

    pub fn note_publisher(&mut self, now: Now) {
        self.last_publish = Some(now.mono);
    }

    pub fn has_publishers(&self, now: Now) -> bool {
        self.last_publish
            .is_some_and(|at| now.mono.since(at) < PUBLISHERS_ACTIVE)
    }

    pub fn note_offline(&mut self, durable: SubscriptionId) {
        self.offline.push(durable);
        self.soon(Task::RemoveAbandoned);
    }

    pub fn note_unused_rule(&mut self, id: DestinationId) {
        self.new_unused_rules.push(id);
        self.soon(Task::RemoveUnused);
    }

    pub(super) fn next_new_unused_rule(&mut self) -> Option<DestinationId> {
        self.new_unused_rules.pop()
    }

    pub fn note_offline_rule(&mut self) {
        self.has_new_offline_rule = true;
        self.soon(Task::RemoveAbandoned);
    }

    /// The cursor's consumers have passed a message that could be neither sent nor dead-lettered.
    pub fn offer_again_later(&mut self, cursor: CursorId, now: Now) {
        self.to_offer.insert(cursor);
        self.by(Task::OfferAgain, now.mono.after(RETRY_WHEN_FULL));
    }

    pub(super) fn request_trim(&mut self, destination: DestinationId) {
        self.to_trim.insert(destination);
        self.soon(Task::Trim);
    }

    pub(super) fn request_trim_of(&mut self, cursor: CursorId) {
        self.returned.insert(cursor);
        self.soon(Task::Trim);
    }

    pub(super) fn take_if_due(&mut self, task: Task, now: Now) -> bool {
        let is_due = self.due[task as usize] <= now.mono;
        if is_due {
            self.due[task as usize] = Moment::NEVER;
        }
        is_due
    }

    pub(super) fn next_growth(&mut self) -> Option<(LaneId, Seq, usize)> {
        self.grown
            .pop_first()
            .map(|(lane, (first, count))| (lane, first, count))
    }

    pub(super) fn take_appends(&mut self) -> usize {
        std::mem::take(&mut self.appends)
    }

    pub(super) fn take_destinations_to_trim(&mut self) -> BTreeSet<DestinationId> {
        std::mem::take(&mut self.to_trim)
    }

    pub(super) fn next_returned(&mut self) -> Option<CursorId> {
        self.returned.pop_first()
    }

    pub(super) fn has_trims(&self) -> bool {
        !self.to_trim.is_empty() || !self.returned.is_empty()
    }

    pub(super) fn take_cursors_to_offer(&mut self) -> BTreeSet<CursorId> {
        std::mem::take(&mut self.to_offer)
    }

    pub(super) fn next_offline(&mut self) -> Option<SubscriptionId> {
        self.offline.pop()
    }

    pub(super) fn take_new_offline_rule(&mut self) -> bool {
        std::mem::take(&mut self.has_new_offline_rule)
    }
}
