//! What becomes of a delivery: it is settled, or it goes back to its subscription.

use std::collections::BTreeMap;

use super::{Held, Item, extents_of};
use crate::broker::{Broker, ConsumerId, Refusal, Seen, Span, TransactionId, Verdict};
use crate::store::{Cause, Change, CursorId, Extent, Seq};
use crate::time::Now;

impl Broker {
    /// Only `Verdict::Consumed` takes part in a transaction. After a rollback the messages are
    /// outstanding at their consumer again, under the same tags.
    pub fn acknowledge(
        &mut self,
        id: ConsumerId,
        span: Span,
        verdict: Verdict<'_>,
        transaction: Option<&TransactionId>,
        now: Now,
    ) -> Result<(), Refusal> {
        let Some(consumer) = self.consumers.by_id.get_mut(&id) else {
            return Ok(());
        };
        let connection = consumer.connection;
        if !consumer.has_credit() {
            self.consumers.ready.insert((consumer.last_serving, id));
        }
        if verdict == Verdict::Received {
            consumer.mark_received(span);
            return Ok(());
        }
        if let Some(transaction) = transaction.filter(|_| verdict == Verdict::Consumed) {
            let acks = self
                .transactions
                .acks_of(connection, &consumer.identity, transaction)?;
            consumer.release(span, acks.entry(id).or_default());
            return Ok(());
        }
        let mut released = std::mem::take(&mut self.consumers.released);
        consumer.release(span, &mut released);
        let outcome = match verdict {
            Verdict::Poison { cause } => self.settle_each(&mut released, |broker, held| {
                broker.poison(held, cause, now)
            }),
            Verdict::Expired => {
                self.settle_each(&mut released, |broker, held| broker.expire_held(held, now))
            }
            Verdict::Consumed | Verdict::Received => {
                self.settle(&released, Cause::Consumed);
                released.clear();
                Ok(())
            }
        };
        if !released.is_empty() {
            self.hold_again(id, std::mem::take(&mut released));
        }
        self.consumers.released = released;
        self.owe_flush(connection);
        outcome
    }

    pub(in crate::broker) fn settle(&mut self, released: &[Held], cause: Cause) {
        for (cursor, extent) in extents_of(released) {
            self.store
                .move_cursor(cursor, Change::Settled(cause), extent);
        }
        for held in released {
            match (&held.item, held.told_missed) {
                (Item::Stored { cursor, .. }, Some(total)) => {
                    self.note_told(cursor.subscription, total)
                }
                (Item::Loose(loose), _) => self.count_unstored_outcome(loose.destination, cause),
                _ => {}
            }
        }
    }

    /// Gives released deliveries back to their consumer or, if it has closed, to their subscription.
    pub(in crate::broker) fn hold_again(&mut self, id: ConsumerId, released: Vec<Held>) {
        match self.consumers.by_id.get_mut(&id) {
            Some(consumer) => consumer.hold_again(released),
            None => self.give_back(&released, Seen::All),
        }
    }

    pub(super) fn give_back(&mut self, released: &[Held], seen: Seen) {
        let was_seen = |held: &Held| match seen {
            Seen::All => true,
            Seen::Through(last) => held.is_received || held.tag <= last,
            Seen::Nothing => held.is_received,
        };
        for seen in [true, false] {
            self.return_extents(
                extents_of(released.iter().filter(|held| was_seen(held) == seen)),
                seen,
            );
        }
        for held in released {
            if let (Item::Stored { cursor, .. }, Some(_)) = (&held.item, held.told_missed)
                && self.consumers.is_read(cursor.subscription)
            {
                self.consumers.missed.retell(cursor.subscription);
            }
        }
    }

    pub(in crate::broker) fn return_extents(
        &mut self,
        extents: impl Iterator<Item = (CursorId, Extent)>,
        seen: bool,
    ) {
        let mut lowest = BTreeMap::<CursorId, Seq>::new();
        for (cursor, extent) in extents {
            self.store
                .move_cursor(cursor, Change::Returned { seen }, extent);
            let first = lowest.entry(cursor).or_insert(extent.first);
            *first = extent.first.min(*first);
        }
        for (cursor, seq) in lowest {
            self.consumers.rewind(cursor, seq);
            // Some may have expired while they were out, and the rest count against a limit again.
            self.notice_loss(cursor.subscription);
            self.reconsider_limits(cursor.lane.destination());
        }
    }

    /// Leaves in `released` those from the first that is refused.
    fn settle_each(
        &mut self,
        released: &mut Vec<Held>,
        mut settle: impl FnMut(&mut Self, &Held) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut settled = 0;
        let outcome = released
            .iter()
            .try_for_each(|held| settle(self, held).map(|()| settled += 1));
        released.drain(..settled);
        outcome
    }
}
