//! AMQP 1.0's types and frames on the wire. Values are borrowed from the input and read on demand,
//! so nothing is allocated for a length that a peer claims.

mod item;
mod writer;

pub use item::{Item, Items, MAX_NESTING};
pub use writer::Writer;

use crate::message::encoding::Malformed;

pub const PLAIN_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
pub const FRAME_HEAD_BYTES: usize = 8;
pub const EMPTY_FRAME: &[u8] = &[0, 0, 0, 8, 2, 0, 0, 0];

/// Defines each descriptor's code, and looks one up by its symbolic name.
macro_rules! descriptors {
    ($($constant:ident = $code:literal $name:literal,)*) => {
        $(pub const $constant: u64 = $code;)*

        fn code_of(name: &[u8]) -> Option<u64> {
            match name {
                $($name => Some($code),)*
                _ => None,
            }
        }
    };
}

descriptors! {
    OPEN = 0x10 b"amqp:open:list",
    BEGIN = 0x11 b"amqp:begin:list",
    ATTACH = 0x12 b"amqp:attach:list",
    FLOW = 0x13 b"amqp:flow:list",
    TRANSFER = 0x14 b"amqp:transfer:list",
    DISPOSITION = 0x15 b"amqp:disposition:list",
    DETACH = 0x16 b"amqp:detach:list",
    END = 0x17 b"amqp:end:list",
    CLOSE = 0x18 b"amqp:close:list",
    ERROR = 0x1d b"amqp:error:list",
    RECEIVED = 0x23 b"amqp:received:list",
    ACCEPTED = 0x24 b"amqp:accepted:list",
    REJECTED = 0x25 b"amqp:rejected:list",
    RELEASED = 0x26 b"amqp:released:list",
    MODIFIED = 0x27 b"amqp:modified:list",
    SOURCE = 0x28 b"amqp:source:list",
    TARGET = 0x29 b"amqp:target:list",
    COORDINATOR = 0x30 b"amqp:coordinator:list",
    DECLARE = 0x31 b"amqp:declare:list",
    DISCHARGE = 0x32 b"amqp:discharge:list",
    DECLARED = 0x33 b"amqp:declared:list",
    TRANSACTIONAL_STATE = 0x34 b"amqp:transactional-state:list",
    SASL_MECHANISMS = 0x40 b"amqp:sasl-mechanisms:list",
    SASL_INIT = 0x41 b"amqp:sasl-init:list",
    SASL_CHALLENGE = 0x42 b"amqp:sasl-challenge:list",
    SASL_RESPONSE = 0x43 b"amqp:sasl-response:list",
    SASL_OUTCOME = 0x44 b"amqp:sasl-outcome:list",
    HEADER = 0x70 b"amqp:header:list",
    DELIVERY_ANNOTATIONS = 0x71 b"amqp:delivery-annotations:map",
    MESSAGE_ANNOTATIONS = 0x72 b"amqp:message-annotations:map",
    PROPERTIES = 0x73 b"amqp:properties:list",
    APPLICATION_PROPERTIES = 0x74 b"amqp:application-properties:map",
    DATA = 0x75 b"amqp:data:binary",
    SEQUENCE = 0x76 b"amqp:amqp-sequence:list",
    VALUE = 0x77 b"amqp:amqp-value:*",
    FOOTER = 0x78 b"amqp:footer:map",
    NO_LOCAL_FILTER = 0x0000_468C_0000_0003 b"apache.org:no-local-filter:list",
    SELECTOR_FILTER = 0x0000_468C_0000_0004 b"apache.org:selector-filter:string",
}

pub struct Frame<'a> {
    /// It counts the head too.
    pub size: usize,
    pub is_sasl: bool,
    pub channel: u16,
    /// It is null in an empty frame.
    pub performative: Item<'a>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `None` until all of the frame is there. One that is larger than `limit` is refused at once.
    pub fn decode(input: &'a [u8], limit: usize) -> Result<Option<Self>, Malformed> {
        let Some(&[s0, s1, s2, s3, offset, kind, c0, c1]) = input.first_chunk() else {
            return Ok(None);
        };
        let (size, start) = (
            u32::from_be_bytes([s0, s1, s2, s3]) as usize,
            usize::from(offset) * 4,
        );
        if size > limit {
            return Err(Malformed("frame: it is larger than max-frame-size"));
        }
        if !(FRAME_HEAD_BYTES..=size).contains(&start) || kind > 1 {
            return Err(Malformed("frame header"));
        }
        let Some(mut payload) = input.get(start..size) else {
            return Ok(None);
        };
        let performative = if payload.is_empty() {
            Item::NULL
        } else {
            Item::take(&mut payload)?
        };
        Ok(Some(Self {
            size,
            is_sasl: kind == 1,
            channel: u16::from_be_bytes([c0, c1]),
            performative,
            payload,
        }))
    }
}

/// Appends a frame whose performative has these fields.
pub fn write_frame(
    out: &mut Vec<u8>,
    channel: u16,
    performative: u64,
    fields: impl FnOnce(&mut Writer<'_>),
) {
    let start = start_frame(out, channel, performative, fields);
    end_frame(out, start);
}

/// Like [`write_frame`], for a frame that goes on with a payload. Returns where it starts.
pub fn start_frame(
    out: &mut Vec<u8>,
    channel: u16,
    performative: u64,
    fields: impl FnOnce(&mut Writer<'_>),
) -> usize {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend([
        0,
        0,
        0,
        0,
        2,
        u8::from(performative >= SASL_MECHANISMS),
        high,
        low,
    ]);
    Writer::new(out).described(performative).list(fields);
    start
}

pub fn end_frame(out: &mut [u8], start: usize) {
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}
