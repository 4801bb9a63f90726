//! A body's content for readers that know nothing of JMS: text, bytes or JSON.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::encoding::Malformed;
pub use super::exact_json::map_from_json;
use super::java::{Input, text, values};
use super::{Body, BodyKind, Properties, Value, Values};

/// How many maps and lists a value may lie inside, the body or the properties included.
pub const MAX_NESTING: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    /// A message without a body, or a null text or object.
    Absent,
    /// A lone surrogate, or bytes that are not UTF-8, show as U+FFFD.
    Text(Cow<'a, str>),
    /// A bytes body, or an object's Java serialization stream.
    Bytes(Cow<'a, [u8]>),
    /// A map or a blob's whereabouts as an object, a stream as an array.
    Json(String),
}

impl Content<'_> {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Absent => &[],
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            Self::Json(json) => json.as_bytes(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    TooLarge { limit: usize },
    TooDeep,
    Malformed(Malformed),
}

impl From<Malformed> for Unreadable {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge { limit } => {
                write!(formatter, "the body inflates to more than {limit} bytes")
            }
            Self::TooDeep => write!(formatter, "values are nested over {MAX_NESTING} deep"),
            Self::Malformed(malformed) => write!(formatter, "the body holds {malformed}"),
        }
    }
}

impl std::error::Error for Unreadable {}

impl<'a> Body<'a> {
    /// The bytes as [`BodyKind`] describes them, except that compressed text stays modified UTF-8.
    /// A compressed body may inflate to `limit` bytes; any other is borrowed.
    pub fn inflated(self, limit: usize) -> Result<Option<Cow<'a, [u8]>>, Unreadable> {
        Ok(match self.bytes {
            Some(bytes) if self.compressed => decompress(self.kind, bytes, limit)?.map(Cow::Owned),
            bytes => bytes.map(Cow::Borrowed),
        })
    }

    /// Borrows text and bytes that are not compressed.
    pub fn content(self, inflate_limit: usize) -> Result<Content<'a>, Unreadable> {
        Ok(match (self.kind, self.inflated(inflate_limit)?) {
            (BodyKind::Empty, _) | (BodyKind::Text | BodyKind::Object, None) => Content::Absent,
            (BodyKind::Text, Some(Cow::Borrowed(bytes))) => Content::Text(text::to_str(bytes)),
            (BodyKind::Text, Some(bytes)) => {
                Content::Text(text::to_str(&bytes).into_owned().into())
            }
            (BodyKind::Bytes | BodyKind::Object, bytes) => {
                Content::Bytes(bytes.unwrap_or_default())
            }
            (BodyKind::Map | BodyKind::Blob, bytes) => {
                json(Value::Map(Properties(&bytes.unwrap_or_default())))?
            }
            (BodyKind::Stream, bytes) => json(Value::List(Values(&bytes.unwrap_or_default())))?,
        })
    }
}

fn json(value: Value<'_>) -> Result<Content<'static>, Unreadable> {
    let json = serde_json::to_string(&value).map_err(|_| Unreadable::TooDeep)?;
    Ok(Content::Json(json))
}

fn decompress(kind: BodyKind, bytes: &[u8], limit: usize) -> Result<Option<Vec<u8>>, Unreadable> {
    let mut input = Input(bytes);
    // The client deflates its whole buffer, so only the length ahead tells where the bytes end.
    let length = match kind {
        BodyKind::Bytes => usize::try_from(input.int()?).map_err(|_| Malformed("length"))?,
        _ => usize::MAX,
    };
    let inflated = inflate(input.0, length.min(limit.saturating_add(1)))?;
    if inflated.len() > limit {
        return Err(Unreadable::TooLarge { limit });
    }
    let mut converted = Vec::new();
    match kind {
        BodyKind::Text => return Ok(Input(&inflated).long_block()?.map(<[u8]>::to_vec)),
        BodyKind::Map => values::read_map(&inflated, &mut converted)?,
        BodyKind::Stream => values::read_stream(&inflated, &mut converted)?,
        _ => converted = inflated,
    }
    Ok(Some(converted))
}

fn inflate(deflated: &[u8], at_most: usize) -> Result<Vec<u8>, Malformed> {
    let mut inflated = Vec::new();
    ZlibDecoder::new(deflated)
        .take(at_most as u64)
        .read_to_end(&mut inflated)
        .map_err(|_| Malformed("compressed data"))?;
    Ok(inflated)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::ZlibEncoder;

    use super::*;

    const LIMIT: usize = 1000;

    fn compressed(kind: BodyKind, prefix: &[u8], java: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let mut bytes = prefix.to_vec();
        let mut encoder = ZlibEncoder::new(java, Compression::fast());
        encoder.read_to_end(&mut bytes).unwrap();
        let mut body = Body::plain(kind, &bytes);
        body.compressed = true;
        Ok(body.content(LIMIT)?.as_bytes().to_vec())
    }

    #[test]
    fn plain_text_is_borrowed_and_always_valid() {
        let content = |bytes| Body::plain(BodyKind::Text, bytes).content(0).unwrap();
        assert!(matches!(content(b"hi"), Content::Text(Cow::Borrowed("hi"))));
        assert_eq!(content(b"\xED\xA0\xBD!"), Content::Text("\u{FFFD}!".into()));
    }

    #[test]
    fn a_null_body_is_absent_or_empty_by_its_kind() {
        for (kind, expected) in [
            (BodyKind::Text, Content::Absent),
            (BodyKind::Bytes, Content::Bytes(Cow::Borrowed(&[]))),
            (BodyKind::Map, Content::Json("{}".into())),
            (BodyKind::Stream, Content::Json("[]".into())),
        ] {
            let body = Body {
                kind,
                ..Body::default()
            };
            assert_eq!(body.content(0), Ok(expected));
        }
    }

    #[test]
    fn compressed_bodies_are_read_in_the_layout_of_the_java_client() {
        let text = compressed(BodyKind::Text, b"", b"\0\0\0\x06\xED\xA0\xBD\xED\xB8\x80");
        assert_eq!(text.unwrap(), "😀".as_bytes());
        let bytes = compressed(BodyKind::Bytes, b"\0\0\0\x02", &[7; 5 * LIMIT]);
        assert_eq!(bytes.unwrap(), [7, 7]);
        let map = compressed(BodyKind::Map, b"", b"\0\0\0\x01\0\x01k\x04\0\x07");
        assert_eq!(map.unwrap(), br#"{"k":7}"#);
        let stream = compressed(BodyKind::Stream, b"", b"\x01\x01\x09\0\x01a");
        assert_eq!(stream.unwrap(), br#"[true,"a"]"#);
    }

    #[test]
    fn inflating_stops_at_the_limit() {
        assert!(compressed(BodyKind::Object, b"", &[0; LIMIT]).is_ok());
        let too_large = Err(Unreadable::TooLarge { limit: LIMIT });
        assert_eq!(
            compressed(BodyKind::Object, b"", &[0; LIMIT + 1]),
            too_large
        );
    }

    #[test]
    fn damaged_compressed_data_is_named() {
        let error = compressed(BodyKind::Text, b"junk", b"").unwrap_err();
        assert_eq!(
            error.to_string(),
            "the body holds malformed compressed data"
        );
    }
}
