//! Tells a subscriber how many messages it has missed, on the next one that it gets.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use crate::broker::Broker;
use crate::store::{DestinationId, SubscriptionId};

/// A long: how many messages expired, or were dropped, purged or lost, since the last such notice.
pub const MISSED_PROPERTY: &str = "RestanteMissed";

#[derive(Default)]
pub struct Missed {
    /// Subscriptions with consumers whose count may have risen. The others need no look.
    suspects: BTreeSet<SubscriptionId>,
    /// The total that a delivery in flight has told. It counts once that is acknowledged.
    telling: BTreeMap<SubscriptionId, u64>,
}

impl Missed {
    pub fn suspect(&mut self, subscription: SubscriptionId) {
        self.suspects.insert(subscription);
    }

    /// The delivery that told has come back, so the next one tells again.
    pub fn retell(&mut self, subscription: SubscriptionId) {
        self.telling.remove(&subscription);
        self.suspect(subscription);
    }

    pub fn forget(&mut self, subscription: SubscriptionId) {
        self.suspects.remove(&subscription);
        self.telling.remove(&subscription);
    }
}

impl Broker {
    /// Call when any subscription of the destination may have missed a message.
    pub(in crate::broker) fn notice_losses(&mut self, id: DestinationId) {
        let Some(destination) = self.destinations.get(id) else {
            return;
        };
        for consumer in &destination.consumers {
            let own = self
                .consumers
                .get(*consumer)
                .and_then(|consumer| consumer.subscription);
            if let Some(subscription) = destination.queue.or(own) {
                self.consumers.missed.suspect(subscription);
            }
        }
    }

    pub(in crate::broker) fn notice_loss(&mut self, subscription: SubscriptionId) {
        if self.consumers.is_read(subscription) {
            self.consumers.missed.suspect(subscription);
        }
    }

    /// What the delivery about to be made has to tell: the number newly missed, and the total.
    pub(super) fn take_news(&mut self, subscription: SubscriptionId) -> Option<(u64, NonZeroU64)> {
        let (missed, state) = (&mut self.consumers.missed, self.store.state());
        missed.suspects.take(&subscription)?;
        let total = NonZeroU64::new(state.outcomes(subscription).missed())?;
        let told = state.subscriptions.get(&subscription)?.notes.missed_told;
        let telling = missed
            .telling
            .insert(subscription, total.get())
            .unwrap_or(0);
        let newly = total.get().saturating_sub(told.max(telling));
        (newly > 0).then_some((newly, total))
    }

    pub(super) fn note_told(&mut self, subscription: SubscriptionId, total: NonZeroU64) {
        self.store.note(subscription, |notes| {
            notes.missed_told = notes.missed_told.max(total.get())
        });
    }
}
