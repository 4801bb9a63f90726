//! Consumers: how they come and go, what they are sent, and what their acks settle.

mod acks;
mod attachment;
mod consumer;
mod dispatch;
mod filter;
mod forwarding;
mod lifecycle;
mod missed;
mod plain;
mod reader;
mod rivals;

use std::collections::{BTreeMap, BTreeSet};

pub use consumer::{Consumer, Held, Item, extents_of};
pub use filter::{Filter, Local};
pub use missed::MISSED_PROPERTY;
pub use plain::Loose;

use self::rivals::Rivals;
use super::{ConsumerId, Tag};
use crate::message::{Address, Timestamp};
use crate::store::{CursorId, LaneId, Seq, SubscriptionId};
use crate::time::Moment;

/// Each millisecond of the clock leaves room for this many tags, more than can be dispatched in it.
const TAGS_PER_MILLISECOND: u64 = 1 << 20;

#[derive(Default)]
pub struct Consumers {
    by_id: BTreeMap<ConsumerId, Box<Consumer>>,
    last_id: u64,
    last_tag: u64,
    /// For each subscription that has consumers.
    rivals: BTreeMap<SubscriptionId, Rivals>,
    /// Those whose address is a pattern or a composite, and so may cover destinations yet to come.
    open_ended: BTreeSet<ConsumerId>,
    /// Those that may have something to be sent, least recently served first.
    ready: BTreeSet<(u64, ConsumerId)>,
    servings: u64,
    /// The lanes that got messages since the last dispatch.
    grown_lanes: BTreeSet<LaneId>,
    /// How many deliveries those messages have made due.
    deliveries_due: usize,
    pull_deadlines: BTreeSet<(Moment, ConsumerId)>,
    /// Empty between acks, and kept for its capacity.
    released: Vec<Held>,
    missed: missed::Missed,
    plain: plain::Plain,
}

impl Consumers {
    pub fn new(epoch: Timestamp) -> Self {
        Self {
            last_tag: epoch.0.saturating_mul(TAGS_PER_MILLISECOND),
            ..Self::default()
        }
    }

    pub fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn id_from(&self, first: ConsumerId) -> Option<ConsumerId> {
        self.by_id.range(first..).next().map(|(id, _)| *id)
    }

    pub fn count_open_ended(&self) -> usize {
        self.open_ended.len()
    }

    pub fn is_read(&self, subscription: SubscriptionId) -> bool {
        self.rivals.contains_key(&subscription)
    }

    /// The consumers that take messages from the subscription.
    pub fn readers(&self, subscription: SubscriptionId) -> impl Iterator<Item = &Consumer> {
        let rivals = self
            .rivals
            .get(&subscription)
            .into_iter()
            .flat_map(Rivals::consumers);
        rivals.filter_map(|id| self.get(id))
    }

    /// The limit that a plain subscriber has put on its own backlog.
    pub fn own_limit(&self, subscription: SubscriptionId) -> Option<u64> {
        let reader = self.readers(subscription).next()?;
        reader
            .spec
            .max_pending
            .filter(|_| !reader.is_durable() && reader.subscription == Some(subscription))
    }

    pub fn all_share(&self, subscription: SubscriptionId) -> bool {
        self.readers(subscription)
            .take(1)
            .all(|consumer| consumer.spec.sharable == Some(true))
    }

    /// The subscriptions of the plain subscribers that have fallen behind and cover `address`.
    pub fn transients_covering(
        &self,
        address: Address<&str>,
    ) -> impl Iterator<Item = SubscriptionId> {
        let consumers = self.open_ended.iter().filter_map(|id| self.get(*id));
        let covering = consumers.filter(move |consumer| {
            address.kind.is_topic()
                && !consumer.is_durable()
                && consumer.spec.address.borrowed().covers(address)
        });
        covering.filter_map(|consumer| consumer.subscription)
    }

    pub fn forget(&mut self, subscription: SubscriptionId) {
        self.rivals.remove(&subscription);
        self.missed.forget(subscription);
    }

    pub fn note_growth(&mut self, lane: LaneId, consumers: usize) {
        if consumers > 0 {
            self.grown_lanes.insert(lane);
            self.deliveries_due += consumers;
        }
    }

    pub fn deadline(&self) -> Moment {
        if !self.ready.is_empty() || !self.grown_lanes.is_empty() {
            return Moment::ORIGIN;
        }
        self.pull_deadlines
            .first()
            .map_or(Moment::NEVER, |(deadline, _)| *deadline)
    }

    /// Makes the cursor's consumers look again at what waits from `seq` on.
    pub fn rewind(&mut self, cursor: CursorId, seq: Seq) {
        let rivals = self
            .rivals
            .get(&cursor.subscription)
            .into_iter()
            .flat_map(Rivals::consumers);
        for id in rivals {
            if let Some(consumer) = self.by_id.get_mut(&id) {
                consumer.reader.rewind(cursor, seq);
                self.ready.insert((consumer.last_serving, id));
            }
        }
    }

    fn wake(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.by_id.get(&id) {
            self.ready.insert((consumer.last_serving, id));
        }
    }

    /// Tells a consumer that the cursor may have something for it.
    fn stir(&mut self, id: ConsumerId, cursor: CursorId) {
        if let Some(consumer) = self.by_id.get_mut(&id) {
            consumer.reader.stir(cursor);
            if consumer.has_credit() {
                self.ready.insert((consumer.last_serving, id));
            }
        }
    }

    fn next_tag(&mut self) -> Tag {
        self.last_tag += 1;
        Tag(self.last_tag)
    }
}
