//! The reports on connections and their consumers.

use serde::Serialize;

use super::backlog::Counting;
use super::{Operator, Report, Slice};
use crate::broker::consume::Consumer;
use crate::broker::{Broker, ConnectionId, ConsumerId};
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
    pub connected_since: Timestamp,
    pub consumers: usize,
}

impl Report for ConnectionReport {
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        broker
            .connections
            .id_from(ConnectionId(from))
            .map(|id| id.0)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let connection = broker.connections.get(ConnectionId(id))?;
        let number = broker.logins.number_of(ConnectionId(id))?;
        // A link attaches to its forwarder before anything else.
        let consumers = connection.consumers.iter();
        let consumers = consumers.skip_while(|id| listed_consumer(broker, **id).is_none());
        operator.is_administrator().then(|| Self {
            id: number.to_string(),
            protocol: connection.login.protocol,
            peer: connection.login.peer.map(|peer| peer.to_string()),
            client_id: connection.login.client_id.clone(),
            user: connection.login.user.clone(),
            connected_since: connection.since,
            consumers: consumers.count(),
        })
    }
}

#[derive(Serialize)]
pub struct ConsumerReport {
    /// The subscription of a plain subscriber that has fallen behind.
    #[serde(skip)]
    transient: Option<SubscriptionId>,
    pub id: String,
    pub connection: String,
    pub protocol: &'static str,
    pub client_id: Option<String>,
    pub user: Option<String>,
    /// Never a temporary kind.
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
}

impl ConsumerReport {
    /// Whether it reads a topic without a durable subscription.
    pub fn is_plain_subscriber(&self) -> bool {
        self.kind.is_topic() && self.durable.is_none()
    }
}

impl Report for ConsumerReport {
    type Progress = Counting;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        broker.consumers.id_from(ConsumerId(from)).map(|id| id.0)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let consumer = listed_consumer(broker, ConsumerId(id))?;
        let connection = broker.logins.number_of(consumer.connection)?;
        let (spec, login) = (
            &consumer.spec,
            &broker.connections.get(consumer.connection)?.login,
        );
        let (in_flight, unsent) = consumer.outstanding();
        operator.administers(spec.address.borrowed()).then(|| Self {
            transient: consumer.subscription.filter(|_| !consumer.is_durable()),
            id: id.to_string(),
            connection: connection.to_string(),
            protocol: login.protocol,
            client_id: login.client_id.clone(),
            user: login.user.clone(),
            kind: if spec.address.kind.is_topic() {
                AddressKind::Topic
            } else {
                AddressKind::Queue
            },
            destination: spec.address.name.clone(),
            temporary: spec.address.kind.is_temporary(),
            durable: spec.durable_name.clone(),
            browser: spec.browser,
            selector: spec.selector.clone(),
            no_local: spec.no_local,
            prefetch: spec.prefetch,
            pending: in_flight + unsent,
            in_flight,
            enqueued: consumer.dispatched + unsent,
            dispatched: consumer.dispatched,
            dequeued: consumer.dispatched.saturating_sub(in_flight),
        })
    }

    fn count(&mut self, progress: &mut Counting, slice: &mut Slice<'_>) -> bool {
        let Some(transient) = self.transient else {
            return true;
        };
        let Some(counts) = progress.advance(transient, slice) else {
            return false;
        };
        let waiting = counts.pending.saturating_sub(counts.in_flight);
        self.pending += waiting;
        self.enqueued += waiting;
        true
    }
}

/// A forwarder's consumer has no one destination. It shows as its link.
fn listed_consumer(broker: &Broker, id: ConsumerId) -> Option<&Consumer> {
    (broker.consumers.get(id)).filter(|consumer| !(consumer.forwards && consumer.is_durable()))
}
