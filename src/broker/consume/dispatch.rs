//! Sends the consumers that have room what they are owed, each in its turn.

use std::num::NonZeroU64;
use std::rc::Rc;

use super::groups::{ConsumerGroup, Ownership, Turn};
use super::{Consumer, Consumers, InMemoryMessage, Item, Role, Unacked};
use crate::broker::core::Core;
use crate::broker::destinations::{Destination, Destinations};
use crate::broker::flush_policy::FlushPolicy;
use crate::broker::links::{self, Links};
use crate::broker::publish::{UnstoredCounts, dead_letters};
use crate::broker::subscriptions::Subscriptions;
use crate::broker::upkeep::expired;
use crate::broker::{Delivery, Event, EventSink};
use crate::budget::Budget;
use crate::message::{MAX_PRIORITY, Message, Properties, Value};
use crate::store::{
    Cause, Change, CursorId, Deliveries, Extent, Loaded, Located, Need, Revision, Room, Seq, Store,
    SubscriptionId,
};
use crate::time::{Moment, Now};

/// A long: how many messages expired, or were dropped, purged or lost, since the last such notice.
pub const MISSED_PROPERTY: &str = "RestanteMissed";

/// What a turn spends on backlogs. Messages published in it add to that, up to `MAX_EFFORT`, so
/// that publishers cannot outrun the dispatch to subscribers who keep up.
const BACKLOG_EFFORT: usize = 512;
/// Backlogs get less while publishers are about, who would wait for them.
const SHARED_BACKLOG_EFFORT: usize = 32;
const MAX_EFFORT: usize = 1 << 15;
/// The messages that one consumer looks at before the next has its turn.
const BATCH_PER_CONSUMER: usize = 128;

#[derive(PartialEq, Eq)]
enum Readiness {
    /// The consumer is woken when that may have changed.
    Idle,
    Ready,
}

/// What a consumer's turn has come across, and cannot deal with itself.
enum FollowUp {
    Expire(CursorId, Located),
    ExpireInMemory(Rc<InMemoryMessage>),
    /// The message has been delivered this many times, which is its limit.
    DeadLetter(CursorId, Located, u32),
    /// A message group has ended, so the others may now take what they have passed over.
    OfferAgain(CursorId, Seq),
}

pub fn dispatch(core: &mut Core, sink: &mut dyn EventSink) {
    let consumers = &mut core.consumers;
    consumers.run_timers(core.now.mono);
    let for_backlogs = if core.agenda.has_publishers(core.now) {
        SHARED_BACKLOG_EFFORT
    } else {
        BACKLOG_EFFORT
    };
    let effort = for_backlogs + std::mem::take(&mut consumers.effort_due);
    let mut budget = Budget::of(effort.min(MAX_EFFORT));
    let mut follow_ups = Vec::new();
    while !budget.is_spent() {
        // Messages that have come back go ahead of later ones, so every consumer hears of them
        // first.
        if core.consumers.ready.is_empty() || core.consumers.has_urgent_offers {
            core.consumers.advance_offers(&core.store);
        }
        let Some((_, slot)) = core.consumers.ready.pop_first() else {
            if core.consumers.offers.is_empty() {
                break;
            }
            continue;
        };
        let mut dispatcher = Dispatcher {
            store: &mut core.store,
            consumers: &mut core.consumers,
            flush: &mut core.flush,
            unstored: &mut core.unstored,
            destinations: &core.destinations,
            subscriptions: &core.subscriptions,
            links: &core.links,
            now: core.now,
            sink,
            budget: &mut budget,
            follow_ups: &mut follow_ups,
            slot,
            unlogged: None,
        };
        dispatcher.serve();
        follow_ups
            .drain(..)
            .for_each(|follow_up| follow_up.apply(core));
    }
}

