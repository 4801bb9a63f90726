//! What the clients do, at random.

use std::time::Duration;

use restante::broker::{Refusal, RefusalKind, Seen, Span, TransactionId, Verdict};

use super::model::{Act, Certainty, Debt};
use super::session::{Attached, Halt, Session};
use super::world::{CLIENT, LONGEST_DELAY, Letter, POISON, PRODUCER, Parcel, Reader, Target};
use super::{Explain, Outcome, Room};

/// What the clients remember across the broker's crashes.
#[derive(Default)]
pub struct Memory {
    last_number: u64,
    last_id: u64,
    /// Orders that the abandoned durable keeps, so that an audit always shows whether they arrived.
    resendable: Vec<(Parcel, Act)>,
}

impl Session<'_, '_> {
    pub fn work(&mut self, turns: usize) -> Result<(), Halt> {
        for _ in 0..turns {
            for _ in 0..=self.below(4) {
                self.request()?;
            }
            self.turn()?;
            let pause = *self.simulation.random.pick(&[0, 0, 0, 1, 7, 30, 120, 700]);
            self.pass(Duration::from_millis(pause))?;
        }
        Ok(())
    }

    /// Consuming works however full the disk is, and then the room comes back by itself.
    pub fn wind_down(&mut self) -> Result<(), Halt> {
        for number in Vec::from_iter(self.simulation.model.prepared.keys().copied()) {
            self.roll_back_prepared(number)?;
        }
        self.drain()?;
        if self.simulation.room == Room::Contested {
            self.simulation.disk.volume().capacity = usize::MAX;
        }
        self.pass(Duration::from_secs(5))?;
        self.drain()?;
        self.pass(Duration::from_secs(15))?;

        let simulation = &mut *self.simulation;
        let is_due = |debt: &Debt| {
            debt.parcel.expires.is_none()
                && simulation.model.certainty(debt.life.start) != Certainty::Never
        };
        let mut owed = simulation
            .model
            .debts
            .iter()
            .filter(|(_, debt)| is_due(debt));
        if let Some((letter, _)) = owed.find(|(letter, _)| letter.reader != Reader::Abandoned) {
            return Err(format!("{letter:?} is never delivered").into());
        }
        let (used, live) = (
            simulation.disk.volume().used(),
            self.broker.store().state().live(),
        );
        // A definition makes room for 8 KiB, which is more than one of these segments.
        let overhead = 5 * simulation.geometry.segment + (16 << 10);
        if used > 2 * live.bytes as usize + overhead {
            let names = simulation.disk.names().into_iter();
            let files: Vec<_> = names
                .map(|name| (simulation.disk.read(&name).len(), name))
                .collect();
            return Err(format!("{used} bytes stay in use for {live:?}: {files:?}").into());
        }
        let parcel = self.parcel(Target::Jobs);
        parcel
            .send(&mut self.broker, None, self.simulation.now)
            .explain("publishing after the drain")?;
        let act = self.act();
        self.owe(parcel, act);
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Halt> {
        for reader in self.readers() {
            if !self.attached.contains_key(&reader) {
                self.attach(reader)?;
            }
        }
        loop {
            self.turn()?;
            self.pass(Duration::from_millis(1))?;
            if self.holder().is_none() {
                return Ok(());
            }
            while self.holder().is_some() {
                self.acknowledge(None)?;
            }
        }
    }

    fn request(&mut self) -> Outcome {
        let durables = &self.simulation.model.durables;
        if let Some(missing) = Reader::LASTING.iter().find(|it| !durables.contains_key(it)) {
            return self.subscribe(*missing);
        }
        match self.below(100) {
            0..24 => self.publish(),
            24..27 => self.resend(),
            27..38 => self.come_or_go(),
            38..74 => (0..=self.below(4)).try_for_each(|_| self.acknowledge(None)),
            74..77 => self.poison(),
            77..92 => self.transact(),
            92..95 => self.decide(),
            95..98 => self.visit(),
            _ => {
                self.contest_room();
                Ok(())
            }
        }
    }

    fn contest_room(&mut self) {
        let disk = &self.simulation.disk;
        if self.simulation.room == Room::Contested {
            if disk.volume().capacity != usize::MAX {
                disk.volume().capacity = usize::MAX;
            } else if !self.broker.store().is_full() {
                disk.fill();
                self.simulation.was_healthy = false;
            }
        }
    }

    pub(super) fn parcel(&mut self, to: Target) -> Parcel {
        let largest = if self.simulation.room == Room::Little {
            3000
        } else {
            600
        };
        let mut parcel = Parcel {
            id: self.next_id(),
            to,
            size: self.below(largest) as usize,
            is_persistent: self.below(8) != 0,
            is_transacted: false,
            expires: None,
            due: None,
        };
        let now = self.simulation.now;
        match (self.below(8), to) {
            (0, Target::Orders | Target::Jobs) => {
                parcel.due = Some(now.after(LONGEST_DELAY / (1 + self.below(4) as u32)).wall);
            }
            (1 | 2, Target::News | Target::Orders | Target::Jobs) => {
                parcel.expires = Some(now.after(Duration::from_millis(50 + self.below(3000))).wall);
            }
            _ => {}
        }
        parcel
    }

    pub(super) fn publish(&mut self) -> Outcome {
        use Target::{Jobs, News, Orders, OrdersAndJobs, Void};
        let targets = [
            News,
            News,
            Orders,
            Orders,
            Orders,
            Jobs,
            Jobs,
            OrdersAndJobs,
            Void,
        ];
        let to = *self.simulation.random.pick(&targets);
        let parcel = self.parcel(to);
        self.send(parcel, None)
    }

    fn resend(&mut self) -> Outcome {
        let Some((parcel, act)) = self.simulation.memory.resendable.pop() else {
            return Ok(());
        };
        self.simulation.coverage.count("resends");
        let has_arrived = self.simulation.model.certainty(act) != Certainty::Never;
        self.send(parcel, has_arrived.then_some(act))
    }

    fn send(&mut self, parcel: Parcel, earlier: Option<Act>) -> Outcome {
        let sent = parcel.send(&mut self.broker, None, self.simulation.now);
        if self.unless_full(sent)?.is_none() {
            return Ok(());
        }
        let act = earlier.unwrap_or_else(|| self.act());
        if earlier.is_none() {
            self.owe(parcel, act);
        }
        if parcel.is_persistent && self.below(4) != 0 {
            self.confirm(PRODUCER, act);
        }
        if Reader::Abandoned.wants(&parcel) && parcel.expires.or(parcel.due).is_none() {
            self.simulation.memory.resendable.push((parcel, act));
        }
        Ok(())
    }

    pub(super) fn owe(&mut self, parcel: Parcel, act: Act) {
        let rank = (!parcel.is_transacted && parcel.due.is_none()).then(|| self.next_number());
        let readers = self.readers().into_iter().chain([Reader::Abandoned]);
        for reader in readers.filter(|reader| reader.wants(&parcel)) {
            let letter = Letter {
                reader,
                id: parcel.id,
                poisoned_by: None,
            };
            self.simulation
                .model
                .debts
                .insert(letter, Debt::new(parcel, act, rank));
        }
    }

    /// Those that exist, and consume.
    fn readers(&self) -> Vec<Reader> {
        let durables = self.simulation.model.durables.iter();
        let active =
            durables.filter(|(reader, life)| life.end.is_none() && **reader != Reader::Abandoned);
        active
            .map(|(reader, _)| *reader)
            .chain(Reader::QUEUES)
            .collect()
    }

    fn subscribe(&mut self, reader: Reader) -> Outcome {
        self.attach(reader)?;
        if self.attached.contains_key(&reader) {
            let act = self.act();
            self.simulation.model.durables.insert(reader, act.into());
            self.confirm(CLIENT, act);
            self.detach(reader);
        }
        Ok(())
    }

    fn visit(&mut self) -> Outcome {
        let mut readers = self.readers().into_iter();
        let Some(visitor) = readers.find(|reader| matches!(reader, Reader::Visitor(_))) else {
            let number = self.next_number() as u32;
            return self.subscribe(Reader::Visitor(number));
        };
        self.detach(visitor);
        self.broker
            .unsubscribe(CLIENT, &visitor.name())
            .explain("unsubscribing")?;
        let act = self.act();
        self.simulation
            .model
            .durables
            .get_mut(&visitor)
            .unwrap()
            .end = Some(act);
        self.confirm(CLIENT, act);
        Ok(())
    }

    fn come_or_go(&mut self) -> Outcome {
        let readers = self.readers();
        let reader = *self.simulation.random.pick(&readers);
        if !self.attached.contains_key(&reader) {
            self.attach(reader)?;
        } else if self.below(3) == 0 {
            self.detach(reader);
        }
        Ok(())
    }

    fn attach(&mut self, reader: Reader) -> Outcome {
        let spec = reader.spec(1 + self.below(12) as u32);
        let attached = self.broker.consume(CLIENT, spec, self.simulation.now);
        if let Some(consumer) = self.unless_full(attached)? {
            self.mailbox.consumers.push((consumer, reader));
            self.attached.insert(
                reader,
                Attached {
                    consumer,
                    unacknowledged: Vec::new(),
                },
            );
        }
        Ok(())
    }

    pub(super) fn detach(&mut self, reader: Reader) {
        if let Some(Attached { consumer, .. }) = self.attached.remove(&reader) {
            self.broker
                .close_consumer(consumer, Seen::All, self.simulation.now);
        }
    }

    /// A reader that has something to acknowledge.
    fn holder(&mut self) -> Option<Reader> {
        let holders = self
            .attached
            .iter()
            .filter(|(_, it)| !it.unacknowledged.is_empty());
        let holders: Vec<_> = holders.map(|(reader, _)| *reader).collect();
        (!holders.is_empty()).then(|| *self.simulation.random.pick(&holders))
    }

    /// Any one delivery, so that cursors get holes.
    pub(super) fn acknowledge(&mut self, transaction: Option<(&TransactionId, Act)>) -> Outcome {
        let Some(reader) = self.holder() else {
            return Ok(());
        };
        let Attached {
            consumer,
            unacknowledged,
        } = self.attached.get_mut(&reader).unwrap();
        let (tag, letter) =
            unacknowledged.remove(self.simulation.random.index(unacknowledged.len()));
        let (id, now) = (transaction.map(|(id, _)| id), self.simulation.now);
        let acknowledged =
            self.broker
                .acknowledge(*consumer, Span::one(tag), Verdict::Consumed, id, now);
        acknowledged.explain("acknowledging")?;
        let act = transaction.map_or_else(|| self.act(), |(_, commit)| commit);
        self.simulation
            .model
            .debts
            .get_mut(&letter)
            .unwrap()
            .life
            .end = Some(act);
        if transaction.is_none() && self.below(4) == 0 {
            self.confirm(CLIENT, act);
        }
        Ok(())
    }

    fn poison(&mut self) -> Outcome {
        let Some(reader) = self
            .holder()
            .filter(|reader| *reader != Reader::DeadLetters)
        else {
            return Ok(());
        };
        let Attached {
            consumer,
            unacknowledged,
        } = &self.attached[&reader];
        let (tag, letter) = unacknowledged[0];
        let parcel = self.simulation.model.debts[&letter].parcel;
        if parcel.expires.is_some() {
            return Ok(());
        }
        let (verdict, now) = (Verdict::Poison { cause: POISON }, self.simulation.now);
        let poisoned = self
            .broker
            .acknowledge(*consumer, Span::one(tag), verdict, None, now);
        if self.unless_full(poisoned)?.is_some() {
            self.simulation.coverage.count("dead letters");
            self.attached
                .get_mut(&reader)
                .unwrap()
                .unacknowledged
                .remove(0);
            let (act, rank) = (self.act(), Some(self.next_number()));
            let debts = &mut self.simulation.model.debts;
            debts.get_mut(&letter).unwrap().life.end = Some(act);
            let dead = Letter {
                reader: Reader::DeadLetters,
                poisoned_by: Some(reader),
                ..letter
            };
            debts.insert(
                dead,
                Debt::new(
                    Parcel {
                        is_transacted: false,
                        ..parcel
                    },
                    act,
                    rank,
                ),
            );
            self.confirm(CLIENT, act);
        }
        Ok(())
    }

    /// `None` if the request was refused for want of room, which needs a disk that can fill or fail.
    pub(super) fn unless_full<T>(&mut self, outcome: Result<T, Refusal>) -> Outcome<Option<T>> {
        let has_cause =
            self.simulation.room != Room::Plenty || self.simulation.disk.volume().struck.is_some();
        match outcome {
            Err(refusal) if has_cause && refusal.reason.contains("disk is full") => {
                assert!(matches!(
                    refusal.kind,
                    RefusalKind::NoRoom | RefusalKind::RolledBack
                ));
                self.simulation.coverage.count("refusals on a full disk");
                Ok(None)
            }
            outcome => outcome.map(Some).explain("a request"),
        }
    }

    pub(super) fn act(&mut self) -> Act {
        self.simulation.model.act(self.simulation.now.wall)
    }

    pub(super) fn below(&mut self, bound: u64) -> u64 {
        self.simulation.random.below(bound)
    }

    fn next_id(&mut self) -> u64 {
        self.simulation.memory.last_id += 1;
        self.simulation.memory.last_id
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.simulation.memory.last_number += 1;
        self.simulation.memory.last_number
    }
}
