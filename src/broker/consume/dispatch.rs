//! Sends the consumers that have room what they are owed, each in its turn.

use std::num::NonZeroU64;
use std::rc::Rc;
use std::time::Duration;

use super::consumer::Browse;
use super::plain::Loose;
use super::rivals::{Group, Turn};
use super::{Consumer, Held, Item, MISSED_PROPERTY};
use crate::broker::upkeep::Budget;
use crate::broker::{Broker, Delivery, Event, Outlet, Tag};
use crate::message::{Address, Message, Properties, Value};
use crate::store::{Cause, Change, CursorId, Seq, Stored};
use crate::time::Now;

/// What a turn spends on backlogs. Messages published in it add to that, up to `MAX_EFFORT`, so
/// that publishers cannot outrun the dispatch to subscribers who keep up.
const BACKLOG_EFFORT: usize = 512;
/// Backlogs get less while publishers are about, who would wait for them.
const SHARED_BACKLOG_EFFORT: usize = 96;
const PUBLISHERS_ABOUT: Duration = Duration::from_millis(20);
const MAX_EFFORT: usize = 1 << 15;
/// The messages that one consumer looks at before the next has its turn.
const HELPING: usize = 128;

#[derive(PartialEq, Eq)]
enum Appetite {
    /// It is woken when that may have changed.
    Sated,
    Hungry,
}

/// What became of a message that a consumer looked at.
#[derive(PartialEq, Eq)]
enum Fate {
    Sent,
    NotSent,
}

/// What a turn of dispatch has to work with.
struct Round<'a> {
    outlet: &'a mut dyn Outlet,
    budget: Budget,
    now: Now,
}

impl Broker {
    pub(in crate::broker) fn serve_consumers(&mut self, outlet: &mut dyn Outlet, now: Now) {
        self.stir_for_new_messages();
        while let Some((deadline, id)) = self.consumers.pull_deadlines.first().copied()
            && deadline <= now.mono
        {
            self.consumers.pull_deadlines.pop_first();
            self.consumers.wake(id);
        }
        let has_publishers = now.mono.since(self.publishing.last_put) < PUBLISHERS_ABOUT;
        let for_backlogs = if has_publishers {
            SHARED_BACKLOG_EFFORT
        } else {
            BACKLOG_EFFORT
        };
        let effort = for_backlogs + std::mem::take(&mut self.consumers.deliveries_due);
        let mut round = Round {
            outlet,
            budget: Budget::of(effort.min(MAX_EFFORT)),
            now,
        };
        while !round.budget.is_spent()
            && let Some((_, id)) = self.consumers.ready.pop_first()
        {
            // Out of the map while it is served, so that the rest of the broker stays at hand.
            let Some(mut consumer) = self.consumers.by_id.remove(&id) else {
                continue;
            };
            if self.serve(&mut consumer, &mut round) == Appetite::Hungry {
                self.consumers.ready.insert((consumer.last_serving, id));
            } else {
                self.consumers.release_followers(&mut consumer);
            }
            self.consumers.by_id.insert(id, consumer);
        }
    }

    fn stir_for_new_messages(&mut self) {
        while let Some(lane) = self.consumers.grown_lanes.pop_first() {
            let Some(destination) = self.destinations.get(lane.destination()) else {
                continue;
            };
            for id in &destination.consumers {
                let own = || self.consumers.get(*id)?.subscription;
                if let Some(subscription) = destination.queue.or_else(own) {
                    self.consumers.stir(*id, CursorId { lane, subscription });
                }
            }
        }
    }

    fn serve(&mut self, consumer: &mut Consumer, round: &mut Round<'_>) -> Appetite {
        for _ in 0..HELPING {
            if !consumer.has_credit() || self.is_blocked(consumer, round) {
                return Appetite::Sated;
            }
            if round.budget.is_spent() {
                break;
            }
            if let Some(loose) = consumer.loose.pop_front() {
                self.send_to_back(consumer);
                self.offer_loose(consumer, loose, round);
                continue;
            }
            let Some((cursor, stored)) =
                consumer.reader.next(&mut self.store, consumer.spec.browser)
            else {
                self.report_drained(consumer, round);
                return Appetite::Sated;
            };
            let turn = match consumer.browse {
                None => self.consumers.turn_of(consumer, cursor, stored.entry.seq),
                Some(Browse::Through(last)) if stored.entry.stamp <= last => Turn::Alone,
                Some(_) => Turn::NotNow,
            };
            if matches!(turn, Turn::NotNow) {
                continue;
            }
            self.send_to_back(consumer);
            if matches!(turn, Turn::AfterLeader) {
                consumer.reader.stir(cursor);
                round.budget.spend(1);
                return Appetite::Sated;
            }
            consumer.reader.pass(cursor, stored.entry.seq);
            round.budget.spend_on(&stored);
            if self.offer_stored(consumer, cursor, &stored, round) == Fate::Sent
                && matches!(turn, Turn::Shared)
            {
                break;
            }
        }
        Appetite::Hungry
    }

