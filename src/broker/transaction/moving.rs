//! Moves messages from a private lane to their destinations, in slices.

use super::{Key, Transaction};
use crate::broker::Broker;
use crate::broker::connections::Notice;
use crate::broker::upkeep::{Budget, Chore, RETRY_WHEN_FULL};
use crate::message::Message;
use crate::store::{Cause, Change, CursorId, Need, Seq};
use crate::time::Now;

impl Broker {
    pub(in crate::broker) fn finish_commits(&mut self, budget: &mut Budget, now: Now) {
        while let Some(key) = self.transactions.committing.pop_front() {
            if !self.move_staged(&key, budget, now) {
                // To the back, so that a huge one does not hold up the rest.
                return self.transactions.committing.push_back(key);
            }
        }
    }

    /// Returns whether the committed transaction is over. If not, its chore is on the agenda.
    pub(super) fn move_staged(&mut self, key: &Key, budget: &mut Budget, now: Now) -> bool {
        let Some(Transaction {
            staging: Some(staging),
            may_be_resent,
            ..
        }) = self.transactions.by_key.get(key)
        else {
            return true;
        };
        let (staging, may_be_resent, mut from) = (*staging, *may_be_resent, Seq(0));
        while let Some(seq) = self
            .store
            .state()
            .cursor(staging)
            .and_then(|(cursor, lane)| cursor.next_owed(lane, from))
        {
            if budget.is_spent() {
                self.chores.soon(Chore::FinishCommits);
                return false;
            }
            if !self.move_kept(staging, seq, may_be_resent, budget, now) {
                self.chores
                    .by(Chore::FinishCommits, now.mono.after(RETRY_WHEN_FULL));
                return false;
            }
            from = seq.next();
        }
        self.remove_subscription(staging.subscription);
        for connection in self
            .transactions
            .take(key)
            .into_iter()
            .flat_map(|ended| ended.waiting)
        {
            self.owe_flush(connection);
            self.connections
                .notices
                .push_back((connection, Notice::Finished(Ok(()))));
        }
        true
    }

    /// Moves a message from a private lane to where it is bound for, atomically. Returns false if
    /// there is no room for that now.
    pub(in crate::broker) fn move_kept(
        &mut self,
        cursor: CursorId,
        seq: Seq,
        may_be_resent: bool,
        budget: &mut Budget,
        now: Now,
    ) -> bool {
        let is_owed = self
            .store
            .state()
            .cursor(cursor)
            .is_some_and(|(cursor, lane)| cursor.is_owed(lane, seq));
        let stored = self.store.locate(cursor.lane, seq).filter(|_| is_owed);
        let Some((stored, encoded)) =
            stored.and_then(|stored| Some((stored, self.copy_of(&stored)?)))
        else {
            return true;
        };
        let kept = Message::decode(&encoded).unwrap_or_default();
        let bound = self.size_bound_of_kept(&kept);
        budget.spend_on_bytes(2 * bound);
        if !self.store.make_room(bound, Need::MovingData) {
            return false;
        }
        self.store.begin_group();
        self.place_kept(&kept, may_be_resent, now);
        self.store.move_cursor(
            cursor,
            Change::Settled(Cause::Consumed),
            stored.entry.extent(),
        );
        self.store.end_group();
        true
    }
}
