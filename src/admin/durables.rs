//! The routes for durable subscriptions.

use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::listing::{self, COUNT_SORTS, Key, Row};
use super::task::{self, Outcome, after, done, reply};
use super::{Response, Status, messages};
use crate::broker::operator::{
    DurableReport, NewDurable, Operator, Purge, Report, Rewinding, Slice, Source,
};
use crate::message::address::matches;
use crate::message::{Address, Timestamp};
use crate::store::SubscriptionId;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rewind {
    to: Timestamp,
}

impl Row for DurableReport {
    const DESCRIBED_SORTS: &[&str] = &[
        "client_id",
        "name",
        "topic",
        "active",
        "offline_since",
        "consumers",
        "dispatched",
    ];
    const COUNTED_SORTS: &[&[&str]] = &[COUNT_SORTS];

    fn key(&self, sort: &str, now: Timestamp) -> Key {
        match sort {
            "client_id" => Key::text(&[&*self.client_id, &*self.name].join("\0")),
            "name" => Key::text(&self.name),
            "topic" => Key::text(&self.topic),
            "active" => Key::number(self.active),
            "offline_since" => Key::Number(self.offline_since.map(|since| since.0)),
            "consumers" => Key::number(self.consumers),
            "dispatched" => Key::number(self.dispatched),
            _ => Key::count(&self.counts, sort, now),
        }
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        [&self.client_id, &self.name, &self.topic].into_iter()
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let [pattern, topic, name, client_id] =
        ["pattern", "topic", "name", "client_id"].map(|key| call.text(key).map(str::to_owned));
    let active: Option<bool> = call.parsed("active")?;
    listing::list(call, slice, json!({}), move |row: &DurableReport| {
        let topics = Address::topic(row.topic.as_str());
        pattern
            .as_ref()
            .is_none_or(|pattern| topics.parts().any(|part| matches(pattern, part.name)))
            && topic
                .as_ref()
                .is_none_or(|topic| topics.covers(Address::topic(topic)))
            && name.as_ref().is_none_or(|name| *name == row.name)
            && client_id
                .as_ref()
                .is_none_or(|client_id| *client_id == row.client_id)
            && active.is_none_or(|active| active == row.active)
    })
}

pub fn create(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let new: NewDurable = call.body()?;
    let id = slice
        .broker
        .create_durable(&call.operator, new, slice.now)?;
    report_once_rewound(call, id, Status::CREATED, slice)
}

pub fn show(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    report(&call.operator, find(call, slice)?, Status::OK, slice)
}

pub fn delete(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.broker.delete_durable(find(call, slice)?)?;
    done()
}

pub fn purge(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let purge = Purge::of_durable(slice.broker, find(call, slice)?);
    after(purge, slice, |purged, _| {
        reply(&json!({ "purged": purged }))
    })
}

pub fn pause(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.broker.set_paused(find(call, slice)?, true);
    show(call, slice)
}

pub fn resume(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.broker.set_paused(find(call, slice)?, false);
    show(call, slice)
}

pub fn rewind(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (id, Rewind { to }) = (find(call, slice)?, call.body()?);
    slice.broker.rewind_durable(id, to)?;
    report_once_rewound(call, id, Status::OK, slice)
}

pub fn browse(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    messages::browse(call, Source::Durable(find(call, slice)?), slice)
}

pub fn fetch(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    messages::fetch(call, Source::Durable(find(call, slice)?), slice)
}

fn find(call: &Call, slice: &Slice<'_>) -> Result<SubscriptionId, Response> {
    let name = (call.required("client_id")?, call.required("name")?);
    Ok(slice
        .broker
        .administered_durable(&call.operator, name, call.parsed("unrestricted")?)?)
}

fn report(
    operator: &Operator,
    id: SubscriptionId,
    status: Status,
    slice: &mut Slice<'_>,
) -> Outcome {
    task::show(
        DurableReport::describe(slice.broker, operator, id.0),
        status,
        slice,
    )
}

fn report_once_rewound(
    call: &Call,
    id: SubscriptionId,
    status: Status,
    slice: &mut Slice<'_>,
) -> Outcome {
    let operator = call.operator.clone();
    after(Rewinding(id), slice, move |(), slice| {
        report(&operator, id, status, slice)
    })
}
