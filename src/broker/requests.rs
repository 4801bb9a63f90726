//! What a protocol asks of the broker.

use std::net::SocketAddr;
use std::time::Duration;

use crate::message::Address;

/// Chosen by the server, and never reused while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

/// Names one delivery. Tags fit a positive `i64` and rise across consumers and restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u64);

/// Whether a request that was not refused is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    Done,
    /// [`Event::Finished`](super::Event::Finished) follows. The connection asks nothing until then.
    Pending,
}

#[derive(Clone, Debug, Default)]
pub struct Login {
    /// For operators: `openwire`, `stomp`.
    pub protocol: &'static str,
    pub peer: Option<SocketAddr>,
    /// Without one, the connection can have no durable subscription.
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// A name that the client keeps across reconnections. It displaces the same user's older
    /// connection of that name.
    pub reconnect_key: Option<String>,
    /// The client may send a message again after a reconnection; it is then stored only once.
    pub resends: bool,
    /// Overrides the configured client ID policy.
    pub unrestricted_client_id: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct ConsumerSpec {
    pub address: Address,
    /// Makes the subscription durable, under this name and the connection's client ID.
    pub durable_name: Option<String>,
    pub selector: Option<String>,
    /// The selector converts text properties to the type they are compared with, as STOMP needs.
    pub converts_text: bool,
    pub no_local: bool,
    /// How many deliveries may be unacknowledged. With 0, only a pull gets one.
    pub prefetch: u32,
    /// A message is settled as it is dispatched, and no ack follows.
    pub auto_ack: bool,
    pub browser: bool,
    pub exclusive: bool,
    /// Starts from the oldest message that the topic retains.
    pub retroactive: bool,
    /// On a queue, consumers of a higher priority are served while they have room.
    pub priority: i8,
    /// A plain topic subscriber this far behind loses its oldest messages.
    pub max_pending: Option<u64>,
    /// Overrides the configured sharing policy.
    pub sharable: Option<bool>,
}

impl ConsumerSpec {
    pub fn new(address: Address, prefetch: u32) -> Self {
        Self {
            address,
            durable_name: None,
            selector: None,
            converts_text: false,
            no_local: false,
            prefetch,
            auto_ack: false,
            browser: false,
            exclusive: false,
            retroactive: false,
            priority: 0,
            max_pending: None,
            sharable: None,
        }
    }
}

/// Which of a closing consumer's unacknowledged messages its application may have seen.
/// Those count as delivered once more; the rest were only prefetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    All,
    Through(Tag),
    Nothing,
}

/// Some of a consumer's unacknowledged deliveries, in dispatch order. Tags that it does not hold
/// are passed over: after a reconnection a client may still name earlier deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// `None` starts at the oldest.
    pub first: Option<Tag>,
    pub last: Tag,
}

impl Span {
    pub fn one(tag: Tag) -> Self {
        Self {
            first: Some(tag),
            last: tag,
        }
    }

    pub fn through(last: Tag) -> Self {
        Self { first: None, last }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    Consumed,
    /// Reached the application: no longer counts against the prefetch, but is not settled.
    Received,
    /// Goes to the dead letter queue.
    Poison {
        cause: &'a str,
    },
    /// The client's clock found it expired.
    Expired,
}

/// How long a pull waits for a message before [`Event::Drained`](super::Event::Drained).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Forever,
    For(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TransactionId {
    /// Unique within its connection.
    Local(u64),
    Xa(crate::message::Xid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vote {
    Prepared,
    /// There was nothing to commit, and the transaction is over.
    ReadOnly,
}
