//! What the broker tells a connection.

use super::{ConnectionId, ConsumerId, Refusal, Tag};
use crate::message::{Address, Message};
use crate::store::Stamp;

#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    pub consumer: ConsumerId,
    pub tag: Tag,
    pub destination: Address<&'a str>,
    pub message: Message<'a>,
    /// How often the message was delivered before; above 0 it is flagged redelivered.
    pub redeliveries: u32,
    /// This is the first message of its group that this consumer gets.
    pub first_of_group: bool,
    /// Rises in log order. It is 0 for a message that was not read from the log.
    pub stamp: Stamp,
}

#[derive(Clone, Debug)]
pub enum Event<'a> {
    Delivery(&'a Delivery<'a>),
    /// A pull ran out of patience, or a browser reached the end.
    Drained(ConsumerId),
    /// For a connection that watches temporary destinations. It precedes any message naming one.
    Temporary {
        address: Address<&'a str>,
        exists: bool,
    },
    /// The outcome of the request that was [`Progress::Pending`](super::Progress::Pending).
    Finished(Result<(), Refusal>),
    /// The broker has dropped the connection, for this reason. Its socket is to be closed.
    Evicted(&'a str),
}

/// Where events go: the connections' output buffers.
pub trait Outlet {
    /// Whether the connection takes another delivery now. After a `false`, the broker waits for
    /// [`Broker::resume_output`](super::Broker::resume_output).
    fn has_room(&mut self, connection: ConnectionId) -> bool;

    fn send(&mut self, connection: ConnectionId, event: Event<'_>);

    /// Nothing more may be written to this connection's socket before the log is flushed.
    fn hold(&mut self, connection: ConnectionId);
}
