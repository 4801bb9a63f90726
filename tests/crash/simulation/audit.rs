//! Starts a broker on what a crash left, and reads all that it holds, as a client would.

use std::collections::BTreeMap;
use std::time::Duration;

use restante::broker::{Broker, TransactionId};
use restante::config::Config;
use restante::message::Timestamp;
use restante::store::catalog::{Destination, Subscription};
use restante::store::state::Lane;
use restante::store::{Damage, Geometry, Store, SubscriptionId, Tally};
use restante::time::Now;

use super::world::{CLIENT, LONGEST_DELAY, Letter, Mailbox, Reader, log_in};
use super::{Explain, Outcome};
use crate::disk::SimulatedDisk;

/// Far more turns than any of these small stores can need at one instant.
pub const MAX_TURNS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Commit,
    RollBack,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub at: Timestamp,
    pub durables: Vec<Reader>,
    /// And what the audit did with each.
    pub prepared: BTreeMap<u64, Resolution>,
    /// And whether each was flagged redelivered.
    pub letters: BTreeMap<Letter, bool>,
    /// Those that came to their own reader, as they arrived.
    pub order: Vec<Letter>,
    /// What was wrong with the pending counts, if anything.
    pub miscount: Option<String>,
    pub damage: Vec<Damage>,
    /// What the health check says in the end.
    pub problems: Vec<String>,
}

pub struct Audit {
    broker: Broker,
    mailbox: Mailbox,
    now: Now,
}

impl Audit {
    /// The broker starts however full the disk is, and gets more room afterwards. By then every
    /// scheduled message is due.
    pub fn start(
        disk: &SimulatedDisk,
        geometry: Geometry,
        config: &Config,
        crashed_at: Now,
    ) -> Outcome<Self> {
        let now = crashed_at.after(LONGEST_DELAY);
        let store = Store::open(Box::new(disk.clone()), geometry).explain("recovery")?;
        let mut broker = Broker::with_store(config, store, now).explain("recovery")?;
        disk.volume().capacity = usize::MAX;
        log_in(&mut broker, CLIENT, now);
        let mailbox = Mailbox::default();
        Ok(Self {
            broker,
            mailbox,
            now,
        })
    }

    pub fn run(mut self, mut resolve: impl FnMut(u64) -> Resolution) -> Outcome<Findings> {
        let mut findings = Findings {
            at: self.now.wall,
            ..Findings::default()
        };
        for xid in self.broker.recover(CLIENT) {
            let number = u64::from_le_bytes(xid.global[..].try_into().unwrap());
            let (id, resolution) = (TransactionId::Xa(xid), resolve(number));
            match resolution {
                Resolution::Commit => self.broker.commit(CLIENT, &id, self.now).map(drop),
                Resolution::RollBack => self.broker.rollback(CLIENT, &id),
            }
            .explain("resolving a prepared transaction")?;
            findings.prepared.insert(number, resolution);
        }
        let moves_in_slices = self.has_transaction();
        self.catch_up()?;
        if moves_in_slices {
            // What lands after the first scan and the first pass for expiry waits for the next of each.
            for _scan_then_pass in 0..2 {
                self.now = self.now.after(Duration::from_secs(1));
                self.catch_up()?;
            }
            findings.at = self.now.wall;
        }
        let subscriptions = self.subscriptions();
        let state = self.broker.store().state();
        let pending: Vec<_> = subscriptions
            .iter()
            .map(|(id, _)| state.pending(*id))
            .collect();
        for (_, reader) in &subscriptions {
            let mut spec = reader.spec(u32::MAX);
            spec.auto_ack = true;
            let consumer = self
                .broker
                .consume(CLIENT, spec, self.now)
                .explain("consuming")?;
            self.mailbox.consumers.push((consumer, *reader));
        }
        self.catch_up()?;

        let arrivals = self
            .mailbox
            .arrivals
            .drain(..)
            .collect::<Outcome<Vec<_>>>()?;
        for arrival in &arrivals {
            let letter = arrival.letter;
            if findings
                .letters
                .insert(letter, arrival.is_redelivered)
                .is_some()
            {
                findings.miscount = Some(format!("{letter:?} is stored twice"));
            }
            findings
                .order
                .extend((arrival.reader == letter.reader).then_some(letter));
        }
        for ((id, reader), pending) in subscriptions.into_iter().zip(pending) {
            let got = arrivals.iter().filter(|it| it.reader == reader).count() as u64;
            if got != pending.messages || !self.is_square(id) {
                findings.miscount =
                    Some(format!("{reader:?} had {pending:?} pending, and got {got}"));
            }
            findings
                .durables
                .extend(reader.is_durable().then_some(reader));
        }
        findings.damage = self.broker.store().damage().to_vec();
        findings.problems = self.broker.problems();
        Ok(findings)
    }

    fn has_transaction(&self) -> bool {
        let mut rows = self.broker.store().state().subscriptions.iter();
        rows.any(|(_, row)| matches!(row.definition, Subscription::Transaction(_)))
    }

    fn catch_up(&mut self) -> Outcome {
        for _ in 0..MAX_TURNS {
            self.broker
                .dispatch(&mut self.mailbox, self.now)
                .explain("dispatch")?;
            if self.broker.wants_flush(self.now) {
                self.broker.flush().explain("the flush")?;
            }
            self.broker.upkeep(self.now).explain("upkeep")?;
            if self.broker.deadline() > self.now.mono {
                return Ok(());
            }
        }
        Err("the recovered broker never comes to rest".into())
    }

    fn subscriptions(&self) -> Vec<(SubscriptionId, Reader)> {
        let state = self.broker.store().state();
        let reader = |id, definition: &Subscription| match definition {
            Subscription::Durable(durable) => Some(Reader::named(&durable.identity.name)),
            Subscription::Queue => {
                let queue = state.destinations.get(&state.destinations_of(id).next()?)?;
                let is_jobs = matches!(&queue.definition, Destination::Named { address, .. } if address.name == "jobs");
                Some(if is_jobs {
                    Reader::Jobs
                } else {
                    Reader::DeadLetters
                })
            }
            _ => None,
        };
        let rows = state.subscriptions.iter();
        rows.filter_map(|(id, row)| Some((*id, reader(*id, &row.definition)?)))
            .collect()
    }

    /// Whether the drained subscription's pending bytes were exactly those of what it got. Bytes
    /// without messages are never shown, so this asks what one more message would make pending.
    fn is_square(&self, subscription: SubscriptionId) -> bool {
        let (state, one_more) = (self.broker.store().state(), Tally::one(1 << 30));
        let mut cursors = state
            .cursors_of(subscription)
            .filter_map(|id| state.cursor(id));
        cursors.all(|(cursor, lane)| {
            let live = lane.live + one_more;
            cursor.pending(&Lane {
                live,
                ..Lane::default()
            }) == one_more
        })
    }
}
