//! MQTT's messages to and from the neutral form. MQTT 5's properties also travel unchanged in the
//! message's extension, where their order and their repeats are kept.

use std::time::Duration;

use super::codec::{self, Properties, property::*, put_property, put_varint};
use super::names;
use super::reason::{PROTOCOL_ERROR, Reason};
use crate::broker::{MISSED_PROPERTY, RETAIN_PROPERTY};
use crate::message::body::Content;
use crate::message::{
    self, Address, AddressKind, Body, BodyKind, Message, MessageId, Timestamp, Value,
};

const QOS_PROPERTY: &str = "ActiveMQ.MQTT.QoS";
const CONTENT_TYPE_PROPERTY: &str = "content-type";
const OWN_PROPERTIES: [&str; 3] = [QOS_PROPERTY, RETAIN_PROPERTY, CONTENT_TYPE_PROPERTY];
const EXTENSION_MARK: u8 = b'M';
/// A compressed map or stream may inflate to this much, because turning it into JSON holds the
/// loop.
const MAX_INFLATED_VALUES: usize = 1 << 20;
/// What a reused buffer keeps allocated, once a message has needed more.
const KEPT_BYTES: usize = 256;

/// A PUBLISH from a client, or its will.
pub struct Publication<'a> {
    pub qos: u8,
    pub is_retained: bool,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

/// Holds the parts of a message that have to be built.
#[derive(Default)]
pub struct Scratch {
    properties: Vec<u8>,
    extension: Vec<u8>,
    reply_to: String,
}

impl Scratch {
    pub fn clear(&mut self) {
        for buffer in [&mut self.properties, &mut self.extension] {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES);
        }
        self.reply_to = String::new();
    }
}

impl<'a> Publication<'a> {
    /// `scratch` is clear.
    pub fn to_neutral(
        &self,
        id: MessageId<'a>,
        now: Timestamp,
        scratch: &'a mut Scratch,
    ) -> Result<Message<'a>, Reason> {
        let mut message = Message {
            id,
            persistent: self.qos > 0,
            timestamp: now,
            body: Body::plain(BodyKind::Bytes, self.payload),
            ..Message::default()
        };
        Value::Int(self.qos.into()).encode_named(QOS_PROPERTY, &mut scratch.properties);
        if self.is_retained {
            Value::Bool(true).encode_named(RETAIN_PROPERTY, &mut scratch.properties);
        }
        let mut user_names = std::collections::BTreeSet::new();
        for property in self.properties.iter() {
            let text = str::from_utf8(property.bytes).ok();
            match (property.id, text) {
                (MESSAGE_EXPIRY, _) => {
                    message.expires = Some(now.after(Duration::from_secs(property.number.into())))
                }
                (PAYLOAD_FORMAT, _)
                    if property.number == 1 && str::from_utf8(self.payload).is_ok() =>
                {
                    message.body.kind = BodyKind::Text
                }
                (CONTENT_TYPE, Some(text)) => {
                    Value::Text(text).encode_named(CONTENT_TYPE_PROPERTY, &mut scratch.properties)
                }
                (RESPONSE_TOPIC, Some(topic)) if names::is_valid_topic(topic) => {
                    names::push_broker_name(topic, &mut scratch.reply_to)
                }
                (CORRELATION_DATA, _) => message.correlation_id = text,
                (USER, Some(name))
                    if !OWN_PROPERTIES.contains(&name) && user_names.insert(name) =>
                {
                    Value::Text(property.value).encode_named(name, &mut scratch.properties)
                }
                (PAYLOAD_FORMAT | USER | TOPIC_ALIAS | WILL_DELAY, _) => {}
                (id, _) => {
                    return Err(Reason::new(
                        PROTOCOL_ERROR,
                        format!("a client's message cannot have this value of property {id:#04x}"),
                    ));
                }
            }
            if !matches!(property.id, MESSAGE_EXPIRY | TOPIC_ALIAS | WILL_DELAY) {
                scratch
                    .extension
                    .extend(scratch.extension.is_empty().then_some(EXTENSION_MARK));
                scratch.extension.extend_from_slice(property.raw);
            }
        }
        Ok(Message {
            reply_to: Some(Address::topic(scratch.reply_to.as_str()))
                .filter(|topic| !topic.name.is_empty()),
            extension: Some(scratch.extension.as_slice()).filter(|bytes| !bytes.is_empty()),
            properties: message::Properties(&scratch.properties),
            ..message
        })
    }
}

