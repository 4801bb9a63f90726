//! An MQTT 3.1.1 client with a persistent session. A publisher's packet ids are its messages'
//! numbers.

use std::collections::BTreeSet;

use restante::broker::ConnectionId;
use restante::config::Config;
use restante::protocol::Loopback;
use restante::protocol::mqtt::MqttSession;
use restante::protocol::mqtt::codec::*;

use super::{Application, Library};

const TOPIC: &[u8] = b"\0\x01t";

pub struct Mqtt {
    qos: u8,
    /// The QoS 2 messages that have had their PUBREC: a publisher's own, or those sent to a
    /// subscriber.
    awaiting_release: BTreeSet<u16>,
}

impl Mqtt {
    pub fn new(qos: u8) -> Self {
        Self {
            qos,
            awaiting_release: BTreeSet::new(),
        }
    }

    fn write_publish(&self, number: u16, flags: u8, out: &mut Vec<u8>) {
        let number = number.to_be_bytes();
        let id: &[u8] = if self.qos > 0 { &number } else { &[] };
        write_packet(out, PUBLISH | self.qos << 1 | flags, &[TOPIC, id, &number]);
    }
}

impl Library for Mqtt {
    fn connect(
        &mut self,
        application: &Application,
        network: &mut Loopback,
        config: &Config,
    ) -> ConnectionId {
        let id = network.open(MqttSession::new(config));
        let out = &mut network.socket(id).input;
        let client_id = if application.is_subscriber {
            b"\0\x01s"
        } else {
            b"\0\x01p"
        };
        write_packet(out, CONNECT, &[b"\0\x04MQTT\x04\0\0\0", client_id]);
        if application.is_subscriber && !application.is_subscribed {
            write_packet(out, SUBSCRIBE, &[&[0, 1], TOPIC, &[self.qos]]);
        }
        for number in &application.unconfirmed {
            match self.awaiting_release.contains(number) {
                true => write_packet(out, PUBREL, &[&number.to_be_bytes()]),
                false => self.write_publish(*number, DUP, out),
            }
        }
        id
    }

    fn publish(&mut self, application: &mut Application, out: &mut Vec<u8>) {
        application.published += 1;
        application
            .unconfirmed
            .extend((self.qos > 0).then_some(application.published));
        self.write_publish(application.published, 0, out);
    }

    fn hear(&mut self, application: &mut Application, input: &[u8], out: &mut Vec<u8>) -> usize {
        let (first, start, length) = decode_head(input).unwrap().unwrap();
        let body = &input[start..start + length];
        let number_at = |at: usize| u16::from_be_bytes([body[at], body[at + 1]]);
        match first {
            CONNACK => assert!(
                body == [1, 0] || body == [0, 0] && !application.is_subscribed,
                "{body:?}"
            ),
            SUBACK => application.is_subscribed = true,
            PUBACK | PUBCOMP => {
                application.unconfirmed.remove(&number_at(0));
                self.awaiting_release.remove(&number_at(0));
            }
            PUBREC => {
                self.awaiting_release.insert(number_at(0));
                write_packet(out, PUBREL, &[body]);
            }
            PUBREL => {
                self.awaiting_release.remove(&number_at(0));
                write_packet(out, PUBCOMP, &[body]);
            }
            _ => {
                assert_eq!(first & 0xf0, PUBLISH);
                let (qos, id) = (first >> 1 & 3, number_at(TOPIC.len()));
                if qos < 2 || self.awaiting_release.insert(id) {
                    application.received.push(number_at(length - 2));
                }
                if qos > 0 {
                    write_packet(
                        out,
                        if qos == 1 { PUBACK } else { PUBREC },
                        &[&id.to_be_bytes()],
                    );
                }
            }
        }
        start + length
    }
}
