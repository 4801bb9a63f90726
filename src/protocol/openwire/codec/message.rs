//! A message on the wire, to and from the protocol-neutral message.

use super::fields::{Decoder, Encoder, Field, Structure, Text, layouts};
use super::ids::*;
use super::{Command, Header, Undecodable, Version};
use crate::message::encoding::Malformed;
use crate::message::java::values::{self, Spelling};
use crate::message::java::{Input, put_long_block, text};
use crate::message::{
    self, Address, Body, BodyKind, MAX_PRIORITY, Message, Properties, Timestamp, Value, Values,
};

const FIRST_CODE: u8 = 23;
/// In the order of their type bytes.
const KINDS: [BodyKind; 7] = [
    BodyKind::Empty,
    BodyKind::Bytes,
    BodyKind::Map,
    BodyKind::Object,
    BodyKind::Stream,
    BodyKind::Text,
    BodyKind::Blob,
];

/// The entries of a stored blob body.
const BLOB_URL: &str = "url";
const BLOB_MIME_TYPE: &str = "mime_type";
const BLOB_DELETED_BY_BROKER: &str = "deleted_by_broker";

layouts! {
    /// The fields ahead of the content that say how to answer a send.
    struct SendHead<'a> {
        header: Header,
        producer: Option<ProducerId<'a>>,
        destination: Option<Destination<'a>>,
        transaction: Option<TransactionId<'a>>,
    }

    struct MessageFields<'a> {
        original_destination: Option<Destination<'a>>,
        id: MessageId<'a>,
        original_transaction: Option<TransactionId<'a>>,
        group_id: Option<Text<'a>>,
        group_sequence: i32,
        correlation_id: Option<Text<'a>>,
        persistent: bool,
        expiration: i64,
        priority: i8,
        reply_to: Option<Destination<'a>>,
        timestamp: i64,
        type_name: Option<Text<'a>>,
        content: Option<Block<'a>>,
        properties: Option<Block<'a>>,
        /// What an advisory announces.
        advised: Option<Box<Command<'a>>>,
        target_consumer: Option<ConsumerId<'a>>,
        compressed: bool,
        redeliveries: i32,
        broker_path: BrokerPath<'a>,
        arrival: i64,
        user_id: Option<Text<'a>>,
        received_by_bridge: bool,
        droppable: bool,
        cluster: BrokerPath<'a>,
        broker_in_time: i64,
        broker_out_time: i64,
        first_of_group: bool [since 10],
    }

    struct BlobFields<'a> {
        url: Option<Text<'a>>,
        mime_type: Option<Text<'a>>,
        deleted_by_broker: bool,
    }
}

impl<'a> SendHead<'a> {
    /// From the start of a frame, without its size; `None` if it is not a message.
    pub fn peek(frame: &'a [u8], version: Version) -> Option<Self> {
        let fields = Self::is_send(frame).then(|| &frame[1..])?;
        Self::read(&mut Decoder::new(fields, version)).ok()
    }

    pub fn is_send(frame: &[u8]) -> bool {
        frame.first().copied().is_some_and(WireMessage::has_code)
    }
}

impl<'a> Field<'a> for Box<Command<'a>> {
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        Command::read(decoder).map(Self::new)
    }

    fn write(&self, encoder: &mut Encoder<'_>) {
        Command::write(self, encoder);
    }
}

