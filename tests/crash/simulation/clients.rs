//! The clients' ends of real OpenWire and STOMP sessions.
//!
//! The simulation reads each frame as soon as the session has written it, and so knows what the
//! broker did. It takes a frame for a promise only once the frame has passed its fence.

use restante::broker::{Broker, ConnectionId};
use restante::config::Config;
use restante::message::java::values::Spelling;
use restante::message::{Message, Value};
use restante::protocol::Loopback;
use restante::protocol::openwire::OpenWireSession;
use restante::protocol::openwire::codec::{
    self, Command, ConnectionInfo, Header, Offer, SIZE_BYTES, Scratch, Version, WireMessage,
};
use restante::protocol::stomp::StompSession;
use restante::protocol::stomp::frame::{self, Decoder, FrameLimits, FrameWriter};
use restante::time::Now;

use super::Outcome;
use super::world::{Arrival, Sent, Subscriber};

pub const WITH_RESPONSE: Header = Header {
    id: 1,
    response_required: true,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    OpenWire,
    Stomp,
}

/// The end of a frame in a connection's output.
#[derive(Clone, Copy, Debug)]
pub struct Offset {
    connection: ConnectionId,
    bytes: usize,
}

impl Offset {
    pub fn has_reached_client(self, network: &mut Loopback) -> bool {
        network.socket(self.connection).received.len() >= self.bytes
    }
}

pub enum Heard {
    Done,
    /// An XA transaction's vote that it has nothing to commit.
    ReadOnly,
    Refusal(String),
    /// The number of the consumer, the message, and the name by which an ack knows it.
    Delivery(i64, Outcome<Arrival>, String),
}

pub struct Client {
    pub id: ConnectionId,
    pub protocol: Protocol,
    /// How much of the output has been read.
    read: usize,
}

impl Client {
    /// Opens a socket and logs in. With `resends`, an OpenWire client says that it fails over.
    pub fn connect(
        network: &mut Loopback,
        broker: &mut Broker,
        protocol: Protocol,
        client_id: &str,
        resends: bool,
        now: Now,
    ) -> Self {
        let (config, mut greeting): (&Config, _) = (broker.config(), Vec::new());
        let id = match protocol {
            Protocol::OpenWire => {
                let offer = Offer {
                    version: Version::NEWEST,
                    max_inactivity: None,
                    max_frame_bytes: None,
                    provider_name: String::new(),
                    provider_version: String::new(),
                };
                offer.write(&mut greeting);
                greeting.extend(openwire(&Command::ConnectionInfo(ConnectionInfo {
                    connection: codec::ConnectionId {
                        value: client_id.into(),
                    },
                    client_id: Some(client_id.into()),
                    fault_tolerant: resends,
                    ..ConnectionInfo::default()
                })));
                network.open(OpenWireSession::new(config))
            }
            Protocol::Stomp => {
                greeting = stomp(
                    "CONNECT",
                    &[("accept-version", "1.2"), ("client-id", client_id)],
                    &[],
                );
                network.open(StompSession::new(config))
            }
        };
        let client = Self {
            id,
            protocol,
            read: 0,
        };
        client.write(network, broker, &greeting, now);
        client
    }

    /// The session takes the bytes at once, and not only in the next turn.
    pub fn write(&self, network: &mut Loopback, broker: &mut Broker, bytes: &[u8], now: Now) {
        let socket = network.socket(self.id);
        socket.input.extend(bytes);
        for _greeting_then_login in 0..2 {
            if !socket.input.is_empty() {
                socket.serve(broker, now);
            }
        }
        assert!(socket.input.is_empty(), "the session has left a request");
    }

    /// The frames that have been written since the last call, whether they are released or not.
    pub fn read(&mut self, network: &mut Loopback) -> Vec<(Heard, Offset)> {
        let socket = network.socket(self.id);
        let unread_received = socket.received.get(self.read..).unwrap_or_default();
        let bytes = [
            unread_received,
            &socket.unreleased()[self.read.saturating_sub(socket.received.len())..],
        ]
        .concat();
        let (mut rest, mut frames) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let (heard, length) = match self.protocol {
                Protocol::OpenWire => read_openwire(rest),
                Protocol::Stomp => read_stomp(rest),
            };
            rest = &rest[length..];
            self.read += length;
            frames.extend(heard.map(|heard| {
                (
                    heard,
                    Offset {
                        connection: self.id,
                        bytes: self.read,
                    },
                )
            }));
        }
        frames
    }
}

