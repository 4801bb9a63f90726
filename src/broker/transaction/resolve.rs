//! Prepare, commit and rollback.

use super::staging::buffered_messages;
use super::{Key, Transactions, Waiter};
use crate::broker::connections::Notice;
use crate::broker::consume::{self, extents_of};
use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::limits::disk_full;
use crate::broker::upkeep::{RETRY_WHEN_FULL, Task};
use crate::broker::{
    Completion, ConnectionId, OnRollback, Refusal, RefusalKind, TransactionId, Vote, publish,
    subscriptions,
};
use crate::budget::Budget;
use crate::message::Xid;
use crate::store::catalog::Phase;
use crate::store::{Cause, Change, Need, Room, Seq, Store};
use crate::time::Moment;

/// What a commit moves itself, so that a small prepared transaction needs no further turn.
const INLINE_EFFORT: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Commit,
    RollBack,
}

impl Transactions {
    pub fn prepare(
        &mut self,
        core: &mut Core,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
    ) -> Result<Vote, Refusal> {
        let key = Key::of(connection, id);
        if !matches!(key, Key::Xa(_)) {
            return Err(RefusalKind::IllegalState.because("only an XA transaction can be prepared"));
        }
        let transaction = self.find(identity, &key)?;
        if transaction.phase != Phase::Open {
            return Ok(Vote::Prepared);
        }
        if transaction.rollback_only.is_none()
            && !transaction.has_sent
            && transaction.acks.values().all(Vec::is_empty)
        {
            self.roll_back(core, &key, Some(connection));
            return Ok(Vote::ReadOnly);
        }
        // The acks are part of the definition, which is logged twice.
        let room = Room::for_destination(0)
            + Room::for_extents(extents_of(transaction.acks.values().flatten()).count()) * 2;
        let staged = self
            .check_may_commit(&key)
            .and_then(|()| self.spill(core, &key));
        let ready = staged
            .and_then(|_| self.promise_room(core, &key))
            .and_then(|()| core.make_room(room, Need::MovingData));
        ready.map_err(|cause| self.fail(core, &key, connection, &cause))?;
        self.set_phase(&key, Phase::Prepared);
        self.by_key[&key].log_phase(core, &key);
        Ok(Vote::Prepared)
    }

    pub fn commit(
        &mut self,
        core: &mut Core,
        waiter @ Waiter { connection, .. }: Waiter,
        identity: &Identity,
        id: &TransactionId,
    ) -> Result<Completion, Refusal> {
        let key = Key::of(connection, id);
        let transaction = self.find(identity, &key)?;
        if transaction.phase == Phase::Open {
            // A virtual topic may have more queues now than when the messages were sent.
            let room: Room = buffered_messages(&transaction.buffered)
                .map(|it| publish::room_for_staged(core, &it))
                .sum();
            let ready = self
                .check_may_commit(&key)
                .and_then(|()| self.promise_room(core, &key));
            let ready = ready.and_then(|()| {
                if room == Room::NONE {
                    Ok(())
                } else {
                    core.make_room(room, Need::NewData)
                }
            });
            ready.map_err(|cause| self.fail(core, &key, connection, &cause))?;
        }
        let completion = self.apply_commit(core, &key);
        if completion == Completion::Pending {
            self.get_mut(&key).waiting.insert(waiter);
        }
        Ok(completion)
    }

    pub fn rollback(
        &mut self,
        core: &mut Core,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
    ) -> Result<(), Refusal> {
        let key = Key::of(connection, id);
        if self.find(identity, &key)?.phase == Phase::Committed {
            return Err(RefusalKind::IllegalState.because("the transaction is already committed"));
        }
        self.roll_back(core, &key, Some(connection));
        Ok(())
    }

    /// An operator's decision on a prepared transaction, whoever owns it.
    pub fn resolve_prepared(&mut self, core: &mut Core, xid: Xid, decision: Decision) {
        let key = Key::Xa(xid);
        assert_eq!(self.by_key[&key].phase, Phase::Prepared);
        match decision {
            Decision::Commit => drop(self.apply_commit(core, &key)),
            Decision::RollBack => self.roll_back(core, &key, None),
        }
    }

    /// Moves the messages of the committed transactions. Returns when there is more to do.
    pub fn finish_commits(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        while let Some(key) = self.committing.pop_front() {
            if let Some(later) = self.move_staged(core, &key, budget) {
                // It goes to the back, so that a huge one does not hold up the rest.
                self.committing.push_back(key);
                return later;
            }
        }
        Moment::NEVER
    }