/// The QoS that the message was published with, and its retain flag. A persistent message of
/// another protocol gets whatever its subscriber has asked for.
pub fn flags_of(message: &Message<'_>) -> (u8, bool) {
    let mut flags = (if message.persistent { 2 } else { 0 }, false);
    for (name, value) in message.properties.iter() {
        match (name, value) {
            (QOS_PROPERTY, Value::Int(qos @ 0..=2)) => flags.0 = qos as u8,
            (RETAIN_PROPERTY, Value::Bool(true) | Value::Text("true")) => flags.1 = true,
            _ => {}
        }
    }
    flags
}

/// A PUBLISH to a client.
pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub message: &'a Message<'a>,
    /// These are the lower four bits of its first byte.
    pub flags: u8,
    pub packet_id: Option<u16>,
    pub subscription_id: u32,
}

/// What a connection has agreed on for the packets that it is sent.
#[derive(Clone, Copy)]
pub struct Terms {
    pub is_v5: bool,
    pub max_packet_bytes: usize,
    /// A compressed body may inflate to this much.
    pub max_message_bytes: usize,
}

impl Outgoing<'_> {
    /// Returns false, and writes nothing, if the packet is larger than the client takes.
    pub fn write(&self, terms: Terms, now: Timestamp, out: &mut Vec<u8>) -> bool {
        let body = self.message.body;
        let limit = if matches!(body.kind, BodyKind::Map | BodyKind::Stream) {
            terms.max_message_bytes.min(MAX_INFLATED_VALUES)
        } else {
            terms.max_message_bytes
        };
        let content = body
            .content(limit)
            .unwrap_or(Content::Bytes(body.bytes.unwrap_or_default().into()));
        let start = out.len();
        out.extend([0, 0]);
        names::push_topic(self.topic, out);
        let topic_length = (out.len() - start - 2) as u16;
        out[start..start + 2].copy_from_slice(&topic_length.to_be_bytes());
        out.extend(self.packet_id.into_iter().flat_map(u16::to_be_bytes));
        if terms.is_v5 {
            out.extend(codec::with_length(&self.properties(&content, now)));
        }
        let (length, head_length) = (
            out.len() - start + content.as_bytes().len(),
            out.len() - start,
        );
        out.push(codec::PUBLISH | self.flags);
        put_varint(out, length);
        out[start..].rotate_left(head_length);
        let fits = length <= codec::MAX_LENGTH
            && out.len() - start + content.as_bytes().len() <= terms.max_packet_bytes;
        if fits {
            out.extend_from_slice(content.as_bytes())
        } else {
            out.truncate(start)
        }
        fits
    }

    fn properties(&self, content: &Content<'_>, now: Timestamp) -> Vec<u8> {
        let (message, mut out) = (self.message, Vec::new());
        if let Some(expires) = message.expires {
            let seconds = expires
                .since(now)
                .as_millis()
                .div_ceil(1000)
                .try_into()
                .unwrap_or(u32::MAX);
            out.extend([MESSAGE_EXPIRY].into_iter().chain(seconds.to_be_bytes()));
        }
        if self.subscription_id > 0 {
            out.push(SUBSCRIPTION_ID);
            put_varint(&mut out, self.subscription_id as usize);
        }
        let as_sent = message
            .extension
            .and_then(|bytes| bytes.strip_prefix(&[EXTENSION_MARK]));
        match as_sent {
            Some(properties) => out.extend_from_slice(properties),
            None => put_translated(message, content, &mut out),
        }
        let is_news = |name: &str| {
            if as_sent.is_some() {
                name == MISSED_PROPERTY
            } else {
                !OWN_PROPERTIES.contains(&name)
            }
        };
        for (name, value) in message
            .properties
            .iter()
            .filter(|(name, value)| is_news(name) && *value != Value::Null)
        {
            put_property(&mut out, USER, &[name, &value.to_string()]);
        }
        out
    }
}

fn put_translated(message: &Message<'_>, content: &Content<'_>, out: &mut Vec<u8>) {
    if matches!(content, Content::Text(_) | Content::Json(_)) {
        out.extend([PAYLOAD_FORMAT, 1]);
    }
    match (content, message.properties.get(CONTENT_TYPE_PROPERTY)) {
        (Content::Json(_), _) => put_property(out, CONTENT_TYPE, &["application/json"]),
        (_, Some(Value::Text(content_type))) => put_property(out, CONTENT_TYPE, &[content_type]),
        _ => {}
    }
    if let Some(reply_to) = message.reply_to.filter(|to| to.kind == AddressKind::Topic) {
        let mut topic = Vec::new();
        names::push_topic(reply_to.name, &mut topic);
        put_property(out, RESPONSE_TOPIC, &[&String::from_utf8_lossy(&topic)]);
    }
    if let Some(correlation_id) = message.correlation_id {
        put_property(out, CORRELATION_DATA, &[correlation_id]);
    }
}
