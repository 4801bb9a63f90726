//! Sending a message that is given as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::time::Duration;

use super::call::{Call, invalid};
use super::task::{Outcome, after, reply};
use super::{Response, destinations};
use crate::broker::Refusal;
use crate::broker::operator::{Job, Operator, Slice};
use crate::message::body::map_from_json;
use crate::message::{
    Address, Body, BodyKind, DEFAULT_PRIORITY, MAX_PRIORITY, Message, Properties,
};

const MAX_COUNT: u32 = 100_000;
/// What publishing takes from a budget, beyond the message's bytes.
const PUBLISH_COST: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    #[serde(default)]
    body: Value,
    encoding: Option<Encoding>,
    persistent: Option<bool>,
    priority: Option<u8>,
    time_to_live_ms: Option<u64>,
    correlation_id: Option<String>,
    #[serde(rename = "type")]
    type_name: Option<String>,
    reply_to: Option<String>,
    group_id: Option<String>,
    #[serde(default)]
    properties: Map<String, Value>,
    count: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Text,
    Base64,
}

pub fn send(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let mut new: NewMessage = call.body()?;
    if new.priority > Some(MAX_PRIORITY) {
        return Err(invalid(format!("priority is from 0 to {MAX_PRIORITY}")));
    }
    if !(1..=MAX_COUNT).contains(&new.count.unwrap_or(1)) {
        return Err(invalid(format!("count is from 1 to {MAX_COUNT}")));
    }
    let sending = Sending {
        operator: call.operator.clone(),
        to: destinations::without_prefix(destinations::kind(call), call.required("name")?)?.owned(),
        body: encode_body(new.body.take(), new.encoding)?,
        properties: map_from_json(&new.properties).map_err(invalid)?,
        sent: 0,
        new,
    };
    after(sending, slice, |id, _| reply(&json!({ "id": id? })))
}

fn encode_body(
    body: Value,
    encoding: Option<Encoding>,
) -> Result<Option<(BodyKind, Vec<u8>)>, Response> {
    Ok(Some(match (body, encoding) {
        (Value::Null, _) => return Ok(None),
        (Value::String(text), Some(Encoding::Base64)) => {
            let bytes = STANDARD
                .decode(text)
                .map_err(|cause| invalid(format!("the body is not Base64: {cause}")))?;
            (BodyKind::Bytes, bytes)
        }
        (Value::String(text), _) => (BodyKind::Text, text.into_bytes()),
        (Value::Object(map), None) => (BodyKind::Map, map_from_json(&map).map_err(invalid)?),
        _ => {
            return Err(invalid(
                "body is a string, or without an encoding an object",
            ));
        }
    }))
}

/// Gives the id of the last message.
struct Sending {
    operator: Operator,
    to: Address,
    new: NewMessage,
    body: Option<(BodyKind, Vec<u8>)>,
    properties: Vec<u8>,
    sent: u32,
}

impl Job for Sending {
    type Output = Result<String, Refusal>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        let (new, now) = (&self.new, slice.now());
        let time_to_live = new.time_to_live_ms.filter(|millis| *millis > 0);
        let message = Message {
            persistent: new.persistent.unwrap_or(true),
            priority: new.priority.unwrap_or(DEFAULT_PRIORITY),
            timestamp: now.wall,
            expires: time_to_live.map(|millis| now.wall.after(Duration::from_millis(millis))),
            correlation_id: new.correlation_id.as_deref(),
            type_name: new.type_name.as_deref(),
            reply_to: new
                .reply_to
                .as_deref()
                .and_then(|name| Address::queue(name).parts().next()),
            group_id: new.group_id.as_deref(),
            properties: Properties(&self.properties),
            body: self
                .body
                .as_ref()
                .map(|(kind, bytes)| Body::plain(*kind, bytes))
                .unwrap_or_default(),
            ..Message::default()
        };
        while !slice.budget.is_spent() && !slice.broker().store().is_congested() {
            slice.budget.spend(PUBLISH_COST);
            slice.budget.spend_on_bytes(2 * message.content_len());
            match slice.send(&self.operator, self.to.borrowed(), &message) {
                Err(refusal) if self.sent > 0 => {
                    let reason = format!("after {} messages were sent: {refusal}", self.sent);
                    return Some(Err(refusal.kind.because(reason)));
                }
                Ok(_) if self.sent + 1 < new.count.unwrap_or(1) => self.sent += 1,
                outcome => return Some(outcome),
            }
        }
        None
    }
}
