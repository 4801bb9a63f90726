//! What each record does to the state.
//!
//! After damage some records are missing, so nothing here assumes that it has seen them all: a
//! change counts only for the messages it really changes, and a gap in a lane counts as lost.

use super::{Cursor, DestinationRow, Lane, State, SubscriptionRow, cursor_keys};
use crate::store::format::catalog::{Destination, Subscription};
use crate::store::format::index::Entry;
use crate::store::format::record::{Change, Record};
use crate::store::{
    Cause, CursorId, DestinationId, Extent, LaneId, Position, SegmentId, Seq, SubscriptionId,
};

/// More messages than any damage can hide between two records of a lane.
const WIDEST_GAP: u64 = 1 << 34;
/// Leaves room in a lane id for the priority.
const HIGHEST_ID: u64 = 1 << 56;

/// The record cannot belong to the log so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidRecord(pub &'static str);

impl State {
    /// `size` is that of the record's frame, which starts `at`.
    pub fn apply(
        &mut self,
        record: &Record<'_>,
        at: Position,
        size: usize,
    ) -> Result<(), InvalidRecord> {
        if let Some((lane, entry)) = record.entry_at(at.offset as usize, size) {
            self.add_to_lane(lane, at.segment, &entry)?;
        }
        let placed = |seq: &Seq| Extent::new(seq.alone(), size as u64);
        match record {
            Record::Mark | Record::Sealed | Record::Message { .. } => {}
            Record::CursorUpdate {
                cursor,
                change,
                extents,
            } => {
                for extent in extents.iter() {
                    self.extend_lane(cursor.lane, extent.seqs().end)?;
                    self.move_cursor(*cursor, *change, *extent);
                }
            }
            Record::Removed {
                lane,
                cause,
                extents,
            } => {
                let end = extents.iter().map(|extent| extent.seqs().end).max();
                self.extend_lane(*lane, end.unwrap_or_default())?;
                self.remove(*lane, *cause, extents);
            }
            Record::Destination {
                seq,
                id,
                definition,
                subscribers,
            } => {
                self.define_destination(*id, definition, placed(seq))?;
                for subscription in subscribers.iter() {
                    self.attach(*subscription, id.main_lane());
                }
            }
            Record::DestinationDeleted { id } => self.delete_destination(*id),
            Record::Subscription {
                seq,
                id,
                definition,
                starts,
            } => {
                self.define_subscription(*id, definition, placed(seq))?;
                for (lane, start) in starts.iter() {
                    self.extend_lane(*lane, *start)?;
                    self.attach(*id, *lane);
                }
            }
            Record::SubscriptionDeleted { id } => self.delete_subscription(*id),
            Record::SubscriptionStatus { id, status } => {
                if let Some(row) = self.subscriptions.get_mut(id) {
                    row.status = *status;
                }
            }
            Record::UnstoredCounts {
                destination,
                published,
                outcomes,
            } => {
                if let Some(row) = self.destinations.get_mut(destination) {
                    row.published_unstored = row.published_unstored.saturating_add(*published);
                    row.outcomes_unstored = row.outcomes_unstored + *outcomes;
                }
            }
            Record::Produced {
                producer,
                sequence,
                pinned,
            } => {
                self.producers
                    .note(producer, *sequence, *pinned, self.counters.last_stamp);
            }
            Record::ProducersForgotten { before } => self.producers.forget(*before),
            Record::Compacted { inputs, output } => self.placement.swap(inputs, *output),
            Record::Attached {
                subscription,
                destination,
            } => {
                let lanes: Vec<_> = self.lanes_of(*destination).map(|(id, _)| id).collect();
                for lane in lanes {
                    self.attach(*subscription, lane);
                }
            }
            Record::ClockOffset { from, millis } => self.set_clock_offset(*from, *millis),
            Record::Attribute {
                namespace,
                key,
                value,
            } => {
                let key = (*namespace, (*key).to_owned());
                match value {
                    Some(value) => self.attributes.insert(key, value.to_vec()),
                    None => drop(self.attributes.remove(&key)),
                }
            }
        }
        Ok(())
    }

    /// Applies one extent of a [`Record::CursorUpdate`].
    pub(in crate::store) fn move_cursor(&mut self, id: CursorId, change: Change, extent: Extent) {
        let (Some(cursor), Some(lane)) = (self.cursors.get_mut(&id), self.lanes.get_mut(&id.lane))
        else {
            return;
        };
        if !std::mem::replace(&mut cursor.is_advanced, true) {
            self.advanced.insert(id);
        }
        match change {
            Change::Dispatched => cursor.dispatch(lane, extent.seqs()),
            Change::Returned { .. } | Change::Interrupted => {
                cursor.take_back(lane, extent.seqs(), change)
            }
            Change::Revived => {
                cursor.revive(lane, extent);
                self.revivals += 1;
            }
            Change::Settled(cause) => {
                cursor.settle(lane, extent, cause);
                self.note_unswept(id.lane, extent.seqs());
            }
        }
    }

