//! What a message's plain JSON leaves out, and the way back from both to the same message.
//!
//! `types` mirrors the shape of the values, with a type's name in the place of each. A value
//! without one is read as a message that is sent by JSON would have it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::body::MAX_NESTING;
use super::{
    Address, Body, BodyKind, DEFAULT_PRIORITY, Message, MessageId, Properties, Timestamp, Value,
    Values,
};

/// Adds to the message's plain JSON, whose body is whole.
pub fn complete(message: &Message<'_>, json: &mut Json) {
    json["property_types"] = types_of(Value::Map(message.properties), MAX_NESTING);
    json["extension"] = json!(message.extension.map(|bytes| BASE64_STANDARD.encode(bytes)));
    let Body {
        kind,
        compressed,
        bytes,
    } = message.body;
    let body = &mut json["body"];
    match (kind, bytes) {
        (_, None) => body["content"] = Json::Null,
        (_, Some(bytes))
            if compressed || kind == BodyKind::Text && str::from_utf8(bytes).is_err() =>
        {
            body["stored"] = BASE64_STANDARD.encode(bytes).into();
            body["compressed"] = compressed.into();
        }
        (BodyKind::Map | BodyKind::Blob, Some(bytes)) => {
            body["types"] = types_of(Value::Map(Properties(bytes)), MAX_NESTING)
        }
        (BodyKind::Stream, Some(bytes)) => {
            body["types"] = types_of(Value::List(Values(bytes)), MAX_NESTING)
        }
        _ => {}
    }
}

fn types_of(value: Value<'_>, levels: usize) -> Json {
    match value {
        Value::Map(map) if levels > 0 => map
            .iter()
            .map(|(name, value)| (name, types_of(value, levels - 1)))
            .collect(),
        Value::List(list) if levels > 0 => list
            .iter()
            .map(|value| types_of(value, levels - 1))
            .collect(),
        Value::Null | Value::Map(_) | Value::List(_) => "null".into(),
        Value::Bool(_) => "boolean".into(),
        Value::Byte(_) => "byte".into(),
        Value::Char(_) => "char".into(),
        Value::Short(_) => "short".into(),
        Value::Int(_) => "int".into(),
        Value::Long(_) => "long".into(),
        Value::Float(_) => "float".into(),
        Value::Double(_) => "double".into(),
        Value::Text(_) => "string".into(),
        Value::Bytes(_) => "bytes".into(),
    }
}

#[derive(Deserialize)]
struct Fields {
    id: String,
    persistent: Option<bool>,
    priority: Option<u8>,
    #[serde(default)]
    timestamp: Timestamp,
    expires: Option<Timestamp>,
    correlation_id: Option<String>,
    #[serde(rename = "type")]
    type_name: Option<String>,
    reply_to: Option<String>,
    group_id: Option<String>,
    #[serde(default)]
    group_sequence: i32,
    user_id: Option<String>,
    original_destination: Option<String>,
    extension: Option<String>,
}

/// The stored form of the message that the JSON describes.
pub fn encode(json: &Json) -> Result<Vec<u8>, String> {
    if json["properties_truncated"] == true
        || json["body"]["truncated"] == true && json["body"]["stored"].is_null()
    {
        return Err("the message is only a preview, and has been cut short".into());
    }
    let fields = Fields::deserialize(json).map_err(|cause| cause.to_string())?;
    let none = Map::new();
    let properties = encode_map(
        json["properties"].as_object().unwrap_or(&none),
        &json["property_types"],
        MAX_NESTING,
    )?;
    let (kind, bytes) = encode_body(&json["body"])?;
    let extension = fields.extension.as_deref().map(from_base64).transpose()?;
    let message = Message {
        id: MessageId {
            foreign: Some(&fields.id),
            ..MessageId::default()
        },
        persistent: fields.persistent.unwrap_or(true),
        priority: fields.priority.unwrap_or(DEFAULT_PRIORITY),
        timestamp: fields.timestamp,
        expires: fields.expires,
        correlation_id: fields.correlation_id.as_deref(),
        type_name: fields.type_name.as_deref(),
        reply_to: fields.reply_to.as_deref().map(address).transpose()?,
        group_id: fields.group_id.as_deref(),
        group_sequence: fields.group_sequence,
        user_id: fields.user_id.as_deref(),
        original_destination: fields
            .original_destination
            .as_deref()
            .map(address)
            .transpose()?,
        extension: extension.as_deref(),
        properties: Properties(&properties),
        body: Body {
            kind,
            compressed: json["body"]["compressed"] == true,
            bytes: bytes.as_deref(),
        },
        ..Message::default()
    };
    let mut encoded = Vec::new();
    message.encode(&mut encoded);
    Ok(encoded)
}

