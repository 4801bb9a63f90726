//! The routes for topics and queues.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use super::listing::{self, COUNT_SORTS, Key, Row};
use super::task::{self, Outcome, after, done, reply};
use super::{Response, Status, messages};
use crate::broker::operator::{Deletion, DestinationReport, Purge, Report, Slice, Source};
use crate::message::address::matches;
use crate::message::{Address, AddressKind, Timestamp};
use crate::store::DestinationId;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewDestination {
    name: String,
    #[serde(default)]
    properties: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PropertyChanges {
    properties: BTreeMap<String, Value>,
    #[serde(default)]
    replace: bool,
}

impl Row for DestinationReport {
    const DESCRIBED_SORTS: &[&str] = &["name", "consumers", "subscribers"];
    const COUNTED_SORTS: &[&[&str]] = &[&["durables"], COUNT_SORTS];

    fn key(&self, sort: &str, now: Timestamp) -> Key {
        match sort {
            "name" => Key::text(&self.name),
            "consumers" => Key::number(self.consumers),
            "subscribers" => Key::number(self.subscribers),
            "durables" => Key::number(self.durables),
            _ => Key::count(&self.counts, sort, now),
        }
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter()
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (kind, pattern) = (kind(call), call.text("pattern").unwrap_or(">").to_owned());
    listing::list(call, slice, json!({}), move |row: &DestinationReport| {
        row.kind == kind && matches(&pattern, &row.name)
    })
}

pub fn create(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let NewDestination { name, properties } = call.body()?;
    let address = Address {
        kind: kind(call),
        name: name.as_str(),
    };
    let id = slice
        .broker
        .create_destination_as(&call.operator, address, &as_text(properties))?;
    report(call, id, Status::CREATED, slice)
}

pub fn show(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    report(call, find(call, slice)?, Status::OK, slice)
}

pub fn set_properties(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (
        id,
        PropertyChanges {
            properties,
            replace,
        },
    ) = (find(call, slice)?, call.body()?);
    slice
        .broker
        .set_properties(id, &as_text(properties), replace)?;
    report(call, id, Status::OK, slice)
}

pub fn delete(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    after(
        Deletion::new(slice.broker, find(call, slice)?)?,
        slice,
        |outcome, _| {
            outcome?;
            done()
        },
    )
}

pub fn purge(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let purge = Purge::of_destination(slice.broker, find(call, slice)?);
    after(purge, slice, |purged, _| {
        reply(&json!({ "purged": purged }))
    })
}

pub fn browse(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    messages::browse(call, Source::Destination(find(call, slice)?), slice)
}

pub fn fetch(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    messages::fetch(call, Source::Destination(find(call, slice)?), slice)
}

/// The destination that the path and the parameter `name` stand for.
pub fn address<'a>(call: &'a Call) -> Result<Address<&'a str>, Response> {
    Ok(Address {
        kind: kind(call),
        name: call.required("name")?,
    })
}

fn kind(call: &Call) -> AddressKind {
    if call.path.starts_with("/api/v1/topic") {
        AddressKind::Topic
    } else {
        AddressKind::Queue
    }
}

fn find(call: &Call, slice: &Slice<'_>) -> Result<DestinationId, Response> {
    Ok(slice
        .broker
        .administered_destination(&call.operator, address(call)?)?)
}

fn report(call: &Call, id: DestinationId, status: Status, slice: &mut Slice<'_>) -> Outcome {
    task::show(
        DestinationReport::describe(slice.broker, &call.operator, id.0),
        status,
        slice,
    )
}

fn as_text(properties: BTreeMap<String, Value>) -> Vec<(String, Option<String>)> {
    let text = |value| match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    properties
        .into_iter()
        .map(|(key, value)| (key, text(value)))
        .collect()
}
