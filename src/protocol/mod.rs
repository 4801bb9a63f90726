//! Wire protocols: bytes to broker requests, and broker events to bytes. No sockets, no files.

pub mod http;
pub mod nats;
pub mod openwire;
mod share;
pub mod stomp;

use std::net::SocketAddr;
use std::time::Duration;

use crate::broker::{Broker, ConnectionId, Event};
use crate::time::Now;

/// What a session is given for one call.
pub struct Context<'a> {
    pub broker: &'a mut Broker,
    pub output: &'a mut Output,
    pub connection: ConnectionId,
    pub peer: SocketAddr,
    pub now: Now,
}

impl Context<'_> {
    /// Call with every confirmation written, so that none gets ahead of the disk.
    pub fn confirm(&mut self) {
        self.output.held |= self.broker.confirm(self.connection);
    }
}

/// A session's side of its socket.
#[derive(Debug, Default)]
pub struct Output {
    /// Sessions only append.
    pub bytes: Vec<u8>,
    /// The bytes wait for the flush of this turn.
    pub held: bool,
    /// The socket is closed once the bytes are written, and nothing more is read.
    pub closing: bool,
}

/// What a session has agreed with its client about silence. The server keeps the timers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeepAlive {
    /// After writing nothing for this long, the server writes `beat`.
    pub send_after: Option<Duration>,
    pub beat: &'static [u8],
    /// After reading nothing for this long, the server drops the connection.
    pub drop_after: Option<Duration>,
}

/// One connection's conversation. When its socket ends, the server disconnects it from the broker.
pub trait Session {
    /// Handles the whole frames at the start of `input`, and returns how many bytes they took.
    /// The rest is offered again, with more behind it.
    fn receive(&mut self, input: &[u8], context: &mut Context<'_>) -> usize;

    /// Called while the broker dispatches, so it cannot call the broker back.
    fn handle(&mut self, event: Event<'_>, output: &mut Output);

    /// True while a request is pending in the broker. The server then reads nothing, and calls
    /// `receive`, with or without input, after `Event::Finished`.
    fn is_waiting(&self) -> bool;

    /// Until it is, the connection runs against the time limit for logging in.
    fn is_logged_in(&self) -> bool;

    fn keep_alive(&self) -> KeepAlive;
}
