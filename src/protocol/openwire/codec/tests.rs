use std::time::Duration;

use super::*;
use crate::message::java::values::Spelling;
use crate::message::{self, Address, Body, BodyKind, Message, Properties, Timestamp, Value};

const CONNECTION: &str = "ID:host-40000-1700000000000-1";

fn versions() -> impl Iterator<Item = Version> {
    (Version::OLDEST.0..=Version::NEWEST.0).map(Version)
}

fn encoded<'a>(command: &impl Structure<'a>, version: Version) -> Vec<u8> {
    let mut out = Vec::new();
    encode(command, version, &mut out);
    out
}

fn consumer() -> ConsumerId<'static> {
    ConsumerId {
        connection: CONNECTION.into(),
        session: 1,
        value: 2,
    }
}

fn topic() -> Address<&'static str> {
    Address::topic("eleven.long")
}

fn neutral(body: Body<'_>) -> Message<'_> {
    let id = message::MessageId {
        connection: CONNECTION,
        session: 1,
        producer: 2,
        sequence: 3,
        foreign: None,
    };
    Message {
        id,
        body,
        ..Message::default()
    }
}

fn wire<'a>(message: &Message<'a>) -> WireMessage<'a> {
    WireMessage::from_neutral(message, topic(), Spelling::Modified)
}

fn dispatch(message: WireMessage<'_>) -> MessageDispatch<'_> {
    MessageDispatch {
        consumer: consumer(),
        destination: Some(topic().into()),
        message: Some(message),
        ..MessageDispatch::default()
    }
}

fn ack() -> MessageAck<'static> {
    let id = wire(&neutral(Body::default())).fields.id;
    MessageAck {
        destination: Some(topic().into()),
        consumer: consumer(),
        first: Some(id.clone()),
        last: id,
        ..MessageAck::default()
    }
}

/// One of each kind of field, with nothing set that an old version lacks.
fn samples() -> Vec<Command<'static>> {
    let xid = XaTransactionId {
        format: 1,
        global: b"global",
        branch: b"",
    };
    let mut message = wire(&neutral(Body::default()));
    message.kind = BodyKind::Map;
    message.head.transaction = Some(TransactionId::Xa(xid.clone()));
    message.fields.content = Some(Block::Encoded(
        b"\0\0\0\x01\0\x01k\x0C\0\0\0\x01\x09\0\x01v",
    ));
    message.fields.properties = Some(Block::Encoded(b"\0\0\0\x01\0\x01p\x05\0\0\0\x07"));
    message.fields.advised = Some(Box::new(Command::DestinationInfo(
        DestinationInfo::default(),
    )));
    let exception = Some(Exception {
        class: "a.B".into(),
        message: "a\0😀".into(),
    });
    vec![
        Command::Message(message.clone()),
        Command::MessageDispatch(dispatch(message)),
        Command::MessageAck(ack()),
        Command::WireFormatInfo(WireFormatInfo {
            properties: b"\0\0\0\x01\0\x0CMaxFrameSize\x06\0\0\0\0\0\0\0\x01",
            ..WireFormatInfo::default()
        }),
        Command::BrokerInfo(BrokerInfo {
            peers: Some(vec![BrokerInfo::default()]),
            ..BrokerInfo::default()
        }),
        Command::ConnectionInfo(ConnectionInfo {
            user: Some("user".into()),
            ..ConnectionInfo::default()
        }),
        Command::ConnectionControl(ConnectionControl::default()),
        Command::ConsumerInfo(ConsumerInfo {
            subscription_name: Some("name".into()),
            ..ConsumerInfo::default()
        }),
        Command::RemoveInfo(RemoveInfo {
            object: Some(ObjectId::Consumer(consumer())),
            ..RemoveInfo::default()
        }),
        Command::TransactionInfo(TransactionInfo {
            operation: TransactionOperation::End,
            ..TransactionInfo::default()
        }),
        Command::ExceptionResponse(ExceptionResponse {
            exception,
            ..ExceptionResponse::default()
        }),
        Command::DataArrayResponse(DataArrayResponse {
            transactions: vec![xid],
            ..DataArrayResponse::default()
        }),
    ]
}