impl FollowUp {
    fn apply(self, core: &mut Core) {
        match self {
            Self::Expire(cursor, message) => expired::expire_for(core, cursor, &message),
            Self::ExpireInMemory(message) => expired::expire_in_memory(core, &message),
            Self::DeadLetter(cursor, message, deliveries) => {
                let cause = format!("delivered {deliveries} times without being acknowledged");
                if dead_letters::dead_letter_waiting(
                    core,
                    cursor,
                    &message,
                    &cause,
                    Cause::DeadLettered,
                )
                .is_err()
                {
                    core.agenda.offer_again_later(cursor, core.now);
                }
            }
            Self::OfferAgain(cursor, seq) => {
                for other in core.store.cursors_of(cursor.subscription) {
                    core.consumers
                        .offer_again(other, if other == cursor { seq } else { Seq(0) });
                }
            }
        }
    }
}

/// One consumer's turn. It changes only that consumer, its groups and its cursors.
struct Dispatcher<'a> {
    store: &'a mut Store,
    consumers: &'a mut Consumers,
    flush: &'a mut FlushPolicy,
    unstored: &'a mut UnstoredCounts,
    destinations: &'a Destinations,
    subscriptions: &'a Subscriptions,
    links: &'a Links,
    now: Now,
    sink: &'a mut dyn EventSink,
    budget: &'a mut Budget,
    follow_ups: &'a mut Vec<FollowUp>,
    slot: usize,
    /// The neighbouring messages that have been sent, and that the store has yet to hear of.
    unlogged: Option<(CursorId, Extent)>,
}