/// A message's content or properties. Decoding gives `Encoded`; the others are stored forms, which
/// are converted straight into the output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Block<'a> {
    Encoded(&'a [u8]),
    Text(&'a [u8], Spelling),
    Map(Properties<'a>, Spelling),
    Stream(Values<'a>),
}

impl<'a> Block<'a> {
    fn encoded(self) -> Option<&'a [u8]> {
        match self {
            Self::Encoded(bytes) => Some(bytes),
            _ => None,
        }
    }

    fn of_body(body: Body<'a>, spelling: Spelling) -> Option<Self> {
        let bytes = body.bytes?;
        Some(match body.kind {
            BodyKind::Blob => return None,
            _ if body.compressed => Self::Encoded(bytes),
            BodyKind::Text => Self::Text(bytes, spelling),
            BodyKind::Map => Self::Map(Properties(bytes), spelling),
            BodyKind::Stream => Self::Stream(Values(bytes)),
            BodyKind::Empty | BodyKind::Bytes | BodyKind::Object => Self::Encoded(bytes),
        })
    }
}

impl<'a> Field<'a> for Block<'a> {
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        Field::read(decoder).map(Self::Encoded)
    }

    fn write(&self, encoder: &mut Encoder<'_>) {
        encoder.mark_present();
        put_long_block(encoder.out, |out| match *self {
            Self::Encoded(bytes) => out.extend_from_slice(bytes),
            Self::Text(bytes, Spelling::Raw) => {
                put_long_block(out, |out| out.extend_from_slice(bytes))
            }
            Self::Text(bytes, _) => put_long_block(out, |out| text::put(out, bytes)),
            Self::Map(map, spelling) => values::put_map(out, map, spelling),
            Self::Stream(stream) => values::put_stream(out, stream),
        });
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WireMessage<'a> {
    pub kind: BodyKind,
    pub head: SendHead<'a>,
    pub fields: MessageFields<'a>,
    /// Present for [`BodyKind::Blob`] only.
    pub blob: Option<BlobFields<'a>>,
}

impl<'a> Structure<'a> for WireMessage<'a> {
    const NAME: &'static str = "Message";

    fn has_code(code: u8) -> bool {
        usize::from(code.wrapping_sub(FIRST_CODE)) < KINDS.len()
    }

    fn code(&self) -> u8 {
        FIRST_CODE + KINDS.iter().take_while(|kind| **kind != self.kind).count() as u8
    }

    fn read_fields(code: u8, decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        let kind = KINDS[usize::from(code - FIRST_CODE)];
        Ok(Self {
            kind,
            head: Field::read(decoder)?,
            fields: Field::read(decoder)?,
            blob: match kind {
                BodyKind::Blob => Some(Field::read(decoder)?),
                _ => None,
            },
        })
    }

    fn write_fields(&self, encoder: &mut Encoder<'_>) {
        self.head.write(encoder);
        self.fields.write(encoder);
        if let Some(blob) = &self.blob {
            blob.write(encoder);
        }
    }
}

/// Holds the parts of a message that have to be converted, and is used again for the next.
#[derive(Debug, Default)]
pub struct Scratch {
    /// How the sender spells its text.
    spelling: Spelling,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Scratch {
    const KEPT_BYTES: usize = 64 * 1024;

    pub fn new(spelling: Spelling) -> Self {
        Self {
            spelling,
            ..Self::default()
        }
    }

    /// Gives back the memory that an unusually large message took.
    pub fn trim(&mut self) {
        for buffer in [&mut self.properties, &mut self.body] {
            buffer.clear();
            buffer.shrink_to(Self::KEPT_BYTES);
        }
    }
}

impl<'a> WireMessage<'a> {
    pub fn from_neutral(message: &Message<'a>, to: Address<&'a str>, spelling: Spelling) -> Self {
        let (body, properties) = (message.body, message.properties);
        let millis = |time: Timestamp| i64::try_from(time.0).unwrap_or(i64::MAX);
        let producer = ProducerId {
            connection: message.id.connection.into(),
            value: message.id.producer,
            session: message.id.session,
        };
        Self {
            kind: body.kind,
            head: SendHead {
                producer: Some(producer.clone()),
                destination: Some(to.into()),
                ..SendHead::default()
            },
            fields: MessageFields {
                original_destination: message.original_destination.map(Into::into),
                id: MessageId {
                    text_view: message.id.foreign.map(Into::into),
                    producer: Some(producer),
                    producer_sequence: message.id.sequence,
                    broker_sequence: 0,
                },
                group_id: message.group_id.map(Into::into),
                group_sequence: message.group_sequence,
                correlation_id: message.correlation_id.map(Into::into),
                persistent: message.persistent,
                expiration: message.expires.map_or(0, millis),
                priority: message.priority.cast_signed(),
                reply_to: message.reply_to.map(Into::into),
                timestamp: millis(message.timestamp),
                type_name: message.type_name.map(Into::into),
                content: Block::of_body(body, spelling),
                properties: (!properties.0.is_empty()).then_some(Block::Map(properties, spelling)),
                compressed: body.compressed,
                user_id: message.user_id.map(Into::into),
                ..MessageFields::default()
            },
            blob: (body.kind == BodyKind::Blob).then(|| BlobFields::of_body(body)),
        }
    }

