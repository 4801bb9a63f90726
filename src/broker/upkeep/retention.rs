//! Lets go of what a topic has retained for too long, or has too much of.

use std::time::Duration;

use super::Budget;
use crate::broker::Broker;
use crate::store::{Cause, Change, DestinationId, SubscriptionId};
use crate::time::{Moment, Now};

/// Retention by time is this exact, so that a busy topic is not trimmed for every message.
const RETENTION_PRECISION: Duration = Duration::from_millis(100);

impl Broker {
    /// Returns whether it got as far as it should.
    pub(super) fn trim_retained(
        &mut self,
        retention: SubscriptionId,
        id: DestinationId,
        budget: &mut Budget,
        now: Now,
    ) -> bool {
        let Some(policy) = self.destinations.get(id).map(|topic| topic.policy) else {
            return true;
        };
        while let Some((cursor, oldest)) = self.oldest_waiting(retention, id) {
            let too_old_at = policy.retain_for.map_or(Moment::NEVER, |time| {
                self.clock.deadline(oldest.entry.stamp.time(), time, now)
            });
            let is_too_much = policy
                .retain_bytes
                .is_some_and(|most| self.store.state().pending_in(retention, id).bytes > most);
            if too_old_at > now.mono && !is_too_much {
                self.retain_until(id, too_old_at.max(now.mono.after(RETENTION_PRECISION)));
                break;
            }
            if budget.is_spent() {
                return false;
            }
            budget.spend(1);
            self.store.move_cursor(
                cursor,
                Change::Settled(Cause::Filtered),
                oldest.entry.extent(),
            );
        }
        true
    }

    fn retain_until(&mut self, id: DestinationId, deadline: Moment) {
        if let Some(topic) = self.destinations.get_mut(id) {
            let earlier = std::mem::replace(&mut topic.retention_deadline, deadline);
            self.chores.retention_deadlines.remove(&(earlier, id));
            self.chores.retention_deadlines.insert((deadline, id));
        }
    }
}
