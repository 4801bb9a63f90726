//! One run of the broker, from its recovery to its end. Promises are made where a client would
//! hear them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use restante::broker::Broker;
use restante::config::SyncPolicy;
use restante::protocol::Loopback;
use restante::store::Store;
use restante::time::Moment;

use super::clients::{Client, Heard, Offset, Protocol};
use super::model::{Act, Certainty};
use super::transactions::Transaction;
use super::world::{Arrival, MessageCopy, Subscriber};
use super::{DiskRoom, Outcome, Recovered, Simulation};
use crate::damage::last_record_is_guarded;

/// Far more turns than any of these small stores can need at one instant.
const MAX_TURNS: usize = 20_000;

pub enum Halt {
    /// The broker stopped, as it has to after a fault.
    Stopped,
    Broken(String),
}

impl From<String> for Halt {
    fn from(promise: String) -> Self {
        Self::Broken(promise)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Publishes outside transactions, and may send a message again.
    FailoverProducer,
    StompProducer,
    /// Has every transaction, and every consumer but one.
    OpenWireConsumer,
    StompConsumer,
}

pub struct Consumer {
    pub number: i64,
    /// Each copy is with the name by which an ack knows it.
    pub unacknowledged: Vec<(String, MessageCopy)>,
}

/// What a request that was not refused has got for an answer so far.
#[derive(Clone, Copy)]
pub enum Answer {
    None,
    Done(Offset),
    ReadOnly,
}

pub struct Run<'s, 'a> {
    pub simulation: &'s mut Simulation<'a>,
    pub broker: Broker,
    network: Loopback,
    clients: BTreeMap<Role, Client>,
    pub consumers: BTreeMap<Subscriber, Consumer>,
    pub transaction: Option<Transaction>,
    /// A commit whose messages are still moving. Its connection waits meanwhile.
    pub committing: Option<Act>,
    /// What the output confirms that has yet to reach its client.
    confirmations: Vec<(Offset, Act)>,
}

impl<'s, 'a> Run<'s, 'a> {
    pub(super) fn start(
        simulation: &'s mut Simulation<'a>,
        recovered: Option<Recovered>,
    ) -> Result<Self, Halt> {
        let (disk, now) = (Box::new(simulation.disk.clone()), simulation.now);
        let opened = Store::open(disk, simulation.geometry)
            .map_err(Into::into)
            .and_then(|store| Broker::with_store(&simulation.config, store, now));
        for _ in &simulation.disk.volume().cuts {
            simulation.coverage.count("crashes during recovery");
        }
        let broker = simulation.outlive(opened)?;
        if let Some(Recovered {
            findings,
            explanation,
            floor,
        }) = recovered
        {
            simulation.model.adopt(&findings, &explanation, floor);
        }
        Ok(Self {
            simulation,
            broker,
            network: Loopback::default(),
            clients: BTreeMap::new(),
            consumers: BTreeMap::new(),
            transaction: None,
            committing: None,
            confirmations: Vec::new(),
        })
    }

    pub fn stop(mut self) -> Result<(), Halt> {
        // This leaves the stop something to flush.
        self.publish()?;
        let Self {
            simulation, broker, ..
        } = self;
        // A stop is rare and short, so all of it is swept.
        simulation.disk.volume().cut_odds = simulation.cut_odds.map(|_| 1);
        simulation.outlive(broker.close())?;
        simulation
            .model
            .promise_until(Moment::NEVER, Certainty::Durable);
        Ok(last_record_is_guarded(simulation.disk.after_power_cut())?)
    }

