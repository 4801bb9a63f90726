//! Everything the store knows, apart from the messages themselves.
//!
//! It changes by applying records, in the same way while the broker runs and in recovery. The
//! exceptions are hints that recovery can do without, and say so.

mod apply;
mod clock;
mod cursor;
mod deliveries;
mod placement;
mod producers;
mod salvage;
mod seq_set;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

pub use apply::InvalidRecord;
pub use cursor::{Cursor, Lane};
pub use deliveries::Deliveries;
pub use placement::{Placement, Run, RunId, Segment};
pub use producers::Producers;
pub use seq_set::SeqSet;
pub use table::{Saved, Table};

use super::format::catalog::{Destination, Namespace, Status, Subscription};
use super::{CursorId, DestinationId, Extent, LaneId, Outcomes, Seq, Stamp, SubscriptionId, Tally};
use crate::message::MAX_PRIORITY;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// The highest id that a destination or subscription ever had.
    pub last_id: u64,
    pub last_stamp: Stamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DestinationRow {
    pub definition: Destination,
    /// The definition's record in the catalog lane.
    record: Extent,
    pub published_unstored: u64,
    pub outcomes_unstored: Outcomes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SubscriptionRow {
    pub definition: Subscription,
    /// The definition's record in the catalog lane.
    record: Extent,
    pub status: Status,
    /// From its cursors in destinations that have been deleted.
    pub earlier_outcomes: Outcomes,
}

#[derive(Debug, Default)]
pub struct State {
    pub counters: Counters,
    pub destinations: Table<DestinationId, DestinationRow>,
    pub subscriptions: Table<SubscriptionId, SubscriptionRow>,
    pub lanes: Table<LaneId, Lane>,
    pub cursors: Table<CursorId, Cursor>,
    pub placement: Placement,
    pub producers: Producers,
    /// From each key on, stamps are that many milliseconds ahead of the wall clock.
    clock_offsets: Table<Stamp, u64>,
    pub attributes: Table<(Namespace, String), Vec<u8>>,
    /// Includes every cursor at which some live message of its lane does not simply wait. Removing
    /// a message changes no other cursor, so absent subscribers cost a removal nothing.
    advanced: BTreeSet<CursorId>,
    /// Counts the times that a settled message became owed again.
    pub(super) revivals: u64,
    /// The messages that later records speak of, and whose own records were never applied.
    pub gaps: Vec<(LaneId, Range<Seq>)>,
    /// The keys of `cursors`, the other way round.
    attachments: BTreeSet<(SubscriptionId, LaneId)>,
    /// The sum of `live` over the lanes that hold messages.
    live: Tally,
    /// A hint: where a lane may have messages that every cursor has settled, yet are not gone.
    pub(super) unswept: BTreeMap<LaneId, Range<Seq>>,
}

impl State {
    /// In the order that numbers them in a checkpoint.
    pub fn tables(&mut self) -> [&mut dyn Saved; 10] {
        let [segments, retired, runs] = self.placement.tables();
        [
            &mut self.destinations,
            &mut self.subscriptions,
            &mut self.lanes,
            &mut self.cursors,
            segments,
            retired,
            runs,
            self.producers.table(),
            &mut self.clock_offsets,
            &mut self.attributes,
        ]
    }

    /// Works out what follows from the tables, once they are loaded.
    pub fn derive(&mut self) {
        self.attachments = self
            .cursors
            .iter()
            .map(|(id, _)| (id.subscription, id.lane))
            .collect();
        self.advanced = self.cursors.iter().map(|(id, _)| *id).collect();
        self.cursors
            .update(.., |_| true, |cursor| cursor.is_advanced = true);
        let lanes = self.lanes.range(LaneId(1)..);
        self.live = lanes.clone().map(|(_, lane)| lane.live).sum();
        self.unswept = lanes.map(|(id, lane)| (*id, Seq(0)..lane.end)).collect();
        self.placement.derive();
    }

    pub(super) fn check_invariants(&self) {
        for (id, lane) in self.lanes.iter() {
            let live = lane.end.0 - lane.gone.count(Seq(0)..lane.end);
            assert_eq!(lane.live.messages, live, "the live count of {id:?}");
        }
        for (id, cursor) in self.cursors.iter() {
            assert!(
                self.subscriptions.get(&id.subscription).is_some(),
                "{id:?} has no subscription"
            );
            let lane = self.lanes.get(&id.lane).expect("a cursor has a lane");
            assert_eq!(
                cursor.pending(lane).messages,
                cursor.count_pending(lane),
                "the pending count of {id:?}"
            );
            assert_eq!(cursor.is_advanced, self.advanced.contains(id));
        }
        assert_eq!(self.cursors.len(), self.attachments.len());
    }

    /// The messages that the store has to keep.
    pub fn live(&self) -> Tally {
        self.live.sane()
    }

    pub fn cursor(&self, id: CursorId) -> Option<(&Cursor, &Lane)> {
        Some((self.cursors.get(&id)?, self.lanes.get(&id.lane)?))
    }

    pub fn lanes_of(&self, id: DestinationId) -> impl DoubleEndedIterator<Item = (LaneId, &Lane)> {
        self.lanes
            .range(id.lane(0)..=id.lane(MAX_PRIORITY))
            .map(|(id, lane)| (*id, lane))
    }

    /// The lane's cursors, by subscription, from `first` on.
    pub fn cursors_in(
        &self,
        lane: LaneId,
        first: SubscriptionId,
    ) -> impl Iterator<Item = (CursorId, &Cursor)> + Clone {
        self.cursors
            .range(cursor_keys(lane, first))
            .map(|(id, cursor)| (*id, cursor))
    }

    /// The subscriptions that are owed the destination's messages, from `first` on.
    pub fn subscribers(
        &self,
        id: DestinationId,
        first: SubscriptionId,
    ) -> impl Iterator<Item = SubscriptionId> {
        self.cursors_in(id.main_lane(), first)
            .map(|(id, _)| id.subscription)
    }

    pub fn cursors_of(
        &self,
        subscription: SubscriptionId,
    ) -> impl Iterator<Item = CursorId> + Clone {
        let keys = (subscription, LaneId(0))..=(subscription, LaneId(u64::MAX));
        self.attachments
            .range(keys)
            .map(|&(subscription, lane)| CursorId { lane, subscription })
    }

    pub fn destinations_of(
        &self,
        subscription: SubscriptionId,
    ) -> impl Iterator<Item = DestinationId> {
        let lanes = self.cursors_of(subscription).map(|cursor| cursor.lane);
        lanes
            .filter(|lane| *lane == lane.destination().main_lane())
            .map(LaneId::destination)
    }

    pub fn pending(&self, subscription: SubscriptionId) -> Tally {
        self.places(subscription)
            .map(|(cursor, lane)| cursor.pending(lane))
            .sum()
    }

    /// What the subscription is owed in one destination.
    pub fn pending_in(&self, subscription: SubscriptionId, destination: DestinationId) -> Tally {
        let pending = self.lanes_of(destination).filter_map(|(id, lane)| {
            Some(
                self.cursors
                    .get(&CursorId {
                        lane: id,
                        subscription,
                    })?
                    .pending(lane),
            )
        });
        pending.sum()
    }

    pub fn in_flight(&self, subscription: SubscriptionId) -> u64 {
        self.places(subscription)
            .map(|(cursor, _)| cursor.in_flight.len())
            .sum()
    }

    pub fn outcomes(&self, subscription: SubscriptionId) -> Outcomes {
        let earlier = self
            .subscriptions
            .get(&subscription)
            .map(|row| row.earlier_outcomes);
        self.places(subscription)
            .fold(earlier.unwrap_or_default(), |sum, (cursor, lane)| {
                sum + cursor.outcomes(lane)
            })
    }

    /// The destination whose messages the lane holds: its own, or for a side lane, the parent.
    pub fn home_of(&self, lane: LaneId) -> DestinationId {
        match self
            .destinations
            .get(&lane.destination())
            .map(|row| &row.definition)
        {
            Some(Destination::Side { parent }) => *parent,
            _ => lane.destination(),
        }
    }

    /// For messages to an operator.
    pub fn describe(&self, lane: LaneId, seqs: &Range<Seq>) -> String {
        let (first, last) = (seqs.start.0, seqs.end.0.saturating_sub(1));
        let messages = if first == last {
            format!("message {first}")
        } else {
            format!("messages {first} to {last}")
        };
        let definition = |id| self.destinations.get(&id).map(|row| &row.definition);
        match definition(self.home_of(lane)) {
            Some(Destination::Named { address, .. }) => {
                format!("{messages} of {:?}", address.to_string())
            }
            Some(Destination::Private | Destination::Side { .. }) => {
                format!("{messages} of a transaction, or of the schedule")
            }
            None => "a spare copy of a definition".into(),
        }
    }

    fn places(&self, subscription: SubscriptionId) -> impl Iterator<Item = (&Cursor, &Lane)> {
        self.cursors_of(subscription)
            .filter_map(|id| self.cursor(id))
    }

    fn note_unswept(&mut self, lane: LaneId, seqs: Range<Seq>) {
        let unswept = self.unswept.entry(lane).or_insert(seqs.clone());
        *unswept = unswept.start.min(seqs.start)..unswept.end.max(seqs.end);
    }
}

fn cursor_keys(lane: LaneId, first: SubscriptionId) -> RangeInclusive<CursorId> {
    let key = |subscription| CursorId { lane, subscription };
    key(first)..=key(SubscriptionId(u64::MAX))
}
