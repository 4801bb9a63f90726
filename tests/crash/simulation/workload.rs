//! What the clients do, at random.

use std::time::Duration;

use restante::message::Timestamp;
use restante::protocol::openwire::codec::Header;
use restante::time::Now;

use super::clients::{WITH_RESPONSE, openwire_send, stomp_send};
use super::model::{Act, Certainty, Debt};
use super::run::{Halt, Role, Run};
use super::world::{LONGEST_DELAY, MessageCopy, Sent, Subscriber, Target};
use super::{DiskRoom, Outcome};

/// What the clients remember across the broker's crashes.
#[derive(Default)]
pub struct Memory {
    last_number: u64,
    last_id: u64,
    /// Orders that the abandoned durable keeps, so that an audit always shows whether they arrived.
    resendable: Vec<(Sent, Act)>,
}

impl Run<'_, '_> {
    pub fn work(&mut self, turns: usize) -> Result<(), Halt> {
        for _ in 0..turns {
            for _ in 0..=self.below(4) {
                // The server reads no more from those who have added to a congested store.
                if !self.broker.store().is_congested() {
                    self.request()?;
                }
            }
            self.turn()?;
            let pause = *self
                .simulation
                .random
                .pick(&[0, 0, 0, 0, 1, 7, 30, 120, 700]);
            self.pass(Duration::from_millis(pause))?;
        }
        Ok(())
    }

