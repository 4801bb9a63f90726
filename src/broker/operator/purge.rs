//! Discarding a backlog, and deleting a destination with however many durables.

use std::collections::BTreeMap;
use std::ops::Range;

use super::backlog::Ends;
use super::{Denial, Job, Slice};
use crate::broker::Broker;
use crate::store::{Cause, Change, CursorId, DestinationId, Extent, LaneId, Seq, SubscriptionId};

/// What removing a subscription takes from a budget.
const REMOVAL_COST: usize = 16;
/// The messages between two marks of a [`Ruler`].
const SPACING: u64 = 32;

/// Settles what waited when it began, and gives the number of messages, summed over subscribers.
/// What is in flight stays with its consumer.
pub struct Purge {
    /// The lanes still to do. The last is at hand.
    lanes: Ends,
    /// `None` for every subscription of those lanes.
    only: Option<SubscriptionId>,
    /// Where the work in the lane at hand goes on.
    at: (SubscriptionId, Seq),
    ruler: Ruler,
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
            ruler: Ruler::default(),
            purged: 0,
        }
    }

    /// The next stretch that waits below `end`.
    fn next_stretch(&self, id: CursorId, end: Seq, broker: &Broker) -> Option<Range<Seq>> {
        let (cursor, lane) = broker.store.state().cursor(id)?;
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
        Some(first..obstacles.into_iter().flatten().fold(end, Seq::min))
    }
}

/// Sizes stretches of one lane. Subscriptions tend to be owed stretches that end alike, so it
/// remembers, for each end, the bytes back to every [`SPACING`]th message before it.
#[derive(Default)]
struct Ruler(BTreeMap<Seq, Vec<u64>>);

impl Ruler {
    /// All of `seqs` wait at the cursor. `None` if the budget ran out, or one has turned out lost.
    fn measure(&mut self, id: CursorId, seqs: Range<Seq>, slice: &mut Slice<'_>) -> Option<Extent> {
        let (cursor, lane) = slice.broker.store.state().cursor(id)?;
        let (pending, length) = (cursor.pending(lane), seqs.end.0 - seqs.start.0);
        if pending.messages == length {
            return Some(Extent::new(seqs, pending.bytes));
        }
        let (steps, mut marked) = ((length / SPACING) as usize, 0);
        let mark = |steps: usize| seqs.end.0 - steps as u64 * SPACING;
        if steps > 0 {
            let marks = self.0.entry(seqs.end).or_insert_with(|| vec![0]);
            for step in marks.len()..=steps {
                (!slice.budget.is_spent()).then_some(())?;
                marks.push(marks[step - 1] + bytes_of(id.lane, mark(step)..mark(step - 1), slice)?);
            }
            marked = marks[steps];
        }
        let rest = bytes_of(id.lane, seqs.start.0..mark(steps), slice)?;
        Some(Extent::new(seqs, marked + rest))
    }
}

fn bytes_of(lane: LaneId, seqs: Range<u64>, slice: &mut Slice<'_>) -> Option<u64> {
    let size = |seq| {
        slice.budget.spend(1);
        let stored = slice.broker.store.locate(lane, Seq(seq))?;
        Some(u64::from(stored.entry.size))
    };
    seqs.map(size).sum()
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
                self.ruler = Ruler::default();
                self.at = (self.only.unwrap_or_default(), Seq(0));
                continue;
            };
            // What a filter keeps out was never owed, and must not count as purged.
            if slice.budget.is_spent() || !slice.scan_to(id, end) {
                return None;
            }
            slice.budget.spend(4);
            let Some(seqs) = self.next_stretch(id, end, slice.broker) else {
                self.at = (SubscriptionId(id.subscription.0 + 1), Seq(0));
                continue;
            };
            let extent = self.ruler.measure(id, seqs, slice)?;
            let purged = Change::Settled(Cause::Purged);
            slice.broker.store.move_cursor(id, purged, extent);
            slice.broker.notice_loss(id.subscription);
            if is_subscriber {
                self.purged += extent.tally.messages;
            }
            self.at = (id.subscription, extent.seqs().end);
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
