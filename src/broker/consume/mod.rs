//! Consumers: how they come and go, what they are sent, and what their acks settle.

mod acks;
mod consumer;
mod dispatch;
mod groups;
mod lifecycle;
pub mod non_durable;
mod offers;
mod pacing;
mod reader;
mod redelivery;
mod unacked;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, RangeInclusive};
use std::rc::Rc;

use slab::Slab;

pub use acks::{acknowledge, conclude, give_back, return_extents, settle};
pub use consumer::{Consumer, Role};
pub use dispatch::{MISSED_PROPERTY, dispatch};
pub use lifecycle::{
    attach_covering_consumers, close, close_connection, open, open_for_link, open_forwarder,
    reauthorize, update_halt,
};
pub use non_durable::InMemoryMessage;
pub use unacked::{Item, Unacked, extents_of};

use self::groups::ConsumerGroup;
use self::offers::Offer;
use super::connections::Connections;
use super::{ConnectionId, ConsumerId, Selection};
use crate::message::{Address, PatternIndex, Timestamp};
use crate::store::{CursorId, DestinationId, Extent, Store, SubscriptionId};
use crate::time::Moment;

/// Each millisecond of the clock leaves room for this many tags, more than can be dispatched in it.
const TAGS_PER_MILLISECOND: u64 = 1 << 20;

#[derive(Default)]
pub struct Consumers {
    slab: Slab<Consumer>,
    slots: BTreeMap<ConsumerId, usize>,
    last_id: u64,
    last_tag: u64,
    by_connection: BTreeSet<(ConnectionId, ConsumerId)>,
    /// The consumers that wait for room in their connection's output.
    blocked: BTreeSet<(ConnectionId, ConsumerId)>,
    /// The consumers that read a destination itself, and not through a durable.
    attachments: BTreeSet<(DestinationId, ConsumerId)>,
    /// The patterns and composites among those, which may cover destinations yet to come.
    open_ended: PatternIndex<ConsumerId>,
    /// There is one for each subscription that has consumers.
    groups: BTreeMap<SubscriptionId, ConsumerGroup>,
    /// Each of those subscriptions, under each destination that it has cursors in.
    read: BTreeSet<(DestinationId, SubscriptionId)>,
    /// The consumers that may have something to be sent, least recently served first.
    ready: BTreeSet<(u64, usize)>,
    round: u64,
    offers: BTreeMap<CursorId, Offer>,
    /// Every consumer has to hear of some of those before it takes another message.
    has_urgent_offers: bool,
    /// The effort that the messages since the last dispatch have made due.
    effort_due: usize,
    pull_deadlines: BTreeSet<(Moment, ConsumerId)>,
    /// The consumers that wait for the time of their repeats. Some may have closed.
    awaiting_repeats: BTreeSet<(Moment, ConsumerId)>,
    redelivery_delays: redelivery::RedeliveryDelays,
    /// The consumers whose next message is on its way from the drive, and when they look again.
    awaiting_drive: (Vec<ConsumerId>, Moment),
    /// The bytes of all [`InMemoryMessage`]s.
    in_memory_bytes: Rc<Cell<usize>>,
    /// The non-durable subscribers that read from the log.
    spilled: BTreeSet<ConsumerId>,
    /// Those of them whose backlog has grown since it was last held to its limits.
    spilled_and_grown: BTreeSet<ConsumerId>,
    /// It is empty between acks, and kept for its capacity.
    released: Vec<Unacked>,
}

impl Index<ConsumerId> for Consumers {
    type Output = Consumer;

    fn index(&self, id: ConsumerId) -> &Consumer {
        &self.slab[self.slots[&id]]
    }
}

impl Consumers {
    pub fn new(epoch: Timestamp) -> Self {
        Self {
            last_tag: epoch.0.saturating_mul(TAGS_PER_MILLISECOND),
            ..Self::default()
        }
    }

