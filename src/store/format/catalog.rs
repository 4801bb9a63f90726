//! What destinations and subscriptions are. The store keeps these; the broker gives them meaning.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::message::{Address, Timestamp, Xid};
use crate::store::{CursorId, DestinationId, Extent, Stamp};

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
    /// Like `Private`, but its messages count as those of the named destination `parent`.
    Side { parent: DestinationId },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subscription {
    Durable(Box<Durable>),
    /// The one place that all of a queue's consumers share.
    Queue,
    /// A non-durable subscriber that fell behind. It ends with its consumer, or with the broker.
    Transient,
    /// Is owed the messages that a topic retains.
    Retention,
    /// Is owed the messages that wait for their delivery time.
    Schedule,
    /// Is owed the messages that a transaction has staged.
    Transaction(Box<Transaction>),
    /// Is owed the messages that a link has yet to get to another broker.
    Forwarder(Box<Forwarder>),
    SetAside(Box<SetAside>),
    /// Is owed the last value of each topic that has one.
    LastValues,
}

/// The backlog that a durable had when it was reset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAside {
    pub durable: Durable,
    pub since: Timestamp,
    /// It is owed no message with a later stamp.
    pub through: Stamp,
}

/// Keeps apart the attributes of different parts of the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Namespace {
    /// Facts about the store as a whole.
    Broker,
    /// The user to whom the names of temporary destinations with one prefix belong.
    TemporaryNames,
    /// The entries of the audit trail, by number.
    Audit,
    /// The routes that operators have created.
    Routes,
    /// The properties that operators have set on patterns.
    Policies,
    /// The sessions that outlast their connections, by client ID.
    Sessions,
    /// What a protocol keeps with such a session.
    SessionNotes,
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
    /// A global subscription has none.
    pub client_id: Option<String>,
    pub name: String,
    /// The client ID policy is part of the identity.
    pub unrestricted: bool,
}

/// Quoted and escaped, so that it is safe in a log.
impl fmt::Display for DurableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.client_id {
            Some(client_id) => write!(formatter, "{:?} of client {client_id:?}", self.name),
            None => write!(formatter, "{:?} (global)", self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durable {
    pub identity: DurableName,
    /// May be a pattern or a composite.
    pub topic: String,
    pub selector: Option<String>,
    pub conversion: Conversion,
    /// Messages up to this stamp were selected under an earlier selector, and stay owed.
    pub selected_through: Option<Stamp>,
    pub no_local: bool,
    /// The user whose it is.
    pub owner: Option<String>,
    pub paused: bool,
    /// While set, retained messages from this time on are being made pending again.
    pub rewinding_to: Option<Timestamp>,
    pub kind: DurableKind,
    /// What a protocol keeps with the subscription. A change to it is no reset.
    pub options: Vec<u8>,
}

impl Durable {
    /// An unshared durable that takes all of the topic's messages.
    pub fn new(identity: DurableName, topic: String) -> Self {
        Self {
            identity,
            topic,
            selector: None,
            conversion: Conversion::Never,
            selected_through: None,
            no_local: false,
            owner: None,
            paused: false,
            rewinding_to: None,
            kind: DurableKind::Unshared,
            options: Vec::new(),
        }
    }
}

/// Whether a selector converts a text property to the type that it is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conversion {
    Never,
    Always,
    /// No client has attached yet, so a message is kept if either reading selects it.
    Undecided,
}

/// The kinds of named subscriptions in JMS 2.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DurableKind {
    Unshared,
    Shared,
    /// It ends with its last consumer.
    SharedNonDurable,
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
pub struct Status {
    /// `None` while it has a consumer.
    pub offline_since: Option<Timestamp>,
    /// How many of its missed messages the subscriber has acknowledged hearing of.
    pub missed_told: u64,
}
