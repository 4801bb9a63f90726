//! The routes for durable subscriptions.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::call::Call;
use super::listing::{self, COUNT_SORTS, Key, Row};
use super::task::{self, Outcome, after, reply};
use super::{Response, Status, backlogs, destinations};
use crate::broker::operator::{
    Access, DurableKey, DurableReport, NewDurable, Operator, Removal, Report, RewindPreview,
    Rewinding, Slice, Source,
};
use crate::message::address::matches;
use crate::message::{Address, AddressKind, Timestamp};
use crate::store::SubscriptionId;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rewind {
    to: Timestamp,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Changes {
    selector: Option<String>,
    owner: Option<String>,
}

#[derive(Serialize)]
struct Rewound {
    #[serde(flatten)]
    report: DurableReport,
    #[serde(flatten)]
    preview: RewindPreview,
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
            "client_id" => {
                Key::text(&[self.client_id.as_deref().unwrap_or_default(), &self.name].join("\0"))
            }
            "name" => Key::text(&self.name),
            "topic" => Key::text(&self.topic),
            "active" => Key::number(self.active),
            "offline_since" => Key::Number(self.offline_since.map(|since| since.0)),
            "consumers" => Key::number(self.consumers),
            "dispatched" => Key::number(self.dispatched),
            _ => Key::count(&self.counts, sort, now),
        }
    }

    fn search_text(&self) -> String {
        listing::words([
            self.client_id.as_deref(),
            Some(&self.name),
            Some(&self.topic),
        ])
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
                .is_none_or(|client_id| Some(client_id) == row.client_id.as_ref())
            && active.is_none_or(|active| active == row.active)
    })
}

pub fn create(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let mut new: NewDurable = call.body()?;
    let topics = new
        .topic
        .split(',')
        .map(|part| Ok(destinations::without_prefix(AddressKind::Topic, part.trim())?.name));
    new.topic = topics.collect::<Result<Vec<_>, Response>>()?.join(",");
    let (id, operator) = (
        slice.create_durable(&call.operator, new)?,
        call.operator.clone(),
    );
    after(Rewinding(id), slice, move |(), slice| {
        report(&operator, id, Status::CREATED, slice)
    })
}

pub fn show(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    report(
        &call.operator,
        find(call, Access::Monitor, slice)?,
        Status::OK,
        slice,
    )
}

pub fn delete(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = find(call, Access::Admin, slice)?;
    slice.require_offline(id)?;
    backlogs::guarded(
        call,
        Source::Subscription(id),
        Removal::Deletion,
        slice,
        move |loss, slice| {
            slice.delete_subscription(id)?;
            reply(&loss)
        },
    )
}

/// Changes the selector, the owner or both. An empty text removes it.
pub fn change(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (id, Changes { selector, owner }) = (find(call, Access::Admin, slice)?, call.body()?);
    let selection = selector
        .map(|text| slice.change_selector(id, Some(text)))
        .transpose()?;
    if let Some(owner) = owner {
        slice.change_owner(id, Some(owner).filter(|name| !name.is_empty()))?;
    }
    let (Some(selection), operator) = (selection, call.operator.clone()) else {
        return show(call, slice);
    };
    after(selection, slice, move |outcome, slice| {
        outcome?;
        report(&operator, id, Status::OK, slice)
    })
}

pub fn pause(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.set_paused(find(call, Access::Admin, slice)?, true)?;
    show(call, slice)
}

pub fn resume(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.set_paused(find(call, Access::Admin, slice)?, false)?;
    show(call, slice)
}

/// Answers with the durable's report, and with what has come back.
pub fn rewind(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let (id, Rewind { to }) = (find(call, Access::Admin, slice)?, call.body()?);
    let (operator, is_dry_run) = (call.operator.clone(), call.is_dry_run()?);
    after(
        slice.preview_rewind(id, to)?,
        slice,
        move |preview, slice| {
            if is_dry_run {
                return reply(&preview);
            }
            after(slice.rewind(id, to)?, slice, move |(), slice| {
                let report = DurableReport::describe(slice.broker(), &operator, id.0);
                task::count(report, slice, move |report| {
                    reply(&Rewound { report, preview })
                })
            })
        },
    )
}

/// A global subscription is named without a client ID.
pub fn find(call: &Call, access: Access, slice: &Slice<'_>) -> Result<SubscriptionId, Response> {
    let key = DurableKey {
        client_id: call.text("client_id").map(Into::into),
        name: call.required("name")?.into(),
        unrestricted: call.parsed("unrestricted")?,
    };
    Ok(slice.find_durable(&call.operator, access, &key)?)
}

fn report(
    operator: &Operator,
    id: SubscriptionId,
    status: Status,
    slice: &mut Slice<'_>,
) -> Outcome {
    task::show(
        DurableReport::describe(slice.broker(), operator, id.0),
        status,
        slice,
    )
}
