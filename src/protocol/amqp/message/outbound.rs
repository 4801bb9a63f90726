//! A delivery as a transfer's payload.

use std::collections::HashMap;

use super::{
    BODY_KINDS, BodyForm, DESTINATION_KIND, Extension, JAVA_OBJECT, MESSAGE_TYPE, REPLY_KIND, ids,
    values,
};
use crate::broker::Delivery;
use crate::message::java::text;
use crate::message::{Address, Body, BodyKind, Message, Properties, Value, Values};
use crate::protocol::amqp::codec::*;

/// A compressed map or stream may inflate to this much, because translating it holds the loop.
const MAX_INFLATED_VALUES: usize = 1 << 20;

/// A compressed body may inflate to `limit` bytes. One that cannot be read goes out as it is
/// stored.
pub fn write_message(delivery: &Delivery<'_>, limit: usize, out: &mut Vec<u8>) {
    let message = &delivery.message;
    match message
        .extension
        .and_then(|bytes| Extension::decode(bytes).ok())
    {
        Some(extension) => write_as_sent(delivery, &extension, out),
        None => write_translated(delivery, limit, &mut Writer::new(out)),
    }
}

fn write_as_sent(delivery: &Delivery<'_>, extension: &Extension<'_>, out: &mut Vec<u8>) {
    let (message, writer) = (&delivery.message, &mut Writer::new(out));
    let [_, priority, time_to_live] = extension.header.fields().unwrap_or([Item::NULL; 3]);
    // A dead letter no longer expires.
    let unless_lasting = |item| {
        if message.expires.is_some() {
            item
        } else {
            Item::NULL
        }
    };
    writer.described(HEADER).list(|fields| {
        fields
            .bool(message.persistent)
            .copy(priority)
            .copy(unless_lasting(time_to_live))
            .null()
            .uint(delivery.earlier.count);
    });
    if !extension.annotations.is_null() {
        writer.copy(extension.annotations);
    }
    if !extension.properties.is_null() {
        writer.described(PROPERTIES).list(|fields| {
            for (index, item) in extension
                .properties
                .items()
                .into_iter()
                .flatten()
                .map_while(Result::ok)
                .enumerate()
            {
                match (index, message.user_id) {
                    // The broker vouches for the user, so a sender cannot pass for another.
                    (1, Some(user)) if !item.data.is_empty() => fields.binary(user.as_bytes()),
                    (8, _) if item.signed() > Some(0) => fields.copy(unless_lasting(item)),
                    _ => fields.copy(item),
                };
            }
        });
    }
    write_application_properties(message.properties, extension.exotic_properties, writer);
    let bytes = message.body.bytes.unwrap_or_default();
    match extension.form {
        BodyForm::Data => drop(writer.described(DATA).binary(bytes)),
        BodyForm::String => drop(writer.described(VALUE).variable(0xa1, bytes)),
        BodyForm::Binary => drop(writer.described(VALUE).binary(bytes)),
        BodyForm::Sections => out.extend_from_slice(bytes),
        BodyForm::Translated => out.extend_from_slice(extension.body),
    }
    if !extension.footer.is_null() {
        out.extend_from_slice(extension.footer.raw);
    }
}

fn write_translated(delivery: &Delivery<'_>, limit: usize, writer: &mut Writer<'_>) {
    let (message, body) = (&delivery.message, delivery.message.body);
    let is_typed = matches!(body.kind, BodyKind::Map | BodyKind::Stream);
    let inflated = body.inflated(if is_typed {
        limit.min(MAX_INFLATED_VALUES)
    } else {
        limit
    });
    let body = match &inflated {
        Ok(bytes) => Body {
            kind: if body.kind == BodyKind::Blob {
                BodyKind::Map
            } else {
                body.kind
            },
            compressed: false,
            bytes: bytes.as_deref(),
        },
        Err(_) => Body {
            kind: BodyKind::Bytes,
            ..body
        },
    };
    writer.described(HEADER).list(|fields| {
        fields
            .bool(message.persistent)
            .ubyte(message.priority)
            .null()
            .null()
            .uint(delivery.earlier.count);
    });
    writer.described(MESSAGE_ANNOTATIONS).map(|map| {
        map.symbol(MESSAGE_TYPE).byte(
            BODY_KINDS
                .iter()
                .position(|kind| *kind == body.kind)
                .unwrap_or(0) as i8,
        );
        map.symbol(DESTINATION_KIND)
            .byte(delivery.destination.kind as i8);
        if let Some(reply_to) = message.reply_to {
            map.symbol(REPLY_KIND).byte(reply_to.kind as i8);
        }
    });
    write_properties(message, delivery.destination, body.kind, writer);
    write_application_properties(message.properties, &[], writer);
    let bytes = body.bytes.unwrap_or_default();
    match body.kind {
        BodyKind::Empty => {}
        BodyKind::Text => drop(
            writer
                .described(VALUE)
                .optional(body.bytes, |writer, bytes| {
                    writer.string(&text::to_str(bytes))
                }),
        ),
        BodyKind::Bytes | BodyKind::Object => drop(writer.described(DATA).binary(bytes)),
        BodyKind::Map | BodyKind::Blob => {
            values::write(writer.described(VALUE), Value::Map(Properties(bytes)))
        }
        BodyKind::Stream => values::write(writer.described(SEQUENCE), Value::List(Values(bytes))),
    }
}

fn write_properties(
    message: &Message<'_>,
    to: Address<&str>,
    kind: BodyKind,
    writer: &mut Writer<'_>,
) {
    let content_type = match (kind, message.properties.get("content-type")) {
        (BodyKind::Object, _) => Some(JAVA_OBJECT),
        (BodyKind::Bytes, Some(Value::Text(given))) if given.is_ascii() => Some(given),
        (BodyKind::Bytes, _) => Some("application/octet-stream"),
        _ => None,
    };
    writer.described(PROPERTIES).list(|fields| {
        ids::from_jms(fields, &message.id.to_string())
            .optional(message.user_id.map(str::as_bytes), Writer::binary)
            .string(&to.to_string())
            .optional(message.type_name, Writer::string)
            .optional(
                message.reply_to.map(|to| to.to_string()).as_deref(),
                Writer::string,
            )
            .optional(message.correlation_id, ids::from_jms)
            .optional(content_type, Writer::symbol)
            .null()
            .optional(message.expires.map(|time| time.0), Writer::timestamp)
            .optional(
                Some(message.timestamp.0).filter(|time| *time > 0),
                Writer::timestamp,
            )
            .optional(message.group_id, Writer::string)
            .optional(
                message
                    .group_id
                    .map(|_| message.group_sequence.cast_unsigned()),
                Writer::uint,
            );
    });
}

/// The neutral properties say which there are, since the broker adds and removes some.
fn write_application_properties(
    properties: Properties<'_>,
    mut exotic: &[u8],
    writer: &mut Writer<'_>,
) {
    if properties.0.is_empty() {
        return;
    }
    let mut next = || Item::take(&mut exotic).ok();
    let exotic: HashMap<_, _> = std::iter::from_fn(|| Some((next()?.data, next()?))).collect();
    writer.described(APPLICATION_PROPERTIES).map(|map| {
        for (name, value) in properties.iter() {
            map.string(name);
            match (exotic.get(name.as_bytes()), value) {
                (Some(item), _) => drop(map.copy(*item)),
                // AMQP allows only simple values here.
                (None, Value::Map(_) | Value::List(_)) => drop(map.string(&value.to_string())),
                (None, _) => values::write(map, value),
            }
        }
    });
}