    pub(in crate::store) fn add_to_lane(
        &mut self,
        id: LaneId,
        segment: SegmentId,
        entry: &Entry,
    ) -> Result<(), InvalidRecord> {
        if self.lanes.get(&id).map(|lane| lane.end) != Some(entry.seq) {
            self.open_lane(id)?;
            self.extend_lane(id, entry.seq)?;
        }
        let lane = self.lanes.get_mut(&id).filter(|lane| lane.end == entry.seq);
        let lane = lane.ok_or(InvalidRecord("a message repeats a sequence number"))?;
        lane.end = entry.seq.next();
        lane.live += entry.extent().tally;
        if id != LaneId::CATALOG {
            self.live += entry.extent().tally;
        }
        self.counters.last_stamp = self.counters.last_stamp.max(entry.stamp);
        self.placement.add(id, segment, entry);
        Ok(())
    }

    /// A further priority's lane starts with a cursor for each subscriber of the main one.
    fn open_lane(&mut self, id: LaneId) -> Result<(), InvalidRecord> {
        if self.lanes.get(&id).is_some() {
            return Ok(());
        }
        let destination = id.destination();
        let is_known = self.destinations.get(&destination).is_some();
        if id != LaneId::CATALOG && !(is_known && id == destination.lane(id.priority())) {
            return Err(InvalidRecord("a message's destination is unknown"));
        }
        self.lanes.insert(id, Lane::default());
        let subscribers: Vec<_> = self.subscribers(destination, SubscriptionId(0)).collect();
        for subscription in subscribers {
            self.attach(subscription, id);
        }
        Ok(())
    }

    /// A record speaks of messages up to `end`. Those that the lane has not seen were lost.
    fn extend_lane(&mut self, id: LaneId, end: Seq) -> Result<(), InvalidRecord> {
        let Some(lane) = self.lanes.get_mut(&id).filter(|lane| lane.end < end) else {
            return Ok(());
        };
        let gap = Extent::new(lane.end..end, 0);
        if gap.tally.messages > WIDEST_GAP && lane.live.messages > 0 {
            return Err(InvalidRecord("a sequence number is far ahead of its lane"));
        }
        lane.end = end;
        lane.live += gap.tally;
        if id != LaneId::CATALOG {
            self.live += gap.tally;
        }
        self.gaps.push((id, gap.seqs()));
        self.remove(id, Cause::Lost, &[gap]);
        Ok(())
    }

    pub(super) fn remove(&mut self, id: LaneId, cause: Cause, extents: &[Extent]) {
        let Some(lane) = self.lanes.get_mut(&id) else {
            return;
        };
        let mut removed = Vec::with_capacity(extents.len());
        for extent in extents {
            let mut rest = extent.seqs();
            while let Some(live) = lane.gone.first_absent(rest.clone()) {
                let tally = extent.share(live.end.0 - live.start.0);
                removed.push(Extent {
                    first: live.start,
                    tally,
                });
                rest.start = live.end;
                lane.gone.insert(live);
            }
        }
        let total = removed.iter().map(|extent| extent.tally).sum();
        lane.live -= total;
        lane.removed.count(cause, total.messages);
        lane.outcomes
            .count(cause, total.messages.wrapping_mul(lane.subscribers));
        if id != LaneId::CATALOG {
            self.live -= total;
        }
        removed.sort_unstable_by_key(|extent| extent.first);
        let (Some(first), Some(last)) = (removed.first(), removed.last()) else {
            return;
        };
        let span = first.first..last.seqs().end;
        let first_live = lane.gone.next_absent(Seq(0));
        let is_level = |id: &CursorId| {
            let cursor = self.cursors.get_mut(id).expect("an advanced cursor exists");
            if !cursor.is_untouched(&span) {
                let exempt = cursor.exempt(&removed, total, cause);
                if cursor.is_subscriber {
                    lane.outcomes.count(cause, exempt.wrapping_neg());
                }
            }
            cursor.square_bytes(lane);
            cursor.is_advanced = cursor.first_touched(first_live).is_some();
            !cursor.is_advanced
        };
        let keys = cursor_keys(id, SubscriptionId(0));
        self.advanced.extract_if(keys, is_level).for_each(drop);
        for extent in removed {
            self.placement.remove(id, extent, &lane.gone);
        }
    }

    fn claim_id(&mut self, id: u64) -> Result<(), InvalidRecord> {
        if !(1..HIGHEST_ID).contains(&id) {
            return Err(InvalidRecord("an id is out of range"));
        }
        self.counters.last_id = self.counters.last_id.max(id);
        Ok(())
    }

    fn supersede(&mut self, definition: Extent) {
        self.remove(LaneId::CATALOG, Cause::Consumed, &[definition]);
    }

