//! The stored copies that a trace has found, and what later records say of them.

use std::collections::BTreeMap;

use super::evidence::Evidence;
use super::{CopyReport, CopyState, Fate, State};
use crate::broker::Broker;
use crate::broker::core::Core;
use crate::broker::destinations::SideKind;
use crate::broker::operator::standing::is_admitted;
use crate::broker::operator::{Access, Operator, SubscriptionLabel};
use crate::message::{Address, Message};
use crate::store::catalog::Destination;
use crate::store::format::record::Record;
use crate::store::{
    Cause, Change, CursorId, DestinationId, Extent, LaneId, SegmentId, Seq, SubscriptionId,
};

const MAX_COPIES: usize = 300;
/// This counts over all copies.
pub const MAX_FATES: usize = 2000;
const MAX_DELETED_NAMES: usize = 10_000;

struct Copy {
    report: CopyReport,
    segment: SegmentId,
    /// No record since has been compacted away or damaged.
    has_whole_history: bool,
    /// It was staged or delayed, and has gone on to its destination as another copy.
    is_superseded: bool,
    evidence: BTreeMap<SubscriptionId, Evidence>,
}

#[derive(Default)]
pub struct Copies {
    by_place: BTreeMap<(LaneId, Seq), Copy>,
    fates: usize,
    pub is_truncated: bool,
    /// The names that the walk has met of destinations that no longer exist.
    deleted: BTreeMap<DestinationId, Address>,
    /// The highest id that a definition has had so far. Ids rise with time.
    highest_id: u64,
}

impl Copies {
    pub fn add(
        &mut self,
        core: &Core,
        operator: &Operator,
        segment: SegmentId,
        record: &Record<'_>,
        message: &Message<'_>,
    ) {
        let Record::Message {
            lane,
            seq,
            stamp,
            due,
        } = *record
        else {
            return;
        };
        let Some((address, state)) =
            self.identify(core, lane.destination(), message, due.is_some())
        else {
            return;
        };
        if !operator.may(Access::Admin, address) || self.by_place.contains_key(&(lane, seq)) {
            return;
        }
        let mut report = CopyReport {
            state,
            ..CopyReport::new(address.to_string(), core.store.time_of(stamp), message)
        };
        if self.by_place.len() == MAX_COPIES {
            self.is_truncated = true;
            return;
        }
        let mut cursors = core
            .store
            .cursors_in(lane, SubscriptionId(0))
            .map(|cursor| cursor.id);
        let begin = |id: CursorId| {
            (
                id.subscription,
                Evidence::new(
                    is_admitted(core, id, message, stamp),
                    id.subscription.0 <= self.highest_id,
                ),
            )
        };
        let evidence: BTreeMap<_, _> = cursors
            .by_ref()
            .take(MAX_FATES - self.fates)
            .map(begin)
            .collect();
        self.fates += evidence.len();
        report.truncated = cursors.next().is_some();
        report.deliver_at = due.filter(|_| state == CopyState::Delayed);
        self.by_place.insert(
            (lane, seq),
            Copy {
                report,
                segment,
                has_whole_history: true,
                is_superseded: false,
                evidence,
            },
        );
    }

    pub fn weigh(&mut self, core: &Core, record: &Record<'_>) {
        self.highest_id = self.highest_id.max(record.subject().unwrap_or(0));
        match record {
            Record::CursorUpdate {
                cursor,
                change,
                extents,
            } => {
                for copy in self.among(cursor.lane, extents) {
                    let is_on_its_way =
                        matches!(copy.report.state, CopyState::Staged | CopyState::RolledBack);
                    copy.is_superseded |=
                        is_on_its_way && *change == Change::Settled(Cause::Consumed);
                    if let Some(evidence) = copy.evidence.get_mut(&cursor.subscription) {
                        evidence.note_change(*change);
                    }
                }
            }
            // The sweep removes only what every cursor has settled.
            Record::Removed {
                cause: Cause::Consumed | Cause::Filtered,
                ..
            } => {}
            Record::Removed {
                lane,
                cause,
                extents,
            } => {
                let evidence = self
                    .among(*lane, extents)
                    .flat_map(|copy| copy.evidence.values_mut());
                evidence.for_each(|evidence| evidence.note_removal(*cause));
            }
            Record::Subscription { id, starts, .. } => {
                for &(lane, start) in starts.iter() {
                    let earlier = self.by_place.range_mut((lane, Seq(0))..(lane, start));
                    earlier
                        .filter_map(|(_, copy)| copy.evidence.get_mut(id))
                        .for_each(Evidence::note_later_start);
                }
            }
            Record::Destination { id, definition, .. } if core.store.destination(*id).is_none() => {
                if let Destination::Named { address, .. } = &**definition {
                    self.deleted.insert(*id, address.clone());
                }
                if self.deleted.len() > MAX_DELETED_NAMES {
                    self.deleted.pop_first();
                }
            }
            Record::Compacted { inputs, .. } => {
                self.note_gap(inputs.iter().copied().max().unwrap_or_default())
            }
            _ => {}
        }
    }