impl Dispatcher<'_> {
    fn serve(&mut self) {
        let readiness = self.send_batch();
        self.log_sent();
        let consumer = &mut self.consumers.slab[self.slot];
        let id = consumer.id;
        if readiness == Readiness::Ready {
            self.consumers
                .ready
                .insert((consumer.last_round, self.slot));
        } else {
            self.consumers.release_followers(id);
        }
        let consumer = &self.consumers.slab[self.slot];
        if consumer.credit == 0 && consumer.pull_deadline != Moment::NEVER {
            self.consumers.end_pull(id);
        }
    }

    fn send_batch(&mut self) -> Readiness {
        self.budget.spend(1);
        for _ in 0..BATCH_PER_CONSUMER {
            let consumer = &mut self.consumers.slab[self.slot];
            if !consumer.has_credit() || consumer.is_blocked {
                return Readiness::Idle;
            }
            if !self.sink.has_room(consumer.connection) {
                consumer.is_blocked = true;
                self.consumers
                    .blocked
                    .insert((consumer.connection, consumer.id));
                return Readiness::Idle;
            }
            if let Some(message) = consumer.inbox.messages.pop_front() {
                self.send_to_back();
                self.offer_in_memory(message);
            } else if let Some(readiness) = self.offer_next_stored() {
                return readiness;
            }
            // The next delivery has to tell of what a follow-up makes its subscription miss.
            if self.budget.is_spent() || !self.follow_ups.is_empty() {
                break;
            }
        }
        Readiness::Ready
    }

    /// Returns how the consumer stands if its turn is over.
    fn offer_next_stored(&mut self) -> Option<Readiness> {
        let consumer = &mut self.consumers.slab[self.slot];
        let Some((cursor, message)) = consumer.reader.next(self.store, consumer.role.is_browser())
        else {
            self.report_drained();
            return Some(Readiness::Idle);
        };
        let turn = match consumer.role {
            Role::Browser(last) if message.stamp() <= last => Turn::Alone,
            Role::Browser(_) | Role::FinishedBrowser => Turn::NotNow,
            _ => self.consumers.groups[&cursor.subscription].turn_of(consumer),
        };
        if turn == Turn::NotNow {
            return None;
        }
        // A pull is answered at once, since a client may send the next before it has the answer.
        if consumer.spec.repeats_from > self.now.mono
            && consumer.credit == 0
            && (self.store.cursor(cursor)).is_some_and(|it| it.deliveries(message.seq()).count > 0)
        {
            self.consumers.await_repeats(self.slot, cursor);
            return Some(Readiness::Idle);
        }
        if !self.store.is_warm(&message) {
            self.consumers.await_drive(self.slot, cursor, self.now.mono);
            return Some(Readiness::Idle);
        }
        self.send_to_back();
        if turn == Turn::Outranked
            && self
                .consumers
                .follow_leader(self.slot, cursor, message.seq())
        {
            return Some(Readiness::Idle);
        }
        self.consumers.slab[self.slot]
            .reader
            .pass(cursor, message.seq());
        self.budget.spend_on_bytes(message.size() as usize);
        let was_sent = self.offer_stored(cursor, &message);
        (was_sent && turn != Turn::Alone).then_some(Readiness::Ready)
    }

    fn send_to_back(&mut self) {
        self.consumers.round += 1;
        self.consumers.slab[self.slot].last_round = self.consumers.round;
    }

    /// A browser hears of the end once, and after that only in answer to a pull.
    fn report_drained(&mut self) {
        let consumer = &mut self.consumers.slab[self.slot];
        let ends_browse = matches!(consumer.role, Role::Browser(_));
        let ends_pull = consumer.credit > 0
            && (consumer.pull_deadline <= self.now.mono || consumer.role.is_browser());
        if ends_browse {
            consumer.role = Role::FinishedBrowser;
        }
        if ends_browse || ends_pull {
            consumer.credit = 0;
            self.sink.send(
                consumer.connection,
                Event::Drained(consumer.id),
                Revision::default(),
            );
        }
    }

    fn offer_in_memory(&mut self, shared: Rc<InMemoryMessage>) {
        self.budget.spend_on_bytes(shared.size());
        let tag = self.consumers.next_tag();
        let consumer = &mut self.consumers.slab[self.slot];
        consumer.inbox.bytes -= shared.size();
        let message = shared.message();
        let is_expired = message.expires.is_some_and(|at| at <= self.now.wall);
        let Some(topic) = self
            .destinations
            .get(shared.destination)
            .filter(|_| !is_expired)
        else {
            consumer.inbox.missed += 1;
            consumer.missed += 1;
            return self.follow_ups.push(FollowUp::ExpireInMemory(shared));
        };
        let delivery = Delivery {
            consumer: consumer.id,
            tag,
            destination: topic.address(),
            message,
            earlier: Deliveries::default(),
            is_retry: false,
            first_of_group: false,
            stamp: shared.stamp,
            now: self.now.wall,
        };
        let fence = self.flush.fence(shared.stored_at, self.store);
        send(self.sink, consumer, &delivery, 0, fence);
        if consumer.spec.auto_ack {
            self.unstored
                .count_outcome(shared.destination, Cause::Consumed);
        } else {
            consumer
                .unacked
                .push(unacked(&delivery, Item::InMemory(shared.clone()), None));
        }
    }

    /// Returns whether the message was sent. If not, it is settled, left for others or followed up.
    fn offer_stored(&mut self, cursor: CursorId, located: &Located) -> bool {
        let (seq, role) = (located.seq(), self.consumers.slab[self.slot].role);
        let home = self.destinations.home(cursor.lane.destination());
        let place = self
            .store
            .cursor(cursor)
            .expect("the reader has just found it");
        let (earlier, is_scanned) = (place.deliveries(seq), seq < place.scanned());
        if !is_scanned && !self.passes_filter(cursor, located) {
            return false;
        }
        if located.due() <= self.now.wall {
            self.follow_ups
                .extend((!role.is_browser()).then_some(FollowUp::Expire(cursor, *located)));
            return false;
        }
        let is_retry =
            earlier.count > 0 && home.is_some_and(|home| home.policy().redelivery_delay.is_some());
        if is_retry && !role.is_browser() && self.consumers.redelivery_delays.holds(cursor, seq) {
            return false;
        }
        let is_over_limit = self.is_over_delivery_limit(home, earlier, located);
        let Some(Loaded { store, message, .. }) = self.store.read(located) else {
            self.consumers.notice_loss(cursor.subscription);
            return false;
        };
        let Some(destination) = home.map(Destination::address).or(message.bound_for) else {
            return false;
        };

        let tag = self.consumers.next_tag();
        let consumer = &mut self.consumers.slab[self.slot];
        let reads_queue = role.subscription() != Some(cursor.subscription);
        if let Some(filter) = consumer.filter.as_ref().filter(|_| reads_queue) {
            self.budget.spend(filter.cost());
            if !filter.selects(&message, Some(destination), earlier.count) {
                return false;
            }
        }
        let mut group = self
            .consumers
            .groups
            .get_mut(&cursor.subscription)
            .filter(|_| !role.is_browser());
        let ownership = match &group {
            Some(group) if reads_queue || consumer.spec.sharable == Some(true) => {
                group.ownership(consumer.id, &message, Some(destination))
            }
            _ => Ownership::Ungrouped,
        };
        if matches!(ownership, Ownership::Foreign) || consumer.declined.contains(&(cursor, seq)) {
            return false;
        }
        if is_over_limit {
            self.follow_ups
                .push(FollowUp::DeadLetter(cursor, *located, earlier.count));
            return false;
        }

        // A client that needs its text converted also needs it inflated, up to a thousand times.
        if message.body.compressed && consumer.spec.converts_text {
            self.budget.spend_on_bytes(1000 * located.size() as usize);
        }
        let missed = group
            .as_mut()
            .filter(|_| !role.is_link())
            .and_then(|group| take_missed_count(group, store, cursor.subscription));
        let first_of_group = matches!(ownership, Ownership::Unclaimed(_));
        let delivery = Delivery {
            consumer: consumer.id,
            tag,
            destination,
            message,
            earlier,
            is_retry: is_retry || earlier.was_interrupted,
            first_of_group,
            stamp: located.stamp(),
            now: self.now.wall,
        };
        // The flush makes the message durable, and with it the record that it was dispatched.
        let revision = if role.is_browser() {
            store.revision()
        } else {
            store.revision().next()
        };
        let fence = match (role.is_link(), message.persistent) {
            // Whatever the policy, another broker must not learn of a stamp that a crash can take
            // back.
            (true, _) => self.flush.strict_fence(revision),
            (false, true) => self.flush.fence(revision, store),
            (false, false) => Revision::default(),
        };
        send(
            self.sink,
            consumer,
            &delivery,
            missed.map_or(0, |(newly, _)| newly),
            fence,
        );

        if let Some(group) = &mut group {
            group.note_served(consumer);
        }
        match (ownership, group, message.group_sequence < 0) {
            (Ownership::Own(claim), Some(group), true) => {
                group.give_up(cursor.subscription, consumer, claim);
                // The others may also have passed over earlier messages that this consumer did not
                // select.
                let from = if consumer.filter.is_none() {
                    seq
                } else {
                    Seq(0)
                };
                self.follow_ups.push(FollowUp::OfferAgain(cursor, from));
            }
            (Ownership::Unclaimed(claim), Some(group), false) => {
                group.claim(cursor.subscription, consumer, claim)
            }
            _ => {}
        }
        let told_missed = missed.map(|(_, total)| total);
        let item = if role.is_browser() {
            Item::Browsed
        } else {
            Item::Stored {
                cursor,
                seq,
                size: located.size(),
            }
        };
        if !consumer.spec.auto_ack {
            consumer.unacked.push(unacked(&delivery, item, told_missed));
        } else if let Some(total) = told_missed {
            super::acks::note_told(self.store, cursor.subscription, total);
        }
        if !role.is_browser() {
            self.note_sent(cursor, located.extent());
        }
        true
    }

    /// Applies the subscription's filter to a message that dispatch reaches before the scanner
    /// does.
    fn passes_filter(&mut self, cursor: CursorId, located: &Located) -> bool {
        let Some(filter) = self.subscriptions.filter(cursor.subscription) else {
            return true;
        };
        // What an operator has given to this subscription alone is not filtered.
        let Some(topic) = self.destinations.get(cursor.lane.destination()) else {
            return true;
        };
        self.budget.spend(filter.cost());
        let admits = |loaded: Loaded<'_>| {
            links::admits(
                self.links,
                filter,
                Some(topic),
                &loaded.message,
                located.stamp(),
            )
        };
        let Some(is_owed) = self.store.read(located).map(admits) else {
            self.consumers.notice_loss(cursor.subscription);
            return false;
        };
        if !is_owed {
            self.store.filter_out(cursor, located.extent());
        }
        self.store.note_scanned(cursor, located.seq().next());
        is_owed
    }

    /// Where there is no room for a dead letter, the message is delivered once more instead.
    fn is_over_delivery_limit(
        &mut self,
        home: Option<&Destination>,
        earlier: Deliveries,
        located: &Located,
    ) -> bool {
        if earlier.count == 0 || earlier.was_interrupted {
            return false;
        }
        let role = self.consumers.slab[self.slot].role;
        let limit = home
            .filter(|home| !dead_letters::is_dead_letter_queue(home))
            .and_then(|home| home.policy().max_deliveries);
        limit.is_some_and(|limit| earlier.count >= limit)
            && !role.is_browser()
            && !role.is_link()
            && self
                .store
                .make_room(Room::for_entry(located.size() as usize), Need::MovingData)
                .is_ok()
    }

    fn note_sent(&mut self, cursor: CursorId, extent: Extent) {
        match &mut self.unlogged {
            Some((same, sent)) if *same == cursor && sent.seqs().end == extent.first => {
                sent.tally += extent.tally
            }
            _ => {
                self.log_sent();
                self.unlogged = Some((cursor, extent));
            }
        }
    }

    fn log_sent(&mut self) {
        if let Some((cursor, extent)) = self.unlogged.take() {
            let is_settled = self.consumers.slab[self.slot].spec.auto_ack;
            let change = if is_settled {
                Change::Settled(Cause::Consumed)
            } else {
                Change::Dispatched
            };
            self.store.move_cursor(cursor, change, extent);
        }
    }
}

