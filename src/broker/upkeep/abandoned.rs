//! Removes durables that have been offline for longer than their topic allows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::subscriptions::set_aside;
use crate::broker::{audit, subscriptions};
use crate::budget::Budget;
use crate::message::Address;
use crate::store::SubscriptionId;
use crate::time::Moment;

/// Nobody could connect while the broker was down, so after a start all get this long to return.
const GRACE_AFTER_START: Duration = Duration::from_secs(3600);
const PAUSE_BETWEEN_REVIEWS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Abandonment {
    broker_started: Moment,
    /// When a reload last changed the rules. No time offline counts from before that.
    rules_changed: Option<Moment>,
    /// When each offline durable is next looked at. It may have come back or be gone by then.
    deadlines: BTreeSet<(Moment, SubscriptionId)>,
    deadline_of: BTreeMap<SubscriptionId, Moment>,
    /// Where the look at every durable goes on, which a change of rules or of the clock calls for.
    review_from: Option<SubscriptionId>,
    wants_review: bool,
    next_review: Moment,
}

impl Abandonment {
    pub fn new(broker_started: Moment) -> Self {
        Self {
            broker_started,
            ..Self::default()
        }
    }

    pub fn note_new_rules(&mut self, now: Moment) {
        self.rules_changed = Some(now);
        self.review_all();
    }

    pub fn review_all(&mut self) {
        self.wants_review = true;
    }

    /// Returns when there is more to do.
    pub fn step(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        self.wants_review |= core.agenda.take_new_offline_rule();
        if self.wants_review && self.review_from.is_none() && core.now.mono >= self.next_review {
            self.wants_review = false;
            self.review_from = Some(SubscriptionId(0));
            self.next_review = core.now.mono.after(PAUSE_BETWEEN_REVIEWS);
        }
        while !budget.is_spent() {
            let Some(id) = self.next_to_look_at(core) else {
                let review = if self.wants_review {
                    self.next_review
                } else {
                    Moment::NEVER
                };
                return self
                    .deadlines
                    .first()
                    .map_or(review, |(deadline, _)| review.min(*deadline));
            };
            budget.spend(2);
            self.look_at(core, id, budget);
        }
        Moment::ORIGIN
    }

    fn next_to_look_at(&mut self, core: &mut Core) -> Option<SubscriptionId> {
        if let Some(from) = self.review_from {
            let next = core.store.subscriptions_from(from).next().map(|(id, _)| id);
            self.review_from = next.map(SubscriptionId::next);
            if next.is_some() {
                return next;
            }
        }
        let overdue = self
            .deadlines
            .first()
            .filter(|(deadline, _)| *deadline <= core.now.mono);
        overdue
            .map(|(_, id)| *id)
            .or_else(|| core.agenda.next_offline())
    }

    fn look_at(&mut self, core: &mut Core, id: SubscriptionId, budget: &mut Budget) {
        if let Some(earlier) = self.deadline_of.remove(&id) {
            self.deadlines.remove(&(earlier, id));
        }
        let Some(deadline) = self.abandoned_at(core, id) else {
            return;
        };
        if deadline > core.now.mono {
            self.deadlines.insert((deadline, id));
            self.deadline_of.insert(id, deadline);
            return;
        }
        let name = subscriptions::durable(&core.store, id)
            .expect("it has a deadline")
            .identity
            .clone();
        let pending = core.store.pending(id).messages;
        // A reload never deletes messages, not even through a rule that it brings.
        let since = core
            .store
            .status(id)
            .offline_since
            .expect("it has a deadline");
        let predates_rules = self
            .rules_changed
            .is_some_and(|at| core.clock.age(since, core.now) >= core.now.mono.since(at));
        let keeps_backlog = predates_rules && pending > 0;
        log::warn!(
            "removed durable subscription {name}, offline for too long, {} {pending} pending messages",
            if keeps_backlog {
                "and set aside its"
            } else {
                "with"
            }
        );
        budget.spend(16);
        audit::record(
            core,
            &Identity::default(),
            "remove_offline_after",
            &format!("durable {name}"),
            pending,
        );
        if keeps_backlog {
            set_aside::set_aside(core, id)
        } else {
            subscriptions::remove(core, id)
        }
    }

    /// A durable on several topics goes by the longest time that they allow, if they all set one.
    fn abandoned_at(&self, core: &Core, id: SubscriptionId) -> Option<Moment> {
        let since = core.store.status(id).offline_since?;
        let topics =
            Address::topic(subscriptions::durable(&core.store, id)?.topic.as_str()).parts();
        let allowances = topics.map(|part| match core.destinations.find(part) {
            Some(topic) => core.destinations[topic].policy().remove_offline_after,
            None => {
                core.config
                    .destination_policy(part, &[])
                    .remove_offline_after
            }
        });
        let allowance = allowances.reduce(|longest, next| Some(longest?.max(next?)))??;
        let end_of_grace = self.broker_started.after(allowance.min(GRACE_AFTER_START));
        Some(
            core.clock
                .deadline(since, allowance, core.now)
                .max(end_of_grace)
                .max(
                    self.rules_changed
                        .map_or(Moment::ORIGIN, |at| at.after(allowance)),
                ),
        )
    }
}
