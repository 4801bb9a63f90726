//! SEND: a frame as a neutral message, borrowed from the input wherever it can be.

use super::frame::Frame;
use super::headers::{invalid, number};
use super::transformation::{self, MapShape};
use super::{KEPT_SCRATCH_BYTES, SessionState};
use crate::broker::{Completion, Refusal};
use crate::message::path::has_known_prefix;
use crate::message::{
    Body, BodyKind, DEFAULT_PRIORITY, MAX_PRIORITY, Message, MessageId, Properties, Timestamp,
    Value,
};
use crate::protocol::Context;

/// Numbers a connection's messages, and holds the buffers that they are built in.
#[derive(Default)]
pub struct Producer {
    name: String,
    sent: i64,
    /// The positions of the frame's headers that become properties.
    custom_headers: Vec<usize>,
    properties: Vec<u8>,
    destination: String,
    reply_to: String,
}

impl Producer {
    pub fn new(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn release_memory(&mut self) {
        self.properties.clear();
        self.properties.shrink_to(KEPT_SCRATCH_BYTES);
        for name in [&mut self.destination, &mut self.reply_to] {
            name.clear();
            name.shrink_to(KEPT_SCRATCH_BYTES);
        }
    }
}

/// The headers that mean something to the broker.
#[derive(Default)]
struct SendHeaders<'a> {
    destination: Option<&'a str>,
    transaction: Option<&'a str>,
    persistent: Option<&'a str>,
    delivery_mode: Option<&'a str>,
    priority: Option<&'a str>,
    expires: Option<&'a str>,
    timestamp: Option<&'a str>,
    correlation_id: Option<&'a str>,
    type_name: Option<&'a str>,
    reply_to: Option<&'a str>,
    group_id: Option<&'a str>,
    group_sequence: Option<&'a str>,
    content_length: Option<&'a str>,
    body_type: Option<&'a str>,
    transformation: Option<&'a str>,
}

impl SessionState {
    pub(super) fn send(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let producer = &mut self.producer;
        let headers = SendHeaders::sort_out(frame, &mut producer.custom_headers);
        let transaction = self.transactions.find(headers.transaction)?;
        let destination = headers.destination;
        let destination = destination.ok_or_else(|| frame.lacks("destination"))?;
        let map = transformation::read_map(headers.transformation, frame.body)?;
        let map_shape = map.as_ref().map(|(_, shape)| *shape);
        headers.encode_properties(
            frame,
            &producer.custom_headers,
            map_shape,
            &mut producer.properties,
        );
        producer.sent += 1;
        let mut message = Message {
            // The session and producer numbers are the ones that ActiveMQ gives STOMP messages.
            id: MessageId {
                connection: &producer.name,
                session: -1,
                producer: 1,
                sequence: producer.sent,
                foreign: None,
            },
            properties: Properties(&producer.properties),
            body: match &map {
                Some((entries, _)) => Body::plain(BodyKind::Map, entries),
                None => Body::plain(headers.body_kind(frame.body)?, frame.body),
            },
            ..headers.message(context.client.now().wall)?
        };
        let destinations = &mut self.destinations;
        let to = destinations.resolve(destination, &mut producer.destination, context)?;
        if let Some(text) = headers.reply_to.filter(|text| has_known_prefix(text)) {
            message.reply_to = Some(destinations.resolve(text, &mut producer.reply_to, context)?);
        }
        let transaction = transaction.map(|transaction| &transaction.id);
        if let Completion::Deferred(ticket) = context.client.publish(to, &message, transaction)? {
            self.defer(ticket, frame, None);
        }
        Ok(())
    }
}