pub fn openwire(command: &Command<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    codec::encode(command, Version::NEWEST, &mut bytes);
    bytes
}

pub fn stomp(command: &'static str, headers: &[(&'static str, &str)], body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = FrameWriter::new(&mut bytes, frame::Version::V1_2, command);
    headers
        .iter()
        .fold(&mut writer, |writer, (name, value)| {
            writer.header(name, value)
        })
        .finish(body);
    bytes
}

pub fn openwire_send(
    sent: &Sent,
    header: Header,
    transaction: Option<codec::TransactionId<'_>>,
    now: Now,
) -> Vec<u8> {
    let mut properties = Vec::new();
    for (name, value) in sent.properties(now) {
        Value::Text(&value).encode_named(name, &mut properties);
    }
    let message: Message<'_> = sent.message(&properties);
    let mut wire = WireMessage::from_neutral(&message, sent.to.address(), Spelling::Modified);
    (wire.head.header, wire.head.transaction) = (header, transaction);
    openwire(&Command::Message(wire))
}

pub fn stomp_send(sent: &Sent, wants_receipt: bool, now: Now) -> Vec<u8> {
    let to = sent
        .to
        .address()
        .parts()
        .map(stomp_name)
        .collect::<Vec<_>>()
        .join(",");
    let mut headers = sent.properties(now);
    headers.extend([
        ("destination", to),
        ("persistent", sent.is_persistent.to_string()),
        ("priority", sent.priority.to_string()),
        ("content-length", sent.size.to_string()),
    ]);
    headers.extend(sent.expires.map(|time| ("expires", time.0.to_string())));
    headers.extend(wants_receipt.then(|| ("receipt", "1".to_owned())));
    let headers: Vec<_> = headers
        .iter()
        .map(|(name, value)| (*name, value.as_str()))
        .collect();
    stomp("SEND", &headers, sent.body())
}

pub fn stomp_name(address: restante::message::Address<&str>) -> String {
    format!(
        "/{}/{}",
        if address.kind.is_topic() {
            "topic"
        } else {
            "queue"
        },
        address.name
    )
}

fn read_openwire(bytes: &[u8]) -> (Option<Heard>, usize) {
    let (size, frame) = codec::split_frame(bytes).unwrap();
    let heard = match codec::decode(&frame[..size], Version::NEWEST).unwrap() {
        Command::IntegerResponse(vote) if vote.result != 0 => Some(Heard::ReadOnly),
        Command::Response(_) | Command::IntegerResponse(_) => Some(Heard::Done),
        Command::ExceptionResponse(codec::ExceptionResponse { exception, .. })
        | Command::ConnectionError(codec::ConnectionError { exception, .. }) => {
            Some(Heard::Refusal(exception.unwrap().message.into()))
        }
        Command::MessageDispatch(dispatch) => {
            let (wire, mut scratch) = (dispatch.message.unwrap(), Scratch::default());
            let subscriber = Subscriber::numbered(dispatch.consumer.session);
            let arrival = Arrival::of_message(
                subscriber,
                &wire.to_neutral(&mut scratch).unwrap(),
                dispatch.redeliveries > 0,
            );
            Some(Heard::Delivery(
                dispatch.consumer.value,
                arrival,
                wire.fields.id.broker_sequence.to_string(),
            ))
        }
        _ => None,
    };
    (heard, SIZE_BYTES + size)
}

fn read_stomp(bytes: &[u8]) -> (Option<Heard>, usize) {
    let mut decoder = Decoder::new(FrameLimits {
        head_bytes: usize::MAX,
        headers: usize::MAX,
        body_bytes: usize::MAX,
    });
    decoder.version = frame::Version::V1_2;
    let decoded = decoder.decode(bytes).unwrap();
    let heard = decoded.frame.and_then(|frame| {
        let header = |name: &str| frame.header(name).map(|value| value.to_string());
        match frame.command {
            "RECEIPT" => Some(Heard::Done),
            "ERROR" => Some(Heard::Refusal(header("message").unwrap())),
            "MESSAGE" => {
                let arrival = Arrival::new(
                    Subscriber::OVER_STOMP,
                    frame.body,
                    header,
                    header("redelivered").as_deref() == Some("true"),
                );
                Some(Heard::Delivery(
                    header("subscription").unwrap().parse().unwrap(),
                    arrival,
                    header("ack").unwrap(),
                ))
            }
            _ => None,
        }
    });
    (heard, decoded.consumed)
}
