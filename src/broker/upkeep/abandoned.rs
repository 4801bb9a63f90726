//! Removes durables that have been offline for longer than their topic allows.

use std::time::Duration;

use super::{Budget, Chore, Chores};
use crate::broker::Broker;
use crate::message::Address;
use crate::store::SubscriptionId;
use crate::time::{Moment, Now};

/// Nobody could connect while the broker was down, so after a start all get this long to return.
const GRACE_AFTER_START: Duration = Duration::from_secs(3600);
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_secs(1);

/// A look at every durable.
#[derive(Default)]
pub struct Pass {
    broker_started: Moment,
    /// Where it goes on.
    from: SubscriptionId,
    /// When the next pass will find something.
    next_due: Moment,
    last_slice: Moment,
}

impl Pass {
    pub fn new(broker_started: Moment) -> Self {
        Self {
            broker_started,
            ..Self::default()
        }
    }
}

impl Chores {
    pub fn expect_abandonment(&mut self, due: Moment) {
        let pass = &mut self.abandonment;
        pass.next_due = pass.next_due.min(due);
        let rested = pass.last_slice.after(PAUSE_BETWEEN_PASSES);
        self.by(Chore::RemoveAbandoned, due.max(rested));
    }
}

impl Broker {
    pub(in crate::broker) fn watch_for_abandonment(&mut self, id: SubscriptionId, now: Now) {
        if let Some(deadline) = self.abandoned_at(id, now) {
            self.chores.expect_abandonment(deadline);
        }
    }

    pub(super) fn remove_abandoned(&mut self, budget: &mut Budget, now: Now) {
        let pass = &mut self.chores.abandonment;
        let mut from = std::mem::take(&mut pass.from);
        if from == SubscriptionId(0) {
            pass.next_due = Moment::NEVER;
        }
        pass.last_slice = now.mono;
        while let Some(id) = self.store.state().subscriptions.key_from(from) {
            if budget.is_spent() {
                self.chores.abandonment.from = id;
                return self.chores.soon(Chore::RemoveAbandoned);
            }
            budget.spend(1);
            from = SubscriptionId(id.0 + 1);
            match (self.abandoned_at(id, now), self.durable(id)) {
                (Some(deadline), Some(durable)) if deadline <= now.mono => {
                    let pending = self.store.state().pending(id).messages;
                    log::warn!(
                        "removed durable subscription {}, offline for too long, with {pending} pending messages",
                        durable.identity
                    );
                    budget.spend(16);
                    self.remove_subscription(id);
                }
                _ => self.watch_for_abandonment(id, now),
            }
        }
        self.chores
            .expect_abandonment(self.chores.abandonment.next_due);
    }

    /// A durable on several topics goes by the longest time that they allow, if they all set one.
    fn abandoned_at(&self, id: SubscriptionId, now: Now) -> Option<Moment> {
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
        let allowance = allowances.reduce(|longest, next| Some(longest?.max(next?)))??;
        let started = self.chores.abandonment.broker_started;
        Some(
            self.clock
                .deadline(since, allowance, now)
                .max(started.after(allowance.min(GRACE_AFTER_START))),
        )
    }
}
