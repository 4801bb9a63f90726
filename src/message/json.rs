//! Typed values as plain JSON and as text.
//!
//! A map is an object, and a list or a stream an array. Bytes are a Base64 string, a char is a
//! string of one character, and a number that is not finite is `"NaN"`, `"Infinity"` or
//! `"-Infinity"`.

use std::fmt;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Error, Serialize, Serializer};
use serde_json::Value as Json;

use super::Value;
use super::body::{MAX_NESTING, Unreadable};

impl Value<'_> {
    /// Null if it is nested deeper than [`MAX_NESTING`].
    pub fn to_json(self) -> Json {
        serde_json::to_value(self).unwrap_or_default()
    }
}

/// Text and Base64 without quotes, numbers as Java can parse them, maps and lists as JSON.
impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(text) => formatter.write_str(text),
            Self::Char(unit) => character(unit).fmt(formatter),
            Self::Bytes(bytes) => Base64Display::new(bytes, &STANDARD).fmt(formatter),
            Self::Float(number) if !number.is_finite() => non_finite(number.into()).fmt(formatter),
            Self::Double(number) if !number.is_finite() => non_finite(number).fmt(formatter),
            Self::Map(_) | Self::List(_) => {
                let json = serde_json::to_string(self);
                formatter.write_str(json.as_deref().unwrap_or("null"))
            }
            _ => self.to_json().fmt(formatter),
        }
    }
}

fn character(unit: u16) -> char {
    char::from_u32(unit.into()).unwrap_or(char::REPLACEMENT_CHARACTER)
}

fn non_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = *self;
        Nested { value, depth: 0 }.serialize(serializer)
    }
}

struct Nested<'a> {
    value: Value<'a>,
    depth: usize,
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let depth = self.depth + 1;
        let inner = |value| Nested { value, depth };
        match self.value {
            _ if self.depth > MAX_NESTING => Err(S::Error::custom(Unreadable::TooDeep)),
            Value::Null => serializer.serialize_unit(),
            Value::Bool(value) => serializer.serialize_bool(value),
            Value::Byte(number) => serializer.serialize_i8(number),
            Value::Short(number) => serializer.serialize_i16(number),
            Value::Int(number) => serializer.serialize_i32(number),
            Value::Long(number) => serializer.serialize_i64(number),
            // Widened by way of its digits, or 0.1 would become 0.10000000149011612.
            Value::Float(number) if number.is_finite() => {
                serializer.serialize_f64(number.to_string().parse().map_err(S::Error::custom)?)
            }
            Value::Double(number) if number.is_finite() => serializer.serialize_f64(number),
            Value::Text(text) => serializer.serialize_str(text),
            Value::Char(_) | Value::Bytes(_) | Value::Float(_) | Value::Double(_) => {
                serializer.collect_str(&self.value)
            }
            Value::Map(map) => {
                serializer.collect_map(map.iter().map(|(name, value)| (name, inner(value))))
            }
            Value::List(list) => serializer.collect_seq(list.iter().map(inner)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::exact_json::map_from_json;
    use crate::message::{Properties, Values};

    #[test]
    fn each_type_has_a_text_and_a_json_form() {
        for (value, text, json) in [
            (Value::Null, "null", json!(null)),
            (Value::Bool(true), "true", json!(true)),
            (Value::Byte(-1), "-1", json!(-1)),
            (Value::Char(0x20AC), "€", json!("€")),
            (Value::Char(0xD83D), "\u{FFFD}", json!("\u{FFFD}")),
            (
                Value::Long(i64::MAX),
                "9223372036854775807",
                json!(i64::MAX),
            ),
            (Value::Float(0.1), "0.1", json!(0.1)),
            (Value::Double(2.0), "2.0", json!(2.0)),
            (Value::Float(f32::NAN), "NaN", json!("NaN")),
            (
                Value::Double(-f64::INFINITY),
                "-Infinity",
                json!("-Infinity"),
            ),
            (Value::Text("a\"b"), "a\"b", json!("a\"b")),
            (Value::Bytes(b"hi"), "aGk=", json!("aGk=")),
            (
                Value::List(Values(&[0, 1, 1])),
                "[null,true]",
                json!([null, true]),
            ),
        ] {
            assert_eq!((value.to_string().as_str(), value.to_json()), (text, json));
        }
    }

    #[test]
    fn a_json_object_becomes_a_map_with_the_narrowest_whole_numbers() {
        let json = json!({"int": 1, "long": 1_i64 << 40, "more": {"list": [0.5, "😀", null]}});
        let encoded = map_from_json(json.as_object().unwrap()).unwrap();
        let map = Properties(&encoded);
        assert_eq!(map.get("int"), Some(Value::Int(1)));
        assert_eq!(map.get("long"), Some(Value::Long(1 << 40)));
        assert_eq!(Value::Map(map).to_json(), json);
    }

    #[test]
    fn what_is_not_too_deep_to_take_in_can_be_shown() {
        let nest = |depth| (0..depth).fold(json!(1), |inner, _| json!({"k": inner}));
        let encode = |depth| map_from_json(nest(depth).as_object().unwrap());
        let deepest = encode(MAX_NESTING).unwrap();
        assert_eq!(
            Value::Map(Properties(&deepest)).to_json(),
            nest(MAX_NESTING)
        );
        assert!(encode(MAX_NESTING + 1).unwrap_err().contains("nested"));
    }
}
