//! Random policies, with competing consumers of every kind coming and going between single turns.
//! No model says who gets which message, but some things have to hold whoever does.

use std::collections::BTreeMap;

use restante::broker::{
    AckKind, Completion, ConnectionId, ConsumerId, ConsumerSpec, Seen, TransactionId, dead_letters,
};
use restante::message::{Address, Message, Properties, Timestamp, Value};
use restante::store::{Cause, SubscriptionId, Tally};
use restante::time::Moment;

use crate::random::Random;
use crate::scenario::{Received, Rig, durable_spec, properties, queue_spec, text};

const TRANSACTION: TransactionId = TransactionId::Local(1);
const PRIORITIES: &str = "priorities = true";
const LETTERS: &str = "on_expiry = \"dead_letter\"";
const DISCARDING: &str = "overflow = \"discard_oldest\"";

/// Messages that are alike in all this keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    kind: &'static str,
    group: Option<&'static str>,
    priority: u8,
}

#[derive(Clone, Copy)]
struct Sent {
    name: u64,
    to: Address<&'static str>,
    class: Class,
    is_delayed: bool,
    expires: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    New,
    Out,
    Returned { seen: bool },
    Consumed,
}

struct Backlog {
    client_id: &'static str,
    spec: ConsumerSpec,
    id: SubscriptionId,
    /// By name: each sent, its rank in the order of publishing, and where it is.
    owed: BTreeMap<u64, (Sent, usize, Place)>,
    last_rank: BTreeMap<Class, usize>,
    groups: BTreeMap<&'static str, ConsumerId>,
}

struct Client {
    backlog: usize,
    connection: ConnectionId,
    consumer: ConsumerId,
    spec: ConsumerSpec,
    held: Vec<Received>,
    /// What its open transaction has acknowledged and sent.
    acknowledged: Vec<Received>,
    sent: Vec<Sent>,
}

struct Run {
    rig: Rig,
    random: Random,
    config: String,
    has_groups: bool,
    backlogs: Vec<Backlog>,
    clients: Vec<Client>,
    names: u64,
}

#[test]
fn every_message_is_accounted_for_whatever_the_policies() {
    let mut random = Random::seeded();
    for _ in 0..40 {
        let mut run = Run::new(random.split());
        for _ in 0..400 {
            run = run.step();
        }
        run.finish();
    }
}

fn name_of(received: &Received) -> u64 {
    received.text().trim().parse().unwrap()
}

fn random_config(random: &mut Random) -> String {
    let mut some_of = |keys: &[&str]| {
        let chosen = keys.iter().filter(|_| random.one_in(3));
        chosen.map(|key| format!("{key}\n")).collect::<String>()
    };
    let common = some_of(&[
        PRIORITIES,
        LETTERS,
        DISCARDING,
        "max_messages = 9",
        "max_deliveries = 2",
    ]);
    let retention = some_of(&["retain_for = \"3sec\""]);
    let store = some_of(&["max_messages = 60", DISCARDING]);
    format!(
        "[queue.q]\n{common}[topic.\"t.*\"]\n{common}{retention}[store]\n{store}\
         [client.\"shared*\"]\nclient_id_policy = \"unrestricted\"\nsharing = \"sharable\""
    )
}

impl Run {
    fn new(mut random: Random) -> Self {
        let config = random_config(&mut random);
        let mut rig = Rig::new(&config);
        let picky = ConsumerSpec {
            selector: Some("JMSType = 'a'".into()),
            ..durable_spec("t.1", 0)
        };
        let specs = [
            ("shared-queue", queue_spec("q", 0)),
            ("shared-wide", durable_spec("t.*", 0)),
            ("shared-picky", picky),
        ];
        let backlogs = specs.map(|(client_id, spec)| {
            rig.register(client_id, spec.clone());
            let subscriptions = rig.broker.store().subscriptions_from(SubscriptionId(0));
            let newest = subscriptions.map(|(id, _)| id).max().unwrap();
            Backlog {
                client_id,
                spec,
                id: newest,
                owed: BTreeMap::new(),
                last_rank: BTreeMap::new(),
                groups: BTreeMap::new(),
            }
        });
        Self {
            rig,
            has_groups: random.one_in(2),
            random,
            config,
            backlogs: backlogs.into(),
            clients: Vec::new(),
            names: 0,
        }
    }

