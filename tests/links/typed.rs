//! Messages of every kind, sent and received over OpenWire, which keeps their types.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use restante::message::{
    Address, Body, BodyKind, Message, MessageId, Properties, Timestamp, Value,
};
use restante::protocol::openwire::client::{Client, News, Settings, Subscription};
use restante::protocol::openwire::codec::Scratch;

use crate::support::PATIENCE;

struct Connection {
    client: Client,
    socket: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Connection {
    fn open(address: SocketAddr, name: &str) -> Self {
        let settings = Settings {
            connection_id: format!("ID:{name}"),
            client_id: name.into(),
            user: None,
            password: None,
            member: None,
        };
        let (socket, mut output) = (TcpStream::connect(address).unwrap(), Vec::new());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut connection = Self {
            client: Client::open(settings, &mut output),
            socket,
            input: Vec::new(),
            output,
        };
        connection.hear(|news| assert!(matches!(news, News::Ready)));
        connection
    }

    fn hear(&mut self, check: impl FnOnce(News<'_>)) {
        let started = std::time::Instant::now();
        loop {
            assert!(started.elapsed() < PATIENCE, "nothing but keep-alives came");
            let mut rest = &self.input[..];
            let news = self.client.next(&mut rest, &mut self.output).unwrap();
            let taken = self.input.len() - rest.len();
            if let Some(news) = news {
                check(news);
                return drop(self.input.drain(..taken));
            }
            self.input.drain(..taken);
            self.socket
                .write_all(&std::mem::take(&mut self.output))
                .unwrap();
            let mut buffer = [0; 4096];
            let count = self.socket.read(&mut buffer).unwrap();
            assert_ne!(count, 0, "the broker hung up");
            self.input.extend(&buffer[..count]);
        }
    }

    fn send(&mut self, to: Address<&str>, message: &Message<'_>) {
        self.client.send(0, to, message, &mut self.output).unwrap();
        self.hear(|news| assert!(matches!(news, News::Answer { refusal: None, .. })));
    }
}

/// What is sent at `entrance` comes out at `exit` with its id, headers, properties and body.
pub fn assert_messages_cross_intact(entrance: SocketAddr, exit: SocketAddr, at: Address<&str>) {
    let mut consumer = Connection::open(exit, "consumer");
    let subscription = Subscription {
        from: at,
        durable_name: None,
        selector: None,
        prefetch: 100,
    };
    consumer
        .client
        .subscribe(&subscription, &mut consumer.output);
    // Its answer shows that the subscription before it is in place.
    consumer.send(Address::topic("barrier"), &Message::default());

    let (mut named, mut listed) = (Vec::new(), Vec::new());
    for (name, value) in [
        ("flag", Value::Bool(true)),
        ("byte", Value::Byte(-1)),
        ("short", Value::Short(2)),
        ("int", Value::Int(3)),
        ("long", Value::Long(i64::MIN)),
        ("float", Value::Float(0.5)),
        ("double", Value::Double(-0.25)),
        ("text", Value::Text("żółw")),
    ] {
        value.encode_named(name, &mut named);
        value.encode(&mut listed);
    }
    let bodies = [
        Body::default(),
        Body::plain(BodyKind::Text, "a\0🐢".as_bytes()),
        Body::plain(BodyKind::Bytes, &[0, 255]),
        Body::plain(BodyKind::Map, &named),
        Body::plain(BodyKind::Stream, &listed),
        Body::plain(BodyKind::Object, &[0xac, 0xed, 0, 5, 0x70]),
    ];
    let mut producer = Connection::open(entrance, "producer");
    for (sequence, body) in (1..).zip(bodies) {
        let sent = Message {
            id: MessageId {
                connection: "ID:producer",
                session: 1,
                producer: 1,
                sequence,
                foreign: None,
            },
            persistent: sequence != 2,
            priority: 7,
            timestamp: Timestamp(1_700_000_000_000),
            expires: Some(Timestamp(9_000_000_000_000)),
            correlation_id: Some("correlation"),
            type_name: Some("type"),
            reply_to: Some(Address::queue("replies")),
            group_id: Some("group"),
            group_sequence: 5,
            properties: Properties(&named),
            body,
            ..Message::default()
        };
        producer.send(at, &sent);
        consumer.hear(|news| {
            let News::Dispatch(dispatch) = news else {
                panic!("expected a message");
            };
            let (wire, mut scratch) = (dispatch.message.unwrap(), Scratch::default());
            assert_eq!(wire.to_neutral(&mut scratch), Ok(sent));
        });
    }
}