#[test]
fn frames_match_those_of_the_java_client() {
    let version = Version::NEWEST;
    let response = Response {
        correlation: 1,
        ..Response::default()
    };
    assert_eq!(
        encoded(&response, version),
        b"\0\0\0\x0A\x1E\0\0\0\0\0\0\0\0\x01"
    );
    assert_eq!(
        encoded(&KeepAliveInfo::default(), version),
        b"\0\0\0\x06\x0A\0\0\0\0\0"
    );
    let message = wire(&neutral(Body::plain(BodyKind::Bytes, &[0; 100])));
    assert_eq!(encoded(&message, version).len(), 317);
    assert_eq!(encoded(&dispatch(message), version).len(), 394);
    assert_eq!(encoded(&ack(), version).len(), 221);
}

#[test]
fn commands_come_back_in_every_version() {
    for version in versions() {
        for command in samples() {
            let frame = encoded(&command, version);
            assert_eq!(decode(&frame[SIZE_BYTES..], version), Ok(command));
        }
    }
}

#[test]
fn each_version_has_its_own_fields() {
    let growth = |command: Command<'_>| -> Vec<usize> {
        let length = |version| encoded(&command, version).len();
        versions()
            .map(|version| length(version) - length(Version::OLDEST))
            .collect()
    };
    let message = wire(&neutral(Body::default()));
    assert_eq!(growth(Command::Message(message)), [0, 0, 0, 0, 2, 2, 2]);
    assert_eq!(growth(Command::MessageAck(ack())), [0, 1, 1, 1, 3, 3, 3]);
    assert_eq!(
        growth(Command::ConsumerInfo(Default::default())),
        [0, 0, 0, 0, 1, 1, 1]
    );
    assert_eq!(
        growth(Command::ConnectionInfo(Default::default())),
        [0, 0, 1, 1, 1, 1, 1]
    );
    assert_eq!(
        growth(Command::ConnectionControl(Default::default())),
        [0, 0, 1, 1, 1, 1, 1]
    );
}

fn assert_survives_the_wire(message: Message<'_>) {
    let frame = encoded(&wire(&message), Version::NEWEST);
    let Ok(Command::Message(decoded)) = decode(&frame[SIZE_BYTES..], Version::NEWEST) else {
        panic!("no message in {frame:?}");
    };
    assert_eq!(decoded.to_neutral(&mut Scratch::default()), Ok(message));
}

#[test]
fn every_header_survives_the_wire() {
    let properties = Properties::default().changed(&[("😀", Some(Value::Text("a\0😀")))]);
    let mut message = Message {
        persistent: true,
        priority: 9,
        timestamp: Timestamp(5),
        expires: Some(Timestamp(6)),
        correlation_id: Some("correlation 😀"),
        type_name: Some(""),
        reply_to: Some(Address::queue("replies")),
        group_id: Some("group"),
        group_sequence: -1,
        user_id: Some("user"),
        original_destination: Some(Address::topic("first")),
        properties: Properties(&properties),
        ..neutral(Body::default())
    };
    message.id.foreign = Some("foreign");
    assert_survives_the_wire(message);
}

#[test]
fn every_kind_of_body_survives_the_wire() {
    let blob = Properties::default().changed(&[
        ("url", Some(Value::Text("ftp://host/file"))),
        ("mime_type", Some(Value::Null)),
        ("deleted_by_broker", Some(Value::Bool(true))),
    ]);
    assert_survives_the_wire(neutral(Body::plain(BodyKind::Blob, &blob)));
    for (kind, bytes) in [
        (BodyKind::Text, &b""[..]),
        (
            BodyKind::Text,
            b"NUL \0, emoji \xF0\x9F\x98\x80, half of it \xED\xA0\xBD",
        ),
        (BodyKind::Bytes, b"\0\xFF"),
        (BodyKind::Object, b"\xAC\xED"),
        (BodyKind::Map, &blob),
        (BodyKind::Stream, &[0, 1, 1]),
    ] {
        let plain = Body::plain(kind, bytes);
        let compressed = !bytes.is_empty();
        for body in [
            plain,
            Body {
                bytes: None,
                ..plain
            },
            Body {
                compressed,
                ..plain
            },
        ] {
            assert_survives_the_wire(neutral(body));
        }
    }
}

