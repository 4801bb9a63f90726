//! MESSAGE: a delivery as a frame, written straight into the connection's output.

use std::fmt::Write;

use memchr::memchr;

use super::acks::write_ack_header;
use super::destinations::Destinations;
use super::frame::{FrameWriter, Version};
use super::subscriptions::{AckMode, Subscription};
use super::transformation::{MAP_AS_JSON, write_typed_entries};
use super::{KEPT_SCRATCH_BYTES, SessionState};
use crate::broker::{ConsumerId, Delivery};
use crate::message::body::{Content, Unreadable};
use crate::message::{BodyKind, Message, MessageId, Properties, Value};

/// A compressed map or stream may inflate to this much, because turning it into JSON holds the
/// loop.
const MAX_INFLATED_VALUES: usize = 1 << 20;

impl SessionState {
    pub(super) fn deliver(&mut self, delivery: &Delivery<'_>, out: &mut Vec<u8>) {
        let Some(subscription) = self.subscriptions.by_consumer.get_mut(&delivery.consumer) else {
            return;
        };
        let message = &delivery.message;
        let frame = &mut FrameWriter::new(out, self.version, "MESSAGE");
        let destinations = &self.destinations;
        destinations.write("destination", delivery.destination, frame);
        write_id(&message.id, frame);
        frame.optional("subscription", subscription.id.as_deref());
        match (subscription.ack_mode, self.version) {
            (AckMode::Auto, _) => {}
            (_, Version::V1_2) => {
                subscription.last_tag = Some(delivery.tag);
                write_ack_header(delivery.consumer, delivery.tag, frame);
            }
            _ => {
                spell_out(&message.id, &mut self.message_id);
                subscription.ledger.record(&self.message_id, delivery.tag);
            }
        }
        write_fields(delivery, destinations, frame);
        let payload = Payload::of(message, subscription, self.max_message_bytes);
        let has_length = write_properties(delivery, subscription, &payload, frame);
        payload.write(message, has_length, frame);
    }

    pub(super) fn end_browsing(&self, consumer: ConsumerId, out: &mut Vec<u8>) {
        let Some(subscription) = self.subscriptions.by_consumer.get(&consumer) else {
            return;
        };
        let frame = &mut FrameWriter::new(out, self.version, "MESSAGE");
        let address = subscription.address.borrowed();
        self.destinations.write("destination", address, frame);
        frame
            .header("message-id", "0")
            .optional("subscription", subscription.id.as_deref())
            .header("browser", "end")
            .finish(b"");
    }
}

fn write_id(id: &MessageId<'_>, frame: &mut FrameWriter<'_>) {
    if id.foreign.is_some() {
        frame.header("message-id", &id.to_string());
        return;
    }
    frame.header("message-id", id.connection);
    for number in [id.session, id.producer, id.sequence] {
        frame.append_colon().append_number(number);
    }
}

/// Gives what the id displays as, without the formatting machinery for the usual kind.
fn spell_out(id: &MessageId<'_>, text: &mut String) {
    text.clear();
    text.shrink_to(KEPT_SCRATCH_BYTES);
    if id.foreign.is_some() {
        write!(text, "{id}").expect("a String takes any text");
        return;
    }
    text.push_str(id.connection);
    for number in [id.session, id.producer, id.sequence] {
        text.push(':');
        text.push_str(itoa::Buffer::new().format(number));
    }
}

fn write_fields(delivery: &Delivery<'_>, destinations: &Destinations, frame: &mut FrameWriter<'_>) {
    let message = &delivery.message;
    frame
        .number("timestamp", message.timestamp.0)
        .number("expires", message.expires.map_or(0, |time| time.0))
        .number("priority", message.priority)
        .flag("persistent", message.persistent)
        .flag("redelivered", delivery.earlier.count > 0)
        .optional("correlation-id", message.correlation_id)
        .optional("type", message.type_name)
        .optional("JMSXUserID", message.user_id);
    if let Some(group) = message.group_id {
        frame
            .header("JMSXGroupID", group)
            .number("JMSXGroupSeq", message.group_sequence)
            .flag("JMSXGroupFirstForConsumer", delivery.first_of_group);
    }
    if let Some(address) = message.reply_to {
        destinations.write("reply-to", address, frame);
    }
    if let Some(address) = message.original_destination {
        destinations.write("original-destination", address, frame);
    }
}

