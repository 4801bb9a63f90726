//! The workload's consumers, which come, acknowledge and go.

use restante::protocol::openwire::codec::{
    AckKind, Command, ConsumerId, ConsumerInfo, DestinationInfo, DestinationOperation, Exception,
    Header, MessageAck, MessageId, ObjectId, RemoveInfo, RemoveSubscriptionInfo,
};

use super::Outcome;
use super::clients::{WITH_RESPONSE, openwire, stomp, stomp_name};
use super::model::Debt;
use super::run::{Answer, Consumer, Role, Run};
use super::transactions::Transaction;
use super::world::{MessageCopy, POISON, Sent, Subscriber};

fn consumer_id(subscriber: Subscriber, number: i64) -> ConsumerId<'static> {
    ConsumerId {
        connection: subscriber.client_id().into(),
        session: subscriber.number(),
        value: number,
    }
}

fn ack_of(subscriber: Subscriber, number: i64, name: &str) -> MessageAck<'static> {
    let last = MessageId {
        broker_sequence: name.parse().unwrap(),
        ..MessageId::default()
    };
    MessageAck {
        consumer: consumer_id(subscriber, number),
        kind: AckKind::Individual,
        last,
        count: 1,
        ..MessageAck::default()
    }
}

impl Run<'_, '_> {
    /// Those that exist, and consume.
    pub(super) fn subscribers(&self) -> Vec<Subscriber> {
        let created = self.simulation.model.subscribers.iter();
        let active = created.filter(|(subscriber, lifetime)| {
            lifetime.end.is_none() && **subscriber != Subscriber::Abandoned
        });
        active
            .map(|(subscriber, _)| *subscriber)
            .chain(Subscriber::IMPLICIT)
            .collect()
    }

    pub(super) fn create(&mut self, subscriber: Subscriber) -> Outcome {
        let spec = subscriber.spec(0);
        let answer = match spec.durable_name {
            Some(_) => self.attach(subscriber)?,
            None => {
                let info = DestinationInfo {
                    header: WITH_RESPONSE,
                    destination: Some(spec.address.borrowed().into()),
                    operation: DestinationOperation::Add,
                    ..DestinationInfo::default()
                };
                self.ask(
                    Role::OpenWireConsumer,
                    &openwire(&Command::DestinationInfo(info)),
                )?
            }
        };
        if let Some(answer) = answer {
            let act = self.act();
            self.simulation
                .model
                .subscribers
                .insert(subscriber, act.into());
            self.confirm(answer, act);
        }
        self.detach(subscriber)
    }

    pub(super) fn visit(&mut self) -> Outcome {
        let Some(visitor) = self
            .subscribers()
            .into_iter()
            .find(|it| matches!(it, Subscriber::Visitor(_)))
        else {
            let number = self.next_number() as u32;
            return self.create(Subscriber::Visitor(number));
        };
        self.detach(visitor)?;
        let info = RemoveSubscriptionInfo {
            header: WITH_RESPONSE,
            subscription_name: visitor.name().into(),
            ..RemoveSubscriptionInfo::default()
        };
        let answer = self.demand(
            Role::OpenWireConsumer,
            &openwire(&Command::RemoveSubscriptionInfo(info)),
        )?;
        let act = self.act();
        self.simulation
            .model
            .subscribers
            .get_mut(&visitor)
            .unwrap()
            .end = Some(act);
        self.confirm(answer, act);
        Ok(())
    }

