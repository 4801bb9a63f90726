//! The requests that begin and end transactions.

use super::Client;
use crate::broker::sending::Sequel;
use crate::broker::transaction::Waiter;
use crate::broker::{Broker, Completion, Refusal, RefusalKind, Ticket, TransactionId, Vote};
use crate::message::Xid;

impl Client<'_> {
    /// Joins an XA transaction that is already known, as a client does to resume or replay it.
    pub fn begin(&mut self, transaction: &TransactionId) -> Result<(), Refusal> {
        let identity = self.identity()?;
        self.broker
            .transactions
            .begin(&mut self.broker.core, self.state.id, &identity, transaction)
    }

    /// For a refusal that the client was not waiting to hear. The transaction can then only roll
    /// back.
    pub fn fail_transaction(&mut self, transaction: &TransactionId, cause: &Refusal) {
        if let Ok(identity) = self.identity() {
            self.broker.transactions.set_rollback_only(
                self.state.id,
                &identity,
                transaction,
                cause,
            );
        }
    }

    /// It is deferred while a send of the transaction waits for room.
    pub fn end_transaction(&mut self, transaction: &TransactionId) -> Completion {
        self.after_sends_of(transaction, Sequel::Resolve)
    }

    fn after_sends_of(
        &mut self,
        transaction: &TransactionId,
        sequel: fn(TransactionId, Ticket) -> Sequel,
    ) -> Completion {
        if !self.broker.blocked.holds(self.state.id, Some(transaction)) {
            return Completion::Done;
        }
        let ticket = self.broker.core.connections.issue_ticket();
        self.broker
            .blocked
            .follow(self.state.id, sequel(transaction.clone(), ticket));
        Completion::Deferred(ticket)
    }

    /// Drops the transaction's sends that wait for room, after which it can only roll back.
    fn abandon_sends_of(&mut self, transaction: &TransactionId) {
        if self.broker.blocked.holds(self.state.id, Some(transaction)) {
            self.fail_transaction(
                transaction,
                &RefusalKind::NoRoom.because("a message was still waiting for room"),
            );
            let Broker {
                core,
                transactions,
                blocked,
                ..
            } = &mut *self.broker;
            blocked.abandon(core, transactions, self.state.id, Some(transaction));
        }
    }

    pub fn prepare(&mut self, transaction: &TransactionId) -> Result<Vote, Refusal> {
        let identity = self.identity()?;
        self.abandon_sends_of(transaction);
        self.durably(|broker, id| {
            broker
                .transactions
                .prepare(&mut broker.core, id, &identity, transaction)
        })
    }

    /// One-phase or two-phase. It is pending while a large transaction's messages take their
    /// places.
    pub fn commit(&mut self, transaction: &TransactionId) -> Result<Completion, Refusal> {
        let identity = self.identity()?;
        if let deferred @ Completion::Deferred(_) = self.after_sends_of(transaction, Sequel::Commit)
        {
            return Ok(deferred);
        }
        let outcome = self.durably(|broker, connection| {
            broker.transactions.commit(
                &mut broker.core,
                Waiter {
                    connection,
                    ticket: None,
                },
                &identity,
                transaction,
            )
        });
        self.wait_if_pending(outcome)
    }

    /// Also serves XA's forget.
    pub fn rollback(&mut self, transaction: &TransactionId) -> Result<(), Refusal> {
        let identity = self.identity()?;
        self.abandon_sends_of(transaction);
        self.durably(|broker, id| {
            broker
                .transactions
                .rollback(&mut broker.core, id, &identity, transaction)
        })
    }

    /// The prepared transactions that this connection may resolve.
    pub fn recover(&mut self) -> Result<Vec<Xid>, Refusal> {
        let identity = self.identity()?;
        self.broker.core.work += self.broker.transactions.count();
        let own = self
            .broker
            .transactions
            .prepared()
            .filter(|(_, owner)| identity.may_act_for(*owner));
        Ok(own.map(|(xid, _)| xid.clone()).collect())
    }
}
