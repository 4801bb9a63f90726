//! What the broker may ask the store. None of it touches a file.

use std::ops::Range;

use super::catalog::{Destination, Namespace, Status, Subscription};
use super::state::{Cursor, Deliveries, Lane, Producers, SeqSet};
use super::{CursorId, DestinationId, LaneId, Outcomes, Seq, Stamp, Store, SubscriptionId, Tally};
use crate::message::Timestamp;

/// One subscription's place in one lane.
#[derive(Clone, Copy)]
pub struct CursorView<'a> {
    pub id: CursorId,
    cursor: &'a Cursor,
    lane: &'a Lane,
}

impl<'a> CursorView<'a> {
    /// What is owed and unacknowledged. It includes what is in flight, and what the subscription's
    /// filter has yet to see.
    pub fn pending(self) -> Tally {
        self.cursor.pending(self.lane)
    }

    pub fn outcomes(self) -> Outcomes {
        self.cursor.outcomes(self.lane)
    }

    pub fn in_flight(self) -> u64 {
        self.cursor.in_flight.len()
    }

    pub fn stretches_in_flight(self) -> impl Iterator<Item = Range<Seq>> + 'a {
        self.cursor.in_flight.ranges(Seq(0)..Seq::MAX)
    }

    /// False for retention, which the counts of its topic leave out.
    pub fn is_subscriber(self) -> bool {
        self.cursor.is_subscriber
    }

    /// The subscription's filter has been applied to everything below.
    pub fn scanned(self) -> Seq {
        self.cursor.scanned
    }

    /// The seq that the lane's next message gets.
    pub fn end(self) -> Seq {
        self.lane.end
    }

    pub fn deliveries(self, seq: Seq) -> Deliveries {
        self.cursor.deliveries(seq)
    }

    pub fn is_owed(self, seq: Seq) -> bool {
        self.cursor.is_owed(self.lane, seq)
    }

    pub fn is_in_flight(self, seq: Seq) -> bool {
        self.cursor.in_flight.contains(seq)
    }

    /// Whether the cursor has settled the message itself, or has moved on past it.
    pub fn is_settled(self, seq: Seq) -> bool {
        self.cursor.settled.contains(seq)
    }

    /// The offset and the ack bitmap.
    pub fn settled(self) -> &'a SeqSet {
        &self.cursor.settled
    }

    pub fn next_owed(self, from: Seq) -> Option<Seq> {
        self.cursor.next_owed(self.lane, from)
    }

    /// Like [`Self::next_owed`], but passing over what is in flight.
    pub fn next_waiting(self, from: Seq) -> Option<Seq> {
        self.cursor.next_waiting(self.lane, from)
    }

    /// The first stretch within `seqs` in which every message waits.
    pub fn first_waiting(self, seqs: Range<Seq>) -> Option<Range<Seq>> {
        let first = self
            .next_waiting(seqs.start)
            .filter(|first| *first < seqs.end)?;
        let obstacles = [
            &self.cursor.settled,
            &self.cursor.in_flight,
            &self.lane.gone,
        ];
        let ends = obstacles
            .into_iter()
            .filter_map(|set| set.next_present(first));
        Some(first..ends.fold(seqs.end.min(self.lane.end), Seq::min))
    }
}

/// A destination's messages of one priority.
#[derive(Clone, Copy)]
pub struct LaneView<'a> {
    pub id: LaneId,
    lane: &'a Lane,
}

impl LaneView<'_> {
    /// The seq that the next message gets, which is also how many it has had.
    pub fn end(self) -> Seq {
        self.lane.end
    }

    /// The messages that are kept. Some may be settled by every cursor, until a sweep finds them.
    pub fn live(self) -> Tally {
        self.lane.live.sane()
    }

    pub fn next_live(self, from: Seq) -> Option<Seq> {
        Some(self.lane.gone.next_absent(from)).filter(|seq| *seq < self.lane.end)
    }

    /// Summed over the lane's subscribers, past and present.
    pub fn outcomes(self) -> Outcomes {
        self.lane.outcomes
    }
}

impl Store {
    pub fn destination(&self, id: DestinationId) -> Option<&Destination> {
        self.state.destinations.get(&id).map(|row| &row.definition)
    }

    pub fn destinations_from(
        &self,
        first: DestinationId,
    ) -> impl Iterator<Item = (DestinationId, &Destination)> {
        self.state
            .destinations
            .range(first..)
            .map(|(id, row)| (*id, &row.definition))
    }

    /// What [`Self::count_unstored`] has logged for the destination.
    pub fn unstored_counts(&self, id: DestinationId) -> (u64, Outcomes) {
        let row = self.state.destinations.get(&id);
        row.map(|row| (row.published_unstored, row.outcomes_unstored))
            .unwrap_or_default()
    }

    pub fn subscription(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.state.subscriptions.get(&id).map(|row| &row.definition)
    }

    pub fn subscriptions_from(
        &self,
        first: SubscriptionId,
    ) -> impl Iterator<Item = (SubscriptionId, &Subscription)> {
        self.state
            .subscriptions
            .range(first..)
            .map(|(id, row)| (*id, &row.definition))
    }