impl<'a> SendHeaders<'a> {
    /// Lists all other headers in `custom`, in order. Of repeated headers the first counts.
    fn sort_out(frame: &Frame<'a>, custom: &mut Vec<usize>) -> Self {
        let mut headers = Self::default();
        custom.clear();
        for (index, (name, value)) in frame.headers().enumerate() {
            let field = match name {
                "destination" => &mut headers.destination,
                "transaction" => &mut headers.transaction,
                "persistent" => &mut headers.persistent,
                "JMSDeliveryMode" => &mut headers.delivery_mode,
                "priority" | "JMSPriority" => &mut headers.priority,
                "expires" | "JMSExpiration" => &mut headers.expires,
                "timestamp" | "JMSTimestamp" => &mut headers.timestamp,
                "correlation-id" | "JMSCorrelationID" => &mut headers.correlation_id,
                "type" | "JMSType" => &mut headers.type_name,
                "reply-to" => &mut headers.reply_to,
                "JMSXGroupID" => &mut headers.group_id,
                "JMSXGroupSeq" => &mut headers.group_sequence,
                "content-length" => &mut headers.content_length,
                "amq-msg-type" => &mut headers.body_type,
                "transformation" => &mut headers.transformation,
                "receipt" | "message-id" | "redelivered" | "subscription" | "JMSXUserID" => {
                    continue;
                }
                _ => {
                    custom.push(index);
                    continue;
                }
            };
            field.get_or_insert(value);
        }
        if custom.len() < 2 {
            return headers;
        }
        let name_at = |index: usize| frame.header_at(index).0;
        custom.sort_unstable_by_key(|&index| (name_at(index), index));
        custom.dedup_by_key(|index| name_at(*index));
        custom.sort_unstable();
        headers
    }

    fn encode_properties(
        &self,
        frame: &Frame<'_>,
        custom: &[usize],
        map_shape: Option<MapShape>,
        out: &mut Vec<u8>,
    ) {
        out.clear();
        for (name, value) in custom.iter().map(|&index| frame.header_at(index)) {
            Value::Text(value).encode_named(name, out);
        }

        if self
            .reply_to
            .or(self.body_type)
            .or(self.transformation)
            .is_none()
        {
            return;
        }
        // On a map, the `transformation` property asks for delivery in ActiveMQ's shape.
        let transformation = self.transformation;

        let transformation = transformation.filter(|_| map_shape != Some(MapShape::Plain));
        for (name, value) in [
            ("reply-to", self.reply_to.filter(|to| !has_known_prefix(to))),
            ("amq-msg-type", self.body_type),
            ("content-length", self.body_type.and(self.content_length)),
            ("transformation", transformation),
        ] {
            if let Some(value) = value {
                Value::Text(value).encode_named(name, out);
            }
        }
    }

    fn body_kind(&self, body: &[u8]) -> Result<BodyKind, Refusal> {
        let is_text = match self.body_type {
            None => self.content_length.is_none(),
            Some(name) if name.eq_ignore_ascii_case("text") => true,
            Some(name) if name.eq_ignore_ascii_case("bytes") => false,
            Some(name) => {
                return Err(invalid(format!(
                    "amq-msg-type is text or bytes, not {name:?}"
                )));
            }
        };
        // Text in another encoding reaches every consumer unchanged only as bytes.
        Ok(if is_text && str::from_utf8(body).is_ok() {
            BodyKind::Text
        } else {
            BodyKind::Bytes
        })
    }

    /// A message with the fields that come straight from a header.
    fn message(&self, now: Timestamp) -> Result<Message<'a>, Refusal> {
        let time = |name, value| {
            let millis = number::<i64>(name, value)?;
            Ok(millis.map(|millis| Timestamp(millis.try_into().unwrap_or(0))))
        };
        let priority = number("priority", self.priority)?.unwrap_or(i64::from(DEFAULT_PRIORITY));
        Ok(Message {
            persistent: self.persistent == Some("true")
                || self
                    .delivery_mode
                    .is_some_and(|mode| mode == "2" || mode.eq_ignore_ascii_case("persistent")),
            priority: priority.clamp(0, MAX_PRIORITY.into()) as u8,
            timestamp: time("timestamp", self.timestamp)?.unwrap_or(now),
            expires: time("expires", self.expires)?.filter(|time| time.0 > 0),
            correlation_id: self.correlation_id,
            type_name: self.type_name,
            group_id: self.group_id,
            group_sequence: number("JMSXGroupSeq", self.group_sequence)?.unwrap_or(0),
            ..Message::default()
        })
    }
}
