//! Removes durables that have been offline for longer than their topic allows.

use super::{Budget, Chore};
use crate::broker::Broker;
use crate::message::{Address, Timestamp};
use crate::store::SubscriptionId;

impl Broker {
    pub(in crate::broker) fn watch_for_abandonment(&mut self, id: SubscriptionId) {
        if let Some(deadline) = self.abandoned_at(id) {
            let next = &mut self.chores.next_abandonment;
            *next = Some(next.map_or(deadline, |next| next.min(deadline)));
            self.chores.by(Chore::RemoveAbandoned, deadline);
        }
    }

    pub(super) fn remove_abandoned(&mut self, budget: &mut Budget, now: Timestamp) {
        let mut from = std::mem::take(&mut self.chores.abandoned_from);
        if from == SubscriptionId(0) {
            self.chores.next_abandonment = None;
        }
        while let Some(id) = self.store.state().subscriptions.key_from(from) {
            if budget.is_spent() {
                self.chores.abandoned_from = id;
                return self.chores.soon(Chore::RemoveAbandoned);
            }
            budget.spend(1);
            from = SubscriptionId(id.0 + 1);
            match (self.abandoned_at(id), self.durable(id)) {
                (Some(deadline), Some(durable)) if deadline <= now => {
                    let pending = self.store.state().pending(id).messages;
                    log::warn!(
                        "removed durable subscription {}, offline for too long, with {pending} pending messages",
                        durable.identity
                    );
                    budget.spend(16);
                    self.remove_subscription(id);
                }
                _ => self.watch_for_abandonment(id),
            }
        }
        let next = self.chores.next_abandonment;
        self.chores
            .by(Chore::RemoveAbandoned, next.unwrap_or(Timestamp::NEVER));
    }

    /// A durable on several topics goes by the longest time that they allow, if they all set one.
    fn abandoned_at(&self, id: SubscriptionId) -> Option<Timestamp> {
        let since = self
            .store
            .state()
            .subscriptions
            .get(&id)?
            .notes
            .offline_since?;
        let allowances = Address::topic(self.durable(id)?.topic.as_str())
            .parts()
            .map(|part| {
                let existing = self
                    .destinations
                    .find(part)
                    .and_then(|id| self.destinations.get(id));
                existing
                    .map_or_else(
                        || self.config.destination_policy(part, &[]),
                        |topic| topic.policy,
                    )
                    .remove_offline_after
            });
        allowances
            .reduce(|longest, next| Some(longest?.max(next?)))?
            .map(|time| since.after(time))
    }
}