    /// Sends one frame. `None` if it was refused for want of room, which needs a cause.
    pub fn ask(&mut self, role: Role, frame: &[u8]) -> Outcome<Option<Answer>> {
        let Self {
            network,
            broker,
            simulation,
            ..
        } = self;
        let client = self.clients.entry(role).or_insert_with(|| {
            let (protocol, client_id) = match role {
                Role::FailoverProducer => (Protocol::OpenWire, "failover"),
                Role::StompProducer => (Protocol::Stomp, "producer"),
                Role::OpenWireConsumer => (Protocol::OpenWire, "openwire"),
                Role::StompConsumer => (Protocol::Stomp, "stomp"),
            };
            Client::connect(
                network,
                broker,
                protocol,
                client_id,
                role == Role::FailoverProducer,
                simulation.now,
            )
        });
        client.write(network, broker, frame, simulation.now);
        let heard = client.read(network).pop();
        if network.socket(client.id).is_closed() {
            self.clients.remove(&role);
        }
        match heard {
            None => Ok(Some(Answer::None)),
            Some((Heard::Done, offset)) => Ok(Some(Answer::Done(offset))),
            Some((Heard::ReadOnly, _)) => Ok(Some(Answer::ReadOnly)),
            Some((Heard::Refusal(reason), _)) => simulation.excuse(&reason).map(|()| None),
            Some((Heard::Delivery(..), _)) => Err("a request has caused a delivery".into()),
        }
    }

    /// For a request that may not be refused.
    pub fn demand(&mut self, role: Role, frame: &[u8]) -> Outcome<Answer> {
        self.ask(role, frame)?
            .ok_or_else(|| format!("refused: {}", frame.escape_ascii()))
    }

    /// The answer promises `act` when it reaches the client.
    pub fn confirm(&mut self, answer: Answer, act: Act) {
        if let Answer::Done(offset) = answer {
            self.confirmations.push((offset, act));
        }
    }

    pub fn turn(&mut self) -> Result<(), Halt> {
        let now = self.simulation.now;
        self.simulation.disk.volume().advance_flushes();
        let outcome = self.broker.turn(&mut self.network, now);
        self.simulation.audit_cuts()?;
        let heard: Vec<_> = self
            .clients
            .values_mut()
            .flat_map(|client| client.read(&mut self.network))
            .collect();
        for (heard, offset) in heard {
            match heard {
                Heard::Delivery(consumer, arrival, name) => {
                    self.receive(consumer, arrival?, name, offset)?
                }
                Heard::Done => self
                    .confirmations
                    .push((offset, self.committing.take().unwrap())),
                Heard::ReadOnly | Heard::Refusal(_) => {
                    return Err(Halt::Broken("an answer comes unasked".into()));
                }
            }
        }
        self.take_promises();
        self.simulation.outlive(outcome)?;
        self.broker.check_invariants();
        let store = self.broker.store();
        if store.is_out_of_room() {
            return Err(Halt::Broken("the reserve is used up".into()));
        }
        self.simulation
            .model
            .promise_until(now.mono, Certainty::Written);
        self.simulation.was_healthy = !store.is_full();
        // The power may also fail while the broker does nothing but wait for a flush.
        self.simulation.disk.volume().maybe_cut();
        self.simulation.audit_cuts()?;
        match store.damage() {
            [] => Ok(()),
            [damage, ..] => Err(format!("a sound store reports damage: {damage}").into()),
        }
    }

    /// Turns whenever the broker asks to be woken, or a flush ends. No time passes during a flush.
    pub fn pass(&mut self, time: Duration) -> Result<(), Halt> {
        if time.is_zero() {
            return Ok(());
        }
        let end = self.simulation.now.mono.after(time);
        for _ in 0..MAX_TURNS {
            if self.simulation.disk.volume().slow_flushes.is_empty() {
                let deadline = self.broker.deadline();
                self.simulation.advance_to(deadline.min(end));
                if deadline >= end {
                    return Ok(());
                }
            }
            self.turn()?;
        }
        Err(Halt::Broken("the broker never comes to rest".into()))
    }

