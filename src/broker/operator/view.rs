//! The broker as reports see it.

use std::ops::Deref;
use std::time::Duration;

use crate::broker::core::Core;
use crate::broker::subscriptions::catch_up;
use crate::budget::{Budget, Progress};
use crate::store::{CursorId, LaneId, Located, Seq, Store};

/// Can read everything, and change nothing that a client would notice. Its only effects are those
/// that upkeep would have had anyway: applying filters, sweeping, and reporting damage.
pub struct View<'a> {
    core: &'a mut Core,
    pub budget: &'a mut Budget,
}

impl Deref for View<'_> {
    type Target = Core;

    fn deref(&self) -> &Core {
        self.core
    }
}

impl<'a> View<'a> {
    pub(super) fn new(core: &'a mut Core, budget: &'a mut Budget) -> Self {
        Self { core, budget }
    }

    /// Has the cursor's filter applied up to `end`, so that its counts are exact so far.
    pub(super) fn catch_up(&mut self, cursor: CursorId, end: Seq) -> Progress {
        if self.budget.is_spent() {
            Progress::More
        } else {
            catch_up(self.core, cursor, end, self.budget)
        }
    }

    pub(super) fn locate(&mut self, lane: LaneId, seq: Seq) -> Option<Located> {
        self.core.store.locate(lane, seq)
    }

    pub(super) fn next_live(&mut self, lane: LaneId, from: Seq) -> Option<Located> {
        self.core.store.next_live(lane, from)
    }

    pub(super) fn next_owed(&mut self, cursor: CursorId, from: Seq) -> Option<Located> {
        self.core.store.next_owed(cursor, from)
    }

    /// The message's encoding. `None` if it turns out damaged.
    pub(super) fn copy_of(&mut self, located: &Located) -> Option<Vec<u8>> {
        self.budget.spend_on_bytes(located.size() as usize);
        crate::broker::publish::copy_of(&mut self.core.store, located)
    }

    /// See [`Store::sweep_now`].
    pub(super) fn sweep_now(&mut self) -> bool {
        Store::sweep_now(&mut self.core.store)
    }

    /// How long the message has been stored, in milliseconds.
    pub(super) fn age_of(&mut self, lane: LaneId, seq: Seq) -> Option<u64> {
        let stamp = self.locate(lane, seq)?.stamp();
        let time = self.store.time_of(stamp);
        let (elapsed, by_wall) = (self.clock.age(time, self.now), self.now.wall.since(time));
        // Without a step the two differ by rounding, which would move a row from page to page.
        let is_rounding = elapsed.abs_diff(by_wall) < Duration::from_secs(1);
        Some(if is_rounding { by_wall } else { elapsed }.as_millis() as u64)
    }
}
