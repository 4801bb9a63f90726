//! AMQP messages to and from the neutral form, by the JMS mapping.
//!
//! What JMS has no place for travels in the message's extension, so that an AMQP consumer gets the
//! message as it was sent.

mod ids;
mod inbound;
mod outbound;
mod values;

pub use inbound::{Scratch, Sections};
pub use outbound::write_message;

use super::codec::Item;
use crate::message::encoding::{Malformed, Reader, Writer};
use crate::message::{Address, AddressKind, BodyKind};

const EXTENSION_MARK: u8 = b'A';
const JAVA_OBJECT: &str = "application/x-java-serialized-object";
const MESSAGE_TYPE: &str = "x-opt-jms-msg-type";
const DESTINATION_KIND: &str = "x-opt-jms-dest";
const REPLY_KIND: &str = "x-opt-jms-reply-to";
/// They are indexed by the value of [`MESSAGE_TYPE`].
const BODY_KINDS: [BodyKind; 6] = [
    BodyKind::Empty,
    BodyKind::Object,
    BodyKind::Map,
    BodyKind::Bytes,
    BodyKind::Stream,
    BodyKind::Text,
];

/// A scheme says what kind of destination it is, and otherwise `kind` does.
pub fn address_of(text: &str, kind: AddressKind) -> Address<&str> {
    Address::with_scheme(text).unwrap_or(Address { kind, name: text })
}

/// How the body's sections are got back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BodyForm {
    /// The neutral body is the content of one data section.
    Data,
    /// It is the content of an amqp-value that is a string.
    String,
    /// It is the content of an amqp-value that is a binary.
    Binary,
    /// It is the sections themselves, which have no counterpart in JMS.
    Sections,
    /// It is a translation, and the extension has the sections.
    Translated,
}

/// The parts that are items are null where the message had none.
struct Extension<'a> {
    form: BodyForm,
    header: Item<'a>,
    annotations: Item<'a>,
    properties: Item<'a>,
    footer: Item<'a>,
    /// These are the keys and values of those application properties whose types JMS lacks.
    exotic_properties: &'a [u8],
    body: &'a [u8],
}

impl<'a> Extension<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend([EXTENSION_MARK, self.form as u8]);
        for item in [self.header, self.annotations, self.properties, self.footer] {
            out.extend_from_slice(item.raw);
        }
        out.put_bytes(self.exotic_properties);
        out.extend_from_slice(self.body);
    }

    fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let forms = [
            BodyForm::Data,
            BodyForm::String,
            BodyForm::Binary,
            BodyForm::Sections,
            BodyForm::Translated,
        ];
        let [EXTENSION_MARK, form @ 0..5, rest @ ..] = bytes else {
            return Err(Malformed("extension"));
        };
        let mut rest = rest;
        let mut next = || Item::take(&mut rest);
        let (header, annotations, properties, footer) = (next()?, next()?, next()?, next()?);
        let mut reader = Reader::new(rest);
        Ok(Self {
            form: forms[usize::from(*form)],
            header,
            annotations,
            properties,
            footer,
            exotic_properties: reader.bytes()?,
            body: reader.rest(),
        })
    }
}
