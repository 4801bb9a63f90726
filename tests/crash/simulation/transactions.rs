//! The workload's transactions: small, staged and XA. They send only where subscribers never
//! change.

use restante::protocol::openwire::codec::{
    Command, LocalTransactionId, TransactionId, TransactionInfo, TransactionOperation,
    XaTransactionId,
};

use super::Outcome;
use super::clients::{WITH_RESPONSE, openwire, openwire_send};
use super::model::{Act, Prepared};
use super::run::{Answer, Role, Run};
use super::world::{LARGE_BODY, Sent, Subscriber, Target};

#[derive(Clone, Copy)]
pub struct Transaction {
    number: [u8; 8],
    is_xa: bool,
    pub commit: Act,
}

impl Transaction {
    pub fn id(&self) -> TransactionId<'_> {
        match self.is_xa {
            true => TransactionId::Xa(XaTransactionId {
                format: 1,
                global: &self.number,
                branch: &[],
            }),
            false => TransactionId::Local(LocalTransactionId {
                value: i64::from_le_bytes(self.number),
                ..LocalTransactionId::default()
            }),
        }
    }

    fn frame(&self, operation: TransactionOperation) -> Vec<u8> {
        openwire(&Command::TransactionInfo(TransactionInfo {
            header: WITH_RESPONSE,
            operation,
            transaction: Some(self.id()),
            ..TransactionInfo::default()
        }))
    }
}

impl Run<'_, '_> {
    /// Takes the open transaction one step further.
    pub(super) fn transact(&mut self) -> Outcome {
        let Some(transaction) = self.transaction else {
            return self.begin();
        };
        match self.below(10) {
            0..4 => (0..=self.below(2)).try_for_each(|_| self.send_in(transaction)),
            4..6 => self.acknowledge(Some(transaction)),
            _ => self.end(transaction),
        }
    }

    /// Resolves a prepared transaction, perhaps one from before a crash.
    pub(super) fn decide(&mut self) -> Outcome {
        let mut prepared = self.simulation.model.prepared.iter();
        let Some((&number, xa)) = prepared.find(|(_, xa)| xa.lifetime.end.is_none()) else {
            return Ok(());
        };
        let commit = xa.commit;
        if xa.is_doomed || self.below(4) == 0 {
            return self.roll_back_prepared(number);
        }
        self.commit(Transaction {
            number: number.to_le_bytes(),
            is_xa: true,
            commit,
        })?;
        self.simulation
            .model
            .prepared
            .get_mut(&number)
            .unwrap()
            .lifetime
            .end = Some(commit);
        Ok(())
    }

    pub(super) fn roll_back_prepared(&mut self, number: u64) -> Outcome {
        let commit = self.simulation.model.prepared[&number].commit;
        let transaction = Transaction {
            number: number.to_le_bytes(),
            is_xa: true,
            commit,
        };
        let answer = self.demand(
            Role::OpenWireConsumer,
            &transaction.frame(TransactionOperation::Rollback),
        )?;
        let act = self.act();
        let xa = self.simulation.model.prepared.get_mut(&number).unwrap();
        (xa.lifetime.end, xa.is_doomed) = (Some(act), true);
        self.confirm(answer, act);
        self.undo(commit)
    }

    fn begin(&mut self) -> Outcome {
        let transaction = Transaction {
            number: self.next_number().to_le_bytes(),
            is_xa: self.below(2) == 0,
            commit: self.simulation.model.foresee(),
        };
        self.demand(
            Role::OpenWireConsumer,
            &transaction.frame(TransactionOperation::Begin),
        )?;
        self.transaction = Some(transaction);
        self.send_in(transaction)
    }

    fn send_in(&mut self, transaction: Transaction) -> Outcome {
        let to = *self.simulation.random.pick(&[
            Target::Orders,
            Target::Jobs,
            Target::OrdersAndJobs,
            Target::Events,
        ]);
        let mut sent = Sent {
            is_transacted: true,
            due: None,
            ..self.message_for(to)
        };
        if self.simulation.has_large_transactions && to == Target::Jobs && self.below(3) == 0 {
            self.simulation.coverage.count("staged transactions");
            sent.size = LARGE_BODY;
        }
        let frame = openwire_send(
            &sent,
            WITH_RESPONSE,
            Some(transaction.id()),
            self.simulation.now,
        );
        if self.ask(Role::OpenWireConsumer, &frame)?.is_some() {
            self.owe(sent, transaction.commit);
        }
        if sent.size == LARGE_BODY {
            // A commit moves no more at once, so the next message waits for a later turn.
            return self.send_in(transaction);
        }
        Ok(())
    }

    fn end(&mut self, transaction: Transaction) -> Outcome {
        self.transaction = None;
        match (self.below(6), transaction.is_xa) {
            (0, _) => drop(self.demand(
                Role::OpenWireConsumer,
                &transaction.frame(TransactionOperation::Rollback),
            )?),
            (1, _) | (_, false) => return self.commit(transaction),
            (_, true) => {
                let vote = self.ask(
                    Role::OpenWireConsumer,
                    &transaction.frame(TransactionOperation::Prepare),
                )?;
                if let Some(answer @ Answer::Done(_)) = vote {
                    let act = self.act();
                    let xa = Prepared {
                        lifetime: act.into(),
                        commit: transaction.commit,
                        is_doomed: false,
                    };
                    self.simulation
                        .model
                        .prepared
                        .insert(u64::from_le_bytes(transaction.number), xa);
                    self.confirm(answer, act);
                    return Ok(());
                }
            }
        }
        self.undo(transaction.commit)
    }

    fn commit(&mut self, transaction: Transaction) -> Outcome {
        let commit = transaction.commit;
        let Some(answer) = self.ask(
            Role::OpenWireConsumer,
            &transaction.frame(TransactionOperation::CommitOnePhase),
        )?
        else {
            return self.undo(commit);
        };
        self.simulation.model.ask(commit, self.simulation.now.mono);
        if let Answer::None = answer {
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
            .filter(|it| it.lifetime.start == commit)
        {
            debt.rank = rank;
        }
        self.confirm(answer, commit);
        Ok(())
    }

    /// What the transaction acknowledged is at its consumers again, which give it back.
    fn undo(&mut self, commit: Act) -> Outcome {
        let (debts, mut subscribers) = (&mut self.simulation.model.debts, Vec::new());
        debts.retain(|_, debt| debt.lifetime.start != commit);
        for (copy, debt) in debts {
            if debt.lifetime.end.take_if(|end| *end == commit).is_some() {
                subscribers.extend([copy.subscriber, Subscriber::DeadLetters]);
            }
        }
        subscribers
            .into_iter()
            .try_for_each(|subscriber| self.detach(subscriber))
    }
}
