//! Takes the oldest published messages from every subscription, until the store is within its
//! limit.

use std::collections::BTreeMap;

use crate::broker::core::Core;
use crate::broker::publish::Cap;
use crate::budget::Budget;
use crate::config::Overflow;
use crate::store::{Cause, Extent, LaneId, OldestFirst};
use crate::time::Moment;

#[derive(Default)]
pub struct StoreLimit {
    oldest: OldestFirst,
}

impl StoreLimit {
    /// Returns when there is more to do.
    pub fn step(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        let Some(cap) = Cap::of_store(core, Overflow::DiscardOldest) else {
            return Moment::NEVER;
        };
        // What has been consumed goes first.
        if cap.room(core.store.live()).is_none() && !core.store.sweep_now() {
            return Moment::ORIGIN;
        }
        let mut held = core.store.live();
        if cap.room(held).is_some() {
            return Moment::NEVER;
        }
        let has_candidates = self.oldest.refill(&mut core.store, |lane| {
            core.destinations.is_published(lane.destination())
        });
        let mut doomed = BTreeMap::<LaneId, Vec<Extent>>::new();
        while cap.room(held).is_none()
            && !budget.is_spent()
            && let Some(message) = self.oldest.next(&mut core.store)
        {
            budget.spend(2);
            held -= message.extent().tally;
            doomed
                .entry(message.lane())
                .or_default()
                .push(message.extent());
        }
        for (lane, extents) in doomed {
            core.store.remove(lane, Cause::Dropped, &extents);
            core.consumers.notice_losses(lane.destination());
        }
        if has_candidates && cap.room(held).is_none() {
            Moment::ORIGIN
        } else {
            Moment::NEVER
        }
    }
}