/// What the delivery about to be made has to tell: the number newly missed, and the total.
fn take_missed_count(
    group: &mut ConsumerGroup,
    store: &Store,
    subscription: SubscriptionId,
) -> Option<(u64, NonZeroU64)> {
    if !std::mem::take(&mut group.missed.may_have_risen) {
        return None;
    }
    let total = NonZeroU64::new(store.outcomes(subscription).missed())?;
    let reported = std::mem::replace(&mut group.missed.reported, total.get());
    let newly = total
        .get()
        .saturating_sub(reported.max(store.status(subscription).missed_told));
    (newly > 0).then_some((newly, total))
}

fn unacked(delivery: &Delivery<'_>, item: Item, told_missed: Option<NonZeroU64>) -> Unacked {
    let priority = delivery.message.priority.min(MAX_PRIORITY);
    Unacked {
        tag: delivery.tag,
        stamp: delivery.stamp,
        priority,
        item,
        is_received: false,
        is_repeat: delivery.earlier.count > 0,
        told_missed,
    }
}

fn send(
    sink: &mut dyn EventSink,
    consumer: &mut Consumer,
    delivery: &Delivery<'_>,
    missed: u64,
    fence: Revision,
) {
    consumer.dispatched += 1;
    consumer.credit = consumer.credit.saturating_sub(1);
    let missed = missed + std::mem::take(&mut consumer.inbox.missed);
    if missed == 0 {
        return sink.send(consumer.connection, Event::Delivery(delivery), fence);
    }
    let notice = (MISSED_PROPERTY, Some(Value::Long(missed.cast_signed())));
    let properties = delivery.message.properties.changed(&[notice]);
    let message = Message {
        properties: Properties(&properties),
        ..delivery.message
    };
    sink.send(
        consumer.connection,
        Event::Delivery(&Delivery {
            message,
            ..*delivery
        }),
        fence,
    );
}