    fn send_to_back(&mut self, consumer: &mut Consumer) {
        self.consumers.servings += 1;
        consumer.last_serving = self.consumers.servings;
    }

    fn is_blocked(&mut self, consumer: &mut Consumer, round: &mut Round<'_>) -> bool {
        if !consumer.is_blocked && !round.outlet.has_room(consumer.connection) {
            consumer.is_blocked = true;
            if let Some(connection) = self.connections.get_mut(consumer.connection) {
                connection.blocked.push(consumer.id);
            }
        }
        consumer.is_blocked
    }

    /// A browser hears of the end once; after that, only in answer to a pull.
    fn report_drained(&mut self, consumer: &mut Consumer, round: &mut Round<'_>) {
        let ends_browse = matches!(consumer.browse, Some(Browse::Through(_)));
        let ends_pull = consumer
            .pull
            .is_some_and(|deadline| deadline <= round.now.mono || consumer.spec.browser);
        if ends_browse || ends_pull {
            consumer.browse = consumer.browse.and(Some(Browse::Finished));
            self.consumers.set_pull(consumer, None);
            round
                .outlet
                .send(consumer.connection, Event::Drained(consumer.id));
        }
    }

    fn offer_loose(&mut self, consumer: &mut Consumer, loose: Rc<Loose>, round: &mut Round<'_>) {
        round.budget.spend_on_bytes(loose.size());
        let (message, tag) = (loose.message(), self.consumers.next_tag());
        let is_expired =
            message.is_some_and(|message| message.expires.is_some_and(|at| at <= round.now.wall));
        let (Some(message), Some(topic), false) = (
            message,
            self.destinations.get(loose.destination),
            is_expired,
        ) else {
            consumer.loose_bytes -= loose.size();
            consumer.loose_missed += 1;
            return self.expire_loose(&loose, round.now);
        };
        let missed = std::mem::take(&mut consumer.loose_missed);
        send(
            round.outlet,
            consumer,
            first_delivery(consumer, tag, topic.address.borrowed(), message),
            missed,
        );
        if loose
            .stored_at
            .is_some_and(|revision| self.await_flush(revision))
        {
            round.outlet.hold(consumer.connection);
        }
        self.note_sent(consumer, tag, Item::Loose(loose), None);
    }

    fn offer_stored(
        &mut self,
        consumer: &mut Consumer,
        cursor: CursorId,
        stored: &Stored,
        round: &mut Round<'_>,
    ) -> Fate {
        if !self.passes_filter(cursor, stored, &mut round.budget) {
            return Fate::NotSent;
        }
        if stored.entry.due <= round.now.wall {
            if !consumer.spec.browser {
                self.expire_for(cursor, stored, round.now);
            }
            return Fate::NotSent;
        }
        if !self.store.load(stored) {
            self.notice_loss(cursor.subscription);
            return Fate::NotSent;
        }
        let seq = stored.entry.seq;
        let redeliveries = self
            .store
            .state()
            .cursors
            .get(&cursor)
            .map_or(0, |cursor| cursor.deliveries(seq));
        let Some(group) = self.claim_to(consumer, cursor, stored, redeliveries, &mut round.budget)
        else {
            return Fate::NotSent;
        };
        if redeliveries > 0
            && !consumer.spec.browser
            && !consumer.forwards
            && self.exceeds_delivery_limit(cursor, stored, redeliveries, round.now)
        {
            return Fate::NotSent;
        }
        self.send_stored(consumer, cursor, stored, (redeliveries, group), round);
        Fate::Sent
    }

    /// `None` if the loaded message is for another consumer. That settles nothing.
    fn claim_to(
        &self,
        consumer: &Consumer,
        cursor: CursorId,
        loaded: &Stored,
        redeliveries: u32,
        budget: &mut Budget,
    ) -> Option<Group> {
        let reads_queue = consumer.subscription != Some(cursor.subscription);
        if !reads_queue && consumer.spec.sharable != Some(true) {
            return Some(Group::None);
        }
        let message = self.store.message(loaded)?;
        let kept_in = self.address_of(cursor.lane.destination());
        if let Some(filter) = consumer.filter.as_ref().filter(|_| reads_queue) {
            budget.spend(filter.cost());
            filter
                .selects(&message, kept_in, redeliveries)
                .then_some(())?;
        }
        if consumer.spec.browser {
            return Some(Group::None);
        }
        Some(
            self.consumers
                .group_of(consumer, cursor.subscription, &message, kept_in),
        )
        .filter(|group| !matches!(group, Group::Foreign))
    }

