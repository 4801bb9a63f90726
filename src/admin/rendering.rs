//! A message as JSON, the same in the API and in `restante-tools dump`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::message::body::Content;
use crate::message::{Body, BodyKind, Message, Properties, exact_json};

/// A compressed body that is larger is exported only as it is stored.
const MAX_INFLATED_BYTES: usize = 1 << 20;

/// How many bytes of a message are shown.
#[derive(Clone, Copy)]
pub struct Detail {
    pub body: usize,
    /// A larger body is left out if it would have to be inflated, or turned into JSON.
    pub decoded: usize,
    pub properties: usize,
}

pub fn message_json(message: &Message<'_>, detail: Detail) -> Value {
    let (properties, properties_truncated) = properties_json(message.properties, detail.properties);
    json!({
        "id": message.id.to_string(),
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
    })
}

/// All of the message, with the types of its values, so that it can be imported again.
pub fn exact_message_json(message: &Message<'_>) -> Value {
    let decoded = if message.body.compressed {
        MAX_INFLATED_BYTES
    } else {
        usize::MAX
    };
    let mut json = message_json(
        message,
        Detail {
            body: usize::MAX,
            decoded,
            properties: usize::MAX,
        },
    );
    exact_json::complete(message, &mut json);
    json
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
    let kind = body.kind.word();
    let (stored, limit) = (body.bytes.map_or(0, <[u8]>::len), detail.decoded);
    let content = match body.kind {
        BodyKind::Map | BodyKind::Stream | BodyKind::Blob if stored > limit => {
            Err(format!("the body's values take more than {limit} bytes"))
        }
        _ => body.content(limit).map_err(|cause| cause.to_string()),
    };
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
        .map_or(stored, |content| content.as_bytes().len());
    json!({
        "kind": kind,
        "encoding": encoding,
        "content": shown,
        "size": size,
        "truncated": content.is_err() || size > detail.body,
        "error": content.err(),
    })
}