    fn step(mut self) -> Self {
        let client = (!self.clients.is_empty()).then(|| self.random.index(self.clients.len()));
        match (self.random.below(100), client) {
            (0, _) => {
                self.rig = self.rig.restart();
                while let Some(client) = self.clients.pop() {
                    self.forget(&client, Seen::All);
                }
            }
            (1..4, _) => self.rest(700),
            (4..12, _) => {
                let backlog = self.random.index(self.backlogs.len());
                self.join(backlog, true);
            }
            (12..18, Some(client)) => {
                let seen = *self.random.pick(&[Seen::All, Seen::Nothing]);
                self.leave(client, seen);
            }
            (18..26, Some(client)) => {
                let commits = !self.random.one_in(3);
                self.end_transaction(client, commits);
            }
            (26..58, Some(client)) => self.acknowledge(client),
            (58..75, _) => {
                self.rig.turn().unwrap();
                self.check_deliveries();
            }
            _ => self.publish(client.filter(|client| client % 3 == 0)),
        }
        self
    }

    fn publish(&mut self, through: Option<usize>) {
        self.names += 1;
        let random = &mut self.random;
        let sent = Sent {
            name: self.names,
            to: *random.pick(&[
                Address::queue("q"),
                Address::topic("t.1"),
                Address::topic("t.2"),
            ]),
            class: Class {
                kind: random.pick::<&str>(&["a", "b"]),
                group: random
                    .pick(&[None, Some("g"), Some("h")])
                    .filter(|_| self.has_groups),
                priority: *random.pick(&[1, 4, 9]),
            },
            is_delayed: random.one_in(10),
            expires: random.one_in(5),
        };
        let body = format!("{}{}", sent.name, " ".repeat(random.index(900)));
        let delay = properties(&[(
            "AMQ_SCHEDULED_DELAY",
            Value::Int(500 * i32::from(sent.is_delayed)),
        )]);
        let now = self.rig.now;
        let message = Message {
            type_name: Some(sent.class.kind),
            group_id: sent.class.group,
            group_sequence: -i32::from(random.one_in(6)),
            priority: sent.class.priority,
            expires: sent.expires.then_some(Timestamp(now.wall.0 + 1000)),
            properties: Properties(&delay),
            ..text(&body)
        };
        match through.map(|client| &mut self.clients[client]) {
            Some(client) => {
                let outcome = self.rig.client(client.connection).publish(
                    sent.to,
                    &message,
                    Some(&TRANSACTION),
                );
                client.sent.extend(outcome.map(|_| sent));
            }
            None if self.rig.try_publish(sent.to, &message).is_ok() => self.owe(sent),
            None => assert!(self.config.contains("max_messages")),
        }
    }

    fn owe(&mut self, mut sent: Sent) {
        if !self.config.contains(PRIORITIES) {
            sent.class.priority = 0;
        }
        for backlog in &mut self.backlogs {
            let is_selected = backlog.spec.selector.is_none() || sent.class.kind == "a";
            if is_selected && backlog.spec.address.borrowed().covers(sent.to) {
                let rank = backlog.owed.len();
                backlog.owed.insert(sent.name, (sent, rank, Place::New));
            }
        }
    }

