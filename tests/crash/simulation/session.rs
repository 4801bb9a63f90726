//! One life of the broker, turned as the server turns it. Promises are made where a client would
//! hear them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use restante::broker::{Broker, ConnectionId, ConsumerId, Tag};
use restante::config::SyncPolicy;
use restante::message::Timestamp;
use restante::store::Store;
use restante::time::Moment;

use super::audit::MAX_TURNS;
use super::model::{Act, Certainty};
use super::transactions::Transaction;
use super::world::{Arrival, CLIENT, Letter, Mailbox, PRODUCER, Reader, log_in};
use super::{Inheritance, Simulation};
use crate::damage::last_record_is_guarded;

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

pub struct Attached {
    pub consumer: ConsumerId,
    pub unacknowledged: Vec<(Tag, Letter)>,
}

pub struct Session<'s, 'a> {
    pub simulation: &'s mut Simulation<'a>,
    pub broker: Broker,
    pub mailbox: Mailbox,
    pub attached: BTreeMap<Reader, Attached>,
    pub transaction: Option<Transaction>,
    /// A commit whose messages are still moving.
    pub committing: Option<Act>,
    /// What this turn's output confirms.
    confirmations: Vec<(ConnectionId, Act)>,
}

impl<'s, 'a> Session<'s, 'a> {
    pub(super) fn start(
        simulation: &'s mut Simulation<'a>,
        inheritance: Option<Inheritance>,
    ) -> Result<Self, Halt> {
        let (disk, now) = (Box::new(simulation.disk.clone()), simulation.now);
        let recovered = Store::open(disk, simulation.geometry)
            .map_err(Into::into)
            .and_then(|store| Broker::with_store(&simulation.config, store, now));
        for _ in &simulation.disk.volume().cuts {
            simulation.coverage.count("crashes during recovery");
        }
        let mut broker = simulation.outlive(recovered)?;
        if let Some(Inheritance {
            findings,
            explanation,
            floor,
        }) = inheritance
        {
            simulation.model.adopt(&findings, &explanation, floor);
        }
        log_in(&mut broker, PRODUCER, now);
        log_in(&mut broker, CLIENT, now);
        Ok(Self {
            simulation,
            broker,
            mailbox: Mailbox::default(),
            attached: BTreeMap::new(),
            transaction: None,
            committing: None,
            confirmations: Vec::new(),
        })
    }

    pub fn stop(mut self) -> Result<(), Halt> {
        // Leaves the stop something to flush.
        self.publish()?;
        let Self {
            simulation, broker, ..
        } = self;
        // A stop is rare and short, so all of it is swept.
        simulation.disk.volume().cut_odds = simulation.cut_odds.map(|_| 1);
        simulation.outlive(broker.close())?;
        simulation
            .model
            .promise_until(Timestamp::NEVER, Certainty::Durable);
        Ok(last_record_is_guarded(simulation.disk.after_power_cut())?)
    }

    /// The client gets a receipt for `act` in this turn.
    pub fn confirm(&mut self, connection: ConnectionId, act: Act) {
        if self.broker.confirm(connection) {
            self.mailbox.held.push(connection);
        }
        self.confirmations.push((connection, act));
    }

    pub fn turn(&mut self) -> Result<(), Halt> {
        let now = self.simulation.now;
        self.simulation
            .outlive(self.broker.dispatch(&mut self.mailbox, now))?;
        for arrival in std::mem::take(&mut self.mailbox.arrivals) {
            self.receive(arrival?)?;
        }
        if std::mem::take(&mut self.mailbox.has_finished_commit) {
            self.confirmations
                .extend(self.committing.take().map(|act| (CLIENT, act)));
        }
        self.simulation
            .model
            .promise_until(now.wall, Certainty::Written);
        self.release_output();
        if !self.mailbox.held.is_empty() || self.broker.wants_flush(now) {
            self.simulation.outlive(self.broker.flush())?;
        }
        self.mailbox.held.clear();
        self.release_output();
        self.simulation.outlive(self.broker.upkeep(now))?;
        self.simulation.was_healthy = !self.broker.store().is_full();
        match self.broker.store().damage() {
            [] => Ok(()),
            [damage, ..] => Err(format!("a sound store reports damage: {damage}").into()),
        }
    }

    /// Turns whenever the broker asks to be woken.
    pub fn pass(&mut self, time: Duration) -> Result<(), Halt> {
        let end = self.simulation.now.mono.after(time);
        for _ in 0..MAX_TURNS {
            let deadline = self.broker.deadline();
            self.simulation.advance_to(deadline.min(end));
            if deadline >= end {
                return Ok(());
            }
            self.turn()?;
        }
        Err(Halt::Broken("the broker never comes to rest".into()))
    }

    fn release_output(&mut self) {
        let simulation = &mut *self.simulation;
        let is_free = |(connection, _): &mut (_, _)| !self.mailbox.held.contains(connection);
        for (_, act) in self.confirmations.extract_if(.., is_free) {
            if simulation.config.sync == SyncPolicy::Always {
                simulation.model.promise(act, Certainty::Durable);
            }
        }
    }

    fn receive(&mut self, arrival: Arrival) -> Result<(), String> {
        let Arrival {
            reader,
            letter,
            tag,
            is_redelivered,
        } = arrival;
        let (model, now) = (&mut self.simulation.model, self.simulation.now);
        let debt = model.owed(&letter)?.clone();
        let is_expired = debt
            .parcel
            .expires
            .is_some_and(|expires| expires <= now.wall);
        let is_uncommitted = model.certainty(debt.life.start) == Certainty::Never;
        let is_unflagged = debt.first_delivery.is_some() && !is_redelivered;
        for (fault, is_so) in [
            ("after its ack", debt.life.end.is_some()),
            ("before its commit", is_uncommitted && !debt.is_unknown),
            ("before its time", debt.parcel.due > Some(now.wall)),
            (
                "though expired, or buried though not",
                is_expired == (reader == letter.reader),
            ),
            ("again without the flag", is_unflagged && !is_expired),
        ] {
            if is_so {
                return Err(format!("{letter:?} is delivered {fault}"));
            }
        }
        let delivery = debt.first_delivery.unwrap_or_else(|| model.act(now.wall));
        model.debts.get_mut(&letter).unwrap().first_delivery = Some(delivery);
        if debt.parcel.is_persistent {
            self.confirmations.push((CLIENT, delivery));
        }
        self.attached
            .get_mut(&reader)
            .unwrap()
            .unacknowledged
            .push((tag, letter));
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

    /// Whatever nobody waited for is promised by the passing of time.
    fn advance_to(&mut self, time: Moment) {
        self.now = self.now.after(time.since(self.now.mono));
        let interval = match self.config.sync {
            SyncPolicy::Always => Duration::from_secs(1),
            SyncPolicy::Every(interval) => interval,
        };
        let overdue = Timestamp(self.now.wall.0 - interval.as_millis() as u64);
        self.model.promise_until(overdue, Certainty::Durable);
    }
}
