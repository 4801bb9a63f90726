//! Stored messages as JSON: browsing, fetching one, tracing and replaying.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::{Call, next_text};
use super::listing::Items;
use super::task::{Outcome, after, reply};
use super::{Response, Status};
use crate::broker::Broker;
use crate::broker::operator::{Bookmark, Browse, Job, Replay, Shown, Slice, Source, Step, Tracing};
use crate::message::body::Content;
use crate::message::{Body, BodyKind, Properties};

/// How many bytes of a message are shown.
#[derive(Clone, Copy)]
struct Detail {
    body: usize,
    /// A compressed body that is larger is not inflated.
    inflated: usize,
    properties: usize,
}

const PREVIEW: Detail = Detail {
    body: 1 << 10,
    inflated: 256 << 10,
    properties: 8 << 10,
};
const WHOLE: Detail = Detail {
    body: 16 << 20,
    inflated: 16 << 20,
    properties: usize::MAX,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Letters {
    refs: Option<Vec<String>>,
    selector: Option<String>,
}

pub fn browse(call: &Call, source: Source, slice: &mut Slice<'_>) -> Outcome {
    let browse = Browse::new(slice.broker, source, call.text("selector"), call.next()?)?;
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
    let shown = slice.show(source, call.required("ref")?.parse()?);
    let found = shown.and_then(|shown| to_json(&shown, slice.broker, WHOLE));
    reply(&found.ok_or_else(|| {
        Response::error(
            Status::NOT_FOUND,
            "the message is not in this backlog, or no longer",
        )
    })?)
}

pub fn trace(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let tracing = Tracing::new(slice.broker, &call.operator, call.required("id")?);
    after(tracing, slice, |trace, _| reply(&trace))
}

pub fn replay(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let Letters { refs, selector } = call.body()?;
    let chosen = refs.map(|refs| {
        refs.iter()
            .map(|text| text.parse())
            .collect::<Result<Vec<_>, _>>()
    });
    let replay = Replay::new(
        slice.broker,
        &call.operator,
        chosen.transpose()?,
        selector.as_deref(),
    )?;
    after(replay, slice, |replayed, _| reply(&replayed))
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
    let (properties, properties_truncated) = properties_json(message.properties, detail.properties);
    Some(json!({
        "ref": shown.reference().to_string(),
        "id": message.id.to_string(),
        "destination": destination.to_string(),
        "state": shown.standing,
        "stored_at": shown.stored_at(),
        "size": shown.size(),
        "redeliveries": shown.redeliveries,
        "persistent": message.persistent,
        "priority": message.priority,
        "timestamp": message.timestamp,
        "expires": message.expires,
        "correlation_id": message.correlation_id,
        "type": message.type_name,
        "reply_to": message.reply_to.map(|address| address.to_string()),
        "group_id": message.group_id,
        "group_sequence": message.group_sequence,
        "user_id": message.user_id,
        "original_destination": message.original_destination.map(|address| address.to_string()),
        "properties": properties,
        "properties_truncated": properties_truncated,
        "body": body_json(message.body, detail),
    }))
}

/// Those that fit into `room` bytes, and whether any did not.
fn properties_json(properties: Properties<'_>, mut room: usize) -> (Map<String, Value>, bool) {
    let (mut shown, mut is_truncated, mut encoded) = (Map::new(), false, Vec::new());
    for (name, value) in properties.iter() {
        encoded.clear();
        value.encode_named(name, &mut encoded);
        match room.checked_sub(encoded.len()) {
            Some(left) => {
                room = left;
                shown.insert(name.into(), value.to_json());
            }
            None => is_truncated = true,
        }
    }
    (shown, is_truncated)
}

fn body_json(body: Body<'_>, detail: Detail) -> Value {
    let kind = match body.kind {
        BodyKind::Empty => "empty",
        BodyKind::Text => "text",
        BodyKind::Bytes => "bytes",
        BodyKind::Map => "map",
        BodyKind::Stream => "stream",
        BodyKind::Object => "object",
        BodyKind::Blob => "blob",
    };
    let content = body.content(detail.inflated);
    let start = |text: &str| Some(text[..text.floor_char_boundary(detail.body)].to_owned());
    let (encoding, shown) = match &content {
        Ok(Content::Absent) | Err(_) => ("none", None),
        Ok(Content::Text(text)) => ("text", start(text)),
        Ok(Content::Json(json)) => ("json", start(json)),
        Ok(Content::Bytes(bytes)) => (
            "base64",
            Some(STANDARD.encode(&bytes[..bytes.len().min(detail.body)])),
        ),
    };
    let size = content
        .as_ref()
        .map_or(body.bytes.map_or(0, <[u8]>::len), |content| {
            content.as_bytes().len()
        });
    json!({
        "kind": kind,
        "encoding": encoding,
        "content": shown,
        "size": size,
        "truncated": content.is_err() || size > detail.body,
        "error": content.err().map(|cause| cause.to_string()),
    })
}
