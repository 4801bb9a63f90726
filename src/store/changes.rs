//! The changes that the broker makes to a store.

use std::borrow::Cow;

use super::format::catalog::{Destination, Namespace, Status, Subscription};
use super::format::record::{Change, Record};
use super::{
    Cause, CursorId, DestinationId, Extent, LaneId, Located, Outcomes, Seq, Stamp, Store,
    SubscriptionId,
};
use crate::message::{Message, Timestamp};

impl Store {
    /// Every subscription of the lane's destination is then owed the message.
    pub fn append(
        &mut self,
        lane: LaneId,
        message: &Message<'_>,
        due: Option<Timestamp>,
        now: Timestamp,
    ) -> (Seq, Stamp) {
        let seq = self.end_of(lane);
        let (stamp, offset) = self.state.next_stamp(now);
        if let Some(millis) = offset {
            self.record(&Record::ClockOffset {
                from: stamp,
                millis,
            });
        }
        self.record_message(lane, seq, stamp, due, message);
        (seq, stamp)
    }

    /// A stamp for a message that is not stored. It is a hint that only checkpoints keep.
    pub fn take_stamp(&mut self) -> Stamp {
        self.state.counters.last_stamp.0 += 1;
        self.last_stamp()
    }

    pub fn settle(&mut self, cursor: CursorId, message: &Located, cause: Cause) {
        self.move_cursor(cursor, Change::Settled(cause), message.extent());
    }

    /// Settles messages that a filter keeps out. Filtering again gives the same result, so on a
    /// full disk this is only a hint that checkpoints keep, and spends none of the reserve.
    pub fn filter_out(&mut self, cursor: CursorId, extent: Extent) {
        let change = Change::Settled(Cause::Filtered);
        if self.is_full() {
            self.state.move_cursor(cursor, change, extent);
            self.upkeep.request_review();
        } else {
            self.move_cursor(cursor, change, extent);
        }
    }

    /// Sets an attribute or, for `None`, removes it.
    pub fn set_attribute(&mut self, namespace: Namespace, key: &str, value: Option<&[u8]>) {
        if self.attribute(namespace, key) != value {
            self.record(&Record::Attribute {
                namespace,
                key,
                value,
            });
        }
    }

    /// Adds a destination to a subscription that a restart will delete, without logging the rest of
    /// its definition again.
    pub fn attach_transient(&mut self, subscription: SubscriptionId, destination: DestinationId) {
        self.record(&Record::Attached {
            subscription,
            destination,
        });
    }

    /// Takes messages from every subscription at once. Each extent is a single message, so that
    /// the byte counts stay exact for a subscription that has settled only some.
    pub fn remove(&mut self, lane: LaneId, cause: Cause, extents: &[Extent]) {
        if !extents.is_empty() {
            self.record(&Record::Removed {
                lane,
                cause,
                extents: extents.into(),
            });
        }
    }

    pub fn create_destination(
        &mut self,
        definition: &Destination,
        subscribers: &[SubscriptionId],
    ) -> DestinationId {
        let id = DestinationId(self.state.counters.last_id + 1);
        self.define_destination(id, definition, subscribers);
        id
    }

    pub fn redefine_destination(&mut self, id: DestinationId, definition: &Destination) {
        self.define_destination(id, definition, &[]);
    }

    /// Its subscriptions stay.
    pub fn delete_destination(&mut self, id: DestinationId) {
        self.record(&Record::DestinationDeleted { id });
    }

    /// It is owed what the destinations get from now on.
    pub fn create_subscription(
        &mut self,
        definition: &Subscription,
        destinations: &[DestinationId],
    ) -> SubscriptionId {
        let id = SubscriptionId(self.state.counters.last_id + 1);
        self.define_subscription(id, definition, destinations);
        id
    }

    /// Creates or redefines it, and adds `destinations` to those it reads.
    pub fn define_subscription(
        &mut self,
        id: SubscriptionId,
        definition: &Subscription,
        destinations: &[DestinationId],
    ) {
        let state = &self.state;
        let kept = state
            .cursors_of(id)
            .filter_map(|cursor| Some((cursor.lane, state.cursors.get(&cursor)?.settled.offset())));
        let added = destinations.iter().flat_map(|id| state.lanes_of(*id));
        let starts: Vec<_> = kept.chain(added.map(|(id, lane)| (id, lane.end))).collect();
        self.record_twice(Record::Subscription {
            seq: Seq(0),
            id,
            definition: Cow::Owned(definition.clone()),
            starts: starts.into(),
        });
    }

    pub fn delete_subscription(&mut self, id: SubscriptionId) {
        self.record(&Record::SubscriptionDeleted { id });
    }

    pub fn update_status(&mut self, id: SubscriptionId, change: impl FnOnce(&mut Status)) {
        if let Some(row) = self.state.subscriptions.get(&id) {
            let mut status = row.status;
            change(&mut status);
            if status != row.status {
                self.record(&Record::SubscriptionStatus { id, status });
            }
        }
    }

    pub fn count_unstored(
        &mut self,
        destination: DestinationId,
        published: u64,
        outcomes: Outcomes,
    ) {
        self.record(&Record::UnstoredCounts {
            destination,
            published,
            outcomes,
        });
    }

    /// Belongs in one group with the message, so that neither survives without the other.
    pub fn note_produced(&mut self, producer: &str, sequence: u64, pinned: bool) {
        self.record(&Record::Produced {
            producer,
            sequence,
            pinned,
        });
        if let Some(before) = self.state.producers.overdue() {
            self.forget_producers(before);
        }
    }

    pub fn forget_producers(&mut self, before: Stamp) {
        self.record(&Record::ProducersForgotten { before });
    }

    /// A hint that only checkpoints keep: scanning again after a crash gives the same result.
    pub fn note_scanned(&mut self, id: CursorId, end: Seq) {
        if let Some(cursor) = self.state.cursors.get_mut(&id) {
            cursor.scanned = end;
        }
    }

    fn define_destination(
        &mut self,
        id: DestinationId,
        definition: &Destination,
        subscribers: &[SubscriptionId],
    ) {
        self.record_twice(Record::Destination {
            seq: Seq(0),
            id,
            definition: Cow::Owned(definition.clone()),
            subscribers: subscribers.to_vec().into(),
        });
    }

    pub(super) fn next_in_catalog(&self) -> Seq {
        self.end_of(LaneId::CATALOG)
    }

    fn end_of(&self, lane: LaneId) -> Seq {
        self.state.lanes.get(&lane).map_or(Seq(0), |lane| lane.end)
    }
}
