//! What holds a consumer back from its next delivery: a timer, the drive, or its group.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Consumers;
use crate::broker::{ConsumerId, Tag};
use crate::store::{CursorId, Seq};
use crate::time::Moment;

/// A consumer whose next message is not in the page cache looks again after this long.
const DRIVE_PATIENCE: Duration = Duration::from_micros(500);

impl Consumers {
    pub(super) fn run_timers(&mut self, now: Moment) {
        while let Some(id) = pop_due(&mut self.pull_deadlines, now) {
            self.wake(id);
        }
        while let Some(id) = pop_due(&mut self.awaiting_repeats, now) {
            if self.slots.contains_key(&id) {
                self.get_mut(id).awaits_repeats = false;
                self.wake(id);
            }
        }
        while let Some((cursor, seq)) = self.redelivery_delays.next_due(now) {
            self.offer_again(cursor, seq);
        }
        while let Some(id) = self
            .awaiting_drive
            .0
            .pop_if(|_| self.awaiting_drive.1 <= now)
        {
            if self.slots.contains_key(&id) {
                self.wake(id);
            }
        }
    }

    pub(super) fn await_drive(&mut self, slot: usize, cursor: CursorId, now: Moment) {
        self.slab[slot].reader.mark_readable(cursor);
        if self.awaiting_drive.0.is_empty() {
            self.awaiting_drive.1 = now.after(DRIVE_PATIENCE);
        }
        self.awaiting_drive.0.push(self.slab[slot].id);
    }

    pub(super) fn await_repeats(&mut self, slot: usize, cursor: CursorId) {
        let consumer = &mut self.slab[slot];
        consumer.reader.mark_readable(cursor);
        consumer.awaits_repeats = true;
        self.awaiting_repeats
            .insert((consumer.spec.repeats_from, consumer.id));
    }

    pub(super) fn next_tag(&mut self) -> Tag {
        self.last_tag += 1;
        Tag(self.last_tag)
    }

    /// If a consumer of higher priority can take the message, has this one wait until it has
    /// looked. Going on in another lane meanwhile would break the order.
    pub(super) fn follow_leader(&mut self, slot: usize, cursor: CursorId, seq: Seq) -> bool {
        let follower = &self.slab[slot];
        let mut higher = self.groups[&cursor.subscription]
            .outranking(follower)
            .map(|id| &self[id]);
        let leader = higher
            .find(|it| it.has_credit() && !it.is_blocked && !it.reader.has_passed(cursor, seq));
        let (Some(leader), follower) = (leader.map(|leader| leader.id), follower.id) else {
            return false;
        };
        drop(higher);
        self.slab[slot].reader.mark_readable(cursor);
        self.mark_readable(leader, cursor);
        self.get_mut(leader).followers.insert((follower, cursor));
        true
    }

    pub(super) fn release_followers(&mut self, leader: ConsumerId) {
        while let Some((follower, cursor)) = self.get_mut(leader).followers.pop_first() {
            if self.slots.contains_key(&follower) {
                self.mark_readable(follower, cursor);
            }
        }
    }
}

fn pop_due(timers: &mut BTreeSet<(Moment, ConsumerId)>, now: Moment) -> Option<ConsumerId> {
    timers.first().filter(|(at, _)| *at <= now)?;
    timers.pop_first().map(|(_, id)| id)
}
