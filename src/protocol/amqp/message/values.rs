//! AMQP's values as the nearest that JMS has, and JMS's values in AMQP.

use super::ids::uuid_text;
use crate::message::body::MAX_NESTING;
use crate::message::{Properties, Value, Values};
use crate::protocol::amqp::codec::{Item, Writer};

/// Whether [`write`] gives the same type and value back.
pub fn is_exact(item: Item<'_>) -> bool {
    item.descriptor.is_none()
        && matches!(
            item.code,
            0x40..=0x42 | 0x51 | 0x54..=0x56 | 0x61 | 0x71 | 0x72 | 0x81 | 0x82
                | 0xa0 | 0xa1 | 0xb0 | 0xb1
        )
}

/// Hands the value to `take`. The item has been checked, which also bounds its depth. An unsigned
/// number becomes the next wider signed one.
pub fn read<T>(item: Item<'_>, take: impl FnOnce(Value<'_>) -> T) -> T {
    let number = item.signed().unwrap_or_default();
    let mut nested = Vec::new();
    let value = match item.code {
        0x40 => Value::Null,
        0x41 | 0x42 | 0x56 => Value::Bool(item.is_true()),
        0x51 => Value::Byte(number as i8),
        0x50 | 0x61 => Value::Short(number as i16),
        0x54 | 0x60 | 0x71 => Value::Int(number as i32),
        0x80 if item.signed().is_none() => Value::Text(&item.bits().to_string()),
        0x43 | 0x44 | 0x52 | 0x53 | 0x55 | 0x70 | 0x80 | 0x81 | 0x83 => Value::Long(number),
        0x72 => Value::Float(f32::from_bits(item.bits() as u32)),
        0x82 => Value::Double(f64::from_bits(item.bits())),
        0x73 => match u16::try_from(item.bits()) {
            Ok(unit) => Value::Char(unit),
            Err(_) => {
                let character =
                    char::from_u32(item.bits() as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
                return take(Value::Text(&character.to_string()));
            }
        },
        0x98 => Value::Text(&uuid_text(item.data)),
        _ if item.is_map() => {
            append_entries(item, &mut nested);
            Value::Map(Properties(&nested))
        }
        _ if item.is_list_or_array() => {
            append_items(item, &mut nested);
            Value::List(Values(&nested))
        }
        _ => item.text().map_or(Value::Bytes(item.data), Value::Text),
    };
    take(value)
}

/// Appends to encoded [`Properties`]. A key that is no text is written as one.
pub fn append_entries(map: Item<'_>, out: &mut Vec<u8>) {
    for (key, item) in map.entries() {
        let name = key.text().map_or_else(
            || read(key, |key| key.to_string()).into(),
            std::borrow::Cow::Borrowed,
        );
        read(item, |value| value.encode_named(&name, out));
    }
}

/// Appends to encoded [`Values`].
pub fn append_items(list: Item<'_>, out: &mut Vec<u8>) {
    for item in list.items().into_iter().flatten().map_while(Result::ok) {
        read(item, |value| value.encode(out));
    }
}

pub fn write(writer: &mut Writer<'_>, value: Value<'_>) {
    write_nested(writer, value, MAX_NESTING);
}

fn write_nested(writer: &mut Writer<'_>, value: Value<'_>, levels: usize) {
    match value {
        Value::Map(map) if levels > 0 => writer.map(|writer| {
            map.iter()
                .for_each(|(name, value)| write_nested(writer.string(name), value, levels - 1))
        }),
        Value::List(list) if levels > 0 => writer.list(|writer| {
            list.iter()
                .for_each(|value| write_nested(writer, value, levels - 1))
        }),
        Value::Null | Value::Map(_) | Value::List(_) => writer.null(),
        Value::Bool(value) => writer.bool(value),
        Value::Byte(number) => writer.byte(number),
        Value::Char(unit) => writer.fixed(0x73, &u32::from(unit).to_be_bytes()),
        Value::Short(number) => writer.fixed(0x61, &number.to_be_bytes()),
        Value::Int(number) => writer.fixed(0x71, &number.to_be_bytes()),
        Value::Long(number) => writer.fixed(0x81, &number.to_be_bytes()),
        Value::Float(number) => writer.fixed(0x72, &number.to_be_bytes()),
        Value::Double(number) => writer.fixed(0x82, &number.to_be_bytes()),
        Value::Text(text) => writer.string(text),
        Value::Bytes(bytes) => writer.binary(bytes),
    };
}
