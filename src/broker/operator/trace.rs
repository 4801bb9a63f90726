//! What has become of a message. A walk through the log finds its copies, settled ones too, and
//! the later records that say how each subscription came to settle them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::RangeInclusive;

use serde::Serialize;

use super::{Job, Operator, Party, Slice};
use crate::broker::Broker;
use crate::message::{Message, Timestamp};
use crate::store::format::record::Record;
use crate::store::{
    Cause, Change, CursorId, Extent, LaneId, LogWalk, SegmentId, Seq, SubscriptionId,
};

const MAX_COPIES: usize = 300;
/// Over all copies.
const MAX_FATES: usize = 2000;

#[derive(Serialize)]
pub struct Trace {
    id: String,
    state: &'static str,
    copies: Vec<CopyReport>,
    truncated: bool,
}

#[derive(Serialize)]
struct CopyReport {
    destination: String,
    stored_at: Timestamp,
    expires: Option<Timestamp>,
    live: bool,
    subscriptions: Vec<Fate>,
    truncated: bool,
}

#[derive(Serialize)]
struct Fate {
    #[serde(flatten)]
    party: Party,
    state: State,
    cause: Option<Cause>,
    redeliveries: u32,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Pending,
    InFlight,
    Settled,
    Expired,
    FilteredOut,
    NotSubscribed,
    SettledOrExpired,
    Unknown,
}

/// What the records after a copy say about one subscription.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Nothing,
    Settled(Cause),
    /// The lane let go of the copy, for all that were still owed it.
    Removed(Cause),
    /// It was defined as owed nothing this early, with no sign of having settled the copy.
    StartsLater,
}

struct Witness {
    is_admitted: bool,
    evidence: Evidence,
}

struct Found {
    report: CopyReport,
    segment: SegmentId,
    /// No record since has been compacted away or damaged.
    has_whole_history: bool,
    witnesses: BTreeMap<SubscriptionId, Witness>,
}

pub struct Tracing {
    operator: Operator,
    id: String,
    walk: LogWalk,
    copies: BTreeMap<(LaneId, Seq), Found>,
    witnesses: usize,
    is_truncated: bool,
    /// Kept for its capacity.
    candidate: String,
}

impl Tracing {
    pub fn new(broker: &Broker, operator: &Operator, id: &str) -> Self {
        Self {
            operator: operator.clone(),
            id: id.trim().into(),
            walk: broker.store.start_walk(),
            copies: BTreeMap::new(),
            witnesses: 0,
            is_truncated: false,
            candidate: String::new(),
        }
    }

    fn is_wanted(&mut self, message: &Message<'_>) -> bool {
        self.candidate.clear();
        let _infallible = write!(self.candidate, "{}", message.id);
        self.candidate.trim_start_matches("ID:") == self.id.trim_start_matches("ID:")
    }

    fn add_copy(
        &mut self,
        broker: &Broker,
        place: (LaneId, Seq),
        stored_at: Timestamp,
        message: &Message<'_>,
    ) -> Option<()> {
        let (state, lane) = (broker.store.state(), place.0);
        let address = (broker.address_of(lane.destination())).or(message.bound_for)?;
        state
            .lanes
            .get(&lane)
            .filter(|_| self.operator.administers(address) && !self.copies.contains_key(&place))?;
        if self.copies.len() == MAX_COPIES {
            self.is_truncated = true;
            return None;
        }
        let mut subscriptions = state.cursors_in(lane, SubscriptionId(0));
        let witness = |(id, _): (CursorId, _)| {
            let (is_admitted, evidence) = (broker.filter_admits(id, message), Evidence::Nothing);
            (
                id.subscription,
                Witness {
                    is_admitted,
                    evidence,
                },
            )
        };
        let witnesses: BTreeMap<_, _> = subscriptions
            .by_ref()
            .take(MAX_FATES - self.witnesses)
            .map(witness)
            .collect();
        self.witnesses += witnesses.len();
        let report = CopyReport {
            destination: address.to_string(),
            stored_at,
            expires: message.expires,
            live: false,
            subscriptions: Vec::new(),
            truncated: subscriptions.next().is_some(),
        };
        self.copies.insert(
            place,
            Found {
                report,
                segment: self.walk.segment(),
                has_whole_history: true,
                witnesses,
            },
        );
        Some(())
    }

    fn weigh(&mut self, record: &Record<'_>) {
        match record {
            Record::Moved {
                cursor,
                change,
                extents,
            } => {
                let evidence = match change {
                    Change::Settled(cause) => Evidence::Settled(*cause),
                    _ => Evidence::Nothing,
                };
                for copy in self.copies_among(cursor.lane, extents) {
                    if let Some(witness) = copy.witnesses.get_mut(&cursor.subscription)
                        && (evidence != Evidence::Nothing || *change == Change::Revived)
                    {
                        witness.evidence = evidence;
                    }
                }
            }
            Record::Removed {
                lane,
                cause,
                extents,
            } if *cause != Cause::Consumed => {
                let witnesses = self
                    .copies_among(*lane, extents)
                    .flat_map(|copy| copy.witnesses.values_mut());
                witnesses.for_each(|witness| witness.learn(Evidence::Removed(*cause)));
            }
            Record::Subscription { id, starts, .. } => {
                for &(lane, start) in starts.iter() {
                    let earlier = self.copies.range_mut((lane, Seq(0))..(lane, start));
                    let witnesses = earlier.filter_map(|(_, copy)| copy.witnesses.get_mut(id));
                    witnesses.for_each(|witness| witness.learn(Evidence::StartsLater));
                }
            }
            Record::Swapped { inputs, .. } => {
                self.note_gap(inputs.iter().copied().max().unwrap_or_default());
            }
            _ => {}
        }
    }

