//! Random publishes, subscribes, acks, transactions, expiries, disconnects and restarts. After
//! each step, every delivery and every pending count has to be the model's.

use std::collections::{BTreeMap, BTreeSet};

use restante::broker::{
    AckKind, ConnectionId, ConsumerId, ConsumerSpec, Seen, Selection, Tag, TransactionId, Vote,
    dead_letters,
};
use restante::message::{Address, Message, Properties, Timestamp, Value, Xid};
use restante::store::Stamp;

use crate::model::{Backlog, Model, ModelMessage, Place};
use crate::random::Random;
use crate::scenario::{Rig, durable_spec, properties, text};

const DURABLES: usize = 3;
const QUEUES: [&str; 2] = ["q", dead_letters::QUEUE];
const CLIENTS: u64 = (DURABLES + QUEUES.len()) as u64;

/// Time moves a little at each step, and now and then to the next multiple of this. Messages
/// expire just before such a multiple, so that a pass for them is over before the next step.
const EPOCH: u64 = 1_000_000;

struct Client {
    connection: ConnectionId,
    consumer: ConsumerId,
    prefetch: usize,
    /// By the model's number for each delivery that this consumer has had.
    tags: BTreeMap<u64, (Tag, Stamp)>,
    transaction: Option<Transaction>,
}

struct Transaction {
    number: u64,
    id: TransactionId,
    sent: Vec<ModelMessage>,
}

struct Walk {
    rig: Rig,
    random: Random,
    model: Model,
    clients: BTreeMap<usize, Client>,
    prepared: Vec<Transaction>,
    names: u64,
}

#[test]
fn the_broker_agrees_with_the_model_at_every_step() {
    let mut random = Random::seeded();
    let mut deliveries = 0;
    for _ in 0..10 {
        let mut walk = Walk::new(random);
        for _ in 0..500 {
            walk = walk.step();
            walk.compare();
        }
        deliveries += walk.model.deliveries;
        random = walk.random;
    }
    assert!(
        deliveries > 500,
        "only {deliveries} deliveries were compared"
    );
}

impl Walk {
    fn new(random: Random) -> Self {
        let mut model = Model::default();
        for (client, name) in (DURABLES..).zip(QUEUES) {
            let address = Address::queue(name.into());
            model.backlogs.insert(
                client,
                Backlog {
                    address,
                    is_selective: false,
                    owed: Vec::new(),
                },
            );
        }
        Self {
            rig: Rig::new(""),
            random,
            model,
            clients: BTreeMap::new(),
            prepared: Vec::new(),
            names: 0,
        }
    }

    fn step(mut self) -> Self {
        let client = self.random.below(CLIENTS) as usize;
        match self.random.below(100) {
            0..2 => return self.restart(),
            2..5 => {
                let rest = self.next_epoch() - self.rig.now.wall.0;
                self.rig.pass(rest);
            }
            5..8 => self.resolve_prepared(),
            8..40 => self.publish(client),
            _ if !self.clients.contains_key(&client) => self.subscribe(client),
            40..47 => self.disconnect(client),
            47..60 => self.begin_or_end(client),
            _ => self.acknowledge(client),
        }
        self
    }

    fn compare(&mut self) {
        // An expired message that is committed or returned now waits for the next pass.
        self.rig.pass(600);
        self.model.expire(self.rig.now.wall);
        for (index, client) in &mut self.clients {
            let (expected, received) = (
                self.model.dispatch(*index, client.prefetch),
                self.rig.take(client.consumer),
            );
            let got = received.iter().map(|got| {
                (
                    got.text().trim().parse().unwrap(),
                    &got.destination,
                    got.redeliveries,
                )
            });
            let wanted = expected
                .iter()
                .map(|owed| (owed.sent.name, &owed.sent.to, owed.deliveries));
            assert_eq!(
                got.collect::<Vec<_>>(),
                wanted.collect::<Vec<_>>(),
                "deliveries to client {index}"
            );
            for (owed, got) in expected.iter().zip(received) {
                client.tags.extend(
                    delivery_of(owed.place).map(|delivery| (delivery, (got.tag, got.stamp))),
                );
            }
        }
        for client in 0..DURABLES {
            let durable = self.rig.durable(&client.to_string());
            let pending = durable.map(|id| self.rig.broker.store().pending(id).messages);
            let owed = self
                .model
                .backlogs
                .get(&client)
                .map(|backlog| backlog.owed.len() as u64);
            assert_eq!(pending, owed, "pending for client {client}");
        }
    }