    fn join(&mut self, backlog: usize, may_be_odd: bool) {
        let Backlog {
            client_id, spec, ..
        } = &self.backlogs[backlog];
        let is_selective = may_be_odd && spec.durable_name.is_none() && self.random.one_in(3);
        let spec = ConsumerSpec {
            prefetch: *self.random.pick(&[1, 2, 10]),
            priority: *self.random.pick(&[0, 0, 1]),
            exclusive: may_be_odd && self.random.one_in(8),
            selector: is_selective
                .then(|| "JMSType = 'a'".into())
                .or(spec.selector.clone()),
            ..spec.clone()
        };
        let (connection, consumer) = self.rig.consume(client_id, spec.clone());
        self.rig.client(connection).begin(&TRANSACTION).unwrap();
        self.clients.push(Client {
            backlog,
            connection,
            consumer,
            spec,
            held: Vec::new(),
            acknowledged: Vec::new(),
            sent: Vec::new(),
        });
    }

    fn leave(&mut self, client: usize, seen: Seen) {
        let client = self.clients.remove(client);
        self.rig.leave(client.connection, seen);
        self.forget(&client, seen);
    }

    fn forget(&mut self, client: &Client, seen: Seen) {
        self.mark(
            client.backlog,
            &client.held,
            Place::Returned {
                seen: seen == Seen::All,
            },
        );
        self.mark(
            client.backlog,
            &client.acknowledged,
            Place::Returned { seen: true },
        );
        self.backlogs[client.backlog]
            .groups
            .retain(|_, owner| *owner != client.consumer);
    }

    fn mark(&mut self, backlog: usize, messages: &[Received], place: Place) {
        for received in messages {
            self.backlogs[backlog]
                .owed
                .get_mut(&name_of(received))
                .unwrap()
                .2 = place;
        }
    }

    fn acknowledge(&mut self, client: usize) {
        let client = &mut self.clients[client];
        if client.held.is_empty() {
            return;
        }
        let (backlog, received) = (
            client.backlog,
            client.held.remove(self.random.index(client.held.len())),
        );
        match self.random.below(8) {
            0 => self.rig.answer(&received, AckKind::Poison { cause: "" }),
            1..4 => {
                self.rig.ack(&received, Some(&TRANSACTION));
                client.acknowledged.push(received);
            }
            _ => {
                self.rig.ack(&received, None);
                self.mark(backlog, &[received], Place::Consumed);
            }
        }
    }

    fn end_transaction(&mut self, client: usize, commits: bool) {
        let client = &mut self.clients[client];
        let (backlog, connection) = (client.backlog, client.connection);
        let (acknowledged, sent) = (
            std::mem::take(&mut client.acknowledged),
            std::mem::take(&mut client.sent),
        );
        if commits {
            assert_eq!(
                self.rig.client(connection).commit(&TRANSACTION),
                Ok(Completion::Done)
            );
            self.mark(backlog, &acknowledged, Place::Consumed);
            sent.into_iter().for_each(|sent| self.owe(sent));
        } else {
            self.rig.client(connection).rollback(&TRANSACTION).unwrap();
            client.held.extend(acknowledged);
        }
        self.rig.client(connection).begin(&TRANSACTION).unwrap();
    }

    fn has_exclusive(&self, backlog: usize) -> bool {
        self.clients
            .iter()
            .any(|client| client.backlog == backlog && client.spec.exclusive)
    }

    fn check_deliveries(&mut self) {
        for received in std::mem::take(&mut self.rig.inbox.deliveries) {
            let is_receiver = |client: &Client| client.consumer == received.consumer;
            let index = self.clients.iter().position(is_receiver).unwrap();
            let has_exclusive = self.has_exclusive(self.clients[index].backlog);
            let client = &mut self.clients[index];
            let backlog = &mut self.backlogs[client.backlog];
            let (sent, rank, place) = backlog
                .owed
                .get_mut(&name_of(&received))
                .expect("it is owed");
            match std::mem::replace(place, Place::Out) {
                Place::New if !sent.is_delayed => {
                    let earlier = backlog.last_rank.insert(sent.class, *rank);
                    assert!(
                        earlier < Some(*rank),
                        "{} is out of order for {} under {}",
                        sent.name,
                        backlog.client_id,
                        self.config
                    );
                }
                Place::New => {}
                Place::Returned { seen } => assert!(!seen || received.redeliveries > 0),
                other => panic!(
                    "a message that is {other:?} came again under {}",
                    self.config
                ),
            }
            assert_eq!(client.spec.exclusive, has_exclusive);
            assert!(client.spec.selector.is_none() || sent.class.kind == "a");
            if let Some(group) = sent.class.group.filter(|_| !has_exclusive) {
                assert_eq!(
                    *backlog.groups.entry(group).or_insert(client.consumer),
                    client.consumer
                );
                if received.message().group_sequence < 0 {
                    backlog.groups.remove(group);
                }
            }
            client.held.push(received);
        }
    }