    /// For a message that was decoded. Its content is not copied unless it has to be converted.
    pub fn to_neutral<'s>(&'s self, scratch: &'s mut Scratch) -> Result<Message<'s>, Malformed> {
        let fields = &self.fields;
        let producer = fields.id.producer.as_ref().or(self.head.producer.as_ref());
        let producer = producer.ok_or(Malformed("message id: it names no producer"))?;
        let time = |millis: i64| (millis > 0).then_some(Timestamp(millis.unsigned_abs()));
        scratch.properties.clear();
        if let Some(properties @ [_, ..]) = fields.properties.and_then(Block::encoded) {
            values::read_map_spelt(properties, &mut scratch.properties, scratch.spelling)?;
        }
        Ok(Message {
            id: message::MessageId {
                connection: &producer.connection,
                session: producer.session,
                producer: producer.value,
                sequence: fields.id.producer_sequence,
                foreign: fields.id.text_view.as_deref(),
            },
            persistent: fields.persistent,
            priority: fields.priority.max(0).unsigned_abs().min(MAX_PRIORITY),
            timestamp: time(fields.timestamp).unwrap_or_default(),
            expires: time(fields.expiration),
            correlation_id: fields.correlation_id.as_deref(),
            type_name: fields.type_name.as_deref(),
            reply_to: fields.reply_to.as_ref().map(Destination::address),
            group_id: fields.group_id.as_deref(),
            group_sequence: fields.group_sequence,
            user_id: fields.user_id.as_deref(),
            original_destination: (fields.original_destination.as_ref()).map(Destination::address),
            properties: Properties(&scratch.properties),
            body: self.neutral_body(&mut scratch.body, scratch.spelling)?,
            ..Message::default()
        })
    }

    fn neutral_body<'s>(
        &'s self,
        scratch: &'s mut Vec<u8>,
        spelling: Spelling,
    ) -> Result<Body<'s>, Malformed> {
        scratch.clear();
        if let Some(blob) = &self.blob {
            blob.store(scratch);
            return Ok(Body::plain(BodyKind::Blob, scratch));
        }
        let (kind, content) = (self.kind, self.fields.content.and_then(Block::encoded));
        let compressed = self.fields.compressed && content.is_some();
        let bytes = match (kind, content) {
            (_, None) | (BodyKind::Text | BodyKind::Map, Some([])) => None,
            _ if compressed => content,
            (BodyKind::Text, Some(content)) => {
                let text = Input(content).long_block()?;
                text.map(|text| {
                    if spelling == Spelling::Raw {
                        text
                    } else {
                        text::to_stored(text, scratch)
                    }
                })
            }
            (BodyKind::Map, Some(content)) => {
                values::read_map_spelt(content, scratch, spelling)?;
                Some(&scratch[..])
            }
            (BodyKind::Stream, Some(content)) => {
                values::read_stream(content, scratch)?;
                Some(&scratch[..])
            }
            _ => content,
        };
        Ok(Body {
            kind,
            compressed,
            bytes,
        })
    }

    /// The bytes of content and properties in a message that was decoded.
    pub fn payload_len(&self) -> usize {
        let blocks = [self.fields.content, self.fields.properties];
        blocks
            .iter()
            .flatten()
            .filter_map(|block| block.encoded())
            .map(<[u8]>::len)
            .sum()
    }
}

impl<'a> BlobFields<'a> {
    fn of_body(body: Body<'a>) -> Self {
        let entries = Properties(body.bytes.unwrap_or_default());
        let text = |name| match entries.get(name) {
            Some(Value::Text(text)) => Some(text.into()),
            _ => None,
        };
        Self {
            url: text(BLOB_URL),
            mime_type: text(BLOB_MIME_TYPE),
            deleted_by_broker: entries.get(BLOB_DELETED_BY_BROKER) == Some(Value::Bool(true)),
        }
    }

    fn store(&self, out: &mut Vec<u8>) {
        for (name, text) in [(BLOB_URL, &self.url), (BLOB_MIME_TYPE, &self.mime_type)] {
            let value = text.as_deref().map_or(Value::Null, Value::Text);
            value.encode_named(name, out);
        }
        Value::Bool(self.deleted_by_broker).encode_named(BLOB_DELETED_BY_BROKER, out);
    }
}
