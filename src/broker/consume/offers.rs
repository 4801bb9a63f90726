//! Telling consumers that a cursor has messages for them.
//!
//! Of a thousand idle consumers of a queue, one is enough to take a message. So they are told a few
//! at a time, going round, and only for as long as something is left waiting.

use super::groups::Rank;
use super::{Consumers, Role};
use crate::broker::ConsumerId;
use crate::store::{CursorId, LaneId, Seq, Store, SubscriptionId};

pub struct Offer {
    /// The messages on offer are those that wait from here on.
    from: Seq,
    /// Consumers may have passed them, and have to go back.
    seeks_back: bool,
    /// How many consumers are told at a time.
    width: usize,
    /// The first and the last member that were told. The offer ends when it gets back to the first.
    told: Option<(Rank, Rank)>,
}

impl Consumers {
    /// The lane has got `count` messages, from `first` on.
    pub fn note_growth(&mut self, store: &Store, lane: LaneId, first: Seq, count: usize) {
        for subscription in Vec::from_iter(self.read_in(lane.destination())) {
            // A consumer's turn takes one unit of the budget, beside its deliveries.
            self.effort_due += count + 1;
            let group = &self.groups[&subscription];
            let member = group.members().next().expect("a group has a member");
            if group.members().len() > 1 {
                let has_one_lane = group.destinations.len() == 1
                    && store.lanes_of(lane.destination()).nth(1).is_none();
                self.offer(lane.cursor(subscription), first, false, count);
                if !has_one_lane {
                    self.widen_offers(subscription);
                }
                continue;
            }
            self.mark_readable(member, lane.cursor(subscription));
            if matches!(self[member].role, Role::Spilled(_)) {
                self.spilled_and_grown.insert(member);
            }
        }
    }

    /// Makes the cursor's consumers look again at what waits from `seq` on.
    pub fn offer_again(&mut self, cursor: CursorId, seq: Seq) {
        if self.is_read(cursor.subscription) {
            self.offer(cursor, seq, true, usize::MAX);
            self.has_urgent_offers = true;
        }
    }

    /// Makes the subscription's consumers look at all that waits, from the start.
    pub fn offer_all_again(&mut self, store: &Store, subscription: SubscriptionId) {
        store
            .cursors_of(subscription)
            .for_each(|cursor| self.offer_again(cursor, Seq(0)));
    }

    /// Tells the next few consumers of each offer whose messages still wait.
    pub(super) fn advance_offers(&mut self, store: &Store) {
        self.has_urgent_offers = false;
        for (cursor, mut offer) in std::mem::take(&mut self.offers) {
            let is_waiting = store
                .cursor(cursor)
                .is_some_and(|it| it.next_waiting(offer.from).is_some());
            if is_waiting && self.is_read(cursor.subscription) && self.tell_next(cursor, &mut offer)
            {
                self.offers.insert(cursor, offer);
            }
        }
    }

    pub(super) fn mark_readable(&mut self, id: ConsumerId, cursor: CursorId) {
        let slot = self.slots[&id];
        let consumer = &mut self.slab[slot];
        consumer.reader.mark_readable(cursor);
        if consumer.has_credit() {
            self.ready.insert((consumer.last_round, slot));
        }
    }

    /// A consumer that knew of only some of a subscription's lanes would break the order between
    /// them.
    fn widen_offers(&mut self, subscription: SubscriptionId) {
        for (_, offer) in self
            .offers
            .iter_mut()
            .filter(|(cursor, _)| cursor.subscription == subscription)
        {
            offer.width = usize::MAX;
        }
        self.has_urgent_offers = true;
    }

    /// An offer that is under way starts its round again.
    fn offer(&mut self, cursor: CursorId, from: Seq, seeks_back: bool, width: usize) {
        let offer = self.offers.entry(cursor).or_insert(Offer {
            from,
            seeks_back,
            width,
            told: None,
        });
        *offer = Offer {
            from: offer.from.min(from),
            seeks_back: offer.seeks_back || seeks_back,
            width: offer.width.max(width),
            told: None,
        };
    }

    /// Returns whether some members have yet to be told.
    fn tell_next(&mut self, cursor: CursorId, offer: &mut Offer) -> bool {
        for _ in 0..offer.width {
            let group = self
                .groups
                .get_mut(&cursor.subscription)
                .expect("the subscription is read");
            let next = group.after(offer.told.map(|(_, last)| last).or(group.last_offered));
            if offer
                .told
                .is_some_and(|(first, last)| has_come_round(first, last, next))
            {
                return false;
            }
            offer.told = Some((offer.told.map_or(next, |(first, _)| first), next));
            group.last_offered = Some(next);
            if offer.seeks_back {
                self.get_mut(next.1).reader.seek_back(cursor, offer.from);
            }
            self.mark_readable(next.1, cursor);
        }
        true
    }
}

/// Whether going on from `last` to `next` reaches or passes `first`, which may have left since.
fn has_come_round(first: Rank, last: Rank, next: Rank) -> bool {
    match (last < first, next <= last) {
        (true, wraps) => wraps || next >= first,
        (false, wraps) => wraps && next >= first,
    }
}