    /// Records are missing from this segment.
    fn note_gap(&mut self, segment: SegmentId) {
        for copy in self.copies.values_mut() {
            copy.has_whole_history &= copy.segment > segment;
        }
    }

    fn copies_among<'a>(
        &'a mut self,
        lane: LaneId,
        extents: &'a [Extent],
    ) -> impl Iterator<Item = &'a mut Found> {
        let keys: RangeInclusive<_> = (lane, Seq(0))..=(lane, Seq::MAX);
        let is_among = |seq| extents.iter().any(|extent| extent.seqs().contains(seq));
        self.copies
            .range_mut(keys)
            .filter_map(move |((_, seq), copy)| is_among(seq).then_some(copy))
    }

    fn conclude(&mut self, broker: &Broker, now: Timestamp) -> Trace {
        let mut copies = Vec::new();
        for ((lane, seq), mut copy) in std::mem::take(&mut self.copies) {
            let fates = copy
                .witnesses
                .iter()
                .filter_map(|(&subscription, witness)| {
                    let (party, _) = broker.party(&self.operator, subscription)?;
                    let (cursor, row) = broker
                        .store
                        .state()
                        .cursor(CursorId { lane, subscription })?;
                    let is_due = copy.report.expires.is_some_and(|at| at <= now);
                    let (state, cause) = match (cursor.is_owed(row, seq), witness.is_admitted) {
                        _ if cursor.out.contains(seq) => (State::InFlight, None),
                        (true, false) => (State::FilteredOut, None),
                        (true, true) if is_due => (State::Expired, None),
                        (true, true) => (State::Pending, None),
                        (false, _) => witness.verdict(
                            copy.has_whole_history,
                            cursor.settled.contains(seq),
                            is_due,
                        ),
                    };
                    // Retention filters nothing: it lets go of what is too old.
                    let state = if matches!(state, State::FilteredOut) && !cursor.is_subscriber {
                        State::Settled
                    } else {
                        state
                    };
                    Some(Fate {
                        party,
                        state,
                        cause,
                        redeliveries: cursor.deliveries(seq),
                    })
                });
            copy.report.subscriptions = fates.collect();
            copy.report.live = broker
                .store
                .state()
                .lanes
                .get(&lane)
                .is_some_and(|row| !row.gone.contains(seq));
            copies.push(copy.report);
        }
        copies.sort_by_key(|copy| copy.stored_at);
        Trace {
            id: std::mem::take(&mut self.id),
            state: if copies.is_empty() {
                "not_stored"
            } else {
                "found"
            },
            copies,
            truncated: self.is_truncated,
        }
    }
}

impl Witness {
    fn learn(&mut self, evidence: Evidence) {
        if self.evidence == Evidence::Nothing {
            self.evidence = evidence;
        }
    }

    /// For a copy that is not owed. A cursor that `has_passed` it may have settled it itself.
    fn verdict(
        &self,
        has_whole_history: bool,
        has_passed: bool,
        is_due: bool,
    ) -> (State, Option<Cause>) {
        let because = |cause| match cause {
            Cause::Filtered => (State::FilteredOut, None),
            Cause::Expired => (State::Expired, None),
            cause => (State::Settled, Some(cause)),
        };
        match self.evidence {
            Evidence::Settled(cause) => because(cause),
            Evidence::StartsLater if has_whole_history => (State::NotSubscribed, None),
            _ if !self.is_admitted => (State::FilteredOut, None),
            Evidence::StartsLater => (State::Unknown, None),
            Evidence::Removed(cause) if has_whole_history || !has_passed => because(cause),
            _ if is_due => (State::SettledOrExpired, None),
            _ => (State::Settled, None),
        }
    }
}

impl Job for Tracing {
    type Output = Trace;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Trace> {
        while !slice.budget.is_spent() {
            let Some(place) = slice.broker.store.next_place(&mut self.walk) else {
                return Some(self.conclude(slice.broker, slice.now.wall));
            };
            let broker = &*slice.broker;
            let Some((record, rest)) = broker.store.record_at(place, &mut self.walk) else {
                slice.budget.spend(8);
                self.note_gap(place.segment);
                continue;
            };
            slice.budget.spend_on_bytes(2 * rest.len());
            if let Record::Message {
                lane, seq, stamp, ..
            } = record
                && let Ok(message) = Message::decode(rest)
                && self.is_wanted(&message)
            {
                slice.budget.spend(256);
                self.add_copy(broker, (lane, seq), stamp.time(), &message);
            }
            self.weigh(&record);
        }
        // It has seen all that was there when it began, and publishers may well outrun it.
        self.walk.has_passed_its_start().then(|| {
            self.note_gap(self.walk.segment());
            self.conclude(slice.broker, slice.now.wall)
        })
    }
}