/// Leaves out each property that would pass for one of the frame's own headers. Returns whether
/// there is one called `content-length`, which asks for that header even on text.
fn write_properties(
    delivery: &Delivery<'_>,
    subscription: &Subscription,
    payload: &Payload<'_>,
    frame: &mut FrameWriter<'_>,
) -> bool {
    let message = &delivery.message;
    let mut has_length = false;
    for (name, value) in message.properties.iter() {
        let is_taken = match name {
            "destination" | "message-id" | "subscription" | "ack" | "timestamp" | "expires"
            | "priority" | "persistent" | "redelivered" | "JMSXUserID" => true,
            "content-length" => {
                has_length = true;
                true
            }
            "correlation-id" => message.correlation_id.is_some(),
            "type" => message.type_name.is_some(),
            "reply-to" => message.reply_to.is_some(),
            "original-destination" => message.original_destination.is_some(),
            "JMSXGroupID" | "JMSXGroupSeq" | "JMSXGroupFirstForConsumer" => {
                message.group_id.is_some()
            }
            "browser" => subscription.is_browser,
            "content-type" | "transformation" => matches!(payload.content, Content::Json(_)),
            _ => false,
        };
        match value {
            _ if is_taken => continue,
            Value::Null => continue,
            Value::Text(text) => frame.start_custom(name).append(text),
            Value::Bool(true) => frame.start_custom(name).append("true"),
            Value::Bool(false) => frame.start_custom(name).append("false"),
            Value::Int(number) => frame.start_custom(name).append_number(number),
            Value::Long(number) => frame.start_custom(name).append_number(number),
            other => frame.start_custom(name).append(&other.to_string()),
        };
    }
    has_length
}

/// A body as a STOMP client gets it.
struct Payload<'a> {
    content: Content<'a>,
    /// Why the content is the stored bytes instead of what they stand for.
    fault: Option<Unreadable>,
}

impl<'a> Payload<'a> {
    fn of(message: &Message<'a>, subscription: &Subscription, inflate_limit: usize) -> Self {
        let body = message.body;
        let is_typed = matches!(body.kind, BodyKind::Map | BodyKind::Stream);
        let inflate_limit = if is_typed {
            inflate_limit.min(MAX_INFLATED_VALUES)
        } else {
            inflate_limit
        };
        let asks_for_types = || {
            let property = message.properties.get("transformation");
            subscription.transforms_maps || property == Some(Value::Text(MAP_AS_JSON))
        };
        let content = if body.kind == BodyKind::Map && asks_for_types() {
            body.inflated(inflate_limit).map(|entries| {
                let entries = Properties(entries.as_deref().unwrap_or_default());
                Content::Json(write_typed_entries(entries))
            })
        } else {
            body.content(inflate_limit)
        };
        let stored = || Content::Bytes(body.bytes.unwrap_or_default().into());
        Self {
            fault: content.as_ref().err().copied(),
            content: content.unwrap_or_else(|_| stored()),
        }
    }

    /// Clients take a body with `content-length` for bytes, and one without for text.
    fn write(&self, message: &Message<'_>, mut has_length: bool, frame: &mut FrameWriter<'_>) {
        let bytes = self.content.as_bytes();
        match self.content {
            Content::Bytes(_) => has_length = true,
            Content::Text(_) if memchr(0, bytes).is_some() => {
                has_length = true;
                let is_marked = message.properties.get("amq-msg-type").is_some();
                frame.optional("amq-msg-type", (!is_marked).then_some("text"));
            }
            Content::Json(_) => {
                let is_map = message.body.kind == BodyKind::Map;
                frame
                    .header("content-type", "application/json")
                    .optional("transformation", is_map.then_some(MAP_AS_JSON));
            }
            Content::Text(_) | Content::Absent => {}
        }
        if let Some(fault) = self.fault {
            frame.header("transformation-error", &fault.to_string());
        }
        if has_length {
            frame.number("content-length", bytes.len());
        }
        frame.finish(bytes);
    }
}