    fn define_destination(
        &mut self,
        id: DestinationId,
        definition: &Destination,
        record: Extent,
    ) -> Result<(), InvalidRecord> {
        self.claim_id(id.0)?;
        let definition = definition.clone();
        if let Some(row) = self.destinations.get_mut(&id) {
            row.definition = definition;
            let earlier = std::mem::replace(&mut row.record, record);
            self.supersede(earlier);
            return Ok(());
        }
        let row = DestinationRow {
            definition,
            record,
            published_unstored: 0,
            outcomes_unstored: Default::default(),
        };
        self.destinations.insert(id, row);
        self.open_lane(id.main_lane())
    }

    fn delete_destination(&mut self, id: DestinationId) {
        let Some(row) = self.destinations.remove(&id) else {
            return;
        };
        self.supersede(row.record);
        let lanes: Vec<_> = self
            .lanes_of(id)
            .map(|(id, lane)| (id, lane.live))
            .collect();
        for (lane, live) in lanes {
            let cursors = self.cursors_in(lane, SubscriptionId(0));
            for cursor in cursors.map(|(id, _)| id).collect::<Vec<_>>() {
                self.detach(cursor);
            }
            self.live -= live;
            let counts = self.lanes.remove(&lane).expect("the lane was just listed");
            if let Destination::Side { parent } = row.definition
                && let Some(parent) = self.destinations.get_mut(&parent)
            {
                // The parent's totals included this lane, and must not fall.
                parent.published_unstored += counts
                    .end
                    .0
                    .saturating_sub(counts.outcomes[Cause::Filtered]);
                parent.outcomes_unstored = parent.outcomes_unstored + counts.outcomes;
            }
            self.unswept.remove(&lane);
            self.placement.remove_lane(lane);
        }
    }

    fn define_subscription(
        &mut self,
        id: SubscriptionId,
        definition: &Subscription,
        record: Extent,
    ) -> Result<(), InvalidRecord> {
        self.claim_id(id.0)?;
        let definition = definition.clone();
        if let Some(row) = self.subscriptions.get_mut(&id) {
            row.definition = definition;
            let earlier = std::mem::replace(&mut row.record, record);
            self.supersede(earlier);
        } else {
            let (status, earlier_outcomes) = Default::default();
            self.subscriptions.insert(
                id,
                SubscriptionRow {
                    definition,
                    record,
                    status,
                    earlier_outcomes,
                },
            );
        }
        Ok(())
    }

    fn delete_subscription(&mut self, id: SubscriptionId) {
        if let Some(row) = self.subscriptions.remove(&id) {
            self.supersede(row.record);
            for cursor in self.cursors_of(id).collect::<Vec<_>>() {
                self.detach(cursor);
            }
        }
    }

    /// The catalog's records are no messages, so nothing may read that lane.
    fn attach(&mut self, subscription: SubscriptionId, id: LaneId) {
        if let (Some(row), Some(lane)) = (
            self.subscriptions.get(&subscription),
            self.lanes.get_mut(&id),
        ) && id != LaneId::CATALOG
            && self.attachments.insert((subscription, id))
        {
            let id = CursorId {
                lane: id,
                subscription,
            };
            let mut cursor = Cursor::at_end(lane, row.definition != Subscription::Retention);
            cursor.is_advanced = lane.live.messages > 0;
            self.advanced.extend(cursor.is_advanced.then_some(id));
            self.cursors.insert(id, cursor);
        }
    }

    /// What the subscription was still owed here counts as purged.
    fn detach(&mut self, id: CursorId) {
        self.attachments.remove(&(id.subscription, id.lane));
        self.advanced.remove(&id);
        let (Some(cursor), Some(lane)) = (self.cursors.remove(&id), self.lanes.get_mut(&id.lane))
        else {
            return;
        };
        lane.subscribers = lane.subscribers.wrapping_sub(cursor.is_subscriber.into());
        if cursor.is_subscriber {
            lane.outcomes
                .count(Cause::Purged, cursor.pending(lane).messages);
        }
        if let Some(row) = self.subscriptions.get_mut(&id.subscription) {
            row.earlier_outcomes = row.earlier_outcomes + cursor.outcomes(lane);
            row.earlier_outcomes
                .count(Cause::Purged, cursor.pending(lane).messages);
        }
        let owed = cursor.settled.offset()..lane.end;
        self.note_unswept(id.lane, owed);
    }
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use super::*;

    #[test]
    fn no_subscription_gets_a_cursor_among_the_definitions() {
        let record = Record::Subscription {
            seq: Seq(0),
            id: SubscriptionId(1),
            definition: Cow::Owned(Subscription::Transient),
            starts: Cow::Borrowed(&[(LaneId::CATALOG, Seq(0))]),
        };
        let mut state = State::default();
        let at = Position {
            segment: SegmentId(1),
            offset: 64,
        };
        state.apply(&record, at, 32).unwrap();
        assert_eq!(state.cursors.len(), 0);
    }
}
