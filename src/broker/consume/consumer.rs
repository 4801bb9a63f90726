//! One consumer.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use super::groups::Claim;
use super::reader::Reader;
use super::unacked::UnackedQueue;
use super::{InMemoryMessage, Item};
use crate::broker::identity::Identity;
use crate::broker::shares::Lease;
use crate::broker::subscriptions::Filter;
use crate::broker::{ConnectionId, ConsumerId, ConsumerSpec};
use crate::message::Address;
use crate::store::{CursorId, DestinationId, Seq, Stamp, Store, SubscriptionId};
use crate::time::Moment;

/// Whatever its prefetch and its acks of receipt say, a consumer is sent no more than this.
const MAX_UNACKNOWLEDGED: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It reads queues, or topics without a durable, or both.
    Direct,
    /// The same, but it has fallen behind and reads its topics through this transient subscription.
    Spilled(SubscriptionId),
    Durable(SubscriptionId),
    /// It is shown what its queues held up to this stamp.
    Browser(Stamp),
    /// A browser that has been told of the end.
    FinishedBrowser,
    /// A link reads its topics through it.
    Forwarder(SubscriptionId),
    /// A link reads its queues through it.
    QueueForwarder,
}

impl Role {
    pub fn is_browser(self) -> bool {
        matches!(self, Self::Browser(_) | Self::FinishedBrowser)
    }

    pub fn is_link(self) -> bool {
        matches!(self, Self::Forwarder(_) | Self::QueueForwarder)
    }

    /// The subscription through which it reads topics.
    pub fn subscription(self) -> Option<SubscriptionId> {
        match self {
            Self::Spilled(id) | Self::Durable(id) | Self::Forwarder(id) => Some(id),
            _ => None,
        }
    }
}

/// The topic messages that were handed straight to a non-durable subscriber, and are not sent yet.
#[derive(Default)]
pub(super) struct Inbox {
    pub messages: VecDeque<Rc<InMemoryMessage>>,
    pub bytes: usize,
    /// What it has missed without a subscription to count it, since it was last told.
    pub missed: u64,
}

pub struct Consumer {
    pub(super) id: ConsumerId,
    pub(super) connection: ConnectionId,
    pub(super) identity: Rc<Identity>,
    pub(super) spec: ConsumerSpec,
    pub(super) role: Role,
    /// A durable's consumer has none of its own, since the subscription has it.
    pub(super) filter: Option<Rc<Filter>>,
    /// The destinations that it reads without a durable.
    pub(super) attached: BTreeSet<DestinationId>,
    pub(super) reader: Reader,
    pub(super) inbox: Inbox,
    pub(super) unacked: UnackedQueue,
    /// How many messages it has asked for beyond its prefetch, and until when it waits for them.
    pub(super) credit: u32,
    pub(super) pull_deadline: Moment,
    pub(super) is_blocked: bool,
    /// Its next message is a repeat, and the time for those has not come.
    pub(super) awaits_repeats: bool,
    /// The messages that it has given back, and does not want again.
    pub(super) declined: BTreeSet<(CursorId, Seq)>,
    /// The message groups that are its own.
    pub(super) claims: BTreeSet<(SubscriptionId, Claim)>,
    /// The consumers of lower priority that wait for it to have its turn.
    pub(super) followers: BTreeSet<(ConsumerId, CursorId)>,
    pub(super) last_round: u64,
    pub(super) dispatched: u64,
    /// What it has missed as a non-durable subscriber, apart from its present subscription's count.
    pub(super) missed: u64,
    /// It is sent nothing while it holds more than this.
    pub(super) max_unacked_bytes: u64,
    pub(super) leases: Vec<Lease>,
}

impl Consumer {
    pub(super) fn new(
        connection: ConnectionId,
        identity: Rc<Identity>,
        spec: ConsumerSpec,
        role: Role,
    ) -> Self {
        Self {
            id: ConsumerId(0),
            connection,
            identity,
            unacked: UnackedQueue::new(spec.has_reconnected),
            spec,
            role,
            filter: None,
            attached: BTreeSet::new(),
            reader: Reader::new(!role.is_link() || role == Role::QueueForwarder),
            inbox: Inbox::default(),
            credit: 0,
            pull_deadline: Moment::NEVER,
            is_blocked: false,
            awaits_repeats: false,
            declined: BTreeSet::new(),
            claims: BTreeSet::new(),
            followers: BTreeSet::new(),
            last_round: 0,
            dispatched: 0,
            missed: 0,
            max_unacked_bytes: u64::MAX,
            leases: Vec::new(),
        }
    }

    pub fn id(&self) -> ConsumerId {
        self.id
    }

    pub fn connection(&self) -> ConnectionId {
        self.connection
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn spec(&self) -> &ConsumerSpec {
        &self.spec
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// `None` for a forwarder, whose subscription says what it reads.
    pub fn address(&self) -> Option<Address<&str>> {
        (!matches!(self.role, Role::Forwarder(_))).then(|| self.spec.address.borrowed())
    }

    pub fn dispatched(&self) -> u64 {
        self.dispatched
    }

    /// How many topic messages expired, or were dropped, purged or lost, before it got them.
    pub fn missed(&self, store: &Store) -> u64 {
        let subscription = self.role.subscription();
        self.missed + subscription.map_or(0, |id| store.outcomes(id).missed())
    }

    pub fn in_flight(&self) -> u64 {
        self.unacked.len() as u64
    }

    /// How many messages wait for it on the heap.
    pub fn unsent(&self) -> u64 {
        self.inbox.messages.len() as u64
    }

    /// The messages on the heap that it holds, each with whether it has been sent.
    pub fn in_memory(&self) -> impl Iterator<Item = (&InMemoryMessage, bool)> {
        let sent = self
            .unacked
            .iter()
            .filter_map(|delivery| match &delivery.item {
                Item::InMemory(message) => Some((&**message, true)),
                _ => None,
            });
        sent.chain(
            self.inbox
                .messages
                .iter()
                .map(|message| (&**message, false)),
        )
    }

    pub(super) fn has_credit(&self) -> bool {
        (self.credit > 0
            || !self.awaits_repeats
                && self.unacked.unreceived() < self.unacked.window(self.spec.prefetch))
            && self.unacked.len() < MAX_UNACKNOWLEDGED
            && self.unacked.stored_bytes() <= self.max_unacked_bytes
    }
}
