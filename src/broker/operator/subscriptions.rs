//! The reports on what the store keeps messages for: durables, prepared transactions, any holder.

use serde::Serialize;

use super::backlog::Counting;
use super::{Counts, Operator, Report, Slice};
use crate::broker::Broker;
use crate::message::{Address, Timestamp, Xid};
use crate::store::SubscriptionId;
use crate::store::catalog::{Phase, Subscription};

#[derive(Serialize)]
pub struct DurableReport {
    #[serde(skip)]
    id: SubscriptionId,
    pub client_id: String,
    pub name: String,
    pub unrestricted: bool,
    pub topic: String,
    pub selector: Option<String>,
    pub no_local: bool,
    pub owner: Option<String>,
    pub active: bool,
    pub shared: bool,
    pub consumers: usize,
    pub user: Option<String>,
    pub paused: bool,
    pub rewinding: bool,
    pub offline_since: Option<Timestamp>,
    pub dispatched: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

impl Report for DurableReport {
    type Progress = Counting;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        let subscriptions = &broker.store.state().subscriptions;
        subscriptions.key_from(SubscriptionId(from)).map(|id| id.0)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let id = SubscriptionId(id);
        let durable = broker
            .durable(id)
            .filter(|durable| operator.administers(Address::topic(&durable.topic)))?;
        let readers = || broker.consumers.readers(id);
        let first = readers().next();
        let configured = || {
            broker
                .config
                .client_policy(&durable.identity.client_id)
                .sharable
        };
        Some(Self {
            id,
            client_id: durable.identity.client_id.clone(),
            name: durable.identity.name.clone(),
            unrestricted: durable.identity.unrestricted,
            topic: durable.topic.clone(),
            selector: durable.selector.clone(),
            no_local: durable.no_local,
            owner: durable.owner.clone(),
            active: first.is_some(),
            shared: first
                .and_then(|first| first.spec.sharable)
                .unwrap_or_else(configured),
            consumers: readers().count(),
            user: first
                .and_then(|first| first.identity.user())
                .map(Into::into),
            paused: durable.paused,
            rewinding: durable.rewinding_to.is_some(),
            offline_since: broker
                .store
                .state()
                .subscriptions
                .get(&id)?
                .notes
                .offline_since,
            dispatched: readers().map(|consumer| consumer.dispatched).sum(),
            counts: Counts::default(),
        })
    }

    fn count(&mut self, progress: &mut Counting, slice: &mut Slice<'_>) -> bool {
        let counts = progress.advance(self.id, slice);
        counts.map(|counts| self.counts = counts).is_some()
    }
}

#[derive(Serialize)]
pub struct TransactionReport {
    pub xid: String,
    pub owner: Option<String>,
    pub prepared_at: Timestamp,
    pub messages: u64,
    pub bytes: u64,
    pub acks: u64,
}

impl Report for TransactionReport {
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        DurableReport::next_id(broker, from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let (state, id) = (broker.store.state(), SubscriptionId(id));
        let Subscription::Transaction(transaction) = &state.subscriptions.get(&id)?.definition
        else {
            return None;
        };
        let is_shown = transaction.phase == Phase::Prepared && operator.is_administrator();
        let acks = transaction.acks.iter().flat_map(|(_, extents)| extents);
        let staged = state.pending(id);
        Some(Self {
            xid: transaction.xid.as_ref().filter(|_| is_shown)?.to_string(),
            owner: transaction.owner.clone(),
            prepared_at: transaction.since,
            messages: staged.messages,
            bytes: staged.bytes,
            acks: acks.map(|extent| extent.tally.messages).sum(),
        })
    }
}

pub(super) fn parse_xid(text: &str) -> Option<Xid> {
    let (format, rest) = text.split_once(':')?;
    let (global, branch) = rest.split_once(':')?;
    Some(Xid {
        format: format.parse().ok()?,
        global: hex::decode(global).ok()?,
        branch: hex::decode(branch).ok()?,
    })
}

/// A subscription of any kind, as an operator knows it.
#[derive(Serialize)]
pub struct Party {
    pub kind: &'static str,
    pub name: Option<String>,
    pub client_id: Option<String>,
    pub unrestricted: bool,
}

impl Broker {
    /// The party, and what it reads if that has a name. `None` if the operator may not see it.
    pub(super) fn party(
        &self,
        operator: &Operator,
        id: SubscriptionId,
    ) -> Option<(Party, Option<Address>)> {
        let state = self.store.state();
        let home = || {
            let home = self.destinations.get(state.destinations_of(id).next()?)?;
            Some(home.address.clone())
        };
        let party = |kind, name| Party {
            kind,
            name,
            client_id: None,
            unrestricted: false,
        };
        let (party, address) = match &state.subscriptions.get(&id)?.definition {
            Subscription::Durable(durable) => {
                let party = Party {
                    client_id: Some(durable.identity.client_id.clone()),
                    unrestricted: durable.identity.unrestricted,
                    ..party("durable", Some(durable.identity.name.clone()))
                };
                (party, Some(Address::topic(durable.topic.clone())))
            }
            Subscription::Transient => {
                let consumer = self.consumers.readers(id).next()?;
                let client_id = self
                    .connections
                    .get(consumer.connection)?
                    .login
                    .client_id
                    .clone();
                (
                    Party {
                        client_id,
                        ..party("subscriber", None)
                    },
                    Some(consumer.spec.address.clone()),
                )
            }
            Subscription::Queue => (party("queue", home().map(|queue| queue.name)), home()),
            Subscription::Retention => (party("retention", home().map(|topic| topic.name)), home()),
            Subscription::Schedule => (party("schedule", None), None),
            Subscription::Forwarder(forwarder) => {
                (party("link", Some(forwarder.link.clone())), None)
            }
            Subscription::Transaction(transaction) => (
                party("transaction", transaction.xid.as_ref().map(Xid::to_string)),
                None,
            ),
        };
        let is_shown = address.as_ref().map_or_else(
            || operator.is_administrator(),
            |address| operator.administers(address.borrowed()),
        );
        is_shown.then_some((party, address))
    }
}

/// A subscription that keeps messages on the disk.
#[derive(Serialize)]
pub struct Holder {
    #[serde(skip)]
    id: SubscriptionId,
    #[serde(flatten)]
    pub party: Party,
    pub destination: Option<String>,
    pub active: bool,
    pub messages: u64,
    pub bytes: u64,
    pub oldest_age_ms: Option<u64>,
}

impl Report for Holder {
    type Progress = Counting;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        DurableReport::next_id(broker, from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let id = SubscriptionId(id);
        let (party, address) = broker.party(operator, id)?;
        Some(Self {
            id,
            party,
            destination: address.map(|address| address.to_string()),
            active: broker.consumers.is_read(id),
            messages: 0,
            bytes: 0,
            oldest_age_ms: None,
        })
    }

    fn count(&mut self, progress: &mut Counting, slice: &mut Slice<'_>) -> bool {
        let Some(counts) = progress.advance(self.id, slice) else {
            return false;
        };
        (self.messages, self.bytes) = (counts.pending, counts.pending_bytes);
        self.oldest_age_ms = counts.oldest_age_ms;
        true
    }
}
