//! The routes for backlogs that have been set aside or orphaned.

use serde_json::json;

use super::call::{Call, invalid};
use super::listing::{self, COUNT_SORTS, Key, Row};
use super::task::{self, Outcome, after, reply};
use super::{Response, Status, backlogs};
use crate::broker::operator::{
    Access, Action, Recipient, Removal, Report, Scope, SetAsideReport, Slice, Source, Transfer,
};
use crate::message::Timestamp;
use crate::store::SubscriptionId;

impl Row for SetAsideReport {
    const DESCRIBED_SORTS: &[&str] = &["id", "client_id", "name", "topic", "since"];
    const COUNTED_SORTS: &[&[&str]] = &[COUNT_SORTS];

    fn key(&self, sort: &str, now: Timestamp) -> Key {
        match sort {
            "id" => Key::number(self.id),
            "client_id" => Key::optional(self.client_id.as_ref()),
            "name" => Key::optional(self.name.as_ref()),
            "topic" => Key::optional(self.topic.as_ref()),
            "since" => Key::Number(self.since.map(|since| since.0)),
            _ => Key::count(&self.counts, sort, now),
        }
    }

    fn search_text(&self) -> String {
        listing::words([
            self.client_id.as_deref(),
            self.name.as_deref(),
            self.topic.as_deref(),
            Some(self.cause),
        ])
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    listing::list(call, slice, json!({}), |_: &SetAsideReport| true)
}

pub fn show(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = find(call, Access::Monitor, slice)?;
    task::show(
        SetAsideReport::describe(slice.broker(), &call.operator, id.0),
        Status::OK,
        slice,
    )
}

pub fn delete(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = find(call, Access::Admin, slice)?;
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

/// Moves all of it to the durable that has its name now, whatever that one's selector.
pub fn restore(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = find(call, Access::Admin, slice)?;
    let action = Action::Move(Recipient::Durable(slice.successor_of(&call.operator, id)?));
    let job = Transfer::new(
        slice.broker(),
        &call.operator,
        Source::Subscription(id),
        Scope::All(None),
        None,
        action,
    )?;
    after(job, slice, |outcome, _| reply(&outcome))
}

pub fn find(call: &Call, access: Access, slice: &Slice<'_>) -> Result<SubscriptionId, Response> {
    let id = call
        .parsed("id")?
        .ok_or_else(|| invalid("the parameter id is missing"))?;
    Ok(slice.find_set_aside(&call.operator, access, id)?)
}
