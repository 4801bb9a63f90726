//! A scripted client and its session, joined to a broker in memory.

use std::time::Duration;

use crate::broker::{self, Broker};
use crate::config::Config;
use crate::message::java::values::Spelling;
use crate::message::{self, Address, Body, BodyKind, Message, Timestamp};
use crate::protocol::loopback::{Loopback, Socket};
use crate::protocol::openwire::OpenWireSession;
use crate::protocol::openwire::codec::*;
use crate::time::Now;

pub const MAX_MESSAGE_BYTES: usize = 1000;
pub const SYNC: Header = Header {
    id: 7,
    response_required: true,
};
const NOW: Now = Now::starting_at(Timestamp(1_800_000_000_000));
const CONNECTION: &str = "ID:test-1";

pub struct Client {
    broker: Broker,
    pub network: Loopback,
    pub id: broker::ConnectionId,
    pub now: Now,
    version: Version,
}

fn config() -> Config {
    let mut config = Config {
        data: None,
        ..Config::default()
    };
    config.limits.max_message_bytes = MAX_MESSAGE_BYTES;
    config
}

pub fn offer(version: i32) -> Offer {
    Offer {
        version: Version(version),
        max_inactivity: Some(Duration::from_secs(3)),
        max_frame_bytes: None,
        provider_name: String::new(),
        provider_version: String::new(),
    }
}

pub fn login() -> ConnectionInfo<'static> {
    ConnectionInfo {
        header: SYNC,
        connection: ConnectionId {
            value: CONNECTION.into(),
        },
        client_id: Some("client".into()),
        fault_tolerant: true,
        ..ConnectionInfo::default()
    }
}

pub fn consumer() -> ConsumerId<'static> {
    ConsumerId {
        connection: CONNECTION.into(),
        session: 1,
        value: 1,
    }
}

pub fn subscription() -> Command<'static> {
    Command::ConsumerInfo(ConsumerInfo {
        header: SYNC,
        consumer: consumer(),
        destination: Some(Address::queue("orders").into()),
        prefetch: 10,
        ..ConsumerInfo::default()
    })
}

pub fn text(sequence: i64, text: &str) -> WireMessage<'_> {
    let message = Message {
        id: message::MessageId {
            connection: CONNECTION,
            sequence,
            ..Default::default()
        },
        persistent: true,
        body: Body::plain(BodyKind::Text, text.as_bytes()),
        ..Message::default()
    };
    let mut wire =
        WireMessage::from_neutral(&message, Address::queue("orders"), Spelling::Modified);
    wire.head.header = SYNC;
    wire
}

pub fn ack<'a>(first: &MessageId<'a>, last: &MessageId<'a>) -> MessageAck<'a> {
    MessageAck {
        consumer: consumer(),
        first: Some(first.clone()),
        last: last.clone(),
        count: if first == last { 1 } else { 2 },
        ..MessageAck::default()
    }
}

/// What the broker wrote.
pub struct Replies {
    pub bytes: Vec<u8>,
    version: Version,
}

impl Replies {
    pub fn commands(&self) -> Vec<Command<'_>> {
        let (mut rest, mut commands) = (&self.bytes[..], Vec::new());
        while let Some((size, frame)) = split_frame(rest) {
            commands.push(decode(frame, self.version).unwrap());
            rest = &rest[SIZE_BYTES + size..];
        }
        commands
    }

    /// A line for each command.
    pub fn summary(&self) -> Vec<String> {
        self.commands().into_iter().map(summarize).collect()
    }

    pub fn delivered_ids(&self) -> Vec<MessageId<'_>> {
        let id = |command| match command {
            Command::MessageDispatch(dispatch) => Some(dispatch.message?.fields.id),
            _ => None,
        };
        self.commands().into_iter().filter_map(id).collect()
    }
}

fn summarize(command: Command<'_>) -> String {
    match command {
        Command::WireFormatInfo(_) => "greeting".into(),
        Command::BrokerInfo(_) => "broker".into(),
        Command::KeepAliveInfo(_) => "beat".into(),
        Command::Response(Response { correlation: 7, .. }) => "ok".into(),
        Command::ProducerAck(ack) => format!("window {}", ack.size),
        Command::ExceptionResponse(ExceptionResponse {
            exception: Some(it),
            correlation: 7,
            ..
        }) => {
            format!("{}: {}", it.class, it.message)
        }
        Command::ConnectionError(ConnectionError {
            exception: Some(it),
            ..
        }) => {
            format!("listener: {}", it.message)
        }
        Command::MessageDispatch(MessageDispatch {
            message: Some(wire),
            ..
        }) => {
            let mut scratch = Scratch::default();
            let body = wire.to_neutral(&mut scratch).unwrap().body;
            String::from_utf8_lossy(body.bytes.unwrap_or_default()).into()
        }
        other => format!("{other:?}"),
    }
}

impl Client {
    pub fn new() -> Self {
        let mut network = Loopback::default();
        Self {
            broker: Broker::open(&config(), NOW).unwrap(),
            id: network.open(OpenWireSession::new(&config())),
            network,
            now: NOW,
            version: Version::NEWEST,
        }
    }

    pub fn socket(&mut self) -> &mut Socket {
        self.network.socket(self.id)
    }

    pub fn logged_in(offer: &Offer) -> Self {
        let mut client = Self::new();
        client.log_in(offer, login());
        client
    }

    pub fn log_in(&mut self, offer: &Offer, login: ConnectionInfo<'_>) {
        assert_eq!(self.greet(offer).summary(), ["greeting", "broker"]);
        assert_eq!(self.ask(Command::ConnectionInfo(login)), ["ok"]);
    }

    /// The broker is not told that the old socket has gone.
    pub fn open_new_socket(&mut self) {
        self.id = self.network.open(OpenWireSession::new(&config()));
    }

    pub fn fail_over(&mut self) {
        self.reconnect(&offer(12));
    }

    pub fn reconnect(&mut self, offer: &Offer) {
        self.open_new_socket();
        self.log_in(
            offer,
            ConnectionInfo {
                failover_reconnect: true,
                ..login()
            },
        );
    }

    pub fn greet(&mut self, offer: &Offer) -> Replies {
        self.version = offer.version.min(Version::NEWEST);
        offer.write(&mut self.socket().input);
        self.write(&[])
    }

    pub fn frame(&self, command: &Command<'_>) -> Vec<u8> {
        let mut frame = Vec::new();
        encode(command, self.version, &mut frame);
        frame
    }

    pub fn send(&mut self, command: Command<'_>) -> Replies {
        self.write(&self.frame(&command))
    }

    pub fn ask(&mut self, command: Command<'_>) -> Vec<String> {
        self.send(command).summary()
    }

    pub fn write(&mut self, bytes: &[u8]) -> Replies {
        self.socket().input.extend_from_slice(bytes);
        for _ in 0..3 {
            self.broker.turn(&mut self.network, self.now).unwrap();
            self.broker.check_invariants();
        }
        Replies {
            bytes: std::mem::take(&mut self.socket().received),
            version: self.version,
        }
    }
}
