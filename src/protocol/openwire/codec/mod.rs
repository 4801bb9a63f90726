//! Frames to commands and back, for either end of a connection.
//!
//! A frame is an `i32` size, a type byte and that type's fields, untagged and big-endian. Only the
//! loose encoding without a cache is spoken: a peer uses another only if both ends offer it.

mod commands;
mod fields;
mod handshake;
mod ids;
mod message;
#[cfg(test)]
mod tests;

use std::fmt;

pub use commands::*;
use fields::{Decoder, Encoder, Field, Structure};
pub use handshake::{Offer, PROVIDER};
pub use ids::*;
pub use message::{Block, MessageFields, Scratch, SendHead, WireMessage};

use crate::message::encoding::Malformed;
use crate::message::java::put_long_block;

/// The bytes of a frame's size field, which does not count itself.
pub const SIZE_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32);

impl Version {
    pub const OLDEST: Self = Self(6);
    pub const NEWEST: Self = Self(12);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undecodable {
    Malformed(Malformed),
    Missing(&'static str),
    Unexpected { wanted: &'static str, code: u8 },
}

impl From<Malformed> for Undecodable {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl fmt::Display for Undecodable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(malformed) => malformed.fmt(formatter),
            Self::Missing(wanted) => write!(formatter, "a required {wanted} is missing"),
            Self::Unexpected { wanted, code } => {
                write!(formatter, "type {code} is not a supported {wanted}")
            }
        }
    }
}

impl std::error::Error for Undecodable {}

/// The size that the frame at the start of `input` declares, and what has arrived of it.
pub fn split_frame(input: &[u8]) -> Option<(usize, &[u8])> {
    let (size, rest) = input.split_first_chunk::<SIZE_BYTES>()?;
    let size = u32::from_be_bytes(*size) as usize;
    Some((size, &rest[..size.min(rest.len())]))
}

/// Decodes one whole frame, without its size.
pub fn decode(frame: &[u8], version: Version) -> Result<Command<'_>, Undecodable> {
    let decoder = &mut Decoder::new(frame, version);
    let command = decoder.structure();
    if command.is_ok() && !decoder.input.0.is_empty() {
        return Err(Malformed("frame: bytes follow its last field").into());
    }
    command
}

/// Decodes a frame, with its size, from ActiveMQ's store, which can mix the layouts of several
/// versions.
pub fn decode_stored<'a, T: Structure<'a>>(stored: &'a [u8]) -> Result<T, Undecodable> {
    let frame = split_frame(stored).map_or(&[][..], |(_, frame)| frame);
    let read = |version| {
        let decoder = &mut Decoder::new(frame, version);
        let structure = decoder.structure()?;
        if decoder.input.0.is_empty() {
            Ok(structure)
        } else {
            Err(Malformed("frame: bytes follow its last field").into())
        }
    };
    read(Version::NEWEST).or_else(|error| read(Version::OLDEST).map_err(|_: Undecodable| error))
}

/// The header of a frame that may be incomplete, or may not decode as a whole.
pub fn peek_header(frame: &[u8]) -> Option<Header> {
    let (&code, fields) = frame.split_first()?;
    let header = Header::read(&mut Decoder::new(fields, Version::NEWEST));
    header.ok().filter(|_| !WireFormatInfo::has_code(code))
}

/// Appends one frame, with its size.
pub fn encode<'a>(command: &impl Structure<'a>, version: Version, out: &mut Vec<u8>) {
    put_long_block(out, |out| Encoder { out, version }.structure(command));
}
