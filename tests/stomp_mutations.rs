//! Plays damaged STOMP conversations to a real session and broker. Whatever goes in, nothing
//! panics, and only whole, well-formed frames come out.

#[path = "support/random.rs"]
mod random;

use std::collections::BTreeSet;

use random::Random;
use restante::broker::{Broker, ConnectionId};
use restante::config::Config;
use restante::message::Timestamp;
use restante::protocol::Loopback;
use restante::protocol::stomp::StompSession;
use restante::protocol::stomp::frame::{Decoder, FrameLimits};
use restante::time::Now;

const CONVERSATIONS: u64 = 600;
const NOW: Now = Now::starting_at(Timestamp(1_000_000));

/// `$NAME` stands for the headers that name some MESSAGE received earlier.
const FRAMES: &[&str] = &[
    "SUBSCRIBE\nid:1\ndestination:/queue/a\nack:client\nactivemq.prefetchSize:5\nreceipt:r\n\n",
    "SUBSCRIBE\nid:2\ndestination:/topic/>\nack:client-individual\nactivemq.subscriptionName:d\n\n",
    "SUBSCRIBE\nid:3\ndestination:/temp-queue/t,/queue/ActiveMQ.DLQ\nselector:n > 1\n\n",
    "SUBSCRIBE\nid:4\ndestination:/queue/a\nbrowser:true\ntransformation:jms-map-json\n\n",
    "SEND\ndestination:/queue/a\npersistent:true\nn:2\nn\\c:\\n\nreply-to:/temp-queue/t\n\né",
    "SEND\ndestination:/topic/b,a?x\npriority:7\nexpires:2000000\ncontent-length:3\n\na\0b",
    "SEND\ndestination:a\ntransaction:t\nJMSXGroupID:g\nJMSXGroupSeq:1\namq-msg-type:text\n\n",
    "SEND\ndestination:a\ntransformation:jms-map-json\n\n{\"map\":{\"entry\":{\"string\":[1,2]}}}",
    "ACK\n$NAME\n",
    "ACK\n$NAMEtransaction:t\n\n",
    "NACK\n$NAMEreceipt:r\n\n",
    "BEGIN\ntransaction:t\n\n",
    "COMMIT\ntransaction:t\nreceipt:r\n\n",
    "ABORT\ntransaction:t\n\n",
    "UNSUBSCRIBE\nid:2\n\n",
    "UNSUBSCRIBE\nid:2\nactivemq.subscriptionName:d\n\n",
];

const SPLINTERS: &[&str] = &[
    "\n",
    "\r",
    "\0",
    ":",
    "\\",
    ",",
    "-",
    "😀",
    "*",
    "/temp-topic/",
    "9223372036854775807",
];

fn pick<'a, T>(items: &'a [T], random: &mut Random) -> &'a T {
    &items[random.below(items.len() as u64) as usize]
}

fn damage(frame: &mut Vec<u8>, random: &mut Random) {
    let start = random.below(frame.len() as u64) as usize;
    let end = frame.len().min(start + random.below(4) as usize);
    let replacement = match random.below(4) {
        0 => Vec::new(),
        1 => vec![random.below(256) as u8],
        _ => pick(SPLINTERS, random).as_bytes().to_vec(),
    };
    frame.splice(start..end, replacement);
}

struct Connection<'a> {
    id: ConnectionId,
    network: &'a mut Loopback,
    /// For each MESSAGE received, the headers by which any version can acknowledge it.
    names: Vec<String>,
}

impl Connection<'_> {
    fn turn(&mut self, arrived: &[u8], broker: &mut Broker) {
        self.network
            .socket(self.id)
            .input
            .extend_from_slice(arrived);
        broker.turn(self.network, NOW).unwrap();
        broker.check_invariants();
    }

    fn check_output(&mut self, commands_seen: &mut BTreeSet<String>) {
        let mut decoder = Decoder::new(FrameLimits {
            head_bytes: usize::MAX,
            headers: usize::MAX,
            body_bytes: usize::MAX,
        });
        let output = std::mem::take(&mut self.network.socket(self.id).received);
        let mut rest = output.as_slice();
        while rest.len() > 1 {
            let decoded = decoder.decode(rest).unwrap();
            let frame = decoded.frame.expect("a whole frame");
            commands_seen.insert(frame.command.to_owned());
            if let Some(id) = frame.header("message-id") {
                let [ack, subscription] =
                    ["ack", "subscription"].map(|name| frame.header(name).unwrap_or_default());
                let name = format!("id:{ack}\nmessage-id:{id}\nsubscription:{subscription}\n");
                self.names.push(name);
            }
            rest = &rest[decoded.consumed..];
        }
    }
}

#[test]
fn damaged_conversations_get_well_formed_answers() {
    let random = &mut Random::seeded();
    let config = Config {
        data: None,
        ..Config::default()
    };
    let mut commands_seen = BTreeSet::new();
    let mut broker = Broker::open(&config, NOW).unwrap();
    let mut network = Loopback::default();
    for _ in 0..CONVERSATIONS {
        let mut connection = Connection {
            id: network.open(StompSession::new(&config)),
            network: &mut network,
            names: vec![String::new()],
        };
        let version = random.below(3);
        let mut text =
            format!("CONNECT\naccept-version:1.{version}\nclient-id:c\nheart-beat:1,1\n\n");
        for _ in 0..30 {
            let mut frame = (text + "\0").into_bytes();
            if random.below(8) == 0 {
                damage(&mut frame, random);
            }
            let (first, second) = frame.split_at(random.below(frame.len() as u64) as usize);
            connection.turn(first, &mut broker);
            connection.turn(second, &mut broker);
            connection.check_output(&mut commands_seen);
            text = pick(FRAMES, random).replace("$NAME", pick::<String>(&connection.names, random));
        }
        connection.network.socket(connection.id).cut();
        broker.turn(&mut network, NOW).unwrap();
    }
    assert_eq!(
        Vec::from_iter(commands_seen),
        ["CONNECTED", "ERROR", "MESSAGE", "RECEIPT"]
    );
}
