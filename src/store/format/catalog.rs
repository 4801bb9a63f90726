//! What destinations and subscriptions are. The store keeps these; the broker gives them meaning.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::message::{Address, Timestamp, Xid};
use crate::store::{CursorId, Extent};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Named {
        address: Address,
        /// Settings that an operator made, as key and value.
        properties: Vec<(String, String)>,
    },
    /// Holds messages for one subscription alone, and goes when that does.
    Private,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subscription {
    Durable(Box<Durable>),
    /// The one place that all of a queue's consumers share.
    Queue,
    /// A plain subscriber that fell behind. It ends with its consumer, or with the broker.
    Transient,
    /// Is owed the messages that a topic retains.
    Retention,
    /// Is owed the messages that wait for their delivery time.
    Schedule,
    /// Is owed the messages that a transaction has staged.
    Transaction(Box<Transaction>),
    /// Is owed the messages that a link has yet to get to another broker.
    Forwarder(Box<Forwarder>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forwarder {
    /// The link's kind and name.
    pub link: String,
    /// Random. It tells the other side that this forwarder's numbers start afresh.
    pub incarnation: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DurableName {
    pub client_id: String,
    pub name: String,
    /// The client ID policy is part of the identity.
    pub unrestricted: bool,
}

/// Quoted and escaped, so that it is safe in a log.
impl fmt::Display for DurableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} of client {:?}", self.name, self.client_id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durable {
    pub identity: DurableName,
    /// May be a pattern or a composite.
    pub topic: String,
    pub selector: Option<String>,
    /// The selector converts text properties to the type they are compared with.
    pub converts_text: bool,
    pub no_local: bool,
    /// The user whose it is.
    pub owner: Option<String>,
    pub paused: bool,
    /// While set, retained messages from this time on are being made pending again.
    pub rewinding_to: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    pub phase: Phase,
    pub xid: Option<Xid>,
    pub owner: Option<String>,
    /// Its client may send its messages again, so their ids are remembered.
    pub may_be_resent: bool,
    /// When it reached this phase.
    pub since: Timestamp,
    /// The acks of a prepared transaction. Their messages stay in flight until it is resolved.
    pub acks: Vec<(CursorId, Vec<Extent>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Rolled back by a restart.
    Open,
    Prepared,
    /// Its staged messages are moving to their destinations.
    Committed,
}

/// What changes too often to be part of a subscription's definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// `None` while it has a consumer.
    pub offline_since: Option<Timestamp>,
    /// How many of its missed messages the subscriber has acknowledged hearing of.
    pub missed_told: u64,
}
