//! Tagged values, to and from their stored encoding: properties, and map and stream bodies.

use super::{Input, put_counted, put_long_block, text};
use crate::message::body::MAX_NESTING;
use crate::message::encoding::{Malformed, Writer};
use crate::message::{Properties, Value, Values};

const NULL: u8 = 0;
const BOOL: u8 = 1;
const BYTE: u8 = 2;
const CHAR: u8 = 3;
const SHORT: u8 = 4;
const INT: u8 = 5;
const LONG: u8 = 6;
const DOUBLE: u8 = 7;
const FLOAT: u8 = 8;
const SHORT_TEXT: u8 = 9;
const BYTES: u8 = 10;
const MAP: u8 = 11;
const LIST: u8 = 12;
const LONG_TEXT: u8 = 13;

/// From this length the Java client itself writes a 32-bit count.
const LONG_TEXT_FROM: usize = 8191;

/// Appends a map's entries to encoded [`Properties`]. Bytes after the last entry are ignored.
pub fn read_map(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    read_map_spelt(bytes, out, Spelling::Modified)
}

pub fn read_map_spelt(
    bytes: &[u8],
    out: &mut Vec<u8>,
    spelling: Spelling,
) -> Result<(), Malformed> {
    read_entries(&mut Input(bytes), out, spelling, MAX_NESTING)
}

/// Appends a stream's items to encoded [`Values`].
pub fn read_stream(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let input = &mut Input(bytes);
    while !input.0.is_empty() {
        read_value(input, out, Spelling::Modified, MAX_NESTING)?;
    }
    Ok(())
}

fn read_entries(
    input: &mut Input<'_>,
    out: &mut Vec<u8>,
    spelling: Spelling,
    levels: usize,
) -> Result<(), Malformed> {
    for _ in 0..input.int()? {
        out.put_text(&text::to_str(input.short_block()?));
        read_value(input, out, spelling, levels)?;
    }
    Ok(())
}

fn read_value(
    input: &mut Input<'_>,
    out: &mut Vec<u8>,
    spelling: Spelling,
    levels: usize,
) -> Result<(), Malformed> {
    let (decoded, mut nested);
    let to_str = if spelling == Spelling::Raw {
        text::escape_raw
    } else {
        text::to_str
    };
    let inner_levels = levels.checked_sub(1);
    let inner_levels = inner_levels.ok_or(Malformed("value: it is nested too deeply"))?;
    let value = match input.byte()? {
        NULL => Value::Null,
        BOOL => Value::Bool(input.byte()? != 0),
        BYTE => Value::Byte(i8::from_be_bytes(input.array()?)),
        CHAR => Value::Char(u16::from_be_bytes(input.array()?)),
        SHORT => Value::Short(i16::from_be_bytes(input.array()?)),
        INT => Value::Int(input.int()?),
        LONG => Value::Long(i64::from_be_bytes(input.array()?)),
        DOUBLE => Value::Double(f64::from_be_bytes(input.array()?)),
        FLOAT => Value::Float(f32::from_be_bytes(input.array()?)),
        BYTES => input.long_block()?.map_or(Value::Null, Value::Bytes),
        SHORT_TEXT => {
            decoded = to_str(input.short_block()?);
            Value::Text(&decoded)
        }
        LONG_TEXT => {
            decoded = to_str(input.long_block()?.unwrap_or_default());
            Value::Text(&decoded)
        }
        MAP => {
            nested = Vec::new();
            read_entries(input, &mut nested, spelling, inner_levels)?;
            Value::Map(Properties(&nested))
        }
        LIST => {
            nested = Vec::new();
            for _ in 0..input.int()? {
                read_value(input, &mut nested, spelling, inner_levels)?;
            }
            Value::List(Values(&nested))
        }
        _ => return Err(Malformed("value: its type is unknown")),
    };
    value.encode(out);
    Ok(())
}

/// How a reader expects a map's own text values. Names and nested text are always modified UTF-8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    #[default]
    Modified,
    /// Current Java clients write a map's text as modified UTF-8, but read it as standard UTF-8.
    Standard,
    /// The C++ client's text is its application's bytes, in whatever encoding.
    Raw,
}

pub fn put_map(out: &mut Vec<u8>, map: Properties<'_>, spelling: Spelling) {
    put_entries(out, map, spelling, MAX_NESTING);
}

pub fn put_stream(out: &mut Vec<u8>, stream: Values<'_>) {
    for value in stream.iter() {
        put_value(out, value, Spelling::Modified, MAX_NESTING);
    }
}

fn put_entries(out: &mut Vec<u8>, map: Properties<'_>, spelling: Spelling, levels: usize) {
    put_counted(out, |out| {
        map.iter().fold(0, |count, (name, value)| {
            text::put_short(out, name);
            put_value(out, value, spelling, levels);
            count + 1
        })
    });
}

