//! A message's stored form: flags, fixed fields, the optional fields present, properties, body.

use super::encoding::{Malformed, Reader, Writer};
use super::{Address, AddressKind, Body, BodyKind, Message, MessageId, Properties, Timestamp};

const PERSISTENT: u64 = 1 << 0;
const HAS_BODY: u64 = 1 << 1;
const COMPRESSED: u64 = 1 << 2;
const EXPIRES: u64 = 1 << 3;
/// From this bit up, one bit for each optional text and then each optional address.
const FIRST_OPTIONAL_BIT: usize = 4;
const HAS_EXTENSION: u64 = 1 << 13;
const KNOWN_FLAGS: u64 = 2 * HAS_EXTENSION - 1;

/// More than the flags, numbers and length prefixes can take together.
const FIXED_FIELDS_BOUND: usize = 160;

impl<'a> Message<'a> {
    fn texts(&self) -> [Option<&'a str>; 6] {
        [
            self.correlation_id,
            self.type_name,
            self.group_id,
            self.user_id,
            self.id.foreign,
            self.forwarded_by,
        ]
    }

    fn addresses(&self) -> [Option<Address<&'a str>>; 3] {
        [self.reply_to, self.original_destination, self.bound_for]
    }

    /// The bytes of headers, properties and body that the sender chose: what size limits count.
    pub fn content_len(&self) -> usize {
        let texts = self.texts().map(|text| text.map_or(0, str::len));
        let names = self.addresses().map(|to| to.map_or(0, |to| to.name.len()));
        texts.iter().sum::<usize>()
            + names.iter().sum::<usize>()
            + self.extension.map_or(0, <[u8]>::len)
            + self.properties.0.len()
            + self.body.bytes.map_or(0, <[u8]>::len)
    }

    /// At least as many bytes as [`Self::encode`] appends.
    pub fn encoded_len_bound(&self) -> usize {
        FIXED_FIELDS_BOUND + self.id.connection.len() + self.content_len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let (texts, addresses) = (self.texts(), self.addresses());
        let present = presence(&texts) | presence(&addresses) << texts.len();
        let flag = |bit: u64, is_set: bool| if is_set { bit } else { 0 };
        out.put_number(
            flag(PERSISTENT, self.persistent)
                | flag(HAS_BODY, self.body.bytes.is_some())
                | flag(COMPRESSED, self.body.compressed)
                | flag(EXPIRES, self.expires.is_some())
                | flag(HAS_EXTENSION, self.extension.is_some())
                | present << FIRST_OPTIONAL_BIT,
        );
        out.extend_from_slice(&[self.body.kind as u8, self.priority]);
        out.put_text(self.id.connection);
        out.put_signed(self.id.session);
        out.put_signed(self.id.producer);
        out.put_signed(self.id.sequence);
        out.put_number(self.timestamp.0);
        out.put_signed(self.group_sequence.into());
        out.put_number(self.publisher);
        if let Some(expires) = self.expires {
            out.put_number(expires.0);
        }
        if present != 0 {
            texts.iter().flatten().for_each(|text| out.put_text(text));
            addresses.iter().flatten().for_each(|to| to.encode(out));
        }
        if let Some(extension) = self.extension {
            out.put_bytes(extension);
        }
        out.put_bytes(self.properties.0);
        out.extend_from_slice(self.body.bytes.unwrap_or_default());
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(bytes);
        let flags = reader.number()?;
        if flags > KNOWN_FLAGS {
            return Err(Malformed("flags: one is unknown"));
        }
        let [kind, priority] = reader.array()?;
        let kind = *BodyKind::ALL
            .get(usize::from(kind))
            .ok_or(Malformed("body kind"))?;
        let connection = reader.text()?;
        let (session, producer, sequence) = (reader.signed()?, reader.signed()?, reader.signed()?);
        let timestamp = Timestamp(reader.number()?);
        let group_sequence = reader.narrow()?;
        let publisher = reader.number()?;
        let expires = (flags & EXPIRES != 0).then(|| reader.number().map(Timestamp));
        let expires = expires.transpose()?;
        let mut present = flags >> FIRST_OPTIONAL_BIT;
        let [
            correlation_id,
            type_name,
            group_id,
            user_id,
            foreign,
            forwarded_by,
        ] = optionals(&mut present, || reader.text())?;
        let [reply_to, original_destination, bound_for] =
            optionals(&mut present, || Address::decode(reader))?;
        Ok(Self {
            id: MessageId {
                connection,
                session,
                producer,
                sequence,
                foreign,
            },
            persistent: flags & PERSISTENT != 0,
            priority,
            timestamp,
            expires,
            correlation_id,
            type_name,
            reply_to,
            group_id,
            group_sequence,
            user_id,
            original_destination,
            bound_for,
            publisher,
            forwarded_by,
            extension: (flags & HAS_EXTENSION != 0)
                .then(|| reader.bytes())
                .transpose()?,
            properties: Properties(reader.bytes()?),
            body: Body {
                kind,
                compressed: flags & COMPRESSED != 0,
                bytes: (flags & HAS_BODY != 0).then(|| reader.rest()),
            },
        })
    }
}

