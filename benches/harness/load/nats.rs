//! The NATS protocol and JetStream's API: a stream per topic, and a durable push consumer per
//! subscription. Shards are subjects, and a consumer's filter stands in for a selector.

use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::time::Duration;

use memchr::{memchr, memmem, memrchr};
use serde_json::{Value, json};

use super::dialect::{Dialect, Envelope, Incoming, Subscription, parse_length, unexpected};
use super::{Mode, Traffic};
use crate::Result;

/// The ids of a connection's NATS subscriptions.
const ANSWERS: &str = "1";
const CONFIRMATIONS: &str = "2";
const DELIVERIES: &str = "3";

/// Longer than any run, so that nothing is redelivered.
const ACK_WAIT: Duration = Duration::from_secs(3600);

pub struct Nats;

impl Dialect for Nats {
    /// The server sends nothing after its `INFO` line until the client speaks.
    fn hear_greeting(&self, socket: &mut TcpStream) -> io::Result<()> {
        BufReader::new(socket).skip_until(b'\n').map(drop)
    }

    fn log_in(&self, client: &str) -> Vec<u8> {
        let options = json!({"verbose": false, "pedantic": false});
        format!(
            "CONNECT {options}\r\nSUB answers.{client} {ANSWERS}\r\n\
             SUB sent.{client} {CONFIRMATIONS}\r\nPING\r\n"
        )
        .into()
    }

    fn log_out(&self) -> Vec<u8> {
        self.barrier()
    }

    fn barrier(&self) -> Vec<u8> {
        "PING\r\n".into()
    }

    fn prepare_publisher(&self, client: &str, topic: &str, traffic: Traffic) -> Vec<u8> {
        let storage = match traffic.mode {
            Mode::Persistent => "file",
            Mode::NonPersistent => "memory",
            Mode::NonDurable => return self.barrier(),
        };
        let subject = match traffic.shards {
            1 => topic.to_owned(),
            _ => format!("{topic}.*"),
        };
        let stream = json!({"name": topic, "subjects": [subject], "storage": storage});
        api_request(client, &format!("STREAM.CREATE.{topic}"), Some(stream))
    }

    fn subscribe(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        if subscription.traffic.mode == Mode::NonDurable {
            let subject = subject(subscription.topic, subscription.shard);
            return format!("SUB {subject} {DELIVERIES}\r\nPING\r\n").into();
        }
        let name = consumer_name(subscription);
        [
            format!("SUB to.{name} {DELIVERIES}\r\n").into(),
            self.register(subscription),
        ]
        .concat()
    }

    fn register(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        let (topic, name) = (subscription.topic, consumer_name(subscription));
        let mut config = json!({
            "durable_name": name,
            "deliver_subject": format!("to.{name}"),
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT.as_nanos() as u64,
            "max_ack_pending": subscription.traffic.prefetch(),
        });
        if subscription.shard.is_some() {
            config["filter_subject"] = subject(topic, subscription.shard).into();
        }
        let operation = format!("CONSUMER.DURABLE.CREATE.{topic}.{name}");
        let body = json!({"stream_name": topic, "config": config});
        api_request(subscription.client, &operation, Some(body))
    }

    fn delete(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        let (topic, name) = (subscription.topic, consumer_name(subscription));
        let operation = format!("CONSUMER.DELETE.{topic}.{name}");
        api_request(subscription.client, &operation, None)
    }

    /// One reply subject serves all of a publisher's messages, which spares the server a look-up.
    fn envelope(
        &self,
        client: &str,
        topic: &str,
        traffic: Traffic,
        shard: Option<u64>,
    ) -> Envelope {
        let (subject, size) = (subject(topic, shard), traffic.size);
        let head = match traffic.mode {
            Mode::Persistent => format!("PUB {subject} sent.{client} {size}\r\n"),
            Mode::NonPersistent | Mode::NonDurable => format!("PUB {subject} {size}\r\n"),
        };
        let tail = b"\r\n";
        Envelope {
            head: head.into(),
            tail,
        }
    }

    fn write_ack(&self, ack: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(b"PUB ");
        out.extend_from_slice(ack);
        out.extend_from_slice(b" 0\r\n\r\n");
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Incoming<'a>, usize)>> {
        let Some(line_end) = memchr(b'\n', input) else {
            return Ok(None);
        };
        let (line, rest) = (input[..line_end].trim_ascii_end(), &input[line_end + 1..]);
        let parsed = match line {
            [b'M', b'S', b'G', b' ', fields @ ..] => parse_message(fields, rest)?,
            b"PONG" => Some((Incoming::Answer, 0)),
            b"PING" => Some((Incoming::Chatter { reply: b"PONG\r\n" }, 0)),
            _ if line.starts_with(b"INFO ") => Some((Incoming::Chatter { reply: b"" }, 0)),
            _ => return unexpected(line),
        };
        Ok(parsed.map(|(incoming, length)| (incoming, line_end + 1 + length)))
    }
}

/// The fields are a subject, a subscription id, perhaps a reply subject, and a length.
fn parse_message<'a>(fields: &'a [u8], rest: &'a [u8]) -> Result<Option<(Incoming<'a>, usize)>> {
    let spaces = memchr(b' ', fields).zip(memrchr(b' ', fields));
    let Some((first, last)) = spaces.filter(|(first, last)| first + 1 < *last) else {
        return unexpected(fields);
    };
    let length = parse_length(&fields[last + 1..])?;
    if rest.len() < length + 2 {
        return Ok(None);
    }
    let body = &rest[..length];
    let (id, reply) = fields[first + 1..last].split_at(1);
    let incoming = if id == DELIVERIES.as_bytes() {
        let ack = Some(reply.trim_ascii()).filter(|subject| !subject.is_empty());
        Incoming::Delivery { body, ack }
    } else if id == CONFIRMATIONS.as_bytes() && body.starts_with(br#"{"stream":"#) {
        Incoming::Confirmations(1)
    } else if id == ANSWERS.as_bytes() && memmem::find(body, br#""error":"#).is_none() {
        Incoming::Answer
    } else {
        return unexpected(body);
    };
    Ok(Some((incoming, length + 2)))
}

fn api_request(client: &str, operation: &str, body: Option<Value>) -> Vec<u8> {
    let body = body.map(|body| body.to_string()).unwrap_or_default();
    let length = body.len();
    format!("PUB $JS.API.{operation} answers.{client} {length}\r\n{body}\r\n").into()
}

fn subject(topic: &str, shard: Option<u64>) -> String {
    shard.map_or_else(|| topic.to_owned(), |shard| format!("{topic}.{shard}"))
}

fn consumer_name(subscription: &Subscription<'_>) -> String {
    format!("{}-{}", subscription.client, subscription.number)
}
