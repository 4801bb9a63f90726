//! STOMP 1.2 in ActiveMQ's dialect. The parser looks at two headers and decodes nothing, so that
//! a broker's longer headers cost the load generator next to nothing.

use std::sync::LazyLock;

use memchr::memchr;
use memchr::memmem::Finder;

use super::dialect::{Dialect, Envelope, Incoming, Subscription, parse_length, unexpected};
use super::{Mode, Traffic};
use crate::Result;

static HEAD_END: LazyLock<Finder> = LazyLock::new(|| Finder::new("\n\n"));
static LENGTH: LazyLock<Finder> = LazyLock::new(|| Finder::new("\ncontent-length:"));
static ACK: LazyLock<Finder> = LazyLock::new(|| Finder::new("\nack:"));

/// How a request's head ends.
const ASK: &str = "receipt:request\n\n\0";

pub struct Stomp;

impl Dialect for Stomp {
    fn log_in(&self, client: &str) -> Vec<u8> {
        format!("CONNECT\naccept-version:1.2\nhost:localhost\nclient-id:{client}\n\n\0").into()
    }

    fn log_out(&self) -> Vec<u8> {
        format!("DISCONNECT\n{ASK}").into()
    }

    /// STOMP has no ping, and an empty transaction is the nearest thing.
    fn barrier(&self) -> Vec<u8> {
        format!("BEGIN\ntransaction:barrier\n\n\0ABORT\ntransaction:barrier\n{ASK}").into()
    }

    fn prepare_publisher(&self, _client: &str, _topic: &str, _traffic: Traffic) -> Vec<u8> {
        self.barrier()
    }

    fn subscribe(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        (subscribe_head(subscription) + ASK).into()
    }

    fn register(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        let (head, number) = (subscribe_head(subscription), subscription.number);
        format!("{head}\n\0UNSUBSCRIBE\nid:{number}\n{ASK}").into()
    }

    fn delete(&self, Subscription { number, .. }: &Subscription<'_>) -> Vec<u8> {
        format!("UNSUBSCRIBE\nid:{number}\nactivemq.subscriptionName:durable-{number}\n{ASK}")
            .into()
    }

    fn envelope(&self, _: &str, topic: &str, traffic: Traffic, shard: Option<u64>) -> Envelope {
        let mut head = format!("SEND\ndestination:/topic/{topic}\n");
        if traffic.mode == Mode::Persistent {
            head += "persistent:true\nreceipt:sent\n";
        }
        if let Some(shard) = shard {
            head += &format!("shard:{shard}\nregion:eu-west\n");
        }
        if let Some(time) = traffic.expires {
            head += &format!("expires:{}\n", time.0);
        }
        head += &format!("content-length:{}\n\n", traffic.size);
        Envelope {
            head: head.into(),
            tail: b"\0",
        }
    }

    fn write_ack(&self, ack: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(b"ACK\nid:");
        out.extend_from_slice(ack);
        out.extend_from_slice(b"\n\n\0");
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Incoming<'a>, usize)>> {
        let frame = input.trim_ascii_start();
        let parsed = if frame.starts_with(b"MESSAGE\n") {
            parse_message(frame)?
        } else {
            parse_other(frame)?
        };
        Ok(parsed.map(|(incoming, length)| (incoming, input.len() - frame.len() + length)))
    }
}

fn subscribe_head(subscription: &Subscription<'_>) -> String {
    let Subscription { topic, number, .. } = subscription;
    let mut head = format!("SUBSCRIBE\nid:{number}\ndestination:/topic/{topic}\n");
    if subscription.traffic.mode != Mode::NonDurable {
        let prefetch = subscription.traffic.prefetch();
        head += &format!("activemq.subscriptionName:durable-{number}\n");
        head += &format!("ack:client-individual\nactivemq.prefetchSize:{prefetch}\n");
    }
    if let Some(shard) = subscription.shard {
        head += &format!("selector:region LIKE 'eu-%' AND shard = {shard}\n");
    }
    head
}

fn parse_message(frame: &[u8]) -> Result<Option<(Incoming<'_>, usize)>> {
    let Some(head_length) = HEAD_END.find(frame) else {
        return Ok(None);
    };
    let head = &frame[..=head_length];
    let Some(length) = header(head, &LENGTH) else {
        return unexpected(head);
    };
    let start = head_length + 2;
    let end = start + parse_length(length)?;
    match frame.get(end) {
        None => Ok(None),
        Some(0) => {
            let (body, ack) = (&frame[start..end], header(head, &ACK));
            Ok(Some((Incoming::Delivery { body, ack }, end + 1)))
        }
        Some(_) => unexpected(head),
    }
}

fn parse_other(frame: &[u8]) -> Result<Option<(Incoming<'_>, usize)>> {
    let Some(end) = memchr(0, frame) else {
        return Ok(None);
    };
    let incoming = match &frame[..end] {
        b"RECEIPT\nreceipt-id:sent\n\n" => Incoming::Confirmations(1),
        b"RECEIPT\nreceipt-id:request\n\n" => Incoming::Answer,
        other if other.starts_with(b"CONNECTED\n") => Incoming::Answer,
        other => return unexpected(other),
    };
    Ok(Some((incoming, end + 1)))
}

fn header<'a>(head: &'a [u8], name: &Finder) -> Option<&'a [u8]> {
    let value = &head[name.find(head)? + name.needle().len()..];
    Some(&value[..memchr(b'\n', value)?])
}
