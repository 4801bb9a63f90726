//! The report on a topic or a queue.

use std::collections::BTreeMap;

use serde::Serialize;

use super::backlog::Union;
use super::standing::Ends;
use super::survey::VISIT_COST;
use super::{Counts, Operator, Report, Source, View};
use crate::broker::core::Core;
use crate::broker::destinations::Totals;
use crate::broker::{Broker, dead_letters, subscriptions};
use crate::budget::Progress;
use crate::message::AddressKind;
use crate::store::catalog::Destination;
use crate::store::{CursorId, DestinationId, Seq, SubscriptionId, Tally};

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
    /// No setting asks for the retained messages any more.
    pub retention_orphaned: bool,
    pub holds_dead_letters: bool,
    pub delayed: u64,
    pub delayed_bytes: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

/// How far the counting of a destination's lanes has got. The last of them is at hand.
#[derive(Default)]
pub struct LaneCounting {
    lanes: Option<Ends>,
    /// Where the visit to the lane's cursors goes on.
    from: SubscriptionId,
    oldest: Option<Seq>,
    /// The most messages that one subscriber is owed, and which that is.
    largest: Option<(u64, CursorId)>,
    union: Option<Union>,
}

impl Report for DestinationReport {
    type Progress = LaneCounting;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        broker
            .core
            .destinations
            .id_from(DestinationId(from))
            .map(|id| id.0)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let (core, id) = (&broker.core, DestinationId(id));
        let destination = core.destinations.get(id)?;
        let address = destination.address();
        (!address.kind.is_temporary() && operator.sees(address)).then(|| Self {
            id,
            kind: address.kind,
            name: address.name.into(),
            properties: BTreeMap::new(),
            own_properties: BTreeMap::new(),
            consumers: core.consumers.of_destination(id).count(),
            durables: 0,
            subscribers: if address.kind.is_topic() {
                core.consumers.attached_to(id).count()
            } else {
                0
            },
            retained: 0,
            retained_bytes: 0,
            retention_orphaned: destination.has_orphaned_retention(),
            holds_dead_letters: dead_letters::is_dead_letter_queue(destination),
            delayed: 0,
            delayed_bytes: 0,
            counts: Counts::default(),
        })
    }

    fn count(&mut self, progress: &mut LaneCounting, view: &mut View<'_>) -> Progress {
        loop {
            let lanes = progress.lanes.get_or_insert_with(|| {
                let mut lanes = Source::Destination(self.id).ends(view);
                lanes.retain(|(lane, _)| view.destinations.is_published(lane.destination()));
                lanes
            });
            let Some((lane, end)) = lanes.last().copied() else {
                break;
            };
            while let Some(id) = Source::Destination(self.id)
                .cursor_from(lane, progress.from, view)
                .map(|it| it.id)
            {
                if !view.catch_up(id, end).is_done() {
                    return Progress::More;
                }
                self.visit(id, progress, view);
            }
            progress.from = SubscriptionId(u64::MAX);
            let Some(owed) = progress.owed_to_any(view) else {
                return Progress::More;
            };
            self.counts.add_pending(owed);
            let age = progress.oldest.and_then(|seq| view.age_of(lane, seq));
            self.counts.oldest_age_ms = self.counts.oldest_age_ms.max(age);
            *progress = LaneCounting {
                lanes: progress.lanes.take(),
                ..LaneCounting::default()
            };
            progress.lanes.as_mut().and_then(Vec::pop);
        }
        view.budget.spend(2 * VISIT_COST);
        self.complete(view);
        Progress::Done
    }
}

impl DestinationReport {
    fn visit(&mut self, id: CursorId, progress: &mut LaneCounting, view: &mut View<'_>) {
        view.budget.spend(1);
        progress.from = id.subscription.next();
        let Some(cursor) = view
            .store
            .cursor(id)
            .filter(|cursor| cursor.is_subscriber())
        else {
            return;
        };
        if id.lane == self.id.main_lane()
            && subscriptions::durable(&view.store, id.subscription).is_some()
        {
            self.durables += 1;
        }
        self.counts.in_flight += cursor.in_flight();
        if cursor.pending().messages > 0 {
            progress.oldest = progress
                .oldest
                .into_iter()
                .chain(cursor.next_owed(Seq(0)))
                .min();
            progress.largest = progress.largest.max(Some((cursor.pending().messages, id)));
        }
    }

    fn complete(&mut self, core: &Core) {
        let Some(destination) = core.destinations.get(self.id) else {
            return;
        };
        self.properties = destination.policy().properties().into_iter().collect();
        if let Some(Destination::Named { properties, .. }) = core.store.destination(self.id) {
            self.own_properties = properties.iter().cloned().collect();
        }
        let retained = destination
            .retention()
            .map(|id| core.store.pending(id))
            .unwrap_or_default();
        (self.retained, self.retained_bytes) = (retained.messages, retained.bytes);
        let delayed = core
            .destinations
            .delayed_side(self.id)
            .map(|side| core.store.pending_in(side.subscription, side.id));
        Tally {
            messages: self.delayed,
            bytes: self.delayed_bytes,
        } = delayed.unwrap_or_default();
        self.counts.set_totals(Totals::of(core, self.id));
    }
}

impl LaneCounting {
    /// `None` if the budget ran out first.
    fn owed_to_any(&mut self, view: &mut View<'_>) -> Option<Tally> {
        let largest = self.largest.and_then(|(_, id)| view.store.cursor(id));
        let Some((id, pending)) = largest.map(|it| (it.id, it.pending())) else {
            return Some(Tally::default());
        };
        let live = |view: &View<'_>| {
            view.store
                .lane(id.lane)
                .map(|lane| lane.live())
                .unwrap_or_default()
        };
        if self.union.is_none() {
            if pending.messages >= live(view).messages
                || view.destinations.get(id.lane.destination()).is_none()
            {
                return Some(pending);
            }
            // Once it is swept, a lane that retains nothing holds just what is owed.
            if view.destinations[id.lane.destination()]
                .retention()
                .is_none()
            {
                if view.sweep_now() {
                    return Some(live(view));
                }
                view.budget.spend(SWEEP_COST);
            }
            self.union = view.store.cursor(id).map(Union::starting_from);
        }
        self.union
            .as_mut()
            .map_or(Some(pending), |union| union.advance(view))
    }
}

impl Counts {
    /// What the destinations that have been deleted had counted, so that sums never fall.
    pub fn of_deleted(broker: &Broker) -> Self {
        let mut counts = Self::default();
        counts.set_totals(Totals::of_deleted(&broker.core.store));
        counts
    }

    fn set_totals(&mut self, totals: Totals) {
        self.enqueued = totals.enqueued;
        self.set_outcomes(totals.outcomes);
    }
}