    pub fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.slots.get(&id).map(|slot| &self.slab[*slot])
    }

    /// No consumer has had this id, or a higher one.
    pub fn next_id(&self) -> ConsumerId {
        ConsumerId(self.last_id + 1)
    }

    pub fn id_from(&self, first: ConsumerId) -> Option<ConsumerId> {
        self.slots.range(first..).next().map(|(id, _)| *id)
    }

    pub fn of_connection(&self, connection: ConnectionId) -> impl Iterator<Item = &Consumer> {
        self.by_connection
            .range(under(connection))
            .map(|(_, id)| &self[*id])
    }

    /// The consumers that read the destination itself, and not through a durable.
    pub fn attached_to(&self, destination: DestinationId) -> impl Iterator<Item = &Consumer> {
        self.attachments
            .range(under(destination))
            .map(|(_, id)| &self[*id])
    }

    /// Those, and the consumers of the destination's durables.
    pub fn of_destination(&self, destination: DestinationId) -> impl Iterator<Item = &Consumer> {
        let readers = self
            .read_in(destination)
            .flat_map(|subscription| self.readers(subscription));
        let durables = readers
            .filter(|consumer| matches!(consumer.role(), Role::Durable(_) | Role::Forwarder(_)));
        self.attached_to(destination).chain(durables)
    }

    pub fn attachment_count(&self) -> usize {
        self.attachments.len()
    }

    /// The consumers that would read a new destination of this name.
    pub fn covering(&self, address: Address<&str>) -> BTreeSet<ConsumerId> {
        self.open_ended.matching(address)
    }

    pub fn is_read(&self, subscription: SubscriptionId) -> bool {
        self.groups.contains_key(&subscription)
    }

    /// The consumers that take messages from the subscription.
    pub fn readers(&self, subscription: SubscriptionId) -> impl Iterator<Item = &Consumer> {
        let members = self
            .groups
            .get(&subscription)
            .into_iter()
            .flat_map(ConsumerGroup::members);
        members.map(|id| &self[id])
    }

    /// Consumers that do not share are alone, so the first one tells.
    pub fn all_share(&self, subscription: SubscriptionId) -> bool {
        self.readers(subscription)
            .take(1)
            .all(|consumer| consumer.spec().sharable == Some(true))
    }

    /// The subscription has got a cursor in the destination.
    pub fn note_cursor(&mut self, subscription: SubscriptionId, destination: DestinationId) {
        if let Some(group) = self.groups.get_mut(&subscription) {
            group.destinations.insert(destination);
            self.read.insert((destination, subscription));
        }
    }

    /// The subscription may have missed a message, so its next delivery has to check.
    pub fn notice_loss(&mut self, subscription: SubscriptionId) {
        if let Some(group) = self.groups.get_mut(&subscription) {
            group.missed.may_have_risen = true;
        }
    }

    /// Any subscription of the destination may have missed a message.
    pub fn notice_losses(&mut self, destination: DestinationId) {
        for subscription in Vec::from_iter(self.read_in(destination)) {
            self.notice_loss(subscription);
        }
    }

    pub fn forget_destination(&mut self, destination: DestinationId) {
        let attached = self.attachments.extract_if(under(destination), |_| true);
        let mut affected: Vec<_> = attached.map(|(_, id)| id).collect();
        for subscription in Vec::from_iter(self.read_in(destination)) {
            self.read.remove(&(destination, subscription));
            let group = self
                .groups
                .get_mut(&subscription)
                .expect("a read subscription has a group");
            group.destinations.remove(&destination);
            affected.extend(group.members());
        }
        for id in affected {
            let consumer = self.get_mut(id);
            consumer.attached.remove(&destination);
            consumer.reader.forget_destination(destination);
        }
    }

    pub fn forget_subscription(&mut self, subscription: SubscriptionId) {
        for destination in self
            .groups
            .remove(&subscription)
            .into_iter()
            .flat_map(|group| group.destinations)
        {
            self.read.remove(&(destination, subscription));
        }
    }

    pub fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32) {
        self.get_mut(id).spec.prefetch = prefetch;
        self.wake(id);
    }

    pub fn pull(&mut self, id: ConsumerId, credit: u32, deadline: Moment) {
        // A client that has reconnected repeats its last pull, and may discard what that brings.
        let consumer = &self[id];
        let follows_unserved = consumer.spec.has_reconnected
            && self.ready.contains(&(consumer.last_round, self.slots[&id]));
        let carried = if follows_unserved { consumer.credit } else { 0 };
        self.end_pull(id);
        let consumer = self.get_mut(id);
        consumer.credit = credit.saturating_add(carried);
        consumer.pull_deadline = deadline;
        if deadline != Moment::NEVER {
            self.pull_deadlines.insert((deadline, id));
        }
        self.wake(id);
    }

    /// The connection's output had no room, and has some again.
    pub fn unblock(&mut self, connection: ConnectionId) {
        for (_, id) in Vec::from_iter(self.blocked.extract_if(under(connection), |_| true)) {
            self.get_mut(id).is_blocked = false;
            self.wake(id);
        }
    }

    /// Takes the selected deliveries from their consumer as consumed, and appends them to
    /// `released`.
    pub fn release(&mut self, id: ConsumerId, selection: Selection, released: &mut Vec<Unacked>) {
        self.change_unacked(id, |unacked, prefetch| {
            unacked.release_consumed(selection, prefetch, released)
        });
    }

    /// Gives a consumer back the deliveries that were not settled after all.
    pub fn hold_again(&mut self, id: ConsumerId, released: Vec<Unacked>) {
        self.get_mut(id).unacked.restore(released);
    }

    pub fn deadline(&self) -> Moment {
        if !self.ready.is_empty() || !self.offers.is_empty() {
            return Moment::ORIGIN;
        }
        let for_drive = if self.awaiting_drive.0.is_empty() {
            Moment::NEVER
        } else {
            self.awaiting_drive.1
        };
        let timers = [self.pull_deadlines.first(), self.awaiting_repeats.first()];
        (timers.into_iter().flatten())
            .fold(Moment::NEVER, |earliest, (at, _)| earliest.min(*at))
            .min(self.redelivery_delays.deadline())
            .min(for_drive)
    }

    /// `acknowledged` is what transactions have taken from their consumers, and not yet settled.
    pub fn check_invariants(
        &self,
        store: &Store,
        connections: &Connections,
        acknowledged: impl Iterator<Item = (CursorId, Extent)>,
    ) {
        assert_eq!(
            (self.slab.len(), self.by_connection.len()),
            (self.slots.len(), self.slots.len())
        );
        for (_, consumer) in &self.slab {
            assert!(
                connections.get(consumer.connection).is_some(),
                "a consumer has outlived its connection"
            );
            assert!(
                consumer
                    .attached
                    .iter()
                    .all(|id| self.attachments.contains(&(*id, consumer.id)))
            );
        }
        for (subscription, group) in &self.groups {
            assert!(
                group.members().next().is_some(),
                "{subscription:?} has an empty group"
            );
            assert!(
                store
                    .destinations_of(*subscription)
                    .eq(group.destinations.iter().copied()),
                "{subscription:?} reads destinations that its group does not know"
            );
        }
        // Each message in flight is held by someone, who can settle it or give it back.
        let mut held = BTreeMap::<CursorId, u64>::new();
        let unacked = extents_of(
            self.slab
                .iter()
                .flat_map(|(_, consumer)| consumer.unacked.iter()),
        );
        for (cursor, extent) in unacked.chain(acknowledged) {
            *held.entry(cursor).or_default() += extent.tally.messages;
        }
        for (subscription, _) in store.subscriptions_from(SubscriptionId(0)) {
            for cursor in store
                .cursors_of(subscription)
                .filter_map(|id| store.cursor(id))
            {
                assert_eq!(
                    cursor.in_flight(),
                    held.get(&cursor.id).copied().unwrap_or(0),
                    "in flight at {:?}",
                    cursor.id
                );
            }
        }
    }

    fn get_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        &mut self.slab[self.slots[&id]]
    }

    fn read_in(&self, destination: DestinationId) -> impl Iterator<Item = SubscriptionId> {
        let keys = (destination, SubscriptionId(0))..=(destination, SubscriptionId(u64::MAX));
        self.read.range(keys).map(|(_, subscription)| *subscription)
    }

    /// Changes what a consumer holds, which may give it credit again.
    fn change_unacked(
        &mut self,
        id: ConsumerId,
        change: impl FnOnce(&mut unacked::UnackedQueue, u32),
    ) {
        let slot = self.slots[&id];
        let consumer = &mut self.slab[slot];
        if !consumer.has_credit() {
            self.ready.insert((consumer.last_round, slot));
        }
        change(&mut consumer.unacked, consumer.spec.prefetch);
    }

    fn wake(&mut self, id: ConsumerId) {
        let slot = self.slots[&id];
        self.ready.insert((self.slab[slot].last_round, slot));
    }

    fn end_pull(&mut self, id: ConsumerId) {
        let consumer = self.get_mut(id);
        consumer.credit = 0;
        let deadline = std::mem::replace(&mut consumer.pull_deadline, Moment::NEVER);
        self.pull_deadlines.remove(&(deadline, id));
    }
}

/// All the keys of a set of pairs that start with `first`.
fn under<T: Copy>(first: T) -> RangeInclusive<(T, ConsumerId)> {
    (first, ConsumerId(0))..=(first, ConsumerId(u64::MAX))
}