    /// Records are missing from this segment.
    pub fn note_gap(&mut self, segment: SegmentId) {
        for copy in self.by_place.values_mut() {
            copy.has_whole_history &= copy.segment > segment;
        }
    }

    pub fn conclude(self, broker: &Broker, operator: &Operator) -> Vec<CopyReport> {
        // Without its whole history, a copy that looks rolled back may have been committed.
        let is_known =
            |copy: &Copy| copy.has_whole_history || copy.report.state != CopyState::RolledBack;
        let copies = self
            .by_place
            .into_iter()
            .filter(|(_, copy)| !copy.is_superseded && is_known(copy));
        let conclude = |((lane, seq), copy): ((LaneId, Seq), Copy)| CopyReport {
            subscriptions: copy
                .evidence
                .keys()
                .filter_map(|id| copy.fate(broker, operator, lane.cursor(*id), seq))
                .collect(),
            live: broker
                .core
                .store
                .lane(lane)
                .is_some_and(|lane| lane.next_live(seq) == Some(seq)),
            ..copy.report
        };
        copies.map(conclude).collect()
    }

    fn identify<'a>(
        &'a self,
        core: &'a Core,
        id: DestinationId,
        message: &Message<'a>,
        is_due: bool,
    ) -> Option<(Address<&'a str>, CopyState)> {
        let is_delayed = core
            .destinations
            .side(id)
            .is_some_and(|side| side.kind == SideKind::Delayed);
        Some(
            match (
                core.destinations.home(id),
                self.deleted.get(&id),
                core.store.destination(id),
            ) {
                (Some(home), ..) => (
                    home.address(),
                    if is_delayed {
                        CopyState::Delayed
                    } else {
                        CopyState::Published
                    },
                ),
                (_, Some(name), _) => (name.borrowed(), CopyState::Deleted),
                (.., Some(_)) => (message.bound_for?, CopyState::Staged),
                _ => (
                    message.bound_for?,
                    if is_due {
                        CopyState::Deleted
                    } else {
                        CopyState::RolledBack
                    },
                ),
            },
        )
    }

    fn among<'a>(
        &'a mut self,
        lane: LaneId,
        extents: &'a [Extent],
    ) -> impl Iterator<Item = &'a mut Copy> {
        let is_among = |seq| extents.iter().any(|extent| extent.seqs().contains(seq));
        let in_lane = self.by_place.range_mut((lane, Seq(0))..=(lane, Seq::MAX));
        in_lane.filter_map(move |((_, seq), copy)| is_among(seq).then_some(copy))
    }
}

impl Copy {
    fn fate(&self, broker: &Broker, operator: &Operator, id: CursorId, seq: Seq) -> Option<Fate> {
        let core = &broker.core;
        let (label, _) = SubscriptionLabel::of(core, operator, id.subscription)?;
        let (cursor, evidence) = (core.store.cursor(id)?, &self.evidence[&id.subscription]);
        let is_due = self.report.expires.is_some_and(|at| at <= core.now.wall);
        let (state, cause) = match (
            cursor.is_owed(seq),
            evidence.is_admitted || seq < cursor.scanned(),
        ) {
            _ if cursor.is_in_flight(seq) => (State::InFlight, None),
            (true, false) => (State::FilteredOut, None),
            (true, true) if is_due => (State::Expired, None),
            (true, true) => (State::Pending, None),
            (false, _) => evidence.verdict(self.has_whole_history, cursor.is_settled(seq), is_due),
        };
        // Retention lets go of what is too old, which is no expiry of the message.
        let is_let_go = !cursor.is_subscriber()
            && matches!(state, State::FilteredOut | State::Expired)
            && !is_due;
        let holder = broker
            .transactions
            .prepared_holder_of(id, seq)
            .filter(|_| state == State::InFlight);
        Some(Fate {
            label,
            state: if is_let_go { State::Settled } else { state },
            cause,
            redeliveries: cursor.deliveries(seq).count.max(evidence.returns),
            transaction: holder.map(ToString::to_string),
        })
    }
}
