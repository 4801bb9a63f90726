//! Prepare, commit and rollback.

use super::staging::buffered_messages;
use super::{Key, Transaction};
use crate::broker::connections::Identity;
use crate::broker::consume::extents_of;
use crate::broker::limits::disk_full;
use crate::broker::operator::Decision;
use crate::broker::upkeep::Budget;
use crate::broker::{Broker, ConnectionId, Progress, Refusal, RefusalKind, TransactionId, Vote};
use crate::message::Xid;
use crate::store::catalog::Phase;
use crate::store::{Cause, Change, Need};
use crate::time::Now;

/// What a commit moves itself, so that a small prepared transaction needs no further turn.
const INLINE_EFFORT: usize = 256;

impl Broker {
    pub fn prepare(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
        now: Now,
    ) -> Result<Vote, Refusal> {
        let (identity, key) = self.name_transaction(connection, id)?;
        if matches!(key, Key::Local(..)) {
            return Err(RefusalKind::IllegalState.because("only an XA transaction can be prepared"));
        }
        self.check_not_doomed(&identity, &key)?;
        let transaction = self.transactions.find(&identity, &key)?;
        if transaction.phase == Phase::Open {
            if !transaction.has_sent && transaction.acks.values().all(Vec::is_empty) {
                self.roll_back(&key);
                return Ok(Vote::ReadOnly);
            }
            let acks = extents_of(transaction.acks.values().flatten()).count();
            let staged = self
                .spill(&identity, &key, now)
                .and_then(|_| self.room_to_prepare(acks));
            staged.map_err(|cause| self.fail_now(&key, &cause))?;
            if let Some(transaction) = self.transactions.take(&key) {
                let transaction = Transaction {
                    phase: Phase::Prepared,
                    ..transaction
                };
                self.log_phase(&key, &transaction, now);
                self.transactions.by_key.insert(key, transaction);
            }
        }
        self.owe_flush(connection);
        Ok(Vote::Prepared)
    }

    /// One-phase or two-phase. Pending while a large transaction's messages take their places.
    pub fn commit(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
        now: Now,
    ) -> Result<Progress, Refusal> {
        let (identity, key) = self.name_transaction(connection, id)?;
        self.check_not_doomed(&identity, &key)?;
        let before = self.store.revision();
        let progress = self.commit_as(&identity, &key, now)?;
        if let Some(transaction) = self.transactions.by_key.get_mut(&key) {
            transaction.waiting.insert(connection);
        }
        // A replayed commit rests on the first one, which may not be flushed yet.
        if self.store.revision() != before || identity.resends {
            self.owe_flush(connection);
        }
        Ok(progress)
    }

    /// Also serves XA's forget.
    pub fn rollback(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
    ) -> Result<(), Refusal> {
        let (identity, key) = self.name_transaction(connection, id)?;
        let phase = self.transactions.find(&identity, &key)?.phase;
        if phase == Phase::Committed {
            return Err(RefusalKind::IllegalState.because("the transaction is already committed"));
        }
        self.roll_back(&key);
        if phase == Phase::Prepared {
            self.owe_flush(connection);
        }
        Ok(())
    }

    /// An operator's decision, whoever owns the transaction. `None` if it is not prepared.
    pub(in crate::broker) fn resolve_prepared(
        &mut self,
        xid: Xid,
        decision: Decision,
        now: Now,
    ) -> Option<Result<(), Refusal>> {
        let key = Key::Xa(xid);
        self.transactions
            .by_key
            .get(&key)
            .filter(|found| found.phase == Phase::Prepared)?;
        if decision == Decision::Commit {
            return Some(self.commit_as(&Identity::default(), &key, now).map(drop));
        }
        self.roll_back(&key);
        Some(Ok(()))
    }

    pub(super) fn roll_back(&mut self, key: &Key) {
        let Some(transaction) = self.transactions.take(key) else {
            return;
        };
        // The decision comes first: without it, a restart needs the acknowledged messages in flight.
        if let Some(staging) = transaction.staging {
            self.remove_subscription(staging.subscription);
        }
        for (consumer, released) in transaction.acks {
            self.hold_again(consumer, released);
        }
        self.return_extents(transaction.recovered_acks.into_iter(), true);
    }

    fn commit_as(&mut self, identity: &Identity, key: &Key, now: Now) -> Result<Progress, Refusal> {
        let transaction = self.transactions.find(identity, key)?;
        if transaction.phase == Phase::Committed {
            return Ok(Progress::Pending);
        }
        let bound = self.bound_of_buffered(key);
        if bound > 0 && !self.store.make_room(bound, Need::NewData) {
            return Err(self.fail_now(key, &disk_full()));
        }
        let Some(mut transaction) = self.transactions.take(key) else {
            return Ok(Progress::Done);
        };
        transaction.phase = Phase::Committed;
        self.store.begin_group();
        self.log_phase(key, &transaction, now);
        for kept in buffered_messages(&std::mem::take(&mut transaction.buffered)) {
            self.place_kept(&kept, transaction.may_be_resent, now);
        }
        for released in std::mem::take(&mut transaction.acks).into_values() {
            self.settle(&released, Cause::Consumed);
        }
        for (cursor, extent) in transaction.recovered_acks.drain(..) {
            self.store
                .move_cursor(cursor, Change::Settled(Cause::Consumed), extent);
        }
        self.store.end_group();
        if transaction.staging.is_none() {
            return Ok(Progress::Done);
        }
        self.transactions.by_key.insert(key.clone(), transaction);
        if self.move_staged(key, &mut Budget::of(INLINE_EFFORT), now) {
            return Ok(Progress::Done);
        }
        self.transactions.committing.push_back(key.clone());
        Ok(Progress::Pending)
    }

    fn name_transaction(
        &self,
        connection: ConnectionId,
        id: &TransactionId,
    ) -> Result<(Identity, Key), Refusal> {
        Ok((
            self.connections.logged_in(connection)?.identity.clone(),
            Key::of(connection, id),
        ))
    }

    fn check_not_doomed(&mut self, identity: &Identity, key: &Key) -> Result<(), Refusal> {
        match self.transactions.find(identity, key)?.doom.take() {
            Some(cause) => Err(self.fail_now(key, &cause)),
            None => Ok(()),
        }
    }

    fn fail_now(&mut self, key: &Key, cause: &Refusal) -> Refusal {
        self.roll_back(key);
        RefusalKind::RolledBack.because(format!("the transaction was rolled back: {cause}"))
    }
}
