//! What clients have been promised. It knows nothing of the store.
//!
//! Each request is an atomic [`Act`], which a crash may undo until it is promised. Whatever an
//! audit can see has a [`Lifetime`] between two acts. A recovery is right if some set of acts, with
//! all the promised ones in it, explains everything that was seen.

use std::collections::BTreeMap;

use restante::time::Moment;

use super::Outcome;
use super::audit::{Findings, Resolution};
use super::world::{MessageCopy, Sent, Subscriber};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Act(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// Not asked for yet, or undone by a crash.
    Never,
    Possible,
    /// Survives the death of the process.
    Written,
    /// Survives power loss.
    Durable,
}

#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub start: Act,
    pub end: Option<Act>,
}

impl From<Act> for Lifetime {
    fn from(start: Act) -> Self {
        Self { start, end: None }
    }
}

/// A message that a subscriber is owed.
#[derive(Clone, Debug)]
pub struct Debt {
    pub sent: Sent,
    pub lifetime: Lifetime,
    pub first_delivery: Option<Act>,
    /// Its place in publish order, unless that is left to the broker.
    pub rank: Option<u64>,
    /// It had expired by the time of the last audit, which therefore could not tell whether it is
    /// there.
    pub is_unknown: bool,
}

impl Debt {
    pub fn new(sent: Sent, start: Act, rank: Option<u64>) -> Self {
        Self {
            sent,
            lifetime: start.into(),
            first_delivery: None,
            rank,
            is_unknown: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Prepared {
    pub lifetime: Lifetime,
    pub commit: Act,
    /// A rollback has been asked for, so it will never be committed.
    pub is_doomed: bool,
}

#[derive(Default)]
pub struct Model {
    acts: Vec<Certainty>,
    /// The acts that are neither durable nor undone, and when each was asked for.
    in_doubt: Vec<(Act, Moment)>,
    pub subscribers: BTreeMap<Subscriber, Lifetime>,
    pub debts: BTreeMap<MessageCopy, Debt>,
    pub prepared: BTreeMap<u64, Prepared>,
}

/// The acts that must have happened besides the promised ones.
pub struct Explanation(Vec<Act>);

/// Something that an audit looked for.
struct Clue<'a> {
    lifetime: Lifetime,
    is_present: bool,
    subject: &'a dyn std::fmt::Debug,
}

impl Model {
    /// An act that may be asked for later.
    pub fn foresee(&mut self) -> Act {
        self.acts.push(Certainty::Never);
        Act(self.acts.len() - 1)
    }

    pub fn ask(&mut self, act: Act, now: Moment) {
        self.acts[act.0] = Certainty::Possible;
        self.in_doubt.push((act, now));
    }

    pub fn act(&mut self, now: Moment) -> Act {
        let act = self.foresee();
        self.ask(act, now);
        act
    }

    pub fn certainty(&self, act: Act) -> Certainty {
        self.acts[act.0]
    }

    pub fn promise(&mut self, act: Act, certainty: Certainty) {
        self.acts[act.0] = certainty.max(self.acts[act.0]);
    }

    /// Promises everything that was asked for no later than `time`.
    pub fn promise_until(&mut self, time: Moment, certainty: Certainty) {
        for (act, asked) in std::mem::take(&mut self.in_doubt) {
            if asked <= time {
                self.promise(act, certainty);
            }
            if self.certainty(act) != Certainty::Durable {
                self.in_doubt.push((act, asked));
            }
        }
        let is_over = |lifetime: &Lifetime| {
            lifetime
                .end
                .is_some_and(|end| self.acts[end.0] == Certainty::Durable)
        };
        self.subscribers.retain(|_, lifetime| !is_over(lifetime));
        self.prepared.retain(|_, xa| !is_over(&xa.lifetime));
        self.debts.retain(|copy, debt| {
            !is_over(&debt.lifetime)
                && (!copy.subscriber.is_created()
                    || self.subscribers.contains_key(&copy.subscriber))
        });
    }

    /// The page cache is gone, and with it the promises that rested on it.
    pub fn forget_written(&mut self) {
        for certainty in self.acts.iter_mut().filter(|it| **it == Certainty::Written) {
            *certainty = Certainty::Possible;
        }
    }

    /// Finds the fewest acts that explain the findings, given that all at `floor` or above
    /// survived.
    pub fn explain(&self, findings: &Findings, floor: Certainty) -> Outcome<Explanation> {
        let clues = self.clues(findings, floor)?;
        self.check_deliveries(findings)?;
        let by_audit = findings
            .prepared
            .iter()
            .filter(|(_, how)| **how == Resolution::Commit);
        let mut implied: Vec<Act> = by_audit.map(|(xid, _)| self.prepared[xid].commit).collect();
        let has_happened =
            |implied: &[Act], act| self.certainty(act) >= floor || implied.contains(&act);
        loop {
            let known = implied.len();
            for Clue {
                lifetime,
                is_present,
                subject,
            } in &clues
            {
                let (has_started, has_ended) = (
                    has_happened(&implied, lifetime.start),
                    lifetime.end.is_some_and(|end| has_happened(&implied, end)),
                );
                let needed = match (is_present, has_started, has_ended) {
                    (true, _, true) => return Err(format!("{subject:?} is back after its end")),
                    (true, false, _) | (false, false, true) => Some(lifetime.start),
                    (false, true, false) => lifetime.end,
                    _ => continue,
                };
                match needed.filter(|act| self.certainty(*act) != Certainty::Never) {
                    Some(act) => implied.push(act),
                    None if *is_present => return Err(format!("{subject:?} should never exist")),
                    None if has_ended => {}
                    None => return Err(format!("{subject:?} is lost: {lifetime:?}")),
                }
            }
            if implied.len() == known {
                break;
            }
        }
        for (copy, is_redelivered) in &findings.copies {
            let debt = &self.debts[copy];
            let is_repeat = debt
                .first_delivery
                .is_some_and(|act| has_happened(&implied, act));
            if is_repeat && !is_redelivered && debt.sent.expires.is_none() {
                return Err(format!("{copy:?} is repeated without the redelivered flag"));
            }
        }
        Ok(Explanation(implied))
    }

    /// The broker has recovered what the audit found: every doubt is over.
    pub fn adopt(&mut self, findings: &Findings, explanation: &Explanation, floor: Certainty) {
        let doubtful = std::mem::take(&mut self.in_doubt);
        for (act, _) in &doubtful {
            let has_happened = self.certainty(*act) >= floor || explanation.0.contains(act);
            self.acts[act.0] = if has_happened {
                Certainty::Durable
            } else {
                Certainty::Never
            };
        }
        self.subscribers
            .retain(|subscriber, _| findings.subscribers.contains(subscriber));
        self.subscribers
            .values_mut()
            .for_each(|lifetime| lifetime.end = None);
        self.prepared
            .retain(|xid, _| findings.prepared.contains_key(xid));
        self.prepared
            .values_mut()
            .for_each(|xa| xa.lifetime.end = None);
        self.promise_until(Moment::ORIGIN, Certainty::Durable);

        let counts = |act: &Act| {
            self.acts[act.0] == Certainty::Durable
                || self.prepared.values().any(|xa| xa.commit == *act)
        };
        self.debts.retain(|_, debt| {
            debt.lifetime.end = debt.lifetime.end.filter(counts);
            debt.first_delivery = debt.first_delivery.filter(counts);
            debt.is_unknown |= debt.sent.is_discarded_by(findings.at);
            // The rest of an interrupted commit may take its place behind newer messages.
            if debt.sent.is_transacted
                && doubtful.iter().any(|(act, _)| *act == debt.lifetime.start)
            {
                debt.rank = None;
            }
            counts(&debt.lifetime.start)
                || debt.is_unknown && self.acts[debt.lifetime.start.0] == Certainty::Never
        });
    }

    fn clues<'a>(&'a self, findings: &'a Findings, floor: Certainty) -> Outcome<Vec<Clue<'a>>> {
        if let Some(subscriber) = findings
            .subscribers
            .iter()
            .find(|it| !self.subscribers.contains_key(it))
        {
            return Err(format!("{subscriber:?} is back after its end"));
        }
        if let Some(xid) = findings
            .prepared
            .keys()
            .find(|it| !self.prepared.contains_key(it))
        {
            return Err(format!("prepared transaction {xid} is back after its end"));
        }
        let mut clues = Vec::with_capacity(self.debts.len() + 16);
        let mut add = |lifetime, is_present, subject| {
            clues.push(Clue {
                lifetime,
                is_present,
                subject,
            })
        };
        for (subscriber, lifetime) in &self.subscribers {
            add(
                *lifetime,
                findings.subscribers.contains(subscriber),
                subscriber,
            );
        }
        for (xid, xa) in &self.prepared {
            // The audit's own commit came after it had looked.
            let resolution = findings.prepared.get(xid);
            let is_own =
                |end: &Act| resolution == Some(&Resolution::Commit) && self.certainty(*end) < floor;
            let end = xa.lifetime.end.filter(|end| !is_own(end));
            add(Lifetime { end, ..xa.lifetime }, resolution.is_some(), xid);
        }
        for (copy, debt) in &self.debts {
            let has_subscriber =
                !copy.subscriber.is_created() || findings.subscribers.contains(&copy.subscriber);
            if has_subscriber && !debt.is_unknown && !debt.sent.is_discarded_by(findings.at) {
                add(debt.lifetime, findings.copies.contains_key(copy), copy);
            }
        }
        Ok(clues)
    }

    /// Each is owed, in publish order, and within one transaction in the order of sending.
    fn check_deliveries(&self, findings: &Findings) -> Outcome {
        let mut latest = BTreeMap::new();
        let mut previous: Option<(&MessageCopy, &Debt)> = None;
        for copy in &findings.order {
            let debt = self.owed(copy)?;
            // What the audit itself committed has no place in the order of the lost commit.
            let is_late = |xid| self.prepared[xid].commit == debt.lifetime.start;
            let rank = debt.rank.filter(|_| !findings.prepared.keys().any(is_late));
            let overtook = rank.is_some()
                && latest.insert((copy.subscriber, debt.sent.priority), rank) > Some(rank);
            let overtook_sibling = previous.is_some_and(|(before, its)| {
                let are_siblings = before.subscriber == copy.subscriber
                    && its.sent.priority == debt.sent.priority
                    && its.lifetime.start == debt.lifetime.start;
                are_siblings && before.id > copy.id && its.sent.due.or(debt.sent.due).is_none()
            });
            if overtook || overtook_sibling {
                return Err(format!("{copy:?} is out of order"));
            }
            previous = Some((copy, debt));
        }
        findings
            .copies
            .keys()
            .try_for_each(|copy| self.owed(copy).map(drop))
    }

    pub fn owed(&self, copy: &MessageCopy) -> Outcome<&Debt> {
        let debt = self.debts.get(copy);
        debt.ok_or_else(|| format!("{copy:?} is delivered, but is not owed"))
    }
}