fn address(text: &str) -> Result<Address<&str>, String> {
    Address::with_scheme(text)
        .ok_or_else(|| format!("{text:?} does not start with topic:// or queue://"))
}

fn encode_body(body: &Json) -> Result<(BodyKind, Option<Vec<u8>>), String> {
    let name = body["kind"].as_str().unwrap_or("empty");
    let kind = BodyKind::ALL
        .into_iter()
        .find(|kind| kind.word() == name)
        .ok_or_else(|| format!("there is no kind of body called {name:?}"))?;
    let bytes = match (body["stored"].as_str(), body["content"].as_str(), kind) {
        (Some(stored), ..) => Some(from_base64(stored)?),
        (_, None, _) | (.., BodyKind::Empty) => None,
        (_, Some(text), BodyKind::Text) => Some(text.into()),
        (_, Some(text), BodyKind::Bytes | BodyKind::Object) => Some(from_base64(text)?),
        (_, Some(text), _) => {
            match serde_json::from_str(text).map_err(|cause| format!("the body: {cause}"))? {
                Json::Array(items) if kind == BodyKind::Stream => {
                    Some(encode_list(&items, &body["types"], MAX_NESTING)?)
                }
                Json::Object(map) if kind != BodyKind::Stream => {
                    Some(encode_map(&map, &body["types"], MAX_NESTING)?)
                }
                _ => return Err(format!("the body is not that of a {name}")),
            }
        }
    };
    Ok((kind, bytes))
}

fn encode_map(map: &Map<String, Json>, types: &Json, levels: usize) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    for (name, json) in map {
        typed(json, &types[name], &mut Vec::new(), levels)?.encode_named(name, &mut out);
    }
    Ok(out)
}

fn encode_list(items: &[Json], types: &Json, levels: usize) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    for (index, json) in items.iter().enumerate() {
        typed(json, &types[index], &mut Vec::new(), levels)?.encode(&mut out);
    }
    Ok(out)
}

fn typed<'a>(
    json: &'a Json,
    types: &Json,
    scratch: &'a mut Vec<u8>,
    levels: usize,
) -> Result<Value<'a>, String> {
    let inner = levels
        .checked_sub(1)
        .ok_or_else(|| format!("values are nested over {MAX_NESTING} deep"))?;
    let text = || {
        json.as_str()
            .map_or_else(|| json.to_string(), str::to_owned)
    };
    let value = match (json, types.as_str()) {
        (Json::Null, _) => Some(Value::Null),
        (Json::Object(map), _) => {
            *scratch = encode_map(map, types, inner)?;
            Some(Value::Map(Properties(scratch)))
        }
        (Json::Array(items), _) => {
            *scratch = encode_list(items, types, inner)?;
            Some(Value::List(Values(scratch)))
        }
        (Json::String(text), Some("bytes")) => {
            *scratch = from_base64(text)?;
            Some(Value::Bytes(scratch))
        }
        (Json::Bool(value), None | Some("boolean")) => Some(Value::Bool(*value)),
        (Json::String(text), None | Some("string")) => Some(Value::Text(text)),
        (Json::String(text), Some("char")) => text.encode_utf16().next().map(Value::Char),
        (_, Some("byte")) => text().parse().ok().map(Value::Byte),
        (_, Some("short")) => text().parse().ok().map(Value::Short),
        (_, Some("int")) => text().parse().ok().map(Value::Int),
        (_, Some("long")) => text().parse().ok().map(Value::Long),
        (_, Some("float")) => text().parse().ok().map(Value::Float),
        (_, Some("double")) => text().parse().ok().map(Value::Double),
        (Json::Number(number), None) => match number.as_i64() {
            Some(whole) => Some(i32::try_from(whole).map_or(Value::Long(whole), Value::Int)),
            None => number.as_f64().map(Value::Double),
        },
        _ => None,
    };
    value.ok_or_else(|| {
        format!(
            "{:.100} is not of the type {:.100}",
            json.to_string(),
            types.to_string()
        )
    })
}

/// A JSON object as encoded [`Properties`], which is also a map body. A whole number becomes an
/// int, or a long if it has to, and any other number a double.
pub fn map_from_json(object: &Map<String, Json>) -> Result<Vec<u8>, String> {
    encode_map(object, &Json::Null, MAX_NESTING)
}

fn from_base64(text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|cause| format!("a value is not Base64: {cause}"))
}