    fn take_promises(&mut self) {
        let has_arrived =
            |(offset, _): &mut (Offset, _)| offset.has_reached_client(&mut self.network);
        for (_, act) in self.confirmations.extract_if(.., has_arrived) {
            let is_flushed = self.simulation.config.sync == SyncPolicy::Always;
            self.simulation.model.promise(
                act,
                if is_flushed {
                    Certainty::Durable
                } else {
                    Certainty::Written
                },
            );
        }
    }

    fn receive(
        &mut self,
        consumer: i64,
        arrival: Arrival,
        name: String,
        offset: Offset,
    ) -> Outcome {
        let Arrival {
            subscriber,
            copy,
            is_redelivered,
        } = arrival;
        let Simulation {
            model,
            now,
            latest_wall,
            ..
        } = &mut *self.simulation;
        let debt = model.owed(&copy)?.clone();
        let is_expired_by = |time| debt.sent.expires.is_some_and(|expires| expires <= time);
        let is_uncommitted = model.certainty(debt.lifetime.start) == Certainty::Never;
        let is_unflagged = debt.first_delivery.is_some() && !is_redelivered;
        let is_own = subscriber == copy.subscriber;
        for (fault, is_so) in [
            ("after its ack", debt.lifetime.end.is_some()),
            ("before its commit", is_uncommitted && !debt.is_unknown),
            ("before its time", debt.sent.due > Some(*latest_wall)),
            ("though expired", is_own && is_expired_by(now.wall)),
            (
                "as a dead letter, though not expired",
                !is_own && !is_expired_by(*latest_wall),
            ),
            ("again without the flag", is_unflagged && is_own),
        ] {
            if is_so {
                return Err(format!("{copy:?} is delivered {fault}"));
            }
        }
        let delivery = debt.first_delivery.unwrap_or_else(|| model.act(now.mono));
        model.debts.get_mut(&copy).unwrap().first_delivery = Some(delivery);
        if debt.sent.is_persistent {
            self.confirmations.push((offset, delivery));
        }
        let attached = self
            .consumers
            .get_mut(&subscriber)
            .filter(|it| it.number == consumer);
        attached
            .ok_or_else(|| format!("{copy:?} is delivered to a closed consumer"))?
            .unacknowledged
            .push((name, copy));
        Ok(())
    }
}

impl Simulation<'_> {
    /// The broker has to fail exactly if its disk has.
    fn outlive<T>(&mut self, outcome: Result<T, impl Display>) -> Result<T, Halt> {
        self.audit_cuts()?;
        let fault = self.disk.volume().struck;
        match (outcome, fault) {
            (Ok(value), None) => Ok(value),
            (Err(_), Some(_)) => Err(Halt::Stopped),
            (Ok(_), Some(_)) => Err(Halt::Broken(
                "the broker goes on after a failed call".into(),
            )),
            (Err(error), None) => Err(Halt::Broken(format!("the broker stops: {error}"))),
        }
    }

    fn excuse(&mut self, refusal: &str) -> Outcome {
        let can_fill = self.room != DiskRoom::Plenty || self.disk.volume().struck.is_some();
        self.coverage.count(match refusal {
            _ if can_fill && refusal.contains("disk is full") => "refusals on a full disk",
            _ if self.features.limits && refusal.contains("reached its limit") => {
                "refusals at a limit"
            }
            _ => return Err(format!("a request is refused: {refusal}")),
        });
        Ok(())
    }

    /// Whatever nobody waited for is promised by the passing of time.
    fn advance_to(&mut self, time: Moment) {
        self.set_now(self.now.after(time.since(self.now.mono)));
        let interval = match self.config.sync {
            SyncPolicy::Always => Duration::from_secs(1),
            SyncPolicy::Every(interval) => interval,
        };
        if let Some(overdue) = self.now.mono.since(Moment::ORIGIN).checked_sub(interval) {
            self.model
                .promise_until(Moment::ORIGIN.after(overdue), Certainty::Durable);
        }
    }
}
