//! Wire protocols: bytes to broker requests, and broker events to bytes. No sockets, no files.
//!
//! A protocol is a [`Session`], which only translates. The [`Driver`] does all the rest.

pub mod amqp;
mod driver;
pub mod http;
mod loopback;
pub mod mqtt;
pub mod nats;
pub mod openwire;
mod output;
pub mod stomp;
pub mod websocket;

use std::net::SocketAddr;
use std::time::Duration;

pub use driver::{Driver, Flow};
pub use loopback::Loopback;
pub use output::{Output, OutputPosition};

use crate::broker::{Client, Event, Refusal, Seen};
use crate::time::Moment;

/// What a session is given for one call.
pub struct Context<'a> {
    pub client: Client<'a>,
    pub output: &'a mut Output,
    pub peer: SocketAddr,
}

const STOPPING: &str = "the broker is stopping";

/// What a session has agreed with its client about silence. The server keeps the timers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeepAlive {
    /// After writing nothing for this long, the server writes `beat`.
    pub send_after: Option<Duration>,
    pub beat: &'static [u8],
    /// After reading nothing for this long, the server drops the connection.
    pub drop_after: Option<Duration>,
}

/// What a session has made of the start of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Consumed(usize),
    /// The same input is offered again, with more behind it.
    NeedMore,
}

/// One connection's translation. Whatever it writes waits until the requests that it has made are
/// durable, so it can answer each at once.
pub trait Session: Send {
    /// Handles one frame. For a malformed one it writes its last words, and closes the output.
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step;

    /// The request that was [`Completion::Pending`](crate::broker::Completion::Pending) has
    /// finished.
    fn on_finished(&mut self, outcome: Result<(), Refusal>, context: &mut Context<'_>);

    /// This is called while the broker dispatches, so it cannot call the broker back.
    fn on_event(&mut self, event: Event<'_>, output: &mut Output);

    /// Whether it takes another delivery. After a no, it calls
    /// [`Client::resume_output`] when it has room again.
    fn has_room(&self) -> bool {
        true
    }

    /// How much input it has taken and still holds, which counts against
    /// `limits.max_buffered_bytes`.
    fn held_input(&self) -> usize {
        0
    }

    /// When [`Self::on_timeout`] is due.
    fn deadline(&self) -> Moment {
        Moment::NEVER
    }

    fn on_timeout(&mut self, _context: &mut Context<'_>) {}

    /// The socket has ended, while the broker goes on. Returns what the application may have seen.
    fn on_close(&mut self, _context: &mut Context<'_>) -> Seen {
        Seen::All
    }

    /// The broker is stopping. A protocol that has words for that writes them.
    fn on_stop(&mut self, _output: &mut Output) {}

    /// Until it is, the connection runs against the time limit for logging in.
    fn is_logged_in(&self) -> bool;

    fn keep_alive(&self) -> KeepAlive;
}