/// No reader lets in values nested deeper than `levels`; one found all the same goes out as null.
fn put_value(out: &mut Vec<u8>, value: Value<'_>, spelling: Spelling, levels: usize) {
    let mut put = |tag: u8, bytes: &[u8]| {
        out.push(tag);
        out.extend_from_slice(bytes);
    };
    match value {
        _ if levels == 0 => put(NULL, &[]),
        Value::Null => put(NULL, &[]),
        Value::Bool(value) => put(BOOL, &[value.into()]),
        Value::Byte(value) => put(BYTE, &value.to_be_bytes()),
        Value::Char(value) => put(CHAR, &value.to_be_bytes()),
        Value::Short(value) => put(SHORT, &value.to_be_bytes()),
        Value::Int(value) => put(INT, &value.to_be_bytes()),
        Value::Long(value) => put(LONG, &value.to_be_bytes()),
        Value::Double(value) => put(DOUBLE, &value.to_be_bytes()),
        Value::Float(value) => put(FLOAT, &value.to_be_bytes()),
        Value::Text(value) => put_text(out, value, spelling),
        Value::Bytes(bytes) => {
            out.push(BYTES);
            put_long_block(out, |out| out.extend_from_slice(bytes));
        }
        Value::Map(map) => {
            out.push(MAP);
            put_entries(out, map, Spelling::Modified, levels - 1);
        }
        Value::List(list) => {
            out.push(LIST);
            put_counted(out, |out| {
                list.iter().fold(0, |count, item| {
                    put_value(out, item, Spelling::Modified, levels - 1);
                    count + 1
                })
            });
        }
    }
}

fn put_text(out: &mut Vec<u8>, value: &str, spelling: Spelling) {
    let is_short = value.len() < LONG_TEXT_FROM;
    out.push(if is_short { SHORT_TEXT } else { LONG_TEXT });
    let unconverted = || {
        if spelling == Spelling::Raw {
            text::unescape_raw(value)
        } else {
            value.as_bytes().into()
        }
    };
    match (spelling, is_short) {
        (Spelling::Modified, true) => text::put_short(out, value),
        (Spelling::Modified, false) => put_long_block(out, |out| text::put(out, value.as_bytes())),
        (_, true) => {
            let bytes = unconverted();
            out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
            out.extend_from_slice(&bytes);
        }
        (_, false) => {
            put_long_block(out, |out| out.extend_from_slice(&unconverted()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_the_layout_that_java_gives_it() {
        let cases: [(Value, &[u8]); 13] = [
            (Value::Null, b"\x00"),
            (Value::Bool(true), b"\x01\x01"),
            (Value::Byte(-2), b"\x02\xFE"),
            (Value::Char(0x20AC), b"\x03\x20\xAC"),
            (Value::Short(1), b"\x04\0\x01"),
            (Value::Int(1), b"\x05\0\0\0\x01"),
            (Value::Long(1), b"\x06\0\0\0\0\0\0\0\x01"),
            (Value::Double(2.0), b"\x07\x40\0\0\0\0\0\0\0"),
            (Value::Float(2.0), b"\x08\x40\0\0\0"),
            (Value::Text("a\0"), b"\x09\0\x03a\xC0\x80"),
            (Value::Bytes(&[7]), b"\x0A\0\0\0\x01\x07"),
            (
                Value::Map(Properties(b"\x01k\0")),
                b"\x0B\0\0\0\x01\0\x01k\0",
            ),
            (Value::List(Values(&[0, 0])), b"\x0C\0\0\0\x02\0\0"),
        ];
        for (value, java) in cases {
            let (mut stored, mut written, mut read) = (Vec::new(), Vec::new(), Vec::new());
            value.encode(&mut stored);
            put_stream(&mut written, Values(&stored));
            read_stream(java, &mut read).unwrap();
            assert_eq!((&written[..], read), (java, stored), "{value:?}");
        }
    }

    #[test]
    fn text_of_any_length_comes_back_in_either_spelling() {
        for spelling in [Spelling::Modified, Spelling::Standard] {
            for repeats in [0, 1, 1638, 1639, 20_000] {
                let (mut stored, mut java, mut read) = (Vec::new(), Vec::new(), Vec::new());
                Value::Text(&"\0😀".repeat(repeats)).encode_named("😀", &mut stored);
                put_map(&mut java, Properties(&stored), spelling);
                read_map(&java, &mut read).unwrap();
                assert!(read == stored, "{spelling:?}, {repeats}");
            }
        }
    }

    #[test]
    fn nesting_is_bounded() {
        let lists = |depth: usize| [b"\x0C\0\0\0\x01".repeat(depth), vec![NULL]].concat();
        assert!(read_stream(&lists(MAX_NESTING - 1), &mut Vec::new()).is_ok());
        assert!(read_stream(&lists(MAX_NESTING), &mut Vec::new()).is_err());
    }

    #[test]
    fn a_count_that_lies_is_malformed() {
        assert!(read_map(b"\x7F\xFF\xFF\xFF\0\x01k\0", &mut Vec::new()).is_err());
    }
}
