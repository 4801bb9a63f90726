//! Expiry. A pass over the indexes finds what is due wherever it lies, and removes it from its lane
//! once for all subscriptions. Dispatch catches what falls due between passes.

use std::time::Duration;

use super::{Budget, Chore};
use crate::broker::consume::{Held, Item, Loose};
use crate::broker::dead_letters::Failure;
use crate::broker::{Broker, Refusal};
use crate::config::OnExpiry;
use crate::message::Timestamp;
use crate::store::{
    Cause, Change, CursorId, DestinationId, LaneId, RunId, Seq, Stored, SubscriptionId,
};

const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(500);
const CAUSE: &str = "the message expired";

pub struct Pass {
    /// The run to go on with, or the place after which to look for one. `None` between passes.
    run: Option<RunId>,
    /// Within that run: the next message, and the earliest due time of those that stay.
    within: Option<(Seq, Timestamp)>,
    /// When the next pass will find something.
    next_due: Timestamp,
    ended: Timestamp,
}

impl Default for Pass {
    fn default() -> Self {
        Self {
            run: None,
            within: None,
            next_due: Timestamp::NEVER,
            ended: Timestamp(0),
        }
    }
}

impl Pass {
    /// Takes note of a message that is due then, and returns when a pass should start for it.
    pub fn expect(&mut self, due: Timestamp) -> Timestamp {
        self.next_due = self.next_due.min(due);
        due.max(self.ended.after(PAUSE_BETWEEN_PASSES))
    }
}

impl Broker {
    pub(super) fn expire(&mut self, budget: &mut Budget, now: Timestamp) {
        let pass = &mut self.chores.expiry;
        let mut from = pass.run.take().unwrap_or_else(|| {
            pass.next_due = Timestamp::NEVER;
            RunId {
                lane: LaneId::CATALOG,
                first: Seq(0),
            }
        });
        // Compaction may have joined the run at which the pass stopped to one that it has left behind.
        if let Some((_, joined)) = self
            .store
            .state()
            .placement
            .run_of(from.lane, from.first)
            .filter(|(id, _)| *id != from)
        {
            pass.expect(joined.earliest_due);
        }
        while let Some(id) = self.store.state().placement.runs.key_from(from)
            && let Some(run) = self.store.state().placement.runs.get(&id).copied()
        {
            let within = self.chores.expiry.within.take().filter(|_| id == from);
            budget.spend(1);
            let is_published = self.destinations.get(id.lane.destination()).is_some();
            if is_published && run.earliest_due <= now {
                self.chores.expiry.within = self.expire_run(
                    id,
                    within.unwrap_or((id.first, Timestamp::NEVER)),
                    run.end,
                    budget,
                    now,
                );
            } else if is_published {
                self.chores.expiry.expect(run.earliest_due);
            }
            from = if self.chores.expiry.within.is_some() {
                id
            } else {
                RunId {
                    first: run.end,
                    ..id
                }
            };
            if budget.is_spent() {
                self.chores.expiry.run = Some(from);
                return self.chores.soon(Chore::Expire);
            }
        }
        let pass = &mut self.chores.expiry;
        (pass.within, pass.ended) = (None, now);
        let next = pass.expect(pass.next_due);
        self.chores.by(Chore::Expire, next);
    }

    /// Returns where to go on, if the budget ran out within the run.
    fn expire_run(
        &mut self,
        id: RunId,
        (mut from, mut earliest): (Seq, Timestamp),
        end: Seq,
        budget: &mut Budget,
        now: Timestamp,
    ) -> Option<(Seq, Timestamp)> {
        let (lane, scanned) = (id.lane, self.scanned_by_all(id.lane, budget));
        let filtered = self
            .destinations
            .get(lane.destination())
            .map_or(0, |topic| topic.filtered.len());
        let (mut expired, mut looks) = (Vec::new(), 0_usize);
        let is_complete = loop {
            let seq = self.store.state().lanes.get(&lane)?.gone.next_absent(from);
            if seq >= end || budget.is_spent() && looks > 0 {
                break seq >= end;
            }
            looks += 1;
            budget.spend(usize::from(looks % 4 == 0));
            from = seq.next();
            let Some(stored) = self.store.locate(lane, seq) else {
                continue;
            };
            // A message that a filter has yet to see stays, so that each count of expiries is exact.
            if stored.entry.due <= now && seq < scanned && self.mourn(&stored, budget, now) {
                expired.push(stored.entry.extent());
                // Each filtered cursor has holes, and is checked against each message.
                budget.spend(filtered / 8);
            } else {
                earliest = earliest.min(stored.entry.due);
            }
        };
        if !expired.is_empty() {
            self.store.remove(lane, Cause::Expired, &expired);
            self.notice_losses(lane.destination());
        }
        if !is_complete {
            return Some((from, earliest));
        }
        self.store.note_earliest_due(id, earliest);
        self.chores.expiry.expect(earliest);
        None
    }

