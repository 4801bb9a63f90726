//! An hour of readings for the console's charts. They are taken only while something changes, and
//! hold until the next.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::call::Call;
use super::task::{Outcome, reply};
use super::{destinations, durables};
use crate::broker::Broker;
use crate::broker::operator::{
    Access, Counts, Depth, DestinationReport, DurableReport, Job, Operator, Slice, Survey, Visitor,
};
use crate::message::Timestamp;
use crate::time::{Moment, Now};

const INTERVAL: Duration = Duration::from_secs(10);
const SPAN: Duration = Duration::from_hours(1);
/// So many destinations and durables have a history. Those with the largest backlogs come first.
const MAX_SERIES: usize = 500;
/// The series of the whole broker has this id, which no destination or subscription has.
const WHOLE_BROKER: u64 = 0;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
struct Reading {
    enqueued: u64,
    dequeued: u64,
    pending: u64,
}

impl From<&Counts> for Reading {
    fn from(counts: &Counts) -> Self {
        Self {
            enqueued: counts.enqueued,
            dequeued: counts.dequeued,
            pending: counts.pending,
        }
    }
}

#[derive(Serialize)]
struct Point {
    time: Timestamp,
    #[serde(flatten)]
    reading: Reading,
}

/// One round of readings.
#[derive(Default)]
struct Round {
    total: Reading,
    /// These are the busiest so far, by pending messages, consumers and id.
    busiest: BTreeMap<(u64, usize, u64), Reading>,
}

impl Round {
    fn add(&mut self, id: u64, counts: &Counts, consumers: usize) {
        self.busiest
            .insert((counts.pending, consumers, id), counts.into());
        if self.busiest.len() > MAX_SERIES {
            self.busiest.pop_first();
        }
    }
}

impl Visitor<DestinationReport> for Round {
    fn visit(&mut self, id: u64, report: DestinationReport, _: Timestamp) {
        self.total.enqueued += report.counts.enqueued;
        self.total.dequeued += report.counts.dequeued;
        self.total.pending += if report.kind.is_topic() {
            0
        } else {
            report.counts.pending
        };
        self.add(id, &report.counts, report.consumers);
    }
}

impl Visitor<DurableReport> for Round {
    fn visit(&mut self, id: u64, report: DurableReport, _: Timestamp) {
        self.total.pending += report.counts.pending;
        self.add(id, &report.counts, report.consumers);
    }
}

enum Stage {
    Destinations(Survey<DestinationReport, Round>),
    Durables(Survey<DurableReport, Round>),
}

#[derive(Default)]
pub struct History {
    series: BTreeMap<u64, VecDeque<Point>>,
    stage: Option<Box<Stage>>,
    next_round: Moment,
    /// What [`Broker::activity`] was when the last round began.
    activity: Option<u64>,
}

impl History {
    pub fn deadline(&self, broker: &Broker) -> Moment {
        match self.stage {
            Some(_) => Moment::ORIGIN,
            None if self.activity == Some(broker.activity()) => Moment::NEVER,
            None => self.next_round,
        }
    }

    pub fn step(&mut self, slice: &mut Slice<'_>) {
        let everything = &Operator::default();
        let stage = self.stage.get_or_insert_with(|| {
            (self.activity, self.next_round) = (
                Some(slice.broker().activity()),
                slice.now().mono.after(INTERVAL),
            );
            Box::new(Stage::Destinations(Survey::new(
                everything,
                Depth::Counted,
                Round::default(),
            )))
        });
        if let Stage::Destinations(survey) = &mut **stage
            && let Some(round) = survey.advance(slice)
        {
            **stage = Stage::Durables(Survey::new(everything, Depth::Counted, round));
        }
        if let Stage::Durables(survey) = &mut **stage
            && let Some(mut round) = survey.advance(slice)
        {
            self.stage = None;
            let deleted = Counts::of_deleted(slice.broker());
            round.total.enqueued += deleted.enqueued;
            round.total.dequeued += deleted.dequeued;
            self.keep(round, slice.now());
        }
    }

    fn keep(&mut self, round: Round, now: Now) {
        let readings = round
            .busiest
            .into_iter()
            .map(|((.., id), reading)| (id, reading));
        let mut earlier = std::mem::take(&mut self.series);
        for (id, reading) in readings.chain([(WHOLE_BROKER, round.total)]) {
            let mut points = earlier.remove(&id).unwrap_or_default();
            if points.back().is_none_or(|last| last.reading != reading) {
                points.push_back(Point {
                    time: now.wall,
                    reading,
                });
            }
            let most = SPAN.div_duration_f32(INTERVAL) as usize + 1;
            while points.len() > most
                || points
                    .get(1)
                    .is_some_and(|next| now.wall.since(next.time) > SPAN)
            {
                points.pop_front();
            }
            self.series.insert(id, points);
        }
    }
}

pub fn show(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = match call.subject() {
        "history" => call
            .operator
            .require_everything(Access::Monitor)
            .map(|()| WHOLE_BROKER)?,
        "durable" => durables::find(call, Access::Monitor, slice)?.0,
        _ => destinations::find(call, Access::Monitor, slice)?.0,
    };
    let none = VecDeque::new();
    let points = call.shared.history.series.get(&id).unwrap_or(&none);
    reply(
        &json!({ "now": slice.now().wall, "interval_ms": INTERVAL.as_millis() as u64, "points": points }),
    )
}
