//! AMQP's typed message and correlation ids as the strings that JMS shows for them, and back.

use std::fmt::Write;

use crate::protocol::amqp::codec::{Item, Writer};

const NO_PREFIX: &str = "ID:AMQP_NO_PREFIX:";
const STRING: &str = "ID:AMQP_STRING:";
const UUID: &str = "ID:AMQP_UUID:";
const ULONG: &str = "ID:AMQP_ULONG:";
const BINARY: &str = "ID:AMQP_BINARY:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdField {
    Message,
    /// An application's own string stays as it is.
    Correlation,
}

/// `None` if there is no id. `scratch` holds a string that has to be made.
pub fn to_jms<'a>(id: Item<'a>, field: IdField, scratch: &'a mut String) -> Option<&'a str> {
    scratch.clear();
    let _infallible = match (id.text(), id.binary(), id.unsigned()) {
        (Some(text), ..)
            if [NO_PREFIX, STRING, UUID, ULONG, BINARY]
                .iter()
                .any(|prefix| text.starts_with(prefix)) =>
        {
            write!(scratch, "{STRING}{text}")
        }
        (Some(text), ..) if field == IdField::Correlation || text.starts_with("ID:") => {
            return Some(text);
        }
        (Some(text), ..) => write!(scratch, "{NO_PREFIX}{text}"),
        (_, Some(bytes), _) => write!(scratch, "{BINARY}{}", hex::encode_upper(bytes)),
        (.., Some(number)) => write!(scratch, "{ULONG}{number}"),
        _ if id.code == 0x98 => write!(scratch, "{UUID}{}", uuid_text(id.data)),
        _ => return None,
    };
    Some(scratch)
}

pub fn from_jms<'a, 'b>(writer: &'a mut Writer<'b>, id: &str) -> &'a mut Writer<'b> {
    let bytes = |prefix| hex::decode(id.strip_prefix(prefix)?.replace('-', "")).ok();
    if let Some(uuid) = bytes(UUID).filter(|uuid| uuid.len() == 16) {
        writer.fixed(0x98, &uuid)
    } else if let Some(bytes) = bytes(BINARY) {
        writer.binary(&bytes)
    } else if let Some(number) = id
        .strip_prefix(ULONG)
        .and_then(|digits| digits.parse().ok())
    {
        writer.ulong(number)
    } else {
        writer.string(
            id.strip_prefix(NO_PREFIX)
                .or(id.strip_prefix(STRING))
                .unwrap_or(id),
        )
    }
}

/// `bytes` are sixteen.
pub fn uuid_text(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16]
        .map(|group| hex::encode(&bytes[group]))
        .join("-")
}
