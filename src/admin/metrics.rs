//! Metrics in Prometheus's text format.

use std::fmt::Write;

use super::call::Call;
use super::listing::{Order, Page, Row};
use super::overview::{Totals, Usage, survey, survey_clients};
use super::task::{Answer, Outcome, after};
use super::{LoopMetrics, Response, Status};
use crate::broker::operator::{
    Counts, Depth, DestinationReport, DurableReport, Job, LinkReport, Operator, Report,
    SetAsideReport, Slice,
};
use crate::broker::{Broker, LinkState};

/// Of more destinations or durables than this, those with the largest backlogs have series.
const MAX_SUBJECTS: usize = 10_000;
/// Over all those, since every family repeats their names.
const MAX_NAME_BYTES: usize = 1 << 20;
const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The end of a name, a help text, and the value. A name that ends in `_total` is a counter's.
type Family<T> = (&'static str, &'static str, fn(&T) -> f64);

const COUNT_FAMILIES: [Family<Counts>; 12] = [
    ("pending_messages", "Owed and unacknowledged.", |it| {
        it.pending as f64
    }),
    ("pending_bytes", "Of the pending messages.", |it| {
        it.pending_bytes as f64
    }),
    (
        "in_flight_messages",
        "Pending, and held by a consumer.",
        |it| it.in_flight as f64,
    ),
    (
        "oldest_age_seconds",
        "Of the oldest pending message; 0 with none.",
        |it| it.oldest_age_ms.unwrap_or(0) as f64 / 1e3,
    ),
    ("enqueued_total", "Messages that came.", |it| {
        it.enqueued as f64
    }),
    ("dequeued_total", "Messages acknowledged.", |it| {
        it.dequeued as f64
    }),
    ("expired_total", "Messages that expired.", |it| {
        it.expired as f64
    }),
    ("dropped_total", "Messages that a limit discarded.", |it| {
        it.dropped as f64
    }),
    (
        "purged_total",
        "Messages that an operator discarded.",
        |it| it.purged as f64,
    ),
    (
        "moved_total",
        "Messages that an operator moved elsewhere.",
        |it| it.moved as f64,
    ),
    ("dead_lettered_total", "Messages that failed.", |it| {
        it.dead_lettered as f64
    }),
    ("lost_total", "Messages lost to damage.", |it| {
        it.lost as f64
    }),
];

const LINK_FAMILIES: [Family<LinkReport>; 6] = [
    ("up", "1 while it is connected.", |it| {
        f64::from(it.state == LinkState::Up.word())
    }),
    (
        "pending_messages",
        "Not yet confirmed by the other side.",
        |it| it.pending as f64,
    ),
    ("pending_bytes", "Of the pending messages.", |it| {
        it.pending_bytes as f64
    }),
    (
        "sent_total",
        "Messages that the other side confirmed.",
        |it| it.sent as f64,
    ),
    (
        "received_total",
        "Messages taken from the other side.",
        |it| it.received as f64,
    ),
    (
        "last_error_time_seconds",
        "Since the Unix epoch; 0 with none.",
        |it| it.last_error_at.map_or(0.0, |at| at.0 as f64 / 1e3),
    ),
];

/// Something that has series of its own.
trait Subject: Row {
    const PREFIX: &str;
    /// The one family that it has beyond its counts.
    const OWN_FAMILY: Family<Self>;

    fn labels(&self) -> String;

    fn counts(&self) -> &Counts;
}

impl Subject for DestinationReport {
    const PREFIX: &str = "restante_destination";
    const OWN_FAMILY: Family<Self> = ("consumers", "Attached now.", |it| it.consumers as f64);

    fn labels(&self) -> String {
        labels(&[
            (
                "kind",
                if self.kind.is_topic() {
                    "topic"
                } else {
                    "queue"
                },
            ),
            ("name", &self.name),
        ])
    }

    fn counts(&self) -> &Counts {
        &self.counts
    }
}

impl Subject for DurableReport {
    const PREFIX: &str = "restante_durable";
    const OWN_FAMILY: Family<Self> = ("consumers", "Attached now; 0 while offline.", |it| {
        it.consumers as f64
    });

    fn labels(&self) -> String {
        let policy = if self.unrestricted {
            "unrestricted"
        } else {
            "restricted"
        };
        labels(&[
            ("client_id", self.client_id.as_deref().unwrap_or_default()),
            ("name", &self.name),
            ("policy", policy),
            ("topic", &self.topic),
        ])
    }

    fn counts(&self) -> &Counts {
        &self.counts
    }
}

pub fn scrape(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let metrics = call.shared.metrics;
    survey_clients(&call.operator, slice, move |(operator, totals), slice| {
        let text =
            broker_text(slice.broker(), &totals, &metrics) + &link_text(slice.broker(), &operator);
        add_series::<DestinationReport>(operator, text, slice, |operator, text, slice| {
            add_series::<DurableReport>(operator, text, slice, |_, text, _| {
                Ok(Answer::Ready(Response::new(
                    Status::OK,
                    CONTENT_TYPE,
                    text.into_bytes(),
                )))
            })
        })
    })
}

