//! The routes for topics and queues.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, invalid};
use super::listing::{self, COUNT_SORTS, Key, Row};
use super::task::{self, Outcome, after, reply};
use super::{Response, Status, backlogs};
use crate::broker::operator::{
    Access, Deletion, DestinationReport, Removal, Report, Slice, Source,
};
use crate::message::address::matches;
use crate::message::path;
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
pub struct PropertyChanges {
    pub properties: BTreeMap<String, Value>,
    #[serde(default)]
    pub replace: bool,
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

    fn search_text(&self) -> String {
        self.name.clone()
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (kind, pattern) = (kind(call), call.text("pattern").unwrap_or(">").to_owned());
    let holds_dead_letters: Option<bool> = call.parsed("holds_dead_letters")?;
    listing::list(call, slice, json!({}), move |row: &DestinationReport| {
        row.kind == kind
            && holds_dead_letters.is_none_or(|wanted| wanted == row.holds_dead_letters)
            && matches(&pattern, &row.name)
    })
}

pub fn create(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let NewDestination { name, properties } = call.body()?;
    let id = slice.create_destination(
        &call.operator,
        without_prefix(kind(call), &name)?,
        &as_text(properties),
    )?;
    report(call, id, Status::CREATED, slice)
}

pub fn show(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    report(call, find(call, Access::Monitor, slice)?, Status::OK, slice)
}

pub fn set_properties(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (
        id,
        PropertyChanges {
            properties,
            replace,
        },
    ) = (find(call, Access::Admin, slice)?, call.body()?);
    slice.set_properties(&call.operator, id, &as_text(properties), replace)?;
    report(call, id, Status::OK, slice)
}

pub fn delete(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = find(call, Access::Admin, slice)?;
    let deletion = Deletion::new(slice.broker(), id)?;
    backlogs::guarded(
        call,
        Source::Destination(id),
        Removal::Deletion,
        slice,
        |loss, slice| {
            after(deletion, slice, move |outcome, _| {
                outcome?;
                reply(&loss)
            })
        },
    )
}

/// For a name that may be created. STOMP's `/topic/orders` means `orders` here too.
pub fn without_prefix(kind: AddressKind, name: &str) -> Result<Address<&str>, Response> {
    match name.strip_prefix(path::prefix(kind)) {
        Some(name) => Ok(Address { kind, name }),
        None if path::has_known_prefix(name) => Err(invalid(format!(
            "{name:?} names another kind of destination"
        ))),
        None => Ok(Address { kind, name }),
    }
}

pub fn kind(call: &Call) -> AddressKind {
    if call.path.starts_with("/api/v1/topic") {
        AddressKind::Topic
    } else {
        AddressKind::Queue
    }
}

pub fn find(call: &Call, access: Access, slice: &Slice<'_>) -> Result<DestinationId, Response> {
    let address = Address {
        kind: kind(call),
        name: call.required("name")?,
    };
    Ok(slice.find_destination(&call.operator, access, address)?)
}

fn report(call: &Call, id: DestinationId, status: Status, slice: &mut Slice<'_>) -> Outcome {
    task::show(
        DestinationReport::describe(slice.broker(), &call.operator, id.0),
        status,
        slice,
    )
}

pub fn as_text(properties: BTreeMap<String, Value>) -> Vec<(String, Option<String>)> {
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