    pub fn status(&self, id: SubscriptionId) -> Status {
        self.state
            .subscriptions
            .get(&id)
            .map(|row| row.status)
            .unwrap_or_default()
    }

    pub fn lane(&self, id: LaneId) -> Option<LaneView<'_>> {
        self.state.lanes.get(&id).map(|lane| LaneView { id, lane })
    }

    pub fn lanes_of(&self, id: DestinationId) -> impl Iterator<Item = LaneView<'_>> {
        self.state
            .lanes_of(id)
            .map(|(id, lane)| LaneView { id, lane })
    }

    pub fn cursor(&self, id: CursorId) -> Option<CursorView<'_>> {
        self.state
            .cursor(id)
            .map(|(cursor, lane)| CursorView { id, cursor, lane })
    }

    /// The lane's cursors, by subscription, from `first` on.
    pub fn cursors_in(
        &self,
        id: LaneId,
        first: SubscriptionId,
    ) -> impl Iterator<Item = CursorView<'_>> {
        self.state.lanes.get(&id).into_iter().flat_map(move |lane| {
            let cursors = self.state.cursors_in(id, first);
            cursors.map(move |(id, cursor)| CursorView { id, cursor, lane })
        })
    }

    pub fn cursors_of(&self, subscription: SubscriptionId) -> impl Iterator<Item = CursorId> {
        self.state.cursors_of(subscription)
    }

    /// The subscription's cursors in one destination.
    pub fn cursors_at(
        &self,
        subscription: SubscriptionId,
        id: DestinationId,
    ) -> impl Iterator<Item = CursorView<'_>> {
        self.state.lanes_of(id).filter_map(move |(lane_id, lane)| {
            let id = lane_id.cursor(subscription);
            Some(CursorView {
                id,
                cursor: self.state.cursors.get(&id)?,
                lane,
            })
        })
    }

    /// The pairs of a subscription and a lane.
    pub fn cursor_count(&self) -> usize {
        self.state.cursors.len()
    }

    /// The subscriptions that are owed the destination's messages, from `first` on.
    pub fn subscribers(
        &self,
        id: DestinationId,
        first: SubscriptionId,
    ) -> impl Iterator<Item = SubscriptionId> {
        self.state.subscribers(id, first)
    }

    /// Whether a message for the destination has to be stored.
    pub fn has_subscribers(&self, id: DestinationId) -> bool {
        // The count is the quicker to look up, but leaves out retention.
        let lane = self.state.lanes.get(&id.main_lane());
        lane.is_some_and(|lane| lane.subscribers > 0)
            || self.subscribers(id, SubscriptionId(0)).next().is_some()
    }

    pub fn destinations_of(
        &self,
        subscription: SubscriptionId,
    ) -> impl Iterator<Item = DestinationId> {
        self.state.destinations_of(subscription)
    }

    pub fn pending(&self, subscription: SubscriptionId) -> Tally {
        self.state.pending(subscription)
    }

    /// What the subscription is owed in one destination.
    pub fn pending_in(&self, subscription: SubscriptionId, id: DestinationId) -> Tally {
        self.state.pending_in(subscription, id)
    }

    pub fn outcomes(&self, subscription: SubscriptionId) -> Outcomes {
        self.state.outcomes(subscription)
    }

    /// The part of [`Self::outcomes`] that comes from destinations that have been deleted.
    pub fn earlier_outcomes(&self, subscription: SubscriptionId) -> Outcomes {
        let row = self.state.subscriptions.get(&subscription);
        row.map(|row| row.earlier_outcomes).unwrap_or_default()
    }

    pub fn segment_count(&self) -> usize {
        self.state.placement.segments.len()
    }

    /// The messages that the store has to keep.
    pub fn live(&self) -> Tally {
        self.state.live()
    }

    /// No destination that exists has this id, or a higher one.
    pub fn next_destination_id(&self) -> DestinationId {
        DestinationId(self.state.counters.last_id + 1)
    }

    pub fn last_stamp(&self) -> Stamp {
        self.state.counters.last_stamp
    }

    /// When the message with this stamp was stored.
    pub fn time_of(&self, stamp: Stamp) -> Timestamp {
        self.state.time_of(stamp)
    }

    pub fn producers(&self) -> &Producers {
        &self.state.producers
    }

    pub fn attribute(&self, namespace: Namespace, key: &str) -> Option<&[u8]> {
        self.state
            .attributes
            .get(&(namespace, key.to_owned()))
            .map(Vec::as_slice)
    }

    /// The lowest key from `first` on.
    pub fn attribute_key_from(&self, namespace: Namespace, first: &str) -> Option<&str> {
        let ((of, key), _) = self
            .state
            .attributes
            .range((namespace, first.to_owned())..)
            .next()?;
        (*of == namespace).then_some(key)
    }

    /// The attributes whose keys start with `prefix`, by key.
    pub fn attributes<'a>(
        &'a self,
        namespace: Namespace,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let from_prefix = self
            .state
            .attributes
            .range((namespace, prefix.to_owned())..);
        from_prefix
            .take_while(move |((of, key), _)| *of == namespace && key.starts_with(prefix))
            .map(|((_, key), value)| (key.as_str(), value.as_slice()))
    }
}
