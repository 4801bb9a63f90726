//! A real broker on any disk, driven in its own verbs under a virtual clock: no sockets, no sleeps.
#![allow(dead_code, reason = "each test binary uses a part of the fixture")]

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use restante::broker::{
    AckKind, Broker, Client, ClientState, Completion, ConnectionId, ConsumerId, ConsumerSpec,
    Event, EventSink, Login, Network, Refusal, Seen, Selection, Tag, TransactionId,
};
use restante::config::Config;
use restante::message::{Address, Body, BodyKind, Message, Properties, Timestamp, Value};
use restante::store::catalog::Subscription;
use restante::store::disk::{Disk, MemoryDisk};
use restante::store::{Geometry, Revision, Stamp, Store, SubscriptionId};
use restante::time::Now;

pub const START: Now = Now::starting_at(Timestamp(1_800_000_000_000));

/// A delivery, as its consumer got it.
#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    pub connection: ConnectionId,
    pub consumer: ConsumerId,
    pub tag: Tag,
    pub stamp: Stamp,
    pub destination: Address,
    pub redeliveries: u32,
    encoded: Vec<u8>,
}

impl Received {
    pub fn message(&self) -> Message<'_> {
        Message::decode(&self.encoded).unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.message().body.bytes.unwrap_or_default()).unwrap()
    }

    pub fn property(&self, name: &str) -> Option<Value<'_>> {
        self.message().properties.get(name)
    }
}

/// What has reached the clients.
#[derive(Default)]
pub struct Inbox {
    pub deliveries: Vec<Received>,
    pub drained: Vec<ConsumerId>,
    pub finished: Vec<(ConnectionId, Result<(), Refusal>)>,
    /// These connections take no deliveries.
    pub stalled: BTreeSet<ConnectionId>,
}

impl EventSink for Inbox {
    fn has_room(&mut self, connection: ConnectionId) -> bool {
        !self.stalled.contains(&connection)
    }

    fn send(&mut self, connection: ConnectionId, event: Event<'_>, _: Revision) {
        match event {
            Event::Delivery(delivery) => {
                let mut encoded = Vec::new();
                delivery.message.encode(&mut encoded);
                self.deliveries.push(Received {
                    connection,
                    stamp: delivery.stamp,
                    consumer: delivery.consumer,
                    tag: delivery.tag,
                    destination: delivery.destination.owned(),
                    redeliveries: delivery.earlier.count,
                    encoded,
                });
            }
            Event::Drained(consumer) => self.drained.push(consumer),
            Event::Finished(outcome) => self.finished.push((connection, outcome)),
            _ => {}
        }
    }
}

impl Network for Inbox {
    fn read(&mut self, _: &mut Broker, _: Now) {}

    fn write(&mut self, _: Revision) {}
}

pub struct Scenario {
    pub broker: Broker,
    pub now: Now,
    pub inbox: Inbox,
    clients: BTreeMap<ConnectionId, ClientState>,
}

impl Scenario {
    /// Recovers whatever `disk` holds.
    pub fn open(
        config: &Config,
        disk: Box<dyn Disk>,
        geometry: Geometry,
        now: Now,
    ) -> io::Result<Self> {
        let broker = Broker::with_store(config, Store::open(disk, geometry)?, now)?;
        Ok(Self {
            broker,
            now,
            inbox: Inbox::default(),
            clients: BTreeMap::new(),
        })
    }

    pub fn turn(&mut self) -> io::Result<()> {
        self.broker.turn(&mut self.inbox, self.now)?;
        // The check reads the whole state, which would make the largest scenarios take hours.
        if self.broker.store().cursor_count() < 100 && self.broker.store().live().messages < 1000 {
            self.broker.check_invariants();
        }
        Ok(())
    }

    /// The handle for the connection's next request.
    pub fn client(&mut self, connection: ConnectionId) -> Client<'_> {
        let state = self
            .clients
            .entry(connection)
            .or_insert_with(|| ClientState::new(connection));
        self.broker.client(state, self.now)
    }

    /// Turns until nothing is due at the present time.
    pub fn settle(&mut self) -> io::Result<()> {
        for _ in 0..1_000_000 {
            self.turn()?;
            if self.broker.deadline() > self.now.mono {
                return Ok(());
            }
        }
        panic!("the broker never comes to rest");
    }

    /// Lets time pass, waking the broker whenever it asks to be.
    pub fn wait(&mut self, duration: Duration) -> io::Result<()> {
        let end = self.now.mono.after(duration);
        self.settle()?;
        while self.now.mono < end {
            let next = self.broker.deadline().min(end);
            self.now = self.now.after(next.since(self.now.mono));
            self.settle()?;
        }
        Ok(())
    }

    pub fn connect(&mut self, client_id: &str) -> ConnectionId {
        self.log_in(Login {
            client_id: Some(client_id.into()),
            ..Login::default()
        })
    }

    pub fn log_in(&mut self, login: Login) -> ConnectionId {
        let connection = ConnectionId(self.clients.len() as u64 + 1);
        if self.client(connection).connect(login).unwrap() == Completion::Pending {
            self.settle().unwrap();
            assert_eq!(self.inbox.finished.pop(), Some((connection, Ok(()))));
        }
        connection
    }

    pub fn durable(&self, client_id: &str) -> Option<SubscriptionId> {
        let mut all = self.broker.store().subscriptions_from(SubscriptionId(0));
        all.find_map(|(id, definition)| match definition {
            Subscription::Durable(durable)
                if durable.identity.client_id.as_deref() == Some(client_id) =>
            {
                Some(id)
            }
            _ => None,
        })
    }

    /// What has been delivered to the consumer since the last call.
    pub fn take(&mut self, consumer: ConsumerId) -> Vec<Received> {
        let deliveries = &mut self.inbox.deliveries;
        deliveries
            .extract_if(.., |received| received.consumer == consumer)
            .collect()
    }

    pub fn ack(&mut self, received: &Received, transaction: Option<&TransactionId>) {
        let Received {
            connection,
            consumer,
            tag,
            ..
        } = *received;
        self.client(connection)
            .acknowledge(
                consumer,
                Selection::One(tag),
                AckKind::Consumed,
                transaction,
            )
            .unwrap();
    }

    pub fn answer(&mut self, received: &Received, kind: AckKind<'_>) {
        let Received {
            connection,
            consumer,
            tag,
            ..
        } = *received;
        self.client(connection)
            .acknowledge(consumer, Selection::One(tag), kind, None)
            .unwrap();
    }
}

