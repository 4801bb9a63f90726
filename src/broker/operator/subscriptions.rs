//! The reports on what the store keeps messages for: durables, prepared transactions, any holder.

use std::collections::BTreeSet;

use serde::Serialize;

use super::backlog::Counting;
use super::{Counts, Operator, Report, Shown, View};
use crate::broker::core::Core;
use crate::broker::{Broker, subscriptions};
use crate::budget::Progress;
use crate::message::{Address, Timestamp, Xid};
use crate::store::catalog::{DurableKind, DurableName, Phase, Subscription};
use crate::store::{Seq, SubscriptionId};

/// A transaction's report names the destinations of this many of its messages.
const MESSAGES_SAMPLED: usize = 100;

#[derive(Serialize)]
pub struct DurableReport {
    #[serde(skip)]
    id: SubscriptionId,
    /// A global subscription has none.
    pub client_id: Option<String>,
    pub name: String,
    pub unrestricted: bool,
    pub kind: DurableKind,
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
        broker
            .core
            .store
            .subscriptions_from(SubscriptionId(from))
            .next()
            .map(|(id, _)| id.0)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let (core, id) = (&broker.core, SubscriptionId(id));
        let durable = subscriptions::durable(&core.store, id)
            .filter(|it| operator.sees(Address::topic(&it.topic)))?;
        let DurableName {
            client_id,
            name,
            unrestricted,
        } = durable.identity.clone();
        let readers = || core.consumers.readers(id);
        let first = readers().next();
        let configured = client_id
            .as_ref()
            .is_some_and(|id| core.config.client_policy(id).sharable);
        Some(Self {
            id,
            client_id,
            name,
            unrestricted,
            kind: durable.kind,
            topic: durable.topic.clone(),
            selector: durable.selector.clone(),
            no_local: durable.no_local,
            owner: durable.owner.clone(),
            active: first.is_some(),
            shared: durable.kind != DurableKind::Unshared
                || first
                    .and_then(|it| it.spec().sharable)
                    .unwrap_or(configured),
            consumers: readers().count(),
            user: first
                .and_then(|first| first.identity().user())
                .map(Into::into),
            paused: durable.paused,
            rewinding: durable.rewinding_to.is_some(),
            offline_since: core.store.status(id).offline_since,
            dispatched: readers().map(|consumer| consumer.dispatched()).sum(),
            counts: Counts::default(),
        })
    }

    fn count(&mut self, progress: &mut Counting, view: &mut View<'_>) -> Progress {
        progress.advance_into(&mut self.counts, self.id, view)
    }
}

#[derive(Serialize)]
pub struct TransactionReport {
    #[serde(skip)]
    id: SubscriptionId,
    pub xid: String,
    pub owner: Option<String>,
    pub prepared_at: Timestamp,
    pub messages: u64,
    pub bytes: u64,
    pub acks: u64,
    pub sends_to: BTreeSet<String>,
    pub receives_from: BTreeSet<String>,
}

impl Report for TransactionReport {
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        DurableReport::next_id(broker, from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let (core, id) = (&broker.core, SubscriptionId(id));
        let Subscription::Transaction(transaction) = core.store.subscription(id)? else {
            return None;
        };
        let is_shown = transaction.phase == Phase::Prepared && operator.sees_everything();
        let homes = transaction
            .acks
            .iter()
            .filter_map(|(cursor, _)| core.destinations.home(cursor.lane.destination()));
        let staged = core.store.pending(id);
        Some(Self {
            id,
            xid: transaction.xid.as_ref().filter(|_| is_shown)?.to_string(),
            owner: transaction.owner.clone(),
            prepared_at: transaction.since,
            messages: staged.messages,
            bytes: staged.bytes,
            acks: transaction
                .acks
                .iter()
                .flat_map(|(_, extents)| extents)
                .map(|extent| extent.tally.messages)
                .sum(),
            sends_to: BTreeSet::new(),
            receives_from: homes
                .take(MESSAGES_SAMPLED)
                .map(|home| home.address().to_string())
                .collect(),
        })
    }