    /// Then nothing waits that a consumer has room for.
    fn rest(&mut self, millis: u64) {
        self.rig.pass(millis);
        self.check_deliveries();
        for client in self.clients.iter().filter(|_| !self.has_groups) {
            let (state, backlog) = (self.rig.broker.store(), &self.backlogs[client.backlog]);
            if client.held.len() < client.spec.prefetch as usize
                && client.spec.selector == backlog.spec.selector
                && !self.has_exclusive(client.backlog)
            {
                assert_eq!(
                    state.pending(backlog.id).messages,
                    restante::store::tables_of(state).in_flight(backlog.id),
                    "{}",
                    self.config
                );
            }
        }
    }

    fn finish(mut self) {
        let is_odd = |client: &Client| {
            client.spec.exclusive || client.backlog == 0 && client.spec.selector.is_some()
        };
        while let Some(odd) = self.clients.iter().position(is_odd) {
            self.leave(odd, Seen::All);
        }
        for backlog in 0..self.backlogs.len() {
            if self.clients.iter().all(|client| client.backlog != backlog) {
                self.join(backlog, false);
            }
        }
        let is_busy =
            |client: &Client| client.held.len() + client.acknowledged.len() + client.sent.len() > 0;
        self.rest(1000);
        while let Some(client) = self.clients.iter().position(is_busy) {
            self.acknowledge(client);
            self.end_transaction(client, true);
            self.rest(1000);
        }
        let letters = self.check_counts();
        let dead_lettered = self
            .rig
            .drain("reader", queue_spec(dead_letters::QUEUE, 10));
        assert!(
            dead_lettered.len() as u64 == letters || self.config.contains(DISCARDING),
            "{}",
            self.config
        );
        self.rig.pass(20_000);
        assert_eq!(
            self.rig.broker.store().live(),
            Tally::default(),
            "{}",
            self.config
        );
        assert_eq!(self.rig.broker.deadline(), Moment::NEVER);
    }

    /// Returns how many dead letters the counts call for.
    fn check_counts(&self) -> u64 {
        let (state, config) = (self.rig.broker.store(), &self.config);
        let letters = self.backlogs.iter().map(|backlog| {
            let outcomes = state.outcomes(backlog.id);
            let count = |counts: fn(&(Sent, usize, Place)) -> bool| {
                backlog.owed.values().filter(|owed| counts(owed)).count() as u64
            };
            let failed = outcomes[Cause::DeadLettered] + outcomes.missed();
            assert_eq!(state.pending(backlog.id), Tally::default(), "{config}");
            assert_eq!(
                [outcomes[Cause::Consumed], failed],
                [
                    count(|owed| owed.2 == Place::Consumed),
                    count(|owed| owed.2 != Place::Consumed)
                ],
                "{} under {config}",
                backlog.client_id
            );
            assert!(
                outcomes[Cause::Expired] <= count(|owed| owed.0.expires),
                "{config}"
            );
            assert!(
                outcomes[Cause::Dropped] == 0 || config.contains(DISCARDING),
                "{config}"
            );
            outcomes[Cause::DeadLettered]
                + outcomes[Cause::Expired] * u64::from(config.contains(LETTERS))
        });
        letters.sum()
    }
}