    pub(super) fn come_or_go(&mut self) -> Outcome {
        let subscribers = self.subscribers();
        let subscriber = *self.simulation.random.pick(&subscribers);
        if !self.consumers.contains_key(&subscriber) {
            self.attach(subscriber)?;
        } else if self.below(3) == 0 {
            self.detach(subscriber)?;
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, subscriber: Subscriber) -> Outcome<Option<Answer>> {
        let (spec, number) = (
            subscriber.spec(1 + self.below(12) as u32),
            self.next_number() as i64,
        );
        let answer = if subscriber == Subscriber::OVER_STOMP {
            let headers = [
                ("id", &*number.to_string()),
                ("destination", &stomp_name(spec.address.borrowed())),
                ("ack", "client-individual"),
                ("activemq.subscriptionName", &subscriber.name()),
                ("activemq.prefetchSize", &spec.prefetch.to_string()),
                ("selector", &spec.selector.unwrap()),
                ("receipt", "1"),
            ];
            self.ask(Role::StompConsumer, &stomp("SUBSCRIBE", &headers, &[]))?
        } else {
            let info = ConsumerInfo {
                header: WITH_RESPONSE,
                consumer: consumer_id(subscriber, number),
                destination: Some(spec.address.borrowed().into()),
                prefetch: spec.prefetch as i32,
                subscription_name: spec.durable_name.as_deref().map(Into::into),
                selector: spec.selector.as_deref().map(Into::into),
                ..ConsumerInfo::default()
            };
            self.ask(
                Role::OpenWireConsumer,
                &openwire(&Command::ConsumerInfo(info)),
            )?
        };
        self.consumers.extend(answer.map(|_| {
            (
                subscriber,
                Consumer {
                    number,
                    unacknowledged: Vec::new(),
                },
            )
        }));
        Ok(answer)
    }

    pub(super) fn detach(&mut self, subscriber: Subscriber) -> Outcome {
        match self.consumers.remove(&subscriber) {
            None => return Ok(()),
            Some(Consumer { number, .. }) if subscriber == Subscriber::OVER_STOMP => self.demand(
                Role::StompConsumer,
                &stomp("UNSUBSCRIBE", &[("id", &number.to_string())], &[]),
            ),
            Some(Consumer { number, .. }) => {
                // This sequence says that the client does not know what its application has seen.
                let info = RemoveInfo {
                    object: Some(ObjectId::Consumer(consumer_id(subscriber, number))),
                    last_delivered: -2,
                    ..RemoveInfo::default()
                };
                self.demand(
                    Role::OpenWireConsumer,
                    &openwire(&Command::RemoveInfo(info)),
                )
            }
        }
        .map(drop)
    }

    /// A subscriber that has something to acknowledge.
    pub(super) fn holder(&mut self) -> Option<Subscriber> {
        let holders = self
            .consumers
            .iter()
            .filter(|(_, it)| !it.unacknowledged.is_empty());
        let holders: Vec<_> = holders.map(|(subscriber, _)| *subscriber).collect();
        (!holders.is_empty()).then(|| *self.simulation.random.pick(&holders))
    }

    /// Any one delivery, so that cursors get holes.
    pub(super) fn acknowledge(&mut self, transaction: Option<Transaction>) -> Outcome {
        let Some(subscriber) = self
            .holder()
            .filter(|it| transaction.is_none() || *it != Subscriber::OVER_STOMP)
        else {
            return Ok(());
        };
        let wants_receipt = transaction.is_none() && self.below(4) == 0;
        let Consumer {
            number,
            unacknowledged,
        } = self.consumers.get_mut(&subscriber).unwrap();
        let (name, copy) =
            unacknowledged.remove(self.simulation.random.index(unacknowledged.len()));
        let answer = if subscriber == Subscriber::OVER_STOMP {
            let headers = [("id", &*name), ("receipt", "1")];
            self.demand(
                Role::StompConsumer,
                &stomp("ACK", &headers[..1 + usize::from(wants_receipt)], &[]),
            )?
        } else {
            let ack = MessageAck {
                header: if wants_receipt {
                    WITH_RESPONSE
                } else {
                    Header::default()
                },
                transaction: transaction.as_ref().map(Transaction::id),
                ..ack_of(subscriber, *number, &name)
            };
            self.demand(Role::OpenWireConsumer, &openwire(&Command::MessageAck(ack)))?
        };
        let act = transaction.map_or_else(|| self.act(), |it| it.commit);
        self.simulation
            .model
            .debts
            .get_mut(&copy)
            .unwrap()
            .lifetime
            .end = Some(act);
        self.confirm(answer, act);
        Ok(())
    }

    pub(super) fn poison(&mut self) -> Outcome {
        let Some(subscriber) = self
            .holder()
            .filter(|it| ![Subscriber::DeadLetters, Subscriber::OVER_STOMP].contains(it))
        else {
            return Ok(());
        };
        let Consumer {
            number,
            unacknowledged,
        } = &self.consumers[&subscriber];
        let (name, copy) = unacknowledged[0].clone();
        let sent = self.simulation.model.debts[&copy].sent;
        if sent.expires.is_some() {
            return Ok(());
        }
        let cause = Exception {
            message: format!("{POISON} {}", subscriber.number()).into(),
            ..Exception::default()
        };
        let ack = MessageAck {
            header: WITH_RESPONSE,
            kind: AckKind::Poison,
            poison_cause: Some(cause),
            ..ack_of(subscriber, *number, &name)
        };
        if let Some(answer) =
            self.ask(Role::OpenWireConsumer, &openwire(&Command::MessageAck(ack)))?
        {
            self.simulation.coverage.count("dead letters");
            self.consumers
                .get_mut(&subscriber)
                .unwrap()
                .unacknowledged
                .remove(0);
            let (act, rank) = (self.act(), Some(self.next_number()));
            let debts = &mut self.simulation.model.debts;
            debts.get_mut(&copy).unwrap().lifetime.end = Some(act);
            let dead = MessageCopy {
                subscriber: Subscriber::DeadLetters,
                poisoned_by: Some(subscriber),
                ..copy
            };
            debts.insert(
                dead,
                Debt::new(
                    Sent {
                        is_transacted: false,
                        priority: 4,
                        ..sent
                    },
                    act,
                    rank,
                ),
            );
            self.confirm(answer, act);
        }
        Ok(())
    }
}
