//! Discards the oldest messages of the backlogs that are over a limit, and lets go of what topics
//! have retained for too long or have too much of.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use crate::broker::core::Core;
use crate::broker::publish::Cap;
use crate::broker::subscriptions::catch_up;
use crate::budget::{Budget, Progress};
use crate::config::Overflow;
use crate::store::catalog::Subscription;
use crate::store::{
    Cause, Change, CursorId, DestinationId, Extent, Located, Seq, SizeCache, Stamp, Store,
    SubscriptionId, Tally,
};
use crate::time::Moment;

/// Retention by time is this exact, so that a busy topic is not trimmed for every message.
const RETENTION_PRECISION: Duration = Duration::from_millis(100);

/// For when a limit has changed, or a backlog has grown by anything but a publish.
pub fn reconsider_limits(core: &mut Core, id: DestinationId) {
    core.quotas.forget(id);
    request_trim(core, id);
}

/// For when a backlog in the destination has grown.
pub fn request_trim(core: &mut Core, id: DestinationId) {
    if let Some(destination) = core.destinations.get(id) {
        let may_be_over = Cap::of(destination, Overflow::DiscardOldest).is_some()
            && !core.quotas.is_within_limit(id);
        if may_be_over || destination.retention().is_some() {
            core.agenda.request_trim(id);
        }
    }
}

/// For when messages have come back to a cursor, and wait there again.
pub fn note_returned(core: &mut Core, cursor: CursorId) {
    let home = core.destinations.home(cursor.lane.destination());
    if home.is_some_and(|home| Cap::of(home, Overflow::DiscardOldest).is_some()) {
        core.agenda.request_trim_of(cursor);
    }
}

/// A visit to each backlog of one destination.
struct Visit {
    id: DestinationId,
    from: SubscriptionId,
    started_at: Tally,
    /// The least room that a backlog has had so far. `None` if one was left over its limit.
    room: Option<Tally>,
}

#[derive(Default)]
pub struct Trimmer {
    /// The destinations of the round under way, so that a busy one cannot starve the others.
    round: BTreeSet<DestinationId>,
    visit: Option<Visit>,
    /// When each retaining topic's oldest message gets too old.
    retention_deadlines: BTreeSet<(Moment, DestinationId)>,
    retention_deadline_of: BTreeMap<DestinationId, Moment>,
    sizes: SizeCache,
}

impl Trimmer {
    /// Returns when there is more to do.
    pub fn step(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        while let Some((_, id)) = self
            .retention_deadlines
            .first()
            .copied()
            .filter(|(at, _)| *at <= core.now.mono)
        {
            self.set_retention_deadline(id, None);
            request_trim(core, id);
        }
        while !budget.is_spent()
            && let Some(cursor) = core.agenda.next_returned()
        {
            self.trim_returned(core, cursor, budget);
        }
        if self.round.is_empty() {
            self.round = core.agenda.take_destinations_to_trim();
        }
        while !budget.is_spent()
            && let Some(id) = self.round.first().copied()
        {
            budget.spend(1);
            if core.destinations.get(id).is_none()
                || self.visit_backlogs(core, id, budget).is_done()
            {
                self.round.pop_first();
                self.visit = None;
                self.trim_retained(core, id, budget);
            }
        }
        if !self.round.is_empty() || core.agenda.has_trims() {
            return Moment::ORIGIN;
        }
        self.retention_deadlines
            .first()
            .map_or(Moment::NEVER, |(deadline, _)| *deadline)
    }

    fn visit_backlogs(
        &mut self,
        core: &mut Core,
        id: DestinationId,
        budget: &mut Budget,
    ) -> Progress {
        let cap = Cap::of(&core.destinations[id], Overflow::DiscardOldest);
        let Some(cap) = cap.filter(|_| !core.quotas.is_within_limit(id)) else {
            return Progress::Done;
        };
        let visit = self.visit.take().filter(|visit| visit.id == id);
        let mut visit = visit.unwrap_or_else(|| {
            let delayed = core
                .destinations
                .delayed_side(id)
                .map(|side| side.id.main_lane().cursor(side.subscription));
            let (_, room) = discard_oldest(core, &mut self.sizes, delayed.as_slice(), cap, budget);
            Visit {
                id,
                from: SubscriptionId(0),
                started_at: core.quotas.start_review(id),
                room,
            }
        });
        loop {
            let Some(subscription) = core.store.subscribers(id, visit.from).next() else {
                break;
            };
            if budget.is_spent() {
                self.visit = Some(visit);
                return Progress::More;
            }
            let room = self.trim_backlog(core, subscription, id, cap, budget);
            visit.room = visit
                .room
                .zip(room)
                .map(|(so_far, room)| so_far.least(room));
            visit.from = subscription.next();
        }
        match visit.room {
            Some(room) => core.quotas.finish_review(id, visit.started_at, room),
            None => core.quotas.forget(id),
        }
        if !core.quotas.is_within_limit(id) {
            core.agenda.request_trim(id);
        }
        Progress::Done
    }

