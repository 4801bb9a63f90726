//! Stored messages as JSON: browsing, fetching one, and tracing.

use serde_json::{Value, json};

use super::call::{Call, next_text};
use super::listing::Items;
use super::rendering::{Detail, exact_message_json, message_json};
use super::task::{Answer, Outcome, after, reply};
use super::{Response, Status, backlogs};

use crate::broker::operator::{Bookmark, Browse, Job, Scope, Shown, Slice, Step, Tracing};

const PREVIEW: Detail = Detail {
    body: 1 << 10,
    decoded: 256 << 10,
    properties: 8 << 10,
};
const WHOLE: Detail = Detail {
    body: 16 << 20,
    decoded: 16 << 20,
    properties: usize::MAX,
};

pub fn browse(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let source = backlogs::source(call, slice)?;
    let scope = Scope::All(call.next()?);
    let browse = Browse::new(slice.broker(), source, call.text("selector"), scope)?;
    let paging = Paging {
        browse,
        limit: call.limit()?,
        is_exact: call.parsed("exact")?.unwrap_or(false),
        last: None,
        items: Items::default(),
    };
    after(paging, slice, |(items, next), _| {
        items.respond(next, json!({}))
    })
}

pub fn fetch(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    with_message(call, slice, |shown, _| {
        reply(&to_json(shown, message_json(&shown.message(), WHOLE)))
    })
}

/// The whole body by itself, inflated, as text, bytes or JSON.
pub fn download(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    with_message(call, slice, |shown, slice| {
        let content = shown
            .message()
            .body
            .content(slice.broker().config().limits.max_message_bytes);
        let content =
            content.map_err(|cause| Response::error(Status::CONFLICT, &cause.to_string()))?;
        let response = Response::new(
            Status::OK,
            "application/octet-stream",
            content.as_bytes().to_vec(),
        );
        Ok(Answer::Ready(
            response.with_header("Content-Disposition", "attachment"),
        ))
    })
}

fn with_message(
    call: &Call,
    slice: &mut Slice<'_>,
    then: fn(&Shown, &Slice<'_>) -> Outcome,
) -> Outcome {
    let (source, scope) = (
        backlogs::source(call, slice)?,
        Scope::Chosen(vec![call.required("ref")?.parse()?]),
    );
    after(
        Fetching(Browse::new(slice.broker(), source, None, scope)?),
        slice,
        move |found, slice| {
            let cause = "the message is not in this backlog, or no longer";
            then(
                &found.ok_or_else(|| Response::error(Status::NOT_FOUND, cause))?,
                slice,
            )
        },
    )
}

pub fn trace(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let tracing = Tracing::new(slice.broker(), &call.operator, call.required("id")?);
    after(tracing, slice, |trace, _| reply(&trace))
}

struct Fetching(Browse);

impl Job for Fetching {
    type Output = Option<Shown>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        match self.0.step(&mut slice.view()) {
            Step::Message(shown) => Some(Some(shown)),
            Step::Absent(_) | Step::End => Some(None),
            Step::Paused => None,
        }
    }
}

struct Paging {
    browse: Browse,
    limit: usize,
    is_exact: bool,
    last: Option<Bookmark>,
    items: Items,
}

impl Job for Paging {
    type Output = (Items, Option<String>);

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        let next = loop {
            match self.browse.step(&mut slice.view()) {
                Step::Paused => return None,
                Step::End => break None,
                Step::Absent(_) => {}
                Step::Message(_) if self.items.count == self.limit || self.items.is_full() => {
                    break self.last;
                }
                Step::Message(shown) => {
                    self.last = Some(shown.bookmark());
                    let item = to_json(
                        &shown,
                        if self.is_exact {
                            exact_message_json(&shown.message())
                        } else {
                            message_json(&shown.message(), PREVIEW)
                        },
                    );
                    // Converting and inflating take longer than reading did.
                    slice
                        .budget
                        .spend(item["body"]["size"].as_u64().unwrap_or(0) as usize / 256);
                    self.items.push(&item, slice);
                }
            }
        };
        Some((
            std::mem::take(&mut self.items),
            next.as_ref().map(next_text),
        ))
    }
}

fn to_json(shown: &Shown, mut item: Value) -> Value {
    item["ref"] = json!(shown.reference().to_string());
    item["destination"] = json!(shown.destination.to_string());
    item["state"] = json!(shown.standing);
    item["stored_at"] = json!(shown.stored_at);
    item["size"] = json!(shown.size());
    item["redeliveries"] = json!(shown.redeliveries);
    item["deliver_at"] = json!(shown.deliver_at());
    item
}
