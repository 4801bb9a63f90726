//! The `transformation` header: map messages as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value as Json, json};

use super::headers::invalid;
use crate::broker::Refusal;
use crate::message::body::map_from_json;
use crate::message::{Properties, Value};

pub const MAP_AS_JSON: &str = "jms-map-json";

/// Parsing holds the loop, and takes many times the text's size in memory.
const MAX_JSON_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapShape {
    /// `{"name": "Ada", "age": 36}`
    Plain,
    /// `{"map": {"entry": [{"string": ["name", "Ada"]}, {"string": "age", "int": 36}]}}`
    ActiveMq,
}

/// Whether a `transformation` asks for maps as JSON. One that ActiveMQ does not know either is an
/// ordinary header.
pub fn asks_for_json(transformation: Option<&str>) -> Result<bool, Refusal> {
    match transformation {
        Some(MAP_AS_JSON | "jms-json") => Ok(true),
        Some(name) if name.starts_with("jms-") && name != "jms-byte" => Err(invalid(format!(
            "transformation {name:?} is not supported; {MAP_AS_JSON} is"
        ))),
        _ => Ok(false),
    }
}

/// The encoded entries of the map that a SEND's body stands for, if it says that it does.
pub fn read_map(
    transformation: Option<&str>,
    body: &[u8],
) -> Result<Option<(Vec<u8>, MapShape)>, Refusal> {
    if !asks_for_json(transformation)? {
        return Ok(None);
    }
    let refuse = |cause: &dyn std::fmt::Display| invalid(format!("{MAP_AS_JSON}: {cause}"));
    if body.len() > MAX_JSON_BYTES {
        return Err(refuse(&format_args!(
            "the body exceeds the limit of {MAX_JSON_BYTES} bytes"
        )));
    }
    let object: Map<String, Json> = serde_json::from_slice(body).map_err(|cause| refuse(&cause))?;
    Ok(Some(match read_typed_entries(&object) {
        Some(entries) => (entries, MapShape::ActiveMq),
        None => {
            let entries = map_from_json(&object).map_err(|cause| refuse(&cause))?;
            (entries, MapShape::Plain)
        }
    }))
}

/// `None` unless all of the object is in ActiveMQ's shape.
fn read_typed_entries(object: &Map<String, Json>) -> Option<Vec<u8>> {
    let entries = match only_member(object, "map")? {
        Json::String(nothing) if nothing.is_empty() => &[],
        map => match only_member(map.as_object()?, "entry")? {
            Json::Array(entries) => entries.as_slice(),
            entry => std::slice::from_ref(entry),
        },
    };
    let mut out = Vec::new();
    for entry in entries {
        let entry = entry.as_object()?;
        let (name, type_name, value) = match (entry.get("string")?, entry.len()) {
            (Json::Array(pair), 1) if pair.len() == 2 => (&pair[0], "string", &pair[1]),
            (name, 2) => {
                let (type_name, value) = entry.iter().find(|member| member.0 != "string")?;
                (name, type_name.as_str(), value)
            }
            _ => return None,
        };
        encode_typed(
            &scalar_text(name)?,
            type_name,
            &scalar_text(value)?,
            &mut out,
        )?;
    }
    Some(out)
}

fn only_member<'a>(object: &'a Map<String, Json>, name: &str) -> Option<&'a Json> {
    object.get(name).filter(|_| object.len() == 1)
}

/// ActiveMQ quotes a value or not by its looks, whatever its type.
fn scalar_text(json: &Json) -> Option<String> {
    match json {
        Json::String(text) => Some(text.clone()),
        Json::Array(_) | Json::Object(_) => None,
        _ => Some(json.to_string()),
    }
}

fn encode_typed(name: &str, type_name: &str, text: &str, out: &mut Vec<u8>) -> Option<()> {
    let bytes;
    let value = match type_name {
        "null" => Value::Null,
        "string" => Value::Text(text),
        "boolean" => Value::Bool(text.parse().ok()?),
        "byte" => Value::Byte(text.parse().ok()?),
        "char" => Value::Char(u16::try_from(text.parse::<char>().ok()?).ok()?),
        "short" => Value::Short(text.parse().ok()?),
        "int" => Value::Int(text.parse().ok()?),
        "long" => Value::Long(text.parse().ok()?),
        "float" => Value::Float(text.parse().ok()?),
        "double" => Value::Double(text.parse().ok()?),
        "byte-array" => {
            bytes = STANDARD.decode(text.replace(['\r', '\n'], "")).ok()?;
            Value::Bytes(&bytes)
        }
        _ => return None,
    };
    value.encode_named(name, out);
    Some(())
}

/// A map in ActiveMQ's shape.
pub fn write_typed_entries(map: Properties<'_>) -> String {
    let entries: Vec<Json> = map.iter().map(typed_entry).collect();
    match entries.as_slice() {
        [] => json!({ "map": "" }),
        [entry] => json!({ "map": { "entry": entry } }),
        _ => json!({ "map": { "entry": entries } }),
    }
    .to_string()
}

fn typed_entry((name, value): (&str, Value<'_>)) -> Json {
    let type_name = match value {
        Value::Text(text) => return json!({ "string": [name, text] }),
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Byte(_) => "byte",
        Value::Char(_) => "char",
        Value::Short(_) => "short",
        Value::Int(_) => "int",
        Value::Long(_) => "long",
        Value::Float(_) => "float",
        Value::Double(_) => "double",
        Value::Bytes(_) => "byte-array",
        Value::Map(_) => "map",
        Value::List(_) => "list",
    };
    json!({ "string": name, type_name: value.to_json() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> (Vec<u8>, MapShape) {
        let map = read_map(Some(MAP_AS_JSON), json.as_bytes());
        map.unwrap().unwrap()
    }

    #[test]
    fn every_type_survives_activemq_s_shape() {
        let values = [
            Value::Text("12"),
            Value::Null,
            Value::Bool(true),
            Value::Byte(-1),
            Value::Char(0xe9),
            Value::Short(2),
            Value::Int(3),
            Value::Long(i64::MAX),
            Value::Float(0.1),
            Value::Double(f64::INFINITY),
            Value::Bytes(&[0, 255]),
        ];
        for count in 0..=values.len() {
            let mut map = Vec::new();
            for (index, value) in values[..count].iter().enumerate() {
                value.encode_named(&format!("\"{index}"), &mut map);
            }
            let json = write_typed_entries(Properties(&map));
            assert_eq!(read(&json), (map, MapShape::ActiveMq), "{json}");
        }
    }

    #[test]
    fn an_unquoted_string_is_still_a_string() {
        let (map, _) = read(r#"{"map":{"entry":{"string":[7,12]}}}"#);
        assert_eq!(Properties(&map).get("7"), Some(Value::Text("12")));
    }

    #[test]
    fn any_other_object_is_a_plain_map() {
        let (map, shape) = read(r#"{"map":"of Wales"}"#);
        assert_eq!(shape, MapShape::Plain);
        assert_eq!(Properties(&map).get("map"), Some(Value::Text("of Wales")));
    }

    #[test]
    fn what_cannot_be_transformed_is_refused() {
        assert!(read_map(Some(MAP_AS_JSON), b"[1]").is_err());
        assert!(read_map(Some("jms-object-xml"), b"{}").is_err());
        let large = format!("{{}}{}", " ".repeat(MAX_JSON_BYTES));
        assert!(read_map(Some(MAP_AS_JSON), large.as_bytes()).is_err());
        assert_eq!(read_map(Some("our-own"), b"{}"), Ok(None));
    }
}