fn broker_text(broker: &Broker, totals: &Totals, metrics: &LoopMetrics) -> String {
    let usage = Usage::of(broker);
    let gauges = [
        (
            "healthy",
            "0 while /healthz reports a problem.",
            broker.problems(None).is_empty().into(),
        ),
        (
            "start_time_seconds",
            "Since the Unix epoch.",
            metrics.started_at.0 / 1000,
        ),
        (
            "connections",
            "Of clients that have logged in.",
            totals.connections,
        ),
        ("consumers", "Of every kind.", totals.consumers),
        (
            "prepared_transactions",
            "Waiting for a decision.",
            totals.prepared_transactions,
        ),
        (
            "store_messages",
            "That the store has to keep.",
            usage.stored_messages,
        ),
        ("store_bytes", "Of those messages.", usage.stored_bytes),
        (
            "store_disk_bytes",
            "Of the segments and the reserve.",
            usage.disk_bytes,
        ),
        (
            "store_free_bytes",
            "Free on the store's file system.",
            usage.free_bytes,
        ),
        (
            "store_capacity_bytes",
            "Of the store's file system.",
            usage.capacity_bytes,
        ),
        (
            "refused_sends_total",
            "Sends that were refused, for any reason.",
            broker.refused_sends(),
        ),
        (
            "last_backup_time_seconds",
            "Since the Unix epoch; 0 with none.",
            broker.last_backup().map_or(0, |at| at.0 / 1000),
        ),
        (
            "set_aside_messages",
            "In backlogs that are set aside or orphaned.",
            totals.set_aside,
        ),
        (
            "set_aside_given_up_total",
            "Set-aside messages given up for their age or for room.",
            SetAsideReport::given_up(broker),
        ),
    ];
    let mut text: String = gauges
        .iter()
        .map(|(name, help, value)| gauge(&format!("restante_{name}"), help, *value))
        .collect();
    for (name, help, histogram) in [
        (
            "restante_flush_seconds",
            "Of each flush of the log.",
            metrics.flushes,
        ),
        (
            "restante_turn_seconds",
            "Of each turn of the loop, without its wait.",
            metrics.turns,
        ),
    ] {
        text += &format!(
            "# HELP {name} {help}\n# TYPE {name} histogram\n{}",
            histogram.samples(name)
        );
    }
    text
}

fn link_text(broker: &Broker, operator: &Operator) -> String {
    let describe = |id| LinkReport::describe(broker, operator, id);
    let links: Vec<_> = (0..).map_while(describe).collect();
    let mut text = String::new();
    for (name, help, value) in LINK_FAMILIES {
        let name = format!("restante_link_{name}");
        text += &heading(&name, help);
        for link in &links {
            let labels = labels(&[("kind", link.kind), ("name", &link.name)]);
            let _infallible = writeln!(text, "{name}{{{labels}}} {}", value(link));
        }
    }
    text
}

fn add_series<S: Subject>(
    operator: Operator,
    mut text: String,
    slice: &mut Slice<'_>,
    then: impl FnOnce(Operator, String, &mut Slice<'_>) -> Outcome + Send + 'static,
) -> Outcome {
    let page = Page::<S>::first("pending", Order::Descending, MAX_SUBJECTS);
    survey::<S, _>(
        (operator, page),
        Depth::Counted,
        slice,
        |(operator, mut page), slice| {
            let subjects = drain(&mut page);
            let omitted = page.total - subjects.len();
            text += &gauge(
                &format!("{}s", S::PREFIX),
                "How many exist.",
                page.total as u64,
            );
            text += &gauge(
                &format!("{}s_omitted", S::PREFIX),
                "How many have no series.",
                omitted as u64,
            );
            after(
                Writing {
                    subjects,
                    at: (0, 0),
                    text,
                },
                slice,
                |text, slice| then(operator, text, slice),
            )
        },
    )
}

/// The page's subjects, as far as their names fit.
fn drain<S: Subject>(page: &mut Page<S>) -> Vec<(S, Option<String>)> {
    let (mut subjects, mut room) = (Vec::new(), MAX_NAME_BYTES);
    while let Some((_, subject)) = page.pop() {
        if let Some(left) = room.checked_sub(subject.search_text().len()) {
            room = left;
            subjects.push((subject, None));
        }
    }
    subjects
}

/// Appends one family after another.
struct Writing<S> {
    /// Each with its labels, once they have been written.
    subjects: Vec<(S, Option<String>)>,
    /// The family, and the subject within it.
    at: (usize, usize),
    text: String,
}

impl<S: Subject> Job for Writing<S> {
    type Output = String;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<String> {
        while self.at.0 <= COUNT_FAMILIES.len() {
            let counted = COUNT_FAMILIES.get(self.at.0);
            let (name, help) = counted.map_or((S::OWN_FAMILY.0, S::OWN_FAMILY.1), |family| {
                (family.0, family.1)
            });
            let name = format!("{}_{name}", S::PREFIX);
            if self.at.1 == 0 {
                self.text += &heading(&name, help);
            }
            while let Some((subject, labels)) = self.subjects.get_mut(self.at.1) {
                let labels = labels.get_or_insert_with(|| subject.labels());
                let value = counted.map_or_else(
                    || S::OWN_FAMILY.2(subject),
                    |family| family.2(subject.counts()),
                );
                let _infallible = writeln!(self.text, "{name}{{{labels}}} {value}");
                self.at.1 += 1;
                slice.budget.spend_on_bytes(8 * labels.len());
                if slice.budget.is_spent() {
                    return None;
                }
            }
            self.at = (self.at.0 + 1, 0);
        }
        Some(std::mem::take(&mut self.text))
    }
}

fn heading(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

fn gauge(name: &str, help: &str, value: u64) -> String {
    format!("{}{name} {value}\n", heading(name, help))
}

/// The format escapes three characters. Other control characters are spelt out, as in `\u{1b}`.
fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |character: char| match character {
        '\\' | '"' | '\n' => character.escape_default().to_string(),
        _ if character.is_control() => format!("\\{}", character.escape_unicode()),
        _ => character.to_string(),
    };
    let escaped = |text: &str| text.chars().map(escape).collect::<String>();
    let pairs = pairs
        .iter()
        .map(|(name, text)| format!("{name}=\"{}\"", escaped(text)));
    pairs.collect::<Vec<_>>().join(",")
}
