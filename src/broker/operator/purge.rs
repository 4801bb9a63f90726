//! Discarding a backlog, and deleting a destination with however many durables.

use super::backlog::Ends;
use super::{Denial, Job, Slice};
use crate::broker::Broker;
use crate::store::{Cause, Change, CursorId, DestinationId, Extent, Seq, SubscriptionId};

/// What removing a subscription takes from a budget.
const REMOVAL_COST: usize = 16;

/// Settles what waited when it began, and gives the number of messages, summed over subscribers.
/// What is in flight stays with its consumer.
pub struct Purge {
    /// The lanes still to do. The last is at hand.
    lanes: Ends,
    /// `None` for every subscription of those lanes.
    only: Option<SubscriptionId>,
    /// Where the work in the lane at hand goes on.
    at: (SubscriptionId, Seq),
    purged: u64,
}

impl Purge {
    pub fn of_destination(broker: &Broker, id: DestinationId) -> Self {
        Self::new(broker.ends_of_destination(id), None)
    }

    pub fn of_durable(broker: &Broker, id: SubscriptionId) -> Self {
        Self::new(broker.ends_of_subscription(id), Some(id))
    }

    fn new(lanes: Ends, only: Option<SubscriptionId>) -> Self {
        Self {
            lanes,
            only,
            at: (only.unwrap_or_default(), Seq(0)),
            purged: 0,
        }
    }

    /// The next stretch that waits below `end`, as far as the budget can measure it.
    fn next_extent(&self, id: CursorId, end: Seq, slice: &mut Slice<'_>) -> Option<Extent> {
        let (cursor, lane) = slice.broker.store.state().cursor(id)?;
        let from = if id.subscription == self.at.0 {
            self.at.1
        } else {
            Seq(0)
        };
        let first = cursor
            .next_waiting(lane, from)
            .filter(|first| *first < end)?;
        let obstacles =
            [&cursor.settled, &cursor.out, &lane.gone].map(|set| set.next_present(first));
        let end = obstacles.into_iter().flatten().fold(end, Seq::min);
        let tally = cursor.pending(lane);
        if tally.messages == end.0 - first.0 {
            return Some(Extent { first, tally });
        }
        let mut extent = Extent::new(first..first, 0);
        while extent.seqs().end < end && (extent.tally.messages == 0 || !slice.budget.is_spent()) {
            slice.budget.spend(1);
            // One that turns out lost has left the lane, and ends the stretch.
            let Some(stored) = slice.broker.store.locate(id.lane, extent.seqs().end) else {
                break;
            };
            extent.tally += stored.entry.extent().tally;
        }
        Some(extent)
    }
}

impl Job for Purge {
    type Output = u64;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<u64> {
        while let Some((lane, end)) = self.lanes.last().copied() {
            let next = slice
                .broker
                .store
                .state()
                .cursors_in(lane, self.at.0)
                .next();
            let next = next.map(|(id, cursor)| (id, cursor.is_subscriber));
            let Some((id, is_subscriber)) =
                next.filter(|(id, _)| self.only.is_none_or(|only| only == id.subscription))
            else {
                self.lanes.pop();
                self.at = (self.only.unwrap_or_default(), Seq(0));
                continue;
            };
            // What a filter keeps out was never owed, and must not count as purged.
            if slice.budget.is_spent() || !slice.scan_to(id, end) {
                return None;
            }
            slice.budget.spend(4);
            let Some(extent) = self.next_extent(id, end, slice) else {
                self.at = (SubscriptionId(id.subscription.0 + 1), Seq(0));
                continue;
            };
            if extent.tally.messages > 0 {
                slice
                    .broker
                    .store
                    .move_cursor(id, Change::Settled(Cause::Purged), extent);
                slice.broker.notice_loss(id.subscription);
                self.purged += if is_subscriber {
                    extent.tally.messages
                } else {
                    0
                };
            }
            self.at = (id.subscription, extent.seqs().end.max(extent.first.next()));
        }
        Some(self.purged)
    }
}

/// Deletes a destination. Its durables go first, a slice at a time.
pub struct Deletion {
    id: DestinationId,
    from: SubscriptionId,
}

impl Deletion {
    pub fn new(broker: &Broker, id: DestinationId) -> Result<Self, Denial> {
        broker.require_unused(id)?;
        Ok(Self {
            id,
            from: SubscriptionId(0),
        })
    }
}

impl Job for Deletion {
    type Output = Result<(), Denial>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        let broker = &mut *slice.broker;
        while let Some(id) = broker.next_subscriber(self.id, &mut self.from) {
            let is_own = broker.durable(id).is_some() && !broker.open_ended_durables.contains(&id);
            if is_own && !broker.consumers.is_read(id) {
                broker.remove_subscription(id);
            }
            slice.budget.spend(REMOVAL_COST);
            if slice.budget.is_spent() {
                return None;
            }
        }
        let outcome = broker.require_unused(self.id);
        Some(
            outcome
                .map(|()| broker.remove_destination(self.id))
                .map_err(Denial::from),
        )
    }
}
