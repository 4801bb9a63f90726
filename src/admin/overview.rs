//! The broker as a whole: its totals, and who holds its disk.

use serde::Serialize;
use serde_json::json;

use super::call::Call;
use super::listing::{Key, Order, Row, list};
use super::task::{Outcome, after, reply};
use crate::broker::operator::{
    ConnectionReport, ConsumerReport, Depth, DestinationReport, DurableReport, Holder, Operator,
    Report, Slice, Survey, TransactionReport, Visitor,
};
use crate::broker::{Broker, dead_letters};
use crate::message::Timestamp;

/// Sums over what the operator administers.
#[derive(Default, Serialize)]
pub struct Totals {
    pub topics: u64,
    pub queues: u64,
    pub durables: u64,
    pub active_durables: u64,
    pub subscribers: u64,
    pub consumers: u64,
    pub connections: u64,
    pub prepared_transactions: u64,
    pub pending: u64,
    pub pending_bytes: u64,
    pub in_flight: u64,
    pub enqueued: u64,
    pub dequeued: u64,
    pub expired: u64,
    pub dropped: u64,
    pub purged: u64,
    pub dead_lettered: u64,
    pub lost: u64,
    pub dead_letters: u64,
}

impl Visitor<DestinationReport> for Totals {
    fn visit(&mut self, _id: u64, report: DestinationReport, _now: Timestamp) {
        let counts = report.counts;
        if report.kind.is_topic() {
            self.topics += 1;
        } else {
            self.queues += 1;
            self.pending += counts.pending;
            self.pending_bytes += counts.pending_bytes;
            self.in_flight += counts.in_flight;
            self.dead_letters += if report.name == dead_letters::QUEUE {
                counts.pending
            } else {
                0
            };
        }
        self.enqueued += counts.enqueued;
        self.dequeued += counts.dequeued;
        self.expired += counts.expired;
        self.dropped += counts.dropped;
        self.purged += counts.purged;
        self.dead_lettered += counts.dead_lettered;
        self.lost += counts.lost;
    }
}

impl Visitor<DurableReport> for Totals {
    fn visit(&mut self, _id: u64, report: DurableReport, _now: Timestamp) {
        self.durables += 1;
        self.active_durables += u64::from(report.active);
        self.pending += report.counts.pending;
        self.pending_bytes += report.counts.pending_bytes;
        self.in_flight += report.counts.in_flight;
    }
}

impl Visitor<ConsumerReport> for Totals {
    fn visit(&mut self, _id: u64, report: ConsumerReport, _now: Timestamp) {
        self.consumers += 1;
        self.subscribers += u64::from(report.is_plain_subscriber());
    }
}

impl Visitor<ConnectionReport> for Totals {
    fn visit(&mut self, _id: u64, _: ConnectionReport, _now: Timestamp) {
        self.connections += 1;
    }
}

impl Visitor<TransactionReport> for Totals {
    fn visit(&mut self, _id: u64, _: TransactionReport, _now: Timestamp) {
        self.prepared_transactions += 1;
    }
}

/// Shows `visitor` every report of one kind, and goes on with `then`.
pub fn survey<R: Report, V: Visitor<R>>(
    (operator, visitor): (Operator, V),
    depth: Depth,
    slice: &mut Slice<'_>,
    then: impl FnOnce((Operator, V), &mut Slice<'_>) -> Outcome + Send + 'static,
) -> Outcome {
    after(
        Survey::<R, V>::new(&operator, depth, visitor),
        slice,
        |visitor, slice| then((operator, visitor), slice),
    )
}

/// Counts consumers, connections and prepared transactions.
pub fn survey_clients(
    so_far: (Operator, Totals),
    slice: &mut Slice<'_>,
    then: impl FnOnce((Operator, Totals), &mut Slice<'_>) -> Outcome + Send + 'static,
) -> Outcome {
    survey::<ConsumerReport, _>(so_far, Depth::Described, slice, |so_far, slice| {
        survey::<ConnectionReport, _>(so_far, Depth::Described, slice, |so_far, slice| {
            survey::<TransactionReport, _>(so_far, Depth::Described, slice, then)
        })
    })
}

pub fn totals(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (start, started_at) = (
        (call.operator.clone(), Totals::default()),
        call.vitals.started_at,
    );
    survey_clients(start, slice, move |so_far, slice| {
        survey::<DurableReport, _>(so_far, Depth::Counted, slice, move |so_far, slice| {
            survey::<DestinationReport, _>(
                so_far,
                Depth::Counted,
                slice,
                move |(operator, totals), slice| {
                    reply(&Overview {
                        version: env!("CARGO_PKG_VERSION"),
                        now: slice.now.wall,
                        started_at,
                        user: operator.user(),
                        administrator: operator.is_administrator(),
                        persistent: slice.broker.config().data.is_some(),
                        problems: slice.broker.problems(),
                        totals,
                        usage: Usage::of(slice.broker),
                    })
                },
            )
        })
    })
}

#[derive(Serialize)]
struct Overview<'a> {
    version: &'static str,
    now: Timestamp,
    started_at: Timestamp,
    user: Option<&'a str>,
    administrator: bool,
    persistent: bool,
    problems: Vec<String>,
    #[serde(flatten)]
    totals: Totals,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
pub struct Usage {
    pub stored_messages: u64,
    pub stored_bytes: u64,
    pub disk_bytes: u64,
}

impl Usage {
    pub fn of(broker: &Broker) -> Self {
        let live = broker.store().state().live();
        Self {
            stored_messages: live.messages,
            stored_bytes: live.bytes,
            disk_bytes: broker.store().disk_bytes(),
        }
    }
}

impl Row for Holder {
    const DESCRIBED_SORTS: &[&str] = &[];
    const COUNTED_SORTS: &[&[&str]] = &[&[
        "bytes",
        "messages",
        "oldest_age_ms",
        "kind",
        "name",
        "client_id",
        "destination",
    ]];
    const DEFAULT_ORDER: Order = Order::Descending;

    fn key(&self, sort: &str, now: Timestamp) -> Key {
        match sort {
            "messages" => Key::number(self.messages),
            "oldest_age_ms" => Key::age(self.oldest_age_ms, now),
            "kind" => Key::text(self.party.kind),
            "name" => Key::optional(self.party.name.as_ref()),
            "client_id" => Key::optional(self.party.client_id.as_ref()),
            "destination" => Key::optional(self.destination.as_ref()),
            _ => Key::number(self.bytes),
        }
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        [&self.party.name, &self.party.client_id, &self.destination]
            .into_iter()
            .flatten()
    }

    fn is_left_out(&self) -> bool {
        self.messages == 0
    }
}

pub fn holders(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let mut more = json!(Usage::of(slice.broker));
    more["segments"] = json!(slice.broker.store().state().placement.segments.len());
    list(call, slice, more, |_: &Holder| true)
}
