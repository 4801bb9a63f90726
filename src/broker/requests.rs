//! What a protocol asks of the broker.

use std::net::SocketAddr;
use std::time::Duration;

use crate::message::Address;
use crate::store::Stamp;
use crate::store::catalog::{Conversion, DurableKind};
use crate::time::{Moment, Now};

/// Chosen by the server, and never reused while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

/// Names one delivery. Tags fit a positive `i64` and rise across consumers and restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u64);

/// Whether a request that was not refused is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Done,
    /// [`Event::Finished`](super::Event::Finished) follows. The connection asks nothing until then.
    Pending,
    /// [`Event::Resolved`](super::Event::Resolved) follows, and the connection goes on meanwhile.
    Deferred(Ticket),
}

/// Names a request that is [`Completion::Deferred`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

#[derive(Clone, Debug, Default)]
pub struct Login {
    /// For operators: `openwire`, `stomp`, `amqp` or `mqtt`.
    pub protocol: &'static str,
    pub peer: Option<SocketAddr>,
    /// Without one, the connection can have no durable subscription.
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The subject of the client's verified certificate. [`Client`](super::Client) fills it in.
    pub certificate_subject: Option<String>,
    /// A name that the client keeps across reconnections. It displaces the same user's older
    /// connection of that name.
    pub reconnect_key: Option<String>,
    /// The client may send a message again after a reconnection; it is then stored only once.
    pub resends: bool,
    /// Overrides the configured client ID policy.
    pub unrestricted_client_id: Option<bool>,
    /// The client ID is claimed only by the first unshared durable, since the client's library
    /// makes one up and gives it to all its connections.
    pub claims_client_id_late: bool,
    /// The topics that it creates are removed when they have been unused for this long, unless the
    /// configuration says otherwise.
    pub topic_lifetime: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct ConsumerSpec {
    pub address: Address,
    /// Makes the subscription durable, under this name and the connection's client ID.
    pub durable_name: Option<String>,
    pub durable_kind: DurableKind,
    /// The durable's name stands alone, without the connection's client ID.
    pub is_global: bool,
    /// A durable that differs is refused instead of reset.
    pub keeps_definition: bool,
    /// What the protocol keeps with the durable.
    pub options: Vec<u8>,
    pub on_rollback: OnRollback,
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
    /// A non-durable subscriber this far behind loses its oldest messages.
    pub max_pending: Option<u64>,
    /// Overrides the configured sharing policy.
    pub sharable: Option<bool>,
    /// The client has reconnected, and may still acknowledge what the connection before was sent.
    pub has_reconnected: bool,
    /// Before this, only a pull gets a message that has been delivered before.
    pub repeats_from: Moment,
}

impl ConsumerSpec {
    pub fn conversion(&self) -> Conversion {
        if self.converts_text {
            Conversion::Always
        } else {
            Conversion::Never
        }
    }

    pub fn new(address: Address, prefetch: u32) -> Self {
        Self {
            address,
            durable_name: None,
            durable_kind: DurableKind::Unshared,
            is_global: false,
            keeps_definition: false,
            options: Vec::new(),
            on_rollback: OnRollback::Keep,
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
            has_reconnected: false,
            repeats_from: Moment::ORIGIN,
        }
    }
}

/// Which of a closing consumer's unacknowledged messages its application may have seen.
/// Those count as delivered once more; the rest were only prefetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    All,
    /// The message with this stamp was the last to reach the application.
    Through(Stamp),
    Nothing,
}

/// What becomes of the messages that a transaction had acknowledged, when its client rolls it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnRollback {
    /// They stay at their consumer under the same tags, since the client redelivers them itself.
    Keep,
    /// They go back to their subscription, and count as delivered.
    Redeliver,
}

/// Some of a consumer's unacknowledged deliveries. Those that it does not hold are passed over,
/// since after a reconnection a client may still name earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    One(Tag),
    /// This one, and all that were dispatched before it.
    Through(Tag),
    /// The delivery of the message with this stamp.
    Stamped(Stamp),
    /// Those that the range certainly covers.
    Range(Range),
}

/// The application got `count` messages, with these first and last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub first: Option<Stamp>,
    pub last: Stamp,
    pub count: usize,
    pub order: Order,
    /// If the last has been delivered before, the client means its copy of that delivery.
    pub may_be_stale: bool,
}

impl Range {
    /// Whether it has the ends and the count of these messages.
    pub(super) fn is(
        self,
        mut stamps: impl ExactSizeIterator<Item = Stamp> + DoubleEndedIterator,
    ) -> bool {
        stamps.len() == self.count.max(1)
            && stamps.next_back() == Some(self.last)
            && stamps.next().is_none_or(|first| Some(first) == self.first)
    }
}

/// What is known of the order in which a client hands deliveries to its application.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// It may sort them by priority, and may go on past one that the application has failed.
    #[default]
    Unknown,
    /// It may sort them by priority, and repeats those that have failed before it goes on.
    Blocking,
    /// The same, but it does not sort.
    AsSent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckKind<'a> {
    Consumed,
    /// It reached the application, and no longer counts against the prefetch, but is not settled.
    Received,
    /// The application has failed it, and the client will try again by itself.
    Retried,
    /// It goes to the dead letter queue.
    Poison {
        cause: &'a str,
    },
    /// The client's clock found it expired.
    Expired,
    /// It goes back to its subscription. If it `failed`, that counts as a delivery.
    Released {
        failed: bool,
    },
    /// It goes back to its subscription, and is not offered to this consumer again.
    Declined {
        failed: bool,
    },
}

/// How long a pull waits for messages before [`Event::Drained`](super::Event::Drained).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    Never,
    After(Duration),
}

impl Timeout {
    pub(super) fn deadline(self, now: Now) -> Moment {
        match self {
            Self::Never => Moment::NEVER,
            Self::After(duration) => now.mono.after(duration),
        }
    }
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
