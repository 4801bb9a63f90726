//! Stored messages as JSON: browsing, fetching one, tracing and replaying.

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, next_text};
use super::listing::Items;
use super::rendering::{Detail, message_json};
use super::task::{Outcome, after, reply};
use super::{Response, Status};
use crate::broker::Broker;
use crate::broker::operator::{
    Bookmark, Browse, Job, Replay, Replayed, Scope, Shown, Slice, Source, Step, Tracing,
};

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Letters {
    refs: Option<Vec<String>>,
    selector: Option<String>,
}

pub fn browse(call: &Call, source: Source, slice: &mut Slice<'_>) -> Outcome {
    let scope = Scope::All(call.next()?);
    let browse = Browse::new(slice.broker, source, call.text("selector"), scope)?;
    let paging = Paging {
        browse,
        limit: call.limit()?,
        last: None,
        items: Items::default(),
    };
    after(paging, slice, |(items, next), _| {
        items.respond(next, json!({}))
    })
}

pub fn fetch(call: &Call, source: Source, slice: &mut Slice<'_>) -> Outcome {
    let scope = Scope::Chosen(vec![call.required("ref")?.parse()?]);
    let fetching = Fetching(Browse::new(slice.broker, source, None, scope)?);
    after(fetching, slice, |found, _| {
        let cause = "the message is not in this backlog, or no longer";
        reply(&found.ok_or_else(|| Response::error(Status::NOT_FOUND, cause))?)
    })
}

pub fn trace(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let tracing = Tracing::new(slice.broker, &call.operator, call.required("id")?);
    after(tracing, slice, |trace, _| reply(&trace))
}

pub fn replay(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let Letters { refs, selector } = call.body()?;
    let scope = match refs {
        Some(refs) => Scope::Chosen(refs.iter().map(|it| it.parse()).collect::<Result<_, _>>()?),
        None => Scope::All(None),
    };
    match Replay::new(slice.broker, &call.operator, scope, selector.as_deref())? {
        Some(replay) => after(replay, slice, |replayed, _| reply(&replayed)),
        None => reply(&Replayed::default()),
    }
}

struct Fetching(Browse);

impl Job for Fetching {
    type Output = Option<Value>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        match self.0.step(slice) {
            Step::Message(shown) => Some(to_json(&shown, slice.broker, WHOLE)),
            Step::Absent(_) | Step::End => Some(None),
            Step::Paused => None,
        }
    }
}

struct Paging {
    browse: Browse,
    limit: usize,
    last: Option<Bookmark>,
    items: Items,
}

impl Job for Paging {
    type Output = (Items, Option<String>);

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        let next = loop {
            match self.browse.step(slice) {
                Step::Paused => return None,
                Step::End => break None,
                Step::Absent(_) => {}
                Step::Message(_) if self.items.count == self.limit || self.items.is_full() => {
                    break self.last;
                }
                Step::Message(shown) => {
                    self.last = Some(shown.bookmark());
                    if let Some(item) = to_json(&shown, slice.broker, PREVIEW) {
                        // Converting and inflating take longer than reading did.
                        slice
                            .budget
                            .spend(item["body"]["size"].as_u64().unwrap_or(0) as usize / 256);
                        self.items.push(&item, slice);
                    }
                }
            }
        };
        Some((
            std::mem::take(&mut self.items),
            next.as_ref().map(next_text),
        ))
    }
}

fn to_json(shown: &Shown, broker: &Broker, detail: Detail) -> Option<Value> {
    let (message, destination) = shown.read(broker)?;
    let mut item = message_json(&message, detail);
    item["ref"] = json!(shown.reference().to_string());
    item["destination"] = json!(destination.to_string());
    item["state"] = json!(shown.standing);
    item["stored_at"] = json!(shown.stored_at());
    item["size"] = json!(shown.size());
    item["redeliveries"] = json!(shown.redeliveries);
    Some(item)
}