    fn trim_returned(&mut self, core: &mut Core, cursor: CursorId, budget: &mut Budget) {
        let id = core.destinations.home_id(cursor.lane.destination());
        let Some(cap) = core
            .destinations
            .get(id)
            .and_then(|it| Cap::of(it, Overflow::DiscardOldest))
        else {
            return;
        };
        let Some(room) = self.trim_backlog(core, cursor.subscription, id, cap, budget) else {
            return core.agenda.request_trim_of(cursor);
        };
        core.quotas.lower_headroom(id, room);
        // A visit under way may have seen this backlog before it grew.
        if let Some(visit) = self.visit.as_mut().filter(|visit| visit.id == id) {
            visit.room = visit.room.map(|so_far| so_far.least(room));
        }
    }

    /// Returns the room that is left, or `None` if the budget ran out first.
    fn trim_backlog(
        &mut self,
        core: &mut Core,
        subscription: SubscriptionId,
        id: DestinationId,
        cap: Cap,
        budget: &mut Budget,
    ) -> Option<Tally> {
        budget.spend(1);
        if matches!(
            core.store.subscription(subscription),
            Some(Subscription::Retention | Subscription::SetAside(_))
        ) {
            return Some(cap.most());
        }
        let private = core
            .destinations
            .private_side(id, subscription)
            .map(|side| side.id);
        let cursors = private
            .into_iter()
            .chain([id])
            .flat_map(|id| core.store.cursors_at(subscription, id));
        let cursors: Vec<_> = cursors.map(|cursor| cursor.id).collect();
        discard_oldest(core, &mut self.sizes, &cursors, cap, budget).1
    }

    fn trim_retained(&mut self, core: &mut Core, id: DestinationId, budget: &mut Budget) {
        let Some(topic) = core
            .destinations
            .get(id)
            .filter(|topic| topic.policy().retains())
        else {
            return;
        };
        let (retention, policy) = (
            topic.retention().expect("the topic retains"),
            topic.policy().clone(),
        );
        let cursors: Vec<_> = core
            .store
            .cursors_at(retention, id)
            .map(|cursor| cursor.id)
            .collect();
        let mut bytes = core.store.pending_in(retention, id).bytes;
        let mut heads = Heads::of(&mut core.store, &cursors);
        while let Some((cursor, oldest)) = heads.next(&mut core.store) {
            let stored_at = core.store.time_of(oldest.stamp());
            let too_old_at = policy.retain_for.map_or(Moment::NEVER, |time| {
                core.clock.deadline(stored_at, time, core.now)
            });
            if too_old_at > core.now.mono && policy.retain_bytes.is_none_or(|most| bytes <= most) {
                return self.set_retention_deadline(
                    id,
                    Some(too_old_at.max(core.now.mono.after(RETENTION_PRECISION))),
                );
            }
            if budget.is_spent() {
                return core.agenda.request_trim(id);
            }
            budget.spend(1);
            bytes = bytes.saturating_sub(oldest.size().into());
            core.store.settle(cursor, &oldest, Cause::Expired);
        }
    }

    fn set_retention_deadline(&mut self, id: DestinationId, deadline: Option<Moment>) {
        if let Some(earlier) = self.retention_deadline_of.remove(&id) {
            self.retention_deadlines.remove(&(earlier, id));
        }
        if let Some(deadline) = deadline.filter(|deadline| *deadline != Moment::NEVER) {
            self.retention_deadlines.insert((deadline, id));
            self.retention_deadline_of.insert(id, deadline);
        }
    }
}