    fn scanned_by_all(&self, lane: LaneId, budget: &mut Budget) -> Seq {
        let filtered = self
            .destinations
            .get(lane.destination())
            .into_iter()
            .flat_map(|topic| &topic.filtered);
        let cursors = filtered.filter_map(|subscription| {
            self.store.state().cursors.get(&CursorId {
                lane,
                subscription: *subscription,
            })
        });
        cursors
            .inspect(|_| budget.spend(1))
            .map(|cursor| cursor.scanned)
            .min()
            .unwrap_or(Seq::MAX)
    }

    /// Does what the destination's policy asks for. Returns whether the message can now be removed.
    fn mourn(&mut self, stored: &Stored, budget: &mut Budget, now: Timestamp) -> bool {
        let destination = stored.lane.destination();
        let policy = self.on_expiry(destination);
        let (mut from, mut has_buried) = (SubscriptionId(0), false);
        while policy != OnExpiry::Discard
            && let Some(subscription) = self.next_subscriber(destination, &mut from)
        {
            let id = CursorId {
                lane: stored.lane,
                subscription,
            };
            let place = self.store.state().cursor(id);
            if !place.is_some_and(|(cursor, lane)| {
                cursor.is_subscriber && cursor.is_waiting(lane, stored.entry.seq)
            }) {
                continue;
            }
            if has_buried && budget.is_spent() {
                return false;
            }
            has_buried = true;
            budget.spend_on_bytes(4 * stored.entry.size as usize);
            if policy == OnExpiry::Log {
                self.log_expiry(stored);
                break;
            }
            if self
                .bury_stored(id, stored, CAUSE, Cause::Expired, now)
                .is_err()
            {
                return false;
            }
        }
        // Whoever holds it may yet give it back, and is then owed a dead letter too.
        let mut cursors = self
            .store
            .state()
            .cursors_in(stored.lane, SubscriptionId(0));
        policy != OnExpiry::DeadLetter
            || cursors.all(|(_, cursor)| !cursor.out.contains(stored.entry.seq))
    }

    /// For a message that dispatch finds expired.
    pub(in crate::broker) fn expire_for(
        &mut self,
        cursor: CursorId,
        stored: &Stored,
        now: Timestamp,
    ) {
        self.notice_loss(cursor.subscription);
        match self.on_expiry(cursor.lane.destination()) {
            OnExpiry::Discard => {}
            OnExpiry::Log => self.log_expiry(stored),
            OnExpiry::DeadLetter => {
                let _left_to_the_next_pass =
                    self.bury_stored(cursor, stored, CAUSE, Cause::Expired, now);
                return;
            }
        }
        self.store.move_cursor(
            cursor,
            Change::Settled(Cause::Expired),
            stored.entry.extent(),
        );
    }

    /// For a delivery that its client found expired.
    pub(in crate::broker) fn expire_held(
        &mut self,
        held: &Held,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let destination = match &held.item {
            Item::Stored { cursor, .. } => {
                self.notice_loss(cursor.subscription);
                cursor.lane.destination()
            }
            Item::Loose(loose) => loose.destination,
            Item::Browsed => return Ok(()),
        };
        if self.on_expiry(destination) == OnExpiry::DeadLetter {
            return self.bury_held(held, CAUSE, Cause::Expired, now);
        }
        self.settle(std::slice::from_ref(held), Cause::Expired);
        Ok(())
    }

    /// For a message that expired on the heap, waiting for a plain subscriber.
    pub(in crate::broker) fn expire_loose(&mut self, loose: &Loose, now: Timestamp) {
        let destination = loose.destination;
        self.count_unstored_outcome(destination, Cause::Expired);
        if self.on_expiry(destination) == OnExpiry::DeadLetter {
            let failure = Failure {
                destination,
                subscription: None,
                cause: CAUSE,
            };
            let _counted_either_way = self.bury(loose.encoded(), failure, now, |_, _| {});
        }
    }

    fn on_expiry(&self, id: DestinationId) -> OnExpiry {
        match self
            .destinations
            .get(id)
            .map(|destination| destination.policy.on_expiry)
        {
            Some(OnExpiry::DeadLetter) if self.is_dead_letter_queue(id) => OnExpiry::Discard,
            policy => policy.unwrap_or_default(),
        }
    }

    fn log_expiry(&mut self, stored: &Stored) {
        if self.store.load(stored)
            && let Some(message) = self.store.message(stored)
            && let Some(destination) = self.destinations.get(stored.lane.destination())
        {
            log::info!(
                "message {:?} expired in {:?}",
                message.id.to_string(),
                destination.address.to_string()
            );
        }
    }
}
