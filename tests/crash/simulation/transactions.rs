//! The workload's transactions: small, staged and XA. They send only where readers never change.

use restante::broker::{Progress, TransactionId, Vote};

use super::model::{Act, Prepared};
use super::session::Session;
use super::world::{CLIENT, LARGE_BODY, Parcel, Reader, Target, xa_id};
use super::{Explain, Outcome};

#[derive(Clone)]
pub struct Transaction {
    id: TransactionId,
    number: u64,
    commit: Act,
}

impl Session<'_, '_> {
    /// Takes the open transaction one step further.
    pub(super) fn transact(&mut self) -> Outcome {
        let Some(transaction) = self.transaction.clone() else {
            return self.begin();
        };
        match self.below(10) {
            0..4 => (0..=self.below(2)).try_for_each(|_| self.send_in(&transaction)),
            4..6 => self.acknowledge(Some((&transaction.id, transaction.commit))),
            _ if self.committing.is_some() => Ok(()),
            _ => self.end(&transaction),
        }
    }

    /// Resolves a prepared transaction, perhaps one from before a crash.
    pub(super) fn decide(&mut self) -> Outcome {
        let mut prepared = self.simulation.model.prepared.iter();
        let Some((&number, xa)) = prepared.find(|(_, xa)| xa.life.end.is_none()) else {
            return Ok(());
        };
        let commit = xa.commit;
        if xa.is_doomed || self.committing.is_some() || self.below(4) == 0 {
            return self.roll_back_prepared(number);
        }
        self.commit(&xa_id(number), commit)?;
        self.simulation
            .model
            .prepared
            .get_mut(&number)
            .unwrap()
            .life
            .end = Some(commit);
        Ok(())
    }

    pub(super) fn roll_back_prepared(&mut self, number: u64) -> Outcome {
        self.broker
            .rollback(CLIENT, &xa_id(number))
            .explain("a rollback")?;
        let act = self.act();
        let xa = self.simulation.model.prepared.get_mut(&number).unwrap();
        (xa.life.end, xa.is_doomed) = (Some(act), true);
        let commit = xa.commit;
        self.undo(commit);
        self.confirm(CLIENT, act);
        Ok(())
    }

    fn begin(&mut self) -> Outcome {
        let (number, commit) = (self.next_number(), self.simulation.model.foresee());
        let id = if self.below(2) == 0 {
            xa_id(number)
        } else {
            TransactionId::Local(number)
        };
        self.broker.begin(CLIENT, &id).explain("beginning")?;
        let transaction = self
            .transaction
            .insert(Transaction { id, number, commit })
            .clone();
        self.send_in(&transaction)
    }

    fn send_in(&mut self, transaction: &Transaction) -> Outcome {
        let to =
            *self
                .simulation
                .random
                .pick(&[Target::Orders, Target::Jobs, Target::OrdersAndJobs]);
        let mut parcel = Parcel {
            is_transacted: true,
            due: None,
            ..self.parcel(to)
        };
        if self.simulation.has_large_transactions && to == Target::Jobs && self.below(4) == 0 {
            self.simulation.coverage.count("staged transactions");
            parcel.size = LARGE_BODY;
        }
        let sent = parcel.send(&mut self.broker, Some(&transaction.id), self.simulation.now);
        if self.unless_full(sent)?.is_some() {
            self.owe(parcel, transaction.commit);
        }
        if parcel.size == LARGE_BODY {
            // A commit moves no more at once, so the next message waits for a later turn.
            return self.send_in(transaction);
        }
        Ok(())
    }

    fn end(&mut self, transaction: &Transaction) -> Outcome {
        let (Transaction { id, number, commit }, now) = (transaction, self.simulation.now);
        self.transaction = None;
        match (self.below(6), id) {
            (0, _) => self.broker.rollback(CLIENT, id).explain("a rollback")?,
            (1, _) | (_, TransactionId::Local(_)) => return self.commit(id, *commit),
            (_, TransactionId::Xa(_)) => {
                let vote = self.broker.prepare(CLIENT, id, now);
                if self.unless_full(vote)? == Some(Vote::Prepared) {
                    let act = self.act();
                    let xa = Prepared {
                        life: act.into(),
                        commit: *commit,
                        is_doomed: false,
                    };
                    self.simulation.model.prepared.insert(*number, xa);
                    self.confirm(CLIENT, act);
                    return Ok(());
                }
            }
        }
        self.undo(*commit);
        Ok(())
    }

    fn commit(&mut self, id: &TransactionId, commit: Act) -> Outcome {
        let now = self.simulation.now;
        let committed = self.broker.commit(CLIENT, id, now);
        let Some(progress) = self.unless_full(committed)? else {
            self.undo(commit);
            return Ok(());
        };
        self.simulation.model.ask(commit, now.wall);
        if progress == Progress::Pending {
            self.simulation.coverage.count("commits in slices");
            self.committing = Some(commit);
            return Ok(());
        }
        let rank = Some(self.next_number());
        for debt in self
            .simulation
            .model
            .debts
            .values_mut()
            .filter(|it| it.life.start == commit)
        {
            debt.rank = rank;
        }
        self.confirm(CLIENT, commit);
        Ok(())
    }

    /// What the transaction acknowledged is at its consumers again, which give it back.
    fn undo(&mut self, commit: Act) {
        let (debts, mut readers) = (&mut self.simulation.model.debts, Vec::new());
        debts.retain(|_, debt| debt.life.start != commit);
        for (letter, debt) in debts {
            if debt.life.end.take_if(|end| *end == commit).is_some() {
                readers.extend([letter.reader, Reader::DeadLetters]);
            }
        }
        readers.into_iter().for_each(|reader| self.detach(reader));
    }
}
