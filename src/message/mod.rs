//! The protocol-neutral message. Every part is borrowed, from a socket buffer or from the log.

pub mod address;
pub mod body;
pub mod encoding;
pub mod envelope;
pub mod exact_json;
pub mod java;
mod json;
pub mod path;
mod pattern_index;
mod stored;
mod value;

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub use address::{Address, AddressKind};
pub use pattern_index::PatternIndex;
pub use value::{Properties, Value, Values};

pub const DEFAULT_PRIORITY: u8 = 4;
pub const MAX_PRIORITY: u8 = 9;

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn after(self, duration: Duration) -> Self {
        let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(millis))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// In RFC 3339, which ends with the year 9999.
impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = UNIX_EPOCH + Duration::from_millis(self.0.min(253_402_300_799_999));
        humantime::format_rfc3339_millis(time).fmt(formatter)
    }
}

/// Names a message by who sent it. Copies of a message (composites, dead letters) share its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageId<'a> {
    pub connection: &'a str,
    pub session: i64,
    pub producer: i64,
    pub sequence: i64,
    /// An id from another system, shown in place of the fields above.
    pub foreign: Option<&'a str>,
}

impl<'a> MessageId<'a> {
    /// Starts the connection part of the ids that the broker makes itself.
    pub const BROKER_PREFIX: &'static str = "ID:restante-";

    /// For a copy that the broker has made, the id that it reads as, in the fields that it came
    /// from. This is for clients that ignore `foreign`.
    pub fn original(self) -> Self {
        let parse = |text: &'a str| {
            let mut parts = text.rsplitn(4, ':');
            let mut number = || parts.next()?.parse().ok();
            let (sequence, producer, session) = (number()?, number()?, number()?);
            Some(Self {
                connection: parts.next()?,
                session,
                producer,
                sequence,
                foreign: None,
            })
        };
        let is_copy = self.connection.starts_with(Self::BROKER_PREFIX);
        self.foreign
            .filter(|_| is_copy)
            .and_then(parse)
            .unwrap_or(self)
    }
}

impl fmt::Display for MessageId<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.foreign {
            Some(text) if text.starts_with("ID:") => formatter.write_str(text),
            Some(text) => write!(formatter, "ID:{text}"),
            None => write!(
                formatter,
                "{}:{}:{}:{}",
                self.connection, self.session, self.producer, self.sequence
            ),
        }
    }
}

/// What a body's bytes mean when it is not compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    #[default]
    Empty = 0,
    /// UTF-8, in which a lone surrogate from Java keeps its three-byte form.
    Text = 1,
    Bytes = 2,
    /// Encoded [`Properties`].
    Map = 3,
    /// Encoded [`Values`].
    Stream = 4,
    /// A Java serialization stream, never looked into.
    Object = 5,
    /// Encoded [`Properties`] that say where the content is kept.
    Blob = 6,
}

impl BodyKind {
    /// Indexed by stored code.
    pub const ALL: [Self; 7] = [
        Self::Empty,
        Self::Text,
        Self::Bytes,
        Self::Map,
        Self::Stream,
        Self::Object,
        Self::Blob,
    ];

    pub fn word(self) -> &'static str {
        ["empty", "text", "bytes", "map", "stream", "object", "blob"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Body<'a> {
    pub kind: BodyKind,
    /// The bytes are as a JMS client compressed them, and are inflated only for a reader that
    /// cannot do so itself.
    pub compressed: bool,
    /// `None` is JMS's null body, which differs from an empty one.
    pub bytes: Option<&'a [u8]>,
}

impl<'a> Body<'a> {
    pub fn plain(kind: BodyKind, bytes: &'a [u8]) -> Self {
        Self {
            kind,
            compressed: false,
            bytes: Some(bytes),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message<'a> {
    pub id: MessageId<'a>,
    pub persistent: bool,
    pub priority: u8,
    pub timestamp: Timestamp,
    pub expires: Option<Timestamp>,
    pub correlation_id: Option<&'a str>,
    /// JMSType.
    pub type_name: Option<&'a str>,
    pub reply_to: Option<Address<&'a str>>,
    pub group_id: Option<&'a str>,
    pub group_sequence: i32,
    pub user_id: Option<&'a str>,
    /// Where the message was first sent, if the broker has copied it elsewhere since.
    pub original_destination: Option<Address<&'a str>>,
    /// Set by the broker while it keeps the message outside the destination it is meant for.
    pub bound_for: Option<Address<&'a str>>,
    /// Set by the broker: a digest of the publisher's identity, for `noLocal`.
    pub publisher: u64,
    /// Set by the broker on a message that came from another broker, so that it never goes back.
    pub forwarded_by: Option<&'a str>,
    /// What the sender's protocol says beyond JMS, for readers of the same protocol. Its first byte
    /// names that protocol.
    pub extension: Option<&'a [u8]>,
    pub properties: Properties<'a>,
    pub body: Body<'a>,
}

impl Default for Message<'_> {
    fn default() -> Self {
        Self {
            id: MessageId::default(),
            persistent: false,
            priority: DEFAULT_PRIORITY,
            timestamp: Timestamp(0),
            expires: None,
            correlation_id: None,
            type_name: None,
            reply_to: None,
            group_id: None,
            group_sequence: 0,
            user_id: None,
            original_destination: None,
            bound_for: None,
            publisher: 0,
            forwarded_by: None,
            extension: None,
            properties: Properties::default(),
            body: Body::default(),
        }
    }
}

/// Names an XA transaction branch across connections and restarts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xid {
    pub format: i32,
    pub global: Vec<u8>,
    pub branch: Vec<u8>,
}

/// The format, then both parts in hexadecimal, with colons between them.
impl fmt::Display for Xid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [global, branch] = [&self.global, &self.branch].map(hex::encode);
        write!(formatter, "{}:{global}:{branch}", self.format)
    }
}

impl FromStr for Xid {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parse = || {
            let (format, rest) = text.split_once(':')?;
            let (global, branch) = rest.split_once(':')?;
            Some(Self {
                format: format.parse().ok()?,
                global: hex::decode(global).ok()?,
                branch: hex::decode(branch).ok()?,
            })
        };
        parse().ok_or(())
    }
}
