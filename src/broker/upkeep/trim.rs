//! Visits the subscriptions that may be over a limit, and discards a backlog's oldest messages.

use super::{Budget, Chore};
use crate::broker::Broker;
use crate::broker::destinations::Destination;
use crate::broker::publish::overflow::{Cap, least};
use crate::config::Overflow;
use crate::store::{
    Cause, Change, CursorId, DestinationId, Extent, Seq, Stored, SubscriptionId, Tally,
};
use crate::time::{Moment, Now};

impl Broker {
    /// Call when a backlog or a limit has changed by anything but a publish.
    pub(in crate::broker) fn reconsider_limits(&mut self, id: DestinationId) {
        if let Some(destination) = self.destinations.get_mut(id) {
            destination.headroom = Tally::default();
            self.request_trim(id);
        }
    }

    /// Call when a backlog in the destination may have grown past a limit.
    pub(in crate::broker) fn request_trim(&mut self, id: DestinationId) {
        let has_own =
            |found: &Destination| found.retention.is_some() || !found.self_limited.is_empty();
        if self.destinations.get(id).is_some_and(has_own)
            || self.cap_of(id, Overflow::DiscardOldest).is_some()
        {
            self.chores.trims.requested.insert(id);
            self.chores.soon(Chore::Trim);
        }
    }

    pub(super) fn trim(&mut self, budget: &mut Budget, now: Now) {
        let chores = &mut self.chores;
        let overdue = chores
            .retention_deadlines
            .extract_if(..=(now.mono, DestinationId(u64::MAX)), |_| true);
        chores.trims.requested.extend(overdue.map(|(_, id)| id));
        chores.trims.start_round();
        while let Some(id) = self.chores.trims.round.first().copied() {
            if !self.trim_destination(id, budget, now) {
                return self.chores.soon(Chore::Trim);
            }
            self.chores.trims.finish_destination();
        }
        let chores = &mut self.chores;
        let next = chores
            .retention_deadlines
            .first()
            .map_or(Moment::NEVER, |(deadline, _)| *deadline);
        chores.by(
            Chore::Trim,
            if chores.trims.requested.is_empty() {
                next
            } else {
                now.mono
            },
        );
    }

    /// Returns whether every subscription of the destination has had its visit.
    fn trim_destination(&mut self, id: DestinationId, budget: &mut Budget, now: Now) -> bool {
        let Some(destination) = self.destinations.get(id) else {
            return true;
        };
        let (retention, cap) = (
            destination.retention,
            self.cap_of(id, Overflow::DiscardOldest),
        );
        // Without a limit for all, only the few that have one of their own need a visit.
        let next = |broker: &Self, from| match cap {
            Some(_) => broker.store.state().subscribers(id, from).next(),
            None => broker
                .destinations
                .get(id)?
                .self_limited
                .range(from..)
                .next()
                .copied()
                .into_iter()
                .chain(retention.filter(|kept| *kept >= from))
                .min(),
        };
        let starts_here = self.chores.trims.from == SubscriptionId(0);
        let mut headroom = cap
            .and_then(|cap| cap.room(Tally::default()))
            .filter(|_| starts_here && retention.is_none());
        while let Some(subscription) = next(self, self.chores.trims.from) {
            budget.spend(1);
            let is_done = if Some(subscription) == retention {
                self.trim_retained(subscription, id, budget, now)
            } else {
                let room = self.trim_backlog(subscription, id, cap, budget);
                headroom = headroom.zip(room).map(|(so_far, room)| least(so_far, room));
                room.is_some()
            };
            if !is_done {
                self.chores.trims.requested.insert(id);
            }
            self.chores.trims.from = SubscriptionId(subscription.0 + 1);
            if budget.is_spent() {
                return false;
            }
        }
        if let (Some(destination), Some(headroom)) = (self.destinations.get_mut(id), headroom) {
            destination.headroom = headroom;
        }
        true
    }

    /// The limit is on what waits: what a consumer holds cannot be taken from it. Returns the room
    /// that is left, or `None` if the budget ran out first.
    fn trim_backlog(
        &mut self,
        subscription: SubscriptionId,
        id: DestinationId,
        cap: Option<Cap>,
        budget: &mut Budget,
    ) -> Option<Tally> {
        let own = self.consumers.own_limit(subscription);
        let messages = own
            .into_iter()
            .chain(cap.and_then(|cap| cap.messages))
            .min();
        let cap = Cap {
            messages,
            bytes: cap.and_then(|cap| cap.bytes),
        };
        if cap.room(self.waiting(subscription, id)).is_none()
            && !self.scan_destination(subscription, id, budget)
        {
            return None;
        }
        loop {
            if let Some(room) = cap.room(self.waiting(subscription, id)) {
                return Some(room);
            }
            if budget.is_spent() {
                return None;
            }
            budget.spend(1);
            let Some((cursor, oldest)) = self.oldest_waiting(subscription, id) else {
                return Some(Tally::default());
            };
            self.store.move_cursor(
                cursor,
                Change::Settled(Cause::Dropped),
                oldest.entry.extent(),
            );
            self.notice_loss(subscription);
        }
    }

    /// The bytes in flight are taken to be in proportion to the messages.
    fn waiting(&self, subscription: SubscriptionId, id: DestinationId) -> Tally {
        let state = self.store.state();
        let pending = state.pending_in(subscription, id);
        let cursors = state
            .lanes_of(id)
            .filter_map(|(lane, _)| state.cursors.get(&CursorId { lane, subscription }));
        let in_flight = cursors.map(|cursor| cursor.out.len()).sum();
        Extent {
            first: Seq(0),
            tally: pending,
        }
        .share(pending.messages.saturating_sub(in_flight))
    }

    pub(super) fn oldest_waiting(
        &mut self,
        subscription: SubscriptionId,
        id: DestinationId,
    ) -> Option<(CursorId, Stored)> {
        let state = self.store.state();
        let heads = state.lanes_of(id).filter_map(|(lane, row)| {
            let cursor = CursorId { lane, subscription };
            Some((
                cursor,
                state.cursors.get(&cursor)?.next_waiting(row, Seq(0))?,
            ))
        });
        let heads: Vec<_> = heads.collect();
        let located = heads
            .into_iter()
            .filter_map(|(cursor, seq)| Some((cursor, self.store.locate(cursor.lane, seq)?)));
        located.min_by_key(|(_, stored)| stored.entry.stamp)
    }
}
