//! The reports on connections and their consumers.

use serde::Serialize;

use super::backlog::Counting;
use super::{Operator, Report, View};
use crate::broker::consume::Role;
use crate::broker::{Broker, ConnectionId, ConsumerId};
use crate::budget::Progress;
use crate::message::{AddressKind, Timestamp};
use crate::store::SubscriptionId;

/// Ids are text, because a consumer's outgrows the whole numbers of JavaScript.
#[derive(Serialize)]
pub struct ConnectionReport {
    pub id: String,
    pub protocol: &'static str,
    pub peer: Option<String>,
    pub client_id: Option<String>,
    pub user: Option<String>,
    /// The link that this connection carries.
    pub link: Option<String>,
    pub connected_since: Timestamp,
    pub consumers: usize,
}

impl Report for ConnectionReport {
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        broker
            .core
            .connections
            .from(ConnectionId(from))
            .next()
            .map(|connection| connection.id().0)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let core = &broker.core;
        let connection = core
            .connections
            .get(ConnectionId(id))
            .filter(|_| operator.sees_everything())?;
        let consumers = || core.consumers.of_connection(connection.id());
        let link = consumers()
            .next()
            .and_then(|first| core.links.forwarded_by(first.role().subscription()?));
        let login = connection.login();
        Some(Self {
            id: connection.number().to_string(),
            protocol: login.protocol,
            peer: login.peer.map(|peer| peer.to_string()),
            client_id: login.client_id.clone(),
            user: login.user.clone(),
            link: link.map(|link| link.settings().to_string()),
            connected_since: connection.since(),
            consumers: consumers()
                .filter(|consumer| consumer.address().is_some())
                .count(),
        })
    }
}

#[derive(Serialize)]
pub struct ConsumerReport {
    /// The subscription of a non-durable subscriber that has fallen behind.
    #[serde(skip)]
    transient: Option<SubscriptionId>,
    pub id: String,
    pub connection: String,
    pub protocol: &'static str,
    pub client_id: Option<String>,
    pub user: Option<String>,
    /// It is never a temporary kind.
    pub kind: AddressKind,
    pub destination: String,
    pub temporary: bool,
    pub durable: Option<String>,
    pub browser: bool,
    pub selector: Option<String>,
    pub no_local: bool,
    pub prefetch: u32,
    pub pending: u64,
    pub in_flight: u64,
    pub enqueued: u64,
    pub dispatched: u64,
    pub dequeued: u64,
    pub missed: u64,
}

impl ConsumerReport {
    /// Whether it reads a topic without a durable subscription.
    pub fn is_non_durable_subscriber(&self) -> bool {
        self.kind.is_topic() && self.durable.is_none()
    }
}

impl Report for ConsumerReport {
    type Progress = Counting;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        broker
            .core
            .consumers
            .id_from(ConsumerId(from))
            .map(|id| id.0)
    }

    /// A forwarder's consumer has no one destination, and shows as its link.
    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let consumer = broker.core.consumers.get(ConsumerId(id))?;
        let address = consumer
            .address()
            .filter(|address| operator.sees(*address))?;
        let connection = broker
            .core
            .connections
            .get(consumer.connection())
            .expect("a consumer has a connection");
        let (spec, login) = (consumer.spec(), connection.login());
        Some(Self {
            transient: if let Role::Spilled(id) = consumer.role() {
                Some(id)
            } else {
                None
            },
            id: id.to_string(),
            connection: connection.number().to_string(),
            protocol: login.protocol,
            client_id: login.client_id.clone(),
            user: login.user.clone(),
            kind: if address.kind.is_topic() {
                AddressKind::Topic
            } else {
                AddressKind::Queue
            },
            destination: address.name.to_owned(),
            temporary: address.kind.is_temporary(),
            durable: spec.durable_name.clone(),
            browser: spec.browser,
            selector: spec.selector.clone(),
            no_local: spec.no_local,
            prefetch: spec.prefetch,
            pending: consumer.in_flight() + consumer.unsent(),
            in_flight: consumer.in_flight(),
            enqueued: consumer.dispatched() + consumer.unsent(),
            dispatched: consumer.dispatched(),
            dequeued: consumer.dispatched().saturating_sub(consumer.in_flight()),
            missed: consumer.missed(&broker.core.store),
        })
    }

    fn count(&mut self, progress: &mut Counting, view: &mut View<'_>) -> Progress {
        let Some(transient) = self.transient else {
            return Progress::Done;
        };
        let Some(counts) = progress.advance(transient, view) else {
            return Progress::More;
        };
        let waiting = counts.pending.saturating_sub(counts.in_flight);
        self.pending += waiting;
        self.enqueued += waiting;
        Progress::Done
    }
}