#[test]
fn a_text_body_is_borrowed_from_its_frame() {
    let message = neutral(Body::plain(BodyKind::Text, "héllo".as_bytes()));
    let frame = encoded(&wire(&message), Version::NEWEST);
    let Ok(Command::Message(decoded)) = decode(&frame[SIZE_BYTES..], Version::NEWEST) else {
        panic!("no message in {frame:?}");
    };
    let mut scratch = Scratch::default();
    let body = decoded.to_neutral(&mut scratch).unwrap().body;
    assert!(frame.as_ptr_range().contains(&body.bytes.unwrap().as_ptr()));
}

#[test]
fn an_offer_comes_back() {
    let offer = Offer {
        version: Version(9),
        max_inactivity: Some(Duration::from_secs(3)),
        max_frame_bytes: Some(1000),
        provider_name: "name".into(),
        provider_version: "1.2".into(),
    };
    let mut frame = Vec::new();
    offer.write(&mut frame);
    assert_eq!(frame[SIZE_BYTES..][..13], *b"\x01ActiveMQ\0\0\0\x09");
    let Ok(Command::WireFormatInfo(info)) = decode(&frame[SIZE_BYTES..], Version::NEWEST) else {
        panic!("no greeting in {frame:?}");
    };
    assert_eq!(Offer::read(&info), Ok(offer));
}

#[test]
fn a_frame_that_is_cut_or_padded_is_refused() {
    for command in samples() {
        let mut frame = encoded(&command, Version::NEWEST).split_off(SIZE_BYTES);
        for length in 0..frame.len() {
            assert!(decode(&frame[..length], Version::NEWEST).is_err());
        }
        frame.push(0);
        assert!(decode(&frame, Version::NEWEST).is_err());
    }
}

#[test]
fn errors_name_their_cause() {
    let error = |frame: &[u8]| decode(frame, Version::NEWEST).unwrap_err().to_string();
    assert_eq!(error(&[90]), "type 90 is not a supported Command");
    assert_eq!(
        error(b"\x04\0\0\0\0\0\0"),
        "a required SessionId is missing"
    );
    assert_eq!(
        error(b"\x04\0\0\0\0\0\x01\x78"),
        "type 120 is not a supported SessionId"
    );
    let peers_within_peers = b"\x02\0\0\0\0\0\0\0\x01\0\x01\x01".repeat(100_000);
    assert_eq!(
        error(&peers_within_peers),
        "malformed frame: it is nested too deeply"
    );
}

/// Whatever decodes has to convert without a panic, and to encode to what decodes the same again.
fn exercise(frame: &[u8], version: Version) -> bool {
    let _ = (peek_header(frame), SendHead::peek(frame, version));
    let Ok(command) = decode(frame, version) else {
        return false;
    };
    match &command {
        Command::WireFormatInfo(info) => drop(Offer::read(info)),
        Command::Message(message) => drop(
            message
                .to_neutral(&mut Scratch::default())
                .map(|it| encoded(&wire(&it), version)),
        ),
        _ => {}
    }
    let again = encoded(&command, version);
    assert_eq!(decode(&again[SIZE_BYTES..], version), Ok(command));
    true
}

#[test]
fn mutated_frames_never_panic() {
    let (samples, versions) = (samples(), versions().collect::<Vec<_>>());
    let mut decoded = 0;
    for seed in 1..=50_000_u64 {
        let mut state = seed;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        let version = versions[below(versions.len())];
        let mut frame = encoded(&samples[below(samples.len())], version).split_off(SIZE_BYTES);
        for _ in 0..=below(3) {
            let at = below(frame.len());
            match below(4) {
                0 => frame.insert(at, below(256) as u8),
                1 => drop(frame.remove(at)),
                2 => frame[at] = [0, 1, 0x7F, 0x80, 0xC0, 0xED, 0xFF][below(7)],
                _ => frame[at] = below(256) as u8,
            }
        }
        let outcome = std::panic::catch_unwind(|| exercise(&frame, version));
        decoded += usize::from(outcome.unwrap_or_else(|_| panic!("with seed {seed}")));
    }
    assert!(decoded > 1000, "only {decoded} mutations decoded");
}
