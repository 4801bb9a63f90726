//! What the broker tells a connection.

use super::{Advisory, ConnectionId, ConsumerId, Refusal, Tag, Ticket, WatchId};
use crate::message::{Address, Message, Timestamp};
use crate::store::{Deliveries, Revision, Stamp};

#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    pub consumer: ConsumerId,
    pub tag: Tag,
    pub destination: Address<&'a str>,
    pub message: Message<'a>,
    /// With a count above 0, the message is flagged redelivered.
    pub earlier: Deliveries,
    /// The broker decides when to give up on the message, so the client should not go by `earlier`.
    pub is_retry: bool,
    /// This is the first message of its group that this consumer gets.
    pub first_of_group: bool,
    /// Names this copy of the message in every delivery, also after a restart. Stamps rise in the
    /// order in which the broker took the messages.
    pub stamp: Stamp,
    /// It is the time of the delivery.
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Event<'a> {
    Delivery(&'a Delivery<'a>),
    /// A pull timed out with credit left, or a browser reached the end.
    Drained(ConsumerId),
    /// For a connection that watches temporary destinations. It precedes any message naming one.
    Temporary {
        address: Address<&'a str>,
        exists: bool,
    },
    /// The outcome of the request that was [`Completion::Pending`](super::Completion::Pending).
    Finished(Result<(), Refusal>),
    /// The outcome of a request that was [`Completion::Deferred`](super::Completion::Deferred).
    Resolved(Ticket, Result<(), Refusal>),
    Advisory(WatchId, &'a Advisory),
    /// The broker has dropped the connection, for this reason. Its socket is to be closed.
    Evicted(&'a str),
}

/// Where events go: the connections' output buffers.
pub trait EventSink {
    /// Whether the connection takes another delivery now. After a `false`, the broker waits for
    /// [`Client::resume_output`](super::Client::resume_output).
    fn has_room(&mut self, connection: ConnectionId) -> bool;

    /// Nothing that comes of the event may reach the client before `fence` is durable.
    fn send(&mut self, connection: ConnectionId, event: Event<'_>, fence: Revision);
}
