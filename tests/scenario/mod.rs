//! A real broker on any disk, driven in its own verbs under a virtual clock: no sockets, no sleeps.
#![allow(dead_code, reason = "each test binary uses a part of the fixture")]

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use restante::broker::{
    Broker, ConnectionId, ConsumerId, ConsumerSpec, Event, Login, Outlet, Progress, Refusal, Seen,
    Span, Tag, TransactionId, Verdict,
};
use restante::config::Config;
use restante::message::{Address, Body, BodyKind, Message, Properties, Timestamp, Value};
use restante::store::catalog::Subscription;
use restante::store::disk::{Disk, MemoryDisk};
use restante::store::{Geometry, Store, SubscriptionId};
use restante::time::Now;

pub const START: Now = Now::starting_at(Timestamp(1_800_000_000_000));

/// A delivery, as its consumer got it.
#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    pub consumer: ConsumerId,
    pub tag: Tag,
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

impl Outlet for Inbox {
    fn has_room(&mut self, connection: ConnectionId) -> bool {
        !self.stalled.contains(&connection)
    }

    fn send(&mut self, connection: ConnectionId, event: Event<'_>) {
        match event {
            Event::Delivery(delivery) => {
                let mut encoded = Vec::new();
                delivery.message.encode(&mut encoded);
                self.deliveries.push(Received {
                    consumer: delivery.consumer,
                    tag: delivery.tag,
                    destination: delivery.destination.owned(),
                    redeliveries: delivery.redeliveries,
                    encoded,
                });
            }
            Event::Drained(consumer) => self.drained.push(consumer),
            Event::Finished(outcome) => self.finished.push((connection, outcome)),
            Event::Temporary { .. } | Event::Evicted(_) => {}
        }
    }

    fn hold(&mut self, _: ConnectionId) {}
}

pub struct Scenario {
    pub broker: Broker,
    pub now: Now,
    pub inbox: Inbox,
    last_connection: u64,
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
            last_connection: 0,
        })
    }

    /// One turn of the loop, as the server makes it. After an error, what the turn put in the
    /// inbox may not have reached any client.
    pub fn turn(&mut self) -> io::Result<()> {
        self.broker.dispatch(&mut self.inbox, self.now)?;
        if self.broker.wants_flush(self.now) {
            self.broker.flush()?;
        }
        self.broker.upkeep(self.now)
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
        self.last_connection += 1;
        let connection = ConnectionId(self.last_connection);
        assert_eq!(
            self.broker.connect(connection, login, self.now),
            Ok(Progress::Done)
        );
        connection
    }

    pub fn durable(&self, client_id: &str) -> Option<SubscriptionId> {
        let mut rows = self.broker.store().state().subscriptions.iter();
        rows.find_map(|(id, row)| match &row.definition {
            Subscription::Durable(durable) if durable.identity.client_id == client_id => Some(*id),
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
        let (span, verdict) = (Span::one(received.tag), Verdict::Consumed);
        self.broker
            .acknowledge(received.consumer, span, verdict, transaction, self.now)
            .unwrap();
    }

    pub fn answer(&mut self, received: &Received, verdict: Verdict<'_>) {
        let span = Span::one(received.tag);
        self.broker
            .acknowledge(received.consumer, span, verdict, None, self.now)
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
pub struct Story {
    pub scenario: Scenario,
    pub disk: MemoryDisk,
    pub publisher: ConnectionId,
}

impl Story {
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

    pub fn restart_after(mut self, pause: Duration) -> Self {
        self.turn().unwrap();
        let (config, now) = (self.broker.config().clone(), self.now);
        drop(self.scenario);
        Self::start(self.disk, &config, now.after(pause))
    }

    pub fn pass(&mut self, millis: u64) {
        self.wait(Duration::from_millis(millis)).unwrap();
    }

    pub fn try_publish(&mut self, to: Address<&str>, message: &Message<'_>) -> Result<(), Refusal> {
        let Scenario { broker, now, .. } = &mut self.scenario;
        broker.publish(self.publisher, to, message, None, *now)
    }

    pub fn publish(&mut self, topic: &str, bodies: &[&str]) {
        for body in bodies {
            self.try_publish(Address::topic(topic), &text(body))
                .unwrap();
        }
        self.pass(0);
    }

    pub fn begin(&mut self, id: &TransactionId) {
        self.scenario.broker.begin(self.publisher, id).unwrap();
    }

    pub fn publish_in(
        &mut self,
        id: &TransactionId,
        to: Address<&str>,
        message: &Message<'_>,
    ) -> Result<(), Refusal> {
        let Scenario { broker, now, .. } = &mut self.scenario;
        broker.publish(self.publisher, to, message, Some(id), *now)
    }

    pub fn commit(&mut self, id: &TransactionId) -> Result<Progress, Refusal> {
        let Scenario { broker, now, .. } = &mut self.scenario;
        broker.commit(self.publisher, id, *now)
    }

    pub fn consume(&mut self, client_id: &str, spec: ConsumerSpec) -> (ConnectionId, ConsumerId) {
        let (connection, now) = (self.connect(client_id), self.now);
        (
            connection,
            self.broker.consume(connection, spec, now).unwrap(),
        )
    }

    pub fn leave(&mut self, connection: ConnectionId, seen: Seen) {
        let now = self.now;
        self.broker.disconnect(connection, seen, now);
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

impl std::ops::Deref for Story {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.scenario
    }
}

impl std::ops::DerefMut for Story {
    fn deref_mut(&mut self) -> &mut Scenario {
        &mut self.scenario
    }
}

pub fn texts(received: &[Received]) -> Vec<&str> {
    received.iter().map(Received::text).collect()
}
