//! A message on its way from one member of a distributed topic to another.

use super::Message;
use super::encoding::{Malformed, Reader, Writer};

const VERSION: u8 = 1;

/// A message's place among those that one forwarder sends. Numbers rise, but are not dense, and a
/// message keeps its number when it is sent again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub number: u64,
    /// Of the message sent before it on the same connection, or 0.
    pub previous: u64,
    /// Of the last message that was confirmed on that connection when this one left, or 0.
    pub confirmed: u64,
}

/// What a receiver is to make of a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Next,
    Repeat,
    /// One before it is missing, and is unconfirmed. Both will be sent again.
    Early,
    /// Some before it are missing, and were confirmed. They will never come.
    AfterLoss,
}

impl Place {
    /// `latest` is the number of the last message taken from this forwarder, or 0.
    pub fn standing(self, latest: u64) -> Standing {
        if self.number <= latest {
            Standing::Repeat
        } else if self.previous <= latest {
            Standing::Next
        } else if self.confirmed <= latest {
            Standing::Early
        } else {
            Standing::AfterLoss
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope<'a> {
    /// The name of the member that took the message from its publisher.
    pub origin: &'a str,
    /// Tells the origin's forwarder from an earlier one, whose numbers may have been higher.
    pub incarnation: u64,
    pub place: Place,
    pub topic: &'a str,
    pub message: Message<'a>,
}

impl<'a> Envelope<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(VERSION);
        out.put_text(self.origin);
        out.put_number(self.incarnation);
        out.put_number(self.place.number);
        out.put_number(self.place.previous);
        out.put_number(self.place.confirmed);
        out.put_text(self.topic);
        self.message.encode(out);
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        if reader.byte()? != VERSION {
            return Err(Malformed("envelope version"));
        }
        Ok(Self {
            origin: reader.text()?,
            incarnation: reader.number()?,
            place: Place {
                number: reader.number()?,
                previous: reader.number()?,
                confirmed: reader.number()?,
            },
            topic: reader.text()?,
            message: Message::decode(reader.rest())?,
        })
    }
}
