//! The broker as a whole: its totals, and who holds its disk.

use serde::Serialize;
use serde_json::json;

use super::call::Call;
use super::listing::{Key, Order, Row, list, words};
use super::task::{Outcome, after, reply};
use crate::broker::operator::{
    ConnectionReport, ConsumerReport, Counts, Depth, DestinationReport, DurableReport, Holder,
    LinkReport, Operator, Report, SetAsideReport, Slice, Survey, TransactionReport, Visitor,
};
use crate::broker::{Broker, dead_letters};
use crate::message::{Address, Timestamp};

/// Sums over what the operator may see.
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
    pub delayed: u64,
    pub set_aside: u64,
    pub enqueued: u64,
    pub dequeued: u64,
    pub expired: u64,
    pub dropped: u64,
    pub purged: u64,
    pub moved: u64,
    pub dead_lettered: u64,
    pub lost: u64,
    /// It is `None` for an operator who may not see the dead letter queue.
    pub dead_letters: Option<u64>,
}

impl Totals {
    fn add_backlog(&mut self, counts: &Counts) {
        self.pending += counts.pending;
        self.pending_bytes += counts.pending_bytes;
        self.in_flight += counts.in_flight;
    }

    fn add_counters(&mut self, counts: &Counts) {
        self.enqueued += counts.enqueued;
        self.dequeued += counts.dequeued;
        self.expired += counts.expired;
        self.dropped += counts.dropped;
        self.purged += counts.purged;
        self.moved += counts.moved;
        self.dead_lettered += counts.dead_lettered;
        self.lost += counts.lost;
    }
}

impl Visitor<DestinationReport> for Totals {
    fn visit(&mut self, _id: u64, report: DestinationReport, _now: Timestamp) {
        if report.kind.is_topic() {
            self.topics += 1;
        } else {
            self.queues += 1;
            self.add_backlog(&report.counts);
            if report.holds_dead_letters {
                *self.dead_letters.get_or_insert(0) += report.counts.pending;
            }
        }
        self.delayed += report.delayed;
        self.add_counters(&report.counts);
    }
}

impl Visitor<DurableReport> for Totals {
    fn visit(&mut self, _id: u64, report: DurableReport, _now: Timestamp) {
        self.durables += 1;
        self.active_durables += u64::from(report.active);
        self.add_backlog(&report.counts);
    }
}

impl Visitor<ConsumerReport> for Totals {
    fn visit(&mut self, _id: u64, report: ConsumerReport, _now: Timestamp) {
        self.consumers += 1;
        if report.is_non_durable_subscriber() {
            self.subscribers += 1;
            self.pending += report.pending;
            self.in_flight += report.in_flight;
        }
    }
}

impl Visitor<LinkReport> for Totals {
    fn visit(&mut self, _id: u64, report: LinkReport, _now: Timestamp) {
        self.add_backlog(&report.from_topics);
    }
}

impl Visitor<SetAsideReport> for Totals {
    fn visit(&mut self, _id: u64, report: SetAsideReport, _now: Timestamp) {
        self.set_aside += report.counts.pending;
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

/// Sums everything but durables and destinations.
pub fn survey_clients(
    operator: &Operator,
    slice: &mut Slice<'_>,
    then: impl FnOnce((Operator, Totals), &mut Slice<'_>) -> Outcome + Send + 'static,
) -> Outcome {
    survey::<ConsumerReport, _>(
        (operator.clone(), Totals::default()),
        Depth::Counted,
        slice,
        |so_far, slice| {
            survey::<ConnectionReport, _>(so_far, Depth::Described, slice, |so_far, slice| {
                survey::<LinkReport, _>(so_far, Depth::Counted, slice, |so_far, slice| {
                    survey::<SetAsideReport, _>(so_far, Depth::Counted, slice, |so_far, slice| {
                        survey::<TransactionReport, _>(so_far, Depth::Described, slice, then)
                    })
                })
            })
        },
    )
}

pub fn totals(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let started_at = call.shared.metrics.started_at;
    survey_clients(&call.operator, slice, move |so_far, slice| {
        survey::<DurableReport, _>(so_far, Depth::Counted, slice, move |so_far, slice| {
            survey::<DestinationReport, _>(
                so_far,
                Depth::Counted,
                slice,
                move |(operator, totals), slice| {
                    reply(&Overview::new(&operator, totals, started_at, slice))
                },
            )
        })
    })
}

#[derive(Serialize)]
struct Overview<'a> {
    version: &'static str,
    name: Option<&'a str>,
    now: Timestamp,
    started_at: Timestamp,
    user: Option<&'a str>,
    administrator: bool,
    sees_everything: bool,
    persistent: bool,
    last_backup: Option<Timestamp>,
    damaged: bool,
    links_held: bool,
    refused_sends: u64,
    problems: Vec<String>,
    #[serde(flatten)]
    totals: Totals,
    #[serde(flatten)]
    usage: Usage,
}

impl<'a> Overview<'a> {
    fn new(
        operator: &'a Operator,
        mut totals: Totals,
        started_at: Timestamp,
        slice: &'a Slice<'_>,
    ) -> Self {
        let broker = slice.broker();
        if operator.sees_everything() {
            totals.add_counters(&Counts::of_deleted(broker));
        }
        if operator.sees(Address::queue(dead_letters::QUEUE)) {
            totals.dead_letters.get_or_insert(0);
        }
        Self {
            version: env!("CARGO_PKG_VERSION"),
            name: broker.config().name.as_deref(),
            now: slice.now().wall,
            started_at,
            user: operator.user(),
            administrator: operator.is_administrator(),
            sees_everything: operator.sees_everything(),
            persistent: broker.config().data.is_some(),
            last_backup: broker.last_backup(),
            damaged: broker
                .store()
                .damage()
                .iter()
                .any(|damage| damage.needs_attention()),
            links_held: broker.are_links_held(),
            refused_sends: broker.refused_sends(),
            problems: broker
                .problems(Some(operator))
                .into_iter()
                .map(|problem| problem.text)
                .collect(),
            totals,
            usage: Usage::of(broker),
        }
    }
}

#[derive(Serialize)]
pub struct Usage {
    pub stored_messages: u64,
    pub stored_bytes: u64,
    /// A broker without a data directory takes none.
    pub disk_bytes: u64,
    pub capacity_bytes: u64,
    pub free_bytes: u64,
}

impl Usage {
    pub fn of(broker: &Broker) -> Self {
        let store = broker.store();
        Self {
            stored_messages: store.live().messages,
            stored_bytes: store.live().bytes,
            disk_bytes: if broker.config().data.is_some() {
                store.disk_bytes()
            } else {
                0
            },
            capacity_bytes: store.capacity(),
            free_bytes: store.available(),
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
            "kind" => Key::text(self.label.kind),
            "name" => Key::optional(self.label.name.as_ref()),
            "client_id" => Key::optional(self.label.client_id.as_ref()),
            "destination" => Key::optional(self.destination.as_ref()),
            _ => Key::number(self.bytes),
        }
    }

    fn search_text(&self) -> String {
        words([
            self.label.client_id.as_deref(),
            self.label.name.as_deref(),
            self.destination.as_deref(),
            Some(self.label.kind),
        ])
    }

    fn is_left_out(&self) -> bool {
        self.messages == 0
    }
}

pub fn holders(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let mut more = json!(Usage::of(slice.broker()));
    more["segments"] = json!(slice.broker().store().segment_count());
    list(call, slice, more, |_: &Holder| true)
}

pub fn acknowledge_damage(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    reply(&json!({ "acknowledged": slice.acknowledge_damage(&call.operator)? }))
}
