//! Why a packet is refused, as MQTT 5's reason codes have it.

use crate::broker::{Refusal, RefusalKind};
use crate::message::encoding::Malformed;

pub const SUCCESS: u8 = 0x00;
pub const NO_SUBSCRIPTION: u8 = 0x11;
/// Every code from this one up is a failure.
pub const UNSPECIFIED: u8 = 0x80;
pub const MALFORMED: u8 = 0x81;
pub const PROTOCOL_ERROR: u8 = 0x82;
pub const NOT_ACCEPTED: u8 = 0x83;
pub const BAD_VERSION: u8 = 0x84;
pub const BAD_CLIENT_ID: u8 = 0x85;
pub const BAD_PASSWORD: u8 = 0x86;
pub const NOT_AUTHORIZED: u8 = 0x87;
pub const SHUTTING_DOWN: u8 = 0x8b;
pub const BAD_AUTHENTICATION_METHOD: u8 = 0x8c;
pub const TAKEN_OVER: u8 = 0x8e;
pub const BAD_FILTER: u8 = 0x8f;
pub const BAD_TOPIC: u8 = 0x90;
pub const UNKNOWN_PACKET_ID: u8 = 0x92;
pub const BAD_TOPIC_ALIAS: u8 = 0x94;
pub const TOO_LARGE: u8 = 0x95;
pub const QUOTA_EXCEEDED: u8 = 0x97;
pub const ADMINISTRATIVE_ACTION: u8 = 0x98;

#[derive(Clone, Debug)]
pub struct Reason {
    pub code: u8,
    pub text: String,
}

impl Reason {
    pub fn new(code: u8, text: impl Into<String>) -> Self {
        Self {
            code,
            text: text.into(),
        }
    }

    /// The return code of a CONNACK before MQTT 5. `None` where the connection is only closed.
    pub fn return_code(&self) -> Option<u8> {
        match self.code {
            MALFORMED | PROTOCOL_ERROR | TOO_LARGE => None,
            BAD_VERSION => Some(1),
            BAD_CLIENT_ID => Some(2),
            BAD_PASSWORD => Some(4),
            NOT_AUTHORIZED => Some(5),
            _ => Some(3),
        }
    }
}

impl From<Malformed> for Reason {
    fn from(malformed: Malformed) -> Self {
        Self::new(MALFORMED, malformed.to_string())
    }
}

impl From<Refusal> for Reason {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::InvalidClientId => BAD_CLIENT_ID,
            RefusalKind::InvalidDestination => BAD_TOPIC,
            RefusalKind::Security => NOT_AUTHORIZED,
            RefusalKind::NoRoom => QUOTA_EXCEEDED,
            _ => NOT_ACCEPTED,
        };
        Self::new(code, refusal.reason)
    }
}