    fn send_stored(
        &mut self,
        consumer: &mut Consumer,
        cursor: CursorId,
        loaded: &Stored,
        (redeliveries, group): (u32, Group),
        round: &mut Round<'_>,
    ) {
        let (tag, seq) = (self.consumers.next_tag(), loaded.entry.seq);
        let news = if consumer.spec.browser || consumer.forwards {
            None
        } else {
            self.take_news(cursor.subscription)
        };
        let Some(message) = self.store.message(loaded) else {
            return;
        };
        let home = self
            .destinations
            .get(cursor.lane.destination())
            .map(|home| home.address.borrowed());
        let Some(destination) = home.or(message.bound_for) else {
            return;
        };
        let first_of_group = matches!(group, Group::Unclaimed(_));
        let delivery = Delivery {
            redeliveries,
            first_of_group,
            stamp: loaded.entry.stamp,
            ..first_delivery(consumer, tag, destination, message)
        };
        let missed =
            news.map_or(0, |(newly, _)| newly) + std::mem::take(&mut consumer.loose_missed);
        send(round.outlet, consumer, delivery, missed);

        let (is_persistent, closes_group) = (message.persistent, message.group_sequence < 0);
        match group {
            Group::Own(key) if closes_group => {
                self.consumers.close_group(consumer, key);
                // The others may have passed over the group's later messages, in any lane, and
                // over earlier ones that this consumer did not select.
                let first = if consumer.filter.is_none() {
                    seq
                } else {
                    Seq(0)
                };
                for other in self.store.state().cursors_of(cursor.subscription) {
                    self.consumers
                        .rewind(other, if other == cursor { first } else { Seq(0) });
                }
            }
            Group::Unclaimed(key) if !closes_group => self.consumers.claim_group(consumer, key),
            _ => {}
        }
        let size = loaded.entry.size;
        let item = if consumer.spec.browser {
            Item::Browsed
        } else {
            Item::Stored { cursor, seq, size }
        };
        self.note_sent(consumer, tag, item, news.map(|(_, total)| total));
        // Whatever the policy, another broker must not learn of a stamp that a crash can take back.
        if consumer.forwards {
            return round.outlet.hold(consumer.connection);
        }
        // The flush makes the message durable, and with it the record that it was dispatched.
        if is_persistent && self.await_flush(self.store.revision()) {
            round.outlet.hold(consumer.connection);
        }
    }

    fn note_sent(
        &mut self,
        consumer: &mut Consumer,
        tag: Tag,
        item: Item,
        told_missed: Option<NonZeroU64>,
    ) {
        consumer.dispatched += 1;
        self.consumers.set_pull(consumer, None);
        let held = Held {
            tag,
            item,
            is_received: false,
            told_missed,
        };
        if consumer.spec.auto_ack {
            if let Item::Loose(loose) = &held.item {
                consumer.loose_bytes -= loose.size();
            }
            return self.settle(&[held], Cause::Consumed);
        }
        for (cursor, extent) in super::extents_of([&held]) {
            self.store.move_cursor(cursor, Change::Dispatched, extent);
        }
        consumer.hold(held);
    }
}

fn first_delivery<'a>(
    consumer: &Consumer,
    tag: Tag,
    destination: Address<&'a str>,
    message: Message<'a>,
) -> Delivery<'a> {
    Delivery {
        consumer: consumer.id,
        tag,
        destination,
        message,
        redeliveries: 0,
        first_of_group: false,
        stamp: Default::default(),
    }
}

fn send(outlet: &mut dyn Outlet, consumer: &Consumer, delivery: Delivery<'_>, missed: u64) {
    if missed == 0 {
        return outlet.send(consumer.connection, Event::Delivery(&delivery));
    }
    let notice = (MISSED_PROPERTY, Some(Value::Long(missed.cast_signed())));
    let properties = delivery.message.properties.changed(&[notice]);
    let message = Message {
        properties: Properties(&properties),
        ..delivery.message
    };
    outlet.send(
        consumer.connection,
        Event::Delivery(&Delivery {
            message,
            ..delivery
        }),
    );
}