/// A persistent text message.
pub fn text(body: &str) -> Message<'_> {
    Message {
        persistent: true,
        body: Body::plain(BodyKind::Text, body.as_bytes()),
        ..Message::default()
    }
}

pub fn properties(entries: &[(&str, Value<'_>)]) -> Vec<u8> {
    let changes: Vec<_> = entries
        .iter()
        .map(|(name, value)| (*name, Some(*value)))
        .collect();
    Properties::default().changed(&changes)
}

pub fn durable_spec(topic: &str, prefetch: u32) -> ConsumerSpec {
    ConsumerSpec {
        durable_name: Some("durable".into()),
        ..ConsumerSpec::new(Address::topic(topic.into()), prefetch)
    }
}

pub fn queue_spec(queue: &str, prefetch: u32) -> ConsumerSpec {
    ConsumerSpec::new(Address::queue(queue.into()), prefetch)
}

/// A scenario on a disk that never fails, with one publisher. Any failure is the test's.
pub struct Rig {
    pub scenario: Scenario,
    pub disk: MemoryDisk,
    pub publisher: ConnectionId,
}

impl Rig {
    const GEOMETRY: Geometry = Geometry { segment: 16 << 10 };

    /// `config` is the text of a configuration file.
    pub fn new(config: &str) -> Self {
        Self::on(MemoryDisk::new(1 << 30), config)
    }

    pub fn on(disk: MemoryDisk, config: &str) -> Self {
        Self::start(disk, &Config::parse(config).unwrap(), START)
    }

    fn start(disk: MemoryDisk, config: &Config, now: Now) -> Self {
        let mut scenario =
            Scenario::open(config, Box::new(disk.clone()), Self::GEOMETRY, now).unwrap();
        let publisher = scenario.connect("publisher");
        Self {
            scenario,
            disk,
            publisher,
        }
    }

    /// The process dies at the end of a turn, and starts again.
    pub fn restart(self) -> Self {
        self.restart_after(Duration::from_millis(1))
    }

    pub fn restart_after(self, pause: Duration) -> Self {
        let config = self.broker.config().clone();
        self.restart_with(&config, pause)
    }

    pub fn restart_with(mut self, config: &Config, pause: Duration) -> Self {
        self.turn().unwrap();
        let now = Now::starting_at(self.now.wall.after(pause));
        drop(self.scenario);
        Self::start(self.disk, config, now)
    }

    pub fn pass(&mut self, millis: u64) {
        self.wait(Duration::from_millis(millis)).unwrap();
    }

    pub fn try_publish(&mut self, to: Address<&str>, message: &Message<'_>) -> Result<(), Refusal> {
        self.publisher().publish(to, message, None).map(drop)
    }

    pub fn publisher(&mut self) -> Client<'_> {
        self.scenario.client(self.publisher)
    }

    pub fn publish(&mut self, topic: &str, bodies: &[&str]) {
        for body in bodies {
            self.try_publish(Address::topic(topic), &text(body))
                .unwrap();
        }
        self.pass(0);
    }

    pub fn begin(&mut self, id: &TransactionId) {
        self.publisher().begin(id).unwrap();
    }

    pub fn publish_in(
        &mut self,
        id: &TransactionId,
        to: Address<&str>,
        message: &Message<'_>,
    ) -> Result<(), Refusal> {
        self.publisher().publish(to, message, Some(id)).map(drop)
    }

    pub fn commit(&mut self, id: &TransactionId) -> Result<Completion, Refusal> {
        self.publisher().commit(id)
    }

    pub fn consume(&mut self, client_id: &str, spec: ConsumerSpec) -> (ConnectionId, ConsumerId) {
        let connection = self.connect(client_id);
        (connection, self.client(connection).consume(spec).unwrap())
    }

    pub fn leave(&mut self, connection: ConnectionId, seen: Seen) {
        self.client(connection).disconnect(seen);
    }

    /// Subscribes, and goes away.
    pub fn register(&mut self, client_id: &str, spec: ConsumerSpec) {
        let (connection, _) = self.consume(client_id, spec);
        self.leave(connection, Seen::Nothing);
    }

    /// Comes, consumes everything there is, and goes away.
    pub fn drain(&mut self, client_id: &str, spec: ConsumerSpec) -> Vec<Received> {
        let (connection, consumer) = self.consume(
            client_id,
            ConsumerSpec {
                auto_ack: true,
                ..spec
            },
        );
        self.pass(0);
        self.leave(connection, Seen::All);
        self.take(consumer)
    }
}

impl std::ops::Deref for Rig {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.scenario
    }
}

impl std::ops::DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Scenario {
        &mut self.scenario
    }
}

pub fn texts(received: &[Received]) -> Vec<&str> {
    received.iter().map(Received::text).collect()
}
