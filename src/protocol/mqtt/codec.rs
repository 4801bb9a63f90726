//! MQTT's packets on the wire. Fields are borrowed from the input, and nothing is allocated for a
//! length that a client claims.

use crate::message::encoding::Malformed;

pub const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
/// Its lower four bits are flags.
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const UNSUBSCRIBE: u8 = 0xa2;
pub const UNSUBACK: u8 = 0xb0;
pub const PINGREQ: u8 = 0xc0;
pub const PINGRESP: u8 = 0xd0;
pub const DISCONNECT: u8 = 0xe0;

pub const DUP: u8 = 0x08;
pub const RETAIN: u8 = 0x01;
/// No packet's remaining length can be more.
pub const MAX_LENGTH: usize = 268_435_455;
const MAX_PROPERTIES: usize = 1000;
const CUT_SHORT: Malformed = Malformed("packet: it ends in the middle of a field");

/// The identifiers of MQTT 5's properties.
pub mod property {
    pub const PAYLOAD_FORMAT: u8 = 0x01;
    pub const MESSAGE_EXPIRY: u8 = 0x02;
    pub const CONTENT_TYPE: u8 = 0x03;
    pub const RESPONSE_TOPIC: u8 = 0x08;
    pub const CORRELATION_DATA: u8 = 0x09;
    pub const SUBSCRIPTION_ID: u8 = 0x0b;
    pub const SESSION_EXPIRY: u8 = 0x11;
    pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
    pub const AUTHENTICATION_METHOD: u8 = 0x15;
    pub const WILL_DELAY: u8 = 0x18;
    pub const REASON_STRING: u8 = 0x1f;
    pub const RECEIVE_MAXIMUM: u8 = 0x21;
    pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
    pub const TOPIC_ALIAS: u8 = 0x23;
    pub const USER: u8 = 0x26;
    pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
}

/// A packet's first byte, the length of its fixed header, and the length of the rest.
/// `None` until the fixed header is there.
pub fn decode_head(input: &[u8]) -> Result<Option<(u8, usize, usize)>, Malformed> {
    let Some((first, rest)) = input.split_first() else {
        return Ok(None);
    };
    let mut reader = Reader(rest);
    match reader.varint() {
        Ok(length) => Ok(Some((*first, input.len() - reader.0.len(), length))),
        Err(CUT_SHORT) => Ok(None),
        Err(malformed) => Err(malformed),
    }
}

/// Bytes not yet read.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(self.take(1)?[0])
    }

    pub fn u16(&mut self) -> Result<u16, Malformed> {
        Ok(u16::from_be_bytes([self.byte()?, self.byte()?]))
    }

    pub fn packet_id(&mut self) -> Result<u16, Malformed> {
        Some(self.u16()?)
            .filter(|id| *id > 0)
            .ok_or(Malformed("packet id: it is 0"))
    }

    pub fn binary(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u16()?;
        self.take(length.into())
    }

    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.binary()?)
            .ok()
            .filter(|text| !text.contains('\0'))
            .ok_or(Malformed("text: it is not UTF-8, or holds a NUL"))
    }

    pub fn varint(&mut self) -> Result<usize, Malformed> {
        let mut number = 0;
        for group in 0..4 {
            let byte = self.byte()?;
            number |= usize::from(byte & 0x7f) << (7 * group);
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed("length: it has more than four bytes"))
    }

    /// Reads and checks a list of properties. Before MQTT 5 a packet has none.
    pub fn properties(&mut self, is_v5: bool) -> Result<Properties<'a>, Malformed> {
        let length = if is_v5 { self.varint()? } else { 0 };
        let all = self.take(length)?;
        let (mut rest, mut seen) = (Reader(all), 0_u64);
        for _ in 0..MAX_PROPERTIES {
            if rest.0.is_empty() {
                return Ok(Properties(all));
            }
            let id = rest.property()?.id;
            if seen & 1 << id != 0 && id != property::USER {
                return Err(Malformed("properties: one is given twice"));
            }
            seen |= 1 << id;
        }
        Err(Malformed("properties: there are too many"))
    }

    fn property(&mut self) -> Result<Property<'a>, Malformed> {
        let (start, id) = (self.0, self.byte()?);
        let mut property = Property {
            id,
            number: 0,
            bytes: &[],
            value: "",
            raw: &[],
        };
        let mut fixed = |width| {
            Ok(self
                .take(width)?
                .iter()
                .fold(0, |number, byte| number << 8 | u32::from(*byte)))
        };
        match id {
            0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2a => property.number = fixed(1)?,
            0x13 | 0x21..=0x23 => property.number = fixed(2)?,
            0x02 | 0x11 | 0x18 | 0x27 => property.number = fixed(4)?,
            0x0b => property.number = self.varint()? as u32,
            0x03 | 0x08 | 0x12 | 0x15 | 0x1a | 0x1c | 0x1f => {
                property.bytes = self.text()?.as_bytes()
            }
            0x09 | 0x16 => property.bytes = self.binary()?,
            0x26 => (property.bytes, property.value) = (self.text()?.as_bytes(), self.text()?),
            _ => return Err(Malformed("property: it is unknown")),
        }
        Ok(Property {
            raw: &start[..start.len() - self.0.len()],
            ..property
        })
    }
}

pub struct Property<'a> {
    pub id: u8,
    pub number: u32,
    /// It is the text or the binary data, or a user property's name.
    pub bytes: &'a [u8],
    /// It is a user property's value.
    pub value: &'a str,
    /// It is the whole encoding.
    pub raw: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    pub fn iter(self) -> impl Iterator<Item = Property<'a>> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || reader.property().ok())
    }

    pub fn number(self, id: u8) -> Option<u32> {
        self.iter()
            .find(|property| property.id == id)
            .map(|property| property.number)
    }

    /// `None` also for binary data that is not UTF-8.
    pub fn text(self, id: u8) -> Option<&'a str> {
        str::from_utf8(self.iter().find(|property| property.id == id)?.bytes).ok()
    }
}

/// Appends a packet whose rest is these parts.
pub fn write_packet(out: &mut Vec<u8>, first: u8, parts: &[&[u8]]) {
    out.push(first);
    put_varint(out, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub fn put_varint(out: &mut Vec<u8>, number: usize) {
    crate::message::encoding::Writer::put_number(out, number as u64);
}

/// Appends a property whose value is one or two texts, or binary data. It is left out if MQTT
/// cannot carry it.
pub fn put_property(out: &mut Vec<u8>, id: u8, values: &[&str]) {
    if values.iter().all(|text| {
        text.len() <= usize::from(u16::MAX)
            && (id == property::CORRELATION_DATA || !text.contains('\0'))
    }) {
        out.push(id);
        for text in values {
            out.extend(
                (text.len() as u16)
                    .to_be_bytes()
                    .into_iter()
                    .chain(text.bytes()),
            );
        }
    }
}

/// Puts their length before encoded properties.
pub fn with_length(properties: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(properties.len() + 4);
    put_varint(&mut out, properties.len());
    out.extend_from_slice(properties);
    out
}
