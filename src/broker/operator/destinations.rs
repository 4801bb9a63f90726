//! The report on a topic or a queue.

use std::collections::BTreeMap;

use serde::Serialize;

use super::backlog::{Ends, Union};
use super::survey::VISIT_COST;
use super::{Counts, Operator, Report, Slice};
use crate::broker::Broker;
use crate::message::AddressKind;
use crate::store::catalog::Destination;
use crate::store::{CursorId, DestinationId, LaneId, Seq, SubscriptionId, Tally};

/// What a step of the store's sweep takes from a budget.
const SWEEP_COST: usize = 512;

#[derive(Serialize)]
pub struct DestinationReport {
    #[serde(skip)]
    id: DestinationId,
    pub kind: AddressKind,
    pub name: String,
    pub properties: BTreeMap<String, String>,
    pub own_properties: BTreeMap<String, String>,
    pub consumers: usize,
    pub durables: usize,
    pub subscribers: usize,
    pub retained: u64,
    pub retained_bytes: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Default)]
pub struct Progress {
    ends: Option<Ends>,
    /// Where the visit to the subscriptions goes on.
    from: SubscriptionId,
    has_visited_all: bool,
    backlogs: BTreeMap<LaneId, Backlog>,
    union: Option<Union>,
}

/// What the subscriptions visited so far are owed in a lane.
struct Backlog {
    oldest: Seq,
    /// The most messages that one of them is owed, and which that is.
    largest: (u64, CursorId),
}

impl Report for DestinationReport {
    type Progress = Progress;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        let destinations = &broker.store.state().destinations;
        destinations.key_from(DestinationId(from)).map(|id| id.0)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let id = DestinationId(id);
        let destination = broker.destinations.get(id)?;
        let address = destination.address.borrowed();
        (!address.kind.is_temporary() && operator.administers(address)).then(|| Self {
            id,
            kind: address.kind,
            name: address.name.into(),
            properties: BTreeMap::new(),
            own_properties: BTreeMap::new(),
            consumers: destination.consumers.len(),
            durables: 0,
            subscribers: destination.plain.len(),
            retained: 0,
            retained_bytes: 0,
            counts: Counts::default(),
        })
    }

    fn count(&mut self, progress: &mut Progress, slice: &mut Slice<'_>) -> bool {
        progress.has_visited_all =
            progress.has_visited_all || self.visit_subscriptions(progress, slice);
        if !progress.has_visited_all {
            return false;
        }
        while let Some((lane, backlog)) = progress.backlogs.first_key_value() {
            let Some(owed) = owed_to_any(backlog.largest, &mut progress.union, slice) else {
                return false;
            };
            self.counts.pending += owed.messages;
            self.counts.pending_bytes += owed.bytes;
            self.counts.oldest_age_ms = self
                .counts
                .oldest_age_ms
                .max(slice.age_of(*lane, backlog.oldest));
            progress.union = None;
            progress.backlogs.pop_first();
        }
        slice.budget.spend(2 * VISIT_COST);
        self.complete(slice.broker);
        true
    }
}

impl DestinationReport {
    /// Returns whether all have had their visit.
    fn visit_subscriptions(&mut self, progress: &mut Progress, slice: &mut Slice<'_>) -> bool {
        let ends = progress
            .ends
            .get_or_insert_with(|| slice.broker.ends_of_destination(self.id));
        let mut from = progress.from;
        while let Some(subscription) = slice.broker.next_subscriber(self.id, &mut from) {
            let cursors = ends
                .iter()
                .map(|&(lane, end)| (CursorId { lane, subscription }, end));
            if slice.budget.is_spent() || !cursors.clone().all(|(id, end)| slice.scan_to(id, end)) {
                return false;
            }
            slice.budget.spend(1 + ends.len());
            self.durables += usize::from(slice.broker.durable(subscription).is_some());
            for (id, _) in cursors {
                let place = slice.broker.store.state().cursor(id);
                let Some((cursor, lane)) = place.filter(|(cursor, _)| cursor.is_subscriber) else {
                    continue;
                };
                self.counts.in_flight += cursor.out.len();
                let largest = (cursor.pending(lane).messages, id);
                if largest.0 > 0 {
                    let oldest = cursor.next_owed(lane, Seq(0)).unwrap_or(Seq::MAX);
                    let backlog = progress
                        .backlogs
                        .entry(id.lane)
                        .or_insert(Backlog { oldest, largest });
                    backlog.oldest = backlog.oldest.min(oldest);
                    backlog.largest = backlog.largest.max(largest);
                }
            }
            progress.from = from;
        }
        true
    }

    fn complete(&mut self, broker: &Broker) -> Option<()> {
        let state = broker.store.state();
        let (destination, row) = (
            broker.destinations.get(self.id)?,
            state.destinations.get(&self.id)?,
        );
        self.properties = destination.policy.properties().into_iter().collect();
        if let Destination::Named { properties, .. } = &row.definition {
            self.own_properties = properties.iter().cloned().collect();
        }
        let retained = destination
            .retention
            .map(|id| state.pending(id))
            .unwrap_or_default();
        (self.retained, self.retained_bytes) = (retained.messages, retained.bytes);
        let (published, outcomes) = broker.unlogged_counts(self.id);
        let lanes = || state.lanes_of(self.id).map(|(_, lane)| lane);
        self.counts.enqueued =
            published + row.published_unstored + lanes().map(|lane| lane.end.0).sum::<u64>();
        self.counts
            .set_outcomes(lanes().fold(outcomes + row.outcomes_unstored, |sum, lane| {
                sum + lane.outcomes
            }));
        Some(())
    }
}

/// `None` if the budget ran out first.
fn owed_to_any(
    (_, largest): (u64, CursorId),
    union: &mut Option<Union>,
    slice: &mut Slice<'_>,
) -> Option<Tally> {
    if union.is_none() {
        let broker = &mut *slice.broker;
        if let Some((cursor, lane)) = broker.store.state().cursor(largest)
            && cursor.pending(lane).messages >= lane.live.messages
        {
            return Some(cursor.pending(lane));
        }
        // Once it is swept, a lane that retains nothing holds just what is owed.
        let topic = broker.destinations.get(largest.lane.destination());
        if topic.is_some_and(|topic| topic.retention.is_none()) {
            if broker.store.sweep_now() {
                let lane = broker.store.state().lanes.get(&largest.lane);
                return Some(lane.map(|lane| lane.live.sane()).unwrap_or_default());
            }
            slice.budget.spend(SWEEP_COST);
        }
        *union = Union::starting_from(broker, largest);
    }
    union
        .as_mut()
        .map_or(Some(Tally::default()), |union| union.advance(slice))
}
