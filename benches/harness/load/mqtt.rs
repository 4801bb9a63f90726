//! MQTT 3.1.1 at QoS 1, in sessions that outlast their connections.

use super::Traffic;
use super::dialect::{Dialect, Envelope, Incoming, Subscription, unexpected};
use crate::Result;

const PUBLISH_AT_QOS_1: u8 = 0x32;

pub struct Mqtt;

impl Mqtt {
    pub fn subscribe_to(filter: &str) -> Vec<u8> {
        packet(0x82, &[&[0, 1], &text(filter), &[1]])
    }

    pub fn publish(topic: &str, id: u16, payload: &[u8]) -> Vec<u8> {
        packet(
            PUBLISH_AT_QOS_1,
            &[&text(topic), &id.to_be_bytes(), payload],
        )
    }
}

impl Dialect for Mqtt {
    fn log_in(&self, client: &str) -> Vec<u8> {
        // The protocol's level, no flags and no keep-alive.
        packet(0x10, &[&text("MQTT"), &[4, 0, 0, 0], &text(client)])
    }

    /// DISCONNECT has no answer, and the next connection takes the client ID over anyway.
    fn log_out(&self) -> Vec<u8> {
        self.barrier()
    }

    fn barrier(&self) -> Vec<u8> {
        packet(0xc0, &[])
    }

    fn prepare_publisher(&self, _client: &str, _topic: &str, _traffic: Traffic) -> Vec<u8> {
        self.barrier()
    }

    fn subscribe(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        Self::subscribe_to(subscription.topic)
    }

    fn register(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        self.subscribe(subscription)
    }

    fn delete(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        packet(0xa2, &[&[0, 1], &text(subscription.topic)])
    }

    fn envelope(&self, _: &str, topic: &str, traffic: Traffic, _shard: Option<u64>) -> Envelope {
        let mut head = Self::publish(topic, 0, &vec![0; traffic.size]);
        head.truncate(head.len() - traffic.size);
        Envelope { head, tail: b"" }
    }

    fn number(&self, head: &mut [u8], sequence: u64) {
        let id = 1 + (sequence % u64::from(u16::MAX)) as u16;
        let start = head.len() - 2;
        head[start..].copy_from_slice(&id.to_be_bytes());
    }

    fn write_ack(&self, ack: &[u8], out: &mut Vec<u8>) {
        out.extend([0x40, 2, ack[0], ack[1]]);
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Incoming<'a>, usize)>> {
        let Some(digits) = input
            .iter()
            .skip(1)
            .position(|byte| *byte < 0x80)
            .map(|last| &input[1..last + 2])
        else {
            return Ok(None);
        };
        let length = digits
            .iter()
            .rfold(0, |length, digit| length << 7 | usize::from(digit & 0x7f));
        let start = 1 + digits.len();
        let Some(content) = input.get(start..start + length) else {
            return Ok(None);
        };
        let incoming = match (input[0], content) {
            (PUBLISH_AT_QOS_1, [high, low, rest @ ..]) => {
                let (id, body) = rest[usize::from(u16::from_be_bytes([*high, *low]))..].split_at(2);
                Incoming::Delivery {
                    body,
                    ack: Some(id),
                }
            }
            (0x40, _) => Incoming::Confirmations(1),
            // CONNACK and SUBACK if they grant the request, UNSUBACK and PINGRESP.
            (0x20, [_, 0]) | (0x90, [_, _, 1]) | (0xb0 | 0xd0, _) => Incoming::Answer,
            _ => return unexpected(input),
        };
        Ok(Some((incoming, start + length)))
    }
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn packet(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (mut bytes, content) = (vec![kind], parts.concat());
    let mut length = content.len();
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend(content);
    bytes
}
