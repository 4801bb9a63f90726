//! The changes that the broker makes to a store.

use std::borrow::Cow;

use super::format::catalog::{Destination, Notes, Subscription};
use super::format::record::Record;
use super::{
    Cause, CursorId, DestinationId, Extent, LaneId, Outcomes, RunId, Seq, Stamp, Store,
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
    ) -> Seq {
        let seq = self.end_of(lane);
        let stamp = Stamp::at(now).max(Stamp(self.state.counters.last_stamp.0.saturating_add(1)));
        self.record(
            &Record::Message {
                lane,
                seq,
                stamp,
                due,
            },
            Some(message),
        );
        seq
    }

    /// Takes messages from every subscription at once. Each extent is a single message, so that
    /// the byte counts stay exact for a subscription that has settled only some.
    pub fn remove(&mut self, lane: LaneId, cause: Cause, extents: &[Extent]) {
        if !extents.is_empty() {
            self.record(
                &Record::Removed {
                    lane,
                    cause,
                    extents: extents.into(),
                },
                None,
            );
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
        self.record(&Record::DestinationDeleted { id }, None);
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
        self.define(|seq| Record::Subscription {
            seq,
            id,
            definition: Cow::Borrowed(definition),
            starts: Cow::Borrowed(&starts),
        });
    }

    pub fn delete_subscription(&mut self, id: SubscriptionId) {
        self.record(&Record::SubscriptionDeleted { id }, None);
    }

    pub fn note(&mut self, id: SubscriptionId, change: impl FnOnce(&mut Notes)) {
        if let Some(row) = self.state.subscriptions.get(&id) {
            let mut notes = row.notes;
            change(&mut notes);
            if notes != row.notes {
                self.record(&Record::Noted { id, notes }, None);
            }
        }
    }

    pub fn count_unstored(
        &mut self,
        destination: DestinationId,
        published: u64,
        outcomes: Outcomes,
    ) {
        self.record(
            &Record::Passed {
                destination,
                published,
                outcomes,
            },
            None,
        );
    }

    /// Belongs in one group with the message, so that neither survives without the other.
    pub fn note_produced(&mut self, producer: &str, sequence: u64, pinned: bool) {
        self.record(
            &Record::Produced {
                producer,
                sequence,
                pinned,
            },
            None,
        );
        if let Some(before) = self.state.producers.overdue() {
            self.forget_producers(before);
        }
    }

    pub fn forget_producers(&mut self, before: Stamp) {
        self.record(&Record::ProducersForgotten { before }, None);
    }

    /// A hint that only checkpoints keep: scanning again after a crash gives the same result.
    pub fn note_scanned(&mut self, id: CursorId, end: Seq) {
        if let Some(cursor) = self.state.cursors.get_mut(&id) {
            cursor.scanned = end;
        }
    }

    /// A hint that only checkpoints keep, after a look at every live message of the run.
    pub fn note_earliest_due(&mut self, id: RunId, due: Timestamp) {
        if let Some(run) = self.state.placement.runs.get_mut(&id) {
            run.earliest_due = due;
        }
    }

    fn define_destination(
        &mut self,
        id: DestinationId,
        definition: &Destination,
        subscribers: &[SubscriptionId],
    ) {
        self.define(|seq| Record::Destination {
            seq,
            id,
            definition: Cow::Borrowed(definition),
            subscribers: subscribers.into(),
        });
    }

    /// A definition is logged twice, because losing it would cost every message that depends on it.
    fn define<'a>(&mut self, definition: impl Fn(Seq) -> Record<'a>) {
        for _copy in 0..2 {
            self.record(&definition(self.end_of(LaneId::CATALOG)), None);
        }
    }

    fn end_of(&self, lane: LaneId) -> Seq {
        self.state.lanes.get(&lane).map_or(Seq(0), |lane| lane.end)
    }
}
