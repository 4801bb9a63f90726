//! What the load generator needs to say and hear, whatever the protocol.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::ClientConfig;

use super::Traffic;
use crate::Result;

/// Where a broker listens, and how to talk to it.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub dialect: &'static dyn Dialect,
    pub tls: Option<Arc<ClientConfig>>,
}

pub struct Subscription<'a> {
    pub topic: &'a str,
    pub traffic: Traffic,
    pub client: &'a str,
    /// Tells apart the subscriptions of one client.
    pub number: usize,
    /// The one shard that it selects, if the topic has several.
    pub shard: Option<u64>,
}

/// A publish, encoded once: what goes before the body, and what goes after.
pub struct Envelope {
    pub head: Vec<u8>,
    pub tail: &'static [u8],
}

pub enum Incoming<'a> {
    Confirmations(u64),
    /// `ack` is absent if the broker wants none.
    Delivery {
        body: &'a [u8],
        ack: Option<&'a [u8]>,
    },
    /// To a request.
    Answer,
    /// The protocol's own upkeep, and what to say to it.
    Chatter {
        reply: &'static [u8],
    },
}

/// The methods that return bytes make a request that gets exactly one [`Incoming::Answer`].
pub trait Dialect: Sync {
    /// Reads what the broker says before any TLS handshake.
    fn hear_greeting(&self, _socket: &mut TcpStream) -> io::Result<()> {
        Ok(())
    }

    fn log_in(&self, client: &str) -> Vec<u8>;

    fn log_out(&self) -> Vec<u8>;

    /// Is answered after all that was sent before it.
    fn barrier(&self) -> Vec<u8>;

    /// Creates the topic, unless it exists.
    fn prepare_publisher(&self, client: &str, topic: &str, traffic: Traffic) -> Vec<u8>;

    /// Creates or resumes.
    fn subscribe(&self, subscription: &Subscription<'_>) -> Vec<u8>;

    /// Creates a durable subscription and leaves it offline.
    fn register(&self, subscription: &Subscription<'_>) -> Vec<u8>;

    fn delete(&self, subscription: &Subscription<'_>) -> Vec<u8>;

    fn envelope(&self, client: &str, topic: &str, traffic: Traffic, shard: Option<u64>)
    -> Envelope;

    /// Writes a message's number into its copy of an envelope's head, if the protocol wants one.
    fn number(&self, _head: &mut [u8], _sequence: u64) {}

    fn write_ack(&self, ack: &[u8], out: &mut Vec<u8>);

    /// The frame at the start of `input` and its length, if it is whole. A refusal is an error.
    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Incoming<'a>, usize)>>;
}

pub fn parse_length(digits: &[u8]) -> Result<usize> {
    Ok(str::from_utf8(digits)?.parse()?)
}

/// An error that quotes the start of a frame.
pub fn unexpected<T>(frame: &[u8]) -> Result<T> {
    let start = String::from_utf8_lossy(&frame[..frame.len().min(400)]);
    Err(format!("the broker sent {start:?}").into())
}
