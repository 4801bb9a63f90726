//! Typed values: message properties, and the contents of map and stream bodies.

use super::encoding::{Malformed, Reader, Writer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Byte(i8),
    /// One UTF-16 unit, as Java has it.
    Char(u16),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Whoever descends into nested values bounds the depth.
    Map(Properties<'a>),
    List(Values<'a>),
}

impl<'a> Value<'a> {
    /// Appends this value to an encoded [`Values`].
    pub fn encode(self, out: &mut Vec<u8>) {
        out.push(self.tag());
        match self {
            Self::Null => {}
            Self::Bool(value) => out.push(value.into()),
            Self::Byte(value) => out.put_signed(value.into()),
            Self::Char(value) => out.put_signed(value.into()),
            Self::Short(value) => out.put_signed(value.into()),
            Self::Int(value) => out.put_signed(value.into()),
            Self::Long(value) => out.put_signed(value),
            Self::Float(value) => out.extend(value.to_le_bytes()),
            Self::Double(value) => out.extend(value.to_le_bytes()),
            Self::Text(text) => out.put_text(text),
            Self::Bytes(bytes) | Self::Map(Properties(bytes)) | Self::List(Values(bytes)) => {
                out.put_bytes(bytes)
            }
        }
    }

    /// Appends this value under `name` to an encoded [`Properties`].
    pub fn encode_named(self, name: &str, out: &mut Vec<u8>) {
        out.put_text(name);
        self.encode(out);
    }

    fn tag(self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(_) => 1,
            Self::Byte(_) => 2,
            Self::Char(_) => 3,
            Self::Short(_) => 4,
            Self::Int(_) => 5,
            Self::Long(_) => 6,
            Self::Float(_) => 7,
            Self::Double(_) => 8,
            Self::Text(_) => 9,
            Self::Bytes(_) => 10,
            Self::Map(_) => 11,
            Self::List(_) => 12,
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.byte()? {
            0 => Self::Null,
            1 => Self::Bool(reader.byte()? != 0),
            2 => Self::Byte(reader.narrow()?),
            3 => Self::Char(reader.narrow()?),
            4 => Self::Short(reader.narrow()?),
            5 => Self::Int(reader.narrow()?),
            6 => Self::Long(reader.signed()?),
            7 => Self::Float(f32::from_le_bytes(reader.array()?)),
            8 => Self::Double(f64::from_le_bytes(reader.array()?)),
            9 => Self::Text(reader.text()?),
            10 => Self::Bytes(reader.bytes()?),
            11 => Self::Map(Properties(reader.bytes()?)),
            12 => Self::List(Values(reader.bytes()?)),
            _ => return Err(Malformed("value tag")),
        })
    }
}

/// Named values, as [`Value::encode_named`] wrote them one after another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    /// Ends at the first entry that does not decode.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, Value<'a>)> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.text().ok()?, Value::decode(&mut reader).ok()?)))
    }

    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.iter()
            .find_map(|(key, value)| (key == name).then_some(value))
    }

    /// These properties encoded again, with each of `changes` set, or removed if it is `None`.
    pub fn changed(self, changes: &[(&str, Option<Value<'_>>)]) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.0.len());
        for (name, value) in self.iter() {
            if changes.iter().all(|(changed, _)| *changed != name) {
                value.encode_named(name, &mut out);
            }
        }
        for (name, value) in changes {
            if let Some(value) = value {
                value.encode_named(name, &mut out);
            }
        }
        out
    }
}

/// Values, as [`Value::encode`] wrote them one after another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Values<'a>(pub &'a [u8]);

impl<'a> Values<'a> {
    /// Ends at the first value that does not decode.
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::decode(&mut reader).ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_keeps_its_type_and_value() {
        let values = [
            Value::Null,
            Value::Bool(true),
            Value::Byte(-128),
            Value::Char(0xd83d),
            Value::Short(-2),
            Value::Int(i32::MIN),
            Value::Long(i64::MAX),
            Value::Float(1.5),
            Value::Double(-0.25),
            Value::Text("a\0😀"),
            Value::Bytes(&[0, 255]),
            Value::Map(Properties(&[1, b'k', 0])),
            Value::List(Values(&[1, 1])),
        ];
        let mut bytes = Vec::new();
        values.iter().for_each(|value| value.encode(&mut bytes));
        assert_eq!(Values(&bytes).iter().collect::<Vec<_>>(), values);
    }

    #[test]
    fn changes_replace_add_and_remove() {
        let (one, two) = (Value::Int(1), Value::Int(2));
        let before = Properties::default().changed(&[("a", Some(one)), ("b", Some(one))]);
        let after = Properties(&before).changed(&[("a", None), ("b", Some(two)), ("c", Some(two))]);
        let entries: Vec<_> = Properties(&after).iter().collect();
        assert_eq!(entries, [("b", two), ("c", two)]);
    }
}
