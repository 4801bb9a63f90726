//! BEGIN, COMMIT and ABORT, and the names that a connection gives its transactions.

use std::collections::HashMap;

use super::frame::Frame;
use super::headers::{invalid, kept_name};
use super::ledger::Entry;
use super::subscriptions::Subscriptions;
use super::{Request, SessionState};
use crate::broker::{Completion, ConsumerId, Refusal, TransactionId};
use crate::protocol::Context;

pub struct Transaction {
    pub id: TransactionId,
    /// What its acks took out of the ledgers.
    pub acknowledged: Vec<(ConsumerId, Entry)>,
}

impl Transaction {
    /// After a rollback, the messages that it acknowledged can be acknowledged again.
    pub fn undo(mut self, subscriptions: &mut Subscriptions) {
        self.acknowledged.sort_unstable();
        for run in self.acknowledged.chunk_by(|one, next| one.0 == next.0) {
            if let Some(subscription) = subscriptions.by_consumer.get_mut(&run[0].0) {
                let entries = run.iter().map(|(_, entry)| *entry);
                subscription.ledger.restore(entries);
            }
        }
    }
}

/// The broker limits how many are open.
#[derive(Default)]
pub struct Transactions {
    open: HashMap<String, Transaction>,
    begun: u64,
}

impl Transactions {
    /// The transaction that a frame's `transaction` header names, if it has that header.
    pub fn find(&mut self, name: Option<&str>) -> Result<Option<&mut Transaction>, Refusal> {
        name.map(|name| self.open.get_mut(name).ok_or_else(|| not_open(name)))
            .transpose()
    }

    /// For a refused frame whose sender does not wait to hear: without it, a COMMIT that is
    /// already on its way would commit only part of the work.
    pub fn fail(&mut self, frame: &Frame<'_>, cause: &Refusal, context: &mut Context<'_>) {
        if let Ok(Some(transaction)) = self.find(frame.header("transaction")) {
            context.client.fail_transaction(&transaction.id, cause);
        }
    }

    fn take(&mut self, frame: &Frame<'_>) -> Result<Transaction, Refusal> {
        let name = frame.required("transaction")?;
        self.open.remove(name).ok_or_else(|| not_open(name))
    }
}

fn not_open(name: &str) -> Refusal {
    invalid(format!("this connection has no open transaction {name:?}"))
}

impl SessionState {
    pub(super) fn begin(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let transactions = &mut self.transactions;
        let name = kept_name("transaction", frame.required("transaction")?)?;
        if transactions.open.contains_key(&name) {
            return Err(invalid(format!("transaction {name:?} is already open")));
        }
        transactions.begun += 1;
        let transaction = Transaction {
            id: TransactionId::Local(transactions.begun),
            acknowledged: Vec::new(),
        };
        context.client.begin(&transaction.id)?;
        transactions.open.insert(name, transaction);
        Ok(())
    }

    pub(super) fn commit(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let transaction = self.transactions.take(frame)?;
        match context.client.commit(&transaction.id) {
            Ok(Completion::Done) => {}
            Ok(Completion::Deferred(ticket)) => self.defer(ticket, frame, Some(transaction)),
            Ok(Completion::Pending) => {
                self.wait_for(Request::Commit(transaction), frame.header("receipt"))
            }
            Err(refusal) => {
                transaction.undo(&mut self.subscriptions);
                return Err(refusal);
            }
        }
        Ok(())
    }

    pub(super) fn abort(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let transaction = self.transactions.take(frame)?;
        let outcome = context.client.rollback(&transaction.id);
        transaction.undo(&mut self.subscriptions);
        outcome
    }
}