/// Drops the oldest of what waits at these cursors, which are one subscription's, until it is
/// within `cap`. What a consumer holds cannot be taken from it, and does not count. Returns how
/// many were dropped, and the room that is left unless the budget ran out first.
pub fn discard_oldest(
    core: &mut Core,
    sizes: &mut SizeCache,
    cursors: &[CursorId],
    cap: Cap,
    budget: &mut Budget,
) -> (u64, Option<Tally>) {
    budget.spend(cursors.len() / 4);
    if let Some(room) = cap.room(waiting(&core.store, cursors)) {
        return (0, Some(room));
    }
    // What a filter keeps out was never owed, so only what it has seen is counted and dropped.
    for cursor in cursors {
        let end = core.store.cursor(*cursor).map_or(Seq(0), |it| it.end());
        if !catch_up(core, *cursor, end, budget).is_done() {
            return (0, None);
        }
    }
    let mut held = waiting(&core.store, cursors);
    let mut heads = Heads::of(&mut core.store, cursors);
    let mut dropped = 0;
    while cap.room(held).is_none() {
        let Some((cursor, oldest)) = heads.next(&mut core.store) else {
            return (dropped, Some(Tally::default()));
        };
        // A single lane loses whole stretches, which costs a subscription little however many go.
        let excess = if heads.has_one_cursor() {
            excess(held, cap)
        } else {
            1
        };
        let place = core.store.cursor(cursor).expect("a message waits there");
        let stretch = place
            .first_waiting(oldest.seq()..Seq(oldest.seq().0 + excess))
            .expect("a message waits there");
        budget.spend(1);
        let measured = if excess == 1 {
            Some(oldest.extent())
        } else {
            sizes.measure(&mut core.store, cursor.lane, stretch, budget)
        };
        let Some(extent) = measured else {
            return (dropped, None);
        };
        let extent =
            if extent.tally.messages > 1 && is_too_much(held - held.least(extent.tally), cap) {
                oldest.extent()
            } else {
                extent
            };
        core.store
            .move_cursor(cursor, Change::Settled(Cause::Dropped), extent);
        core.consumers.notice_loss(cursor.subscription);

        dropped += extent.tally.messages;
        held -= held.least(extent.tally);
        if budget.is_spent() && cap.room(held).is_none() {
            return (dropped, None);
        }
    }
    (dropped, cap.room(held))
}

/// How many messages are sure to go for the limit on their number, or likely to for that on bytes.
fn excess(held: Tally, cap: Cap) -> u64 {
    let most = cap.most();
    let average = held.bytes.div_ceil(held.messages.max(1)).max(1);
    let by_bytes = held.bytes.saturating_sub(most.bytes) / average / 2;
    held.messages
        .saturating_sub(most.messages)
        .max(by_bytes)
        .max(1)
}

/// Whether a drop that leaves only `left` may have taken more than the limits call for.
fn is_too_much(left: Tally, cap: Cap) -> bool {
    left.messages < cap.most().messages && left.bytes < cap.most().bytes
}

/// The bytes in flight are taken to be in proportion to the messages.
fn waiting(store: &Store, cursors: &[CursorId]) -> Tally {
    let waiting = cursors
        .iter()
        .filter_map(|id| store.cursor(*id))
        .map(|cursor| {
            let pending = Extent {
                first: Seq(0),
                tally: cursor.pending(),
            };
            pending.share(pending.tally.messages.saturating_sub(cursor.in_flight()))
        });
    waiting.sum()
}

/// The waiting messages of some cursors, oldest first.
struct Heads(BinaryHeap<Reverse<(Stamp, CursorId, Seq)>>);

impl Heads {
    fn of(store: &mut Store, cursors: &[CursorId]) -> Self {
        let mut heads = Self(BinaryHeap::new());
        cursors
            .iter()
            .for_each(|cursor| heads.push(store, *cursor, Seq(0)));
        heads
    }

    /// The caller settles the message, or stops.
    fn next(&mut self, store: &mut Store) -> Option<(CursorId, Located)> {
        loop {
            let Reverse((_, cursor, seq)) = *self.0.peek()?;
            match store.next_waiting(cursor, seq) {
                Some(message) if message.seq() == seq => return Some((cursor, message)),
                _ => {
                    self.0.pop();
                    self.push(store, cursor, seq);
                }
            }
        }
    }

    fn has_one_cursor(&self) -> bool {
        self.0.len() == 1
    }

    fn push(&mut self, store: &mut Store, cursor: CursorId, from: Seq) {
        self.0.extend(
            store
                .next_waiting(cursor, from)
                .map(|head| Reverse((head.stamp(), cursor, head.seq()))),
        );
    }
}