    /// `by` is the connection that knows of the rollback. A client delivers the messages again by
    /// itself only if it is that one, or shares an open XA transaction with it.
    pub(super) fn roll_back(&mut self, core: &mut Core, key: &Key, by: Option<ConnectionId>) {
        let transaction = self.remove(core, key);
        // The decision comes first: without it, a restart needs the acknowledged messages in
        // flight.
        if let Some(staging) = transaction.staging {
            subscriptions::remove(core, staging.subscription);
        }
        let is_known_to_all = transaction.phase == Phase::Open
            && by.is_some_and(|by| core.connections.get(by).is_some());
        for (id, mut released) in transaction.acks {
            let consumer = core
                .consumers
                .get(id)
                .filter(|it| it.spec().on_rollback == OnRollback::Keep);
            if consumer.is_some_and(|it| is_known_to_all || Some(it.connection()) == by) {
                core.consumers.hold_again(id, released);
            } else {
                released
                    .iter_mut()
                    .for_each(|delivery| delivery.is_received = true);
                consume::give_back(core, &released);
            }
        }
        consume::return_extents(core, transaction.recovered_acks.into_iter(), true);
    }

    fn apply_commit(&mut self, core: &mut Core, key: &Key) -> Completion {
        if self.by_key[key].phase == Phase::Committed {
            return Completion::Pending;
        }
        self.set_phase(key, Phase::Committed);
        let transaction = self.get_mut(key);
        let buffered = std::mem::take(&mut transaction.buffered);
        Store::atomically(core, |core| {
            transaction.log_phase(core, key);
            for staged in buffered_messages(&buffered) {
                publish::place_staged(core, &staged, transaction.may_be_resent);
            }
            for released in std::mem::take(&mut transaction.acks).into_values() {
                consume::settle(core, &released, Cause::Consumed);
            }
            for (cursor, extent) in transaction.recovered_acks.drain(..) {
                core.store
                    .move_cursor(cursor, Change::Settled(Cause::Consumed), extent);
            }
        });
        self.buffered_bytes -= buffered.len();
        let Some(later) = self.move_staged(core, key, &mut Budget::of(INLINE_EFFORT)) else {
            return Completion::Done;
        };
        self.committing.push_back(key.clone());
        core.agenda.by(Task::FinishCommits, later);
        Completion::Pending
    }

    /// Ends the committed transaction, or returns when to go on moving its messages.
    fn move_staged(&mut self, core: &mut Core, key: &Key, budget: &mut Budget) -> Option<Moment> {
        let transaction = &self.by_key[key];
        if let Some(staging) = transaction.staging {
            while let Some(message) = core.store.next_owed(staging, Seq(0)) {
                if budget.is_spent() {
                    return Some(Moment::ORIGIN);
                }
                match publish::move_staged(core, staging, &message, transaction.may_be_resent) {
                    Ok(room) => budget.spend_on_bytes(2 * room.bytes()),
                    Err(_) => return Some(core.now.mono.after(RETRY_WHEN_FULL)),
                }
            }
            subscriptions::remove(core, staging.subscription);
        }
        for Waiter { connection, ticket } in self.remove(core, key).waiting {
            core.connections.notify(
                connection,
                ticket.map_or(Notice::Finished(Ok(())), |ticket| {
                    Notice::Resolved(ticket, Ok(()))
                }),
            );
        }
        None
    }

    fn check_may_commit(&mut self, key: &Key) -> Result<(), Refusal> {
        self.get_mut(key).rollback_only.take().map_or(Ok(()), Err)
    }

    /// A staged message frees its room as it moves, but its further copies need room of their own.
    fn promise_room(&mut self, core: &mut Core, key: &Key) -> Result<(), Refusal> {
        let transaction = self.get_mut(key);
        if transaction.staging.is_some() {
            core.store
                .promise(transaction.room_for_copies)
                .map_err(|_| disk_full())?;
            transaction.has_promise = true;
        }
        Ok(())
    }

    fn fail(&mut self, core: &mut Core, key: &Key, by: ConnectionId, cause: &Refusal) -> Refusal {
        self.roll_back(core, key, Some(by));
        RefusalKind::RolledBack.because(format!("the transaction was rolled back: {cause}"))
    }
}