    /// Consuming works however full the disk is, and then the room comes back by itself.
    pub fn wind_down(&mut self) -> Result<(), Halt> {
        self.simulation.now.wall = self.simulation.latest_wall;
        for number in Vec::from_iter(self.simulation.model.prepared.keys().copied()) {
            self.roll_back_prepared(number)?;
        }
        self.drain()?;
        if self.simulation.room == DiskRoom::Contested {
            self.simulation.disk.volume().capacity = usize::MAX;
        }
        self.pass(Duration::from_secs(5))?;
        self.drain()?;
        self.pass(Duration::from_secs(15))?;

        let simulation = &mut *self.simulation;
        let is_due = |debt: &Debt| {
            debt.sent.expires.is_none()
                && simulation.model.certainty(debt.lifetime.start) != Certainty::Never
        };
        let mut owed = simulation
            .model
            .debts
            .iter()
            .filter(|(_, debt)| is_due(debt));
        if let Some((copy, _)) = owed.find(|(copy, _)| copy.subscriber != Subscriber::Abandoned) {
            return Err(format!("{copy:?} is never delivered").into());
        }
        let live = self.broker.store().live();
        let files: Vec<_> = simulation
            .disk
            .names()
            .into_iter()
            .map(|name| (simulation.disk.read(&name).len(), name))
            .collect();
        let sizes = |kind| {
            files
                .iter()
                .filter(move |(_, name)| name.ends_with(kind))
                .map(|(size, _)| size)
        };
        // A definition makes room for 8 KiB, which is more than one of these segments.
        let overhead = 4 * simulation.geometry.segment + (12 << 10);
        let used: usize = sizes(".seg")
            .chain(sizes(".idx"))
            .chain(sizes(".tmp"))
            .sum();
        if used > 2 * live.bytes as usize + overhead || sizes(".checkpoint").count() > 2 {
            return Err(format!("too much stays in use for {live:?}: {files:?}").into());
        }
        let sent = self.message_for(Target::Jobs);
        self.demand(
            Role::StompProducer,
            &stomp_send(&sent, false, self.simulation.now),
        )?;
        let act = self.act();
        self.owe(sent, act);
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Halt> {
        for subscriber in self.subscribers() {
            if !self.consumers.contains_key(&subscriber) {
                self.attach(subscriber)?;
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
        if self.committing.is_some() {
            return self.publish();
        }
        let created = &self.simulation.model.subscribers;
        if let Some(missing) = Subscriber::LASTING
            .iter()
            .find(|it| !created.contains_key(it))
        {
            return self.create(*missing);
        }
        match self.below(101) {
            0..24 => return self.publish(),
            24..27 => return self.resend(),
            27..38 => return self.come_or_go(),
            38..74 => return (0..=self.below(4)).try_for_each(|_| self.acknowledge(None)),
            74..77 => return self.poison(),
            77..92 => return self.transact(),
            92..95 => return self.decide(),
            95..98 => return self.visit(),
            98..100 => self.contest_room(),
            _ => self.step_clock(),
        }
        Ok(())
    }

    fn contest_room(&mut self) {
        let disk = &self.simulation.disk;
        if self.simulation.room == DiskRoom::Contested {
            if disk.volume().capacity != usize::MAX {
                disk.volume().capacity = usize::MAX;
            } else if !self.broker.store().is_full() {
                disk.fill();
                self.simulation.was_healthy = false;
            }
        }
    }

    fn step_clock(&mut self) {
        if self.simulation.features.clock_steps {
            self.simulation.coverage.count("clock steps");
            let millis = *self
                .simulation
                .random
                .pick(&[2000, -2000, 3_600_000, -3_600_000]);
            let wall = Timestamp(self.simulation.now.wall.0.saturating_add_signed(millis));
            self.simulation.set_now(Now {
                wall,
                ..self.simulation.now
            });
        }
    }

    pub(super) fn message_for(&mut self, to: Target) -> Sent {
        let largest = if self.simulation.room == DiskRoom::Little {
            3000
        } else {
            600
        };
        let priorities: &[u8] = if self.simulation.features.priorities {
            &[1, 4, 9]
        } else {
            &[4]
        };
        self.simulation.memory.last_id += 1;
        let mut sent = Sent {
            id: self.simulation.memory.last_id,
            to,
            size: self.below(largest) as usize,
            priority: *self.simulation.random.pick(priorities),
            is_persistent: self.below(8) != 0,
            is_transacted: false,
            expires: None,
            due: None,
        };
        let now = self.simulation.now;
        match (self.below(8), to) {
            (0, Target::Orders | Target::Jobs | Target::Events) => {
                sent.due = Some(now.after(LONGEST_DELAY / (1 + self.below(4) as u32)).wall)
            }
            (1 | 2, Target::News | Target::Orders | Target::Jobs | Target::Events) => {
                sent.expires = Some(now.after(Duration::from_millis(50 + self.below(3000))).wall)
            }
            _ => {}
        }
        sent
    }

    pub(super) fn publish(&mut self) -> Outcome {
        use Target::{Events, Jobs, News, Orders, OrdersAndJobs, Void};
        let to = *self.simulation.random.pick(&[
            News,
            News,
            Orders,
            Orders,
            Orders,
            Jobs,
            Jobs,
            OrdersAndJobs,
            Events,
            Void,
        ]);
        let role = *self
            .simulation
            .random
            .pick(&[Role::FailoverProducer, Role::StompProducer]);
        let mut sent = self.message_for(to);
        // A delayed message goes to those who subscribe by its time, which the model does not
        // follow.
        sent.due = sent.due.filter(|_| {
            Subscriber::LASTING
                .iter()
                .all(|it| self.simulation.model.subscribers.contains_key(it))
        });
        self.send(role, sent, None)
    }

    fn resend(&mut self) -> Outcome {
        let Some((sent, act)) = self.simulation.memory.resendable.pop() else {
            return Ok(());
        };
        self.simulation.coverage.count("resends");
        let has_arrived = self.simulation.model.certainty(act) != Certainty::Never;
        self.send(Role::FailoverProducer, sent, has_arrived.then_some(act))
    }

    fn send(&mut self, role: Role, sent: Sent, earlier: Option<Act>) -> Outcome {
        let (wants_receipt, now) = (
            sent.is_persistent && self.below(4) != 0,
            self.simulation.now,
        );
        let frame = match role {
            Role::StompProducer => stomp_send(&sent, wants_receipt, now),
            _ => openwire_send(
                &sent,
                if wants_receipt {
                    WITH_RESPONSE
                } else {
                    Header::default()
                },
                None,
                now,
            ),
        };
        let Some(answer) = self.ask(role, &frame)? else {
            return Ok(());
        };
        let act = earlier.unwrap_or_else(|| self.act());
        if earlier.is_none() {
            self.owe(sent, act);
        }
        self.confirm(answer, act);
        let is_kept = Subscriber::Abandoned.wants(&sent)
            && self
                .simulation
                .model
                .subscribers
                .contains_key(&Subscriber::Abandoned);
        if role == Role::FailoverProducer && is_kept && sent.expires.or(sent.due).is_none() {
            self.simulation.memory.resendable.push((sent, act));
        }
        Ok(())
    }

    pub(super) fn owe(&mut self, sent: Sent, act: Act) {
        let rank = (!sent.is_transacted && sent.due.is_none()).then(|| self.next_number());
        let abandoned = Some(Subscriber::Abandoned)
            .filter(|it| self.simulation.model.subscribers.contains_key(it));
        for subscriber in self
            .subscribers()
            .into_iter()
            .chain(abandoned)
            .filter(|it| it.wants(&sent))
        {
            let copy = MessageCopy {
                subscriber,
                id: sent.id,
                poisoned_by: None,
            };
            self.simulation
                .model
                .debts
                .insert(copy, Debt::new(sent, act, rank));
        }
    }

    pub(super) fn act(&mut self) -> Act {
        self.simulation.model.act(self.simulation.now.mono)
    }

    pub(super) fn below(&mut self, bound: u64) -> u64 {
        self.simulation.random.below(bound)
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.simulation.memory.last_number += 1;
        self.simulation.memory.last_number
    }
}
