//! The first frame in each direction, which settles the version and the encoding.

use std::time::Duration;

use super::fields::{Decoder, Encoder, Field};
use super::{Undecodable, Version, WireFormatInfo};
use crate::message::encoding::Malformed;
use crate::message::java::values::{self, Spelling};
use crate::message::{Properties, Value};

/// The name that we give in an offer.
pub const PROVIDER: &str = "Restante";

const MAGIC: [u8; 8] = *b"ActiveMQ";

const MAX_INACTIVITY: &str = "MaxInactivityDuration";
const MAX_FRAME_SIZE: &str = "MaxFrameSize";
const PROVIDER_NAME: &str = "ProviderName";
const PROVIDER_VERSION: &str = "ProviderVersion";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Magic;

impl Field<'_> for Magic {
    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Undecodable> {
        match decoder.input.array()? {
            MAGIC => Ok(Self),
            _ => Err(Malformed("greeting: it does not say ActiveMQ").into()),
        }
    }

    fn write(&self, encoder: &mut Encoder<'_>) {
        encoder.out.extend_from_slice(&MAGIC);
    }
}

/// What one end proposes. Both then use the lower of each number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub version: Version,
    /// How long an end may stay silent. `None` from either end turns keep-alive off.
    pub max_inactivity: Option<Duration>,
    pub max_frame_bytes: Option<u64>,
    pub provider_name: String,
    pub provider_version: String,
}

impl Offer {
    pub fn read(info: &WireFormatInfo<'_>) -> Result<Self, Malformed> {
        let mut encoded = Vec::new();
        if !info.properties.is_empty() {
            values::read_map(info.properties, &mut encoded)?;
        }
        let properties = Properties(&encoded);
        let positive = |name| match properties.get(name) {
            Some(Value::Long(number @ 1..)) => Some(number.unsigned_abs()),
            _ => None,
        };
        let text = |name| match properties.get(name) {
            Some(Value::Text(text)) => text.to_owned(),
            _ => String::new(),
        };
        Ok(Self {
            version: Version(info.version),
            max_inactivity: positive(MAX_INACTIVITY).map(Duration::from_millis),
            max_frame_bytes: positive(MAX_FRAME_SIZE),
            provider_name: text(PROVIDER_NAME),
            provider_version: text(PROVIDER_VERSION),
        })
    }

    /// Appends the frame. It turns down every option of the encoding, which binds the other end.
    pub fn write(&self, out: &mut Vec<u8>) {
        let inactivity = self.max_inactivity.unwrap_or_default().as_millis();
        let inactivity = i64::try_from(inactivity).unwrap_or(i64::MAX);
        let frame_bytes = self.max_frame_bytes.and_then(|bytes| bytes.try_into().ok());
        // A peer writes no keep-alive before this delay, so it has to lie within the inactivity.
        let initial_delay = Value::Long(inactivity / 3);
        let mut encoded = Vec::new();
        for (name, value) in [
            ("TightEncodingEnabled", Value::Bool(false)),
            ("CacheEnabled", Value::Bool(false)),
            ("StackTraceEnabled", Value::Bool(false)),
            ("SizePrefixDisabled", Value::Bool(false)),
            // A client applies the outcome to its own socket.
            ("TcpNoDelayEnabled", Value::Bool(true)),
            (MAX_INACTIVITY, Value::Long(inactivity)),
            // As Java and C++ spell it, and as .NET does.
            ("MaxInactivityDurationInitalDelay", initial_delay),
            ("MaxInactivityDurationInitialDelay", initial_delay),
            (MAX_FRAME_SIZE, Value::Long(frame_bytes.unwrap_or(i64::MAX))),
            (PROVIDER_NAME, Value::Text(&self.provider_name)),
            (PROVIDER_VERSION, Value::Text(&self.provider_version)),
        ] {
            value.encode_named(name, &mut encoded);
        }
        let mut properties = Vec::new();
        values::put_map(&mut properties, Properties(&encoded), Spelling::Modified);
        let info = WireFormatInfo {
            magic: Magic,
            version: self.version.0,
            properties: &properties,
        };
        super::encode(&info, self.version, out);
    }
}
