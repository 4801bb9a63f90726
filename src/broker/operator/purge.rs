//! Discarding a backlog, and deleting a destination with however many durables.

use super::loss::CursorWalk;
use super::{Denial, Job, Loss, Slice, Source};
use crate::broker::publish::last_values;
use crate::broker::subscriptions::{self, catch_up};
use crate::broker::{Broker, destinations, upkeep};
use crate::store::{Cause, Change, DestinationId, Extent, Seq, SizeCache, SubscriptionId};

/// What removing a subscription takes from a budget.
const REMOVAL_COST: usize = 16;

/// Settles what waited when it began. What is in flight stays with its consumer.
pub struct Purge {
    walk: CursorWalk,
    sizes: SizeCache,
    loss: Loss,
}

impl Purge {
    pub fn new(broker: &Broker, source: Source) -> Self {
        Self {
            walk: CursorWalk::new(&broker.core, source),
            sizes: SizeCache::default(),
            loss: Loss::default(),
        }
    }
}

impl Job for Purge {
    type Output = Loss;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Loss> {
        let (core, budget) = (&mut slice.broker.core, &mut slice.budget);
        while let Some((id, end)) = self
            .walk
            .current(core)
            .map(|(cursor, end)| (cursor.id, end))
        {
            // What a filter keeps out was never owed, and must not count as purged.
            if budget.is_spent()
                || core.store.is_reclaiming()
                || !catch_up(core, id, end, budget).is_done()
            {
                return None;
            }
            budget.spend(4);
            let cursor = core.store.cursor(id).expect("filtering removes no cursor");
            let (pending, is_subscriber) = (cursor.pending(), cursor.is_subscriber());
            let Some(seqs) = cursor.first_waiting(Seq(0)..end) else {
                self.loss.spared += cursor.in_flight();
                self.walk.advance();
                continue;
            };
            let extent = match pending.messages == seqs.end.0 - seqs.start.0 {
                true => Extent::new(seqs, pending.bytes),
                false => self.sizes.measure(&mut core.store, id.lane, seqs, budget)?,
            };
            core.store
                .move_cursor(id, Change::Settled(Cause::Purged), extent);
            core.consumers.notice_loss(id.subscription);
            upkeep::reconsider_limits(core, core.destinations.home_id(id.lane.destination()));
            self.loss.add(is_subscriber, extent.tally.messages);
        }
        if let Source::Destination(id) = self.walk.source()
            && core
                .destinations
                .get(id)
                .is_some_and(|topic| topic.has_orphaned_retention())
        {
            destinations::stop_retaining(core, id);
        }
        Some(self.loss)
    }
}

/// Deletes a destination. Its durables go first, a slice at a time.
pub struct Deletion {
    id: DestinationId,
    from: SubscriptionId,
}

impl Deletion {
    pub fn new(broker: &Broker, id: DestinationId) -> Result<Self, Denial> {
        let deletion = Self {
            id,
            from: SubscriptionId(0),
        };
        deletion.check(broker).map(|()| deletion)
    }

    fn check(&self, broker: &Broker) -> Result<(), Denial> {
        broker
            .core
            .destinations
            .get(self.id)
            .ok_or_else(|| Denial::Missing("it no longer exists".into()))?;
        Ok(destinations::require_unused(&broker.core, self.id)?)
    }
}

impl Job for Deletion {
    type Output = Result<(), Denial>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        if let Err(denial) = self.check(slice.broker) {
            return Some(Err(denial));
        }
        let core = &mut slice.broker.core;
        loop {
            if slice.budget.is_spent() || core.store.is_reclaiming() {
                return None;
            }
            let Some(id) = core.store.subscribers(self.id, self.from).next() else {
                break;
            };
            self.from = id.next();
            slice.budget.spend(REMOVAL_COST);
            if subscriptions::durable(&core.store, id).is_some()
                && destinations::ends_with(core, id, self.id)
            {
                subscriptions::remove(core, id);
            }
        }
        let address = core.destinations[self.id].address().owned();
        if address.kind.is_topic() {
            last_values::remove(core, &address.name, Cause::Purged);
        }
        destinations::remove(core, self.id);
        Some(Ok(()))
    }
}