    fn count(&mut self, (): &mut (), view: &mut View<'_>) -> Progress {
        let Some(staging) = view.store.cursors_of(self.id).next() else {
            return Progress::Done;
        };
        let mut from = Seq(0);
        for _ in 0..MESSAGES_SAMPLED {
            let Some(message) = view.next_owed(staging, from) else {
                break;
            };
            from = message.seq().next();
            self.sends_to
                .extend(Shown::load(message, view).map(|shown| shown.destination.to_string()));
            if view.budget.is_spent() {
                break;
            }
        }
        Progress::Done
    }
}

/// A subscription of any kind, as an operator knows it.
#[derive(Serialize)]
pub struct SubscriptionLabel {
    pub kind: &'static str,
    pub name: Option<String>,
    pub client_id: Option<String>,
    pub unrestricted: bool,
    /// The number of a non-durable subscriber's connection.
    pub connection: Option<String>,
}

impl SubscriptionLabel {
    fn new(kind: &'static str, name: Option<String>) -> Self {
        Self {
            kind,
            name,
            client_id: None,
            unrestricted: false,
            connection: None,
        }
    }

    fn of_durable(
        kind: &'static str,
        DurableName {
            client_id,
            name,
            unrestricted,
        }: DurableName,
    ) -> Self {
        Self {
            client_id,
            unrestricted,
            ..Self::new(kind, Some(name))
        }
    }

    pub(super) fn of_subscriber(core: &Core, connection: crate::broker::ConnectionId) -> Self {
        let connection = core
            .connections
            .get(connection)
            .expect("a consumer has a connection");
        let number = Some(connection.number().to_string());
        Self {
            client_id: connection.login().client_id.clone(),
            connection: number,
            ..Self::new("subscriber", None)
        }
    }

    /// The label, and what the subscription reads if that has a name. `None` if the operator may
    /// not see it.
    pub(super) fn of(
        core: &Core,
        operator: &Operator,
        id: SubscriptionId,
    ) -> Option<(Self, Option<Address>)> {
        let home = || {
            Some(
                core.destinations
                    .get(core.store.destinations_of(id).next()?)?
                    .address()
                    .owned(),
            )
        };
        let (label, address) = match core.store.subscription(id)? {
            Subscription::Durable(it) => (
                Self::of_durable("durable", it.identity.clone()),
                Some(Address::topic(it.topic.clone())),
            ),
            Subscription::SetAside(it) => (
                Self::of_durable("set_aside", it.durable.identity.clone()),
                Some(Address::topic(it.durable.topic.clone())),
            ),
            Subscription::Transient => {
                let consumer = core.consumers.readers(id).next()?;
                (
                    Self::of_subscriber(core, consumer.connection()),
                    consumer.address().map(Address::owned),
                )
            }
            Subscription::Queue => (Self::new("queue", home().map(|queue| queue.name)), home()),
            Subscription::Retention => (
                Self::new("retention", home().map(|topic| topic.name)),
                home(),
            ),
            Subscription::LastValues => (Self::new("last_values", None), None),
            Subscription::Schedule => (Self::new("schedule", None), None),
            Subscription::Forwarder(it) => (Self::new("link", Some(it.link.clone())), None),
            Subscription::Transaction(it) => (
                Self::new("transaction", it.xid.as_ref().map(Xid::to_string)),
                None,
            ),
        };
        let is_visible = address.as_ref().map_or_else(
            || operator.sees_everything(),
            |it| operator.sees(it.borrowed()),
        );
        is_visible.then_some((label, address))
    }
}

/// A subscription that keeps messages on the disk.
#[derive(Serialize)]
pub struct Holder {
    #[serde(skip)]
    id: SubscriptionId,
    #[serde(flatten)]
    pub label: SubscriptionLabel,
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
        let (label, address) = SubscriptionLabel::of(&broker.core, operator, id)?;
        let destination = address.map(|address| address.to_string());
        Some(Self {
            id,
            label,
            destination,
            active: broker.core.consumers.is_read(id),
            messages: 0,
            bytes: 0,
            oldest_age_ms: None,
        })
    }

    fn count(&mut self, progress: &mut Counting, view: &mut View<'_>) -> Progress {
        let Some(counts) = progress.advance(self.id, view) else {
            return Progress::More;
        };
        (self.messages, self.bytes) = (counts.pending, counts.pending_bytes);
        self.oldest_age_ms = counts.oldest_age_ms;
        Progress::Done
    }
}
