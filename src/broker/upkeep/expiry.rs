//! Expiry. A pass over the indexes finds what is due wherever it lies, and removes it from its lane
//! once for all subscriptions. Dispatch catches what falls due between passes.

use std::time::Duration;

use super::expired::Mourning;
use super::{Budget, Chore};
use crate::broker::Broker;
use crate::message::Timestamp;
use crate::store::{Cause, CursorId, LaneId, RunId, Seq};
use crate::time::{Moment, Now};

const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(500);

/// How far a pass has come within a run.
struct Place {
    seq: Seq,
    /// How far it has come with that message.
    mourning: Mourning,
    /// The earliest due time of the messages that stay.
    earliest: Timestamp,
    /// Every filter has seen the messages below. The others stay, so that each count is exact.
    scanned: Seq,
}

pub struct Pass {
    /// The run to go on with, or the place after which to look for one. `None` between passes.
    run: Option<RunId>,
    within: Option<Place>,
    /// When the next pass will find something.
    next_due: Timestamp,
    /// The earliest that the next pass may start.
    rested_at: Moment,
}

impl Default for Pass {
    fn default() -> Self {
        Self {
            run: None,
            within: None,
            next_due: Timestamp::NEVER,
            rested_at: Moment::ORIGIN,
        }
    }
}

impl Pass {
    /// Takes note of a message that is due then.
    pub fn expect(&mut self, due: Timestamp) {
        self.next_due = self.next_due.min(due);
    }

    /// When the next pass should start.
    pub fn next_start(&self, now: Now) -> Moment {
        now.moment_of(self.next_due).max(self.rested_at)
    }
}

impl Broker {
    pub(super) fn expire(&mut self, budget: &mut Budget, now: Now) {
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
            if is_published && run.earliest_due <= now.wall {
                let place = within.unwrap_or_else(|| Place {
                    seq: id.first,
                    mourning: Mourning::default(),
                    earliest: Timestamp::NEVER,
                    scanned: self.scanned_by_all(id.lane, budget),
                });
                self.chores.expiry.within = self.expire_run(id, place, run.end, budget, now);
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
        pass.within = None;
        pass.rested_at = now.mono.after(PAUSE_BETWEEN_PASSES);
        let next = pass.next_start(now);
        self.chores.by(Chore::Expire, next);
    }

    /// Returns where to go on, if the budget ran out within the run.
    fn expire_run(
        &mut self,
        id: RunId,
        mut place: Place,
        end: Seq,
        budget: &mut Budget,
        now: Now,
    ) -> Option<Place> {
        let lane = id.lane;
        let filtered = self
            .destinations
            .get(lane.destination())
            .map_or(0, |topic| topic.filtered.len());
        let (mut expired, mut looks) = (Vec::new(), 0_usize);
        let is_complete = loop {
            let seq = self
                .store
                .state()
                .lanes
                .get(&lane)?
                .gone
                .next_absent(place.seq);
            if seq >= end || budget.is_spent() && looks > 0 {
                break seq >= end;
            }
            looks += 1;
            budget.spend(usize::from(looks % 4 == 0));
            if seq != place.seq {
                (place.seq, place.mourning) = (seq, Mourning::default());
            }
            if let Some(stored) = self.store.locate(lane, seq) {
                let is_due = stored.entry.due <= now.wall && seq < place.scanned;
                if is_due && !self.mourn(&stored, &mut place.mourning, budget, now) {
                    break false;
                }
                if is_due && !place.mourning.stays {
                    expired.push(stored.entry.extent());
                    // Each filtered cursor has holes, and is checked against each message.
                    budget.spend(filtered / 8);
                } else {
                    place.earliest = place.earliest.min(stored.entry.due);
                }
            }
            (place.seq, place.mourning) = (seq.next(), Mourning::default());
        };
        if !expired.is_empty() {
            self.store.remove(lane, Cause::Expired, &expired);
            self.notice_losses(lane.destination());
        }
        if !is_complete {
            return Some(place);
        }
        self.store.note_earliest_due(id, place.earliest);
        self.chores.expiry.expect(place.earliest);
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
}
