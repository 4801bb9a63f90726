//! A transfer's payload as a neutral message, borrowed from the input wherever it can be.

use std::time::Duration;

use super::ids::{self, IdField};
use super::{
    BODY_KINDS, BodyForm, DESTINATION_KIND, Extension, JAVA_OBJECT, MESSAGE_TYPE, REPLY_KIND,
    address_of, values,
};
use crate::broker::DELAY_PROPERTY;
use crate::message::encoding::Malformed;
use crate::message::{
    Address, AddressKind, Body, BodyKind, DEFAULT_PRIORITY, Message, MessageId, Properties,
    Timestamp, Value,
};
use crate::protocol::amqp::codec::*;

/// What a reused buffer keeps allocated, once a message has needed more.
const KEPT_BYTES: usize = 4096;

/// Holds the parts of a message that have to be built.
#[derive(Default)]
pub struct Scratch {
    id: String,
    correlation_id: String,
    properties: Vec<u8>,
    exotic_properties: Vec<u8>,
    body: Vec<u8>,
    extension: Vec<u8>,
}

impl Scratch {
    pub fn clear(&mut self) {
        for buffer in [
            &mut self.properties,
            &mut self.exotic_properties,
            &mut self.body,
            &mut self.extension,
        ] {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES);
        }
    }
}

/// A message whose every value has been checked. A section that it lacks is null.
pub struct Sections<'a> {
    header: Item<'a>,
    annotations: Item<'a>,
    properties: Item<'a>,
    application_properties: Item<'a>,
    footer: Item<'a>,
    pub first_of_body: Item<'a>,
    /// These are all the body's sections, as they are encoded.
    body: &'a [u8],
}