/// A bit for each field, from the lowest.
fn presence<T>(fields: &[Option<T>]) -> u64 {
    (fields.iter().rev()).fold(0, |bits, field| bits << 1 | u64::from(field.is_some()))
}

/// Reads the fields whose bits are set among the lowest `N` of `present`, and shifts those out.
#[inline(always)]
fn optionals<T: Copy, const N: usize>(
    present: &mut u64,
    mut read: impl FnMut() -> Result<T, Malformed>,
) -> Result<[Option<T>; N], Malformed> {
    let mut fields = [None; N];
    if *present == 0 {
        return Ok(fields);
    }
    for field in &mut fields {
        if *present & 1 != 0 {
            *field = Some(read()?);
        }
        *present >>= 1;
    }
    Ok(fields)
}

impl<'a> Address<&'a str> {
    pub fn encode(self, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        out.put_text(self.name);
    }

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let kind = AddressKind::ALL.get(usize::from(reader.byte()?));
        Ok(Self {
            kind: *kind.ok_or(Malformed("address kind"))?,
            name: reader.text()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full_message() -> Message<'static> {
        Message {
            id: MessageId {
                connection: "ID:host-1",
                session: i64::MIN,
                producer: i64::MAX,
                sequence: i64::MIN,
                foreign: Some("foreign"),
            },
            persistent: true,
            priority: 9,
            timestamp: Timestamp::NEVER,
            expires: Some(Timestamp::NEVER),
            correlation_id: Some("correlation"),
            type_name: Some(""),
            reply_to: Some(Address::queue("replies")),
            group_id: Some("group"),
            group_sequence: -1,
            user_id: Some("user"),
            original_destination: Some(Address::topic("first")),
            bound_for: Some(Address::topic("next")),
            publisher: u64::MAX,
            forwarded_by: Some("peer"),
            extension: Some(b"own"),
            properties: Properties(&[1, b'k', 0]),
            body: Body::plain(BodyKind::Text, b"hello"),
        }
    }

    #[test]
    fn a_message_comes_back_as_it_was_stored() {
        for message in [Message::default(), full_message()] {
            let mut bytes = Vec::new();
            message.encode(&mut bytes);
            assert_eq!(Message::decode(&bytes), Ok(message));
            assert!(bytes.len() <= message.encoded_len_bound());
        }
    }

    #[test]
    fn an_unknown_flag_is_refused() {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        Message::default().encode(&mut known);
        unknown.put_number(KNOWN_FLAGS + 1);
        unknown.extend(&known[1..]);
        assert_eq!(
            Message::decode(&unknown),
            Err(Malformed("flags: one is unknown"))
        );
    }

    #[test]
    fn a_message_cut_inside_its_headers_is_malformed() {
        let mut bytes = Vec::new();
        full_message().encode(&mut bytes);
        for length in 0..bytes.len() - b"hello".len() {
            assert!(Message::decode(&bytes[..length]).is_err(), "at {length}");
        }
    }
}