    fn next_epoch(&self) -> u64 {
        (self.rig.now.wall.0 + 1).next_multiple_of(EPOCH)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len() as u64) as usize]
    }

    fn publish(&mut self, client: usize) {
        self.names += 1;
        let to = self.pick(&[
            Address::topic("t.a"),
            Address::topic("t.b"),
            Address::topic("t.c"),
            Address::queue("q"),
        ]);

        let expires = (self.random.below(4) == 0).then(|| Timestamp(self.next_epoch() - 2000));
        let sent = ModelMessage {
            name: self.names,
            to: to.owned(),
            is_chosen: self.random.below(2) == 0,
            expires: expires.unwrap_or(Timestamp::NEVER),
        };
        let padding = if self.random.below(40) == 0 {
            600_000
        } else {
            self.pick(&[0, 900])
        };
        let body = format!("{}{}", sent.name, " ".repeat(padding));
        let properties = properties(&[("chosen", Value::Bool(sent.is_chosen))]);
        let message = Message {
            persistent: self.random.below(2) == 0,
            expires,
            properties: Properties(&properties),
            ..text(&body)
        };

        if let Some(Client {
            connection,
            transaction: Some(transaction),
            ..
        }) = self.clients.get_mut(&client)
        {
            self.rig
                .client(*connection)
                .publish(to, &message, Some(&transaction.id))
                .unwrap();
            transaction.sent.push(sent);
        } else {
            self.rig.try_publish(to, &message).unwrap();
            self.model.publish(&sent);
        }
    }

    fn subscribe(&mut self, client: usize) {
        let prefetch = self.pick(&[1, 3, 20]);
        let spec =
            if client < DURABLES {
                if !self.model.backlogs.contains_key(&client) || self.random.below(6) == 0 {
                    let (address, is_selective) = (
                        Address::topic(self.pick(&["t.a", "t.*", "t.a,t.c"]).into()),
                        self.random.below(2) == 0,
                    );
                    if self.model.backlogs.get(&client).is_none_or(|old| {
                        (&old.address, old.is_selective) != (&address, is_selective)
                    }) {
                        self.model.backlogs.insert(
                            client,
                            Backlog {
                                address,
                                is_selective,
                                owed: Vec::new(),
                            },
                        );
                    }
                }
                let backlog = &self.model.backlogs[&client];
                ConsumerSpec {
                    selector: backlog.is_selective.then(|| "chosen".into()),
                    ..durable_spec(&backlog.address.name, prefetch)
                }
            } else {
                ConsumerSpec::new(self.model.backlogs[&client].address.clone(), prefetch)
            };
        let (connection, consumer) = self.rig.consume(&client.to_string(), spec);
        self.clients.insert(
            client,
            Client {
                connection,
                consumer,
                prefetch: prefetch as usize,
                tags: BTreeMap::new(),
                transaction: None,
            },
        );
    }

    fn disconnect(&mut self, index: usize) {
        let tags: Vec<_> = self.clients[&index]
            .tags
            .iter()
            .map(|(delivery, (_, stamp))| (*delivery, Seen::Through(*stamp)))
            .collect();
        let (seen_through, seen) = self.pick(
            &[
                &[(0, Seen::Nothing), (u64::MAX, Seen::All)],
                &tags[tags.len().saturating_sub(3)..],
            ]
            .concat(),
        );
        let connection = self.forget(index, seen_through);
        self.rig.leave(connection, seen);
        if index < DURABLES && self.random.below(8) == 0 {
            let connection = self.rig.connect(&index.to_string());
            self.rig
                .client(connection)
                .unsubscribe("durable", false)
                .unwrap();
            self.model.backlogs.remove(&index);
            self.rig.leave(connection, seen);
        }
    }

    /// The model's side of a connection's end.
    fn forget(&mut self, index: usize, seen_through: u64) -> ConnectionId {
        let client = self.clients.remove(&index).unwrap();
        if let Some(transaction) = client.transaction {
            self.model.roll_back_acks(transaction.number, |_| false);
        }
        self.model.close(index, seen_through);
        client.connection
    }

    fn restart(mut self) -> Self {
        while let Some(index) = self.clients.keys().next().copied() {
            self.forget(index, u64::MAX);
        }
        let mut rig = self.rig.restart();
        let recovered: BTreeSet<_> = rig
            .publisher()
            .recover()
            .unwrap()
            .into_iter()
            .map(TransactionId::Xa)
            .collect();
        assert_eq!(
            recovered,
            self.prepared
                .iter()
                .map(|prepared| prepared.id.clone())
                .collect()
        );
        Self { rig, ..self }
    }

    fn acknowledge(&mut self, index: usize) {
        let owed = &self.model.backlogs[&index].owed;
        let held: Vec<u64> = owed
            .iter()
            .filter_map(|owed| delivery_of(owed.place))
            .collect();
        if held.is_empty() {
            return;
        }
        let (last, is_cumulative) = (self.pick(&held), self.random.below(3) == 0);
        let kind = self.pick(&[
            AckKind::Consumed,
            AckKind::Consumed,
            AckKind::Consumed,
            AckKind::Received,
            AckKind::Poison { cause: "" },
        ]);
        // A dead letter that fails stays, which has a test of its own.
        let kind = if index == CLIENTS as usize - 1 && kind != AckKind::Received {
            AckKind::Consumed
        } else {
            kind
        };
        let is_cumulative = is_cumulative && kind == AckKind::Consumed;
        let client = &self.clients[&index];
        let span = if is_cumulative {
            Selection::Through(client.tags[&last].0)
        } else {
            Selection::One(client.tags[&last].0)
        };
        let transaction = client.transaction.as_ref();
        self.rig
            .client(client.connection)
            .acknowledge(
                client.consumer,
                span,
                kind,
                transaction.map(|open| &open.id),
            )
            .unwrap();

        let mut poisoned = None;
        self.model
            .backlogs
            .get_mut(&index)
            .unwrap()
            .owed
            .retain_mut(|owed| {
                let Some(delivery) = delivery_of(owed.place)
                    .filter(|delivery| *delivery == last || is_cumulative && *delivery < last)
                else {
                    return true;
                };
                owed.place = match (kind, transaction) {
                    (AckKind::Received, _) => Place::Received(delivery),
                    (AckKind::Consumed, Some(open)) => Place::Acknowledged {
                        delivery,
                        transaction: open.number,
                    },
                    _ => {
                        poisoned = (kind != AckKind::Consumed).then(|| owed.sent.clone());
                        return false;
                    }
                };
                true
            });
        let dead_letters = Address::queue(dead_letters::QUEUE.to_owned());
        if let Some(sent) =
            poisoned.filter(|sent| sent.to != dead_letters && sent.expires > self.rig.now.wall)
        {
            self.model.publish(&ModelMessage {
                to: dead_letters,
                expires: Timestamp::NEVER,
                ..sent
            });
        }
    }

    fn begin_or_end(&mut self, index: usize) {
        let choice = self.random.below(2);
        let client = self.clients.get_mut(&index).unwrap();
        let connection = client.connection;
        match client.transaction.take() {
            None => {
                self.names += 1;
                let xid = Xid {
                    format: 1,
                    global: self.names.to_be_bytes().into(),
                    branch: Vec::new(),
                };
                let id = if choice == 0 {
                    TransactionId::Xa(xid)
                } else {
                    TransactionId::Local(self.names)
                };
                self.rig.client(connection).begin(&id).unwrap();
                client.transaction = Some(Transaction {
                    number: self.names,
                    id,
                    sent: Vec::new(),
                });
            }
            Some(
                open @ Transaction {
                    id: TransactionId::Xa(_),
                    ..
                },
            ) if choice == 0 => {
                if self.rig.client(connection).prepare(&open.id) == Ok(Vote::Prepared) {
                    self.prepared.push(open);
                }
            }
            Some(open) => self.end(connection, open),
        }
    }

    fn resolve_prepared(&mut self) {
        if let Some(transaction) = self.prepared.pop() {
            self.end(self.rig.publisher, transaction);
        }
    }

    fn end(&mut self, connection: ConnectionId, transaction: Transaction) {
        if self.random.below(3) == 0 {
            self.rig
                .client(connection)
                .rollback(&transaction.id)
                .unwrap();
            let is_open = |delivery| {
                self.clients.values().any(|client| {
                    client.connection == connection && client.tags.contains_key(&delivery)
                })
            };
            return self.model.roll_back_acks(transaction.number, is_open);
        }
        let _finishes_in_this_step = self.rig.client(connection).commit(&transaction.id).unwrap();
        self.model.commit_acks(transaction.number);
        transaction
            .sent
            .iter()
            .for_each(|sent| self.model.publish(sent));
    }
}

fn delivery_of(place: Place) -> Option<u64> {
    match place {
        Place::Prefetched(delivery) | Place::Received(delivery) => Some(delivery),
        Place::Waiting | Place::Acknowledged { .. } => None,
    }
}
