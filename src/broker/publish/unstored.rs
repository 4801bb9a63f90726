//! Counts the messages that go by without being stored, and logs the sums once a second.

use std::time::Duration;

use crate::broker::Broker;
use crate::broker::upkeep::{Budget, Chore};
use crate::store::{Cause, DestinationId, Need, Outcomes};
use crate::time::Now;

const INTERVAL: Duration = Duration::from_secs(1);
/// More than one destination's record takes.
const RECORD_BOUND: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub published: u64,
    pub outcomes: Outcomes,
}

impl Broker {
    pub(super) fn count_unstored_message(&mut self, id: DestinationId) {
        self.unstored(id).published += 1;
    }

    pub(in crate::broker) fn count_unstored_outcome(&mut self, id: DestinationId, cause: Cause) {
        self.unstored(id).outcomes.count(cause, 1);
    }

    /// What has been published to the destination, and has become of it, that the log lacks.
    pub(in crate::broker) fn unlogged_counts(&self, id: DestinationId) -> (u64, Outcomes) {
        let counts = self
            .publishing
            .unstored
            .get(&id)
            .copied()
            .unwrap_or_default();
        (counts.published, counts.outcomes)
    }

    pub(in crate::broker) fn log_unstored_counts(&mut self) {
        self.log_counts(&mut Budget::of(usize::MAX), Now::default());
    }

    /// They are not worth any of the reserve, so on a full disk they stay in memory.
    pub(in crate::broker) fn log_counts(&mut self, budget: &mut Budget, now: Now) {
        while !budget.is_spent() && !self.publishing.unstored.is_empty() {
            if !self.store.make_room(RECORD_BOUND, Need::NewData) {
                return self.chores.by(Chore::LogCounts, now.mono.after(INTERVAL));
            }
            if let Some((id, counts)) = self.publishing.unstored.pop_first() {
                self.store
                    .count_unstored(id, counts.published, counts.outcomes);
            }
            budget.spend(1);
        }
        if !self.publishing.unstored.is_empty() {
            self.chores.soon(Chore::LogCounts);
        }
    }

    fn unstored(&mut self, id: DestinationId) -> &mut Counts {
        if self.publishing.unstored.is_empty() {
            self.chores.within(Chore::LogCounts, INTERVAL);
        }
        self.publishing.unstored.entry(id).or_default()
    }
}