impl<'a> Sections<'a> {
    pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
        let none = Item::NULL;
        let mut sections = Self {
            header: none,
            annotations: none,
            properties: none,
            application_properties: none,
            footer: none,
            first_of_body: none,
            body: &[],
        };
        let (mut rest, mut previous) = (payload, 0);
        while !rest.is_empty() {
            let section = Item::take(&mut rest)?;
            section.check(MAX_NESTING)?;
            let (kind, is_list, is_map) = (
                section.descriptor.unwrap_or(0),
                section.is_list_or_array() && section.code < 0xe0,
                section.is_map() || section.code == 0x40,
            );
            let is_repeated = kind == previous && matches!(kind, DATA | SEQUENCE);
            match kind {
                _ if kind <= previous && !is_repeated => {
                    return Err(Malformed("message: its sections are out of order"));
                }
                HEADER if is_list => sections.header = section,
                DELIVERY_ANNOTATIONS if is_map => {}
                MESSAGE_ANNOTATIONS if is_map => sections.annotations = section,
                PROPERTIES if is_list => sections.properties = section,
                APPLICATION_PROPERTIES if is_map => sections.application_properties = section,
                FOOTER if is_map => sections.footer = section,
                DATA | SEQUENCE | VALUE if is_repeated || sections.body.is_empty() => {
                    sections.first_of_body = if is_repeated {
                        sections.first_of_body
                    } else {
                        section
                    };
                    let end = payload.len() - rest.len();
                    sections.body = &payload[end - section.raw.len() - sections.body.len()..end];
                }
                _ => return Err(Malformed("message section")),
            }
            previous = kind;
        }
        Ok(sections)
    }

    /// Where the message itself says that it goes.
    pub fn destination(&self) -> Option<Address<&'a str>> {
        let [_, _, to] = self.properties.fields().ok()?;
        Some(address_of(
            to.text()?,
            self.kind_in(DESTINATION_KIND).unwrap_or(AddressKind::Queue),
        ))
    }

    /// `id` is the broker's own name for the message, which the sender's id is shown in place of.
    pub fn to_neutral(
        &self,
        id: MessageId<'a>,
        to: Address<&str>,
        now: Timestamp,
        scratch: &'a mut Scratch,
    ) -> Result<Message<'a>, Malformed> {
        let [durable, priority, time_to_live] = self.header.fields()?;
        let [
            own_id,
            user_id,
            _,
            subject,
            reply_to,
            correlation_id,
            content_type,
            _,
            expires,
            created,
            group_id,
            group_sequence,
        ] = self.properties.fields()?;
        let delay = self.delay(now);
        self.read_properties(
            delay,
            &mut scratch.properties,
            &mut scratch.exotic_properties,
        )?;
        let (form, body) =
            self.read_body(content_type.text().unwrap_or_default(), &mut scratch.body);
        let Self {
            header,
            annotations,
            properties,
            footer,
            ..
        } = *self;
        let kept = if form == BodyForm::Translated {
            self.body
        } else {
            &[]
        };
        Extension {
            form,
            header,
            annotations,
            properties,
            footer,
            exotic_properties: &scratch.exotic_properties,
            body: kept,
        }
        .encode(&mut scratch.extension);

        let time = |item: Item<'_>| {
            item.signed()
                .filter(|millis| *millis > 0)
                .map(|millis| Timestamp(millis.unsigned_abs()))
        };
        // The broker starts a delayed message's time to live when the delay ends, and this time is
        // absolute.
        let absolute =
            time(expires).map(|expires| Timestamp(expires.0.saturating_sub(delay.unsigned_abs())));
        let relative = time_to_live
            .unsigned()
            .filter(|millis| *millis > 0)
            .map(|millis| now.after(Duration::from_millis(millis)));
        let reply_kind = self.kind_in(REPLY_KIND).unwrap_or(
            if to.kind.is_topic() && self.kind_in(DESTINATION_KIND).is_some() {
                AddressKind::Topic
            } else {
                AddressKind::Queue
            },
        );
        Ok(Message {
            id: MessageId {
                foreign: ids::to_jms(own_id, IdField::Message, &mut scratch.id),
                ..id
            },
            persistent: durable.is_true(),
            priority: priority
                .unsigned()
                .map_or(DEFAULT_PRIORITY, |priority| priority.min(255) as u8),
            timestamp: time(created).unwrap_or(now),
            expires: absolute.or(relative),
            correlation_id: ids::to_jms(
                correlation_id,
                IdField::Correlation,
                &mut scratch.correlation_id,
            ),
            type_name: subject.text(),
            reply_to: reply_to.text().map(|name| address_of(name, reply_kind)),
            group_id: group_id.text(),
            group_sequence: group_sequence.uint().unwrap_or(0).cast_signed(),
            user_id: user_id
                .binary()
                .and_then(|name| str::from_utf8(name).ok())
                .filter(|name| !name.is_empty()),
            extension: Some(&scratch.extension),
            properties: Properties(&scratch.properties),
            body,
            ..Message::default()
        })
    }

    #[inline]
    fn annotation(&self, name: &str) -> Option<i64> {
        self.annotations
            .entries()
            .find(|(key, _)| key.data == name.as_bytes())?
            .1
            .signed()
    }

    fn kind_in(&self, annotation: &str) -> Option<AddressKind> {
        AddressKind::ALL
            .get(usize::try_from(self.annotation(annotation)?).ok()?)
            .copied()
    }

    /// In milliseconds, and 0 for none.
    fn delay(&self, now: Timestamp) -> i64 {
        let until = self
            .annotation("x-opt-delivery-time")
            .map(|time| time.saturating_sub(now.0.cast_signed()));
        until
            .or_else(|| self.annotation("x-opt-delivery-delay"))
            .unwrap_or(0)
            .max(0)
    }

    fn read_properties(
        &self,
        delay: i64,
        neutral: &mut Vec<u8>,
        exotic: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        for (key, item) in self.application_properties.entries() {
            let name = key
                .text()
                .ok_or(Malformed("application property: its name is no string"))?;
            values::read(item, |value| value.encode_named(name, neutral));
            if !values::is_exact(item) {
                Writer::new(exotic).copy(key).copy(item);
            }
        }
        if delay > 0 {
            Value::Long(delay).encode_named(DELAY_PROPERTY, neutral);
        }
        Ok(())
    }

    fn read_body(&self, content_type: &str, translation: &'a mut Vec<u8>) -> (BodyForm, Body<'a>) {
        let declared = self
            .annotation(MESSAGE_TYPE)
            .and_then(|code| BODY_KINDS.get(usize::try_from(code).ok()?).copied());
        let (first, is_single) = (
            self.first_of_body,
            self.first_of_body.raw.len() == self.body.len(),
        );
        let kind_of_bytes = |bytes| match declared {
            _ if content_type == JAVA_OBJECT => BodyKind::Object,
            Some(BodyKind::Text) | None
                if is_textual(content_type) && str::from_utf8(bytes).is_ok() =>
            {
                BodyKind::Text
            }
            _ => BodyKind::Bytes,
        };
        // A value with a descriptor of its own has more before its data than a section's alone.
        let is_plain_value =
            first.is(VALUE) && first.raw.starts_with(&[0, 0x53, VALUE as u8, first.code]);
        let mut rest = self.body;
        let all = std::iter::from_fn(|| Item::take(&mut rest).ok());
        let kind = match first.descriptor {
            Some(DATA) if is_single && first.binary().is_some() => {
                return (
                    BodyForm::Data,
                    Body::plain(kind_of_bytes(first.data), first.data),
                );
            }
            _ if is_plain_value && first.is_string() => {
                return (BodyForm::String, Body::plain(BodyKind::Text, first.data));
            }
            _ if is_plain_value && first.binary().is_some() => {
                return (
                    BodyForm::Binary,
                    Body::plain(kind_of_bytes(first.data), first.data),
                );
            }
            _ if first.code == 0x40 => {
                return (
                    BodyForm::Translated,
                    Body {
                        kind: declared.unwrap_or_default(),
                        ..Body::default()
                    },
                );
            }
            Some(DATA) => {
                all.for_each(|section| translation.extend_from_slice(section.data));
                BodyKind::Bytes
            }
            _ if first.is_map() => {
                values::append_entries(first, translation);
                BodyKind::Map
            }
            _ if first.is_list_or_array() => {
                all.for_each(|section| values::append_items(section, translation));
                BodyKind::Stream
            }
            _ => return (BodyForm::Sections, Body::plain(BodyKind::Bytes, self.body)),
        };
        (BodyForm::Translated, Body::plain(kind, translation))
    }
}

fn is_textual(content_type: &str) -> bool {
    let name = content_type.split(';').next().unwrap_or_default().trim();
    name.starts_with("text/")
        || ["json", "xml", "javascript"]
            .iter()
            .any(|ending| name.ends_with(ending))
}
